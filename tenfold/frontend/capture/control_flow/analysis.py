"""Analyses of the IR that an attempt has traced, from which the next attempt's plan is made.

They tell whether a body may raise or needs data, which loops a value depends on, and which of the
tags that loops and branches carry are dead.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.dialects.builtin import MemRefType, TensorType
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue
from xdsl.traits import IsTerminator, Pure

from tenfold.dialect.control_flow import blocks_in, incoming
from tenfold.dialect.tensor.library import LibraryOp
from tenfold.dialect.tensor.references import CheckOp, ViewOp
from tenfold.dialect.tensor.values import ConstantOp
from tenfold.frontend.capture.syntax.sites import Site
from tenfold.frontend.numpy.scalars.errors import TOO_LONG
from tenfold.frontend.numpy.scalars.integers import NEGATIVE_POWER


def checks_in(ops: Iterable[Operation]) -> Iterator[CheckOp]:
    return (inner for op in ops for inner in op.walk() if isinstance(inner, CheckOp))


def is_for_overflow(check: CheckOp) -> bool:
    """Whether it fails where an int leaves what 64 bits can hold."""
    return check.message.data.startswith((TOO_LONG, NEGATIVE_POWER))


def may_raise(body: Block) -> bool:
    """Whether it may, other than for an overflow, which a counter takes centuries to reach."""
    has_call = any(isinstance(op, LibraryOp) for op in body.walk())
    return has_call or not all(map(is_for_overflow, checks_in(body.ops)))


def needs_no_data(body: Block, inputs: Sequence[SSAValue]) -> bool:
    """Whether a body computes only with constant scalars."""
    ops = list(body.walk())
    inside = {body, *ops, *(block for op in ops for block in blocks_in(op))}
    used = [*inputs, *(value for op in ops for value in op.operands)]
    return not any(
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
        """Their sites; none if a value depends on an outside array, which unrolling cannot help."""
        sites, pending = [], list(values)
        seen = set(pending)
        for value in pending:
            owner, is_memory = value.owner, isinstance(value.type, MemRefType)
            if owner is self._outermost and is_memory:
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
