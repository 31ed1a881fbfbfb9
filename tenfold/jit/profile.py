"""A line profile: the time of each source line of one call, as data, as text and as HTML."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple

from tenfold.dialect.syntax import printable
from tenfold.jit import page

# The time around the program is shown from this share of the total on.
MIN_SHARE_AROUND = 0.02
# Cold caches add up to a few hundred microseconds to a call, which matters up to here.
_MAX_COLD_SECONDS = 1e-3
# In the text, notes start after the longest line that is no wider than this.
_MAX_SOURCE_WIDTH = 72
_MAX_PLACES = 4

_HEADINGS = "time", "share", "line"
_AROUND = "around the program: checking the arguments, and making the results"
_LEGEND = "~ is an estimate: a part of the time of a fused kernel or of a loop."
_COLD = "This was one run, on cold caches. So short a call is quicker when it is repeated."
_ROW = (
    '<tr><td class="tenfold-number">{time}</td>'
    '<td class="tenfold-number tenfold-share" style="background-size: {width:.0%} 70%">{share}</td>'
    '<td class="tenfold-number"><small>{line}</small></td><td>{source}</td><td>{notes}</td></tr>\n'
)


class Row(NamedTuple):
    """One source line that has taken time, or has a mark."""

    file: str
    line: int
    function: str
    source: str
    """Empty if the function has none."""
    seconds: float
    is_estimate: bool
    shared_with: tuple[tuple[str, int], ...]
    """The file and the line of each other that is in one kernel, or one tight loop, with it."""
    marks: tuple[str, ...]
    """What ran in Python, ran on one thread or was unrolled there."""


@dataclass(frozen=True, repr=False, eq=False)
class Profile:
    """The profile of one call. `str` and `repr` give its text, and a notebook shows a table."""

    name: str
    about: str
    """Where the call ran, in words."""
    result: Any
    seconds: float
    """Of the whole call: that of the rows, and `seconds_around`."""
    rows: list[Row]

    @property
    def seconds_around(self) -> float:
        """The time of no line: for the guards and the results, and for copies to a GPU and back."""
        return max(self.seconds - sum(row.seconds for row in self.rows), 0.0)

    @property
    def _title(self) -> str:
        return f"{self.name}: {duration(self.seconds)} {self.about}"

    @property
    def _footer(self) -> list[str]:
        is_cold = bool(self.rows) and self.seconds < _MAX_COLD_SECONDS
        return [_LEGEND] * any(row.is_estimate for row in self.rows) + [_COLD] * is_cold

    def _groups(self) -> Iterator[tuple[str, list[Row]]]:
        """The rows of each function under a heading, dedented, and then the time around them."""
        for (file, function), group in itertools.groupby(self.rows, lambda r: (r.file, r.function)):
            rows = list(group)
            sources = textwrap.dedent("\n".join(row.source for row in rows)).split("\n")
            rows = [row._replace(source=text) for row, text in zip(rows, sources, strict=True)]
            heading = f"{file}, in {function}" if function else file
            yield heading + " (no source)" * (not any(sources)), rows
        if self.rows and self.seconds_around >= MIN_SHARE_AROUND * self.seconds:
            yield _AROUND, [Row("", 0, "", "", self.seconds_around, False, (), ())]

    def _share(self, row: Row) -> float:
        return row.seconds / self.seconds if self.seconds else 0.0

    def _numbers(self, row: Row) -> tuple[str, str, str]:
        time, line = "~" * row.is_estimate + duration(row.seconds), str(row.line or "")
        return (time, f"{self._share(row):.0%}", line) if row.seconds >= 1e-9 else ("", "", line)

    def __repr__(self) -> str:
        def columns(time: str, share: str, line: str) -> str:
            return f"{time:>9} {share:>5} {line:>5}  "

        groups = list(self._groups())
        widths = [len(row.source) for _, rows in groups for row in rows]
        width = max((n for n in widths if n <= _MAX_SOURCE_WIDTH), default=0)
        lines = [self._title, *["", columns(*_HEADINGS)] * bool(groups)]
        for heading, rows in groups:
            lines.append(heading)
            for row in rows:
                notes = "; ".join([*row.marks, *_sharing(row)])
                remark = f"  <- {notes}" * bool(notes)
                lines.append(f"{columns(*self._numbers(row))}{row.source:{width}}{remark}")
        lines += ["", *self._footer]
        return printable("\n".join(line.rstrip() for line in lines).rstrip())

    def _repr_html_(self) -> str:
        parts = []
        for heading, rows in self._groups():
            parts.append(f'<tr><th colspan="5">{escape(heading)}</th></tr>\n')
            for row in rows:
                notes = [f'<b class="tenfold-mark">{escape(mark)}</b>' for mark in row.marks]
                notes += [f"<small>{escape(text)}</small>" for text in _sharing(row)]
                cells = dict(zip(_HEADINGS, self._numbers(row), strict=True))
                cells["source"] = f"<code>{page.python_markup(row.source)}</code>"
                parts.append(_ROW.format(**cells, notes=" ".join(notes), width=self._share(row)))
        head = "".join(f'<td class="tenfold-number"><small>{h}</small></td>' for h in _HEADINGS)
        table = f"<table>\n<tr>{head}</tr>\n{''.join(parts)}</table>\n" * bool(parts)
        footer = "".join(f"<p><small>{escape(text)}</small></p>\n" for text in self._footer)
        return page.styled(self._title, table + footer)


def duration(seconds: float) -> str:
    """A time as text, with three digits."""
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if (number := seconds / size) >= 0.9995:
            return f"{number:.{(number < 9.995) + (number < 99.95)}f} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def _sharing(row: Row) -> list[str]:
    """The other lines of its kernel, as in "timed with lines 3-5 and helpers.py:8"."""
    own = _ranges([line for file, line in row.shared_with if file == row.file])
    places = [*own]
    for file in dict.fromkeys(file for file, _ in row.shared_with if file != row.file):
        lines = _ranges([line for other, line in row.shared_with if other == file])
        places += [f"{file.rpartition('/')[2]}:{text}" for text in lines]
    if len(places) > _MAX_PLACES:
        return [f"timed with {len(row.shared_with)} other lines"]
    noun = "" if not own else "line " if len(own) == 1 and own[0].isdigit() else "lines "
    return [f"timed with {noun}{', '.join(places)}"] * bool(places)


def _ranges(numbers: Sequence[int]) -> list[str]:
    runs = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return [f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans]
