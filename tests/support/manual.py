"""Runs the examples in README.md and docs/ as a reader would: in order, in an empty folder.

| Block | What happens |
|---|---|
| `python` | It runs, in one module with the others. With a `__main__` test, it is a script. |
| `sh` | The lines run that use our commands or the page's files. |
| `diff` | It is applied. Such a page starts in a copy of the repository. |
| Any that starts with `# name.py` or `// name.mlir` | It is also saved under that name. |
| `text`, right after another | It is that one's output, warnings and exception included. |

A comment after `print(...)` is output too, unless it starts as prose does: `# a word in lower
case`. In output, `...` stands for anything, and all white space is alike.
"""

import ast
import contextlib
import doctest
import io
import os
import re
import shutil
import subprocess
import sys
import types
import warnings
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```\n", re.MULTILINE | re.DOTALL)

# The suite that runs a block: `make test`, `make test-integration` or `make test-torch`.
QUICK, INTEGRATION, PYTORCH = "quick", "integration", "pytorch"
_ALWAYS_INSTALLED = {*sys.stdlib_module_names, "ml_dtypes", "numpy", "scipy", "tenfold"}
_OUR_COMMAND = re.compile(r"(^|\| )(\w+=\S* )*tenfold(-opt)? ")
_PRINTED = re.compile(r"^ *print\(.*\)  # (?![a-z]+[,;:]? [a-z`])(.+)$", re.MULTILINE)


@dataclass
class Block:
    language: str
    code: str
    place: str
    suite: str
    output: str | None = None

    @property
    def file_name(self):
        match = re.match(r"(?:#|//) ([\w/]+\.\w+)\n", self.code)
        return match and match[1]

    @property
    def is_script(self):
        return '__name__ == "__main__"' in self.code


def name_of(page):
    """With its folder under docs/, since two folders may have pages of one name."""
    return page.as_posix().rpartition("/docs/")[2] if "docs" in page.parts else page.name


def blocks_of(page):
    text, blocks, end = page.read_text(encoding="utf-8"), [], 0
    for fence in FENCE.finditer(text):
        language, code = fence.groups()
        if language == "text" and blocks and text[end : fence.start()].isspace():
            blocks[-1].output = code
        else:
            line = text.count("\n", 0, fence.start()) + 1
            blocks.append(Block(language, code, f"{name_of(page)}:{line}", QUICK))
            blocks[-1].suite = _suite_of(blocks)
        end = fence.end()
    return blocks


def _suite_of(blocks):
    """That of the last block. Python with no imports goes on from the Python before it."""
    *earlier, block = blocks
    if block.language != "python":
        return INTEGRATION if block.language in ("sh", "diff") else QUICK
    packages = set(_imported_by(block.code))
    if "torch" in packages:
        return PYTORCH
    if block.is_script or not packages <= _ALWAYS_INSTALLED:
        return INTEGRATION
    suites = [other.suite for other in earlier if other.language == "python"]
    return suites[-1] if suites and not packages else QUICK


def _imported_by(code):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [node.module] if hasattr(node, "module") else [a.name for a in node.names]
            yield from (name.partition(".")[0] for name in names)


def pages_in(suite):
    return [page for page in PAGES if any(block.suite == suite for block in blocks_of(page))]


class Reader:
    """Follows pages in `folder`. The device `gpu` stands for "cuda"."""

    def __init__(self, folder, gpu, monkeypatch):
        self._folder, self._gpu, self._files = folder, gpu, []
        self._module = types.ModuleType("example")
        monkeypatch.setitem(sys.modules, "example", self._module)
        monkeypatch.chdir(folder)
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        monkeypatch.setenv("PYTHONPATH", f"{folder}{os.pathsep}{ROOT}")
        monkeypatch.setenv("TENFOLD_CACHE_DIR", str(folder / "cache"))

    def follow(self, page, suite):
        """The quick blocks run in every suite, since the others may need what they make."""
        blocks = [block for block in blocks_of(page) if block.suite in (QUICK, suite)]
        if any(block.language == "diff" for block in blocks):
            self.copy_repository()
        for block in blocks:
            self.run(block)

    def copy_repository(self):
        for name in ("tenfold", "tests"):
            shutil.copytree(ROOT / name, self._folder / name)
        shutil.copy(ROOT / "pyproject.toml", self._folder)

    def run(self, block):
        if block.file_name:
            self._save(block.file_name, block.code)
            self._files.append(block.file_name)
        if block.language == "diff":
            printed = self._process(block, "git", "apply", input=block.code)
        elif block.language == "sh":
            printed = self._process(block, "bash", "-eo", "pipefail", "-c", self._commands(block))
        elif block.language == "python":
            printed = self._python(block)
        else:
            return
        if (shown := block.output) is not None:
            assert _matches(shown, printed), f"{block.place} shows\n{shown}\nbut gives\n{printed}"
        lines = iter(printed.splitlines())
        for shown in _PRINTED.findall(block.code):
            found = any(_matches(shown, line) for line in lines)
            assert found, f"{block.place} shows\n{shown}\nbut gives\n{printed}"

    def _save(self, name, code):
        (file := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(code, encoding="utf-8")
        return file

    def _commands(self, block):
        """Another process has no simulator, so `--device cuda` needs the real thing."""
        return "\n".join(
            line
            for line in block.code.replace("\\\n", " ").splitlines()
            if _OUR_COMMAND.search(line) or any(name in line for name in self._files)
            if "--device cuda" not in line or self._gpu == "cuda"
        )

    def _process(self, block, *command, input=""):
        ended = subprocess.run(
            command, input=input, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        is_shown = block.output is not None and re.search("error", block.output, re.IGNORECASE)
        assert ended.returncode == 0 or is_shown, f"{block.place} failed:\n{ended.stdout}"
        return ended.stdout

    def _python(self, block):
        # Loops are only compiled if the function has a file.
        name = block.file_name or re.sub(r"\W", "_", block.place) + ".py"
        if block.is_script:
            return self._process(block, sys.executable, self._save(name, block.code))
        code = block.code.replace('device="cuda"', f'device="{self._gpu}"')
        compiled = compile(code, self._save(name, code), "exec")
        with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = lambda message, kind, *_: print(f"{kind.__name__}: {message}")
            try:
                exec(compiled, vars(self._module))
            except Exception as error:
                if type(error).__name__ not in (block.output or ""):
                    raise
                package = type(error).__module__.partition(".")[0]
                print(f"{package}.{type(error).__name__}: {error}".removeprefix("builtins."))
        return printed.getvalue().replace(self._gpu, "cuda")


def _matches(shown, printed):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(shown, printed, flags)
