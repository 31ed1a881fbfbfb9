"""Memory that NumPy does not own may overlap at other addresses."""

import ctypes
import mmap
import os
from multiprocessing import shared_memory

import numpy as np
import pytest
from comparing import assert_values

import tenfold
from tenfold.runtime import mappings

LENGTH = 100


@pytest.fixture
def attach(tmp_path):
    def attach(name):
        if not (file := tmp_path / name).exists():
            file.write_bytes(bytes(8 * LENGTH))
        with open(file, "r+b") as opened:
            return mmap.mmap(opened.fileno(), 0)

    return attach


def through_torch(memory):
    torch = pytest.importorskip("torch")
    return torch.frombuffer(memory, dtype=torch.float64)


VIEWS = {
    "ndarray": lambda memory: np.ndarray(LENGTH, float, memory),
    "memoryview": lambda memory: np.frombuffer(memoryview(memory))[:],
    "strided": lambda memory: np.lib.stride_tricks.as_strided(np.frombuffer(memory)),
    "ctypes": lambda memory: np.ctypeslib.as_array((ctypes.c_double * LENGTH).from_buffer(memory)),
    "tensor": lambda memory: tenfold.from_dlpack(
        np.frombuffer(memory).__dlpack__(max_version=(1, 0))
    ),
    "torch": through_torch,
}


def reverse(target, source):
    target[:] = source[::-1] * 1.0


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("threshold", [0, mappings.MIN_BYTES_TO_LOOK_UP])
def test_two_attachments(attach, view, threshold, monkeypatch):
    monkeypatch.setattr(mappings, "MIN_BYTES_TO_LOOK_UP", threshold)
    compiled, values = tenfold.compile(reverse), np.arange(float(LENGTH))
    compiled(values.copy(), values)  # these traces must not serve the last call
    for names in ("ab", "aa"):
        target, source = map(attach, names)
        np.frombuffer(source)[:] = values
        compiled(view(target), view(source))
        assert_values(np.frombuffer(target), values[::-1])


def test_a_hard_link(tmp_path):
    np.arange(float(LENGTH)).tofile(tmp_path / "a")
    os.link(tmp_path / "a", tmp_path / "b")
    target, source = (np.memmap(tmp_path / name, float) for name in "ab")
    tenfold.compile(reverse)(target, source)
    assert_values(target, np.arange(float(LENGTH))[::-1])


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs the process's mappings")
def test_memory_that_is_known_to_be_apart_needs_no_temporary(attach):
    torch, whole = pytest.importorskip("torch"), np.frombuffer(attach("c"))
    pairs = [
        [np.frombuffer(attach(name)) for name in "ab"],
        [whole[:50], whole[50:]],
        [np.frombuffer(bytearray(800)) for _ in "ab"],
        [torch.zeros(LENGTH) for _ in "ab"],
        [tenfold.from_dlpack(torch.zeros(LENGTH))[1:] for _ in "ab"],
    ]
    for pair in pairs:
        assert tenfold.compile(reverse).lower(*pair).kernel_count == 1


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs the process's mappings")
def test_a_gpu_sees_that_two_attachments_overlap(gpu):
    def update(a, b):
        a += 1
        b *= 2
        return a.sum()

    compiled = tenfold.compile(update, device=gpu)
    first = shared_memory.SharedMemory(create=True, size=8 * 12)
    second = shared_memory.SharedMemory(first.name)
    try:
        whole, again = (np.ndarray(12, float, block.buf) for block in (first, second))
        for one, other in ((0, 0), (0, 3), (4, 1), (0, 6)):
            whole[:] = want = np.arange(12.0)
            total = update(want[one : one + 6], want[other : other + 6])
            assert compiled(whole[one : one + 6], again[other : other + 6]) == total
            np.testing.assert_array_equal(whole, want)
    finally:
        first.unlink()
