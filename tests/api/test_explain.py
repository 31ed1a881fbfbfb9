"""The `tenfold` logger says what changed, in the user's terms."""

import enum
import functools
import logging
import math
import subprocess
import sys
import types

import numpy as np
import pytest
from comparing import sample

import tenfold
from tenfold.api import explain
from tenfold.frontend import trace_cache

X = sample(7)
SCALE, CONFIG = 2.5, {"gain": 3.0}


class Mode(enum.Enum):
    FAST, EXACT = 1, 2


@pytest.fixture
def said(caplog):
    """Gives the causes that were logged since it was last asked."""
    caplog.set_level(logging.INFO, "tenfold")

    def causes():
        records = [record for record in caplog.records if record.name == "tenfold"]
        caplog.clear()
        assert all(record.levelno == logging.INFO for record in records)
        return [record.args[1] for record in records]

    return causes


def first(x, *others, **named):
    return x


def locked(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        (sample(3), sample(4), "shape (3,) -> (4,)"),
        (X, sample((2, 3), "f4"), "dtype float64 -> float32, shape (7,) -> (2, 3)"),
        (X, X.astype(">f8"), "dtype float64 -> >f8"),
        (X, sample(14)[::2], "strides (8,) -> (16,)"),
        (locked(X), X, "writeable False -> True"),
        (None, X, "None -> ndarray of float64 (7,)"),
        (tenfold.tensor(X), tenfold.tensor(X[:5]), "shape (7,) -> (5,)"),
        (1, 2, "1 -> 2"),
        (1, 1.5, "1 -> 1.5"),
        (1.5, np.float32(2), "type float -> float32"),
        (True, False, "True -> False"),
        ("a", "100%s", "'a' -> '100%s'"),
        (Mode.FAST, Mode.EXACT, "Mode.FAST -> Mode.EXACT"),
        (np.sin, np.cos, "sin -> cos"),
        (np.float32, np.int8, "float32 -> int8"),
        ([1], [1, 2], "length 1 -> 2"),
        ([1], (1,), "type list -> tuple"),
        (type("Kind", (), {}), type("Kind", (), {}), "Kind -> another Kind"),
    ],
)
def test_an_argument(said, before, after, change):
    function = tenfold.compile(first)
    function(before), function(after), function(after)
    assert said() == [f"argument `x`: {change}"]


def test_the_whole_message(caplog):
    caplog.set_level(logging.DEBUG, "tenfold")
    function = tenfold.compile(lambda x: x * 3)
    for x in (sample(10), sample(11), sample(11, np.float32)):
        function(x)
    name = f"<lambda> ({__file__}:{function.__code__.co_firstlineno})"
    assert [(record.levelname, record.getMessage()) for record in caplog.records] == [
        ("DEBUG", f"Traced {name} for the first time. Compiled new machine code."),
        ("INFO", f"Retraced {name}: argument `x`: shape (10,) -> (11,). Reused machine code."),
        (
            "INFO",
            f"Retraced {name}: argument `x`: dtype float64 -> float32. Compiled new machine code.",
        ),
    ]


def test_the_nearest_trace_is_not_always_the_latest(said):
    function = tenfold.compile(lambda x, y, z: x)
    function(X, "a", "p"), function(X[:3], "b", "q"), function(X, "a", "r")
    assert said() == [
        "argument `x`: shape (7,) -> (3,); argument `y`: 'a' -> 'b'; argument `z`: 'p' -> 'q'",
        "argument `z`: 'p' -> 'r'",
    ]


def test_globals_and_items(said, monkeypatch):
    function = tenfold.compile(lambda x: x * SCALE + CONFIG["gain"] + CONFIG.get("bias", 0))
    function(X)
    for value in (3.5, 4.5):
        monkeypatch.setitem(globals(), "SCALE", value)
        function(X)
    assert said() == ["global `SCALE`: 2.5 -> 3.5 (now a run-time value)"]
    monkeypatch.setitem(CONFIG, "gain", 3)
    function(X)
    assert said() == ["`CONFIG['gain']`: 3.0 -> 3"]
    monkeypatch.setitem(CONFIG, "bias", 1)
    function(X)
    assert said() == ["`'bias' not in CONFIG` is no longer true"]


def test_attributes_closures_and_helpers(said):
    def double(x):
        return x + x

    class Layer:
        mode = "a"

        @tenfold.compile
        def run(self, x):
            return helper(x) if self.mode == "a" else helper(x)[::-1]

    layer, helper = Layer(), first
    layer.run(X)
    helper = double
    layer.run(X)
    layer.mode = "b"
    layer.run(X)
    replaced, changed = said()
    assert replaced.startswith("closure variable `helper`: first (") and "-> double (" in replaced
    assert changed == "`self.mode`: 'a' -> 'b'"


@pytest.mark.parametrize(
    ("function", "change"),
    [
        (lambda x, rate: x if rate > 1 else x[::-1], "`rate > 1`: False -> True"),
        (lambda x, rate: x[: math.ceil(rate * 2)], "`ceil(rate * 2)`: 1 -> 3"),
    ],
)
def test_an_answer_that_python_asked_for(said, function, change):
    function = tenfold.compile(function)
    function(X, 0.5), function(X, 0.25), function(X, 1.5)
    assert said() == [change]


def test_the_form_of_the_call(said):
    function = tenfold.compile(first)
    function(X), function(X, None), function(X, None, axis=None)
    assert said() == [
        "the number of positional arguments: 1 -> 2",
        "the keyword arguments: () -> ('axis',)",
    ]


def test_overlap(said):
    function = tenfold.compile(lambda a, b: np.copyto(a, b))
    x = sample(14)
    function(x[:7], x[7:]), function(x[:7], x[3:10])
    assert said() == ["the arrays that overlap: none -> `a` with `b`"]


def test_long_values_and_many_changes_are_cut_short(said):
    pairs = [(list(range(100)), [*range(99), 0]), (10**5000, -(10**5000))]
    for before, after in [*pairs, (tuple("abcdefghij"), tuple("ABCDEFGHIJ"))]:
        function = tenfold.compile(first)
        function(before), function(after)
    causes = said()
    assert causes[0].startswith("`x` no longer holds exactly (0, 1, 2, ")
    assert causes[-1].endswith("`x[7]`: 'h' -> 'H'; 2 more")
    assert max(map(len, causes)) < 300


@pytest.mark.parametrize("limit", ["MAX_SIGNATURES", "MAX_TRACES_PER_SIGNATURE"])
def test_an_evicted_trace(said, monkeypatch, limit):
    monkeypatch.setattr(trace_cache, limit, 2)
    function = tenfold.compile(lambda x, options: options.name)
    for n in (1, 2, 3, 1):
        function(X[:n] if limit == "MAX_SIGNATURES" else X, types.SimpleNamespace(name=str(n)))
    assert ["evicted" in cause for cause in said()] == [False, False, True]


def test_a_call_that_raises(said):
    function = tenfold.compile(lambda x: x.reshape(7))
    function(X)
    for _ in range(2):
        with pytest.raises(ValueError, match="reshape"):
            function(X[:3])
    assert said() == [
        "argument `x`: shape (7,) -> (3,)",
        "nothing changed, but a trace that raises is not kept",
    ]


def test_a_gradient_has_its_own_name(caplog):
    caplog.set_level(logging.INFO, "tenfold")
    gradient = tenfold.grad(lambda x: x.sum())
    gradient(X), gradient(X[:6])
    (message,) = caplog.messages
    assert message.startswith("Retraced grad_<lambda> (") and "`x`: shape (7,) -> (6,)" in message


def test_explaining_runs_none_of_the_users_code(caplog):
    calls = []

    class Name(str):
        def __repr__(self):
            calls.append("repr")

        __str__ = __repr__

    @functools.lru_cache(maxsize=1)
    def setting(name):
        calls.append("setting")
        return len(name)

    def run(level):
        caplog.set_level(level, "tenfold")
        calls.clear()
        function = tenfold.compile(lambda x, name: x[: setting(name)])
        function(X, Name("a")), function(X, Name("bc"))
        return list(calls)

    assert run(logging.WARNING) == run(logging.INFO) == ["setting", "setting"]
    assert "argument `name`: Name('a') -> Name('bc'); `setting(...)`: 1 -> 2" in caplog.text


def test_no_text_is_made_while_it_is_off(said, caplog, monkeypatch):
    function = tenfold.compile(first)
    with monkeypatch.context() as patch, caplog.at_level(logging.WARNING, "tenfold"):
        patch.delattr(explain, "text_of")
        function(X), function(X[:3])
    function(X[:4])
    assert said() == ["argument `x`: shape (3,) -> (4,)"]


def test_it_prints_nothing_until_it_is_asked_to():
    script = (
        "import logging, tenfold; f = tenfold.compile(lambda x: x); f('a'); f('b'); "
        "logging.basicConfig(); logging.getLogger('tenfold').setLevel('INFO'); f('c')"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == (
        "",
        "INFO:tenfold:Retraced <lambda> (<string>:1): argument `x`: 'b' -> 'c'. "
        "Reused machine code.\n",
    )
