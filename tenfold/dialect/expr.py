"""Tensor-stage values with operators, so that code which builds IR reads like its mathematics.

With `x = Expr(builder, value)`, `(1 - x * x).reduce("add", [0])` inserts a multiply, a subtract
and a reduce, and the constant and the broadcast that they need.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.elementwise import ELEMENTWISE_OPS
from tenfold.dialect.layout import Layout
from tenfold.dialect.operand import Operand
from tenfold.dialect.sizes import Dim, Size
from tenfold.dialect.tensor.gradients import SurrogateOp
from tenfold.dialect.tensor.indexed import ScatterOp
from tenfold.dialect.tensor.matmul import MatmulOp
from tenfold.dialect.tensor.reductions import ReduceOp, ScanOp
from tenfold.dialect.tensor.references import ReadOp, ViewOp, WriteOp, layout_of
from tenfold.dialect.tensor.reindexing import ReindexOp, identity_rows
from tenfold.dialect.tensor.values import BitcastOp, BroadcastOp, ConvertOp, ItemOp
from tenfold.dialect.types import INT64, Shape, dtype_of, extents_of
from tenfold.runtime.dtypes import is_half


class Expr(Operand):
    """An SSA value of the tensor stage, and the builder that inserts the ops applied to it.

    A scalar stands for a tensor of any shape that repeats it, and a Python number takes the dtype
    of the other operand. Nothing is promoted. A subclass overrides `wrap`, `emit`, `like` and
    `aligned` to change where ops go, to share them, or to broadcast by other rules.
    """

    __slots__ = ("builder", "dtype", "shape", "value")

    def __init__(self, builder: OpBuilder, value: SSAValue) -> None:
        self.builder, self.value = builder, value
        self.dtype, self.shape = dtype_of(value.type), extents_of(value)

    @staticmethod
    def of_number(builder: OpBuilder, number: np.generic) -> Expr:
        return Expr(builder, builder.constant(number))

    @staticmethod
    def of_size(builder: OpBuilder, size: Dim) -> Expr:
        """An int or a `Size` as an int64 scalar."""
        if isinstance(size, Size):
            return size.evaluate(partial(Expr, builder), partial(Expr.of_size, builder))
        return Expr.of_number(builder, INT64.type(size))

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.value.type, TensorType)

    def wrap(self, value: SSAValue) -> Self:
        """Another value, with the same builder."""
        return type(self)(self.builder, value)

    def emit(self, op: Operation) -> Self:
        """The result of a new op, which is folded or inserted."""
        return self.wrap(self.builder.folded(op))

    def aligned(self, operands: Sequence[Self]) -> Sequence[Self]:
        """The operands of a primitive, as all scalars or all tensors of one shape."""
        shape = next((operand.shape for operand in operands if operand.is_tensor), None)
        return operands if shape is None else [operand.broadcast(shape) for operand in operands]

    def like(self, number: Self | Dim | float | np.generic) -> Self:
        if isinstance(number, Size):
            return self.wrap(Expr.of_size(self.builder, number).value).astype(self.dtype)
        if isinstance(number, Expr):
            return number
        return self.wrap(self.builder.constant(self.dtype.type(number)))

    def item(self) -> Self:
        """The element of a tensor with no axes, as a scalar."""
        return self.emit(ItemOp.of(self.value)) if self.is_tensor else self

    def apply(self, name: str, *operands: Any) -> Self:
        op = ELEMENTWISE_OPS[name]
        codes = zip(operands, op.PRIMITIVE.signature, strict=False)
        model = next(x for x, code in codes if code == "T" and isinstance(x, type(self)))
        aligned = self.aligned([model.like(operand) for operand in operands])
        return self.emit(op.of(*(operand.value for operand in aligned)))

    def __getattr__(self, name: str) -> Callable[..., Self]:
        if name not in ELEMENTWISE_OPS:
            raise AttributeError(name)
        return lambda *others: self.apply(name, self, *others)

    def __matmul__(self, other: Self) -> Self:
        return self.emit(MatmulOp.of(self.value, other.value))

    def with_slope_of(self, other: Self | float) -> Self:
        """The same value, with the derivatives of `other`. A number stops the gradient."""
        smooth = self.like(other)
        smooth = smooth.broadcast(self.shape) if self.is_tensor else smooth
        return self.emit(SurrogateOp.of(self.value, smooth.value))

    def astype(self, dtype: DTypeLike) -> Self:
        return self if self.dtype == dtype else self.emit(ConvertOp.of(self.value, np.dtype(dtype)))

    def bitcast(self, dtype: DTypeLike) -> Self:
        return self.emit(BitcastOp.of(self.value, np.dtype(dtype)))

    def widened(self) -> Self:
        """A 16-bit float as float32, so that a formula rounds once. Any other value as it is."""
        return self.astype(np.float32) if is_half(self.dtype) else self

    def broadcast(self, shape: Shape) -> Self:
        is_done = self.is_tensor and self.shape == shape
        return self if is_done else self.emit(BroadcastOp.of(self.value, shape))

    def reindexed(self, shape: Shape, rows: Sequence[Sequence[Dim]]) -> Self:
        return self.emit(ReindexOp.of(self.value, shape, rows)) if self.is_tensor else self

    def _with_axes(self, shape: Shape, axes: Sequence[int]) -> Self:
        """A tensor of `shape` in which this one's axes, in order, are the listed ones."""
        rows = identity_rows(len(shape))
        return self.reindexed(shape, [rows[axis] for axis in axes])

    def repeated(self, shape: Shape, axes: Sequence[int]) -> Self:
        """A tensor of `shape` that repeats this one along `axes`: the transpose of a sum."""
        return self._with_axes(shape, [axis for axis in range(len(shape)) if axis not in axes])

    def transposed(self) -> Self:
        """The same matrices, with the last two axes swapped."""
        order = [*range(len(self.shape) - 2), len(self.shape) - 1, len(self.shape) - 2]
        return self._with_axes(tuple(self.shape[axis] for axis in order), order)

    def flipped(self, axis: int) -> Self:
        if not self.is_tensor:
            return self
        rows = identity_rows(len(self.shape))
        rows[axis][axis], rows[axis][-1] = -1, self.shape[axis] - 1
        return self.reindexed(self.shape, rows)

    def reduce(self, combiner: str, axes: Sequence[int]) -> Self:
        return self.emit(ReduceOp.of(combiner, self.value, axes))

    def scan(self, combiner: str, axis: int, *, backwards: bool = False) -> Self:
        if backwards:
            return self.flipped(axis).scan(combiner, axis).flipped(axis)
        return self.emit(ScanOp.of(combiner, self.value, [axis]))

    def view(self, reference: SSAValue, layout: Layout) -> SSAValue:
        return self.builder.folded(ViewOp.of(reference, layout))

    def read(self, reference: SSAValue) -> Self:
        return self.emit(ReadOp.of(reference))

    def write(self, reference: SSAValue) -> None:
        value = self.broadcast(layout_of(reference).shape).value
        self.builder.insert(WriteOp.of(value, reference))

    def stored(self, layout: Layout) -> SSAValue:
        """A reference to a new buffer that holds the value."""
        reference = self.builder.allocate(self.dtype, layout)
        self.write(reference)
        return reference

    def scatter(
        self, reference: SSAValue, indices: Sequence[SSAValue], combiner: str | None = None
    ) -> None:
        value = self.broadcast(extents_of(indices[0])).value
        self.builder.insert(ScatterOp.of(value, reference, indices, combiner))
