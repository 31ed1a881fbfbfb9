"""Shows PyTorch's tensors to a program, and its results to PyTorch. Nothing is copied."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch

from tenfold.frontend.tensors.dlpack import export_capsule
from tenfold.frontend.tensors.memory import Memory
from tenfold.frontend.torch.dtypes import NUMPY_DTYPES
from tenfold.jit.addresses import described
from tenfold.jit.cuda.arrays import DeviceArray
from tenfold.jit.cuda.streams import TorchBuffer

# Parameters stay where they are, and allocators put other tensors at the same few addresses.
_ADDRESSES_KEPT = 16
_TORCH_DTYPES = {ours: theirs for theirs, ours in NUMPY_DTYPES.items()}


def describer(tensor: torch.Tensor) -> Callable[[int], Memory]:
    """Gives, for an address, the memory of a tensor like this one. It keeps nothing alive.

    `tensor.numpy()` is slower, lacks bfloat16 and CUDA, and leaves the tensor unable to grow.
    """
    dtype, shape, device = NUMPY_DTYPES[tensor.dtype], tuple(tensor.shape), tensor.device
    strides = tuple(stride * dtype.itemsize for stride in tensor.stride())

    @lru_cache(maxsize=_ADDRESSES_KEPT)
    def at(address: int) -> Memory:
        if not address and 0 not in shape:
            raise RuntimeError(f"a tensor of shape {shape} has no memory: its storage was freed")
        if device.type == "cpu":
            return described(address, shape, strides, dtype)
        return DeviceArray(device.index, address, shape, strides, dtype, owner=None)

    return at


def memory_of(tensor: torch.Tensor) -> Memory:
    return describer(tensor)(tensor.data_ptr())


def memory_order(tensor: torch.Tensor) -> list[int]:
    """Its axes from the outermost in memory, as PyTorch would lay out a result like it."""
    return torch._prims_common.compute_elementwise_output_logical_to_physical_perm(tensor)[0]


def _blank(dtype: np.dtype, ordinal: int) -> torch.Tensor:
    return torch.empty(0, dtype=_TORCH_DTYPES[dtype], device=ordinal)


def tensor_of(memory: Memory) -> torch.Tensor:
    """A tensor that keeps the memory alive."""
    if isinstance(memory, DeviceArray) and type(buffer := memory.owner) is TorchBuffer:
        size, tensor = memory.dtype.itemsize, _blank(memory.dtype, memory.ordinal)
        strides = [stride // size for stride in memory.strides]
        offset = (memory.address - buffer.address) // size
        return tensor.set_(buffer.storage, offset, memory.shape, strides)
    if type(memory) is not np.ndarray:
        return torch.from_dlpack(export_capsule(memory, None, None, is_copy=False))
    if memory.dtype.kind != "V":
        return torch.from_numpy(memory)
    return torch.from_numpy(memory.view(np.int16)).view(torch.bfloat16)
