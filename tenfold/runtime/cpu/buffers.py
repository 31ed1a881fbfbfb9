"""The buffer pool, generated as LLVM IR.

Touching fresh pages can cost as much as the kernel that fills them, so large buffers are kept
for reuse when they are released. A buffer is preceded by three words: how many holders it has
beyond the first, the address that malloc gave, and the capacity.

Nobody waits for the pool, since a fork may leave it taken for good: a thread that finds it taken
uses malloc and free.
"""

from __future__ import annotations

import mmap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tenfold.llvm.builder import Function, LValue, Module, Value
from tenfold.llvm.operations import advance, item, select
from tenfold.llvm.types import F64, I32, I64, POINTER, U64

ALLOCATE, RELEASE = "tenfold_allocate", "tenfold_release"
RELEASE_LENT = "tenfold_release_lent"
"""`RELEASE` for a buffer that Python may hold too, on any thread."""
RESET_BUFFERS, IDLE_BYTES = "tenfold_reset_buffers", "tenfold_idle_bytes"

MAX_IDLE_BYTES = 256 << 20
MAX_IDLE_BUFFERS = 64
MIN_POOLED_BYTES = 64 << 10  # below this, malloc reuses memory well by itself
MIN_HUGE_BYTES = 4 << 20  # from here on ask for huge pages, as NumPy does
ALIGNMENT = 64
_MAX_COUNT = 1 << 56  # more than any machine has, and few enough to count in bytes

_POOL_WORDS = 3
_HEADER_BYTES = 24


def capacity_of(buffer: Value) -> LValue:
    return item(buffer, -1)


def _block_of(buffer: Value) -> LValue:
    return item(buffer, -2, POINTER)


def _other_holders(buffer: Value) -> LValue:
    return item(buffer, -3)


def element_count(function: Function, extents: Iterable[Value | int]) -> Value:
    """The extents' product; or -1, which `ALLOCATE` refuses, if that may have wrapped around."""
    count, estimate = function.constant(I64, 1), function.constant(F64, 1)
    for extent in extents:
        factor = extent if isinstance(extent, Value) else count.like(extent)
        count, estimate = count * factor, estimate * factor.to(F64)
    return select(estimate > _MAX_COUNT, count.like(-1), count)


def retain(buffer: Value, *, is_atomic: bool = False) -> None:
    """Add a holder to a buffer. Unless it may be lent, only the body's own thread counts them."""
    with buffer.function.when(buffer != 0):
        if is_atomic:
            _other_holders(buffer).atomic_update("add", 1)
        else:
            _other_holders(buffer).set(_other_holders(buffer).get() + 1)


def is_shared(buffer: Value) -> Value:
    return _other_holders(buffer).get() > 0


class _Pool:
    """The idle buffers, oldest first, as seen from one function."""

    def __init__(self, function: Function) -> None:
        self.function, self._state = function, function.symbol("buffer_pool")
        self.is_taken, self.count, self.bytes = (item(self._state, n) for n in range(_POOL_WORDS))

    def __getitem__(self, index: Value) -> LValue:
        return item(self._state, index + _POOL_WORDS, POINTER)

    @contextmanager
    def if_free(self) -> Iterator[None]:
        with self.function.when(self.is_taken.atomic_update("xchg", 1) == 0):
            yield
            self.is_taken.atomic_set(0)

    def free_oldest_until(self, count: Value | int, size: Value | int) -> None:
        """Free idle buffers until at most this many of them, and this many bytes, are left."""
        with self.function.loop() as exit_if:
            exit_if((self.count.get() <= count) & (self.bytes.get() <= size))
            oldest = self.remove(self.function.constant(I64, 0))
            self.function.call_void("free", _block_of(oldest).get())

    def remove(self, index: Value) -> Value:
        buffer = self[index].get()
        self.count.set(self.count.get() - 1)
        self.bytes.set(self.bytes.get() - capacity_of(buffer).get())
        with self.function.count(index, self.count.get()) as later:
            self[later].set(self[later + 1].get())
        return buffer


def add_buffer_pool(module: Module) -> None:
    words = _POOL_WORDS + MAX_IDLE_BUFFERS
    module.add_global("buffer_pool", f"internal global [{words} x i64] zeroinitializer, align 64")
    _add_reset(module.define(RESET_BUFFERS, None, [], exported=True))
    allocate = module.define(ALLOCATE, POINTER, [I64, I64], exported=True, attributes="noinline")
    _add_allocate(allocate)
    _add_release(module.define(RELEASE, None, [POINTER], exported=True, attributes="noinline"))
    _add_release_lent(module.define(RELEASE_LENT, None, [POINTER], exported=True))
    idle = module.define(IDLE_BYTES, I64, [], exported=True)
    idle.ret(_Pool(idle).bytes.get())


def _add_reset(function: Function) -> None:
    """Empty the pool in a forked child. If a thread had taken it, the list may be half-made."""
    pool = _Pool(function)
    with pool.if_free():
        pool.free_oldest_until(0, 0)
    for field in (pool.count, pool.bytes, pool.is_taken):
        field.set(0)


def _add_allocate(function: Function) -> None:
    """`ptr allocate(count, itemsize)`, which gives null if there is no such memory."""
    pool, (count, itemsize) = _Pool(function), function.parameters
    with function.when(count.to(U64) > _MAX_COUNT):
        function.ret(0)
    size = count * itemsize
    with (
        function.when(size >= MIN_POOLED_BYTES),
        pool.if_free(),
        function.count(0, pool.count.get()) as age,
    ):
        index = pool.count.get() - 1 - age  # the newest is the likeliest to be in cache
        spare = capacity_of(pool[index].get()).get() - size
        with function.when((spare >= 0) & (spare <= size >> 2)):
            buffer = pool.remove(index)
            pool.is_taken.atomic_set(0)
            function.ret(buffer)

    def malloc() -> Value:
        return function.call("malloc", POINTER, size + ALIGNMENT + _HEADER_BYTES)

    attempt = function.variable(malloc())
    with function.when(attempt.get() == 0), pool.if_free():  # idle buffers may be in the way
        pool.free_oldest_until(0, 0)
        attempt.set(malloc())
    with function.when((block := attempt.get()) == 0):
        function.ret(0)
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
    function.ret(buffer)


def _add_release_lent(function: Function) -> None:
    (buffer,) = function.parameters
    with (
        function.when(buffer != 0),
        function.when(_other_holders(buffer).atomic_update("sub", 1) <= 0),
    ):
        _other_holders(buffer).set(0)
        function.call_void(RELEASE, buffer)


def _add_release(function: Function) -> None:
    pool, (buffer,) = _Pool(function), function.parameters
    with function.when(buffer == 0):
        function.ret()
    with function.when((others := _other_holders(buffer).get()) > 0):
        _other_holders(buffer).set(others - 1)
        function.ret()
    size = capacity_of(buffer).get()
    with function.when((size >= MIN_POOLED_BYTES) & (size <= MAX_IDLE_BYTES)), pool.if_free():
        pool.free_oldest_until(MAX_IDLE_BUFFERS - 1, size.like(MAX_IDLE_BYTES) - size)
        pool[pool.count.get()].set(buffer)
        pool.count.set(pool.count.get() + 1)
        pool.bytes.set(pool.bytes.get() + size)
        pool.is_taken.atomic_set(0)
        function.ret()
    function.call_void("free", _block_of(buffer).get())
