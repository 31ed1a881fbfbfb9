"""CUDA streams of other libraries, and the driver calls on them that pycuda lacks."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from ctypes import byref, c_int, c_void_p
from functools import cache
from typing import Any, NamedTuple

from tenfold.errors import DeviceError

# The legacy default stream has two handles.
DEFAULT_STREAMS = (0, 1)
_DISABLE_TIMING = 2


class Stream(NamedTuple):
    handle: int
    library: str
    owner: Any = None
    """Keeps the handle valid."""


def current_streams(ordinal: int) -> list[Stream]:
    """Those on which PyTorch and CuPy now queue this thread's work, unless that is the default."""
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
        """That is a tensor or a storage."""
        self.owner, self.address = owner, owner.data_ptr()


def torch_bytes(size: int, ordinal: int) -> TorchBuffer:
    # An empty storage has no address.
    return TorchBuffer(sys.modules["torch"].UntypedStorage(size or 1, device=ordinal))
