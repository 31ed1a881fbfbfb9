"""Accurate evaluation: double-word arithmetic by error-free transformations, and polynomials.

Coefficients start with the constant term.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf

from tenfold.llvm.builder import LValue, Value
from tenfold.llvm.operations import fma, select, sqrt


@dataclass(frozen=True, eq=False)
class Pair:
    """A double-word number: the unevaluated sum of two floats, with twice the precision.

    The operators do not renormalise, so after a cancellation the low part may be the larger. It
    never feeds the high part, so an infinity survives there.
    """

    high: Value
    low: Value

    @staticmethod
    def of(x: Value) -> Pair:
        return Pair(x, x.like(0.0))

    @property
    def has_low(self) -> bool:
        """LLVM may not drop arithmetic on a zero, so the operators do."""
        return self.low.name != self.low.like(0.0).name

    def like(self, other: Pair | Value | float | list[float]) -> Pair:
        """`other` as a pair of this type. A list holds the two floats of a constant."""
        if isinstance(other, list):
            return Pair(*map(self.high.like, other))
        return other if isinstance(other, Pair) else Pair.of(self.high.like(other))

    def __neg__(self) -> Pair:
        return Pair(-self.high, -self.low if self.has_low else self.low)

    def __add__(self, other: Pair | Value | float | list[float]) -> Pair:
        other = self.like(other)
        total = exact_sum(self.high, other.high)
        return Pair(total.high, sum((x.low for x in (self, other) if x.has_low), total.low))

    def __sub__(self, other: Pair | Value | float) -> Pair:
        return self + -self.like(other)

    def __mul__(self, other: Pair | Value | float | list[float]) -> Pair:
        other = self.like(other)
        product = exact_product(self.high, other.high)
        low = fma(self.high, other.low, product.low) if other.has_low else product.low
        return Pair(product.high, fma(self.low, other.high, low) if self.has_low else low)

    def rounded(self) -> Value:
        return select(abs(self.high) < inf, self.high + self.low, self.high)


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


def either(condition: Value, if_true: Callable[[], Pair], if_false: Callable[[], Pair]) -> Pair:
    """`select_pair` of two long formulas. A vector computes both, and a scalar only its own."""
    if condition.type.lanes is not None:
        return select_pair(condition, if_true(), if_false())
    function, slots = condition.function, list[LValue]()

    def store(pair: Pair) -> None:
        slots[:] = slots or [function.stack_slot(pair.high.type) for _ in range(2)]
        slots[0].set(pair.high)
        slots[1].set(pair.low)

    function.branch(condition, lambda: store(if_true()), lambda: store(if_false()), likely=False)
    return Pair(slots[0].get(), slots[1].get())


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
