"""On a GPU, argmax and argmin take one pass, and keep NumPy's rules for ties and NaN."""

import numpy as np
import pytest
from comparing import BFLOAT16, assert_values, check, normal, sample

import tenfold
from tenfold.cli.run import run_module
from tenfold.dialect.module import parse_module
from tenfold.lowering.cuda.thresholds import GPU

pytestmark = pytest.mark.usefixtures("gpu")


def lowered(function, *arguments):
    return tenfold.compile(function).lower(*arguments, target="cuda")


def awkward(shape, dtype):
    """Many ties, and rows that are all the lowest value, all the highest, zeros, or hold NaNs."""
    x = sample(shape, np.int64).astype(dtype)
    is_float = x.dtype.kind not in "iu"
    x[0], x[1] = (-np.inf, np.inf) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    x[2, :-1], x[3, :-1] = x[0, 0], x[1, 0]
    if is_float:
        x[4], x[4, 1::2], x[5], x[5, ::2] = 0.0, -0.0, 0.0, -0.0
        x[6, 5::7], x[7, -1], x[7, 0] = np.nan, -np.nan, np.inf
    return x


def both(axis):
    return lambda x: (x.argmax(axis), x.argmin(axis))


@pytest.mark.parametrize(
    "dtype", ["f4", "f2", BFLOAT16, "i4", "u4", "i1", "u2", "f8", "i8"], ids=str
)
def test_rows_and_columns(dtype):
    x = awkward((9, 77), dtype)
    check(both(1), x)
    check(lambda x: x.argmin(1), x)
    check(both(0), np.ascontiguousarray(x.T))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("row", range(9))
def test_whole_arrays_in_pieces(row, dtype):
    check(both(None), awkward((9, 9001), dtype)[row])


@pytest.mark.parametrize("length", [400, 403])
def test_rows_in_registers(length, monkeypatch):
    monkeypatch.setattr(GPU, "min_held_elements", 1)
    monkeypatch.setattr(GPU, "min_specialized_work", 1)
    x = awkward((9, length), np.float32)
    check(both(1), x)
    check(lambda x: (x - x.min(1, keepdims=True)).argmax(1), x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_indices_count_in_c_order_whatever_the_layout(dtype):
    x = sample((30, 5, 41), dtype)
    for view in (x.T, x[::-1, :, ::-2], x.transpose(1, 0, 2)):
        check(both(None), view)
    check(lambda x: (x.argmax(1, keepdims=True)[::-1], x[..., :3].argmin(2)), x)


def test_nans_are_skipped_on_request():
    x = awkward((9, 77), np.float32)[4:]
    check(lambda x: (np.nanargmax(x, 1), np.nanargmin(x, 1), x.max(1)), x, zero_signs=False)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_each_element_is_loaded_once(axis):
    low = lowered(lambda x: np.exp(x).argmin(axis), np.zeros((300, 500), np.float32))
    assert low.ir("fused").count("tenfold.load %x") == 1
    assert low.ir("fused").count("tenfold.alloc") == 1


def test_kernels_that_were_fused_for_a_cpu_run_too(gpu):
    def function(x):
        return x.argmin(1), x.argmax(0), np.flatnonzero(x > 0)

    x = awkward((9, 77), np.float32)
    fused = tenfold.compile(function).lower(x, target="cpu").ir("fused")
    for one, other in zip(
        run_module(parse_module(fused), [("x", x)], gpu), function(x), strict=True
    ):
        assert_values(one, other)


def test_keys_run_on_the_cpu_too():
    x = awkward((9, 77), np.float32)
    got = run_module(parse_module(lowered(both(1), x).ir("fused")), [("x", x)], "cpu")
    for one, other in zip(got, both(1)(x), strict=True):
        assert_values(one, other)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [70, 1031])
def test_one_thread_walks_what_all_points_share(count, dtype, monkeypatch):
    def nearest(points, centres):
        return ((points[:, None] - centres) ** 2).sum(-1).argmin(1)

    monkeypatch.setattr(GPU, "enough_threads", 64)
    monkeypatch.setattr(GPU, "min_held_elements", 1)
    points, centres = sample((count, 3), dtype), sample((21, 3), dtype, seed=1)
    points[3], points[4] = np.nan, np.inf
    check(nearest, points, centres)
    target = lowered(nearest, points, centres).ir("target")
    assert "exchange" not in target
    assert "shared" not in target
    centres[11, 1] = np.nan
    check(nearest, normal((count, 3), dtype), centres)


def test_lone_threads_sum_gather_and_scatter(monkeypatch):
    def tally(points, centres, labels):
        counts = np.zeros(5, np.int64)
        np.add.at(counts, labels, np.abs(points[:, None] - centres).sum(1).astype(np.int64))
        return counts, (points[labels][:, None] * centres).max(1)

    monkeypatch.setattr(GPU, "enough_threads", 64)
    check(tally, sample(1031), sample(21, seed=1), sample(1031, np.int64) % 5, zero_signs=False)
