"""What only moves elements keeps their byte order, and arithmetic gives the native one."""

import numpy as np
import pytest
from comparing import assert_values, check, check_copies, sample

import tenfold


def moved(x):
    return (
        *(x.copy(), np.array(x), x.T.flatten(), x[[1, 0]], x[x > 0], np.take(x, [1]), x.repeat(2)),
        *(np.roll(x, 1), np.pad(x, 1), np.sort(x), np.unique(x, return_counts=True)),
        *(np.zeros_like(x), np.round(x, 1), x + 1, np.concatenate([x, x]), x[0, 0]),
    )


@pytest.mark.parametrize("dtype", [">i2", ">f8"])
def test_results_have_numpys_byte_order(dtype):
    check(moved, sample((2, 3), dtype))


def test_a_byte_order_can_be_asked_for():
    def convert(x):
        filled, counted = np.zeros((2, 3), ">f4"), np.arange(3, dtype=">i4")
        row = filled[1]
        filled[...] = x
        joined = np.concatenate([x, x], dtype=">f8")
        return x.T.astype(">c8").copy(), row, counted, counted + x, joined

    check(convert, sample((2, 3)))


def test_a_swapped_constant_is_still_known_while_tracing():
    check(lambda x: x * np.full(2, 3, ">i2")[1:].tobytes()[1], np.ones(2))


def test_a_swapped_copy_goes_through_loops_and_branches():
    def relax(x, steps):
        updated, replaced, picked = x.copy(), x.copy(), x.copy()
        for _ in range(steps[0]):
            updated += 1
            replaced = replaced * 2
        if steps[0] > 1:
            picked = picked * 3
        return updated, replaced + 0, picked + 0

    for steps in (0, 3):
        check_copies(relax, sample(5, ">f8"), np.array([steps]))


def test_a_branch_may_give_either_byte_order():
    def total(x):
        chosen = x.copy() if x[0] > 0 else x * 2
        return chosen.sum()

    def bits(x):
        return total(x), x.copy().view(np.int64)

    check(total, sample(5, ">f8"))
    check(bits, sample(5, ">f8"))


def test_each_branch_gives_its_own_byte_order():
    def chosen(x, steps):
        y = x.copy() if x[0] > 0 else x * 2
        for _ in range(steps[0]):
            y = np.roll(y, 1) if y[1] > 0 else -y
        return y, np.sort(y), x.copy()

    for first, steps in ((1, 0), (-1, 0), (1, 1), (1, 3)):
        check(chosen, np.array([first, 2, 3], ">f8"), np.array([steps]))


def test_quantiles_samples_and_edges():
    def spread(x):
        return (
            *(np.quantile(x, [0.5], method="lower"), np.quantile(x, [0.5]), np.resize(x, 7)),
            *(np.linspace(x, 1, 3), np.linspace(x, x, 3), np.linspace(0, x[0], 3, dtype=">f4")),
            *(np.histogram(x, 3), np.histogram(x, np.sort(x)), np.histogram_bin_edges(x, 2)),
        )

    check(spread, sample(5, ">f8"))


def test_rows_that_a_loop_collects_are_joined_natively():
    def positive(x):
        rows = []
        for row in x:
            if row[0] > 0:
                rows.append(row.copy())
        return np.array(rows)

    check(positive, sample((40, 3), ">f8"))


def test_a_gradient_goes_through_a_copy_of_a_swapped_array():
    def loss(w, data):
        scaled = data.copy()
        scaled *= w
        return scaled.sum()

    data = sample(4, ">f8")
    assert_values(tenfold.grad(loss)(np.ones(4), data), data.astype(float))
