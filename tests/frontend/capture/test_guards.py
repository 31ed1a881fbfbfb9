"""Nothing is stale, and nothing is compiled more often than it must be."""

import collections
import dataclasses
import decimal
import enum
import functools
import logging
import math
import os
import pickle
import sys
import types

import numpy as np
import pytest
from comparing import assert_same, sample

import tenfold
from tenfold.frontend.capture.fixpoint import trace_call
from tenfold.frontend.capture.specialization import SpecializationPolicy
from tenfold.frontend.interface import PythonCall
from tenfold.runtime.guards import Equals

X = sample(8)
SCALE, WEIGHTS, CONFIG = 2.0, sample(8, seed=1), {"k": 3, "unused": 0}


def helper(x):
    return x * SCALE


def after_each(function, *changes, arguments=(X,)):
    """Call after each change; every change must alter the answer, and both ways alike."""
    compiled, answers = tenfold.compile(function), []
    for change in (lambda: None, *changes):
        change()
        answers.append(function(*arguments))
        for _ in range(2):
            assert_same(compiled(*arguments), answers[-1])
        assert len(answers) == 1 or not np.array_equal(*answers[-2:])
    return compiled.cache_info()


@pytest.fixture
def set_global(monkeypatch):
    return lambda name, value: lambda: monkeypatch.setitem(globals(), name, value)


def test_sizes_share_machine_code():
    @tenfold.compile
    def function(x, row):
        return (x[1:] - x[:-1]) * row / x.shape[0] + x.shape[1]

    for number in range(40):
        rows = 5 + 7 * number
        columns = rows if number % 2 else 300 - rows
        x, row = sample((rows, columns)), sample(columns)
        assert_same(function(x, row), function.__wrapped__(x, row))
    assert function.cache_info() == (0, 40, 1)


def test_lengths_from_zero_share_machine_code():
    function = tenfold.compile(lambda x: x * 3 + 1)
    for length in (0, 1, 2, 3, 100, 1, 100_000):
        assert_same(function(sample(length)), sample(length) * 3 + 1)
    assert function.cache_info() == (1, 6, 1)


def test_float_arguments_cost_no_trace():
    function = tenfold.compile(lambda x, a, b: x * (a + 1) - b)
    for value in (0.0, -0.0, 1.0, 2.5, math.inf):
        assert_same(function(X + 10, value, np.float32(2)), (X + 10) * (value + 1) - 2)
    assert function.cache_info() == (4, 1, 1)


def test_a_float_whose_value_is_asked_for_is_guarded():
    def function(x, rate):
        return x * math.ceil(rate) if rate > 0 else x - rate

    compiled = tenfold.compile(function)
    for rate in (0.5, 0.7, 1.5, -1.0, -2.0, np.float64(2.5), np.float64(-1)):
        assert_same(compiled(X, rate), function(X, rate))
    assert compiled.cache_info().traces == 5


def test_other_arguments_join_the_signature():
    def function(x, option):
        return x if option is None else x * (len(option) if isinstance(option, str) else option)

    compiled, x = tenfold.compile(function), sample(8, np.int8)
    for option in (None, 1, True, 1.0, 5, "ab", "abc", None):
        assert_same(compiled(x, option), function(x, option))


def test_globals(set_global):
    changes = [set_global("SCALE", value) for value in (3.0, 4.0, 5.0, 6)]
    assert after_each(lambda x: helper(x) + 1, *changes).traces == 3
    after_each(lambda x: helper(x), set_global("helper", lambda x: x - 1))
    after_each(lambda x: abs(x), lambda: globals().update(abs=np.negative))
    del globals()["abs"]


def test_global_arrays_are_read_on_each_call(set_global):
    set_global("WEIGHTS", sample(8))()
    changes = [lambda: WEIGHTS.fill(7), set_global("WEIGHTS", sample(8, seed=5))]
    assert after_each(lambda x: WEIGHTS * 2 + x, *changes).traces == 1


def test_only_the_items_that_are_read_are_guarded(monkeypatch):
    def change():
        monkeypatch.setitem(CONFIG, "k", 4)

    def add():
        monkeypatch.setitem(CONFIG, "extra", 1)

    after_each(lambda x: x * CONFIG["k"] + CONFIG.get("extra", 0), change, add)
    compiled = tenfold.compile(lambda x: x * CONFIG["k"])
    compiled(X)
    monkeypatch.setitem(CONFIG, "unused", 9)
    compiled(X)
    assert compiled.cache_info().traces == 1


def test_closures_and_defaults():
    factor, layers = 2, [X]

    def function(x, shift=1.5, *, last=0.5):
        return sum(layer * factor for layer in layers) + x + shift * last

    def rebind():
        nonlocal factor
        factor = 3

    after_each(
        function,
        rebind,
        lambda: layers.append(X + 1),
        lambda: setattr(function, "__defaults__", (4.0,)),
        lambda: function.__kwdefaults__.update(last=8.0),
    )


def test_attributes_properties_and_methods():
    class Base:
        shift = 1

        def act(self, x):
            return x + self.shift

    class Model(Base):
        def __init__(self):
            self.scale, self.inner = 2.0, types.SimpleNamespace(w=sample(8))

        @property
        def doubled(self):
            return self.inner.w * 2

        def act(self, x):
            return super().act(x) * self.scale

        def __call__(self, x):
            return self.act(x) + self.doubled + getattr(self, "extra", 0)

    model = Model()
    after_each(
        lambda x: model(x),
        lambda: setattr(model, "scale", 3.0),
        lambda: setattr(Base, "shift", 2),
        lambda: setattr(model, "shift", 5),
        lambda: model.inner.w.fill(1),
        lambda: setattr(model, "extra", 1),
        lambda: setattr(Base, "act", lambda self, x: x),
        lambda: setattr(model, "act", np.negative),
    )


def test_methods_share_a_trace_between_instances():
    @dataclasses.dataclass
    class Layer:
        scale: float
        bias: np.ndarray

        @tenfold.compile
        def apply(self, x):
            return x * self.scale + self.bias

    for scale in (2.0, 3.0, 4.0):
        assert_same(Layer(scale, X * scale).apply(X), X * scale * 2)
    assert Layer.apply.cache_info() == (2, 1, 1)


def test_operator_methods_are_followed(set_global):
    class Scaled:
        def __init__(self, parts):
            self.parts = parts

        def __getitem__(self, index):
            return self.parts[index] * SCALE

        def __add__(self, other):
            return Scaled([a + b for a, b in zip(self, other, strict=True)])

    outside = Scaled([X, X + 1])
    changes = set_global("SCALE", 3.0), outside.parts.reverse
    after_each(lambda x: (outside + Scaled([x, x]))[1], *changes)


def test_modules_environment_and_wrappers(monkeypatch, set_global):
    settings = types.ModuleType("settings")
    settings.gain = 2
    monkeypatch.setitem(sys.modules, "settings", settings)
    cached = functools.lru_cache(0)(lambda: SCALE)
    bound = functools.partial(np.multiply, WEIGHTS)

    def function(x):
        from settings import gain

        return bound(x) * gain + int(os.environ.get("TENFOLD_TEST_SHIFT", "0")) + cached()

    after_each(
        function,
        lambda: setattr(settings, "gain", 3),
        lambda: monkeypatch.setenv("TENFOLD_TEST_SHIFT", "1"),
        set_global("SCALE", 9.0),
    )


def test_a_fresh_lambda_needs_no_new_trace():
    compiled = tenfold.compile(lambda x, f: f(x))
    for k in (2.0, 3.0):
        assert_same(compiled(X, lambda x, k=k: x * k), X * k)
    assert compiled.cache_info().traces == 1


def test_identity_of_arguments():
    compiled = tenfold.compile(lambda a, b: a + 1 if a is b else a - b)
    assert_same(compiled(X, X.copy()), X - X)
    assert_same(compiled(X, X), X + 1)


def test_long_lists_of_numbers():
    table = [float(n) for n in range(100)]
    after_each(lambda x: x[0] + np.array(table), lambda: table.__setitem__(50, -1.0))


@dataclasses.dataclass(unsafe_hash=True)
class Setting:
    level: float


def test_class_patterns():
    def function(x, step):
        match step:
            case Setting(float(level)):
                return x * level
            case Setting(level=np.ndarray() as weights):
                return x + weights

    step, weights = Setting(1.5), sample(8, seed=2)
    changes = [functools.partial(setattr, step, "level", value) for value in (2.5, weights)]
    assert after_each(function, *changes, lambda: weights.fill(3), arguments=(X, step)).traces == 2


def test_memoised_functions_give_what_they_hold():
    @functools.cache
    def state(name, *, size):
        return types.SimpleNamespace(gain=1, total=tenfold.compile(np.negative)(np.zeros(size)))

    def change():
        state("a", size=8).gain = 5

    after_each(lambda x: x * state("a", size=len(x)).gain, change, state.cache_clear)

    @tenfold.compile
    def accumulate(x):
        state("b", size=8).total += x

    accumulate(X)
    accumulate(X)
    assert_same(state("b", size=8).total, X * 2)


def test_generic_functions(set_global):
    generic = functools.singledispatch(helper)
    register = functools.partial(generic.register, np.ndarray, lambda x: x - 1)
    after_each(lambda x: generic(x), set_global("SCALE", 3.0), register)


class Named:
    def __init__(self, level):
        self.level = level

    def __repr__(self):
        return f"<{self.level}>"


@pytest.mark.parametrize("cls", [Setting, Named, types.SimpleNamespace])
@pytest.mark.parametrize(
    "read",
    [
        lambda a, b: (str(a), repr([a]), format(a), str(ValueError(a))),
        lambda a, b: f"{a} {a!r:>30} { {1: (a,)} }",
        lambda a, b: "%s %r" % (a, a),  # noqa: UP031
        lambda a, b: f"{a.level} {b}",
    ],
)
def test_text_of_objects(cls, read):
    a, b = cls(level=1), cls(level=1)
    after_each(lambda x: read(a, b), lambda: setattr(a, "level", 2))


@pytest.mark.parametrize("cls", [Setting, types.SimpleNamespace])
@pytest.mark.parametrize(
    "read",
    [
        lambda a, b: a == b,
        lambda a, b: a in [b],
        lambda a, b: {1: [a]} != {1: [b]},
    ],
)
def test_equality_of_objects(cls, read):
    a, b = cls(level=1), cls(level=1)
    after_each(lambda x: x * read(a, b), lambda: setattr(a, "level", 2))


@pytest.mark.parametrize("read", [lambda a, b: a in {1: b}.values(), lambda a, b: [b].count(a)])
def test_searching_for_a_namespace(read):
    a, b = types.SimpleNamespace(level=1), types.SimpleNamespace(level=1)
    after_each(lambda x: x * read(a, b), lambda: setattr(b, "level", 2))


def test_objects_as_keys():
    key, first = Setting(1), Named(1)
    table, others = {Setting(1): 2, Setting(2): 3}, {first}
    changes = (lambda: setattr(key, "level", 2)), (lambda: setattr(first, "level", 7))
    after_each(lambda x: x * table[key] + sum(other.level for other in others), *changes)


class Special(Named):
    def __enter__(self):
        return self.level

    def __exit__(self, *error):
        return False

    def __len__(self):
        return int(self.level)

    def __contains__(self, item):
        return item == self.level

    def __lt__(self, other):
        return self.level < other.level

    def __float__(self):
        return self.level


def enter(manager):
    with manager as level:
        return level


@pytest.mark.parametrize(
    "read",
    [
        enter,
        lambda a: 2 if a else 3,
        lambda a: (a and 2) is a,
        lambda a: not a,
        lambda a: 0 in a,
        lambda a: Special(0.5) > a,
        lambda a: min(a, Special(0.5)) is a,
        lambda a: float(a) + math.sqrt(a),
    ],
)
def test_special_methods(read):
    a = Special(0.0)
    after_each(lambda x, a: x * read(a), lambda: setattr(a, "level", 1.0), arguments=(X, a))


def test_methods_from_abstract_classes():
    class Table(Named, collections.abc.Mapping):
        def __getitem__(self, key):
            return {"k": self.level}[key]

        def __iter__(self):
            yield "k"

        def __len__(self):
            return 1

    table = Table(1)
    after_each(
        lambda x: x * table.get("k") + sum(table.values()), lambda: setattr(table, "level", 2)
    )


def test_descriptors():
    class Doubled:
        def __get__(self, instance, owner):
            return instance.level * 2

    model = type("Model", (Named,), {"twice": Doubled()})(1)
    after_each(lambda x: x * model.twice, lambda: setattr(model, "level", 2))


def test_missing_keys(set_global):
    class Defaults(dict):
        def __missing__(self, key):
            return SCALE

    table, counts = Defaults(), collections.Counter()
    changes = set_global("SCALE", 3.0), (lambda: table.update(k=7)), (lambda: counts.update("k"))
    after_each(lambda x: x * table["k"] + counts["k"], *changes)


@pytest.mark.parametrize(
    "owner",
    [
        enum.Enum("Mode", "A").A,
        type("Text", (str,), {})("a"),
        type("Row", (tuple,), {})([X]),
        X.view(type("Tagged", (np.ndarray,), {})),
        logging.Logger("attributes"),
    ],
    ids=lambda owner: type(owner).__name__,
)
def test_attributes_of_subclasses(owner):
    changes = [functools.partial(setattr, owner, "gain", value) for value in (2, 3)]
    after_each(lambda x, owner: x * getattr(owner, "gain", 1), *changes, arguments=(X, owner))


def test_settings_of_libraries(monkeypatch):
    logger = logging.getLogger("settings")
    logger.setLevel(logging.INFO)

    def function(x):
        flags = logger.isEnabledFor(logging.DEBUG) + (np.geterr()["over"] == "ignore")
        return x * np.get_printoptions()["precision"] + flags + int(os.getenv("TENFOLD_TEST", "0"))

    with np.errstate(over="warn"), np.printoptions():
        after_each(
            function,
            lambda: logger.setLevel(logging.DEBUG),
            lambda: np.seterr(over="ignore"),
            lambda: np.set_printoptions(precision=3),
            lambda: monkeypatch.setenv("TENFOLD_TEST", "4"),
        )


@pytest.mark.parametrize(
    "values",
    [
        (frozenset({1}), frozenset({1.0})),
        (range(0), range(2, 2)),
        (slice(1), slice(True)),
        (decimal.Decimal("1.0"), decimal.Decimal("1.00")),
    ],
)
def test_equal_values_that_differ(values):
    compiled = tenfold.compile(lambda value: repr(value))
    assert list(map(compiled, values)) == list(map(repr, values))


def test_disable(monkeypatch):
    monkeypatch.setenv("TENFOLD_DISABLE", "1")
    compiled = tenfold.compile(lambda x: np.sort(x))
    assert_same(compiled(X), np.sort(X))
    assert compiled.cache_info() == (0, 0, 0)


def test_guards_are_plain_data_that_names_its_constants():
    def function(x, options):
        return helper(x) * CONFIG["k"] if options.mode == "a" else x

    call = PythonCall(function, (X, types.SimpleNamespace(mode="a")), {})
    traced, _ = trace_call(call, SpecializationPolicy())
    steps, labels, constants = traced.trace.guards.as_data()
    copies = pickle.loads(pickle.dumps(steps))  # a function or a module among them would not go
    assert [(str(step), target) for step, target in copies] == [(str(s), t) for s, t in steps]
    expected = {
        labels[step.operands[0]].label: constants[step.operands[1]]
        for step, _ in copies
        if type(step) is Equals
    }
    assert expected == {"options.mode": "a", "SCALE": 2.0, "CONFIG['k']": 3}
