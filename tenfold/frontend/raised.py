"""Keeps traced values from leaving a trace inside an exception."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tenfold.frontend.python.stand_ins import Opaque, StandIn
from tenfold.frontend.source import is_user_class
from tenfold.frontend.traced import Traced

# An exception may refer to a large web of outside objects, which hold nothing traced.
MAX_DEPTH = 6


Convert = Callable[[Any], Any]


def traced_values_in(error: BaseException) -> list[Any]:
    found: dict[int, Any] = {}
    _convert(error, lambda value: found.setdefault(id(value), value))
    return list(found.values())


def replace_traced_values(error: BaseException, values: Sequence[Any]) -> None:
    """`values` are in the order of `traced_values_in`."""
    traced = traced_values_in(error)
    real = dict(zip(map(id, traced), values, strict=True))
    _convert(error, lambda value: real[id(value)])


def _convert(error: BaseException, convert: Convert) -> None:
    for link in _chain(error):
        link.args = _converted(link.args, convert, MAX_DEPTH)
        _converted(vars(link), convert, MAX_DEPTH)
        if isinstance(link, AttributeError) and isinstance(link.obj, Traced | StandIn | Opaque):
            link.obj = None  # Python keeps the owner only to suggest other names


def _converted(value: Any, convert: Convert, depth: int) -> Any:
    """Lists, dicts and objects are changed in place, and only where they hold a traced value."""
    kind = type(value)
    if issubclass(kind, Traced | StandIn | Opaque):
        return convert(value)
    if depth == 0:
        return value
    if issubclass(kind, tuple):
        items = _converted(list(value), convert, depth)
        return value if all(map(operator.is_, items, value)) else tuple.__new__(kind, items)
    if kind in (list, dict):
        for key, item in list(enumerate(value) if kind is list else value.items()):
            if (new := _converted(item, convert, depth - 1)) is not item:
                value[key] = new
    elif (kind is types.SimpleNamespace or is_user_class(kind)) and kind.__dictoffset__:
        _converted(vars(value), convert, depth)
    return value


def _chain(error: BaseException) -> Iterator[BaseException]:
    seen: set[int] = set()
    pending: list[BaseException | None] = [error]
    while pending:
        if (link := pending.pop()) is not None and id(link) not in seen:
            seen.add(id(link))
            yield link
            pending += [link.__cause__, link.__context__]
            pending += link.exceptions if isinstance(link, BaseExceptionGroup) else ()
