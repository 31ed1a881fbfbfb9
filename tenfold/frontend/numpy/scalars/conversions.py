"""`int()`, `float()`, `round()` and their like, on Python's numbers and NumPy's scalars.

Each gives NotImplemented where Python should run instead: on other operands, and where an int or a
bool comes from known floats. That answer is guarded, so it can be a size or decide a branch.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from tenfold.dialect.sizes import Dim
from tenfold.dialect.types import BOOL
from tenfold.frontend.numpy.scalars.errors import Errors, are_known, computed
from tenfold.frontend.numpy.scalars.integers import between
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.terms import (
    ComplexTerm,
    Term,
    apply,
    select,
    size_of,
    with_slope_of,
)
from tenfold.frontend.tracer.scalar_kinds import (
    COMPLEX,
    FLOAT,
    INT,
    dtype_of_kind,
    kind_of_scalar,
    scalar_term,
)
from tenfold.frontend.tracer.shape_env import MAX_INT
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import Traced, TracedBool, TracedComplex, TracedFloat, TracedInt
from tenfold.runtime.dtypes import kind_of

# Larger powers of ten are not exact as floats, or do not fit in an int.
_MAX_FLOAT_DIGITS, _MAX_INT_DIGITS = 22, 18


def is_scalar(value: Any, kinds: str = "biuf") -> bool:
    """Whether it is a number, or an array with no axes, of one of NumPy's kinds."""
    kind = kind_of_scalar(value)
    return kind is not None and kind_of(dtype_of_kind(kind)) in kinds


def as_bool(value: Any) -> Any:
    if isinstance(value, TracedArray) and value.shape == (1,) * value.ndim and value.ndim:
        value = operator.getitem(value, (0,) * value.ndim)
    if not is_scalar(value, "biufc") or are_known([value]):
        return NotImplemented
    return TracedBool(scalar_term(value, BOOL))


def as_float(value: Any) -> Any:
    if type(value) is TracedFloat or not is_scalar(value):
        return value if is_scalar(value) else NotImplemented
    return computed(float, (value,), lambda _: TracedFloat(scalar_term(value, FLOAT)))


def as_complex(real: Any, imag: Any = None) -> Any:
    if imag is None and is_scalar(real, "biufc"):
        return computed(complex, (real,), lambda _: TracedComplex(scalar_term(real, COMPLEX)))
    if not (is_scalar(real) and is_scalar(imag)):
        return NotImplemented
    parts = ComplexTerm(scalar_term(real, FLOAT), scalar_term(imag, FLOAT))
    return computed(complex, (real, imag), lambda _: TracedComplex(parts))


def int_term(errors: Errors, value: Any) -> Term:
    """An integer or a bool of any type in 64 bits."""
    if not isinstance(value, TracedArray) or value.dtype.kind == "b":
        return scalar_term(value, INT)
    source, limits = value.term, np.iinfo(value.dtype)
    if limits.max > MAX_INT:
        errors.overflow_unless(lambda: source <= MAX_INT)
    term = source.astype(INT)
    return between(term, limits.min, limits.max) if source.dtype.itemsize < 8 else term


def as_int(value: Any, rounding: str | None = None) -> Any:
    """A float is rounded by the primitive of this name, or else toward zero."""
    if type(value) is TracedInt:
        return value
    if is_scalar(value, "biu"):
        return computed(int, (value,), lambda errors: TracedInt(int_term(errors, value)))
    if not is_scalar(value) or are_known([value]):
        return NotImplemented
    x, errors = scalar_term(value, FLOAT), Errors()
    errors.unless(lambda: x == x, ValueError, "cannot convert float NaN to integer")
    if current().flow.catcher(OverflowError, are_exact=True):  # the next check is a limit
        message = "cannot convert float infinity to integer"
        errors.unless(lambda: abs(x) != np.inf, OverflowError, message)
    message = "the float does not fit in a 64-bit integer"
    errors.unless(lambda: (x >= -(2.0**63)) & (x < 2.0**63), OverflowError, message)
    return TracedInt((apply(rounding, x) if rounding else x).astype(INT))


def as_python_number(value: TracedArray) -> Any:
    """`item()`, of an array with no axes."""
    convert: Any = {"b": as_bool, "f": as_float, "c": as_complex}.get(kind_of(value.dtype), as_int)
    return convert(value)


def rounded(number: Any, ndigits: Any = None) -> Any:
    if isinstance(number, np.ndarray):
        return NotImplemented
    if ndigits is None:
        return as_int(number, "rint")
    if type(number) not in (TracedFloat, TracedInt) or number.host:
        return NotImplemented
    digits = operator.index(ndigits)
    if type(number) is TracedInt:
        return _rounded_int(number, digits) if digits >= -_MAX_INT_DIGITS else NotImplemented
    if abs(digits) > _MAX_FLOAT_DIGITS:
        return NotImplemented
    x = number.term
    return TracedFloat(with_slope_of(_rounded_float(x, digits), lambda: x.like(0)))


def _rounded_int(number: Any, digits: int) -> Any:
    if digits >= 0:
        return number
    count, rest = divmod(number, unit := 10**-digits)
    return (count + (2 * rest + (count & 1) > unit)) * unit


def _rounded_float(x: Term, digits: int) -> Term:
    """Python rounds the exact value. Scaling may turn that into a tie, which its error breaks."""
    scale = float(10 ** abs(digits))
    if digits >= 0:
        scaled = x * scale
        error = _error_of_product(x, scale, scaled)
    else:
        scaled = x / scale
        error = apply("fmod", x, scale) - apply("copysign", scale / 2, x)
    whole = apply("rint", scaled)
    is_false_tie = (abs(scaled - whole) == 0.5) & (error != 0)
    whole = select(is_false_tie, scaled + apply("copysign", 0.5, error), whole)
    result = apply("copysign", whole / scale if digits >= 0 else whole * scale, x)
    return select(abs(scaled) < 2.0**53, result, x)


def _error_of_product(a: Term, b: float, product: Term) -> Term:
    """Dekker's: the products of halves of 26 bits are exact."""

    def halves(x: Any) -> tuple[Any, Any]:
        spread = x * (math.ldexp(1, 27) + 1)
        high = spread - (spread - x)
        return high, x - high

    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    return a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def size_from(number: Any) -> Dim:
    """An integer as an int or a `Size`."""
    return size_of(number.term) if isinstance(number, Traced) else int(number)
