"""Values and dtypes of the elementwise functions."""

import itertools
import math
import operator

import numpy as np
import pytest
from comparing import (
    BFLOAT16,
    FLOATS,
    INTEGERS,
    REALS,
    assert_values,
    check,
    check_copies,
    compile_for_device,
    normal,
    sample,
)
from op_table import OPS, values

import tenfold

each_op = pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)


def outcome(function, *arguments):
    try:
        with np.errstate(all="ignore"):
            return function(*arguments)
    except (TypeError, OverflowError, ValueError) as error:
        return type(error)


@each_op
def test_values_in_every_dtype(op):
    cases = []
    for dtype in REALS:
        operands = op.operands(dtype)
        result = outcome(op.ufunc, *operands)
        # An integer that is only converted to a float exercises no new code.
        is_converted = dtype.kind in "iu" and np.asarray(result).dtype.kind == "f"
        if not isinstance(result, type) and (not is_converted or dtype == np.int64):
            cases.append(operands)
    assert cases
    check(lambda cases: [op.ufunc(*operands) for operands in cases], cases, **op.tolerance)


@each_op
def test_dtypes_and_errors_for_mixed_operands(op):
    arrays = [np.ones(2, dtype) for dtype in REALS]
    others = [*arrays[::3], True, 3, 300, -1, 2.5, np.float32(2), np.int8(2)]
    cases = itertools.product(arrays, *[others] * (op.ufunc.nin - 1))

    def dtypes(*operands):
        results = outcome(op.ufunc, *operands)
        if isinstance(results, type):
            return next(kind for kind in results.__mro__ if kind.__module__ == "builtins")
        return [result.dtype for result in (results if op.ufunc.nout > 1 else [results])]

    def compare(pairs):
        for operands, want in pairs:
            assert dtypes(*operands) == want, str([getattr(o, "dtype", o) for o in operands])

    both_ways = [order for case in cases for order in (case, case[::-1])[: op.ufunc.nin]]
    tenfold.compile(compare).lower([(case, dtypes(*case)) for case in both_ways])


@pytest.mark.parametrize("source", REALS, ids=str)
def test_astype(source):
    x = np.concatenate([values(source), normal(200).astype(source), sample(50, source)])
    with np.errstate(all="ignore"):
        in_range = x[(x >= 0) & (x < 128)] if source in FLOATS else x
    check(lambda x, n: [x.astype(t) for t in FLOATS] + [n.astype(t) for t in REALS], x, in_range)


def test_float64_rounds_to_float16_once():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = (halves[1:] + halves[:-1]) / 2
    check(
        lambda x: x.astype(np.float16),
        np.concatenate([ties, ties * (1 + 1e-12), -ties * (1 - 1e-12)]),
    )


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "u8", "f8"])
def test_ties_round_to_bfloat16_as_in_ml_dtypes(dtype):
    shifts = range(8 * np.dtype(dtype).itemsize - (8 if dtype[0] == "u" else 9))
    near = [(tie << n) + step for tie in (257, 437, 511) for n in shifts for step in (-1, 0, 1)]
    x = np.array(near, dtype)
    x = np.concatenate([x, -x, *([x * 2.0**-180, x * 2.0**70] if dtype == "f8" else [])])
    check(lambda x: x.astype(BFLOAT16), x)


@pytest.mark.parametrize(
    "combine",
    [
        lambda c, x, y: np.where(c, x, y),
        lambda c, x, y: np.select([c], [x], y),
        lambda c, x, y: np.concatenate([x, y], axis=None),
        lambda c, x, y: np.r_[x, y],
        lambda c, x, y: np.linspace(x, y, 3),
    ],
    ids=["where", "select", "concatenate", "r_", "linspace"],
)
def test_the_promotion_of_bfloat16_may_depend_on_the_order(combine):
    def both_orders(x, q):
        return [combine(x > 1, *pair) for n in (0.25, q, 2) for pair in ((x, n), (n, x))]

    check_copies(both_orders, np.array([0.5, 1.5, 3], BFLOAT16), 0.75)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_division_by_constants(dtype):
    check(lambda x: [(x // d, x % d, np.fmod(x, d)) for d in (0, 1, 7, 64)], values(dtype))


@pytest.mark.parametrize("number", [7, -1, 300])
def test_a_choice_that_does_not_fit(number):
    for function in (
        lambda x, n: np.choose(x & 1, [number, x]),
        lambda x, n: np.choose(x & 1, [x, n]),
        lambda x, n: np.select([x > 1], [x], number),
        lambda x, n: np.select([x > 1], [x], n),
    ):
        check_copies(function, np.arange(4, dtype=np.uint8), number)


def test_comparisons_across_signedness_and_range():
    signed, unsigned = (
        g.ravel() for g in np.meshgrid(values(np.dtype("i8")), values(np.dtype("u8")))
    )
    tests = [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]
    check(lambda a, b: [(t(a, b), t(b, a)) for t in tests], signed, unsigned)
    check(lambda u: [(t(u, 300), t(-1, u), t(u, 2**70)) for t in tests], values(np.dtype("u1")))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_constant_exponents(dtype):
    x = np.concatenate([values(dtype), normal(100, dtype)])
    check(lambda x: (x**2, x**2.0, x**1, x**0), x)
    check(lambda x: (x**0.5, np.power(x, 0.5), x**-1, x**3, x**4, x**-2.5, 2**x), x, ulps=3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_run_time_exponent_takes_numpy_s_exact_paths(dtype):
    power, x = compile_for_device(lambda x, p: x**p), np.append(normal(99, dtype), dtype(-np.inf))
    with np.errstate(all="ignore"):
        for exponent in (2.0, 0.5, -1.0):
            assert_values(power(x, exponent), x**exponent)
    assert power.cache_info().traces == 1


def test_bool_squared_is_int8():
    check(lambda m: (m**2, m**3), np.array([True, False]))


def test_negative_integer_exponent():
    check_copies(lambda a: a**-1, sample(5, int))
    check_copies(lambda a, e: a**e, sample(100, int), np.arange(98, -2, -1))
    check(lambda a, e: a**e, np.ones((0, 3), int), np.array([-1, 2, 3]))


def test_where():
    x, n = normal(37, np.float32), sample(37, np.int8)
    check(lambda x, n: (np.where(x > 0, x, 0.1), np.where(n, 1, 0), np.where(x, n, x)), x, n)
    check(lambda x, n: (np.where(True, x, n), np.where(x[0] > 0, 1.0, 2)), x, n)


@pytest.mark.parametrize(
    "dtype", [np.dtype("u1"), np.dtype("i4"), BFLOAT16, np.dtype("f8")], ids=str
)
def test_clip(dtype):
    def clips(x, high):
        return (
            np.clip(x, 1, high),
            x.clip(-300, 300),
            x.clip(max=2),
            np.clip(x, 0.5, None),
            x.clip(),
        )

    x = values(dtype)
    check(clips, x, x[::-1], zero_signs=False)


def test_where_with_an_int_that_does_not_fit():
    check_copies(lambda n: np.where(n, n, 300), sample(9, np.int8))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i8"])
def test_storing_a_number_that_does_not_fit(dtype):
    def store(x, value):
        x[0] = 1
        x[1:] = value

    for value in (300.0, -1.0, -0.5, np.nan, np.int64(-200), np.uint64(2**63), np.int64(-128)):
        check_copies(store, np.zeros(3, dtype), value)


def test_the_conjugate_of_a_real_array_is_that_array():
    def function(x):
        x.conj()[0] = 9
        np.conj(x)[1] = 9
        return np.squeeze(x[0]), x[0].T

    check_copies(function, sample(3))


def test_python_s_roots_and_reciprocals():
    for number in (2.5, 3.7, np.inf):
        check(lambda s: (s**0.5, s**-1, s**2), number)


def test_a_python_float_from_an_array():
    def function(x):
        total = float(x.sum())
        return total, x * (1 / total), -(x[:1].item() ** 2) + 1

    check(function, sample(9, np.float32))
    check_copies(function, np.zeros(3, np.float32))
    check(lambda s: math.sqrt(s) + float(s), np.float32(2.5))
    check(lambda x: math.ulp(x[0]), sample(3))


def test_ufunc_keywords():
    def function(x, n, out):
        np.add(x, n, out)
        np.multiply(x, 2, out=out, where=n > 0)
        np.divide(x, 3, out=n, casting="unsafe")
        quotient, _ = np.divmod(x, 2, out=(None, out))
        return quotient, np.add(n, n, dtype=np.float32), np.add(x[0], 1, out=...)

    check_copies(function, sample(37), sample(37, np.int16), np.zeros(37, np.float32))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + x[:-1],
        lambda x: np.add(x, 1, out=x[:1]),
        lambda x: np.add(x, 1, out=x.astype(int)),
        lambda x: np.add(x, 1, out=[0]),
        lambda x: x << 1,
        lambda x: x + None,
        lambda x: x + "one",
        lambda x: x.astype(int, casting="safe"),
        lambda x: x.no_such_attribute,
        lambda x: {x: 1},
        lambda x: x[7],
        lambda x: x.reshape(2, 2),
    ],
)
def test_numpy_s_errors(function):
    check_copies(function, sample(5), raises=(TypeError, ValueError, IndexError, AttributeError))


def test_python_scalars_stay_weak_and_keep_python_s_errors():
    def function(x, a, b):
        return x * (a / b), a // b, a % b, -a * 2 + True, abs(b) ** 2, np.sqrt(a)

    compiled = check(function, normal(9, np.float32), 7.5, -2.0)
    with pytest.raises(ZeroDivisionError):
        compiled(normal(9, np.float32), 7.5, 0.0)
    check(lambda a: a**0.5, -4.0)
    check_copies(lambda a: a**a, 1e5)


def test_numpy_scalars_and_zero_dimensional_arrays():
    def function(x, scalar, cell):
        total = scalar
        total += 1
        return x * scalar, cell * 2, total, cell[()], cell[...], cell.astype(int), np.float32(cell)

    check(function, normal(9, np.float32), np.float64(0.1), np.array(3.5))
