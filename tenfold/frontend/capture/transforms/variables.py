"""An array or a number whose gradient is asked for, while its function is traced."""

from __future__ import annotations

import copy
import dataclasses
from functools import partial
from typing import Any, NoReturn

import numpy as np
from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.control_flow import incoming
from tenfold.dialect.layout import Layout
from tenfold.dialect.tensor.gradients import VariableOp
from tenfold.dialect.tensor.references import root_of
from tenfold.errors import TraceError
from tenfold.frontend.capture.inputs.proxies import Opaque
from tenfold.frontend.numpy.operands import as_array, layout_like
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.storage import Storage, Uses
from tenfold.frontend.tracer.ir.terms import ComplexTerm, Term, constant
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.values import (
    HostScalar,
    Traced,
    TracedComplex,
    TracedFloat,
    TracedNumber,
)
from tenfold.lowering.autodiff.activity import Read, written_by
from tenfold.lowering.transforms.loop_carried import carried_by
from tenfold.runtime.arrays.memory import Memory, may_overlap


class GradientTypeError(TraceError, TypeError):
    """A refusal that is also the TypeError which programs written for JAX expect."""


def refuse_type(cause: str, way_out: str) -> NoReturn:
    current().refuse(cause, way_out, GradientTypeError)


def describe(value: Any) -> str:
    if isinstance(value, Traced):
        return value.description
    return "None" if value is None else value.__class__.__name__


class Variable:
    """One such value. The function gets a copy, `argument`, so that other uses stay constant."""

    def __init__(self, original: Any, label: str) -> None:
        self._original = original = _as_traced(original, label)
        self._label, self._writes_passed_on, self._uses_before = label, 0, Uses()
        self._scope, term, cursor = current().scope, original.term, current().cursor
        parts = term.parts if isinstance(term, ComplexTerm) else (term,)
        self.parts = [Term(cursor.value(VariableOp.of(part.value))) for part in parts]
        self.argument = self.holding(self.parts)
        if isinstance(original, TracedArray) and isinstance(self.argument, TracedArray):
            if (layout := _with_the_same_gaps(original)) is not None:
                self.argument = _placed(self.argument.term, layout)
            self.argument.writeable = original.writeable
        start: Any = self.parts[0].value.owner
        arrays = (a for a in (original, self.argument) if isinstance(a, TracedArray))
        self._carried_uses = [_CarriedUses(array.storage, start) for array in arrays]
        if original.host is not None:
            self.argument.host = dataclasses.replace(original.host, is_variable=True)

    def holding(self, parts: list[Term]) -> Traced:
        """A new value of the original's kind."""
        original, term = self._original, ComplexTerm(*parts) if len(parts) == 2 else parts[0]
        if isinstance(original, TracedArray):
            return TracedArray.of(term, layout_like(original, "K"), is_scalar=original.is_scalar)
        return type(original)(term)

    def watch(self) -> None:
        if isinstance(self._original, TracedArray):
            self._uses_before = copy.copy(self._original.storage.memory.uses)

    def write_back(self) -> None:
        """Pass on to the original what has been written to the copy."""
        original, own = self._original, self.argument
        if current().scope is not self._scope:  # a loop would copy the whole array on each trip
            return
        for uses in self._carried_uses:
            uses.count()
        if isinstance(own, TracedArray) and own.storage.memory.uses.writes > self._writes_passed_on:
            assert isinstance(original, TracedArray)
            self.refuse_other_uses()
            original.assign(own.term)
            self._writes_passed_on = own.storage.memory.uses.writes
            self.watch()

    def refuse_other_uses(self) -> None:
        """Refuse if the copy or the original is written, and the other is used."""
        original, own = self._original, self.argument
        if not (isinstance(original, TracedArray) and isinstance(own, TracedArray)):
            return
        is_written, uses = own.storage.memory.uses.writes > 0, original.storage.memory.uses
        rivals = (
            other
            for other in (current().inputs if original.input else ())
            if (is_written or other.is_written) and other is not original.input
        )
        if (
            uses != self._uses_before if is_written else uses.writes > self._uses_before.writes
        ) or any(
            isinstance(other.sample, Memory) and may_overlap(other.sample, original.input.sample)
            for other in rivals
            if original.input
        ):
            refuse(
                f"`{self._label}` shares memory with another array that the function uses, and it "
                "writes to one of them, which a gradient cannot follow",
                "Pass a copy.",
            )


def _as_traced(value: Any, label: str) -> TracedArray | TracedNumber:
    traced = value
    if isinstance(value, Opaque):
        value.refuse()
    if type(value) in (float, complex):
        weak = TracedFloat if type(value) is float else TracedComplex
        traced = weak(constant(value, np.dtype(type(value))))
    elif type(value) is np.ndarray:
        return _as_traced(as_array(value), label)
    elif issubclass(type(value), np.generic):
        traced = TracedArray.of(as_array(value).term, is_scalar=True)
    if not isinstance(traced, TracedArray | TracedNumber) or traced.term.kind not in "fc":
        is_integer = isinstance(traced, int | TracedArray)
        refuse_type(
            f"a gradient is asked for `{label}` ({describe(traced)}), but only floating-point "
            f"arrays and numbers have one{', and integers do not' * is_integer}",
            f"{'Convert it to a float type, or pass' if is_integer else 'Pass'} it in an argument "
            "that `argnums` leaves out.",
        )
    if traced is not value:
        traced.host = HostScalar(lambda: value, partial(current().guards.constant, value))
    return traced


def _with_the_same_gaps(array: TracedArray) -> Layout | None:
    """A small layout of which NumPy makes the same views and copies; None if a dense one serves."""
    if not array.layout.is_rigid:
        return None
    strides, step, expected = [0] * array.ndim, 1, array.itemsize
    for axis in reversed(array.layout.order):
        if (extent := array.shape[axis]) > 1:
            stride = array.strides[axis]
            step += abs(stride) != expected
            strides[axis] = -step if stride < 0 else step
            step, expected = step * extent, abs(stride) * extent or -1
    layout = Layout.spanning(array.shape, strides)
    is_dense = len(layout.span) == layout.size and not layout.offset
    return None if is_dense else layout


def _placed(term: Term, layout: Layout) -> TracedArray:
    array = TracedArray(Storage(term.dtype, Layout.dense((layout.span.stop,))), layout, term.dtype)
    array.assign(term)
    array.storage.memory.uses = Uses()
    return array


class _CarriedUses:
    """Counts the reads and writes of an array under the names that loops and branches give it.

    A carried buffer has a storage of its own, so the array's does not see them.
    """

    def __init__(self, storage: Storage, start: Operation) -> None:
        self._storage, self._last, self._handles = storage, start, set[SSAValue]()

    def count(self) -> None:
        """Add those since the last time to the storage's."""
        while (op := self._last.next_op) is not None:
            self._last = op
            if op.regions:
                self._follow(op)
            for inner in op.walk() if self._handles else ():
                uses = self._storage.memory.uses
                uses.writes += any(root_of(r) in self._handles for r in written_by(inner))
                uses.reads += (
                    isinstance(inner, Read) and root_of(inner.operands[0]) in self._handles
                )

    def _follow(self, flow: Operation) -> None:
        if (buffer := self._storage.memory.buffer_so_far) is None:
            return
        carried = (value for op in flow.walk() if op.regions for value in carried_by(op))
        sources = {
            handle: set(map(root_of, incoming(handle)))
            for handle in carried
            if isinstance(handle.type, MemRefType)
        }
        found = {root_of(buffer), *self._handles}
        while found:
            found = {handle for handle in sources if sources[handle] & found} - self._handles
            self._handles |= found
