"""The Python around the arrays: what works, and what is refused with a clear error."""

import collections
import contextlib
import copy
import dataclasses
import functools
import operator
import pickle
import subprocess
import sys
import types

import numpy as np
import pytest
from comparing import assert_same, check, check_with, kernel_count, refusal, sample
from effects import agree

import tenfold

X = sample(8)
COUNTER, HISTORY, WEIGHTS = 0, [], sample(8)
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True, slots=True)
class State:
    position: np.ndarray
    step: float = 0.5


def test_keywords_and_defaults():
    def function(x, y=2.0, *rest, scale=3, **named):
        return (x - y) * scale + sum(rest) + named.get("bias", 0)

    compiled = tenfold.compile(function)
    for args, kwargs in [
        ((X,), {}),
        ((X, X + 1), {}),
        ((), {"y": X, "x": X * 2}),
        ((X, 1.0, X, X), {"bias": X, "scale": 2}),
    ]:
        assert_same(compiled(*args, **kwargs), function(*args, **kwargs))
    with pytest.raises(TypeError, match="missing 1 required"):
        compiled()


def test_containers_in_and_out():
    def function(tree, pair, state):
        moved = dataclasses.replace(state, position=state.position + state.step)
        scaled = {name: value * 2 for name, value in tree["leaves"].items()}
        first, *others = tree["list"]
        return {**scaled, "pair": pair._replace(left=first + others[0])}, [moved, None, "text", 3]

    tree = {"leaves": {"a": X, "b": 1.5}, "list": [X, X + 1]}
    check(function, tree, Pair(X, X - 1), State(X))


def test_python_constructs():
    def terms(x):
        yield from (x**n for n in range(3))

    def function(x, mode):
        def local(y):
            return y + len(x)

        with np.errstate(all="ignore"):
            total = functools.reduce(np.add, map(local, terms(x)))
        try:
            total = total + x[:3]
        except ValueError:
            total = -total
        match mode:
            case "flip":
                return copy.deepcopy([total[::-1]]), f"{x.shape} {x.dtype}"

    check(function, X, "flip")


def test_traced_values_answer_as_the_real_ones():
    def function(x, s, n):
        kinds = isinstance(x, np.ndarray), type(x) is np.ndarray, isinstance(s, float), type(n)
        return kinds, np.isscalar(s), np.ndim(x), np.result_type(x, s), x.flags.c_contiguous

    check(function, X, 1.0, np.int8(1))


def test_a_result_can_be_made_read_only():
    def function(x):
        y = x + 1
        y.flags.writeable = False
        return y

    assert not tenfold.compile(function)(X).flags.writeable


def test_complex_arguments_cost_no_trace():
    compiled = tenfold.compile(lambda x, z: x * z)
    for z in (1j, 2 - 1j):
        assert_same(compiled(X, z), X * z)
    assert compiled.cache_info().traces == 1
    with pytest.raises(TypeError):
        tenfold.compile(lambda rate: float(2j * rate))(1.0)


def test_compiled_functions_fuse_into_their_caller():
    inner = tenfold.compile(lambda x: np.exp(x))
    check(lambda x: inner(x) + inner(-x), X, ulps=4)
    assert kernel_count(lambda x: inner(x) + inner(-x), X) == 1


def test_a_function_with_no_source():
    program = "import numpy, tenfold; W = 3; print(tenfold.compile(lambda x: x * W)(numpy.ones(2)))"
    assert subprocess.check_output([sys.executable], input=program, text=True) == "[3. 3.]\n"


def test_updating_outside_arrays_in_place():
    model, parameters = types.SimpleNamespace(w=np.zeros(8)), {"w": [np.zeros(8)]}

    @tenfold.compile
    def step(x):
        global WEIGHTS
        WEIGHTS += x
        model.w -= x
        parameters["w"][0] += x

    before = WEIGHTS.copy()
    step(X)
    step(X)
    assert_same([WEIGHTS, -model.w + 0, parameters["w"][0]], [before + 2 * X, 2 * X, 2 * X])


def test_error_gives_place_cause_and_way_out():
    def shrink(x):
        return x / {1.0: 2}[x[0]]

    message = refusal(lambda x: shrink(x), X)
    assert f"{__file__}:{shrink.__code__.co_firstlineno + 1}, in shrink" in message
    assert "needs the value" in message and "np.where" in message and "x / {1.0: 2}" in message


def swallow(x):
    try:
        return x + globals()["COUNTER"]
    except Exception:
        return x


@functools.cache
def memoised(key):
    return key


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x + globals()["COUNTER"], "globals"),
        (swallow, "globals"),
        (lambda x: memoised(x[0]), "`memoised.__wrapped__`"),
        (lambda x: setattr(x, "shape", (2, 4)), "the shape of `x`"),
    ],
)
def test_refusals(function, cause):
    message = refusal(function, X)
    assert cause in message and __file__ in message


class Ordered:
    def __init__(self, state):
        self.state = state

    def __lt__(self, other):
        self.state.log.append(1)

    def __index__(self):
        return self.state.n


@pytest.mark.parametrize(
    "function",
    [
        lambda x, s: setattr(s, "w", s.w + x),
        lambda x, s: object.__setattr__(s, "w", s.w + x),
        lambda x, s: x + next(s.stream),
        lambda x, s: f"{x[0]:.2f}",
        lambda x, s: x.astype(np.longdouble),
        lambda x, s: Ordered(s) < Ordered(s),
        lambda x, s: x[: Ordered(s)],
        lambda x, s: memoised.cache_clear(),
        lambda x, s: np.vectorize(lambda a: s.log.append(a) or a)(x),
        lambda x, s: np.poly1d([1, 2, 3])(x),
    ],
)
def test_what_only_python_can_do(function):
    def program(jit):
        f, seen = jit(function), []
        s = types.SimpleNamespace(w=X, n=0, log=[], stream=iter(range(9)))
        for n in range(6):
            s.n = memoised(n % 2 + 1)
            seen.append((f(X + n, s), s.w, s.log[:], memoised.cache_info().currsize))
        memoised.cache_clear()
        return seen, next(s.stream)

    memoised.cache_clear()
    (f,) = agree(program)
    assert f.cache_info().hits >= 3


def test_a_generator_with_no_seed_is_new_on_each_call():
    draw = tenfold.compile(lambda: np.random.default_rng().random())
    assert len({draw() for _ in range(3)}) == 3


def test_a_returned_closure_keeps_the_values_of_its_call():
    def function(x):
        y = x * 2
        return lambda: x + y

    agree(lambda jit: [closure() for closure in list(map(jit(function), (X, X + 1, X + 2)))])


def test_arrays_of_other_libraries_are_refused(monkeypatch):
    package = types.ModuleType("frames")
    package.__file__ = "/site-packages/frames/__init__.py"
    monkeypatch.setitem(sys.modules, "frames", package)
    exec("class Frame:\n def __array__(self): pass\n def __radd__(self, x): pass", vars(package))
    for function in (lambda x, f: x + f, lambda x, f: np.exp(f), lambda x, f: f.values):
        message = refusal(function, X, package.Frame())
        assert "`f` is a frames.Frame, not a NumPy array" in message and __file__ in message


@pytest.mark.parametrize(
    "function",
    [
        lambda x, s: (dataclasses.asdict(s), dataclasses.astuple(s)),
        lambda x, s: [getattr(s, field.name) for field in dataclasses.fields(s)],
        lambda x, s: (copy.copy(s).position is x, copy.deepcopy([s, s])),
        lambda x, s: operator.attrgetter("step", "position.shape")(s),
        lambda x, s: (State(1) == State(1), hash(State(1, 2)), State(1) in [State(2)]),
        lambda x, s: (x * sys.float_info.epsilon, sys.version_info.major),
        lambda x, s: [hasattr(v, "__len__") for v in (x, x[0], s.step)],
        lambda x, s: [isinstance(v, collections.abc.Iterable) for v in (x, x[0])],
        lambda x, s: (x + 1, s.step and s, s.step or s),
    ],
)
def test_standard_library(function):
    check(function, X, State(X))


def test_returning_other_containers():
    function = tenfold.compile(
        lambda x: (collections.defaultdict(list, a=x + 1), collections.deque([x * 2], 3))
    )
    table, queue = function(X)
    assert_same([table["a"], table["b"], queue[0], queue.maxlen], [X + 1, [], X * 2, 3])


def test_a_memoised_function_made_inside():
    def function(x):
        @functools.cache
        def power(n):
            return x if n == 1 else power(n - 1) * x

        return power(3)

    check(function, X)


def test_decorators_from_libraries():
    @contextlib.contextmanager
    def doubled(x):
        yield x * 2

    @np.errstate(all="ignore")
    def function(x):
        with doubled(x) as y:
            return y / 0

    check(function, X)
    check(lambda x: function(x) + 1, X)


def test_stores_run_setters():
    class Clipped:
        def __init__(self):
            self._w = np.ones(8)

        @property
        def w(self):
            return self._w

        @w.setter
        def w(self, value):
            self._w[...] = np.minimum(value, 1.5)

    class Halved:
        def __init__(self):
            vars(self)["w"] = np.ones(8)

        def __setattr__(self, name, value):
            value /= 2
            super().__setattr__(name, value)

    class ReadOnly(Clipped):
        w = property(Clipped.w.fget)

    @dataclasses.dataclass(frozen=True)
    class Frozen:
        w: np.ndarray = dataclasses.field(default_factory=lambda: np.ones(8))

    def step(model, x):
        model.w += x
        return model.w

    for cls in (Clipped, Halved, ReadOnly, Frozen):
        check_with(step, lambda cls=cls: (cls(), X))


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        (lambda x: x + 1, "shape", (2, -1)),
        (lambda x: x[::2], "shape", (2, 2)),
        (lambda x: np.zeros(8), "shape", (2, 4)),
        (lambda x: x + 1, "shape", 3),
        (lambda x: x.reshape(2, 4).T, "shape", 8),
        (lambda x: x[0], "shape", 1),
        (lambda x: x + 1, "real", 3),
        (lambda x: x + 1, "imag", 3),
        (lambda x: x + 1, "other", 3),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_setting_attributes_of_arrays(make, name, value):
    def function(x):
        setattr(y := make(x), name, value)
        return y

    check_with(function, lambda: (X,), raises=AttributeError if name == "other" else None)


def test_arrays_from_subscripts_can_be_written():
    def function(x):
        grid, row = np.mgrid[0.0:2, 0:8], np.r_[0.0:7, 9]
        grid[0] = row[...] = x
        return grid, row

    check(function, X)


def test_subclasses_of_built_in_types():
    class Failure(Exception):
        def __init__(self, value):
            super().__init__("failed", value)

    class Items(list):
        def __add__(self, other):
            return "added"

    def function(x):
        items = Items([x])
        items.append(Failure(x + 1).args)
        return [0] + items, items + [0], type(next(iter(()), items)) is Items  # noqa: RUF005

    check(function, X)


def test_exceptions_hold_real_values():
    @tenfold.compile
    def function(x, s, log):
        raise ValueError("bad", s, {"value": x * s}, log, types.SimpleNamespace(x=x))

    for s in (1.5, 2.5):
        with pytest.raises(ValueError) as caught:
            function(X, s, HISTORY)
        assert_same(caught.value.args[:4], ("bad", s, {"value": X * s}, []))
        assert caught.value.args[3] is HISTORY and caught.value.args[4].x is X


@tenfold.compile
def amplified(x):
    return x * amplified.gain


class Layer:
    gain = 2

    def __init__(self):
        self.run = tenfold.compile(self.apply)

    def apply(self, x):
        return x * self.gain

    @tenfold.compile
    @staticmethod
    def negated(x):
        return -x

    @tenfold.compile
    @classmethod
    def scaled(cls, x):
        return x * cls.gain


def test_attributes_of_a_compiled_function():
    for amplified.gain in (2, 3):
        assert_same(amplified(X), X * amplified.gain)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copying_and_pickling(clone):
    assert clone(amplified) is amplified
    layer = Layer()
    layer.run(X)
    other = clone(layer)
    other.gain = 5
    assert_same([other.run(X), layer.run(X)], [X * 5, X * 2])


def test_above_staticmethod_and_classmethod():
    assert_same([Layer().negated(X), Layer.scaled(X)], [-X, X * 2])


def test_an_endless_loop_is_refused():
    def function(x):
        while True:
            x = x + 1

    assert "never ends" in refusal(function, X)


def test_too_many_operations_are_refused(monkeypatch):
    monkeypatch.setattr("tenfold.frontend.tracer.trace.MAX_OPERATIONS", 100)
    assert "more than 100 operations" in refusal(lambda x: [x + n for n in {*range(200)}], X)


def test_devices():
    assert_same(tenfold.compile(device="cpu")(lambda x: -x)(X), -X)
    with pytest.raises(tenfold.DeviceError, match="tpu"):
        tenfold.compile(device="tpu")


class CompiledLayer:
    def __init__(self, gain):
        self.gain = gain

    @tenfold.compile
    def __call__(self, x):
        return x * self.gain

    @tenfold.compile
    def __matmul__(self, x):
        return x + self.gain


def test_compiled_special_methods():
    layer, x = CompiledLayer(2.0), np.arange(3.0)
    both = tenfold.compile(lambda x: layer(x) + (layer @ x) + CompiledLayer(1.0)(x))
    for layer.gain in (2.0, 5.0):
        assert_same(both(x), x * layer.gain + (x + layer.gain) + x)
        assert_same(tenfold.compile(layer)(x), x * layer.gain)
        assert_same(tenfold.grad(lambda x: layer(x).sum())(x), np.full(3, layer.gain))


@dataclasses.dataclass
class Factor:
    factor: float = 2.0

    def __radd__(self, other):
        return self.factor


class Declining:
    def __add__(self, other):
        return NotImplemented


def test_a_method_may_decline():
    check(lambda x: (x * (Declining() + Factor()), Factor() == "auto"), sample(4))
