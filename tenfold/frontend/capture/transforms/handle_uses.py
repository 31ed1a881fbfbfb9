"""Counts the reads and writes of an array under the names that loops and branches give it."""

from __future__ import annotations

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.control_flow import incoming
from tenfold.dialect.tensor.references import root_of
from tenfold.frontend.tracer.storage import Storage
from tenfold.lowering.autodiff.activity import Read, carried_by, written_by


class HandleUses:
    """A handle has a storage of its own, so the array's does not see them."""

    def __init__(self, storage: Storage, start: Operation) -> None:
        self._storage, self._last, self._handles = storage, start, set[SSAValue]()

    def count(self) -> None:
        """Add those since the last time to the storage's."""
        while (op := self._last.next_op) is not None:
            self._last = op
            if op.regions:
                self._follow(op)
            for inner in op.walk() if self._handles else ():
                uses = self._storage.memory.uses
                uses.writes += any(root_of(r) in self._handles for r in written_by(inner))
                uses.reads += (
                    isinstance(inner, Read) and root_of(inner.operands[0]) in self._handles
                )

    def _follow(self, flow: Operation) -> None:
        if (buffer := self._storage.memory.buffer_so_far) is None:
            return
        carried = (value for op in flow.walk() if op.regions for value in carried_by(op))
        sources = {
            handle: set(map(root_of, incoming(handle)))
            for handle in carried
            if isinstance(handle.type, MemRefType)
        }
        found = {root_of(buffer), *self._handles}
        while found:
            found = {handle for handle in sources if sources[handle] & found} - self._handles
            self._handles |= found
