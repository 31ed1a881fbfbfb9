"""Results and traces hold no more memory than they need."""

import ctypes
import gc
import tracemalloc

import numpy as np
import pytest
from comparing import check, sample

import tenfold


def capacity(array):
    """The bytes in the buffer behind a result, from the word that the pool puts before it."""
    return ctypes.c_int64.from_address(array.ctypes.data - 8).value


def test_a_small_result_has_a_small_buffer():
    def pick(x):
        return *np.unique(x.astype(int), return_counts=True), x[x > 5], np.flatnonzero(x > 5)

    x = np.ones(100_000)
    x[7] = 9
    assert max(map(capacity, tenfold.compile(pick)(x))) < 1000


def test_unique_columns_have_no_gaps():
    x = np.tile(sample((3, 2)), 4)
    assert check(lambda x: np.unique(x, axis=1), x)(x).flags.forc


@pytest.fixture
def little_room(monkeypatch):
    monkeypatch.setattr("tenfold.api.traces.MAX_CONSTANT_BYTES", 5 << 20)


def held_after(function, lengths):
    """The megabytes that calls with these lengths leave behind."""
    function(np.ones(lengths[0] - 1))
    tracemalloc.start()
    try:
        for length in lengths:
            function(np.ones(length))
        gc.collect()
        return tracemalloc.get_traced_memory()[0] >> 20
    finally:
        tracemalloc.stop()


@pytest.mark.usefixtures("little_room")
def test_traces_with_constants_of_their_own_are_evicted():
    windowed = tenfold.compile(lambda x: x * np.hanning(len(x)))
    assert held_after(windowed, range(130_000, 130_012)) < 8
    np.testing.assert_array_equal(windowed(np.ones(130_000)), np.hanning(130_000))


@pytest.mark.usefixtures("little_room")
def test_traces_share_equal_constants_and_stay():
    look_up = tenfold.compile(lambda x: np.hanning(130_000)[x.astype(int)])
    assert held_after(look_up, [*range(100, 110)] * 2) < 4
    assert look_up.cache_info().traces == 11
