"""Formatting with `%`, whose fields must not cut, pad or convert a placeholder."""

from __future__ import annotations

import itertools
import operator
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from tenfold.frontend.tracer import placeholders
from tenfold.frontend.tracer.values import Traced

_FIELD = re.compile(r"%(?:\((?P<key>[^()]*)\))?(?P<options>[-+ #\d.*]*[hlL]?)(?P<letter>.?)", re.S)


class Template:
    """Stands for the text to the left of `%`."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __mod__(self, given: Any) -> str:
        fields = [field for field in _FIELD.finditer(self._text) if field[0] != "%%"]
        keys = [field["key"] for field in fields]
        values = list(given) if isinstance(given, tuple) else [given]
        if keys and None not in keys and isinstance(given, Mapping):
            values = [given[key] for key in keys]
        elif any(keys) or sum(map(_values_taken, fields)) != len(values):
            return self._text % given  # Python knows what to make of that
        return _FIELD.sub(partial(_filled, iter(values)), self._text)


def _values_taken(field: re.Match[str]) -> int:
    return 1 + field["options"].count("*")


def _filled(values: Iterator[Any], field: re.Match[str]) -> str:
    if field[0] == "%%":
        return "%"
    *stars, value = itertools.islice(values, _values_taken(field))
    options, letter, widths = field["options"], field["letter"], list(map(operator.index, stars))
    if letter in ("s", "r", "a") and not _formatted("any", f"{options}s", *widths):
        return ""  # so that no placeholder stands for an empty text
    if isinstance(value, Traced) and not value.has_value:
        return value.text(_formatted, options + letter, *widths)
    if letter not in ("s", "r", "a"):
        return _formatted(value, options + letter, *widths)
    text = _formatted(value, letter)
    shown = _formatted(placeholders.shown(text), f"{options}s", *widths)
    if not placeholders.is_unknown(text):
        return shown
    return placeholders.derived(_formatted, shown, text, f"{options}s", *widths)


def _formatted(value: Any, form: str, *widths: int) -> str:
    return f"%{form}" % (*widths, value)
