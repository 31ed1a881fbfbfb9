"""Traces the nodes of a region, for one signature, into a tensor-stage module.

The graph's own metadata may hold symbolic sizes. So each op runs again here on fake tensors of
the real sizes, which gives its rule plain numbers for the shape and strides of the result.
"""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Node
from torch.fx.node import map_aggregate, map_arg
from torch.utils._python_dispatch import _disable_current_modes
from xdsl.dialects.builtin import ModuleOp

from tenfold.dialect.layout import Layout
from tenfold.frontend.numpy.dispatch import NumpyDispatcher
from tenfold.frontend.torch.aten.table import rule_for
from tenfold.frontend.torch.memory import memory_of
from tenfold.frontend.torch.support import is_size, is_view
from tenfold.frontend.torch.values import Value, dtype_of, fake_of, layout_of
from tenfold.frontend.tracer.ir.storage import InputStorage, Storage
from tenfold.frontend.tracer.locations import Location
from tenfold.frontend.tracer.trace import Trace
from tenfold.runtime.guards import Source

_FRAME = re.compile(r'File "(.*)", line (\d+), in (\S+)')


@dataclass(frozen=True)
class View:
    """A tensor in one of the buffers of a call: its tensor arguments, and then its results."""

    buffer: int
    layout: Layout | None
    """None for a result as the program gives it."""


@dataclass(frozen=True)
class TracedRegion:
    """A region as a tensor-stage module, with samples of its inputs and its outputs' views."""

    module: ModuleOp
    samples: list[Any]
    outputs: list[View | float]


class _GraphTrace(Trace):
    """A trace whose source locations come from the nodes of an FX graph."""

    node: Node | None = None

    @property
    def location(self) -> Location:
        """The line of the model that the current node came from."""
        frames = _FRAME.findall((self.node and self.node.stack_trace) or "")
        if not frames:
            return self._start
        file, line, function = frames[-1]
        return Location(file, int(line), function)


def trace_region(
    nodes: Sequence[Node], arguments: dict[Node, Any], outputs: Sequence[Node]
) -> TracedRegion:
    trace = _GraphTrace("graph", Location("<graph>", 0, "forward"), NumpyDispatcher())
    with trace.active(), _disable_current_modes(), torch._C._DisableAutocast():
        tensors = {n: a for n, a in arguments.items() if isinstance(a, torch.Tensor)}
        samples = {node: memory_of(tensor) for node, tensor in tensors.items()}
        metadata = {n: (t.shape, t.stride(), t.dtype, t.device) for n, t in tensors.items()}
        with FakeTensorMode():
            values = dict(arguments)
            for node, (shape, strides, dtype, device) in metadata.items():
                fake = torch.empty_strided(shape, strides, dtype=dtype, device=device)
                values[node] = _input(trace, fake, samples[node])
            returned = set(map(_base_of, outputs))
            for node in nodes:
                trace.node = node
                trace.locate()
                values[node] = _call(node, *map_arg((node.args, node.kwargs), values.__getitem__))
                if node in returned and isinstance(values[node], Value):
                    values[node].store()
            inputs = [values[node].storage for node in tensors]
            results, views = _results(inputs, [values[node] for node in outputs])
        module = trace.finish([storage.reference(layout) for storage, layout in results.items()])
    traced = TracedRegion(module, list(samples.values()), views)
    for input in trace.inputs:  # the trace is full of cycles, and must not hold tensors until a GC
        input.sample = None
    return traced


def _base_of(node: Node) -> Node:
    """The node that made the storage behind this one."""
    source = node.args[0] if node.target is operator.getitem else node
    return _base_of(source.args[0]) if is_view(source.target) else node


def _input(trace: Trace, fake: torch.Tensor, sample: Any) -> Value:
    dtype, layout = dtype_of(fake), layout_of(fake)
    # Names are part of the code cache's key, so the graph's would keep its layers from sharing.
    input = trace.add_input(Source("input").labelled("input"), sample, layout.memref(dtype))
    return Value(InputStorage(dtype, layout, input), fake)


def _call(node: Node, args: Any, kwargs: Any) -> Any:
    if node.target is operator.getitem:
        return operator.getitem(*args)
    fake_args, fake_kwargs = map_aggregate((args, kwargs), fake_of)
    result = node.target(*fake_args, **fake_kwargs)
    if is_size(node):
        return result
    rule = rule_for(node.target)
    assert rule is not None
    return rule.apply(result, args, kwargs)


def _results(
    inputs: list[Storage], outputs: list[Any]
) -> tuple[dict[Storage, Layout], list[View | float]]:
    """The program returns whole buffers, each once. Any other view is for PyTorch to take."""
    buffers = {storage: number for number, storage in enumerate(inputs)}
    results: dict[Storage, Layout] = {}
    views: list[View | float] = []
    for output in outputs:
        if not isinstance(output, Value):
            views.append(output)
            continue
        storage, layout = output.storage, layout_of(output.fake)
        is_whole = False
        if storage not in buffers:
            buffers[storage] = len(buffers)
            is_whole = 0 < layout.size == storage.layout.size and not layout.may_repeat_elements()
            results[storage] = layout if is_whole else storage.layout
        views.append(View(buffers[storage], None if is_whole else layout))
    return results, views
