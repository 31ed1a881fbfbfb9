"""What the rewriting of bytecode must get right in each version of Python."""

import types
from unittest import mock

import numpy as np
import pytest
from comparing import check, refusal

import tenfold
from tenfold.frontend.capture.syntax import opcodes

OFFSET = 1


def test_the_estimated_stack_is_deep_enough(monkeypatch):
    """Too small a one would corrupt memory."""
    assemble, spare = opcodes._assembled, []

    def measured(bytecode, original):
        code = assemble(bytecode, original)
        spare.append(code.co_stacksize - bytecode.compute_stacksize())
        return code

    def add(a, b):
        return a + b

    def contains(a, b):
        return a in b

    def store(a, b, c):
        a[b] = c

    def call(f, a):
        return f(*a, **{})

    def program(x, options):
        y, names = x.copy(), {f"{OFFSET:03}": "%d" % OFFSET}  # noqa: UP031
        store(y, 0, -options.scale)
        y[1:] += call(add, (x[:-1], OFFSET))
        return y if contains("001", names) and not options.scale < 0 else x

    monkeypatch.setattr(opcodes, "_assembled", measured)
    arguments = np.arange(4.0), types.SimpleNamespace(scale=2)
    assert np.array_equal(tenfold.compile(program)(*arguments), program(*arguments))
    assert len(spare) >= 5 and min(spare) >= 0


@pytest.mark.parametrize(
    "text",
    [
        "x if x[1] in (1.0, 2.0) else -x",
        "x if x[1] not in (1.0, 2.0) else -x",
        "[v for v in x if v in (1.0, 2.0)]",
        "{n for n in range(3) if x[n] in (1.0, 2.0)}",
        "x[1] in (1.0, 2.0) and x",
    ],
)
def test_a_jump_does_not_guess_at_a_traced_bool(text):
    assert "no source" in refusal(eval(f"lambda x: {text}"), np.arange(3.0))


@pytest.mark.parametrize("name", ["any", "all", "tuple", "list"])
def test_a_built_in_function_of_a_generator_is_a_call(name):
    check(eval(f"lambda x: {name}(v > 1 for v in x)"), np.arange(3.0))


def test_a_parameter_that_is_a_cell():
    def function(x, scale):
        return (lambda: x * scale)() + x

    check(function, np.arange(3.0), 2.0)


@pytest.mark.parametrize("width", [100, 130, 250, 300])
def test_long_lines_keep_their_numbers(width):
    """A line table that outruns its code corrupts memory."""
    indent, scope = " " * width, {}
    exec(f"def f(x):\n{indent}y = x + 1\n{indent}y = y * x\n{indent}return -y", scope)
    code = scope["f"].__code__
    hooked = opcodes.Rewriter(mock.Mock()).hooked(code)
    assert {line for *_, line in hooked.co_lines()} == {line for *_, line in code.co_lines()}
    assert list(hooked.co_lines())[-1][1] == len(hooked.co_code)
    check(scope["f"], np.arange(3))
