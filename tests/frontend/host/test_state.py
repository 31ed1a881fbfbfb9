"""Stores into attributes, items, globals and outside containers."""

import collections
import heapq
import threading
import types

import numpy as np
import pytest
from comparing import normal
from effects import agree, raised
from scipy import sparse, stats

import tenfold

X = normal(6)
COUNT = 0
LAST = None


class Adam:
    def __init__(self, parameters):
        self.parameters, self.t, self.scale = parameters, 0, 1.0
        self.m = [np.zeros_like(p) for p in parameters]
        self.v = {}

    def step(self, slopes):
        self.t += 1
        self.scale *= 0.99
        for i, slope in enumerate(slopes):
            self.m[i] = 0.9 * self.m[i] + 0.1 * slope
            self.v[i] = 0.99 * self.v.get(i, 0.0) + 0.01 * slope**2
            corrected = self.m[i] / (1 - 0.9**self.t)
            self.parameters[i] -= self.scale * corrected / (np.sqrt(self.v[i]) + 1e-8)


def test_an_optimiser_steps_with_no_trace_for_each_call():
    def program(jit):
        step, adam = jit(Adam.step), Adam([normal(3), normal((2, 2))])
        for seed in range(12):
            step(adam, [normal(3, seed=seed), normal((2, 2), seed=seed)])
        return vars(adam)

    (step,) = agree(program)
    assert step.cache_info().traces == 2


def a_filter(s, x):
    for v in x:
        s.level = 0.5 * s.level + v
        if s.level > s.peak:
            s.peak, s.where = s.level, x * v
    return s.peak


def made_in_a_loop(s, x):
    for i in range(6):
        if not hasattr(s, "total"):
            s.total = x
        s.total = s.total + x[i]


def nested_loops(s, x):
    for i in range(6):
        for j in range(i):
            s.level += x[i] * x[j]
        s.peak = max(s.peak, s.level)


def a_new_list(s, x):
    s.items = []
    for v in np.tile(x, 4):
        s.items.append(v * s.level)


def deleted(s, x):
    s.scratch = x * 2
    y = s.scratch + 1
    del s.scratch
    return y, hasattr(s, "scratch")


def through_its_dict(s, x):
    vars(s).update(level=x.sum())
    s.peak = s.level * 2
    return s.__dict__["peak"], sorted(vars(s))


def swapped(s, x):
    s.level, s.peak = s.peak + x[0], s.level


def a_text(s, x):
    s.status = f"{x.max():.3f} after {s.level}" if x[0] > 0 else "low"


def a_record(s, x):
    s.best = types.SimpleNamespace(value=x.min(), at=(int(x.argmin()), x))
    s.best.value -= 1
    s.best = vars(s.best)


@pytest.mark.parametrize(
    "function",
    [
        *(a_filter, made_in_a_loop, nested_loops, a_new_list, deleted),
        *(through_its_dict, swapped, a_text, a_record),
    ],
)
def test_attributes(function):
    def program(jit):
        state, f = types.SimpleNamespace(level=0.25, peak=0.0), jit(function)
        return [(f(state, normal(6, seed=seed)), dict(vars(state))) for seed in range(5)]

    agree(program)


def test_a_stored_array_is_the_one_that_the_function_goes_on_with(device):
    if device != "cpu":
        pytest.skip("Python gets a copy of a GPU's array")

    def program(jit):
        def f(state, history, x):
            y = x * 2
            state.y = y
            history.append(y)
            y += 1
            return y

        state, history = types.SimpleNamespace(), []
        y = jit(f)(state, history, X)
        return y is state.y, y, history

    agree(program)


def test_globals_and_cells():
    def program(jit):
        global COUNT, LAST
        COUNT, LAST, total = 0, None, 0.0

        def add(v):
            nonlocal total
            total += v

        def f(x):
            global COUNT, LAST
            for v in x:
                if v > 0:
                    COUNT += 1
                    add(v)
            LAST = x * total
            return COUNT

        f = jit(f)
        return [(f(normal(6, seed=seed)), COUNT, LAST, total) for seed in range(6)]

    (f,) = agree(program)
    assert f.cache_info().traces <= 3


def test_a_class_attribute_shows_through_instances():
    def program(jit):
        class Counted:
            calls = 0

        def f(instance, x):
            type(instance).calls += 1
            return x * instance.calls

        f = jit(f)
        return [f(Counted(), X) for _ in range(5)], Counted.calls

    agree(program)


def test_thread_local_state():
    local, f = threading.local(), tenfold.compile(lambda x: x * getattr(local, "gain", 1.0))
    local.gain, found = 3.0, []
    thread = threading.Thread(target=lambda: found.append(f(X)))
    found.append(f(X)), thread.start(), thread.join()
    np.testing.assert_array_equal(found, [3 * X, X])


def a_history(c, x):
    c.append(x.sum())
    return np.mean(c[-3:]) + len(c)


def a_window(c, x):
    c.append(x * 2)
    if len(c) > 2:
        c.pop(0)
    return sum(c) / len(c)


def in_a_loop(c, x):
    for i, v in enumerate(x):
        if v > 0:
            c.append((i, v))


def a_heap(c, x):
    for v in x:
        heapq.heappush(c, float(v))
    return heapq.heappop(c)


def counts(c, x):
    for v in x:
        c[int(v)] += 1
    return len(c)


def a_queue(c, x):
    c.append(x[0])
    return np.array(c).mean(), [v * 2 for v in c]


def a_set(c, x):
    key = int(x[0] * 2)
    if key in c:
        return True
    c.add(key)
    return False


def a_ring(c, x):
    c[int(x.argmax()) % 3] = x.max()
    return c[0] + c[2]


@pytest.mark.parametrize(
    ("function", "make"),
    [
        *((function, list) for function in (a_history, a_window, in_a_loop, a_heap)),
        *((counts, lambda: collections.defaultdict(int)), (counts, collections.Counter)),
        *((a_queue, lambda: collections.deque(maxlen=3)), (a_set, set)),
        (a_ring, lambda: [0.0] * 3),
    ],
)
def test_containers(function, make):
    def program(jit):
        container, f = make(), jit(function)
        results = [f(container, normal(6, seed=seed)) for seed in range(12)]
        return results, list(getattr(container, "items", container.__iter__)())

    (f,) = agree(program)
    assert f.cache_info().hits >= 7


def test_two_names_for_one_container():
    def program(jit):
        def f(first, second, x):
            first["a"] = x * 2
            return second["a"] + 1

        f, one, other = jit(f), {"a": X}, {"a": -X}
        return f(one, other, X + 1), f(other, other, X + 2), f(one, other, X + 3)

    agree(program)


def by_an_index(s, x, k):
    s.items = []
    for i in range(100):
        s.count, s.w = s.count + 1, s.w + 1
        s.items.append(i)
        s.w[0] += x[i // k]
        s.after = i


def by_python(s, x, k):
    s.count += 1
    s.w = s.w * 2
    return x.reshape(7)


def by_a_library(s, x, k):
    s.count = k
    s.w = np.linalg.cholesky(np.diag(x))
    s.after = 1


@pytest.mark.parametrize("function", [by_an_index, by_python, by_a_library])
def test_stores_before_an_error_stay(function):
    def program(jit):
        state, f = types.SimpleNamespace(count=0, w=np.zeros(3)), jit(function)
        return [(raised(f, state, X, k), dict(sorted(vars(state).items()))) for k in (3, 3, 50)]

    agree(program)


def test_python_sees_the_stores_so_far():
    def program(jit):
        def f(state, x):
            for v in x:
                state.total += v
                tenfold.callback(lambda: print(round(state.total, 6)))
            print(state.total > 0)

        state = types.SimpleNamespace(total=0.0)
        jit(f)(state, X)
        return state.total

    agree(program)


def test_state_that_a_callback_changes():
    def program(jit):
        state, history, buffer = types.SimpleNamespace(rate=1.0), [], np.zeros(4)

        def report(loss):
            state.rate *= 0.5
            state.best = loss
            history.append(loss)
            buffer[:] += 1

        @jit
        def step(x):
            before = buffer * state.rate
            for _ in range(9):
                state.rate += 1
                tenfold.callback(report, x.sum())
                x = x * state.rate + buffer
            return np.union1d(x, before), state.best, len(history)

        return [step(np.arange(4.0)) for _ in range(3)], vars(state), history

    agree(program)


def test_a_sampler_of_scipys_runs_once():
    def program(jit):
        sampler, matrix = stats.qmc.Halton(1, scramble=False), sparse.lil_matrix((2, 2))

        @jit
        def step(x):
            matrix[0, 1] += x[0]
            return matrix @ x + sampler.random(2).ravel()

        return [step(np.ones(2)) for _ in range(3)]

    agree(program)


def test_an_object_that_python_holds_sees_later_stores():
    def program(jit):
        history = []

        @jit
        def step(x):
            history.append(record := types.SimpleNamespace(value=x[0]))
            record.value = x[1]
            counts = [{"value": v, "wins": 0} for v in x]
            max(counts, key=lambda count: count["value"])["wins"] += 1
            return counts

        return step(np.arange(3.0)), vars(history[0])

    agree(program)
