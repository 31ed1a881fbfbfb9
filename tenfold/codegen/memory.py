"""Loads and stores of scalars and vectors through strided views."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tenfold.llvm.builder import LValue, Value
from tenfold.llvm.operations import advance, item, smaller, vector_of
from tenfold.llvm.types import I32, Type

# A number of elements, known now or at run time.
Count = int | Value
Counts = tuple[Count, ...]


def times(a: Count, b: Count) -> Count:
    if isinstance(a, int) and a in (0, 1):
        return b if a else 0
    if isinstance(b, int) and b in (0, 1):
        return a if b else 0
    return a * b


def plus(a: Count, b: Count) -> Count:
    return b if is_exactly(a, 0) else a if is_exactly(b, 0) else a + b


def is_exactly(count: Count, number: int) -> bool:
    return isinstance(count, int) and count == number


@dataclass(frozen=True)
class View:
    """A memref: the start of its buffer, and a layout that counts elements."""

    buffer: Value
    element: Type
    offset: Count = 0
    sizes: Sequence[Count] = ()
    strides: Sequence[Count] = ()

    def address(self, indices: Sequence[Value]) -> Value:
        """An element's address. Loop-invariant summands are hoisted, which LLVM may not do."""
        function, pointer = self.buffer.function, self.buffer
        terms: list[tuple[Count, Count]] = [*zip(indices, self.strides, strict=True)]
        terms.sort(key=lambda term: function.depth_of(*term))
        for index, stride in ((self.offset, 1), *terms):
            with function.hoisted(pointer, index, stride):
                pointer = advance(pointer, times(index, stride), self.element.stored)
        return pointer

    def load(self, indices: Sequence[Value]) -> Value:
        return LValue(self.address(indices), self.element.stored).get().to(self.element)

    def gather(self, indices: Sequence[Value]) -> Value:
        """A gather by scalar loads, which beat the instruction on most CPUs and exist on all."""
        offsets = indices[0].like(self.offset)
        for index, stride in zip(indices, self.strides, strict=True):
            offsets += index * stride
        elements = [item(self.buffer, n, self.element.stored).get() for n in offsets.each_lane()]
        return vector_of(elements).to(self.element)

    def store(self, indices: Sequence[Value], value: Value) -> None:
        LValue(self.address(indices), self.element.stored).set(value.to(self.element.stored))


def register_lanes(shape: Sequence[int]) -> list[int]:
    """For each lane of a register, the element of a vector of this shape that it holds.

    LLVM moves a vector between blocks lane by lane unless its length is a power of two, so the
    last elements are repeated up to one. Nothing stores the repeats, and LLVM drops their work.
    """
    count = math.prod(shape)
    spare = (1 << (count - 1).bit_length()) - count
    return [*range(count), *range(count - spare, count)]


def picked(vector: Value, lanes: Sequence[int]) -> Value:
    return vector if list(lanes) == list(range(vector.type.lanes or 0)) else vector.shuffle(lanes)


def lanes_below(count: Value, lanes: int) -> Value:
    """A mask of the first `count` lanes."""
    return count.function.constants(I32, range(lanes)) < smaller(count, lanes).to(I32)


@dataclass(frozen=True)
class VectorAccess(ABC):
    """A load or store of one vector: where each lane lies in memory. Lanes go row by row.

    A device has a fast path for a whole, well-placed vector, and a general path for any other.
    """

    first: Value
    element: Type
    shape: tuple[int, ...]
    strides: Counts
    rows: Value | None
    """How much of the first dimension is inside the array; None if all of it surely is."""

    def read(self, padding: Value) -> Value:
        # Read each element once, and repeat it along the broadcast dimensions.
        kept = [axis for axis, stride in enumerate(self.strides) if not is_exactly(stride, 0)]
        shape = tuple(self.shape[axis] for axis in kept)
        strides = tuple(self.strides[axis] for axis in kept)
        rows = self.rows if 0 in kept else None
        distinct = replace(self, shape=shape, strides=strides, rows=rows)
        order = {point: lane for lane, point in enumerate(distinct._points)}
        sources = [order[tuple(point[axis] for axis in kept)] for point in self._points]
        return distinct._read(padding, [sources[lane] for lane in register_lanes(self.shape)])

    def _read(self, padding: Value, picks: Sequence[int]) -> Value:
        if (is_fast := self._is_fast()) is None:
            return picked(self._read_fast(), picks)
        function, type = self.first.function, self.element.with_lanes(len(picks))
        result = function.stack_slot(type)
        function.branch(
            is_fast,
            lambda: result.set(picked(self._read_fast(), picks)),
            lambda: result.set(picked(self._read_general(padding), picks)),
        )
        return result.get()

    def write(self, register: Value) -> None:
        def vector() -> Value:
            return picked(register, range(len(self._points)))

        if (is_fast := self._is_fast()) is None:
            self._write_fast(vector())
        else:
            self.first.function.branch(
                is_fast,
                lambda: self._write_fast(vector()),
                lambda: self._write_general(vector()),
            )

    @property
    def _points(self) -> list[tuple[int, ...]]:
        return list(itertools.product(*map(range, self.shape)))

    @property
    def _type(self) -> Type:
        return self.element.with_lanes(math.prod(self.shape))

    def _is_dense(self, direction: int) -> bool:
        return all(
            is_exactly(stride, direction * math.prod(self.shape[axis + 1 :]))
            for axis, stride in enumerate(self.strides)
        )

    def _element(self, point: Sequence[Count]) -> LValue:
        offset: Count = 0
        for index, stride in zip(point, self.strides, strict=True):
            offset = plus(offset, times(index, stride))
        return item(self.first, offset, self.element)

    @abstractmethod
    def _is_fast(self) -> Value | None:
        """Whether `_read_fast` and `_write_fast` apply; None if they always do."""

    @abstractmethod
    def _read_fast(self) -> Value: ...

    @abstractmethod
    def _write_fast(self, vector: Value) -> None: ...

    @abstractmethod
    def _read_general(self, padding: Value) -> Value:
        """The general path, which is right for any address and any number of rows."""

    @abstractmethod
    def _write_general(self, vector: Value) -> None: ...
