"""Vector loads and stores on a CPU: whole registers, shuffles, and masks for the last vector."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

from tenfold.jit.builder import Cell, advance, item
from tenfold.jit.cpu.machine import CpuMachine
from tenfold.jit.memory import Lanes, lanes_below
from tenfold.jit.values import I64, Value, vector_of

_MAX_SHUFFLED_STRIDE = 4


@dataclass(frozen=True)
class CpuLanes(Lanes):
    machine: CpuMachine

    def _usual_case(self) -> Value | None:
        return None if self.rows is None else self.rows >= self.shape[0]

    def _reversed_cell(self) -> Cell:
        return Cell(advance(self.first, 1 - len(self._points), self.element), self._type)

    def _read_usual(self) -> Value:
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
        if lines := self._lines(along=1):
            return _joined([line.get() for line in lines])
        return vector_of([self._cell(point).get() for point in self._points])

    def _lines(self, along: int) -> list[Cell]:
        """A square vector's rows (1) or columns (0), if each lies side by side in memory."""
        side, *others = self.shape
        stride = self.strides[along] if others == [side] and side.bit_count() == 1 else None
        if not (isinstance(stride, int) and stride == 1):
            return []
        starts = ((line, 0) if along else (0, line) for line in range(side))
        return [Cell(self._cell(start).address, self.element.with_lanes(side)) for start in starts]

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

    def _write_usual(self, vector: Value) -> None:
        if self._is_dense(1):
            Cell(self.first, self._type).set(vector)
        elif self._is_dense(-1):
            self._reversed_cell().set(vector.shuffle(range(len(self._points))[::-1]))
        elif lines := self._lines(along=0):
            side = len(lines)
            rows = [vector.shuffle(range(row * side, (row + 1) * side)) for row in range(side)]
            for line, column in zip(lines, _transposed(rows), strict=True):
                line.set(column)
        else:
            for lane, point in enumerate(self._points):
                self._cell(point).set(vector.lane(lane))

    def _mask(self) -> Value | None:
        """The lanes inside the array, if one masked instruction can reach them."""
        assert self.rows is not None
        if not (self._is_dense(1) and self.machine.masks_memory(self.element.bits)):
            return None
        return lanes_below(self.rows * math.prod(self.shape[1:]), len(self._points))

    def _read_rest(self, padding: Value) -> Value:
        function, padding = self.first.function, padding.splat(self._type.lanes)
        if (mask := self._mask()) is not None:
            name = f"llvm.masked.load.{self._type.suffix}.p0"
            return function.call(name, self._type, self.first, mask, padding)
        staged = function.variable(padding)
        self._copy_part(staged, to_memory=False)
        return staged.get()

    def _write_rest(self, vector: Value) -> None:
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


def _joined(parts: list[Value]) -> Value:
    while len(parts) > 1:
        lanes = range(2 * (parts[0].type.lanes or 1))
        parts = [a.shuffle(lanes, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _transposed(rows: list[Value]) -> list[Value]:
    """Swap the blocks off the diagonal, for blocks of one element, two, four and so on."""
    side, rows = len(rows), list(rows)
    for size in (1 << bit for bit in range(side.bit_length() - 1)):
        picks = [side + lane - size if lane & size else lane for lane in range(side)]
        for upper in (row for row in range(side) if not row & size):
            a, b = rows[upper], rows[upper + size]
            rows[upper] = a.shuffle(picks, b)
            rows[upper + size] = a.shuffle([pick + size for pick in picks], b)
    return rows
