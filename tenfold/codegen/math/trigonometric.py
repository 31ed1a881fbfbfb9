"""Sine, cosine and tangent, from an angle reduced to n pi/2 + r."""

from __future__ import annotations

from tenfold.codegen.math.angles import reduce_angle, reduce_angle_precisely
from tenfold.codegen.math.coefficients import COS, COT, SIN
from tenfold.codegen.math.floats import flip_sign
from tenfold.codegen.math.pairs import Pair, divide, exact_product, ordered_fma, select_pair
from tenfold.codegen.math.polynomials import polynomial
from tenfold.llvm.values import Value, fma, select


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
    quotient = divide(select_pair(odd, c, r), select_pair(odd, r, c))
    return flip_sign(quotient.high + quotient.low, odd_on_top ^ x.as_uint())


def _bit_on_top(integer: Value, bit: int) -> Value:
    """Move a bit to where blends and sign changes look for it."""
    return integer << (integer.type.bits - 1 - bit)
