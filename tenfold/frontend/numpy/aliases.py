"""Views that a layout cannot describe. Each has a storage that passes reads and writes on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from tenfold.dialect.layout import Layout
from tenfold.dialect.types import BOOL, is_supported
from tenfold.frontend.numpy.index_arrays import in_bounds
from tenfold.frontend.numpy.keys import Key
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.views import view_by
from tenfold.frontend.pieces import storage_as
from tenfold.frontend.storage import Storage
from tenfold.frontend.structure import iota
from tenfold.frontend.terms import Term
from tenfold.frontend.trace import refuse
from tenfold.frontend.traced import Method, TracedArray


class _Rows(Storage):
    """Part of `base`, at run-time indices into its first axes. Layouts are those at index 0."""

    def __init__(self, base: TracedArray, indices: list[Term]) -> None:
        super().__init__(base.dtype, base.layout)
        self._base, self._indices = base, indices

    def _all_rows(self, layout: Layout) -> TracedArray:
        count, base = len(self._indices), self._base.layout
        shape, strides = base.shape[:count] + layout.shape, base.strides[:count] + layout.strides
        return self._base.with_layout(Layout(shape, strides, layout.offset))

    def gather(self, layout: Layout, indices: Sequence[Term]) -> Term:
        return self._all_rows(layout).gather([*self._indices, *indices])

    def scatter(
        self, layout: Layout, indices: Sequence[Term], value: Term, combiner: str | None = None
    ) -> None:
        self._all_rows(layout).scatter([*self._indices, *indices], value, combiner)

    def read(self, layout: Layout) -> Term:
        return self.gather(layout, _every_index(layout))

    def write(self, layout: Layout, value: Term) -> None:
        self.scatter(layout, _every_index(layout), value)

    def reference(self, layout: Layout) -> SSAValue:
        """A result's place in memory is fixed while compiling, so this is returned as a copy."""
        copy = TracedArray.of(self.read(layout))
        return copy.storage.reference(copy.layout)


def _every_index(layout: Layout) -> list[Term]:
    return [iota(layout.shape, axis) for axis in range(len(layout.shape))]


def view_at_run_time(key: Key) -> TracedArray:
    """`x[np.argmax(y)]`, which can be written through like any view."""
    axes, view = list(key.indices), key.view
    indices = [in_bounds(key.indices[n], view.shape[n], key.source_axes[n]) for n in axes]
    base = view_by(np.moveaxis, view, axes, range(len(axes)))
    first = base.layout.keeping(range(len(axes), base.ndim))
    memory = view.storage.memory
    if view.itemsize != memory.dtype.itemsize * (2 if view.dtype.kind == "c" else 1):
        refuse(
            "a run-time index cannot take a view of an array whose strides split its items",
            "Index a copy of it.",
        )
    rows = _Rows(TracedArray(memory, base.layout, memory.dtype), indices)
    storage = storage_as(view.dtype, rows)
    return TracedArray(storage, first, view.dtype, writeable=view.writeable)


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
        copy = TracedArray.of(self.read(layout))  # values combine only in their own dtype
        copy.scatter(indices, value, combiner)
        self.write(layout, copy.term)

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
    are_plain = array.storage.dtype == array.dtype and wanted.isnative and wanted.kind != "c"
    if wanted.itemsize != array.itemsize or not are_plain or not is_supported(wanted):
        return NotImplemented
    if array.is_scalar:
        return TracedArray.of(_same_bits(array.term, wanted), is_scalar=True)
    storage = _Reinterpreted(array, wanted)
    return TracedArray(storage, array.layout, wanted, writeable=array.writeable)
