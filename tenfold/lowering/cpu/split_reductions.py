"""Reduction splitting on the CPU: blocks of a long reduction, for threads to share."""

from xdsl.dialects import scf

from tenfold.dialect.attributes import OverBlocks, Parallel, Reduction
from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.layout import Index
from tenfold.lowering.analysis.cost import work_of
from tenfold.lowering.analysis.nests import body_of, child_loops, parent_loop
from tenfold.lowering.cpu.column_reductions import split_columns, sweep_columns
from tenfold.lowering.cpu.searches import (
    has_narrow_values,
    search_the_best_block,
    skip_after_a_find,
)
from tenfold.lowering.cpu.thresholds import CPU
from tenfold.lowering.loops.split_reductions import BLOCK_GRANULE, SplitReductionsPass
from tenfold.lowering.transforms.reductions import split_reduction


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
            granules = builder.divide_up(loop.ub, CPU.max_k_splits * BLOCK_GRANULE)
            size = builder.larger(builder.multiply(granules, BLOCK_GRANULE), 1)
            _, total = split_reduction(loop, nest, builder, size, 0)
        elif not nest and has_narrow_values(loop):
            total = search_the_best_block(loop, builder, _block_size(loop, builder))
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
    count = builder.times_within(CPU.row_block_work // granule, work_of(builder, body))
    return builder.multiply(count, granule)
