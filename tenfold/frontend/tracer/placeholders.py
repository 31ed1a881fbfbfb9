"""Text that is made from run-time values. While tracing, a placeholder stands for each of them.

Such text may be joined, stored, printed and raised. Whatever depends on its characters is refused.
"""

from __future__ import annotations

import collections
import numbers
import operator
import re
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from tenfold.frontend.tracer.context import following_hooks, is_tracing
from tenfold.frontend.tracer.plan import NeedsConcreteValue
from tenfold.frontend.tracer.trace import current, refuse

UNKNOWN_TEXT = "<traced "
# With a random number in it, so that no text of the user's can pass for a placeholder.
_START = f"{UNKNOWN_TEXT}#{secrets.randbits(48)}:"
_PLACEHOLDER = re.compile(rf"{_START}(\d+)>")
_CONTAINERS = (list, dict, collections.deque)


@dataclass(frozen=True)
class Deferred:
    """A call that gives some text, once its arguments have values."""

    function: Callable[..., str]
    args: tuple[Any, ...]
    shown: str = field(compare=False)
    """What stands for that text until then."""


class UnknownText(str):
    """A string with placeholders. The class catches the uses that pass no hook, as a key does."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return str

    def __hash__(self) -> int:
        return _refuse(self) if is_tracing() else str.__hash__(self)

    def __bool__(self) -> bool:
        return not is_tracing() or _is_never_empty(parsed(self)) or _refuse(self)

    def __iter__(self) -> Any:
        return _refuse(self) if is_tracing() else str.__iter__(self)

    def __lt__(self, other: Any) -> NoReturn:
        _refuse(self)

    __le__ = __gt__ = __ge__ = __lt__

    def __getitem__(self, key: Any) -> Any:
        return derived(operator.getitem, str.__getitem__(shown(self), key), self, key)

    def __format__(self, spec: str) -> Any:
        return derived(format, format(shown(self), spec), self, spec) if spec else self

    def __add__(self, other: Any) -> Any:
        return marked("".join((self, other))) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return marked("".join((other, self))) if isinstance(other, str) else NotImplemented


def is_unknown(value: Any) -> bool:
    return issubclass(type(value), str) and _PLACEHOLDER.search(value) is not None


def marked(value: Any) -> Any:
    """The result of an operation that makes text, as an `UnknownText` if it has a placeholder."""
    return UnknownText(value) if type(value) is str and is_unknown(value) else value


def placeholder(function: Callable[..., str], value: Any, *options: Any) -> str:
    """The text for `function(value, *options)`, where the value is traced."""
    text = f"{UNKNOWN_TEXT}{value.description}>"
    if following_hooks() is None:
        return text
    return _new(Deferred(function, (value.snapshot(), *options), text))


def _new(deferred: Deferred) -> str:
    if following_hooks() is None:
        return deferred.shown
    (texts := current().texts).append(deferred)
    return UnknownText(f"{_START}{len(texts) - 1}>")


def derived(function: Callable[..., str], text: str, *args: Any) -> str:
    """The text for `function(*args)`, where those hold placeholders. It is shown as `text`."""
    return _new(Deferred(function, tuple(parsed(a) if is_unknown(a) else a for a in args), text))


def parsed(text: str) -> Deferred:
    parts: list[Any] = _PLACEHOLDER.split("".join((text, "")))
    texts = current().texts if is_tracing() else []
    # The text may have outlived its trace, as in a log record.
    parts[1::2] = [texts[n] if n < len(texts) else "<traced str>" for n in map(int, parts[1::2])]
    if len(parts) == 3 and parts[::2] == ["", ""] and type(parts[1]) is Deferred:
        return parts[1]
    return Deferred(_joined, tuple(parts), "".join(getattr(p, "shown", p) for p in parts))


def taken_apart(text: str) -> tuple[Deferred, list[Any]]:
    """A text's recipe, with `...` for each traced value, and those values."""
    values: list[Any] = []

    def take(value: Any) -> Any:
        values.append(value)
        return ...

    return _map_values(take, parsed(text)), values


def put_together(recipe: Deferred, values: Iterable[Any]) -> str:
    remaining = iter(values)
    return _new(_map_values(lambda _: next(remaining), recipe))


def _map_values(function: Callable[[Any], Any], deferred: Deferred) -> Deferred:
    def mapped(arg: Any) -> Any:
        if type(arg) is Deferred:
            return _map_values(function, arg)
        return function(arg) if arg is ... or hasattr(type(arg), "snapshot") else arg

    return replace(deferred, args=tuple(map(mapped, deferred.args)))


def _joined(*parts: str) -> str:
    return "".join(parts)


def shown(value: Any) -> Any:
    """The value for a report, in which each placeholder describes its value."""
    return parsed(value).shown if is_unknown(value) else value


def require_known(value: Any) -> None:
    if is_unknown(value):
        _refuse(value)


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a function of Python's library, which may pass such text on but not look into it."""
    owner = getattr(function, "__self__", None)
    text = next(filter(is_unknown, (owner, *args, *kwargs.values())), None)
    if text is None or function is bool or isinstance(owner, _CONTAINERS):
        return marked(function(*args, **kwargs))
    try:
        result = function(*args, **kwargs)
    except (ValueError, LookupError, ArithmeticError):
        _refuse(text)
    is_answer = isinstance(result, numbers.Number | bytes | re.Match)
    is_method = isinstance(owner, str | re.Pattern) or getattr(function, "__module__", "") == "re"
    if not isinstance(result, str):
        return _refuse(text) if is_answer or is_method else result
    if text is owner and function.__name__ not in ("format", "join"):
        how = function.__name__, tuple(kwargs.items())
        return derived(_by_method, _by_method(shown(text), how, *args), text, how, *args)
    return marked(result) if is_unknown(result) else _refuse(text)


def _by_method(text: str, how: tuple[str, Any], *args: Any) -> Any:
    return getattr(str, how[0])(text, *args, **dict(how[1]))


def _is_never_empty(part: Any) -> bool:
    if type(part) is not Deferred:  # a literal, or a value that may be one of several
        return (
            bool(part)
            if type(part) is str
            else all(map(_is_never_empty, getattr(part, "options", ())))
        )
    if part.function is _joined:
        return any(map(_is_never_empty, part.args))
    keeps_length = part.function is _by_method and part.args[1][0] in ("upper", "lower", "title")
    return (keeps_length or type(part.args[0]) is not Deferred) and _is_never_empty(part.args[0])


def _ssa_values_in(deferred: Deferred) -> list[Any]:
    nested = (
        _ssa_values_in(a) if type(a) is Deferred else getattr(a, "ssa_values", ())
        for a in deferred.args
    )
    return [source for sources in nested for source in sources]


def _refuse(text: str) -> NoReturn:
    deferred = parsed(text)
    refuse(
        f"this needs the characters of {deferred.shown!r}, which shows a value that is only known "
        "when the function runs",
        "Compute with the value itself, or return it and make the text outside.",
        NeedsConcreteValue,
        _ssa_values_in(deferred),
    )
