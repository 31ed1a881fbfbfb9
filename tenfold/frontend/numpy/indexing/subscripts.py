"""`array[key]`, read and written."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tenfold.dialect.types import BOOL
from tenfold.frontend.numpy.indexing.index_arrays import Places
from tenfold.frontend.numpy.indexing.keys import Key
from tenfold.frontend.numpy.indexing.selections import Selection, read_masked, write_masked
from tenfold.frontend.numpy.operands import (
    as_array,
    as_operand,
    as_target,
    fitted,
    supported,
    term_in,
)
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.shapes.joining import join_items
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.terms import Term, apply, check, select
from tenfold.frontend.tracer.values import Method, TracedFloat, TracedInt
from tenfold.pytree import map_leaves


@implements(operator.getitem)
def getitem(array: Any, given: Any) -> Any:
    if array is np.r_ or array is np.c_:
        return join_items(array, given)
    if not isinstance(array, TracedArray | np.ndarray):
        return NotImplemented
    key = Key(as_array(array), given)
    view = key.view
    if key.mask is not None:
        return read_masked(key)
    is_element = view.ndim == len(key.indices) and not key.has_ellipsis
    if not key.indices:
        return TracedArray.of(view.term, is_scalar=True) if is_element else view
    if key.has_index_arrays or is_element:
        elements = Places(key).read()
        return elements[...] if key.has_ellipsis and not elements.ndim else elements
    return getitem(array, map_leaves(_as_place, given))


def _as_place(part: Any) -> Any:
    """A NumPy integer as Python's, so that it gives a view, as in `x[np.argmax(y)]`."""
    if not (isinstance(part, TracedArray) and part.is_scalar):
        return part
    return TracedInt(part.term.astype(np.int64))


@implements(operator.setitem)
def setitem(array: Any, given: Any, value: Any) -> None:
    if isinstance(array, np.generic):
        raise TypeError(f"'{array.dtype}' object does not support item assignment")
    if isinstance(array, TracedArray):
        array.require_writeable()
    key = Key(as_target(array), given)
    view = key.view
    is_alias = isinstance(value, TracedArray) and value.storage is view.storage
    if key.mask is not None:
        write_masked(key, value)
    elif type(value) is Selection:
        setitem(array, given, value.compacted())
    elif getattr(given, "dtype", None) == BOOL and given.size != 0 and not np.ndim(value):
        # A constant mask: a select fuses with its neighbours, and a scatter does not.
        where = as_array(given)[(..., *[None] * (array.ndim - given.ndim))]
        array.assign(select(where.term, fitted(value, (), supported(array.dtype)), array.term))
    elif key.indices:
        places = Places(key)
        places.write(fitted(value, places.shape, supported(view.dtype)))
    elif not (is_alias and value.layout == view.layout):  # as it is after `a[i] += b`
        assign(view, value)


def _check_fits(scalar: Term, dtype: np.dtype) -> None:
    """An array is cast as it is stored, but a lone number that does not fit is an error."""
    if scalar.kind == "f":
        check(scalar == scalar, ValueError, "cannot convert float NaN to integer")
        whole, limits = apply("trunc", scalar.astype(np.float64)), np.iinfo(dtype)
        fits = (whole >= float(limits.min)) & (whole < float(limits.max + 1))
    elif scalar.kind in "iu" and not np.can_cast(scalar.dtype, dtype):
        stored = scalar.astype(dtype)
        fits = (stored.astype(scalar.dtype) == scalar) & ((stored < 0) == (scalar < 0))
    else:
        return
    check(fits, OverflowError, f"the value is out of bounds for {dtype}")


def assign(target: TracedArray, value: Any) -> None:
    is_numpy_scalar = isinstance(value, TracedArray) and value.is_scalar
    kind = target.dtype.kind
    if (is_numpy_scalar and kind == "i") or (type(value) is TracedFloat and kind in "iu"):
        _check_fits(value.term, supported(target.dtype))
    target.assign(fitted(value, target.shape, supported(target.dtype)))


@implements(Method("fill"))
def fill(array: TracedArray, value: Any) -> None:
    assign(array[...] if array.is_scalar else array, value)  # a scalar fills a copy of itself


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target, source = as_target(dst), as_operand(src)
    dtype = source.dtype if isinstance(source, TracedArray) else np.result_type(target, source)
    if not np.can_cast(dtype, target.dtype, casting):
        raise TypeError(f"Cannot cast array data from {dtype!r} to {target.dtype!r} ({casting})")
    if where is not True:
        converted = TracedArray.of(term_in(source, supported(target.dtype)))
        source = np.where(where, converted, target)  # type: ignore[assignment]
    target.assign(fitted(source, target.shape, supported(target.dtype)))
