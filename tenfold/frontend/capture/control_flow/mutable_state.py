"""The Python state that a body can reach and change: variables, items and attributes.

A compiled loop or branch runs its body once, while tracing, so it must find every slot that the
body might assign. AutoGraph learns those from the syntax. Here they are found by a search of the
objects that the body's closure leads to, which also sees what helpers and methods change.
"""

from __future__ import annotations

import collections
import contextlib
import gc
import operator
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from xdsl.ir import SSAValue

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Size
from tenfold.errors import TraceError
from tenfold.frontend.capture.inputs import keeping
from tenfold.frontend.capture.inputs.kinds import MEMOISED, contents_of, is_record, slot_names
from tenfold.frontend.capture.inputs.places import Place
from tenfold.frontend.capture.inputs.proxies import Opaque, Proxy
from tenfold.frontend.capture.syntax.sites import RESERVED, Site, is_reserved
from tenfold.frontend.interface import is_compiled
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.locations import is_user_class, is_user_scope
from tenfold.frontend.tracer.plan import ContainerResized, When
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.unions import UNBOUND, TracedUnion
from tenfold.frontend.tracer.values import Traced
from tenfold.pytree import map_leaves

Label = tuple[Any, ...]
"""A variable's name, and the position at each step from there. It is the same in each attempt."""

_PLAIN = frozenset(
    {int, float, bool, complex, str, range, type(None), np.ufunc}
    | {types.ModuleType, types.FrameType, types.TracebackType}
)
# These hold nothing that the function could change.
_SEALED = (Internal, Size, Layout, SSAValue, Site, Proxy, Opaque, type)
_RESIZABLE = (list, collections.OrderedDict, dict, set, collections.deque, bytearray)


@dataclass(frozen=True, eq=False)
class StateSlot:
    """A place that holds one Python value: a closure cell, an item or an attribute."""

    label: Label
    container: Any
    key: Any = None

    def __hash__(self) -> int:
        return hash(self._place)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StateSlot) and self._place == other._place

    @cached_property
    def _place(self) -> tuple[Any, ...]:
        is_plain = type(self.key) in (str, int)
        return id(self.container), is_plain, self.key if is_plain else id(self.key)

    def get(self) -> Any:
        container = self.container
        if type(container) is types.CellType:
            return contents_of(container)
        if issubclass(type(container), list | dict):
            return _base_of(container).__getitem__(container, self.key)
        return getattr(container, self.key, UNBOUND)

    def set(self, value: Any) -> None:
        container = self.container
        if value is self.get():
            return
        if issubclass(type(container), list | dict):
            _base_of(container).__setitem__(container, self.key, value)
            return
        name = "cell_contents" if type(container) is types.CellType else self.key
        if value is UNBOUND:
            object.__delattr__(container, name)
        else:
            object.__setattr__(container, name, value)


@dataclass(frozen=True)
class ObjectLabel:
    """How an object is reached. Each attempt makes the object anew, and finds it again by this."""

    label: Label
    kind: type


class Header(StateSlot):
    """A slot for an array's shape and flags, which can be set in place. Its value is a view."""

    def get(self) -> Any:
        array, views = self.container, self.key
        if not views or views[-1].layout != array.layout or views[-1].writeable != array.writeable:
            views.append(array.with_layout(array.layout))
        return views[-1]

    def set(self, value: Any) -> None:
        if value is not self.get():
            become(self.container, value.refuse() if type(value) is TracedUnion else value)
            self.key.append(value)


def become(value: Any, other: Any) -> Any:
    """Make a traced value stand for what another of its class does."""
    for name in {*slot_names(type(value))} - {"host", "source"}:
        object.__setattr__(value, name, getattr(other, name))
    return value


def _base_of(container: Any) -> Any:
    return list if isinstance(container, list) else dict


def variables_of(function: Callable[..., Any]) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def described(label: Label) -> str:
    name = label[0] if label else RESERVED
    if type(name) is not str or not label:  # a branch of tenfold's own has no variables
        return "a value"
    is_inside = len(label) > 1 + (type(label[-1]) is tuple)  # a place's label has its identity
    return "the result" if is_reserved(name) else f"`{name}`" + "'s contents" * is_inside


def structure_of(container: Any) -> tuple[Any, ...]:
    """What must stay as it is, whatever is stored at its slots."""
    if isinstance(container, list):
        return (None,) * list.__len__(container)
    if isinstance(container, dict):
        is_ordered = isinstance(container, collections.OrderedDict)
        return tuple((collections.OrderedDict if is_ordered else dict).keys(container))
    return tuple(container)


def referents_of(iterator: Any) -> list[Any]:
    """What a library's iterator holds. For a generator, that includes its variables' values."""
    if hasattr(iterator, "__dict__"):
        return list(vars(iterator).values())
    parts = gc.get_referents(iterator)
    return [contents_of(part) if type(part) is types.CellType else part for part in parts]


class MutableState:
    """The slots that can be reached from some roots, such as the arms of a branch."""

    def __init__(
        self,
        roots: Iterable[Any],
        is_outside: Callable[[Any], bool],
        enters_iterators: bool = False,
        places: Mapping[Any, Place] | None = None,
    ) -> None:
        """The search stops at what `is_outside`. Any body could store into the `places` there."""
        self.slots: list[StateSlot] = []
        self.traced: list[Traced] = []
        self.iterators: list[Any] = []
        """Those whose position no slot holds."""
        self.arrays: list[np.ndarray] = []
        """Those that only NumPy follows."""
        self.caches: list[Any] = []
        self.has_code = False
        """Whether there is a function or an object that could do anything."""
        self._structures: list[tuple[Label, Any, tuple[Any, ...]]] = []
        self._headers: list[tuple[Header, Any]] = []
        self._obstacles: list[str] = []
        self._seen: dict[int, Any] = {}
        self._found: list[tuple[Label, Any]] = []
        self._is_outside, self._enters_iterators = is_outside, enters_iterators
        pending: list[tuple[Label, Any]] = [((), root) for root in roots]
        for identity, place in (places or {}).items():
            pending.append(self._add(StateSlot((place.label, identity), place, "value")))
        for label, value in pending:
            if type(value) not in _PLAIN and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._found.append((label, value))
                pending += self._inside(label, value)

    def reaches(self, value: Any) -> bool:
        return id(value) in self._seen

    @property
    def objects(self) -> list[Any]:
        return [value for _, value in self._found]

    def include(self, slots: Iterable[StateSlot]) -> None:
        """Add slots that no root leads to."""
        known = set(self.slots)
        self.slots += [slot for slot in slots if slot not in known and type(slot) is not Header]

    def name_of(self, value: Any) -> ObjectLabel | None:
        label = next((label for label, found in self._found if found is value), None)
        return None if label is None else ObjectLabel(label, type(value))

    def named(self, name: ObjectLabel) -> Any:
        """The object with this label; UNBOUND unless there is exactly one."""
        found = [value for label, value in self._found if ObjectLabel(label, type(value)) == name]
        return found[0] if len(found) == 1 else UNBOUND

    def leave_out(self, is_private: Callable[[Any], bool]) -> None:
        """Forget the lists, dicts and their like that may change in Python alone."""
        private = {id(value) for _, value, _ in self._structures if is_private(value)}
        self._structures = [entry for entry in self._structures if id(entry[1]) not in private]
        self.slots = [slot for slot in self.slots if id(slot.container) not in private]

    def require_complete(self) -> None:
        """Refuse any state that could change without a slot to show it."""
        for obstacle in self._obstacles:
            _refuse(obstacle)

    def _inside(self, label: Label, value: Any) -> Iterator[tuple[Label, Any]]:
        kind = type(value)
        if issubclass(kind, Traced):
            yield from self._inside_traced(label, value)
        elif hasattr(kind, "tenfold_instance"):  # a hooked operand
            yield label, value.tenfold_instance
        elif issubclass(kind, _SEALED):
            return
        elif self._is_outside(value):
            self.has_code |= is_record(value) or callable(value)
        elif kind is types.FunctionType:
            yield from self._inside_function(label, value)
        elif is_compiled(value):
            yield label, vars(value)
        elif kind is np.ndarray:
            self.arrays.append(value)
            self._obstacles.append(
                f"uses {described(label)}, which holds an array that only NumPy follows"
            )
        elif not is_user_class(kind) and (hasattr(kind, "__next__") or hasattr(kind, "cr_frame")):
            self.iterators.append(value)
            self._obstacles.append(
                f"uses {described(label)}, an iterator, whose place is only known to Python"
            )
            if self._enters_iterators:
                yield label, tuple(referents_of(value))
        else:
            self.has_code |= is_record(value) or callable(value)
            self.caches += [value] * (kind is MEMOISED)
            yield from self._contents(label, value)
            yield from self._attributes(label, value)

    def _inside_traced(self, label: Label, value: Any) -> Iterator[tuple[Label, Any]]:
        kind = type(value)
        self.traced.append(value)
        if kind is TracedUnion:
            yield label, tuple(value.options)
        if kind is TracedArray and value.source is None:
            self.slots.append(header := Header((*label, "shape"), value, []))
            self._headers.append((header, header.get()))
        for name in kind.MUTABLE:
            yield self._add(StateSlot((*label, name), value, name))

    def _inside_function(self, label: Label, function: Any) -> Iterator[tuple[Label, Any]]:
        """Search a function. That of a library matters for what it wraps, as a decorator's does."""
        if is_user_scope(function.__globals__):
            self.has_code = True
            for name, cell in variables_of(function).items():
                if id(cell) not in self._seen:
                    self._seen[id(cell)] = cell
                    yield self._add(StateSlot((*label, name), cell))
            yield label, (function.__defaults__, function.__kwdefaults__, function.__dict__)
        elif hasattr(function, "registry"):  # the cache of `singledispatch` changes no result
            yield label, tuple(function.registry.values())
        else:
            yield label, vars(function)
            for value in map(contents_of, function.__closure__ or ()):
                is_remade = isinstance(value, contextlib.ContextDecorator) and hasattr(
                    value, "func"
                )
                yield label, (value.func, value.args, value.kwds) if is_remade else value

    def _contents(self, label: Label, value: Any) -> Iterator[tuple[Label, Any]]:
        kind = type(value)
        if issubclass(kind, list | dict):
            self._structures.append((label, value, keys := structure_of(value)))
            yield label, keys if isinstance(value, dict) else None
            for number, key in enumerate(keys):
                yield self._add(
                    StateSlot((*label, number), value, key if isinstance(value, dict) else number)
                )
            if issubclass(kind, collections.defaultdict):
                yield label, value.default_factory
        elif issubclass(kind, tuple):
            yield from (((*label, n), item) for n, item in enumerate(tuple.__iter__(value)))
        elif issubclass(kind, set | collections.deque | bytearray):
            self._structures.append((label, value, items := structure_of(value)))
            yield label, items
        elif not is_record(value):  # a method, a view of a dict, or some library's object
            yield label, tuple(gc.get_referents(value))

    def _attributes(self, label: Label, value: Any) -> Iterator[tuple[Label, Any]]:
        kind = type(value)
        if kind.__dictoffset__:
            yield label, object.__getattribute__(value, "__dict__")
        if is_record(value):
            for name in slot_names(kind):
                yield self._add(StateSlot((*label, name), value, name))

    def _add(self, slot: StateSlot) -> tuple[Label, Any]:
        self.slots.append(slot)
        return slot.label, slot.get()

    def _resized(self) -> Iterator[tuple[Label, Any, tuple[Any, ...]]]:
        for label, container, before in self._structures:
            now = structure_of(container)
            if len(now) != len(before) or not all(map(operator.is_, now, before)):
                yield label, container, before

    def resized(self) -> tuple[Label, Any] | None:
        """A container that has gained or lost items."""
        return next((entry[:2] for entry in self._resized()), None)

    def undo_resizing(self) -> list[Any]:
        """Give such containers their old slots, which are yet to be assigned. Gives them."""
        resized = list(self._resized())
        for _, container, before in resized:
            base: Any = next(base for base in _RESIZABLE if isinstance(container, base))
            base.clear(container)
            if isinstance(container, dict):
                for key in before:
                    base.__setitem__(container, key, None)
            else:
                (base.update if base is set else base.extend)(container, before)
        return [container for _, container, _ in resized]

    def torn(self, unfollowed: Iterable[Any]) -> list[Any]:
        """The objects here that are among these, or have changed in a way that no slot shows."""
        reshaped = [h.container for h, first in self._headers if h.get() is not first]
        resized = [container for _, container, _ in self._resized()]
        return [*resized, *reshaped, *filter(self.reaches, unfollowed)]

    def contents(self) -> dict[Any, Any]:
        """By slot, what each holds, apart from the arrays' shapes."""
        return {slot: slot.get() for slot in self.slots if type(slot) is not Header}

    def values(self) -> list[Any]:
        """What each slot holds. Refuses if a container has been resized."""
        if (resized := self.resized()) is not None:
            label, container = resized
            cause = f"adds to {described(label[:1])}, or takes from it, which only Python can"
            with keeping.or_kept(None if current().open_gradients else container, When.LAST):
                _refuse(cause, ContainerResized, container)
        values = [slot.get() for slot in self.slots]
        views = {id(h.container): h.get() for h, first in self._headers if h.get() is not first}
        if not views:
            return values

        def as_it_is_now(value: Any) -> Any:
            """With views of the reshaped arrays, since the other arm gets their old shapes."""
            if id(value) in self._seen and id(value) not in views:
                return value
            return map_leaves(lambda leaf: views.get(id(leaf), leaf), value)

        return list(map(as_it_is_now, values))

    def assign(self, values: Sequence[Any]) -> None:
        for slot, value in zip(self.slots, values, strict=True):
            slot.set(value)
        current().host.assume_checkpoint()


def _refuse(cause: str, kind: type[TraceError] = TraceError, *subject: object) -> NoReturn:
    refuse(
        f"this loop or branch depends on run-time values, and {cause}",
        "Make an array beforehand, and store into it.",
        kind,
        *subject,
    )
