"""`isinstance`, `issubclass` and `is`: questions that traced values and proxies must not give away.

The answers about classes are guarded, since a class may be patched or registered at any time.
"""

import abc
import contextlib
import functools
import operator
import types
import typing
from typing import Any

import numpy as np
from xdsl.ir import OpResult

from tenfold.dialect.tensor.values import ConvertOp
from tenfold.dialect.types import BOOL
from tenfold.frontend.capture.control_flow.containers import require_original
from tenfold.frontend.capture.control_flow.regions import Regions
from tenfold.frontend.capture.hooks import tensors
from tenfold.frontend.capture.hooks.loads import Loads
from tenfold.frontend.capture.host.calls import Options
from tenfold.frontend.capture.host.predictions import Number
from tenfold.frontend.capture.host.snapshots import CONTAINERS
from tenfold.frontend.capture.inputs import keeping, kinds
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.inputs.kinds import user_method
from tenfold.frontend.numpy.indexing.selections import Selection
from tenfold.frontend.numpy.scalars.conversions import as_bool
from tenfold.frontend.tracer import tags
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.locations import is_user_class
from tenfold.frontend.tracer.objects import TracedObject
from tenfold.frontend.tracer.plan import Decision, WrongType
from tenfold.frontend.tracer.scalar_kinds import scalar_term
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.unions import TracedUnion, for_each_type
from tenfold.frontend.tracer.values import Traced, TracedBool, TracedFloat, TracedInt
from tenfold.runtime.arrays.tensor_data import TensorData
from tenfold.runtime.guards import Call, Either, Matches, Not, Source

_GIVES_BOOL = Options(result=Number(bool))


class Classes(Internal):
    """Answers questions about classes."""

    def __init__(self, loads: Loads) -> None:
        self._loads, self._inputs = loads, loads.inputs

    def is_instance(self, value: Any, kinds: Any, /) -> Any:
        if type(kinds) is TracedUnion:
            return kinds.answer(lambda option: self.is_instance(value, option))
        if type(value) is TracedUnion:
            return value.answer(lambda option: self.is_instance(option, kinds))
        if tag := tags.tag_of(value):
            return tags.has_type(value, (kind for kind in tag.types if isinstance(kind(), kinds)))
        if type(value) is TracedObject and value.cls is object:  # as a host call's error is
            return current().host.call(isinstance, (value, kinds), {}, _GIVES_BOOL)
        if (options := _options(kinds)) is not None:
            return any(self.is_instance(value, option) for option in options)
        if user_method(type(kinds), "__instancecheck__") is not None:
            check = self._loads.special_method(kinds, "__instancecheck__")
            return type(value) is kinds or bool(check(value))
        inputs = self._inputs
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
        if type(cls) is TracedObject:
            return current().host.call(issubclass, (cls, kinds), {}, _GIVES_BOOL)
        if (options := _options(kinds)) is not None:
            return any(self.is_subclass(cls, option) for option in options)
        if user_method(type(kinds), "__subclasscheck__") is not None:
            return bool(self._loads.special_method(kinds, "__subclasscheck__")(cls))
        answer = issubclass(cls, kinds)
        if not answer:
            self._require_unregistered(cls, kinds)
        return answer

    def _ask_each_time(self, original: Any, source: Source, protocol: type) -> bool:
        with self._inputs.watchdog.paused():
            answer = isinstance(original, protocol)
            # Asking takes microseconds, and a class that has all the methods answers for good.
            with contextlib.suppress(TypeError):
                if issubclass(type(original), protocol):
                    return answer
        question = Call(isinstance, source, protocol)
        self._inputs.guards.require(question if answer else Not(question))
        return answer

    def _is_traced_instance(self, value: Traced, kind: Any) -> bool:
        """Ask of the class that it stands for. Its own has the members of arrays and of scalars."""
        if tensors.stands_for_tensor(value):
            with contextlib.suppress(TypeError):  # from a protocol that needs an instance
                if issubclass(TensorData.public, kind):
                    return True
        if type(value) is TracedObject and _looks_at_instances(kind):
            return bool(current().host.call(isinstance, (value, kind), {}, Options(is_exact=True)))
        if _looks_at_instances(kind):
            cls = value.__class__
            return isinstance(np.empty(0) if cls is np.ndarray else cls(), kind) or (
                self._loads.as_subclass(value, lambda array: isinstance(array, kind))
            )
        cls = self._inputs.class_of(value, lambda cls: issubclass(cls, kind))
        return bool(self.is_subclass(cls, kind))

    def _require_unregistered(self, cls: type, kind: Any) -> None:
        """Guard a false answer. `register` can only turn it to true, and then changes the token."""
        if not isinstance(kind, abc.ABCMeta) or _looks_at_instances(kind):
            return
        if is_user_class(kind) or is_user_class(cls):
            is_unchanged = Matches(Call(abc.get_cache_token), abc.get_cache_token())
            self._inputs.guards.require(Either(is_unchanged, Not(Call(issubclass, cls, kind))))


def _options(kinds: Any) -> tuple[Any, ...] | None:
    """The members of a tuple or a union of classes."""
    if isinstance(kinds, tuple):
        return kinds
    is_union = typing.get_origin(kinds) in (typing.Union, types.UnionType)
    return typing.get_args(kinds) if is_union else None


def _looks_at_instances(kind: Any) -> bool:
    """Whether it is a protocol, which an object meets by having certain attributes."""
    return isinstance(kind, type) and vars(kind).get("_is_protocol", False)


# `is`


def identical(inputs: InputCapture, flow: Regions, a: Any, b: Any) -> Any:
    """`a is b`, whose operands may be copies of the objects that Python would have."""
    for value, other in ((a, b), (b, a)):
        if type(value) is TracedUnion and a is not b:
            return value.answer(functools.partial(identical, inputs, flow, other))
        if a is not b and (tag := tags.tag_of(value)) and tag.types & {bool, int, float}:
            return for_each_type(value, functools.partial(identical, inputs, flow, other))
    if a is not b and TracedObject in (type(a), type(b)):
        return _is_same_object(inputs, *((a, b) if type(a) is TracedObject else (b, a)))
    if {type(a), type(b)} == {Selection, TracedArray}:  # as `np.ascontiguousarray(y) is y`
        a, b = (v.compacted() if type(v) is Selection and not v.is_lazy else v for v in (a, b))
    if a is not b and _may_be_one_array(a, b):
        current().needs_unrolling("`is` cannot tell what a compiled loop or branch has carried")
    if a is not b and a.__class__ is b.__class__:
        require_original(a)
        require_original(b)
        _keep_list_items_in_python(flow, a, b)
    for carried, sentinel in ((a, b), (b, a)):
        if type(sentinel) is float and _is_carried_float(carried):
            return carried != carried if sentinel != sentinel else carried == sentinel
    if {type(a), type(b)} & {TracedBool, TracedInt} and a.__class__ is b.__class__:
        return a == b  # as in `found is True`
    is_unknown = any(isinstance(v, Traced) and not v.has_value for v in (a, b))
    if is_unknown and a is not b and a.__class__ is b.__class__:
        if isinstance(a, np.bool):  # there are only two
            return as_bool(a == b)
        if isinstance(a, np.generic | float | complex):
            _require_unequal_if_aliased(a, b)
    return inputs.identical(a, b)


def _is_same_object(inputs: InputCapture, value: TracedObject, other: Any) -> Any:
    """`is`, for a run-time object. Python cannot be asked about what it would get a copy of."""
    kind = other.known_class if type(other) is TracedObject else inputs.class_of(other)
    if value.known_class is not kind and object not in (value.cls, kind):
        return False
    is_own = type(other) is not TracedObject and inputs.source_of(other) is None
    if (
        is_own
        and not kinds.is_unique(other)
        and (isinstance(other, CONTAINERS) or kinds.is_record(other))
    ):
        keeping.keep(other, "this asks for the identity of")
    return current().host.operate(operator.is_, (value, other), {})


def _require_unequal_if_aliased(a: Any, b: Any) -> None:
    """Check that two numbers differ. Their values cannot tell one object from two equal ones."""
    if any(isinstance(number, Traced) and number.may_be_alias for number in (a, b)):
        current().locate()
        differ = (a != b) & ((a == a) | (b == b))
        cause = "`is` cannot tell equal numbers apart, once one has been chosen or carried"
        refusal = WrongType(f"{current().location}: {cause}. Use `==`, or keep the item's index.")
        current().flow.require(scalar_term(differ, BOOL).scalar().value, refusal)


def _keep_list_items_in_python(flow: Regions, a: Any, b: Any) -> None:
    """Refuse to compare the items of a staged list, which holds copies of its arrays."""
    if type(a) is type(b) is TracedArray:
        items = [copy for copy in flow.copies if copy.memory is None]
        lists = [[item.key for item in items if item.source is v.storage.memory] for v in (a, b)]
        if all(lists):
            flow.plan.withdraw(Decision.STAGE_LIST, [key for keys in lists for key in keys])
            refuse(
                "`is` cannot tell the items of a list that a compiled loop has filled",
                "Compare their indices.",
            )


def _is_carried_float(value: Any) -> bool:
    """Whether it is carried. If it equals a sentinel, like `np.nan`, it counts as that object."""
    if type(value) is not TracedFloat:
        return False
    source = value.term.value
    while isinstance(source.owner, ConvertOp):
        source = source.owner.input
    return bool(source.owner.regions) if isinstance(source, OpResult) else value.source is None


def _may_be_one_array(*values: Any) -> bool:
    arrays = [v for v in values if isinstance(v, TracedArray) and not v.is_scalar]
    return len(arrays) == 2 and any(array.storage.memory.is_carried for array in arrays)
