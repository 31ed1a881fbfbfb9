"""Pickling of compiled functions.

A compiled function travels as a plain one would: by name under `pickle`, and by value under
cloudpickle if the other process may lack its module, as it lacks `__main__`.

An object cannot tell which of them is pickling it. So it sends plain functions with its own
name, as *probes*, and sees on arrival how they were treated.
"""

import functools
import gc
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

from tenfold.frontend.interface import is_compiled
from tenfold.frontend.tracer.locations import is_user_scope
from tenfold.lock import COMPILING

# Older protocols spell `f.member` as an attribute of the pickled `f`, which would never end.
_FIRST_PROTOCOL_WITH_DOTTED_NAMES = 4
_HOLDERS = (
    *(tuple, list, dict, SimpleNamespace, CellType, MethodType),
    *(functools.partial, property, staticmethod, classmethod),
)


class _Parts:
    """The state from which a copy is made. It arrives as the device and the attributes."""

    def __init__(self, compiled: Any) -> None:
        self._device, self._attributes = compiled._device, vars(compiled)

    def __call__(self) -> tuple[str | None, dict[str, Any]]:
        """The parts themselves, for `copy.copy`, which passes this on as it is."""
        return self._device, dict(self._attributes)

    def __reduce__(self) -> tuple[Any, ...]:
        with COMPILING:  # finding a source changes the warning filters, which all threads share
            from tenfold.frontend.capture.syntax.sources import excerpts_of

            # Without its source, which a notebook's workers lack, a loop would not be compiled.
            excerpts = excerpts_of(_sent_by_value(self._attributes["__wrapped__"]))
        return _arrived, (*self(), [(excerpt.first_line, excerpt.text) for excerpt in excerpts])


def _arrived(device: str | None, attributes: dict[str, Any], sources: list[Any]) -> Any:
    with COMPILING:
        from tenfold.frontend.capture.syntax.sources import receive

        receive(sources)
    return device, attributes


class Probes(NamedTuple):
    """The two probes of a function. A copy must exist before its parts, which may refer to it."""

    tag: Callable[[], None]
    parts: Callable[[], Any]


def probes_of(compiled: Any) -> Probes:
    parts = _Parts(compiled)
    probes = Probes(lambda: None, lambda: parts)
    module, name = _name_of(compiled)
    for field, probe in probes._asdict().items():
        probe.__module__, probe.__qualname__ = module, f"{name}._probes.{field}"
    return probes


def reduced(compiled: Any, protocol: int) -> str | tuple[Any, ...]:
    """What `__reduce_ex__` gives for a compiled function."""
    module, name = _name_of(compiled)
    if _look_up(module, name) is not compiled:
        return _found_or_blank, (type(compiled), None), _Parts(compiled)
    if _may_go_by_value(module) and protocol >= _FIRST_PROTOCOL_WITH_DOTTED_NAMES:
        return _found_or_blank, (type(compiled), compiled._probes.tag), compiled._probes.parts
    is_own_name = hasattr(compiled, "__qualname__")
    return name if is_own_name else (pkgutil.resolve_name, (f"{module}:{name}",))


def _may_go_by_value(module: str | None) -> bool:
    cloudpickle = sys.modules.get("cloudpickle")
    registered = cloudpickle.list_registry_pickle_by_value() if cloudpickle else ()
    is_registered = any(f"{module}.".startswith(f"{package}.") for package in registered)
    return module == "__main__" or module not in sys.modules or is_registered


def _name_of(compiled: Any) -> tuple[str, str]:
    """The module and the name where a decorator would have put it."""
    function = compiled if hasattr(compiled, "__qualname__") else inspect.unwrap(compiled)
    return getattr(function, "__module__", ""), getattr(function, "__qualname__", "")


def _look_up(module: str, name: str) -> Any:
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _found_or_blank(kind: type, tag: Any) -> Any:
    if tag is not None:
        found = _look_up(tag.__module__, tag.__qualname__.removesuffix("._probes.tag"))
        if isinstance(found, kind) and found._probes.tag is tag:  # type: ignore[attr-defined]
            return found
    return object.__new__(kind)


def cache_identity(function: Any) -> Any:
    """A key that is equal for the copies of a function. It only groups traces; guards decide."""
    kind = type(function)
    if kind is FunctionType:
        return function.__code__
    if kind is MethodType:
        return cache_identity(function.__func__)
    if kind is functools.partial:
        return tuple(map(cache_identity, (function.func, *function.args)))
    if (wrapped := inspect.getattr_static(function, "__wrapped__", None)) is not None:
        return cache_identity(wrapped)
    return kind


def _sent_by_value(start: Any) -> Iterator[FunctionType]:
    """The functions of scripts and notebooks that a value leads to."""
    pending, seen = [start], {id(start)}
    while pending:
        if type(value := pending.pop()) is FunctionType and _is_in_script(value):
            yield value
        # The collector tracks no strings, numbers or arrays, of which there may be millions.
        parts = {id(part): part for part in filter(gc.is_tracked, _parts_of(value))}
        pending += [part for key, part in parts.items() if key not in seen]
        seen.update(parts)


def _is_in_script(value: Any) -> bool:
    return _may_go_by_value(value.__module__)


def _parts_of(value: Any) -> Iterable[Any]:
    kind = type(value)
    if kind is FunctionType:
        parts = [value.__closure__, value.__defaults__, value.__kwdefaults__]
        if not _is_in_script(value):
            return parts if is_user_scope(value.__globals__) else ()
        owner = _look_up(value.__module__, value.__qualname__.partition(".")[0])
        return [*parts, owner, *map(value.__globals__.get, _names_in(value.__code__))]
    if issubclass(kind, type):
        return [*vars(value).values(), *value.__bases__] if _is_in_script(value) else ()
    if is_compiled(value):
        return [value.__wrapped__]
    if issubclass(kind, _HOLDERS) or _is_in_script(kind):
        return gc.get_referents(value)
    return ()


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _names_in(constant)
