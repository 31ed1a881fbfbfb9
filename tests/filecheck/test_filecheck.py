"""Runs the `// RUN: tenfold-opt ... | filecheck %s` line of each .mlir file, in this process."""

import re
import shlex
from pathlib import Path

import pytest
from filecheck.main import main as filecheck

from tenfold.cli import opt
from tenfold.lowering.universe import UNIVERSE

FOLDER = Path(__file__).parent
FILES = sorted(FOLDER.rglob("*.mlir"))


def run_lines(file):
    return re.findall(r"^// RUN: (.*)$", file.read_text(), re.MULTILINE)


@pytest.mark.parametrize("file", FILES, ids=lambda file: str(file.relative_to(FOLDER)))
def test_file(file, tmp_path, capsys):
    assert run_lines(file)
    for line in run_lines(file):
        producer, checker = (
            [str(file) if word == "%s" else word for word in shlex.split(part)]
            for part in line.split(" | ")
        )
        assert (producer[0], checker[0]) == ("tenfold-opt", "filecheck")
        assert opt.main(producer[1:]) == 0, capsys.readouterr().err
        output = tmp_path / "output"
        output.write_text(capsys.readouterr().out)
        with pytest.raises(SystemExit) as ended:
            filecheck(["filecheck", *checker[1:], f"--input-file={output}"])
        assert ended.value.code == 0, "".join(capsys.readouterr()) + output.read_text()


def test_every_pass_has_a_file():
    lines = " ".join(line for file in FILES for line in run_lines(file))
    assert set(UNIVERSE.all_passes) - set(re.findall(r"tenfold[\w-]+", lines)) == set()
