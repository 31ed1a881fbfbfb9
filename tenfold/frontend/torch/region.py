"""A run of a graph's nodes as one native call, compiled for each signature that it meets."""

from __future__ import annotations

import ctypes
from collections.abc import Hashable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch.fx import Node

from tenfold.dialect.program import entry_of
from tenfold.frontend.compiled import MAX_SIGNATURES
from tenfold.frontend.torch.interpreter import TracedRegion, View, trace_region
from tenfold.frontend.torch.memory import describer, tensor_of
from tenfold.frontend.torch.support import device_of
from tenfold.jit.compiler import CodeCache
from tenfold.jit.cpu.backend import CpuBackend
from tenfold.jit.cpu.machine import host
from tenfold.jit.cpu.runtime import runtime
from tenfold.jit.cuda.device import gpu
from tenfold.jit.devices import backend_for, canonical_device
from tenfold.jit.lock import compiling


@cache
def code_cache(device: str) -> CodeCache:
    """One for all regions, since a model's layers, and its graphs for other sizes, are alike."""
    if device != "cpu":
        return CodeCache(backend_for(device))
    services = runtime().services_on_openmp(ctypes.CDLL(torch._C.__file__))
    return CodeCache(CpuBackend(host(), services))


class Region:
    def __init__(self, nodes: Sequence[Node]) -> None:
        inside = set(nodes)
        operands = (operand for node in nodes for operand in node.all_input_nodes)
        self.inputs = list(dict.fromkeys(node for node in operands if node not in inside))
        self.outputs = [node for node in nodes if not inside.issuperset(node.users)]
        self._nodes, self._device = nodes, next(filter(None, map(device_of, nodes)))
        self._programs: dict[Hashable, tuple[_Program, ...]] = {}

    def run(self, *arguments: Any) -> list[Any]:
        tensors, signature = [], list[Hashable]()
        for argument in arguments:
            if isinstance(argument, torch.Tensor):
                # Autograd may pass a gradient whose sign, or whose zeros, are only a flag.
                if argument.is_neg() or argument._is_zerotensor():
                    return self.run(*(a.clone() if a is argument else a for a in arguments))
                tensors.append(argument)
                signature += argument.shape, argument.stride(), argument.dtype, argument.device
            else:
                signature.append(repr(argument))  # which tells 1 from 1.0, and 0.0 from -0.0
        key = tuple(signature)
        # There are several only if written arguments overlap others in different ways.
        for program in (tried := self._programs.get(key, ())):
            if (outputs := program.run(tensors)) is not NotImplemented:
                return outputs
        with compiling():
            # Another thread may have compiled this signature while this one waited.
            is_new = self._programs.get(key, ()) == tried
            fresh = self._compile(key, arguments, tensors) if is_new else None
        return fresh.run(tensors) if fresh else self.run(*arguments)

    def _compile(
        self, key: Hashable, arguments: Sequence[Any], tensors: list[torch.Tensor]
    ) -> _Program:
        given = dict(zip(self.inputs, arguments, strict=True))
        program = _Program(trace_region(self._nodes, given, self.outputs), tensors, self._device)
        self._programs[key] = (program, *self._programs.get(key, ()))
        if len(self._programs) > MAX_SIGNATURES:
            del self._programs[next(iter(self._programs))]
        return program


class _Program:
    def __init__(
        self, traced: TracedRegion, tensors: list[torch.Tensor], device: torch.device
    ) -> None:
        code = code_cache(canonical_device(device)).code_for(traced.module, traced.samples)
        wrapper = entry_of(traced.module)
        executable = code.bind(wrapper, traced.samples, traced.written, results_on_host=False)
        # Each result is a buffer of its own, so the call gives just those, in order.
        assert list(executable.positions) == list(range(len(executable.positions)))
        self._call = executable.call
        if device.type == "cuda":
            self._call = partial(gpu(device.index).with_torch_memory, executable.call)
        self._describers = [describer(tensor) for tensor in tensors]
        self._outputs = traced.outputs

    def run(self, tensors: list[torch.Tensor]) -> Any:
        pairs = zip(self._describers, tensors, strict=True)
        results = self._call(*[at(tensor.data_ptr()) for at, tensor in pairs])
        if results is NotImplemented:
            return results
        buffers = [*tensors, *map(tensor_of, results)]
        return [_taken(out, buffers) if type(out) is View else out for out in self._outputs]


def _taken(view: View, buffers: list[torch.Tensor]) -> torch.Tensor:
    buffer, layout = buffers[view.buffer], view.layout
    if layout is None:
        return buffer
    # AOTAutograd keeps the books on views, but a saved one must share its base's version counter.
    offset = buffer.storage_offset() + layout.offset
    return buffer.as_strided(layout.shape, layout.strides, offset).detach()
