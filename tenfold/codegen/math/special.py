"""The error function and the logistic function, with their relatives from `scipy.special`."""

from tenfold.codegen.math.coefficients import ERF, ERF_TAIL, ERFC, EXP, LN2
from tenfold.codegen.math.evaluation import (
    Pair,
    divide_pairs,
    exact_product,
    exact_sum,
    ordered_fma,
    ordered_sum,
    polynomial,
)
from tenfold.codegen.math.exponential import exp, reduce_by_ln2
from tenfold.codegen.math.floats import at_most, flip_sign, scale_in_halves
from tenfold.codegen.math.logarithm import log_of_pair
from tenfold.llvm.builder import Value
from tenfold.llvm.operations import fma, select

# By the width of the type: from where erf rounds to 1, and from where erfc rounds to 0.
_ERF_LIMIT = {32: 3.92, 64: 5.922}
_ERFC_LIMIT = {32: 11.0, 64: 28.0}


def erf(x: Value) -> Value:
    """Two polynomials, and no exponential: above 1, the fourth root of erfc is smooth enough."""
    bits, size = x.type.bits, abs(x)
    small = fma(size, polynomial(x * x, ERF[bits]), size)
    root = select(size > _ERF_LIMIT[bits], 0.0, polynomial(size - 1.0, ERF_TAIL[bits]))
    square = root * root
    return flip_sign(select(size < 1.0, small, fma(-square, square, 1.0)), x)


def erfc(x: Value) -> Value:
    """exp(-a^2) (1 + p) / (1 + 2 a), with a = |x| and a small p. Each factor is in two floats."""
    bits = x.type.bits
    size = at_most(abs(x), _ERFC_LIMIT[bits])
    square = exact_product(size, size)
    n, rest = reduce_by_ln2(-square.high)
    r = rest + fma(n.value, -LN2[bits][1], -square.low)
    near_one = ordered_fma(r, fma(r, polynomial(r, EXP[bits]), 1.0), 1.0)

    squeezed = (size + size) / (size + 3.0)
    p = squeezed * polynomial(squeezed - 1.0, ERFC[bits])
    product = ordered_fma(near_one.high, p, near_one.high)
    numerator = Pair(product.high, product.low + fma(near_one.low, p, near_one.low))
    quotient = divide_pairs(numerator, exact_sum(size + size, size.like(1.0)))
    tail = scale_in_halves(quotient.high + quotient.low, n.value)
    return select(x < 0.0, 2.0 - tail, tail)


def expit(x: Value) -> Value:
    """1 / (1 + e) or e / (1 + e), with e = exp(-|x|), which cannot overflow."""
    e = exp(-abs(x))
    numerator, total = select(x < 0.0, e, 1.0), ordered_sum(x.like(1.0), e)
    reciprocal = 1.0 / total.high
    guess = numerator * reciprocal
    return fma(fma(-guess, total.low, fma(-guess, total.high, numerator)), reciprocal, guess)


def logit(x: Value) -> Value:
    """log(x / (1 - x)). The odds are in two floats, since they are close to 1 around x = 1/2."""
    return log_of_pair(divide_pairs(Pair(x, x.like(0.0)), ordered_sum(x.like(1.0), -x)))
