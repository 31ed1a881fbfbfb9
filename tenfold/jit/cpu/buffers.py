"""The buffer pool, generated as LLVM IR.

Touching fresh pages can cost as much as the kernel that fills them, so large buffers are kept
for reuse when they are released. A buffer is preceded by three words: how many holders it has
beyond the first, the address that malloc gave, and the capacity.
"""

from __future__ import annotations

import mmap

from tenfold.jit.builder import Cell, Function, Module, advance, item
from tenfold.jit.values import I32, I64, POINTER, U64, Value

ALLOCATE, RELEASE = "tenfold_allocate", "tenfold_release"
RESET_BUFFERS, IDLE_BYTES = "tenfold_reset_buffers", "tenfold_idle_bytes"

MAX_IDLE_BYTES = 256 << 20
MAX_IDLE_BUFFERS = 64
MIN_POOLED_BYTES = 64 << 10  # below this, malloc reuses memory well by itself
MIN_HUGE_BYTES = 4 << 20  # from here on ask for huge pages, as NumPy does
ALIGNMENT = 64

_MUTEX_WORDS = 16
_HEADER_BYTES = 24


def capacity_of(buffer: Value) -> Cell:
    return item(buffer, -1)


def _block_of(buffer: Value) -> Cell:
    return item(buffer, -2, POINTER)


def _other_holders(buffer: Value) -> Cell:
    return item(buffer, -3)


def retain(buffer: Value) -> None:
    """It then takes one more release. Only the host's thread, or the GIL's, counts holders."""
    with buffer.function.when(buffer != 0):
        _other_holders(buffer).set(_other_holders(buffer).get() + 1)


class _Pool:
    """The idle buffers, oldest first, as seen from one function."""

    def __init__(self, function: Function) -> None:
        self.function, self.mutex = function, function.symbol("buffer_pool")
        self.count, self.bytes = item(self.mutex, _MUTEX_WORDS), item(self.mutex, _MUTEX_WORDS + 1)

    def __getitem__(self, index: Value) -> Cell:
        return item(self.mutex, index + _MUTEX_WORDS + 2, POINTER)

    def lock(self) -> None:
        self.function.call("pthread_mutex_lock", I32, self.mutex)

    def unlock(self) -> None:
        self.function.call("pthread_mutex_unlock", I32, self.mutex)

    def remove(self, index: Value) -> Value:
        buffer = self[index].get()
        self.count.set(self.count.get() - 1)
        self.bytes.set(self.bytes.get() - capacity_of(buffer).get())
        with self.function.count(index, self.count.get()) as later:
            self[later].set(self[later + 1].get())
        return buffer


def add_buffer_pool(module: Module) -> None:
    words = _MUTEX_WORDS + 2 + MAX_IDLE_BUFFERS
    module.add_global("buffer_pool", f"internal global [{words} x i64] zeroinitializer, align 64")
    _add_reset(module.define(RESET_BUFFERS, None, [], exported=True))
    _add_allocate(
        module.define(ALLOCATE, POINTER, [I64, I64], exported=True, attributes="noinline")
    )
    _add_release(module.define(RELEASE, None, [POINTER], exported=True, attributes="noinline"))
    idle = module.define(IDLE_BYTES, I64, [], exported=True)
    idle.leave(_Pool(idle).bytes.get())


def _add_reset(function: Function) -> None:
    """Start empty: once at first, and again in a forked child, where the list may be half-made."""
    pool = _Pool(function)
    function.call("pthread_mutex_init", I32, pool.mutex, function.constant(POINTER, 0))
    pool.count.set(0)
    pool.bytes.set(0)


def _add_allocate(function: Function) -> None:
    """`ptr allocate(count, itemsize)`, which gives null if there is no such memory."""
    pool, (count, itemsize) = _Pool(function), function.parameters
    with function.when(count.to(U64) > 1 << 56):
        function.leave(0)
    size = count * itemsize
    with function.when(size >= MIN_POOLED_BYTES):
        pool.lock()
        with function.count(0, pool.count.get()) as age:
            index = pool.count.get() - 1 - age  # the newest is the likeliest to be in cache
            spare = capacity_of(pool[index].get()).get() - size
            with function.when((spare >= 0) & (spare <= size >> 2)):
                buffer = pool.remove(index)
                pool.unlock()
                function.leave(buffer)
        pool.unlock()

    block = function.call("malloc", POINTER, size + ALIGNMENT + _HEADER_BYTES)
    with function.when(block == 0):
        function.leave(0)
    gap = -(block.to(I64) + _HEADER_BYTES) & (ALIGNMENT - 1)
    buffer = advance(block, gap + _HEADER_BYTES)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with function.when(size >= MIN_HUGE_BYTES):
            skipped = -buffer.to(I64) & (mmap.PAGESIZE - 1)
            advice = function.constant(I32, mmap.MADV_HUGEPAGE)
            function.call("madvise", I32, advance(buffer, skipped), size - skipped, advice)
    _other_holders(buffer).set(0)
    _block_of(buffer).set(block)
    capacity_of(buffer).set(size)
    function.leave(buffer)


def _add_release(function: Function) -> None:
    pool, (buffer,) = _Pool(function), function.parameters
    with function.when(buffer == 0):
        function.leave()
    with function.when((others := _other_holders(buffer).get()) > 0):
        _other_holders(buffer).set(others - 1)
        function.leave()
    size = capacity_of(buffer).get()
    with function.when((size < MIN_POOLED_BYTES) | (size > MAX_IDLE_BYTES)):
        function.call_void("free", _block_of(buffer).get())
        function.leave()
    pool.lock()
    with function.loop() as exit_if:
        exit_if((pool.count.get() < MAX_IDLE_BUFFERS) & (pool.bytes.get() + size <= MAX_IDLE_BYTES))
        function.call_void("free", _block_of(pool.remove(function.constant(I64, 0))).get())
    pool[pool.count.get()].set(buffer)
    pool.count.set(pool.count.get() + 1)
    pool.bytes.set(pool.bytes.get() + size)
    pool.unlock()
