"""The elements that a key with index arrays names: checked first, then gathered or scattered."""

from __future__ import annotations

import math

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import is_static
from tenfold.dialect.types import INT64
from tenfold.frontend.numpy.indexing.keys import Key
from tenfold.frontend.numpy.operands import as_array, result_layout, supported
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.bounds import is_at_most
from tenfold.frontend.tracer.ir.structure import iota
from tenfold.frontend.tracer.ir.terms import (
    Term,
    check,
    common_shape,
    constant,
    select,
    step_to,
    term_of,
)


class Places:
    def __init__(self, key: Key) -> None:
        self._key, view = key, key.view
        shapes = [index.shape for index in key.indices.values()]
        try:
            self._block = common_shape(*shapes)
        except ValueError:
            raise IndexError(
                "shape mismatch: indexing arrays could not be broadcast together with shapes "
                + " ".join(map(str, shapes))
            ) from None
        for shape in shapes:
            for have, want in zip(shape[::-1], self._block[::-1], strict=False):
                step_to(have, want, IndexError)
        # For each axis of the view that is only sliced, its axis in the result.
        sliced = [axis for axis in range(view.ndim) if axis not in key.indices]
        self._sliced = {
            axis: n if n < key.position else n + len(self._block) for n, axis in enumerate(sliced)
        }
        extents = [view.shape[axis] for axis in sliced]
        self.shape = (*extents[: key.position], *self._block, *extents[key.position :])

    @property
    def layout(self) -> Layout:
        """NumPy puts the axes of the index arrays outermost in memory, wherever they are."""
        view, start = self._key.view, self._key.position
        block = tuple(range(len(self._block)))
        if math.prod(view.shape[axis] for axis in self._sliced) == 1:
            block = result_layout(list(self._key.indices.values()), self._block).order
        inner = [self._sliced[axis] for axis in view.layout.order if axis in self._sliced]
        return Layout.dense(self.shape, [*(start + axis for axis in block), *inner])

    def read(self) -> TracedArray:
        view = self._key.view
        if (indices := self._checked_indices()) is None:
            return TracedArray.empty(supported(view.dtype), self.layout)
        return TracedArray.of(view.gather(indices), self.layout, is_scalar=not self.shape)

    def write(self, value: Term, combiner: str | None = None) -> None:
        if (indices := self._checked_indices()) is not None:
            self._key.view.scatter(indices, value, combiner)

    def _checked_indices(self) -> list[Term] | None:
        """A term for each axis of the view, or None if there are no elements."""
        key = self._key
        if 0 in self._block:
            return None
        inner = len(self.shape) - key.position - len(self._block)
        terms = {
            axis: in_bounds(index, key.view.shape[axis], key.source_axes[axis], inner)
            for axis, index in key.indices.items()
        }
        if 0 in self.shape or 0 in key.view.shape:
            return None
        terms |= {axis: iota(self.shape, placed) for axis, placed in self._sliced.items()}
        return [terms[axis].broadcast(self.shape) for axis in sorted(terms)]


def in_bounds(index: TracedArray, size: int, axis: int, new_axes: int = 0) -> Term:
    """The index as int64 from 0 to `size`, with new axes after its own; or an IndexError."""
    message = f"index {{}} is out of bounds for axis {axis} with size {{}}"
    if not is_at_most(1, size):  # a gather moves each index into range, so there must be a range
        none = f"every index is out of bounds for axis {axis} with size 0"
        if size == 0 and is_static(index.shape):
            raise IndexError(none)
        check((term_of(size) > 0) | (term_of(index.size) == 0), IndexError, none)
    if index.ndim and new_axes:
        index = index[(..., *[None] * new_axes)]
    if index.is_constant and is_static([size]):
        numbers = index.constant_view().astype(INT64)
        if (outside := numbers[(numbers < -size) | (numbers >= size)]).size:
            raise IndexError(message.format(outside[0], size))
        return _constant_index(np.where(numbers < 0, numbers + size, numbers))

    term, extent = index.term.astype(INT64), constant(size, INT64)
    wrapped = term
    if index.dtype.kind == "i" or index.itemsize == 8:
        wrapped = select(term < 0, term + extent, term)
    check((wrapped >= 0) & (wrapped < extent), IndexError, message, term, extent)
    return wrapped


def _constant_index(numbers: np.ndarray) -> Term:
    """`np.arange(n)` needs no table, and becomes a plain stride."""
    is_one_axis = numbers.size in numbers.shape
    if is_one_axis and np.array_equal(numbers.ravel(), np.arange(numbers.size)):
        return iota(numbers.shape, numbers.shape.index(numbers.size))
    return as_array(numbers).term
