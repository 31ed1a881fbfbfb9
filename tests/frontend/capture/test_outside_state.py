"""The guards cover what Python consults by itself: classes, modules, contexts and identities."""

import abc
import bisect
import collections
import copy
import decimal
import functools
import importlib
import itertools
import operator
import sys
import types
import typing

import numpy as np
import pytest
from comparing import assert_same, sample
from effects import agree

import tenfold

X = sample(4)


def after_each(function, *changes):
    """Every change must alter the answer, and both ways alike."""
    compiled, answers = tenfold.compile(function), []
    for change in (lambda: None, *changes):
        change()
        answers.append(function())
        assert [compiled(), compiled()] == [answers[-1]] * 2
        assert len(answers) == 1 or answers[-2] != answers[-1]
    assert compiled.cache_info().hits >= len(answers)


def for_each(function, *calls):
    compiled = tenfold.compile(function)
    for arguments in calls * 2:
        assert_same(compiled(*arguments), function(*arguments))


def setting(owner, name, value):
    return functools.partial(setattr, owner, name, value)


@typing.runtime_checkable
class HasBias(typing.Protocol):
    bias: float


def matches_bias(value):
    match value:
        case HasBias():
            return True
    return False


@pytest.mark.parametrize(
    "ask",
    [
        lambda value: isinstance(value, HasBias),
        lambda value: isinstance(value, (str, HasBias | bytes)),
        matches_bias,
    ],
)
def test_a_protocol_is_asked_of_each_object(ask):
    for make in (type("Layer", (), {}), lambda: X.view(type("Tagged", (np.ndarray,), {}))):
        owner = make()
        changes = setting(owner, "bias", 1.0), functools.partial(delattr, owner, "bias")
        after_each(functools.partial(ask, owner), *changes)


def test_a_protocol_does_not_see_the_members_of_a_traced_array():
    @typing.runtime_checkable
    class HasLayout(typing.Protocol):
        layout: str

    @typing.runtime_checkable
    class HasShape(typing.Protocol):
        shape: tuple

    kinds = HasLayout, HasShape, typing.SupportsIndex
    for_each(lambda *args: [isinstance(a, k) for a in args for k in kinds], (X, 1.5, np.int8(1)))


@pytest.mark.parametrize("ask", [isinstance, lambda value, kind: issubclass(type(value), kind)])
@pytest.mark.parametrize("value", [X, types.SimpleNamespace()], ids=["array", "object"])
def test_a_class_that_is_registered_later(ask, value):
    kind = abc.ABCMeta("Kind", (), {"__module__": __name__})
    after_each(lambda: ask(value, kind), lambda: kind.register(type(value)))


def test_a_metaclass_that_looks_at_the_instance():
    class Ranked(type):
        def __instancecheck__(cls, value):
            return value.ndim == cls.rank

    vector = Ranked("Vector", (), {"rank": 1})
    after_each(lambda: isinstance(X, vector), setting(vector, "rank", 2))


@pytest.mark.parametrize("kind", [lambda f: f, classmethod])
@pytest.mark.parametrize("is_local", [False, True])
def test_the_classes_behind_super(kind, is_local):
    class Base:
        value = kind(lambda owner: owner.factor)

    class Middle(Base):
        pass

    class Leaf(Middle):
        factor = 1

        @kind
        def value(self):
            return super().value() + 1

    leaf = Leaf()
    after_each(
        lambda: (Leaf() if is_local else leaf).value(),
        setting(Base, "value", kind(lambda owner: owner.factor * 2)),
        setting(Middle, "value", kind(lambda owner: owner.factor * 3)),
        setting(Leaf, "factor", 5),
        setting(Leaf, "value", staticmethod(lambda: 7)),
        setting(Leaf, "value", staticmethod(lambda: 8)),
    )


def initialise(self):
    self.size = 3


@pytest.mark.parametrize(
    ("name", "member", "read"),
    [
        ("size", 3, lambda cls: getattr(cls(), "size", 0)),
        ("__init__", initialise, lambda cls: getattr(cls(), "size", 0)),
        ("__call__", initialise, lambda cls: callable(cls())),
        ("__setattr__", lambda *args: None, lambda cls: initialise(a := cls()) or len(vars(a))),
        ("__bool__", lambda self: False, lambda cls: 1 if cls() else 2),
        ("__eq__", lambda self, other: True, lambda cls: cls() == cls()),
    ],
)
def test_a_member_that_a_class_gains(name, member, read):
    cls = type("Leaf", (base := type("Base", (), {}),), {})
    after_each(lambda: read(cls), setting(base, name, member))


def test_a_class_attribute_takes_over_from_getattr():
    lazy = type("Lazy", (), {"__getattr__": lambda self, name: 1})()
    after_each(lambda: lazy.size, setting(type(lazy), "size", 2))


def test_imports_inside_the_function(tmp_path, monkeypatch):
    def function():
        try:
            import optional_settings
        except ImportError:
            return 0
        return optional_settings.gain

    def install(gain):
        source = f"import tenfold\ngain = tenfold.compile(lambda: {gain})()\n"
        (tmp_path / "optional_settings.py").write_text(source)
        sys.modules.pop("optional_settings", None)
        importlib.invalidate_caches()

    monkeypatch.syspath_prepend(tmp_path)
    compiled = tenfold.compile(function)
    assert compiled() == 0
    for gain in (1, 20):
        install(gain)
        assert compiled() == compiled() == gain
    sys.modules["optional_settings"] = types.SimpleNamespace(gain=5)
    assert compiled() == 5
    del sys.modules["optional_settings"]


def test_the_rule_for_autoreload(monkeypatch):
    extension = types.SimpleNamespace(UPDATE_RULES=[])
    monkeypatch.setitem(sys.modules, "IPython.extensions.autoreload", extension)
    old = tenfold.compile(lambda: 1)
    caller = tenfold.compile(lambda: old() + 10)
    assert (old(), caller()) == (1, 11)
    for new in (tenfold.compile(lambda: 2), lambda: 3):
        [(applies, update)] = extension.UPDATE_RULES
        assert applies(old, new) and not applies(old, len)
        update(old, new)
        assert (old(), caller()) == (new(), new() + 10)


ONE, ONES = decimal.Decimal(1), [decimal.Decimal("1.2345")] * 100


@pytest.mark.parametrize(
    "compute", [lambda: decimal.Decimal(2) / 3, lambda: (ONE + ONE) / 3, lambda: sum(ONES) / 6]
)
def test_the_decimal_context(compute):
    with decimal.localcontext() as context:
        after_each(compute, setting(context, "prec", 2), setting(context, "rounding", "ROUND_DOWN"))


def test_a_function_that_sets_the_decimal_context():
    @tenfold.compile
    def third():
        decimal.getcontext().prec = 3
        return ONE / 3

    for _ in range(2):
        with decimal.localcontext() as context:
            assert (third(), third(), context.prec) == (*[decimal.Decimal("0.333")] * 2, 3)
    assert third.cache_info().hits


@pytest.mark.parametrize("text", [str, np.array2string, lambda a: f"{[a]}"])
def test_print_options(text):
    with np.printoptions():
        after_each(lambda: text(np.linspace(0, 1, 4)), lambda: np.set_printoptions(precision=2))


@pytest.mark.parametrize(
    "make",
    [
        lambda: (X, X),
        lambda: collections.namedtuple("Pair", "a b")(X, 1.0),
        lambda: [X],
        lambda: {"a": X},
        lambda: functools.partial(np.add, 1),
        lambda: frozenset([1, 2]),
        lambda: "-".join("ab"),
        lambda: float("nan"),
    ],
)
def test_identity(make):
    one = make()
    other = copy.copy(one) if isinstance(one, list | dict) else make()
    for_each(
        lambda a, b: (a is b, operator.is_not(a, b), a is one),
        *itertools.product((one, other), repeat=2),
    )


def test_a_returned_tuple_is_itself():
    pair = X, 1.0
    assert tenfold.compile(lambda state: state)(pair) is pair


def test_a_deque_keeps_its_maxlen():
    def function(window):
        copies = window.copy(), copy.copy(window), window + window
        for made in copies:
            made.append(9)
        return window.maxlen, repr(window), [list(made) for made in copies]

    for_each(function, *((collections.deque([1, 2], n),) for n in (2, 3, None)))


def test_mappings_keep_their_kind():
    def function(counts, others, ordered, default):
        copied = default.copy()
        combined = counts | others, counts + others, counts - others, counts & others
        return combined, counts <= others, repr(counts), repr(ordered.copy()), copied["new"]

    counters = collections.Counter("aab"), collections.Counter("abbc")
    defaults = collections.defaultdict(int), collections.defaultdict(list)
    for_each(function, *((*counters, collections.OrderedDict(a=1), d) for d in defaults))


def test_a_set_keeps_its_order():
    numbers = set(range(40))
    numbers.difference_update(n for n in range(40) if n not in (1, 8, 32))
    for_each(lambda numbers: list(numbers), (numbers,))


@pytest.mark.parametrize(
    "read",
    [
        lambda items, key: len(list(itertools.groupby(items, key))),
        lambda items, key: len(list(itertools.groupby(items, key=key))),
        lambda items, key: len(list(itertools.filterfalse(key, items))),
        lambda items, key: bisect.bisect(items, 0, key=key),
    ],
)
def test_attributes_that_a_key_function_reads(read):
    items = [types.SimpleNamespace(size=0), types.SimpleNamespace(size=0)]
    after_each(lambda: read(items, operator.attrgetter("size")), setting(items[1], "size", 1))


def test_the_unit_of_a_duration():
    for_each(lambda step: str(step), (np.timedelta64(1, "s"),), (np.timedelta64(1, "ms"),))


class Model:
    def __init__(self):
        self.w = np.ones(4)

    @functools.cached_property
    def total(self):
        return self.w.sum()

    @functools.cached_property
    def mean(self):
        return self.total / 4

    @functools.cached_property
    def table(self):
        return np.random.default_rng(0).random(4)


def after_a_write(model, x):
    model.w += x
    first = model.mean
    model.w += x
    return first + model.total


def after_a_loop(model, x):
    w = model.w
    for v in np.tile(x, 5):
        w += v * model.table
    return model.total


def before_a_write(model, x):
    model.w /= model.total
    return model.total


def of_a_new_object(model, x):
    made = Model()
    made.w += x
    return made.mean


@pytest.mark.parametrize("function", [after_a_write, after_a_loop, before_a_write, of_a_new_object])
def test_a_cached_property_is_computed_at_its_first_use(function):
    compiled = tenfold.compile(function)
    for _ in range(3):
        got, want = Model(), Model()
        for _ in range(2):
            assert_same(compiled(got, X), function(want, X), ulps=4)
            assert_same(dict(sorted(vars(got).items())), dict(sorted(vars(want).items())), ulps=4)
    assert compiled.cache_info().traces <= 2


def test_a_cached_property_of_written_data_under_a_run_time_condition():
    def function(model, x):
        model.w += x
        return model.total if x[0] > 0 else x[0]

    def program(jit):
        f, model = jit(function), Model()
        return [(f(model, x), copy.deepcopy(vars(model))) for x in (-X, -X, X * 3, X, -X)]

    (f,) = agree(program)
    assert f.cache_info().traces == 2


class Lazy:
    def __init__(self):
        self.matrix, self._inverse, self.inversions = np.eye(2), None, 0

    @property
    def inverse(self):
        if self._inverse is None:
            self._inverse = np.linalg.inv(self.matrix)
            self.inversions += 1
        return self._inverse

    def update(self, z):
        if z @ self.inverse @ z > 0.3:
            self.matrix, self._inverse = self.matrix + np.outer(z, z), None
        return z @ self.inverse @ z


def test_a_lazy_attribute_that_a_branch_resets():
    def program(jit):
        update, lazy = jit(Lazy.update), Lazy()
        steps = (np.array([1.0, 0.5]) * scale for scale in (1, 2, 0.1, 4, 0.1, 0.1, 9, 20))
        return [(update(lazy, z), dict(vars(lazy))) for z in steps]

    (update,) = agree(program, ulps=2**12)
    assert update.cache_info().traces <= 3


def test_many_floats_become_one_array():
    def function(rows):
        table = np.array(rows)
        table[0] += 1
        return table, np.array([row[1] for row in rows[1:]]), X[:3] * rows

    compiled = tenfold.compile(function)
    for scale in (0.5, 1.5):
        rows = [[n * scale, -n * scale, 7] for n in range(70)]
        assert_same(compiled(rows), function(rows))
    assert compiled.cache_info().traces == 1
    assert compiled.lower(rows).ir("tensor").count("\n") < 50
