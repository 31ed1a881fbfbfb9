"""Drops the tags that loops and branches hand on, where nothing turns out to read them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.traits import IsTerminator, Pure

from tenfold.dialect.control_flow import blocks_in

# A pure op, or the result of a loop or a branch, which stands for its place among carried values.
Node = Operation | OpResult


def _inputs_of(slot: OpResult) -> list[tuple[Operation, int]]:
    """Each op that hands on a value for it, with the operand's position."""
    op, from_end = slot.op, len(slot.op.results) - slot.index
    givers = [block.last_op for block in blocks_in(op)] + [op] * (not isinstance(op, scf.IfOp))
    return [(giver, len(giver.operands) - from_end) for giver in givers if giver is not None]


def _arguments_of(slot: OpResult) -> list[SSAValue]:
    from_end = len(slot.op.results) - slot.index
    return [block.args[-from_end] for block in blocks_in(slot.op) if block.args]


class Liveness:
    """A value is live if it reaches an op with an effect, or a place that is not in `slots`."""

    def __init__(self, slots: Iterable[OpResult]) -> None:
        self._slots = {place: slot for slot in slots for place in _inputs_of(slot)}
        self._live: set[Node] = set()
        self.dead: set[Node] = set()

    def is_live(self, values: Sequence[SSAValue], end: Operation | None = None) -> bool:
        """Uses by `end` do not count."""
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


def prune(slots: Sequence[OpResult], outermost: Block) -> None:
    """Erase those of these results that are dead, and the ops that only compute with them."""
    liveness = Liveness(slots)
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
