"""Finding the source of a function, and using it only if it gives the code that is running."""

import doctest
import gc
import linecache
import math
import subprocess
import sys
import weakref

import pytest
from plain_runtime import Plain, agree, cell, rewritten

from tenfold.frontend.capture.syntax.rewriting import captured


def is_captured(function):
    return captured(function.__code__, function.__globals__, Plain()) is not function.__code__


def test_lambdas_on_one_line():
    for function in (lambda n: n or 1), (lambda n: n or 1.0), (lambda n: lambda m: m or n)(2):
        assert repr(rewritten(function)(0)) == repr(function(0))


SIGN = "def sign(x):\n    return math.copysign(1, x) if x else 0.0\n"


@pytest.mark.parametrize("first", ["", "import math\n", "from __future__ import annotations\n"])
def test_notebook_cells(first):
    agree(cell(first + SIGN, math=math)["sign"], (0,), (-2,))


def test_doctests():
    text = ">>> def f(x):\n...     return x or 1\n>>> rewritten(f)(0)\n1\n"
    test = doctest.DocTestParser().get_doctest(text, {"rewritten": rewritten}, "f", None, 0)
    assert doctest.DocTestRunner().run(test) == (0, 2)


@pytest.mark.parametrize(
    "edited", [SIGN.replace("0.0", "-0.0"), SIGN.replace("if x", "if not x"), "def sign(x:", ""]
)
def test_source_that_does_not_match_is_not_used(tmp_path, edited):
    (path := tmp_path / "edited.py").write_text(edited)
    exec(compile(SIGN, str(path), "exec"), scope := {})
    assert not is_captured(scope["sign"])


def test_an_edited_module_is_read_again(tmp_path):
    for text in SIGN, SIGN.replace("0.0", "None"):
        (path := tmp_path / "edited.py").write_text(text)
        exec(compile(text, str(path), "exec"), scope := {"math": math})
        agree(scope["sign"], (0,))


def test_a_command_is_its_own_source():
    program = (
        "import numpy, tenfold\n"
        "def halve(x):\n"
        "    while x[0] > 1:\n"
        "        x = x / 2\n"
        "    return x\n"
        "print(tenfold.compile(halve)(numpy.array([6.0])))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, "a"], text=True) == "[0.75]\n"


def test_straight_code_is_not_looked_up(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(linecache, "getlines")
        result = is_captured(lambda x: x + 1)
    assert not result


def test_the_cache_does_not_keep_code_alive():
    runtime, code = Plain(), cell(SIGN)["sign"].__code__
    assert captured(code, {}, runtime) is captured(code, {}, runtime)
    reference, code = weakref.ref(code), None
    gc.collect()
    assert reference() is None
