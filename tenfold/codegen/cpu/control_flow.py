"""What the host adds to the program's own loops and branches: buffers' lifetimes, and Ctrl-C.

An allocation and each handle holds one count on its buffer, until it is freed or its block ends.
An argument has no count, so a handle's owner is null while it stands for one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from xdsl.dialects import scf
from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Block, Operation, SSAValue

from tenfold.codegen.control_flow import Carrier, Flow
from tenfold.codegen.cpu.host_calls import RAISED
from tenfold.dialect.control_flow import handed_on, is_flow
from tenfold.llvm.values import I32, I64, POINTER, Value, smaller
from tenfold.runtime.cpu.buffers import retain
from tenfold.runtime.cpu.interrupts import POLL

if TYPE_CHECKING:
    from tenfold.codegen.cpu.emitter import HostEmitter

# The clock is read after this many trips of a scalar loop. A trip with kernels counts for more.
TRIPS_PER_POLL = 1 << 18
TRIPS_PER_SMALL_KERNEL, TRIPS_PER_KERNEL = 1 << 6, 1 << 16


def _is_memref(value: SSAValue) -> bool:
    return isinstance(value.type, MemRefType)


class _OwningCarrier(Carrier):
    _emitter: HostEmitter

    def __init__(self, emitter: HostEmitter, like: Sequence[SSAValue]) -> None:
        super().__init__(emitter, [emitter.type_of(value) for value in like])
        null = emitter.function.constant(POINTER, 0)
        self._owners = [emitter.function.variable(null) for _ in filter(_is_memref, like)]

    def put(self, values: Sequence[SSAValue]) -> None:
        super().put(values)
        for cell, buffer in zip(self._owners, filter(_is_memref, values), strict=True):
            cell.set(owner := self._emitter.owner_of(buffer))
            retain(owner)

    def take(self, targets: Sequence[SSAValue]) -> list[Value]:
        for cell, handle in zip(self._owners, filter(_is_memref, targets), strict=True):
            self._emitter.live[handle].set(cell.get())
        return super().take(targets)


class HostFlow(Flow):
    emitter: HostEmitter

    def __init__(self, emitter: HostEmitter) -> None:
        super().__init__(emitter)
        self._trips_left = self.function.variable(self.function.constant(I64, TRIPS_PER_POLL))
        self._last_poll = self.function.variable(self.function.constant(I64, 0))

    def carrier(self, like: Sequence[SSAValue]) -> Carrier:
        return _OwningCarrier(self.emitter, like)

    def run_block(self, block: Block, onward: Carrier) -> None:
        super().run_block(block, onward)
        for buffer in dict.fromkeys(filter(_is_memref, handed_on(block))):
            if buffer.owner is block or buffer.owner.parent is block:
                self.emitter.release(buffer)

    @contextmanager
    def counting(self, loop: scf.ForOp) -> Iterator[Value]:
        """An innermost loop runs in stretches with no test inside, so LLVM can vectorise it."""
        if not _runs_in_stretches(loop):
            with super().counting(loop) as index:
                yield index
            return
        start, stop, step = self.emitter.all([loop.lb, loop.ub, loop.step])
        with self.function.count(start, stop, step * TRIPS_PER_POLL) as first:
            last = first + smaller(stop - first, step * TRIPS_PER_POLL)
            self._spend(last - first)
            with self.function.count(first, last, step, is_open=True) as index:
                yield index

    def begin_trip(self, loop: Operation) -> None:
        if is_flow(loop) and not _runs_in_stretches(loop):
            self._spend(max(map(self._weight, loop.walk())))

    def _weight(self, op: Operation) -> int:
        if isinstance(op, scf.ParallelOp) and not self.emitter.runs_in_line(op):
            return TRIPS_PER_KERNEL
        return TRIPS_PER_SMALL_KERNEL if op.regions and not is_flow(op) else 1

    def _spend(self, trips: Value | int) -> None:
        function = self.function
        self._trips_left.set(self._trips_left.get() - trips)
        with function.when(self._trips_left.get() <= 0, rarely=True):
            self._trips_left.set(TRIPS_PER_POLL)
            raised = function.call(POLL, I32, self._last_poll.address) != 0
            with function.when(raised):
                self.emitter.report.fail(RAISED)
            self.emitter.abandon_if(raised)


def _runs_in_stretches(loop: Operation) -> bool:
    if not (isinstance(loop, scf.ForOp) and is_flow(loop)) or any(map(_is_memref, loop.results)):
        return False
    return all(isinstance(op, scf.IfOp) for op in loop.body.walk() if op.regions)
