"""The Python state that a body can reach and change: variables, items and attributes."""

from __future__ import annotations

import collections
import gc
import operator
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from tenfold.frontend.flow.choices import UNBOUND, OneOf
from tenfold.frontend.flow.sites import is_reserved
from tenfold.frontend.python.members import slot_names
from tenfold.frontend.python.stand_ins import Opaque, StandIn
from tenfold.frontend.source import is_user_class
from tenfold.frontend.trace import current, refuse
from tenfold.frontend.traced import Traced

Label = tuple[str | int, ...]


@dataclass(frozen=True, eq=False)
class Place:
    label: Label
    """A variable's name, and the position at each step from there. It is the same on each pass."""
    container: Any
    key: Any = None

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


def contents_of(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def _base_of(container: Any) -> Any:
    return list if isinstance(container, list) else dict


def variables_of(function: Callable[..., Any]) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def described(label: Label) -> str:
    name = str(label[0])
    return "the result" if is_reserved(name) else f"`{name}`" + "'s contents" * (len(label) > 1)


def structure_of(container: Any) -> tuple[Any, ...]:
    """What must stay as it is, whatever is stored at its places."""
    if isinstance(container, list):
        return (None,) * list.__len__(container)
    if isinstance(container, dict):
        is_ordered = isinstance(container, collections.OrderedDict)
        return tuple((collections.OrderedDict if is_ordered else dict).keys(container))
    return tuple(container)


def is_record(value: Any) -> bool:
    kind = type(value)
    return kind is types.SimpleNamespace or (is_user_class(kind) and not issubclass(kind, type))


class Places:
    def __init__(
        self, bodies: Iterable[Callable[..., Any]], is_outside: Callable[[Any], bool]
    ) -> None:
        """The hooks let nothing change what `is_outside`."""
        self.places: list[Place] = []
        self._structures: list[tuple[Label, Any, tuple[Any, ...]]] = []
        self._seen: dict[int, Any] = {}
        self._is_outside = is_outside
        pending: list[tuple[Label, Any]] = [((), body) for body in bodies]
        for label, value in pending:
            if type(value) not in _PLAIN and id(value) not in self._seen:
                self._seen[id(value)] = value
                pending += self._inside(label, value)

    def _inside(self, label: Label, value: Any) -> Iterator[tuple[Label, Any]]:
        kind = type(value)
        if kind is OneOf:
            yield label, tuple(value.options)
        for name in kind.PLACES if issubclass(kind, Traced) else ():
            yield self._add(Place((*label, name), value, name))
        if issubclass(kind, Traced | StandIn | Opaque | type) or self._is_outside(value):
            return
        if kind is types.FunctionType:
            for name, cell in variables_of(value).items():
                if id(cell) not in self._seen:
                    self._seen[id(cell)] = cell
                    yield self._add(Place((*label, name), cell))
            yield label, (value.__defaults__, value.__kwdefaults__, value.__dict__)
        elif issubclass(kind, list | dict):
            self._structures.append((label, value, keys := structure_of(value)))
            yield label, keys if isinstance(value, dict) else None
            for number, key in enumerate(keys):
                yield self._add(
                    Place((*label, number), value, key if isinstance(value, dict) else number)
                )
        elif issubclass(kind, tuple):
            yield from (((*label, n), item) for n, item in enumerate(tuple.__iter__(value)))
        elif issubclass(kind, set | collections.deque | bytearray):
            self._structures.append((label, value, items := structure_of(value)))
            yield label, items
        elif hasattr(kind, "__next__") and not is_user_class(kind):
            _refuse(f"uses {described(label)}, an iterator, whose place is only known to Python")
        elif kind is np.ndarray:
            _refuse(f"uses {described(label)}, which holds an array that only NumPy follows")
        elif not is_record(value):  # a method, a view of a dict, or some library's object
            yield label, tuple(gc.get_referents(value))
        if is_record(value):
            if kind.__dictoffset__:
                yield label, object.__getattribute__(value, "__dict__")
            for name in slot_names(kind):
                yield self._add(Place((*label, name), value, name))

    def _add(self, place: Place) -> tuple[Label, Any]:
        self.places.append(place)
        return place.label, place.get()

    def values(self) -> list[Any]:
        for label, container, before in self._structures:
            now = structure_of(container)
            if len(now) != len(before) or not all(map(operator.is_, now, before)):
                current().resized = container
                _refuse(f"adds to {described(label[:1])}, or takes from it, which only Python can")
        return [place.get() for place in self.places]

    def assign(self, values: Sequence[Any]) -> None:
        for place, value in zip(self.places, values, strict=True):
            place.set(value)


_PLAIN = frozenset({int, float, bool, complex, str, range, type(None), types.ModuleType, np.ufunc})


def _refuse(cause: str) -> NoReturn:
    refuse(
        f"this loop or branch depends on run-time values, and {cause}",
        "Make an array beforehand, and store into it.",
    )
