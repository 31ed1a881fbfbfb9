"""Makes our work on a GPU run as if it were queued on the caller's current stream.

Ours all goes on the default stream. If PyTorch or CuPy is on another, the two wait for each other
around each piece of our work. The default stream cannot join the capture of a CUDA graph, so
during one a stream of our own takes its place. pycuda lacks some of these driver calls.
"""

import ctypes
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from ctypes import byref, c_int, c_void_p
from functools import cache
from typing import Any, NamedTuple, TypeVar

from tenfold.errors import DeviceError

# The legacy default stream has two handles.
DEFAULT_STREAMS = (0, 1)
_DISABLE_TIMING = 2


class Stream(NamedTuple):
    """Another library's stream."""

    handle: int
    library: str
    owner: Any = None
    """Keeps the handle valid."""


def current_streams(ordinal: int) -> list[Stream]:
    """The streams on which PyTorch and CuPy queue this thread's work, other than the default."""
    streams = []
    if getattr(torch := sys.modules.get("torch.cuda"), "_initialized", False):
        # The public call takes forty times as long.
        handle = torch.torch._C._cuda_getCurrentRawStream(ordinal)  # type: ignore[union-attr]
        streams += [] if handle in DEFAULT_STREAMS else [Stream(handle, "torch")]
    if ask_cupy := getattr(sys.modules.get("cupy.cuda"), "get_current_stream", None):
        try:
            stream = ask_cupy(ordinal)
        except RuntimeError:  # it is imported, but does not work with this driver
            return streams
        streams += [] if stream.ptr in DEFAULT_STREAMS else [Stream(stream.ptr, "cupy", stream)]
    return streams


@cache
def _driver() -> ctypes.PyDLL:
    return ctypes.PyDLL("libcuda.so.1")


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_driver(), name)(*arguments):
        raise DeviceError(f"the driver of the GPU reports error {status} from {name}")


def _answer(name: str, kind: type[c_int | c_void_p], *arguments: Any) -> int:
    _call(name, *arguments, byref(answer := kind()))
    return answer.value or 0


def is_capturing(stream: Stream) -> bool:
    return bool(_answer("cuStreamIsCapturing", c_int, c_void_p(stream.handle)))


def is_in_other_context(ours: int, ordinal: int) -> bool:
    """Whether the current context is another one of the same GPU, as `pycuda.autoinit` makes."""
    is_other = _answer("cuCtxGetCurrent", c_void_p) not in (0, ours)
    return is_other and _answer("cuCtxGetDevice", c_int) == ordinal


def ordinal_holding(address: int) -> int:
    """The GPU that this memory is on."""
    device_ordinal, ordinal = 9, c_int()
    _call("cuPointerGetAttribute", byref(ordinal), device_ordinal, ctypes.c_uint64(address))
    return ordinal.value


class Fence:
    """An event for making one stream wait for another. A wait keeps the record that it saw."""

    def __init__(self) -> None:
        self._event = c_void_p()
        _call("cuEventCreate", byref(self._event), _DISABLE_TIMING)

    def order(self, earlier: Sequence[int], later: Sequence[int]) -> None:
        """What is queued from now on on the `later` streams runs after the work of the others."""
        for first in earlier:
            _call("cuEventRecord", self._event, c_void_p(first))
            for second in later:
                _call("cuStreamWaitEvent", c_void_p(second), self._event, 0)


class TorchBuffer:
    """Memory from PyTorch's allocator, for its current stream."""

    __slots__ = ("address", "owner")

    def __init__(self, owner: Any) -> None:
        """`owner` is a tensor or a storage."""
        self.owner, self.address = owner, owner.data_ptr()


def torch_bytes(size: int, ordinal: int) -> TorchBuffer:
    # An empty storage has no address.
    return TorchBuffer(sys.modules["torch"].UntypedStorage(size or 1, device=ordinal))


T = TypeVar("T")


class Caller(threading.local):
    """What this thread's current piece of work is ordered with."""

    streams: Sequence[Stream] = ()
    capture_stream: Any = None
    """Ours, as pycuda's object, if one of those is being captured."""
    held: list[Any] | None = None
    """Memory of theirs that must not go back until their stream waits for ours."""


def spare(idle: list[T], make: Callable[[], T]) -> T:
    """An idle object, or a new one. Any thread may take from the list."""
    try:
        return idle.pop()
    except IndexError:
        return make()


class Ordering:
    """The waits between our stream and the caller's, before and after each piece of work."""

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
        if capturing := list(filter(is_capturing, theirs)):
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
            elif any(map(is_capturing, others)):
                self.released.append(released)
            else:
                handles = [0, *(stream.handle for stream in others)]
                self._order(handles, handles)
