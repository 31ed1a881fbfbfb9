"""Finds the values that should be computed early, because waiting would keep memory alive.

A value that is fused into a later sink holds on to every temporary that it reads. NumPy would
have computed it on the spot, and freed them.
"""

from __future__ import annotations

from bisect import bisect_right

from xdsl.ir import Operation, SSAValue

from tenfold.dialect.tensor.indexed import GatherOp
from tenfold.dialect.tensor.matmul import MatmulOp
from tenfold.dialect.tensor.reductions import ReduceOp
from tenfold.dialect.tensor.references import AllocOp, ReadOp, root_of
from tenfold.lowering.analysis.tensors import View, is_tensor, likely_size, users_of

# Each loop in a kernel has its own code, and a product its own buffers too.
MAX_LOOPS_IN_EXPRESSION = 4


def _allocates_between(allocations: list[int], start: int, sink: int) -> bool:
    """An allocation right before the sink is its own target, which storing would not put off."""
    return bisect_right(allocations, sink - 2) > bisect_right(allocations, start)


def holding_too_much(ops: list[Operation], stored: set[Operation]) -> set[Operation]:
    """More values to store, given those that already are."""
    position = {op: number for number, op in enumerate(ops)}
    producers = [op for op in ops if op.results and is_tensor(op.results[0])]
    computed_at: dict[Operation, int] = {}
    for op in reversed(producers):
        uses = (computed_at.get(user, position.get(user, 0)) for user in users_of(op))
        computed_at[op] = position[op] if op in stored else max(uses)
    allocations = [position[op] for op in ops if op in stored or isinstance(op, AllocOp)]

    more: set[Operation] = set()
    # For each value, the sizes of the temporaries that it reads, and the loops that it contains.
    held: dict[SSAValue, dict[SSAValue, int]] = {}
    loops: dict[SSAValue, set[Operation]] = {}
    for op in producers:
        (value,) = op.results
        size = likely_size(value)
        held[value] = {k: n for operand in op.operands for k, n in held.get(operand, {}).items()}
        loops[value] = set().union(*(loops.get(operand, ()) for operand in op.operands))
        if isinstance(op, ReadOp | GatherOp) and isinstance(
            (root := root_of(op.reference)).owner, AllocOp
        ):
            held[value][root] = likely_size(root)
        elif isinstance(op, ReduceOp | MatmulOp):
            loops[value].add(op)

        waits = _allocates_between(allocations, position[op], computed_at[op])
        large = [n for n in held[value].values() if n >= size]
        frees_memory = len(large) > 1 or (isinstance(op, ReduceOp) and bool(large))
        if not isinstance(op, View | ReadOp) and (
            (waits and frees_memory) or len(loops[value]) >= MAX_LOOPS_IN_EXPRESSION
        ):
            more.add(op)
        if op in stored or op in more:
            held[value], loops[value] = {value: size}, set()
    return more
