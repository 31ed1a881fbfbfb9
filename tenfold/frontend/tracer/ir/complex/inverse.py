"""The inverse trigonometric and hyperbolic functions, for complex128.

Each works in the first quadrant and restores the signs, so a zero's sign picks the side of a cut.
"""

from __future__ import annotations

import math

import numpy as np

from tenfold.frontend.tracer.ir.complex.arithmetic import with_sign
from tenfold.frontend.tracer.ir.complex.exponential import log_of_modulus
from tenfold.frontend.tracer.ir.terms import ComplexTerm, Term, apply, select

# Past these, 1 is lost beside a number or that number beside 1, but its square is still in range.
_HUGE, _TINY = 2.0**100, 2.0**-100


def _is_huge(z: ComplexTerm) -> Term:
    return (abs(z.real) > _HUGE) | (abs(z.imag) > _HUGE)


def _ellipse(z: ComplexTerm) -> tuple[Term, Term]:
    """sqrt(A^2 - x^2) and arccosh(A), where A is the mean distance from z to 1 and to -1.

    A - x and A - 1 are sums of positive terms, as in the method of Hull, Fairgrieve and Tang.
    """
    x, y = abs(z.real), abs(z.imag)
    far, near = apply("hypot", x + 1, y), apply("hypot", x - 1, y)
    mean = (far + near) * 0.5
    far_sum, near_sum = far + (x + 1), near + abs(x - 1)

    def root(other: Term, cancels: Term) -> Term:
        """sqrt(A^2 - other^2). Where A - other cancels, y^2 is a factor and may underflow."""
        twice_gap = select(cancels, 1 / far_sum + 1 / near_sum, y * y / far_sum + near_sum)
        return apply("sqrt", (mean + other) * 0.5 * twice_gap) * select(cancels, y, 1)

    side = select(_is_huge(z), y, root(x, x > 1))
    height = apply("arcsinh", root(x.like(1), x < 1))
    return side, select(_is_huge(z), log_of_modulus(z) + math.log(2), height)


def arcsin(z: ComplexTerm) -> ComplexTerm:
    x, y = z.parts
    side, height = _ellipse(z)
    return ComplexTerm(select(x == 0, x, apply("arctan2", x, side)), with_sign(height, y))


def arccos(z: ComplexTerm) -> ComplexTerm:
    x, y = z.parts
    side, height = _ellipse(z)
    angle = select(x == 0, math.pi / 2, apply("arctan2", side, x))
    return ComplexTerm(angle, with_sign(height, -y))


def arccosh(z: ComplexTerm) -> ComplexTerm:
    angle, height = arccos(z).parts
    return ComplexTerm(abs(height), with_sign(angle, z.imag))


def arctanh(z: ComplexTerm) -> ComplexTerm:
    x, y = abs(z.real), abs(z.imag)
    gap = 1 - x
    real = apply("log1p", 4 * x / (gap * gap + y * y)) * 0.25
    real = select((x == 1) & (y < _TINY), (math.log(2) - apply("log", y)) * 0.5, real)
    imag = apply("arctan2", y + y, gap * (1 + x) - y * y) * 0.5

    # Far away it is 1 / z + i pi / 2. Halving keeps the modulus finite.
    size = apply("hypot", x * 0.5, y * 0.5)
    real = select(_is_huge(z), x / size * 0.25 / size, real)
    real = select((size == np.inf) | (x == 0), 0, real)
    imag = select(_is_huge(z) & (y == y) & (size == size), math.pi / 2, imag)
    return ComplexTerm(with_sign(real, z.real), with_sign(imag, z.imag))
