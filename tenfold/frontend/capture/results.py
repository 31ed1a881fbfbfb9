"""A finished trace, and the Python around its program: the entry, which rebuilds its results."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, ModuleOp
from xdsl.ir import SSAValue

from tenfold.codegen.signature import signature_of
from tenfold.dialect.control_flow import origins_of
from tenfold.dialect.module import entry_of
from tenfold.frontend.capture.control_flow.raising import as_raised
from tenfold.frontend.capture.exceptions import replace_traced_values
from tenfold.frontend.capture.host.sites import Sites
from tenfold.frontend.capture.host.stores import write_back
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.inputs.places import Place
from tenfold.frontend.capture.rebuilding import Rebuilder
from tenfold.frontend.interface import PythonCall
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.constants import shared_tables
from tenfold.frontend.tracer.ir.terms import Term
from tenfold.frontend.tracer.trace import Trace
from tenfold.frontend.tracer.values import Traced, TracedNumber
from tenfold.jit.compiler import CodeCache
from tenfold.runtime.addresses import is_writeable
from tenfold.runtime.arrays.memory import read_only
from tenfold.runtime.arrays.tensor_data import as_tensor, wrap
from tenfold.runtime.callers import for_caller
from tenfold.runtime.guards import MISS


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def _is_in_tensor(array: TracedArray) -> bool:
    """Whether it is a view of a Tensor. That is one too, even if the other results are ndarrays."""
    return array.input is not None and array.input.is_tensor


class Results(Rebuilder):
    """Splits a value into the program's results `r0`, `r1`, ..., and `lines` that rebuild it."""

    DEED = "returned from a compiled function, or stored outside it"

    def __init__(
        self, trace: Trace, inputs: InputCapture, value: Any, stored: Sequence[Place]
    ) -> None:
        super().__init__(trace, inputs, trace.placement.gives_tensors)
        self.references: list[SSAValue] = []
        self.dtypes: list[np.dtype] = []
        self.tags: list[TracedArray] = []
        """The results that only say which type a scalar has."""
        self._is_storing, self.has_stores = False, bool(stored)
        name = self.name(value)
        self._is_storing = True
        stores = [write_back(place, self) for place in stored]
        self.lines += [*stores, f"return {name}"]
        # Last, so that the program's results start with the function's.
        self.lines[:0] = [f"tag{n} = {self._array(tag)}" for n, tag in enumerate(self.tags)]

    def _source_of(self, value: Any) -> str | None:
        source = super()._source_of(value)
        if self._is_storing and isinstance(value, TracedNumber) and value.host is not None:
            return value.host.source()  # which is quicker than a result
        if source is not None and isinstance(value, TracedArray | TracedNumber):
            if not self._is_storing:
                self._expression(value)  # the IR returns it too, for `tenfold run`
            if isinstance(value, TracedArray) and _is_in_tensor(value):
                return f"{self.constant(as_tensor)}({source})"
        return source

    def _array(self, array: TracedArray) -> str:
        self.references.append(array.storage.reference(array.layout))
        self.dtypes.append(array.dtype)
        name, constant = f"r{len(self.references) - 1}", self.constant
        is_locked = not (array.writeable or array.is_scalar or self._is_argument_or_new(array))
        if self._gives_tensors or _is_in_tensor(array):
            memory = f"{constant(read_only)}({name})" if is_locked else name
            return f"{constant(wrap)}({memory}, {array.is_scalar})"
        if array.is_scalar:
            return f"{name}[()]"
        return f"{constant(_read_only)}({name})" if is_locked else name

    def _is_argument_or_new(self, array: TracedArray) -> bool:
        """Whether it may be a read-only input or a writeable array. A view has its base's flag."""
        origins = origins_of(self.references[-1])
        samples = (input.sample for input in self._trace.inputs if input.value in origins)
        return array.storage.memory.may_be_writeable and not all(map(is_writeable, samples))

    def _needs_words(self, array: TracedArray) -> bool:
        return array.storage.memory.dtype != np.uint8 or array.dtype.itemsize == 1

    def _part(self, array: TracedArray) -> str:
        return self._array(array.copy("K"))  # a list's buffer has spare room

    def _number(self, term: Term) -> str:
        return f"{self._array(TracedArray.of(term))}.item()"

    def _tagged(self, rebuild: Callable[..., Any], payload: TracedArray, *tag: TracedArray) -> str:
        names = [self._array(payload), *(f"tag{len(self.tags) + n}" for n in range(len(tag)))]
        self.tags += tag
        return f"{self.constant(rebuild)}({', '.join(names)})"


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
    sites: Sites

    @property
    def device(self) -> str:
        return self.trace.placement.device

    def constants(self) -> dict[int, tuple[object, int]]:
        """By id, each array that tracing has computed, and its bytes. Ask before `compile`."""
        tables = {id(table): (table, len(table.data)) for table in shared_tables(self.module)}
        return {**tables, **{id(a): (a, a.nbytes) for a in self.results.constant_arrays}}

    def compile(self, cache: CodeCache, *, is_rehearsal: bool = False) -> Callable[..., Any]:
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
        lines = self.sites.around(lines, is_rehearsal=is_rehearsal)
        lines += ["if r is NotImplemented: return MISS"]
        lines += [f"r{n} = r[{position}]" for n, position in enumerate(executable.positions)]
        call = trace.guards.function(trace.name, lines + self.results.lines)
        self.sites.relocate(call)
        return call

    def run_until_error(self, cache: CodeCache, call: PythonCall) -> Exception:
        """The error to raise. As in NumPy, earlier statements take effect, or raise their own."""
        assert self.error is not None
        if (
            self.trace.written
            or self.trace.may_raise
            or self.raised_values
            or self.results.has_stores
        ):
            if (values := self.compile(cache)(call.args, call.kwargs, None, call.journal)) is MISS:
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
