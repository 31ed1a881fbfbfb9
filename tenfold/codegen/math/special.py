"""The error function, its inverse and the logistic function, with their relatives in SciPy."""

from math import inf, nan

from tenfold.codegen.math.coefficients import ERF, ERF_TAIL, ERFC
from tenfold.codegen.math.evaluation import (
    Pair,
    divide_pairs,
    exact_product,
    ordered_fma,
    ordered_sum,
    polynomial,
    precise_polynomial,
    square_root,
)
from tenfold.codegen.math.exponential import exp, exp_in_parts
from tenfold.codegen.math.floats import at_most, flip_sign, scale_in_halves
from tenfold.codegen.math.logarithm import log_of_pair, paired_log
from tenfold.codegen.math.slow_paths import out_of_line, patch_all
from tenfold.codegen.math.special_coefficients import ERFCINV, ERFINV, ERFINV_LOW, SQRT_HALF
from tenfold.llvm.builder import Value
from tenfold.llvm.operations import fma, select, sqrt

# By the width of the type: from where erf rounds to 1, and from where erfc rounds to 0.
_ERF_LIMIT = {32: 3.92, 64: 5.922}
_ERFC_LIMIT = {32: 11.0, 64: 28.0}


def erf(x: Value) -> Value:
    """Two polynomials, and no exponential: above 1, the fourth root of erfc is smooth enough."""
    bits, size = x.type.bits, abs(x)
    small = fma(size, polynomial(x * x, ERF[bits]), size)
    root = select(size > _ERF_LIMIT[bits], 0.0, polynomial(size - 1.0, ERF_TAIL[bits]))
    square = root * root
    return flip_sign(select(size < 1.0, small, fma(-square, square, 1.0)), x)


def erfc(x: Value) -> Value:
    size = at_most(abs(x), _ERFC_LIMIT[x.type.bits])
    tail = scale_in_halves(*_erfc_in_parts(Pair.of(size), exact_product(size, size)))
    return select(x < 0.0, 2.0 - tail, tail)


def ndtr(x: Value) -> Value:
    """erfc(-x / sqrt(2)) / 2. Rounding that argument would cost about x^2 ULP."""
    bits = x.type.bits
    size = at_most(abs(x), _ERFC_LIMIT[bits] * 1.4375)
    mantissa, n = _erfc_in_parts(Pair.of(size) * SQRT_HALF[bits], exact_product(size, size * 0.5))
    tail = scale_in_halves(mantissa, n - 1.0)
    return select(x > 0.0, 1.0 - tail, tail)


def _erfc_in_parts(a: Pair, square: Pair) -> tuple[Value, Value]:
    """m and n with erfc(a) = m 2^n, for a >= 0.

    It is exp(-a^2) (1 + p) / (1 + 2 a), with a small p. Each factor is in two floats.
    """
    near_one, n = exp_in_parts(-square)
    twice = a.high + a.high
    squeezed = twice / (a.high + 3.0)
    p = squeezed * polynomial(squeezed - 1.0, ERFC[twice.type.bits])
    product = ordered_fma(near_one.high, p, near_one.high)
    numerator = Pair(product.high, product.low + fma(near_one.low, p, near_one.low))
    quotient = divide_pairs(numerator, Pair(twice, a.low + a.low if a.has_low else a.low) + 1.0)
    return quotient.high + quotient.low, n


def erfinv(x: Value) -> Value:
    size = _inverse_erf(Pair.of(abs(x)), ordered_sum(x.like(1.0), -abs(x))).rounded()
    return select(x < 0.0, -size, size)


def erfcinv(x: Value) -> Value:
    size = _size_of_erfcinv(x).rounded()
    return select(x < 1.0, size, -size)


def ndtri(x: Value) -> Value:
    """-sqrt(2) erfcinv(2 x)"""
    size = (_size_of_erfcinv(x + x) * SQRT_HALF[x.type.bits]).rounded() * 2.0
    return select(x < 0.5, -size, size)


def _size_of_erfcinv(x: Value) -> Pair:
    rest = select(x < 1.0, x, 2.0 - x)
    return _inverse_erf(ordered_sum(x.like(1.0), -rest), Pair.of(rest))


def _inverse_erf(y: Pair, rest: Pair) -> Pair:
    """erfinv(y) for y >= 0 and rest = 1 - y, in Giles's variable w = -log(1 - y^2)."""
    bits = y.high.type.bits
    t = -paired_log(rest * (y + 1.0)) - 25 / 8
    central = y * precise_polynomial(t, ERFINV[bits], ERFINV_LOW[bits])
    high, low = patch_all(
        [central.high, central.low],
        lambda: out_of_line(_erfcinv_tail, [rest.high], results=2),
        rest.high < 2.0**-10,
    )
    return Pair(high, low)


def _erfcinv_tail(x: Value) -> list[Value]:
    s = square_root(-paired_log(Pair.of(x), is_normal=False))
    tail = ordered_fma(s.high, polynomial(1.0 / sqrt(s.high) - 3 / 8, ERFCINV[x.type.bits]), s.high)
    return [select(x > 0.0, tail.high, select(x == 0.0, x.like(inf), nan)), tail.low + s.low]


def expit(x: Value) -> Value:
    """1 / (1 + e) or e / (1 + e), with e = exp(-|x|), which cannot overflow."""
    e = exp(-abs(x))
    numerator, total = select(x < 0.0, e, 1.0), ordered_sum(x.like(1.0), e)
    reciprocal = 1.0 / total.high
    guess = numerator * reciprocal
    return fma(fma(-guess, total.low, fma(-guess, total.high, numerator)), reciprocal, guess)


def logit(x: Value) -> Value:
    """log(x / (1 - x)). The odds are in two floats, since they are close to 1 around x = 1/2."""
    return log_of_pair(divide_pairs(Pair.of(x), ordered_sum(x.like(1.0), -x)))
