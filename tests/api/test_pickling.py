"""With the standard library alone. tests/integration/test_workers.py has cloudpickle's users."""

import copy
import functools
import gc
import pickle
import subprocess
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from comparing import assert_same, sample

import tenfold

X = sample(8)


def cubes(x, gain=1.0):
    return (gain * x * x * x).sum()


@tenfold.compile
def decorated(x):
    return x + 1


@tenfold.grad
def slope(x):
    return (x * x).sum()


class Layer:
    def __init__(self, weights):
        self.weights, self.run = weights, tenfold.compile(self.scale)

    def scale(self, x):
        return x * self.weights

    @tenfold.compile
    def shift(self, x):
        return x + self.weights


def pickled(value, protocol=None):
    return pickle.loads(pickle.dumps(value, protocol))


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_decorated_function_goes_by_name(protocol):
    for function in (decorated, slope, Layer.shift):
        assert pickled(function, protocol) is copy.deepcopy(function) is function
        assert copy.copy(function) is function


@pytest.mark.parametrize(
    ("function", "want"),
    [
        (tenfold.compile(cubes), cubes(X)),
        (tenfold.compile(functools.partial(cubes, gain=2.0)), cubes(X) * 2),
        (tenfold.compile(np.negative), -X),
        (tenfold.grad(cubes), 3 * X * X),
        (tenfold.value_and_grad(tenfold.compile(cubes)), (cubes(X), 3 * X * X)),
        (Layer(X).run, X * X),
        (Layer(X).shift, X + X),
    ],
)
def test_before_and_after_a_call(function, want):
    before = pickle.dumps(function)
    assert_same(function(X), want)
    for other in (pickle.loads(before), pickled(function), copy.copy(function)):
        assert_same(other(X), want)


def test_threads_that_pickle_leave_the_warning_filters_alone(monkeypatch):
    monkeypatch.setattr(cubes, "__module__", "__main__")
    function, before = tenfold.compile(cubes), list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: function.__reduce_ex__(4)[2].__reduce__(), range(1000)))
    assert warnings.filters == before


def test_a_copy_keeps_its_device_and_attributes():
    function = tenfold.compile(cubes, device="cuda")
    function.unit = "m³"
    other = pickled(function)
    assert (other.__name__, other.unit) == ("cubes", "m³") and "for cuda" in repr(other.lower(X))


def test_copies_share_traces_but_not_state():
    layers = [pickled(Layer(sample(11, seed=seed))) for seed in range(3)]
    for layer in layers * 2:
        assert_same(layer.run(np.ones(11)), layer.weights)
    assert [layer.run.cache_info().traces for layer in layers] == [1, 0, 0]
    weights = weakref.ref(layers[0].weights)
    del layers, layer
    gc.collect()
    assert weights() is None


def test_copies_that_differ_do_not_get_each_others_answers():
    functions = [tenfold.compile(np.floor), tenfold.compile(np.negative)]
    assert_same([pickled(function)(X) for function in functions], [X, -X])
    gradients = [pickled(tenfold.grad(cubes, argnums))(X, 2.0) for argnums in (0, 1, -1, -2)]
    assert_same(gradients, [6 * X * X, float(cubes(X)), float(cubes(X)), 6 * X * X])


def test_one_code_with_two_sets_of_globals():
    code = compile("lambda x: x * GAIN", "<made>", "eval")
    apply = tenfold.compile(lambda function, x: function(x))
    for gain in (2, 3, 2):
        assert_same(apply(eval(code, {"GAIN": gain}), X), X * gain)
    both = tenfold.compile(lambda f, g, x: f(x) + g(x))
    scope, other = {"GAIN": 2}, {"GAIN": 5}
    assert_same(both(eval(code, scope), eval(code, scope), X), X * 4)
    assert_same(both(eval(code, scope), eval(code, other), X), X * 7)


def test_a_lambda_fails_as_a_plain_one_does():
    with pytest.raises((pickle.PicklingError, AttributeError), match="lambda"):
        pickle.dumps(tenfold.compile(lambda x: x))


def test_a_tensor_that_is_a_scalar_stays_one():
    total = kept = pickled(tenfold.tensor(X).sum())
    total += 1
    assert (kept.item(), total.item()) == (X.sum(), X.sum() + 1)


SCRIPT = """
import multiprocessing, pickle, sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
import numpy as np, tenfold

@tenfold.compile
def halve(x):
    while x.sum() > 1:
        x = x / 2
    return x

def energy(x):
    return (x * x).sum()

def traces(function, x):
    return function(x).tolist(), function.cache_info().traces

if __name__ == "__main__":
    assert all(pickle.loads(pickle.dumps(halve, protocol)) is halve for protocol in range(6))
    x = np.full(2, 3.0)
    if sys.argv[1] == "fork":
        halve(x)
    context = multiprocessing.get_context(sys.argv[1])
    with context.Pool(1) if sys.argv[2] == "Pool" else ProcessPoolExecutor(1, context) as pool:
        print(*(result.numpy() for result in pool.map(halve, [tenfold.tensor(x)])))
        print(*pool.map(partial(traces, tenfold.grad(energy)), [x, x + 1]))
"""


@pytest.mark.parametrize("words", ["fork Pool", "spawn Pool", "forkserver futures"])
def test_a_scripts_functions_in_other_processes(words, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, script, *words.split()]
    printed = subprocess.check_output(command, text=True, timeout=300)
    assert printed == "[0.375 0.375]\n([6.0, 6.0], 1) ([8.0, 8.0], 0)\n"
