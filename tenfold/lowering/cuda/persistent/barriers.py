"""Barrier placement: threads wait only before a phase that depends on one since the last wait."""

from collections.abc import Mapping
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.control_flow import blocks_in, is_user_control_flow
from tenfold.dialect.target.persistent import SyncOp
from tenfold.lowering.analysis.aliasing import Aliasing
from tenfold.lowering.analysis.nests import buffers_touched
from tenfold.lowering.cuda.persistent.buffers import Buffers
from tenfold.lowering.transforms.rewriting import after


class Phase(NamedTuple):
    """An op of a persistent kernel that touches memory as one, between two barriers."""

    by_leader: bool = False
    may_fail: bool = False
    """In some of its threads. The others must hear of that before they go on."""
    of_one_block: Operation | None = None
    """A loop inside it, whose phases each block runs by itself."""


class _Access(NamedTuple):
    buffer: SSAValue
    is_store: bool
    by_leader: bool
    is_old: bool = False
    """Whether it was in another trip, when the names of a loop's buffers meant other memory."""


Pending = frozenset[_Access]


class Barriers:
    """Inserts the barriers of one persistent kernel, across the grid or within a block."""

    def __init__(
        self,
        aliasing: Aliasing,
        phases: Mapping[Operation, Phase],
        buffers: Buffers,
        *,
        is_grid: bool,
    ) -> None:
        self._aliasing, self._phases, self._is_grid = aliasing, phases, is_grid
        self._buffers = buffers

    def place(self, block: Block, pending: Pending = frozenset()) -> Pending:
        """Insert a block's barriers. Takes and gives the accesses since the last one."""
        for op in list(block.ops):
            if isinstance(op, SyncOp):
                pending = frozenset()
            elif op in self._phases:
                pending = self._phase(op, pending)
            elif isinstance(op, scf.IfOp):
                ends = [self.place(inner, pending) for inner in blocks_in(op)]
                pending = frozenset().union(*ends, *[pending] * (len(ends) < 2))
            elif is_user_control_flow(op):
                pending = self._loop(op, pending)
        return pending

    def _loop(self, loop: Operation, before: Pending) -> Pending:
        """Insert a loop's barriers. A second visit finds what a trip needs from the one before."""
        pending: Pending = frozenset()
        for _ in range(2):
            ends = []
            for block in blocks_in(loop):
                ends.append(pending := _aged(self.place(block, pending)))
        later = ends[0] if isinstance(loop, scf.WhileOp) else pending
        return self._unless_needed(_aged(before), self._first_accesses(loop)[0], loop) | later

    def _first_accesses(self, parent: Operation) -> tuple[Pending, bool]:
        """The accesses that may come before any barrier, and whether every path meets one."""
        found, stops = set[_Access](), []
        for block in blocks_in(parent):
            stops.append(False)
            for op in block.ops:
                if op in self._phases:
                    found |= self._accesses(op)
                elif is_user_control_flow(op):
                    inner, stops[-1] = self._first_accesses(op)
                    found |= inner
                if stops[-1] or isinstance(op, SyncOp):
                    stops[-1] = True
                    break
        return frozenset(found), isinstance(parent, scf.IfOp) and stops == [True, True]

    def _accesses(self, op: Operation) -> Pending:
        (loaded, stored), by_leader = buffers_touched(op), self._phases[op].by_leader
        return frozenset(_Access(buffer, buffer in stored, by_leader) for buffer in loaded | stored)

    def _unless_needed(self, pending: Pending, own: Pending, op: Operation) -> Pending:
        """What is still pending as `op` starts, after a barrier if its accesses need one."""
        if not any(self._conflict(old, new) for old in pending for new in own):
            return pending
        OpBuilder.before(op).insert(SyncOp.of(grid=self._is_grid))
        return frozenset()

    def _phase(self, op: Operation, pending: Pending) -> Pending:
        phase, own = self._phases[op], self._accesses(op)
        pending = self._unless_needed(self._less_alternated(pending, own, op), own, op)
        if phase.of_one_block is not None:
            inner = Barriers(self._aliasing, self._phases, self._buffers, is_grid=False)
            inner._loop(phase.of_one_block, frozenset())
        if not phase.may_fail:
            return pending | own
        if not (isinstance(op.next_op, SyncOp) and op.next_op.checked):
            after(op).insert(SyncOp.of(grid=self._is_grid, checked=True))
        return frozenset()

    def _less_alternated(self, pending: Pending, own: Pending, op: Operation) -> Pending:
        """Double buffering: two copies in turn spare the wait for the last trip's readers."""
        clashes = [(old, new) for old in pending for new in own if self._conflict(old, new)]
        reused = {old.buffer for old, _ in clashes}
        if not self._is_grid or not all(
            old.buffer is new.buffer and self._starts_life(new.buffer, op) for old, new in clashes
        ):
            return pending
        self._buffers.alternate(reused)
        return frozenset(access for access in pending if access.buffer not in reused)

    def _starts_life(self, buffer: SSAValue, op: Operation) -> bool:
        """Whether it first fills a buffer that a later phase reads.

        There is a barrier between those two, so the trip before last is done with this copy.
        """
        if op.parent is None or not self._buffers.can_alternate(buffer, op.parent):
            return False
        first, *later = (
            each for each in op.parent.ops if buffer in set().union(*buffers_touched(each))
        )
        is_read = any(each in self._phases and not self._phases[each].by_leader for each in later)
        return first is op and buffer in buffers_touched(op)[1] and is_read

    def _conflict(self, old: _Access, new: _Access) -> bool:
        if not (old.is_store or new.is_store) or (old.by_leader and new.by_leader):
            return False
        if old.is_old:
            return self._aliasing.may_ever_alias(old.buffer, new.buffer)
        return old.buffer in self._aliasing.roots_near(new.buffer)


def _aged(pending: Pending) -> Pending:
    return frozenset(access._replace(is_old=True) for access in pending)
