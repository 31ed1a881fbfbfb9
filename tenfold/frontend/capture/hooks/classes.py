"""Asks about classes, and guards the answers: a class may be patched or registered at any time."""

from __future__ import annotations

import abc
import contextlib
import types
import typing
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfold.api.tensor.tensor import Tensor
from tenfold.frontend.capture.control_flow.choices import TracedUnion
from tenfold.frontend.capture.hooks import tensors
from tenfold.frontend.capture.inputs.members import user_method
from tenfold.frontend.tracer import tags
from tenfold.frontend.tracer.locations import is_user_class
from tenfold.frontend.tracer.values import Traced
from tenfold.runtime.guards import Guards, Source

if TYPE_CHECKING:
    from tenfold.frontend.capture.hooks.calls import PythonHooks

_IMMUTABLE_TYPE = 1 << 8  # in `type.__flags__`


def require_undefined(guards: Guards, bases: Iterable[type], *names: str) -> None:
    """A lookup has passed over these classes, so none of them may gain one of the names."""
    for base in bases:
        if base.__flags__ & _IMMUTABLE_TYPE or not is_user_class(base):
            continue
        members = guards.members_of(base)
        absent = [name for name in names if name not in vars(base)]
        if len(absent) > 2:
            guards.require(f"{members}.isdisjoint({guards.names(absent)})")
        else:
            for name in absent:
                guards.require(f"{guards.constant(name)} not in {members}")


class Classes:
    def __init__(self, guards: Guards, calls: PythonHooks) -> None:
        self._guards, self._calls = guards, calls

    def is_instance(self, value: Any, kinds: Any, /) -> Any:
        if type(kinds) is TracedUnion:
            return kinds.answer(lambda option: self.is_instance(value, option))
        if type(value) is TracedUnion:
            return value.answer(lambda option: self.is_instance(option, kinds))
        if tag := tags.tag_of(value):
            return tags.has_type(value, (kind for kind in tag.types if isinstance(kind(), kinds)))
        if (options := _options(kinds)) is not None:
            return any(self.is_instance(value, option) for option in options)
        if user_method(type(kinds), "__instancecheck__") is not None:
            check = self._calls.special_method(kinds, "__instancecheck__")
            return type(value) is kinds or bool(self._calls.callee(check)(value))
        inputs = self._calls.inputs
        if _looks_at_instances(kinds):
            if (subclassed := inputs.subclass_behind(value)) is not None:
                return self._ask_each_time(*subclassed, kinds)
            if not isinstance(value, Traced) and (source := inputs.source_of(value)) is not None:
                return self._ask_each_time(inputs.original(value), source, kinds)
        if isinstance(value, Traced):
            return self._is_traced_instance(value, kinds)
        answer = isinstance(value, kinds)
        if not answer:
            self._require_unregistered(value.__class__, kinds)
        return answer

    def is_subclass(self, cls: Any, kinds: Any, /) -> Any:
        if type(kinds) is TracedUnion:
            return kinds.answer(lambda option: self.is_subclass(cls, option))
        if type(cls) is TracedUnion:
            return cls.answer(lambda option: self.is_subclass(option, kinds))
        if (options := _options(kinds)) is not None:
            return any(self.is_subclass(cls, option) for option in options)
        if user_method(type(kinds), "__subclasscheck__") is not None:
            check = self._calls.special_method(kinds, "__subclasscheck__")
            return bool(self._calls.callee(check)(cls))
        answer = issubclass(cls, kinds)
        if not answer:
            self._require_unregistered(cls, kinds)
        return answer

    def _ask_each_time(self, original: Any, source: Source, protocol: type) -> bool:
        with self._calls.watchdog.paused():
            answer = isinstance(original, protocol)
            # Asking takes microseconds, and a class that has all the methods answers for good.
            with contextlib.suppress(TypeError):
                if issubclass(type(original), protocol):
                    return answer
        question = f"isinstance({source.variable}, {self._guards.constant(protocol)})"
        self._guards.require(question if answer else f"not {question}")
        return answer

    def _is_traced_instance(self, value: Traced, kind: Any) -> bool:
        """The traced class itself has the members of arrays and of scalars."""
        if tensors.stands_for_tensor(value):
            with contextlib.suppress(TypeError):  # from a protocol that needs an instance
                if issubclass(Tensor, kind):
                    return True
        if _looks_at_instances(kind):
            cls = value.__class__
            return isinstance(np.empty(0) if cls is np.ndarray else cls(), kind) or (
                self._calls.state.as_subclass(value, lambda array: isinstance(array, kind))
            )
        cls = self._calls.inputs.class_of(value, lambda cls: issubclass(cls, kind))
        return bool(self.is_subclass(cls, kind))

    def _require_unregistered(self, cls: type, kind: Any) -> None:
        """`register` can only turn the answer to true, and then changes the token."""
        if not isinstance(kind, abc.ABCMeta) or _looks_at_instances(kind):
            return
        if is_user_class(kind) or is_user_class(cls):
            name = self._guards.constant
            is_unchanged = f"{name(abc.get_cache_token)}() == {abc.get_cache_token()}"
            self._guards.require(f"{is_unchanged} or not issubclass({name(cls)}, {name(kind)})")


def _options(kinds: Any) -> tuple[Any, ...] | None:
    """The members of a tuple or a union of classes."""
    if isinstance(kinds, tuple):
        return kinds
    is_union = typing.get_origin(kinds) in (typing.Union, types.UnionType)
    return typing.get_args(kinds) if is_union else None


def _looks_at_instances(kind: Any) -> bool:
    """As a protocol does, which an object meets by having certain attributes."""
    return isinstance(kind, type) and vars(kind).get("_is_protocol", False)
