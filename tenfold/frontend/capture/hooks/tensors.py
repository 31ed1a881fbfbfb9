"""Tensors while tracing. Each is a traced array, which then offers a Tensor's members as well."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import Method, Traced, dispatch
from tenfold.runtime.arrays.tensor_data import device_and_dtype, dtype_or_shape, view_in_shape


def stands_for_tensor(value: Any) -> bool:
    """In a call that has Tensors, every array stands for one, except NumPy's own from outside."""
    if not isinstance(value, TracedArray) or not current().placement.has_tensors:
        return False
    return value.host is None if value.input is None else value.input.is_tensor


def member(array: TracedArray, name: str) -> Any:
    """One of `MEMBERS`."""
    if name != "device":
        return partial(_METHODS[name], array)
    _made_on(device := current().placement.device)  # a Tensor that is read later must agree
    return device


def _to(array: TracedArray, /, *targets: Any, device: Any = None, dtype: Any = None) -> Any:
    device, dtype = device_and_dtype(targets, device, dtype)
    trace = current()
    if device not in (None, trace.placement.device):
        trace.refuse(
            f"this moves a Tensor to {device!r}, but the whole function runs on "
            f"{trace.placement.device!r}",
            "Move it before or after the call.",
        )
    return array if dtype is None else dispatch(Method("astype"), array, dtype, copy=False)


def _cuda(array: TracedArray) -> Any:
    return _to(array, "cuda") if current().placement.device == "cpu" else array


def _contiguous(array: TracedArray) -> Any:
    return array if array.is_contiguous("C") else dispatch(Method("copy"), array)


def _view(array: TracedArray, /, *shape: Any, dtype: Any = None) -> Any:
    dtype, wanted = dtype_or_shape(shape, dtype)
    if wanted is not None:
        return view_in_shape(array, wanted)
    return dispatch(Method("view"), array, dtype or array.dtype)


_METHODS: dict[str, Callable[..., Any]] = {
    "to": _to,
    "cpu": partial(_to, device="cpu"),
    "cuda": _cuda,
    "numpy": partial(_to, device="cpu"),
    "contiguous": _contiguous,
    "is_contiguous": partial(TracedArray.is_contiguous, order="C"),
    "view": _view,
}
MEMBERS = frozenset({*_METHODS, "device"})


def copied(data: Any, dtype: Any = None, device: str | None = None) -> Any:
    """`tenfold.tensor(data, dtype, device)`"""
    _made_on(device)
    return dispatch(np.array, data, dtype, order="C")


def shared(data: Any) -> Any:
    """`tenfold.Tensor(data)`"""
    _made_on(None)
    return dispatch(np.asarray, data)[...] if isinstance(data, Traced) else copied(data)


def _made_on(device: str | None) -> None:
    """Note a Tensor that the function makes. By default it is where the function runs."""
    trace = current()
    trace.placement.has_tensors = True
    if device is not None:
        trace.place_tensor(device, "a Tensor that the function makes")
