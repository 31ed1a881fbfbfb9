"""The partial results of a fold that is cut into blocks, and the fold that combines them."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.layout import Index
from tenfold.dialect.types import dtype_of
from tenfold.lowering.transforms import loops

# On the fold over the blocks. It is a small part of the work, so its code should be small too.
OVER_BLOCKS = "tenfold.over_blocks"


def dense_buffer(cursor: Cursor, like: SSAValue, extents: list[Index]) -> SSAValue:
    strides: list[Index] = [1]
    for extent in reversed(extents):
        strides.insert(0, cursor.multiply(extent, strides[0]))
    buffer = loops.new_buffer(cursor, dtype_of(like.type), strides[0], "partial")
    return loops.new_view(cursor, buffer, extents, strides[1:])


def copy_starts(fold: scf.ForOp, cursor: Cursor, values: dict[SSAValue, SSAValue]) -> None:
    """The fold's identities are constants in its own nest, which a copy elsewhere cannot reach."""
    for start in fold.iter_args:
        assert isinstance(start.owner, Operation)
        cursor.insert(start.owner.clone(values))


def fold_partials(
    fold: scf.ForOp, blocks: Index, partials: Sequence[SSAValue], axes: Sequence[scf.ForOp | None]
) -> scf.ForOp:
    """Replace the fold with one over its blocks. Among the partials' axes, None is the block."""
    total, inside = loops.new_fold(
        Cursor.before(fold), blocks, "block", loops.combiners_of(fold), fold.results
    )
    indices = [loops.index_of(axis or total) for axis in axes]
    loops.finish_fold(total, [loops.load(inside, partial, indices) for partial in partials])
    for old, new in zip(fold.results, total.results, strict=True):
        old.replace_all_uses_with(new)
    erase(fold)
    return total
