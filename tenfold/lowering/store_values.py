"""Decide which tensors go through memory. Every other one is computed where it is used.

A *sink* is a write or a check. After this pass each sink can compute its whole expression,
from the reads up, at its own place in the program, and no work is done for two sinks.
Storing too much is cheap: `tenfold-merge-kernels` removes the temporaries that it can.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass

from xdsl.dialects.builtin import TensorType
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.cursor import Cursor
from tenfold.dialect.layout import Layout
from tenfold.dialect.references import AllocOp, ReadOp, WriteOp, layout_of
from tenfold.dialect.types import dtype_of, shape_of
from tenfold.dialect.values import BroadcastOp, CastOp
from tenfold.lowering.aliasing import Access, Aliasing, Relation
from tenfold.lowering.function_pass import FunctionPass

# A read is taken to conflict with the write after this many that it does not, to stay linear.
MAX_WRITES_COMPARED = 64


@dataclass(frozen=True)
class StoreValuesPass(FunctionPass):
    """Put into temporaries the tensors that a write would spoil, or that two sinks need."""

    name = "tenfold-store-values"

    def rewrite(self, function: FuncOp) -> None:
        _return_references(function)
        ops = list(function.body.block.ops)
        producers = [op for op in ops if op.results and is_tensor(op.results[0])]
        position = {op: number for number, op in enumerate(ops)}
        stored = _spoiled(producers, position, _Writes(ops, Aliasing(function)))
        stored |= _shared(producers, stored)
        orders = _memory_orders(producers)
        for op in producers:
            if op in stored:
                _store(op.results[0], orders.get(op.results[0]))


def is_tensor(value: SSAValue) -> bool:
    return isinstance(value.type, TensorType)


def _users(op: Operation) -> list[Operation]:
    return [use.operation for use in op.results[0].uses]


def _return_references(function: FuncOp) -> None:
    """Give each returned tensor a new C-ordered buffer."""
    returned = function.body.block.last_op
    if not isinstance(returned, ReturnOp) or not any(map(is_tensor, returned.operands)):
        return
    cursor = Cursor.before(returned)
    for number, value in enumerate(returned.operands):
        if is_tensor(value):
            layout = Layout.dense(shape_of(value.type))
            buffer = cursor.value(AllocOp.of(dtype_of(value.type), layout), "out")
            cursor.insert(WriteOp.of(value, buffer))
            returned.operands[number] = buffer
    function.update_function_type()


class _Writes:
    def __init__(self, ops: list[Operation], aliasing: Aliasing) -> None:
        self._aliasing = aliasing
        self._near: dict[SSAValue, list[tuple[int, Access]]] = defaultdict(list)
        for position, op in enumerate(ops):
            if isinstance(op, WriteOp):
                access = Access.through(op.reference)
                for root in aliasing.roots_near(access.root):
                    self._near[root].append((position, access))

    def deadline(self, read: Access, position: int) -> float:
        """The last position at which a read from `position` still gives the same values.

        A write that is aligned with the read may do the reading itself, element by element.
        """
        writes = self._near[read.root]
        first = bisect_right(writes, position, key=lambda write: write[0])
        for count, (later, write) in enumerate(writes[first : first + MAX_WRITES_COMPARED + 1]):
            relation = self._aliasing.relate(read, write)
            if relation is Relation.ALIGNED:
                return later
            if relation is Relation.CROSSED or count == MAX_WRITES_COMPARED:
                return later - 0.5
        return math.inf


def _spoiled(
    producers: list[Operation], position: dict[Operation, int], writes: _Writes
) -> set[Operation]:
    """The latest values that can still be computed before a write changes what they read."""
    needed_until: dict[Operation, int] = {}
    for op in reversed(producers):
        ends = (needed_until.get(user, position.get(user, 0)) for user in _users(op))
        needed_until[op] = max(ends, default=0)

    deadline: dict[SSAValue, float] = {}
    stored = set()
    for op in producers:
        if isinstance(op, ReadOp):
            limit = writes.deadline(Access.through(op.reference), position[op])
        else:
            limit = min(deadline.get(operand, math.inf) for operand in op.operands)
        # Looking past a broadcast stores the small operand and never the repeated one.
        last_use = max(
            (
                needed_until[user] if isinstance(user, BroadcastOp) else position.get(user, 0)
                for user in _users(op)
            ),
            default=0,
        )
        if last_use > limit:
            stored.add(op)
        else:
            deadline[op.results[0]] = limit
    return stored


def _shared(producers: list[Operation], stored: set[Operation]) -> set[Operation]:
    """The values that took work and feed more than one sink."""
    free: set[Operation] = set()
    for op in producers:
        if isinstance(op, ReadOp | BroadcastOp) or (
            isinstance(op, CastOp) and isinstance(op.input.owner, ReadOp)
        ):
            free.add(op)

    sinks: dict[Operation, set[Operation]] = {}
    shared = set()
    for op in reversed(producers):
        reached = set().union(*(sinks.get(user, {user}) for user in _users(op)))
        if len(reached) > 1 and op not in free:
            shared.add(op)
        sinks[op] = {op} if op in stored or op in shared else reached
    return shared


def _memory_orders(producers: list[Operation]) -> dict[SSAValue, tuple[int, ...]]:
    """Each value's axis order: that of the first array of its own shape that it reads."""
    orders: dict[SSAValue, tuple[int, ...]] = {}
    for op in producers:
        if isinstance(op, ReadOp):
            orders[op.result] = layout_of(op.reference).order
        elif not isinstance(op, BroadcastOp):
            known = [orders[operand] for operand in op.operands if operand in orders]
            if known:
                orders[op.results[0]] = known[0]
    return orders


def _store(value: SSAValue, order: tuple[int, ...] | None) -> None:
    assert isinstance(value.owner, Operation) and value.owner.next_op is not None
    cursor = Cursor.before(value.owner.next_op)
    cursor.location = value.owner.location
    layout = Layout.dense(shape_of(value.type), order)
    buffer = cursor.value(AllocOp.of(dtype_of(value.type), layout), "tmp")
    read = ReadOp.of(buffer)
    value.replace_all_uses_with(read.result)
    cursor.insert(WriteOp.of(value, buffer))
    cursor.insert(read)
