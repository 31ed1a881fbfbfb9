"""`tenfold` and `tenfold-opt`: their output, and short messages for bad input."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from capped import capped
from comparing import assert_same, sample

from tenfold.cli import main, opt
from tenfold.cli.dump import parse_argument

SOURCE = """
import numpy as np
print("loading")
def scale(x, s, n=1):
    return x * s + n, x > 0
def branch(x):
    return id(x)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Files as people save them: a byte-order mark, CRLF, and an awkward path."""
    folder = tmp_path / "my modèle"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("model.py").write_text(SOURCE, encoding="utf-8-sig", newline="\r\n")
    np.save("x.npy", np.asfortranarray(sample((4, 8), ">f4")))
    np.save("s.npy", 2.5)
    return folder


def command(*arguments):
    program = Path(sys.executable).with_name(arguments[0])
    return subprocess.run([program, *arguments[1:]], capture_output=True, text=True)


def saved_stage(capfd, stage="tensor"):
    assert main.main(["dump", "model.py:scale", "f32[4, 8]", "2.5", "--stage", stage]) == 0
    Path("f.mlir").write_text(capfd.readouterr().out, encoding="utf-8-sig", newline="\r\n")


@pytest.mark.parametrize("stage", ["tensor", "target"])
def test_dump_then_run(folder, capfd, stage):
    saved_stage(capfd, stage)
    assert command("tenfold", "run", "f.mlir", "x.npy", "s.npy", "-o", "out.npz").returncode == 0
    x = sample((4, 8), np.float32)
    with np.load("out.npz") as saved:
        assert_same(dict(saved), {"arr_0": x * 2.5 + 1, "arr_1": x > 0})


@pytest.mark.parametrize(("stage", "advice"), [("target", "--device cuda"), ("ptx", "LLVM's")])
def test_gpu_stages_are_dumped_with_no_gpu_and_not_run_on_the_cpu(folder, capfd, stage, advice):
    arguments = ["model.py:scale", "f32[4, 8]", "2.5", "--stage", stage, "--arch", "sm_90"]
    assert main.main(["dump", *arguments]) == 0
    Path("f.mlir").write_text(capfd.readouterr().out)
    assert main.main(["run", "f.mlir", "x.npy", "s.npy", "-o", "out.npz"]) == 1
    assert advice in capfd.readouterr().err


def test_opt_runs_passes_on_a_saved_file(folder, capfd):
    saved_stage(capfd)
    assert opt.main(["f.mlir", "-p", "tenfold-store-values,tenfold-form-kernels"]) == 0
    assert capfd.readouterr().out.count("tenfold.kernel") == 2


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [(["f32[2]", "-1e-3"], "2xf32"), (["f64[1000000,1000000]", "bf16[1]"], "1000000x1000000xf64")],
)
def test_dump_arguments(folder, capfd, arguments, expected):
    assert main.main(["dump", "model.py:scale", *arguments]) == 0
    assert expected in capfd.readouterr().out


def test_dump_knows_complex_dtypes():
    dtypes = [parse_argument(text).dtype for text in ("c64[2]", "c128", "complex64[]")]
    assert dtypes == [np.complex64, np.complex128, np.complex64]


def test_opt_names_a_binary_file(folder, capfd):
    assert opt.main(["x.npy"]) == 1
    assert "x.npy is not UTF-8 text" in capfd.readouterr().err


def test_info(capfd):
    assert main.main(["info"]) == 0
    assert "threads" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py:f"], "missing.py: No such file"),
        (["x.npy:f"], "x.npy is not Python source"),
        (["model.py"], "FILE.py:FUNCTION"),
        (["model.py:other"], "no function 'other'"),
        (["model.py:scale", "f31[4]"], "cannot read the argument 'f31[4]'"),
        (["model.py:scale", "f32[4]"], "missing 1 required"),
        (["model.py:branch", "f32[4]"], "model.py:7, in branch"),
    ],
)
def test_dump_errors(folder, capfd, arguments, message):
    assert main.main(["dump", *arguments]) == 1
    assert message in capfd.readouterr().err


@pytest.mark.parametrize(
    ("edit", "inputs", "message"),
    [
        (("", ""), ["x.npy"], "takes 2 arrays"),
        (("", ""), ["s.npy", "s.npy"], "s.npy holds float64[], but %x is float32[4, 8]"),
        (("", ""), ["model.py", "s.npy"], "model.py is not a .npy file"),
        (("version = 1", "version = 2"), [], "format version 2"),
        (("arith.mulf", "arith.times"), [], "arith.times"),
        (("%n = arith.constant 32", "%n = arith.constant 9999999999"), ["x.npy", "s.npy"], "died"),
    ],
)
def test_run_errors(folder, capfd, edit, inputs, message):
    saved_stage(capfd, "loops")
    Path("f.mlir").write_text(Path("f.mlir").read_text().replace(*edit))
    assert capped(lambda: main.main(["run", "f.mlir", *inputs, "-o", "out.npz"])) == 1
    said = capfd.readouterr().err
    assert message in said and "Traceback" not in said
    assert not Path("out.npz").exists()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("func.func @f( {", [], "f.mlir:1"),
        ("func.func @f(%x: i8) { %y = tenfold.exp %x : i8 \n return }", [], "not defined on int8"),
        ("\n", [], "f.mlir is empty"),
        ("", ["-p", "tenfold-nothing"], "tenfold-nothing"),
        ("", ["-p", "cse{a=1"], "pass pipeline"),
    ],
)
def test_opt_errors_lose_nothing(folder, capfd, text, options, message):
    Path("f.mlir").write_text(text)
    assert opt.main(["f.mlir", "-o", "f.mlir", *options]) == 1
    assert message in capfd.readouterr().err
    assert Path("f.mlir").read_text() == text


def test_dump_learns_what_a_host_call_gives(tmp_path, capsys):
    (file := tmp_path / "sets.py").write_text(
        "import numpy as np\nf = lambda x: np.union1d(x, x) * 2"
    )
    assert main.main(["dump", f"{file}:f", "f32[1000]"]) == 0
    assert "tenfold.host_call" in (text := capsys.readouterr().out) and "tenfold.multiply" in text
