"""Which reductions have too few results to fill a GPU, and how they are split into blocks."""

from xdsl.dialects import arith, scf

from tenfold.dialect.attributes import PerThread, PerWarp, SplitKind, blocks_for
from tenfold.dialect.builder import OpBuilder, erase
from tenfold.dialect.kernel.accesses import LoadOp
from tenfold.dialect.kernel.kernels import KernelOp, contraction_in
from tenfold.dialect.layout import Index
from tenfold.lowering.analysis.dataflow import defining_op
from tenfold.lowering.analysis.kernels import (
    is_static_kernel,
    is_streamed,
    points_of,
    runs_down_columns,
)
from tenfold.lowering.analysis.nests import body_of, buffers_touched, end_of, loops_in
from tenfold.lowering.analysis.value_ranges import Ranges
from tenfold.lowering.loops.split_reductions import (
    BLOCK_GRANULE,
    MarkSplitsPass,
    SplitReductionsPass,
)
from tenfold.lowering.transforms.indexing import product_of, round_up
from tenfold.lowering.transforms.reductions import split_reduction
from tenfold.lowering.transforms.rewriting import move, replace_op, replace_values

# A block of threads takes a row, or a piece of one. This many keep a large GPU busy.
ENOUGH_ROWS, MIN_ROW_PIECE = 2048, 4096
# With so many pieces of a whole array, little of the GPU idles while the last ones run.
MOST_PIECES = 8192
# Neighbouring threads take neighbouring columns, and several threads share each.
ENOUGH_COLUMNS, MIN_COLUMN_PIECE = 1 << 15, 64
# A second launch only pays where each result has at least this many pieces.
MIN_PIECES = 8
# This many results of a matmul give each multiprocessor one of the largest tiles.
ENOUGH_MATMUL_RESULTS, MIN_MATMUL_PIECE = 1 << 21, 512
# So few would leave most of the smallest tile empty, and do better as a plain reduction.
FEW_MATMUL_RESULTS = 64
# Threads that each walk a row of this length waste most of every access.
LONG_ROW = 128
# In a persistent kernel: the most pieces of a whole array, and so many terms are not worth two.
MOST_TILES, MIN_TILE = 256, 1024

# For each kind of split: the results that are enough, and the least size of a piece.
_SIZES = {
    "rows": (ENOUGH_ROWS, MIN_ROW_PIECE),
    "columns": (ENOUGH_COLUMNS, MIN_COLUMN_PIECE),
    "whole": (MOST_PIECES, MIN_ROW_PIECE),
    "tiles": (MOST_TILES, MIN_TILE),
    "contraction": (ENOUGH_MATMUL_RESULTS, MIN_MATMUL_PIECE),
}


class CudaMarkSplitsPass(MarkSplitsPass):
    """Reduction splitting, the choice: mark the reductions with too few results to fill a GPU.

        add (j) in (1000000) {...}   ->   add (j) in (1000000) {...} {#tenfold.split<rows>}

    `rows`, `columns`: the reduction runs along memory, or across it.
    `contraction`: split-K. The pieces of a deep matrix product are a batch, and are still tiled.
    `terms`: each has a loop, and is computed first, by threads that read side by side.
    `tiles`: the pieces of a whole array, in a persistent kernel.
    """

    name = "tenfold-cuda-mark-splits"

    def works_by_rows(self, kernel: KernelOp) -> bool:
        """A lone reduction at the start can take its stores along: they overtake nothing."""
        is_lone = kernel.inner_kernels == [kernel.body.block.first_op]
        return not (is_lone and kernel.inner_kernels[0].results) and super().works_by_rows(kernel)

    def kind_of_split(self, reduction: KernelOp, kernel: KernelOp) -> SplitKind | None:
        if reduction.sequential or PerThread.is_on(reduction):
            return None
        results, terms = points_of(kernel), points_of(reduction)
        if (blocks := blocks_for(kernel)) is not None:
            if blocks > 1 and not kernel.axes and not reduction.inner_kernels:
                return "tiles" if Ranges().points(reduction) > 2 * MIN_TILE else None
            if blocks == 1 or not is_static_kernel(kernel):
                return None  # the partial results would need memory of a run-time size
        if contraction_in(reduction):
            is_deep = terms >= MIN_PIECES * MIN_MATMUL_PIECE
            if not is_deep or results * MIN_PIECES > ENOUGH_MATMUL_RESULTS:
                return None
            return "columns" if results <= FEW_MATMUL_RESULTS else "contraction"
        if reduction.inner_kernels and (
            results * MIN_PIECES <= ENOUGH_ROWS or _has_a_row_for_each_term(reduction, kernel)
        ):
            return "terms"
        if results <= 1:
            return "rows"
        kind: SplitKind = "columns" if runs_down_columns(reduction, kernel) else "rows"
        enough, piece = _SIZES[kind]
        return kind if 2 * results <= enough and terms >= MIN_PIECES * piece else None


def _has_a_row_for_each_term(reduction: KernelOp, kernel: KernelOp) -> bool:
    """Whether each term reads a long, contiguous row of its own, beside which it is small."""
    return any(
        abs(op.address.stride_of(inner.axes[-1])) == 1
        and is_streamed(op.address, reduction, kernel)
        for inner in reduction.inner_kernels
        if points_of(inner) >= LONG_ROW
        for op in inner.walk()
        if isinstance(op, LoadOp)
    )


class CudaSplitReductionsPass(SplitReductionsPass):
    """Reduction splitting: give each marked reduction's partial results a launch of their own.

    for j: total += x[j]   ->   parallel b: partial[b] = sum(x[block b])
                                for b: total += partial[b]
    """

    name = "tenfold-cuda-split-folds"

    def split(self, loop: scf.ForOp, kind: str, nest: list[scf.ForOp], builder: OpBuilder) -> None:
        if kind == "terms":
            # The new nest goes before `nest`, or else before the reduction over the terms.
            term, loop = split_reduction(loop, nest, builder, 1, len(nest))
            _inline_only_iteration(term)
            builder = OpBuilder.before(nest[0] if nest else loop)
            loop.operands[2] = builder.index(1)  # its copy cannot reach a step inside `nest`
        kind = kind if kind in _SIZES else "rows"
        size = piece_size(builder, loop, nest, "whole" if kind == "rows" and not nest else kind)
        _, total = split_reduction(loop, nest, builder, size, len(nest) if kind == "rows" else 0)
        if kind == "tiles":
            PerWarp().mark(total)
            for alloc in map(defining_op, buffers_touched(total)[0]):
                alloc.operands = [OpBuilder.before(alloc).index(MOST_TILES)]


def piece_size(builder: OpBuilder, loop: scf.ForOp, nest: list[scf.ForOp], kind: str) -> Index:
    """How many of the loop's iterations go into one block."""
    enough, least = _SIZES[kind]
    results = product_of(builder, (axis.ub for axis in nest))
    inner = [op.ub for op in loops_in(body_of(loop))]
    size = builder.larger(
        builder.divide_up(loop.ub, builder.times_within(enough, results)),
        builder.times_within(least, product_of(builder, inner)),
    )
    # A piece is whole vectors of a row, or whole K-tiles of a matmul.
    granule = 1 if inner or kind == "columns" else BLOCK_GRANULE
    return round_up(builder, size, granule)


def _inline_only_iteration(loop: scf.ForOp) -> None:
    replace_values(loop.body.block.args, (loop.lb, *loop.iter_args))
    move(body_of(loop), OpBuilder.before(loop))
    unused = loop.ub.owner
    replace_op(loop, *end_of(loop).operands)
    while isinstance(unused, arith.MinSIOp | arith.AddiOp) and unused.result.first_use is None:
        done, unused = unused, unused.lhs.owner
        erase(done)
