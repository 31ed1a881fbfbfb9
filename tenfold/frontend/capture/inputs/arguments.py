"""Arrays and run-time scalars from outside become arguments of the program.

The native entry checks their types and layouts, so they need no guards in Python.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tenfold.api.tensor.tensor import Tensor, as_tensor
from tenfold.dialect.layout import Layout
from tenfold.dialect.types import element_type, part_dtype
from tenfold.frontend.numpy.scalars.integers import between
from tenfold.frontend.tracer.scalar_kinds import MAX_INT, MIN_INT, is_python_number, python_number
from tenfold.frontend.tracer.split_storage import storage_as
from tenfold.frontend.tracer.storage import InputStorage
from tenfold.frontend.tracer.terms import ComplexTerm, Term
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import HostScalar, Traced, TracedArray
from tenfold.runtime.arrays.memory import Memory, is_contiguous, is_writeable
from tenfold.runtime.guards import Source

_SMALL_INTS = (-(2**31), 2**31 - 1)


def array_input(array: np.ndarray, source: Source) -> TracedArray:
    guards, fetched = current().guards, source
    if type(array) is not np.ndarray:
        guards.require_type(source.variable, array)
        fetched = guards.follow(source, f"{guards.constant(np.asarray)}({{}})")
    return _memory_input(np.asarray(array), source, fetched, is_tensor=False)


def tensor_input(tensor: Tensor, source: Source, *, is_foreign: bool) -> TracedArray:
    """If `is_foreign`, the value at `source` is another library's array, which `tensor` shares."""
    trace = current()
    guards = trace.guards
    trace.place_tensor(tensor.device, f"`{source.label}`")
    trace.placement.gives_tensors |= source.from_argument
    shared = guards.follow(source, f"{guards.constant(as_tensor)}({{}})") if is_foreign else source
    guards.require(f"{shared.variable}._device == {guards.constant(tensor.device)}")
    array = _memory_input(
        tensor._memory, source, guards.follow(shared, "{}._memory"), is_tensor=True
    )
    if not tensor.shape:
        guards.require(f"{shared.variable}._is_scalar is {tensor._is_scalar}")
    if tensor._is_scalar:
        array = TracedArray(array.storage, array.layout, array.dtype, is_scalar=True)
        array.source = source
    return array


def _memory_input(
    array: Memory, source: Source, fetched: Source, *, is_tensor: bool
) -> TracedArray:
    trace = current()
    # The stride of an axis with one element is never used, whatever it is.
    strides = [s if n > 1 else 0 for n, s in zip(array.shape, array.strides, strict=True)]
    unit = part_dtype(array.dtype)
    if not unit.isnative or any(stride % unit.itemsize for stride in strides):
        unit = np.dtype(f"u{math.gcd(unit.itemsize, *array.strides)}")
    pieces = array.dtype.itemsize // unit.itemsize
    layout = Layout.spanning(array.shape, [stride // unit.itemsize for stride in array.strides])
    if is_contiguous(array):
        layout = Layout(array.shape, Layout.dense((*array.shape, pieces)).strides[:-1])
    whole = layout
    if pieces > 1:
        whole = Layout((*layout.shape, pieces), (*layout.strides, 1), layout.offset)

    input = trace.add_input(fetched, array, whole.memref(unit))
    input.is_tensor = is_tensor
    storage = storage_as(array.dtype, InputStorage(unit, whole, input))
    traced = TracedArray(storage, layout, array.dtype, writeable=is_writeable(array))
    if not traced.writeable:  # the trace may depend on the error from a write that it caught
        trace.guards.require(f"not {input.writeable_flag}")
    traced.source = source
    return traced


def scalar_input(scalar: Any, source: Source) -> Traced:
    term = _int_term(scalar, source) if type(scalar) is int else _scalar_term(scalar, source)
    is_weak = is_python_number(scalar)
    traced = python_number(term) if is_weak else TracedArray.of(term, is_scalar=True)
    traced.host, traced.source = HostScalar(lambda: scalar, lambda: source.variable), source
    return traced


def _int_term(number: int, source: Source) -> Term:
    """Sums and products of small ints cannot overflow, so a large one gets a trace of its own."""
    guards, name = current().guards, source.variable
    low, high = _SMALL_INTS if _SMALL_INTS[0] <= number <= _SMALL_INTS[1] else (MIN_INT, MAX_INT)
    guards.require(f"type({name}) is int and {low} <= {name} <= {high}")
    passed = guards.follow(source, f"{guards.constant(np.int64)}({{}})")
    return between(_scalar_term(np.int64(number), passed), low, high)


def _scalar_term(scalar: Any, source: Source) -> Term:
    trace, dtype = current(), np.asarray(scalar).dtype
    if dtype.kind != "c":
        return Term(trace.add_input(source, scalar, element_type(dtype)).value)
    trace.guards.require_type(source.variable, scalar)  # a real number has these parts too
    parts = [(getattr(scalar, n), trace.guards.attribute(source, n)) for n in ("real", "imag")]
    return ComplexTerm(*(_scalar_term(*part) for part in parts))
