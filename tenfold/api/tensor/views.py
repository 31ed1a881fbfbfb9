"""The functions that need only an array's layout. NumPy answers them, for either device."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfold.pytree import map_leaves
from tenfold.runtime.arrays.foreign import is_tensor_like
from tenfold.runtime.arrays.memory import ask_numpy, is_contiguous, views_of
from tenfold.runtime.arrays.tensor_data import TensorData, as_tensor, wrap
from tenfold.runtime.arrays.view_functions import VIEW_FUNCTIONS, VIEW_METHODS

_QUESTIONS = (
    *(np.shape, np.ndim, np.size, np.iscomplexobj, np.isrealobj),
    *(np.result_type, np.can_cast, np.common_type),
)


def without_computing(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The function's result, or NotImplemented if that needs a kernel."""
    if function in _QUESTIONS:
        args, kwargs = map_leaves(_zeros_like, (args, kwargs))
        return function(*args, **kwargs)
    if function in (np.may_share_memory, np.shares_memory):
        return _share_memory(function, *args, **kwargs)
    if function not in _VIEWS or not args or not isinstance(args[0], TensorData):
        return NotImplemented
    return _VIEWS[function](*args, **kwargs)


def viewed(tensor: TensorData, function: Callable[[np.ndarray], Any]) -> Any:
    """The Tensors for what `function` gives. It must give views, and must not read the array."""
    return map_leaves(wrap, views_of(tensor._memory, function))


def _zeros_like(value: Any) -> Any:
    if not isinstance(value, TensorData):
        return value
    return np.broadcast_to(np.zeros((), value.dtype), value.shape)


def _share_memory(function: Any, a: Any, b: Any, /, *args: Any, **kwargs: Any) -> bool:
    a, b = (x if isinstance(x, TensorData) else TensorData(x) for x in (a, b))
    question = lambda *arrays: function(*arrays, *args, **kwargs)  # noqa: E731
    return a.device == b.device and ask_numpy(question, a._memory, b._memory)


def _view_by(function: Any, tensor: TensorData, /, *args: Any, **kwargs: Any) -> Any:
    # Axes and positions may be Tensors too. Their values are needed here, on the host.
    args, kwargs = map_leaves(_on_host, (args, kwargs))
    return viewed(tensor, lambda array: function(array, *args, **kwargs))


def _on_host(value: Any) -> Any:
    return as_tensor(value).numpy() if is_tensor_like(value) else value


def _reshape(
    tensor: TensorData, /, shape: Any, order: str = "C", *, copy: bool | None = None
) -> Any:
    if copy:
        return NotImplemented
    try:
        return _view_by(np.reshape, tensor, shape, order, copy=False)
    except ValueError:
        if copy is False:
            raise
        return NotImplemented  # the compiler copies, or else finds the shape wrong too


def _ravel(tensor: TensorData, /, order: str = "C") -> Any:
    is_view = order in ("C", "F") and is_contiguous(tensor._memory, order)
    return _reshape(tensor, -1, order) if is_view else NotImplemented


def _flip(tensor: TensorData, /, axis: Any = None) -> Any:
    return _view_by(np.flip, tensor, axis) if tensor.ndim else NotImplemented


def _imag(tensor: TensorData, /) -> Any:
    return viewed(tensor, np.imag) if tensor.dtype.kind == "c" else NotImplemented


def _unstack(tensor: TensorData, /, *, axis: int = 0) -> Any:
    return tuple(_view_by(np.moveaxis, tensor, axis, 0)) if tensor.ndim else NotImplemented


def _at_least(function: Any, tensor: TensorData, /, *others: Any) -> Any:
    return NotImplemented if others else viewed(tensor, function)


_METHODS = [getattr(np.ndarray, name) for name in VIEW_METHODS]
_VIEWS: dict[Any, Callable[..., Any]] = {
    **{f: partial(_view_by, f) for f in (*VIEW_FUNCTIONS, *_METHODS, np.real)},
    **{f: partial(_at_least, f) for f in (np.atleast_1d, np.atleast_2d, np.atleast_3d)},
    **{np.reshape: _reshape, np.ravel: _ravel, np.ndarray.ravel: _ravel},
    **{np.flip: _flip, np.imag: _imag, np.unstack: _unstack},
}
