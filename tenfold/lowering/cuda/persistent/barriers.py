"""Barrier placement: threads wait only before a step that depends on one since the last barrier."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.cursor import Cursor
from tenfold.dialect.flow import blocks_in, is_flow
from tenfold.dialect.persistent import SyncOp
from tenfold.lowering.aliasing import Aliasing
from tenfold.lowering.loops import buffers_touched


class Step(NamedTuple):
    by_leader: bool = False
    may_fail: bool = False
    """In some of its threads. The others must hear of that before they go on."""
    of_one_block: Operation | None = None
    """A loop inside it, whose steps each block runs by itself."""


class _Access(NamedTuple):
    buffer: SSAValue
    is_store: bool
    by_leader: bool
    is_old: bool = False
    """Whether it was in another trip, when the names of a loop's buffers meant other memory."""


Pending = frozenset[_Access]


class Barriers:
    def __init__(self, aliasing: Aliasing, steps: Mapping[Operation, Step]) -> None:
        self._aliasing, self._steps = aliasing, steps

    def place(self, block: Block, *, is_grid: bool) -> None:
        self._is_grid = is_grid
        self._walk(block, frozenset())

    def _walk(self, block: Block, pending: Pending) -> Pending:
        """Gives the accesses since the last barrier, as the block ends."""
        for op in list(block.ops):
            if isinstance(op, SyncOp):
                pending = frozenset()
            elif op in self._steps:
                pending = self._step(op, pending)
            elif isinstance(op, scf.IfOp):
                ends = [self._walk(inner, pending) for inner in blocks_in(op)]
                pending = frozenset().union(*ends, *[pending] * (len(ends) < 2))
            elif is_flow(op):
                pending = self._loop(op, pending)
        return pending

    def _loop(self, loop: Operation, pending: Pending) -> Pending:
        """The second time round finds what a trip needs from the one before."""
        first = pending = _aged(pending)
        for _ in range(2):
            ends = []
            for block in blocks_in(loop):
                pending = self._walk(block, pending)
                ends.append(pending := _aged(pending))
            pending |= first
        return ends[0] if isinstance(loop, scf.WhileOp) else pending

    def _step(self, op: Operation, pending: Pending) -> Pending:
        step, (loaded, stored) = self._steps[op], buffers_touched(op)
        own = frozenset(_Access(b, b in stored, step.by_leader) for b in loaded | stored)
        if any(self._conflict(old, new) for old in pending for new in own):
            Cursor.before(op).insert(SyncOp.of(grid=self._is_grid))
            pending = frozenset()
        if step.of_one_block is not None:
            inner = Barriers(self._aliasing, self._steps)
            inner._is_grid = False
            inner._loop(step.of_one_block, frozenset())
        if not step.may_fail:
            return pending | own
        if not (isinstance(op.next_op, SyncOp) and op.next_op.checked):
            assert op.next_op is not None
            Cursor.before(op.next_op).insert(SyncOp.of(grid=self._is_grid, checked=True))
        return frozenset()

    def _conflict(self, old: _Access, new: _Access) -> bool:
        if not (old.is_store or new.is_store) or (old.by_leader and new.by_leader):
            return False
        if old.is_old:
            return self._aliasing.may_ever_alias(old.buffer, new.buffer)
        return old.buffer in self._aliasing.roots_near(new.buffer)


def _aged(pending: Pending) -> Pending:
    return frozenset(access._replace(is_old=True) for access in pending)
