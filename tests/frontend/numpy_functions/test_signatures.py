"""NumPy's functions take the arguments, and give the types, that they do in NumPy."""

import numpy as np
import pytest
from comparing import check, check_copies, normal, sample

MODES = np._CopyMode


def test_predicates_give_a_python_bool():
    def ask(a):
        answers = np.allclose(a, a.T), np.array_equal(a, a.T), np.array_equiv(a, a[0])
        symmetric = (a + a.T) / 2 if np.allclose(a, a.T) is False else a
        return answers, symmetric, answers[0] + answers[1], type(answers[1]) is bool

    for matrix in (np.ones((2, 2)), np.array([[1.0, 2], [4, 1]])):
        check(ask, matrix)


def test_a_python_bool_from_a_predicate_ends_a_loop():
    def settle(x):
        done = False
        while not done:
            last, x = x, (x + 2 / x) / 2
            done = np.allclose(x, last)
        return x, done, np.array_equal(x[x > 1], x)

    check(settle, np.array([1.0, 30.0]))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: np.clip(x, 1), TypeError),
        (lambda x: np.clip(x, a_max=1), TypeError),
        (lambda x: np.clip(x, 1, 2, max=3), ValueError),
        (lambda x: x.clip(a_min=1), TypeError),
        (lambda x: x.clip(1, min=1), TypeError),
        (lambda x: np.dstack([x, x], dtype=float), TypeError),
        (lambda x: np.any(x, initial=True), TypeError),
        (lambda x: x.any(initial=True), TypeError),
        (lambda x: np.linalg.matmul(x, x, dtype=float), TypeError),
        (lambda x: np.zeros_like(x, device="gpu"), ValueError),
        (lambda x: np.array(x, copy="no"), ValueError),
        (lambda x: np.array(x, np.int8, copy=MODES.NEVER), ValueError),
        (lambda x: np.array(x, np.int8, copy=0), ValueError),
        (lambda x: x.astype(int, copy=MODES.ALWAYS), ValueError),
    ],
)
def test_arguments_that_numpy_does_not_take(function, error):
    check_copies(function, sample(4), raises=error)


def test_the_forms_of_clip():
    def clip(x):
        return np.clip(x, min=1), np.clip(x, None, 2), np.clip(x), x.clip(1), x.clip(max=2)

    check(clip, sample(6))


def test_an_argument_that_a_wrapper_leaves_unset():
    def wrapper(x, keepdims=np._NoValue):
        return np.sum(x, 0, None, None, keepdims), np.mean(x, keepdims=keepdims, where=np._NoValue)

    check(wrapper, sample((2, 4)))


@pytest.mark.parametrize("mode", list(MODES))
def test_copy_modes(mode):
    def write_through(x):
        np.array(x, copy=mode)[0] = 1
        np.asarray(x, copy=mode)[1] = 2
        x.reshape(2, 2, copy=mode)[1, 0] = 3
        np.nan_to_num(x, copy=mode)

    check_copies(write_through, np.array([0, 0, 0, np.nan]))


@pytest.mark.filterwarnings("ignore:Precision loss")
def test_scipy_asks_for_copies_only_if_needed():
    pytest.importorskip("scipy")
    from scipy import integrate, signal, stats

    def analyse(x):
        return stats.zscore(x), signal.detrend(x), integrate.cumulative_trapezoid(x)

    check(analyse, normal(8), ulps=1000)
