"""A ufunc's `reduce`, `accumulate` and `outer`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfold.frontend.numpy.elementwise.ufuncs import UFUNCS, call_ufunc
from tenfold.frontend.numpy.operands import as_array, as_operand, result_layout, supported, term_in
from tenfold.frontend.numpy.reductions.framework import (
    Reduction,
    as_out,
    broadcast_to_out,
    combiner_for,
    deliver,
    identity,
    log_sum_exp,
    widened,
)
from tenfold.frontend.numpy.reductions.ordered_products import running_complex_product
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.signatures import NO_VALUE
from tenfold.frontend.numpy.sizing import as_axes
from tenfold.frontend.numpy_versions import ACCUMULATE_BROADCASTS_TO_OUT
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.shapes import require_elements
from tenfold.frontend.tracer.ir.terms import Term, select
from tenfold.frontend.tracer.reductions import scan

_COMBINERS: dict[np.ufunc, str] = {
    **{np.add: "add", np.multiply: "multiply"},
    **{np.minimum: "minimum", np.maximum: "maximum", np.fmin: "minimum", np.fmax: "maximum"},
    **{np.bitwise_and: "bitwise_and", np.bitwise_or: "bitwise_or", np.bitwise_xor: "bitwise_xor"},
    **{np.logical_and: "bitwise_and", np.logical_or: "bitwise_or", np.logical_xor: "bitwise_xor"},
}


def _loop_dtype(ufunc: np.ufunc, array: TracedArray, dtype: Any, out: Any) -> np.dtype:
    target = as_out(out)
    given = (None if target is None else target.dtype, array.dtype, None)
    signature = (None if dtype is None else np.dtype(dtype), None, None)
    loop = ufunc.resolve_dtypes(given, signature=signature, casting="unsafe", reduction=True)
    return supported(loop[0])


def _combined(ufunc: np.ufunc, term: Term, combine: Callable[[str, Term], Term]) -> Term:
    """`combine` reduces or scans by one of the dialect's combiners."""
    name = combiner_for(_COMBINERS[ufunc], term.dtype)
    if ufunc not in (np.fmin, np.fmax) or term.kind not in "fc":
        return combine(name, term)
    is_number = term == term
    extreme = combine(name, select(is_number, term, identity(name, term.dtype)))
    return select(combine("bitwise_or", is_number), extreme, np.nan)


def reduce_by(
    ufunc: np.ufunc,
    /,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Any:
    reduction = Reduction(array, axis, keepdims, where)
    loop = _loop_dtype(ufunc, reduction.array, dtype, out)
    if initial is None or (initial is NO_VALUE and ufunc.identity is None):
        operation = f"reduction operation {ufunc.__name__}"
        if where is not True:
            raise ValueError(f"{operation} has no identity, so `where` needs `initial`")
        require_elements(reduction.length, f"zero-size array to {operation} which has no identity")

    start = None if initial is None or initial is NO_VALUE else term_in(as_operand(initial), loop)
    if start is not None and start.shape:
        raise ValueError("`initial` must be a scalar")
    term = reduction.array.term.astype(loop)
    if ufunc is np.multiply and term.kind in "fc" and start is not None:
        product = reduction.combine("multiply", widened(term), widened(start))
        return reduction.result(product.astype(loop), out)
    if ufunc is np.logaddexp:
        total = log_sum_exp(reduction, widened(term))
    else:
        is_arithmetic = ufunc in (np.add, np.multiply)
        total = _combined(ufunc, widened(term) if is_arithmetic else term, reduction.combine)
    if start is not None:
        first = TracedArray.of(start.astype(total.dtype))
        total = call_ufunc(ufunc, first, TracedArray.of(total)).term
    return reduction.result(total.astype(loop), out)


def accumulate_by(
    ufunc: np.ufunc, /, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    source = as_array(array)
    if not source.ndim:
        raise TypeError("cannot accumulate on a scalar")
    axes = as_axes(axis, source.ndim)
    if len(axes) != 1:
        raise ValueError("accumulate does not allow multiple axes")
    loop = _loop_dtype(ufunc, source, dtype, out)
    if ufunc is np.multiply and loop.kind == "c":
        factors = source if source.dtype == loop else TracedArray.of(source.term.astype(loop))
        running = running_complex_product(factors, axes[0])
    else:
        running = _combined(ufunc, source.term.astype(loop), partial(scan, axis=axes[0]))
    if ACCUMULATE_BROADCASTS_TO_OUT:
        running = broadcast_to_out(out, running, set(range(source.ndim)) - set(axes))
    return deliver(running, out, result_layout([source], source.shape).order)


def outer_by(ufunc: np.ufunc, a: Any, b: Any, /, **options: Any) -> Any:
    left, right = as_array(a), as_array(b)
    return call_ufunc(ufunc, left[(..., *(None,) * right.ndim)], right, **options)


for _ufunc in (*_COMBINERS, np.logaddexp):
    implements(_ufunc.reduce)(partial(reduce_by, _ufunc))
for _ufunc in _COMBINERS:
    implements(_ufunc.accumulate)(partial(accumulate_by, _ufunc))
for _ufunc in UFUNCS.values():
    if _ufunc.nin == 2:
        implements(_ufunc.outer)(partial(outer_by, _ufunc))
