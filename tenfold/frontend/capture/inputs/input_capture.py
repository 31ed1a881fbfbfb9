"""Brings values from outside the function into a trace, and guards what it assumes of each."""

from __future__ import annotations

import collections
import contextlib
import decimal
import functools
import operator
import types
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

import numpy as np

from tenfold.api.tensor.tensor import as_tensor
from tenfold.dialect.types import is_supported
from tenfold.errors import DeviceError
from tenfold.frontend.capture.inputs.ambient import Ambient, decimal_context
from tenfold.frontend.capture.inputs.arguments import array_input, scalar_input, tensor_input
from tenfold.frontend.capture.inputs.guarded_properties import array_aspects, aspects_of
from tenfold.frontend.capture.inputs.kinds import (
    MAPPINGS,
    is_foreign_array,
    is_function_wrapper,
    is_immutable,
    is_plain_builtin,
    is_unique,
    keeps_state_in_attributes,
    replaced_members,
    why_not_followed,
    wrapping_changes_values,
)
from tenfold.frontend.capture.inputs.members import is_user_function
from tenfold.frontend.capture.inputs.proxies import LazyMapping, Opaque, Proxy, read_only
from tenfold.frontend.capture.inputs.watchdog import Watchdog
from tenfold.frontend.capture.specialization import SpecializationPolicy
from tenfold.frontend.capture.subclasses import Subclasses, refuse_unknown_class
from tenfold.frontend.numpy.dispatch import concrete
from tenfold.frontend.numpy.operands import holds_traced
from tenfold.frontend.tracer.locations import is_user_class
from tenfold.frontend.tracer.scalar_kinds import is_huge
from tenfold.frontend.tracer.trace import Input, Trace, current
from tenfold.frontend.tracer.values import Traced, TracedArray
from tenfold.pytree import map_leaves
from tenfold.runtime.addresses import is_numpys_own
from tenfold.runtime.arrays.foreign import changes_arithmetic, is_tensor_like
from tenfold.runtime.guards import Source
from tenfold.runtime.mappings import PRIVATE, aliases_of

# A longer sequence of plain numbers is a constant, rather than that many run-time scalars.
MAX_SCALARS_IN_SEQUENCE = 64

_EMPTY = ()


class InputCapture:
    def __init__(
        self,
        trace: Trace,
        watchdog: Watchdog,
        ambient: Ambient,
        history: SpecializationPolicy,
        static_ints: Container[str] = (),
    ) -> None:
        self._guards, self._watchdog, self.history = trace.guards, watchdog, history
        self._ambient = ambient
        self.static_ints = static_ints
        """The labels of the ints that stay constants in this trace, however often they change."""
        self._int_changes: dict[str, bool] = {}
        self._captured: dict[str, Any] = {}
        self._objects: dict[int, tuple[Any, Source]] = {}
        self._subclassed: dict[int, tuple[Any, Source]] = {}
        self._tensors: dict[int, Any] = {}
        self._originals: dict[int, list[tuple[Any, Source]]] = {}
        self._open: set[int] = set()
        self._subclasses = trace.subclasses = Subclasses(watchdog.paused)

    def forget(self) -> None:
        """Let go of the caller's objects, once the trace has ended."""
        for held in (
            self._captured,
            self._objects,
            self._subclassed,
            self._tensors,
            self._originals,
        ):
            held.clear()
        self._subclasses.forget()

    def source_of(self, value: Any) -> Source | None:
        """How a value that the function holds was reached, if it came from outside."""
        if isinstance(value, Traced):
            return value.source
        if isinstance(value, Proxy | Opaque):
            return value.tenfold_source
        return self._objects[id(value)][1] if id(value) in self._objects else None

    def is_object(self, value: Any) -> bool:
        """Whether this is an outside object itself, which only the hooks protect."""
        return id(value) in self._objects

    def subclass_behind(self, value: Any) -> tuple[Any, Source] | None:
        """The original of a tuple, or of an array or a string that may have its own attributes."""
        return self._subclassed.get(id(value))

    def models_of(self, value: Traced) -> list[np.ndarray]:
        """The inputs whose class NumPy may have handed on to it."""
        classes = tuple(one.cls for one in value.classes if one)
        return [array for array, _ in self._subclassed.values() if type(array) in classes]

    def class_of(self, value: Any, use: Callable[[type], Any] = lambda cls: cls) -> type:
        """The class of what a value stands for. All that matters of it is what `use` gives."""
        own: type = value.__class__
        if not isinstance(value, Traced) or own is list:
            return own
        cls, *others = (one.cls if one else own for one in value.classes)
        if any(use(other) is not use(cls) for other in others):
            refuse_unknown_class(value)
        return cls

    def identical(self, a: Any, b: Any) -> bool:
        """`a is b`. One outside value may have several stand-ins, and two may share one."""
        if id(a) not in self._originals or id(b) not in self._originals:
            return a is b
        (one, first), *more = self._originals[id(a)]
        answer = one is self._originals[id(b)][0][0]
        for other, second in (*more, *self._originals[id(b)]):
            if first != second:
                self._guards.require(f"({first.variable} is {second.variable}) is {one is other}")
        return answer

    def original(self, value: Any) -> Any:
        """The outside value itself, for one that has a source."""
        if isinstance(value, Proxy | Opaque):
            return value.tenfold_original
        if id(value) in self._tensors:
            return self._tensors[id(value)]
        if isinstance(value, Traced):
            return value.host.value() if value.host else value.input.sample
        return value

    def capture(self, value: Any, source: Source) -> Any:
        if source.variable not in self._captured:
            self._captured[source.variable] = stand_in = self._stand_in(value, source)
            if not self._has_guarded_identity(stand_in):
                self._originals.setdefault(id(stand_in), []).append((value, source))
        return self._captured[source.variable]

    def _has_guarded_identity(self, stand_in: Any) -> bool:
        """An int counts, because only small ones are ever compared by identity."""
        is_constant = type(stand_in) is int or is_unique(stand_in) or is_plain_builtin(stand_in)
        return is_constant or self.is_object(stand_in)

    def attribute(self, owner: Any, source: Source, name: str) -> Any:
        return self.capture(getattr(owner, name), self._guards.attribute(source, name))

    def pin(self, value: Any) -> None:
        """Require an outside object to be this very one, as when it is a key."""
        if self.is_object(value):
            self._guards.require_identical(self._objects[id(value)][1].variable, value)

    def key(self, key: Any) -> str:
        """How the guards name a key of an outside mapping."""
        if self.is_object(key):
            return self._objects[id(key)][1].variable
        map_leaves(self.pin, key)
        return self._guards.constant(map_leaves(_plain, key) if holds_traced(key) else key)

    def looking_up(self, mapping: Any) -> contextlib.AbstractContextManager[None]:
        """The guards repeat each lookup, so a key's `__hash__` and `__eq__` need no hooks."""
        return contextlib.nullcontext() if is_user_class(type(mapping)) else self._watchdog.paused()

    def hold(self, keys: Iterable[Any]) -> None:
        """Objects that the function gets as keys, or out of a set, are outside state too."""

        def hold(key: Any) -> None:
            if issubclass(type(key), decimal.Decimal):
                self._ambient.use(decimal_context)
            if keeps_state_in_attributes(type(key)) and not is_unique(key):
                self._object(key, self._guards.root(key, type(key).__name__))

        map_leaves(hold, list(keys))

    def aliases(self, inputs: Sequence[Input]) -> list[tuple[Input, Input]]:
        """The arrays that may overlap at other addresses, which matters if one is written."""
        guards, pairs = self._guards, []
        arrays = [
            input for input in inputs if type(input.sample) is np.ndarray and input.sample.size
        ]
        samples = [input.sample for input in arrays]
        for input in arrays if len(arrays) > 1 else ():
            # The native entry checks that memory which was NumPy's own still is.
            if input.is_written and not is_numpys_own(input.sample):
                positions = aliases_of(input.sample, samples)
                name, others = input.source.variable, ", ".join(a.source.variable for a in arrays)
                test = f"{guards.constant(aliases_of)}({name}, ({others})) == {positions}"
                shortcut = "" if positions else f"id({name}) in {guards.constant(PRIVATE)} or "
                guards.require(shortcut + test)
                pairs += [(input, arrays[position]) for position in positions]
        return pairs

    def guard_distinct_objects(self) -> None:
        """Objects that were different must stay so, in case the function compared them."""
        alike = collections.defaultdict(list)
        for value, source in self._objects.values():
            kind = value.__code__ if type(value) is types.FunctionType else type(value)
            alike[id(kind)].append(f"id({source.variable})")
        for group in alike.values():
            if len(group) > 1:
                self._guards.require(f"len({{{', '.join(group)}}}) == {len(group)}")

    def _stand_in(self, value: Any, source: Source) -> Any:
        kind, guards = type(value), self._guards
        is_run_time_scalar = self._is_run_time_scalar(value, source)
        guards.note(source, **aspects_of(value, is_run_time_scalar))
        if issubclass(kind, np.ndarray):
            return self._array(value, source)
        if is_run_time_scalar:
            return scalar_input(value, source)
        if is_user_function(value):
            guards.require_function(source, value)
            return self._object(value, source)
        if is_unique(value) or is_plain_builtin(value):
            guards.require_identical(source.variable, value)
            return self._item_getter(value) if kind is operator.itemgetter else value
        if is_immutable(value):
            guards.require_same(source.variable, value)
            if isinstance(value, frozenset | decimal.Decimal):
                self.hold(value if isinstance(value, frozenset) else [value])
            if is_user_class(kind):
                self._subclassed.setdefault(id(value), (value, source))
            return value

        guards.require_type(source.variable, value)
        if is_tensor_like(value):
            return self._tensor(value, source)
        if is_foreign_array(value):  # first, since a sparse matrix may also be a dict
            return Opaque(value, source, *why_not_followed(value))
        if issubclass(kind, MAPPINGS):
            return _as_proxy(LazyMapping(self), value, source)
        if issubclass(kind, list | tuple | set | collections.deque) and id(value) not in self._open:
            return self._sequence(value, source)
        if (rebuilt := self._callable(value, source)) is not None:
            return rebuilt
        if is_function_wrapper(value) or keeps_state_in_attributes(kind):
            return self._object(value, source)
        return Opaque(value, source, *why_not_followed(value))

    def _is_run_time_scalar(self, value: Any, source: Source) -> bool:
        if type(value) is int:
            if source.label not in self._int_changes:  # two closures may give one label two values
                self._int_changes[source.label] = self.history.int_changes(source.label, value)
            is_static = source.label in self.static_ints or is_huge(value)
            return self._int_changes[source.label] and not is_static
        if type(value) not in (float, complex) and not (
            issubclass(type(value), np.generic) and is_supported(value.dtype)
        ):
            return False
        # A global number is built in, until it is seen to change.
        return source.from_argument or self.history.float_changes(source.label, value)

    def _array(self, array: np.ndarray, source: Source) -> Any:
        kind = type(array)
        replaced = {
            name: f"is a {kind.__name__}, whose own `{name}` may change what NumPy computes"
            for name in replaced_members(kind)
        }
        with self._watchdog.paused():
            is_altered = changes_arithmetic(kind) or wrapping_changes_values(array)
        if is_altered:
            cause = f"is a {kind.__name__}, which changes what arithmetic means"
            way_out = "Pass a plain ndarray, from np.asarray(...) or .filled(...)."
        elif undispatched := [name for name in replaced if name in vars(TracedArray)]:
            cause = replaced[undispatched[0]]
            way_out = "Pass a plain ndarray, from np.asarray(...)."
        elif not is_supported(array.dtype if array.dtype.isnative else array.dtype.newbyteorder()):
            cause = f"has the dtype {array.dtype}, which is not supported"
            way_out = "Convert it with astype before the call, or pass its fields one by one."
        else:
            traced = array_input(array, source)
            current().replaced |= {
                name: f"`{source.label}` {why}" for name, why in replaced.items()
            }
            if kind is not np.ndarray:
                self._subclassed[id(traced)] = (array, source)
                self._subclasses.add(traced, array, source)
            return traced
        self._guards.require_type(source.variable, array)
        self.attribute(array, source, "dtype")
        return Opaque(array, source, cause, way_out)

    def _tensor(self, value: Any, source: Source) -> Any:
        """A Tensor, or another library's array, which the guards share again on each call."""
        try:
            with self._watchdog.paused():
                tensor = as_tensor(value)
        except DeviceError:
            raise
        except Exception as error:  # each library has its own kinds, and it may go unused
            cause = f"cannot share its memory ({str(error).rstrip('.')})"
            return Opaque(value, source, cause, "Convert it before the call.")
        self._guards.note(source, device=tensor.device, **array_aspects(tensor._memory))
        traced = tensor_input(tensor, source, is_foreign=tensor is not value)
        self._tensors[id(traced)] = value
        return traced

    def _item_getter(self, getter: Any) -> Any:
        """It cannot change, but its keys may."""
        keys, root = getter.__reduce__()[1], self._guards.root
        if all(map(is_immutable, keys)):
            return getter
        return operator.itemgetter(*(self.capture(key, root(key, repr(getter))) for key in keys))

    def _object(self, value: Any, source: Source) -> Any:
        _, first = self._objects.setdefault(id(value), (value, source))
        if first.variable != source.variable:
            self._guards.require(f"{source.variable} is {first.variable}")
        return value

    def _sequence(self, value: Any, source: Source) -> Any:
        guards, items = self._guards, list(value)
        is_long = len(items) > MAX_SCALARS_IN_SEQUENCE
        if isinstance(value, set) or (is_long and all(map(is_immutable, items))):
            guards.require(f"same_items({source.variable}, {guards.constant(tuple(items))})")
            self.hold(items)
        else:
            guards.require(f"len({source.variable}) == {len(items)}")
            self._open.add(id(value))
            items = [self.capture(item, guards.item(source, n)) for n, item in enumerate(items)]
            self._open.remove(id(value))
        if isinstance(value, tuple):
            rebuilt = tuple.__new__(type(value), items)
            if rebuilt is not _EMPTY:
                self._subclassed[id(rebuilt)] = (value, source)
            return rebuilt
        base = next(kind for kind in (list, set, collections.deque) if isinstance(value, kind))
        limit = []
        if base is collections.deque:
            guards.require_same(guards.attribute(source, "maxlen").variable, value.maxlen)
            limit = [value.maxlen]
        return _as_proxy(read_only(base)(items, *limit), value, source)

    def _callable(self, value: Any, source: Source) -> Any:
        """The same method or wrapper, made again from its parts; None for any other value."""
        part = functools.partial(self.attribute, value, source)
        if type(value) is types.MethodType:
            function = part("__func__")
            return (
                None if type(function) is Opaque else types.MethodType(function, part("__self__"))
            )
        if type(value) in (types.BuiltinMethodType, types.MethodWrapperType):
            owner = part("__self__")
            return None if isinstance(owner, Opaque) else getattr(owner, part("__name__"))
        if type(value) is functools.partial:
            return functools.partial(part("func"), *part("args"), **part("keywords"))
        return None


def _plain(value: Any) -> Any:
    return concrete(value, "using it as a key") if isinstance(value, Traced) else value


def _as_proxy(stand_in: Proxy, original: Any, source: Source) -> Any:
    stand_in.tenfold_original, stand_in.tenfold_source = original, source
    return stand_in
