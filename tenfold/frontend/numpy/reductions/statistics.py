"""Means, variances and covariances, and the trapezoidal rule."""

import operator
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tenfold.dialect.sizes import Dim
from tenfold.dialect.types import part_dtype
from tenfold.frontend.numpy import errstate
from tenfold.frontend.numpy.elementwise.formulas import length_from
from tenfold.frontend.numpy.operands import as_array, as_operand, result_type, supported, term_in
from tenfold.frontend.numpy.reductions.framework import Reduction, accumulator, as_out, widened
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.sizing import as_numbers
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.constants import raising
from tenfold.frontend.tracer.ir.terms import Term, check, require_equal, select
from tenfold.frontend.tracer.scalar_kinds import FLOAT
from tenfold.frontend.tracer.values import Method, concrete_leaves, dispatch
from tenfold.runtime.dtypes import kind_of
from tenfold.runtime.errstate import raising_only


def squared_magnitude(x: Any) -> Term:
    """`abs(x) ** 2`, in the dtype in which to add it up."""
    parts = (x.real, x.imag) if x.dtype.kind == "c" else (x,)
    first, *others = (term * term for term in (widened(as_array(part).term) for part in parts))
    return sum(others, first)


def check_squares(name: str, x: Any) -> None:
    """Check for the floating-point errors of `squared_magnitude`, as NumPy's `name` has them."""
    if raising():
        for part in (x.real, x.imag) if x.dtype.kind == "c" else (x,):
            term = as_array(part).term
            errstate.report(name, errstate.of_ufunc("square", [term], term * term))


def _prepare(
    a: Any, axis: Any, dtype: Any, out: Any, keepdims: Any, where: Any, skips_nans: bool
) -> tuple[Reduction, np.dtype]:
    """The reduction, and the dtype of its mean."""
    reduction, target = Reduction(a, axis, keepdims, where), as_out(out)
    is_inexact = kind_of(reduction.dtype) in "fc"
    if dtype is None:
        dtype = reduction.dtype if is_inexact else FLOAT
        if target is not None and np.can_cast(dtype, target.dtype):
            dtype = target.dtype
    if skips_nans and is_inexact:
        if any(kind_of(d) not in "fc" for d in (np.dtype(dtype), getattr(target, "dtype", FLOAT))):
            raise TypeError("If a is inexact, then dtype and out must be inexact")
        reduction.skip_nans()
    return reduction, supported(dtype)


def _divisor_dtype(total: Term) -> np.dtype:
    return part_dtype(total.dtype) if total.kind in "fc" else FLOAT


def _divided(total: Term, count: Term, is_scalar: bool, skips_nans: bool) -> Term:
    """`is_scalar` if NumPy divides scalars. Its nan-functions may divide by zero in silence."""
    dtype = np.result_type(total.dtype, count.dtype)
    operands = total.astype(dtype), count.astype(dtype)
    quotient, name = operator.truediv(*operands), "scalar divide" if is_scalar else "divide"
    with errstate.suppressed("divide", "invalid") if skips_nans else nullcontext():
        errstate.report(name, errstate.of_ufunc(name, operands, quotient))
    return quotient.astype(total.dtype)


def _mean_of(reduction: Reduction, dtype: np.dtype, keeps_axes: bool, skips_nans: bool) -> Term:
    total = reduction.combine("add", term := widened(reduction.array.term.astype(dtype)))
    reduction.check("add", term, total)
    count = reduction.count(_divisor_dtype(total))
    return _divided(total, count, not (keeps_axes or total.shape), skips_nans)


def _mean(
    skips_nans: bool,
    /,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> TracedArray:
    reduction, dtype = _prepare(a, axis, dtype, out, keepdims, where, skips_nans)
    skips_nans = skips_nans and kind_of(reduction.dtype) in "fc"
    mean = _mean_of(reduction, dtype, bool(keepdims) or out is not None, skips_nans)
    return reduction.result(mean.astype(dtype), out)


def _variance(
    skips_nans: bool,
    takes_root: bool,
    /,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    if correction is not None:
        if ddof != 0:
            raise ValueError("ddof and correction can't be provided simultaneously.")
        ddof = correction
    reduction, mean_dtype = _prepare(a, axis, dtype, out, keepdims, where, skips_nans)
    if kind_of(mean_dtype) not in "fc" or (dtype is not None and mean_dtype.kind == "c"):
        return NotImplemented
    skips_nans = skips_nans and kind_of(reduction.dtype) in "fc"

    # The mean comes off first: the mean of the squares less the square of the mean cancels.
    if mean is None:
        center: Any = _mean_of(reduction, mean_dtype, True, skips_nans)
        center = TracedArray.of(reduction.spread(center))
    else:
        center = as_operand(mean)
        if dtype is None and not skips_nans and kind_of(reduction.dtype) in "fc":
            mean_dtype = np.result_type(mean_dtype, result_type(reduction.array, center))
    dtype = part_dtype(mean_dtype)
    with reduction.checking() if skips_nans else nullcontext():
        deviations = np.subtract(reduction.array, center)
        check_squares("multiply" if skips_nans else "square", deviations)
    squares = squared_magnitude(deviations).astype(accumulator(dtype))
    total = reduction.combine("add", squares)
    reduction.check("add", squares, total)

    freedom = reduction.count(total.dtype)
    if type(ddof) is not int or ddof:
        freedom -= term_in(as_operand(ddof), total.dtype)
        freedom = select(freedom > 0, freedom, np.nan if skips_nans else 0)
    result = _divided(total, freedom, not (keepdims or total.shape) and out is None, skips_nans)
    if takes_root:
        result = length_from(result, lambda: reduction.combine("add", abs(deviations.term)))
    return reduction.result(result.astype(dtype), out)


implements(np.mean, Method("mean"))(partial(_mean, False))
implements(np.var, Method("var"))(partial(_variance, False, False))
implements(np.std, Method("std"))(partial(_variance, False, True))
implements(np.nanmean)(partial(_mean, True))
implements(np.nanvar)(partial(_variance, True, False))
implements(np.nanstd)(partial(_variance, True, True))


def _require(condition: Any, error: type[Exception], message: str) -> None:
    check(as_array(condition).term, error, message)


def _aligned_weights(weights: Any, array: TracedArray, axis: Any) -> Any:
    """Weights for some axes of the array, made to broadcast against it."""
    message = "Shape of weights must be consistent with shape of a along specified axis."
    if require_equal(
        weights.shape, array.shape, message, TypeError if axis is None else ValueError
    ):
        return weights
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    if not require_equal(weights.shape, tuple(array.shape[along] for along in axis), message):
        raise ValueError(message)
    padded = weights[(..., *(None,) * (array.ndim - len(axis)))]
    return np.moveaxis(padded, range(len(axis)), axis)


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    array: Any = as_array(a)
    if axis is not None:
        axis = normalize_axis_tuple(concrete_leaves(axis, "using it as an axis"), array.ndim)
    if weights is None:
        result = _mean(False, array, axis, keepdims=keepdims)
        scale: Any = dispatch(result.dtype.type, np.size(array) / np.size(result))
    else:
        weights = _aligned_weights(as_array(weights), array, axis)
        least = [] if kind_of(array.dtype) in "fc" else [FLOAT]
        dtype = np.result_type(array.dtype, weights.dtype, *least)
        scale = np.sum(weights, axis, dtype, keepdims=keepdims)
        _require(scale != 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
        result = np.multiply(array, weights, dtype=dtype).sum(axis, keepdims=keepdims) / scale
    if not returned:
        return result
    if scale.shape != result.shape:
        scale = TracedArray.of(as_array(scale).term.broadcast(result.shape))
    return result, scale


def _variables(data: Any, dtype: np.dtype, rowvar: Any) -> Any:
    """A row for each variable."""
    if data.ndim > 2:
        raise ValueError("the data has more than 2 dimensions")
    table = np.atleast_2d(data.astype(dtype, copy=False))
    return table if rowvar else table.T


def _observation_weights(name: str, given: Any, count: Dim) -> Any:
    weights: Any = as_array(given).astype(float)
    if name == "fweights":
        _require(weights == np.rint(weights), TypeError, "fweights must be integer")
    message = f"{name} must have one element for each observation"
    if not require_equal(weights.shape, (count,), message, RuntimeError):
        raise RuntimeError(message)
    _require(~(weights < 0), ValueError, f"{name} cannot be negative")
    return weights


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    if ddof is not None and ddof != int(ddof):
        raise ValueError("ddof must be integer")
    ddof = int(not bias if ddof is None else ddof)
    first, *others = (as_array(data) for data in (m, y) if data is not None)
    if dtype is None:
        dtype = np.result_type(first.dtype, *(other.dtype for other in others), FLOAT)
    table = _variables(first, dtype, rowvar or first.ndim == 1)
    if table.shape[0] == 0:
        return np.empty_like(table, float, shape=(0, 0))
    for other in others:
        is_row = other.ndim < 2 or (not rowvar and len(other) == 1)
        table = np.concatenate([table, _variables(other, dtype, rowvar or is_row)])

    given = {"fweights": fweights, "aweights": aweights}
    count = table.shape[1]
    factors = {k: _observation_weights(k, w, count) for k, w in given.items() if w is not None}
    weights, freedom = None, dispatch(np.float64, as_numbers(count - ddof))
    if factors:
        weights = factors.get("fweights", 1) * factors.get("aweights", 1)
        total = weights.sum()
        freedom = total - ddof * (weights * factors.get("aweights", 1)).sum() / total
    centered = (table - average(table, 1, weights, keepdims=True)).astype(dtype)
    products = np.dot(centered, (centered if weights is None else centered * weights).T.conj())
    with raising_only(raising()):  # on a constant this runs now, and must not warn
        scale = np.divide(1, np.maximum(freedom, 0.0))
    return (products * scale).astype(products.dtype).squeeze()


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviations = np.sqrt(np.diagonal(covariance).real)
    result = covariance / deviations[:, None] / deviations
    if result.dtype.kind == "c":
        return np.clip(result.real, -1, 1) + 1j * np.clip(result.imag, -1, 1)
    return np.clip(result, -1, 1)  # rounding can overshoot


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    heights: Any = as_array(y)
    (axis,) = normalize_axis_tuple(concrete_leaves(axis, "using it as an axis"), heights.ndim)
    if x is not None:
        points: Any = as_array(x)
        if points.ndim == 1:
            dx = np.diff(points)[(..., *(None,) * (heights.ndim - 1 - axis))]
        else:
            dx = np.diff(points, axis=axis - heights.ndim)
    before = (slice(None),) * axis
    sums = heights[(*before, slice(1, None))] + heights[(*before, slice(-1))]
    return (dx * sums / 2.0).sum(axis)
