"""Functions with the same bits as NumPy's: remainders, floored quotients, `frexp` and `ldexp`."""

from math import nan

from tenfold.codegen.math.floats import (
    flip_sign,
    format_of,
    is_finite_nonzero,
    scale_in_halves,
    split,
)
from tenfold.codegen.math.slow_paths import any_lane, out_of_line, patch
from tenfold.llvm.builder import Value
from tenfold.llvm.operations import copysign, fma, intrinsic, larger, select, smaller
from tenfold.llvm.types import I32


def fmod(x: Value, y: Value) -> Value:
    """The exact remainder, with the sign of `x`."""
    dividend, divisor = abs(x), abs(y)
    rest = patch(
        _short_remainder(dividend, divisor),
        lambda: out_of_line(_long_remainder, [dividend, divisor], results=1)[0],
        dividend / divisor >= 2.0 ** format_of(x).fraction_bits,
    )
    return copysign(rest, x)


def _short_remainder(dividend: Value, divisor: Value) -> Value:
    """The remainder of positive numbers, if the whole part of their quotient fits a float."""
    rest = fma(-intrinsic("trunc", dividend / divisor), divisor, dividend)
    # The quotient may have rounded up to a whole number, and an infinite divisor gave NaN.
    return select(dividend < divisor, dividend, select(rest < 0.0, rest + divisor, rest))


def _long_remainder(dividend: Value, divisor: Value) -> list[Value]:
    """Long division, with digits almost as wide as a mantissa: 43 rounds at the most."""
    function, format = dividend.function, format_of(dividend)
    shifted_mantissa = split(divisor, 0.5)[0] * 2.0 ** (3 - format.fraction_bits)
    state = function.variable(select(divisor > 0.0, dividend, nan))
    with function.loop() as exit_if:
        rest = state.get()
        exit_if(~any_lane(rest.type.bits, rest >= divisor))
        # The divisor times a power of two, large enough to give a short quotient.
        multiple = shifted_mantissa * (rest.as_uint() & format.exponent_mask).as_float()
        state.set(_short_remainder(rest, larger(multiple, divisor)))
    return [state.get()]


def remainder(x: Value, y: Value) -> Value:
    """The remainder with the sign of `y`."""
    rest = fmod(x, y)
    return select(rest == 0.0, copysign(0.0, y), select(_signs_differ(rest, y), rest + y, rest))


def floor_divide(x: Value, y: Value) -> Value:
    """The quotient that goes with `remainder`, which is not always floor(x / y)."""
    rest = fmod(x, y)
    quotient = (x - rest) / y
    quotient = select((rest != 0.0) & _signs_differ(rest, y), quotient - 1.0, quotient)
    # The quotient is a whole number but for rounding errors.
    below = intrinsic("floor", quotient)
    nearest = select(quotient - below > 0.5, below + 1.0, below)
    plain = x / y
    return select(y == 0.0, plain, select(quotient == 0.0, copysign(0.0, plain), nearest))


def _signs_differ(a: Value, b: Value) -> Value:
    return (a < 0.0) ^ (b < 0.0)


def frexp_mantissa(x: Value) -> Value:
    return select(is_finite_nonzero(x), flip_sign(split(abs(x), 0.5)[0], x), x)


def frexp_exponent(x: Value) -> Value:
    return select(is_finite_nonzero(x), split(abs(x), 0.5)[1], 0.0).to(I32)


def ldexp(x: Value, n: Value) -> Value:
    """x 2^n for an int64 `n`, rounded once even if the result is subnormal."""
    mantissa, exponent = split(abs(x), 0.5)
    # Both limits are so wide that whatever they change overflows or vanishes anyway.
    bias = format_of(x).bias
    shift = larger(smaller(n, 4 * bias), -4 * bias).to(I32).to(x.type.element)
    total = larger(smaller(exponent + shift, 3 * bias // 2), -3 * bias // 2)
    return select(is_finite_nonzero(x), flip_sign(scale_in_halves(mantissa, total), x), x)
