"""A finished trace, and the Python around its program: how a call's results are rebuilt.

The program gives a flat list of arrays. Generated lines put them back into the containers, records
and scalars that the function returned, as the code after a Dynamo graph does.
"""

from __future__ import annotations

import collections
import functools
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, ModuleOp
from xdsl.ir import SSAValue

from tenfold.codegen.signature import signature_of
from tenfold.dialect.module import entry_of
from tenfold.frontend.capture.control_flow.lists import StagedList
from tenfold.frontend.capture.control_flow.raising import as_raised
from tenfold.frontend.capture.exceptions import replace_traced_values
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.inputs.kinds import (
    attributes_of,
    instance_of,
    is_immutable,
    is_plain_record,
    is_unique,
)
from tenfold.frontend.numpy.subclasses import like
from tenfold.frontend.tracer import tags
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.constants import shared_tables
from tenfold.frontend.tracer.placeholders import UNKNOWN_TEXT
from tenfold.frontend.tracer.trace import Trace
from tenfold.frontend.tracer.unions import TracedUnion
from tenfold.frontend.tracer.values import PLAIN, Traced, TracedNumber, compacted
from tenfold.jit.compiler import CodeCache
from tenfold.runtime.arrays.memory import is_element_type, read_only
from tenfold.runtime.arrays.tensor_data import as_tensor, tensor_copy, wrap
from tenfold.runtime.callers import for_caller
from tenfold.runtime.guards import MISS


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def _is_in_tensor(array: TracedArray) -> bool:
    """Whether it is a view of a Tensor. That is one too, even if the other results are ndarrays."""
    return array.input is not None and array.input.is_tensor


class Results:
    """Splits a value into the program's results `r0`, `r1`, ..., and `lines` that rebuild it."""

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
        """The variable for a value. An object that appears twice is built once."""
        if (source := self._inputs.source_of(value)) is not None:
            if isinstance(value, Traced):
                self._expression(value)  # the IR returns it too, for `tenfold run`
            if isinstance(value, TracedArray) and _is_in_tensor(value):
                return f"{self._constant(as_tensor)}({source})"
            return source
        if (subclassed := self._inputs.subclass_behind(value)) is not None:
            return subclassed[1]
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
        if (model := self._inputs.subclasses.model_of(value)) is None:
            return expression
        return f"{self._constant(like)}({model}, {expression})"

    def _tagged(self, rebuild: Callable[..., Any], payload: TracedArray, *tag: TracedArray) -> str:
        names = [self._array(payload), *(f"tag{len(self.tags) + n}" for n in range(len(tag)))]
        self.tags += tag
        return f"{self._constant(rebuild)}({', '.join(names)})"

    def _entries(self, entries: Any) -> str:
        return "{" + ", ".join(f"{self._name(k)}: {self._name(v)}" for k, v in entries) + "}"

    def _expression(self, value: Any) -> str:
        kind, constant = type(value := compacted(value)), self._constant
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
            device = self._trace.placement.device
            return f"{constant(tensor_copy)}({constant(value)}, None, {device!r})"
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
        if is_plain_record(kind):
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


@dataclass(frozen=True)
class TracedCall:
    """One call of a function, as a tensor-stage module with its guards and its results."""

    trace: Trace
    module: ModuleOp
    results: Results
    error: Exception | None
    """What the function raised. The module then holds what it did before that."""
    raised_values: list[Any]
    """The traced values inside the error. The module gives them as its results."""
    fills_caches: bool
    """Whether its results include the values of cached properties."""

    @property
    def device(self) -> str:
        return self.trace.placement.device

    def constants(self) -> dict[int, tuple[object, int]]:
        """By id, each array that tracing has computed, and its bytes. Ask before `compile`."""
        tables = {id(table): (table, len(table.data)) for table in shared_tables(self.module)}
        return {**tables, **{id(a): (a, a.nbytes) for a in self.results.constant_arrays}}

    def compile(self, cache: CodeCache) -> Callable[..., Any]:
        """Give `call(args, kwargs)`, which answers MISS where this trace does not apply."""
        trace, inputs = self.trace, self.trace.inputs
        samples = [input.sample for input in inputs]
        code, on_host = cache.code_for(self.module), not trace.placement.gives_tensors
        signature = signature_of(entry_of(self.module))
        executable = code.bind(for_caller(signature, samples, results_on_host=on_host))
        for input in inputs:  # the trace is full of cycles, and must not hold arrays until a GC
            input.sample = None
        arguments = ", ".join(input.source for input in inputs)
        lines = [f"r = {trace.guards.constant(executable.call)}({arguments})"]
        if trace.raised:
            meant = trace.guards.constant(functools.partial(as_raised, raised=trace.raised))
            again = f"raise (error := {meant}(e)) from error.__cause__"
            lines = [f"try: {lines[0]}", f"except Exception as e: {again}"]
        lines += ["if r is NotImplemented: return MISS"]
        lines += [f"r{n} = r[{position}]" for n, position in enumerate(executable.positions)]
        call = trace.guards.function(trace.name, lines + self.results.lines)
        return _storing(call) if self.fills_caches else call

    def run_until_error(
        self, cache: CodeCache, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Exception:
        """The error to raise. As in NumPy, earlier statements take effect, or raise their own."""
        assert self.error is not None
        if self.trace.written or self.trace.may_raise or self.raised_values:
            if (values := self.compile(cache)(args, kwargs)) is MISS:
                return self.described_error()
            replace_traced_values(self.error, values)
        return self.error

    def without_tags(self) -> ModuleOp:
        """The module for use outside Python, where a scalar has one type: that of its payload."""
        if count := len(self.results.tags):
            function = entry_of(self.module)
            *_, end = function.body.block.ops
            end.operands = end.operands[:-count]
            function.update_function_type()
            if function.res_attrs is not None:
                function.res_attrs = ArrayAttr(function.res_attrs.data[:-count])
        return self.module

    def described_error(self) -> Exception:
        """The error with text, such as "float32[8]", for the values that were never computed."""
        assert self.error is not None
        values = [
            value.description if isinstance(value, Traced) else value.tenfold_original
            for value in self.raised_values
        ]
        replace_traced_values(self.error, values)
        return self.error


def _storing(call: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a call that gives `CachedProperties.computed` beside the function's result."""

    def call_and_store(*arguments: Any) -> Any:
        if (both := call(*arguments)) is MISS:
            return MISS
        result, computed = both
        for owner, name, value in computed:
            vars(owner)[name] = value
        return result

    return call_and_store
