"""The modified Bessel functions of the first kind, of orders 0 and 1."""

from math import inf, nan

from tenfold.codegen.math.evaluation import (
    Pair,
    divide_pairs,
    either,
    exact_product,
    polynomial,
    precise_polynomial,
    square_root,
)
from tenfold.codegen.math.exponential import exp_in_parts
from tenfold.codegen.math.floats import at_most, scale_in_halves
from tenfold.codegen.math.special_coefficients import (
    I0,
    I0_LOW,
    I0_TAIL,
    I0_TAIL_LOW,
    I1,
    I1_LOW,
    I1_TAIL,
    I1_TAIL_LOW,
)
from tenfold.llvm.builder import Value
from tenfold.llvm.operations import select

_SERIES_LIMIT = 8.0
# By the width of the type: from where both functions overflow.
_OVERFLOW = {32: 93.0, 64: 715.0}


def i0(x: Value) -> Value:
    bits, size = x.type.bits, abs(x)
    return either(
        size < _SERIES_LIMIT,
        lambda: _series(size, I0[bits], I0_LOW[bits]),
        lambda: _asymptotic(size, I0_TAIL[bits], I0_TAIL_LOW[bits]),
    ).rounded()


def i1(x: Value) -> Value:
    bits, size = x.type.bits, abs(x)
    result = either(
        size < _SERIES_LIMIT,
        lambda: _series(size, I1[bits], I1_LOW[bits]) * size,
        lambda: _asymptotic(size, I1_TAIL[bits], I1_TAIL_LOW[bits]),
    ).rounded()
    return select(x < 0.0, -result, result)


def _series(x: Value, highs: list[float], lows: list[float]) -> Pair:
    """A polynomial in x^2. Its first terms grow, which `precise_polynomial` does not allow."""
    square = exact_product(x, x)
    total = Pair.of(polynomial(square.high, highs[len(lows) :]))
    for index in reversed(range(len(lows))):
        total = total * square + total.like([highs[index], lows[index]])
    return total


def _asymptotic(x: Value, highs: list[float], lows: list[float]) -> Pair:
    """exp(x) P(8 / x - 1/2) / sqrt(x). As in NumPy and SciPy, it is NaN at infinity."""
    size = Pair.of(at_most(x, _OVERFLOW[x.type.bits]))
    near_one, n = exp_in_parts(size)
    factor = precise_polynomial(Pair.of(_SERIES_LIMIT / size.high - 0.5), highs, lows)
    quotient = divide_pairs(near_one * factor, square_root(size))
    return Pair.of(select(x < inf, scale_in_halves(quotient.high + quotient.low, n), nan))
