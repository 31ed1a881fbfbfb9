"""The stages of a function as HTML, each beside the Python that it came from.

The markup reads well by itself, since an untrusted notebook loses its scripts and style sheets.
It has no ids, so one notebook can hold many. All text passes through `escape`.
"""

from __future__ import annotations

import keyword
import re
import textwrap
from collections.abc import Iterator, Sequence
from html import escape
from importlib import resources
from io import StringIO
from typing import NamedTuple

from xdsl.dialects.builtin import FileLineColLoc
from xdsl.ir import Operation
from xdsl.printer import Printer

from tenfold.dialect.syntax import printable
from tenfold.jit.excerpt import Excerpt

# A file and a line.
Origin = tuple[str, int]

_PYTHON = re.compile(
    r"(?P<literal>(?s:'''.*?'''|\"\"\".*?\"\"\")|'(?:\\.|[^'\\\n])*'|\"(?:\\.|[^\"\\\n])*\""
    rf"|\b\d[\w.]*)|(?P<aside>#.*)|(?P<word>\b(?:{'|'.join(keyword.kwlist)})\b)"
)
_IR = re.compile(
    r'(?P<literal>"(?:\\.|[^"\\])*")|(?P<value>%\w+)|(?P<aside>(?<= ): .*)'
    r"|(?P<word>(?<![@\w.])[a-z]+\.[\w.]+)"
)
_SECTION = """\
<details{open}>
<summary><b>{name}</b> <small>{about}</small></summary>
<div style="display: flex; gap: 1em">
<pre class="tenfold-source" style="overflow: auto">{source}</pre>
<pre class="tenfold-stage" style="overflow: auto">{ir}</pre>
</div>
</details>
"""
# The other classes keep MathJax from taking dollar signs for formulas.
_FRAGMENT = """\
<div class="tenfold-page tex2jax_ignore mathjax_ignore">
<style>{css}</style>
<p class="tenfold-title"><b>{title}</b></p>
{body}</div>"""
_DOCUMENT = """\
<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="data:,">
<title>{title}</title>
<body style="margin: 1em">
{body}
</body>
</html>
"""


class Stage(NamedTuple):
    """The text of one stage, for a page."""

    name: str
    meaning: str
    lines: Sequence[str]
    origins: Sequence[Origin | None] = ()
    """Of each line. LLVM's stages have none."""

    @classmethod
    def of_module(cls, name: str, meaning: str, module: Operation) -> Stage:
        printer = _OriginPrinter(stream := StringIO())
        printer.print_op(module)
        return cls(name, meaning, stream.getvalue().split("\n"), printer.origins)


class _OriginPrinter(Printer):
    """A printer that notes each line's origin. An op with none takes that of the op around it."""

    def __init__(self, stream: StringIO) -> None:
        super().__init__(stream)
        self.origins: list[Origin | None] = [None]
        self._text, self._read = stream, 0
        self._origin: Origin | None = None

    def print_op(self, op: Operation) -> None:
        self._note_new_lines()
        outer = self._origin
        if isinstance(location := op.location, FileLineColLoc):
            self.origins[-1] = self._origin = location.filename.data, location.line.data
        super().print_op(op)
        self._note_new_lines()
        self._origin = outer

    def _note_new_lines(self) -> None:
        self._text.seek(self._read)
        self.origins += [self._origin] * self._text.read().count("\n")
        self._read = self._text.tell()


def document(title: str, source: Sequence[Excerpt], stages: Sequence[Stage]) -> str:
    """A page that needs nothing else."""
    return _DOCUMENT.format(title=escape(printable(title)), body=fragment(title, source, stages))


def fragment(
    title: str, source: Sequence[Excerpt], stages: Sequence[Stage], max_lines: int | None = None
) -> str:
    """The page, to embed. With `max_lines`, stages are cut short, and only the first is open."""
    origins = dict.fromkeys(origin for stage in stages for origin in stage.origins if origin)
    numbers = {origin: number for number, origin in enumerate(origins)}
    python = list(_source_lines(source, list(origins)))
    parts: list[str] = []
    for stage in stages:
        lines, shown = stage.lines[:max_lines], stage.origins[:max_lines]
        linked = {origin: numbers[origin] for origin in shown if origin}
        if shown:
            ir = _pane([*zip((_coloured(line, _IR) for line in lines), shown, strict=True)], linked)
        else:
            ir = escape("\n".join(lines))
        size = f"{len(stage.lines):,} lines"
        if len(lines) < len(stage.lines):
            size = f"the first {len(lines):,} of {size}; ir({stage.name!r}) gives them all"
        section = _SECTION.format(
            open=" open" * (max_lines is None or not parts),
            name=stage.name,
            about=escape(f"{stage.meaning} ({size})"),
            source=_pane(python, linked),
            ir=ir,
        )
        parts.append(section)
    return styled(title, f"{''.join(parts)}<script>{_file('page.js')}</script>\n")


def styled(title: str, body: str) -> str:
    """Markup under a title, with the style sheet."""
    return printable(_FRAGMENT.format(title=escape(title), body=body, css=_file("page.css")))


def python_markup(text: str) -> str:
    return _coloured(text, _PYTHON)


def _source_lines(
    source: Sequence[Excerpt], origins: Sequence[Origin]
) -> Iterator[tuple[str, Origin | None]]:
    """The markup of each line. A function that lies inside another is shown once."""
    spans = {excerpt: _origins_in(excerpt) for excerpt in source}
    shown: set[Origin] = set()
    file = None
    for excerpt, span in spans.items():
        if any(set(span) < set(other) for other in spans.values() if span[0] in other):
            continue
        if shown:
            yield "", None
        if excerpt.file != file:
            yield f"<b>{escape(file := excerpt.file)}</b>", None
        text = textwrap.dedent(excerpt.text.removesuffix("\n"))
        yield from zip(python_markup(text).split("\n"), span, strict=True)
        shown.update(span)
    for origin in sorted(set(origins) - shown):
        yield f"<i>{escape(origin[0])}: no source</i>", origin
    if not (source or origins):
        yield "<i>no source</i>", None


def _origins_in(excerpt: Excerpt) -> list[Origin]:
    count, file = excerpt.text.removesuffix("\n").count("\n") + 1, printable(excerpt.file)
    return [(file, excerpt.first_line + offset) for offset in range(count)]


def _pane(lines: Sequence[tuple[str, Origin | None]], linked: dict[Origin, int]) -> str:
    """Each line starts with its line number in the Python, which links the panes with no script."""
    width = max((len(str(origin[1])) for _, origin in lines if origin), default=0) + 1
    spans = []
    for markup, origin in lines:
        link = f' class="tenfold-linked" data-origin="{linked[origin]}"' if origin in linked else ""
        number = origin[1] if origin else ""
        spans.append(f"<span{link}><small>{number:>{width}}  </small>{markup}\n</span>")
    return "".join(spans)


def _coloured(text: str, tokens: re.Pattern[str]) -> str:
    """No element crosses the end of a line."""
    parts, end = [], 0
    for match in tokens.finditer(text):
        start = f'<span class="tenfold-{match.lastgroup}">'
        inside = escape(match[0]).replace("\n", f"</span>\n{start}")
        parts += [escape(text[end : match.start()]), f"{start}{inside}</span>"]
        end = match.end()
    return "".join(parts) + escape(text[end:])


def _file(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")
