"""How large a tile of a matrix product is. The program works that out from its extents."""

from xdsl.dialects import arith, scf

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.layout import Index
from tenfold.lowering.cpu.matmul.micro_kernel import CHAIN_TERMS, MicroTile
from tenfold.lowering.transforms.indexing import product_of

# A tile's panels of one K-tile take at most this, about half of L2.
PANEL_BYTES = 256 << 10
# A shallow product's tile is wider, up to what this depth allows.
SHALLOW_DEPTH = 32
# Enough to repay packing the panels.
TILE_ROWS = 528

# Work is counted in steps: trips of a micro-kernel's loop. What follows the loop takes this many.
FINISHING_STEPS = 8
# With less than this, a few microseconds, a tile does not repay another thread's time to start.
MIN_STEPS = 1024
# Small matrices and short rows are taken together up to this, to share a tile's fixed costs.
AMPLE_STEPS = 8192


def tile_sizes(
    builder: OpBuilder,
    axes: tuple[list[scf.ForOp], scf.ForOp, scf.ForOp],
    depth: Index,
    micro: MicroTile,
    itemsize: int,
) -> dict[scf.ForOp, Index]:
    """A tile's extent along each of the `axes`: those of the batch, the rows and the columns."""
    batch, rows, columns = axes
    strips = builder.larger(builder.divide_up(rows.ub, micro.rows), 1)
    panels = builder.larger(builder.divide_up(columns.ub, micro.columns), 1)
    strip_steps = builder.multiply(panels, builder.add(depth, FINISHING_STEPS))
    steps = builder.multiply(strips, strip_steps)

    def divided(a: Index, b: Index) -> Index:
        return builder.compute(arith.DivUIOp, a, b)

    # So that threads have tiles to share, a lone matrix is cut into 1, 2 or 4 pieces.
    matrices = product_of(builder, (axis.ub for axis in batch))
    wanted = builder.smaller(
        builder.times_within(4, matrices), builder.times_within(steps, MIN_STEPS)
    )
    halves = builder.smaller(wanted, 2)
    pieces = builder.choose(builder.compare(wanted, "eq", 4), 4, halves)
    # Each tile reads its own rows and columns of the factors, so square ones read the least.
    is_wide = builder.compare(columns.ub, "sgt", builder.multiply(rows.ub, 2))
    is_tall = builder.compare(rows.ub, "sgt", builder.multiply(columns.ub, 2))
    across = builder.choose(is_wide, pieces, builder.choose(is_tall, 1, halves))

    def share(count: Index, most: Index, group: Index) -> Index:
        groups = builder.divide_up(count, builder.multiply(most, group))
        return builder.divide_up(count, builder.multiply(groups, group))

    k_tile = builder.smaller(builder.larger(depth, SHALLOW_DEPTH), CHAIN_TERMS)
    most_panels = divided(max(PANEL_BYTES // (itemsize * micro.columns), CHAIN_TERMS), k_tile)
    most_strips = builder.larger(divided(AMPLE_STEPS, strip_steps), TILE_ROWS // micro.rows)
    down = divided(pieces, across)
    sizes: dict[scf.ForOp, Index] = dict.fromkeys(batch, 1)
    for axis in batch[-1:]:
        sizes[axis] = builder.times_within(AMPLE_STEPS, steps)
    sizes[rows] = builder.multiply(share(strips, most_strips, down), micro.rows)
    sizes[columns] = builder.multiply(share(panels, most_panels, across), micro.columns)
    return sizes


def deepest_k_tile(builder: OpBuilder, width: Index, itemsize: int) -> Index:
    """The most terms in a K-tile. A narrow tile has room for more, and streams longer rows."""
    chains = builder.times_within(PANEL_BYTES // (itemsize * CHAIN_TERMS), width)
    return builder.multiply(chains, CHAIN_TERMS)
