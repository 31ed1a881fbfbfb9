"""Finds the traced values inside an exception, and puts real ones in their place."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tenfold.frontend.capture.inputs.kinds import attributes_of, is_plain_record, slot_names
from tenfold.frontend.capture.inputs.proxies import Opaque, Proxy
from tenfold.frontend.tracer import placeholders
from tenfold.frontend.tracer.placeholders import Deferred
from tenfold.frontend.tracer.values import Traced
from tenfold.pytree import map_children

# An exception may refer to a large web of outside objects, which hold nothing traced.
MAX_DEPTH = 6


Convert = Callable[[Any], Any]


@dataclass(frozen=True)
class Pending:
    """A place in an exception for a value that each failing call will give."""

    read: Callable[[Sequence[Any]], Any]
    """Takes all that the program has reported."""


_UNREAL = (Traced, Proxy, Opaque, Pending)


def traced_values_in(error: BaseException) -> list[Any]:
    """The traced and outside values that an exception holds, or that its text shows."""
    found: dict[int, Any] = {}
    convert_values(error, lambda value: found.setdefault(id(value), value))
    return list(found.values())


def replace_traced_values(error: BaseException, values: Sequence[Any]) -> None:
    """Put real values in their place, given in the order of `traced_values_in`."""
    traced = traced_values_in(error)
    real = dict(zip(map(id, traced), values, strict=True))
    convert_values(error, lambda value: real[id(value)])


def parts_of(error: BaseException) -> tuple[Any, ...]:
    """What `exception_of` takes."""
    cause = error.__cause__
    is_circular = cause is not None and error in list(_chain(cause))
    return error.args, _attributes(error), None if is_circular else cause


def exception_of(kind: Any, args: Any, attributes: dict[str, Any], cause: Any) -> BaseException:
    """Make an exception without running its class's code."""
    base = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error: BaseException = _store(base.__new__(kind, *args), attributes)
    error.args = args
    if type(getattr(error, "__notes__", None)) is list:
        error.__notes__ = list(error.__notes__)
    if cause is not None:
        error.__cause__ = copy_of(cause)
    return error


def copy_of(error: BaseException) -> BaseException:
    """A copy with no traceback."""
    return exception_of(type(error), *parts_of(error))


def convert_values(error: BaseException, convert: Convert) -> None:
    for link in _chain(error):
        if isinstance(link, AttributeError) and isinstance(link.obj, _UNREAL):
            link.obj = None  # Python keeps the owner only to suggest other names
        link.args = converted(link.args, convert)
        _store(link, converted(_attributes(link), convert))


def _attributes(error: BaseException) -> dict[str, Any]:
    """Its attributes, with those that are kept in C, as `StopIteration` keeps its `value`."""
    names = (name for name in slot_names(type(error)) if name not in ("exceptions", "message"))
    members = {name: value for name in names if (value := getattr(error, name, None)) is not None}
    return members | vars(error)


def _store(owner: Any, attributes: dict[str, Any]) -> Any:
    for name, value in attributes.items():
        if name in getattr(owner, "__dict__", ()) or name not in slot_names(type(owner)):
            vars(owner)[name] = value
        else:
            object.__setattr__(owner, name, value)
    return owner


def converted(value: Any, convert: Convert, depth: int = MAX_DEPTH) -> Any:
    """With each unreal value in it converted. Only the containers that hold one are copied."""
    kind: Any = type(value)
    if issubclass(kind, _UNREAL):
        return convert(value)
    if placeholders.is_unknown(value):
        return _converted_text(placeholders.parsed(value), convert)
    if kind is Deferred:
        return _converted_text(value, convert)
    if depth == 0:
        return value
    inner = partial(converted, convert=convert, depth=depth - 1)
    if issubclass(kind, tuple) or kind in (list, dict):
        return map_children(inner, value)
    if issubclass(kind, BaseException):
        parts = value.args, _attributes(value)
        if (new := map_children(inner, parts)) is not parts:
            value = _store(copy_of(value), new[1])
            value.args = new[0]
    elif is_plain_record(kind):
        old = dict(attributes_of(value))
        value = (
            value if (attributes := inner(old)) is old else _store(kind.__new__(kind), attributes)
        )
    return value


def _converted_text(text: Deferred, convert: Convert) -> Deferred | str:
    args = converted(text.args, convert, 1)
    if any(isinstance(arg, (*_UNREAL, Deferred)) for arg in args):
        return replace(text, args=args)
    try:
        return text.function(*args)
    except (TypeError, ValueError):
        if isinstance(text.args[0], _UNREAL) and type(args[0]) is not str:
            raise
        return text.shown  # a format for numbers, given the description of one


def _chain(error: BaseException) -> Iterator[BaseException]:
    seen: set[int] = set()
    pending: list[BaseException | None] = [error]
    while pending:
        if (link := pending.pop()) is not None and id(link) not in seen:
            seen.add(id(link))
            yield link
            pending += [link.__cause__, link.__context__]
            pending += link.exceptions if isinstance(link, BaseExceptionGroup) else ()
