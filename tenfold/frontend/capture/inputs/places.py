"""Stores into outside state, which the trace keeps to itself, as Dynamo's `SideEffects` does.

A *place* is an attribute, an item, a global or a closure cell. A store changes only the trace's
record of it, which later loads read, and which loops and branches carry like a variable. Generated
code makes the real store when the program has ended (`host/stores.py`).

A container whose very keys or length change is not followed. It is kept in Python
(`keeping.py`).
"""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from tenfold.frontend.capture.inputs import kinds
from tenfold.frontend.capture.specialization import SpecializationPolicy
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.plan import Decision
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.unions import UNBOUND, TracedUnion
from tenfold.runtime.guards import Guards, Is, Not, Source

# What a place holds before a store, if the function reads it by then. Unlike `UNBOUND`, this is a
# kind of value, so a loop that stores has its first trip peeled, and then carries a plain value.
UNSTORED: Any = object()
DELETED: Any = object()


class Access(NamedTuple):
    """How to reach one kind of place. Each function takes the owner and the key."""

    get: Callable[..., Any]
    set: Callable[..., Any]
    delete: Callable[..., Any]


ITEM = Access(operator.getitem, operator.setitem, operator.delitem)
ATTRIBUTE = Access(getattr, setattr, delattr)
OWN_ATTRIBUTE = Access(object.__getattribute__, object.__setattr__, object.__delattr__)
# The length of a list or a dict, which is only ever watched.
LENGTH = ITEM._replace(get=lambda items, _: len(items))

Identity = tuple[int, Hashable]
"""The id of what holds a place, such as an object's `__dict__`, and its key there."""


class Target(NamedTuple):
    """How each call reaches a place."""

    access: Access
    owner: Source
    key: Any
    label: str

    def place(self, constant: Callable[[Any], str]) -> str:
        """The access, the owner and the key, in generated code."""
        key = self.key if self.access is ITEM else constant(self.key)
        return f"{constant(self.access)}, {self.owner}, {key}"


def peek(access: Access, owner: Any, key: Any) -> Any:
    """What a place holds, or else `DELETED`."""
    if access is ITEM and isinstance(owner, dict):
        return dict.get(owner, key, DELETED)  # a defaultdict would add the key
    try:
        return access.get(owner, key)
    except (AttributeError, LookupError, ValueError):
        return DELETED


def write(access: Access, owner: Any, key: Any, value: Any) -> None:
    if value is DELETED:
        with suppress(AttributeError, KeyError):  # it may have been made in the same call
            access.delete(owner, key)
    elif not is_unstored(value):
        access.set(owner, key, value)


class Place(Internal):
    """The trace's record of one place."""

    value: Any = UNBOUND

    def __init__(self, label: str) -> None:
        self.label = label
        self.target: Target | None = None

    @property
    def options(self) -> list[Any]:
        return list(self.value.options) if type(self.value) is TracedUnion else [self.value]

    @property
    def may_be_stored(self) -> bool:
        return not all(map(is_unstored, self.options))


@dataclass(eq=False)
class OutsideCell(Internal):
    """What the copy of an outside closure cell holds. Loads get the contents of the real one."""

    copy: types.CellType
    real: types.CellType
    first: Any
    name: str
    source: Callable[[], Source]

    def target(self) -> Target:
        return Target(ATTRIBUTE, self.source(), "cell_contents", self.name)


def is_unstored(value: Any) -> bool:
    return value is UNBOUND or value is UNSTORED


class Places(Internal):
    """The places that one attempt stores into."""

    def __init__(self, guards: Guards, policy: SpecializationPolicy) -> None:
        self._guards, self._policy = guards, policy
        self.by_identity: dict[Identity, Place] = {}
        self._loaded: dict[Identity, Any] = {}
        self._stored: dict[Identity, None] = {}
        self._containers: dict[Source, Any] = {}
        self._changed: set[int] = set()
        self._inspected: set[int] = set()
        self.used: dict[Identity, Target] = {}
        """The places that an opaque call must watch (`host/watching.py`)."""
        self.volatile: dict[str, bool] = {}
        """The labels of those that one has changed, each with whether the place may be missing."""

    def prepare(self) -> None:
        """Add the places that loops and branches store into, which must exist before those do."""
        for identity, (label, is_loaded) in current().plan[Decision.CARRY_PLACE].items():
            self.by_identity[identity] = place = Place(label)
            place.value = UNSTORED if is_loaded else UNBOUND

    def __contains__(self, identity: Identity) -> bool:
        return identity in self.by_identity and self.by_identity[identity].may_be_stored

    def in_order(self) -> list[Identity]:
        """Those that may have been stored into, as they first were."""
        return [identity for identity in self._stored if identity in self]

    def note_loaded(self, identity: Identity) -> None:
        self._loaded.setdefault(identity, None)

    def load(
        self,
        identity: Identity,
        fetch: Callable[[], Any],
        missing: Exception,
        target: Target | None = None,
    ) -> Any:
        """What a place holds. `fetch` gives what it held before the call.

        The `target` is needed if the place holds data, which an opaque call may change.
        """
        if target is not None:
            self.used.setdefault(identity, target)
            if target.label in self.volatile:
                return current().host.load(target, missing if self.volatile[target.label] else None)
        if identity not in self:
            self.note_loaded(identity)  # even if it is missing
            self._loaded[identity] = value = fetch()
            return value
        place = self.by_identity[identity]
        if place.value is DELETED:
            raise missing
        if not any(is_unstored(option) or option is DELETED for option in place.options):
            return place.value
        try:
            old = fetch()
        except type(missing):
            old = DELETED
        if old is DELETED or any(option is DELETED for option in place.options):
            current().needs_unrolling(
                f"`{place.label}` exists or not, depending on the way that the function takes "
                "when it runs",
                "Give it a value before the call, such as None.",
            )
        return place.value.branch(lambda option: old if is_unstored(option) else option)

    def cell_contents(self, cell: OutsideCell) -> Any:
        def fetch() -> Any:
            if cell.first is UNBOUND:
                raise missing
            return cell.first

        missing = NameError(f"cannot access free variable {cell.name!r}", name=cell.name)
        target = cell.target() if kinds.is_data(kinds.contents_of(cell.real)) else None
        return self.load((id(cell.real), "cell_contents"), fetch, missing, target)

    def store(self, identity: Identity, target: Target, value: Any) -> None:
        trace, old = current(), self._loaded.get(identity, UNBOUND)
        self.used.setdefault(identity, target)
        if target.label in self.volatile:
            trace.host.store(target, value)
            return
        if identity not in self.by_identity:
            if value is old and old is not None:  # as after `self.w -= step`
                return
            self.by_identity[identity] = Place(target.label)
            if trace.is_in_flow:
                trace.plan.set(Decision.CARRY_PLACE, identity, (target.label, old is not UNBOUND))
        trace.host.leave_library()
        if old is not UNBOUND and old is not value and self._policy.note_stored(target.label, old):
            trace.plan.has_decided = True
        place = self.by_identity[identity]
        place.target, place.value = target, value
        self._changed.add(identity[0])
        self._stored[identity] = None

    # Containers and objects that Python changes

    def is_kept_in_python(self, container: Any, source: Source) -> bool:
        """Whether an outside container is. This notes it, for `guard_aliases`."""
        self._containers[source] = container
        label = f"len({source.label})"
        if type(container) is list or label in self.volatile:
            self.watch_length(container, source)
        if id(container) in current().plan[Decision.KEEP_IN_PYTHON] or label in self.volatile:
            self._policy.in_python |= {source.label}
        if is_kept := source.label in self._policy.in_python:
            self._changed.add(id(container))
            self.volatile.setdefault(label, False)
            plan = current().plan[Decision.KEEP_IN_PYTHON]
            if (
                id(container) not in plan
                and sum(c is container for c in self._containers.values()) > 1
            ):
                current().plan.has_decided = True  # it has been captured under another name
            plan[id(container)] = True
        return is_kept

    def watch_length(self, container: Any, source: Source) -> None:
        target = Target(LENGTH, source, None, f"len({source.label})")
        self.used.setdefault((id(container), LENGTH), target)

    def may_inspect(self, original: Any) -> bool:
        """Whether guards may read the attributes of a run-time object from outside."""
        self._inspected.add(id(original))
        is_changed = id(original) in current().plan[Decision.KEEP_IN_PYTHON]
        return not (is_changed or id(original) in self._changed)

    def note_changed(self, original: Any) -> None:
        """Note that a host call changes a run-time object from outside."""
        self._changed.add(id(original))
        if id(original) in self._inspected:
            current().plan.take(Decision.KEEP_IN_PYTHON, [id(original)])

    def guard_aliases(self) -> None:
        """Require that each container which changes is the same as the others, or not, as now."""
        for source, container in self._containers.items():
            for other, second in self._containers.items() if id(container) in self._changed else ():
                if type(second) is type(container) and other != source:
                    is_same = Is(*sorted((source, other)))
                    self._guards.require(is_same if second is container else Not(is_same))

    def forget(self) -> None:
        self.by_identity, self._loaded, self._containers = {}, {}, {}
