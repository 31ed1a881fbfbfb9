"""Splits what a function returns into the program's results and the Python that rebuilds it."""

from __future__ import annotations

import collections
import types
from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from tenfold.api.tensor.creation import tensor
from tenfold.api.tensor.tensor import as_tensor, wrap
from tenfold.frontend.capture.control_flow.choices import TracedUnion
from tenfold.frontend.capture.control_flow.lists import StagedList
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.inputs.kinds import is_immutable, is_unique
from tenfold.frontend.capture.inputs.members import attributes_of, instance_of
from tenfold.frontend.capture.subclasses import like
from tenfold.frontend.tracer import tags
from tenfold.frontend.tracer.locations import is_user_class
from tenfold.frontend.tracer.placeholders import UNKNOWN_TEXT
from tenfold.frontend.tracer.trace import Trace
from tenfold.frontend.tracer.values import PLAIN, Traced, TracedArray, TracedNumber
from tenfold.runtime.arrays.memory import is_element_type, read_only


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def _is_in_tensor(array: TracedArray) -> bool:
    """A view of a Tensor is one too, even where the other results are ndarrays."""
    return array.input is not None and array.input.is_tensor


class Results:
    """`lines` rebuild the value from `r0`, `r1`, ...: the arrays that the program gives."""

    def __init__(self, trace: Trace, inputs: InputCapture, value: Any) -> None:
        self._trace, self._inputs, self._constant = trace, inputs, trace.guards.constant
        self._gives_tensors = trace.placement.gives_tensors
        self.references: list[SSAValue] = []
        self.dtypes: list[np.dtype] = []
        self.lines: list[str] = []
        self.constant_arrays: list[np.ndarray] = []
        """Those that `lines` hold, and copy for each call."""
        self._built: dict[int, tuple[Any, str | None]] = {}
        self.tags: list[TracedArray] = []
        """The results that only say which type a scalar has."""
        self.lines.append(f"return {self._name(value)}")
        # Last, so that the program's results start with the function's.
        self.lines[:0] = [f"tag{n} = {self._array(tag)}" for n, tag in enumerate(self.tags)]

    def holds(self, value: Any) -> bool:
        return id(value) in self._built

    def _name(self, value: Any) -> str:
        """An object that appears twice in the value is built once."""
        if (source := self._inputs.source_of(value)) is not None:
            if isinstance(value, Traced):
                self._expression(value)  # the IR returns it too, for `tenfold run`
            if isinstance(value, TracedArray) and _is_in_tensor(value):
                return f"{self._constant(as_tensor)}({source.variable})"
            return source.variable
        if (subclassed := self._inputs.subclass_behind(value)) is not None:
            return subclassed[1].variable
        if id(value) not in self._built:
            self._built[id(value)] = (value, None)
            expression = self._in_its_class(value, self._expression(value))
            if not expression.isidentifier():
                self.lines.append(f"b{len(self.lines)} = {expression}")
                expression = f"b{len(self.lines) - 1}"
            self._built[id(value)] = (value, expression)
        if (name := self._built[id(value)][1]) is None:
            self._trace.refuse("the result contains itself", "Return a value with no cycle.")
        return name

    def _array(self, array: TracedArray) -> str:
        self.references.append(array.storage.reference(array.layout))
        self.dtypes.append(array.dtype)
        name, constant = f"r{len(self.references) - 1}", self._constant
        is_locked = not (array.writeable or array.is_scalar)
        if self._gives_tensors or _is_in_tensor(array):
            memory = f"{constant(read_only)}({name})" if is_locked else name
            return f"{constant(wrap)}({memory}, {array.is_scalar})"
        if array.is_scalar:
            return f"{name}[()]"
        return f"{constant(_read_only)}({name})" if is_locked else name

    def _in_its_class(self, value: Any, expression: str) -> str:
        if not isinstance(value, Traced) or value.classes == PLAIN or self._gives_tensors:
            return expression
        assert self._trace.subclasses is not None
        if (model := self._trace.subclasses.model_of(value)) is None:
            return expression
        return f"{self._constant(like)}({model.variable}, {expression})"

    def _tagged(self, rebuild: Callable[..., Any], payload: TracedArray, *tag: TracedArray) -> str:
        names = [self._array(payload), *(f"tag{len(self.tags) + n}" for n in range(len(tag)))]
        self.tags += tag
        return f"{self._constant(rebuild)}({', '.join(names)})"

    def _entries(self, entries: Any) -> str:
        return "{" + ", ".join(f"{self._name(k)}: {self._name(v)}" for k, v in entries) + "}"

    def _expression(self, value: Any) -> str:
        kind, constant = type(value), self._constant
        if kind is TracedUnion:
            options = "".join(f"{self._name(option)}, " for option in value.options)
            return f"({options})[{self._array(TracedArray.of(value.term))}.item()]"
        if issubclass(kind, Traced) and value.tag and not self._gives_tensors:
            return self._tagged(tags.as_tagged_type, *tags.parts_of(value))
        if kind is StagedList and value.has_tags and not self._gives_tensors:
            return self._tagged(tags.as_tagged_types, *value.snapshot().parts)
        if issubclass(kind, Traced) and hasattr(kind, "as_result"):
            template, arrays = value.as_result()
            return str(template.format(*map(self._array, arrays)))
        if issubclass(kind, TracedNumber):
            return f"{self._array(TracedArray.of(value.term))}.item()"
        if issubclass(kind, TracedArray):
            return self._array(value)
        if issubclass(kind, Traced):
            self._trace.refuse(
                f"this value ({value.description}) cannot be returned from a compiled function",
                "Return the arrays that it comes from, and compute it outside.",
            )
        is_numpy = kind is np.ndarray or issubclass(kind, np.generic)
        if kind is np.ndarray:
            self.constant_arrays.append(value)
        if self._gives_tensors and is_numpy and is_element_type(value.dtype):
            return f"{constant(tensor)}({constant(value)}, None, {self._trace.placement.device!r})"
        if kind is np.ndarray and not value.dtype.hasobject:
            return f"{constant(value)}.copy('K')"
        if issubclass(kind, str) and UNKNOWN_TEXT in value:
            self._trace.refuse(
                "the result holds the text of an array, whose values are not known while compiling",
                "Return the array, and format it outside the compiled function.",
            )
        if kind in (list, set, frozenset, collections.deque):
            items = f"[{', '.join(map(self._name, value))}]"
            limit = f", {value.maxlen}" if kind is collections.deque else ""
            return items if kind is list else f"{constant(kind)}({items}{limit})"
        if is_immutable(value) or (is_unique(value) and not self._is_local_function(value)):
            return constant(value)
        if kind in (dict, collections.OrderedDict, collections.Counter):
            return f"{constant(kind)}({self._entries(value.items())})"
        if kind is collections.defaultdict:
            factory = self._name(value.default_factory)
            return f"{constant(kind)}({factory}, {self._entries(value.items())})"
        if issubclass(kind, tuple):
            items = f"({''.join(f'{self._name(item)}, ' for item in value)})"
            return items if kind is tuple else f"tuple.__new__({constant(kind)}, {items})"
        is_record = is_user_class(kind) and kind.__new__ is object.__new__
        if is_record or kind is types.SimpleNamespace:
            return (
                f"{constant(instance_of)}({constant(kind)}, {self._entries(attributes_of(value))})"
            )
        self._trace.refuse(
            f"a {kind.__name__} cannot be returned from a compiled function",
            "Return arrays and scalars, inside tuples, lists, dicts or dataclasses if you like.",
        )

    @staticmethod
    def _is_local_function(value: Any) -> bool:
        return type(value) is types.FunctionType and "<locals>" in value.__code__.co_qualname
