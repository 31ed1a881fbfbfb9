"""Kinks that cancel give the smooth function's derivatives. True kinks keep their conventions."""

import math

import numpy as np
import pytest
from differences import on_device

import tenfold


def table(**entries):
    return pytest.mark.parametrize("case", entries.values(), ids=entries)


def slopes(function):
    return tenfold.grad(lambda x: np.sum(function(x)))


def sigmoid(x):
    e = np.exp(-abs(x))
    return np.where(x >= 0, 1, e) / (1 + e)


def in_place(x):
    y = abs(x)
    y *= 3
    np.log1p(y, out=y)
    y *= np.sign(x)
    return y


def in_a_loop(x):
    total = 0.0
    for i in range(1 + int(x[0] > 9)):
        total += math.copysign(math.tanh(abs(x[i])), x[i])
    return total


def signed(x):
    return np.sign(x) * abs(x)


def relu(x):
    return np.maximum(x, 0)


@table(
    mu_law=(lambda x: np.sign(x) * np.log(1 + 255 * abs(x)), 255),
    sigmoid=(sigmoid, 0.25),
    elu=(lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))), 1),
    in_place=(in_place, 3),
    in_a_loop=(in_a_loop, 1),
    with_a_broadcast=(lambda x: np.ones((3, 1), x.dtype) * np.sign(x) * abs(x), 3),
    of_a_product=(lambda x: signed(x * signed(x - 1)), -1),
    of_a_logarithm=(lambda x: np.sign(x) * abs(np.log(x + 1) + x**3), 1),
    of_an_exponential=(lambda x: np.sign(x) * abs(np.exp(x) - 1), 1),
    with_another_gap=(lambda x: np.maximum(x, 0.5 * x) * np.where(x > 0, 1, 2), 1),
    in_a_chain=(lambda x: signed(2 * signed(signed(x) + 1) - 2), 2),
    after_a_knot=(lambda x: signed(np.interp(x, [-1, 0, 1], [-2, 0, 2])), 2),
    before_a_pole=(lambda x: np.cbrt(signed(x)) ** 3, np.nan),
    after_a_pole=(lambda x: signed(np.cbrt(x) ** 3), np.nan),
    beside_a_true_kink=(lambda x: signed(x) + 0.25 * abs(x), 1),
    true_jump=(lambda x: np.sign(x) * (abs(x) + 1), 0),
    true_kink=(lambda x: np.where(x >= 0, abs(x), 0), 0),
    kink_of_a_kink=(lambda x: relu(relu(x)), 0.25),
    guarded_root=(lambda x: np.where(x > 0, np.sqrt(abs(x)), 0), 0),
)
def test_slope_at_zero(case):
    np.testing.assert_allclose(on_device(slopes(case[0]))(np.zeros(1)), [case[1]], rtol=1e-14)


@table(
    cross_entropy=(lambda x: x.clip(min=0) - 0.25 * x + np.log1p(np.exp(-abs(x))), 0.25, 0.25),
    softplus=(lambda x: relu(x) + np.log1p(np.exp(-abs(x))), 0.5, 0.25),
    halves=(lambda x: relu(x) ** 2 + np.minimum(x, 0) ** 2, 0, 2),
    one_half=(lambda x: relu(x) ** 2, 0, 1),
    size_of_a_square=(lambda x: abs(x * x) + relu(-(x**2)), 0, 2),
    of_a_scaled_square=(lambda x: abs(2 * x * x) + relu(x * (x / 2)), 0, 5),
    of_a_flat_gap=(lambda x: signed(np.cos(x) - 1), 0, -1),
)
def test_slope_and_curvature_at_zero(case):
    first = slopes(case[0])
    got = on_device(lambda x: (first(x), slopes(first)(x)))(np.zeros(1))
    np.testing.assert_allclose(np.ravel(got), case[1:], rtol=1e-14)


def test_a_factor_of_zero_keeps_a_tie_closed():
    def derivatives(x, data):
        first = slopes(
            lambda x: np.where(x * data > 0, x + x * x, 0) + (x * data < 0) * (x + x * x)
        )
        return first(x), slopes(first)(x)

    got = on_device(derivatives)(np.zeros(2), np.array([0.0, 3]))
    np.testing.assert_array_equal(got, [[0, 1], [0, 2]])


def test_a_chain_of_formulas_costs_their_sum():
    def size(function):
        return slopes(function).lower(np.ones(9)).ir("fused").count("\n")

    def shrunk(x):
        return np.sign(x) * relu(abs(x) - 0.01)

    assert size(lambda x: shrunk(shrunk(shrunk(x)))) < 4 * size(shrunk)


def test_two_elements_that_tie_for_both_extremes():
    gradient = tenfold.grad(lambda x: x.max() * x.min())
    row = on_device(tenfold.grad(lambda x: gradient(x)[0]))
    np.testing.assert_array_equal([row(np.array([3.0, 3])), row(np.array([3.0, 4]))], [[0, 1]] * 2)


def test_narrow_floats_and_numbers():
    np.testing.assert_array_equal(on_device(slopes(sigmoid))(np.zeros(2, "f2")), 0.25)
    assert tenfold.grad(signed)(0.0) == 1


def test_kinks_that_need_no_help_cost_nothing():
    def network(x):
        y, w = x[1:], x[0]
        for _ in "ab":
            y = np.where(y > 0, y, 0.1 * y) * w
        y = relu(relu(y + 1) * w) - 1
        return relu(y) + np.log1p(np.exp(-abs(y)))

    # Only the comparison of two sides has this op.
    assert "less_equal" not in slopes(network).lower(np.ones(9)).ir("fused")
