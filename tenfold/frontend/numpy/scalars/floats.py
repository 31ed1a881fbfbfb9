"""Python's float and complex arithmetic: NumPy's, with errors in place of some infinities."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from tenfold.frontend.numpy.scalars.errors import Errors
from tenfold.frontend.tracer.ir.terms import ComplexTerm, Term, apply, with_slope_of

_TOO_LARGE = "result too large"


def is_finite(x: Term) -> Term:
    if isinstance(x, ComplexTerm):
        return is_finite(x.real) & is_finite(x.imag)
    return abs(x) < math.inf


def require_finite(
    errors: Errors, result: Term, *operands: Term, message: str = "math range error"
) -> Term:
    """Finite operands must give a finite result."""

    def holds() -> Term:
        is_real = result.kind != "c" and operands[0].kind != "c"
        excused = abs(result) != math.inf if is_real else is_finite(result)
        for operand in operands:
            if operand.constant is None or not math.isfinite(abs(operand.constant)):
                excused |= abs(operand) == math.inf if is_real else ~is_finite(operand)
        return excused

    errors.unless(holds, OverflowError, message)
    return result


def _dividing(name: str, message: str) -> Callable[..., Term]:
    def divide(errors: Errors, a: Term, b: Term) -> Term:
        if not b.constant:
            kind = "complex" if b.kind == "c" else "float"
            errors.unless(lambda: b != 0, ZeroDivisionError, f"{kind} {message} by zero")
        return apply(name, a, b)

    return divide


def power(errors: Errors, a: Term, b: Term, at_zero: type[Exception] = ZeroDivisionError) -> Term:
    exponent = None if b.constant is None else float(b.constant)
    is_base_positive = a.constant is not None and a.constant > 0
    if not is_base_positive and (exponent is None or exponent < 0):
        errors.unless(
            lambda: (a != 0) | ~((b < 0) & (b > -math.inf)),
            at_zero,
            "0.0 cannot be raised to a negative power",
        )
    if not is_base_positive and (exponent is None or not exponent.is_integer()):
        errors.unless(
            lambda: ~((a < 0) & (a > -math.inf) & (apply("floor", b) < b)),
            ValueError,
            "a negative number to a fractional power is not a float: make the base complex",
        )
    result = _power(a, b, exponent, may_round_twice=not errors.are_guarded)
    cannot_grow = exponent is not None and 0 <= exponent <= 1
    return result if cannot_grow else require_finite(errors, result, a, b, message=_TOO_LARGE)


def _power(a: Term, b: Term, exponent: float | None, *, may_round_twice: bool) -> Term:
    if exponent == 0.5:  # Python's root of -0.0 or -inf is positive
        return with_slope_of(apply("sqrt", abs(a)), lambda: apply("sqrt", a))
    if exponent in (2, -1):
        return a * a if exponent == 2 else 1 / a
    if exponent in (3, 4) and may_round_twice:  # longer products would pass 2 ULP
        return a * a * (a if exponent == 3 else a * a)
    return apply("power", a, b)


def _complex_power(errors: Errors, a: Term, b: Term) -> Term:
    assert isinstance(b, ComplexTerm)
    if b.constant is None or b.constant.imag or b.constant.real < 0:
        errors.unless(
            lambda: (a != 0) | ((b.imag == 0) & ~(b.real < 0)),
            ZeroDivisionError,
            "zero to a negative or complex power",
        )
    return require_finite(errors, apply("power", a, b), a, b, message=_TOO_LARGE)


def _plain(name: str) -> Callable[..., Term]:
    return lambda errors, *terms: apply(name, *terms)


FLOAT_FORMULAS: dict[Callable[..., Any], Callable[..., Term]] = {
    operator.add: _plain("add"),
    operator.sub: _plain("subtract"),
    operator.mul: _plain("multiply"),
    operator.truediv: _dividing("divide", "division"),
    operator.floordiv: _dividing("floor_divide", "floor division"),
    operator.mod: _dividing("remainder", "modulo"),
    operator.pow: power,
    operator.neg: _plain("negative"),
    operator.pos: lambda errors, a: a,
    operator.abs: _plain("absolute"),
}
COMPLEX_FORMULAS: dict[Callable[..., Any], Callable[..., Term]] = FLOAT_FORMULAS | {
    operator.pow: _complex_power,
    operator.abs: lambda errors, a: require_finite(errors, abs(a), a, message=_TOO_LARGE),
}
