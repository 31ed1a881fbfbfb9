"""`grad` and `value_and_grad` as users call them."""

import collections
import dataclasses
import functools
import math
import pickle
import runpy
import types
from pathlib import Path

import comparing
import numpy as np
import pytest
from comparing import assert_same, assert_values, normal, sample
from differences import on_device

import tenfold
from tenfold import grad, value_and_grad
from tenfold.cli.run import run_module
from tenfold.dialect.module import parse_module, to_text

X, Y = sample((3, 4)), sample((3, 4), seed=1)


def dot(x, y):
    return np.sum(x * y)


def test_argnums():
    assert_same(on_device(grad(dot))(X, Y), Y)
    assert_same(on_device(grad(dot, 1))(X, Y), X)
    assert_same(on_device(grad(dot, argnums=-1))(X, Y), X)
    assert_same(on_device(grad(dot, (1, 0, 1)))(X, Y), (X, Y, X))
    assert_same(on_device(grad(dot, (0,)))(X, y=Y), (Y,))
    assert_same(on_device(value_and_grad(dot))(X, Y), (dot(X, Y), Y))


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Layer:
    weight: np.ndarray
    bias: float | None


def test_containers_keep_their_structure():
    def loss(p):
        first, second = p["layers"]
        total = dot(first.weight, second.weight) * first.bias
        return total + p["pair"].second[0] * p["pair"].first.scale

    pair = Pair(types.SimpleNamespace(scale=np.float32(3)), (2.0, X))
    got = on_device(grad(loss))({"layers": [Layer(X, 2.0), Layer(Y, None)], "pair": pair})
    assert_same(got["layers"], [Layer(2 * Y, float(dot(X, Y))), Layer(2 * X, None)])
    assert_same(got["pair"].second, (3.0, np.zeros_like(X)))
    assert_same(got["pair"].first.scale, np.float32(2))


def test_objects_may_be_arguments():
    class Model:
        def __init__(self, weight):
            self.weight, self.twice = weight, 2 * weight

    settings = types.SimpleNamespace(scale=3)
    slope = grad(lambda model, settings: dot(model.weight, model.twice) * settings.scale)
    assert_same(vars(slope(Model(X), settings)), {"weight": 6 * X, "twice": 3 * X})
    settings.scale = 1
    assert_values(slope(Model(X), settings=settings).twice, X)
    assert_same(grad(lambda layer: layer.weight.sum())(Layer(X, 1.0)), Layer(X * 0 + 1, 0.0))


def test_a_store_into_a_container_is_refused():
    def replaces(p):
        p["w"] = p["w"] * 2
        return p["w"].sum()

    for function, argument in ((replaces, {"w": X}), (lambda p: p.append(p[0]) or 1.0, [X])):
        with pytest.raises(tenfold.TraceError, match="`p`"):
            grad(function)(argument)


@pytest.mark.parametrize("view", [np.s_[::-1], np.s_[:, ::2], np.s_[:, 1:], np.s_[1:]])
def test_the_argument_has_the_views_and_copies_that_numpy_makes(view):
    def function(x):
        x.reshape(-1)[0] = 5
        np.ascontiguousarray(x)[1] *= 2
        x[-1, -1] += 1
        return dot(x, x)

    got, want = X.copy(), X.copy()
    assert on_device(value_and_grad(function))(got[view])[0] == function(want[view])
    assert_values(got, want)


def test_grad_nests():
    third = on_device(grad(grad(grad(lambda x: x**4 + np.sin(x)))))
    assert third(0.5) == pytest.approx(12 - math.cos(0.5), rel=1e-14)
    assert on_device(grad(grad(lambda x: (x - 1) ** 2)))(1.0) == 2  # where the first is zero


def test_an_inner_gradient_holds_the_outer_variable_constant():
    assert on_device(grad(lambda x: x * grad(lambda y: x + y)(x)))(3.0) == 1
    assert on_device(grad(lambda x: x * grad(lambda y: x * y)(x)))(3.0) == 6


def test_other_uses_of_the_same_array_are_constant():
    assert_values(on_device(grad(dot))(X, X), X)
    assert_values(on_device(lambda x: grad(lambda w: dot(w, x))(x))(X), X)


def test_a_training_step_is_one_compiled_function():
    def step(weights, x, rate):
        loss, slopes = value_and_grad(lambda ws: np.sum((x @ ws[0] @ ws[1]) ** 2))(weights)
        for weight, slope in zip(weights, slopes, strict=True):
            weight -= rate * slope
        return loss

    compiled, (a, b) = on_device(step), (sample((4, 5)), sample((5, 2), seed=2))
    weights, out = [a.copy(), b.copy()], X @ a @ b
    assert compiled(weights, X, 0.5) == np.sum(out**2)
    assert_same(weights, [a - X.T @ out @ b.T, b - (X @ a).T @ out])
    compiled(weights, X, 0.25)
    assert compiled.cache_info() == (1, 1, 1)


def test_it_is_compiled_fused_and_generic_in_sizes():
    slope = grad(tenfold.compile(lambda x: np.sum(np.tanh(x) ** 2), device=comparing.device))
    for size in (10, 20, 20):
        assert_values(slope(np.zeros(size)), np.zeros(size))
    assert slope.cache_info() == (1, 2, 1)
    assert slope.lower(X).kernel_count == 1


def test_the_tensor_stage_round_trips_and_runs():
    text = grad(lambda x: dot(np.clip(x, -3, 3), grad(dot)(x, x))).lower(X).ir("tensor")
    assert text.count("tenfold.grad ") == 2 and "tenfold.surrogate" in text
    assert to_text(parse_module(text)) == text
    want = np.clip(X, -3, 3) + X * (abs(X) <= 3)
    assert_same(run_module(parse_module(text), [("x", X)]), [want])


def test_tensors(device):
    value, gradient = value_and_grad(dot)(tenfold.tensor(X, device=device), Y)
    assert (type(gradient), gradient.device, value.item()) == (tenfold.Tensor, device, dot(X, Y))
    assert_values(gradient.numpy(), Y)


SCALE = 2.0


def test_methods_and_globals_are_not_stale(monkeypatch):
    class Model:
        power = 2

        def loss(self, x):
            return np.sum(x**self.power) * SCALE

    model = Model()
    slope = grad(model.loss)
    assert_values(slope(X), 4 * X)
    model.power = 3
    monkeypatch.setitem(globals(), "SCALE", 1.0)
    assert_values(slope(X), 3 * X**2)


def test_python_may_branch_on_a_float_but_not_compute_with_it():
    slope = on_device(grad(lambda x: x * x if x > 0 else int(x) * x))
    assert (slope(3.0), slope(-2.5), slope(4.0)) == (6, -2, 8)
    with pytest.raises(
        tenfold.TraceError, match=r"test_interface\.py.*`math.ulp`, which runs in Python"
    ):
        grad(lambda x: math.ulp(2 * x))(1.0)
    assert on_device(grad(lambda x: math.sin(2 * x) + math.sqrt(x + 1)))(0.0) == 2.5
    with pytest.raises(tenfold.TraceError, match="compute in Python"):
        grad(functools.cache(lambda x: 2 * x))(1.0)
    with pytest.raises(ZeroDivisionError):
        grad(lambda x: 1 / x)(0.0)
    assert grad(lambda x: 0.0 if math.isnan(x) else 3 * x)(1.0) == 3
    assert on_device(grad(lambda x, s: x * math.sqrt(s)))(1.0, 9.0) == 3


def test_a_result_that_does_not_depend_on_the_argument():
    assert_same(on_device(value_and_grad(lambda x: 1.5))(X), (1.5, np.zeros_like(X)))


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (lambda x: x * 2, [X], r"scalar result, but the function returns float64\[3, 4\]"),
        (lambda x: (x.sum(), x), [X], "returns tuple"),
        (lambda x: None, [X], "returns None"),
        (lambda x: x.argmax(), [X], "this one is int64"),
        (lambda x: x.sum() * 1j, [X], "this one is complex128"),
        (lambda counts: counts.sum() * 1.0, [np.arange(3)], r"`counts` \(int64\[3\]\).*integers"),
        (lambda n: n * 1.0, [3], r"`n` \(int\)"),
        (lambda p: p["w"], [{"w": 1.0, "steps": [True]}], r"`p\['steps'\]\[0\]` \(bool\)"),
        (lambda: 1.0, [], "has 0, but the call has 0 positional arguments"),
    ],
)
def test_what_has_no_gradient(function, arguments, message):
    with pytest.raises(tenfold.TraceError, match=rf"test_interface\.py.*{message}") as caught:
        grad(function)(*arguments)
    assert isinstance(caught.value, TypeError)


def test_bad_options():
    with pytest.raises(TypeError, match="argnums"):
        grad(dot, "x")
    with pytest.raises(TypeError, match="takes a function"):
        value_and_grad(X)


def test_writes_that_a_gradient_cannot_follow_are_refused():
    def scales_first(x, y):
        x *= 2
        return dot(x, y)

    def through(x, scratch, same):
        scratch[:] = x
        return dot(same, same)

    x, scratch = X.copy(), np.zeros_like(X)
    for argnums in (0, 1):
        with pytest.raises(tenfold.TraceError, match="shares memory"):
            grad(scales_first, argnums)(x, x)
        with pytest.raises(tenfold.TraceError, match="shares memory"):
            tenfold.compile(lambda x, n=argnums: grad(scales_first, n)(x, x))(x)
    with pytest.raises(tenfold.TraceError, match="shares memory"):
        grad(through)(x, scratch, scratch)
    swapped = scratch.astype(">f8")
    with pytest.raises(tenfold.TraceError, match="byte-swapped"):
        grad(lambda x, s: through(x, s, s))(x, swapped)
    assert_values(x, X)
    assert_values(on_device(grad(lambda x, s: through(x, s, s)))(x, scratch[::-1]), 2 * X)


def test_errors_of_the_function_are_its_own():
    def function(x, index):
        x[0] = 7
        return x[index].sum()

    x = normal(4)
    with pytest.raises(IndexError):
        on_device(grad(function))(x, np.array([9]))
    assert x[0] == 7


def test_it_pickles_and_works_while_compiling_is_disabled(monkeypatch):
    monkeypatch.setenv("TENFOLD_DISABLE", "1")
    assert_values(pickle.loads(pickle.dumps(grad(dot, 1)))(X, Y), X)


def test_the_example_learns(capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "train.py"))
    losses, accuracy = example["train"](comparing.device, steps=200)
    assert losses[-1] < losses[0] / 5 and accuracy > 0.9
    assert "loss" in capsys.readouterr().out


def test_a_layer_keeps_only_what_is_costly_to_compute_again():
    def loss(w, bias, x, target):
        h = x @ w + bias
        return np.sum((0.5 * h * (1 + np.tanh(h + 0.04 * h * h * h))) @ target)

    shapes = (8, 16), (16,), (32, 8), (16, 4)
    text = grad(loss).lower(*(sample(shape) for shape in shapes)).ir("fused")
    assert text.count("tenfold.alloc : memref<32x16x") <= 3
    assert text.count("tenfold.tanh") == 1
