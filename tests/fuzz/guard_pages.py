"""Memory between pages that cannot be touched, so that an overrun ends the process at once."""

import ctypes
import mmap
from collections import deque

import numpy as np

from tenfold.runtime.cpu import buffers

PAGE = mmap.PAGESIZE
POISON = 0xA5
_HEADER_WORDS = 3
# Linux gives a process about 65,000 mappings, which a long loop's temporaries would use up.
_MAX_RELEASED = 4000

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def _forbid(memory):
    assert _mprotect(memory.ctypes.data, memory.size, 0) == 0


def guarded_pages(size):
    """Whole pages of poison that hold at least `size` bytes."""
    pages = np.frombuffer(mmap.mmap(-1, (-(-size // PAGE) + 2) * PAGE), np.uint8)
    _forbid(pages[:PAGE])
    _forbid(pages[-PAGE:])
    pages[PAGE:-PAGE] = POISON
    return pages[PAGE:-PAGE]


class GuardedHeap:
    """Stands in for the buffer pool. A buffer ends at a guard page, and is one once released.

    NumPy hands a result back to the real pool. So each buffer has that pool's header, with one
    holder too many: the pool then only counts down, and the count shows that it has.
    """

    def __init__(self):
        self._live, self._results, self._faults = {}, [], []
        self._released = deque(maxlen=_MAX_RELEASED)
        word, pointer = ctypes.c_int64, ctypes.c_void_p
        self._callbacks = {
            buffers.ALLOCATE: ctypes.CFUNCTYPE(pointer, word, word)(self._allocate),
            buffers.RELEASE: ctypes.CFUNCTYPE(None, pointer)(self._release),
        }
        self.services = {n: ctypes.cast(f, pointer).value for n, f in self._callbacks.items()}

    def _allocate(self, count, itemsize):
        if not 0 <= (size := count * itemsize) < 1 << 32:
            return None
        padded = -(-size // buffers.ALIGNMENT) * buffers.ALIGNMENT
        pages = guarded_pages(padded + buffers.ALIGNMENT)
        start = pages.size - padded
        holders = pages[:start].view(np.int64)[-_HEADER_WORDS:][:1]
        holders[0] = 1
        self._live[pages.ctypes.data + start] = pages, holders, pages[start + size :]
        return pages.ctypes.data + start

    def _release(self, address):
        if address is None:
            return
        if address not in self._live:
            self._faults.append("a buffer was released twice")
            return
        pages, holders, padding = self._live[address]
        holders[0] -= 1
        if not holders[0]:
            self._check(padding)
            _forbid(pages)
            self._released.append(self._live.pop(address))

    def _check(self, padding):
        if (padding != POISON).any():
            self._faults.append("a buffer was written beyond its end")

    def settle(self, results):
        """The faults of one call, after which only its results may hold buffers."""
        owned = {_owner(result).ctypes.data for result in results if isinstance(result, np.ndarray)}
        for address, (_, holders, padding) in self._live.items():
            self._check(padding)
            if holders[0] and address not in owned:
                self._faults.append("a buffer leaked")
        self._results = [entry for entry in (*self._results, *self._live.values()) if entry[1][0]]
        faults, self._live, self._faults = self._faults, {}, []
        self._released.clear()
        return faults


def _owner(array):
    """A view whose layout was found at run time holds its buffer through an `owner`."""
    base = getattr(array.base, "owner", array.base)
    return _owner(base) if isinstance(base, np.ndarray) else array
