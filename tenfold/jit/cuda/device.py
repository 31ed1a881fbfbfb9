"""One GPU, through pycuda. All work goes in order on the primary context's default stream.

That is also where PyTorch and CuPy put theirs, so memory passes between us with no waiting.
"""

from __future__ import annotations

import atexit
import gc
import os
import sys
import threading
import time
from collections import deque
from types import ModuleType, TracebackType
from typing import Any

import numpy as np

from tenfold.errors import DeviceError
from tenfold.jit.cuda.pool import Buffer, Pool
from tenfold.jit.lock import COMPILING

_GPUS: dict[int, Gpu] = {}
_SECONDS_TO_LEAVE = 10  # at exit, for the threads that are in a call


def gpu(ordinal: int = 0) -> Gpu:
    if ordinal not in _GPUS:
        with COMPILING:
            if ordinal not in _GPUS:
                _GPUS[ordinal] = Gpu(_started_driver(), ordinal)
    return _GPUS[ordinal]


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


class Gpu:
    """Every call into the driver is made inside `with gpu:`, which works on any thread."""

    def __init__(self, driver: ModuleType, ordinal: int) -> None:
        self._driver, self.ordinal, self._process = driver, ordinal, os.getpid()
        if ordinal >= (count := driver.Device.count()):
            raise DeviceError(f"there is no device cuda:{ordinal}; the driver shows {count} GPU(s)")
        device = driver.Device(ordinal)
        self.name: str = device.name()
        self.capability: tuple[int, int] = device.compute_capability()
        try:
            self._context = device.retain_primary_context()
        except driver.Error as error:
            raise self._translated(error) from None
        self.pool = Pool(driver.mem_alloc, self._free, idle_limit=device.total_memory() // 4)
        # pycuda may only let go of a module while its context is current, so they wait here.
        self._modules: dict[int, Any] = {}
        self._dropped: deque[int] = deque()
        self._entries: list[None] = []  # one for each `with` that is open, on any thread
        self._closing_thread: int | None = None
        atexit.register(self._close)

    def __enter__(self) -> Gpu:
        if os.getpid() != self._process:
            raise DeviceError(
                "CUDA cannot be used in a process that was forked after it started: use "
                "multiprocessing's 'spawn' or 'forkserver' method"
            )
        self._entries.append(None)
        try:
            if self._is_closed_to_this_thread:
                raise SystemExit  # a daemon thread ends quietly
            self._context.push()
        except BaseException:
            self._entries.pop()
            raise
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self._driver.Context.pop()
        finally:
            self._entries.pop()
        if isinstance(error, self._driver.Error):
            raise self._translated(error) from None

    def _translated(self, error: BaseException) -> Exception:
        if isinstance(error, self._driver.MemoryError):
            return MemoryError(f"not enough memory on the GPU ({self.name}): {error}")
        return DeviceError(f"the driver of the GPU ({self.name}) reports: {error}")

    def allocate(self, size: int) -> Buffer:
        """Uninitialised bytes. They return to the pool when the buffer dies."""
        return self.pool.reuse(size) or self._allocate_anew(size)

    def _allocate_anew(self, size: int) -> Buffer:
        with self:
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
        return self._closing_thread is not None and self._closing_thread != threading.get_ident()

    @property
    def is_open(self) -> bool:
        """Whether a finaliser may call the driver: not in a forked child, nor at exit."""
        is_exiting = sys.is_finalizing() or self._is_closed_to_this_thread
        return os.getpid() == self._process and not is_exiting

    def _free(self, allocation: Any) -> None:
        if self.is_open:
            with self:
                allocation.free()

    def _collect(self) -> None:
        gc.collect()  # reference cycles may hold buffers
        self.pool.empty()

    def zeros(self, size: int) -> Buffer:
        buffer = self.allocate(size)
        with self:
            self._driver.memset_d8(buffer.address, 0, size)
        return buffer

    def upload(self, address: int, data: np.ndarray | bytes) -> None:
        """`data` is flat bytes, and may change as soon as this returns."""
        if len(data):
            with self:
                self._driver.memcpy_htod(address, data)

    def download(self, data: np.ndarray, address: int) -> None:
        """Fill flat bytes, once all earlier work is done."""
        if len(data):
            with self:
                self._driver.memcpy_dtoh(data, address)

    def copy(self, target: int, source: int, size: int) -> None:
        with self:
            self._driver.memcpy_dtod(target, source, size)

    def holding(self, data: np.ndarray | bytes) -> Buffer:
        buffer = self.allocate(len(data))
        self.upload(buffer.address, data)
        return buffer

    def synchronize(self) -> None:
        with self:
            self._context.synchronize()

    def load(self, ptx: str) -> LoadedModule:
        with self, COMPILING:
            while self._dropped:
                self._modules.pop(self._dropped.pop(), None)
            module = self._driver.module_from_buffer(ptx.encode())
            self._modules[id(module)] = module
        return LoadedModule(self, id(module))

    def _close(self) -> None:
        """Left to the interpreter's exit, pycuda would free these with no context, and warn."""
        if not self.is_open:
            return
        # pycuda aborts the process if Python ends a daemon thread whose context is current.
        self._closing_thread, deadline = threading.get_ident(), time.monotonic() + _SECONDS_TO_LEAVE
        while self._entries and time.monotonic() < deadline:
            time.sleep(0.001)
        with self:
            self._modules.clear()
            self.pool.close()


class AcrossStreams:
    """Owns memory that a stream other than ours may use, and waits before it lets go of it.

    Otherwise its next user could write to it while kernels of its last one are still queued.
    """

    def __init__(self, ordinal: int, owner: Any) -> None:
        self._ordinal, self._owner = ordinal, owner

    def __del__(self) -> None:
        if (device := _GPUS.get(self._ordinal)) is not None and device.is_open:
            device.synchronize()


class LoadedModule:
    def __init__(self, device: Gpu, key: int) -> None:
        self._device, self._key = device, key

    def kernel(self, name: str) -> Any:
        """Gives `launch(grid, block, packed_parameters, shared_bytes, stream)`.

        pycuda's public calls all end in this one, and take four times as long.
        """
        with self._device:
            return self._device._modules[self._key].get_function(name)._launch_kernel

    def __del__(self) -> None:
        self._device._dropped.append(self._key)
