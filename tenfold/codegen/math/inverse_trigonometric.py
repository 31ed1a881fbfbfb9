"""Inverse trigonometric functions: a multiple of pi/4, plus the function of at most 1/2."""

from __future__ import annotations

from math import inf

from tenfold.codegen.math.coefficients import ARCSIN, ARCTAN, HALF_PI
from tenfold.codegen.math.floats import flip_sign, format_of
from tenfold.codegen.math.polynomials import polynomial
from tenfold.llvm.values import Value, copysign, fma, select, smaller, sqrt


def arcsin(x: Value) -> Value:
    size = abs(x)
    outer, square, root = _fold_arcsin(size)
    high, low, _ = HALF_PI[x.type.bits]
    leading = select(outer, root * -2.0, size)
    tail = _arcsin_tail(leading, square, select(outer, x.like(low), 0.0))
    # pi/2 is added in two halves, so that no partial sum rounds more coarsely than the result.
    half = select(outer, x.like(high / 2), 0.0)
    return flip_sign(half + ((half + leading) + tail), x)


def arccos(x: Value) -> Value:
    outer, square, root = _fold_arcsin(abs(x))
    high, low, _ = HALF_PI[x.type.bits]
    leading = select(outer, flip_sign(root + root, x), -x)
    right_angles = select(outer, select(x < 0.0, x.like(2.0), 0.0), 1.0)
    return fma(right_angles, high, leading) + _arcsin_tail(leading, square, right_angles * low)


def _fold_arcsin(size: Value) -> tuple[Value, Value, Value]:
    """Whether size > 1/2, the square of the argument for the series, and s for those lanes.

    Above 1/2, arccos(size) = 2 arcsin(s), with s = sqrt((1 - size) / 2).
    """
    folded = fma(size, -0.5, 0.5)
    return size > 0.5, smaller(size * size, folded), sqrt(folded)


def _arcsin_tail(leading: Value, square: Value, addend: Value) -> Value:
    """c arcsin(s) - c s + addend, given the leading term c s and the square of s."""
    return fma(leading * square, polynomial(square, ARCSIN[square.type.bits]), addend)


def arctan(x: Value) -> Value:
    eighths, quotient = _fold_arctan(abs(x), x.like(1.0))
    return copysign(_add_arctan(eighths, quotient), x)


def arctan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    # 0/0 counts as 0/1 and inf/inf as 1/1, and huge operands shrink so that their sum is finite.
    run = select((rise == 0.0) & (run == 0.0), 1.0, run)
    infinite = (rise == inf) & (run == inf)
    shrink = select(rise > 2.0 ** (format_of(x).bias - 2), x.like(0.25), 1.0)
    rise, run = (select(infinite, 1.0, side * shrink) for side in (rise, run))
    eighths, quotient = _fold_arctan(rise, run)
    # To the left of the axis, the angle is pi minus its mirror image.
    eighths = select(x.as_int() < 0, 4.0 - eighths, eighths)
    return copysign(_add_arctan(eighths, flip_sign(quotient, x)), y)


def _fold_arctan(rise: Value, run: Value) -> tuple[Value, Value]:
    """n and q with arctan(rise / run) = n pi/4 + arctan(q), by turning the point n eighths back."""
    # Between these bounds, rise - run is exact.
    flat, steep = rise + rise < run, rise > run + run
    numerator = select(flat, rise, select(steep, -run, rise - run))
    denominator = select(flat, run, select(steep, rise, rise + run))
    return select(flat, 0.0, select(steep, rise.like(2.0), 1.0)), numerator / denominator


def _add_arctan(eighths: Value, quotient: Value) -> Value:
    high, low, _ = HALF_PI[quotient.type.bits]
    square = quotient * quotient
    series = polynomial(square, ARCTAN[quotient.type.bits])
    return fma(eighths, high / 2, quotient + fma(quotient * square, series, eighths * (low / 2)))
