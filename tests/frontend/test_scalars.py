"""Python's own numbers as run-time values. Plain Python is the oracle, errors included."""

import itertools
import math
import operator

import numpy as np
import pytest
from comparing import assert_same, compile_for_device

MIN, MAX = -(2**63), 2**63 - 1
INTS = [0, 1, -1, 2, -3, 7, 63, 64, 2**31, 3037000500, -(2**32), 2**53 + 1, MAX - 1, MAX, MIN]
FLOATS = [0.0, -0.0, 0.5, -1.0, 2.5, -7.5, 3.0, 5e-324, 1e300, 2.0**53, 2.0**63, -(2.0**63)]
FLOATS += [math.inf, -math.inf, math.nan]
BOOLS = [False, True]
COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (ArithmeticError, ValueError, TypeError) as error:
        return type(error)


def in_64_bits(value):
    parts = value if isinstance(value, tuple) else (value,)
    return OverflowError if any(type(n) is int and not MIN <= n <= MAX for n in parts) else value


def agree(function, *samples, oracle=None, ulps=0):
    """One trace, whose operands come out of arrays, gives Python's answer for each combination."""
    compiled = compile_for_device(lambda *arrays: function(*(array.item() for array in arrays)))
    for numbers in itertools.product(*samples):
        want = in_64_bits(outcome(oracle or function, *numbers))
        got = outcome(compiled, *map(np.array, numbers))
        try:
            assert_same(got, want, ulps=ulps)
        except AssertionError as error:
            raise AssertionError(f"{numbers} gave {got!r}, not {want!r}") from error


def power(a, b):
    if type(a) is int and type(b) is int and (b < 0 or (abs(a) > 1 and b > 64)):
        raise ValueError if b < 0 else OverflowError
    if type(a) is float and -math.inf < a < 0 and math.isfinite(b) and b != int(b):
        raise ValueError
    return a**b


def shift(a, b):
    return a << min(b, 64)


@pytest.mark.parametrize(
    "function",
    [
        *(operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, divmod),
        *(operator.rshift, lambda a, b: (a & b, a | b, a ^ b, ~a, +a)),
    ],
)
def test_two_ints(function):
    agree(function, INTS, INTS)


def test_powers_shifts_and_quotients_of_ints():
    agree(operator.pow, INTS, INTS, oracle=power)
    agree(operator.lshift, INTS, INTS, oracle=shift)
    exact = [n for n in INTS if float(n) == n]
    agree(operator.truediv, exact, exact)


@pytest.mark.parametrize(
    "function",
    [
        *(operator.neg, abs, lambda n: n + 1, lambda n: 1 - n, lambda n: n - 1, lambda n: n * -1),
        *(lambda n: 3 * n, lambda n: n * -(2**31), lambda n: n**2, lambda n: n**21),
        *(
            lambda n: n**-2,
            lambda n: n << 1,
            lambda n: n // -1,
            lambda n: n // 0,
            lambda n: n / 2**64,
        ),
        lambda n: (n // 8, n % 8, n // 7, n % -7, n**0, n * 0, n >> 70),
        lambda n: (n % 2**31 * 1103515245 + 12345) % 2**31,
        *(lambda n: n % 2**64, lambda n: n & (2**64 - 1), lambda n: n << 1.0),
    ],
)
def test_an_int_with_a_constant(function):
    agree(function, INTS)


@pytest.mark.parametrize("base", [2, -1, -2, 10])
def test_a_constant_to_a_run_time_power(base):
    agree(lambda n: base**n, [-1, 0, 1, 18, 19, 62, 63, 64, MAX], oracle=lambda n: power(base, n))


def test_bools():
    agree(lambda a, b: (a & b, a | True, a ^ b, a + b, a * 2.5, -a, a < b, a == 1), BOOLS, BOOLS)


@pytest.mark.parametrize("function", [operator.sub, operator.truediv, divmod])
def test_two_floats(function):
    agree(function, FLOATS, FLOATS)


def test_powers_of_floats():
    agree(operator.pow, FLOATS, FLOATS, oracle=power, ulps=2)
    for exponent in (2, 3, 0.5, -1, -1.5):
        agree(lambda x, n=exponent: x**n, FLOATS, oracle=lambda x, n=exponent: power(x, n), ulps=2)


def test_comparisons_are_exact():
    def compared(a, b):
        return [f(a, b) for f in COMPARISONS] + [f(b, a) for f in COMPARISONS]

    agree(compared, INTS, FLOATS)
    agree(compared, INTS, INTS)
    constants = (2.5, 2.0**53, 2.0**63, math.nan, math.inf, 2**53 + 1, 10**400, -(2**63))
    agree(lambda n: [compared(n, constant) for constant in constants], INTS)
    agree(lambda x: [compared(x, constant) for constant in constants[5:]], FLOATS)


def test_complex_numbers():
    numbers = [0j, 1 + 2j, -0.5 + 0.25j]
    agree(lambda z, w: (z * w + 1, z - 2.5, -z, abs(z), z == w, z.conjugate()), numbers, numbers)
    agree(lambda z, w: (z / w, z**2, z**w), numbers, numbers, ulps=4)
    agree(operator.lt, numbers, numbers)


@pytest.mark.parametrize("dtype", [np.int8, np.uint64, np.float32, bool])
def test_an_int_is_weak(dtype):
    x, numbers = np.array([0, 1, 100], dtype), [0, -1, 100, 128, -129, 2**40]
    agree(lambda n: x + n, numbers)
    agree(lambda n: (x < n, np.equal(n, x), np.less(n, 3), x / (n | 1), x * (n > 0)), numbers)
    agree(lambda n: np.where(x > 0, x, n), numbers)
    agree(lambda n: np.clip(x, -n, n), [0, 50, 1000])
