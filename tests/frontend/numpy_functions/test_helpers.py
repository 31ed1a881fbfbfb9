"""Functions that are composed from ufuncs and views, and still match NumPy to the bit."""

import numpy as np
import pytest
from comparing import assert_same, check, check_copies, normal, sample

SPECIAL = np.array([0.0, -0.0, 0.5, -1.5, 2.675, 1234.5678, 1e-9, np.inf, -np.inf, np.nan])
X = normal((5, 6))

ELEMENTWISE = {
    "round": lambda x: (np.round(x), x.round(2), np.around(x, -1), round(x[4], 1), np.fix(x)),
    "nan_to_num": lambda x: (np.nan_to_num(x), np.nan_to_num(x, nan=1, posinf=2, neginf=-3.5)),
    "infinities": lambda x: (np.isposinf(x), np.isneginf(x)),
    "isclose": lambda x: (np.isclose(x, x[:, None], 0.5), np.isclose(x, x, equal_nan=True)),
    "select": lambda x: np.select([x > 1, x > 0], [x, 7], default=-1),
    "polyval": lambda x: (np.polyval([2, 0, 1], x), np.polyval(x[2:5], 3)),
}


@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.int16])
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise(name, dtype):
    check(ELEMENTWISE[name], sample(10, dtype) * 5 if dtype is np.int16 else SPECIAL.astype(dtype))


def test_sinc_and_angle():
    check(lambda x: (np.sinc(x), np.angle(x), np.angle(x, deg=True)), SPECIAL, ulps=3)


def test_in_place_forms():
    check_copies(lambda x: (np.nan_to_num(x, copy=False) is x, x.round(1, out=x) is x), SPECIAL)


@pytest.mark.parametrize("mode", ["raise", "wrap", "clip"])
def test_choose(mode):
    for index in ([0, 2, 1, 1, 0, 2], [0, 3, -1, 1, 0, 2]):
        check_copies(lambda x, i: np.choose(i, [x, 1, x[0]], mode=mode), X, np.array(index))


@pytest.mark.parametrize("shape", [(5, 6), (6,), (5, 5)])
def test_choose_into_out(shape):
    check_copies(lambda x, out: np.choose(x > 0, [x, -x], out=out), X, np.zeros(shape))


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64, np.float64])
@pytest.mark.parametrize("part", [slice(None), 1], ids=["array", "scalar"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: np.take(x, i),
        lambda x, i: np.put(x, i, 5),
        lambda x, i: np.choose(i, [x[0], x[1]]),
        lambda x, i: np.unravel_index(i, (2, 2)),
    ],
    ids=["take", "put", "choose", "unravel_index"],
)
def test_each_function_has_its_own_rule_for_the_dtype_of_indices(function, part, dtype):
    check_copies(function, X[0], np.array([0, 1], dtype)[part])


@pytest.mark.parametrize("places", [[], [0.0, 1.0]])
def test_insert_takes_no_float_places(places):
    check_copies(lambda x, i: np.insert(x, i, 1), X, np.array(places))


def test_linspace_takes_its_ends_at_run_time():
    def function(a, b):
        whole = np.linspace(a, b, 5, dtype=int)
        return np.linspace(a, b, 11), np.linspace(a, b, 7, False, True), np.linspace(a, b, 1), whole

    compiled = check(function, 0.1, 2.3)
    for ends in [(-3.0, 0.7), (1.0, 1.0), (0.0, 1e-323)]:
        assert_same(compiled(*ends), function(*ends))
    assert compiled.cache_info().traces == 1
    check(lambda x: np.linspace(x[0], 1, 4, axis=1), X.astype(np.float32))
    check(lambda a: np.logspace(a, 3, 5, base=2), 0.5, ulps=2)


@pytest.mark.parametrize("size", [1, 2, 13])
def test_interp_and_searchsorted(size):
    def function(x, xp, fp):
        found = np.searchsorted(xp, x), xp.searchsorted(x, "right")
        return found, np.interp(x, xp, fp), np.interp(x, xp, fp, -7, 7), np.interp(x[2], xp, fp)

    xp, fp = np.sort(normal(size).round(1)), normal(size, np.float32, seed=1)
    fp[3:5] = np.inf
    check(function, np.r_[SPECIAL, xp, X.ravel()], xp, fp)


@pytest.mark.parametrize("limit", [0.01, 0.3, 2.0])
def test_interp_on_a_grid_of_run_time_length(limit):
    def function(x, xp, limit):
        grid = xp[xp < limit]
        return np.interp(x, grid, grid * grid), np.interp(x[x > 0], grid, -grid, 5, 6)

    check(function, np.r_[SPECIAL, X.ravel() / 9], np.linspace(0, 1, 70), limit)


def test_a_long_chain_of_gathers_of_run_time_length():
    def function(successor):
        at = successor[successor > 3]
        for step in [1] * 40:
            at = successor[at - step]
        return at

    check(function, np.random.default_rng(0).permutation(9))


@pytest.mark.parametrize("axis", [None, 0, -1])
def test_partition(axis):
    check(lambda x: (np.partition(x, 2, axis), np.partition(x.T, [1, 3], axis=axis), x), X)


def test_interp_with_a_period():
    check(lambda x: np.interp(x * 9, [5, -1, 2], x[0, :3], period=4), X)
    check(lambda x: np.interp(x, x[0], x[1], period=4), X)


@pytest.mark.parametrize("edge_order", [1, 2])
def test_gradient(edge_order):
    check(lambda x, h: np.gradient(x, h, 2, edge_order=edge_order), X.astype(np.float32), 0.3)
    check(lambda x: np.gradient(x, [0, 1, 3, 4, 8], axis=0, edge_order=edge_order), sample(5, int))
    on_grid = check(lambda x, t: np.gradient(x, t, axis=1, edge_order=edge_order), X, np.sort(X[0]))
    even = np.arange(6.0) * 3
    assert_same(on_grid(X, even), np.gradient(X, even, axis=1, edge_order=edge_order))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: round(x),
        lambda x: np.select([x], [x]),
        lambda x: np.select([x > 0], [x, x]),
        lambda x: np.linspace(x, 1, -1),
        lambda x: np.interp(x, x[0], x[:, 0]),
        lambda x: np.gradient(x[:1]),
        lambda x: np.gradient(x, 1, 2, 3),
    ],
)
def test_errors(function):
    check_copies(function, X)
