"""Analyses of the IR that an attempt has traced, from which the next attempt's plan is made.

They tell whether a body may raise or needs data, which loops a value depends on, which of the
tags that loops and branches carry are dead, and whether a copy can be told from its original.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

from xdsl.dialects import scf
from xdsl.dialects.builtin import MemRefType, TensorType
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue
from xdsl.traits import IsTerminator, Pure

from tenfold.dialect.control_flow import (
    blocks_in,
    escapes,
    host_ops,
    incoming,
    is_carried_buffer,
    loops_around,
    origins_of,
)
from tenfold.dialect.tensor.host_call import HostCallOp
from tenfold.dialect.tensor.library import LibraryOp
from tenfold.dialect.tensor.references import CheckOp, ViewOp, root_of
from tenfold.dialect.tensor.values import ConstantOp
from tenfold.frontend.capture.syntax.sites import Site
from tenfold.frontend.numpy.scalars.errors import TOO_LONG
from tenfold.frontend.numpy.scalars.integers import NEGATIVE_POWER
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.storage import ConstantStorage, Storage
from tenfold.frontend.tracer.trace import Trace, current
from tenfold.lowering.analysis.aliasing import roots_written_by
from tenfold.runtime.arrays.memory import Memory, may_overlap


def checks_in(ops: Iterable[Operation]) -> Iterator[CheckOp]:
    return (inner for op in ops for inner in op.walk() if isinstance(inner, CheckOp))


def is_for_overflow(check: CheckOp) -> bool:
    """Whether it fails where an int leaves what 64 bits can hold."""
    return check.message.data.startswith((TOO_LONG, NEGATIVE_POWER))


def may_raise(body: Block) -> bool:
    """Whether it may, other than for an overflow, which a counter takes centuries to reach."""
    has_call = any(isinstance(op, LibraryOp | HostCallOp) for op in body.walk())
    return has_call or not all(map(is_for_overflow, checks_in(body.ops)))


def needs_no_data(body: Block, inputs: Sequence[SSAValue]) -> bool:
    """Whether a body computes only with constant scalars."""
    ops = list(body.walk())
    inside = {body, *ops, *(block for op in ops for block in blocks_in(op))}
    used = [*inputs, *(value for op in ops for value in op.operands)]
    return not any(isinstance(op, HostCallOp) for op in ops) and not any(
        isinstance(value.type, MemRefType | TensorType)
        or not (value.owner in inside or isinstance(value.owner, ConstantOp))
        for value in used
    )


# Backward slices


@dataclass
class LoopInputs:
    """A compiled loop, whose op may not have been made yet."""

    site: Site
    inputs: Sequence[SSAValue]
    """For each argument of the body, its first value; for a counter, the bound."""


class BackwardSlicer:
    """Finds the compiled loops in the backward slice of a value: those to unroll for a constant."""

    def __init__(self, outermost: Block) -> None:
        self._outermost = outermost
        self.loops: dict[Block, LoopInputs] = {}
        """By the block of the body."""

    def loops_behind(self, values: Iterable[SSAValue]) -> list[Site]:
        """Their sites; none if a value depends on an outside array or on a host call."""
        sites, pending = [], list(values)
        seen = set(pending)
        for value in pending:
            owner, is_memory = value.owner, isinstance(value.type, MemRefType)
            if (owner is self._outermost and is_memory) or isinstance(owner, HostCallOp):
                return []
            blocks = [owner] if isinstance(owner, Block) else blocks_in(owner)
            sites += [self.loops[block].site for block in blocks if block in self.loops]
            sites += self._loops_around_users(value) if is_memory else []
            new = {*self._sources(value), *(_written_to(value) if is_memory else ())} - seen
            pending += new
            seen |= new
        return sites

    def _sources(self, value: SSAValue) -> Sequence[SSAValue]:
        owner = value.owner
        if isinstance(owner, Operation):
            steering = owner.operands[:1] if isinstance(owner, scf.IfOp) else ()
            return [*steering, *incoming(value)] if owner.regions else owner.operands
        if owner.parent is not None and (value is not owner.args[0] or owner not in self.loops):
            return [] if owner is self._outermost else incoming(value)
        assert isinstance(value, BlockArgument)
        return [self.loops[owner].inputs[value.index]] if owner in self.loops else []

    def _loops_around_users(self, buffer: SSAValue) -> list[Site]:
        """The loops that use a buffer. An array stops being a constant when a loop uses it."""
        sites = []
        for use in buffer.uses:
            block = use.operation.parent
            while block is not None:
                sites += [self.loops[block].site] if block in self.loops else []
                block = block.parent_block()
        return sites


def _written_to(reference: SSAValue) -> list[SSAValue]:
    found: list[SSAValue] = []
    for user in (use.operation for use in reference.uses):
        if isinstance(user, ViewOp):
            found += [user.result] if user.source is reference else []
        elif not (user.results or user.has_trait(IsTerminator)):
            found += user.operands
    return found


# Dead tags


# A pure op, or the result of a loop or a branch, which stands for its place among carried values.
Node = Operation | OpResult


def _inputs_of(slot: OpResult) -> list[tuple[Operation, int]]:
    """Each op that supplies a value for a carried result, with the operand's position."""
    op, from_end = slot.op, len(slot.op.results) - slot.index
    givers = [block.last_op for block in blocks_in(op)] + [op] * (not isinstance(op, scf.IfOp))
    return [(giver, len(giver.operands) - from_end) for giver in givers if giver is not None]


def _arguments_of(slot: OpResult) -> list[SSAValue]:
    from_end = len(slot.op.results) - slot.index
    return [block.args[-from_end] for block in blocks_in(slot.op) if block.args]


class TagLiveness:
    """Liveness of carried results: whether they reach an effect, or a place not among `slots`."""

    def __init__(self, slots: Iterable[OpResult]) -> None:
        self._slots = {place: slot for slot in slots for place in _inputs_of(slot)}
        self._live: set[Node] = set()
        self.dead: set[Node] = set()

    def is_live(self, values: Sequence[SSAValue], end: Operation | None = None) -> bool:
        """Whether one of the values is live. Uses by `end` do not count."""
        pending, seen = list(values), set[Node]()
        for value in pending:
            for node in self._users(value, end):
                if node is None or node in self._live:
                    return True
                if node not in seen and node not in self.dead:
                    seen.add(node)
                    pending += node.results if isinstance(node, Operation) else _values_of(node)
        self.dead |= seen
        return False

    def is_live_slot(self, slot: OpResult) -> bool:
        is_live = self.is_live(_values_of(slot))
        (self._live if is_live else self.dead).add(slot)
        return is_live

    def _users(self, value: SSAValue, end: Operation | None) -> Iterator[Node | None]:
        for use in value.uses:
            op = use.operation
            if (slot := self._slots.get((op, use.index))) is not None:
                yield slot
            elif op is not end and op.parent is not None:
                is_pure = op.has_trait(Pure) and not (op.regions or op.has_trait(IsTerminator))
                yield op if is_pure else None


def _values_of(slot: OpResult) -> list[SSAValue]:
    return [slot, *_arguments_of(slot)]


def prune_tags(slots: Sequence[OpResult], outermost: Block) -> None:
    """Erase those of these results that are dead, and the ops that only compute with them."""
    liveness = TagLiveness(slots)
    dead = [slot for slot in reversed(slots) if not liveness.is_live_slot(slot)]
    for op in list(outermost.walk()) if dead else ():
        if op in liveness.dead:
            op.detach()
            op.drop_all_references()
    for slot in dead:
        _erase(slot)


def _erase(slot: OpResult) -> None:
    for giver, position in _inputs_of(slot):
        giver.operands = [value for n, value in enumerate(giver.operands) if n != position]
    for argument in _arguments_of(slot):
        argument.block.erase_arg(argument, safe_erase=False)  # type: ignore[attr-defined]
    op = slot.op
    op.results = type(op.results)(result for result in op.results if result is not slot)
    for number, result in enumerate(op.results):
        result.index = number


# An alias check: whether the program can tell a copy from the array or the view that it replaces.
# A staged list holds copies of its items, and a reshape at run-time extents may be a copy where
# NumPy gives a view. Only a later write, or a result, could show the difference.


@dataclass(frozen=True)
class Copy:
    """A copy that replaces an array or a view, and the state of its source when it was made."""

    source: Storage
    version: Hashable
    made_at: Operation
    key: Hashable
    """Of the arrival, for the plan."""
    memory: Storage | None
    """The copy's own, unless it is an item of a list."""
    is_writeable: bool

    @staticmethod
    def of(array: TracedArray, key: Hashable, copy: TracedArray | None = None) -> Copy:
        source, op = array.storage.memory, current().builder.block.last_op
        assert op is not None
        memory = None if copy is None else copy.storage.memory
        return Copy(source, source.version, op, key, memory, array.writeable)


def noticed(
    copies: Sequence[Copy], trace: Trace, results: Sequence[SSAValue] = ()
) -> list[Hashable]:
    """The keys of the copies that are written or given out, or miss a write to their source."""
    outermost = trace.outermost.block
    position = {op: number for number, op in enumerate(outermost.walk())}
    ops = [inner for op in outermost.ops for inner in (op, *host_ops(op)) if not inner.regions]
    reached_by = cache(partial(_reached, trace))
    writes = [(op, root, reached_by(root)) for op in ops for root in roots_written_by(op)]
    returned = set(map(root_of, results))

    def is_shared(copy: Copy) -> bool:
        if copy.memory is None or not copy.is_writeable:
            return False
        root = copy.memory.root
        is_given_out = root is not None and (root in returned or escapes(root))
        return is_given_out or copy.memory.uses.writes > 0

    def last_use(copy: Copy) -> float:
        """The position of its last use, or of the end of the loop or branch around that."""
        memory, block = copy.memory, copy.made_at.parent
        if memory is None or block is None or (memory.root is not None and escapes(memory.root)):
            return math.inf
        users = [memory.last_read or copy.made_at, *(_users_of(memory.root) if memory.root else ())]
        around = {block.find_ancestor_op_in_block(user) or user for user in users}
        return max(position.get(inner, -1) for op in around for inner in op.walk())

    def is_stale(copy: Copy) -> bool:
        end = last_use(copy)
        is_timed = end < math.inf and not isinstance(copy.source, ConstantStorage)
        if copy.source.version != copy.version and not is_timed:
            return True
        if copy.source.root is None or copy.made_at not in position:
            return False
        origins, at = origins_of(copy.source.root), position[copy.made_at]
        rivals = [(op, root) for op, root, reached in writes if not origins.isdisjoint(reached)]
        if end < math.inf:
            return any(at < position[op] <= end for op, _ in rivals)
        assert copy.made_at.parent is not None
        loops = list(loops_around(copy.made_at.parent))
        return any(
            is_carried_buffer(root)
            or position.get(root.owner, -1) < at < position[op]  # type: ignore[arg-type]
            or any(loop.is_ancestor(op) and not loop.is_ancestor(root.owner) for loop in loops)
            for op, root in rivals
        )

    return [copy.key for copy in copies if is_shared(copy) or is_stale(copy)]


def _reached(trace: Trace, root: SSAValue) -> set[SSAValue]:
    """The buffers that a write may change. Arguments may overlap."""
    origins = origins_of(root)
    arrays = [input for input in trace.inputs if isinstance(input.sample, Memory)]
    written = [input.sample for input in arrays if input.value in origins]
    return origins | {a.value for a in arrays if any(may_overlap(a.sample, w) for w in written)}


def _users_of(reference: SSAValue) -> Iterator[Operation]:
    for user in (use.operation for use in reference.uses):
        yield from _users_of(user.result) if isinstance(user, ViewOp) else [user]
