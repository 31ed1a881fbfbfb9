"""The hooks for globals and closure cells, and for the attributes that a function loads."""

from __future__ import annotations

import enum
import functools
import importlib.util
import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold.frontend.capture.control_flow.choices import TracedUnion
from tenfold.frontend.capture.control_flow.variants import for_each_type
from tenfold.frontend.capture.hooks import tensors
from tenfold.frontend.capture.hooks.classes import require_undefined
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.inputs.kinds import SINGLETONS, is_function_wrapper
from tenfold.frontend.capture.inputs.members import class_member, user_method
from tenfold.frontend.capture.inputs.proxies import Opaque, Proxy, refuse_store
from tenfold.frontend.capture.inputs.watchdog import Watchdog
from tenfold.frontend.tracer import tags
from tenfold.frontend.tracer.locations import is_user_class
from tenfold.frontend.tracer.nesting import following_hooks
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.values import Traced, as_number
from tenfold.pytree import map_leaves
from tenfold.runtime.guards import Guards, Source

_ABSENT = object()
_SIZES = ("shape", "size", "strides", "nbytes")


class Loads:
    def __init__(
        self,
        guards: Guards,
        inputs: InputCapture,
        watchdog: Watchdog,
        callee: Callable[[Any], Any],
        cached: Callable[[Any, Source | None, str], Any],
    ) -> None:
        self._guards, self._inputs, self._watchdog = guards, inputs, watchdog
        self._callee, self._cached = callee, cached
        self._cells: list[tuple[types.CellType, Any]] = []

    def load_global(self, frame: types.FrameType, name: str) -> Any:
        for scope in (frame.f_globals, frame.f_builtins):
            source = self._guards.root(scope, name)
            if name in scope:
                source = self._guards.item(source, name, name, "global")
                return self._inputs.capture(scope[name], source)
            self._guards.require(f"{self._guards.constant(name)} not in {source.variable}")
        raise NameError(f"name {name!r} is not defined", name=name)

    def store_global(self, frame: types.FrameType, name: str, value: Any) -> None:
        """Allowed only to store back the array that `W -= step` has just updated in place."""
        if name not in frame.f_globals or self.load_global(frame, name) is not value:
            refuse_store(name)

    def copy_closure(
        self, function: types.FunctionType, source: Source
    ) -> tuple[types.CellType, ...]:
        """New cells that hold stand-ins for what the function's own cells hold."""
        cells = []
        for number, name in enumerate(function.__code__.co_freevars):
            assert function.__closure__ is not None
            cells.append(cell := types.CellType())
            if (value := _contents(function.__closure__[number])) is not _ABSENT:
                template = f"{{}}.__closure__[{number}].cell_contents"
                step = self._guards.follow(source, template, name, "closure variable")
                cell.cell_contents = value = self._inputs.capture(value, step)
            self._cells.append((cell, value))
        return tuple(cells)

    def stored_nonlocal(self, name: str) -> None:
        if any(_contents(cell) is not value for cell, value in self._cells):
            refuse_store(name)

    def state_source(self, owner: Any) -> Source | None:
        """How the guards reach an object whose attributes are outside state."""
        if (source := self._inputs.source_of(owner)) is not None:
            return source
        if (subclassed := self._inputs.subclass_behind(owner)) is not None:
            return subclassed[1]
        if issubclass(type(owner), SINGLETONS):
            is_named = issubclass(type(owner), types.ModuleType | type)
            return self._guards.root(owner, (owner if is_named else type(owner)).__name__)
        return None

    def member(self, cls: type, name: str) -> Any:
        """A descriptor itself, where `attribute` would call its `__get__`."""
        base = next(base for base in cls.__mro__ if name in vars(base))
        require_undefined(self._guards, cls.__mro__[: cls.__mro__.index(base)], name)
        members = self._guards.attribute(self._guards.root(base, base.__name__), "__dict__")
        source = self._guards.item(members, name, f"{base.__name__}.{name}")
        return self._inputs.capture(vars(base)[name], source)

    def attribute(self, owner: Any, name: str) -> Any:
        if type(owner) is TracedUnion:
            return owner.attribute(name, self.attribute)
        if name in ("__class__", "real", "imag") and tags.tag_of(owner):
            return for_each_type(owner, lambda variant: self.attribute(variant, name))
        if name == "__class__" and isinstance(owner, Traced):
            return self._inputs.class_of(owner)
        subclassed = self._inputs.subclass_behind(owner)
        if subclassed is not None and subclassed[0] is not owner:
            # A traced array or a rebuilt tuple lacks what the subclass adds.
            if not hasattr(owner.__class__, name) or name in _own_attributes(subclassed[0]):
                return self._added_attribute(owner, *subclassed, name)
            if isinstance(owner, tuple):
                return self._attribute(owner, None, name)
        if name in tensors.MEMBERS and tensors.stands_for_tensor(owner):
            return tensors.member(owner, name)
        if isinstance(owner, Traced) and not hasattr(owner.__class__, name):
            # One traced class serves for arrays and scalars, and has members of its own.
            self.as_subclass(owner, lambda a: inspect.getattr_static(a, name, self) is not self)
            raise AttributeError(f"'{owner.__class__.__name__}' object has no attribute '{name}'")
        if isinstance(owner, Traced | Opaque):
            value = getattr(owner, name)
            return map_leaves(as_number, value) if name in _SIZES else value
        if name == "cache_info" and (hooks := following_hooks()) and id(owner) in hooks.flow.caches:
            current().needs_unrolling("a cache cannot count the calls of a compiled loop or branch")
        if type(owner) is super:
            return self._inherited(owner, name)
        return self._attribute(owner, self.state_source(owner), name)

    def as_subclass(self, value: Traced, question: Callable[[np.ndarray], bool]) -> bool:
        """The answer to a question that is false of a plain array, and may look at attributes."""
        if (subclassed := self._inputs.subclass_behind(value)) is not None:
            return question(subclassed[0])
        for array in filter(question, self._inputs.models_of(value)):
            refuse(
                f"this asks for the attributes of a computed {type(array).__name__}, which only "
                "the result has",
                "Ask the array that comes from outside, before computing with it.",
            )
        return False

    def _added_attribute(self, owner: Any, original: Any, source: Source, name: str) -> Any:
        cls = type(original)
        if type(class_member(cls, name)) is property:
            return self._callee(self.attribute(cls, name).fget)(owner)
        if user_method(cls, name) is not None and name not in _own_attributes(original):
            return self._from_class(owner, cls, name)
        return self._load(original, source, name, None)

    def _attribute(self, owner: Any, source: Source | None, name: str) -> Any:
        original = owner.tenfold_original if isinstance(owner, Proxy) else owner
        cls = type(original)
        member = class_member(cls, name)
        if isinstance(owner, enum.Enum) and type(member) is enum.property:
            name = {"name": "_name_", "value": "_value_"}.get(name, name)  # far quicker to guard
        is_library_method = type(member) is types.FunctionType and not user_method(cls, name)
        if is_library_method and issubclass(cls, SINGLETONS):
            return getattr(owner, name)  # `logger.info` costs later calls nothing
        if original is not owner and user_method(cls, name) is None and hasattr(owner, name):
            return getattr(owner, name)  # the stand-in's own version of a container's method
        if is_user_class(cls):
            if type(member) is property and member.fget is not None:
                return self._callee(self.attribute(cls, name).fget)(owner)
            if type(member) is functools.cached_property and original is owner:
                return self._cached(owner, source, name)
            is_shadowed = name in _own_attributes(original)
            if user_method(type(member), "__get__") and (
                hasattr(type(member), "__set__") or not is_shadowed
            ):
                if not hasattr(type(member), "__set__"):
                    self._require_absent(source, name, statically=True)
                get = self._callee(self.attribute(type(member), "__get__"))
                return get(self.member(cls, name), owner, cls)
            if inspect.getattr_static(original, name, _ABSENT) is _ABSENT:
                if source is None or user_method(cls, "__getattr__") is not None:
                    require_undefined(self._guards, cls.__mro__, name)
                if user_method(cls, "__getattr__") is not None:
                    self._require_absent(source, name, statically=True)
                    return self._callee(self.attribute(cls, "__getattr__"))(owner, name)
            elif source is None and not is_shadowed:
                return self._from_class(owner, cls, name)
        if source is None:
            return getattr(owner, name)
        return self._load(original, source, name, member)

    def _load(self, owner: Any, source: Source, name: str, member: Any) -> Any:
        try:
            if isinstance(owner, types.ModuleType) or type(member) is functools.cached_property:
                # These may run code to compute the value, once, and then keep it.
                with self._watchdog.paused():
                    _load_once(owner, name)
            value = getattr(owner, name)
        except AttributeError:
            self._require_absent(source, name)
            raise
        return self._inputs.capture(value, self._guards.attribute(source, name))

    def _require_absent(
        self, source: Source | None, name: str, *, statically: bool = False
    ) -> None:
        if source is not None:
            place = f"getattr({source.variable}, '__dict__', ())"
            key = self._guards.constant(name)
            absent = (
                f"{key} not in {place}" if statically else f"not hasattr({source.variable}, {key})"
            )
            self._guards.require(absent)

    def _from_class(self, instance: Any, cls: type, name: str) -> Any:
        """A class is outside state even where the instance was made inside the function."""
        member = class_member(cls, name)
        if type(member) is types.FunctionType or is_function_wrapper(member):
            return types.MethodType(self.attribute(cls, name), instance)
        if type(member) in (staticmethod, classmethod):
            return self._bound(self.attribute(cls, name), member, type(instance))
        return getattr(instance, name) if hasattr(member, "__get__") else self.attribute(cls, name)

    def _inherited(self, proxy: Any, name: str) -> Any:
        bases = proxy.__self_class__.__mro__
        owner = proxy.__self__
        for base in bases[bases.index(proxy.__thisclass__) + 1 :]:
            if name not in vars(base):
                require_undefined(self._guards, [base], name)
            elif type(member := vars(base)[name]) is property:
                return self._callee(self.attribute(base, name).fget)(owner)
            elif not is_user_class(base):
                break
            elif owner is proxy.__self_class__ or type(member) is classmethod:
                return self._bound(self.attribute(base, name), member, proxy.__self_class__)
            else:
                return self._from_class(owner, base, name)
        return getattr(proxy, name)

    @staticmethod
    def _bound(loaded: Any, member: Any, cls: type) -> Any:
        """What `cls` gets for a member that was loaded from one of its bases."""
        return types.MethodType(loaded.__func__, cls) if type(member) is classmethod else loaded


def _load_once(owner: Any, name: str) -> None:
    """`from package import module` must import the module if nothing has yet."""
    is_missing = not hasattr(owner, name) and hasattr(owner, "__path__")
    if is_missing and importlib.util.find_spec(f"{owner.__name__}.{name}") is not None:
        importlib.import_module(f"{owner.__name__}.{name}")


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _own_attributes(owner: Any) -> Any:
    """Asked so that a class with slots and a `__getattr__` does not run it."""
    return vars(owner) if class_member(type(owner), "__dict__") is not None else ()
