"""Functions that give a view. NumPy works each one out, on an array with no elements behind it."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import as_static
from tenfold.dialect.types import Shape
from tenfold.frontend.numpy.operands import as_array, layout_like, supported
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.shapes import strided, view_rules
from tenfold.frontend.numpy.shapes.creation import astype
from tenfold.frontend.numpy.sizing import as_sizes, is_run_time
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.terms import check, common_shape
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import Method, Property, TracedBool, concrete_leaves
from tenfold.pytree import map_leaves
from tenfold.runtime.arrays.view_functions import VIEW_FUNCTIONS, VIEW_METHODS

# Far enough from both ends of the address space for any offset.
_ORIGIN = 1 << 62


def phantom_of(array: TracedArray) -> np.ndarray:
    """The array's layout on items of no size, so nothing is ever read, and strides count items."""
    return Layout(array.shape, array.layout.strides).phantom(_ORIGIN, "|V0")


def view_from(array: TracedArray, phantom: np.ndarray) -> TracedArray:
    offset = array.layout.offset + (phantom.ctypes.data - _ORIGIN) if phantom.size else 0
    layout = Layout(phantom.shape, phantom.strides, offset)
    return array.with_layout(layout, writeable=phantom.flags.writeable)


def view_by(function: Callable[..., Any], a: Any, /, *args: Any, **kwargs: Any) -> Any:
    array = as_array(a)
    if function in view_rules.VIEW_RULES and (
        not array.layout.is_rigid or is_run_time((args, kwargs))
    ):
        return view_rules.VIEW_RULES[function](array, *args, **kwargs)
    args, kwargs = concrete_leaves((args, kwargs), "using it as an axis, a shape or a position")
    if not array.layout.is_rigid:
        return view_rules.with_axes_moved(array, lambda probe: function(probe, *args, **kwargs))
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
implements(as_strided, even_on_constants=True)(strided.as_strided)


@implements(np.reshape)
def reshape_as_called(a: Any, /, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Any:
    """A view exactly where NumPy gives one."""
    array = as_array(a)
    if array.ndim > 1:
        view_rules.note_order_shown()
    if order in ("A", "a"):
        return _in_any_order(array, lambda order: reshape_as_called(array, shape, order, copy=copy))
    if copy or (array.layout.is_rigid and not is_run_time(shape)):
        return reshape(array, shape, order, copy=copy)
    np.reshape(0, (), order)  # NumPy checks the order
    if order in ("F", "f"):
        flipped = view_by(np.transpose, array), as_sizes(shape)[::-1]
        return view_by(np.transpose, reshape_as_called(*flipped, copy=copy))
    shape = view_rules.resolved_shape(array.size, as_sizes(shape))
    if 0 in array.shape or view_rules.reshaped(array.layout, shape) is not None:
        return _in_shape(array, shape)
    view = partial(view_rules.reshaped_view, array.layout, shape)
    if copy is None:
        return view_rules.view_or_copy(
            array, view, lambda: _in_shape(astype(array, array.dtype, "C"), shape)
        )
    is_view, layout = view()
    check(is_view, ValueError, "Unable to avoid creating a copy while reshaping.")
    return array.with_layout(layout)


def _in_any_order(array: TracedArray, function: Callable[[str], Any]) -> Any:
    """Call it with what the order "A" stands for. An array in both orders reads alike in either."""
    is_c, is_f = array.is_contiguous("C"), array.is_contiguous("F")
    if is_c or is_f or array.layout.is_rigid or array.layout.order == tuple(range(array.ndim)):
        return function("F" if is_f and not is_c else "C")
    is_fortran = (
        view_rules.contiguous_view(array, "F")[0] & ~view_rules.contiguous_view(array, "C")[0]
    )
    return current().flow.when(TracedBool(is_fortran), lambda: function("F"), lambda: function("C"))


def reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> TracedArray:
    """For reading: at run-time extents it is a copy, unless NumPy is sure to give a view."""
    array = as_array(a)
    if order == "A":
        order = "F" if array.is_contiguous("F") and not array.is_contiguous("C") else "C"
    if not array.layout.is_rigid or is_run_time(shape):
        return _reshape_at_run_time(array, as_sizes(shape), order, copy)
    shape = concrete_leaves(shape, "using it as a shape")
    as_view = partial(np.reshape, shape=shape, order=order, copy=False)
    as_view(np.broadcast_to(False, as_static(array.shape)))  # NumPy checks the shape
    if not copy:
        try:
            return view_by(as_view, array)
        except ValueError:
            if copy is False:
                raise
    return view_by(as_view, astype(array, array.dtype, order))


def _reshape_at_run_time(array: TracedArray, shape: Shape, order: str, copy: bool | None) -> Any:
    np.reshape(0, (), order)  # type: ignore[call-overload]  # NumPy checks the order
    if order in ("F", "f"):
        flipped = _reshape_at_run_time(view_by(np.transpose, array), shape[::-1], "C", copy)
        return view_by(np.transpose, flipped)
    shape = view_rules.resolved_shape(array.size, shape)
    if copy or view_rules.reshaped(array.layout, shape) is None:
        array = astype(array, array.dtype, "C")
    return _in_shape(array, shape)


def _in_shape(array: TracedArray, shape: Shape) -> TracedArray:
    if 0 in array.shape:
        return TracedArray.empty(supported(array.dtype), Layout.dense(shape))
    layout = view_rules.reshaped(array.layout, shape)
    assert layout is not None
    return array.with_layout(layout)


@implements(Method("reshape"))
def reshape_method(a: TracedArray, *shape: Any, **options: Any) -> Any:
    return _like_scalar(a, reshape_as_called(a, shape[0] if len(shape) == 1 else shape, **options))


def ravel(a: Any) -> TracedArray:
    """For reading, as `reshape` is. Unlike `reshape(a, -1)`, it is always contiguous."""
    array = as_array(a)
    return reshape(array if array.is_contiguous("C") else astype(array, array.dtype, "C"), -1)


def _flattened(copy: bool, a: Any, order: str | None = "C") -> Any:
    array = as_array(a)
    if array.ndim > 1:
        view_rules.note_order_shown()
    if order in ("A", "a"):
        return _in_any_order(array, partial(_flattened, copy, array))
    in_order = view_by(np.transpose, array, layout_like(array, order or "C").order)
    return reshape(astype(in_order, array.dtype, "C", copy=copy), -1)


implements(np.ravel, Method("ravel"))(partial(_flattened, False))
implements(Method("flatten"))(partial(_flattened, True))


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
    shape = common_shape(*(array.shape for array in arrays))
    return tuple(a if a.shape == shape else view_by(np.broadcast_to, a, shape) for a in arrays)


def along(array: Any, axis: int, key: Any) -> Any:
    """`array[:, :, key]`, with `axis` colons."""
    return array[(*[slice(None)] * axis, key)]
