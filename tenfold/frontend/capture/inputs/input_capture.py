"""Captures values from outside the function, and guards what the trace assumes of each.

This is the job of Dynamo's `VariableBuilder`. What the function gets depends on the kind of value:

    an array, a Tensor, a changing number   an input of the program
    an immutable value                      itself, guarded by equality
    a class, a module, a builtin            itself, guarded by identity
    a list, a dict, a set, a deque          a `Proxy` of captured items
    a function, a user's object             itself, with its attributes captured as they are read
    another library's array                 an `Opaque`, which refuses any use
    anything else                           a run-time object, which only host calls use
"""

from __future__ import annotations

import collections
import contextlib
import decimal
import functools
import operator
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tenfold.dialect.types import is_supported
from tenfold.errors import DeviceError
from tenfold.frontend.capture.inputs import proxies
from tenfold.frontend.capture.inputs.ambient import Ambient, decimal_context
from tenfold.frontend.capture.inputs.kinds import (
    MAPPINGS,
    SINGLETONS,
    is_foreign_array,
    is_function_wrapper,
    is_immutable,
    is_numerical,
    is_plain_builtin,
    is_unique,
    is_user_function,
    keeps_state_in_attributes,
    package_of,
    reach_of_class,
    replaced_members,
    why_not_followed,
    wrapping_changes_values,
)
from tenfold.frontend.capture.inputs.mappings import LazyMapping
from tenfold.frontend.capture.inputs.places import Places
from tenfold.frontend.capture.specialization import SpecializationPolicy
from tenfold.frontend.capture.watchdog import Watchdog
from tenfold.frontend.numpy.subclasses import Subclasses, refuse_unknown_class
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.encoded import TIME_SCALARS, is_encoded
from tenfold.frontend.tracer.inputs import array_input, encoded_input, scalar_input, tensor_input
from tenfold.frontend.tracer.locations import is_user_class
from tenfold.frontend.tracer.objects import BoundMethod, Reach, TracedObject
from tenfold.frontend.tracer.scalar_kinds import is_huge
from tenfold.frontend.tracer.trace import Input, current
from tenfold.frontend.tracer.values import ShapedArray, Traced
from tenfold.pytree import map_leaves
from tenfold.runtime.addresses import is_numpys_own, is_writeable
from tenfold.runtime.arrays.foreign import changes_arithmetic, is_tensor_like
from tenfold.runtime.arrays.memory import Memory
from tenfold.runtime.arrays.tensor_data import as_tensor
from tenfold.runtime.guards import (
    ArrayIs,
    Call,
    Contains,
    Distinct,
    Either,
    Equals,
    Guards,
    Is,
    ItemsAre,
    LengthIs,
    Matches,
    Not,
    Source,
    Tuple,
    TypeIs,
)
from tenfold.runtime.mappings import PRIVATE, aliases_of

# A longer sequence of plain numbers is a constant, rather than that many run-time scalars.
MAX_SCALARS_IN_SEQUENCE = 64

_EMPTY = ()
_UNDISPATCHED = {*vars(TracedArray), *vars(ShapedArray)}


class InputCapture(Internal):
    """The outside values that one trace has reached, and the source of each."""

    def __init__(
        self,
        guards: Guards,
        watchdog: Watchdog,
        subclasses: Subclasses,
        policy: SpecializationPolicy,
    ) -> None:
        self.guards, self.watchdog, self.subclasses = guards, watchdog, subclasses
        self.policy, self.ambient = policy, Ambient(guards, watchdog)
        self.places = Places(guards, policy)
        self._unhooked: dict[int, tuple[Any, Any]] = {}
        self._int_changes: dict[str, bool] = {}
        self._captured: dict[Source, Any] = {}
        self._objects: dict[int, tuple[Any, Source]] = {}
        self._subclassed: dict[int, tuple[Any, Source]] = {}
        self._converted: dict[int, Any] = {}
        self._originals: dict[int, list[tuple[Any, Source]]] = {}
        self._open: set[int] = set()

    def forget(self) -> None:
        """Let go of the caller's objects, once the trace has ended."""
        self._captured, self._objects, self._subclassed = {}, {}, {}
        self._converted, self._originals = {}, {}
        self._unhooked = {}
        self.subclasses.forget()
        self.places.forget()

    def note_hooked(self, copy: Any, function: Any) -> None:
        self._unhooked[id(copy)] = copy, function

    def unhooked(self, value: Any) -> Any:
        """The user's function, for a hooked copy of it; any other value itself."""
        return self._unhooked.get(id(value), (None, value))[1]

    def source_of(self, value: Any) -> Source | None:
        """How a value that the function holds was reached, if it came from outside."""
        if isinstance(value, Traced):
            return value.source
        if isinstance(value, proxies.Proxy | proxies.Opaque):
            return value.tenfold_source
        return self._objects[id(value)][1] if id(value) in self._objects else None

    def state_source(self, owner: Any) -> Source | None:
        """How the guards reach an object whose attributes are outside state."""
        if (source := self.source_of(owner)) is not None:
            return source
        if (subclassed := self.subclass_behind(owner)) is not None:
            return subclassed[1]
        if issubclass(type(owner), SINGLETONS):
            is_named = issubclass(type(owner), types.ModuleType | type)
            return self.guards.root(owner, (owner if is_named else type(owner)).__name__)
        return None

    def is_object(self, value: Any) -> bool:
        """Whether this is an outside object itself, which only the hooks protect."""
        return id(value) in self._objects

    def subclass_behind(self, value: Any) -> tuple[Any, Source] | None:
        """The original of a tuple, or of an array or a string that may have its own attributes."""
        return self._subclassed.get(id(value))

    def models_of(self, value: Traced) -> list[np.ndarray]:
        """The inputs whose class NumPy may have passed on to a value."""
        classes = tuple(one.cls for one in value.classes if one)
        return [array for array, _ in self._subclassed.values() if type(array) in classes]

    def class_of(self, value: Any, use: Callable[[type], Any] = lambda cls: cls) -> type:
        """The class of what a value stands for. All that matters of it is what `use` gives."""
        if type(value) is TracedObject:
            return current().host.class_of(value)
        own: type = value.__class__
        if not isinstance(value, Traced) or own is list:
            return own
        cls, *others = (one.cls if one else own for one in value.classes)
        if any(use(other) is not use(cls) for other in others):
            refuse_unknown_class(value)
        return cls

    def identical(self, a: Any, b: Any) -> bool:
        """`a is b`. One outside value may be captured as several, and two as one."""
        if id(a) not in self._originals or id(b) not in self._originals:
            return a is b
        (one, first), *more = self._originals[id(a)]
        answer = one is self._originals[id(b)][0][0]
        for other, second in (*more, *self._originals[id(b)]):
            if first != second:
                self.guards.require(Is(first, second) if one is other else Not(Is(first, second)))
        return answer

    def original(self, value: Any) -> Any:
        """The outside value itself, for one that has a source."""
        if isinstance(value, proxies.Proxy | proxies.Opaque):
            return value.tenfold_original
        if id(value) in self._converted:
            return self._converted[id(value)]
        if isinstance(value, Traced):
            return value.host.value() if value.host else value.input.sample
        return value

    def capture(self, value: Any, source: Source) -> Any:
        """What the function sees of the outside value that `source` reaches. This guards it."""
        if source not in self._captured:
            self._captured[source] = traced = self._traced(value, source)
            is_array = type(traced) is TracedArray and traced.writeable and not traced.is_scalar
            if is_array or issubclass(type(value), (list, dict, set, collections.deque)):
                state = traced.input.sample if is_array and traced.input else value
                current().host.watch.note_captured(value, state, source)
            if not self._has_guarded_identity(traced):
                self._originals.setdefault(id(traced), []).append((value, source))
        return self._captured[source]

    def _has_guarded_identity(self, traced: Any) -> bool:
        """Whether `is` needs no guard. Of ints, only small ones are ever compared by identity."""
        is_constant = type(traced) is int or is_unique(traced) or is_plain_builtin(traced)
        return is_constant or self.is_object(traced)

    def attribute(self, owner: Any, source: Source, name: str) -> Any:
        return self.capture(getattr(owner, name), self.guards.attribute(source, name))

    def captured(self) -> list[Any]:
        return list(self._captured.values())

    def pin(self, value: Any) -> None:
        """Require an outside object to be this very one, as when it is a key."""
        if self.is_object(value):
            self.guards.require(Is(self._objects[id(value)][1], value))

    def key(self, key: Any) -> Source:
        """How the guards name a key of an outside mapping."""
        if self.is_object(key):
            return self._objects[id(key)][1]
        map_leaves(self.pin, key)
        return self.guards.constant(key)

    def looking_up(self, mapping: Any) -> contextlib.AbstractContextManager[None]:
        """A context for a lookup. The guards repeat it, so the key's methods need no hooks."""
        return contextlib.nullcontext() if is_user_class(type(mapping)) else self.watchdog.paused()

    def hold(self, keys: Iterable[Any]) -> None:
        """Make outside state of the objects that the function gets as keys, or out of a set."""

        def hold(key: Any) -> None:
            if issubclass(type(key), decimal.Decimal):
                self.ambient.use(decimal_context)
            if keeps_state_in_attributes(type(key)) and not is_unique(key):
                self._object(key, self.guards.root(key, type(key).__name__))

        map_leaves(hold, list(keys))

    def aliases(self, inputs: Sequence[Input]) -> list[tuple[Input, Input]]:
        """The arrays that may overlap at other addresses, which matters if one is written."""
        pairs = []
        arrays = [
            input for input in inputs if type(input.sample) is np.ndarray and input.sample.size
        ]
        samples = [input.sample for input in arrays]
        for input in arrays if len(arrays) > 1 else ():
            # The native entry checks that memory which was NumPy's own still is.
            if input.is_written and not is_numpys_own(input.sample):
                positions = aliases_of(input.sample, samples)
                others = Tuple(*(array.source for array in arrays))
                guard = Matches(Call(aliases_of, input.source, others), positions)
                is_private = Contains(PRIVATE, Call(id, input.source))
                self.guards.require(guard if positions else Either(is_private, guard))
                pairs += [(input, arrays[position]) for position in positions]
        return pairs

    def guard_distinct_objects(self) -> None:
        """Require objects that were different to stay so, in case the function compared them."""
        alike = collections.defaultdict(list)
        for value, source in self._objects.values():
            kind = value.__code__ if type(value) is types.FunctionType else type(value)
            alike[id(kind)].append(Call(id, source))
        for group in alike.values():
            if len(group) > 1:
                self.guards.require(Distinct(len(group), *group))

    def _traced(self, value: Any, source: Source) -> Any:
        kind, guards = type(value), self.guards
        if issubclass(kind, np.ndarray):
            return self._array(value, source)
        if self._is_run_time_scalar(value, source):
            return scalar_input(value, source)
        if is_user_function(value):
            guards.require_function(source, value)
            return self._object(value, source)
        if is_unique(value) or is_plain_builtin(value):
            guards.require(Is(source, value))
            return self._item_getter(value) if kind is operator.itemgetter else value
        if is_immutable(value):
            guards.require(Equals(source, value))
            if isinstance(value, frozenset | decimal.Decimal):
                self.hold(value if isinstance(value, frozenset) else [value])
            if is_user_class(kind):
                self._subclassed.setdefault(id(value), (value, source))
            return value

        guards.require(TypeIs(source, kind))
        if is_tensor_like(value):
            return self._tensor(value, source)
        if is_foreign_array(value):  # first, since a sparse matrix may also be a dict
            if is_numerical(value):
                return self._run_time_object(value, source)
            return proxies.Opaque(value, source, *why_not_followed(value))
        is_container = issubclass(kind, (*MAPPINGS, list, set, collections.deque))
        if is_container and self.places.is_kept_in_python(value, source):
            return self._run_time_object(value, source)
        if issubclass(kind, MAPPINGS):
            return self._as_proxy(LazyMapping(self), value, source)
        if issubclass(kind, list | tuple | set | collections.deque) and id(value) not in self._open:
            return self._sequence(value, source)
        if (rebuilt := self._callable(value, source)) is not None:
            return rebuilt
        if is_function_wrapper(value) or keeps_state_in_attributes(kind):
            return self._object(value, source)
        return self._run_time_object(value, source)

    def _run_time_object(self, value: Any, source: Source) -> TracedObject:
        # An iterator cannot be put back, nor can what SciPy keeps in C.
        has_state = package_of(value) == "scipy" and not is_foreign_array(value)
        is_volatile = has_state or hasattr(type(value), "__next__") or reach_of_class(type(value))
        traced = TracedObject(source, type(value), Reach.VOLATILE if is_volatile else Reach.OUTSIDE)
        traced.source, self._converted[id(traced)] = source, value
        return traced

    def _as_proxy(self, proxy: proxies.Proxy, original: Any, source: Source) -> Any:
        proxy.tenfold_original, proxy.tenfold_source = original, source
        proxy.tenfold_places = self.places
        return proxy

    def _is_run_time_scalar(self, value: Any, source: Source) -> bool:
        if type(value) is int:
            if source.label not in self._int_changes:  # two closures may give one label two values
                self._int_changes[source.label] = self.policy.int_changes(source.label, value)
            return self._int_changes[source.label] and not is_huge(value)
        if type(value) not in (float, complex, *TIME_SCALARS) and not (
            issubclass(type(value), np.generic) and is_supported(value.dtype)
        ):
            return False
        # A global number is built in, until it is seen to change.
        return source.from_argument or self.policy.float_changes(source.label, value)

    def _array(self, array: np.ndarray, source: Source) -> Any:
        kind = type(array)
        self._guard_layout(source, kind, np.ndarray.view(array, np.ndarray))
        replaced = {
            name: f"is a {kind.__name__}, whose own `{name}` may change what NumPy computes"
            for name in replaced_members(kind)
        }
        with self.watchdog.paused():
            is_altered = changes_arithmetic(kind) or wrapping_changes_values(array)
        if is_altered:
            cause = f"is a {kind.__name__}, which changes what arithmetic means"
            way_out = "Pass a plain ndarray, from np.asarray(...) or .filled(...)."
        elif undispatched := [name for name in replaced if name in _UNDISPATCHED]:
            cause = replaced[undispatched[0]]
            way_out = "Pass a plain ndarray, from np.asarray(...)."
        elif is_encoded(array):
            self._converted[id(records := encoded_input(array, source))] = array
            return records
        elif not is_supported(array.dtype if array.dtype.isnative else array.dtype.newbyteorder()):
            self.guards.require(TypeIs(source, kind))
            return self._run_time_object(array, source)
        else:
            traced = array_input(array, source)
            if kind is not np.ndarray:
                self._subclassed[id(traced)] = (array, source)
                self.subclasses.add(traced, array, source, replaced)
            return traced
        self.guards.require(TypeIs(source, kind))
        self.attribute(array, source, "dtype")
        return proxies.Opaque(array, source, cause, way_out)

    def _guard_layout(self, source: Source, kind: type, array: Memory) -> None:
        layout = array.dtype, array.shape, array.strides, is_writeable(array)
        self.guards.require(ArrayIs(source, kind, *layout))

    def _tensor(self, value: Any, source: Source) -> Any:
        """A Tensor, or another library's array, which the guards share again on each call."""
        try:
            with self.watchdog.paused():
                tensor = as_tensor(value)
        except DeviceError:
            raise
        except Exception as error:  # each library has its own kinds, and it may go unused
            cause = f"cannot share its memory ({str(error).rstrip('.')})"
            return proxies.Opaque(value, source, cause, "Convert it before the call.")
        self._guard_layout(source, type(value), tensor._memory)
        traced = tensor_input(tensor, source, is_foreign=tensor is not value)
        self._converted[id(traced)] = value
        return traced

    def _item_getter(self, getter: Any) -> Any:
        """An `itemgetter` of captured keys. It cannot change itself, but they may."""
        keys, root = getter.__reduce__()[1], self.guards.root
        if all(map(is_immutable, keys)):
            return getter
        return operator.itemgetter(*(self.capture(key, root(key, repr(getter))) for key in keys))

    def _object(self, value: Any, source: Source) -> Any:
        _, first = self._objects.setdefault(id(value), (value, source))
        if first != source:
            self.guards.require(Is(source, first))
        return value

    def _sequence(self, value: Any, source: Source) -> Any:
        guards, items = self.guards, list(value)
        is_long = len(items) > MAX_SCALARS_IN_SEQUENCE
        if isinstance(value, set) or (is_long and all(map(is_immutable, items))):
            guards.require(ItemsAre(source, tuple(items)))
            self.hold(items)
        else:
            guards.require(LengthIs(source, len(items)))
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
            guards.require(Equals(guards.attribute(source, "maxlen"), value.maxlen))
            limit = [value.maxlen]
        return self._as_proxy(proxies.proxy_class(base)(items, *limit), value, source)

    def _callable(self, value: Any, source: Source) -> Any:
        """The same method or wrapper, made again from its parts; None for any other value."""
        part = functools.partial(self.attribute, value, source)
        if type(value) is types.MethodType:
            function, owner = part("__func__"), part("__self__")
            if type(owner) is TracedObject and hasattr(owner.cls, value.__name__):
                return BoundMethod(owner, value.__name__)
            return None if isinstance(function, Traced) else types.MethodType(function, owner)
        if type(value) in (types.BuiltinMethodType, types.MethodWrapperType):
            owner = part("__self__")
            if type(owner) is TracedObject:
                return BoundMethod(owner, part("__name__"))
            return None if isinstance(owner, proxies.Opaque) else getattr(owner, part("__name__"))
        if type(value) is functools.partial:
            return functools.partial(part("func"), *part("args"), **part("keywords"))
        return None
