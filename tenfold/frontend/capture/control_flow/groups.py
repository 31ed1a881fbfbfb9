"""Containers, records and texts that a loop or a branch replaces: it carries their items."""

from __future__ import annotations

import collections
import operator
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from tenfold.frontend.capture.control_flow.choices import TracedUnion
from tenfold.frontend.capture.control_flow.mutable_state import is_record
from tenfold.frontend.capture.control_flow.plan import current_flow
from tenfold.frontend.capture.exceptions import exception_of, parts_of
from tenfold.frontend.capture.inputs.kinds import is_unique
from tenfold.frontend.capture.inputs.members import attributes_of, instance_of
from tenfold.frontend.capture.inputs.proxies import Opaque
from tenfold.frontend.tracer import placeholders
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.values import Traced
from tenfold.pytree import leaves_of

_UNCHANGING = (tuple, slice, str)
_MAPPINGS = (dict, collections.OrderedDict)


@dataclass(frozen=True, eq=False)
class Maker:
    """What builds a container from its items."""

    kind: type
    keys: tuple[Any, ...]

    def __eq__(self, other: Any) -> bool:
        return (
            type(other) is Maker
            and self.kind is other.kind
            and _typed(self.keys) == _typed(other.keys)
        )

    def __hash__(self) -> int:
        return hash(self.kind)

    def make(self, items: Sequence[Any]) -> Any:
        if self.kind is slice:
            return slice(*items)
        if self.kind is str:
            return placeholders.put_together(self.keys[0], items)
        if issubclass(self.kind, tuple):
            return tuple.__new__(self.kind, items)
        if self.kind is set:
            return set(self.keys)
        if self.kind is list:
            return list(items)
        named = dict(zip(self.keys, items, strict=True))
        if issubclass(self.kind, BaseException):
            args, cause = named.pop("args"), named.pop("__cause__")
            return exception_of(self.kind, args, named, cause)
        return self.kind(named) if self.kind in _MAPPINGS else instance_of(self.kind, named)


def _typed(key: Any) -> Any:
    """Python takes 1, 1.0 and True for one key, but a program that reads the keys can tell."""
    if isinstance(key, tuple | frozenset):
        return type(key), [_typed(part) for part in key]
    return type(key), repr(key) if isinstance(key, float) else key


def taken_apart(value: Any) -> tuple[Maker, list[Any]] | None:
    if isinstance(value, Traced | Opaque):
        return None
    if placeholders.is_unknown(value):
        recipe, shown = placeholders.taken_apart(value)
        return Maker(str, (recipe,)), shown
    kind = value.__class__
    if current_flow().plan.keeps_identity(kind):
        return None
    if kind is set:  # it holds no run-time values
        return Maker(set, tuple(value)), []
    named: Mapping[Any, Any]
    if kind is slice:
        named = dict(enumerate((value.start, value.stop, value.step)))
    elif kind is list or issubclass(kind, tuple):
        named = dict(enumerate(tuple.__iter__(value) if kind is not list else value))
    elif issubclass(kind, BaseException):
        args, attributes, cause = parts_of(value)
        named = {"args": args, "__cause__": cause, **attributes}
    elif kind in _MAPPINGS:
        named = dict(value)
    elif (
        is_record(value)
        and kind.__new__ in (object.__new__, types.SimpleNamespace.__new__)
        and not is_unique(value)
    ):
        named = _attributes(value)
    else:
        return None
    return Maker(kind, tuple(named)), list(named.values())


def _attributes(record: Any) -> dict[str, Any]:
    """Those of an outside object are read through the hooks."""
    from tenfold.frontend.capture.hooks.calls import active_calls  # it is built on this package

    calls = active_calls()
    if not calls.inputs.is_object(record):
        return dict(attributes_of(record))
    calls.flow.plan.notes.borrowed.add(type(record))
    return {name: calls.state.attribute(record, name) for name, _ in attributes_of(record)}


def freeze(container: Any) -> Any:
    """The program may mean the original by a copy, so a change to either would go astray."""
    if not isinstance(container, _UNCHANGING):
        current().frozen.append((container, taken_apart(container)))
    return container


def stand_in(maker: Maker, items: Sequence[Any]) -> Any:
    """A copy of whichever container the program means."""
    copy = freeze(maker.make(items))
    if not isinstance(copy, str):
        current_flow().plan.notes.stand_ins[id(copy)] = copy
    return copy


def require_original(value: Any) -> None:
    """For a use that can tell a container or a record from its copy."""
    if id(value) in current_flow().plan.notes.stand_ins:
        _refuse(type(value), "asks for the identity of")


def require_originals_in(value: Any) -> None:
    """For a value that is compared or hashed. A plain object is equal only to itself."""
    for leaf in leaves_of(value) if current_flow().plan.notes.stand_ins else ():
        if type(leaf) is TracedUnion:
            require_originals_in(leaf.options)
        elif type(leaf).__eq__ is object.__eq__:
            require_original(leaf)


def _refuse(kind: type, deed: str) -> NoReturn:
    current_flow().plan.keep_identities([kind])
    current().blames_all_loops = True
    refuse(
        f"the function {deed} a {kind.__name__} that a compiled loop or branch has replaced, or "
        "may have",
        "Make a new one, or keep the values in an array.",
    )


def refuse_changes_to_frozen() -> None:
    for container, (maker, items) in current().frozen:
        now = taken_apart(container)
        if now is None or now[0] != maker or not all(map(operator.is_, now[1], items)):
            _refuse(maker.kind, "changes")
