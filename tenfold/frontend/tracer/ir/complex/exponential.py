"""Complex exponentials and logarithms. All but `exp` are for complex128 only."""

import numpy as np

from tenfold.codegen.math.coefficients import LN2
from tenfold.frontend.tracer.ir.complex.arithmetic import multiply, rescaled, with_sign
from tenfold.frontend.tracer.ir.complex.pairs import Pair
from tenfold.frontend.tracer.ir.terms import ComplexTerm, Term, apply, select

# Just below where each function overflows, by the size of the float.
_LIMITS = {("exp", 4): 88.7228, ("exp", 8): 709.7827, ("exp2", 8): 1023.9999}


def direction_of(angle: Term) -> ComplexTerm:
    return ComplexTerm(apply("cos", angle), apply("sin", angle))


def _times(size: Term, factor: Term) -> Term:
    """A product in which zero wins over infinity and NaN."""
    size, factor = (
        select((other == 0) & ~(abs(one) < np.inf), with_sign(1, one), one)
        for one, other in ((size, factor), (factor, size))
    )
    return size * factor


def polar(function: str, x: Term, direction: ComplexTerm) -> ComplexTerm:
    """function(x) * direction. Where the first overflows, a part may still be finite."""
    is_huge = x > _LIMITS[function, x.dtype.itemsize]
    size = apply(function, select(is_huge, x * 0.5, x))
    again = select(is_huge, size, 1)
    cosine, sine = (select((x == -np.inf) & (part != part), 1, part) for part in direction.parts)
    cosine = select((x == np.inf) & (cosine != cosine), 1, cosine)
    return ComplexTerm(size * cosine * again, select(sine == 0, sine, size * sine * again))


def exp(z: ComplexTerm) -> ComplexTerm:
    return polar("exp", z.real, direction_of(z.imag))


def exp2(z: ComplexTerm) -> ComplexTerm:
    """The angle y log(2) is kept in two floats, since its error is the result's."""
    angle = Pair.constant(LN2[64], z.imag) * z.imag
    rest = direction_of(select(z.imag == 0, z.imag, angle.low))
    return polar("exp2", z.real, multiply(direction_of(angle.high), rest))


def expm1(z: ComplexTerm) -> ComplexTerm:
    x, y = z.parts
    whole, (cosine, sine) = exp(z), direction_of(y).parts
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
    cosine, sine = direction_of(y).parts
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
