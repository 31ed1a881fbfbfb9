"""Python's helpers that look inside an object, written again over the attribute hook."""

from __future__ import annotations

import collections
import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold import pytree
from tenfold.frontend.capture.hooks.loads import Loads
from tenfold.frontend.capture.hooks.predicates import Classes
from tenfold.frontend.capture.inputs import kinds
from tenfold.frontend.capture.inputs.proxies import Opaque
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.objects import TracedObject
from tenfold.frontend.tracer.trace import refuse
from tenfold.frontend.tracer.unions import TracedUnion
from tenfold.frontend.tracer.values import Method, Traced, dispatch

# The flag on `int`, `str` and their like that makes `case int(n)` bind the subject itself.
_MATCHES_SELF = 1 << 22
_PICKLING_METHODS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__new__")

_CONTAINERS = (list, tuple, set, dict, collections.OrderedDict, collections.deque)


class Introspection(Internal):
    """Class patterns, `attrgetter`, `copy`, and the functions of `dataclasses`."""

    def __init__(self, loads: Loads, classes: Classes) -> None:
        self._loads, self._load, self._classes = loads, loads.attribute, classes

    def match_class(
        self, subject: Any, cls: Any, count: int, keywords: tuple[str, ...]
    ) -> tuple[Any, ...] | None:
        """The values for a class pattern with `count` positional parts, or None if it fails."""
        if not isinstance(cls, type):
            raise TypeError("called match pattern must be a class")
        if not self._classes.is_instance(subject, cls):
            return None
        names: tuple[str | None, ...] = ()
        if count and hasattr(cls, "__match_args__"):
            names = self._load(cls, "__match_args__")
        elif cls.__flags__ & _MATCHES_SELF:
            names = (None,)
        if count > len(names):
            raise TypeError(
                f"{cls.__name__}() accepts {len(names)} positional sub-patterns ({count} given)"
            )
        names = (*names[:count], *keywords)
        if len(set(names)) < len(names):
            raise TypeError(f"{cls.__name__}() got multiple sub-patterns for an attribute")
        try:
            return tuple(subject if name is None else self._load(subject, name) for name in names)
        except AttributeError:
            return None

    def get_attributes(self, getter: Any, owner: Any) -> Any:
        """Apply an `operator.attrgetter`."""
        _, names = getter.__reduce__()
        values = tuple(functools.reduce(self._load, name.split("."), owner) for name in names)
        return values if len(names) > 1 else values[0]

    def replace(self, instance: Any, /, **changes: Any) -> Any:
        for field in dataclasses.fields(instance):
            if field.init and field.name not in changes:
                changes[field.name] = self._load(instance, field.name)
        return self._loads.callee(type(instance))(**changes)

    def asdict(self, obj: Any, *, dict_factory: Any = dict) -> Any:
        return self._take_apart(obj, self._loads.callee(dict_factory))

    def astuple(self, obj: Any, *, tuple_factory: Any = tuple) -> Any:
        factory = self._loads.callee(tuple_factory)
        return self._take_apart(obj, lambda pairs: factory([value for _, value in pairs]))

    def _take_apart(self, instance: Any, build: Callable[[list[tuple[str, Any]]], Any]) -> Any:
        def convert(value: Any) -> Any:
            if dataclasses.is_dataclass(type(value)):
                return self._take_apart(value, build)
            rebuilt = _rebuilt_container(value, convert)
            return self.deepcopy(value) if rebuilt is None else rebuilt

        names = [field.name for field in dataclasses.fields(type(instance))]
        return build([(name, convert(self._load(instance, name))) for name in names])

    def copy(self, value: Any) -> Any:
        if kinds.user_method(type(value), "__copy__") is not None:
            return self._loads.special_method(value, "__copy__")()
        return self._copy(value, _itself, {})

    def deepcopy(self, value: Any, memo: dict[int, Any] | None = None) -> Any:
        memo = {} if memo is None else memo
        if id(value) not in memo:
            memo.setdefault(id(memo), []).append(value)  # so that its id is not used again
            if kinds.user_method(type(value), "__deepcopy__") is not None:
                memo[id(value)] = self._loads.special_method(value, "__deepcopy__")(memo)
            else:
                memo[id(value)] = self._copy(value, lambda item: self.deepcopy(item, memo), memo)
        return memo[id(value)]

    def _copy(self, value: Any, inner: Callable[[Any], Any], memo: dict[int, Any]) -> Any:
        kind: Any = value.__class__
        if type(value) is Opaque:
            value.refuse()
        if type(value) is TracedObject:
            return dispatch(copy.copy if inner is _itself else copy.deepcopy, value)
        if kind is np.ndarray:
            return dispatch(Method("copy"), value, order="K")
        if type(value) is TracedUnion:
            return value.each(lambda option: self._copy(option, inner, {}), value)
        if isinstance(value, Traced):
            return value.snapshot()
        if kinds.is_immutable(value) or kinds.is_unique(value):
            return value
        if (rebuilt := _rebuilt_container(value, inner)) is not None:
            return rebuilt
        if not kinds.keeps_state_in_attributes(kind) or any(
            kinds.user_method(kind, name) for name in _PICKLING_METHODS
        ):
            refuse(
                f"a {kind.__name__} cannot be copied while compiling",
                "Construct a new one, or copy it outside the compiled function.",
            )
        memo[id(value)] = made = kind.__new__(kind)
        if kinds.class_member(kind, "__dict__") is not None:
            attributes = self._load(value, "__dict__")
            vars(made).update({name: inner(item) for name, item in attributes.items()})
        for name in kinds.slot_names(kind):
            with contextlib.suppress(AttributeError):  # an empty slot
                object.__setattr__(made, name, inner(self._load(value, name)))
        return made


def _itself(item: Any) -> Any:
    return item


def _rebuilt_container(value: Any, convert: Callable[[Any], Any]) -> Any:
    """A new built-in container of the converted items; None for any other value."""
    kind = value.__class__
    if kind not in _CONTAINERS and not (issubclass(kind, tuple) and hasattr(kind, "_make")):
        return None
    structure, items = pytree.flatten(value)
    return structure.build(list(map(convert, items)))
