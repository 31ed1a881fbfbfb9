"""Keeps freed device memory for reuse, since the driver waits for the GPU each time it frees.

A buffer may be handed out again while kernels still use it: later work is behind them on the
one stream. Dying only moves a buffer to a list, so it may happen on any thread, at any moment.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

_SMALLEST = 512


def size_class(size: int) -> int:
    """One of eight sizes in each power of two, so that at most an eighth is wasted."""
    step = max(1 << max(size.bit_length() - 4, 0), _SMALLEST)
    return max(-(-size // step), 1) * step


class Buffer:
    __slots__ = ("__weakref__", "_idle", "address")

    def __init__(self, address: int, idle: list[int]) -> None:
        self.address, self._idle = address, idle

    def __del__(self) -> None:
        self._idle.append(self.address)


class Pool:
    """All but `reuse` call the driver, and need its context to be current."""

    def __init__(self, allocate: Callable[[int], Any], idle_limit: int) -> None:
        self._allocate, self._idle_limit = allocate, idle_limit
        self._allocations: dict[int, Any] = {}
        self._idle: dict[int, list[int]] = defaultdict(list)

    @property
    def idle_bytes(self) -> int:
        return sum(size * len(idle) for size, idle in list(self._idle.items()))

    def reuse(self, size: int) -> Buffer | None:
        idle = self._idle[size_class(size)]
        try:
            return Buffer(idle.pop(), idle)
        except IndexError:
            return None

    def grow(self, size: int) -> Buffer:
        allocation = self._allocate(size_class(size))
        self._allocations[int(allocation)] = allocation
        return Buffer(int(allocation), self._idle[size_class(size)])

    def trim(self) -> None:
        """Other libraries share the GPU, so the pool does not grow while it holds much idle."""
        if self.idle_bytes > self._idle_limit:
            self.empty()

    def empty(self) -> None:
        for idle in list(self._idle.values()):
            while idle:
                try:
                    address = idle.pop()
                except IndexError:  # another thread has just taken it
                    break
                self._allocations.pop(address).free()

    def close(self) -> None:
        """Free everything, at the end of the process."""
        self._idle = defaultdict(list)
        self._allocations.clear()
