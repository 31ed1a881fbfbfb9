"""Writes to arrays behave as in NumPy, whatever is fused."""

import numpy as np
import pytest
from comparing import (
    assert_same,
    check_copies,
    check_with,
    compile_for_device,
    kernel_count,
    sample,
)

import tenfold


def shift_right(x):
    x[1:] += x[:-1]


def subtract_first_row(x):
    x -= x[0]


def add_own_transpose(x):
    x += x.T


def read_before_write(x):
    doubled, corner = x * 2, x[0, 0]
    x[:20] = -1
    return doubled + x, corner


def swap_halves(x):
    x[:100], x[100:200] = x[100:200].copy(), x[:100].copy()


def update_a_temporary(x):
    y = x * 2
    view, before = y[::2], y + 1
    x += 1
    view *= x[::2]
    return y, before


def overwrite_twice(x):
    x[...] = 1
    seen = x + x.T
    x[...] = 2
    return seen


def interleaved(x):
    x[::2] = x[1::2] * 2
    x[1::2] = x[::2] + 1


def write_through_reshape(x):
    x.reshape(-1)[::7] *= -1
    x.T.reshape(-1)[:] = 0  # a copy


def fill_and_copy(x):
    x[3].fill(4)
    np.copyto(x, x[::-1], where=x > 0)


@pytest.mark.parametrize(
    "function",
    [
        shift_right,
        subtract_first_row,
        add_own_transpose,
        read_before_write,
        swap_halves,
        update_a_temporary,
        overwrite_twice,
        interleaved,
        write_through_reshape,
        fill_and_copy,
    ],
)
def test_updates(function):
    check_copies(function, sample((300, 300), np.int64))


@pytest.mark.parametrize("shape", [(1,), (1, 1), (1, 3), (3, 1)])
def test_axes_of_extent_one(shape):
    def function(x, y):
        y += x[0]
        x += y
        z = x * 2
        z += 1
        return y * x[0], z - z[0]

    check_copies(function, sample(shape), sample(shape, seed=1))


def test_errors_come_in_program_order():
    def function(x, base, exponent, s):
        x += 1
        return base**exponent * (1.0 / s)

    check_copies(function, sample(3), np.int64(2), np.int64(-1), 1.0)
    check_copies(lambda e, s: e**e * (1.0 / s), np.array([-1]), 0.0)
    check_copies(lambda e, out: np.power(e, e, out=out, where=e > 0), sample(9, int), sample(9))


def test_overlap_is_part_of_the_signature():
    def function(a, b):
        before = b + 1
        a *= 3
        a += b
        return before, a + b

    compiled = compile_for_device(function)
    for first, second in [(0, 50_000), (0, 0), (1, 0), (0, 1), (50_000, 0), (0, 49_999)]:
        got, want = sample(100_000), sample(100_000)
        assert_same(
            compiled(got[first:][:50_000], got[second:][:50_000]),
            function(want[first:][:50_000], want[second:][:50_000]),
        )
        assert_same(got, want)
    assert compiled.cache_info().traces == 2


def test_in_place_chain_is_one_kernel_with_no_temporary():
    def function(x, y):
        x *= y
        x += 1
        np.sqrt(x, out=y)

    lowered = tenfold.compile(function).lower(sample(100), sample(100))
    assert lowered.kernel_count == 1
    assert "alloc" not in lowered.ir("fused")


def test_outputs_that_share_work_are_one_kernel():
    def function(x):
        e = np.exp(x)
        return e + 1, e * x

    assert kernel_count(function, sample((5, 6))) == 1


def test_read_only_argument():
    def frozen():
        x = sample(9)
        x.flags.writeable = False
        return (x,)

    def update(x):
        x += 1

    compiled = check_with(update, lambda: (sample(9),))
    with pytest.raises(ValueError, match="read-only"):
        compiled(*frozen())


@pytest.mark.parametrize("failure", [lambda x, e: x**e, lambda x, e: x + e[:2]])
def test_earlier_writes_stay_and_later_ones_do_not_happen(failure):
    def function(x, e):
        x += 1
        y = failure(x, e)
        x *= 2
        return y

    check_copies(function, sample(99, int), np.arange(97, -2, -1))


def test_an_array_that_overlaps_itself_is_written_by_numpy():
    def overlapping():
        return [np.lib.stride_tricks.as_strided(sample(9), (5, 5), (8, 8))]

    check_with(lambda x: np.negative(x, out=x), overlapping)
