"""Building the ops of the `vector` dialect."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np
from xdsl.dialects import vector
from xdsl.dialects.builtin import (
    AffineMapAttr,
    ArrayAttr,
    BoolAttr,
    DenseArrayBase,
    VectorType,
    i64,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap

from tenfold.dialect.builder import Cursor
from tenfold.dialect.layout import Index
from tenfold.dialect.types import Shape, dtype_of, vector_type


def splat(cursor: Cursor, scalar: SSAValue, shape: Shape) -> SSAValue:
    type = vector_type(dtype_of(scalar.type), shape)
    return cursor.value(vector.BroadcastOp.create(operands=[scalar], result_types=[type]))


def splat_like(cursor: Cursor, scalar: SSAValue, like: Attribute) -> SSAValue:
    """The scalar itself, unless `like` is a vector's type."""
    return splat(cursor, scalar, like.get_shape()) if isinstance(like, VectorType) else scalar


def zeros(cursor: Cursor, dtype: np.dtype, *shape: int) -> SSAValue:
    return splat(cursor, cursor.constant(dtype.type(0)), shape)


def pick(cursor: Cursor, vectors: Sequence[SSAValue], lanes: Sequence[int]) -> SSAValue:
    """Lanes of one vector, or of two that are numbered as one."""
    type = vector_type(dtype_of(vectors[0].type), (len(lanes),))
    mask = DenseArrayBase.from_list(i64, list(lanes))
    return cursor.value(vector.ShuffleOp(vectors[0], vectors[-1], mask, result_type=type))


def read(
    cursor: Cursor,
    view: SSAValue,
    place: Sequence[Index],
    shape: Shape,
    dimensions: Sequence[int | None],
    *,
    are_inside: Sequence[bool] | None = None,
    padding: SSAValue | None = None,
) -> SSAValue:
    """Each axis of the vector runs along one of the view's `dimensions`, or repeats for None.

    On an axis that is not sure to stay inside the view, lanes past the end get `padding`, or zero.
    """
    dtype, indices = dtype_of(view.type), list(map(cursor.index, place))
    padding = cursor.constant(dtype.type(0)) if padding is None else padding
    attributes = _attributes(len(place), tuple(dimensions), are_inside and tuple(are_inside))
    type = vector_type(dtype, shape)
    return cursor.value(vector.TransferReadOp(view, indices, padding, type, *attributes))


def write(
    cursor: Cursor,
    value: SSAValue,
    view: SSAValue,
    place: Sequence[Index],
    dimensions: Sequence[int | None],
    *,
    are_inside: Sequence[bool] | None = None,
) -> None:
    """The arguments are those of `read`. Lanes past the end are dropped."""
    indices = list(map(cursor.index, place))
    in_bounds, along = _attributes(len(place), tuple(dimensions), are_inside and tuple(are_inside))
    cursor.insert(vector.TransferWriteOp(value, view, indices, in_bounds, None, along))


@cache
def _attributes(
    rank: int, dimensions: tuple[int | None, ...], are_inside: tuple[bool, ...] | None
) -> tuple[ArrayAttr[BoolAttr], AffineMapAttr]:
    flags = map(BoolAttr.from_bool, are_inside or (True,) * len(dimensions))
    results = (AffineExpr.constant(0) if d is None else AffineExpr.dimension(d) for d in dimensions)
    return ArrayAttr(flags), AffineMapAttr(AffineMap(rank, 0, tuple(results)))
