"""Which reductions the CPU splits into blocks for its threads, and how."""

from xdsl.dialects import scf

from tenfold.dialect.attributes import OverBlocks, Parallel, Reduction, Short, SplitKind
from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.kernel.accesses import LoadOp
from tenfold.dialect.kernel.kernels import KernelOp, contraction_in
from tenfold.dialect.layout import Index
from tenfold.lowering.analysis.cost import TINY_EXTENT, work_of
from tenfold.lowering.analysis.kernels import (
    MAX_ROW_ELEMENTS,
    points_of,
    runs_down_columns,
    step_along,
)
from tenfold.lowering.analysis.nests import body_of, child_loops, parent_loop
from tenfold.lowering.cpu.column_reductions import split_columns, sweep_columns
from tenfold.lowering.cpu.searches import may_end_early, skip_after_a_find
from tenfold.lowering.loops.split_reductions import (
    BLOCK_GRANULE,
    MarkSplitsPass,
    SplitReductionsPass,
)
from tenfold.lowering.transforms.reductions import split_reduction

# This many long rows keep the threads busy as they are.
ENOUGH_ROWS = 64
# A prefetcher can follow this many rows at once.
FEW_ROWS = 16
# In a batch, shorter columns would spend their time combining lanes.
MIN_INTERLEAVED_ROWS = 64
# Tiles of so small a result would each read most of both factors, which at this depth are large.
FEW_MATMUL_RESULTS, DEEP_MATMUL = 1 << 14, 1 << 13

# Scalar instructions in a block of a row: enough to hide the cost of finishing it.
ROW_BLOCK_WORK = 1 << 16
# The most pieces of a deep matrix product.
MAX_K_SPLITS = 16


class CpuMarkSplitsPass(MarkSplitsPass):
    """Reduction splitting, the choice: mark the reductions that threads should share.

        add (j) in (1000000) {...}   ->   add (j) in (1000000) {...} {#tenfold.split<rows>}

    `rows`: there is too little else for threads to share.
    `columns`: it strides across memory, so it should finish a few whole rows at a time.
    `sweeps`: as for columns, but the reduction keeps its order.
    `interleaved`: the columns are too few for a vector, so each is reduced by itself.
    `search`: as for rows, but it may end early.
    `contraction`: split-K. The pieces of a deep matrix product are a batch, and are still packed.
    """

    name = "tenfold-mark-splits"

    def kind_of_split(self, reduction: KernelOp, kernel: KernelOp) -> SplitKind | None:
        results, terms = points_of(kernel), points_of(reduction)
        if contraction_in(reduction):
            return "contraction" if results <= FEW_MATMUL_RESULTS and terms >= DEEP_MATMUL else None
        if reduction.sequential:
            is_wide = results > 1 and terms > FEW_ROWS and runs_down_columns(reduction, kernel)
            return "sweeps" if is_wide and len(reduction.axes) == 1 else None
        if Short.is_on(reduction):
            return None
        if results <= 1:
            return "search" if not kernel.axes and may_end_early(reduction) else "rows"
        if not runs_down_columns(reduction, kernel):
            return "rows" if results < ENOUGH_ROWS and terms > MAX_ROW_ELEMENTS else None
        if _is_interleaved(reduction, kernel):
            return "interleaved"
        # With few rows, the one block would only copy the results.
        return None if results > MAX_ROW_ELEMENTS and terms <= FEW_ROWS else "columns"


def _is_interleaved(reduction: KernelOp, kernel: KernelOp) -> bool:
    """Whether a few columns lie so close that shuffles pick each out, as an image's channels do."""
    addresses = (op.address for op in reduction.walk() if isinstance(op, LoadOp))
    is_long = len(kernel.axes) == 1 or points_of(reduction) >= MIN_INTERLEAVED_ROWS
    return is_long and all(step_along(a, reduction.axes[-1]) <= TINY_EXTENT for a in addresses)


class CpuSplitReductionsPass(SplitReductionsPass):
    """Reduction splitting: compute each marked reduction's partial results in a parallel nest.

    for j: total += x[j]   ->   parallel b: partial[b] = sum(x[block b])
                                for b: total += partial[b]
    """

    name = "tenfold-split-folds"

    def split(self, loop: scf.ForOp, kind: str, nest: list[scf.ForOp], builder: OpBuilder) -> None:
        if not Reduction.is_on(loop):  # it keeps its order
            if nest:
                sweep_columns(loop, nest, builder)
            return
        if kind == "columns" and nest:
            total = split_columns(loop, nest, builder)
        elif kind == "contraction":
            granules = builder.divide_up(loop.ub, MAX_K_SPLITS * BLOCK_GRANULE)
            size = builder.larger(builder.multiply(granules, BLOCK_GRANULE), 1)
            _, total = split_reduction(loop, nest, builder, size, 0)
        else:
            is_interleaved, size = kind == "interleaved" and bool(nest), _block_size(loop, builder)
            part, total = split_reduction(loop, nest, builder, size, len(nest) - is_interleaved)
            if is_interleaved:  # a block stays in cache while one thread takes all its columns
                Parallel.take_from(parent_loop(part))
            elif kind == "search" and not nest:
                skip_after_a_find(part, parent_loop(part))
        OverBlocks().mark(total)


def _block_size(reduction: scf.ForOp, builder: OpBuilder) -> Index:
    body = body_of(reduction)
    granule = 1 if child_loops(reduction) else BLOCK_GRANULE
    count = builder.times_within(ROW_BLOCK_WORK // granule, work_of(builder, body))
    return builder.multiply(count, granule)
