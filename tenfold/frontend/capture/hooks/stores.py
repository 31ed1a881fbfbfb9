"""The hook for `owner.name = value` and `del owner.name`."""

import functools
import inspect
import operator
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold.dialect.control_flow import origins_of
from tenfold.frontend.capture.control_flow.regions import CallStack
from tenfold.frontend.capture.hooks.loads import Loads, identity_of
from tenfold.frontend.capture.inputs.kinds import class_member, is_record, user_method
from tenfold.frontend.capture.inputs.places import ATTRIBUTE, DELETED, OWN_ATTRIBUTE, Target
from tenfold.frontend.capture.inputs.proxies import Proxy
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.encoded import TracedRecords
from tenfold.frontend.tracer.objects import TracedObject
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.unions import TracedUnion
from tenfold.frontend.tracer.values import Property, Traced, dispatch


class Stores(Internal):
    """Sets and deletes attributes. Each method takes the value to set, or none to delete."""

    def __init__(self, loads: Loads, stack: CallStack) -> None:
        self._loads, self._stack = loads, stack

    def target(self, owner: Any) -> Any:
        return _Target(functools.partial(self.store, owner))

    def store(self, owner: Any, name: str, *value: Any) -> None:
        if type(owner) is TracedUnion and not owner.holds_arrays:
            return owner.each(lambda option: self.store(option, name, *value), (owner, value))
        if type(owner) is TracedObject:
            return dispatch(setattr if value else delattr, owner, name, *value)
        if type(owner) is TracedRecords and value and owner.has_attribute(name):
            return dispatch(operator.setitem, owner, name, *value)
        if isinstance(owner, Traced):
            if name == "shape" and type(owner) is TracedArray:
                self._require_one_name(owner)
            return _set_on_array(owner, name, *value)
        method = "__setattr__" if value else "__delattr__"
        if user_method(_class_of(owner), method) is None:
            self._loads.require_inherited(_class_of(owner), method)
            return self._store(setattr if value else delattr, owner, name, *value)
        self._loads.callee(self._loads.attribute(_class_of(owner), method))(owner, name, *value)

    def _require_one_name(self, array: TracedArray) -> None:
        """Refuse to reshape a carried array that has another name: each has its own shape."""
        memory = array.storage.memory
        if memory.root is None or not memory.is_carried:
            return
        for other in self._stack.seen_without([]).traced:
            is_alike = type(other) is TracedArray and other.ndim == array.ndim
            root = other.storage.memory.root if is_alike else None
            if root and root is not memory.root and origins_of(root) & origins_of(memory.root):
                current().needs_unrolling(
                    "this sets the shape of an array that another variable may hold too",
                    "Use a view from reshape(...) instead.",
                )

    def store_as_object(self, owner: Any, name: str, *value: Any) -> None:
        """What `object.__setattr__` and `object.__delattr__` do."""
        self._store(object.__setattr__ if value else object.__delattr__, owner, name, *value)

    def _store(self, plainly: Callable[..., None], owner: Any, name: str, *value: Any) -> None:
        cls, loads = _class_of(owner), self._loads
        original = owner.tenfold_original if isinstance(owner, Proxy) else owner
        member, method = class_member(cls, name), "__set__" if value else "__delete__"
        if type(member) is property:
            descriptor = loads.member(cls, name)
            if (function := descriptor.fset if value else descriptor.fdel) is None:
                missing = "setter" if value else "deleter"
                raise AttributeError(f"property {name!r} of {cls.__name__!r} has no {missing}")
            loads.callee(function)(owner, *value)
        elif user_method(type(member), method) is not None:
            loads.special_method(loads.member(cls, name), method)(owner, *value)
        elif (source := loads.inputs.state_source(owner)) is None:
            if current().is_in_flow and inspect.isdatadescriptor(member) and not _has_slots(owner):
                refuse(
                    f"this sets `{name}` of a {cls.__name__}, which a compiled loop or branch "
                    "cannot carry",
                    "Keep the value in a variable.",
                )
            plainly(owner, name, *value)
        else:
            if not value:
                loads.attribute(owner, name)  # which raises if there is none
            elif (
                member is None
                and not type(original).__dictoffset__
                and not isinstance(original, threading.local)
            ):
                raise AttributeError(f"{cls.__name__!r} object has no attribute {name!r}")
            access = ATTRIBUTE if plainly in (setattr, delattr) else OWN_ATTRIBUTE
            target = Target(access, source, name, f"{source.label}.{name}")
            loads.inputs.places.store(identity_of(original, name), target, *value or [DELETED])


def _has_slots(owner: Any) -> bool:
    """Whether a loop sees its slots. An exception is only made to be raised."""
    return is_record(owner) or isinstance(owner, BaseException)


def _class_of(owner: Any) -> type:
    return type(owner.tenfold_original if isinstance(owner, Proxy) else owner)


def _set_on_array(array: Traced, name: str, *value: Any) -> None:
    if type(array) is TracedUnion:
        array.refuse()
    kind = array.__class__
    if kind is not np.ndarray or not hasattr(kind, name) or not value:
        raise AttributeError(f"cannot change the attribute {name!r} of a '{kind.__name__}' object")
    is_real = array.dtype.kind != "c"
    if name == "imag" and is_real:
        raise TypeError("array does not have imaginary part to set")
    if name in ("real", "imag"):
        part = array if is_real else dispatch(Property(name), array)
        dispatch(operator.setitem, part, ..., *value)
    elif name == "shape" and isinstance(array, TracedArray):
        _set_shape(array, *value)
    else:
        refuse(f"setting `{name}` on an array is not supported", "Make a new array or a view.")


def _set_shape(array: TracedArray, shape: Any) -> None:
    if array.source is not None:
        refuse(
            f"this changes the shape of `{array.source.label}`, which lives outside the compiled "
            "function, and it would change only once, while compiling",
            "Use a view from reshape(...) instead.",
        )
    try:
        array.layout = dispatch(np.reshape, array, shape, copy=False).layout
    except ValueError:
        dispatch(np.reshape, array, shape)  # raises if it is the size that is wrong
        if not array.layout.is_static and array.storage.memory.is_carried:
            current().needs_unrolling("this sets a shape that may not fit the array's strides")
        raise AttributeError(
            "Incompatible shape for in-place modification. Use `.reshape()` to make a copy with "
            "the desired shape."
        ) from None


class _Target:
    """Hands `target.name = value` and `del target.name` to a function."""

    _store: Callable[..., None]

    def __init__(self, store: Callable[..., None]) -> None:
        object.__setattr__(self, "_store", store)

    def __setattr__(self, name: str, value: Any) -> None:
        self._store(name, value)

    def __delattr__(self, name: str) -> None:
        self._store(name)
