"""The indices where a mask is true, and `bincount`. Their lengths are run-time extents."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from xdsl.ir import SSAValue

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim
from tenfold.dialect.tensor.library import Array, NonzeroOp
from tenfold.dialect.types import BOOL, INT64
from tenfold.frontend.numpy.operands import as_array
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.shapes.views import ravel, reshape, view_by
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.bounds import is_at_most
from tenfold.frontend.tracer.ir.shapes import larger
from tenfold.frontend.tracer.ir.terms import (
    Term,
    apply,
    check,
    constant,
    require_equal,
    size_of,
    size_up_to,
    term_of,
)
from tenfold.frontend.tracer.reductions import reduce
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import Method, Traced, dispatch


def count_of(mask: TracedArray) -> Dim:
    """How many elements are true, as a `Size`."""
    if mask.size == 0:
        return 0
    # Twice as many int32 as int64 fit in a vector.
    dtype = np.int32 if is_at_most(mask.size, 2**31 - 1) else INT64
    total = reduce("add", mask.term.astype(BOOL).astype(dtype), range(mask.ndim))
    return size_up_to(total.scalar().astype(INT64), mask.size)


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> TracedArray:
    """The indices of the true elements. One mask is only searched once."""
    mask, found = as_array(a), list[TracedArray]()

    def search() -> SSAValue:
        found.append(_search(mask))
        return found[0].term.value

    indices = current().scope.once((flatnonzero, mask.term.astype(BOOL).value), search)
    return found[0] if found else TracedArray.of(Term(indices))


def _search(mask: TracedArray) -> TracedArray:
    indices = TracedArray.empty(INT64, Layout.dense((count_of(mask),)))
    flat = reshape(mask if mask.dtype == BOOL else TracedArray.of(mask.term.astype(BOOL)), -1)
    if flat.layout.strides != (1,):
        flat = TracedArray.of(flat.term)
    dense = (Array.of(a.readable(), replace(a.layout, strides=(1,))) for a in (flat, indices))
    current().builder.insert(NonzeroOp.of(*dense))
    return indices


@implements(np.nonzero, Method("nonzero"))
def nonzero(a: Any) -> tuple[TracedArray, ...]:
    if not (mask := as_array(a)).ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    rest, indices = flatnonzero(mask).term, []
    for extent in map(term_of, mask.shape[:0:-1]):
        outer = rest // extent
        indices.append(rest - outer * extent)
        rest = outer
    return tuple(map(TracedArray.of, [rest, *indices[::-1]]))


@implements(np.argwhere)
def argwhere(a: Any) -> Any:
    if not (array := as_array(a)).ndim:
        return argwhere(array[None])[:, :0]
    return np.stack(nonzero(array), 1)


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    if (mask := as_array(condition)).ndim != 1:
        raise ValueError("condition must be a 1-d array")
    array = ravel(a) if axis is None else view_by(np.atleast_1d, a)
    axis = normalize_axis_index(0 if axis is None else axis, array.ndim)
    return dispatch(np.take, array, dispatch(np.flatnonzero, mask), axis, out)


@implements(Method("compress"))
def compress_method(a: TracedArray, condition: Any, *args: Any, **kwargs: Any) -> Any:
    return compress(condition, a, *args, **kwargs)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return compress(ravel(condition), arr)


# `np.bincount`: a maximum for the length, and a scatter that adds.


_MAX_LENGTH = 2**56


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    labels, amounts = as_array(x), None if weights is None else as_array(weights)
    # NumPy checks the ranks and the dtypes, and chooses the result's.
    samples = [
        None if a is None else np.zeros([int(n != 0) for n in a.layout.shape], a.dtype)
        for a in (labels, amounts)
    ]
    dtype = np.bincount(*samples).dtype  # type: ignore[arg-type]
    message = "The weights and list don't have the same length."
    if amounts is not None and not require_equal(
        labels.layout.shape, amounts.layout.shape, message
    ):
        raise ValueError(message)

    least = _least_length(minlength)
    indices = labels.term.astype(INT64)
    lowest, highest = (reduce(name, indices, [0]) for name in ("minimum", "maximum"))
    check(lowest >= 0, ValueError, "'list' argument must have no negative elements")
    check(highest < _MAX_LENGTH, ValueError, "array is too big")
    found = apply("maximum", highest + 1, 0).scalar()
    shape = (larger(size_up_to(found, _MAX_LENGTH), least),)
    counts = TracedArray.of(constant(0, dtype), Layout.dense(shape))
    counts.scatter([indices], constant(1, dtype) if amounts is None else amounts.term, "add")
    return counts


def _least_length(minlength: Any) -> Dim:
    message = "'minlength' must not be negative"
    if isinstance(minlength, Traced) and not minlength.has_value:
        if (array := as_array(minlength)).ndim or array.dtype.kind not in "iu":
            raise TypeError("'minlength' must be an integer")
        check(array.term.astype(INT64) >= 0, ValueError, message)
        return size_of(array.term)
    if (number := operator.index(minlength)) < 0:
        raise ValueError(message)
    return number
