"""Arrays and run-time scalars from outside become arguments of the program.

The native entry checks their types and layouts, so they need no guards in Python.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.types import element_type, part_dtype
from tenfold.frontend.guards import Path
from tenfold.frontend.pieces import storage_as
from tenfold.frontend.storage import InputStorage
from tenfold.frontend.terms import ComplexTerm, Term
from tenfold.frontend.trace import current
from tenfold.frontend.traced import Known, Traced, TracedArray, TracedFloat
from tenfold.frontend.weak_complex import TracedComplex


def array_input(array: np.ndarray, path: Path) -> TracedArray:
    trace = current()
    fetched = path
    if type(array) is not np.ndarray:
        trace.guards.require_type(path.variable, array)
        fetched = trace.guards.follow(path, f"{trace.guards.constant(np.asarray)}({{}})")
        array = np.asarray(array)

    # The stride of an axis with one element is never used, whatever it is.
    strides = [s if n > 1 else 0 for n, s in zip(array.shape, array.strides, strict=True)]
    unit = part_dtype(array.dtype)
    if not unit.isnative or any(stride % unit.itemsize for stride in strides):
        unit = np.dtype(f"u{math.gcd(unit.itemsize, *array.strides)}")
    pieces = array.itemsize // unit.itemsize
    layout = Layout.spanning(array.shape, [stride // unit.itemsize for stride in array.strides])
    if array.flags.c_contiguous:
        layout = Layout(array.shape, Layout.dense((*array.shape, pieces)).strides[:-1])
    whole = layout
    if pieces > 1:
        whole = Layout((*layout.shape, pieces), (*layout.strides, 1), layout.offset)

    input = trace.add_input(fetched, array, whole.memref(unit))
    storage = storage_as(array.dtype, InputStorage(unit, whole, input))
    traced = TracedArray(storage, layout, array.dtype, writeable=array.flags.writeable)
    if not traced.writeable:  # the trace may depend on the error from a write that it caught
        trace.guards.require(f"not {fetched.variable}.flags.writeable")
    traced.path = path
    return traced


def scalar_input(scalar: Any, path: Path) -> Traced:
    term = _scalar_term(scalar, path)
    weak = {float: TracedFloat, complex: TracedComplex}.get(type(scalar))
    traced = weak(term) if weak else TracedArray.of(term, is_scalar=True)
    traced.known, traced.path = Known(lambda: scalar, lambda: path.variable), path
    return traced


def _scalar_term(scalar: Any, path: Path) -> Term:
    trace, dtype = current(), np.asarray(scalar).dtype
    if dtype.kind != "c":
        return Term(trace.add_input(path, scalar, element_type(dtype)).value)
    trace.guards.require_type(path.variable, scalar)  # a real number has these parts too
    parts = [(getattr(scalar, n), trace.guards.attribute(path, n)) for n in ("real", "imag")]
    return ComplexTerm(*(_scalar_term(*part) for part in parts))
