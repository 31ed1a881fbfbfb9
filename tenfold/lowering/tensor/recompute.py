"""Finds the shared values that are quicker to compute again, given which others are stored.

A gradient uses most values of its forward pass again. Of those that follow from one stored array
in a few instructions, only that array needs to go through memory.
"""

from __future__ import annotations

from xdsl.ir import Operation

from tenfold.dialect.elementwise import ElementwiseOp
from tenfold.dialect.tensor.references import ReadOp
from tenfold.dialect.tensor.values import CastOp
from tenfold.lowering.analysis.tensors import View, is_tensor, likely_size
from tenfold.lowering.transforms.loops import cost_of

# About the instructions that a store and a later load cost, once the array has left the cache.
MAX_COST = 10


def is_cheap_to_repeat(root: Operation, stored: set[Operation]) -> bool:
    """Whether it takes few instructions, and loads no more than its own copy would."""
    size = likely_size(root.results[0])
    ops, streams, cost = [root], 0, 0
    for op in ops:
        if isinstance(op, ReadOp) or (op in stored and op is not root):
            streams += likely_size(op.results[0]) >= size
            continue
        if not isinstance(op, ElementwiseOp | CastOp | View):
            return False
        cost += 0 if isinstance(op, View) else cost_of(op)
        if cost > MAX_COST:
            return False
        for operand in filter(is_tensor, op.operands):
            if isinstance(operand.owner, Operation) and operand.owner not in ops:
                ops.append(operand.owner)
    return streams <= 1
