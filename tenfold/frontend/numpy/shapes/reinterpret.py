"""Views of an array's memory in another dtype: `ndarray.view`, `.real` and `.imag`."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from tenfold.dialect.layout import Layout
from tenfold.dialect.types import BOOL, INT64, is_supported, part_dtype
from tenfold.frontend.numpy.operands import as_array, as_operand, holds_traced
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.encoded import encoded, is_time
from tenfold.frontend.tracer.ir.split_storage import ComplexStorage
from tenfold.frontend.tracer.ir.storage import Storage
from tenfold.frontend.tracer.ir.terms import Term
from tenfold.frontend.tracer.values import Method, Property, TracedBool, TracedComplex, TracedFloat


class _Reinterpreted(Storage):
    """The bits of `base`, as another dtype of the same size."""

    def __init__(self, base: TracedArray, dtype: np.dtype) -> None:
        super().__init__(dtype, base.layout)
        self._base = base

    def read(self, layout: Layout) -> Term:
        return _same_bits(self._base.with_layout(layout).term, self.dtype)

    def write(self, layout: Layout, value: Term) -> None:
        self._base.with_layout(layout).assign(_same_bits(value, self._base.dtype))

    def gather(self, layout: Layout, indices: Sequence[Term]) -> Term:
        return _same_bits(self._base.with_layout(layout).gather(indices), self.dtype)

    def scatter(
        self, layout: Layout, indices: Sequence[Term], value: Term, combiner: str | None = None
    ) -> None:
        if combiner is not None:  # values combine only in their own dtype
            copy = TracedArray.of(self.read(layout))
            copy.scatter(indices, value, combiner)
            value = copy.gather(indices)
        self._base.with_layout(layout).scatter(indices, _same_bits(value, self._base.dtype))

    def reference(self, layout: Layout) -> SSAValue:
        return self._base.storage.reference(layout)


def _same_bits(term: Term, dtype: np.dtype) -> Term:
    return term.astype(dtype) if BOOL in (term.dtype, dtype) else term.bitcast(dtype)


@implements(Method("view"), even_on_constants=True)
def view(array: TracedArray, dtype: Any = None, type: Any = np.ndarray) -> Any:
    wanted = array.dtype if dtype is None or dtype is np.ndarray else np.dtype(dtype)
    if type is not np.ndarray:
        return NotImplemented
    if wanted == array.dtype:
        return array if array.is_scalar else array[...]
    if is_time(wanted) and array.dtype == INT64:
        return encoded(array if array.is_scalar else array[...], wanted)
    are_plain = array.storage.dtype == array.dtype and wanted.isnative and wanted.kind != "c"
    if wanted.itemsize != array.itemsize or not are_plain or not is_supported(wanted):
        return NotImplemented
    if array.is_scalar:
        return TracedArray.of(_same_bits(array.term, wanted), is_scalar=True)
    storage = _Reinterpreted(array, wanted)
    return TracedArray(storage, array.layout, wanted, writeable=array.writeable)


# The real and imaginary parts of an array, which are views of it.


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
