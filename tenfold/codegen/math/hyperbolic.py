"""Hyperbolic functions and their inverses, in forms that do not cancel near zero."""

from math import log

from tenfold.codegen.math.coefficients import EXP, LN2, LOG2_E
from tenfold.codegen.math.evaluation import (
    Pair,
    divide_pairs,
    exact_product,
    exact_sum,
    ordered_sum,
    polynomial,
    select_pair,
    square_root,
)
from tenfold.codegen.math.exponential import half_expm1, keep_tiny, reduce_by_ln2
from tenfold.codegen.math.floats import (
    at_most,
    flip_sign,
    format_of,
    moderate_quotient,
    round_product,
)
from tenfold.codegen.math.logarithm import log_of_pair
from tenfold.llvm.builder import Value
from tenfold.llvm.operations import fma, select, smaller


def tanh(x: Value) -> Value:
    """tanh(a) = w / (w + 1), with w = expm1(2 a) / 2 and a = |x|."""
    # From here on the result rounds to 1.
    size = at_most(abs(x), (format_of(x).fraction_bits + 5) * log(2) / 2)
    # Rounding w + 1 and the quotient would cost 1.5 ULP. So start from the guess min(a, 1), and
    # divide only to find the small step from there to the result.
    if x.type.bits == 32:
        w = _quick_half_expm1_of_double(size)
        # Positive floats are ordered as their bits are, and the integer units are less busy.
        guess = smaller(size.as_int(), size.like(1.0).as_int()).as_float()
    else:
        w, guess = half_expm1(size + size), at_most(size, 1.0)
    return flip_sign(guess + moderate_quotient(fma(-guess, w, w - guess), w + 1.0), x)


def _quick_half_expm1_of_double(size: Value) -> Value:
    """`half_expm1(2 size)` for float32, in four instructions fewer and with one more rounding.

    The 2 is folded into the constants, and log(2) is so close to a float32 that one part will do.
    """
    n = round_product(size, 2 * LOG2_E[32][0], offset=format_of(size).bias)
    r = fma(n.value, -LN2[32][0] / 2, size)
    series = polynomial(r, [c * 2.0 ** (power + 1) for power, c in enumerate(EXP[32])])
    scale = n.in_exponent_field().as_float()
    return fma(scale, fma(r * r, series, r), fma(scale, 0.5, -0.5))


def sinh(x: Value) -> Value:
    return keep_tiny(x, flip_sign(_sinh_or_cosh(abs(x), odd=True), x))


def cosh(x: Value) -> Value:
    return _sinh_or_cosh(abs(x), odd=False)


def _sinh_or_cosh(size: Value, *, odd: bool) -> Value:
    """With size = t + r and t = n log(2), either function f has f(t) cosh(r) + f'(t) sinh(r)."""
    format, bits = format_of(size), size.type.bits
    # Work with half the result, since exp(t) / 2 can overflow when the result does not.
    n, rest = reduce_by_ln2(at_most(size, (format.bias + 2.25) * log(2)), offset=format.bias - 2)
    rising = n.in_exponent_field().as_float()
    falling = (-1 / 16 if odd else 1 / 16) / rising
    value, slope = ordered_sum(rising, falling), rising - falling

    rest_low = n.value * -LN2[bits][1]
    r = rest + rest_low
    square = r * r
    cosh_tail = square * polynomial(square, EXP[bits][::2])
    sinh_tail = fma(square * r, polynomial(square, EXP[bits][1::2]), rest_low)
    tail = fma(value.high, cosh_tail, fma(slope, sinh_tail, value.low))
    half = value.high + fma(slope, rest, tail)
    return half + half


def arcsinh(x: Value) -> Value:
    result = flip_sign(_log_of_sum_with_root(abs(x), 1.0), x)
    # Below this the cubic term is lost in rounding, and 1 + x no longer fits a pair well.
    return select(abs(x) < 2.0 ** -(format_of(x).fraction_bits // 2 + 1), x, result)


def arccosh(x: Value) -> Value:
    # The square would hide the sign of x, while 0 gives the NaN that is due.
    return _log_of_sum_with_root(select(x < 0.0, 0.0, x), -1.0)


def _log_of_sum_with_root(size: Value, addend: float) -> Value:
    """log(size + sqrt(size^2 + addend))."""
    square = exact_product(size, size)
    radicand = exact_sum(square.high, size.like(addend))
    root = square_root(ordered_sum(radicand.high, radicand.low + square.low))
    total = exact_sum(size, root.high)
    total = Pair(total.high, total.low + root.low)
    # Long before the square overflows, the sum is just twice the size.
    huge = size > 2.0 ** format_of(size).fraction_bits
    total = select_pair(huge, Pair(size, size.like(0.0)), total)
    return log_of_pair(total, doublings=select(huge, size.like(1.0), 0.0))


def arctanh(x: Value) -> Value:
    """log((1 + a) / (1 - a)) / 2, with a = |x|."""
    size, one = abs(x), x.like(1.0)
    ratio = divide_pairs(ordered_sum(one, size), ordered_sum(one, -size))
    result = flip_sign(log_of_pair(ratio) * 0.5, x)
    return select(size < 2.0 ** -(format_of(x).fraction_bits // 2 + 2), x, result)
