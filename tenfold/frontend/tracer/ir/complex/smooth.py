"""Textbook formulas, which gradients go through in place of the careful ones.

Those have special cases on the axes, where they keep the value right but lose the slope.
"""

from collections.abc import Callable

import numpy as np

from tenfold.frontend.tracer.ir.terms import ComplexTerm, Term, apply, select
from tenfold.frontend.tracer.trace import current


def _exp(z: Term) -> Term:
    assert isinstance(z, ComplexTerm)
    size = apply("exp", z.real)
    return ComplexTerm(size * apply("cos", z.imag), size * apply("sin", z.imag))


def _log(z: Term) -> Term:
    assert isinstance(z, ComplexTerm)
    logarithm = ComplexTerm(apply("log", abs(z)), apply("arctan2", z.imag, z.real))
    return select(z == 0, z * np.nan, logarithm)  # where both parts have slope 0 by convention


def _sqrt(z: Term) -> Term:
    return _exp(_log(z) * 0.5)


def _sinh(z: Term) -> Term:
    return (_exp(z) - _exp(-z)) * 0.5


def _cosh(z: Term) -> Term:
    return (_exp(z) + _exp(-z)) * 0.5


def _tanh(z: Term) -> Term:
    assert isinstance(z, ComplexTerm)
    sign = apply("copysign", 1, z.real).astype(z.dtype)  # so that the exponential is at most 1
    return sign * (2 / (_exp(z * sign * -2) + 1) - 1)


def _arcsinh(z: Term) -> Term:
    assert isinstance(z, ComplexTerm)
    sign = apply("copysign", 1, z.real).astype(z.dtype)  # so that the sum does not cancel
    return sign * _log(z * sign + _sqrt(z * z + 1))


def _arctanh(z: Term) -> Term:
    return (_log(1 + z) - _log(1 - z)) * 0.5


def _power(z: Term, w: Term) -> Term:
    """At 0, a power has a slope only if it is whole, and no higher than the derivative's order."""
    at_zero, product = z.like(0), z
    for exponent in range(1, len(current().open_gradients) + 1):
        at_zero, product = select(w == exponent, product, at_zero), product * z
    return select(z == 0, at_zero, _exp(w * _log(z)))


def _turned(formula: Callable[[Term], Term]) -> Callable[[Term], Term]:
    return lambda z: formula(z * 1j) * -1j


# A constant term makes no difference here.
SMOOTH_FORMULAS: dict[str, Callable[..., Term]] = {
    "exp": _exp,
    "exp2": lambda z: _exp(z * float(np.log(2))),
    "expm1": _exp,
    "log": _log,
    "log2": lambda z: _log(z) * float(np.log2(np.e)),
    "log10": lambda z: _log(z) * float(np.log10(np.e)),
    "log1p": lambda z: _log(z + 1),
    "sqrt": _sqrt,
    "power": _power,
    "float_power": _power,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _turned(_sinh),
    "cos": lambda z: _cosh(z * 1j),
    "tan": _turned(_tanh),
    "arcsinh": _arcsinh,
    "arccosh": lambda z: _log(z + _sqrt(z + 1) * _sqrt(z - 1)),
    "arctanh": _arctanh,
    "arcsin": _turned(_arcsinh),
    "arccos": lambda z: -_turned(_arcsinh)(z),
    "arctan": _turned(_arctanh),
}
