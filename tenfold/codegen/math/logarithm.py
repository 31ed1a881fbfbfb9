"""Logarithms: write x = 2^k (1 + f) with a small f, so that log(x) = k log(2) + log(1 + f)."""

from __future__ import annotations

from math import inf, nan, sqrt

from tenfold.codegen.math.coefficients import (
    LN2,
    LOG,
    LOG2_E,
    LOG10_2,
    LOG10_E,
    POWER_LOG2,
    POWER_LOG2_LOW,
)
from tenfold.codegen.math.evaluation import (
    Pair,
    exact_product,
    exact_sum,
    ordered_fma,
    ordered_sum,
    polynomial,
    precise_polynomial,
)
from tenfold.codegen.math.exponential import precise_exp
from tenfold.codegen.math.floats import (
    is_finite_nonzero,
    is_not_positive_normal,
    split,
    split_normal,
)
from tenfold.codegen.math.slow_paths import patch_all
from tenfold.llvm.builder import Value
from tenfold.llvm.operations import copysign, fma, larger, select

# Mantissas run from here to twice this, so that an x near 1 has k = 0 and nothing cancels.
LOWEST_MANTISSA = sqrt(0.5)


def log(x: Value) -> Value:
    k, f = _reduce(x)
    s, factor = _shortfall(f)
    return fma(k, LN2[x.type.bits][0], fma(-s, factor, f))


def log2(x: Value) -> Value:
    k, f = _reduce(x)
    s, factor = _shortfall(f)
    high, low = LOG2_E[x.type.bits]
    return k + fma(f, high, fma(s * factor, -high, f * low))


def log10(x: Value) -> Value:
    k, f = _reduce(x)
    s, factor = _shortfall(f)
    high, low = LOG10_E[x.type.bits]
    step_high, step_low = LOG10_2[x.type.bits]
    tail = fma(s * factor, -high, fma(k, step_low, f * low))
    return fma(k, step_high, fma(f, high, tail))


def log1p(x: Value) -> Value:
    return copysign(log_of_pair(exact_sum(x.like(1.0), x)), x)


def log_of_pair(x: Pair, doublings: Value | None = None) -> Value:
    """log(x 2^doublings). The low part is ignored if the high part has no finite logarithm."""
    k, f = _reduce(x.high)
    s, factor = _shortfall(f)
    high, low = LN2[f.type.bits]
    if doublings is not None:
        k = k + doublings
    correction = select(abs(k) < inf, fma(k, low, x.low / x.high), 0.0)
    return fma(k, high, f + fma(-s, factor, correction))


def precise_log2(mantissa: Value, k: Value) -> Pair:
    """log2(mantissa 2^k) = k + s P(s^2), with s = (mantissa - 1) / (mantissa + 1)."""
    f = mantissa - 1.0
    reciprocal = 1.0 / (mantissa + 1.0)
    s = f * reciprocal
    # The residual f - s (2 + f) is taken in two steps, because 2 + f would round.
    twice_s = s + s
    s_low = fma(-s, f, f - twice_s) * reciprocal
    square = exact_product(s, s)
    square = Pair(square.high, fma(twice_s, s_low, square.low))
    series = precise_polynomial(square, POWER_LOG2[f.type.bits], POWER_LOG2_LOW[f.type.bits])
    total = ordered_fma(s, series.high, k)
    return Pair(total.high, fma(s, series.low, fma(s_low, series.high, total.low)))


def precise_log(x: Pair) -> Pair:
    """log(x) with about 8 (float32) or 11 extra bits, for a positive and finite `x`."""
    natural = precise_log2(*split(x.high, LOWEST_MANTISSA)) * LN2[x.high.type.bits]
    return Pair(natural.high, natural.low + x.low / x.high) if x.has_low else natural


def paired_log(x: Pair, *, is_normal: bool = True) -> Pair:
    """A cheaper `precise_log`, with about 3 extra bits.

    In log(1 + f) = f - f^2 / 2 + s (f^2 / 2 + s^2 P(s^2)), only the small last term rounds.
    """
    mantissa, k = (split_normal if is_normal else split)(x.high, LOWEST_MANTISSA)
    f, (high, low) = mantissa - 1.0, LN2[k.type.bits]
    s, half = f / (mantissa + 1.0), f * 0.5
    square, leading = s * s, ordered_fma(-half, f, f)
    total = fma(k, high, leading.high)
    errors = fma(k, low, (fma(k, high, -total) + leading.high) + leading.low)
    errors = errors + x.low / x.high if x.has_low else errors
    series = fma(square, polynomial(square, LOG[k.type.bits]), half * f)
    return ordered_sum(total, fma(s, series, errors))


def xlogy(x: Value, y: Value) -> Value:
    logarithm = paired_log(Pair.of(y), is_normal=False)
    return _times(x, _with_special_logarithms(y, logarithm.high), logarithm.low, y)


def xlog1py(x: Value, y: Value) -> Value:
    total = exact_sum(y.like(1.0), y)
    logarithm = paired_log(total)
    high = copysign(_with_special_logarithms(total.high, logarithm.high), y)
    return _times(x, high, logarithm.low, y)


def _times(x: Value, high: Value, low: Value, y: Value) -> Value:
    """x times a logarithm of `y`, rounded once. It is 0 for x = 0, unless `y` is NaN."""
    plain = x * high
    product = select(is_finite_nonzero(plain), fma(x, high, x * low), plain)
    return select((x == 0.0) & (y == y), 0.0, product)


def logaddexp(x: Value, y: Value) -> Value:
    return _add_to_larger(x, y, base_two=False)


def logaddexp2(x: Value, y: Value) -> Value:
    return _add_to_larger(x, y, base_two=True)


def _add_to_larger(x: Value, y: Value, *, base_two: bool) -> Value:
    """max(x, y) + log(1 + exp(-|x - y|)), in base e or 2."""
    # Equal infinities are no distance apart, though their difference is NaN.
    ratio = precise_exp(select(x == y, 0.0, -abs(x - y)), base_two=base_two)
    total = ordered_sum(x.like(1.0), ratio.high)
    mantissa, k = split_normal(total.high, LOWEST_MANTISSA)
    f = mantissa - 1.0
    s, factor = _shortfall(f)
    # For a ratio near the last bit of 1, the total's low part is as large as f.
    natural = exact_sum(f, total.low / total.high)
    tail = fma(-s, factor, natural.low) + ratio.low / total.high
    if base_two:
        high, low = LOG2_E[x.type.bits]
        return larger(x, y) + (k + fma(natural.high, high, fma(tail, high, natural.high * low)))
    high, low = LN2[x.type.bits]
    return larger(x, y) + fma(k, high, natural.high + fma(k, low, tail))


def _reduce(x: Value) -> tuple[Value, Value]:
    """k and f. Where log(x) is not finite, k is log(x), and carries that to the result."""

    def split_unusual() -> tuple[Value, Value]:
        mantissa, k = split(x, LOWEST_MANTISSA)
        return mantissa, _with_special_logarithms(x, k)

    mantissa, k = patch_all(
        split_normal(x, LOWEST_MANTISSA), split_unusual, is_not_positive_normal(x)
    )
    return k, mantissa - 1.0


def _with_special_logarithms(x: Value, finite: Value) -> Value:
    """The logarithm of `x` where it is infinite or NaN, and `finite` elsewhere."""
    return select(x > 0.0, select(x < inf, finite, x), select(x == 0.0, x.like(-inf), nan))


def _shortfall(f: Value) -> tuple[Value, Value]:
    """Two factors of f - log(1 + f).

    With s = f / (2 + f), log(1 + f) = 2 s + s^3 P(s^2), which converges quickly. Writing 2 s as
    f - s f leaves the exact f as the largest term, and the rounding of s only in the small ones.
    """
    s = f / (f + 2.0)
    square = s * s
    return s, fma(-square, polynomial(square, LOG[f.type.bits]), f)
