"""A program is data: it survives a file, runs without the compiler, and may call any object."""

import os
import subprocess
import sys

import numpy as np
import pytest
from comparing import BFLOAT16, assert_same, sample

import tenfold
from tenfold.codegen.signature import signature_of
from tenfold.dialect.module import entry_of, parse_module
from tenfold.jit.compiler import CodeCache
from tenfold.jit.devices import backend_for
from tenfold.runtime import loader
from tenfold.runtime.callers import for_caller
from tenfold.runtime.program import decode, encode

X, ROWS = sample(40), np.array([3, 1, 39])

WITHOUT_THE_COMPILER = """
import sys
sys.modules["xdsl"] = None  # so that importing it raises
import numpy as np
from tenfold.runtime.loader import load

with open("f.program", "rb") as file:
    f = load(file.read())
x, rows = np.load("x.npy"), np.load("rows.npy")
outputs = f.call(x, rows, 0.5)
np.savez("results.npz", *(outputs[position] for position in f.positions), x)
try:
    f.call(x, rows + 1, 0.5)
except IndexError as error:
    print(error)
print(f.call(x[:5], rows, 0.5))
layers = ("codegen", "lowering", "dialect")
print([name for name in layers if f"tenfold.{name}" in sys.modules])
"""


def executable_of(function, arguments, device):
    module = parse_module(tenfold.compile(function).lower(*arguments).ir())
    body = CodeCache(backend_for(device)).code_for(module)
    return body.bind(for_caller(signature_of(entry_of(module)), arguments, results_on_host=True))


def everything(x, rows, limit):
    picked = x[rows] * np.array([1.5, -2.0, 7.0])  # a check, and constant data
    x[0] = 9
    return picked, x[x > limit], np.sort(x)[::-1], x[rows[0] :]


def test_a_saved_program_runs_without_the_compiler(device, tmp_path):
    if device not in ("cpu", "cuda"):
        pytest.skip("the simulator interprets IR")
    program = executable_of(everything, [X, ROWS, 0.5], device).program
    assert program.code.host_calls and program.signature.dynamic_outputs
    (tmp_path / "f.program").write_bytes(loader.save(program))
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "rows.npy", ROWS)
    child = subprocess.run(
        [sys.executable, "-c", WITHOUT_THE_COMPILER],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.path.dirname(tenfold.__path__[0])},
        capture_output=True,
        text=True,
    )
    assert child.returncode == 0, child.stderr
    error, unsuitable, imported = child.stdout.splitlines()
    assert "index 40 is out of bounds" in error
    assert (unsuitable, imported) == ("NotImplemented", "[]")
    with np.load(tmp_path / "results.npz") as saved:
        assert_same(list(saved.values()), [*everything(x := X.copy(), ROWS, 0.5), x])


def test_every_record_comes_back_equal(device, gpu):
    def function(x, rows, limit, halves, swapped, count):
        return *everything(x, rows, limit), halves * 2, swapped + count

    halves, swapped = sample(4, BFLOAT16), sample(4).astype(">f4")
    arguments = [X, ROWS, 0.5, halves, swapped, np.longlong(2)]
    for name in {device, gpu}:
        program = executable_of(function, arguments, name).program
        again = decode(encode(program))
        assert again == program
        assert [i.dtype.char for i in again.signature.inputs] == list("dldEfq")


def test_a_damaged_or_foreign_program_is_refused(monkeypatch):
    content = loader.save(executable_of(lambda x: -x, [X], "cpu").program)
    assert_same(loader.load(content).call(X), (-X,))
    with pytest.raises(tenfold.TenfoldError, match="damaged"):
        loader.load(content[:-1])
    monkeypatch.setattr("tenfold.runtime.disk_cache._SOURCE", "another release")
    with pytest.raises(tenfold.TenfoldError, match="other packages"):
        loader.load(content)
