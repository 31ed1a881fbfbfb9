"""On a GPU, rolled and concatenated arrays are read from their sources, with no copy."""

import numpy as np
import pytest
from comparing import check_copies, normal

import tenfold

pytestmark = pytest.mark.usefixtures("gpu")


def kernels(function, *arguments):
    return tenfold.compile(function).lower(*arguments, target="cuda").kernel_count


SINGLE_KERNELS = {
    "rows": lambda a, b: np.roll(a, 2, 0) - np.roll(b, -1, 0),
    "columns": lambda a, b: np.roll(a, 3, 1) - b,
    "both axes": lambda a, b: np.roll(a, (1, -4), (0, 1)) - b,
    "nested": lambda a, b: np.roll(np.roll(np.roll(a, 1, 0), 2, 1), 3, 0) - b,
    "flat": lambda a, b: np.roll(a, 13) - b,
    "transposed": lambda a, b: np.roll(a.T, 1, 0) - b.T,
    "reversed": lambda a, b: np.roll(a[::-1, ::-2], 1, 1) * 2,
    "sliced after": lambda a, b: np.roll(a, 1, 0)[1::2, 2:] * 2,
    "two arrays": lambda a, b: np.hstack([a, b[:, :3]]) * 2,
    "halo": lambda a, b: np.diff(np.concatenate([a[-1:], a, a[:1]]), axis=0),
    "scalar": lambda a, b: np.append(a[0], 7.0) * 2,
    "dtypes": lambda a, b: np.vstack([a, b], dtype=np.float32)[5:] * 2,
    "stack": lambda a, b: np.stack([a, b], axis=1) * 2,
    "block": lambda a, b: np.block([[a, b], [b, a]]) * 2,
    "roll of a join": lambda a, b: np.roll(np.vstack([a, b]), 3, 0) * 2,
    "join of rolls": lambda a, b: np.vstack([np.roll(a, 1, 1), np.roll(b, 1, 0)])[1:] * 2,
    "reduced": lambda a, b: np.vstack([a, b]).max(axis=1),
}


@pytest.mark.parametrize("name", SINGLE_KERNELS)
def test_no_copy(name):
    function, arguments = SINGLE_KERNELS[name], (normal((7, 10)), normal((7, 10), seed=1))
    check_copies(function, *arguments)
    assert kernels(function, *arguments) == 1


def test_run_time_shifts_in_a_loop():
    def drift(u):
        for step in range(-9, 30):
            u = 0.5 * (np.roll(u, (step, 2 * step), (0, 1)) + np.roll(np.roll(u, step, 1), 1, 0))
        return u

    check_copies(drift, normal((7, 10)))
    assert kernels(drift, normal((7, 10))) == 1


def test_a_stored_value_is_a_source():
    def smooth(a):
        e = np.sqrt(np.abs(a)) / 3
        return np.roll(e, 1, 0) + np.roll(e, -1, 0)

    check_copies(smooth, normal((7, 10)))
    assert kernels(smooth, normal((7, 10))) == 2


def in_place(a):
    a += np.roll(a, 1, 0)


def changed_between(a):
    rolled = np.roll(a, 1, 0)
    a[2] = 0
    return rolled + a


def changed_copy(a):
    rolled = np.roll(a, 1, 0)
    rolled[2] = 0
    return rolled + a


def may_be_empty(a):
    total = np.zeros(10)
    for k in range(40):
        total += np.concatenate([a[0, : k % 11], a[1, k % 11 :]])
    return total


def run_time_extent(a):
    for k in range(40):
        a[k % 8 :] = 0.5 * np.roll(a[k % 8 :], 1, 1) + np.roll(a[k % 8 :], k, 0)


@pytest.mark.parametrize(
    "function", [in_place, changed_between, changed_copy, may_be_empty, run_time_extent]
)
def test_writes_and_empty_pieces(function):
    check_copies(function, normal((7, 10)))


def test_overlapping_arguments(gpu):
    def shift(a, b):
        rolled = np.roll(a, 1)
        b[:] = 0
        return rolled + 1

    x = tenfold.tensor(np.arange(9.0), device=gpu)
    got = tenfold.compile(shift)(x, x[2:5])
    np.testing.assert_array_equal(got.numpy(), np.roll(np.arange(9.0), 1) + 1)


def rotary(x, cos, sin):
    low, high = np.split(x, 2, -1)
    return x * cos + np.concatenate((-high, low), -1) * sin


COMPUTED_PIECES = {
    "rotary": rotary,
    "with positions": lambda x, a, b: np.hstack([a * 2, b + 1]) * np.arange(64),
    "rows": lambda x, a, b: np.vstack([a * 2, b + 1, a - b]) / 3,
}


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("name", COMPUTED_PIECES)
def test_computed_pieces_are_not_stored(name, dtype):
    shapes = (3, 9, 32), (9, 32), (9, 32)
    arguments = [normal(shape, seed=n).astype(dtype) for n, shape in enumerate(shapes)]
    check_copies(COMPUTED_PIECES[name], *arguments)
    fused = tenfold.compile(COMPUTED_PIECES[name]).lower(*arguments, target="cuda").ir("fused")
    assert fused.count("tenfold.alloc") == 1


def test_a_split_reader_may_overwrite_the_sources_of_its_pieces():
    def turn(x, cos, sin):
        for _ in range(3):
            x[...] = rotary(x, cos, sin)
        x[1:] += np.concatenate((x[:-1, :, 8:] * 2, -x[:-1, :, :8]), -1)

    check_copies(turn, normal((3, 9, 32)), normal((9, 32), seed=1), normal((9, 32), seed=2))
