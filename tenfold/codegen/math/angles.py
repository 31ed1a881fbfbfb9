"""Argument reduction: write an angle as n pi/2 + r, with |r| at most about pi/4."""

from __future__ import annotations

from math import pi

from tenfold.codegen.math.coefficients import HALF_PI, TWO_OVER_PI_WORDS
from tenfold.codegen.math.floats import format_of, round_product
from tenfold.codegen.math.pairs import Pair, exact_product, exact_sum, ordered_sum
from tenfold.codegen.math.slow_paths import out_of_line, patch_all
from tenfold.llvm.builder import item
from tenfold.llvm.values import F64, I64, U64, Type, Value, fma, intrinsic, larger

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
    quadrant, high, low = _patch_huge(size, [n.bits.as_float(), *r])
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
    table = size.function.table("tenfold_two_over_pi", U64, TWO_OVER_PI_WORDS)
    words = [item(table, (start >> 6) + index, U64).get() for index in range(4)]
    high, middle, low = (
        integer * intrinsic("fshl", words[index], words[index + 1], start).to(_U128)
        for index in range(3)
    )
    return (high << 64) + middle + (low >> 64)
