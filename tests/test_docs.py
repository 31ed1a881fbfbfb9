"""The manual says what the code does."""

import re
import runpy
from pathlib import Path

from tenfold.lowering.universe import UNIVERSE

ROOT = Path(__file__).parent.parent


def test_readme_example(capsys):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    exec(example, {})
    printed = capsys.readouterr().out
    assert "tenfold.kernel" in printed and "CacheInfo(hits=0, traces=1, compiles=1)" in printed


def test_gradients_example(capsys):
    page = (ROOT / "docs" / "gradients.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert capsys.readouterr().out.endswith("12.0\n")


def test_loops_example(capsys, tmp_path):
    page = (ROOT / "docs" / "loops.md").read_text()
    (script := tmp_path / "solve.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    runpy.run_path(str(script))
    assert capsys.readouterr().out == "True\n"


def test_the_list_of_functions_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "list_supported.py"))
    page = script["PAGE"].read_text()
    assert script["updated"](page) == page, "run `make docs`"


def test_every_pass_is_described():
    page = (ROOT / "docs" / "architecture.md").read_text()
    assert [name for name in UNIVERSE.all_passes if f"`{name}`" not in page] == []
