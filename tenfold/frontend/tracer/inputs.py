"""The program's inputs: arrays and run-time scalars that each call fetches from outside.

The native entry checks their types and layouts, so they need few guards in Python.
"""

import copy
import math
from typing import Any

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.types import INT64, element_type, part_dtype
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.encoded import TIME_SCALARS, Encoded, encoded, raw_dtype, raw_of
from tenfold.frontend.tracer.ir.split_storage import storage_as
from tenfold.frontend.tracer.ir.storage import InputStorage
from tenfold.frontend.tracer.ir.terms import ComplexTerm, Term, assume
from tenfold.frontend.tracer.scalar_kinds import is_python_number, python_number
from tenfold.frontend.tracer.shape_env import MAX_INT, MIN_INT
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import HostScalar, Traced
from tenfold.runtime.addresses import is_writeable
from tenfold.runtime.arrays.memory import Memory, is_contiguous
from tenfold.runtime.arrays.tensor_data import TensorData, as_tensor
from tenfold.runtime.guards import (
    Attribute,
    Call,
    DeviceIs,
    IntBetween,
    Is,
    Matches,
    ScalarIs,
    Source,
    Tuple,
    TypeIs,
)

_SMALL_INTS = (-(2**31), 2**31 - 1)


def array_input(array: np.ndarray, source: Source) -> TracedArray:
    guards, fetched = current().guards, source
    if type(array) is not np.ndarray:
        guards.require(TypeIs(source, type(array)))
        fetched = guards.follow(source, Call(np.asarray, source))
    return _memory_input(np.asarray(array), source, fetched, is_tensor=False)


def encoded_input(array: np.ndarray, source: Source) -> Encoded:
    """The input for records or times. The program gets a view of them as plain numbers."""
    guards, dtype = current().guards, raw_dtype(array.dtype, *array.strides)
    _guard_dtype(array, source)
    fetched = guards.follow(source, Call(raw_of, source, dtype))
    traced = encoded(array_input(raw_of(array, dtype), fetched), array.dtype, type(array))
    traced.source = source
    return traced


def _guard_dtype(value: Any, source: Source) -> None:
    guards, dtype = current().guards, Attribute(source, "dtype")
    guards.require(TypeIs(source, type(value)))
    guards.require(Matches(dtype, copy.deepcopy(value.dtype)))  # fields can be renamed in place
    if value.dtype.names is not None:  # `==` does not tell np.record from np.void
        guards.require(Is(Attribute(dtype, "type"), value.dtype.type))


def tensor_input(tensor: TensorData, source: Source, *, is_foreign: bool) -> TracedArray:
    """The input for a Tensor. If `is_foreign`, `source` gives another library's array."""
    trace = current()
    guards = trace.guards
    trace.place_tensor(tensor.device, f"`{source.label}`")
    trace.placement.gives_tensors |= source.from_argument
    shared = guards.follow(source, Call(as_tensor, source)) if is_foreign else source
    guards.require(DeviceIs(shared, tensor.device))
    array = _memory_input(
        tensor._memory, source, guards.follow(shared, Attribute(shared, "_memory")), is_tensor=True
    )
    if not tensor.shape:
        guards.require(Is(Attribute(shared, "_is_scalar"), tensor._is_scalar))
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
        input.guard_writeable()
    traced.source = source
    return traced


def scalar_input(scalar: Any, source: Source) -> Traced:
    guards = current().guards
    guards.require(ScalarIs(source, type(scalar), scalar))
    if type(scalar) in TIME_SCALARS:
        _guard_dtype(scalar, source)
        count = guards.follow(source, Call(Attribute(source, "view"), INT64))
        traced = encoded(scalar_input(scalar.view(INT64), count), scalar.dtype)
    else:
        term = _int_term(scalar, source) if type(scalar) is int else _scalar_term(scalar, source)
        is_weak = is_python_number(scalar)
        traced = python_number(term) if is_weak else TracedArray.of(term, is_scalar=True)
    traced.host, traced.source = HostScalar(lambda: scalar, lambda: source), source
    return traced


def _int_term(number: int, source: Source) -> Term:
    """An int input. Sums and products of small ints cannot overflow, so large ones trace apart."""
    guards = current().guards
    low, high = _SMALL_INTS if _SMALL_INTS[0] <= number <= _SMALL_INTS[1] else (MIN_INT, MAX_INT)
    guards.require(IntBetween(source, low, high))
    term = _scalar_term(np.int64(number), guards.follow(source, Call(np.int64, source)))
    assume(term, low, high)
    return term


def _scalar_term(scalar: Any, source: Source) -> Term:
    trace, dtype = current(), np.asarray(scalar).dtype
    if dtype.kind != "c":
        return Term(trace.add_input(source, scalar, element_type(dtype)).value)
    trace.guards.require(TypeIs(source, type(scalar)))  # a real number has these parts too
    parts = [(getattr(scalar, n), trace.guards.attribute(source, n)) for n in ("real", "imag")]
    return ComplexTerm(*(_scalar_term(*part) for part in parts))


MIN_NUMBERS_TO_PACK = 65


def packed(sequence: Any) -> TracedArray | None:
    """`np.array` of nested lists of many floats from outside, as one input. None for other lists.

    Storing each would take an op, and compile time grows faster than their number.
    """
    shape: list[int] = []
    level = [sequence]
    while level and all(issubclass(type(item), list | tuple) for item in level):
        if len(lengths := set(map(len, level))) > 1:
            return None
        shape += lengths
        level = [inner for item in level for inner in item]
    if len(level) < MIN_NUMBERS_TO_PACK or not all(
        type(n) in (int, float) or _is_input(n) for n in level
    ):
        return None
    values = [n.host.value() if _is_input(n) else n for n in level]
    if (sample := np.array(values)).dtype != np.float64:
        return None
    items = Tuple(*(n.host.source() if _is_input(n) else n for n in level))
    flat = Call(np.fromiter, items, sample.dtype, len(level))
    source = current().guards.evaluate(Call(Attribute(flat, "reshape"), *shape), "numbers")
    return TracedArray.of(array_input(sample.reshape(shape), source).term)


def _is_input(number: Any) -> bool:
    """Whether this is a number from outside, on which no gradient depends."""
    if not isinstance(number, Traced) or number.source is None:
        return False
    return number.host is not None and not number.host.is_variable
