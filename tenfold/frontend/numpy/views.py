"""Functions that give a view. NumPy works each one out, on an array with no elements behind it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.frontend.constants import map_leaves
from tenfold.frontend.numpy.creation import astype
from tenfold.frontend.numpy.operands import as_array
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.traced import Method, Property, Traced, TracedArray

# Far enough from both ends of the address space for any offset.
_ORIGIN = 1 << 62


def phantom_of(array: TracedArray) -> np.ndarray:
    """The array's layout on items of no size, so nothing is ever read, and strides count items."""
    return array.layout.phantom(_ORIGIN, "|V0")


def view_from(array: TracedArray, phantom: np.ndarray) -> TracedArray:
    offset = phantom.ctypes.data - _ORIGIN if phantom.size else 0
    layout = Layout(phantom.shape, phantom.strides, offset)
    return array.with_layout(layout, writeable=phantom.flags.writeable)


def plain(value: Any, purpose: str) -> Any:
    """Axes, shapes and bounds as Python and NumPy values."""
    from tenfold.frontend.dispatch import concrete

    return map_leaves(lambda v: concrete(v, purpose) if isinstance(v, Traced) else v, value)


def view_by(function: Callable[..., Any], a: Any, /, *args: Any, **kwargs: Any) -> Any:
    array = as_array(a)
    args, kwargs = plain((args, kwargs), "using it as an axis, a shape or a position")
    views = function(phantom_of(array), *args, **kwargs)
    return map_leaves(partial(view_from, array), views)


for _function in (
    *(np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose),
    *(np.squeeze, np.expand_dims, np.broadcast_to),
    *(Method("transpose"), Method("swapaxes"), Method("squeeze"), Property("T"), Property("mT")),
):
    implements(_function)(partial(view_by, _function))


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> TracedArray:
    array, shape = as_array(a), plain(shape, "using it as a shape")
    if order == "A":
        order = "F" if array.is_contiguous("F") and not array.is_contiguous("C") else "C"
    reshaped = partial(np.reshape, shape=shape, order=order, copy=False)
    shape = reshaped(np.broadcast_to(False, array.shape)).shape
    if not copy:
        try:
            return view_by(reshaped, array)
        except ValueError:
            if copy is False:
                raise
    return view_by(reshaped, astype(array, array.dtype, order))


@implements(Method("reshape"))
def reshape_method(a: TracedArray, *shape: Any, **options: Any) -> TracedArray:
    return reshape(a, shape[0] if len(shape) == 1 else shape, **options)
