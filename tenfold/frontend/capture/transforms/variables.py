"""An array or a number whose gradient is asked for, while its function is traced."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any, NoReturn

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.tensor.gradients import VariableOp
from tenfold.errors import TraceError
from tenfold.frontend.capture.inputs.proxies import Opaque
from tenfold.frontend.capture.transforms.handle_uses import HandleUses
from tenfold.frontend.numpy.operands import as_array, layout_like
from tenfold.frontend.tracer.storage import Storage, Uses
from tenfold.frontend.tracer.terms import ComplexTerm, Term, constant
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.values import (
    HostScalar,
    Traced,
    TracedArray,
    TracedFloat,
    TracedNumber,
)
from tenfold.frontend.tracer.weak_complex import TracedComplex
from tenfold.runtime.arrays.memory import Memory, may_overlap


class GradientTypeError(TraceError, TypeError):
    """Programs written for JAX expect the second of these."""


def refuse_type(cause: str, way_out: str) -> NoReturn:
    current().refuse(cause, way_out, GradientTypeError)


def describe(value: Any) -> str:
    if isinstance(value, Traced):
        return value.description
    return "None" if value is None else value.__class__.__name__


class Variable:
    """The function gets a copy, `argument`, so that other uses of the original stay constant."""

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
        self._handle_uses = [HandleUses(array.storage, start) for array in arrays]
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
        for uses in self._handle_uses:
            uses.count()
        if isinstance(own, TracedArray) and own.storage.memory.uses.writes > self._writes_passed_on:
            assert isinstance(original, TracedArray)
            self.refuse_other_uses()
            original.assign(own.term)
            self._writes_passed_on = own.storage.memory.uses.writes
            self.watch()

    def refuse_other_uses(self) -> None:
        """If the copy or the original is written, the other must be unused."""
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
        guards = current().guards
        traced.host = HostScalar(lambda: value, lambda: guards.constant(value))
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
