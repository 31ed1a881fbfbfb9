"""Builders of the ops of the `vector` dialect."""

from collections.abc import Iterable, Sequence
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
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.layout import Index
from tenfold.dialect.types import Shape, dtype_of, shape_of, vector_type


def splat(builder: OpBuilder, scalar: SSAValue, shape: Shape) -> SSAValue:
    type = vector_type(dtype_of(scalar.type), shape)
    return builder.value(vector.BroadcastOp.create(operands=[scalar], result_types=[type]))


def splat_like(builder: OpBuilder, scalar: SSAValue, like: Attribute) -> SSAValue:
    """A scalar as a vector of the shape of `like`, or as it is if that is no vector's type."""
    return splat(builder, scalar, like.get_shape()) if isinstance(like, VectorType) else scalar


def is_vector(value: SSAValue) -> bool:
    return isinstance(value.type, VectorType)


def splat_scalars(builder: OpBuilder, values: list[SSAValue]) -> list[SSAValue]:
    """The values, all as vectors if one of them is a vector."""
    if (like := next(filter(is_vector, values), None)) is None:
        return values
    return [v if is_vector(v) else splat_like(builder, v, like.type) for v in values]


def widen(
    builder: OpBuilder, op: Operation, operands: Iterable[SSAValue], shape: Shape
) -> Operation:
    """A copy of a scalar elementwise op that works on vectors. The caller inserts it."""
    wide = [value if is_vector(value) else splat(builder, value, shape) for value in operands]
    type = vector_type(dtype_of(op.results[0].type), shape)
    return op.create(operands=wide, result_types=[type])


def zeros(builder: OpBuilder, dtype: np.dtype, *shape: int) -> SSAValue:
    return splat(builder, builder.constant(dtype.type(0)), shape)


def pick(builder: OpBuilder, vectors: Sequence[SSAValue], lanes: Sequence[int]) -> SSAValue:
    """A shuffle: lanes of one vector, or of two that are numbered as one."""
    type = vector_type(dtype_of(vectors[0].type), (len(lanes),))
    mask = DenseArrayBase.from_list(i64, list(lanes))
    return builder.value(vector.ShuffleOp(vectors[0], vectors[-1], mask, result_type=type))


def read(
    builder: OpBuilder,
    view: SSAValue,
    at: Sequence[Index],
    shape: Shape,
    dimensions: Sequence[int | None],
    *,
    are_inside: Sequence[bool] | None = None,
    padding: SSAValue | None = None,
) -> SSAValue:
    """Load a vector, each of whose axes runs along one of the view's `dimensions`, or repeats.

    On an axis that is not sure to stay inside the view, lanes past the end get `padding`, or zero.
    """
    dtype, indices = dtype_of(view.type), list(map(builder.index, at))
    padding = builder.constant(dtype.type(0)) if padding is None else padding
    attributes = _attributes(len(at), tuple(dimensions), are_inside and tuple(are_inside))
    type = vector_type(dtype, shape)
    return builder.value(vector.TransferReadOp(view, indices, padding, type, *attributes))


def write(
    builder: OpBuilder,
    value: SSAValue,
    view: SSAValue,
    at: Sequence[Index],
    dimensions: Sequence[int | None],
    *,
    are_inside: Sequence[bool] | None = None,
) -> None:
    """Store a vector, with the arguments of `read`. Lanes past the end are dropped."""
    indices = list(map(builder.index, at))
    in_bounds, along = _attributes(len(at), tuple(dimensions), are_inside and tuple(are_inside))
    builder.insert(vector.TransferWriteOp(value, view, indices, in_bounds, None, along))


@cache
def _attributes(
    rank: int, dimensions: tuple[int | None, ...], are_inside: tuple[bool, ...] | None
) -> tuple[ArrayAttr[BoolAttr], AffineMapAttr]:
    flags = map(BoolAttr.from_bool, are_inside or (True,) * len(dimensions))
    results = (AffineExpr.constant(0) if d is None else AffineExpr.dimension(d) for d in dimensions)
    return ArrayAttr(flags), AffineMapAttr(AffineMap(rank, 0, tuple(results)))


def joined(builder: OpBuilder, vectors: Sequence[SSAValue]) -> SSAValue:
    """One vector with the lanes of all, which are a power of two of equal ones."""
    while len(vectors) > 1:
        lanes = range(2 * shape_of(vectors[0].type)[0])
        vectors = [pick(builder, vectors[n : n + 2], lanes) for n in range(0, len(vectors), 2)]
    return vectors[0]
