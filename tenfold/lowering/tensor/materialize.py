"""Materialization (Inductor's *realize*): decide which tensors go through memory.

    %s = sum(read %x)                  write sum(read %x), %tmp
    write %zeros, %x            ->     write %zeros, %x
    write %s * 2, %y                   write (read %tmp) * 2, %y

Every other tensor is computed where it is used. A value is stored to avoid a write-after-read
hazard, as above, to avoid doing real work twice, or to free the temporaries that it reads.

A *sink* is a write, a scatter or a check. After this pass each sink can compute its whole
expression, from the reads up, at its own point in the program. Storing too much is cheap:
`tenfold-merge-kernels` removes the temporaries that it can.
"""

import sys
from bisect import bisect_right
from collections.abc import Hashable
from typing import NamedTuple

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.builder import OpBuilder, erase_dead
from tenfold.dialect.control_flow import blocks_of
from tenfold.dialect.elementwise import ElementwiseOp
from tenfold.dialect.tensor.indexed import GatherOp, ScatterOp
from tenfold.dialect.tensor.library import ArrayCallOp
from tenfold.dialect.tensor.matmul import MatmulOp
from tenfold.dialect.tensor.reductions import AlongAxesOp, ReductionOp, ScanOp
from tenfold.dialect.tensor.references import AllocOp, ReadOp, WriteOp, layout_of, root_of
from tenfold.dialect.tensor.reindexing import ReindexOp
from tenfold.dialect.tensor.values import CastOp, ConvertOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.aliasing import Aliasing, WriteOrder
from tenfold.lowering.analysis.cost import cost_of
from tenfold.lowering.analysis.dataflow import defining_op
from tenfold.lowering.analysis.tensors import (
    View,
    gives_tensor,
    is_tensor,
    likely_size,
    memory_orders,
    repeats_operand,
    users_of,
)
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms.rewriting import after, move
from tenfold.lowering.transforms.staging import materialize, store_tensor
from tenfold.runtime.dtypes import kind_of

# A read is taken to conflict with the write after this many that it does not, to stay linear.
MAX_WRITES_COMPARED = 64

# A longer chain of ops is cut: LLVM's time grows with the square of a kernel's length.
MAX_DEPTH = 256

# The weight of a value is the instructions that one element takes, from memory up.
LOADED = 2  # a load, and perhaps a conversion
CHEAP = 6  # quicker to compute again than to store and load
HAS_LOOP = sys.maxsize  # a loop of its own

_Loop = AlongAxesOp | MatmulOp

# About the instructions that a store and a later load cost, once the array has left the cache.
MAX_RECOMPUTED_COST = 10

# Each loop in a kernel has its own code, and a matmul its own buffers too.
MAX_LOOPS_IN_EXPRESSION = 4


class MaterializePass(FunctionPass):
    """Materialization: store the tensors that a later write would change, or that are reused."""

    name = "tenfold-store-values"

    def rewrite(self, function: FuncOp) -> None:
        _return_references(function)
        aliasing = Aliasing(function)
        for block in blocks_of(function):
            _store_in(block, aliasing)


def _store_in(block: Block, aliasing: Aliasing) -> None:
    erase_dead(block.ops, gives_tensor)
    choice = _Materialization(WriteOrder(block, aliasing))
    orders = memory_orders(choice.producers)
    for op in choice.producers:
        if op not in choice.stored:
            continue
        write, order = choice.final_write(op), orders.get(op.results[0])
        if write is not None:
            _write_early(op, write)
        elif _converts(op, 2, 4):  # half the bytes, and they suit tensor cores
            builder = OpBuilder.before(op)
            op.operands = [builder.value(ReadOp.of(store_tensor(builder, op.operands[0], order)))]
        else:
            materialize(op, order)


def _return_references(function: FuncOp) -> None:
    """Give each returned tensor a new C-ordered buffer."""
    returned = function.body.block.last_op
    if not isinstance(returned, ReturnOp) or not any(map(is_tensor, returned.operands)):
        return
    builder = OpBuilder.before(returned)
    for number, value in enumerate(returned.operands):
        if is_tensor(value):
            returned.operands[number] = store_tensor(builder, value, name="out")
    function.update_function_type()


class _Hazard(NamedTuple):
    """A write-after-read hazard: the first write that changes what a value reads."""

    position: int = sys.maxsize
    aligned: bool = False
    """Whether that write itself may still compute the value, element by element."""

    def allows(self, position: int) -> bool:
        return position < self.position + self.aligned


class _Materialization:
    """Chooses the values of one block that are `stored`."""

    def __init__(self, order: WriteOrder) -> None:
        self._order, self._position, self._writes = order, order.position, order.writes
        self.producers = [op for op in order.position if op.results and is_tensor(op.results[0])]
        self.stored: set[Operation] = set()

        self._last_sink: dict[Operation, int] = {}
        self._in_loop: set[Operation] = set()
        self._matmuls = {_rounded(op) for op in self.producers if isinstance(op, MatmulOp)}
        self._weight: dict[SSAValue, int] = {}
        self._depth: dict[SSAValue, int] = {}
        self._hazard: dict[SSAValue, _Hazard] = {}
        # What is worth storing anyway is computed on the spot, and so reads before later writes.
        self._choose_all(minds_writes=False)
        reads = (op for op in self.producers if isinstance(op, ReadOp | GatherOp))
        if any(self._next_write(read) != _Hazard() for read in reads):
            self._choose_all(minds_writes=True)
        self.stored |= _holding_too_much(self.producers, self._position, self.stored)

    def _choose_all(self, *, minds_writes: bool) -> None:
        for op in reversed(self.producers):
            self._note_users(op)
        for op in self.producers:
            self._choose(op, self._hazard_of(op) if minds_writes else _Hazard())
        needed = set(self.stored)
        self._store_shared()
        for op in self.producers:
            if op in self.stored and op not in needed and _is_cheap_to_repeat(op, self.stored):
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
                and not any(isinstance(use.operation, ArrayCallOp) for use in user.reference.uses)
            ):
                return user
        return None

    def _note_users(self, op: Operation) -> None:
        users = users_of(op)
        sinks = (self._last_sink.get(user, self._position.get(user, 0)) for user in users)
        self._last_sink[op] = self._position[op] if op in self.stored else max(sinks)
        if any(isinstance(u, _Loop | ScatterOp) or u in self._in_loop for u in users):
            self._in_loop.add(op)

    def _choose(self, op: Operation, hazard: _Hazard) -> None:
        (value,), weight = op.results, self._weight_of(op)
        depth = 1 + max((self._depth.get(operand, 0) for operand in op.operands), default=0)
        if not isinstance(op, View) and (
            op in self.stored
            or depth > MAX_DEPTH
            or self._must_store(op, hazard)
            or self._repeats(op, weight)
        ):
            self.stored.add(op)
            weight, depth, hazard = 1, 0, _Hazard()
        self._weight[value], self._depth[value], self._hazard[value] = weight, depth, hazard

    def _weight_of(self, op: Operation) -> int:
        below = [self._weight.get(operand, 0) for operand in op.operands]
        if isinstance(op, _Loop) or HAS_LOOP in below:
            return HAS_LOOP
        own = 0 if isinstance(op, View) else CHEAP if isinstance(op, GatherOp) else cost_of(op)
        return min(own + sum(below), HAS_LOOP - 1)

    def _hazard_of(self, op: Operation) -> _Hazard:
        hazards = [self._hazard.get(operand, _Hazard()) for operand in op.operands]
        if isinstance(op, ReadOp | GatherOp):
            hazards.append(self._next_write(op))
        first = min(hazards, default=_Hazard())
        return first if isinstance(op, ReadOp | ElementwiseOp | CastOp) else _Hazard(first.position)

    def _next_write(self, read: ReadOp | GatherOp) -> _Hazard:
        root, layout = root_of(read.reference), layout_of(read.reference)
        writes = self._writes[root]
        first = self._order.count_before(root, self._position[read])
        for count, write in enumerate(writes[first : first + MAX_WRITES_COMPARED + 1]):
            if not isinstance(write, WriteOp | ScatterOp):
                return _Hazard(self._position[write])
            same_root, written = root_of(write.reference) is root, layout_of(write.reference)
            if same_root and isinstance(write, WriteOp) and layout.same_elements(written):
                return _Hazard(self._position[write], aligned=True)
            if not same_root or count == MAX_WRITES_COMPARED or layout.may_intersect(written):
                return _Hazard(self._position[write])
        return _Hazard()

    def _must_store(self, op: Operation, hazard: _Hazard) -> bool:
        """Whether computing the value later would be wrong, or impossible."""
        users = users_of(op)
        if isinstance(op, ScanOp) and not (len(users) == 1 and isinstance(users[0], WriteOp)):
            return True
        for user in users:
            position = self._position.get(user, 0)
            if isinstance(user, ElementwiseOp | CastOp | WriteOp):
                in_time = hazard.allows(position)
            else:  # looking past a view stores the small operand, and never the repeated one
                last = self._last_sink[user] if isinstance(user, View) else position
                in_time = last < hazard.position
            if not in_time:
                return True
        return False

    def _repeats(self, op: Operation, weight: int) -> bool:
        """Whether a loop would compute the value many times over.

        Arithmetic under a plain broadcast is left in its kernel, which hoists it.
        """
        if op in self._matmuls and (op in self._in_loop or _is_cut_up(op)):
            return True  # a matmul is only fast as the outer loop of its kernel, and whole
        if weight <= LOADED:
            return False
        repeaters = _repeating_users(op)
        in_loop = any(isinstance(user, MatmulOp) or user in self._in_loop for user in repeaters)
        return in_loop or (weight == HAS_LOOP and bool(repeaters))

    def _store_shared(self) -> None:
        """Store the values that take real work and are wanted at more than one index."""
        wanted_at: dict[Operation, Hashable] = {}
        for op in reversed(self.producers):
            sites = {self._use_site(user, wanted_at) for user in users_of(op)}
            is_shared = len(sites) > 1 or None in sites
            if is_shared and self._weight[op.results[0]] > CHEAP and not isinstance(op, View):
                self.stored.add(op)
            wanted_at[op] = op if op in self.stored else None if is_shared else sites.pop()

    @staticmethod
    def _use_site(user: Operation, wanted_at: dict[Operation, Hashable]) -> Hashable:
        """Names the sink and the index at which `user` takes its operands; None for several."""
        site = wanted_at.get(user, user)
        return site if site is None or isinstance(user, ElementwiseOp | CastOp) else user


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


def _rounded(matmul: MatmulOp) -> Operation:
    """The op that rounds a matmul to 16 bits, perhaps after a bias; or else the matmul."""
    op: Operation = matmul
    while len(users := users_of(op)) == 1:
        (op,) = users
        if _converts(op, 4, 2):
            return op
        if not isinstance(op, ElementwiseOp):
            break
    return matmul


def _is_cut_up(matmul: Operation) -> bool:
    """Whether a reshape further on splits the rows or the columns of a matmul."""
    pending = [matmul]
    for op in pending:
        for user in users_of(op):
            if isinstance(user, ReindexOp):
                if any(sum(n != 0 for n in row[:-1]) > 1 for row in user.rows[-2:]):
                    return True
            elif isinstance(user, ElementwiseOp | CastOp) and user not in pending:
                pending.append(user)
    return False


def _write_early(op: Operation, write: WriteOp) -> None:
    """Move a value's final write up to it, and let every other user read the value back."""
    (value,), alloc, block = op.results, defining_op(write.reference), op.parent
    assert block is not None
    write.detach()
    if alloc is not block.first_op:  # its buffer may have views already, which must stay below it
        move([alloc], OpBuilder(block, block.first_op))
    builder, read = after(op), ReadOp.of(write.reference)
    builder.location = op.location
    value.replace_uses_with_if(read.result, lambda use: use.operation is not write)
    builder.insert(write)
    builder.insert(read)


def _is_cheap_to_repeat(root: Operation, stored: set[Operation]) -> bool:
    """Rematerialization: whether a value takes few instructions, and loads no more than its copy.

    A gradient uses most values of its forward pass again. Of those that follow from one stored
    array in a few instructions, only that array needs to go through memory.
    """
    size = likely_size(root.results[0])
    ops, streams, cost = [root], 0, 0
    for op in ops:
        if isinstance(op, ReadOp) or (op in stored and op is not root):
            streams += likely_size(op.results[0]) >= size
            continue
        if not isinstance(op, ElementwiseOp | CastOp | View):
            return False
        cost += 0 if isinstance(op, View) else cost_of(op)
        if cost > MAX_RECOMPUTED_COST:
            return False
        for operand in filter(is_tensor, op.operands):
            if isinstance(operand.owner, Operation) and operand.owner not in ops:
                ops.append(operand.owner)
    return streams <= 1


def _allocates_between(allocations: list[int], start: int, sink: int) -> bool:
    """Whether memory is allocated in between, other than the sink's target just before it."""
    return bisect_right(allocations, sink - 2) > bisect_right(allocations, start)


def _holding_too_much(
    producers: list[Operation], position: dict[Operation, int], stored: set[Operation]
) -> set[Operation]:
    """More values to store, against memory pressure, given those that already are.

    A value that is fused into a later sink holds on to every temporary that it reads. NumPy would
    have computed it on the spot, and freed them.
    """
    computed_at: dict[Operation, int] = {}
    for op in reversed(producers):
        uses = (computed_at.get(user, position.get(user, 0)) for user in users_of(op))
        computed_at[op] = position[op] if op in stored else max(uses)
    allocations = [n for op, n in position.items() if op in stored or isinstance(op, AllocOp)]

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
        elif isinstance(op, ReductionOp | MatmulOp):
            loops[value].add(op)

        waits = _allocates_between(allocations, position[op], computed_at[op])
        large = [n for n in held[value].values() if n >= size]
        frees_memory = len(large) > 1 or (isinstance(op, ReductionOp) and bool(large))
        if not isinstance(op, View | ReadOp) and (
            (waits and frees_memory) or len(loops[value]) >= MAX_LOOPS_IN_EXPRESSION
        ):
            more.add(op)
        if op in stored or op in more:
            held[value], loops[value] = {value: size}, set()
    return more
