"""The commands take files as people save them, and lose nothing when one is bad."""

import os
import resource
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from capped import capped
from comparing import BFLOAT16, assert_same, sample

import tenfold
from tenfold.cli import main, opt

X = sample((4, 6), np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "mes données 数"
    folder.mkdir()
    monkeypatch.chdir(folder)
    save_program(X)
    np.save("x.npy", X)
    return folder


def save_program(argument):
    Path("f.mlir").write_text(tenfold.compile(lambda x: x + x).lower(argument).ir())


def run(*inputs, output="out.npz"):
    return main.main(["run", "f.mlir", *inputs, "-o", output])


def result():
    with np.load("out.npz") as saved:
        return saved["arr_0"]


@pytest.fixture(scope="module", autouse=True)
def _runtime_is_compiled():
    """Once here, and not in each child process."""
    tenfold.compile(lambda x: -x)(X)


@pytest.mark.parametrize(
    ("array", "version"),
    [
        (np.asfortranarray(X), (1, 0)),
        (X.astype(">f4"), (2, 0)),
        (np.asfortranarray(X.astype(">i2")), (3, 0)),
        (np.array(2.5, ">f8"), None),
        (X[:0], None),
        (np.asfortranarray(X.astype(BFLOAT16)), None),
    ],
    ids=["Fortran", "big-endian", "both", "0-d", "empty", "bfloat16"],
)
def test_arrays_in_any_form(array, version):
    native = array.astype(array.dtype.newbyteorder("="), order="C")
    save_program(native)
    with open("é x.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    assert run("é x.npy") == 0
    assert_same(result().view(native.dtype), np.asarray(native + native))


class _Touches:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def header_edited(old, new):
    return lambda: Path("x.npy").write_bytes(Path("x.npy").read_bytes().replace(old, new, 1))


def archived():
    with open("x.npy", "wb") as file:
        np.savez(file, X)


BAD_ARRAYS = {
    "pickled": (lambda: np.save("x.npy", np.array([_Touches()])), "Object arrays"),
    "text": (lambda: np.save("x.npy", X.astype(str)), "holds str"),
    "truncated": (lambda: os.truncate("x.npy", 150), "not a .npy file"),
    "half a header": (lambda: os.truncate("x.npy", 40), "not a .npy file"),
    "no bytes": (lambda: os.truncate("x.npy", 0), "not a .npy file"),
    "claims more": (header_edited(b"6), }" + b" " * 12, b"6" + b"0" * 12 + b"), }"), "not a .npy"),
    "claims less": (header_edited(b"(4, 6)", b"(4, 5)"), "more than the float32[4, 5]"),
    "open bracket": (header_edited(b"(4, 6)", b"((4, 6"), "not a .npy file"),
    "archive": (archived, "save each array with np.save"),
    "folder": (lambda: (os.remove("x.npy"), os.mkdir("x.npy")), "Is a directory"),
    "missing": (lambda: os.remove("x.npy"), "No such file"),
}


@pytest.mark.parametrize(("spoil", "message"), BAD_ARRAYS.values(), ids=BAD_ARRAYS)
def test_a_bad_array_is_named_and_the_old_output_stays(spoil, message, capfd):
    spoil()
    Path("out.npz").write_text("earlier results")
    before = sorted(os.listdir())
    assert capped(lambda: run("x.npy")) == 1
    said = capfd.readouterr().err
    assert message in said and "x.npy" in said
    assert Path("out.npz").read_text() == "earlier results"
    assert sorted(os.listdir()) == before


@pytest.mark.parametrize("output", ["x.npy", "f.mlir", "link"])
def test_run_does_not_write_over_an_input(output, capfd):
    os.symlink("x.npy", "link")
    before = Path(output).read_bytes()
    assert run("x.npy", output=output) == 1
    assert "is also an input" in capfd.readouterr().err
    assert Path(output).read_bytes() == before


COMMANDS = [lambda to: run("x.npy", output=to), lambda to: opt.main(["f.mlir", "-o", to])]


@pytest.mark.parametrize("command", COMMANDS, ids=["run", "opt"])
def test_an_output_that_cannot_be_written(command, capfd):
    def on_a_full_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (250, 250))
        return command("out")

    assert capped(on_a_full_disk) == 1
    assert "out: File too large" in capfd.readouterr().err
    for output, message in [("no/out", "no/out: No such file"), (".", ".: Is a directory")]:
        assert command(output) == 1
        assert message in capfd.readouterr().err
    assert sorted(os.listdir()) == ["f.mlir", "out", "x.npy"]


def test_an_output_keeps_its_link_and_its_mode():
    Path("private").touch(0o600)
    os.symlink("private", "out.npz")
    assert run("x.npy") == 0
    assert_same(result(), X + X)
    assert Path("out.npz").is_symlink() and Path("private").stat().st_mode & 0o777 == 0o600


def test_opt_rewrites_a_file_in_place():
    assert opt.main(["f.mlir", "-p", "tenfold-form-kernels", "-o", "f.mlir"]) == 0
    assert "tenfold.kernel" in Path("f.mlir").read_text()
    assert run("x.npy") == 0
    assert_same(result(), X + X)


SOURCE = """
def größe(x, k):
    while x[k[0]] < 100:
        x = x + 7
    return x
"""


def test_names_outside_ascii_survive_in_an_ascii_locale(folder):
    """They are in the locations, and in the messages of checks."""
    (source := folder / "modèle.py").write_text(SOURCE, encoding="utf-8")
    function = runpy.run_path(str(source))["größe"]
    text = tenfold.compile(function).lower(X[0], np.array([2])).ir(locations=True)
    Path("é.mlir").write_text(f"// café\n{text}", encoding="utf-8-sig", newline="\r\n")
    np.save("x.npy", X[0])
    np.save("k.npy", np.array([9]))
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    def command(name, *arguments, **options):
        program = Path(sys.executable).with_name(name)
        return subprocess.run([program, *arguments], env=ascii_only, capture_output=True, **options)

    piped = command("tenfold-opt", "--print-debuginfo", input=Path("é.mlir").read_bytes())
    assert piped.stdout.decode().strip() == text.strip(), piped.stderr
    failed = command("tenfold", "run", "é.mlir", "x.npy", "k.npy", "-o", "out.npz")
    assert b"index 9 is out of bounds" in failed.stderr and rb"mod\xe8le.py:3" in failed.stderr


def test_an_error_in_a_long_line_shows_only_its_surroundings(capfd):
    Path("f.mlir").write_text(f'%a = tenfold.data "{"00" * 100_000}" : memref<100000xi8> oops')
    assert opt.main(["f.mlir"]) == 1
    said = capfd.readouterr().err
    assert "f.mlir:1:" in said and "oops" in said and len(said) < 1000
