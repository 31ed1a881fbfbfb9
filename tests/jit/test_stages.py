"""Every stage is real IR: it prints, parses back, and runs from its text."""

import platform
import re

import numpy as np
import pytest
from comparing import BFLOAT16, assert_same, assert_values, normal, sample
from op_table import values
from xdsl.transforms.canonicalize import CanonicalizePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

import tenfold
from tenfold.cli.run import run_module
from tenfold.codegen.signature import signature_of
from tenfold.dialect.module import entry_of, new_context, parse_module, to_text
from tenfold.jit.compiler import CodeCache
from tenfold.jit.cpu import CpuBackend
from tenfold.runtime.cpu.machine import CpuMachine, host


def awkward_constants(x):
    table = np.array([np.inf, -0.0, np.nan, 1e-45], np.float32)
    return x * table, x * -0.0, x - np.inf, x + 1e30, x.astype("u8") + (2**64 - 1), (x > 0) | True


def update(x, row):
    x[1:] += x[:-1] * row
    return x, x.T[1]


def look_up_and_count(x, rows):
    counts = np.zeros(len(x))
    np.add.at(counts, rows, 1)
    return (x[rows] * 2)[::-1], counts


PROGRAMS = {
    "math": (lambda x, s: (np.tanh(x) * (s + 1),), normal((5, 70), np.float32), 2.0),
    "tiny axis": (lambda x, m: (x / 255 - m,), sample((50, 3), np.uint8), normal(3)),
    "check": (lambda a, e: (a**e,), sample((40, 3), int), np.arange(3)),
    "constants": (awkward_constants, np.arange(4, dtype=np.float32)),
    "halves": (lambda a, b: (a * 0.1 - np.inf, b * 0.1), normal(9, "f2"), normal(9, BFLOAT16)),
    "layouts": (lambda a, b: (a + b,), sample((40, 50))[::-1], sample((50, 40)).T),
    "rows": (lambda x: (np.exp(x) / np.exp(x).sum(1, keepdims=True),), sample((9, 40)) * 0),
    "columns": (lambda x: (x.sum(0), x.argmax(keepdims=True), x.T.cumsum(1)), sample((70, 9))),
    "product": (lambda a, b: (np.maximum(a @ b.T, 1),), sample((9, 20)), sample((30, 20))),
    "indices": (look_up_and_count, sample((9, 20)), np.abs(sample(50, np.int32)) - 1),
    "update": (update, sample((6, 9)), sample(9)),
}


@pytest.mark.parametrize("stage", ["tensor", "fused", "loops", "target"])
@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_stage_round_trips_and_runs(program, stage):
    function, *arguments = program
    lowered = tenfold.compile(function).lower(*arguments)
    text = lowered.ir(stage)
    assert to_text(parse_module(text)) == text
    assert to_text(parse_module(lowered.ir(stage, locations=True))) == text

    inputs = [("", np.array(argument)) for argument in arguments]
    got = run_module(parse_module(text), inputs)
    with np.errstate(all="ignore"):
        want = function(*(a.copy() if isinstance(a, np.ndarray) else a for a in arguments))
    assert_same(got, list(want), ulps=4)

    module = parse_module(text)
    for upstream in (CanonicalizePass(), CommonSubexpressionElimination()):
        upstream.apply(new_context(), module)
    assert_same(run_module(module, inputs), list(want), ulps=4)


def test_the_code_is_vectorised_and_calls_no_math_library():
    lowered = tenfold.compile(lambda x: np.exp(x) * np.sin(x) ** x).lower(normal(99, np.float32))
    assert re.search(r"fmul <\d+ x float>", lowered.ir("llvm"))
    called = set(re.findall(r"^declare .*@([\w.]+)\(", lowered.ir("llvm"), re.MULTILINE))
    assert called and all(name.startswith(("llvm.", "tenfold_")) for name in called)
    assert not any(re.match(r"llvm\.(exp|log|sin|cos|pow)", name) for name in called)
    assert "tenfold_body" in lowered.ir("asm")


def test_locations_point_at_the_python():
    text = tenfold.compile(update).lower(sample((6, 9)), sample(9)).ir("loops", locations=True)
    assert f'test_stages.py":{update.__code__.co_firstlineno + 1}:' in text


def test_unknown_stage():
    with pytest.raises(ValueError, match="tensor, fused"):
        tenfold.compile(lambda x: -x).lower(sample(2)).ir("middle")


def test_a_pipeline_continues_from_the_dump_of_any_pass(tmp_path, monkeypatch):
    def function(x):
        x[1:] += x[:-1] - x[1:].max(1, keepdims=True)
        return x.sum(0)

    with monkeypatch.context() as patch:
        patch.setenv("TENFOLD_DUMP", str(tmp_path / "new"))
        tenfold.compile(function)(sample((6, 9)))
    (folder,) = (tmp_path / "new").iterdir()
    names = [file.name for file in sorted(folder.iterdir())]
    assert names[:2] == ["00-input.mlir", "01-tenfold-grad.mlir"]
    assert names[-1].endswith("asm.s")
    for file in folder.glob("*.mlir"):
        (got,) = run_module(parse_module(file.read_text()), [("", sample((6, 9)))])
        assert_values(got, function(sample((6, 9))))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs baseline x86-64 code")
def test_portable_paths():
    def function(halves, singles):
        return halves.astype(np.float32), singles.astype(np.float16), np.floor(singles[::3])

    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        exact = halves[:0x7C00].astype(np.float32)
        singles = np.concatenate(
            [(exact[1:] + exact[:-1]) / 2, exact * 1.0001, values(exact.dtype)]
        )
        want = function(halves, singles)
    module = parse_module(tenfold.compile(function).lower(halves, singles).ir())
    code = CodeCache(CpuBackend(CpuMachine(host().triple, "x86-64", frozenset()))).code_for(module)
    assert_same(code.bind(signature_of(entry_of(module))).call(halves, singles), want)
