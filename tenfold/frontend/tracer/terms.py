"""Tensor-stage values with operators: the level at which NumPy's functions are composed.

A `Term` broadcasts like an array but never promotes: the operands of a primitive must already
have one dtype, and a Python number takes that dtype. Scalars stay scalars. A complex term is a
pair of real ones, so the IR never holds a complex number.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.elementwise import ELEMENTWISE_OPS
from tenfold.dialect.layout import broadcast_shape
from tenfold.dialect.sizes import Size, is_static
from tenfold.dialect.syntax import printable
from tenfold.dialect.tensor.gradients import SurrogateOp
from tenfold.dialect.tensor.references import CheckOp
from tenfold.dialect.tensor.values import (
    BitcastOp,
    BroadcastOp,
    ConstantOp,
    ConvertOp,
    ItemOp,
    constant_value,
)
from tenfold.dialect.types import (
    BOOL,
    Shape,
    dtype_of,
    extents_of,
    kind_of,
    number_attribute,
    part_dtype,
)
from tenfold.frontend.tracer.locations import Location
from tenfold.frontend.tracer.trace import current, refuse


class TooManyElements(MemoryError, ValueError):
    """NumPy raises a ValueError for a size that it cannot count."""


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Term]:
    return lambda *operands: apply(name, *(operands[::-1] if reflected else operands))


class Term:
    __slots__ = ("dtype", "shape", "value")

    def __init__(self, value: SSAValue) -> None:
        self.value, self.dtype, self.shape = value, dtype_of(value.type), extents_of(value)

    @property
    def kind(self) -> str:
        return kind_of(self.dtype)

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.value.type, TensorType)

    @property
    def constant(self) -> Any:
        """The NumPy scalar that every element is known to be, or None."""
        return constant_value(self.value, through_broadcast=True)

    def astype(self, dtype: Any) -> Term:
        dtype = np.dtype(dtype)
        if dtype.kind == "c":
            return ComplexTerm(self.astype(part_dtype(dtype)), 0)
        return self if dtype == self.dtype else emit(ConvertOp.of(_local(self).value, dtype))

    def scalar(self) -> Term:
        """Of a term with no axes. A tensor is taken out of its kernel, where it was computed."""
        if not self.is_tensor:
            return self
        trace = current()
        with trace.within(trace.scope.home_of(self.value)):
            return emit(ItemOp.of(self.value))

    def bitcast(self, dtype: Any) -> Term:
        return emit(BitcastOp.of(self.value, np.dtype(dtype)))

    def broadcast(self, shape: Shape) -> Term:
        """A tensor of this shape, even from a scalar."""
        if self.is_tensor and self.shape == shape:
            return self
        source = _local(self)
        if source.shape and not is_static(source.shape + shape):
            from tenfold.frontend.tracer.shapes import stretched  # it is built on terms

            source = stretched(source, shape)
        return emit(BroadcastOp.of(source.value, shape))

    def like(self, other: Term | complex) -> Term:
        return other if isinstance(other, Term) else constant(other, self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("a term has no truth while tracing: use select()")

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __floordiv__, __mod__ = _operator("floor_divide"), _operator("remainder")
    __and__, __or__, __xor__ = map(_operator, ("bitwise_and", "bitwise_or", "bitwise_xor"))
    __lshift__, __rshift__ = _operator("left_shift"), _operator("right_shift")
    __neg__, __invert__ = _operator("negative"), _operator("invert")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")

    def __eq__(self, other: Term | float) -> Term:  # type: ignore[override]
        return apply("equal", self, other)

    def __ne__(self, other: Term | float) -> Term:  # type: ignore[override]
        return apply("not_equal", self, other)

    def __abs__(self) -> Term:
        return self if self.kind in "bu" else apply("absolute", self)


class ComplexTerm(Term):
    """It has no `value`: whatever takes a term must take this one apart."""

    __slots__ = ("imag", "real")

    def __init__(self, real: Term, imag: Term | float) -> None:
        self.real, self.imag = _aligned([real, real.like(imag)])
        self.dtype, self.shape = np.dtype(f"c{2 * real.dtype.itemsize}"), self.real.shape

    @property
    def parts(self) -> tuple[Term, Term]:
        return self.real, self.imag

    def map(self, function: Callable[[Term], Term]) -> ComplexTerm:
        return ComplexTerm(function(self.real), function(self.imag))

    @property
    def is_tensor(self) -> bool:
        return self.real.is_tensor

    @property
    def constant(self) -> Any:
        real, imag = self.real.constant, self.imag.constant
        return None if real is None or imag is None else self.dtype.type(complex(real, imag))

    def astype(self, dtype: Any) -> Term:
        dtype = np.dtype(dtype)
        if dtype.kind == "c":
            return self.map(lambda part: part.astype(part_dtype(dtype)))
        return self != 0 if dtype == BOOL else self.real.astype(dtype)

    def scalar(self) -> ComplexTerm:
        return self.map(Term.scalar)

    def bitcast(self, dtype: Any) -> Term:
        refuse("the bits of a complex number cannot be read here", "Use `.real` and `.imag`.")

    def broadcast(self, shape: Shape) -> ComplexTerm:
        return self.map(lambda part: part.broadcast(shape))


def emit(op: Operation) -> Term:
    """Add a pure op to the trace, unless it is there already."""
    trace, result = current(), op.results[0].type
    if isinstance(result, TensorType) and math.prod(n for n in result.get_shape() if n > 0) >> 63:
        raise TooManyElements("Unable to allocate an array of 2**63 elements or more")
    scope = trace.scope
    scope.cursor.settle(op)
    key = (op.name, id(result), *op.operands, *op.properties.values())
    if (value := scope.recall(key)) is None:
        trace.operations += 1
        scope.computed[key] = (result, value := scope.cursor.folded(op))
    else:
        op.drop_all_references()
    return Term(value)


def _local(term: Term) -> Term:
    """In a loop or a branch, single numbers are scalars, which need no kernel."""
    return term.scalar() if not term.shape and current().is_in_flow else term


def constant(number: Any, dtype: np.dtype) -> Term:
    """Raises OverflowError, as NumPy does, for a Python int that does not fit.

    One literal gives one op, so that repeated expressions are found. Numbers that are merely
    equal do not: they may be sizes, and sharing them would tie the code to those sizes.
    """
    if type(number) is Size:
        from tenfold.frontend.tracer.bounds import term_of  # it is built on terms

        return term_of(number).astype(dtype)
    if dtype.kind == "c":
        with np.errstate(all="ignore"):
            number = np.array(number, dtype).flat[0]
        return ComplexTerm(*(constant(n, part_dtype(dtype)) for n in (number.real, number.imag)))
    trace = current()
    is_literal = type(number) is float or (type(number) is int and -4 <= number <= 4)
    key = (id(number), dtype)
    if is_literal and (known := trace.scope.recall(key)) is not None:
        return Term(known)
    with np.errstate(all="ignore"):
        value = trace.cursor.value(ConstantOp.of(number_attribute(np.array(number, dtype).flat[0])))
    if is_literal:
        trace.scope.computed[key] = (number, value)
    return Term(value)


def common_shape(*shapes: Shape) -> Shape:
    distinct = set(shapes) - {()}
    if len(distinct) <= 1:
        return next(iter(distinct), ())
    try:
        if all(map(is_static, distinct)):
            return broadcast_shape(*shapes)
        from tenfold.frontend.tracer.shapes import broadcast_shapes  # it is built on terms

        return broadcast_shapes(*shapes)
    except ValueError:
        listed = " ".join(str(shape).replace(" ", "") for shape in shapes)
        raise ValueError(f"operands could not be broadcast together with shapes {listed}") from None


def _aligned(terms: list[Term]) -> list[Term]:
    """All scalars, or all tensors of one shape."""
    if not any(term.is_tensor for term in terms):
        return terms
    shape = common_shape(*(term.shape for term in terms))
    if not shape and current().is_in_flow:
        return [term.scalar() for term in terms]
    return [term.broadcast(shape) for term in terms]


def apply(name: str, *operands: Term | complex) -> Term:
    """Emit the elementwise primitive of this name."""
    for operand in operands:
        if isinstance(operand, ComplexTerm):
            from tenfold.frontend.tracer.complex import apply_complex  # it is built on terms

            return apply_complex(name, operand.dtype, operands)
    op = ELEMENTWISE_OPS[name]
    codes = op.PRIMITIVE.operand_codes
    typed = (o for o, code in zip(operands, codes, strict=True) if code == "T")
    model = next(operand for operand in typed if isinstance(operand, Term))
    terms = _aligned([model.like(operand) for operand in operands])
    return emit(op.of(*(term.value for term in terms)))


def select(condition: Term, if_true: Term | complex, if_false: Term | complex) -> Term:
    return apply("select", condition, if_true, if_false)


def with_slope_of(term: Term, smooth: Callable[[], Term]) -> Term:
    """`term`, but a gradient goes through another formula, which has fewer special cases."""
    if not current().open_gradients or term.kind not in "fc":
        return term
    other = smooth().astype(term.dtype)
    if isinstance(term, ComplexTerm) and isinstance(other, ComplexTerm):
        return ComplexTerm(*map(_surrogate, term.parts, other.parts))
    return _surrogate(term, other)


def _surrogate(term: Term, smooth: Term) -> Term:
    return emit(SurrogateOp.of(*(operand.value for operand in _aligned([term, smooth]))))


def check(
    condition: Term,
    error: type[Exception],
    message: str,
    *details: Term,
    location: Location | None = None,
) -> None:
    """Make the call raise unless the condition holds everywhere.

    Up to two int64 details fill the `{}`s of the message. Put sizes there and not in the text,
    which is part of the machine code's key.
    """
    trace = current()
    if not condition.constant:
        trace.may_raise = True
        for write_back in reversed(trace.open_gradients):  # earlier writes must outlast an error
            write_back()
        terms = [_local(term) for term in (condition, *details)]
        if any(term.is_tensor for term in terms):
            terms = [term.broadcast(condition.shape) for term in terms]
        first, *rest = (term.value for term in terms)
        text = printable(f"{message} ({location or trace.location})")
        trace.cursor.insert(CheckOp.of(first, error.__name__, text, rest))
