"""Loops and branches that are compiled as such, against Python."""

import dataclasses
import itertools
import math

import numpy as np
import pytest
from comparing import assert_same, check_copies, compile_for_device, normal, sample

import tenfold

X = sample(12)
MATRIX = sample((7, 7), seed=1)
CASES = {}


def case(*argument_lists):
    def register(function):
        CASES[function.__name__] = function, argument_lists
        return function

    return register


@case((X,), (-abs(X),))
def early_return(x):
    for i, value in enumerate(x):
        if value > 5:
            return i
    return -1


@case((X,), (-abs(X),))
def none_or_a_pair(x):
    for i in range(len(x)):
        for j in range(i):
            if x[i] + x[j] == 9:
                return i, j
    return None


@case((X,), (X * 100,))
def one_of_two_strings(x):
    steps = 0
    while abs(x).max() > 1:
        x = x / 2
        steps += 1
        if steps == 6:
            return "gave up", x
    return "converged", x


@case((X,), (abs(X),))
def break_continue_and_else(x):
    total = x[0]
    for value in x:
        if value == 0 or value > 7:
            continue
        if not value > -8 and total < 100:
            break
        total += value
    else:
        total = -total
    return total


@case((X, sample(9, seed=3)))
def zipped_and_reversed(x, y):
    out = np.zeros(20)
    for k, (a, b) in enumerate(zip(x, reversed(y), strict=False), 2):
        out[k] = a * b
    for i in reversed(range(1, 19, 3)):
        out[i] += out[i + 1]
    for i in range(17, 2, -2):
        out[i] -= i
    return out


@case((MATRIX,))
def grids(a):
    out = np.zeros_like(a)
    for i, j in np.ndindex(a.shape):
        out[j, i] = a[i, j] + i
    for i, j in itertools.product(range(1, 6), range(2, 7)):
        out[i, j] += out[i - 1, j]
    for (i, j), value in np.ndenumerate(a):
        out[i, j] -= value * j
    return out


@case((X,))
def counting_without_end(x):
    for n in itertools.count(3):
        if n * n > abs(x).sum():
            return n


@case((X.astype(np.float32),), (X.astype(np.uint8),), (MATRIX,))
def a_total_that_settles(x):
    total = 0
    for item in x:
        total = total + item
    return total


@case((X.astype(np.int32),))
def a_dtype_that_settles(x):
    for _ in range(6):
        x = x * 3 / 2
    return x


@case((X,))
def starting_from_none(x):
    best = previous = None
    for i, value in enumerate(x):
        if best is None or value < best:
            best = value
        if previous is not None:
            x[i] += previous
        previous = value
    return best


@case((X,), (-abs(X),))
def first_bound_under_a_condition(x):
    for i in range(len(x)):
        if x[i] > 0:
            last = x[:3] * i
    return last, i


@case((X, sample(12, seed=2), np.int64(7)), (X, X + 1, np.int64(0)))
def swapped_arguments(a, b, steps):
    for _ in range(steps):
        b[1:-1] = a[:-2] - a[2:]
        a, b = b, a
    return a


@case((X,))
def one_buffer_under_two_names(a):
    b = a.copy()
    for i in range(8):
        b[1:] = a[:-1] + 1
        if a[i] > 0:
            a = b
    return a, b


@case((X,))
def a_write_reaches_the_argument_only_at_first(x):
    for i in range(6):
        x[i] += 1
        x = x * 2
    return x


@case((MATRIX,))
def a_carried_row_stays_a_view(a):
    row = a[0]
    for i in range(1, len(a)):
        row += a[i]
        if a[i, 0] > 0:
            row = a[i]
    return row


@case((X,))
def a_shrinking_view(x):
    total = 0.0
    while len(x) > 1:
        total += x.sum() * x[0]
        x = x[1:]
    return total, x


@case((X,))
def assignments_in_order(x):
    i = j = 0
    for _ in range(9):
        i, x[i] = i + 1, x[i] + x[j]
        j = x[j] = (j + i) % 7
        x[i], x[j] = x[j], x[i]
    return i, j


@case((X,))
def a_read_before_a_later_write(x):
    table = np.arange(12.0)
    doubled, before = x * 2, x + 1
    for i in range(1, 12):
        x[i] = doubled[i - 1] + table[i - 1]
        doubled[i] += x[i]
        table[i] = -table[i - 1]
    return doubled, before, table


@case((X,), (-X,))
def a_branch_that_overwrites(x):
    y, z = np.ones(12), x * 2
    if x[0] > 0:
        y[:] = x
    else:
        z[...] = 0
    return y, z, (x if x[1] > 0 else -x)


@dataclasses.dataclass
class Body:
    position: np.ndarray
    steps: int = 0

    def move(self, by):
        self.position = self.position + by
        self.steps += 1


@case((MATRIX,))
def state_in_objects_and_closures(a):
    body, totals, seen = Body(a[0] * 1), {"sum": 0.0}, 0

    def note(row):
        nonlocal seen
        if row[0] > 0:
            seen += 1

    layers = [a[1], a[2]]
    for row in a:
        body.move(row)
        totals["sum"] += row[1]
        note(row)
        layers = [layer - row for layer in layers]
    return body, totals, seen, layers


@case((MATRIX,))
def generators_in_reductions(a):
    out = np.zeros(7)
    for i in range(7):
        out[i] = sum(a[i, k] * a[k, i] for k in range(i)) + max(v for v in a[i] if v < 9)
        out[i] += any(a[i, k] > 5 for k in range(i, 7))
    return out


@case((X,))
def a_walrus_in_the_test(x):
    i = 0
    while (value := x[i]) != 100 and i < 10:
        x[i + 1] += value
        i += 1
    return value


@case((np.int64(60),))
def a_run_time_step(n):
    is_prime = np.ones(61, bool)
    for i in range(2, n):
        for multiple in range(i * i, n, i):
            is_prime[multiple] = False
    return is_prime


@case((X + 1j * X[::-1],))
def complex_numbers(z):
    total, w = 0, z
    for k in range(len(z)):
        total += z[k] * 1j
        w = w + z[k]
    return total, w


@case((X,))
def scalar_functions(x):
    total = 0.0
    for value in x:
        total += math.floor(math.sqrt(abs(value))) + min(int(value), 3) + float(value > 0)
    return total


def collatz(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@case((np.arange(1, 30),))
def loops_in_a_helper(numbers):
    out = np.empty_like(numbers)
    for i in range(len(numbers)):
        out[i] = collatz(numbers[i])
    return out


@case((X,), (-abs(X),))
def a_list_with_a_run_time_break(x):
    for scale in [1.0, 2.0, 4.0, 8.0, 16.0]:
        x = x * scale
        if x.max() > 20:
            break
    return x, scale


BYTES = np.array([5, 3, 250, 1, 7, 2, 90, 201], np.uint8)


@case((BYTES,), (BYTES // 8,))
def python_ints_beside_bytes(a):
    out, previous, total = np.zeros((3, 8), np.int64), -1, 0
    for i, byte in enumerate(a):
        out[0, i] = previous * 100
        previous = byte
        out[1, i] = (byte if byte < 4 else 255) + 1
        out[2, i] = min(byte, 200) * 2
        total += byte if byte > 240 else 100
    return out, total, isinstance(total, int)


@case((X.astype(np.float32),), (-abs(X).astype(np.float32),))
def a_python_float_beside_float32(x):
    time, out = 0.1, np.zeros(12)
    for i in range(12):
        out[i] = time * 3
        time += x[i] if x[i] > 6 else 0.001
    return out, time


@case((np.array([9, 4, 2**62 + 1, 3, 8, 7]),))
def infinity_as_a_first_extreme(a):
    least, most = math.inf, -math.inf
    for value in a:
        least = min(least, value)
        if value > most:
            most = value
    return a[least], most


@case((X, np.int64(2**63 - 1), np.int64(1 - 2**63)), (X, np.int64(-5), np.int64(2**63 - 1)))
def ranges_between_sentinels(x, low, high):
    for i in range(low, high):
        x[0] += 1
        if i > 3:
            break


@case((X,), (-abs(X) - 1,))
def an_update_of_what_may_be_none(x):
    part = x[:3] if x[0] > 0 else None
    if part is not None:
        part += 1


@pytest.mark.parametrize("name", CASES)
def test_against_python(name):
    function, argument_lists = CASES[name]
    for arguments in argument_lists:
        check_copies(function, *arguments)
    assert "scf." in tenfold.compile(function).lower(*argument_lists[0]).ir()


def test_a_swapped_argument_that_is_returned_shares_its_memory():
    compiled, a, b = compile_for_device(swapped_arguments), X.copy(), X + 1
    assert np.shares_memory(compiled(a, b, np.int64(5)), b)
    assert np.shares_memory(compiled(a, b, np.int64(6)), a)
    assert compiled.cache_info().traces == 1


def test_swapped_buffers_need_no_temporary():
    fused = tenfold.compile(swapped_arguments).lower(X, X + 1, 50).ir("fused")
    assert "tenfold.alloc" not in fused


def test_the_ir_does_not_grow_with_the_trip_count():
    def smooth(x, steps):
        for _ in range(steps):
            x[1:] += x[:-1] / 8

    compiled = tenfold.compile(smooth)
    sizes = {compiled.lower(X, steps).ir("target").count("\n") for steps in (5, 10**9)}
    assert len(sizes) == 1


@pytest.mark.parametrize(
    ("start", "update"), [("0", "{0} + {1}"), ("None", "{1} if {0} is None else {0} + {1}")]
)
def test_the_ir_is_not_exponential_in_nesting(start, update, tmp_path):
    depth, lines = 8, ["def nest(x):"]
    for level in range(1, depth + 1):
        pad = " " * level
        lines += [f"{pad}t{level} = {start}", f"{pad}for i{level} in range(3 + {level} % 2 * 2):"]
    lines += [f"{' ' * (depth + 1)}t{depth + 1} = x[i{depth}]"]
    for level in range(depth, 0, -1):
        lines += [f"{' ' * (level + 1)}t{level} = {update.format(f't{level}', f't{level + 1}')}"]
    (source := tmp_path / "nest.py").write_text("\n".join([*lines, " return t1\n"]))
    exec(compile(source.read_text(), str(source), "exec"), scope := {})
    assert tenfold.compile(scope["nest"]).lower(X).ir().count("scf.for") <= 8 * depth


def test_an_int_that_keeps_changing_is_a_trip_count():
    def power(x, n):
        y = np.ones_like(x)
        for _ in range(n):
            y = y * x
        return y

    compiled = compile_for_device(power)
    for n in (5, 6, 7, 0, 1, -3, 9, 11):
        assert_same(compiled(X, n), power(X, n))
    assert compiled.cache_info().traces == 3


def test_sizes_share_machine_code():
    compiled = compile_for_device(early_return)
    for n in (9, 17, 40):
        assert compiled(normal(n) * 3) == early_return(normal(n) * 3)
    assert compiled.cache_info().compiles == 1


def scaled_if_positive(a, b):
    if a[0].real > 0:
        a = a * 2
    return a + 1


def one_or_other(a, b):
    chosen = b if a[0].real > 0 else a[::-1]
    return chosen * 2


def trading_places(a, b):
    for _ in range(7):
        a[1:] += b[:-1].real.astype(a.dtype.type)
        a, b = b, a
    while a[0].real ** 2 < 100:
        a = a * 2
    return a + b


@pytest.mark.parametrize("function", [scaled_if_positive, one_or_other, trading_places])
@pytest.mark.parametrize("dtypes", [(">f4", "f8"), (">i2", ">i2"), ("c8", ">c16")], ids=str)
def test_loops_and_branches_hand_on_byte_swapped_arrays(function, dtypes):
    for sign in (1, -1):
        check_copies(function, *((sign * np.arange(1, 9)).astype(dtype) for dtype in dtypes))


def test_an_array_that_is_read_only_on_some_ways():
    def swapping(a, trips):
        b = np.broadcast_to(a[0] * 2, a.shape)
        for _ in range(trips):
            a, b = b, a
        b[1:] = 7
        return a + b

    check_copies(lambda a: swapping(a, 9), sample(6))
    with pytest.raises(tenfold.TraceError, match="read-only or not"):
        compile_for_device(swapping)(sample(6), np.array(9))
