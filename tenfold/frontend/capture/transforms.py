"""Transformations of a function while it is traced. So far there is one: `grad`.

The function runs on copies of its arguments, the *variables*. One `tenfold.grad` op then asks for
the gradients of its result with respect to those, and a pass expands that.
"""

from __future__ import annotations

import copy
import dataclasses
import inspect
import types
from collections.abc import Mapping
from functools import partial
from typing import Any, NoReturn

import numpy as np
from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Operation, SSAValue

from tenfold import pytree
from tenfold.dialect.control_flow import incoming
from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import NotStatic, Size
from tenfold.dialect.tensor.gradients import GradOp, VariableOp
from tenfold.dialect.tensor.library import LibraryOp
from tenfold.dialect.tensor.reductions import ScanOp
from tenfold.dialect.tensor.references import root_of
from tenfold.dialect.types import extents_of
from tenfold.errors import TraceError
from tenfold.frontend.capture.inputs.kinds import (
    class_member,
    flatten_record,
    is_unique,
    keeps_state_in_attributes,
    slot_names,
)
from tenfold.frontend.capture.inputs.proxies import Opaque
from tenfold.frontend.numpy.operands import as_array, layout_like
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.context import hooked
from tenfold.frontend.tracer.ir.storage import Storage, Uses
from tenfold.frontend.tracer.ir.terms import ComplexTerm, Term, constant
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.unions import as_one_number
from tenfold.frontend.tracer.values import (
    HostScalar,
    Traced,
    TracedComplex,
    TracedFloat,
    TracedInt,
    TracedNumber,
)
from tenfold.lowering.autodiff import library_rules
from tenfold.lowering.autodiff.activity import Activity, AliasClasses, Read, written_by
from tenfold.lowering.transforms.loop_carried import carried_by
from tenfold.pytree import Structure, map_tree
from tenfold.runtime.arrays.memory import Memory, may_overlap
from tenfold.runtime.dtypes import kind_of


def differentiate(
    function: Any, argnums: int | tuple[int, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, Any]:
    """The function's value, and its gradient."""
    trace = current()
    trace.host.before_gradient()
    numbers = _positions(argnums if isinstance(argnums, tuple) else (argnums,), len(args))
    labels = {number: _name_of_argument(function, number) for number in numbers}
    variables: dict[int, Variable] = {}

    def vary(leaf: Any, label: str) -> Traced:
        variable = Variable(leaf, label)
        variables[id(variable.argument)] = variable
        return variable.argument

    def write_back() -> None:
        for variable in variables.values():
            variable.write_back()

    trace.locate()
    varied = [
        map_tree(vary, a, labels[n], _enter) if n in labels else a for n, a in enumerate(args)
    ]
    leaves = {n: _leaves(varied[n], label) for n, label in labels.items()}
    for variable in variables.values():
        variable.watch()
    trace.open_gradients.append(write_back)
    try:
        call = partial(hooked(function), *varied, **kwargs)
        value, raise_errors = trace.flow.deferring_errors(call, [call])
        trace.locate()
        parts = [part.value for variable in variables.values() for part in variable.parts]
        request = trace.builder.insert(GradOp.of(_output(value).value, parts))
        _refuse_run_time_extents(request)
        results = map(Term, request.results)
    finally:
        trace.open_gradients.pop()
        write_back()
    raise_errors()
    for number, label in labels.items():  # the function has had copies of the containers too
        if _leaves(varied[number], label) != leaves[number]:
            refuse(
                f"this stores into `{label}`, whose gradient is asked for",
                "Return the new value, or keep it in another argument.",
            )
    gradients = {}
    for key, variable in variables.items():
        variable.refuse_other_uses()
        gradients[key] = [next(results) for _ in variable.parts]

    def gradient(leaf: Any, label: str) -> Traced:
        return variables[id(leaf)].holding(gradients[id(leaf)])

    built = tuple(map_tree(gradient, varied[n], labels[n], _enter) for n in numbers)
    return value, built if isinstance(argnums, tuple) else built[0]


def _refuse_run_time_extents(request: GradOp) -> None:
    """Refuse them where a rule needs static ones. Said while tracing, it lets loops be unrolled."""
    assert request.parent is not None
    for op in Activity(request, AliasClasses(request.parent.ops)).varied_ops():
        if isinstance(op, ScanOp) and op.combiner.data != "add":
            what = f"`np.{op.combiner.data}.accumulate`"
            sizes = [extents_of(op.input)[axis] for axis in op.axes.get_values()]
        elif isinstance(op, LibraryOp) and library_rules.needs_static_extents(op):
            what = f"`{op.function.data}`"
            sizes = [n for array in op.arrays for n in array.layout.numbers[:-1]]
        else:
            continue
        for size in sizes:
            if isinstance(size, Size):
                current().refuse_size(NotStatic(size), f"a gradient through {what}")


def _positions(numbers: tuple[int, ...], count: int) -> list[int]:
    for number in numbers:
        if not -count <= number < count:
            refuse_type(
                f"`argnums` counts from 0 and has {number}, but the call has {count} positional "
                f"argument{'s' * (count != 1)}",
                "Pass that argument by position, or change `argnums`.",
            )
    return [number % count for number in numbers]


def _name_of_argument(function: Any, number: int) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    position = number + (type(function) is types.MethodType)
    has_name = code is not None and position < code.co_argcount
    return code.co_varnames[position] if code and has_name else f"args[{number}]"


def _output(value: Any) -> Term:
    value = as_one_number(value, of_arrays=True)
    if type(value) in (int, float):
        return constant(value, np.dtype(float))
    if type(value) is TracedInt:
        return value.term.astype(float)
    if isinstance(value, TracedArray | TracedNumber | np.generic | np.ndarray):
        array = as_array(value)
        if not array.shape and kind_of(array.dtype) == "f":
            return array.term
        if kind_of(array.dtype) != "f" and not array.shape:
            refuse_type(
                f"a gradient needs a real, floating-point result, but this one is {array.dtype}",
                "Return a float, such as `abs(z)` or `z.real`.",
            )
    refuse_type(
        f"a gradient needs a scalar result, but the function returns {describe(value)}",
        "Return one number, such as `result.sum()`, and write any other results into an argument.",
    )


def _enter(value: Any) -> pytree.Node | None:
    """The containers and records of an argument. As in JAX, None is one with no children."""
    kind = value.__class__
    if value is None:
        return Structure(kind, (), lambda _: None), []
    if isinstance(value, Mapping | list | tuple):
        return pytree.flatten(value)
    if isinstance(value, Traced) or is_unique(value) or not keeps_state_in_attributes(kind):
        return None
    hooks = current().hooks
    assert hooks is not None
    names = list(hooks.attribute(value, "__dict__")) if class_member(kind, "__dict__") else []
    names += [name for name in slot_names(kind) if hasattr(value, name)]
    return flatten_record(kind, {name: hooks.attribute(value, name) for name in names})


def _leaves(value: Any, label: str) -> list[tuple[str, int]]:
    found = []
    map_tree(lambda leaf, name: found.append((name, id(leaf))), value, label, _enter)
    return found


# Variables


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
        self._scope, term, builder = current().scope, original.term, current().builder
        parts = term.parts if isinstance(term, ComplexTerm) else (term,)
        self.parts = [Term(builder.value(VariableOp.of(part.value))) for part in parts]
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
        if (extent := int(array.shape[axis])) > 1:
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
        self._storage, self._last, self._aliases = storage, start, set[SSAValue]()

    def count(self) -> None:
        """Add those since the last time to the storage's."""
        while (op := self._last.next_op) is not None:
            self._last = op
            if op.regions:
                self._follow(op)
            for inner in op.walk() if self._aliases else ():
                uses = self._storage.memory.uses
                uses.writes += any(root_of(r) in self._aliases for r in written_by(inner))
                uses.reads += (
                    isinstance(inner, Read) and root_of(inner.operands[0]) in self._aliases
                )

    def _follow(self, flow: Operation) -> None:
        if (buffer := self._storage.memory.buffer_so_far) is None:
            return
        carried = (value for op in flow.walk() if op.regions for value in carried_by(op))
        sources = {
            value: set(map(root_of, incoming(value)))
            for value in carried
            if isinstance(value.type, MemRefType)
        }
        found = {root_of(buffer), *self._aliases}
        while found:
            found = {value for value in sources if sources[value] & found} - self._aliases
            self._aliases |= found
