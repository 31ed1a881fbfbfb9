"""Arrays and run-time scalars from outside become arguments of the program.

The native entry checks their types and layouts, so they need no guards in Python.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.types import element_type
from tenfold.frontend.guards import Path
from tenfold.frontend.storage import InputStorage, RawInputStorage
from tenfold.frontend.terms import Term
from tenfold.frontend.trace import current
from tenfold.frontend.traced import Known, Traced, TracedArray, TracedFloat


def array_input(array: np.ndarray, path: Path) -> TracedArray:
    trace = current()
    fetched = path
    if type(array) is not np.ndarray:
        trace.guards.require_type(path.variable, array)
        fetched = trace.guards.follow(path, f"{trace.guards.constant(np.asarray)}({{}})")
        array = np.asarray(array)

    # The stride of an axis with one element is never used, whatever it is.
    strides = [s if n > 1 else 0 for n, s in zip(array.shape, array.strides, strict=True)]
    is_raw = not array.dtype.isnative or any(stride % array.itemsize for stride in strides)
    unit = RawInputStorage.piece_dtype(array) if is_raw else array.dtype
    layout = Layout.spanning(array.shape, [stride // unit.itemsize for stride in array.strides])
    if array.flags.c_contiguous and not is_raw:
        layout = Layout.dense(array.shape)
    whole = layout
    if (pieces := array.itemsize // unit.itemsize) > 1:
        whole = Layout((*layout.shape, pieces), (*layout.strides, 1), layout.offset)

    input = trace.add_input(fetched, array, whole.memref(unit))
    storage = (RawInputStorage if is_raw else InputStorage)(unit, whole, input)
    traced = TracedArray(storage, layout, array.dtype, writeable=array.flags.writeable)
    if not traced.writeable:  # the trace may depend on the error from a write that it caught
        trace.guards.require(f"not {fetched.variable}.flags.writeable")
    traced.path = path
    return traced


def scalar_input(scalar: Any, path: Path) -> Traced:
    input = current().add_input(path, scalar, element_type(np.asarray(scalar).dtype))
    term = Term(input.value)
    traced = TracedFloat(term) if type(scalar) is float else TracedArray.of(term, is_scalar=True)
    traced.known, traced.path = Known(lambda: scalar, lambda: path.variable), path
    return traced
