"""Functions that take floats apart or step between them, with the same bits as NumPy's."""

from __future__ import annotations

from tenfold.codegen.math.floats import (
    flip_sign,
    format_of,
    is_finite_nonzero,
    scale_in_halves,
    split,
)
from tenfold.llvm.values import I32, Value, larger, select, smaller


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
