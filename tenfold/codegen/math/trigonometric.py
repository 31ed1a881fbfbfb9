"""Trigonometric functions and their inverses.

Argument reduction writes an angle as n pi/2 + r, with |r| at most about pi/4: by Cody and Waite's
method, or for huge angles by Payne and Hanek's. An inverse function is a multiple of pi/4, plus the
function of at most 1/2.
"""

from __future__ import annotations

from math import inf, pi

from tenfold.codegen.math.coefficients import (
    ARCSIN,
    ARCTAN,
    COS,
    COT,
    HALF_PI,
    SIN,
    TWO_OVER_PI_WORDS,
)
from tenfold.codegen.math.evaluation import (
    Pair,
    divide_pairs,
    exact_product,
    exact_sum,
    ordered_fma,
    ordered_sum,
    polynomial,
    select_pair,
)
from tenfold.codegen.math.floats import flip_sign, format_of, round_product
from tenfold.codegen.math.slow_paths import out_of_line, patch_all
from tenfold.llvm.builder import Value
from tenfold.llvm.operations import (
    copysign,
    fma,
    intrinsic,
    item,
    larger,
    select,
    smaller,
    sqrt,
    table,
)
from tenfold.llvm.types import F64, I64, U64, Type


def sin(x: Value) -> Value:
    quadrant, r = reduce_angle(abs(x))
    return flip_sign(_sine_or_cosine(quadrant, r), _bit_on_top(quadrant, 1) ^ x.as_uint())


def cos(x: Value) -> Value:
    quadrant, r = reduce_angle(abs(x))
    # The cosine is the sine a quarter turn later.
    quadrant = quadrant + 1
    return flip_sign(_sine_or_cosine(quadrant, r), _bit_on_top(quadrant, 1))


def _sine_or_cosine(quadrant: Value, r: Value) -> Value:
    """sin(r) in even quadrants and cos(r) in odd ones."""
    square = r * r
    sine = fma(r * square, polynomial(square, SIN[r.type.bits]), r)
    cosine = fma(square, polynomial(square, COS[r.type.bits]), 1.0)
    return select(_bit_on_top(quadrant, 0).as_int() < 0, cosine, sine)


def tan(x: Value) -> Value:
    """r / c in even quadrants and -c / r in odd ones, with c = r cot(r).

    The series of c converges much faster than the tangent's, and one division serves both cases.
    """
    quadrant, r = reduce_angle_precisely(abs(x))
    square = exact_product(r.high, r.high)
    series = polynomial(square.high, COT[x.type.bits])
    c = ordered_fma(square.high, series, 1.0)
    c = Pair(c.high, fma(fma(r.high + r.high, r.low, square.low), series, c.low))
    odd_on_top = _bit_on_top(quadrant, 0)
    odd = odd_on_top.as_int() < 0
    quotient = divide_pairs(select_pair(odd, c, r), select_pair(odd, r, c))
    return flip_sign(quotient.high + quotient.low, odd_on_top ^ x.as_uint())


def _bit_on_top(integer: Value, bit: int) -> Value:
    """Move a bit to where blends and sign changes look for it."""
    return integer << (integer.type.bits - 1 - bit)


# Up to here, pi/2 in three floats leaves r accurate even where it is closest to zero.
_LARGEST_MODERATE = {32: 2.0**17, 64: 2.0**32}

_U128, _I128 = Type("uint", 128), Type("int", 128)


def reduce_angle(size: Value) -> tuple[Value, Value]:
    """An integer whose low two bits are those of n, and r. `size` must not be negative."""
    first, second, third = HALF_PI[size.type.bits]
    n = round_product(size, 2 / pi)
    r = fma(n.value, -third, fma(n.value, -second, fma(n.value, -first, size)))
    quadrant, r = _patch_huge(size, [n.bits.as_float(), r])
    return quadrant.as_uint(), r


def reduce_angle_precisely(size: Value) -> tuple[Value, Pair]:
    """`reduce_angle`, with the rounding error of r."""
    first, second, third = HALF_PI[size.type.bits]
    n = round_product(size, 2 / pi)
    step = exact_product(n.value, size.like(-second))
    # The first difference is exact and has no bits below the step's, so the order does not matter.
    r = ordered_sum(fma(n.value, -first, size), step.high)
    r = ordered_sum(r.high, r.low + fma(n.value, -third, step.low))
    quadrant, high, low = _patch_huge(size, [n.bits.as_float(), r.high, r.low])
    return quadrant.as_uint(), Pair(high, low)


def _patch_huge(size: Value, usual: list[Value]) -> list[Value]:
    def reduce_each_lane() -> list[Value]:
        return out_of_line(_reduce_huge_angle, [size], results=3, scalar=True)[: len(usual)]

    return patch_all(usual, reduce_each_lane, size > _LARGEST_MODERATE[size.type.bits])


def _reduce_huge_angle(size: Value) -> tuple[Value, Value, Value]:
    """Payne and Hanek's reduction of a scalar: n in the low bits of a float, and r as a pair."""
    # The lanes that are not huge come here too, and must not index outside the table.
    quarter_turns = _quarter_turns(larger(size.to(F64), 1.0))
    n = (quarter_turns + (1 << 125)) >> 126
    # Read as signed, the fraction is the distance to the nearest n. Its three pieces each fit a
    # float64, and so many are needed because up to 61 leading bits cancel.
    fraction = (quarter_turns << 2).to(_I128)
    top, middle, bottom = (
        piece.to(I64).to(F64) * 2.0**exponent
        for piece, exponent in (
            (fraction >> 86, -42),
            ((fraction >> 43) & (2**43 - 1), -85),
            (fraction & (2**43 - 1), -128),
        )
    )
    turns = exact_sum(top, middle)
    first, second, _ = HALF_PI[64]
    r = exact_product(turns.high, top.like(first))
    r = ordered_sum(r.high, fma(turns.low + bottom, first, fma(turns.high, second, r.low)))

    high = r.high.to(size.type)
    low = ((r.high - high.to(F64)) + r.low).to(size.type)
    # size - size turns the result for an infinite angle into NaN.
    return n.to(Type("uint", size.type.bits)).as_float(), high + (size - size), low


def _quarter_turns(size: Value) -> Value:
    """size 2/pi modulo 4, in fixed point with 126 bits after the point, for a float64 >= 1.

    The size is an integer times 2^e. Bits of 2/pi worth 2^(2 - e) or more only add multiples of
    4, so the product needs just a window of 192 bits that starts below them.
    """
    format = format_of(size)
    bits = size.as_uint()
    integer = ((bits & format.fraction_mask) | (1 << format.fraction_bits)).to(_U128)
    e = (bits >> format.fraction_bits) - (format.bias + format.fraction_bits)
    # Bit 63 of the table is worth 1, so bit 62 + e is worth 2^(1 - e).
    start = e + 62
    digits = table(size.function, "tenfold_two_over_pi", U64, TWO_OVER_PI_WORDS)
    words = [item(digits, (start >> 6) + index, U64).get() for index in range(4)]
    high, middle, low = (
        integer * intrinsic("fshl", words[index], words[index + 1], start).to(_U128)
        for index in range(3)
    )
    return (high << 64) + middle + (low >> 64)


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
    # To the left of the axis, the angle is pi minus its reflection.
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
