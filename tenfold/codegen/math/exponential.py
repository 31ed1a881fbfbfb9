"""Exponentials: write x = n log(2) + r with a small r, so that exp(x) = 2^n exp(r)."""

from math import ceil, inf, log

from tenfold.codegen.math.coefficients import EXP, EXP2, LN2, LOG2_E
from tenfold.codegen.math.evaluation import Pair, ordered_fma, ordered_sum, polynomial
from tenfold.codegen.math.floats import (
    Whole,
    at_least,
    at_most,
    format_of,
    power_of_two,
    round_product,
    scale_in_halves,
)
from tenfold.codegen.math.slow_paths import patch
from tenfold.llvm.builder import Value
from tenfold.llvm.operations import fma, intrinsic, select


def exp(x: Value) -> Value:
    n, r, slope = _reduce_exp(x)
    return _scale(fma(r, slope, 1.0), n)


def exp_nonpositive(x: Value) -> Value:
    """exp(x) for x <= 0 or NaN, with no branch: a last multiplication makes the subnormals."""
    format, lift = format_of(x), 64
    x = intrinsic("maximum", x, -ceil((format.bias + format.fraction_bits + 1) * log(2)))
    n, rest = reduce_by_ln2(x, offset=format.bias + lift)
    r = fma(n.value, -LN2[x.type.bits][1], rest)
    near_one = fma(r, fma(r, polynomial(r, EXP[x.type.bits]), 1.0), 1.0)
    return near_one * n.in_exponent_field().as_float() * 2.0**-lift


def exp2(x: Value) -> Value:
    n, r, slope = _reduce_exp2(x)
    return _scale(fma(r, slope, 1.0), n)


def precise_exp(x: Value, *, base_two: bool) -> Pair:
    """exp(x) or exp2(x) for x <= 0, with the error of its last rounding."""
    n, r, slope = _reduce_exp2(x) if base_two else _reduce_exp(x)
    near_one = ordered_fma(r, slope, 1.0)
    high = _scale(near_one.high, n)
    # The scale is not at hand, but `high` is the scale times `near_one.high`.
    return Pair(high, select(high > 0.0, high * (near_one.low / near_one.high), 0.0))


def exp_in_parts(x: Pair) -> tuple[Pair, Value]:
    """A pair near 1 and n, whose product with 2^n is exp(x). `x` must not pass the type's bias."""
    n, rest = reduce_by_ln2(x.high)
    rest_low = fma(n.value, -LN2[rest.type.bits][1], x.low)
    r, lead = rest + rest_low, ordered_sum(rest.like(1.0), rest)
    tail = fma(r * r, polynomial(r, EXP[r.type.bits]), rest_low + lead.low)
    return ordered_sum(lead.high, tail), n.value


def _reduce_exp(x: Value) -> tuple[Whole, Value, Value]:
    """n, r and a slope with exp(x) = 2^n (1 + r slope)."""
    n, rest = reduce_by_ln2(x)
    r = fma(n.value, -LN2[x.type.bits][1], rest)
    return n, r, fma(r, polynomial(r, EXP[x.type.bits]), 1.0)


def _reduce_exp2(x: Value) -> tuple[Whole, Value, Value]:
    """n, r and a slope with 2^x = 2^n (1 + r slope)."""
    n = round_product(x, 1)
    r = x - n.value
    return n, r, polynomial(r, EXP2[x.type.bits])


def reduce_by_ln2(x: Value, offset: int = 0) -> tuple[Whole, Value]:
    """The nearest n, and exactly what is left of `x` without n times the high part of log(2)."""
    n = round_product(x, LOG2_E[x.type.bits][0], offset)
    return n, fma(n.value, -LN2[x.type.bits][0], x)


def expm1(x: Value) -> Value:
    format = format_of(x)
    lowest, highest = -format.fraction_bits, ceil((format.bias + 1) * log(2))
    half = half_expm1(at_least(at_most(x, highest), lowest))
    return keep_tiny(x, half + half)


def half_expm1(x: Value) -> Value:
    """expm1(x) / 2, for which 2^(n - 1) is in range even where 2^n just overflows."""
    n, rest = reduce_by_ln2(x, offset=format_of(x).bias - 1)
    scale = n.in_exponent_field().as_float()
    rest_low = n.value * -LN2[x.type.bits][1]
    r = rest + rest_low
    tail = fma(r * r, polynomial(r, EXP[x.type.bits]), rest_low)
    # The large terms go first, because they cancel exactly when they cancel at all.
    return fma(scale, tail, fma(scale, rest, scale - 0.5))


def keep_tiny(x: Value, result: Value) -> Value:
    """For a function that is x + O(x^2): `x` where that is the answer, as for -0 and subnormals."""
    return select(abs(x) < 2.0 ** -(format_of(x).fraction_bits + 2), x, result)


def _scale(near_one: Value, n: Whole) -> Value:
    return patch(scale_normal(near_one, n), lambda: scale_extreme(near_one, n.value), is_extreme(n))


def scale_normal(near_one: Value, n: Whole) -> Value:
    """near_one 2^n by adding to the exponent field, which is right unless `is_extreme(n)`."""
    if near_one.type.lanes is None:  # the same bits, with no wait for an integer register
        return near_one * power_of_two(n.value)
    return (near_one.as_uint() + n.in_exponent_field()).as_float()


def is_extreme(n: Whole) -> Value:
    return ~(abs(n.value) < format_of(n.value).bias - 1)


def scale_extreme(near_one: Value, n: Value) -> Value:
    """near_one 2^n for any `n`. If that is huge or not finite, `near_one` may be anything."""
    in_reach = abs(n) < 1.5 * format_of(n).bias
    return select(in_reach, scale_in_halves(near_one, n), at_least(n * inf, 0.0))
