"""Cuts an FX graph into regions for tenfold, around the nodes that stay with PyTorch."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.graph import _BoxedCodeGen

from tenfold.frontend.torch.region import Region
from tenfold.frontend.torch.support import (
    computes,
    device_of,
    is_mutation,
    is_size,
    likely_size,
    obstacle,
)

# What runs next: a node in PyTorch, or a region's nodes.
Step: TypeAlias = Node | list[Node]

# The same op, by a binding that parses its lists of ints in half the time.
_QUICKER: dict[Any, Any] = {torch.ops.aten.convolution.default: torch.convolution}


def left_to_pytorch(graph: Graph) -> Iterator[str]:
    """Describes, for the user, each op that does real work and has to run in PyTorch."""
    for node in graph.nodes:
        if node.op == "call_function" and computes(node) and (reason := obstacle(node)):
            yield reason


def partitioned(module: GraphModule) -> GraphModule:
    """A module that calls a compiled function in place of each region. It takes a list."""
    graph, copies = Graph(), dict[Node, Node]()
    for step in _steps(module.graph):
        if isinstance(step, Node):
            copies[step] = copy = graph.node_copy(step, copies.__getitem__)
            copy.target = _QUICKER.get(copy.target, copy.target)
            continue
        region = Region(step)
        call = graph.call_function(region.run, tuple(copies[node] for node in region.inputs))
        for number, node in enumerate(region.outputs):
            copies[node] = graph.call_function(operator.getitem, (call, number))
    graph.set_codegen(_BoxedCodeGen())
    return GraphModule(module, graph)


def _steps(graph: Graph) -> Iterator[Step]:
    """A region grows until PyTorch needs something from it, or the device changes.

    Any other node of PyTorch's runs ahead of the open region. That is safe while the region writes
    to no input, since the graph is otherwise pure.
    """
    region: dict[Node, None] = {}
    device, mutates = None, False
    for node, *items in _with_their_items(graph):
        is_independent = region.keys().isdisjoint(node.all_input_nodes)
        is_ours = _can_compile(node) and not (is_independent and _is_better_outside(node))
        if is_ours:
            ends_region = device is not None and device_of(node) not in (None, device)
        else:  # PyTorch's nodes keep their order among themselves, as random draws must
            ends_region = node.op == "output" or mutates or is_mutation(node) or not is_independent
        if ends_region:
            yield from _worth_compiling(list(region))
            region, device, mutates = {}, None, False
        if is_ours:
            region |= dict.fromkeys((node, *items))
            device, mutates = device or device_of(node), mutates or is_mutation(node)
        else:
            yield from (node, *items)


def _with_their_items(graph: Graph) -> Iterator[list[Node]]:
    """Each node, and those that take its result apart. A tuple never leaves a region."""

    def with_items(node: Node) -> list[Node]:
        items = (user for user in node.users if user.target is operator.getitem)
        return [node, *(inner for item in items for inner in with_items(item))]

    return (with_items(node) for node in graph.nodes if node.target is not operator.getitem)


def _can_compile(node: Node) -> bool:
    return node.op == "call_function" and obstacle(node) is None


def _is_better_outside(node: Node) -> bool:
    """A size, or a view or an empty tensor for PyTorch alone, is not worth ending a region for."""
    return is_size(node) or not (computes(node) or any(map(_can_compile, node.users)))


def _worth_compiling(nodes: list[Node]) -> Iterator[Step]:
    for part in cut_at_repeats(nodes):
        yield from [part] if any(map(computes, part)) else part


# Cuts a long region where it repeats itself, so that a model's layers share their machine code.
# The code cache finds a region that it has seen, but nothing inside one. The cuts also let each
# layer's saved tensors go as soon as the backward pass is done with them.


# Shorter parts would lose more by not fusing, and by their calls, than they save in compiling.
MIN_PERIOD = 64
# The passes take more than linear time, so a region is cut at this length in any case.
MAX_NODES = 2000


def cut_at_repeats(nodes: list[Node]) -> list[list[Node]]:
    numbers: dict[Hashable, int] = {}
    kinds = np.array([numbers.setdefault(_kind(node), len(numbers)) for node in nodes])
    start, stop, period = _longest_repetition(kinds)
    if not period and len(nodes) <= MAX_NODES:
        return [nodes]
    costs = _costs_of_cuts(nodes)
    if not period:
        third = len(nodes) // 3
        cut = third + int(np.argmin(costs[third:-third]))
        return [*cut_at_repeats(nodes[:cut]), *cut_at_repeats(nodes[cut:])]
    first = min(range(start, start + period), key=lambda n: (costs[n + period], n))
    cuts = [0, *range(first, stop + 1, period), len(nodes)]
    return [part for a, b in pairwise(cuts) if a < b for part in cut_at_repeats(nodes[a:b])]


def _kind(node: Node) -> Hashable:
    value = node.meta.get("val")
    return node.target, str(value.shape) if isinstance(value, torch.Tensor) else None


def _longest_repetition(kinds: np.ndarray) -> tuple[int, int, int]:
    """The start, stop and period of the run that saves most. It has three periods at least."""
    saved, best = 0, (0, 0, 0)
    for period in range(MIN_PERIOD, min(len(kinds) // 3, MAX_NODES) + 1):
        breaks = np.flatnonzero(np.r_[True, kinds[period:] != kinds[:-period], True])
        longest = np.argmax(np.diff(breaks))
        start, length = int(breaks[longest]), int(breaks[longest + 1] - breaks[longest] - 1)
        if length >= 2 * period and length > saved:
            saved, best = length, (start, start + length + period, period)
    return best


def _costs_of_cuts(nodes: Sequence[Node]) -> np.ndarray:
    """For a cut before each node, the values that would have to go through memory for it."""
    position = {node: number for number, node in enumerate(nodes)}
    costs = np.zeros(len(nodes) + 1)
    for number, node in enumerate(nodes):
        if position.keys() >= node.users.keys():  # else it is a result anyway
            last = max((position[user] for user in node.users), default=number)
            costs[number + 1 : last + 1] += _cost_of_passing(node)
    return costs


def _cost_of_passing(node: Node) -> float:
    value = node.meta.get("val")
    if isinstance(value, list | tuple):
        return np.inf
    return likely_size(value) if isinstance(value, torch.Tensor) else 0
