"""Keeps traced values from leaving a trace inside an exception."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tenfold.frontend.constants import map_leaves
from tenfold.frontend.python.stand_ins import Opaque, StandIn
from tenfold.frontend.traced import Traced


def traced_values_in(error: BaseException) -> list[Any]:
    found: list[Any] = []

    def note(value: Any) -> Any:
        found.append(value)
        return value

    _convert(error, note)
    return found


def replace_traced_values(error: BaseException, values: Sequence[Any]) -> None:
    """`values` are in the order of `traced_values_in`."""
    remaining = iter(values)
    _convert(error, lambda _: next(remaining))


def _convert(error: BaseException, convert: Callable[[Any], Any]) -> None:
    def converted(value: Any) -> Any:
        if isinstance(value, Traced | StandIn | Opaque):
            return convert(value)
        if type(value) in (tuple, list):
            return type(value)(map(converted, value))
        if type(value) is dict:
            return {key: converted(item) for key, item in value.items()}
        return map_leaves(converted, value) if hasattr(type(value), "_make") else value

    for link in _chain(error):
        link.args = converted(link.args)
        vars(link).update(converted(vars(link)))
        if isinstance(link, AttributeError):
            link.obj = None  # Python keeps the owner only to suggest other names


def _chain(error: BaseException) -> Iterator[BaseException]:
    seen: set[int] = set()
    pending: list[BaseException | None] = [error]
    while pending:
        if (link := pending.pop()) is not None and id(link) not in seen:
            seen.add(id(link))
            yield link
            pending += [link.__cause__, link.__context__]
            pending += link.exceptions if isinstance(link, BaseExceptionGroup) else ()
