"""The hooks for globals and closure cells, and for the attributes that a function loads."""

import enum
import functools
import importlib.util
import inspect
import types
from collections.abc import Callable, Container, Iterable
from typing import Any

import numpy as np

from tenfold.frontend.capture.hooks import tensors
from tenfold.frontend.capture.inputs import kinds
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.inputs.proxies import Opaque, Proxy, refuse_store
from tenfold.frontend.tracer import tags
from tenfold.frontend.tracer.context import Internal, following_hooks
from tenfold.frontend.tracer.locations import is_user_class
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.unions import UNBOUND, TracedUnion, for_each_type
from tenfold.frontend.tracer.values import Traced, as_number
from tenfold.pytree import map_leaves
from tenfold.runtime.arrays.memory import Memory, may_overlap
from tenfold.runtime.guards import Attribute, Call, Contains, Item, Lacks, Not, Source

ArraysRead = Callable[[Callable[..., Any], Any], list[Memory]]
"""Takes a function and its argument, and gives the outside arrays that the call may read."""


class CachedProperties(Internal):
    """Follows `functools.cached_property`, whose value depends on the moment of its first use.

    That of an outside object is computed by plain Python before the compiled code runs, unless it
    reads an array that the function has written by then. It is then traced, and stored afterwards.
    """

    def __init__(self, inputs: InputCapture, arrays_read_by: ArraysRead | None) -> None:
        """A rehearsal, which must leave no mark, has no `arrays_read_by`."""
        self._inputs, self._arrays_read_by = inputs, arrays_read_by
        self.computed: list[tuple[Any, str, Any]] = []
        """The owner, the name and the value of each that the program computes."""
        self._known: dict[tuple[int, str], Any] = {}

    def get(self, owner: Any, source: Source | None, name: str, trace_it: Callable[[], Any]) -> Any:
        """The property's value. `source` is None for an object that the function has made."""
        if source is None:
            if name not in vars(owner):
                vars(owner)[name] = trace_it()
            return vars(owner)[name]
        if (key := (id(owner), name)) not in self._known:
            self._known[key] = self._from_outside(owner, source, name, trace_it)
        return self._known[key]

    def _from_outside(
        self, owner: Any, source: Source, name: str, trace_it: Callable[[], Any]
    ) -> Any:
        trace, inputs = current(), self._inputs
        if self._arrays_read_by is None:
            return trace_it()
        written = [input.sample for input in trace.inputs if input.is_written]
        with inputs.watchdog.paused():
            read = self._arrays_read_by(getattr(type(owner), name).func, owner) if written else []
        if any(may_overlap(a, b) for a in read for b in written):
            guard = Contains if name in vars(owner) else Lacks
            trace.guards.require(guard(Attribute(source, "__dict__"), name))
            if guard is Lacks:
                if trace.is_in_flow:
                    trace.needs_unrolling(
                        f"the cached property `{source.label}.{name}` reads an array that this "
                        "function writes, and is first used inside a compiled loop or branch",
                        "Read it once before that.",
                    )
                self.computed.append((owner, name, value := trace_it()))
                return value
        with inputs.watchdog.paused():
            value = getattr(owner, name)
        return inputs.capture(value, trace.guards.attribute(source, name))


# Globals, cells and attributes


_SIZES = ("shape", "size", "strides", "nbytes")

_IMMUTABLE_TYPE = 1 << 8  # in `type.__flags__`


class Loads(Internal):
    """Loads globals, cells and attributes as Python would, and captures what comes from outside."""

    def __init__(
        self,
        inputs: InputCapture,
        callee: Callable[[Any], Any],
        cached: CachedProperties,
        caches: Container[int],
    ) -> None:
        """`caches` are the ids of the memoised functions that compiled control flow can reach."""
        self.inputs, self.callee = inputs, callee
        self._guards, self._cached, self._caches = inputs.guards, cached, caches
        self._cells: list[tuple[types.CellType, Any]] = []

    def load_global(self, frame: types.FrameType, name: str) -> Any:
        for scope in (frame.f_globals, frame.f_builtins):
            source = self._guards.root(scope, name)
            if name in scope:
                source = self._guards.item(source, name, name, "global")
                return self.inputs.capture(scope[name], source)
            self._guards.require(Lacks(source, name))
        raise NameError(f"name {name!r} is not defined", name=name)

    def store_global(self, frame: types.FrameType, name: str, value: Any) -> None:
        """Refuse the store, unless it is of the array that `W -= step` has just updated."""
        if name not in frame.f_globals or self.load_global(frame, name) is not value:
            refuse_store(name)

    def copy_closure(
        self, function: types.FunctionType, source: Source
    ) -> tuple[types.CellType, ...]:
        """New cells, with what the function's own cells hold captured."""
        cells = []
        for number, name in enumerate(function.__code__.co_freevars):
            assert function.__closure__ is not None
            cells.append(cell := types.CellType())
            if (value := kinds.contents_of(function.__closure__[number])) is not UNBOUND:
                contents = Attribute(
                    Item(Attribute(source, "__closure__"), number), "cell_contents"
                )
                step = self._guards.follow(source, contents, name, "closure variable")
                cell.cell_contents = value = self.inputs.capture(value, step)
            self._cells.append((cell, value))
        return tuple(cells)

    def stored_nonlocal(self, name: str) -> None:
        if any(kinds.contents_of(cell) is not value for cell, value in self._cells):
            refuse_store(name)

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
        if isinstance(owner, enum.Enum) and type(member) is enum.property:
            name = {"name": "_name_", "value": "_value_"}.get(name, name)  # far quicker to guard
        is_library_method = type(member) is types.FunctionType and not kinds.user_method(cls, name)
        if is_library_method and issubclass(cls, kinds.SINGLETONS):
            return getattr(owner, name)  # `logger.info` costs later calls nothing
        if original is not owner and kinds.user_method(cls, name) is None and hasattr(owner, name):
            return getattr(owner, name)  # the proxy's own version of a container's method
        if is_user_class(cls):
            if type(member) is property and member.fget is not None:
                return self.callee(self.attribute(cls, name).fget)(owner)
            if type(member) is functools.cached_property and original is owner:
                trace_it = lambda: self.callee(self.member(cls, name).func)(owner)  # noqa: E731
                return self._cached.get(owner, source, name, trace_it)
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


def _own_attributes(owner: Any) -> Any:
    """Its `__dict__`, asked for so that a class with slots does not run its `__getattr__`."""
    return vars(owner) if kinds.class_member(type(owner), "__dict__") is not None else ()
