"""Functions that give a view. NumPy works each one out, on an array with no elements behind it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import is_static
from tenfold.dialect.types import Shape
from tenfold.frontend.leaves import map_leaves
from tenfold.frontend.numpy.creation import astype
from tenfold.frontend.numpy.operands import as_array, as_operand, layout_like, shape_of, term_in
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.terms import Term
from tenfold.frontend.traced import Method, Property, Traced, TracedArray
from tenfold.frontend.view_functions import VIEW_FUNCTIONS, VIEW_METHODS

# Far enough from both ends of the address space for any offset.
_ORIGIN = 1 << 62


def phantom_of(array: TracedArray) -> np.ndarray:
    """The array's layout on items of no size, so nothing is ever read, and strides count items."""
    return Layout(array.shape, array.layout.strides).phantom(_ORIGIN, "|V0")


def view_from(array: TracedArray, phantom: np.ndarray) -> TracedArray:
    offset = array.layout.offset + (phantom.ctypes.data - _ORIGIN) if phantom.size else 0
    layout = Layout(phantom.shape, phantom.strides, offset)
    return array.with_layout(layout, writeable=phantom.flags.writeable)


def plain(value: Any, purpose: str) -> Any:
    """Axes, shapes and bounds as Python and NumPy values."""
    from tenfold.frontend.dispatch import concrete

    return map_leaves(lambda v: concrete(v, purpose) if isinstance(v, Traced) else v, value)


def view_by(function: Callable[..., Any], a: Any, /, *args: Any, **kwargs: Any) -> Any:
    array = as_array(a)
    args, kwargs = plain((args, kwargs), "using it as an axis, a shape or a position")
    phantom = phantom_of(array)
    views = function(phantom, *args, **kwargs)
    if views is phantom and (not array.is_scalar or function is not np.broadcast_to):
        return array
    return map_leaves(partial(view_from, array), views)


def _view_as_called(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not args:
        args = (kwargs.pop(next(iter(inspect.signature(function).parameters))),)
    view = view_by(function, *args, **kwargs)
    return view if function is np.broadcast_to else _like_scalar(args[0], view)


def _like_scalar(source: Any, view: Any) -> Any:
    """A NumPy scalar that gains no axes stays a scalar."""
    return source if isinstance(source, np.generic) and not view.ndim else view


_VIEW_MEMBERS: list[Callable[..., Any]] = [*map(Method, VIEW_METHODS), *map(Property, ("T", "mT"))]
for _function in (*VIEW_FUNCTIONS, *_VIEW_MEMBERS):
    implements(_function)(partial(_view_as_called, _function))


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
def reshape_method(a: TracedArray, *shape: Any, **options: Any) -> Any:
    return _like_scalar(a, reshape(a, shape[0] if len(shape) == 1 else shape, **options))


@implements(np.ravel, Method("ravel"))
def ravel(a: Any, order: str | None = "C") -> TracedArray:
    return _flattened(as_array(a), order, copy=False)


@implements(Method("flatten"))
def flatten(a: TracedArray, order: str | None = "C") -> TracedArray:
    return _flattened(a, order, copy=True)


def _flattened(array: TracedArray, order: str | None, *, copy: bool) -> TracedArray:
    """Unlike `reshape(-1)`, always contiguous."""
    in_order = view_by(np.transpose, array, layout_like(array, order or "C").order)
    return reshape(astype(in_order, array.dtype, "C", copy=copy), array.size)


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    array = as_array(m)
    return view_by(np.flip, array, axis) if array.ndim or axis is not None else array[()]


@implements(np.unstack)
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Any, ...]:
    if not as_array(x).ndim:
        raise ValueError("Input array must be at least 1-d.")
    return tuple(view_by(np.moveaxis, x, axis, 0))


def _each_by(function: Callable[..., Any], *arrays: Any) -> Any:
    views = tuple(view_by(function, array) for array in arrays)
    return views[0] if len(views) == 1 else views


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    implements(_function)(partial(_each_by, _function))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[TracedArray, ...]:
    arrays = [view_by(np.asarray, arg) for arg in args]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return tuple(a if a.shape == shape else view_by(np.broadcast_to, a, shape) for a in arrays)


def fitted(value: Any, shape: Shape, dtype: np.dtype) -> Term:
    """The term that assigning `value` to an array of this shape and dtype stores."""
    operand = as_operand(value)
    given = shape_of(operand)
    extra = len(given) - len(shape)
    if extra > 0 and set(given[:extra]) == {1}:
        operand = reshape(operand, given[extra:])
    aligned = zip(reversed(shape_of(operand)), reversed(shape), strict=False)
    if len(shape_of(operand)) > len(shape) or any(
        is_static((n, m)) and n not in (1, m) for n, m in aligned
    ):
        raise ValueError(f"could not broadcast input array from shape {given} into shape {shape}")
    return term_in(operand, dtype)


def along(array: Any, axis: int, key: Any) -> Any:
    """`array[:, :, key]`, with `axis` colons."""
    return array[(*[slice(None)] * axis, key)]
