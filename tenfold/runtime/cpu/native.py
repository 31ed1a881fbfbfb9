"""The native runtime, which a process loads once, and the loading of bodies that call it."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from tenfold.errors import TenfoldError
from tenfold.llvm.builder import Module
from tenfold.lock import COMPILING
from tenfold.runtime.cpu import buffers, entry, host_calls, python_api, threads
from tenfold.runtime.cpu.cores import affinity, openmp_binds_threads, usable_cores
from tenfold.runtime.cpu.machine import LinkedObject, host
from tenfold.runtime.disk_cache import DiskCache, key_for
from tenfold.runtime.program import Code, LoadedCode, Signature
from tenfold.runtime.results import dynamic_result

# What a body may call.
_SERVICES: tuple[str, ...] = (
    threads.RUN_TILES,
    buffers.ALLOCATE,
    buffers.RELEASE,
    buffers.RELEASE_LENT,
)
_SERVICES += host_calls.POLL, host_calls.CALL
_EXPORTS = [*_SERVICES, *python_api.ALLOCATOR_FUNCTIONS, entry.ENTRY, buffers.RESET_BUFFERS]
_EXPORTS += buffers.IDLE_BYTES, threads.RESET_THREADS, threads.SET_OPENMP, threads.RUN_ON_OPENMP


def _thread_setting() -> str:
    return os.environ.get("TENFOLD_NUM_THREADS", "").strip()


def thread_count() -> int:
    if not (setting := _thread_setting()):
        return min(usable_cores(), threads.MAX_THREADS)
    if not setting.isdecimal() or int(setting) < 1:
        raise TenfoldError(f"TENFOLD_NUM_THREADS must be a positive integer, not {setting!r}")
    return min(int(setting), threads.MAX_THREADS)


def _mask(cores: set[int]) -> bytes:
    """The cores as a `cpu_set_t`."""
    size = threads.AFFINITY_BYTES
    return sum(1 << core for core in cores if core < 8 * size).to_bytes(size, "little")


def _runtime_code() -> bytes:
    disk, name = DiskCache.from_environment(), "the runtime"
    if (code := disk.get(key := key_for(host(), name), name)) is not None:
        return code
    module = Module()
    threads.add_thread_pool(module, host())
    buffers.add_buffer_pool(module)
    python_api.add_allocator(module)
    host_calls.add_poll(module)
    host_calls.add_call(module)
    entry.add_entry(module)
    disk.put(key, name, code := host().object_code(module))
    return code


class Runtime:
    """The thread pool, the buffer pool and the entry, as machine code in this process."""

    def __init__(self) -> None:
        self.threads, self._follows_affinity = thread_count(), not _thread_setting()
        python_api.check_layouts()
        self._object = LinkedObject(_runtime_code(), _EXPORTS, python_api.imports())
        self._object.keep_forever()

        allocator = [self._object[name] for name in python_api.ALLOCATOR_FUNCTIONS]
        self.memory_handler = python_api.memory_handler(allocator)
        self.allocator = python_api.allocator_variable(self.memory_handler)
        """While this variable has this value, NumPy allocates from the pool."""
        self.new_entry = python_api.fastcall_factory(self._object[entry.ENTRY])
        self.services = {name: self._object[name] for name in _SERVICES}
        self._cores = affinity() if openmp_binds_threads() else None
        # OpenMP may yet pin this thread, so only a forked child's affinity is its own doing.
        self._reset(self._follows_affinity and self._cores is None)
        os.register_at_fork(after_in_child=lambda: self._reset(self._follows_affinity))

    def _reset(self, follows_affinity: bool) -> None:
        masks = None if self._cores is None else _mask(self._cores) + _mask(os.sched_getaffinity(0))
        reset_threads = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p)
        reset_threads(self._object[threads.RESET_THREADS])(self.threads, follows_affinity, masks)
        ctypes.CFUNCTYPE(None)(self._object[buffers.RESET_BUFFERS])()

    def services_on_openmp(self, library: ctypes.CDLL) -> dict[str, int]:
        """The services with threads from the OpenMP runtime that a library uses, if it uses one."""
        if not all(hasattr(library, name) for name in threads.OPENMP_FUNCTIONS):
            return self.services
        set_openmp = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
        functions = [library[name] for name in threads.OPENMP_FUNCTIONS]
        set_openmp(self._object[threads.SET_OPENMP])(*functions)
        return self.services | {threads.RUN_TILES: self._object[threads.RUN_ON_OPENMP]}

    @property
    def idle_bytes(self) -> int:
        """What the buffer pool holds for reuse."""
        return int(ctypes.CFUNCTYPE(ctypes.c_int64)(self._object[buffers.IDLE_BYTES])())


_runtime: Runtime | None = None


def runtime() -> Runtime:
    global _runtime
    if _runtime is None:
        with COMPILING:
            _runtime = _runtime or Runtime()
    return _runtime


def load_on_cpu(code: Code, services: Mapping[str, int] | None = None) -> LoadedCode:
    """Link a body into this process. `services` replace the runtime's own threads and memory."""
    symbols, sites = host_calls.link_sites(code.host_calls, runtime().memory_handler)
    symbols |= services or runtime().services
    linked = LinkedObject(code.binary, [entry.BODY], symbols)
    failures, has_loops = code.failures, code.has_loops

    def raise_failure(address: int) -> NoReturn:
        status, details = entry.read_failure(address)
        raise failures[status - 1].exception(details)

    def bind(signature: Signature) -> Callable[..., Any]:
        handler = runtime().memory_handler
        table = entry.pack_table(signature, linked[entry.BODY], handler, has_loops=has_loops)
        # The table and the code hold bare addresses, so the function keeps their objects alive.
        call = runtime().new_entry((table, raise_failure, signature, linked, sites))
        dynamic = list(enumerate(signature.dynamic_outputs, len(signature.outputs)))

        def call_and_view(*arguments: Any) -> Any:
            if (outputs := call(*arguments)) is NotImplemented:
                return outputs
            for n, output in dynamic:
                if type(outputs[n]) is int:  # the entry has left it
                    view = dynamic_result(output, signature, arguments, outputs)
                    outputs = (*outputs[:n], view, *outputs[n + 1 :])
            return outputs

        return call_and_view if dynamic else call

    return bind
