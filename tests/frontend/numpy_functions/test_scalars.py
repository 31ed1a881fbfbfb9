"""Python's own numbers as run-time values. Plain Python is the oracle, errors included."""

import cmath
import decimal
import enum
import fractions
import functools
import itertools
import math
import operator
import random
import types

import numpy as np
import pytest
from comparing import assert_same, check, compile_for_device, normal, sample

import tenfold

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


def is_error(result):
    return isinstance(result, type) and issubclass(result, Exception)


def in_64_bits(value):
    parts = value if isinstance(value, tuple) else (value,)
    return OverflowError if any(type(n) is int and not MIN <= n <= MAX for n in parts) else value


def agree(function, *samples, oracle=None, ulps=0, raises=False):
    """One trace, whose operands come out of arrays, gives Python's answer for each combination."""
    compiled = compile_for_device(lambda *arrays: function(*(array.item() for array in arrays)))
    has_answered = False
    for numbers in itertools.product(*samples):
        want = in_64_bits(outcome(oracle or function, *numbers))
        has_answered |= not is_error(want)
        got = outcome(compiled, *map(np.array, numbers))
        try:
            assert_same(got, want, ulps=ulps)
        except AssertionError as error:
            raise AssertionError(f"{numbers} gave {got!r}, not {want!r}") from error
    assert has_answered != raises, "say `raises` where every call does, and only there"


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
    agree(operator.truediv, INTS, INTS)
    for constant in (3, -7, 4, 2**53 + 1, MIN):
        agree(lambda n, constant=constant: (n / constant, constant / n), INTS)


def pairs_to_divide(count):
    """Edge pairs, random ones of every length, and those at or beside a tie between two floats."""
    rng = random.Random(0)
    pairs = list(itertools.product(INTS, INTS))
    for _ in range(count):
        a, b = (rng.choice((1, -1)) * rng.getrandbits(rng.randint(1, 63)) for _ in range(2))
        tie = 2**53 + 2 * rng.getrandbits(52) + 1
        small, odd, bits = rng.randint(1, 511), abs(b) | 1, rng.randint(0, 53)
        pairs += [(a, b), *((tie * small + off, small << bits) for off in (-1, 0, 1))]
        # Here a / odd is 1 / (odd * 2**54) from a tie, which is as near as it can be.
        pairs += [(sign * pow(2**54, -1, odd) % odd, odd) for sign in (1, -1)]
    return [(a, b) for a, b in pairs if b]


def test_a_quotient_of_ints_in_a_loop_is_correctly_rounded():
    @compile_for_device
    def quotients(pairs):
        out = np.empty(len(pairs))
        for i in range(len(pairs)):
            out[i] = int(pairs[i, 0]) / int(pairs[i, 1])
        return out

    pairs = pairs_to_divide(20_000)
    want = np.array([a / b for a, b in pairs])
    assert_same(quotients(np.array(pairs)).view(np.int64), want.view(np.int64))
    with pytest.raises(ZeroDivisionError):
        quotients(np.array([*pairs[1:], (1, 0)]))


def test_a_quotient_of_changing_arguments_is_correctly_rounded():
    divide = compile_for_device(lambda a, b: a / b)
    for a, b in pairs_to_divide(50):
        assert divide(a, b).hex() == (a / b).hex()


def test_ints_that_floats_can_hold_are_divided_as_floats():
    def ramp(x, n):
        for i in range(len(x)):
            x[i] = i / len(x) + n.item() / 4

    assert "rint" not in tenfold.compile(ramp).lower(np.zeros(1000), np.array(5)).ir()


@pytest.mark.parametrize(
    "function",
    [
        *(operator.neg, abs, lambda n: n + 1, lambda n: 1 - n, lambda n: n - 1, lambda n: n * -1),
        *(lambda n: 3 * n, lambda n: n * -(2**31), lambda n: n**2, lambda n: n**21),
        *(lambda n: n**-2, lambda n: n << 1, lambda n: n // -1, lambda n: n / 2**64),
        lambda n: (n // 8, n % 8, n // 7, n % -7, n**0, n * 0, n >> 70),
        lambda n: (n % 2**31 * 1103515245 + 12345) % 2**31,
        *(lambda n: n % 2**64, lambda n: n & (2**64 - 1)),
    ],
)
def test_an_int_with_a_constant(function):
    agree(function, INTS)


@pytest.mark.parametrize("function", [lambda n: n // 0, lambda n: n << 1.0])
def test_an_int_with_a_constant_that_always_raises(function):
    agree(function, INTS, raises=True)


@pytest.mark.parametrize("base", [2, -1, -2, 10])
def test_a_constant_to_a_run_time_power(base):
    agree(lambda n: base**n, [-1, 0, 1, 18, 19, 62, 63, 64, MAX], oracle=lambda n: power(base, n))


def test_bools():
    agree(lambda a, b: (a & b, a | True, a ^ b, a + b, a * 2.5, -a, a < b, a == 1), BOOLS, BOOLS)


@pytest.mark.parametrize("function", [operator.sub, operator.truediv, divmod])
def test_two_floats(function):
    agree(function, FLOATS, FLOATS)


@pytest.mark.parametrize("base", [-np.inf, -0.0, 4.0])
def test_the_root_of_a_numpy_scalar_is_that_of_pow(base):
    def function(x):
        return x[0] ** 0.5, x[0] ** x[1], np.power(x[0], 0.5), x**0.5

    check(function, np.array([base, 0.5]))
    check(lambda x: np.power(x[:1], x[1:]), np.array([base, 0.5]))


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
    agree(operator.lt, numbers, numbers, raises=True)


@pytest.mark.parametrize("dtype", [np.int8, np.uint64, np.float32, bool])
def test_an_int_is_weak(dtype):
    x, numbers = np.array([0, 1, 100], dtype), [0, -1, 100, 128, -129, 2**40]
    agree(lambda n: x + n, numbers)
    agree(lambda n: (x < n, np.equal(n, x), np.less(n, 3), x / (n | 1), x * (n > 0)), numbers)
    agree(lambda n: np.where(x > 0, x, n), numbers)
    agree(lambda n: np.clip(x, -n, n), [0, 50, 1000])


def stored(n):
    a = np.zeros(2, np.int8)
    a[0] = n
    return a


@pytest.mark.parametrize(
    "function",
    [
        stored,
        np.uint8,
        lambda n: np.array([n, 1], np.int8),
        lambda n: np.full(3, n, np.uint8),
        lambda n: (np.float32(n), np.array([n, n > 0]), np.sqrt(n), np.full(3, n), np.isscalar(n)),
    ],
)
def test_an_int_becomes_an_array_if_it_fits(function):
    with np.errstate(invalid="ignore"):
        agree(function, [0, -1, 127, 128, 256])


@pytest.mark.parametrize("function", [int, round, math.floor, math.ceil, math.trunc])
def test_a_float_becomes_an_int(function):
    agree(function, [*FLOATS, 1.5, -2.5])


def test_conversions():
    def convert(n):
        return bool(n), float(n), complex(n), complex(n, 2), type(n), bool(n) is True, n.real

    for numbers in (INTS, FLOATS, BOOLS):
        agree(convert, numbers)
    agree(lambda x, n: (x.is_integer(), n.bit_count(), pow(n, 13, 1009)), FLOATS, [0, -5, MIN])


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float16, np.float32])
def test_elements_become_python_numbers(dtype):
    def convert(x):
        first = x[0, 1]
        items = x.item(2), x.item(1, 1), x[:1, :1].item()
        return items, int(first), float(first), bool(first), math.sqrt(first), math.ceil(first)

    check(convert, np.array([[0, 3], [1, 100]], dtype))


def test_a_large_unsigned_element_overflows():
    with pytest.raises(OverflowError, match="test_scalars"):
        compile_for_device(lambda x: int(x[0]))(np.array([2**63], np.uint64))


def test_rounding_to_digits_is_exact():
    ties = [0.125, 2.675, 1.005, 0.285, 1.115, -0.005, 250.0, 350.0, 250.00000000000003, 5e15 + 50]
    numbers = [*FLOATS, *ties, *(normal(30) * 10.0 ** np.arange(-10, 20)).tolist()]
    agree(lambda x: [round(x, digits) for digits in (0, 2, 15, 22, -2, -22)], numbers)
    agree(lambda n: (round(n), round(n, 1), round(n, -1)), [*INTS, 15, 25, -15, -25])


def test_min_and_max_keep_the_first_of_ties_and_nan():
    numbers = [0.0, -0.0, 1.0, math.nan]
    agree(lambda a, b, c: (min(a, b, c), max([a, b, c]), max(a, 0.5)), numbers, numbers, numbers)
    agree(
        lambda a, b: (min(a, b), max(n for n in (a, b, 3)), max(a, b, key=abs)), INTS[:9], INTS[:9]
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (max(int(x[0]), 0.5), min(x[0], 0), min(x[0], 1000) * 100),
        lambda x: (max(x[0], int(x[1]) * 100), max(range(2), key=lambda n: x[n])),
        lambda x: (max(x.astype("f4")[0], 0.5), max(x.astype("f4")[0], 1e300)),
    ],
)
def test_min_and_max_keep_the_type_of_what_they_choose(function):
    x = np.array([3, 5], np.int8)
    with np.errstate(over="ignore"):
        assert_same(compile_for_device(function)(x), function(x))


@pytest.mark.parametrize("length", [3, 1000])
def test_built_in_reductions(length):
    def reduced(x):
        return sum(x), sum(x, 0.5), min(x), max(x, default=0), any(x), all(x), 7 in x, 77 not in x

    for dtype in (bool, np.int8):
        check(reduced, sample(length, dtype))
    for place in (0, 1):
        x = sample(length)
        x[place] = np.nan
        check(lambda x: (min(x), max(x)), x)
    check(lambda x: (sum(x), sum(x[x > 0])), sample((length, 2)))


def test_a_built_in_reduction_is_not_unrolled():
    lowered = tenfold.compile(lambda x: sum(x) + max(x) + any(x)).lower(np.ones(10**5))
    assert len(lowered.ir("tensor").splitlines()) < 60


def test_any_all_and_in():
    def asked(a, b):
        found = any([a > 0, b > 0]), all(n for n in (a, b, 1)), any([a, True]), sum([a, b])
        ranges = range(3), range(9, -9, -3), range(0)
        return found, a in (1, 2, "a"), a not in {0, 7}, 2 in [a, b], [a in r for r in ranges]

    agree(asked, [0, 1, 2, -3, 7], [0, 2])
    agree(asked, [0.0, 2.0, 2.5, math.inf, math.nan], [1.0])


REAL_FUNCTIONS = "sqrt exp exp2 expm1 log log2 log10 log1p cbrt fabs radians degrees erf erfc modf"
REAL_FUNCTIONS += " sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh frexp"


@pytest.mark.parametrize("name", [*REAL_FUNCTIONS.split(), "isnan", "isinf", "isfinite"])
def test_math_of_one_float(name):
    agree(getattr(math, name), [*FLOATS, 1.0, 709.0, 711.0], ulps=3)


@pytest.mark.parametrize(
    "name", ["atan2", "copysign", "fmod", "hypot", "isclose", "log", "nextafter", "pow"]
)
def test_math_of_two_floats(name):
    agree(getattr(math, name), [*FLOATS, 1.0], [*FLOATS, 1.0], ulps=3)


def test_math_of_ints():
    agree(math.gcd, INTS, INTS)
    agree(math.lcm, INTS, INTS)
    agree(math.isqrt, [*INTS, 3037000499**2, 3037000499**2 - 1, (2**26 + 1) ** 2 - 1])
    agree(lambda n: int(math.log(n, 2)), [2**bits for bits in range(63)])
    agree(math.ldexp, FLOATS, INTS)
    agree(lambda n: (math.log2(n), math.log10(n), math.floor(n)), [1, 1024, 1000, 10**15], ulps=1)


def test_math_with_several_operands_and_keywords():
    def measured(a, b):
        lengths = math.hypot(a, b, 1), math.dist((a, 1), (2, b)), math.prod([a, b])
        return lengths, math.isclose(a, b, abs_tol=0.5), math.isclose(a, 3, rel_tol=b)

    agree(measured, [0.25, 2.9], [0.5, -1.0], ulps=2)
    agree(lambda x: math.sqrt(x, x), [1.0], raises=True)


@pytest.mark.parametrize("name", ["sqrt", "exp", "log", "sin", "atanh", "phase", "polar", "isnan"])
def test_cmath(name):
    agree(getattr(cmath, name), [0j, 1 + 0j, -4 + 0j, 0.5 - 2j, 800 + 1j], ulps=4)


def test_cmath_of_reals():
    agree(lambda r, a: (cmath.rect(r, a), cmath.sqrt(r)), [2.0, -1.0], [0.0, 1.0], ulps=4)


def test_math_of_a_float_argument_costs_no_trace_and_keeps_its_errors():
    def scaled(x, rate):
        try:
            return x * math.sqrt(rate), np.zeros(int(math.exp(rate) / 100))
        except ValueError:
            return x

    compiled, x = compile_for_device(scaled), sample(3)
    for rate in (0.5, 1.5, -1.0, 2.5, 3.0):
        assert_same(compiled(x, rate), scaled(x, rate))
    assert compiled.cache_info().traces == 2


def test_math_of_a_float_argument_is_a_constant_where_it_must_be():
    traces_for(lambda x, t: np.array([math.cos(t), 1.0]).tolist(), [0.5, 1.5])


def traces_for(function, numbers, **tolerance):
    compiled, x = compile_for_device(function), sample((4, 6))
    has_answered = False
    for number in numbers:
        got, want = outcome(compiled, x, number), outcome(function, x, number)
        assert_same(got, want, **tolerance)
        has_answered |= not is_error(want)
    assert has_answered, "every call raised"
    return compiled.cache_info().traces


def test_an_int_that_keeps_changing_costs_no_more_traces():
    def step(x, t):
        rate = math.cos(t / 100) / (1 - 0.9**t)
        return x * rate + t * t % 7, t // 2, isinstance(t, int), type(t), t

    assert traces_for(step, [*range(1, 50), -3, 1, 2], ulps=8) == 3
    assert traces_for(lambda x, t: x + t if t % 2 else x - t, range(50)) == 4


def test_a_changing_int_is_found_among_other_signatures():
    compiled = compile_for_device(lambda x, options: x * options["n"])
    for n, size in itertools.product(range(40), (2, 3)):
        assert_same(compiled(np.ones(size), {"n": n}), np.full(size, float(n)))
    assert compiled.cache_info().traces == 6


def test_an_attribute_or_a_closure_may_keep_changing():
    state, offset = types.SimpleNamespace(count=0), 0
    compiled = compile_for_device(lambda x: x * state.count + offset)
    for offset in range(10):
        state.count += 2
        assert_same(compiled(np.ones(2)), np.full(2, state.count + offset, float))
    assert compiled.cache_info().traces == 3


def test_an_int_that_is_always_asked_for_is_traced_once_for_each_value():
    assert traces_for(lambda x, n: len(f"{n}"), [*range(40)] * 2) == 40


class Level(enum.IntEnum):
    A, B, C, D, E = range(5)


TABLE = dict(enumerate("abcde"))


@functools.cache
def squared(n):
    return n * n


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: (x.sum(axis=n % 2), x[:n], x[n % 4], x[[n % 4, 0]], np.roll(x, n), x**n),
        lambda x, n: (np.zeros((n, 2)), np.arange(n), np.r_[0:n], x.round(n), (x > 0) ** n),
        lambda x, n: ([x] * n, "ab" * n, "abcde"[n], TABLE[n], {n: 1}[n], n in TABLE, range(n)),
        lambda x, n: (f"{n:03d}", "%d" % n, Level(n), n * Level.C, n.bit_length(), squared(n)),  # noqa: UP031
        lambda x, n: (fractions.Fraction(n, 3) * n, decimal.Decimal(n) + n, math.factorial(n)),
        lambda x, n: (
            n**40,
            1 << 20 * n,
            n * 10**30,
            2**-n,
            pow(3, n, 7),
            max(n, 2),
            round(0.55, n),
        ),
        lambda x, n: (np.zeros(np.array([n, 1]).sum()), (np.arange(3) * n).tolist(), slice(n)),
        lambda x, n: tenfold.grad(lambda a, b: (a * b * n).sum(), argnums=n % 2)(x, x + 1),
        lambda x, n: (x.astype(np.int8) + 40 * n, 12 // (n - 3)),
    ],
)
def test_a_changing_int_still_works_as_a_plain_one(function):
    traces_for(function, range(5), ulps=2)


def test_a_changing_int_may_be_large_or_change_its_type():
    numbers = [0, 1, 2, 2**31, MAX, MIN, 2**64, -(10**30), True, 2.5, np.int8(3), 5]
    traces_for(lambda x, n: (x * n, n + 1, n * n), numbers)
