"""A product of floats overflows and underflows only where NumPy's does."""

import numpy as np
import pytest
from comparing import assert_values, check, normal

import tenfold


def alternating(count, dtype):
    large = np.finfo(dtype).max ** 0.6
    return np.tile(np.array([large, 1 / large], dtype), count // 2)


@pytest.mark.parametrize(
    ("count", "dtype"), [(4, np.float32), (200, np.float64), (10_000, np.float32)]
)
def test_alternating_factors(count, dtype):
    def products(x):
        halves = x.reshape(2, -1)
        return x.prod(), halves.T.prod(), halves.T.copy().prod(0), x[x > 0].prod()

    check(products, alternating(count, dtype))


def test_a_zero_or_an_overflow_is_final():
    rows = np.full((4, 5000), 1e30, np.float32)
    rows[0, 0], rows[1, 2500:], rows[2, :2500], rows[3] = 0, 1e-30, 1e-30, 1
    check(lambda x: (x.prod(1), x[:, :100].prod(1), np.nanprod(x)), rows)


@pytest.mark.parametrize("axis", [0, 1])
def test_many_products_have_numpys_bits(axis):
    check(lambda x: x.prod(axis), 1 + normal((40, 600)) / 100)


def test_a_long_product_that_leaves_the_range_late():
    compiled = tenfold.compile(lambda x: x.prod())
    for last in (-3.0, 0.0, np.inf):
        for run in (1e-3, 1e3, 0.75):  # the last ends at the least subnormal, and stays there
            x = np.ones(20_000)
            x[3000:6000], x[-1] = run, last
            with np.errstate(all="ignore"):
                assert_values(compiled(x), x.prod())


def test_a_selection_is_multiplied_in_its_own_order():
    x = alternating(40, np.float64).reshape(-1, 2)
    check(lambda x: x[x > 0].prod(), np.asfortranarray(x))


def test_a_gpu_keeps_the_order(gpu):
    check(lambda x: x.prod(), alternating(100, np.float32))


def test_a_long_product_that_is_safe_in_any_order():
    x = np.ones((3, 5000))
    x[:, ::100], x[1, 7], x[2, 9] = -2, 0.25, 3
    check(lambda x: (x.prod(1), x.prod(initial=0.5)), x)


def test_the_initial_value_comes_first():
    def products(x):
        return [np.multiply.reduce(x[:n], initial=1e-300) for n in (0, 2, 6)]

    check(products, np.array([1e200, 1e200, 1, 2, 3, 4]))


def test_a_run_time_number_of_factors():
    def product(x, counts):
        total = 0.0
        for count in counts:
            total += x[:count].prod()
        return total, x[: counts[0]].prod()

    for counts in ([0, 100, 2], [6000, 0, 2]):
        check(product, alternating(6000, np.float64), np.array(counts))


@pytest.mark.parametrize("count", [6, 60])
def test_complex_factors_keep_their_order(count):
    def products(z, counts):
        part = z[: counts[0]]
        return z.prod(), z.cumprod(), z.reshape(2, -1).prod(initial=2), part.prod(), part.cumprod()

    z = np.resize([1e-200, 1e200j, 1e200, 1e-200j], count)
    check(products, z, np.array([count - 1]), ulps=64)


def test_complex_factors():
    check(lambda z: z.prod(), np.tile(np.complex64([2j, 0.5]), 256))
    check(lambda z: z.prod(), np.complex64([0, 1e30, 1, 1e30j, 1]), zero_signs=False)


@pytest.mark.parametrize("count", [3, 30, 5000])
def test_the_gradient_of_a_product(count):
    x = 1 + normal(count) / 100
    assert_values(tenfold.grad(lambda x: x.prod())(x), x.prod() / x, ulps=500)


def test_the_gradient_of_a_product_of_run_time_length():
    gradient = tenfold.grad(lambda x: x[x.argmin() :].prod())
    assert_values(gradient(np.array([5.0, 2, 3, 4])), np.array([0.0, 12, 8, 6]))
    assert_values(gradient(np.ones(5000)), np.ones(5000))


def test_a_long_float32_product_is_no_less_accurate_than_numpys():
    x = (1 + np.random.default_rng(0).uniform(-1e-4, 1e-4, 10**6)).astype(np.float32)
    exact = x.astype(np.float64).prod()
    assert abs(tenfold.compile(lambda x: x.prod())(x) - exact) <= abs(x.prod() - exact)
