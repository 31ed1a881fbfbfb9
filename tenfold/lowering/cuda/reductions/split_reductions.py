"""Reduction splitting on a GPU: pieces of a reduction with too few results to fill it."""

from xdsl.dialects import scf

from tenfold.dialect.attributes import PerWarp
from tenfold.dialect.builder import OpBuilder, erase_unused
from tenfold.dialect.layout import Index
from tenfold.lowering.analysis.dataflow import defining_op
from tenfold.lowering.analysis.nests import body_of, buffers_touched, end_of, loops_in
from tenfold.lowering.cuda.thresholds import GPU
from tenfold.lowering.loops.split_reductions import BLOCK_GRANULE, SplitReductionsPass
from tenfold.lowering.transforms.indexing import product_of, round_up
from tenfold.lowering.transforms.reductions import split_reduction
from tenfold.lowering.transforms.rewriting import move, replace_op, replace_values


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
            kind = "rows"
        size = piece_size(builder, loop, nest, "whole" if kind == "rows" and not nest else kind)
        _, total = split_reduction(loop, nest, builder, size, len(nest) if kind == "rows" else 0)
        if kind == "tiles":
            PerWarp().mark(total)
            for alloc in map(defining_op, buffers_touched(total)[0]):
                alloc.operands = [OpBuilder.before(alloc).index(GPU.most_tiles)]


def piece_size(builder: OpBuilder, loop: scf.ForOp, nest: list[scf.ForOp], kind: str) -> Index:
    """How many of the loop's iterations go into one block."""
    enough, least = GPU.pieces(kind)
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
    stop = defining_op(loop.ub)
    replace_op(loop, *end_of(loop).operands)
    erase_unused(stop)
