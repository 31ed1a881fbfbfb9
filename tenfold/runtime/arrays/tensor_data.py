"""A Tensor's data: its memory and its device, without its operations.

The compiler reads and makes Tensors through this file. `tenfold.Tensor` adds the operators, which
call the compiler, and so lies above it.
"""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from tenfold.errors import DeviceError
from tenfold.runtime.arrays.foreign import is_tensor_like, shared_memory
from tenfold.runtime.arrays.memory import (
    Memory,
    as_dtype,
    device_of,
    is_torch_dtype,
    moved,
    on_host,
)
from tenfold.runtime.devices import canonical_device


class TensorData:
    """The base of `tenfold.Tensor`."""

    __slots__ = ("__weakref__", "_device", "_is_scalar", "_memory")
    public: ClassVar[type[TensorData]]
    """`tenfold.Tensor`, which sets this."""
    _memory: Memory
    _device: str
    _is_scalar: bool
    """Whether NumPy would have given a scalar, for which `+=` makes a new value."""

    def __init__(self, data: Any) -> None:
        is_array = isinstance(data, np.ndarray) or is_tensor_like(data)
        self._memory = as_tensor(data if is_array else np.array(data))._memory
        self._device, self._is_scalar = device_of(self._memory), False

    @property
    def shape(self) -> tuple[int, ...]:
        return self._memory.shape

    @property
    def dtype(self) -> np.dtype:
        return self._memory.dtype

    @property
    def device(self) -> str:
        """One of "cpu", "cuda" and, for a GPU other than the first, "cuda:N"."""
        return self._device

    @property
    def strides(self) -> tuple[int, ...]:
        """The strides in bytes, as in NumPy."""
        return self._memory.strides

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def numpy(self) -> np.ndarray:
        """An ndarray that shares a CPU Tensor's memory, or is a copy of a CUDA Tensor's."""
        return on_host(self._memory).view()


def wrap(memory: Memory, is_scalar: bool = False) -> Any:
    """A Tensor around memory that needs no checks, and that nobody else holds."""
    tensor = object.__new__(TensorData.public)
    tensor._memory, tensor._device, tensor._is_scalar = memory, device_of(memory), is_scalar
    return tensor


def as_tensor(array: Any) -> Any:
    """A Tensor itself, or one that shares the memory of any other array."""
    return array if isinstance(array, TensorData) else wrap(shared_memory(array))


def adopted(value: Any) -> Any:
    """Another library's array as a Tensor, and any other value as it is."""
    return as_tensor(value) if is_tensor_like(value) else value


def tensor_copy(data: Any, dtype: Any, device: str | None) -> Any:
    """A Tensor with a contiguous copy, in native byte order, of what `np.array` takes."""
    is_uploaded = device not in (None, "cpu")  # and so copied anyway
    array = np.array(data, dtype, order="C", copy=None if is_uploaded else True)
    array = array.astype(as_dtype(array.dtype).newbyteorder("="), copy=False)
    return wrap(moved(array, device or "cpu"))


class Placement:
    """Which device a call runs on: the one that its Tensors are on, or that `device=` names."""

    def __init__(self, requested: str | None = None) -> None:
        self._device = requested
        self._reason = f"the function is compiled with device={requested!r}"
        self.has_tensors = False
        self.gives_tensors = False
        """Whether the results are Tensors, as they are if one is among the arguments."""

    @property
    def device(self) -> str:
        return self._device or "cpu"

    def add(self, device: str, name: str) -> None:
        """Note a Tensor, which the user knows by this name."""
        self.has_tensors = True
        if self._device is None:
            self._device, self._reason = device, f"{name} is on {device!r}"
        if device != self._device:
            raise DeviceError(
                f"{name} is on {device!r}, but {self._reason}. Move Tensors to one device before "
                f"the call, as with .to({self._device!r})."
            )


# `to` and `view`, which mean the same on a Tensor and on a traced array


def _names_dtype(value: Any) -> bool:
    if not isinstance(value, str):
        return isinstance(value, np.dtype | type) or is_torch_dtype(value)
    try:
        np.dtype(value)
    except TypeError:
        return value == "bfloat16"  # NumPy knows it only once ml_dtypes is loaded
    return True


def device_and_dtype(
    targets: tuple[Any, ...], device: Any = None, dtype: Any = None
) -> tuple[str | None, np.dtype | None]:
    """The arguments of `to`. `targets` are those given by position, in any order."""
    dtypes = [target for target in targets if _names_dtype(target)]
    devices = [target for target in targets if not _names_dtype(target)]
    dtypes += [] if dtype is None else [dtype]
    devices += [] if device is None else [device]
    if any(hasattr(device, "shape") for device in devices):
        raise TypeError("expected a device or a dtype, not an array: pass its .device and .dtype")
    if len(devices) > 1 or len(dtypes) > 1:
        raise TypeError("to() takes at most one device and one dtype")
    return (
        canonical_device(devices[0]) if devices else None,
        as_dtype(dtypes[0]) if dtypes else None,
    )


def dtype_or_shape(given: tuple[Any, ...], dtype: Any) -> tuple[np.dtype | None, Any]:
    """The arguments of `view(2, 3)`, `view((2, 3))`, `view(np.int32)` or `view()`. One is None."""
    if given and dtype is not None:
        raise TypeError("view() takes a shape or a dtype, but not both")
    if len(given) == 1 and _names_dtype(given[0]):
        return as_dtype(given[0]), None
    if not given:
        return None if dtype is None else as_dtype(dtype), None
    return None, given[0] if len(given) == 1 else given


def view_in_shape(array: Any, shape: Any) -> Any:
    try:
        return array.reshape(shape, copy=False)
    except ValueError:
        np.broadcast_to(False, array.shape).reshape(shape)  # raises if the size is wrong
        raise ValueError(
            f"an array of shape {array.shape} and strides {array.strides} has no view of shape "
            f"{shape}. Use reshape(), which copies if it must."
        ) from None
