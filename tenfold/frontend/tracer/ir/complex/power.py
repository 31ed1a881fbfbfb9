"""Complex powers: products for a small whole exponent, as in NumPy, and otherwise exp(w log z)."""

import math

import numpy as np

from tenfold.codegen.math.coefficients import ARCTAN_HALF, HALF_PI, LN2
from tenfold.frontend.tracer.ir.complex import exponential
from tenfold.frontend.tracer.ir.complex.arithmetic import choose, divide, multiply, with_sign
from tenfold.frontend.tracer.ir.complex.pairs import Pair, exact_product
from tenfold.frontend.tracer.ir.terms import ComplexTerm, Term, apply, select

_MAX_MULTIPLIED_EXPONENT = 99


def power(z: ComplexTerm, w: ComplexTerm) -> Term:
    dtype = z.dtype
    general = _precise_power if dtype == np.complex128 else _rounded_power
    z, w = (term.map(lambda part: part.astype(np.float64)) for term in (z, w))
    one = ComplexTerm(z.real.like(1), 0)
    if (number := w.constant) is None:
        is_whole = (w.imag == 0) & (apply("rint", w.real) == w.real)
        is_whole &= abs(w.real) <= _MAX_MULTIPLIED_EXPONENT
        product = _power_by_bits(z, select(is_whole, abs(w.real), 0).astype(np.int32))
        result = choose(is_whole, choose(w.real < 0, divide(one, product), product), general(z, w))
    elif number in range(-_MAX_MULTIPLIED_EXPONENT, _MAX_MULTIPLIED_EXPONENT + 1):
        result = _whole_power(z, abs(int(number.real)) or 1)
        result = divide(one, result) if number.real < 0 else result
    else:
        result = general(z, w)
    of_zero = select(w.real > 0, w.real.like(0), np.nan)
    return choose(w == 0, one, choose(z == 0, ComplexTerm(of_zero, of_zero), result)).astype(dtype)


def _whole_power(z: ComplexTerm, count: int) -> ComplexTerm:
    """The squares are multiplied in from the smallest up, which is NumPy's order."""
    result = None
    while count:
        if count % 2:
            result = z if result is None else multiply(result, z)
        count //= 2
        z = multiply(z, z) if count else z
    assert result is not None
    return result


def _power_by_bits(z: ComplexTerm, count: Term) -> ComplexTerm:
    """`_whole_power`, for a count that is only known at run time."""
    result, square = z, z
    for bit in range(1, _MAX_MULTIPLIED_EXPONENT.bit_length()):
        square = multiply(square, square)
        longer = choose((count & ((1 << bit) - 1)) == 0, square, multiply(result, square))
        result = choose((count & (1 << bit)) != 0, longer, result)
    return result


def _rounded_power(z: ComplexTerm, w: ComplexTerm) -> ComplexTerm:
    return exponential.exp(multiply(w, exponential.log(z)))


def _precise_power(z: ComplexTerm, w: ComplexTerm) -> ComplexTerm:
    """The exponential turns each last bit of w log(z) into |w log(z)| ULP, so that needs more."""
    size, angle = _precise_log(z)
    real, imag = size * w.real + -(angle * w.imag), angle * w.real + size * w.imag
    # Pairs keep neither infinities nor the sign of a zero.
    rounded = multiply(w, exponential.log(z))
    x, y = (
        pair.where((abs(pair.low) < 1e-8) & (pair.high != 0), Pair.of(part))
        for pair, part in zip((real, imag), rounded.parts, strict=True)
    )
    direction = exponential.direction_of(y.high)
    nudge = multiply(direction, ComplexTerm(x.low, y.low))
    sine = select(y.high == 0, y.high, direction.imag + nudge.imag)
    return exponential.polar("exp", x.high, ComplexTerm(direction.real + nudge.real, sine))


def _precise_log(z: ComplexTerm) -> tuple[Pair, Pair]:
    x, y = abs(z.real), abs(z.imag)
    exponent = apply("frexp_exponent", apply("maximum", x, y)).astype(np.int64)
    large = apply("frexp_mantissa", apply("maximum", x, y))
    small = apply("ldexp", apply("minimum", x, y), -exponent)

    # The squared modulus, between 1/4 and 2, is divided by the nearest power of two.
    square = exact_product(large, large) + exact_product(small, small)
    centre, doublings = large.like(0.25), large.like(-1)
    for step in (-1, 0, 1):
        is_nearer = square.high > 2.0**step * math.sqrt(0.5)
        centre = select(is_nearer, 2.0**step, centre)
        doublings = select(is_nearer, step / 2, doublings)
    size = Pair.constant(LN2[64], x) * (exponent.astype(np.float64) + doublings)
    size += _odd_series((square + -centre) / (square + centre), 1)

    # The point is turned back by the nearest of the slopes 0, 1/2 and 1.
    right_angle = Pair.constant(HALF_PI[64], x)
    is_sloped, is_diagonal = small > large * 0.236, small > large * 0.72
    slope = select(is_diagonal, 1, is_sloped.astype(np.float64) * 0.5)
    turn = Pair.constant(ARCTAN_HALF[64], x).scaled(is_sloped.astype(np.float64))
    rest = (Pair.of(small) + -(slope * large)) / (Pair.of(large) + slope * small)
    angle = right_angle.scaled(0.5).where(is_diagonal, turn) + _odd_series(rest, -1)
    angle = (right_angle + -angle).where(y > x, angle)
    angle = (right_angle.scaled(2) + -angle).where(z.real < 0, angle)
    return size, angle.scaled(with_sign(1, z.imag))


def _odd_series(s: Pair, sign: int) -> Pair:
    """s + sign s^3 / 3 + s^5 / 5 + ...: arctanh(s) or arctan(s), for |s| below 1/4."""
    square = (s * s).scaled(sign)
    tail = square.high.like(1 / 31)
    for odd in range(29, 3, -2):
        tail = tail * square.high + 1 / odd
    third = Pair.constant([1 / 3, 2.0**-54 / 3], s.high)
    return s + s * square * (third + tail * square.high)
