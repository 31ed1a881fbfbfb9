"""The functions that make a Tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenfold.api.tensor.arguments import device_and_dtype
from tenfold.api.tensor.tensor import Tensor, as_tensor, wrap
from tenfold.runtime.arrays.foreign import is_tensor_like, shared_memory
from tenfold.runtime.arrays.memory import as_dtype, moved


def tensor(data: Any, dtype: Any = None, device: str | None = None) -> Tensor:
    """A contiguous copy of anything that `np.array` takes, or of any library's array.

    By default it has the dtype that NumPy would choose, and is on the device that `data` is on.
    """
    device, dtype = device_and_dtype((), device, dtype)
    if is_tensor_like(data):
        source = as_tensor(data)
        if source.device != "cpu" and device in (None, source.device):
            return source.astype(dtype or source.dtype, order="C")
        data = source.numpy()
    elif device is None and isinstance(data, list | tuple):
        device = _device_of_items(data)
    elif isinstance(data, np.ndarray) and type(data) is not np.ndarray:
        data = shared_memory(data)  # which refuses to drop a mask
    is_uploaded = device not in (None, "cpu")  # and so copied anyway
    array = np.array(data, dtype, order="C", copy=None if is_uploaded else True)
    array = array.astype(as_dtype(array.dtype).newbyteorder("="), copy=False)
    return wrap(moved(array, device or "cpu"))


def _device_of_items(items: Any) -> str | None:
    """That of the first, if it is a Tensor."""
    while isinstance(items, list | tuple) and items:
        items = items[0]
    return as_tensor(items).device if is_tensor_like(items) else None


def scalar_tensor(value: Any, dtype: Any = None, device: str | None = None) -> Tensor:
    """A Tensor of no dimensions. The value goes straight to `dtype`, by way of no other."""
    require_scalar(value)
    return tensor(value, dtype, device)


def require_scalar(value: Any) -> None:
    if shape := tuple(np.shape(value)):
        raise ValueError(f"scalar_tensor takes one number, not an array of shape {shape}")


def from_dlpack(x: Any, /) -> Tensor:
    """A Tensor that shares the memory of any library's array, and keeps it alive."""
    return wrap(as_tensor(x)._memory)
