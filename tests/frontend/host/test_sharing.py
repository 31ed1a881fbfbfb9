"""Arrays and containers that both the function and Python change are one and the same."""

import collections
import queue
import types

import numpy as np
import pytest
from comparing import assert_same
from scipy import integrate, optimize, stats

import tenfold
from tenfold import callback

X = np.array([0.0, 3, -1, 5, 1])


def same_on_the_cpu(program):
    """On a GPU, Python gets copies of the function's arrays."""
    assert_same(program(tenfold.compile), program(lambda f: f), ulps=4)


def restart(x):
    return np.emath.sqrt(x[:2] - 1).sum()


def the_variable_of_a_loop(jit):
    def f(x):
        rows = {}
        for v in x:
            rows[int(v > 0)] = np.full(2, v)
        for row in rows.values():
            row /= 2
        return rows

    return jit(f)(X)


def views_from_a_generator(jit):
    def f(batches):
        for batch in batches:
            batch -= 1

    data = np.ones((3, 2))
    jit(f)(data[i] for i in range(3))
    return data


def an_array_from_a_queue(jit):
    def f():
        item = waiting.get()
        item *= 2

    waiting, arrays, compiled = queue.Queue(), [np.ones(2), np.ones(2)], jit(f)
    for array in arrays:
        waiting.put(array)
        compiled()
    return arrays


def a_new_list_in_an_attribute(jit):
    class Model:
        def loss(self, p):
            self.history.append(p)
            return (p - 1) ** 2

        def fit(self, x):
            self.history = []
            return optimize.minimize_scalar(self.loss).x * x

    model, fit = Model(), jit(Model.fit)
    return [(fit(model, X), list(model.history)) for _ in range(2)]


def a_new_list_in_an_item(jit):
    def f(x):
        log["seen"] = []
        callback(lambda: log["seen"].append(1))
        log.setdefault(int(x[1] > 0), []).append(2)
        return len(log["seen"])

    log = {}
    return jit(f)(X), log


def a_new_array_in_an_attribute(jit):
    def f(x):
        state.total = state.total + x
        callback(lambda: np.clip(state.total, -1, 1, out=state.total))
        return state.total.sum(), restart(x)

    state, compiled = types.SimpleNamespace(total=np.zeros(5)), jit(f)
    return [compiled(X) for _ in range(3)], state.total


def a_queue_that_both_change(jit):
    def f(x):
        jobs.append(float(x[0]))
        callback(lambda: done.append(jobs.popleft()))
        return restart(x)

    jobs, done, compiled = collections.deque(), [], jit(f)
    return [compiled(X + i) for i in range(3)], done, list(jobs)


def a_buffer_that_a_callback_empties(jit):
    def flush():
        sums.append(float(sum(buffer)))
        buffer.clear()

    def f(x):
        for v in x:
            buffer.append(v)
            if len(buffer) == 2:
                callback(flush)
        return restart(x)

    buffer, sums = [], []
    return jit(f)(X), sums, buffer


def a_window_that_a_callback_slides(jit):
    def f(x):
        before = np.stack(window).sum()
        callback(lambda v: window.append(np.full(2, v)), x[3])
        return before, np.stack(window).sum()

    window = collections.deque([np.ones(2), np.zeros(2)], maxlen=2)
    return jit(f)(X)


def a_generator_inside_a_distribution(jit):
    rng = np.random.default_rng(0)
    return jit(lambda x: stats.multivariate_normal(x, seed=rng).rvs() * 1)(X), rng.random()


def a_solver_that_the_function_steps(jit):
    def f(x):
        solver, steps = integrate.RK45(lambda t, y: -y, 0, x, 2, max_step=0.5), 0
        while solver.status == "running":
            solver.step()
            steps += 1
        return steps, restart(x)

    return jit(f)(X)


def groups_by_a_run_time_key(jit):
    def f(x):
        for v in x:
            groups.setdefault(int(v > 0), []).append(v)

    groups = {}
    jit(f)(X)
    return groups


@pytest.mark.parametrize(
    "program",
    [
        the_variable_of_a_loop,
        views_from_a_generator,
        an_array_from_a_queue,
        a_new_list_in_an_attribute,
        a_new_list_in_an_item,
        a_new_array_in_an_attribute,
        a_queue_that_both_change,
        a_buffer_that_a_callback_empties,
        a_window_that_a_callback_slides,
        a_generator_inside_a_distribution,
        a_solver_that_the_function_steps,
        groups_by_a_run_time_key,
    ],
)
def test_shared_state(program):
    same_on_the_cpu(program)


class Layer:
    def __init__(self):
        self.w = np.ones(2)

    def step(self):
        self.w *= 0.5

    @property
    def parameters(self):
        return [self.w]

    def __iter__(self):
        return iter([self.w])


class Derived(Layer):
    def step(self):
        super().step()


def halve(arrays):
    for array in arrays:
        array *= 0.5


def stepping(layer):
    while True:
        layer.step()
        yield


ROUTES = {
    "super": lambda layer: layer.step,
    "property": lambda layer: lambda: halve(layer.parameters),
    "vars": lambda layer: lambda: halve(vars(layer).values()),
    "set": lambda layer: lambda layers=frozenset([layer]): halve(*layers),
    "special method": lambda layer: lambda: halve(layer),
    "decorator": lambda layer: np.errstate(all="ignore")(lambda: layer.step()),
    "compiled function": lambda layer: tenfold.compile(lambda: layer.step()),
    "generator": lambda layer: lambda steps=stepping(layer): next(steps),  # noqa: B008
}


@pytest.mark.parametrize("route", ROUTES)
def test_the_routes_by_which_a_callback_writes(route):
    def program(jit):
        def f(x):
            before = layer.w.copy()
            callback(step)
            return layer.w - before, restart(x)

        step = ROUTES[route](layer := Derived())
        return jit(f)(X), layer.w

    same_on_the_cpu(program)


def test_a_new_array_from_a_library_is_written_in_place():
    def f(x):
        y = np.unwrap(x)[::-1]
        for i in range(len(y)):
            y[i] += i
        return y

    assert tenfold.compile(f).lower(np.ones(50)).ir("tensor").count("host_call") == 1


def test_an_attribute_that_holds_a_function():
    def program(jit):
        def f(x):
            before = state.activate(x)
            callback(setattr, state, "activate", np.cos)
            return before, state.activate(x)

        state = types.SimpleNamespace(activate=np.sin)
        return jit(f)(X)

    same_on_the_cpu(program)
