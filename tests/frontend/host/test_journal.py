"""A restart replays each callback's result and writes as they were, with few copies."""

import collections
import contextvars
import types

import numpy as np
import pytest
from comparing import assert_same, compile_for_device, normal
from effects import agree
from scipy import sparse

import tenfold
from tenfold.frontend.capture.host import journal, runs

CONTEXT, KEPT = contextvars.Context(), collections.deque(maxlen=1)


def surprise(value):
    """A call whose result is complex or real, so that a change of sign restarts."""
    return np.emath.sqrt(value * np.ones(2)).sum()


def double(a):
    a *= 2


def between(x, sign):
    y = x + 1
    tenfold.callback(double, y)
    first = y.sum()
    tenfold.callback(double, y)
    return first, y.sum(), surprise(sign)


def in_a_row(x, sign):
    y = x + 1
    tenfold.callback(double, y)
    tenfold.callback(double, y[1:])
    return y * 1, surprise(sign)


def written_afterwards(x, sign):
    y = x + 1
    tenfold.callback(double, y)
    y += 1
    return y, surprise(sign)


def an_argument(x, sign):
    tenfold.callback(double, x)
    tenfold.callback(double, x)
    return x.sum(), surprise(sign)


def an_argument_that_is_read_first(x, sign):
    first = x.sum()
    tenfold.callback(double, x)
    return first, x.sum(), surprise(sign)


def an_argument_that_python_reads_first(x, sign):
    first = np.unwrap(x)
    tenfold.callback(double, x)
    return first, surprise(sign)


def an_argument_that_is_written_between_restarts(x, sign):
    tenfold.callback(double, x)
    x[0] += abs(surprise(sign))
    return surprise(x[0] * 0 - sign), x.sum()


def then_an_unknown_writer(x, sign):
    y = x + 1
    tenfold.callback(double, y)
    tenfold.callback(double, x)
    np.negative.at(y, [0])
    np.putmask(x, x < 99, np.unwrap(x) * 3)
    return y, surprise(sign)


def given_back(x, sign):
    y = x + 1
    first = tenfold.callback(lambda a: a, y, returns=y).sum()
    tenfold.callback(double, y)
    return first, surprise(sign)


def given_back_by_a_library(x, sign):
    y = x + 1
    same = CONTEXT.run(lambda a: a, y)
    same += 1
    return y.sum(), surprise(sign)


def a_view_by_surprise(x, sign):
    first = x.sum()
    view = CONTEXT.run(lambda a, s: double(a) or (a[::-1] if s < 0 else None), x, sign)
    return first if view is None else view.sum()


def a_number_by_surprise(x, sign):
    value = CONTEXT.run(lambda a, s: a * 2 if s > 0 else 5.0, x, sign)
    return x * 0 if value is None else x + value


def kept_and_written_later(x, sign):
    tenfold.callback(lambda a: KEPT.append(a), x)
    first = x.sum()
    tenfold.callback(lambda: double(KEPT[-1]))
    return first, x.sum(), surprise(sign)


def in_a_loop(x, sign):
    total = 0.0
    for i in range(20):
        tenfold.callback(lambda a, n: double(a) if n % 7 == 3 else None, x, i)
        total += x[i % 5]
    return total, surprise(sign)


@pytest.mark.parametrize(
    "function",
    [
        *(between, in_a_row, written_afterwards, in_a_loop),
        *(an_argument, an_argument_that_is_read_first, an_argument_that_python_reads_first),
        *(an_argument_that_is_written_between_restarts, then_an_unknown_writer, given_back),
        *(
            given_back_by_a_library,
            a_view_by_surprise,
            a_number_by_surprise,
        ),
    ],
)
def test_writes_are_replayed(function):
    def program(jit):
        f, x = jit(function), normal(5)
        return [f(x, sign) for sign in (1.0, 1.0, -1.0, 1.0)], x

    agree(program)


def test_an_argument_that_a_callback_keeps():
    f, x, y = tenfold.compile(kept_and_written_later), np.ones(2), np.ones(2)
    for sign in (1.0, 1.0, -1.0):
        assert f(x, sign) == kept_and_written_later(y, sign)


def test_an_argument_that_a_library_writes_through_an_object():
    def program(jit):
        def f(x, matrix, sign):
            tenfold.callback(double, x)
            matrix *= 3
            return surprise(sign)

        f, matrix = jit(f), sparse.csr_array(np.eye(2))
        return [(f(matrix.data, matrix, sign), matrix.toarray()) for sign in (1.0, 1.0, -1.0)]

    assert_same(program(tenfold.compile), program(lambda f: f))


def after(sign, state, tick):
    tenfold.callback(tick, state)
    return surprise(sign), state["w"].sum()


def in_a_branch(sign, state, tick):
    tenfold.callback(tick, state)
    return abs(surprise(state["w"][0] * sign)) if np.sum(sign) < 0 else 0.0


def later_in_a_loop(sign, state, tick):
    for i in range(20):
        tenfold.callback(tick, state)
        state["w"][i % 2] -= 1
    return surprise(sign)


def before(sign, state, tick):
    old = state["w"].copy()
    tenfold.callback(tick, state)
    return state["w"] - old, surprise(sign)


@pytest.mark.parametrize("function", [after, in_a_branch, later_in_a_loop, before])
@pytest.mark.parametrize("by_name", [False, True])
def test_an_outside_array_that_a_callback_writes(function, by_name):
    def program(jit):
        f, state = jit(function), {"w": (w := np.full(2, 3.0))}
        tick = (lambda _: double(w)) if by_name else (lambda given: double(given["w"]))
        return [f(np.array(sign), state, tick) for sign in (1.0, 1.0, -1.0, 1.0)], w

    agree(program)


def test_an_operand_that_is_an_object_until_a_restart():
    def program(jit):
        def f(x, rng):
            total = rng.integers(9)
            made = CONTEXT.run(lambda a: (a + 1, 2.0), x)
            tenfold.callback(lambda pair: double(pair[0]), made)
            return made[0] * total, surprise(1.0)

        f, rng = jit(f), np.random.default_rng(0)
        return f(normal(3), rng), f(normal(3), rng)

    agree(program)


def test_an_attribute_that_a_callback_has_made_under_another_name():
    def program(jit):
        def f(state):
            count = len(vars(state))
            tenfold.callback(lambda: setattr(state, "seen", 3.0))
            return count, surprise(1.0) > 0 and state.seen

        return jit(f)(types.SimpleNamespace())

    agree(program)


@pytest.mark.parametrize("wrap", [lambda a: a, lambda a: (a, 1.0), lambda a: {"k": [a[::-1]]}])
def test_a_callback_that_fills_its_result_again(wrap):
    def program(jit):
        reading = [np.zeros(3)]

        def read():
            reading[0] += 1
            return wrap(reading[0])

        def f(x, sign):
            sums = []
            for _ in range(2):
                value = tenfold.callback(read, returns=wrap(x))
                sums.append(np.sum(value["k"][0] if type(value) is dict else value[0]))
            return sums, surprise(sign)

        f = jit(f)
        return [f(np.ones(3), sign) for sign in (1.0, -1.0)]

    agree(program)


@pytest.mark.parametrize("trips", [1, 50])
def test_a_first_call_may_show_python_more_than_the_journal_holds(monkeypatch, trips):
    def f(x):
        for _ in range(trips):
            x += 1
            tenfold.callback(lambda a: None, x)
        return surprise(x[0])

    f, x = compile_for_device(f), np.zeros(1000)
    monkeypatch.setattr(journal, "ENTRY_BYTES", 0)
    monkeypatch.setattr(journal, "MAX_JOURNAL_BYTES", 4000)
    assert f(x) == pytest.approx(2 * np.sqrt(trips)) and x[0] == trips


def test_operands_that_the_program_leaves_alone_are_not_copied(monkeypatch):
    @tenfold.compile
    def f(x):
        y = x + 2
        tenfold.callback(double, y)
        tenfold.callback(double, y)
        return surprise(y.sum())

    f(np.ones(4))
    copied = []
    for module in (journal, runs):
        monkeypatch.setattr(module, "state_of", copied.append)
    assert f(np.ones(4)) == pytest.approx(2 * np.sqrt(48)) and not copied


def test_a_native_object_whose_fields_are_new_numbers_each_time():
    class Unreadable(UnicodeDecodeError):
        pass

    def program(jit):
        holder, seen = types.SimpleNamespace(error=Unreadable("ascii", b"", 1000, 2000, "")), []
        jit(lambda x: CONTEXT.run(seen.append, holder))(np.ones(2))
        return len(seen)

    agree(program)
