"""Calls a compiled program on PyTorch's tensors, and gives its results as tensors.

Nothing is copied. A call gives None if its code does not suit where the tensors lie.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.guards import _empty_strided_cuda

from tenfold.codegen.signature import Output
from tenfold.frontend.torch.memory import TORCH_DTYPES, describer, require_memory, tensor_of
from tenfold.runtime.cuda.call import Allocator, Allocators, Call
from tenfold.runtime.cuda.device import Gpu
from tenfold.runtime.cuda.streams import TorchBuffer


class CpuCall:
    """A call of a CPU program, on ndarrays that share the tensors' memory."""

    def __init__(self, call: Callable[..., Any], samples: Sequence[Tensor]) -> None:
        self._call, self._describers = call, list(map(describer, samples))

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor] | None:
        pairs = zip(self._describers, tensors, strict=True)
        results = self._call(*[at(tensor.data_ptr()) for at, tensor in pairs])
        return None if results is NotImplemented else list(map(tensor_of, results))


def _temporary(device: Gpu, size: int) -> TorchBuffer:
    tensor = _empty_strided_cuda((size or 1,), (1,), torch.uint8)  # an empty one has no address
    device.hold(tensor)
    return TorchBuffer(tensor)


class _Result(TorchBuffer):
    """The buffer of a region's result. The result fills it, so it is allocated as the tensor."""

    __slots__ = ()


def _result_allocator(output: Output) -> Allocator:
    shape, dtype = output.shape, TORCH_DTYPES[output.dtype]
    strides = tuple(stride // dtype.itemsize for stride in output.strides)
    room = math.prod(shape) * dtype.itemsize

    def allocate(size: int) -> _Result:
        assert size <= room
        return _Result(_empty_strided_cuda(shape, strides, dtype))

    return allocate


class CudaCall:
    """A call of a GPU program, on addresses. Its memory comes from PyTorch's allocator."""

    def __init__(self, call: Call, samples: Sequence[Tensor]) -> None:
        self._call, self._ordinal = call, call.device.ordinal
        self._on_cpu = [(n, describer(t)) for n, t in enumerate(samples) if t.is_cpu]
        results = {output.number: _result_allocator(output) for output in call.outputs}
        self._allocators = Allocators(partial(_temporary, call.device), results)

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor] | None:
        addresses = list(map(Tensor.data_ptr, tensors))
        if 0 in addresses:
            for tensor, address in zip(tensors, addresses, strict=True):
                require_memory(address, tensor.shape)
        from_host = {number: at(addresses[number]) for number, at in self._on_cpu}
        before = torch.cuda._exchange_device(self._ordinal)
        try:
            ran = self._call.run(addresses, from_host, self._allocators)
        finally:
            torch.cuda._maybe_exchange_device(before)
        if ran is None:
            return None
        buffers = map(ran[0].__getitem__, self._allocators.results)
        results = [buffer.owner for buffer in buffers if type(buffer) is _Result]
        assert len(results) == len(self._allocators.results)
        return results
