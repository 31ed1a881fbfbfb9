"""Polynomial evaluation. Coefficients start with the constant term."""

from __future__ import annotations

from collections.abc import Sequence

from tenfold.codegen.math.pairs import Pair, ordered_fma
from tenfold.llvm.values import Value, fma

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
