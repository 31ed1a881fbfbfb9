"""Kernels that are compiled for a class of sizes, or for aligned arrays."""

import re

import numpy as np
import pytest
from comparing import BFLOAT16, assert_values, check_copies, compile_for_device, normal, sample
from programs import softmax

import tenfold
from tenfold.dialect.module import parse_module, to_text
from tenfold.lowering.cuda.thresholds import GPU

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(GPU, "min_specialized_work", 1)
    monkeypatch.setattr(GPU, "min_held_elements", 1)


def stage(name, function, *arguments):
    return tenfold.compile(function).lower(*arguments, target="cuda").ir(name)


def spread(x, gain):
    centred = x - x.max(1, keepdims=True)
    return centred * gain + (centred * centred).sum(1, keepdims=True), x.min(1)


@pytest.mark.parametrize(
    ("length", "dtype"),
    [
        *((n, np.float32) for n in (5, 8, 30, 257, 768, 1000, 8193, 9000)),
        *((n, t) for n in (24, 301) for t in (np.float64, np.int8, np.int64)),
    ],
)
def test_rows_in_registers(length, dtype, at_any_size):
    arguments = sample((5, length), dtype), sample(length, dtype, seed=1)
    text = check_copies(spread, *arguments, zero_signs=False).lower(*arguments).ir("target")
    assert "memref.alloca" in text and "tenfold.gpu.shared" not in text
    assert to_text(parse_module(text)) == text


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16, np.float32], ids=str)
def test_a_softmax_keeps_its_nans(dtype, at_any_size):
    x = normal((7, 136), np.float32)
    x[1, 3], x[2, 135], x[3], x[4, :100] = np.nan, np.inf, -np.inf, -np.inf
    with np.errstate(all="ignore"):
        want = softmax(x.astype(dtype).astype(np.float32)).astype(dtype)
    assert_values(compile_for_device(softmax)(x.astype(dtype)), want, ulps=8)


def test_rows_that_are_updated_in_place(at_any_size):
    def shift(x, y):
        x -= x.max(1, keepdims=True)
        y += (x > -3) & (x > -9).all(1, keepdims=True)
        x *= x.min(1, keepdims=True)

    check_copies(shift, sample((9, 40)), sample((9, 40), seed=1), zero_signs=False)


@pytest.mark.parametrize("shape", [(2048, 50257), (4096, 768), (100_000, 10)])
def test_a_large_softmax_is_one_kernel_that_reads_once(shape):
    ptx = stage("ptx", softmax, np.empty(shape, np.float32))
    loaded, stored = (
        sum(int(lanes or 1) for lanes in re.findall(rf"{op}\.global(?:\.v(\d))?", ptx))
        for op in ("ld", "st")
    )
    assert ptx.count(".entry") == 1 and loaded == stored and ".local" not in ptx


def test_a_row_that_fits_nowhere_is_computed_again():
    assert (
        "alloc"
        not in stage("loops", softmax, np.empty((802, 128256), np.float32)).partition("scf.for")[2]
    )

    def in_place(x):
        x[...] = softmax(x)

    x = normal((3, 13_000), np.float32)
    for function in (softmax, in_place):
        check_copies(function, x, ulps=8)


def test_a_class_of_sizes_shares_its_code():
    texts = {
        stage("ptx", softmax, np.empty((rows, length), np.float32))
        for rows, length in [(2000, 1024), (5000, 520), (7777, 1000)]
    }
    assert len(texts) == 1


def test_a_large_aligned_kernel_tests_nothing_but_its_range():
    ptx = stage("ptx", lambda a, b: a * b, *[np.empty(1 << 20, np.float32)] * 2)
    assert re.findall(r"setp\.\w+\.(\w+)", ptx) == ["s32"]
    assert re.findall(r"(?:ld|st)\.global\S*", ptx) == [
        *["ld.global.v4.b32"] * 2,
        "st.global.v4.b32",
    ]


def test_a_view_that_is_not_aligned_gets_other_code(gpu, at_any_size):
    function, values = tenfold.compile(lambda x, y: x * y), sample(70, np.float32)
    x = tenfold.tensor(values, device=gpu)
    for start in (0, 4, 1, 2, 0):
        part = slice(start, start + 64)
        assert_values(function(x[part], x[:64]).numpy(), values[part] * values[:64])
    assert function.cache_info().traces == 2


def test_ndarrays_that_overlap_are_not_taken_to_be_aligned(at_any_size):
    def update(target, source, other):
        target += source * other

    got, want = sample(80, np.float32), sample(80, np.float32)
    for function, x in ((compile_for_device(update), got), (update, want)):
        function(x[:32], x[17:49], x[33:65])
    assert_values(got, want)
