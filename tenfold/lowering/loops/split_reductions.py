"""Cut a long fold into blocks that threads can share, and a second fold over the blocks.

The blocks depend on the sizes alone, so no result depends on the number of threads.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.dialects.builtin import StringAttr, UnitAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, SSAValue

from tenfold.dialect.builder import Cursor
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.kernel.kernels import MATMUL, SPLIT
from tenfold.dialect.layout import Index
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.loops.column_reductions import split_columns, sweep_columns
from tenfold.lowering.loops.searches import skip_after_a_find
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.partials import (
    OVER_BLOCKS,
    copy_starts,
    dense_buffer,
    fold_partials,
)

# Scalar instructions in a block of a row: enough to hide the cost of finishing it.
ROW_BLOCK_WORK = 1 << 16
# A multiple of any vector's lanes.
GRANULE = 256
# The most pieces of a deep matrix product.
PRODUCT_PIECES = 16


@dataclass(frozen=True)
class SplitFoldsPass(FunctionPass):
    """Compute the partial results of each fold marked `tenfold.split` in a nest of their own."""

    name = "tenfold-split-folds"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            nest = loops.parallel_nest(op)
            for fold in loops.body_of(nest[-1]) if nest else [op]:
                if isinstance(fold, scf.ForOp) and SPLIT in fold.attributes:
                    self.split(fold, fold.attributes.pop(SPLIT), nest, Cursor.before(op))

    def split(
        self, fold: scf.ForOp, kind: Attribute, nest: list[scf.ForOp], cursor: Cursor
    ) -> None:
        if loops.FOLD not in fold.attributes:
            if nest:
                sweep_columns(fold, nest, cursor)
            return
        if kind == StringAttr("columns") and nest:
            total = split_columns(fold, nest, cursor)
        elif kind == StringAttr("product"):
            size = cursor.multiply(cursor.divide_up(fold.ub, PRODUCT_PIECES * GRANULE), GRANULE)
            part, total = split_fold(fold, nest, cursor, cursor.larger(size, 1), 0)
            part.attributes[MATMUL] = UnitAttr()
        elif kind == StringAttr("interleaved") and nest:
            # A block stays in the cache while one thread folds its columns in turn.
            part, total = split_fold(fold, nest, cursor, _block_size(fold, cursor), len(nest) - 1)
            del _loop_around(part).attributes[loops.PARALLEL]
        else:
            part, total = split_fold(fold, nest, cursor, _block_size(fold, cursor), len(nest))
            if kind == StringAttr("search") and not nest:
                skip_after_a_find(part, _loop_around(part))
        total.attributes[OVER_BLOCKS] = UnitAttr()


def _loop_around(part: scf.ForOp) -> scf.ForOp:
    loop = part.parent_op()
    assert isinstance(loop, scf.ForOp)
    return loop


def _block_size(fold: scf.ForOp, cursor: Cursor) -> Index:
    body = loops.body_of(fold)
    granule = 1 if any(isinstance(op, scf.ForOp) for op in body) else GRANULE
    count = cursor.times_within(ROW_BLOCK_WORK // granule, loops.work_of(cursor, body))
    return cursor.multiply(count, granule)


def split_fold(
    fold: scf.ForOp, nest: list[scf.ForOp], cursor: Cursor, size: Index, place: int
) -> tuple[scf.ForOp, scf.ForOp]:
    """Give the fold over one block, and the fold over the blocks.

    The axis of the blocks goes at this `place` among those of the nest.
    """
    blocks = cursor.divide_up(fold.ub, size)
    axes: list[scf.ForOp | None] = [*nest[:place], None, *nest[place:]]
    extents = [blocks if axis is None else axis.ub for axis in axes]
    partials = [dense_buffer(cursor, result, extents) for result in fold.results]

    values: dict[SSAValue, SSAValue] = {}
    loops.define_bounds(cursor, size)
    indices = []
    for axis, extent in zip(axes, extents, strict=True):
        name = "block" if axis is None else loops.index_of(axis).name_hint
        index, cursor = loops.new_parallel_loop(cursor, extent, name)
        indices.append(index)
        if axis is not None:
            values[loops.index_of(axis)] = index
    copy_starts(fold, cursor, values)
    first = cursor.index(cursor.multiply(indices[place], size))
    stop = cursor.index(cursor.block_end(first, size, fold.ub))
    part = cursor.insert(fold.clone(values))
    part.operands[0], part.operands[1] = first, stop
    for result, partial in zip(part.results, partials, strict=True):
        loops.store(cursor, result, partial, indices)

    return part, fold_partials(fold, blocks, partials, axes)
