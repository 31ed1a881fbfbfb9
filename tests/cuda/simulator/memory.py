"""A device whose memory is NumPy arrays, with a note on each byte of whether it is poison."""

import weakref
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from simulator.values import CLEAN, POISON, UNWRITTEN, Fault, refuse_poison
from tenfold.runtime.addresses import address_of
from tenfold.runtime.cuda.device import MAILBOX_WORDS, Gpu

_GARBAGE = 0xA5


class Allocation:
    def __init__(self, size):
        # One spare byte gives an empty allocation an address of its own.
        spare = np.full(size + 1, _GARBAGE, np.uint8)
        self.address, self.bytes = address_of(spare), spare[:size]
        self.poison = np.full(size, UNWRITTEN, POISON)


class Buffer:
    """A flat memref: elements of one dtype, from some byte of an allocation to its end.

    In shared memory, each block has `length` of them, and `starts` says where for each thread.
    """

    def __init__(self, allocation, dtype, first_byte=0, length=None, starts=0):
        count = (len(allocation.bytes) - first_byte) // dtype.itemsize
        part = slice(first_byte, first_byte + count * dtype.itemsize)
        self.allocation, self.dtype = allocation, dtype
        self.address = allocation.address + first_byte
        self.length, self.starts = count if length is None else length, starts
        # A bool takes a byte, in which any value but 0 is true.
        self.elements = allocation.bytes[part].view(np.uint8 if dtype.kind == "b" else dtype)
        self.poison = allocation.poison[part].reshape(count, dtype.itemsize)


@dataclass(frozen=True)
class View:
    """A buffer under a layout, whose numbers may differ from thread to thread."""

    name: str
    buffer: Buffer
    offset: np.ndarray
    sizes: list
    strides: list

    def locate(self, indices, where):
        """Positions in `buffer.elements`, once those that are used are known to be in bounds."""
        position = self.offset
        for axis, (index, size, stride) in enumerate(
            zip(indices, self.sizes, self.strides, strict=True)
        ):
            _require_below(index, size, where, f"axis {axis} of {self.name}")
            position = position + index * stride
        _require_below(position, self.buffer.length, where, f"the buffer of {self.name}")
        return position + self.buffer.starts


def _require_below(index, size, where, what):
    outside = ((index < 0) | (index >= size)) & where
    if outside.any():
        index, size = (np.broadcast_to(a, outside.shape)[outside][0] for a in (index, size))
        raise Fault(f"index {index} is out of bounds for {what}, which has size {size}")


class SimulatedGpu(Gpu):
    """Stands in for the driver, so that calls and copies take the same path as on a device."""

    is_open, is_capturing, stream, stream_handle = True, False, None, 0

    def __init__(self, ordinal):
        self.ordinal, self.name, self.capability = ordinal, "simulator", (8, 0)
        self._allocations, self.idle_reports = weakref.WeakValueDictionary(), []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass

    def synchronize(self):
        pass

    def allocate(self, size):
        allocation = Allocation(size)
        self._allocations[allocation.address] = allocation
        return allocation

    def holding(self, data):
        allocation = self.allocate(len(data))
        self.upload(allocation.address, data)
        return allocation

    def hold(self, memory):
        pass

    def release(self, owner, others):
        pass

    def new_mailbox(self):
        memory = self.zeros(8 * MAILBOX_WORDS)
        words = memoryview(memory.bytes.view(np.int64))
        return SimpleNamespace(
            memory=memory, words=words, address=memory.address, post=lambda: None, wait=lambda: None
        )

    def zeros(self, size):
        return self.holding(bytes(size))

    def buffer_at(self, address, dtype):
        """An address that is not on the device, such as a freed one, holds no elements."""
        for allocation in self._allocations.values():
            if 0 <= (first_byte := address - allocation.address) <= len(allocation.bytes):
                return Buffer(allocation, dtype, first_byte)
        return Buffer(Allocation(0), dtype)

    def _bytes_at(self, address, size):
        buffer = self.buffer_at(address, np.dtype(np.uint8))
        if size > buffer.length:
            raise Fault(f"a copy of {size} bytes overruns the {buffer.length} that are allocated")
        return buffer.elements[:size], buffer.poison[:size]

    def upload(self, address, data):
        elements, poison = self._bytes_at(address, len(data))
        elements[:], poison[:] = np.frombuffer(data, np.uint8), CLEAN

    def copy(self, target, source, size):
        for to, of in zip(self._bytes_at(target, size), self._bytes_at(source, size), strict=True):
            to[:] = of

    def download(self, data, address):
        """Bytes that no kernel has touched may come back, as those of `np.empty` do."""
        data[:], poison = self._bytes_at(address, len(data))
        refuse_poison(poison[poison != UNWRITTEN], "a result")
