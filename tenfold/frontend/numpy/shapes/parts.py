"""The real and imaginary parts of an array, which are views of it."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from tenfold.dialect.types import part_dtype
from tenfold.frontend.numpy.operands import as_array, as_operand, holds_traced
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.split_storage import ComplexStorage
from tenfold.frontend.tracer.values import Property, TracedBool, TracedComplex, TracedFloat

REAL, IMAG = 0, 1


def part(number: int, val: Any) -> Any:
    if not holds_traced(val):
        return NotImplemented
    if isinstance(val, TracedComplex):
        return TracedFloat(val.term.parts[number])
    if isinstance(val, TracedBool):
        return operator.pos(val) if number == REAL else 0
    if not isinstance(array := as_operand(val), TracedArray):
        return val if number == REAL else val.__class__(0)
    if isinstance(array.storage, ComplexStorage):
        storage, layout = array.storage.part(array.layout, number)
        view = TracedArray(storage, layout, part_dtype(array.dtype), writeable=array.writeable)
        return TracedArray.of(view.term, is_scalar=True) if array.is_scalar else view
    if number == REAL:
        return array
    zeros: Any = np.zeros_like(array)
    zeros.writeable = False
    return zeros[()] if array.is_scalar else zeros


implements(np.real, Property("real"), even_on_constants=True)(partial(part, REAL))
implements(np.imag, Property("imag"), even_on_constants=True)(partial(part, IMAG))


@implements(np.iscomplex)
def iscomplex(x: Any) -> Any:
    return part(IMAG, as_array(x)) != 0


@implements(np.isreal)
def isreal(x: Any) -> Any:
    return part(IMAG, as_operand(x)) == 0


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    array = as_array(z)
    radians = np.arctan2(part(IMAG, array) if array.dtype.kind == "c" else 0, part(REAL, array))
    return radians * (180 / np.pi) if deg else radians
