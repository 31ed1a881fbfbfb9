"""Proxies: what a function sees in place of containers and other state from outside it.

A change to outside state would happen once, while tracing, and not on each call. So a proxy can be
read like its original, and refuses to be changed.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NoReturn

from tenfold.frontend.tracer.trace import refuse
from tenfold.frontend.tracer.values import ARITHMETIC, COMPARISONS
from tenfold.runtime.guards import Source

_MUTATORS = (
    *("append", "appendleft", "extend", "extendleft", "insert", "add", "update", "setdefault"),
    *("pop", "popleft", "popitem", "remove", "discard", "clear", "sort", "reverse", "rotate"),
    *("move_to_end", "difference_update", "intersection_update", "symmetric_difference_update"),
    *("__delitem__", "__iadd__", "__imul__", "__ior__", "__iand__", "__isub__", "__ixor__"),
)


def refuse_store(label: str) -> NoReturn:
    refuse(
        f"this changes `{label}`, which lives outside the compiled function, and it would change "
        "only once, while compiling",
        "Return the new value and store it outside, or update an array in place (`w -= step`).",
    )


class Proxy:
    """A read-only copy of an outside container. The original's attributes show through its own."""

    tenfold_original: Any
    tenfold_source: Source

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.tenfold_original)


class _ReadOnly(Proxy):
    """A proxy that refuses to have an item set."""

    def __setitem__(self: Any, key: Any, value: Any) -> None:
        # `weights[0] -= step` updates an array in place, and then stores the same array back.
        if (isinstance(self, Mapping) and key not in self) or self[key] is not value:
            refuse_store(self.tenfold_source.label)


def _refusing_changes(base: type, names: tuple[str, ...]) -> dict[str, Any]:
    def change(self: Proxy, *args: Any, **kwargs: Any) -> NoReturn:
        refuse_store(self.tenfold_source.label)

    return {name: change for name in names if hasattr(base, name)}


@cache
def read_only(base: type) -> type:
    """A subclass of list, set or deque that is a proxy, and holds the captured items."""

    def copy(self: Any) -> Any:
        if base is set:  # its items are the original's own, in an order that their past decides
            return set.copy(self.tenfold_original)
        return deque(self, self.maxlen) if base is deque else base(self)

    members = _refusing_changes(base, _MUTATORS) | {"copy": copy, "__copy__": copy}
    members |= _on_a_copy("repr", *(("add", "mul", "rmul") if base is deque else ()))
    if base is set:
        members["__iter__"] = lambda self: set.__iter__(self.tenfold_original)
    return type(base.__name__, (_ReadOnly, base), members)


def _on_a_copy(*names: str) -> dict[str, Any]:
    """Special methods that leave the work to a real container with the same items."""

    def method(name: str) -> Callable[..., Any]:
        def run(self: Any, *others: Any) -> Any:
            copy = self.copy()
            others = tuple(o.copy() if issubclass(type(o), Proxy) else o for o in others)
            return getattr(copy, name)(*others) if hasattr(copy, name) else NotImplemented

        return run

    return {f"__{name}__": method(f"__{name}__") for name in names}


class MappingProxy(_ReadOnly, Mapping[Any, Any]):
    """The base of a proxy for a mapping, which has only to supply the reads and `copy`."""


for _name, _method in (
    _refusing_changes(dict, _MUTATORS)
    | _on_a_copy("repr", "eq", "or", "ror", "and", "add", "sub", "lt", "le", "gt", "ge")
).items():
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
