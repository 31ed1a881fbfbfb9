"""Boxing: the lines with which a site makes Python's values of its traced operands."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tenfold.dialect.tensor.library import Array
from tenfold.dialect.types import part_dtype
from tenfold.frontend.capture.host.predictions import Argument
from tenfold.frontend.capture.host.runs import LevelOutside
from tenfold.frontend.capture.host.sites import Site
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.rebuilding import Rebuilder, is_identifier
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.terms import ComplexTerm, Term
from tenfold.frontend.tracer.objects import TracedObject
from tenfold.frontend.tracer.scalar_kinds import FLOAT, INT
from tenfold.frontend.tracer.trace import Trace
from tenfold.frontend.tracer.values import Method, Property, Traced, TracedNumber
from tenfold.runtime.arrays.memory import read_only
from tenfold.runtime.arrays.tensor_data import wrap
from tenfold.runtime.cuda.arrays import DeviceArray


class Boxing(Rebuilder):
    """Adds operands to a site. Scalars travel as an int or a float, and arrays are lent."""

    DEED = "passed to Python when the function runs"

    def __init__(
        self, trace: Trace, inputs: InputCapture, site: Site, *, as_tensors: bool, is_kept: bool
    ) -> None:
        """If an operand `is_kept`, Python must see the program's later writes to it."""
        super().__init__(trace, inputs, as_tensors and trace.placement.gives_tensors)
        self._site, self.lines, self.is_kept = site, site.lines, is_kept
        self._is_on_host = trace.placement.device == "cpu"
        self.writes = False
        """Whether Python may write to the arrays that are named from now on."""
        self.objects: list[TracedObject] = []
        self.outside: list[Any] = []
        """The outside objects, containers and functions among the operands."""
        self.written: list[str | TracedObject] = []
        """In the order of the operands: each array that Python may write to, and each object."""
        self.exposed: list[str] = []
        """The inputs that the callee reaches by itself."""
        self.containers: list[str] = []
        """The outside containers that it reaches so."""
        self.after: list[str] = []
        """Lines for after the call."""

    def call(self, function: Any, names: Mapping[Argument, str]) -> str:
        """The expression for a call, given the names of its arguments."""
        first, *others = [name for key, name in names.items() if type(key) is int] or [""]
        if isinstance(function, Method | Property):
            is_plain = is_identifier(function.name)
            callee = (
                f"{first}.{function.name}"
                if is_plain
                else f"getattr({first}, {self.name(function.name)})"
            )
        else:
            callee, others = self.name(function), [first, *others] if first else []
        for key, name in names.items():
            if type(key) is str:
                others.append(
                    f"{key}={name}" if is_identifier(key) else f"**{{{self.name(key)}: {name}}}"
                )
        return callee if isinstance(function, Property) else f"{callee}({', '.join(others)})"

    def _source_of(self, value: Any) -> str | None:
        source = super()._source_of(value)
        if type(value) is LevelOutside:
            return f"{self.constant(value)}.from_site()"
        if type(value) is TracedObject:
            self.objects.append(value)
            self.written.append(value)
        elif isinstance(value, TracedNumber) and value.host and not value.host.is_variable:
            return value.host.source()
        elif isinstance(value, TracedArray) and not value.is_scalar and source is not None:
            is_written = self.writes and value.writeable
            if value.input is None or value.input.is_tensor or not (self._is_on_host or is_written):
                return None
            if not self._has_named(source):
                self._share(value, is_operand=bool(self._trace.open_gradients))
                self.written += [source] * is_written
        elif source is not None and not isinstance(value, Traced):
            self.outside.append(value)
        return source

    def _number(self, term: Term) -> str:
        if isinstance(term, ComplexTerm):
            return f"complex({self._number(term.real)}, {self._number(term.imag)})"
        self._site.scalars.append(term.scalar().astype(FLOAT if term.kind == "f" else INT).value)
        name = f"n{len(self._site.scalars) - 1}"
        return (
            f"({name} != 0)"
            if term.kind == "b"
            else f"{name} % 2**64"
            if term.kind == "u"
            else name
        )

    def _tagged(self, rebuild: Callable[..., Any], payload: TracedArray, *tag: TracedArray) -> str:
        parts = (self._array(part) if part.ndim else self._scalar(part) for part in (payload, *tag))
        return f"{self.constant(rebuild)}({', '.join(parts)})"

    def _scalar(self, array: TracedArray) -> str:
        return f"{self.constant(array.dtype.type)}({self._number(array.term)})"

    def _array(self, array: TracedArray) -> str:
        constant, is_written = self.constant, self.writes and array.writeable
        if self.writes and not array.writeable and array.storage.memory.may_be_writeable:
            array.require_writeable()
        if array.is_scalar and not self._gives_tensors:
            return self._scalar(array)
        if array.is_constant and not (self.is_kept or is_written or self._gives_tensors):
            return f"{constant(array.constant_view().copy('K'))}.copy('K')"
        if array.storage.memory.dtype != part_dtype(array.dtype):  # swapped or misaligned
            if is_written:
                self._trace.refuse(
                    "Python may write to this array, whose elements are swapped or misaligned",
                    "Pass a copy of it.",
                )
            return f"{self._array(TracedArray.of(array.term))}.astype({constant(array.dtype)})"
        name = self._lend(array)
        if not (self._is_on_host or self._gives_tensors):
            self.lines.append(f"host_{name} = {name}.to_host()")
            self.after += [f"{name}.copy_from_host(host_{name})"] * is_written
            name = f"host_{name}"
        elif not (self._is_on_host or is_written):
            name = f"{constant(lasting)}({name})"
        self.written += [name] * is_written
        if not (array.writeable or array.is_scalar):
            name = f"{constant(read_only)}({name})"
        return f"{constant(wrap)}({name}, {array.is_scalar})" if self._gives_tensors else name

    def _lend(self, array: TracedArray, *, is_operand: bool = True) -> str:
        """Pass an array, and give its parameter. One from outside need not be an operand."""
        memory, is_written = array.storage.memory, self.writes and array.writeable
        if self._trace.open_gradients and memory.dtype != part_dtype(array.dtype):
            _ = array.term  # this refuses if a variable may lie in those words, unseen
        if array.input is not None:
            array.input.guard_writeable()
            array.input.is_written |= is_written
        if not (is_operand or is_written):
            memory.uses.reads += 1
            return ""
        if is_written or array.storage.is_constant:
            memory.shared_buffer()
        memory.uses.writes += is_written
        group = self._site.outs if is_written else self._site.ins
        group.append(Array.of(array.readable(), array.layout, array.dtype.kind == "c"))
        return f"{'w' if is_written else 'a'}{len(group) - 1}"

    def lend_written(self, array: TracedArray) -> None:
        """Tell the compiler that Python may write to an array through an object that shares it."""
        if not self._is_on_host:
            self._trace.refuse(
                "this changes an object that shares an array's memory, which it cannot on a GPU",
                "Make the object from a copy of the array.",
            )
        if self._trace.scope.around(array.storage.memory.scope.block) is not None:
            self.depend_on(array, is_written=True)

    def expose(self, array: TracedArray) -> None:
        """Let Python read and write an input that is no operand, by a name of its own."""
        assert array.input is not None
        if not self._has_named(array.source):
            self._share(array)
            self.exposed.append(array.input.source)

    def expose_own(self, array: TracedArray) -> None:
        """The same for an array that the function has made, and stored where Python finds it."""
        if self._is_on_host:
            self.name(array)

    def _has_named(self, source: str | None) -> bool:
        return any(type(name) is not TracedObject and name == source for name in self.written)

    def _share(self, array: TracedArray, *, is_operand: bool = True) -> None:
        """Lend an outside ndarray as itself. A GPU has only a copy, which goes there and back."""
        name = self._lend(array, is_operand=is_operand)
        if not self._is_on_host:
            self.lines.append(f"{array.source}[...] = {name}.to_host()")
            self.after.insert(0, f"{name}.copy_from_host({array.source})")  # before any view's

    def depend_on(self, array: TracedArray, *, is_written: bool) -> None:
        """Make an operand of an array that the site does not use."""
        writes, self.writes = self.writes, is_written
        name = self._lend(array)
        self.written += [name] * name.startswith("w")
        self.writes = writes


def lasting(operand: Any) -> Any:
    """An operand that outlives the run. On a GPU, an argument's memory may be a staged copy."""
    return operand.copied() if type(operand) is DeviceArray and operand.owner is None else operand
