"""DLPack, in both directions.

NumPy makes and consumes every capsule, so all deleters are C functions: one written in Python could
be called after the interpreter has gone. NumPy knows neither GPUs nor bfloat16, so it is shown the
same addresses as host memory, and bfloat16 as uint16, by editing those two fields in the capsule.
"""

from __future__ import annotations

import ctypes
import sys
import weakref
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from tenfold.errors import DeviceError
from tenfold.runtime.addresses import address_of, described
from tenfold.runtime.arrays.memory import Memory, as_dtype, ask_numpy, device_of, moved
from tenfold.runtime.cuda.arrays import AcrossStreams, DeviceArray
from tenfold.runtime.cuda.device import gpu
from tenfold.runtime.cuda.streams import current_streams
from tenfold.runtime.mappings import note_private

VERSION = (1, 0)
# From dlpack.h: kinds of device, kinds of dtype, and a flag.
CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
UINT, BFLOAT = 1, 4
IS_COPIED = 2

# All of tenfold's work is on the legacy default stream, which a consumer names as None or 1.
# With -1 it asks for no waiting.
_STREAMS_IN_ORDER = (None, 1, -1)
_NO_WAITING = -1
# We can tell which streams these are on, and order our work with theirs.
_KNOWN_STREAMS = ("tenfold", "torch", "cupy")
# A legacy capsule cannot say whether its memory may be written. That of these packages may.
_WRITEABLE_PRODUCERS = ("tenfold", "torch", "cupy")
# The arrays behind our own legacy capsules, by the address that each has as its context.
_exported: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("dtype_code", ctypes.c_uint8),
        ("dtype_bits", ctypes.c_uint8),
        ("dtype_lanes", ctypes.c_uint16),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


class _Legacy(ctypes.Structure):
    """`DLManagedTensor`."""

    _fields_ = (("tensor", _DLTensor), ("context", ctypes.c_void_p), ("deleter", ctypes.c_void_p))


class _Versioned(ctypes.Structure):
    """`DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_capsule(value: Any) -> bool:
    return type(value).__name__ == "PyCapsule"


def _open(capsule: Any) -> tuple[_DLTensor, _Versioned | None]:
    name = _capsule_name(capsule) if is_capsule(capsule) else None
    if name == b"dltensor":
        return _DLTensor.from_address(_capsule_pointer(capsule, name)), None
    if name != b"dltensor_versioned":
        raise ValueError(f"{capsule!r} is not a DLPack capsule, or has been consumed already")
    header = _Versioned.from_address(_capsule_pointer(capsule, name))
    if header.major != VERSION[0]:  # the rest of the struct may be laid out in another way
        raise BufferError(f"DLPack {header.major}.{header.minor} is not supported")
    return header.tensor, header


def dlpack_device(memory: Memory) -> tuple[int, int]:
    return (CPU, 0) if isinstance(memory, np.ndarray) else (CUDA, memory.ordinal)


def export_capsule(
    memory: Memory,
    stream: int | None,
    max_version: tuple[int, int] | None,
    *,
    is_copy: bool,
) -> Any:
    owner = _lent_to(stream, memory)
    is_bfloat16 = memory.dtype.type.__name__ == "bfloat16"

    def capsule_of(array: np.ndarray) -> Any:
        dtype = np.dtype(np.uint16) if is_bfloat16 else array.dtype
        layout = address_of(array), array.shape, array.strides, dtype
        shown = described(*layout, writeable=array.flags.writeable, owner=owner)
        if max_version is None or max_version[0] < 1:
            _exported[id(shown)] = shown
        return shown.__dlpack__(max_version=max_version)

    capsule = ask_numpy(capsule_of, memory)
    tensor, header = _open(capsule)
    tensor.device_type, tensor.device_id = dlpack_device(memory)
    if not memory.size:
        tensor.data = None  # as DLPack asks, so that nobody looks the address up
    if is_bfloat16:
        tensor.dtype_code = BFLOAT
    if header is not None and is_copy:
        header.flags |= IS_COPIED
    return capsule


def on_dlpack_device(memory: Memory, device: tuple[int, int], *, may_copy: bool) -> Memory:
    kind, ordinal = map(int, device)
    if (kind, ordinal) == dlpack_device(memory):
        return memory
    if kind not in (CPU, CUDA) or ordinal < 0:
        raise BufferError(f"a Tensor cannot be exported to the DLPack device {(kind, ordinal)}")
    if not may_copy:
        raise BufferError(f"a Tensor cannot leave {device_of(memory)!r} without a copy")
    return moved(memory, "cpu" if kind == CPU else f"cuda:{ordinal}")


def _lent_to(stream: int | None, memory: Memory) -> Any:
    """See that the consumer's work runs after ours. Gives what it must hold until it is done."""
    if isinstance(memory, np.ndarray):
        if stream not in (None, -1):
            raise ValueError(f"the CPU has no streams, so stream must be None, not {stream!r}")
    elif stream not in _STREAMS_IN_ORDER:
        if not isinstance(stream, int) or stream < 2:
            raise ValueError(f"stream must be None, -1 or a positive integer, not {stream!r}")
        known = [found for found in current_streams(memory.ordinal) if found.handle == stream]
        with gpu(memory.ordinal) as device:  # leaving makes a known stream wait
            if not known:
                device.synchronize()
        return AcrossStreams(memory.ordinal, memory, known or None)
    return memory


def import_memory(source: Any) -> Memory:
    """The memory of a producer, or of a bare capsule. It keeps its owner alive."""
    cls: Any = type(source)
    package = _package_of(cls)
    capsule = source if is_capsule(source) else _request_capsule(source, package)
    tensor, header = _open(capsule)
    kind, ordinal = tensor.device_type, tensor.device_id
    if kind not in (CPU, CUDA, CUDA_HOST, CUDA_MANAGED):
        raise DeviceError(
            f"this array is on a device of DLPack type {kind}, but tenfold runs on the CPU and on "
            "CUDA only. Move it to one of those first."
        )
    is_bfloat16 = (tensor.dtype_code, tensor.dtype_bits) == (BFLOAT, 16)
    bfloat16 = as_dtype("bfloat16") if is_bfloat16 else None
    # NumPy takes every legacy capsule for read-only, which would rule out `out=`.
    unlock = header is None and (package in _WRITEABLE_PRODUCERS or _is_known_writeable(tensor))

    array = _consume(capsule, tensor, UINT if is_bfloat16 else tensor.dtype_code)
    if array.size and not tensor.data:  # NumPy has made up for it with uninitialised memory
        raise BufferError("this array has elements, but no memory: make a copy of it first")
    if package == "torch" and kind == CPU and _is_torchs_own(source.untyped_storage()):
        note_private(array)
    if kind in (CPU, CUDA_HOST) and not unlock:
        return array if bfloat16 is None else array.view(bfloat16)
    layout = address_of(array), array.shape, array.strides, bfloat16 or array.dtype
    if kind in (CPU, CUDA_HOST):
        return described(*layout, owner=array)
    owner = _borrowed(array.base, ordinal, package)
    return DeviceArray(ordinal, *layout, owner, array.flags.writeable or unlock)


def _is_known_writeable(tensor: _DLTensor) -> bool:
    """Whether a legacy capsule that came bare, or through a wrapper, is ours or PyTorch's."""
    managed = _Legacy.from_address(ctypes.addressof(tensor))
    if managed.context in _exported:
        return True
    return sys.modules.get("torch") is not None and managed.deleter == _deleter_of_torch()


@cache
def _deleter_of_torch() -> int:
    capsule = sys.modules["torch"].empty(1, device="cpu").__dlpack__()
    return int(_Legacy.from_address(_capsule_pointer(capsule, b"dltensor")).deleter)


def _is_torchs_own(storage: Any) -> bool:
    """Whether PyTorch allocated a storage. It cannot resize memory that it has borrowed."""
    return bool(storage.resizable() and not storage.is_shared())


@lru_cache(maxsize=64)
def _package_of(cls: type) -> str:
    """The package of an array's class, or of the known class that it derives from."""
    packages = [kind.__module__.partition(".")[0] for kind in cls.__mro__]
    return next((name for name in packages if name in _KNOWN_STREAMS), packages[0])


def _borrowed(owner: Any, ordinal: int, package: str) -> Any:
    if package not in _KNOWN_STREAMS:
        return AcrossStreams(ordinal, owner)
    if not (streams := current_streams(ordinal)):
        return owner
    with gpu(ordinal):  # our stream waits now, since another may be current when we use the array
        return AcrossStreams(ordinal, owner, streams)


def _request_capsule(producer: Any, package: str) -> Any:
    # PyTorch refuses to export a lazy conjugate, but would hand over a lazy negation's raw values.
    if hasattr(type(producer), "is_neg") and producer.is_neg():
        raise BufferError("this tensor has its negative bit set: call resolve_neg() on it first")
    if package == "cupy" or (package == "torch" and producer.is_cuda):
        # Both export only from their current GPU. A wait of theirs would end a graph's capture.
        on_its_gpu = producer.device if package == "cupy" else _torch_gpu(producer.get_device())
        with on_its_gpu:
            return _capsule_of(producer, _NO_WAITING)
    return _capsule_of(producer, None)  # our stream on a GPU, and the only choice on the CPU


def _torch_gpu(ordinal: int) -> Any:
    return sys.modules["torch"].cuda.device(ordinal)


def _capsule_of(producer: Any, stream: int | None) -> Any:
    try:
        return producer.__dlpack__(stream=stream, max_version=VERSION)
    except TypeError:  # it is older than DLPack 1.0
        return producer.__dlpack__()


def _consume(capsule: Any, tensor: _DLTensor, dtype_code: int) -> np.ndarray:
    """An array whose `base` calls the deleter. It is a phantom if the memory is a GPU's."""
    original = tensor.device_type, tensor.dtype_code
    tensor.device_type, tensor.dtype_code = CPU, dtype_code
    try:
        return np.from_dlpack(_Producer(capsule))
    except (BufferError, RuntimeError) as error:
        raise BufferError(f"this array cannot become a Tensor: {error}") from None
    finally:
        tensor.device_type, tensor.dtype_code = original  # the deleter may look at them


@dataclass(frozen=True)
class _Producer:
    capsule: Any

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule
