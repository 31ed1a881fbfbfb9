"""Reductions and searches at the edges of their blocks, bands and words."""

import numpy as np
import pytest
from comparing import check, sample

import tenfold
from tenfold.dialect.module import parse_module, to_text


def test_searches_find_the_first_hit_in_any_block():
    def function(x):
        return (x > 0).any(), (x <= 0).all(), x.argmax(), (x > 0).argmax()

    compiled, size = tenfold.compile(function), 300_001
    for hits in ([], [0], [size - 1], [70_000, 200_000], [150_001, 150_000, size - 1]):
        for value in (1, np.nan):
            x = np.zeros(size, np.float32)
            x[hits] = value
            assert compiled(x) == function(x)


@pytest.mark.parametrize(("dtype", "value"), [(bool, True), (np.uint8, 255), (np.int8, -128)])
def test_narrow_counts_do_not_overflow(dtype, value):
    check(lambda x: (x.sum(), x.sum(1), np.count_nonzero(x)), np.full((70, 9001), value, dtype))


def test_nonzero_indices_at_the_ends_of_words():
    compiled = tenfold.compile(lambda x: np.flatnonzero(x > 0))
    for size in (5, 63, 64, 65, 128, 1000):
        for x in (np.zeros(size), np.ones(size), np.arange(size) % 3 - 1.0, np.eye(size)[-1]):
            np.testing.assert_array_equal(compiled(x), np.flatnonzero(x > 0), strict=True)
    assert compiled.cache_info().compiles == 1


@pytest.mark.parametrize(
    "mask",
    [
        lambda x: x > 0,
        lambda x: (x > 0).T,
        lambda x: x[::2, ::3] > 0,
        lambda x: x.sum(axis=1) > 0,
        lambda x: (x > 0)[3, 5::2],
        lambda x: x[1, int(x[0, 0]) :],
    ],
    ids=["plain", "transposed", "strided", "reduced", "a view", "of run-time length"],
)
def test_any_mask_is_searched_by_one_op(mask):
    x = sample((30, 140))
    lowered = check(lambda x: np.flatnonzero(mask(x)), x).lower(x, target="cpu")
    assert lowered.ir("target").count("tenfold.nonzero") == 1
    assert "sequential" not in lowered.ir("fused")


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.uint8, bool])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_an_arg_reduction_reads_its_input_once(axis, dtype, target):
    lowered = tenfold.compile(lambda x: x.argmax(axis)).lower(
        np.zeros((300, 500), dtype), target=target
    )
    assert lowered.ir("fused").count("tenfold.load") == 1


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.int8])
@pytest.mark.parametrize("shape", [(3, 70_001), (9000, 7), (3000, 3), (700, 131)], ids=str)
def test_the_first_of_many_ties_or_nans_wins(shape, dtype):
    def function(x):
        return x.argmax(), x.argmin(0), x.argmax(1), x.T.argmin(), x[::-1, ::2].argmax()

    x = sample(shape, dtype)
    check(function, x)
    is_float = x.dtype.kind == "f"
    check(function, np.full_like(x, -np.inf if is_float else np.iinfo(dtype).min))
    if is_float:
        check(function, np.where(sample(shape, seed=1) == 9, np.nan, x))


def test_a_list_of_indices_is_the_callers_to_change():
    def function(x):
        mask = x > 0
        places = np.flatnonzero(mask)
        places += 1
        return places, np.flatnonzero(mask), x[mask]

    check(function, sample((100,), np.int32))


@pytest.mark.parametrize("shape", [(9, 0), (5, 9), (64, 33), (65, 2049), (1031, 7), (3, 130, 4100)])
def test_column_reductions_reach_every_band_and_chunk(shape):
    check(lambda x: (x.sum(-2), x.max(-2), x[..., ::2].min(-2)), sample(shape, np.int32))


@pytest.mark.parametrize(
    "shape", [(0, 9), (9, 0), (5, 9), (6, 33), (7, 140_001), (1031, 7), (3, 13, 70)]
)
def test_rows_that_share_a_vector_are_each_finished_once(shape):
    def function(a, v, y):
        y += a @ v
        return (a - v).max(-1, initial=0)

    check(function, *(sample(part, np.int32) for part in (shape, shape[-1:], shape[:-1])))


def test_a_product_with_at_most_one_row_is_not_packed():
    compiled = tenfold.compile(lambda x, a, start: x[start : start + 1] @ a)
    x, a = sample((9, 70), np.int32), sample((70, 80), np.int32)
    for start in (2, 3, 4, 5, -10, -2, -1, 0, 8, 9):  # it becomes a run-time value
        np.testing.assert_array_equal(compiled(x, a, start), x[start : start + 1] @ a)
    fused = compiled.lower(x, a, 7).ir("fused")
    assert "tenfold.size" in fused and "tenfold.contract" not in fused


@pytest.mark.parametrize("shape", [(50_001, 3), (2, 70, 2), (5, 4)])
def test_interleaved_columns(shape):
    check(lambda x: (x.sum(-2), x.argmax(-2)), sample(shape, np.uint8))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.sum(1), x.argmin(1)),
        lambda x: x.T.copy().max(0),
        lambda x: (lambda shifted: shifted - shifted.sum(1, keepdims=True))(x * x // 3),
        lambda x: ((x[:500, None] - x[:19]) ** 2).sum(-1).argmin(1),
        lambda x: x.max(1).sum(),
    ],
)
def test_each_lane_takes_a_short_row(function):
    check(function, sample((8195, 7), np.int32))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.float16])
def test_the_first_extreme_of_narrow_values_in_any_block(dtype):
    def extremes(x):
        return x.argmax(), x.argmin(), (x[::-1] // 2).argmax(), x[::3].argmin()

    for places in [], [0], [39_999], [6399, 6400], [20_000, 7000, 33_333]:
        for fill, mark in (0, 100), (100, 0), (5, np.nan if dtype is np.float16 else 5):
            x = np.full(40_000, fill, dtype)
            x[places] = mark
            check(extremes, x)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", [np.uint16, np.float64])
def test_arg_reductions_parse_back_after_each_pass(target, dtype, tmp_path, monkeypatch):
    def extremes(x):
        return x.argmax(), x.argmin(0), x.argmax(1), x.argmin(2)

    monkeypatch.setenv("TENFOLD_DUMP", str(tmp_path))
    tenfold.compile(extremes).lower(np.ones((400, 7, 30), dtype), target=target).ir("target")
    texts = {file.read_text() for file in tmp_path.rglob("*.mlir")}
    assert len(texts) > 5 and all(to_text(parse_module(text)) == text for text in texts)
