"""What a Tensor holds: an ndarray on the CPU, or a `DeviceArray` on a GPU."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tenfold.pytree import map_leaves
from tenfold.runtime.cuda.arrays import DeviceArray
from tenfold.runtime.devices import cuda_device, ordinal_of
from tenfold.runtime.dtypes import dtype_named, is_bfloat16

Memory = np.ndarray | DeviceArray
T = TypeVar("T")


def is_element_type(dtype: np.dtype) -> bool:
    """Whether the compiler has this dtype."""
    return dtype.char in "?bBhHiIlLqQefdFD" or is_bfloat16(dtype)


def is_torch_dtype(value: Any) -> bool:
    return (type(value).__module__, type(value).__name__) == ("torch", "dtype")


def as_dtype(dtype: Any) -> np.dtype:
    if is_torch_dtype(dtype):
        dtype = str(dtype).removeprefix("torch.")
    dtype = dtype_named(dtype) if isinstance(dtype, str) else np.dtype(dtype)
    if not is_element_type(dtype):
        raise TypeError(
            f"a Tensor cannot hold the dtype {dtype}: use bool, an integer type, float16, "
            "bfloat16, float32, float64, complex64 or complex128"
        )
    return dtype


def device_of(memory: Memory) -> str:
    return "cpu" if isinstance(memory, np.ndarray) else cuda_device(memory.ordinal)


def on_host(memory: Memory) -> np.ndarray:
    """The array itself, or a copy from the GPU."""
    return memory if isinstance(memory, np.ndarray) else memory.to_host()


def moved(memory: Memory, device: str) -> Memory:
    """The same memory if it is on that device already, and otherwise a copy there."""
    if device == device_of(memory):
        return memory
    host = on_host(memory)
    return host if device == "cpu" else DeviceArray.from_host(host, ordinal_of(device))


def ask_numpy(question: Callable[..., T], *memories: Memory) -> T:
    """Call a function that looks at where the elements are, and never at their values.

    For a GPU's memory it gets a phantom: an ndarray over addresses that the host cannot read.
    """
    try:
        return question(*(m if isinstance(m, np.ndarray) else m.phantom() for m in memories))
    except Exception as error:
        # A debugger or a test runner would print the arguments in those frames, and crash.
        error.__context__ = None
        raise error.with_traceback(None) from None


def views_of(memory: Memory, function: Callable[[np.ndarray], Any]) -> Any:
    """What `function` gives for an ndarray: a view, or several."""
    if isinstance(memory, np.ndarray):
        return function(memory)
    return ask_numpy(lambda phantom: map_leaves(memory.viewed_as, function(phantom)), memory)


def is_contiguous(memory: Memory, order: str = "C") -> bool:
    return ask_numpy(lambda array: array.flags[order], memory)


def read_only(memory: Memory) -> Memory:
    return views_of(memory, lambda array: np.broadcast_to(array, array.shape))


def may_overlap(a: Memory, b: Memory) -> bool:
    return device_of(a) == device_of(b) and ask_numpy(np.may_share_memory, a, b)
