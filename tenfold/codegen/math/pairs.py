"""Numbers held as the unevaluated sum of two floats, for steps that need twice the precision."""

from __future__ import annotations

from typing import NamedTuple

from tenfold.llvm.values import Value, fma, select, sqrt


class Pair(NamedTuple):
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


def divide(numerator: Pair, denominator: Pair) -> Pair:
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
