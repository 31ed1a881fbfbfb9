"""The hooks for globals and closure cells, and for the attributes that a function loads."""

from __future__ import annotations

import enum
import functools
import importlib.util
import inspect
import types
from collections.abc import Callable, Container, Iterable
from functools import partial
from typing import Any

import numpy as np

from tenfold.frontend.capture.hooks import tensors
from tenfold.frontend.capture.inputs import kinds
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.inputs.places import (
    ATTRIBUTE,
    DELETED,
    ITEM,
    OWN_ATTRIBUTE,
    Identity,
    OutsideCell,
    Target,
)
from tenfold.frontend.capture.inputs.proxies import Opaque, Proxy, change
from tenfold.frontend.tracer import tags
from tenfold.frontend.tracer.context import Internal, following_hooks
from tenfold.frontend.tracer.encoded import TracedRecords
from tenfold.frontend.tracer.locations import is_user_class, is_user_scope
from tenfold.frontend.tracer.objects import TracedObject
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.unions import UNBOUND, TracedUnion, for_each_type
from tenfold.frontend.tracer.values import Traced, as_number
from tenfold.pytree import map_leaves
from tenfold.runtime.guards import Attribute, Call, Contains, Item, Lacks, Not, Source

_SIZES = ("shape", "size", "strides", "nbytes")

_IMMUTABLE_TYPE = 1 << 8  # in `type.__flags__`


class Loads(Internal):
    """Loads globals, cells and attributes as Python would, and captures what comes from outside."""

    def __init__(
        self, inputs: InputCapture, callee: Callable[[Any], Any], caches: Container[int]
    ) -> None:
        """`caches` are the ids of the memoised functions that compiled control flow can reach."""
        self.inputs, self.callee = inputs, callee
        self._guards, self._places, self._caches = inputs.guards, inputs.places, caches
        self._cells: list[OutsideCell] = []

    def load_global(self, frame: types.FrameType, name: str) -> Any:
        def fetch() -> Any:
            for scope in (frame.f_globals, frame.f_builtins):
                source = self._guards.root(scope, name)
                if name in scope:
                    source = self._guards.item(source, name, name, "global")
                    return self.inputs.capture(scope[name], source)
                self._guards.require(Lacks(source, name))
            raise missing

        missing = NameError(f"name {name!r} is not defined", name=name)
        is_data = kinds.is_data(frame.f_globals.get(name, frame.f_builtins.get(name)))
        target = self._global(frame, name) if is_data else None
        return self._places.load((id(frame.f_globals), name), fetch, missing, target)

    def store_global(self, frame: types.FrameType, name: str, value: Any = DELETED) -> None:
        if value is DELETED:
            self.load_global(frame, name)
        self._places.store((id(frame.f_globals), name), self._global(frame, name), value)

    def _global(self, frame: types.FrameType, name: str) -> Target:
        scope = self._guards.root(frame.f_globals, name)
        return Target(ITEM, scope, self._guards.constant(name), name)

    def copy_closure(
        self, function: types.FunctionType, source: Source
    ) -> tuple[types.CellType, ...]:
        """New cells, each of which holds an `OutsideCell` for one of the function's own."""
        cells = []
        for number, name in enumerate(function.__code__.co_freevars):
            assert function.__closure__ is not None
            real, path = (
                function.__closure__[number],
                Item(Attribute(source, "__closure__"), number),
            )
            if (value := kinds.contents_of(real)) is not UNBOUND:
                contents = Attribute(path, "cell_contents")
                value = self.inputs.capture(
                    value, self._guards.follow(source, contents, name, "closure variable")
                )
            outside = OutsideCell(
                types.CellType(), real, value, name, partial(self._guards.evaluate, path)
            )
            # Python itself reads `__class__`, for `super()`.
            outside.copy.cell_contents = value if name == "__class__" else outside
            self._cells += [outside] * (name != "__class__")
            cells.append(outside.copy)
        return tuple(cells)

    def stored_nonlocal(self, name: str) -> None:
        """Move what has just been stored in the copy of an outside cell to that cell's place."""
        for cell in self._cells:
            if cell.name == name and (value := kinds.contents_of(cell.copy)) is not cell:
                cell.copy.cell_contents = cell
                stored = DELETED if value is UNBOUND else value
                self._places.store((id(cell.real), "cell_contents"), cell.target(), stored)

    def member(self, cls: type, name: str) -> Any:
        """A descriptor itself, where `attribute` would call its `__get__`."""
        base = next(base for base in cls.__mro__ if name in vars(base))
        self._require_undefined(cls.__mro__[: cls.__mro__.index(base)], name)
        members = self._guards.attribute(self._guards.root(base, base.__name__), "__dict__")
        source = self._guards.item(members, name, f"{base.__name__}.{name}")
        return self.inputs.capture(vars(base)[name], source)

    def special_method(self, owner: Any, name: str) -> Any:
        """What to call for a method that Python looks up on the class."""
        return self.callee(types.MethodType(self.attribute(type(owner), name), owner))

    def require_inherited(self, cls: type, *names: str) -> None:
        """Require that those of these methods which are not the user's own do not become so."""
        self._require_undefined(
            cls.__mro__, *(n for n in names if kinds.user_method(cls, n) is None)
        )

    def _require_undefined(self, bases: Iterable[type], *names: str) -> None:
        """Require that no class over which a lookup has passed gains one of the names."""
        guards = self._guards
        for base in bases:
            if base.__flags__ & _IMMUTABLE_TYPE or not is_user_class(base):
                continue
            members = guards.interned(base, vars(base).keys())  # a live view
            absent = tuple(name for name in names if name not in vars(base))
            if len(absent) > 2:
                guards.require(
                    Call(Attribute(members, "isdisjoint"), guards.interned(absent, absent))
                )
            else:
                for name in absent:
                    guards.require(Lacks(members, name))

    def attribute(self, owner: Any, name: str) -> Any:
        if type(owner) is TracedUnion:
            return owner.attribute(name, self.attribute)
        if type(owner) is TracedObject:
            return current().host.attribute(owner, name)
        if type(owner) is TracedRecords and owner.has_attribute(name):
            return owner[name]
        if name in ("__class__", "real", "imag") and tags.tag_of(owner):
            return for_each_type(owner, lambda variant: self.attribute(variant, name))
        if name == "__class__" and isinstance(owner, Traced):
            return self.inputs.class_of(owner)
        subclassed = self.inputs.subclass_behind(owner)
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
        if name == "cache_info" and id(owner) in self._caches and following_hooks():
            current().needs_unrolling("a cache cannot count the calls of a compiled loop or branch")
        if type(owner) is super:
            return self._inherited(owner, name)
        return self._attribute(owner, self.inputs.state_source(owner), name)

    def as_subclass(self, value: Traced, question: Callable[[np.ndarray], bool]) -> bool:
        """The answer to a question that is false of a plain array, and may look at attributes."""
        if (subclassed := self.inputs.subclass_behind(value)) is not None:
            return question(subclassed[0])
        for array in filter(question, self.inputs.models_of(value)):
            refuse(
                f"this asks for the attributes of a computed {type(array).__name__}, which only "
                "the result has",
                "Ask the array that comes from outside, before computing with it.",
            )
        return False

    def _added_attribute(self, owner: Any, original: Any, source: Source, name: str) -> Any:
        cls = type(original)
        if type(kinds.class_member(cls, name)) is property:
            return self.callee(self.attribute(cls, name).fget)(owner)
        if kinds.user_method(cls, name) is not None and name not in _own_attributes(original):
            return self._from_class(owner, cls, name)
        return self._load(original, source, name, None)

    def _attribute(self, owner: Any, source: Source | None, name: str) -> Any:
        original = owner.tenfold_original if isinstance(owner, Proxy) else owner
        cls = type(original)
        member = kinds.class_member(cls, name)
        is_computed = inspect.isdatadescriptor(member) and not inspect.ismemberdescriptor(member)
        if is_computed or (source is None and name in _own_attributes(owner)):
            return self._unstored(owner, source, name, member)
        fetch = partial(self._unstored, owner, source, name, member)
        missing = AttributeError(f"{cls.__name__!r} object has no attribute {name!r}")
        # A store into a class shows through its subclasses and their instances.
        is_class = isinstance(original, type)
        is_own = name in _own_attributes(original) and not is_class
        bases = () if is_own else original.__mro__ if is_class else cls.__mro__
        definer = next((n for n, base in enumerate(bases) if name in vars(base)), len(bases))
        for base in reversed(bases[is_class : definer + 1]):
            fetch = partial(self._places.load, (id(base), name), fetch, missing)
        if source is None:
            return fetch()
        is_data = _holds_data(original, name)
        target = Target(ATTRIBUTE, source, name, f"{source.label}.{name}") if is_data else None
        return self._places.load(identity_of(original, name), fetch, missing, target)

    def _unstored(self, owner: Any, source: Source | None, name: str, member: Any) -> Any:
        """An attribute, but for what the function has stored into outside objects."""
        original = owner.tenfold_original if isinstance(owner, Proxy) else owner
        cls = type(original)
        if isinstance(owner, enum.Enum) and type(member) is enum.property:
            name = {"name": "_name_", "value": "_value_"}.get(name, name)  # far quicker to guard
        is_library_method = type(member) is types.FunctionType and not kinds.user_method(cls, name)
        if is_library_method and issubclass(cls, kinds.SINGLETONS):
            return getattr(owner, name)  # `logger.info` costs later calls nothing
        if original is not owner and kinds.user_method(cls, name) is None and hasattr(owner, name):
            if getattr(type(owner), name, None) is change:  # the method may be passed on
                change(owner)
            return getattr(owner, name)  # the proxy's own version of a container's method
        if is_user_class(cls):
            if type(member) is property and member.fget is not None:
                return self.callee(self.attribute(cls, name).fget)(owner)
            if type(member) is functools.cached_property and original is owner:
                return self._cached_property(owner, source, name)
            is_shadowed = name in _own_attributes(original)
            if kinds.user_method(type(member), "__get__") and (
                hasattr(type(member), "__set__") or not is_shadowed
            ):
                if not hasattr(type(member), "__set__"):
                    self._require_not_in_dict(source, name)
                get = self.callee(self.attribute(type(member), "__get__"))
                return get(self.member(cls, name), owner, cls)
            if inspect.getattr_static(original, name, UNBOUND) is UNBOUND:
                if source is None or kinds.user_method(cls, "__getattr__") is not None:
                    self._require_undefined(cls.__mro__, name)
                if kinds.user_method(cls, "__getattr__") is not None:
                    self._require_not_in_dict(source, name)
                    return self.callee(self.attribute(cls, "__getattr__"))(owner, name)
            elif source is None and not is_shadowed:
                return self._from_class(owner, cls, name)
        if source is None:
            return getattr(owner, name)
        return self._load(original, source, name, member)

    def _cached_property(self, owner: Any, source: Source | None, name: str) -> Any:
        """A `functools.cached_property`, whose value depends on the moment of its first use.

        That of an outside object is computed by plain Python before the program runs, unless the
        function may have changed something by then, or may not get there.
        """
        trace, member = current(), partial(self.member, type(owner), name)
        if source is None:
            if name not in vars(owner):
                vars(owner)[name] = self.callee(member().func)(owner)
            return vars(owner)[name]
        if trace.written or trace.is_in_flow or self._places.in_order():
            guard = Contains if name in vars(owner) else Lacks
            self._guards.require(guard(Attribute(source, "__dict__"), name))
            if guard is Lacks:
                value, label = self.callee(member().func)(owner), f"{source.label}.{name}"
                self._places.store(
                    identity_of(owner, name), Target(OWN_ATTRIBUTE, source, name, label), value
                )
                return value
        return self._load(owner, source, name, kinds.class_member(type(owner), name))

    def _load(self, owner: Any, source: Source, name: str, member: Any) -> Any:
        try:
            if isinstance(owner, types.ModuleType) or type(member) is functools.cached_property:
                # These may run code to compute the value, once, and then keep it.
                with self.inputs.watchdog.paused():
                    _load_once(owner, name)
            value = getattr(owner, name)
        except AttributeError:
            self._guards.require(Not(Call(hasattr, source, name)))
            raise
        return self.inputs.capture(value, self._guards.attribute(source, name))

    def _require_not_in_dict(self, owner: Source | None, name: str) -> None:
        if owner is not None:
            self._guards.require(Lacks(Call(getattr, owner, "__dict__", ()), name))

    def _from_class(self, instance: Any, cls: type, name: str) -> Any:
        """A member of its class, which is outside state even if the function made the instance."""
        member = kinds.class_member(cls, name)
        if type(member) is types.FunctionType or kinds.is_function_wrapper(member):
            return types.MethodType(self.attribute(cls, name), instance)
        if type(member) in (staticmethod, classmethod):
            return self._bound(self.attribute(cls, name), member, type(instance))
        return getattr(instance, name) if hasattr(member, "__get__") else self.attribute(cls, name)

    def _inherited(self, proxy: Any, name: str) -> Any:
        bases = proxy.__self_class__.__mro__
        owner = proxy.__self__
        for base in bases[bases.index(proxy.__thisclass__) + 1 :]:
            if name not in vars(base):
                self._require_undefined([base], name)
            elif type(member := vars(base)[name]) is property:
                return self.callee(self.attribute(base, name).fget)(owner)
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
    """Import a submodule if nothing has yet, as `from package import module` must."""
    is_missing = not hasattr(owner, name) and hasattr(owner, "__path__")
    if is_missing and importlib.util.find_spec(f"{owner.__name__}.{name}") is not None:
        importlib.import_module(f"{owner.__name__}.{name}")


def identity_of(owner: Any, name: str) -> Identity:
    """That of an attribute's place. It is an item of `__dict__` too, or a global of a module."""
    has_dict = type(owner).__dictoffset__ and not isinstance(owner, type)
    is_slot = inspect.ismemberdescriptor(kinds.class_member(type(owner), name))
    return id(
        object.__getattribute__(owner, "__dict__") if has_dict and not is_slot else owner
    ), name


def _holds_data(owner: Any, name: str) -> bool:
    """Whether an attribute is data, or is missing, and asking for it runs no code."""
    cls = type(owner)
    if cls is types.ModuleType:
        return is_user_scope(vars(owner)) and kinds.is_data(vars(owner).get(name, owner))
    if not (kinds.is_record(owner) or (isinstance(owner, type) and is_user_class(owner))):
        return False
    if isinstance(owner, enum.Enum) or kinds.user_method(cls, "__getattribute__"):
        return False
    member = inspect.getattr_static(owner, name, UNBOUND)
    if member is UNBOUND:
        return not hasattr(cls, "__getattr__")
    if kinds.is_record(owner) and member is not kinds.class_member(cls, name):
        return True  # the instance's own, which may be a function
    is_stored = inspect.ismemberdescriptor(member) or not hasattr(type(member), "__get__")
    return is_stored and kinds.is_data(member) and not name.startswith("__")


def _own_attributes(owner: Any) -> Any:
    """Its `__dict__`, asked for so that a class with slots does not run its `__getattr__`."""
    return vars(owner) if kinds.class_member(type(owner), "__dict__") is not None else ()
