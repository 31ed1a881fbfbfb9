"""The interpreter: all the threads of a launch, stepping through ops together."""

from contextlib import contextmanager, suppress

import numpy as np

from simulator import races
from simulator.memory import Allocation, Buffer
from simulator.values import CLEAN, UNWRITTEN, Fault, Value, derived, poison_for

# What any GPU of compute capability 8.0 or later gives a block that asks for it.
SHARED_BYTES = 99 * 1024

_MEANINGS = {}
_NEVER_COMPUTED = Value(np.zeros(1, bool))


def meaning(*op_types):
    """Register `function(threads, op, *operands)`, which gives the op's result or results."""

    def register(function):
        _MEANINGS.update(dict.fromkeys(op_types, function))
        return function

    return register


class Stopped(Exception):
    """A check has failed in a launch of one thread."""


class Threads:
    """On its own this computes what all threads have in common, and cannot load or store."""

    def __init__(self, device, values, failures, count=1):
        self.device, self.values = device, values
        self.failures = failures
        """The checks that have failed so far, each with the values for its message."""
        self.active, self._has_exited = np.ones(count, bool), np.zeros(count, bool)
        self.has_failed, self.posted = np.zeros(count, bool), []

    def run(self, op):
        if not self.active.any():
            self.values.update(dict.fromkeys(op.results, _NEVER_COMPUTED))
            return
        if type(op) not in _MEANINGS:
            raise NotImplementedError(f"the simulator has no meaning for {op.name}")
        results = _MEANINGS[type(op)](self, op, *(self.values[value] for value in op.operands))
        if op.results:
            results = results if isinstance(results, list) else [results]
            self.values.update(zip(op.results, results, strict=True))

    def run_block(self, block, *arguments):
        """Run all but the terminator, and give the terminator's operands."""
        self.values.update(zip(block.args, arguments, strict=True))
        *ops, terminator = block.ops
        for op in ops:
            self.run(op)
        return [self.values[value] for value in terminator.operands]

    @contextmanager
    def only(self, mask):
        """The other threads still compute, but have no effects."""
        before, self.active = self.active, self.active & mask
        yield
        self.active = before & ~self._has_exited

    def exit(self, mask):
        self._has_exited = self._has_exited | (self.active & mask)
        self.active = self.active & ~self._has_exited

    @contextmanager
    def scope(self):
        before = self.active, self._has_exited
        yield
        self.active, self._has_exited = before


class Launch(Threads):
    def __init__(self, host, op, blocks, racing_loads):
        super().__init__(host.device, dict(host.values), host.failures, blocks * op.threads)
        self.blocks, self.block_size = blocks, op.threads
        self.numbers = np.arange(blocks * op.threads)
        self.block, self.thread = np.divmod(self.numbers, op.threads)
        self.values |= {op.block: Value(self.block), op.thread: Value(self.thread)}
        self._barriers, self._shared_bytes = np.zeros_like(self.numbers), 0
        self._log, self._racing_loads, self._originals = races.Log(op.threads), racing_loads, {}

    @classmethod
    def execute(cls, host, op, blocks):
        """A load may race with a later store, so such a launch runs again. Gives what it posts."""
        first = cls(host, op, blocks, racing_loads={})
        with suppress(Stopped):
            for inner in op.body.block.ops:
                first.run(inner)
        if racing_loads := first._log.racing_loads():
            for allocation, (data, poison) in first._originals.items():
                allocation.bytes[:], allocation.poison[:] = data, poison
            second = cls(host, op, blocks, racing_loads)
            for inner in op.body.block.ops:
                second.run(inner)
        return first.posted

    def require_together(self, op, group_size):
        """Of each run of this many threads, all must reach the op, or none."""
        groups = self.active.reshape(-1, group_size)
        if (is_split := groups.any(axis=1) & ~groups.all(axis=1)).any():
            count = groups[is_split][0].sum()
            raise Fault(f"only {count} of {group_size} threads reach a {op.name}")

    def pass_barrier(self, *, is_grid=False):
        if is_grid:
            self._log.forget()
        self._barriers = self._barriers + self.active

    def shared_buffer(self, dtype, length):
        self._shared_bytes += length * dtype.itemsize
        if self._shared_bytes > SHARED_BYTES:
            raise Fault(f"a block asks for {self._shared_bytes} bytes of shared memory")
        allocation = Allocation(self.blocks * length * dtype.itemsize)
        return Buffer(allocation, dtype, length=length, starts=self.block * length)

    def _reach(self, kind, view, indices, where):
        """A mask of the lanes that take part, and each one's position in the buffer."""
        where = self.active & where
        positions, where = np.broadcast_arrays(view.locate([i.data for i in indices], where), where)
        positions = positions[where]
        if len(positions) and len(self.numbers) > 1:
            threads = np.broadcast_to(self.numbers, where.shape)[where]
            addresses = view.buffer.address + positions * view.buffer.dtype.itemsize
            self._log.add(kind, view, races.Touches(addresses, threads, self._barriers[threads]))
        return where, positions

    def load(self, view, indices, where=True):
        """Each index is a scalar or a vector. Lanes outside `where` get zero."""
        buffer, racing = view.buffer, self._racing_loads.get(self._log.count)
        where, positions = self._reach(races.LOAD, view, indices, where)
        data, poison = np.zeros(where.shape, buffer.dtype), CLEAN
        data[where], found = buffer.elements[positions], buffer.poison[positions, 0]
        if (is_unwritten := found == UNWRITTEN).any():
            found[is_unwritten] = poison_for(f"a load from {view.name} that was never written")
        if racing is not None and len(positions):
            found[racing] = poison_for(f"a load from {view.name} that races with a store")
        if found.any():
            poison = np.zeros(where.shape, found.dtype)
            poison[where] = found
        return derived(data, Value(data, poison), *indices)

    def store(self, view, indices, value, where=True, *, combine=None):
        """With a ufunc to `combine` the old element and the value, the update is atomic."""
        for index in indices:
            index.trusted(self.active & where, f"the address of a store to {view.name}")
        buffer, allocation = view.buffer, view.buffer.allocation
        if allocation not in self._originals:
            self._originals[allocation] = allocation.bytes.copy(), allocation.poison.copy()
        kind = races.STORE if combine is None else races.ATOMIC
        where, positions = self._reach(kind, view, indices, where)
        data, poison = (np.broadcast_to(a, where.shape)[where] for a in (value.data, value.poison))
        if combine is None:
            buffer.elements[positions], buffer.poison[positions] = data, poison[:, None]
            return
        is_unwritten = buffer.poison[positions, 0] == UNWRITTEN
        poison[is_unwritten] = poison_for(f"an update of {view.name} that was never written")
        combine.at(buffer.elements, positions, data)
        np.maximum.at(buffer.poison, positions, poison[:, None])
