"""Powers, by x^y = 2^(y log2(x)); and the cube root and the hypotenuse.

The product can be as large as the exponent range, and its absolute error becomes the result's
relative error. So the logarithm is a pair of floats, with about 8 (float32) or 11 extra bits.
"""

from __future__ import annotations

from math import inf, nan

from tenfold.codegen.math.coefficients import (
    CBRT,
    POWER_EXP2,
    POWER_EXP2_LOW,
)
from tenfold.codegen.math.evaluation import (
    Pair,
    exact_product,
    ordered_fma,
    polynomial,
)
from tenfold.codegen.math.exponential import is_extreme, scale_extreme, scale_normal
from tenfold.codegen.math.floats import (
    Whole,
    flip_sign,
    format_of,
    is_finite_nonzero,
    is_not_positive_normal,
    power_of_two,
    round_product,
    split,
    split_normal,
)
from tenfold.codegen.math.logarithm import LOWEST_MANTISSA, precise_log2
from tenfold.codegen.math.slow_paths import out_of_line, patch, patch_all
from tenfold.llvm.builder import Value
from tenfold.llvm.operations import fma, intrinsic, larger, select, sqrt


def power(x: Value, y: Value) -> Value:
    # No branch comes before the logarithm, so LLVM can hoist it if the base is loop-invariant.
    logarithm = precise_log2(*split_normal(abs(x), LOWEST_MANTISSA))
    near_one, n = _exp2_of_product(y, logarithm)
    return patch(
        scale_normal(near_one, n),
        lambda: out_of_line(_unusual_power, [x, y, near_one, n.value], results=1)[0],
        is_not_positive_normal(x),
        is_extreme(n),
    )


def _exp2_of_product(y: Value, logarithm: Pair) -> tuple[Value, Whole]:
    """A number near 1 and n, whose product with 2^n is 2^(y logarithm).

    For small y the error before the last rounding is under half an ULP, so that a result that
    fits the type comes out exactly. Plain float32 arithmetic just achieves that; float64 does not.
    """
    n = round_product(y, logarithm.high)
    r = fma(y, logarithm.low, fma(y, logarithm.high, -n.value))
    highs, lows = POWER_EXP2[y.type.bits], POWER_EXP2_LOW[y.type.bits]
    if not lows:
        return fma(r, polynomial(r, highs), 1.0), n
    slope = ordered_fma(r, polynomial(r, highs[1:]), highs[0])
    near_one = ordered_fma(r, slope.high, 1.0)
    return near_one.high + fma(r, slope.low + lows[0], near_one.low), n


def _unusual_power(x: Value, y: Value, near_one: Value, n: Value) -> list[Value]:
    """Finish the power where the base is not a positive normal number, or the result is extreme."""
    size = abs(x)

    def start_again() -> tuple[Value, Value]:
        near_one, n = _exp2_of_product(y, precise_log2(*split(size, LOWEST_MANTISSA)))
        return near_one, n.value

    subnormal = (size < format_of(x).smallest_normal) & (size > 0.0)
    near_one, n = patch_all([near_one, n], start_again, subnormal)
    # For a base of 0, infinity or NaN, only the sign of y log2(size) counts.
    n = select((size > 0.0) & (size < inf), n, (size - 1.0) * inf * y)
    result = select((y == 0.0) | (size == 1.0), 1.0, scale_extreme(near_one, n))

    whole = intrinsic("trunc", y) == y
    half = y * 0.5
    odd = whole & (intrinsic("trunc", half) != half)
    result = select(odd, flip_sign(result, x), result)
    return [select((x < 0.0) & (size < inf) & ~whole, nan, result)]


_NEWTON_STEPS = {32: 1, 64: 2}


def cbrt(x: Value) -> Value:
    """With |x| = 8^n m, the root is 2^n cbrt(m)."""
    mantissa, k = split(abs(x), LOWEST_MANTISSA)
    n = round_product(k, 1 / 3).value
    m = mantissa * power_of_two(fma(n, -3.0, k))
    root = polynomial(m, CBRT[x.type.bits])
    for _ in range(_NEWTON_STEPS[x.type.bits]):
        # With so precise a residual, only the last rounding counts, and perfect cubes are exact.
        square = exact_product(root, root)
        excess = fma(square.low, root, fma(square.high, root, -m))
        root = fma(excess / square.high, -1 / 3, root)
    return select(is_finite_nonzero(x), flip_sign(root * power_of_two(n), x), x)


def hypot(x: Value, y: Value) -> Value:
    a, b = abs(x), abs(y)
    longer, shorter = larger(a, b), select(a > b, b, a)
    # Scale by a power of two, where a square would overflow or lose bits to underflow.
    bias = format_of(x).bias
    limit, factor = 2.0 ** (bias // 3), 2.0 ** (3 * bias // 4)
    huge, tiny = longer > limit, longer < 1 / limit
    scale = select(huge, 1 / factor, select(tiny, x.like(factor), 1.0))
    unscale = select(huge, factor, select(tiny, x.like(1 / factor), 1.0))
    longer, shorter = longer * scale, shorter * scale
    length = sqrt(fma(longer, longer, shorter * shorter)) * unscale
    # An infinite side wins even over NaN.
    return select((a == inf) | (b == inf), inf, length)
