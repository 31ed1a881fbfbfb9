"""Decide which tensors go through memory. Every other one is computed where it is used.

A *sink* is a write, a scatter or a check. After this pass each sink can compute its whole
expression, from the reads up, at its own place in the program, without doing real work twice.
Storing too much is cheap: `tenfold-merge-kernels` removes the temporaries that it can.
"""

from __future__ import annotations

import sys
from bisect import bisect_right
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.builder import Cursor, erase_dead
from tenfold.dialect.control_flow import blocks_of
from tenfold.dialect.elementwise import ElementwiseOp
from tenfold.dialect.layout import Layout
from tenfold.dialect.tensor.indexed import GatherOp, ScatterOp
from tenfold.dialect.tensor.library import LibraryOp
from tenfold.dialect.tensor.matmul import MatmulOp
from tenfold.dialect.tensor.reductions import ReduceOp, ScanOp
from tenfold.dialect.tensor.references import AllocOp, ReadOp, WriteOp, layout_of, root_of
from tenfold.dialect.tensor.reindexing import ReindexOp
from tenfold.dialect.tensor.values import CastOp, ConvertOp
from tenfold.dialect.types import dtype_of, extents_of, kind_of
from tenfold.lowering.analysis.aliasing import Aliasing
from tenfold.lowering.analysis.tensors import (
    View,
    is_tensor,
    memory_orders,
    repeats_operand,
    users_of,
)
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.tensor.memory_pressure import holding_too_much
from tenfold.lowering.tensor.recompute import is_cheap_to_repeat
from tenfold.lowering.transforms.loops import cost_of

# A read is taken to conflict with the write after this many that it does not, to stay linear.
MAX_WRITES_COMPARED = 64

# A longer chain of ops is cut: LLVM's time grows with the square of a kernel's length.
MAX_DEPTH = 256

# The weight of a value is the instructions that one element takes, from memory up.
LOADED = 2  # a load, and perhaps a conversion
CHEAP = 6  # quicker to compute again than to store and load
FOLDED = sys.maxsize  # a loop of its own

_Loop = ReduceOp | MatmulOp | ScanOp


@dataclass(frozen=True)
class StoreValuesPass(FunctionPass):
    """Put into temporaries the tensors that a write would spoil, or that would be recomputed."""

    name = "tenfold-store-values"

    def rewrite(self, function: FuncOp) -> None:
        _return_references(function)
        aliasing = Aliasing(function)
        for block in blocks_of(function):
            _store_in(block, aliasing)


def _store_in(block: Block, aliasing: Aliasing) -> None:
    erase_dead(block.ops, lambda op: any(map(is_tensor, op.results)))
    choice = _Choice(list(block.ops), aliasing)
    orders = memory_orders(choice.producers)
    for op in choice.producers:
        if op not in choice.stored:
            continue
        write, order = choice.final_write(op), orders.get(op.results[0])
        if write is None and _converts(op, 2, 4):  # half the bytes, and they suit tensor cores
            _store_operand(op, order)
        else:
            _store(op, write, order)


def _return_references(function: FuncOp) -> None:
    """Give each returned tensor a new C-ordered buffer."""
    returned = function.body.block.last_op
    if not isinstance(returned, ReturnOp) or not any(map(is_tensor, returned.operands)):
        return
    cursor = Cursor.before(returned)
    for number, value in enumerate(returned.operands):
        if is_tensor(value):
            buffer = cursor.allocate(dtype_of(value.type), Layout.dense(extents_of(value)), "out")
            cursor.insert(WriteOp.of(value, buffer))
            returned.operands[number] = buffer
    function.update_function_type()


class _Deadline(NamedTuple):
    """The position of the first write that changes what a value reads."""

    position: int = sys.maxsize
    aligned: bool = False
    """Whether that write itself may still compute the value, element by element."""

    def allows(self, position: int) -> bool:
        return position < self.position + self.aligned


class _Choice:
    def __init__(self, ops: list[Operation], aliasing: Aliasing) -> None:
        self.producers = [op for op in ops if op.results and is_tensor(op.results[0])]
        self.stored: set[Operation] = set()
        self._aliasing = aliasing
        self._position = {op: number for number, op in enumerate(ops)}
        self._writes = aliasing.writes_near(ops)

        self._last_sink: dict[Operation, int] = {}
        self._in_loop: set[Operation] = set()
        self._products = {_rounded(op) for op in self.producers if isinstance(op, MatmulOp)}
        self._weight: dict[SSAValue, int] = {}
        self._depth: dict[SSAValue, int] = {}
        self._deadline: dict[SSAValue, _Deadline] = {}
        # What is worth storing anyway is computed on the spot, and so reads before later writes.
        self._choose_all(minds_writes=False)
        reads = (op for op in self.producers if isinstance(op, ReadOp | GatherOp))
        if any(self._next_write(read) != _Deadline() for read in reads):
            self._choose_all(minds_writes=True)
        self.stored |= holding_too_much(ops, self.stored)

    def _choose_all(self, *, minds_writes: bool) -> None:
        for op in reversed(self.producers):
            self._note_users(op)
        for op in self.producers:
            self._choose(op, self._deadline_of(op) if minds_writes else _Deadline())
        needed = set(self.stored)
        self._store_shared()
        for op in self.producers:
            if op in self.stored and op not in needed and is_cheap_to_repeat(op, self.stored):
                self.stored.remove(op)

    def final_write(self, op: Operation) -> WriteOp | None:
        """A write that fills an allocation with this value for good, as for a result."""
        for user in users_of(op):
            if (
                isinstance(user, WriteOp)
                and isinstance(alloc := user.reference.owner, AllocOp)
                and alloc.parent is op.parent
                and not alloc.sizes
                and len(self._writes[user.reference]) == 1
                and not any(isinstance(use.operation, LibraryOp) for use in user.reference.uses)
            ):
                return user
        return None

    def _note_users(self, op: Operation) -> None:
        users = users_of(op)
        sinks = (self._last_sink.get(user, self._position.get(user, 0)) for user in users)
        self._last_sink[op] = self._position[op] if op in self.stored else max(sinks)
        if any(isinstance(u, _Loop | ScatterOp) or u in self._in_loop for u in users):
            self._in_loop.add(op)

    def _choose(self, op: Operation, deadline: _Deadline) -> None:
        (value,), weight = op.results, self._weight_of(op)
        depth = 1 + max((self._depth.get(operand, 0) for operand in op.operands), default=0)
        if not isinstance(op, View) and (
            op in self.stored
            or depth > MAX_DEPTH
            or self._must_store(op, deadline)
            or self._repeats(op, weight)
        ):
            self.stored.add(op)
            weight, depth, deadline = 1, 0, _Deadline()
        self._weight[value], self._depth[value], self._deadline[value] = weight, depth, deadline

    def _weight_of(self, op: Operation) -> int:
        below = [self._weight.get(operand, 0) for operand in op.operands]
        if isinstance(op, _Loop) or FOLDED in below:
            return FOLDED
        own = 0 if isinstance(op, View) else CHEAP if isinstance(op, GatherOp) else cost_of(op)
        return min(own + sum(below), FOLDED - 1)

    def _deadline_of(self, op: Operation) -> _Deadline:
        deadlines = [self._deadline.get(operand, _Deadline()) for operand in op.operands]
        if isinstance(op, ReadOp | GatherOp):
            deadlines.append(self._next_write(op))
        first = min(deadlines, default=_Deadline())
        return (
            first if isinstance(op, ReadOp | ElementwiseOp | CastOp) else _Deadline(first.position)
        )

    def _next_write(self, read: ReadOp | GatherOp) -> _Deadline:
        root, layout = root_of(read.reference), layout_of(read.reference)
        writes = self._writes[root]
        first = bisect_right(writes, self._position[read], key=self._position.__getitem__)
        for count, write in enumerate(writes[first : first + MAX_WRITES_COMPARED + 1]):
            if not isinstance(write, WriteOp | ScatterOp):
                return _Deadline(self._position[write])
            same_root, written = root_of(write.reference) is root, layout_of(write.reference)
            if same_root and isinstance(write, WriteOp) and layout.same_elements(written):
                return _Deadline(self._position[write], aligned=True)
            if not same_root or count == MAX_WRITES_COMPARED or layout.may_intersect(written):
                return _Deadline(self._position[write])
        return _Deadline()

    def _must_store(self, op: Operation, deadline: _Deadline) -> bool:
        """Whether computing the value later would be wrong, or impossible."""
        users = users_of(op)
        if isinstance(op, ScanOp) and not (len(users) == 1 and isinstance(users[0], WriteOp)):
            return True
        for user in users:
            position = self._position.get(user, 0)
            if isinstance(user, ElementwiseOp | CastOp | WriteOp):
                in_time = deadline.allows(position)
            else:  # looking past a view stores the small operand, and never the repeated one
                last = self._last_sink[user] if isinstance(user, View) else position
                in_time = last < deadline.position
            if not in_time:
                return True
        return False

    def _repeats(self, op: Operation, weight: int) -> bool:
        """Whether a loop would compute the value many times over.

        Arithmetic under a plain broadcast is left in its kernel, which hoists it.
        """
        if op in self._products and (op in self._in_loop or _is_cut_up(op)):
            return True  # a product is only fast as the outer loop of its kernel, and whole
        if weight <= LOADED:
            return False
        repeaters = _repeating_users(op)
        in_loop = any(isinstance(user, MatmulOp) or user in self._in_loop for user in repeaters)
        return in_loop or (weight == FOLDED and bool(repeaters))

    def _store_shared(self) -> None:
        """Store the values that take real work and are wanted at more than one index."""
        wanted_at: dict[Operation, Hashable] = {}
        for op in reversed(self.producers):
            places = {self._place(user, wanted_at) for user in users_of(op)}
            is_shared = len(places) > 1 or None in places
            if is_shared and self._weight[op.results[0]] > CHEAP and not isinstance(op, View):
                self.stored.add(op)
            wanted_at[op] = op if op in self.stored else None if is_shared else places.pop()

    @staticmethod
    def _place(user: Operation, wanted_at: dict[Operation, Hashable]) -> Hashable:
        """Names the sink and the index at which `user` takes its operands; None for several."""
        place = wanted_at.get(user, user)
        return place if place is None or isinstance(user, ElementwiseOp | CastOp) else user


def _repeating_users(op: Operation) -> list[Operation]:
    """The ops that repeat this value, directly or beyond views that do not."""
    found, pending = [], users_of(op)
    while pending:
        if repeats_operand(user := pending.pop()):
            found.append(user)
        elif isinstance(user, View) or _widens_factor(user):
            pending += users_of(user)
    return found


def _converts(op: Operation, source_bytes: int, result_bytes: int) -> bool:
    """Whether the op converts between floats of these sizes."""
    if not isinstance(op, ConvertOp):
        return False
    dtypes = (dtype_of(value.type) for value in (op.input, op.result))
    return [(kind_of(d), d.itemsize) for d in dtypes] == [("f", source_bytes), ("f", result_bytes)]


def _widens_factor(op: Operation) -> bool:
    return _converts(op, 2, 4) and any(isinstance(u, MatmulOp) for u in _repeating_users(op))


def _rounded(product: MatmulOp) -> Operation:
    """The op that rounds a product to 16 bits, perhaps after a bias; or else the product."""
    op: Operation = product
    while len(users := users_of(op)) == 1:
        (op,) = users
        if _converts(op, 4, 2):
            return op
        if not isinstance(op, ElementwiseOp):
            break
    return product


def _is_cut_up(product: Operation) -> bool:
    """Whether a reshape further on splits the rows or the columns of a product."""
    pending = [product]
    for op in pending:
        for user in users_of(op):
            if isinstance(user, ReindexOp):
                if any(sum(n != 0 for n in row[:-1]) > 1 for row in user.rows[-2:]):
                    return True
            elif isinstance(user, ElementwiseOp | CastOp) and user not in pending:
                pending.append(user)
    return False


def _store_operand(op: Operation, order: tuple[int, ...] | None) -> None:
    cursor, (value,) = Cursor.before(op), op.operands
    buffer = cursor.allocate(dtype_of(value.type), Layout.dense(extents_of(value), order), "tmp")
    cursor.insert(WriteOp.of(value, buffer))
    op.operands = [cursor.value(ReadOp.of(buffer))]


def _store(op: Operation, write: WriteOp | None, order: tuple[int, ...] | None) -> None:
    """Write the value as soon as it is known, and let every other user read it back."""
    (value,), block = op.results, op.parent
    assert op.next_op is not None and block is not None and block.first_op is not None
    if write is not None:  # its buffer may have views already, which must stay below it
        alloc = write.reference.owner
        assert isinstance(alloc, AllocOp)
        write.detach()
        if alloc is not block.first_op:
            alloc.detach()
            block.insert_op_before(alloc, block.first_op)
    cursor = Cursor.before(op.next_op)
    cursor.location = op.location
    if write is None:
        layout = Layout.dense(extents_of(value), order)
        write = WriteOp.of(value, cursor.allocate(dtype_of(value.type), layout, "tmp"))
    read = ReadOp.of(write.reference)
    value.replace_uses_with_if(read.result, lambda use: use.operation is not write)
    cursor.insert(write)
    cursor.insert(read)
