"""PyTorch's tensors as NumPy describes memory, and the other way round. Nothing is copied."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import torch

from tenfold.runtime.addresses import described
from tenfold.runtime.arrays.memory import Memory, as_dtype
from tenfold.runtime.cuda.arrays import DeviceArray

# Parameters stay where they are, and allocators put other tensors at the same few addresses.
_ADDRESSES_KEPT = 16


def require_memory(address: int, shape: Sequence[int]) -> None:
    if not address and 0 not in shape:
        raise RuntimeError(f"a tensor of shape {tuple(shape)} has no memory: its storage was freed")


def _layout(tensor: torch.Tensor) -> tuple[tuple[int, ...], tuple[int, ...], np.dtype]:
    dtype = NUMPY_DTYPES[tensor.dtype]
    return tuple(tensor.shape), tuple(stride * dtype.itemsize for stride in tensor.stride()), dtype


def describer(tensor: torch.Tensor) -> Callable[[int], np.ndarray]:
    """Gives, for an address, the memory of a CPU tensor like this one. It keeps nothing alive.

    `tensor.numpy()` is slower, lacks bfloat16, and leaves the tensor unable to grow.
    """
    shape, strides, dtype = _layout(tensor)

    @lru_cache(maxsize=_ADDRESSES_KEPT)
    def at(address: int) -> np.ndarray:
        require_memory(address, shape)
        return described(address, shape, strides, dtype)

    return at


def memory_of(tensor: torch.Tensor) -> Memory:
    if tensor.device.type == "cpu":
        return describer(tensor)(tensor.data_ptr())
    return DeviceArray(tensor.device.index, tensor.data_ptr(), *_layout(tensor), owner=None)


def memory_order(tensor: torch.Tensor) -> list[int]:
    """A tensor's axes from the outermost in memory, as PyTorch would lay out a result like it."""
    return torch._prims_common.compute_elementwise_output_logical_to_physical_perm(tensor)[0]


def tensor_of(array: np.ndarray) -> torch.Tensor:
    """A tensor that keeps the array alive."""
    if array.dtype.kind != "V":
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)


# PyTorch's dtypes as NumPy's. Which of them an op gives is always for PyTorch to say.


_NAMES = (
    *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float32", "float64"),
)
NUMPY_DTYPES: dict[torch.dtype, np.dtype] = {getattr(torch, n): as_dtype(n) for n in _NAMES}
TORCH_DTYPES = {ours: theirs for theirs, ours in NUMPY_DTYPES.items()}
