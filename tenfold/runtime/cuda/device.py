"""One GPU, through pycuda: its primary context, its memory and its modules."""

from __future__ import annotations

import atexit
import ctypes
import gc
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType, TracebackType
from typing import Any

import numpy as np

from tenfold.errors import DeviceError
from tenfold.lock import COMPILING
from tenfold.runtime.cuda import streams
from tenfold.runtime.cuda.pool import Buffer, Pool
from tenfold.runtime.cuda.streams import Ordering, Stream, TorchBuffer

_GPUS: dict[int, Gpu] = {}
_SECONDS_TO_LEAVE = 10  # at exit, for the threads that are in a call
_NON_BLOCKING = 1
# The driver takes a copy of this much at once, and does not wait for the stream.
_QUEUED_UPLOAD_BYTES = 1 << 16


def gpu(ordinal: int = 0) -> Gpu:
    if ordinal not in _GPUS:
        with COMPILING:
            if ordinal not in _GPUS:
                _GPUS[ordinal] = Gpu(_started_driver(), ordinal)
    return _GPUS[ordinal]


def started_gpu(ordinal: int) -> Gpu | None:
    """The GPU, if it may call the driver. This is for finalisers, which must start nothing."""
    device = _GPUS.get(ordinal)
    return device if device is not None and device.is_open else None


def gpu_holding(address: int) -> int:
    has_choice = address and _started_driver().Device.count() > 1
    return streams.ordinal_holding(address) if has_choice else 0


def _started_driver() -> ModuleType:
    try:
        from pycuda import driver
    except ImportError as error:
        if (error.name or "").partition(".")[0] == "pycuda":
            raise DeviceError(
                "running on a GPU needs pycuda: `pip install pycuda`, or use device='cpu'"
            ) from None
        raise DeviceError(
            f"pycuda cannot load NVIDIA's driver ({error}): install the driver, so that "
            "`nvidia-smi` works, or use device='cpu'"
        ) from None
    try:
        driver.init()
    except driver.Error as error:
        raise DeviceError(
            f"no GPU can be used ({error}): check `nvidia-smi` and CUDA_VISIBLE_DEVICES, and that "
            "this process was not forked after CUDA started; or use device='cpu'"
        ) from None
    return driver


class _Visit(threading.local):
    """One thread's outermost open `with gpu:` block."""

    is_from_other_context = False


class _Entered(threading.local):
    """The GPUs of one thread's open blocks, with the innermost last."""

    def __init__(self) -> None:
        self.gpus: list[Gpu] = []


_ENTERED, _STAY = _Entered(), nullcontext()


class Gpu:
    """One GPU's primary context, with its pool of memory and its loaded modules.

    Every call into the driver is made inside `with gpu:`, which works on any thread.
    """

    def __init__(self, driver: ModuleType, ordinal: int) -> None:
        self._driver, self.ordinal, self._is_forked = driver, ordinal, False
        if ordinal >= (count := driver.Device.count()):
            raise DeviceError(f"there is no device cuda:{ordinal}; the driver shows {count} GPU(s)")
        device = driver.Device(ordinal)
        self.name: str = device.name()
        self.capability: tuple[int, int] = device.compute_capability()
        attribute = driver.device_attribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        self._most_shared_bytes: int = device.get_attribute(attribute)
        try:
            self._context = device.retain_primary_context()
        except driver.Error as error:
            raise self._translated(error) from None
        self._handle = self._context.handle
        limit = device.total_memory() // 4
        self.pool = Pool(driver.mem_alloc, self._free, limit, may_free=self._may_free)
        self.shares_by_address = False
        """Whether `__cuda_array_interface__` has been used, by which other contexts get arrays."""
        self.idle_reports: list[Any] = []
        # pycuda may only let go of a module while its context is current, so they wait here.
        self._modules: dict[int, Any] = {}
        self._dropped: deque[int] = deque()
        self._visit = _Visit()
        self._ordering = Ordering(lambda: driver.Stream(_NON_BLOCKING), lambda: self.synchronize())
        self._caller = self._ordering.caller
        self._in_graphs: set[Any] = set()
        self._entries: list[None] = []  # one for each `with` that is open, on any thread
        self._closing_thread: int | None = None
        # The end of the process frees all that this holds. pycuda's destructors would abort a
        # forked child, and must not run before the user's own handlers of `atexit`.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        atexit.register(self._close)
        os.register_at_fork(after_in_child=lambda: setattr(self, "_is_forked", True))

    def __enter__(self) -> Gpu:
        if self._is_forked:
            raise DeviceError(
                "CUDA cannot be used in a process that was forked after it started: use "
                "multiprocessing's 'spawn' or 'forkserver' method"
            )
        is_outermost = self not in _ENTERED.gpus
        self._entries.append(None)
        try:
            if self._closing_thread is not None and self._is_closed_to_this_thread:
                raise SystemExit  # a daemon thread ends quietly
            may_cross = self.shares_by_address and is_outermost
            if may_cross and streams.is_in_other_context(self._handle, self.ordinal):
                self._driver.Context.synchronize()
                self._visit.is_from_other_context = True
        except BaseException:
            self._entries.pop()
            raise
        try:
            _ENTERED.gpus += [self]
            self._context.push()  # a signal's handler runs just after it, and may raise
            if is_outermost and (
                (theirs := streams.current_streams(self.ordinal)) or self._ordering.released
            ):
                self._ordering.begin(theirs)
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        visit, is_outermost = self._visit, _ENTERED.gpus.count(self) == 1
        try:
            if is_outermost and self._caller.streams:
                self._ordering.end()
            if is_outermost and visit.is_from_other_context:
                visit.is_from_other_context = False
                self._driver.Context.synchronize()
        finally:
            del _ENTERED.gpus[-1]
            try:
                self._driver.Context.pop()
            finally:
                self._entries.pop()
        if isinstance(error, self._driver.Error):
            raise self._translated(error) from None

    def _current(self) -> AbstractContextManager[object]:
        """A context in which this GPU is current.

        Inside a call it does nothing, so Ctrl-C in a long loop finds nothing half done.
        """
        return _STAY if self in _ENTERED.gpus[-1:] else self

    @property
    def stream(self) -> Any:
        """What pycuda takes as the stream of our work."""
        return self._caller.capture_stream

    @property
    def stream_handle(self) -> int:
        return self._ordering.stream_handle

    @property
    def is_capturing(self) -> bool:
        return self._caller.capture_stream is not None

    def require_no_capture(self, action: str) -> None:
        if self.is_capturing:
            raise DeviceError(
                f"this call {action}, which a CUDA graph cannot capture. Make the call once before "
                "the capture, with all its arrays on the GPU; if this remains, leave it out."
            )

    def keep_for_graph(self, owner: Any) -> None:
        """Keep an object alive for good, since nothing tells us when a graph is destroyed."""
        self._in_graphs.add(owner)

    def release(self, owner: Any, others: Sequence[Stream] | None) -> None:
        """Let go of memory that `others` use too, or unknown streams, once it is safe."""
        self._ordering.released.append((owner, others))
        del owner
        with self._current():  # entering does it, now or when no graph is being captured
            pass

    def _translated(self, error: BaseException) -> Exception:
        if isinstance(error, self._driver.MemoryError):
            return MemoryError(f"not enough memory on the GPU ({self.name}): {error}")
        return DeviceError(f"the driver of the GPU ({self.name}) reports: {error}")

    def hold(self, memory: Any) -> None:
        """Keep another library's memory until its current stream waits for this call's work."""
        if (held := self._caller.held) is not None:
            held.append(memory)

    def allocate(self, size: int) -> Buffer | TorchBuffer:
        """Uninitialised bytes. They return to their pool when the buffer dies."""
        caller = self._caller
        if caller.capture_stream is None:
            return self.pool.reuse(size) or self._allocate_anew(size)
        if caller.streams[0].library != "torch":  # which sets memory aside for each graph
            self.require_no_capture("allocates memory")
        return streams.torch_bytes(size, self.ordinal)

    def _allocate_anew(self, size: int) -> Buffer:
        with self._current():
            self.require_no_capture("allocates memory")
            for make_room in (lambda: None, self.pool.empty, self._collect):
                make_room()
                try:
                    return self.pool.grow(size)
                except (self._driver.MemoryError, OverflowError):
                    pass
            free, total = self._driver.mem_get_info()
        raise MemoryError(
            f"cannot allocate {size:,} bytes on the GPU: {free:,} of {total:,} are free"
        )

    @property
    def _is_closed_to_this_thread(self) -> bool:
        thread = threading.current_thread()
        return thread.daemon and self._closing_thread not in (None, thread.ident)

    @property
    def is_open(self) -> bool:
        """Whether a finaliser may call the driver: not in a forked child, nor at exit."""
        is_exiting = sys.is_finalizing() or self._is_closed_to_this_thread
        return not (self._is_forked or is_exiting)

    def _may_free(self) -> bool:
        """Whether memory may be freed now. Freeing would end a capture."""
        if not self.is_open:
            return False
        with self._current():
            return not self.is_capturing

    def _free(self, allocation: Any) -> None:
        with self._current():
            allocation.free()

    def _collect(self) -> None:
        gc.collect()  # reference cycles may hold buffers
        self.pool.empty()
        if (cupy := sys.modules.get("cupy")) is not None:  # library calls leave memory idle there
            cupy.get_default_memory_pool().free_all_blocks()
        if (torch := sys.modules.get("torch.cuda")) is not None:
            torch.empty_cache()

    def zeros(self, size: int) -> Buffer | TorchBuffer:
        with self._current():
            buffer = self.allocate(size)
            self._driver.memset_d8_async(buffer.address, 0, size, self.stream)
        return buffer

    def upload(self, address: int, data: np.ndarray | bytes) -> None:
        """`data` is flat bytes, and may change as soon as this returns."""
        if len(data):
            with self._current():
                self.require_no_capture("copies data to the GPU")
                if len(data) <= _QUEUED_UPLOAD_BYTES:
                    self._driver.memcpy_htod_async(address, bytes(data))
                else:
                    self._driver.memcpy_htod(address, data)

    def download(self, data: np.ndarray, address: int) -> None:
        """Fill flat bytes, once all earlier work is done."""
        if len(data):
            with self._current():
                self.require_no_capture("needs values from the GPU")
                self._driver.memcpy_dtoh(data, address)

    def copy(self, target: int, source: int, size: int) -> None:
        with self._current():
            self._driver.memcpy_dtod_async(target, source, size, self.stream)

    def holding(self, data: np.ndarray | bytes) -> Buffer:
        buffer = self.pool.reuse(len(data)) or self._allocate_anew(len(data))
        self.upload(buffer.address, data)
        return buffer

    def new_mailbox(self) -> Mailbox:
        with self._current():
            return Mailbox(self._driver)

    def synchronize(self) -> None:
        with self._current():
            self.require_no_capture("waits for the GPU")
            self._context.synchronize()

    def load(self, ptx: str) -> LoadedModule:
        with self._current(), COMPILING:
            while self._dropped and not self.is_capturing:
                self._modules.pop(self._dropped.pop(), None)
            module = self._driver.module_from_buffer(ptx.encode())
            self._modules[id(module)] = module
        return LoadedModule(self, id(module))

    def _close(self) -> None:
        """Wait, at exit, for the threads that are in a call.

        pycuda aborts the process if Python ends a daemon thread whose context is current.
        """
        if self.is_open:
            self._closing_thread = threading.get_ident()
            deadline = time.monotonic() + _SECONDS_TO_LEAVE
            while self._entries and time.monotonic() < deadline:
                time.sleep(0.001)


class LoadedModule:
    """A PTX module on a GPU. It is unloaded some time after this object dies."""

    def __init__(self, device: Gpu, key: int) -> None:
        self._device, self._key = device, key

    def kernel(self, name: str) -> Any:
        """Gives `launch(grid, block, packed_parameters, shared_bytes, stream)`.

        pycuda's public calls all end in this one, and take four times as long.
        """
        with self._device as device:
            function = device._modules[self._key].get_function(name)
            attribute = device._driver.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES
            function.set_attribute(
                attribute, device._most_shared_bytes - function.shared_size_bytes
            )
            return function._launch_kernel

    def __del__(self) -> None:
        self._device._dropped.append(self._key)


MAILBOX_WORDS = 512
# Sleeping wakes up late, which only a long wait can afford.
_SECONDS_OF_SPINNING, _SECONDS_OF_SLEEP = 5e-3, 1e-4


class Mailbox:
    """Host memory that kernels write directly, so that hearing from them needs no copy.

    It has 64-bit words, and an event that says when they have been written.
    """

    def __init__(self, driver: ModuleType) -> None:
        flags = driver.host_alloc_flags.DEVICEMAP
        self._memory = driver.pagelocked_zeros(MAILBOX_WORDS, np.int64, mem_flags=flags)
        self._event = driver.Event(driver.event_flags.DISABLE_TIMING)
        self.words = memoryview(self._memory)
        self.address = int(self._memory.base.get_device_pointer())

    def post(self) -> None:
        """`wait` will be for the work that is queued so far."""
        self._event.record()

    def wait(self) -> None:
        """Wait for the work before the last `post`. Unlike the driver's wait, Ctrl-C ends it."""
        patience = time.monotonic() + _SECONDS_OF_SPINNING
        while not self._event.query():
            if time.monotonic() > patience:
                time.sleep(_SECONDS_OF_SLEEP)
