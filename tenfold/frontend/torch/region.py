"""A run of a graph's nodes as one native call, compiled for each signature that it meets."""

from __future__ import annotations

import ctypes
from collections.abc import Hashable, Sequence
from functools import cache
from itertools import compress
from typing import Any

import torch
from torch._C._dynamo.guards import TensorGuards
from torch.fx import Node

from tenfold.codegen.signature import signature_of
from tenfold.dialect.module import entry_of
from tenfold.frontend.torch.calls import CpuCall, CudaCall
from tenfold.frontend.torch.interpreter import TracedRegion, View, trace_region
from tenfold.frontend.torch.support import device_of
from tenfold.frontend.trace_cache import TraceCache
from tenfold.jit.compiler import CodeCache
from tenfold.jit.cpu import CpuBackend
from tenfold.jit.devices import backend_for, canonical_device
from tenfold.lock import compiling
from tenfold.runtime.callers import for_caller
from tenfold.runtime.cpu.machine import host
from tenfold.runtime.cpu.native import runtime
from tenfold.runtime.cuda.call import Call


@cache
def code_cache(device: str) -> CodeCache:
    """One for all regions, since a model's layers, and its graphs for other sizes, are alike."""
    if device != "cpu":
        return CodeCache(backend_for(device))
    services = runtime().services_on_openmp(ctypes.CDLL(torch._C.__file__))
    return CodeCache(CpuBackend(host(), services))


class Region:
    """Consecutive nodes of an FX graph that run as one call, with a program for each signature."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        inside = set(nodes)
        operands = (operand for node in nodes for operand in node.all_input_nodes)
        self.inputs = list(dict.fromkeys(node for node in operands if node not in inside))
        self.outputs = [node for node in nodes if not inside.issuperset(node.users)]
        self._nodes, self._device = nodes, next(filter(None, map(device_of, nodes)))
        self._programs: TraceCache[_Program] = TraceCache()
        self._latest: _Program | None = None

    def run(self, *arguments: Any) -> list[Any]:
        latest = self._latest
        outputs = None if latest is None else latest.run_if_alike(arguments)
        return self._find_and_run(arguments) if outputs is None else outputs

    def _find_and_run(self, arguments: Sequence[Any]) -> list[Any]:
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
        while True:
            # There are several only if the tensors overlap or are aligned in different ways.
            for program in (tried := self._programs[key]):
                if (outputs := program.run(tensors)) is not None:
                    if program is self._latest and len(set(map(id, tensors))) == len(tensors):
                        program.expect(tensors)  # something else changed, such as `requires_grad`
                    self._latest = program
                    return outputs
            with compiling():
                # Another thread may have compiled this signature while this one waited.
                if self._programs[key] == tried:
                    self._latest = program = self._compile(key, arguments)
                    break
        outputs = program.run(tensors)
        assert outputs is not None
        return outputs

    def _compile(self, key: Hashable, arguments: Sequence[Any]) -> _Program:
        given = dict(zip(self.inputs, arguments, strict=True))
        program = _Program(trace_region(self._nodes, given, self.outputs), arguments, self._device)
        self._programs.add(key, program)
        return program


class _Program:
    """A region compiled for one signature."""

    def __init__(
        self, traced: TracedRegion, arguments: Sequence[Any], device: torch.device
    ) -> None:
        code = code_cache(canonical_device(device)).code_for(traced.module)
        signature = signature_of(entry_of(traced.module))
        executable = code.bind(for_caller(signature, traced.samples, results_on_host=False))
        # Each result is a buffer of its own, so the call gives just those, in order.
        assert list(executable.positions) == list(range(len(executable.positions)))
        self._is_tensor = [isinstance(argument, torch.Tensor) for argument in arguments]
        self._number_texts = {n: repr(a) for n, a in enumerate(arguments) if not self._is_tensor[n]}
        tensors, call = list(compress(arguments, self._is_tensor)), executable.call
        self._call = CudaCall(call, tensors) if isinstance(call, Call) else CpuCall(call, tensors)
        self.expect(tensors)
        self._outputs = traced.outputs
        results = [View(len(tensors) + number, None) for number in executable.positions]
        self._gives_results = traced.outputs == results

    def expect(self, tensors: Sequence[torch.Tensor]) -> None:
        """Guard on tensors like these. Dynamo's check is quicker than a signature, and stricter."""
        guards = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        self._are_alike = guards.check

    def run_if_alike(self, arguments: Sequence[Any]) -> list[Any] | None:
        if self._number_texts:
            if any(repr(arguments[number]) != text for number, text in self._number_texts.items()):
                return None
            arguments = list(compress(arguments, self._is_tensor))
        return self.run(arguments) if self._are_alike(*arguments) else None

    def run(self, tensors: Sequence[torch.Tensor]) -> list[Any] | None:
        if (results := self._call(tensors)) is None or self._gives_results:
            return results
        buffers = [*tensors, *results]
        return [_taken(out, buffers) if type(out) is View else out for out in self._outputs]


def _taken(view: View, buffers: list[torch.Tensor]) -> torch.Tensor:
    buffer, layout = buffers[view.buffer], view.layout
    if layout is None:
        return buffer
    # AOTAutograd keeps the books on views, but a saved one must share its base's version counter.
    offset = buffer.storage_offset() + layout.offset
    return buffer.as_strided(layout.shape, layout.strides, offset).detach()
