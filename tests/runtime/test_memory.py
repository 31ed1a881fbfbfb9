"""Memory stays flat, code is freed with its function, and what cannot fit is a MemoryError."""

import ctypes
import gc
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from comparing import assert_same, sample

import tenfold
from tenfold.runtime.cpu import machine

LIBC = ctypes.CDLL(None)
needs_glibc = pytest.mark.skipif(not hasattr(LIBC, "mallinfo2"), reason="asks glibc's malloc")


class MallocInfo(ctypes.Structure):
    _fields_ = (("words", ctypes.c_size_t * 10),)


def in_use():
    """Python's small objects, and the bytes that malloc has given out from its heap and mmap."""
    gc.collect()
    LIBC.mallinfo2.restype = MallocInfo
    words = LIBC.mallinfo2().words
    return np.array([sys.getallocatedblocks(), words[7] + words[4]])


def growth(step, repeats):
    """The least over a few rounds: a leak grows in each, and a table that doubles only in one."""
    levels = []
    for start in range(0, 4 * repeats, repeats):
        for number in range(start, start + repeats):
            step(number)
        levels.append(in_use())
    return np.diff(levels, axis=0).min(axis=0) / repeats


def with_temporaries(x, index):
    ordered = np.sort(x * 2)
    return ordered[ordered > 0], (x - x.mean())[index], x[1:], x.sum()


@needs_glibc
def test_memory_is_flat_over_calls_that_return_or_raise():
    function, x = tenfold.compile(with_temporaries), sample(500)

    def step(number):
        function(x, np.array([3]))
        try:
            function(x, np.array([500]))
        except IndexError:
            return
        raise AssertionError("no IndexError")

    objects, size = growth(step, 2000)
    assert objects < 0.1 and size < 8


@needs_glibc
def test_memory_is_flat_over_sizes(monkeypatch):
    monkeypatch.setattr("tenfold.frontend.trace_cache.MAX_SIGNATURES", 8)
    function = tenfold.compile(lambda x: (x * 2 + 1, x.sum()))
    function(np.ones(99))
    bounded = [
        cache
        for cache in gc.get_objects()
        if type(cache) is type(machine.host) and cache.cache_parameters()["maxsize"]
    ]

    def step(number):
        function(np.ones(100 + number))
        for cache in bounded:  # filling them would take thousands of traces
            cache.cache_clear()

    objects, size = growth(step, 50)
    assert objects < 5 and size < 500  # a trace that stayed would hold over 100 objects
    assert function.cache_info()[1:] == (201, 1)


def executable_bytes():
    mappings = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    spans = [fields[0].split("-") for fields in mappings if "x" in fields[1] and len(fields) == 5]
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


@needs_glibc
def test_a_dropped_function_frees_its_code():
    x = sample(50)
    tenfold.compile(lambda x: -x)(x)  # the runtime stays
    gc.collect()
    before, function = executable_bytes(), tenfold.compile(lambda x: x * 3)
    result, reference = function(x), weakref.ref(function)
    assert executable_bytes() > before
    del function
    gc.collect()
    assert reference() is None and executable_bytes() == before
    assert_same(result, x * 3)


@needs_glibc
def test_memory_is_flat_over_dropped_functions():
    x = sample(50)
    _, size = growth(lambda _: tenfold.compile(lambda x: -x)(x), machine._OBJECTS_PER_LINKER)
    assert size < 5000  # a linker that stayed would keep twice this for each


def cube(n):
    return np.ones((n[0],) * 3)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: (x[0] * 2, x + 1), (1 << 50, 4)),
        (lambda x: np.cumsum(x)[-1], 1 << 50),
        (lambda x: np.sort(x), 1 << 50),
        (lambda x: x @ x.T, (1 << 25, 2)),
        (lambda x: x[:, None] * x, 1 << 31),  # its bytes overflow 64 bits
        (lambda x: x[:, None] * x, 1 << 32),  # and so do its elements
        (lambda x: x @ x.T, (1 << 32, 2)),
        (lambda x: np.repeat(x, 1 << 50), 16),
        (lambda x: cube(x.astype(int) << 16), 1),
        (lambda x: cube(x.astype(int) << 22), 1),
    ],
)
def test_an_impossible_allocation_is_a_memory_error(function, shape):
    with pytest.raises(MemoryError):
        tenfold.compile(function)(np.broadcast_to(1.0, shape))
