"""Proxies: what a function sees in place of a container from outside it.

A proxy reads like its original, and its items are `places`. Any change other than to an item hands
the container over to Python, in the next attempt.
"""

import operator
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any, NoReturn

from tenfold.frontend.capture.inputs import keeping
from tenfold.frontend.capture.inputs.places import ITEM, Places, Target
from tenfold.frontend.tracer.trace import refuse
from tenfold.frontend.tracer.values import ARITHMETIC, COMPARISONS, Traced
from tenfold.pytree import item_label
from tenfold.runtime.guards import Source

MAX_PLACES = 64

MUTATORS = (
    *("append", "appendleft", "extend", "extendleft", "insert", "add", "update", "setdefault"),
    *("pop", "popleft", "popitem", "remove", "discard", "clear", "sort", "reverse", "rotate"),
    *(
        "move_to_end",
        "subtract",
        "difference_update",
        "intersection_update",
        "symmetric_difference_update",
    ),
    *("__delitem__", "__iadd__", "__imul__", "__ior__", "__iand__", "__isub__", "__ixor__"),
)


class Proxy:
    """The stand-in for an outside container. The original's attributes show through its own."""

    tenfold_original: Any
    tenfold_source: Source
    tenfold_places: Places = None  # type: ignore[assignment]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.tenfold_original)


def change(self: Proxy, *args: Any, **kwargs: Any) -> NoReturn:
    """Stands for each method that would change the container."""
    keeping.keep(self, "this changes")


def _changes(base: type) -> dict[str, Any]:
    return {name: change for name in MUTATORS if hasattr(base, name)}


class _ListProxy(Proxy, list[Any]):
    """Holds the captured items, and looks for a stored one first."""

    def _load(self, index: int) -> Any:
        fetch = partial(list.__getitem__, self, index)
        target = self._target(index) if len(self) <= MAX_PLACES else None
        identity = id(self.tenfold_original), index
        return self.tenfold_places.load(identity, fetch, IndexError(), target)

    def _target(self, index: int) -> Target:
        source = self.tenfold_source
        return Target(ITEM, source, index, item_label(source.label, index))

    def _position(self, key: Any, what: str) -> int:
        with keeping.or_kept(self):
            index = operator.index(key)
        if not -len(self) <= index < len(self):
            raise IndexError(f"list {what} out of range")
        return index % len(self)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice or not hasattr(type(key), "__index__"):
            return list(self)[key]
        return self._load(self._position(key, "index"))

    def __setitem__(self, key: Any, value: Any) -> None:
        # An index that changes would cost a trace for each value, and a long loop one store each.
        is_varied = isinstance(key, Traced) and (key.host is not None or len(self) > MAX_PLACES)
        if type(key) is slice or is_varied:
            change(self)
        index = self._position(key, "assignment index")
        self.tenfold_places.store((id(self.tenfold_original), index), self._target(index), value)

    def __iter__(self) -> Iterator[Any]:
        return map(self._load, range(len(self)))

    def __reversed__(self) -> Iterator[Any]:
        return map(self._load, reversed(range(len(self))))

    def __radd__(self, other: Any) -> Any:
        return other + list(self) if type(other) is list else NotImplemented


@cache
def proxy_class(base: type) -> type:
    """A subclass of list, set or deque that is a proxy, and holds the captured items."""

    def copy(self: Any) -> Any:
        if base is set:  # its items are the original's own, in an order that their past decides
            return set.copy(self.tenfold_original)
        return deque(self, self.maxlen) if base is deque else base(self)

    members = _changes(base) | {"copy": copy, "__copy__": copy} | _on_a_copy("__repr__")
    if base is set:
        members["__iter__"] = lambda self: set.__iter__(self.tenfold_original)
        return type("set", (Proxy, set), members)
    members |= _on_a_copy("__add__", "__mul__", "__rmul__")
    if base is deque:
        return type("deque", (Proxy, deque), members | {"__setitem__": change})
    members |= _on_a_copy(
        *(f"__{name}__" for name in COMPARISONS), "__contains__", "index", "count"
    )
    return type("list", (_ListProxy,), members)


def _on_a_copy(*names: str) -> dict[str, Any]:
    """Methods that leave the work to a real container with the same items."""

    def method(name: str) -> Callable[..., Any]:
        def run(self: Any, *others: Any) -> Any:
            copy = self.copy()
            others = tuple(o.copy() if issubclass(type(o), Proxy) else o for o in others)
            return getattr(copy, name)(*others) if hasattr(copy, name) else NotImplemented

        run.__name__ = name
        return run

    return {name: method(name) for name in names}


class MappingProxy(Proxy, Mapping[Any, Any]):
    """The base of a proxy for a mapping, which has only to supply its items and `copy`."""


_OPERATORS = ("repr", "eq", "or", "ror", "and", "add", "sub", "lt", "le", "gt", "ge")
for _name, _method in (_changes(dict) | _on_a_copy(*(f"__{n}__" for n in _OPERATORS))).items():
    setattr(MappingProxy, _name, _method)


class Opaque:
    """A value that cannot be traced. It may be passed around; any use of it is refused."""

    __slots__ = ("tenfold_original", "tenfold_reason", "tenfold_source")

    def __init__(self, original: Any, source: Source, cause: str, way_out: str) -> None:
        self.tenfold_original, self.tenfold_source = original, source
        self.tenfold_reason = (f"`{source.label}` {cause}", way_out)

    def refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(*self.tenfold_reason)

    def __getattr__(self, name: str) -> NoReturn:
        self.refuse()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.tenfold_original)


for _name in (
    *(f"{side}{name}" for name in (*ARITHMETIC, "divmod") for side in ("", "r")),
    *COMPARISONS,
    *("neg", "pos", "abs", "invert", "bool", "int", "float", "index", "hash", "str", "format"),
    *("len", "iter", "next", "contains", "getitem", "setitem", "delitem", "call", "enter", "exit"),
    *("array", "array_ufunc", "array_function"),
):
    setattr(Opaque, f"__{_name}__", Opaque.refuse)
