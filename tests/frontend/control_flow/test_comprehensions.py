"""List comprehensions that are too long to unroll."""

import numpy as np
import pytest
from comparing import assert_values, check_copies, sample

import tenfold

X = sample(40)

COMPILED = {
    "numbers": lambda x: np.array([x[i] * x[-1 - i] for i in range(len(x))]).reshape(5, 8),
    "filtered": lambda x: [v for v in x if v > 0],
    "nested": lambda x: np.array([[abs(u - v) for u in x] for v in x]),
    "pairs": lambda x: np.array([(v, i, 1) for i, v in enumerate(x)]).T,
    "windows": lambda x: np.stack([x[i : i + 3] for i in range(37)], axis=1),
    "two loops": lambda x: np.array([u * k for u in x for k in range(5)]),
    "run-time length": lambda x: np.array([2 * v for v in x[x > 0]]),
    "no items": lambda x: len([2 * v for v in x[x > 1e9]]),
}


@pytest.mark.parametrize("function", COMPILED.values(), ids=COMPILED)
def test_it_becomes_a_loop(function):
    ir = check_copies(function, X).lower(X).ir()
    assert "scf.for" in ir and ir.count("\n") < 300


def views_that_are_written(x):
    for part in [x[i : i + 1] for i in range(40)]:
        part += 1
    return x


def a_list_that_is_written(x):
    totals = [v * 0 for v in x]
    for i in range(1, 40):
        totals[i] = totals[i - 1] + x[i]
    return np.array(totals)


def a_table_of_constants(x):
    places = [i * 7 % 40 for i in range(40)]
    return x[places], x[places[1] : places[3]], [2**i for i in range(70)]


UNROLLED = {
    "views": views_that_are_written,
    "written": a_list_that_is_written,
    "constants": a_table_of_constants,
    "ragged": lambda x: np.concatenate([x[:i] for i in range(34)]),
    "text": lambda x: [f"{i}" for i in range(len(x))],
    "an inner list": lambda x: [[v, 1] for v in x][3],
    "inner tuples": lambda x: [(v, 1) for v in x],
}


@pytest.mark.parametrize("function", UNROLLED.values(), ids=UNROLLED)
def test_where_a_copy_would_show_it_is_unrolled(function):
    check_copies(function, X)


def test_returned_views_share_the_argument():
    parts = tenfold.compile(lambda x: [x[i : i + 2] for i in range(38)])(X)
    assert all(np.shares_memory(part, X) for part in parts)


def test_gradient():
    def energy(x):
        return np.array([[u * v for u in x] for v in x]).sum()

    assert_values(tenfold.grad(energy)(X), np.full(40, 2 * X.sum()), ulps=64)
