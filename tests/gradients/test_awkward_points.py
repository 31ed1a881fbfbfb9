"""Where a function is smooth its derivatives are right or NaN, and what it leaves out adds 0."""

import itertools

import numpy as np
import pytest
import scipy.special
from comparing import normal
from differences import central_differences, on_device, weighted
from op_table import OPS
from scipy.special import log_softmax, logsumexp, softmax

import tenfold
from tenfold.dialect.primitives import SCIPY_UFUNCS

pytestmark = pytest.mark.filterwarnings("ignore")

inf, nan = np.inf, np.nan


def table(**entries):
    return pytest.mark.parametrize("case", entries.values(), ids=entries)


def along(function, direction):
    """The derivative in a direction."""
    return lambda x: np.sum((tenfold.grad(function)(x) * np.conj(direction)).real)


def differences_along(function, direction, step):
    def derivative(x):
        near, far = (
            function(x + n * direction) - function(x - n * direction) for n in (step, 2 * step)
        )
        return (8 * near - far) / (12 * step)

    return derivative


def check(function, x, orders=(1, 2), may_be_nan=False):
    """Against differences of the plain function."""
    x = np.array(x, np.result_type(np.array(x), float))
    compiled = plain = weighted(function)
    for order in range(1, max(orders) + 1):
        if order in orders:
            got, want = (
                on_device(tenfold.grad(compiled))(x.copy()),
                central_differences(plain, [x], 0),
            )
            got = np.where(np.isnan(got), want, got) if may_be_nan else got
            error = 10.0 ** (2 * order - 8)
            np.testing.assert_allclose(got, want, rtol=error, atol=error, equal_nan=False)
        direction = normal(x.shape, seed=order) * (0.6 + 0.8j if x.dtype.kind == "c" else 1)
        compiled, plain = along(compiled, direction), differences_along(plain, direction, 4e-3)


# These take an integer, or have jumps that differences along a line do not see.
UNSWEPT = ("ldexp", "copysign", "nextafter")
ALIASES = ("conjugate", "degrees", "divmod", "fabs", "positive", "radians")
UFUNCS = [op.ufunc for op in OPS if op.is_differentiable and op.name not in UNSWEPT + ALIASES]
UFUNCS += [np.sinc, *(getattr(scipy.special, name) for name in SCIPY_UFUNCS)]
POINTS = [-inf, -2, -1, -0.0, 0.0, 0.5, 1, 2, 3, inf]


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_ufuncs_at_ties_zeros_and_infinities(ufunc):
    count = getattr(ufunc, "nin", 1)
    x = np.array(list(itertools.product(POINTS, repeat=count))).T
    direction = np.array([[0.8], [-0.5]])[:count]

    def values(x):
        result = ufunc(*x)
        return result[0] if isinstance(result, tuple) else result

    def total(x):
        return np.sum(values(x))

    both = on_device(lambda x: (tenfold.grad(total)(x), tenfold.grad(along(total, direction))(x)))
    # It is smooth where polynomials through the points on either side agree.
    steps = np.arange(6) * 2e-3
    sides = [
        np.linalg.solve(
            np.vander(sign * steps, increasing=True),
            [values(x + sign * step * direction) for step in steps],
        )[1:3]
        for sign in (1, -1)
    ]
    is_smooth = np.isclose(*sides, rtol=1e-5, atol=1e-5).all(0) & np.isfinite(values(x))
    for got, want in zip(both(x), sides[0] * [[1], [2]], strict=True):
        got = (got * direction).sum(0)
        is_wrong = is_smooth & ~np.isnan(got) & ~np.isclose(got, want, rtol=1e-4, atol=1e-4)
        assert x.T[is_wrong].tolist() == []
        assert not np.isnan(got[is_smooth & (abs(x) < inf).all(0) & (x != 0).all(0)]).any()


def multiplies_at(x):
    y = x[:2] + 1.5
    np.multiply.at(y, [0, 0, 0, 1, 1, 1], x[2:])
    return y


def leading_products(x):
    total = 0.0
    for i in range(3 + int(x[0] > 9)):
        total += x[: i + 1].prod()
    return total


def chain(emissions):
    """Most states of this left-to-right model are impossible at first."""
    moves = np.where(np.eye(3) + np.eye(3, k=1) > 0, -0.7, -inf)
    alpha = beta = np.array([0, -inf, -inf])
    for row in emissions:
        alpha = np.logaddexp.reduce(alpha[:, None] + moves) + row
        beta = np.logaddexp2(beta, np.concatenate([[-inf], beta[:-1]])) + row
    return logsumexp(alpha), beta[-1]


def pairwise_energy(p):
    distances = np.sqrt(((p[:, None] - p) ** 2).sum(-1))
    return 1 / distances[np.triu_indices(len(p), 1)]


ZEROS, TIES = np.zeros(3), [[2, -1, 2], [0, 0, 0]]
RANK_TWO, NEARLY = [[1, 2, 3], [2, 4, 6], [1, 0, 1]], np.arange(1, 10).reshape(3, 3) / 10
BARRIER = np.array([0, -inf, 0])


@table(
    log_sum_exp=(lambda x: (np.logaddexp.reduce(x, 1, initial=0.0), logsumexp(x + BARRIER)), TIES),
    weighted_sum=(lambda x: logsumexp(x[0], b=x[1]), [[2, 3, 2], [1, 0, -0.5]]),
    softmaxes=(lambda x: (softmax(x + BARRIER, 1), log_softmax(x + BARRIER, 1)[:, 0]), TIES),
    own_softmax=(lambda x: (e := np.exp(x - x.max())) / e.sum(), TIES),
    impossible_states=(chain, normal((2, 3))),
    determinants=(np.linalg.det, [RANK_TWO, NEARLY, np.ones((3, 3)), np.zeros((3, 3)), np.eye(3)]),
    multiply_at_tiny=(multiplies_at, [1, 2, 0.7, 3, 4e-17, 3e-17, 1e-17, 0.3]),
    multiply_at=(multiplies_at, [1, 2, 0, 3, 0, 0, 0, 0]),
    run_time_products=(leading_products, [0, 2, 0]),
    squared_lengths=(
        lambda x: (np.linalg.norm(x) ** 2, x.std() ** 2, np.hypot(x, x[0]) ** 2),
        ZEROS,
    ),
    squared_sizes=(lambda x: (abs(x) ** 2, np.square(abs(x[0] + 1j * x[1])), abs(x) ** 4), ZEROS),
    higher_norm=(lambda x: np.linalg.norm(x, 4), [0, 1, 2]),
    distances_to_self=(
        lambda x: (
            np.exp(-abs(x - x[:, None])),
            np.cos(np.linalg.norm(x[:, None, None] - x[:, None], axis=2)),
        ),
        [0, 1, 3],
    ),
    pairwise_energy=(pairwise_energy, normal((3, 2))),
)
def test_first_and_second_derivatives(case):
    check(*case)


@table(
    of_norm=(lambda x: np.cos(np.linalg.norm(x)), ZEROS),
    of_std=(lambda x: np.cos(np.std(x)), ZEROS),
    of_hypot=(lambda x: np.cosh(np.hypot(x[0], x[1])), ZEROS),
)
def test_a_smooth_function_of_a_kink_has_no_wrong_derivative(case):
    check(*case, may_be_nan=True)


def test_third_derivatives():
    check(np.sinc, [0], orders=[3])
    check(lambda x: x * abs(x) ** 2, [0], orders=[3])


def test_a_kink_that_is_only_added_has_no_curvature():
    penalised = along(lambda x: np.sum(x * x) + 0.1 * np.sum(abs(x)), np.ones(3))
    np.testing.assert_array_equal(on_device(tenfold.grad(penalised))(ZEROS), 2)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_slope_of_sinc_near_zero(dtype):
    x = np.array([0, 1e-9, -1e-6, 1e-4], dtype)
    got = on_device(tenfold.grad(lambda x: np.sinc(x).sum()))(x)
    np.testing.assert_allclose(got, -(np.pi**2) / 3 * x, rtol=1e-5)


def overwritten(y):
    y[0] = 1
    return y


def assigned(y):
    y[np.array([0, 0])] = 1
    return y


def accumulated(y):
    totals = np.zeros(3)
    np.add.at(totals, np.array([0, 1, 1, 2]), y)
    return totals[1:]


def beaten(y):
    best = np.full(2, -9.0)
    np.maximum.at(best, np.array([0, 0, 1, 1]), y)
    return best


def summed_in_a_loop(y):
    total = 0.0
    for i in range(1, int(y[-1] * 0 + 4)):
        total += y[i]
    return total


def carried_by_a_loop(y):
    while y[1] < 50:
        y = y * y + 1
    return np.log(y[1:3])


def in_a_branch(y):
    return y[1:] if y[1] < 9 else y[:-1]


KEPT, WEIGHTS = np.arange(4) > 0, normal((2, 3))


@table(
    slice=lambda y: y[1:] * y[:0:-1],
    element=lambda y: y[2],
    index_array=lambda y: y[[1, 3, 3]],
    constant_mask=lambda y: y[KEPT],
    reshaped=lambda y: np.where(KEPT, y, 0).reshape(2, 2).T.ravel(),
    joined=lambda y: np.concatenate([y, y])[1:4],
    windows=lambda y: np.lib.stride_tricks.sliding_window_view(y, 2)[1:],
    sorted=lambda y: np.sort(y)[1:],
    running_sum=lambda y: y[::-1].cumsum()[:3],
    running_product=lambda y: y[::-1].cumprod()[:3],
    running_maximum=lambda y: np.maximum.accumulate(y)[1:],
    rows_of_a_product=lambda y: (y.reshape(2, 2) @ (WEIGHTS * y[3]))[1],
    columns_of_a_product=lambda y: ((WEIGHTS.T * y[3]) @ y.reshape(2, 2))[:, 1],
    batch_of_products=lambda y: (y.reshape(2, 1, 2) @ (WEIGHTS * y[3]))[1],
    determinants=lambda y: (np.linalg.det(m := y[:, None, None])[1:], np.linalg.slogdet(m)[1][1:]),
    inverses=lambda y: np.linalg.inv(y[:, None, None])[1:],
    solutions=lambda y: np.linalg.solve(y[3] * np.eye(2), y.reshape(2, 2))[:, 1],
    upper_triangle=lambda y: np.linalg.cholesky(y[[[3, 0], [1, 2]]]),
    overwritten=overwritten,
    assigned=assigned,
    accumulated=accumulated,
    beaten=beaten,
    summed_in_a_loop=summed_in_a_loop,
    carried_by_a_loop=carried_by_a_loop,
    in_a_branch=in_a_branch,
)
def test_an_element_that_is_left_out_adds_zero(case):
    """The first is -inf, and so is its slope."""
    loss, x = weighted(lambda x: case(np.log(x))), np.array([0, 2.0, 3, 5])
    got = on_device(tenfold.grad(loss))(x)
    want = central_differences(lambda rest: loss(np.append(0, rest)), [x[1:]], 0)
    assert got[0] == 0 and not np.signbit(got[0])
    np.testing.assert_allclose(got[1:], want, rtol=1e-6, atol=1e-8, equal_nan=False)


def test_rows_with_missing_data_add_nothing_to_a_fit():
    data, w = np.array([[1, 2], [nan, 1], [3, 4]]), np.array([0.5, -1])
    check(lambda w: np.nansum((data @ w) ** 2), w)


@pytest.mark.parametrize("dtype", ["f2", "f8"])
@pytest.mark.parametrize("key", [slice(1, None), np.array([1, 1])], ids=["slice", "array"])
def test_a_cotangent_that_is_zero_still_counts(key, dtype):
    """The slope is -1, and the cube's is -0.0."""
    gradient = on_device(tenfold.grad(lambda x: -np.sum(np.cbrt(x)[key] ** 3)))
    np.testing.assert_array_equal(gradient(np.zeros(2, dtype)), [0, nan])


def test_cofactors_of_a_large_batch():
    a = np.random.default_rng(0).integers(-1, 2, (1000, 4, 4)).astype(float)
    got = on_device(tenfold.grad(lambda a: np.linalg.det(a).sum()))(a)
    for i, j in np.ndindex(4, 4):
        minors = np.linalg.det(np.delete(np.delete(a, i, 1), j, 2))
        np.testing.assert_allclose(got[:, i, j], (-1) ** (i + j) * minors, atol=1e-12)


def test_the_gradient_of_a_singular_log_determinant_is_nan():
    assert np.isnan(
        on_device(tenfold.grad(lambda a: np.linalg.slogdet(a)[1]))(np.ones((2, 2)))
    ).all()
