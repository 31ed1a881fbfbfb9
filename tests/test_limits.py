"""Up to each limit things work. Past it they are refused, under caps on time and memory."""

import itertools
import math
import runpy
from pathlib import Path

import numpy as np
import pytest
from capped import error_of
from comparing import assert_same, check, check_copies, sample
from xdsl.utils.exceptions import ParseError, VerifyException

import tenfold
from tenfold import limits
from tenfold.cli.run import run_module
from tenfold.dialect.module import parse_module, to_text

X = np.arange(4.0) + 100


@pytest.fixture(scope="module", autouse=True)
def _compiler_is_loaded():
    """Once here, and not in each child process."""
    tenfold.compile(lambda x: -x)(X)


def refusal_under_caps(function, *arguments):
    kind, message = error_of(tenfold.compile(function), *arguments, seconds=10)
    assert issubclass(kind, tenfold.TraceError), message
    return message


UNITS = {
    "MAX_OPERATIONS": "operations",
    "MAX_STEPS": "steps",
    "MAX_INPUTS": "inputs",
    "MAX_FLOW_DEPTH": "levels;",
    "MAX_IR_OPERATIONS": "operations",
    "MAX_IR_DEPTH": "open brackets",
    "MAX_IR_RANK": "axes, or",
    "MAX_INTEGER_BITS": "bits",
    "MAX_EXPANSION": "characters",
    "MAX_RANK": "axes for",
    "MAX_ELEMENTS": "elements",
}


def test_the_manual_states_every_limit():
    page = (Path(__file__).parent.parent / "docs/reference/errors.md").read_text(encoding="utf-8")
    assert set(UNITS) == {name for name in vars(limits) if name.startswith("MAX_")}
    for name, unit in UNITS.items():
        n = getattr(limits, name)
        assert f" {n:,} {unit}" in page or f" 2^{math.log2(n):g} {unit}" in page, name


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_numpys_highest_rank(dtype):
    def function(a):
        a[..., 1:] += a[..., :-1]
        return a.T + 1, a.sum(0), a @ a.swapaxes(-1, -2)

    check_copies(function, sample((2, *[1] * (limits.MAX_RANK - 3), 3, 4), dtype))


def many_operations(x):
    return sum([x * len(str(i)) for i in range(10**9)])


def many_steps(x):
    letters = 0
    for word in itertools.repeat("word", 600_000):
        letters += len(word)
    return x + letters


def endless(x):
    while True:
        x = x + 1


def quicksort(a, low, high):
    if low < high:
        i = low
        for j in range(low, high):
            if a[j] < a[high]:
                a[i], a[j] = a[j], a[i]
                i += 1
        quicksort(a, low, i - 1)
        quicksort(a, i + 1, high)


def bottomless(x):
    return bottomless(x)


def nested(value, depth, width=1):
    for _ in "." * depth:
        value = [value] * width
    return value


TOO_MUCH = {
    "operations": (many_operations, X, "50,000 operations"),
    "steps": (many_steps, X, "500,000 steps"),
    "while True": (endless, X, "never ends"),
    "recursion on data": (lambda x: quicksort(x, 0, 29), np.arange(30.0), "40 deep"),
    "recursion with no end": (bottomless, X, "nested too deeply"),
    "deep argument": (lambda a: a, nested(X, 1000), "nested too deeply"),
    "deep result": (lambda x: nested(-x, 1000), X, "nested too deeply"),
}


@pytest.mark.parametrize(("function", "argument", "message"), TOO_MUCH.values(), ids=TOO_MUCH)
def test_a_function_past_a_limit(function, argument, message):
    said = refusal_under_caps(function, argument)
    assert message in said and "test_limits.py" in said


def cycling(x):
    for _ in itertools.cycle("ab"):
        pass


def stepping(x):
    for _ in itertools.chain(x):
        pass


def doubling(x, depth=60):
    return doubling(doubling(x, depth - 1), depth - 1) if depth else x + 1


@pytest.mark.parametrize(
    ("limit", "function", "argument"),
    [
        ("capture.control_flow.loops.MAX_STEPS", cycling, X),
        ("tracer.trace.MAX_STEPS", stepping, np.broadcast_to(X, (10**7, 4))),
        ("tracer.trace.MAX_OPERATIONS", doubling, X),
        ("tracer.trace.MAX_INPUTS", lambda a: 1, nested(X, 60, width=2)),
    ],
    ids=["endless iterator", "rows", "exponential calls", "exponential argument"],
)
def test_what_cannot_be_foretold_stops_at_the_limit(limit, function, argument, monkeypatch):
    monkeypatch.setattr(f"tenfold.frontend.{limit}", 300)
    assert "more than" in refusal_under_caps(function, argument)


def test_a_long_loop_that_breaks_early_is_not_refused():
    def function(x):
        for i in range(10**9):
            if str(i) == "50":
                break
        return x + i

    check(function, X)


def test_a_recursion_that_ends_once_its_loop_is_unrolled():
    def descend(x, depth):
        return x if depth == 0 else descend(x + 1, depth - 1)

    def function(x):
        for depth in range(6):
            x = descend(x, depth)
        return x

    check(function, X)


def test_containers_a_hundred_deep():
    got = tenfold.compile(lambda a, x: (a, nested(-x, 100)))(nested(X, 100), X)
    assert_same(got, (nested(X, 100), nested(-X, 100)))


def test_branches_at_and_past_their_depth(tmp_path):
    def branching(depth):
        lines = [f"{' ' * n}if x[0] > {n}:\n {' ' * n}y += 1" for n in range(1, depth + 1)]
        file = tmp_path / f"depth{depth}.py"
        file.write_text("\n".join(["def f(x):\n y = 0", *lines, " return x + y"]))
        return runpy.run_path(str(file))["f"]

    deepest = branching(limits.MAX_FLOW_DEPTH)
    saved = tenfold.compile(deepest).lower(X).ir("target", locations=True)
    assert_same(run_module(parse_module(saved), [("x", X)]), [deepest(X)])
    assert "40 deep" in refusal_under_caps(branching(limits.MAX_FLOW_DEPTH + 1), X)


def test_an_impossible_constant_is_a_memory_error():
    kind, _ = error_of(tenfold.compile(lambda x: np.arange(10**12) * x[0]), X)
    assert issubclass(kind, MemoryError)


def holding(attribute):
    return f"builtin.module attributes {{a = {attribute}}} {{}}"


# Each gives text with so many brackets open.
NESTINGS = {
    "regions": lambda n: "%c = arith.constant true " + "scf.if %c {" * n + "}" * n,
    "arrays": lambda n: holding("[" * (n - 1) + "]" * (n - 1)),
    "dictionaries": lambda n: holding("{a = " * (n - 1) + "1" + "}" * (n - 1)),
    "types": lambda n: holding("tuple<" * (n - 1) + ">" * (n - 1)),
    "affine": lambda n: holding(f"affine_map<(d0) -> {'(' * (n - 2)}d0{')' * (n - 2)}>"),
}


@pytest.mark.parametrize("nesting", NESTINGS.values(), ids=NESTINGS)
def test_ir_at_and_past_its_depth(nesting):
    printed = to_text(parse_module(nesting(limits.MAX_IR_DEPTH)))
    assert printed.startswith("builtin.module")
    for depth in (limits.MAX_IR_DEPTH + 1, 10**6):
        kind, message = error_of(parse_module, nesting(depth), seconds=5)
        assert kind is ParseError and "80 brackets deep" in message


def test_ops_are_counted_exactly(monkeypatch):
    text = tenfold.compile(lambda x: x[1:] * 2.5).lower(X).ir(locations=True)
    count = len(list(parse_module(text).walk()))
    monkeypatch.setattr(limits, "MAX_IR_OPERATIONS", count)
    parse_module(text)
    monkeypatch.setattr(limits, "MAX_IR_OPERATIONS", count - 1)
    with pytest.raises(ParseError, match="operations"):
        parse_module(text)


def doubling_aliases():
    return "#a0 = 1\n" + "".join(f"#a{n + 1} = [#a{n}, #a{n}]\n" for n in range(60))


TOO_MUCH_TEXT = {
    "operations": (lambda: "scf.yield\n" * (limits.MAX_IR_OPERATIONS + 1), "1,000,000 operations"),
    "rank": (lambda: holding(f"tensor<{'1x' * 129}f32>"), "at most 128 axes"),
    "extent": (lambda: holding(f"tensor<{2**63}xf32>"), "64 bits"),
    "digits": (lambda: holding("9" * 10**6), "not valid here"),
    "bits": (lambda: holding("1 : i99999999999"), "65,536 bits"),
    "splat": (lambda: holding("dense<1.0> : tensor<99999x99999xf32>"), "fills at most"),
    "aliases": (lambda: doubling_aliases() + holding("#a60"), "stands for more than"),
    "signs": (lambda: holding(f"affine_map<(d0) -> ({'- ' * 9999}d0)>"), "too deeply"),
    "open string": (lambda: holding('"' + "a" * 99), "closing string"),
}


@pytest.mark.parametrize(("text", "message"), TOO_MUCH_TEXT.values(), ids=TOO_MUCH_TEXT)
def test_ir_past_a_limit(text, message):
    kind, said = error_of(lambda: parse_module(text()), seconds=10)
    assert kind is ParseError and message in said


def filling(shape):
    return f"""func.func @f() -> tensor<{shape}xi8> {{
      %one = tenfold.constant 1 : i8
      %all = tenfold.broadcast %one : i8 -> tensor<{shape}xi8>
      return %all : tensor<{shape}xi8>
    }}"""


@pytest.mark.parametrize(
    ("shape", "expected", "message"),
    [
        (f"{limits.MAX_ELEMENTS}", MemoryError, "memory"),
        (f"{limits.MAX_ELEMENTS + 1}", VerifyException, "too large"),
        (f"{2**32}x{2**32}", VerifyException, "too large"),
        ("1x" * limits.MAX_RANK + "2", VerifyException, "at most 64 axes"),
    ],
)
def test_huge_shapes_in_ir(shape, expected, message):
    kind, said = error_of(lambda: run_module(parse_module(filling(shape)), []))
    assert issubclass(kind, expected) and message in said
