"""Makes our work on a GPU run as if it were queued on the caller's current stream.

Ours all goes on the default stream. If PyTorch or CuPy is on another, the two wait for each other
around each piece of our work. The default stream cannot join the capture of a CUDA graph, so
during one a stream of our own takes its place.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tenfold.runtime.cuda import streams
from tenfold.runtime.cuda.streams import Fence, Stream

T = TypeVar("T")


class Caller(threading.local):
    """What this thread's current piece of work is ordered with."""

    streams: Sequence[Stream] = ()
    capture_stream: Any = None
    """Ours, as pycuda's object, if one of those is being captured."""
    held: list[Any] | None = None
    """Memory of theirs that must not go back until their stream waits for ours."""


def spare(idle: list[T], make: Callable[[], T]) -> T:
    """Any thread may take from the list."""
    try:
        return idle.pop()
    except IndexError:
        return make()


class Ordering:
    def __init__(self, new_stream: Callable[[], Any], synchronize: Callable[[], None]) -> None:
        self._new_stream, self._synchronize, self.caller = new_stream, synchronize, Caller()
        self._fences: list[Fence] = []
        self._capture_streams: list[Any] = []
        self.released: deque[tuple[Any, Sequence[Stream] | None]] = deque()
        """Owners of memory to let go of, each with the other streams that use it, if known."""

    @property
    def stream_handle(self) -> int:
        stream = self.caller.capture_stream
        return 0 if stream is None else stream.handle

    def begin(self, theirs: Sequence[Stream]) -> None:
        caller = self.caller
        if capturing := list(filter(streams.is_capturing, theirs)):
            theirs = capturing[:1]
            caller.capture_stream = spare(self._capture_streams, self._new_stream)
        elif theirs:
            caller.held = []
        caller.streams = theirs
        self._order([stream.handle for stream in theirs], [self.stream_handle])
        if not capturing:  # a wait would end the capture
            self._let_go()

    def end(self) -> None:
        caller = self.caller
        try:
            self._order([self.stream_handle], [stream.handle for stream in caller.streams])
        finally:
            if caller.capture_stream is not None:
                self._capture_streams.append(caller.capture_stream)
            caller.streams, caller.capture_stream, caller.held = (), None, None

    def _order(self, earlier: Sequence[int], later: Sequence[int]) -> None:
        if earlier and later:
            fence = spare(self._fences, Fence)
            fence.order(earlier, later)
            self._fences.append(fence)

    def _let_go(self) -> None:
        for _ in range(len(self.released)):
            try:
                released = _, others = self.released.popleft()
            except IndexError:  # another thread was quicker
                return
            if others is None:
                self._synchronize()
            elif any(map(streams.is_capturing, others)):
                self.released.append(released)
            else:
                handles = [0, *(stream.handle for stream in others)]
                self._order(handles, handles)
