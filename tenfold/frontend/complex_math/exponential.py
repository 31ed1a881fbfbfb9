"""Complex exponentials, logarithms and powers. All but `exp` are for complex128 only."""

from __future__ import annotations

import math

import numpy as np

from tenfold.frontend.complex_math.arithmetic import (
    choose,
    divide,
    multiply,
    rescaled,
    with_sign,
)
from tenfold.frontend.terms import ComplexTerm, Term, apply, select

LOG_2 = math.log(2)
_LOG_2_TAIL = 2.3190468138462996e-17  # log(2) - LOG_2

# NumPy multiplies out the powers with a whole exponent below this.
_MAX_MULTIPLIED_EXPONENT = 100


def _direction(angle: Term) -> ComplexTerm:
    return ComplexTerm(apply("cos", angle), apply("sin", angle))


def _times(size: Term, factor: Term) -> Term:
    """A product in which zero wins over infinity and NaN."""
    size, factor = (
        select((other == 0) & ~(abs(one) < np.inf), with_sign(1, one), one)
        for one, other in ((size, factor), (factor, size))
    )
    return size * factor


def _polar(function: str, limit: float, x: Term, direction: ComplexTerm) -> ComplexTerm:
    """function(x) * direction. Past `limit` the first overflows, but a part may still be finite."""
    is_huge = x > limit
    size = apply(function, select(is_huge, x * 0.5, x))
    again = select(is_huge, size, 1)
    cosine, sine = (select((x == -np.inf) & (part != part), 1, part) for part in direction.parts)
    cosine = select((x == np.inf) & (cosine != cosine), 1, cosine)
    return ComplexTerm(size * cosine * again, select(sine == 0, sine, size * sine * again))


def exp(z: ComplexTerm) -> ComplexTerm:
    limit = math.log(np.finfo(z.real.dtype).max) - 1e-5
    return _polar("exp", limit, z.real, _direction(z.imag))


def _halves(x: Term) -> tuple[Term, Term]:
    """Two floats that add up to x, short enough for their products to be all but exact."""
    high = (x.bitcast(np.int64) & -(1 << 27)).bitcast(np.float64)
    return high, x - high


def exp2(z: ComplexTerm) -> ComplexTerm:
    """The angle y log(2) is kept in two floats, since its error is the result's."""
    y = z.imag
    angle = y * LOG_2
    (a, b), (c, d) = _halves(y), _halves(y.like(LOG_2))
    rest = (a * c - angle) + a * d + b * c + b * d + y * _LOG_2_TAIL
    direction = multiply(_direction(angle), _direction(select(y == 0, y, rest)))
    return _polar("exp2", 1024 - 1e-9, z.real, direction)


def expm1(z: ComplexTerm) -> ComplexTerm:
    x, y = z.parts
    whole, (cosine, sine) = exp(z), _direction(y).parts
    versine = select(cosine > 0.5, sine * sine / (1 + cosine), 1 - cosine)
    near_zero = apply("expm1", x) * cosine - versine
    return ComplexTerm(select((abs(x) < 1) & (cosine > 0), near_zero, whole.real - 1), whole.imag)


def log_of_modulus(z: ComplexTerm) -> Term:
    scaled, scale = rescaled(z)
    return apply("log", abs(scaled)) - apply("log", scale)


def _log(z: ComplexTerm, excess: Term) -> ComplexTerm:
    """`excess` is |z|^2 - 1, computed so that it is accurate near z = 1."""
    is_near_one = (excess > -0.6) & (excess < 3)
    real = select(is_near_one, apply("log1p", excess) * 0.5, log_of_modulus(z))
    return ComplexTerm(real, apply("arctan2", z.imag, z.real))


def log(z: ComplexTerm) -> ComplexTerm:
    large, small = (apply(name, abs(z.real), abs(z.imag)) for name in ("maximum", "minimum"))
    step = large - 1
    return _log(z, (step + step) + (step * step + small * small))


def log1p(z: ComplexTerm) -> ComplexTerm:
    x, y = z.parts
    result = _log(ComplexTerm(x + 1, y), (x + x) + (x * x + y * y))
    is_tiny = (abs(x) < 1e-200) & (y == 0)
    return ComplexTerm(select(is_tiny, x + 0.0, result.real), result.imag)


def _hyperbolic(z: ComplexTerm, real: str, imag: str) -> ComplexTerm:
    """real(x) cos(y) + i imag(x) sin(y), where the two functions are sinh and cosh."""
    x, y = z.parts
    is_huge = abs(x) > 710.47  # then both are 2 cosh(x / 2)^2, up to their signs
    argument = select(is_huge, x * 0.5, x)
    again = select(is_huge, apply("cosh", argument) * 2, 1)
    cosine, sine = _direction(y).parts
    cosine = select((abs(x) == np.inf) & (cosine != cosine), 1, cosine)
    parts = (_times(apply(real, argument), cosine), _times(apply(imag, argument), sine))
    return ComplexTerm(*parts).map(lambda part: _times(again, part))


def sinh(z: ComplexTerm) -> ComplexTerm:
    return _hyperbolic(z, "sinh", "cosh")


def cosh(z: ComplexTerm) -> ComplexTerm:
    return _hyperbolic(z, "cosh", "sinh")


def tanh(z: ComplexTerm) -> ComplexTerm:
    """The addition formula, (a + ib) / (1 + iab) with a = tanh(x) and b = tan(y)."""
    x, y = z.parts
    is_moot = (abs(x) == np.inf) & ~(abs(y) < np.inf)  # the limit is the same for any y
    a, b, c = apply("tanh", x), select(is_moot, with_sign(1, y), apply("tan", y)), apply("cosh", x)
    sech_squared = select(abs(x) < 0.75, 1 - a * a, 1 / (c * c))
    product = a * b
    imag = b * sech_squared / (1 + product * product)
    return ComplexTerm(select(x == 0, x, a + product * imag), select(y == 0, y, imag))


def _whole_power(z: ComplexTerm, count: int) -> ComplexTerm:
    if count == 1:
        return z
    half = _whole_power(multiply(z, z), count // 2)
    return multiply(z, half) if count % 2 else half


def _power_by_bits(z: ComplexTerm, count: Term) -> ComplexTerm:
    """z to a whole power that is only known at run time."""
    result, square = z, z
    for bit in range(1, _MAX_MULTIPLIED_EXPONENT.bit_length()):
        square = multiply(square, square)
        longer = choose((count & ((1 << bit) - 1)) == 0, square, multiply(result, square))
        result = choose((count & (1 << bit)) != 0, longer, result)
    return result


def power(z: ComplexTerm, w: ComplexTerm) -> ComplexTerm:
    one = ComplexTerm(z.real.like(1), 0)
    if (number := w.constant) is None:
        is_whole = (w.imag == 0) & (apply("rint", w.real) == w.real)
        is_whole &= abs(w.real) < _MAX_MULTIPLIED_EXPONENT
        product = _power_by_bits(z, select(is_whole, abs(w.real), 0).astype(np.int64))
        product = choose(w.real < 0, divide(one, product), product)
        result = choose(is_whole, product, exp(multiply(w, log(z))))
    elif number in range(1 - _MAX_MULTIPLIED_EXPONENT, _MAX_MULTIPLIED_EXPONENT):
        result = _whole_power(z, abs(int(number.real)) or 1)
        result = divide(one, result) if number.real < 0 else result
    else:
        result = exp(multiply(w, log(z)))
    of_zero = select(w.real > 0, w.real.like(0), np.nan)
    return choose(w == 0, one, choose(z == 0, ComplexTerm(of_zero, of_zero), result))
