"""The native runtime, loaded once in a process: the two pools and the entry."""

from __future__ import annotations

import ctypes
import os

from tenfold.errors import TenfoldError
from tenfold.llvm.builder import Module
from tenfold.lock import COMPILING
from tenfold.runtime.cpu import buffers, entry, interrupts, python_api, threads
from tenfold.runtime.cpu.cores import affinity, openmp_binds_threads, usable_cores
from tenfold.runtime.cpu.machine import Library, host
from tenfold.runtime.disk_cache import Artifact, DiskCache
from tenfold.runtime.fingerprint import key_for


def _thread_setting() -> str:
    return os.environ.get("TENFOLD_NUM_THREADS", "").strip()


def thread_count() -> int:
    if not (setting := _thread_setting()):
        return min(usable_cores(), threads.MAX_THREADS)
    if not setting.isdecimal() or int(setting) < 1:
        raise TenfoldError(f"TENFOLD_NUM_THREADS must be a positive integer, not {setting!r}")
    return min(int(setting), threads.MAX_THREADS)


def _mask(cores: set[int]) -> bytes:
    """As a `cpu_set_t`."""
    size = threads.AFFINITY_BYTES
    return sum(1 << core for core in cores if core < 8 * size).to_bytes(size, "little")


def _compile_runtime() -> Artifact:
    module = Module()
    threads.add_thread_pool(module, host())
    buffers.add_buffer_pool(module)
    python_api.add_allocator(module)
    interrupts.add_poll(module)
    entry.add_entry(module)
    exports = [name for name, function in module.functions.items() if function.exported]
    return Artifact(host().object_code(str(module)), {"exports": exports})


def _runtime_code() -> Artifact:
    disk, name = DiskCache.from_environment(), "the runtime"
    if (artifact := disk.get(key := key_for(host(), name), name)) is None:
        disk.put(key, name, artifact := _compile_runtime())
    return artifact


class Runtime:
    def __init__(self) -> None:
        self.threads, self._follows_affinity = thread_count(), not _thread_setting()
        python_api.check_layouts()
        artifact = _runtime_code()
        self._library = Library(artifact.code, artifact.facts["exports"], python_api.imports())
        self._library.keep_forever()

        allocator = [self._library[name] for name in python_api.ALLOCATOR_FUNCTIONS]
        self.memory_handler = python_api.memory_handler(allocator)
        self.new_entry = python_api.fastcall_factory(self._library[entry.ENTRY])
        # What a program's host function may call.
        self.services = {
            name: self._library[name]
            for name in (threads.RUN_TILES, buffers.ALLOCATE, buffers.RELEASE, interrupts.POLL)
        }
        self._cores = affinity() if openmp_binds_threads() else None
        # OpenMP may yet pin this thread, so only a forked child's affinity is its own doing.
        self._reset(self._follows_affinity and self._cores is None)
        os.register_at_fork(after_in_child=lambda: self._reset(self._follows_affinity))

    def _reset(self, follows_affinity: bool) -> None:
        masks = None if self._cores is None else _mask(self._cores) + _mask(os.sched_getaffinity(0))
        reset_threads = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p)
        reset_threads(self._library[threads.RESET_THREADS])(self.threads, follows_affinity, masks)
        ctypes.CFUNCTYPE(None)(self._library[buffers.RESET_BUFFERS])()

    def services_on_openmp(self, library: ctypes.CDLL) -> dict[str, int]:
        """With threads from the OpenMP runtime that a library uses, if it uses one."""
        if not all(hasattr(library, name) for name in threads.OPENMP_FUNCTIONS):
            return self.services
        set_openmp = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
        set_openmp(self._library[threads.SET_OPENMP])(
            *(library[n] for n in threads.OPENMP_FUNCTIONS)
        )
        return self.services | {threads.RUN_TILES: self._library[threads.RUN_TILES_ON_OPENMP]}

    @property
    def idle_bytes(self) -> int:
        """What the buffer pool holds for reuse."""
        return int(ctypes.CFUNCTYPE(ctypes.c_int64)(self._library[buffers.IDLE_BYTES])())


_runtime: Runtime | None = None


def runtime() -> Runtime:
    global _runtime
    if _runtime is None:
        with COMPILING:
            _runtime = _runtime or Runtime()
    return _runtime
