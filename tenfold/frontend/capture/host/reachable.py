"""Estimates the outside state that a callee can reach, from the names in its code.

The user's functions follow only the names that they mention. Any other code may use every attribute
of what it is given.
"""

import functools
import inspect
import types
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from tenfold.frontend.capture.inputs import kinds
from tenfold.frontend.capture.inputs.proxies import MUTATORS
from tenfold.frontend.capture.syntax.opcodes import nested_code
from tenfold.frontend.tracer.locations import (
    is_installed_class,
    is_installed_function,
    is_user_class,
    is_user_scope,
)
from tenfold.runtime.arrays.tensor_data import TensorData

# What a watch on the length of a list or a dict can follow.
_GROWING = frozenset({"append", "extend", "update", "setdefault"})
_BY_ANY_NAME = ("vars", "__dict__", "getattr")


class Reachable:
    """The values that some roots lead to. An array is `in` it if it overlaps one of them."""

    def __init__(self, roots: Iterable[Any], callee: Any, real: Callable[[Any], Any]) -> None:
        """`real` gives the outside value for what stands for it in the trace."""
        self._found = {id(root): root for root in roots}
        self._names: set[str] = set()
        self._real = real
        self._is_blind, size = not _is_readable(getattr(callee, "__func__", callee)), None
        while size != (size := (len(self._found), len(self._names))):
            for value in list(self._found.values()):
                parts = map(real, self._parts_of(value))  # a native field gives new numbers
                self._found.update((id(p), p) for p in parts if not _is_leaf(p))
        self._arrays = [v for v in self._found.values() if issubclass(type(v), np.ndarray)]

    def __contains__(self, value: Any) -> bool:
        return id(value) in self._found or overlaps(value, self._arrays)

    def has_place(self, holder: int, key: Hashable) -> bool:
        """Whether it can reach a place, given by its identity."""
        if key in self._names or holder in self._found:
            return True
        records = filter(self._shows_all, self._found.values())
        return any(holder in (id(each), id(getattr(each, "__dict__", each))) for each in records)

    def may_rearrange(self, container: Any) -> bool:
        """Whether its code may change a container in a way that no watch would follow."""
        followed = _GROWING if isinstance(container, list | dict) else frozenset()
        return any(n not in followed and hasattr(container, n) for n in self._names & {*MUTATORS})

    def _shows_all(self, value: Any) -> bool:
        is_blind = self._is_blind or not self._names.isdisjoint(_BY_ANY_NAME)
        return kinds.is_record(value) and (is_blind or is_installed_class(type(value)))

    def _parts_of(self, value: Any) -> list[Any]:
        kind = type(value)
        if issubclass(kind, list | tuple | dict | deque | set | frozenset):
            return list(dict.values(value) if issubclass(kind, dict) else value)
        if _is_readable(value):
            cells = map(kinds.contents_of, value.__closure__ or ())
            named = self._globals_of(self._real(value.__code__), value.__globals__)
            return [*cells, *(value.__defaults__ or ()), *named]
        if kind is types.GeneratorType and (frame := value.gi_frame) is not None:
            return [*frame.f_locals.values(), *self._globals_of(frame.f_code, frame.f_globals)]
        if kind is types.ModuleType:
            return list(map(vars(value).get, self._names)) if is_user_scope(vars(value)) else []
        if issubclass(kind, type):
            return self._members_of(value)
        if kinds.is_record(value) and not issubclass(kind, TensorData):
            held = dict(kinds.attributes_of(value))
            return [
                kind,
                *(held.values() if self._shows_all(value) else map(held.get, self._names)),
            ]
        return _wrapped_in(value)

    def _globals_of(self, code: types.CodeType, scope: dict[str, Any]) -> list[Any]:
        # A string may be a name too, as in `getattr`.
        words = (word for each in nested_code(code) for word in (*each.co_names, *each.co_consts))
        self._names |= (own := {word for word in words if type(word) is str})
        return list(map(scope.get, own))

    def _members_of(self, cls: type) -> list[Any]:
        """Those of each base too, for `super()`; and the special methods, which no code names."""
        bases = (base for base in cls.__mro__ if is_user_class(base))
        members = (item for base in bases for item in vars(base).items())
        return [member for name, member in members if name in self._names or _is_special(name)]


def overlaps(value: Any, arrays: Iterable[Any]) -> bool:
    is_array = issubclass(type(value), np.ndarray)
    return is_array and any(
        isinstance(a, np.ndarray) and np.may_share_memory(value, a) for a in arrays
    )


def _is_leaf(value: Any) -> bool:
    return kinds.is_immutable(value) and type(value) is not frozenset


def _is_special(name: str) -> bool:
    return name.startswith("__") and name not in ("__init__", "__post_init__")


def _is_readable(function: Any) -> bool:
    """Whether it is the user's own code, whose names say what it can reach."""
    return kinds.is_user_function(function) and not is_installed_function(function)


def _wrapped_in(value: Any) -> list[Any]:
    kind = type(value)
    if kind is types.MethodType:
        return [value.__func__, value.__self__]
    if kind is functools.partial:
        return [value.func, *value.args, *value.keywords.values()]
    if kind is property:
        return [value.fget, value.fset]
    if kind in (staticmethod, classmethod):
        return [value.__func__]
    if issubclass(kind, TensorData):
        return [value._memory]
    is_wrapper = kind is types.FunctionType or kinds.is_function_wrapper(value)
    return [inspect.getattr_static(value, "__wrapped__", None)] if is_wrapper else []
