"""Cuts a long region where it repeats itself, so that a model's layers share their machine code.

The code cache finds a region that it has seen, but nothing inside one. The cuts also let each
layer's saved tensors go as soon as the backward pass is done with them.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch.fx import Node

from tenfold.frontend.torch.support import likely_size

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
    """The start, stop and period of the stretch that saves most. It has three periods at least."""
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
