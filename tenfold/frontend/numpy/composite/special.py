"""Special functions that are no ufuncs: `sinc`, `i0`, and SciPy's `logsumexp` and softmaxes.

Their values need special cases, at zeros and ties, which derivatives must go around.
"""

import math
import sys
from typing import Any

import numpy as np

from tenfold.frontend.numpy.operands import as_array, as_operand, result_layout, result_type
from tenfold.frontend.numpy.reductions import framework
from tenfold.frontend.numpy.registry import FINDERS, Implementation, implements
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.terms import ComplexTerm, Term, apply, select, with_slope_of
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import dispatch
from tenfold.runtime.dtypes import kind_of

# Enough for float64 below an angle of 1.
_SINC_TERMS = 11


@implements(np.sinc)
def sinc(x: Any) -> Any:
    angle = np.pi * dispatch(np.asarray, x)
    tiny = np.finfo(angle.dtype).eps if angle.dtype.kind == "f" else 1e-20
    nonzero = np.where(angle, angle, tiny)
    result: Any = np.sin(nonzero) / nonzero
    if not current().open_gradients:
        return result
    term = with_slope_of(result.term, lambda: _smooth_sinc(framework.widened(angle.term)))
    return TracedArray.of(term, result.layout, is_scalar=not term.shape)


def _smooth_sinc(angle: Term) -> Term:
    """Near zero the derivatives of the quotient cancel, so there it is the Taylor series."""
    square, series = angle * angle, angle.like(0)
    for n in reversed(range(_SINC_TERMS)):
        series = series * square + (-1) ** n / math.factorial(2 * n + 1)
    return select(abs(angle) < 1, series, apply("sin", angle) / angle)


@implements(np.i0)
def i0(x: Any) -> Any:
    x = as_array(x)
    if x.dtype.kind == "c":
        raise TypeError("i0 not supported for complex values")
    term = apply("i0", x.term if x.dtype.kind == "f" else x.term.astype(np.float64))
    return TracedArray.of(term, result_layout([x], x.shape))


def _finite_or_zero(x: Term) -> Term:
    return select(abs(x) < np.inf, x, 0)


def _weighted(reduction: framework.Reduction, a: Term, b: Term) -> tuple[Term, Term]:
    """The logarithm of the size of `sum(b * exp(a))`, and its sign. A zero weight hides any `a`."""
    real = a.real if isinstance(a, ComplexTerm) else a
    top = framework.held_constant(reduction.combine("maximum", select(b == 0, -np.inf, real)))
    shift = _finite_or_zero(top)
    shares = apply("exp", a - reduction.spread(shift).astype(a.dtype))
    terms = select((b != 0) | (abs(shares) < np.inf), b * shares, 0)
    is_top = real == reduction.spread(top)
    lead, rest = (reduction.combine("add", select(m, terms, 0)) for m in (is_top, ~is_top))
    total = lead + rest
    size = abs(total)
    logarithm = apply("log", size)
    if not isinstance(total, ComplexTerm):
        is_led = (abs(rest) < abs(lead)) & (size < np.inf)
        exact = select(is_led, apply("log", abs(lead)) + apply("log1p", rest / lead), logarithm)
        # The sum's own slope, since a sum of zero must not hide that of its terms.
        logarithm = with_slope_of(exact, lambda: apply("log", select(total < 0, -total, total)))
    return logarithm + shift, total


def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False
) -> Any:
    operands = [as_operand(x) for x in ((a,) if b is None else (a, b))]
    dtype = result_type(*operands)
    dtype = dtype if kind_of(dtype) in "fc" else np.dtype(float)
    arrays: Any = np.broadcast_arrays(*(np.atleast_1d(as_array(x)) for x in operands))
    reduction = framework.Reduction(arrays[0], axis, keepdims)
    terms = [array.term.astype(dtype).astype(framework.accumulator(dtype)) for array in arrays]
    if 0 in reduction.shape:
        size = reduction.combine("add", terms[0]) - np.inf
        total = size
    elif b is None and dtype.kind != "c":
        size = framework.log_sum_exp(reduction, terms[0])
        total = select(size == size, (size > -np.inf).astype(size.dtype), np.nan)
    else:
        size, total = _weighted(reduction, terms[0], terms[0].like(1) if b is None else terms[1])
        if not return_sign and isinstance(total, ComplexTerm):
            size = ComplexTerm(size, apply("arctan2", total.imag, total.real))
        elif not return_sign:
            size = select(total < 0, np.nan, size)
    result = reduction.result(size if dtype.kind == "c" else size.astype(dtype))
    return (result, np.sign(reduction.result(total)).astype(dtype)) if return_sign else result


def _top(x: Any, axis: Any) -> Any:
    top = np.max(x, axis=axis, keepdims=True)
    return TracedArray.of(framework.held_constant(top.term), top.layout)


def softmax(x: Any, axis: Any = None) -> Any:
    x = as_array(x)
    shares = np.exp(x - _top(x, axis))
    return shares / np.sum(shares, axis=axis, keepdims=True)


def log_softmax(x: Any, axis: Any = None) -> Any:
    x = as_array(x)
    top = _top(x, axis)
    shifted = x - np.where(np.isfinite(top), top, top.dtype.type(0))
    return shifted - np.log(np.sum(np.exp(shifted), axis=axis, keepdims=True))


SCIPY_FORMULAS: tuple[Implementation, ...] = (logsumexp, softmax, log_softmax)


def from_scipy(function: object) -> Implementation | None:
    """SciPy is never imported here: whoever calls it has done that."""
    members = vars(sys.modules["scipy.special"]) if "scipy.special" in sys.modules else {}
    return next((f for f in SCIPY_FORMULAS if members.get(f.__name__, f) is function), None)


FINDERS.append(from_scipy)
