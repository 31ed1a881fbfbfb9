"""Tensor-stage values with operators, so that a rule for gradients reads like its mathematics.

A scalar stands for a tensor of any shape that repeats it, and a Python number takes the dtype of
the other operand. Any primitive is a method: `x.cos()`, `a.power(b)`, `condition.select(a, b)`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.builder import Cursor
from tenfold.dialect.elementwise import ELEMENTWISE_OPS
from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Size
from tenfold.dialect.tensor.gradients import KinkOp, SurrogateOp
from tenfold.dialect.tensor.indexed import ScatterOp
from tenfold.dialect.tensor.matmul import MatmulOp
from tenfold.dialect.tensor.reductions import ReduceOp, ScanOp, identity_of
from tenfold.dialect.tensor.references import ReadOp, ViewOp, WriteOp, layout_of
from tenfold.dialect.tensor.reindexing import ReindexOp, same_place
from tenfold.dialect.tensor.values import BitcastOp, BroadcastOp, ConvertOp, ItemOp, constant_value
from tenfold.dialect.types import INT64, Shape, dtype_of, extents_of, kind_of

# What memory holds outside a cotangent's mask. A sum is -0.0 only if all its terms are, so adding
# cotangents also joins their masks.
UNREACHED = -0.0


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Formula]:
    return lambda self, *rest: self._apply(name, *((*rest, self) if reflected else (self, *rest)))


class Formula:
    def __init__(self, cursor: Cursor, value: SSAValue) -> None:
        self.cursor, self.value = cursor, value
        self.dtype, self.shape = dtype_of(value.type), extents_of(value)

    @staticmethod
    def constant(cursor: Cursor, number: np.generic) -> Formula:
        return Formula(cursor, cursor.constant(number))

    @staticmethod
    def of_size(cursor: Cursor, size: Any) -> Formula:
        """An int or a `Size` as an int64 scalar."""
        if not isinstance(size, Size):
            return Formula.constant(cursor, INT64.type(size))
        terms = []
        for product, factor in size.terms.items():
            factors = [Formula(cursor, symbol) for symbol in product]
            factors += [Formula.of_size(cursor, factor)] if factor != 1 or not product else []
            terms.append(reduce(operator.mul, factors))
        return reduce(operator.add, terms)

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.value.type, TensorType)

    def _emit(self, op: Operation) -> Formula:
        return Formula(self.cursor, self.cursor.folded(op))

    def like(self, number: Any) -> Formula:
        if isinstance(number, Formula):
            return number
        if isinstance(number, Size):
            return Formula.of_size(self.cursor, number).astype(self.dtype)
        return Formula.constant(self.cursor, self.dtype.type(number))

    def item(self) -> Formula:
        """As a scalar, if it has no axes."""
        return self._emit(ItemOp.of(self.value)) if self.is_tensor else self

    def _apply(self, name: str, *operands: Any) -> Formula:
        op = ELEMENTWISE_OPS[name]
        typed = (
            o for o, code in zip(operands, op.PRIMITIVE.signature, strict=False) if code == "T"
        )
        model = next(operand for operand in typed if isinstance(operand, Formula))
        formulas = [model.like(operand) for operand in operands]
        if shapes := [formula.shape for formula in formulas if formula.is_tensor]:
            formulas = [formula.broadcast(shapes[0]) for formula in formulas]
        return self._emit(op.of(*(formula.value for formula in formulas)))

    def __getattr__(self, name: str) -> Callable[..., Formula]:
        if name not in ELEMENTWISE_OPS:
            raise AttributeError(name)
        return lambda *others: self._apply(name, self, *others)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __neg__ = _operator("divide"), _operator("negative")
    __and__, __or__, __invert__ = map(_operator, ("bitwise_and", "bitwise_or", "invert"))
    __lt__, __gt__ = _operator("less"), _operator("greater")

    def __eq__(self, other: Any) -> Formula:  # type: ignore[override]
        return self._apply("equal", self, other)

    def __ne__(self, other: Any) -> Formula:  # type: ignore[override]
        return self._apply("not_equal", self, other)

    def __matmul__(self, other: Formula) -> Formula:
        return self._emit(MatmulOp.of(self.value, other.value))

    def sign(self) -> Formula:
        """1 or -1, also at a zero."""
        return self.like(1).copysign(self)

    def only_where(self, mask: Formula | None, *, is_strict: bool = False) -> Masked:
        return Masked(self, mask, is_strict)

    def unpacked(self, *, is_strict: bool = True) -> Masked:
        """The reverse of `Masked.packed`."""
        bits = self._emit(BitcastOp.of(self.value, np.dtype(f"u{self.dtype.itemsize}")))
        return Masked(self, bits != 1 << 8 * self.dtype.itemsize - 1, is_strict)

    def with_slope_of(self, other: Formula | float) -> Formula:
        """The same value, but a later gradient goes through `other`."""
        smooth = self.like(other)
        smooth = smooth.broadcast(self.shape) if self.is_tensor else smooth
        return self._emit(SurrogateOp.of(self.value, smooth.value))

    def with_kink(self, g: Formula, x: Formula) -> Formula:
        return self._emit(KinkOp.of(self.value, g.value, x.value))

    def astype(self, dtype: Any) -> Formula:
        return (
            self if self.dtype == dtype else self._emit(ConvertOp.of(self.value, np.dtype(dtype)))
        )

    def widened(self) -> Formula:
        """Rules work in float32 for 16-bit floats, and round once."""
        is_half = kind_of(self.dtype) == "f" and self.dtype.itemsize == 2
        return self.astype(np.float32) if is_half else self

    def broadcast(self, shape: Shape) -> Formula:
        is_done = self.is_tensor and self.shape == shape
        return self if is_done else self._emit(BroadcastOp.of(self.value, shape))

    def reindexed(self, shape: Shape, rows: Sequence[Sequence[int]]) -> Formula:
        return self._emit(ReindexOp.of(self.value, shape, rows)) if self.is_tensor else self

    def _with_axes(self, shape: Shape, axes: Sequence[int]) -> Formula:
        """Its own axes, in order, become these axes of a tensor of `shape`."""
        return self.reindexed(
            shape, np.eye(len(shape), len(shape) + 1, dtype=int)[list(axes)].tolist()
        )

    def repeated(self, shape: Shape, axes: Sequence[int]) -> Formula:
        """Along new axes, as the reverse of `reduce`."""
        return self._with_axes(shape, [axis for axis in range(len(shape)) if axis not in axes])

    def transposed(self) -> Formula:
        order = [*range(len(self.shape) - 2), len(self.shape) - 1, len(self.shape) - 2]
        return self._with_axes(tuple(self.shape[axis] for axis in order), order)

    def flipped(self, axis: int) -> Formula:
        if not self.is_tensor:
            return self
        rows = same_place(len(self.shape))
        rows[axis][axis], rows[axis][-1] = -1, self.shape[axis] - 1
        return self.reindexed(self.shape, rows)

    def reduce(self, combiner: str, axes: Sequence[int]) -> Formula:
        return self._emit(ReduceOp.of(combiner, self.value, axes))

    def scan(self, combiner: str, axis: int, *, backwards: bool = False) -> Formula:
        if backwards:
            return self.flipped(axis).scan(combiner, axis).flipped(axis)
        return self._emit(ScanOp.of(combiner, self.value, [axis]))

    def product_of_others(
        self, product: Formula, combined: Callable[[Formula, str], Formula], order: int
    ) -> Formula:
        """For each factor of a product, zeros too. `combined` reduces over each one's group."""
        is_zero = self == 0
        count, zeros = combined(is_zero.astype(INT64), "add"), self.like(0)
        nonzero = combined(is_zero.select(1, self), "multiply")
        if order > 1:  # one other zero is their sum, and has a slope; more have none until later
            other = combined(is_zero.select(self, 0), "add") - self
            several = other.with_slope_of(other * math.nan) if order > 2 else zeros
            zeros = (count == 2).select(other, several) * nonzero
        others = is_zero.select((count == 1).select(nonzero, zeros), product / self)
        if order == 1:
            return others
        # The slope of the quotient would cancel badly for a factor far below the rest.
        size = self.absolute().with_slope_of(0)
        is_least = size == combined(size, "minimum")
        is_apart = is_least & (combined(is_least.astype(INT64), "add") == 1)
        return is_apart.select(combined(is_apart.select(1, self), "multiply"), others)

    # The rest is not linear in its indices, and so goes through memory.

    def view(self, reference: SSAValue, layout: Layout) -> SSAValue:
        return self.cursor.folded(ViewOp.of(reference, layout))

    def read(self, reference: SSAValue) -> Formula:
        return self._emit(ReadOp.of(reference))

    def write(self, reference: SSAValue) -> None:
        value = self.broadcast(layout_of(reference).shape).value
        self.cursor.insert(WriteOp.of(value, reference))

    def stored(self, layout: Layout) -> SSAValue:
        """A new buffer that holds it."""
        reference = self.cursor.allocate(self.dtype, layout)
        self.write(reference)
        return reference

    def scatter(
        self, reference: SSAValue, indices: Sequence[SSAValue], combiner: str | None = None
    ) -> None:
        value = self.broadcast(extents_of(indices[0])).value
        self.cursor.insert(ScatterOp.of(value, reference, indices, combiner))

    def scattered(
        self, shape: Shape, indices: Sequence[SSAValue], combiner: str | None
    ) -> SSAValue:
        """A new buffer that it is scattered into. With no combiner, the rest is uninitialised."""
        if combiner is None:
            reference = self.cursor.allocate(self.dtype, Layout.dense(shape))
        else:
            start = UNREACHED if combiner == "add" else identity_of(combiner, self.dtype)
            reference = self.like(start).stored(Layout.dense(shape))
        self.scatter(reference, indices, combiner)
        return reference

    def stacked(self) -> Formula:
        """The matrices of a batch as one, each below the last."""
        tall = Layout.dense((math.prod(self.shape[:-1]), self.shape[-1]))
        return self.read(self.view(self.stored(Layout.dense(self.shape)), tall))

    def shifted(self, axis: int, distance: int, fill: float) -> Formula:
        """Element `i` moves to `i + distance`, and `fill` takes the places left empty."""
        shape = list(self.shape)
        shape[axis] += abs(distance)
        padded = Layout.dense(tuple(shape))
        reference, step = self.like(fill).stored(padded), padded.strides[axis]
        self.write(
            self.view(reference, Layout(self.shape, padded.strides, max(distance, 0) * step))
        )
        return self.read(
            self.view(reference, Layout(self.shape, padded.strides, max(-distance, 0) * step))
        )


@dataclass(frozen=True, eq=False)
class Masked:
    """A cotangent that is zero outside its mask, whatever `value` is there.

    The mask goes back through elementwise rules as it is, and is applied last. So the branch that
    `np.where(x > 0, np.log(x), 0)` did not take adds nothing, and not zero times infinity.
    """

    value: Formula
    mask: Formula | None = None
    is_strict: bool = False
    """Whether matrix products follow the mask too, which costs a pass over their operands. It is
    for what an index or `np.where` leaves out: that may be NaN, unlike the loser of a `maximum`."""

    def only_where(self, mask: Formula | None, *, is_strict: bool = False) -> Masked:
        if mask is None:
            return self
        both = mask if self.mask is None else self.mask & mask
        return Masked(self.value, both, self.is_strict or is_strict)

    def restrict(self, part: Formula | Masked) -> Masked:
        """Something that is computed from this cotangent, element by element, under its mask."""
        return part.only_where(self.mask, is_strict=self.is_strict)

    def filled(self) -> Formula:
        return self.value if self.mask is None else self.mask.select(self.value, 0)

    def packed(self) -> Formula:
        """The value and the mask as one float, which is `UNREACHED` exactly outside the mask."""
        if self.mask is not None and _carries(self.value.value, self.mask.value):
            return self.value
        source = self.value.value.owner
        while isinstance(source, ReindexOp):
            source = source.input.owner
        # Adding 0.0 turns -0.0 into 0.0. A product has started from that.
        value = self.value if isinstance(source, MatmulOp) else self.value + 0.0
        return value if self.mask is None else self.mask.select(value, UNREACHED)

    def map(self, view: Callable[[Formula], Formula]) -> Masked:
        mask = None if self.mask is None else view(self.mask)
        return Masked(view(self.value), mask, self.is_strict)

    def __add__(self, other: Masked) -> Masked:
        is_strict = self.is_strict or other.is_strict
        if self.mask is other.mask:
            return Masked(self.value + other.value, self.mask, is_strict)
        total = self.filled() + other.filled()
        if self.mask is None or other.mask is None or _are_opposite(self.mask, other.mask):
            return Masked(total)
        return Masked(total, self.mask | other.mask, is_strict)


def _carries(value: SSAValue, mask: SSAValue, depth: int = 4) -> bool:
    """Whether the mask was unpacked from this value, or from terms that leave its zeros' signs."""
    test, op = mask.owner, value.owner
    bits = test.operands[0].owner if isinstance(test, ELEMENTWISE_OPS["not_equal"]) else None
    if not isinstance(bits, BitcastOp) or depth == 0:
        return False
    if isinstance(op, ELEMENTWISE_OPS["add"]):
        return all(_carries(term, mask, depth - 1) for term in op.operands)
    if isinstance(op, ELEMENTWISE_OPS["multiply"]):
        factor: Any = constant_value(op.operands[1], through_broadcast=True)
        if factor is not None and 0 < factor < np.inf:
            return _carries(op.operands[0], mask, depth - 1)
    return value is bits.input


def _are_opposite(a: Formula, b: Formula) -> bool:
    """As the masks of the two branches of one `np.where` are."""
    return any(
        isinstance(op := x.value.owner, ELEMENTWISE_OPS["invert"]) and op.operands[0] is y.value
        for x, y in ((a, b), (b, a))
    )
