"""Loops that need Python values, and errors that only a run can reach."""

import collections
import math
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from comparing import assert_same, check_copies, compile_for_device, refusal, sample
from effects import agree

X = sample(12)


def appending(x):
    rows = []
    for i in range(7):
        rows.append(x * i)
    return np.stack(rows)


def indexing_a_list(x):
    for i in range(6):
        x = x + [1, 2, 3, 5, 8, 13][i]
    return x


def keys_made_of_the_counter(x):
    weights = {"w2": 3.0, "w5": 7.0}
    for i in range(8):
        x = x * weights.get(f"w{i}", 1.0)
    return x


def an_axis_from_a_loop(x):
    axis = 0
    for _ in range(5):
        x = x + 1
        axis = 1 - axis
    return x.reshape(3, 4).sum(axis)


def a_size_from_pure_python(x):
    size = 1
    while size < len(x):
        size *= 2
    return np.pad(x, (0, size - len(x)), "reflect")


def big_ints(x):
    factorial = 1
    for k in range(1, 30):
        factorial *= k
        x = x + 1 / factorial + 1 / math.factorial(k) + 10 ** (3 - k)
    return x


def a_factorial_by_hand(x):
    factorial = 1
    for k in range(1, 30):
        factorial *= k
        x = x + 1 / factorial
    return x


def catching_an_index_error(x):
    total = 0.0
    try:
        for i in range(20):
            total += x[i]
    except IndexError:
        total = -total
    return total


def an_iterator_in_the_body(x):
    steps = iter([3, 1, 4, 1, 5, 9, 2, 6])
    for _ in range(6):
        x = x + next(steps)
    return x, next(steps)


def an_iterator_used_again(x):
    pairs = enumerate(x)
    for i, _ in pairs:
        if i == 6:
            break
    return next(pairs)


def a_constant_table_filled_by_a_loop(x):
    shape = np.zeros(6, int)
    for i in range(6):
        shape[i] = i
    return x.reshape(shape[3], shape[4])


def swapped_lists(x):
    now, other = [x[0], x[1]], [0.0, 0.0]
    kept = now
    for i in range(6):
        other[0], other[1] = now[1], now[0] + x[i]
        now, other = other, now
    return kept


def which_array_it_is(x):
    y = x
    for _ in range(7):
        if y is x:
            y = y.copy()
        y += 1
    return y


def state_in_odd_places(x):
    def scale(v):
        scale.calls += 1
        return v * scale.calls

    scale.calls, queue = 0, collections.OrderedDict(a=2, b=3, c=5)
    for _ in range(7):
        x = scale(x)
    for _ in range(7):
        queue.move_to_end(next(iter(queue)))
        x = x + next(iter(queue.values()))
    return x


def catching_inside_the_loop(x):
    for i in range(10):
        try:
            x = x + 1 / (i - 5)
        except ZeroDivisionError:
            x = -x
    return x


def negative_powers(x):
    for k in range(7):
        x = x + 2 ** (3 - k)
    return x


def fibonacci(x):
    a, b = 0, 1
    for i in range(100):
        x[i % 12] = a
        a, b = b, a + b


def more_axes_each_time(x):
    for _ in range(6):
        x = x[None]
    return x


@pytest.mark.parametrize(
    "function",
    [
        *(appending, indexing_a_list, keys_made_of_the_counter, an_axis_from_a_loop),
        *(a_size_from_pure_python, big_ints, a_factorial_by_hand, catching_an_index_error),
        *(an_iterator_in_the_body, an_iterator_used_again, a_constant_table_filled_by_a_loop),
        *(swapped_lists, more_axes_each_time, which_array_it_is, state_in_odd_places),
        *(catching_inside_the_loop, fibonacci, negative_powers),
    ],
)
def test_unrolled(function):
    check_copies(function, X)


def test_only_the_loop_that_needs_it_is_unrolled():
    def history(x):
        sums = []
        for _ in range(6):
            for i in range(1, len(x)):
                x[i] += x[i - 1] % 3
            sums.append(x.sum())
        return sums

    assert check_copies(history, X).lower(X).ir().count("scf.for") == 6


def test_past_the_limit_the_error_says_why():
    def alternating(x):
        for i in range(10**7):
            x = [np.sin, np.cos][i % 2](x)

    message = refusal(alternating, X)
    assert "as an index of a list" in message
    assert "more than 50,000 operations" in message


@pytest.mark.parametrize("length", [60_000, 10**5])
def test_a_long_list_is_refused_early(length, monkeypatch):
    def over_a_list(x):
        for step in [np.sin] * length:
            x = step(x)

    monkeypatch.setattr("tenfold.frontend.tracer.trace.MAX_STEPS", 2000)
    assert "50,000 operations. A loop is unrolled if it runs over" in refusal(over_a_list, X)


def test_trips_that_shrink_are_not_refused_early(monkeypatch):
    def triangle(x):
        for steps in [[np.negative] * n for n in range(32, 0, -1)]:
            for step in steps:
                x = step(x)
        return x

    monkeypatch.setattr("tenfold.frontend.capture.control_flow.loops.MAX_OPERATIONS", 560)
    monkeypatch.setattr("tenfold.frontend.capture.control_flow.loops._EVEN_TRIPS", 4)
    check_copies(triangle, X)


def a_long_history(x):
    sums = []
    for _ in range(20_000):
        x = x[::-1] + 1
        sums.append((x.sum(), "step"))
    return len(sums), sums[-3:]


def positives(x):
    found = []
    for value in x:
        if value > 0:
            found.append((value, "positive"))
    return found


@pytest.mark.parametrize("function", [a_long_history, positives])
def test_a_list_of_objects_grows_in_a_compiled_loop(function):
    (f,) = agree(lambda jit: list(map(jit(function), (X, -X, X + 3))))
    assert f.cache_info().hits == 2 and "scf.for" in f.lower(X).ir()


def test_the_attributes_of_two_types_cannot_be_set():
    def mixed(x):
        y = x.astype(np.float32) if x[0] > 0 else x
        y.shape = (3, 4)
        return y.dtype

    assert "float32[12] or float64[12]" in refusal(mixed, X)


def halvings(value):
    return 0 if value < 1 else 1 + halvings(value / 2)


def test_a_recursion_on_data_is_refused():
    assert "recursion" in refusal(lambda x: halvings(x[0]), X)


def test_a_function_with_no_source_is_unrolled():
    text = "def f(x):\n for i in range(9):\n  x = x + i\n return x"
    exec(text, scope := {})
    assert "scf" not in check_copies(scope["f"], X).lower(X).ir()
    exec("def g(x):\n return x if x[0] else -x", scope)
    assert "source" in refusal(scope["g"], X)


def test_a_print_leaves_its_loop_compiled():
    def chatty(x):
        print("start")
        total = 0
        for i in range(9):
            print(f"step {i}")
            total += x[i]
        return total

    (f,) = agree(lambda jit: list(map(jit(chatty), (X, -X))))
    assert "scf.for" in f.lower(X).ir()


class Diverged(ArithmeticError):
    def __init__(self, step, note):
        super().__init__(note)
        self.note = note


def guarded(x, limit):
    for i in range(len(x)):
        x[i] += 100
        assert x[i] != limit, f"element {i} is at the limit"
        if x[i] == -limit:
            raise Diverged(i, "too low")
    return x[int(limit)]


def test_errors_fire_only_when_reached():
    compiled, line = compile_for_device(guarded), guarded.__code__.co_firstlineno
    assert compiled(x := np.arange(8.0), 2.0) == 102
    with pytest.raises(
        AssertionError, match=rf"element 3 is at .*\n.*test_unrolling.py:{line + 3}"
    ):
        compiled(x := np.arange(8.0), 103.0)
    assert x.tolist() == [100, 101, 102, 103, 4, 5, 6, 7]
    with pytest.raises(Diverged, match="too low") as caught:
        compiled(np.arange(8.0), -105.0)
    assert caught.value.note == "too low"
    assert f"test_unrolling.py:{line + 5}" in caught.value.__notes__[0]


def test_a_bad_index_in_a_loop_keeps_the_earlier_writes():
    def shift(x):
        for i in range(len(x)):
            x[i] = x[i + 1]

    check_copies(shift, X)
    with pytest.raises(IndexError, match=r"index 12 .* size 12 .*in shift"):
        compile_for_device(shift)(X.copy())


def test_an_error_in_a_branch_that_is_not_taken():
    def rarely_wrong(x):
        return x + x[:5] if x[0] > 0 else x

    check_copies(rarely_wrong, abs(X) + 1)
    check_copies(rarely_wrong, -abs(X))


@pytest.mark.parametrize(
    "loop",
    ["for i in range(10**15): x[0] = x[0] * 0.5 + i", "while x[0] < 1: x = np.sin(x) / 2"],
)
def test_ctrl_c_stops_a_loop(loop, tmp_path):
    program = f"""
        import os, signal, threading, numpy as np, tenfold
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        @tenfold.compile
        def spin(x):
            if x[1] > 0: return
            {loop}
        spin(np.ones(100_000))
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        spin(np.zeros(100_000))
    """
    (script := tmp_path / "spin.py").write_text(textwrap.dedent(program))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert done.returncode == -signal.SIGINT
    assert "KeyboardInterrupt" in done.stderr


class Layer:
    def __init__(self, weight, following):
        self.weight, self.following = weight, following


def through_objects(x, layer):
    while layer is not None:
        x, layer = x * layer.weight, layer.following
    return x


def through_counted_objects(x, layer):
    for _ in range(20):
        x, layer = x * layer.weight, layer.following
    return x


def through_tuples(x, layer):
    while layer is not None:
        weight, layer = layer
        x = x * weight
    return x


def through_lists(x, layer):
    while isinstance(layer, list):
        x, layer = x + 1, layer[0]
    return x


@pytest.mark.parametrize(
    ("function", "link"),
    [
        (through_objects, Layer),
        (through_counted_objects, Layer),
        (through_tuples, lambda *both: both),
        (through_lists, lambda _, rest: [rest]),
    ],
)
def test_a_loop_along_a_chain_of_python_objects(function, link):
    chain = None
    for number in range(20):
        chain = link(np.full(12, 1 + number / 64), chain)
    assert_same(compile_for_device(function)(X, chain), function(X, chain))
