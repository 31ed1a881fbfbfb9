"""What a function sees in place of containers and other state from outside it.

A change to outside state would happen once, while tracing, and not on each call. So these can be
read like the originals, and refuse to be changed.
"""

from __future__ import annotations

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn

from tenfold.frontend.capture.inputs.members import class_member, user_method
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.values import ARITHMETIC, COMPARISONS
from tenfold.runtime.guards import Source

if TYPE_CHECKING:
    from tenfold.frontend.capture.inputs.input_capture import InputCapture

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
    """Its own attributes have odd names, because the original's show through."""

    tenfold_original: Any
    tenfold_source: Source

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.tenfold_original)


class _ReadOnly(Proxy):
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
    """A subclass of list, set or deque that holds stand-ins for the original's items."""

    def copy(self: Any) -> Any:
        if base is set:  # its items are the original's own, in an order that history decides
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


class LazyMapping(_ReadOnly, Mapping[Any, Any]):
    """Guards only the keys that are read, so that the others may change freely."""

    def __init__(self, inputs: InputCapture) -> None:
        self._inputs = inputs

    def __contains__(self, key: object) -> bool:
        with self._inputs.looking_up(self.tenfold_original):
            found = key in self.tenfold_original
        test = "in" if found else "not in"
        current().guards.require(f"{self._inputs.key(key)} {test} {self.tenfold_source.variable}")
        return found

    def __getitem__(self, key: Any) -> Any:
        original, inputs, guards = self.tenfold_original, self._inputs, current().guards
        with inputs.looking_up(original):
            # For a plain dict that has the key, fetching the item on each call is guard enough.
            is_plain = not hasattr(type(original), "__missing__") and key in original
        if not is_plain and key not in self:
            return self._missing(key)
        with inputs.looking_up(original):
            value = original[key]
        label = guards.item_label(self.tenfold_source, key)
        source = guards.follow(self.tenfold_source, f"{{}}[{inputs.key(key)}]", label)
        return inputs.capture(value, source)

    def _missing(self, key: Any) -> Any:
        from tenfold.frontend.capture.hooks.calls import (
            active_callee,  # it is built on these classes
        )

        original = self.tenfold_original
        if (method := user_method(type(original), "__missing__")) is not None:
            return active_callee(method)(self, key)
        if (member := class_member(type(original), "__missing__")) is Counter.__missing__:
            return 0
        if member is None:
            raise KeyError(key)
        refuse_store(self.tenfold_source.label)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __iter__(self) -> Iterator[Any]:
        guards, keys = current().guards, tuple(self.tenfold_original)
        guards.require(f"same_items({self.tenfold_source.variable}, {guards.constant(keys)})")
        self._inputs.hold(keys)
        return iter(keys)

    def __reversed__(self) -> Iterator[Any]:
        return reversed(list(self))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def copy(self) -> dict[Any, Any]:
        original = self.tenfold_original
        if isinstance(original, defaultdict):
            factory = self._inputs.attribute(original, self.tenfold_source, "default_factory")
            return defaultdict(factory, self.items())
        kinds: tuple[type[dict[Any, Any]], ...] = (Counter, OrderedDict)
        return next((kind for kind in kinds if isinstance(original, kind)), dict)(dict(self))


for _name, _method in (
    _refusing_changes(dict, _MUTATORS)
    | _on_a_copy("repr", "eq", "or", "ror", "and", "add", "sub", "lt", "le", "gt", "ge")
).items():
    setattr(LazyMapping, _name, _method)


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
