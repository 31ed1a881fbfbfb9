"""The cache of traces, for compiled functions and for the regions of PyTorch's graphs.

A cheap key, such as the shapes of the arguments, narrows down the traces to try. Their own guards
decide. Importing this loads no compiler.
"""

import itertools
from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterator
from typing import Generic, TypeVar

# The traces that a cache keeps, in all and for one set of shapes. Their machine code stays.
MAX_SIGNATURES = 1024
MAX_TRACES_PER_SIGNATURE = 32


T = TypeVar("T")


class TraceCache(Generic[T]):
    """Traces by key, the latest first. Threads may read it while one, under a lock, adds to it."""

    def __init__(self) -> None:
        self._by_key: OrderedDict[Hashable, tuple[T, ...]] = OrderedDict()

    def __getitem__(self, key: Hashable) -> tuple[T, ...]:
        return self._by_key.get(key, ())

    def __iter__(self) -> Iterator[T]:
        return itertools.chain.from_iterable(reversed(self._by_key.values()))

    def add(self, key: Hashable, trace: T) -> list[T]:
        """Keep a trace, and give those that had to make room."""
        traces = (trace, *self[key])
        self._by_key[key] = traces[:MAX_TRACES_PER_SIGNATURE]
        self._by_key.move_to_end(key)
        evicted = list(traces[MAX_TRACES_PER_SIGNATURE:])
        while len(self._by_key) > MAX_SIGNATURES:
            evicted += self._by_key.popitem(last=False)[1]
        return evicted

    def discard(self, dropped: Collection[T]) -> None:
        for key, traces in list(self._by_key.items()) if dropped else ():
            self._by_key[key] = tuple(trace for trace in traces if trace not in dropped)
