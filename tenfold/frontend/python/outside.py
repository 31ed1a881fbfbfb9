"""Brings values from outside the function into a trace, and guards what it assumes of each."""

from __future__ import annotations

import argparse
import collections
import datetime
import enum
import functools
import logging
import numbers
import os
import pathlib
import re
import types
from typing import Any

import numpy as np

from tenfold.dialect.types import is_supported
from tenfold.frontend.guards import Path, same
from tenfold.frontend.python.inputs import array_input, scalar_input
from tenfold.frontend.python.stand_ins import LazyMapping, Opaque, StandIn, read_only
from tenfold.frontend.source import is_user_class, is_user_scope
from tenfold.frontend.trace import Trace
from tenfold.frontend.traced import Traced

# Values that cannot change, compared by equality.
_IMMUTABLE = (
    *(numbers.Number, str, bytes, range, frozenset, np.generic, np.dtype, re.Pattern),
    *(pathlib.PurePath, datetime.date, datetime.time, datetime.timedelta),
)
# Values that are compared by identity. What is read from them is guarded when it is read.
_UNIQUE = (
    *(types.NoneType, types.EllipsisType, types.NotImplementedType, bool, enum.Enum),
    *(type, types.ModuleType, types.FunctionType, types.CodeType, types.UnionType, property),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.GenericAlias),
    *(np.ufunc, type(np.sum), np.finfo, np.iinfo, logging.Logger, logging.LoggerAdapter),
)
_MAPPINGS = (dict, types.MappingProxyType, type(os.environ))
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)

# A longer sequence of plain numbers is a constant, rather than that many run-time scalars.
MAX_SCALARS_IN_SEQUENCE = 64


def is_immutable(value: Any) -> bool:
    if type(value) is slice:
        return all(map(is_immutable, (value.start, value.stop, value.step)))
    return value is None or (issubclass(type(value), _IMMUTABLE) and type(value) is not np.void)


def is_unique(value: Any) -> bool:
    kind = type(value)
    is_index_helper = kind.__module__.startswith("numpy.lib._index_tricks")  # np.s_, np.mgrid
    is_marker = kind is object or kind.__module__ in ("typing", "dataclasses", "numpy._globals")
    return issubclass(kind, _UNIQUE) or is_index_helper or is_marker


def _keeps_state_in_attributes(cls: type) -> bool:
    """Whether attribute loads see all of an instance: no part of it is written in C."""
    if issubclass(cls, _NAMESPACES) or cls.__module__ == "dataclasses":
        return True
    return is_user_class(cls) and not any(
        type(member) is types.WrapperDescriptorType and member.__objclass__ is base
        for base in cls.__mro__[:-1]
        for member in vars(base).values()
    )


def wrapped_function(value: Any) -> Any:
    """The function inside a compiled or memoised one, which a trace calls directly."""
    is_wrapper = type(value).__name__ in ("CompiledFunction", "_lru_cache_wrapper")
    return value.__wrapped__ if is_wrapper else None


class Outside:
    def __init__(self, trace: Trace, floats_seen: dict[str, Any]) -> None:
        """`floats_seen` lasts from trace to trace, to notice a global float that changes."""
        self._guards, self._floats_seen = trace.guards, floats_seen
        self._brought: dict[str, Any] = {}
        self._objects: dict[int, tuple[Any, Path]] = {}
        self._open: set[int] = set()

    def path_of(self, value: Any) -> Path | None:
        """How a value that the function holds was reached, if it came from outside."""
        if isinstance(value, Traced):
            return value.path
        if isinstance(value, StandIn | Opaque):
            return value.tenfold_path
        return self._objects[id(value)][1] if id(value) in self._objects else None

    def is_object(self, value: Any) -> bool:
        """Whether this is an outside object itself, which only the hooks protect."""
        return id(value) in self._objects

    def bring_in(self, value: Any, path: Path) -> Any:
        if path.variable not in self._brought:
            self._brought[path.variable] = self._stand_in(value, path)
        return self._brought[path.variable]

    def attribute(self, owner: Any, path: Path, name: str) -> Any:
        return self.bring_in(getattr(owner, name), self._guards.attribute(path, name))

    def pin(self, value: Any) -> None:
        """Require an outside object to be this very one, as when it is a key."""
        if self.is_object(value):
            self._guards.require_identical(self._objects[id(value)][1].variable, value)

    def guard_distinct_objects(self) -> None:
        """Objects that were different must stay so, in case the function compared them."""
        alike = collections.defaultdict(list)
        for value, path in self._objects.values():
            kind = value.__code__ if type(value) is types.FunctionType else type(value)
            alike[id(kind)].append(f"id({path.variable})")
        for group in alike.values():
            if len(group) > 1:
                self._guards.require(f"len({{{', '.join(group)}}}) == {len(group)}")

    def _stand_in(self, value: Any, path: Path) -> Any:
        kind, guards = type(value), self._guards
        if issubclass(kind, np.ndarray):
            return self._array(value, path)
        if self._is_run_time_scalar(value, path):
            return scalar_input(value, path)
        if kind is types.FunctionType and is_user_scope(value.__globals__):
            guards.require_identical(guards.attribute(path, "__code__").variable, value.__code__)
            return self._object(value, path)
        if is_unique(value) or _is_plain_builtin(value):
            guards.require_identical(path.variable, value)
            return value
        if is_immutable(value):
            guards.require_same(path.variable, value)
            return value

        guards.require_type(path.variable, value)
        if issubclass(kind, _MAPPINGS):
            return _as_stand_in(LazyMapping(self.bring_in, self.pin), value, path)
        if issubclass(kind, list | tuple | set | collections.deque) and id(value) not in self._open:
            return self._sequence(value, path)
        if (rebuilt := self._callable(value, path)) is not None:
            return rebuilt
        if _keeps_state_in_attributes(kind):
            return self._object(value, path)
        return Opaque(
            value,
            path,
            f"is a {kind.__module__}.{kind.__qualname__}, whose state tenfold cannot follow from "
            "call to call",
            "Use it outside the compiled function, and pass in the values that it gives.",
        )

    def _is_run_time_scalar(self, value: Any, path: Path) -> bool:
        if type(value) is not float and not (
            isinstance(value, np.generic) and is_supported(value.dtype)
        ):
            return False
        if path.from_argument:
            return True
        # A global number is built in, until it is seen to change.
        if not same(self._floats_seen.setdefault(path.label, value), value):
            self._floats_seen[path.label] = None
        return self._floats_seen[path.label] is None

    def _array(self, array: np.ndarray, path: Path) -> Any:
        kind = type(array)
        changes_arithmetic = any(
            name in vars(base)
            for base in kind.__mro__[: kind.__mro__.index(np.ndarray)]
            for name in ("__array_ufunc__", "__array_function__", "__add__", "__mul__", "__pow__")
        )
        if changes_arithmetic:
            cause = f"is a {kind.__name__}, which changes what arithmetic means"
            way_out = "Pass a plain ndarray, from np.asarray(...) or .filled(...)."
        elif not is_supported(array.dtype if array.dtype.isnative else array.dtype.newbyteorder()):
            cause = f"has the dtype {array.dtype}, which is not supported"
            way_out = "Convert it with astype before the call."
        else:
            return array_input(array, path)
        self._guards.require_type(path.variable, array)
        self.attribute(array, path, "dtype")
        return Opaque(array, path, cause, way_out)

    def _object(self, value: Any, path: Path) -> Any:
        _, first = self._objects.setdefault(id(value), (value, path))
        if first.variable != path.variable:
            self._guards.require(f"{path.variable} is {first.variable}")
        return value

    def _sequence(self, value: Any, path: Path) -> Any:
        guards, items = self._guards, list(value)
        is_long = len(items) > MAX_SCALARS_IN_SEQUENCE
        if isinstance(value, set) or (is_long and all(map(is_immutable, items))):
            guards.require(f"same_items({path.variable}, {guards.constant(tuple(items))})")
        else:
            guards.require(f"len({path.variable}) == {len(items)}")
            self._open.add(id(value))
            items = [self.bring_in(item, guards.item(path, n)) for n, item in enumerate(items)]
            self._open.remove(id(value))
        if isinstance(value, tuple):
            return tuple.__new__(type(value), items) if is_user_class(type(value)) else tuple(items)
        base = next(kind for kind in (list, set, collections.deque) if isinstance(value, kind))
        return _as_stand_in(read_only(base)(items), value, path)

    def _callable(self, value: Any, path: Path) -> Any:
        """The same method or wrapper, made again from its parts; None for any other value."""
        part = functools.partial(self.attribute, value, path)
        if type(value) is types.MethodType:
            return types.MethodType(part("__func__"), part("__self__"))
        if type(value) in (types.BuiltinMethodType, types.MethodWrapperType):
            owner = part("__self__")
            return None if isinstance(owner, Opaque) else getattr(owner, part("__name__"))
        if type(value) is functools.partial:
            return functools.partial(part("func"), *part("args"), **part("keywords"))
        return None if wrapped_function(value) is None else part("__wrapped__")


def _is_plain_builtin(value: Any) -> bool:
    """A function written in C, and not a method of some object with state."""
    if type(value) is not types.BuiltinFunctionType:
        return False
    return value.__self__ is None or isinstance(value.__self__, types.ModuleType)


def _as_stand_in(stand_in: StandIn, original: Any, path: Path) -> Any:
    stand_in.tenfold_original, stand_in.tenfold_path = original, path
    return stand_in
