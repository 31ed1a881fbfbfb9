"""The cube root and the hypotenuse."""

from __future__ import annotations

from math import inf

from tenfold.codegen.math.coefficients import CBRT
from tenfold.codegen.math.evaluation import exact_product, polynomial
from tenfold.codegen.math.floats import (
    flip_sign,
    format_of,
    is_finite_nonzero,
    power_of_two,
    round_product,
    split,
)
from tenfold.codegen.math.logarithm import LOWEST_MANTISSA
from tenfold.llvm.builder import Value
from tenfold.llvm.operations import fma, larger, select, sqrt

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
