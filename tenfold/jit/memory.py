"""Loads and stores of scalars and vectors through strided views."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tenfold.jit.builder import Cell, advance, item
from tenfold.jit.machine import Machine
from tenfold.jit.values import BOOL, I32, I64, U8, Type, Value, smaller

# A number of elements, known now or at run time.
Count = int | Value

_MAX_SHUFFLED_STRIDE = 4


def times(a: Count, b: Count) -> Count:
    if isinstance(a, int) and a in (0, 1):
        return b if a else 0
    if isinstance(b, int) and b in (0, 1):
        return a if b else 0
    return a * b


def plus(a: Count, b: Count) -> Count:
    if isinstance(a, int) and a == 0:
        return b
    return a if isinstance(b, int) and b == 0 else a + b


def _is(count: Count, number: int) -> bool:
    return isinstance(count, int) and count == number


@dataclass(frozen=True)
class View:
    """A memref: the start of its buffer, and a layout that counts elements."""

    buffer: Value
    element: Type
    offset: Count = 0
    sizes: Sequence[Count] = ()
    strides: Sequence[Count] = ()

    @property
    def stored(self) -> Type:
        """A bool takes a byte in memory, where any value but 0 is true."""
        return U8 if self.element == BOOL else self.element

    def address(self, indices: Sequence[Value]) -> Value:
        pointer = advance(self.buffer, self.offset, self.stored)
        for index, stride in zip(indices, self.strides, strict=True):
            pointer = advance(pointer, times(index, stride), self.stored)
        return pointer

    def load(self, indices: Sequence[Value]) -> Value:
        return Cell(self.address(indices), self.stored).get().to(self.element)

    def gather(self, indices: Sequence[Value]) -> Value:
        """Scalar loads beat the gather instruction on most CPUs, and every CPU has them."""
        offsets = indices[0].like(self.offset)
        for index, stride in zip(indices, self.strides, strict=True):
            offsets += index * stride
        lanes = offsets.type.lanes or 1
        vector = Value(self.buffer.function, self.stored.with_lanes(lanes), "poison")
        for lane in range(lanes):
            vector = vector.with_lane(
                lane, item(self.buffer, offsets.lane(lane), self.stored).get()
            )
        return vector.to(self.element)

    def store(self, indices: Sequence[Value], value: Value) -> None:
        Cell(self.address(indices), self.stored).set(value.to(self.stored))


def register_lanes(shape: Sequence[int]) -> list[int]:
    """For each lane of a register, the element of a vector of this shape that it holds.

    LLVM moves a vector between blocks lane by lane unless its length is a power of two, so the
    last elements are repeated up to one. Nothing stores the repeats, and LLVM drops their work.
    """
    count = math.prod(shape)
    spare = (1 << (count - 1).bit_length()) - count
    return [*range(count), *range(count - spare, count)]


def _picked(vector: Value, lanes: Sequence[int]) -> Value:
    return vector if list(lanes) == list(range(vector.type.lanes or 0)) else vector.shuffle(lanes)


def lanes_below(count: Value, lanes: int) -> Value:
    """A mask of the first `count` lanes."""
    return count.function.constants(I32, range(lanes)) < smaller(count, lanes).to(I32)


@dataclass(frozen=True)
class Lanes:
    """Where the lanes of one vector lie in memory. The vector's shape is laid out row by row."""

    first: Value
    element: Type
    shape: tuple[int, ...]
    strides: tuple[Count, ...]
    rows: Value | None
    """How much of the first dimension is inside the array; None if all of it surely is."""
    machine: Machine

    def read(self, padding: Value) -> Value:
        # Read each element once, and repeat it along the broadcast dimensions.
        kept = [axis for axis, stride in enumerate(self.strides) if not _is(stride, 0)]
        shape = tuple(self.shape[axis] for axis in kept)
        strides = tuple(self.strides[axis] for axis in kept)
        rows = self.rows if 0 in kept else None
        distinct = Lanes(self.first, self.element, shape, strides, rows, self.machine)
        order = {point: lane for lane, point in enumerate(distinct._points)}
        sources = [order[tuple(point[axis] for axis in kept)] for point in self._points]
        picks = [sources[lane] for lane in register_lanes(self.shape)]
        if rows is None:
            return _picked(distinct._read_whole(), picks)
        function, type = self.first.function, self.element.with_lanes(len(picks))
        result = Cell(function.stack_array(type, 1), type)
        function.branch(
            rows >= self.shape[0],
            lambda: result.set(_picked(distinct._read_whole(), picks)),
            lambda: result.set(_picked(distinct._read_part(padding), picks)),
        )
        return result.get()

    def write(self, register: Value) -> None:
        def vector() -> Value:
            return _picked(register, range(len(self._points)))

        if self.rows is None:
            self._write_whole(vector())
        else:
            self.first.function.branch(
                self.rows >= self.shape[0],
                lambda: self._write_whole(vector()),
                lambda: self._write_part(vector()),
            )

    @property
    def _points(self) -> list[tuple[int, ...]]:
        return list(itertools.product(*map(range, self.shape)))

    @property
    def _type(self) -> Type:
        return self.element.with_lanes(math.prod(self.shape))

    def _is_dense(self, direction: int) -> bool:
        return all(
            _is(stride, direction * math.prod(self.shape[axis + 1 :]))
            for axis, stride in enumerate(self.strides)
        )

    def _cell(self, point: Sequence[Count]) -> Cell:
        offset: Count = 0
        for index, stride in zip(point, self.strides, strict=True):
            offset = plus(offset, times(index, stride))
        return item(self.first, offset, self.element)

    def _reversed_cell(self) -> Cell:
        return Cell(advance(self.first, 1 - len(self._points), self.element), self._type)

    def _read_whole(self) -> Value:
        if self._is_dense(1):
            return Cell(self.first, self._type).get()
        if self._is_dense(-1):
            return self._reversed_cell().get().shuffle(range(len(self._points))[::-1])
        (stride, *others), count = self.strides, len(self._points)
        if (
            not others
            and isinstance(stride, int)
            and 1 < stride <= min(count, _MAX_SHUFFLED_STRIDE)
        ):
            return self._read_interleaved(stride, count)
        vector = Value(self.first.function, self._type, "poison")
        for lane, point in enumerate(self._points):
            vector = vector.with_lane(lane, self._cell(point).get())
        return vector

    def _read_interleaved(self, stride: int, count: int) -> Value:
        """Load whole vectors, the last of which ends at the last lane, and pick lanes from them."""
        starts = [min(n * count, (count - 1) * (stride - 1)) for n in range(stride)]
        vector = Value(self.first.function, self._type, "poison")
        for start in starts:
            part = Cell(advance(self.first, start, self.element), self._type).get()
            places = [lane * stride - start for lane in range(count)]
            picks = [count + p if 0 <= p < count else lane for lane, p in enumerate(places)]
            vector = vector.shuffle(picks, part)
        return vector

    def _write_whole(self, vector: Value) -> None:
        if self._is_dense(1):
            Cell(self.first, self._type).set(vector)
        elif self._is_dense(-1):
            self._reversed_cell().set(vector.shuffle(range(len(self._points))[::-1]))
        else:
            for lane, point in enumerate(self._points):
                self._cell(point).set(vector.lane(lane))

    def _mask(self) -> Value | None:
        """The lanes inside the array, if one masked instruction can reach them."""
        assert self.rows is not None
        if not (self._is_dense(1) and self.machine.masks_memory(self.element.bits)):
            return None
        return lanes_below(self.rows * math.prod(self.shape[1:]), len(self._points))

    def _read_part(self, padding: Value) -> Value:
        function, padding = self.first.function, padding.splat(self._type.lanes)
        if (mask := self._mask()) is not None:
            name = f"llvm.masked.load.{self._type.suffix}.p0"
            return function.call(name, self._type, self.first, mask, padding)
        staged = function.variable(padding)
        self._copy_part(staged, to_memory=False)
        return staged.get()

    def _write_part(self, vector: Value) -> None:
        function = self.first.function
        if (mask := self._mask()) is not None:
            name = f"llvm.masked.store.{self._type.suffix}.p0"
            function.call_void(name, vector, self.first, mask)
        else:
            self._copy_part(function.variable(vector), to_memory=True)

    def _copy_part(self, staged: Cell, *, to_memory: bool) -> None:
        """Copy the rows inside the array to or from a vector on the stack."""
        assert self.rows is not None
        inner = list(itertools.product(*map(range, self.shape[1:])))
        with self.first.function.count(0, self.rows.to(I64)) as row:
            for column, point in enumerate(inner):
                lane = item(staged.address, row * len(inner) + column, self.element)
                element = self._cell((row, *point))
                source, target = (lane, element) if to_memory else (element, lane)
                target.set(source.get())
