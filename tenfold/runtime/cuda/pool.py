"""Keeps freed device memory for reuse, since the driver waits for the GPU each time it frees.

A buffer may be handed out again while kernels still use it: later work is behind them on the
one stream. A buffer may die on any thread, at any moment, so each step here is one list operation.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

_SMALLEST = 512


@lru_cache(maxsize=4096)
def size_class(size: int) -> int:
    """One of eight sizes in each power of two, so that at most an eighth is wasted."""
    step = max(1 << max(size.bit_length() - 4, 0), _SMALLEST)
    return max(-(-size // step), 1) * step


class Buffer:
    """Device memory that goes back to its pool when this object dies."""

    __slots__ = ("_pool", "_size", "address")

    def __init__(self, pool: Pool, address: int, size: int) -> None:
        self._pool, self.address, self._size = pool, address, size

    def __del__(self) -> None:
        self._pool.release(self.address, self._size)


class Pool:
    """A caching allocator with size classes.

    Other libraries share the GPU, so all that is idle is freed once it passes a limit.
    """

    def __init__(
        self,
        allocate: Callable[[int], Any],
        free: Callable[[Any], None],
        idle_limit: int,
        may_free: Callable[[], bool] = lambda: True,
    ) -> None:
        self._allocate, self._free, self._may_free = allocate, free, may_free
        # Counting what is idle takes time, so it waits until this much more has been released.
        self._idle_limit = self._room = idle_limit
        self._allocations: dict[int, Any] = {}
        self._idle: dict[int, list[int]] = defaultdict(list)

    @property
    def idle_bytes(self) -> int:
        return sum(size * len(idle) for size, idle in self._idle.copy().items())

    def reuse(self, size: int) -> Buffer | None:
        size = size_class(size)
        try:
            return Buffer(self, self._idle[size].pop(), size)
        except IndexError:
            return None

    def grow(self, size: int) -> Buffer:
        allocation = self._allocate(size_class(size))
        self._allocations[int(allocation)] = allocation
        return Buffer(self, int(allocation), size_class(size))

    def release(self, address: int, size: int) -> None:
        self._idle[size].append(address)
        self._room -= size
        if self._room < 0:
            if self.idle_bytes > self._idle_limit and self._may_free():
                self.empty()
            self._room = self._idle_limit - self.idle_bytes

    def empty(self) -> None:
        for idle in self._idle.copy().values():
            with suppress(IndexError):
                while True:
                    self._free(self._allocations.pop(idle.pop()))
