"""Tensor-stage values with operators: the level at which NumPy's functions are composed.

A `Term` broadcasts like an array but never promotes: the operands of a primitive must already
have one dtype, and a Python number takes that dtype. Scalars stay scalars. A complex term is a
pair of real ones, so the IR never holds a complex number.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.elementwise import ELEMENTWISE_OPS
from tenfold.dialect.layout import broadcast_shape
from tenfold.dialect.operand import Operators
from tenfold.dialect.sizes import Dim, Size, age_of, is_static
from tenfold.dialect.syntax import printable
from tenfold.dialect.tensor.gradients import SurrogateOp
from tenfold.dialect.tensor.references import CheckOp
from tenfold.dialect.tensor.reindexing import ReindexOp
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
    INT64,
    Shape,
    dtype_of,
    extents_of,
    number_attribute,
    part_dtype,
)
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.ir.bounds import (
    are_different,
    are_equal,
    known_as,
    may_be,
    record,
    size_interval,
)
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.limits import EXTENT_BOUND
from tenfold.runtime.dtypes import kind_of

_MISMATCH = "operands could not be broadcast together: an axis has {} elements, and another {}"

TOO_MANY_ELEMENTS = "Unable to allocate an array of this many elements"


class TooManyElements(MemoryError, ValueError):
    """A size that cannot be counted, for which NumPy raises a ValueError."""


class Term(Operators, Internal):
    """A scalar or a tensor in the IR. Its operators emit the elementwise primitives."""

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
        """A term with no axes as a scalar. A tensor is taken out of its kernel, where it is."""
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
            source = stretched(source, shape)
        return emit(BroadcastOp.of(source.value, shape))

    def like(self, other: Term | complex) -> Term:
        return other if isinstance(other, Term) else constant(other, self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("a term has no truth while tracing: use select()")

    def apply(self, name: str, *operands: Any) -> Term:
        return apply(name, *operands)

    def __abs__(self) -> Term:
        return self if self.kind in "bu" else apply("absolute", self)


class ComplexTerm(Term):
    """A pair of real terms. It has no `value`: whatever takes a term must take this one apart."""

    __slots__ = ("imag", "real")
    formulas: ClassVar[dict[str, Callable[..., Term]]] = {}
    """Each primitive in terms of real ones. The package `complex` fills this in."""

    def __init__(self, real: Term, imag: Term | float) -> None:
        self.real, self.imag = _aligned([real, real.like(imag)])
        self.dtype, self.shape = np.dtype(f"c{2 * real.dtype.itemsize}"), self.real.shape

    @property
    def parts(self) -> tuple[Term, Term]:
        return self.real, self.imag

    def map(self, function: Callable[[Term], Term]) -> ComplexTerm:
        return ComplexTerm(function(self.real), function(self.imag))

    def by_formula(self, name: str, operands: Sequence[Term | complex]) -> Term:
        """Emit a primitive that has this among its operands. The others may be real."""
        if name not in self.formulas:
            refuse(f"`{name}` is not supported on complex numbers", "Call it outside the function.")
        kept = int(name == "select")  # its condition
        terms = (self.like(operand).astype(self.dtype) for operand in operands[kept:])
        return self.formulas[name](*operands[:kept], *terms)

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
    scope.builder.insert_size_ops(op)
    key = (op.name, id(result), *op.operands, *op.properties.values())
    if (value := scope.recall(key)) is None:
        trace.operations += 1
        value = scope.remember(key, scope.builder.folded(op), result)
    else:
        op.drop_all_references()
    return Term(value)


def _local(term: Term) -> Term:
    """The term, as a scalar if it is one number in a loop or a branch: that needs no kernel."""
    return term.scalar() if not term.shape and current().is_in_flow else term


def constant(number: Any, dtype: np.dtype) -> Term:
    """A scalar constant. Raises OverflowError, as NumPy does, for an int that does not fit.

    One literal gives one op, so that repeated expressions are found. Numbers that are merely
    equal do not: they may be sizes, and sharing them would tie the code to those sizes.
    """
    if type(number) is Size:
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
        value = trace.builder.value(
            ConstantOp.of(number_attribute(np.array(number, dtype).flat[0]))
        )
    if is_literal:
        trace.scope.remember(key, value, number)
    return Term(value)


def common_shape(*shapes: Shape) -> Shape:
    distinct = set(shapes) - {()}
    if len(distinct) <= 1:
        return next(iter(distinct), ())
    try:
        if all(map(is_static, distinct)):
            return broadcast_shape(*shapes)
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
            return operand.by_formula(name, operands)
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


Excuse = Callable[[type[Exception]], Term]
"""Gives a scalar that is true if an error of this class is not to be raised."""

_EXCUSES: ContextVar[tuple[Excuse, ...]] = ContextVar("excuses", default=())


@contextmanager
def excusing(excuse: Excuse) -> Iterator[None]:
    """A context whose checks fail only if they have no excuse."""
    token = _EXCUSES.set((*_EXCUSES.get(), excuse))
    try:
        yield
    finally:
        _EXCUSES.reset(token)


def check(condition: Term, error: type[Exception], message: str, *details: Term) -> None:
    """Make the call raise unless the condition holds everywhere. A handler may catch that.

    Up to two int64 details fill the `{}`s of the message. Put sizes there and not in the text,
    which is part of the machine code's key.
    """
    trace = current()
    for excuse in _EXCUSES.get():
        if not condition.constant:
            excused = excuse(error)
            condition = excused if excused.constant else condition | excused
    if condition.constant:
        return
    if trace.hooks is None or not trace.flow.catches_check(condition, error, message, *details):
        stop_unless(condition, error, f"{message} ({trace.location})", *details)


def stop_unless(condition: Term, error: type[Exception], text: str, *details: Term) -> None:
    """A check that ends the program, whatever handlers are around it."""
    trace = current()
    trace.prepare_to_raise()
    terms = [_local(term) for term in (condition, *details)]
    if any(term.is_tensor for term in terms):
        terms = [term.broadcast(condition.shape) for term in terms]
    first, *rest = (term.value for term in terms)
    trace.builder.insert(CheckOp.of(first, error.__name__, printable(text), rest))


# Sizes


def size_of(term: Term) -> Dim:
    """An integer with no axes as an int or a `Size`."""
    return current().shapes.size_of(term.scalar().astype(INT64).value)


def term_of(size: Dim) -> Term:
    """An int or a `Size` as an int64 scalar."""
    return size.evaluate(Term, term_of) if isinstance(size, Size) else constant(size, INT64)


def assume(term: Term, low: Dim, high: Dim) -> None:
    """Record bounds, each an int or a `Size`, that hold wherever this value is defined."""
    if not term.is_tensor and term.dtype == INT64:
        for bound in (low, high):  # their symbols come first, so that substitution ends
            for symbol in bound.symbols if isinstance(bound, Size) else ():
                age_of(symbol)
        record(term.value, [low], [high])


def size_up_to(term: Term, most: Dim) -> Dim:
    """An int64 scalar as a `Dim`, which is recorded to lie between 0 and `most`."""
    assume(term, 0, most)
    return size_of(term)


def symbol_for(key: tuple[object, ...], make: Callable[[], Term]) -> Dim:
    """The size that `make` computes, once for each key, so that equal slices have equal extents."""
    trace = current()
    if (value := trace.scope.recall(key)) is None:
        value = make().value
        trace.scope.remember(key, value)  # a check in `make` may have started another scope
    return trace.shapes.size_of(value)


# Broadcasting at run-time extents


def require_equal(a: Shape, b: Shape, message: str, error: type[Exception] = ValueError) -> bool:
    """Make the program check that two shapes are equal. False if they are sure to differ.

    The message may show two extents, as `{}`.
    """
    if are_different(a, b):
        return False
    for pair in zip(a, b, strict=True):
        if not are_equal(*pair):
            mine, theirs = map(term_of, pair)
            check(mine == theirs, error, message, *(mine, theirs)[: message.count("{}")])
            kept, replaced = sorted(map(known_as, pair), key=_age)
            if type(replaced) is Size:
                current().scope.equal_sizes[replaced] = term_of(kept).value
    return True


def _age(extent: Dim) -> int:
    return max(map(age_of, extent.symbols)) if type(extent) is Size else -1


def require_room(shape: Shape) -> None:
    """Check, in floats, that a product of run-time extents does not overflow."""
    extents = [extent for extent in shape if extent != 1]
    if is_static(extents) or math.prod(size_interval(n)[1] for n in extents) <= 2**56:
        return
    first, *others = (term_of(extent).astype(np.float64) for extent in extents)
    check(math.prod(others, start=first) <= float(EXTENT_BOUND), MemoryError, TOO_MANY_ELEMENTS)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The common shape. That run-time extents fit it is checked as each operand is `stretched`."""
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    fixed: Shape = broadcast_shape(*([n if isinstance(n, int) else 1 for n in s] for s in padded))
    result = []
    for extent, extents in zip(fixed, zip(*padded, strict=True), strict=True):
        for other in dict.fromkeys(extents if extent == 1 else ()):
            extent = other if extent == 1 else _either(extent, other)
        result.append(extent)
    if tuple(result) not in padded:
        require_room(tuple(result))
    return tuple(result)


def _either(a: Dim, b: Dim) -> Dim:
    if b == 1 or not may_be(a, 1) or are_equal(a, b):
        return a
    if not may_be(b, 1):
        return b
    extent = select(term_of(a) == 1, term_of(b), term_of(a))
    return size_up_to(extent, max(size_interval(n)[1] for n in (a, b)))


def step_to(have: Dim, want: Dim, error: type[Exception] = ValueError) -> Dim:
    """How far an axis moves for each step of the one that it is broadcast to: 1 or 0."""
    if are_equal(have, want) or have == 1:
        return int(are_equal(have, want))
    if not may_be(have, 1):
        if not require_equal((have,), (want,), _MISMATCH, error):
            raise error(_MISMATCH.format(have, want))
        return 1

    def make() -> Term:
        mine, theirs = term_of(have), term_of(want)
        check((mine == theirs) | (mine == 1), error, _MISMATCH, mine, theirs)
        return (mine != 1).astype(INT64)

    return symbol_for(("step", have, want), make)


def stretched(term: Term, shape: Shape) -> Term:
    """A real tensor with each axis either of extent 1, or of the very extent that `shape` has."""
    lead = len(shape) - len(term.shape)
    pairs = list(zip(term.shape, shape[lead:], strict=True))
    if all(have in (1, want) for have, want in pairs):
        return term
    current().locate()
    rows: list[list[Dim]] = [[0] * (len(shape) + 1) for _ in pairs]
    for axis, pair in enumerate(pairs):
        rows[axis][lead + axis] = step_to(*pair)
    return emit(ReindexOp.of(term.value, shape, rows))
