"""Cut a long fold into blocks that threads can share, and a second fold over the blocks.

The blocks depend on the sizes alone, so no result depends on the number of threads.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

from xdsl.dialects import scf
from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue

from tenfold.dialect.cursor import Cursor, erase
from tenfold.dialect.flow import host_ops
from tenfold.dialect.kernels import SPLIT
from tenfold.dialect.layout import Index
from tenfold.dialect.types import dtype_of
from tenfold.lowering import loops
from tenfold.lowering.function_pass import FunctionPass

# Scalar instructions in a block of a row: enough to hide the cost of finishing it.
ROW_BLOCK_WORK = 1 << 16
# Rows in a block of columns: few enough for the prefetcher to follow them all.
COLUMN_BLOCK_ROWS = 16
# The partial results of a column fold, at most.
MAX_PARTIALS = 1 << 20
# A multiple of any vector's lanes.
GRANULE = 256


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
        size = _block_size(fold, kind, nest, cursor)
        split_fold(fold, nest, cursor, size, by_columns=kind != StringAttr("rows"))


def _block_size(fold: scf.ForOp, kind: Attribute, nest: list[scf.ForOp], cursor: Cursor) -> Index:
    body = loops.body_of(fold)
    if kind == StringAttr("columns"):
        return COLUMN_BLOCK_ROWS
    if kind == StringAttr("many columns"):
        extents: list[Index] = [1, *(axis.ub for axis in nest)]
        results = reduce(cursor.multiply, extents)
        return cursor.divide_up(fold.ub, cursor.times_within(MAX_PARTIALS, results))
    granule = 1 if any(isinstance(op, scf.ForOp) for op in body) else GRANULE
    count = cursor.times_within(ROW_BLOCK_WORK // granule, loops.work_of(cursor, body))
    return cursor.multiply(count, granule)


def split_fold(
    fold: scf.ForOp, nest: list[scf.ForOp], cursor: Cursor, size: Index, *, by_columns: bool
) -> tuple[scf.ForOp, scf.ForOp]:
    """Give the fold over one block, and the fold over the blocks."""
    blocks = cursor.divide_up(fold.ub, size)
    # The axis of the blocks, here None, is outermost for columns and innermost for rows.
    axes: list[scf.ForOp | None] = [None, *nest] if by_columns else [*nest, None]
    extents = [blocks if axis is None else axis.ub for axis in axes]
    partials = [dense_buffer(cursor, result, extents) for result in fold.results]

    values: dict[SSAValue, SSAValue] = {}
    for number in (0, 1, size):
        cursor.index(number)
    indices = []
    for axis, extent in zip(axes, extents, strict=True):
        name = "block" if axis is None else loops.index_of(axis).name_hint
        index, cursor = loops.new_parallel_loop(cursor, extent, name)
        indices.append(index)
        if axis is not None:
            values[loops.index_of(axis)] = index
    for start in fold.iter_args:
        assert isinstance(start.owner, Operation)
        cursor.insert(start.owner.clone(values))
    first = cursor.index(cursor.multiply(indices[axes.index(None)], size))
    stop = cursor.index(cursor.block_end(first, size, fold.ub))
    part = cursor.insert(fold.clone(values))
    part.operands[0], part.operands[1] = first, stop
    for result, partial in zip(part.results, partials, strict=True):
        loops.store(cursor, result, partial, indices)

    total, inside = loops.new_fold(
        Cursor.before(fold), blocks, "block", loops.combiners_of(fold), fold.results
    )
    indices = [loops.index_of(axis or total) for axis in axes]
    loops.finish_fold(total, [loops.load(inside, partial, indices) for partial in partials])
    for old, new in zip(fold.results, total.results, strict=True):
        old.replace_all_uses_with(new)
    erase(fold)
    return part, total


def dense_buffer(cursor: Cursor, like: SSAValue, extents: list[Index]) -> SSAValue:
    strides: list[Index] = [1]
    for extent in reversed(extents):
        strides.insert(0, cursor.multiply(extent, strides[0]))
    buffer = loops.new_buffer(cursor, dtype_of(like.type), strides[0], "partial")
    return loops.new_view(cursor, buffer, extents, strides[1:])
