"""Elements that the IR cannot address whole, and so reads and writes as several pieces.

A complex number is its two parts. A real input whose bytes are swapped, or whose strides are not
multiples of its item size, is a row of unsigned integers. A complex input can be both at once.
A field of a record is such a row too, unless all fields have one dtype.
"""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np
from xdsl.ir import SSAValue

from tenfold.dialect.layout import Layout
from tenfold.dialect.types import BOOL, part_dtype
from tenfold.frontend.tracer.ir.storage import InputStorage, Storage
from tenfold.frontend.tracer.ir.terms import ComplexTerm, Term, apply
from tenfold.frontend.tracer.trace import Input, refuse


def storage_as(dtype: np.dtype, memory: Storage, raw: "type[RawStorage] | None" = None) -> Storage:
    """A storage that finds elements of `dtype` in this memory."""
    if dtype.kind == "c":
        part = part_dtype(dtype)
        return ComplexStorage(dtype, storage_as(part, memory, raw), part)
    return memory if dtype == memory.dtype else (raw or RawStorage)(dtype, memory, memory.dtype)


class PiecedStorage(Storage):
    """A storage in which each `element` is a row of `piece`s from another one.

    Its `dtype` is still that of the buffer, in whose items layouts count.
    """

    def __init__(self, element: np.dtype, pieces: Storage, piece: np.dtype) -> None:
        super().__init__(pieces.dtype, pieces.layout)
        self._element, self._pieces = element, pieces
        self._count = element.itemsize // piece.itemsize
        self._step = piece.itemsize // pieces.dtype.itemsize

    def _join(self, pieces: list[Term]) -> Term:
        raise NotImplementedError

    def _split(self, value: Term) -> Sequence[Term]:
        raise NotImplementedError

    @property
    def is_constant(self) -> bool:
        return self.memory.is_constant

    @property
    def memory(self) -> Storage:
        return self._pieces.memory

    @property
    def input(self) -> Input:
        assert isinstance(self.memory, InputStorage)
        return self.memory.input

    def _layouts(self, layout: Layout) -> list[Layout]:
        offsets = (layout.offset + number * self._step for number in range(self._count))
        return [Layout(layout.shape, layout.strides, offset) for offset in offsets]

    def _rows(self, layout: Layout) -> Layout:
        """All the pieces, along a last axis."""
        return Layout((*layout.shape, self._count), (*layout.strides, self._step), layout.offset)

    def read(self, layout: Layout) -> Term:
        return self._join([self._pieces.read(place) for place in self._layouts(layout)])

    def gather(self, layout: Layout, indices: Sequence[Term]) -> Term:
        return self._join([self._pieces.gather(place, indices) for place in self._layouts(layout)])

    def write(self, layout: Layout, value: Term) -> None:
        if self._rows(layout).same_elements(self.layout):
            self.memory.discard()
        for place, piece in zip(self._layouts(layout), self._split(value), strict=True):
            self._pieces.write(place, piece)

    def scatter(
        self, layout: Layout, indices: Sequence[Term], value: Term, combiner: str | None = None
    ) -> None:
        for place, piece in zip(self._layouts(layout), self._split(value), strict=True):
            self._pieces.scatter(place, indices, piece, combiner)

    def reference(self, layout: Layout) -> SSAValue:
        """A view of the memory, in which the units of a wider element take up a last axis."""
        if (units := self._element.itemsize // self.dtype.itemsize) > 1:
            layout = Layout((*layout.shape, units), (*layout.strides, 1), layout.offset)
        return self.memory.reference(layout)


class ComplexStorage(PiecedStorage):
    """Complex numbers, each as its real and its imaginary part."""

    def _join(self, pieces: list[Term]) -> Term:
        return ComplexTerm(*pieces)

    def _split(self, value: Term) -> Sequence[Term]:
        assert isinstance(value, ComplexTerm)
        return value.parts

    def part(self, layout: Layout, number: int) -> tuple[Storage, Layout]:
        """Where the real (0) or the imaginary (1) parts of a view are."""
        return self._pieces, self._layouts(layout)[number]

    def scatter(
        self, layout: Layout, indices: Sequence[Term], value: Term, combiner: str | None = None
    ) -> None:
        if combiner not in (None, "add"):
            refuse(
                f"`numpy.{combiner}.at` is not supported on complex numbers",
                "If no index repeats, write `a[i] = f(a[i], b)`.",
            )
        super().scatter(layout, indices, value, combiner)


class RawStorage(PiecedStorage):
    """Byte-swapped or misaligned numbers, each as a row of unsigned integers."""

    _may_hold_variables = False

    def _swapped(self, bits: Term) -> Term:
        return bits if self._element.isnative else apply("byteswap", bits)

    def _shifts(self) -> range:
        """How many bits up each piece lies in the whole."""
        return range(0, 8 * self._element.itemsize, 8 * self.dtype.itemsize)

    def _join(self, pieces: list[Term]) -> Term:
        if self._may_hold_variables and self.trace.open_gradients:
            refuse(
                "a gradient cannot follow values through a byte-swapped or misaligned array",
                "Write them to an ordinary array.",
            )
        bits = pieces[0].astype(f"u{self._element.itemsize}")
        for piece, shift in zip(pieces[1:], self._shifts()[1:], strict=True):
            bits |= piece.astype(bits.dtype) << shift
        return self._swapped(bits).bitcast(self._element.newbyteorder("="))

    def _split(self, value: Term) -> Sequence[Term]:
        self._may_hold_variables |= bool(self.trace.open_gradients)
        bits = self._swapped(value.bitcast(f"u{value.dtype.itemsize}"))
        return [(bits >> shift if shift else bits).astype(self.dtype) for shift in self._shifts()]

    def scatter(
        self, layout: Layout, indices: Sequence[Term], value: Term, combiner: str | None = None
    ) -> None:
        if combiner is None:
            return super().scatter(layout, indices, value)
        whole = Layout.dense(layout.shape)  # pieces do not add up; work on a native copy
        copy = Storage(value.dtype, whole, self.read(layout))
        copy.scatter(whole, indices, value, combiner)
        self.write(layout, copy.read(whole))


def refuse_gradient_through_words() -> NoReturn:
    refuse(
        "a gradient cannot follow values through records whose fields differ in dtype",
        "Write them to an ordinary array.",
    )


class FieldStorage(RawStorage):
    """A field of records. Other storages share its memory, and do not see what it writes."""

    def _join(self, pieces: list[Term]) -> Term:
        return pieces[0] != 0 if self._element == BOOL else super()._join(pieces)

    def _split(self, value: Term) -> Sequence[Term]:
        if self.trace.open_gradients and value.kind == "f" and value.constant is None:
            refuse_gradient_through_words()
        pieces = [value.astype(self.dtype)] if value.dtype == BOOL else super()._split(value)
        self._may_hold_variables = False
        return pieces
