"""Complex arithmetic, in either precision. No step overflows before its result does."""

import numpy as np

from tenfold.frontend.numpy_versions import RECIPROCAL_OF_COMPLEX_ZERO_IS_NAN
from tenfold.frontend.tracer.ir.terms import ComplexTerm, Term, apply, select


def choose(condition: Term, if_true: ComplexTerm, if_false: ComplexTerm) -> ComplexTerm:
    real = select(condition, if_true.real, if_false.real)
    return ComplexTerm(real, select(condition, if_true.imag, if_false.imag))


def with_sign(magnitude: Term | float, sign: Term) -> Term:
    return apply("copysign", magnitude, sign)


def precedes(z: ComplexTerm, w: ComplexTerm, on_a_tie: Term) -> Term:
    """The real parts decide first. A NaN in any part makes the answer false."""
    is_ordered = (z.imag == z.imag) & (w.imag == w.imag)
    return ((z.real < w.real) & is_ordered) | ((z.real == w.real) & on_a_tie)


def rescaled(z: ComplexTerm) -> tuple[ComplexTerm, Term]:
    """z times a power of 4 that keeps it clear of overflow and of subnormals, and that power."""
    limits = np.finfo(z.real.dtype)
    size, boost = apply("maximum", abs(z.real), abs(z.imag)), 4.0 ** (limits.nmant // 2 + 2)
    scale = select(size < float(limits.tiny) * boost, size.like(boost), 1)
    scale = select(size > float(limits.max) / 4, 0.25, scale)
    return z.map(lambda part: part * scale), scale


def multiply(z: ComplexTerm, w: ComplexTerm) -> ComplexTerm:
    (a, b), (c, d) = z.parts, w.parts
    return ComplexTerm(a * c - b * d, a * d + b * c)


def _quotient(z: ComplexTerm, w: ComplexTerm) -> ComplexTerm:
    """Smith's method: divide above and below by the divisor's larger part. NaN if that is 0."""
    (z, z_scale), (w, w_scale) = rescaled(z), rescaled(w)
    (a, b), (c, d) = z.parts, w.parts
    is_flat = abs(c) >= abs(d)
    large, small = select(is_flat, c, d), select(is_flat, d, c)
    ratio = small / large
    first, second = select(is_flat, 1, ratio), select(is_flat, ratio, 1)
    numerator = ComplexTerm(a * first + b * second, b * first - a * second)
    denominator, scale = large + small * ratio, w_scale / z_scale
    return numerator.map(lambda part: part / denominator * scale)


def divide(z: ComplexTerm, w: ComplexTerm) -> ComplexTerm:
    return choose(w == 0, z.map(lambda part: part * np.inf), _quotient(z, w))


def reciprocal(z: ComplexTerm) -> ComplexTerm:
    one = ComplexTerm(z.real.like(1), -0.0)  # the zero that adds no sign
    return _quotient(one, z) if RECIPROCAL_OF_COMPLEX_ZERO_IS_NAN else divide(one, z)


def sign(z: ComplexTerm) -> ComplexTerm:
    z, _ = rescaled(z)
    size = abs(z)
    infinite = [abs(part) == np.inf for part in z.parts]
    real, imag = (
        select(mine, with_sign(1, part), select(other | (size == 0), 0, part / size))
        for part, mine, other in zip(z.parts, infinite, infinite[::-1], strict=True)
    )
    return ComplexTerm(real, imag).map(lambda part: select(infinite[0] & infinite[1], np.nan, part))


def sqrt(z: ComplexTerm) -> ComplexTerm:
    """The larger part of the root is a sum that cannot cancel, and gives the smaller."""
    scaled, scale = rescaled(z)
    x, y = z.parts
    large = apply("sqrt", (abs(scaled.real) + abs(scaled)) * 0.5) / apply("sqrt", scale)
    small = select(large == 0, 0, abs(y) / (large + large))
    large, small = (select(abs(y) == np.inf, np.inf, part) for part in (large, small))
    return ComplexTerm(select(x < 0, small, large), with_sign(select(x < 0, large, small), y))
