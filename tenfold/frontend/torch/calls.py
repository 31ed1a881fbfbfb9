"""Calls a compiled program on PyTorch's tensors, and gives its results as tensors.

Nothing is copied. A call gives None if its code does not suit where the tensors lie.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.guards import _empty_strided_cuda

from tenfold.frontend.torch.dtypes import TORCH_DTYPES
from tenfold.frontend.torch.memory import describer, require_memory, tensor_of
from tenfold.jit.cuda.call import Call
from tenfold.jit.cuda.device import Gpu
from tenfold.jit.wrapper import Output


class CpuCall:
    def __init__(self, call: Callable[..., Any], samples: Sequence[Tensor]) -> None:
        self._call, self._describers = call, list(map(describer, samples))

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor] | None:
        pairs = zip(self._describers, tensors, strict=True)
        results = self._call(*[at(tensor.data_ptr()) for at, tensor in pairs])
        return None if results is NotImplemented else list(map(tensor_of, results))


class _Buffer:
    __slots__ = ("address", "tensor")

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.address = tensor, tensor.data_ptr()


def _temporary(device: Gpu, size: int) -> _Buffer:
    tensor = _empty_strided_cuda((size or 1,), (1,), torch.uint8)  # an empty one has no address
    device.hold(tensor)
    return _Buffer(tensor)


def _result_allocator(output: Output) -> Callable[[int], _Buffer]:
    """A region's result fills its buffer, which can therefore be born as the tensor."""
    shape, dtype = output.shape, TORCH_DTYPES[output.dtype]
    strides = tuple(stride // output.dtype.itemsize for stride in output.strides)
    return lambda size: _Buffer(_empty_strided_cuda(shape, strides, dtype))


class CudaCall:
    """All of its buffers come from PyTorch's allocator, by the call that Inductor uses."""

    def __init__(self, call: Call, samples: Sequence[Tensor]) -> None:
        self._call, self._ordinal = call, call.device.ordinal
        self._on_host = [(n, describer(t)) for n, t in enumerate(samples) if t.is_cpu]
        self._numbers = [output.number for output in call.outputs]
        call.allocate = partial(_temporary, call.device)
        for output in call.outputs:
            call.allocate_result[output.number] = _result_allocator(output)

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor] | None:
        addresses = list(map(Tensor.data_ptr, tensors))
        if 0 in addresses:
            for tensor, address in zip(tensors, addresses, strict=True):
                require_memory(address, tensor.shape)
        on_host = {number: at(addresses[number]) for number, at in self._on_host}
        before = torch.cuda._exchange_device(self._ordinal)
        try:
            ran = self._call.run(addresses, on_host)
        finally:
            torch.cuda._maybe_exchange_device(before)
        return ran and [ran[0][number].tensor for number in self._numbers]
