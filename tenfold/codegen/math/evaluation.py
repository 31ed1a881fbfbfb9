"""Accurate evaluation: double-word arithmetic by error-free transformations, and polynomials.

Coefficients start with the constant term.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tenfold.llvm.builder import Value
from tenfold.llvm.operations import fma, select, sqrt


class Pair(NamedTuple):
    """A double-word number: the unevaluated sum of two floats, with twice the precision."""

    high: Value
    low: Value


def exact_sum(a: Value, b: Value) -> Pair:
    """a + b and its rounding error, by Knuth's two-sum."""
    high = a + b
    from_b = high - a
    return Pair(high, (a - (high - from_b)) + (b - from_b))


def ordered_sum(large: Value, small: Value) -> Pair:
    """`exact_sum` in half the steps, for |large| >= |small|."""
    high = large + small
    return Pair(high, (large - high) + small)


def exact_product(a: Value, b: Value) -> Pair:
    high = a * b
    return Pair(high, fma(a, b, -high))


def ordered_fma(a: Value, b: Value, large: Value | float) -> Pair:
    """a b + large and its rounding error, for |a b| up to half of |large|, or `large` zero."""
    high = fma(a, b, large)
    return Pair(high, fma(a, b, high.like(large) - high))


def divide_pairs(numerator: Pair, denominator: Pair) -> Pair:
    reciprocal = 1.0 / denominator.high
    high = numerator.high * reciprocal
    residual = fma(-high, denominator.high, numerator.high) + numerator.low
    return Pair(high, fma(-high, denominator.low, residual) * reciprocal)


def square_root(x: Pair) -> Pair:
    high = sqrt(x.high)
    residual = fma(-high, high, x.high) + x.low
    return Pair(high, select(high > 0.0, residual / (high + high), 0.0))


def select_pair(condition: Value, if_true: Pair, if_false: Pair) -> Pair:
    return Pair(
        select(condition, if_true.high, if_false.high), select(condition, if_true.low, if_false.low)
    )


_LONGEST_CHAIN = 8


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    if len(coefficients) <= _LONGEST_CHAIN:
        return _horner(x, coefficients)
    # Even and odd terms make two chains that run side by side. The constant term is still added
    # last, so that only one rounding is as large as the result's own.
    constant, *rest = coefficients
    square = x * x
    return fma(fma(_horner(square, rest[1::2]), x, _horner(square, rest[::2])), x, constant)


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def precise_polynomial(x: Pair, highs: Sequence[float], lows: Sequence[float]) -> Pair:
    """A polynomial whose first coefficients have low parts. Their steps keep their errors.

    Each of those coefficients must be at least twice the sum of the terms after it.
    """
    high, low = polynomial(x.high, highs[len(lows) :]), None
    for index in reversed(range(len(lows))):
        step = ordered_fma(high, x.high, highs[index])
        neglected = fma(high, x.low, lows[index])
        if low is not None:
            neglected = fma(low, x.high, neglected)
        high, low = step.high, step.low + neglected
    return Pair(high, high.like(0.0) if low is None else low)
