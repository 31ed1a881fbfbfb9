"""Reductions and searches at the edges of their blocks, bands and words."""

import numpy as np
import pytest
from comparing import check, sample

import tenfold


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
    assert "tenfold.list_places" in compiled.lower(x).ir("loops")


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
