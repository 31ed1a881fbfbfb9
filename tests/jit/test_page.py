"""A lowered function as HTML. tests/integration/test_browser.py has it in a browser."""

import re
import runpy

import numpy as np
import pytest
from comparing import sample
from pages import HOSTILE, HOSTILE_FILE, MARKUP, Page

import tenfold
from tenfold.jit import lowered as lowered_module
from tenfold.jit.lowered import IR_STAGES, whole_page

X = sample(6)


def damped(x):
    return np.tanh(x)


def through(x):
    return damped(x)


@tenfold.compile
def model(x, rate):
    def shifted(y):
        return y + rate

    for _ in range(10):
        x = shifted(through(x))
    return x


def line_numbers(page, stage, op):
    return {int(line.split()[0]) for line in page.ir[stage].splitlines() if op in line}


@pytest.mark.parametrize(("target", "assembly"), [("cpu", "asm"), ("cuda", "ptx")])
def test_every_stage_is_beside_the_source(target, assembly):
    lowered = model.lower(X, 0.5, target=target)
    page = Page(lowered._repr_html_())
    assert list(page.ir) == [*IR_STAGES, "llvm", assembly]
    for stage in IR_STAGES:
        assert re.sub(r"(?m)^.{5}", "", page.ir[stage]) == lowered.ir(stage)
        assert line_numbers(page, stage, ".tanh") == {damped.__code__.co_firstlineno + 1}
    assert page.ir[assembly] == lowered.ir(assembly).rstrip()
    for source in page.source.values():
        assert re.findall(r"def (\w+)", source) == ["model", "shifted", "through", "damped"]


def test_the_plain_text():
    stages = "ir(stage) gives tensor, fused, loops, target, llvm"
    assert repr(model.lower(X, 0.5)) == (
        f"<Lowered model(x: f64[6], rate: f64) for cpu; {stages}, asm>"
    )
    assert repr(model.lower(X, 0.5, target="cuda")).endswith(f"for cuda sm_80; {stages}, ptx>")


def test_a_gradient_and_a_lambda():
    page = Page(tenfold.grad(lambda x: damped(x).sum()).lower(X)._repr_html_())
    assert "  lambda x: damped(x).sum()\n" in page.source["fused"]
    assert "return np.tanh(x)" in page.source["fused"]


@pytest.mark.parametrize("function", [eval("lambda x: np.exp(x)"), np.exp])
def test_a_function_with_no_source(function):
    page = Page(tenfold.compile(function).lower(X)._repr_html_())
    assert "no source" in page.source["tensor"] and "tenfold.exp" in page.ir["tensor"]


def test_a_source_that_has_since_been_edited_is_not_shown(tmp_path):
    (file := tmp_path / "edited.py").write_text("def f(x):\n    return x + 1\n")
    function = runpy.run_path(str(file))["f"]
    file.write_text("def f(x):\n    return x - 25\n")
    source = Page(tenfold.compile(function).lower(X)._repr_html_()).source["tensor"]
    assert "no source" in source and "25" not in source.replace(str(file), "")


def test_a_notebook_gets_the_start_of_a_long_stage(monkeypatch):
    monkeypatch.setattr(lowered_module, "MAX_LINES_IN_NOTEBOOK", 5)
    lowered = tenfold.compile(damped).lower(X)
    brief, whole = lowered._repr_html_(), whole_page(lowered)
    assert max(len(text.splitlines()) for text in Page(brief).ir.values()) == 5
    assert "the first 5 of" in brief and "the first" not in whole.partition("<script>")[0]
    assert Page(whole).ir["asm"] == lowered.ir("asm").rstrip()


def test_users_text_stays_text(tmp_path):
    (file := tmp_path / HOSTILE_FILE).write_text(HOSTILE, encoding="utf-8")
    hostile = whole_page(tenfold.compile(runpy.run_path(str(file))["größe"]).lower(X))
    page, plain = Page(hostile), Page(whole_page(tenfold.compile(damped).lower(X)))
    assert (page.tags, page.attributes, page.scripts) == (plain.tags, plain.attributes, 1)
    assert str(file) in page.source["tensor"]
    assert all(line in page.source["tensor"] for line in HOSTILE.splitlines()[2:-1])
    assert MARKUP.partition('"')[0] in page.ir["tensor"]
