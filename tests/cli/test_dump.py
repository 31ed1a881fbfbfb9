"""`tenfold dump` on Python files as people save them, and its HTML page."""

import os
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from pages import Page

from tenfold.cli.main import main

# Without its source, the loop would be refused.
SOURCE = '''\
import os
import tenfold
print("loading")

@tenfold.compile
def halve(x):
    """Jusqu'à ce que ce soit petit."""
    while x.sum() > 1:  # ½ each time
        x = x / 2
    return x

pick = tenfold.compile(lambda x, é=2: x * é if x[0] > 0 else x)
'''
SAVED = {
    "plain.py": SOURCE.encode(),
    "mark.py": SOURCE.encode("utf-8-sig"),
    "windows.py": SOURCE.replace("\n", "\r\n").encode("utf-8-sig"),
    "old_mac.py": SOURCE.replace("\n", "\r").encode(),
    "latin.py": f"# -*- coding: latin-1 -*-\n{SOURCE}".encode("latin-1"),
    "script": f"#!/usr/bin/env python\r\n# coding: cp1252\r\n{SOURCE}".encode("cp1252"),
    "tabs.py": SOURCE.replace("    ", "\t").replace("\n\n", "\n\f\n").rstrip().encode(),
    "C: mes modèles/12:30 模型 (1).py": SOURCE.encode(),
    os.fsdecode(b"caf\xe9.py"): SOURCE.encode(),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("model.py").write_text(SOURCE, encoding="utf-8")


@pytest.mark.parametrize("name", SAVED, ids=ascii)
def test_files_as_people_save_them(name, capfd):
    (file := Path(name)).parent.mkdir(exist_ok=True)
    file.write_bytes(SAVED[name])
    for function in ("halve", "pick"):
        assert main(["dump", f"model.py:{function}", "f64[4]"]) == 0
        want = capfd.readouterr().out
        assert main(["dump", f"{name}:{function}", "f64[4]"]) == 0
        assert capfd.readouterr().out == want and "scf." in want
    halve = runpy.run_path(str(file.absolute()))["halve"]
    np.testing.assert_array_equal(halve(np.full(4, 3.0)), np.full(4, 3 / 16))
    source = Page(halve.lower(np.ones(4))._repr_html_().encode().decode()).source["tensor"]
    assert "while x.sum() > 1:  # ½ each time\n" in source


def test_a_file_that_changes_the_folder(capfd):
    Path("moves.py").write_text(f"{SOURCE}\nos.mkdir('data')\nos.chdir('data')", encoding="utf-8")
    page = Path("page.html").absolute()
    assert main(["dump", "moves.py:halve", "f64[4]", "--html", "page.html"]) == 0
    assert "scf.while" in Page(page.read_text("utf-8")).ir["tensor"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (SOURCE.encode("utf-16"), "is not Python source"),
        (SOURCE.encode("latin-1"), "is not Python source"),
        (b"# coding: nonsense\n", "nonsense"),
        (b"", "has no function 'halve'"),
    ],
    ids=["utf-16", "undeclared", "unknown", "empty"],
)
def test_what_python_refuses_is_refused(content, cause, capfd):
    Path("bad.py").write_bytes(content)
    assert main(["dump", "bad.py:halve", "f64[4]"]) == 1
    out, error = capfd.readouterr()
    assert not out and error.startswith("tenfold: error: bad.py") and cause in error


def test_the_page_goes_to_standard_output_or_to_a_file(capfd):
    assert main(["dump", "model.py:halve", "f64[4]", "--html"]) == 0
    html = capfd.readouterr().out
    assert html.startswith("<!DOCTYPE html>") and "Jusqu'à" in Page(html).source["asm"]
    assert main(["dump", "--html", "model.py:halve", "f64[4]"]) == 0
    assert Page(capfd.readouterr().out).ir["target"] == Page(html).ir["target"]
    assert main(["dump", "model.py:halve", "f64[4]", "--html", "é.html", "--target", "cuda"]) == 0
    assert not capfd.readouterr().out
    assert ".entry" in Page(Path("é.html").read_text("utf-8")).ir["ptx"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["model.py:halve", "f64[4]", "--html", "model.py"], "such as page.html"),
        (["model.py:halve", "--html", "f64[4]"], "such as page.html"),
        (["model.py:halve", "f64[4]", "--html", "absent/page.html"], "No such file"),
        (["model.py:absent", "f64[4]", "--html", "old.html"], "no function"),
    ],
)
def test_a_mistake_overwrites_nothing(words, cause, capfd):
    Path("old.html").write_text("old")
    assert main(["dump", *words]) == 1
    assert cause in capfd.readouterr().err
    files = {file.name: file.read_text("utf-8") for file in Path().iterdir()}
    assert files == {"model.py": SOURCE, "old.html": "old"}
