"""The memory behind traced arrays. An array and its views share one `Storage`.

A storage stays out of memory for as long as it can. A constant is a NumPy buffer until the IR
needs it, and a computed array is a pure value; either becomes a reference when it is written.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from tenfold.dialect.indexed import GatherOp, ScatterOp
from tenfold.dialect.layout import Layout
from tenfold.dialect.references import AllocOp, DataOp, ReadOp, ViewOp, WriteOp, layout_of
from tenfold.frontend.structure import viewed
from tenfold.frontend.terms import Term, apply, constant
from tenfold.frontend.trace import Input, current, refuse


class Storage:
    """Computed values, in a buffer of `dtype` whose own layout is `layout`."""

    def __init__(self, dtype: np.dtype, layout: Layout, value: Term | None = None) -> None:
        self.dtype, self.layout, self._value = dtype, layout, value
        self._reference: SSAValue | None = None
        self.trace = current()

    @property
    def is_constant(self) -> bool:
        return False

    def read(self, layout: Layout) -> Term:
        if self._value is not None:
            if layout.same_elements(self.layout):
                return self._value
            if (term := viewed(self._value, self.layout, layout)) is not None:
                return term
        return _read(self.reference(layout))

    def gather(self, layout: Layout, indices: Sequence[Term]) -> Term:
        """The elements of a view at int64 indices: one for each axis, all of one shape."""
        op = GatherOp.of(self._source(layout), [index.value for index in indices])
        return Term(self.trace.cursor.value(op))

    def scatter(
        self, layout: Layout, indices: Sequence[Term], value: Term, combiner: str | None = None
    ) -> None:
        """Store, or combine, a value of the indices' shape, element by element in C order."""
        reference = self.reference(layout)
        self._value = None
        tensor = value.broadcast(indices[0].shape).value
        _store(ScatterOp.of(tensor, reference, [index.value for index in indices], combiner))

    def _source(self, layout: Layout) -> SSAValue:
        """A reference to read from."""
        return self.reference(layout)

    def write(self, layout: Layout, value: Term) -> None:
        if layout.same_elements(self.layout):
            self._discard()
        reference = self.reference(layout)
        self._value = None
        _write(value.broadcast(layout.shape), reference)

    def _discard(self) -> None:
        """Forget contents that are about to be overwritten."""
        self._value = None

    def reference(self, layout: Layout) -> SSAValue:
        """Put the storage in memory if it is not there yet, and give a view of it."""
        if self._reference is None:
            self._reference = self.trace.cursor.value(AllocOp.of(self.dtype, self.layout))
            if (contents := self._contents()) is not None:
                _write(contents.broadcast(self.layout.shape), self._reference)
        return _view(self._reference, layout)

    def _contents(self) -> Term | None:
        return self._value


class ConstantStorage(Storage):
    """Values that are known while tracing, until a traced value is written among them."""

    def __init__(
        self, dtype: np.dtype, layout: Layout, data: np.ndarray | None = None, fill: Any = None
    ) -> None:
        """Either the flat `data`, or one number to `fill` with; with neither, it is empty."""
        super().__init__(dtype, layout)
        self._data, self._fill = data, fill
        self._emitted: DataOp | None = None

    @property
    def is_constant(self) -> bool:
        return self._reference is None

    @property
    def data(self) -> np.ndarray:
        """The buffer, for NumPy to read and write."""
        if self._data is None:
            self._data = np.full(self.layout.size, self._fill or 0, self.dtype)
            if self._fill is not None:
                self._data[...] = self._fill  # keeps the sign of a zero
        return self._data

    def read(self, layout: Layout) -> Term:
        return self._read_constant(layout) if self.is_constant else super().read(layout)

    def _discard(self) -> None:
        self._data = self._fill = None

    def _contents(self) -> Term | None:
        is_empty = self._data is None and self._fill is None
        return None if is_empty else self._read_constant(self.layout)

    def _read_constant(self, layout: Layout) -> Term:
        if self._data is None or layout.size <= 1:
            lone = self._data is not None and layout.size == 1
            number = self.data[layout.offset] if lone else self._fill
            term = constant(self.dtype.type(0) if number is None else number, self.dtype)
            return term.broadcast(layout.shape) if layout.shape else term
        return _read(self._source(layout))

    def _source(self, layout: Layout) -> SSAValue:
        if not self.is_constant:
            return self.reference(layout)
        # NumPy may have written to the buffer since it was last put in the IR.
        if self._emitted is None or self._emitted.content.data != self.data.tobytes():
            self._emitted = self.trace.cursor.insert(DataOp.of(self.data, self.layout))
        return _view(self._emitted.result, layout)


class InputStorage(Storage):
    """The memory of an array from outside the function."""

    def __init__(self, dtype: np.dtype, layout: Layout, input: Input) -> None:
        super().__init__(dtype, layout)
        self.input, self._reference = input, input.value

    def write(self, layout: Layout, value: Term) -> None:
        self.input.is_written = True
        super().write(layout, value)

    def scatter(
        self, layout: Layout, indices: Sequence[Term], value: Term, combiner: str | None = None
    ) -> None:
        self.input.is_written = True
        super().scatter(layout, indices, value, combiner)


class RawInputStorage(InputStorage):
    """An input that machine code cannot address as it is: it is read as unsigned pieces.

    Its bytes are swapped, or its strides are not multiples of its item size. Layouts count pieces.
    """

    @staticmethod
    def piece_dtype(array: np.ndarray) -> np.dtype:
        return np.dtype(f"u{math.gcd(array.itemsize, *array.strides)}")

    def _pieces(self, layout: Layout) -> list[tuple[Layout, int]]:
        """Each piece's layout, and how many bits up it lies in the whole."""
        count = self.input.sample.itemsize // self.dtype.itemsize
        return [
            (Layout(layout.shape, layout.strides, layout.offset + n), 8 * self.dtype.itemsize * n)
            for n in range(count)
        ]

    def _swapped(self, bits: Term) -> Term:
        return bits if self.input.sample.dtype.isnative else apply("byteswap", bits)

    def _assemble(self, layout: Layout, read: Callable[[Layout], Term]) -> Term:
        dtype = self.input.sample.dtype
        (first, _), *others = self._pieces(layout)
        bits = read(first).astype(f"u{dtype.itemsize}")
        for piece, shift in others:
            bits |= read(piece).astype(bits.dtype) << shift
        return self._swapped(bits).bitcast(dtype.newbyteorder("="))

    def _take_apart(self, layout: Layout, value: Term) -> Iterator[tuple[Layout, Term]]:
        bits = self._swapped(value.bitcast(f"u{value.dtype.itemsize}"))
        for piece, shift in self._pieces(layout):
            yield piece, (bits >> shift if shift else bits).astype(self.dtype)

    def read(self, layout: Layout) -> Term:
        return self._assemble(layout, super().read)

    def gather(self, layout: Layout, indices: Sequence[Term]) -> Term:
        return self._assemble(layout, partial(super().gather, indices=indices))

    def write(self, layout: Layout, value: Term) -> None:
        for piece, bits in self._take_apart(layout, value):
            super().write(piece, bits)

    def scatter(
        self, layout: Layout, indices: Sequence[Term], value: Term, combiner: str | None = None
    ) -> None:
        if combiner is not None:  # pieces do not add up; work on a native copy
            whole = Layout.dense(layout.shape)
            copy = Storage(value.dtype, whole, self.read(layout))
            copy.scatter(whole, indices, value, combiner)
            return self.write(layout, copy.read(whole))
        for piece, bits in self._take_apart(layout, value):
            super().scatter(piece, indices, bits)


def _view(root: SSAValue, layout: Layout) -> SSAValue:
    trace = current()
    if (root, layout) not in trace.views:
        trace.views[root, layout] = trace.cursor.folded(ViewOp.of(root, layout))
    return trace.views[root, layout]


def _read(reference: SSAValue) -> Term:
    trace = current()
    if reference not in trace.reads:
        trace.reads[reference] = trace.cursor.value(ReadOp.of(reference))
    return Term(trace.reads[reference])


def _write(value: Term, reference: SSAValue) -> None:
    _store(WriteOp.of(value.value, reference))


def _store(op: WriteOp | ScatterOp) -> None:
    trace = current()
    if layout_of(op.reference).may_repeat_elements():
        refuse(
            "this writes to an array whose elements share memory with each other",
            "Write to a copy of it.",
        )
    trace.cursor.insert(op)
    trace.reads.clear()
