"""The math library, through `tenfold.compile`, against NumPy in the same or a wider type."""

import functools
import math

import numpy as np
import pytest
from codegen import special_samples
from codegen.math_samples import (
    APPROXIMATE,
    EXACT,
    has_oracle,
    mpmath_errors,
    numpy_function,
    random_arguments,
    same_bits,
    special_arguments,
    ulp_errors,
)
from comparing import compile_for_device

from tenfold.codegen.math import FUNCTIONS

pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@functools.cache
def compiled(name):
    if name == "frexp_mantissa":
        return compile_for_device(lambda x: np.frexp(x)[0])
    if name == "frexp_exponent":
        return compile_for_device(lambda x: np.frexp(x)[1])
    ufunc = numpy_function(name)
    return compile_for_device(
        (lambda x: ufunc(x)) if ufunc.nin == 1 else (lambda x, y: ufunc(x, y))
    )


def hard_arguments(name, dtype, count):
    if name in special_samples.RANGES:
        return special_samples.hard_arguments(name, dtype, count)
    random = random_arguments(name, dtype, count, np.random.default_rng(0))
    both = zip(special_arguments(name, dtype), random, strict=True)
    return [np.concatenate(parts) for parts in both]


def assert_same_bits(results, expected, arguments):
    assert results.dtype == expected.dtype
    wrong = np.flatnonzero(~same_bits(results, expected))[:5]
    assert not wrong.size, (
        f"{[a[wrong] for a in arguments]} gave {results[wrong]}, not {expected[wrong]}"
    )


def assert_exact(name, dtype, *arguments, expected):
    arguments = [np.asarray(argument).astype(dtype) for argument in arguments]
    assert_same_bits(compiled(name)(*arguments), np.asarray(expected).astype(dtype), arguments)


@pytest.mark.parametrize("name", APPROXIMATE)
def test_within_two_ulp(name, dtype):
    count, measure = (5000, ulp_errors) if has_oracle(name, dtype) else (100, mpmath_errors)
    arguments = hard_arguments(name, dtype, count)
    errors = measure(name, arguments, compiled(name)(*arguments))
    worst = errors.argmax()
    assert errors[worst] < 2, f"at {[argument[worst] for argument in arguments]}"


@pytest.mark.parametrize("name", special_samples.RANGES)
def test_within_two_ulp_of_mpmath(name, dtype):
    arguments = hard_arguments(name, dtype, 25)
    (errors,) = special_samples.ulp_errors(name, arguments, compiled(name)(*arguments))
    worst = errors.argmax()
    assert errors[worst] < 2, f"at {[argument[worst] for argument in arguments]}"


@pytest.mark.parametrize("name", EXACT)
def test_same_bits_as_numpy(name, dtype):
    arguments = hard_arguments(name, dtype, 5000)
    with np.errstate(all="ignore"):
        expected = numpy_function(name)(*arguments)
    assert_same_bits(compiled(name)(*arguments), expected, arguments)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_result_does_not_depend_on_its_neighbours(name, dtype):
    """Shuffling mixes rare lanes with usual ones, and 0-d arrays take the scalar code."""
    function, arguments = compiled(name), hard_arguments(name, dtype, 200)
    results = function(*arguments)
    order = np.random.default_rng(1).permutation(len(results))
    arguments, results = [argument[order] for argument in arguments], results[order]
    assert_same_bits(function(*arguments), results, arguments)
    # With a scalar exponent, `power` takes NumPy's exact paths for these three.
    chosen = np.flatnonzero(~np.isin(arguments[-1], [2, 0.5, -1] if name == "power" else []))[:300]
    scalars = [function(*(argument[i, ...] for argument in arguments)) for i in chosen]
    assert_same_bits(np.array(scalars), results[chosen], [a[chosen] for a in arguments])


def test_powers_of_two_and_their_logarithms_are_exact(dtype):
    info = np.finfo(dtype)
    k = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(1.0, k)
    assert_exact("exp2", dtype, k, expected=powers)
    assert_exact("log2", dtype, powers, expected=k)
    assert_exact("power", dtype, np.full(len(k), 2), k, expected=powers)


def test_logarithms_of_powers_of_ten_are_exact(dtype):
    largest = int(np.log10(np.finfo(dtype).max)) - 1
    k = range(-largest, largest + 1)
    assert_exact("log10", dtype, [float(f"1e{n}") for n in k], expected=k)


def test_powers_that_fit_the_type_are_exact(dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    cases = [(x, y, x**y) for x in range(-4096, 4097) for y in range(34) if abs(x**y) < limit]
    x, y, powers = np.array(cases).T
    assert_exact("power", dtype, x, y, expected=powers)
    roots = np.arange(4096)
    assert_exact("power", dtype, roots**2, np.full(4096, 0.5), expected=roots)
    x, _ = hard_arguments("power", dtype, 5000)
    assert_exact("power", dtype, x, np.ones_like(x), expected=x)


def test_whole_roots_are_exact(dtype):
    roots = np.arange(-256, 257)
    assert_exact("cbrt", dtype, roots**3, expected=roots)
    assert_exact("hypot", dtype, 3 * roots, 4 * roots, expected=5 * abs(roots))


def test_factorials_that_fit_the_type_are_exact(dtype):
    n = np.arange({np.float32: 14, np.float64: 23}[dtype])
    assert_exact("gamma", dtype, n + 1, expected=[float(math.factorial(k)) for k in n])


@pytest.mark.parametrize("name", ["exp", "cos", "cosh", "erfc", "i0"])
def test_exactly_one_at_zero(name, dtype):
    assert_exact(name, dtype, [0.0, -0.0, 1e-20], expected=[1, 1, 1])


@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf", "expit", "ndtr"])
def test_never_beyond_one(name, dtype):
    x = np.concatenate([np.linspace(-25, 25, 100_001), np.arange(1000) * np.pi / 2]).astype(dtype)
    assert abs(compiled(name)(x)).max() == 1
