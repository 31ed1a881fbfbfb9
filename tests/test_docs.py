"""The manual says what the code does. `manual.py` has the rules for its examples."""

import re
import runpy

import pytest
from manual import (
    FENCE,
    INTEGRATION,
    PAGES,
    PYTORCH,
    QUICK,
    ROOT,
    Reader,
    blocks_of,
    name_of,
    pages_in,
)

from tenfold.lowering.universe import UNIVERSE


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=name_of)


@pytest.fixture
def reader(tmp_path, gpu, monkeypatch):
    return Reader(tmp_path, gpu, monkeypatch)


@each(pages_in(QUICK))
def test_examples(page, reader):
    reader.follow(page, QUICK)


@each(PAGES)
def test_no_example_hides_under_another_language(page):
    known = {"python", "sh", "diff", "text", "mlir", "toml"}
    assert [block.place for block in blocks_of(page) if block.language not in known] == []
    assert "```" not in prose_of(page), "a fence must start its line"


def page_with(folder, *blocks):
    (page := folder / "page.md").write_text("\n".join(f"```{block}\n```\n" for block in blocks))
    return page


@pytest.mark.parametrize(
    "blocks",
    [
        ["python\nprint(1 + 1)  # 3"],
        ["python\nprint(12)  # 1"],
        ["python\nprint(1 + 1)", "text\n3"],
        ["python\n1 / 0"],
        ["python\n1 / 0", "text\nZeroDivisionError: other words"],
        ["python\n1 / 1", "text\nZeroDivisionError: ..."],
        ['python\nif __name__ == "__main__":\n    1 / 0'],
        ["python\n# fails.py\nimport sys\nassert 'pytest' in sys.modules", "sh\npython fails.py"],
    ],
)
def test_a_wrong_example_fails(blocks, reader, tmp_path):
    with pytest.raises((AssertionError, ZeroDivisionError), match=r"page\.md:|by zero"):
        reader.follow(page_with(tmp_path, *blocks), INTEGRATION)


def test_each_example_has_a_suite(tmp_path):
    lines = ["import numpy", "import dask.array", "x = 1", "from torch import nn", "import re"]
    page = page_with(tmp_path, *(f"python\n{line}" for line in lines), "sh\ntenfold info")
    suites = [QUICK, INTEGRATION, INTEGRATION, PYTORCH, QUICK, INTEGRATION]
    assert [block.suite for block in blocks_of(page)] == suites


def prose_of(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each(PAGES)
def test_links_resolve(page):
    def resolves(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors_of(target))

    links = re.findall(r"\]\((?!https?:)(\S+?)\)", re.sub(r"`[^`]*`", "", prose_of(page)))
    assert [link for link in links if not resolves(link)] == []


def test_the_source_files_that_pages_name_exist():
    folders = ("tenfold", "tests", "scripts", "benchmarks", "examples")
    files = [file.as_posix() for name in folders for file in (ROOT / name).rglob("*.py")]
    named = {name for page in PAGES for name in re.findall(r"`(\w+/[\w/]+\.py)`", prose_of(page))}
    assert [name for name in named if not any(f.endswith(f"/{name}") for f in files)] == []


def test_the_readme_links_every_page():
    readme, *pages = PAGES
    assert [page for page in pages if f"({page.relative_to(ROOT)})" not in prose_of(readme)] == []


def test_the_generated_lists_are_current():
    script = runpy.run_path(str(ROOT / "scripts" / "generate_reference.py"))
    for page in script["PAGES"]:
        text = page.read_text(encoding="utf-8")
        assert script["updated"](text) == text, "run `make docs`"


def test_the_reference_lists_every_pass():
    page = prose_of(ROOT / "docs" / "reference" / "passes.md")
    assert set(re.findall(r"^\| `([\w-]+)` \| \S", page, re.MULTILINE)) == set(UNIVERSE.all_passes)
