"""Vector loads and stores on a CPU: whole registers, shuffles, masks and non-temporal stores."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from xdsl.dialects import vector
from xdsl.ir.affine import AffineDimExpr

from tenfold.codegen.memory import VectorAccess, View, is_exactly, lanes_below, picked, times
from tenfold.dialect.attributes import Nontemporal
from tenfold.dialect.control_flow import ops_before
from tenfold.dialect.types import shape_of
from tenfold.errors import TenfoldError
from tenfold.llvm.builder import LValue, Value
from tenfold.llvm.operations import advance, item, select, smaller, vector_of
from tenfold.llvm.types import I32, I64, Type
from tenfold.runtime.cpu.buffers import MAX_IDLE_BYTES
from tenfold.runtime.cpu.machine import CpuMachine

_MAX_SHUFFLED_STRIDE, _MAX_SHIFTED_BITS = 4, 128
# Squares read only a short piece of each line, which the CPU's own prefetcher cannot follow.
_LINES_AHEAD = 16
# A non-temporal store must be aligned to its size. NumPy's arrays are aligned to this.
_PIECE_BYTES = 16
# A line that is also written in the ordinary way, as at the end of a row, costs far more.
_MIN_ROW_BYTES = 2048
_AHEAD_BYTES, _MAX_PREFETCHES = 2048, 8


def prefetch(address: Value) -> None:
    """A hint that reads nothing, so the address may lie anywhere."""
    for_reading, to_keep, data = (address.function.constant(I32, n) for n in (0, 3, 1))
    address.function.call_void("llvm.prefetch.p0", address, for_reading, to_keep, data)


@dataclass(frozen=True)
class CpuVectorAccess(VectorAccess):
    """A vector load or store that uses the masks and shuffles of one CPU."""

    machine: CpuMachine

    def _is_fast(self) -> Value | None:
        return None if self.rows is None else self.rows >= self.shape[0]

    def _read(self, padding: Value, picks: Sequence[int]) -> Value:
        """A masked load of one register is about as quick as any, and needs no branch."""
        fits = len(self._points) * self.element.bits <= self.machine.vector_bits
        if self.rows is not None and fits and self._has_masked_load:
            return picked(self._read_general(padding), picks)
        return super()._read(padding, picks)

    @property
    def _has_masked_load(self) -> bool:
        is_close = self._is_dense(1) or self._interleaving > 0
        return is_close and self.machine.masks_loads(self.element.bits)

    def _reversed(self) -> LValue:
        return LValue(advance(self.first, 1 - len(self._points), self.element), self._type)

    def _read_fast(self) -> Value:
        if self._is_dense(1):
            return LValue(self.first, self._type).get()
        if self._is_dense(-1):
            return self._reversed().get().shuffle(range(len(self._points))[::-1])
        (stride, *others), count = self.strides, len(self._points)
        if self._interleaving:
            return self._read_interleaved(lambda start: self._vector_at(start).get())
        if len(others) == 1 and is_exactly(others[0], -1) and count == self.shape[1] ** 2:
            side = self.shape[1]
            start = advance(self.first, 1 - side, self.element)
            reversed_rows = replace(self, first=start, strides=(stride, 1))._read_fast()
            return reversed_rows.shuffle(
                [row * side + side - 1 - lane for row, lane in self._points]
            )
        if lines := self._lines(along=1):
            for line in lines if isinstance(stride, Value) else ():
                prefetch(advance(line.address, stride * _LINES_AHEAD, self.element))
            return _joined([line.get() for line in lines])
        return vector_of([self._element(point).get() for point in self._points])

    def _lines(self, along: int) -> list[LValue]:
        """A square vector's rows (1) or columns (0), if each lies side by side in memory."""
        side, *others = self.shape
        stride = self.strides[along] if others == [side] and side.bit_count() == 1 else None
        if stride is None or not is_exactly(stride, 1):
            return []
        starts = ((line, 0) if along else (0, line) for line in range(side))
        return [
            LValue(self._element(start).address, self.element.with_lanes(side)) for start in starts
        ]

    @property
    def _interleaving(self) -> int:
        """The stride, if it is so short that a few whole vectors cover all the lanes; or else 0."""
        stride, *others = self.strides
        most = min(len(self._points), _MAX_SHUFFLED_STRIDE)
        return stride if not others and isinstance(stride, int) and 1 < stride <= most else 0

    def _vector_at(self, start: int) -> LValue:
        return LValue(advance(self.first, start, self.element), self._type)

    def _within_reach(self, start: int) -> Value:
        """A mask of those elements, from `start` on, that come no later than the last lane."""
        assert self.rows is not None
        with self.first.function.hoisted(self.rows):
            reach = (self._inside - 1) * (self._interleaving or 1) + 1
            return lanes_below(reach - start, len(self._points))

    def _read_interleaved(self, load: Callable[[int], Value]) -> Value:
        """Load whole vectors, the last of which ends at the last lane, and pick lanes from them."""
        stride, count = self._interleaving, len(self._points)
        vector = Value(self.first.function, self._type, "poison")
        for start in (min(n * count, (count - 1) * (stride - 1)) for n in range(stride)):
            offsets = [lane * stride - start for lane in range(count)]
            picks = [count + p if 0 <= p < count else lane for lane, p in enumerate(offsets)]
            vector = vector.shuffle(picks, load(start))
        return vector

    def _write_interleaved(self, vector: Value, *, is_whole: bool) -> None:
        """The masks leave the elements in between alone: another thread may be writing those."""
        stride, count = self._interleaving, len(self._points)
        for start in range(0, count * stride, count):
            offsets = range(start, start + count)
            mask = self.first.function.constants(I32, [p % stride for p in offsets]) == 0
            mask = mask if is_whole else mask & self._within_reach(start)
            self._store_masked(vector.shuffle([p // stride for p in offsets]), start, mask)

    def _store_masked(self, vector: Value, start: int, mask: Value) -> None:
        name = f"llvm.masked.store.{self._type.suffix}.p0"
        self.first.function.call_void(name, vector, self._vector_at(start).address, mask)

    def _write_fast(self, vector: Value) -> None:
        if self._is_dense(1):
            LValue(self.first, self._type).set(vector)
        elif self._is_dense(-1):
            self._reversed().set(vector.shuffle(range(len(self._points))[::-1]))
        elif lines := self._lines(along=0):
            side = len(lines)
            rows = [vector.shuffle(range(row * side, (row + 1) * side)) for row in range(side)]
            for line, column in zip(lines, _transposed(rows), strict=True):
                line.set(column)
        elif self._interleaving and self.machine.masks_stores:
            self._write_interleaved(vector, is_whole=True)
        else:
            for lane, point in enumerate(self._points):
                self._element(point).set(vector.lane(lane))

    def write_nontemporal(self, register: Value, alignment: int) -> None:
        """The first lane must have this alignment, in bytes."""
        function, count, size = self.first.function, len(self._points), self.element.bits // 8

        def store(value: Value, address: Value, alignment: int) -> None:
            hint = "!nontemporal !{i32 1}"
            function.statement(f"store {value}, {address}, align {alignment}, {hint}")

        if not self._is_dense(1) or count * size % alignment:
            self.write(register)
        elif self.rows is None:
            store(register.shuffle(range(count)), self.first, alignment)
        else:
            staged = function.variable(register)
            with function.count(0, smaller(self._inside, count)) as lane:
                element = item(staged.address, lane, self.element).get()
                store(element, advance(self.first, lane, self.element), size)

    @property
    def _inside(self) -> Value:
        """How many lanes lie inside the array."""
        assert self.rows is not None
        return self.rows * math.prod(self.shape[1:])

    def _read_general(self, padding: Value) -> Value:
        function, count = self.first.function, len(self._points)

        def masked(start: int) -> Value:
            address, mask = self._vector_at(start).address, self._within_reach(start)
            name = f"llvm.masked.load.{self._type.suffix}.p0"
            return function.call(name, self._type, address, mask, padding.splat(count))

        if self._has_masked_load:
            return self._read_interleaved(masked) if self._interleaving else masked(0)
        if self._is_dense(1) and count > 1 and count * self.element.bits <= _MAX_SHIFTED_BITS:
            return self._shifted_in(padding.splat(count))
        staged = function.variable(padding.splat(count))
        if len(self.shape) == 1:  # a load from the stack would wait for its stores
            with function.count(0, self._inside) as lane:
                is_this_lane = function.constants(I32, range(count)) == lane.to(I32)
                element = self._element([lane]).get().splat(count)
                staged.set(select(is_this_lane, element, staged.get()))
        else:
            self._copy_part(staged, to_memory=False)
        return staged.get()

    def _shifted_in(self, padding: Value) -> Value:
        """A partial load through one integer. A load from the stack would wait for its stores."""
        function, bits = self.first.function, self.element.bits
        packed, last = Type("uint", len(self._points) * bits), self._inside - 1
        word = function.variable(function.instruction(packed, f"bitcast {padding} to {packed}"))
        with function.count(0, self._inside) as step:
            lane = item(self.first, last - step, Type("uint", bits)).get()
            word.set(word.get() << bits | lane.to(packed))
        return function.instruction(self._type, f"bitcast {word.get()} to {self._type}")

    def _write_general(self, vector: Value) -> None:
        if self._is_dense(1) and self.machine.masks_stores:
            self._store_masked(vector, 0, self._within_reach(0))
        elif self._interleaving and self.machine.masks_stores:
            self._write_interleaved(vector, is_whole=False)
        else:
            self._copy_part(self.first.function.variable(vector), to_memory=True)

    def _copy_part(self, staged: LValue, *, to_memory: bool) -> None:
        """Copy the rows inside the array to or from a vector on the stack."""
        assert self.rows is not None
        inner = list(itertools.product(*map(range, self.shape[1:])))
        with self.first.function.count(0, self.rows.to(I64)) as row:
            for column, point in enumerate(inner):
                lane = item(staged.address, row * len(inner) + column, self.element)
                element = self._element((row, *point))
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


def mark_of(op: vector.TransferWriteOp) -> Nontemporal | None:
    """What `tenfold-cpu-mark-streams` has put on the loop around a write."""
    loop = op.parent_op()
    return None if loop is None else Nontemporal.of(loop)


class NontemporalStore:
    """A vector store that is non-temporal if, at run time, its array is large and aligned.

    The sizes are tested at the top of a task, so the loop is left with one test of each address.
    """

    def __init__(self, op: vector.TransferWriteOp, view: View) -> None:
        fewest, along = mark_of(op), op.permutation_map.data.results[0]
        if fewest is None or not isinstance(along, AffineDimExpr):
            raise TenfoldError(f"#{Nontemporal.name} is for writes along a dimension")
        bits = view.element.stored.bits
        step_bytes = math.prod(shape_of(op.vector.type)[1:]) * bits // 8
        zero = view.buffer.function.constant(I64, 0)
        size = zero.like(reduce(times, view.sizes))
        # What is too large for the pool has fresh pages, which the system clears in the cache.
        is_large = (size >= fewest.elements) & (size <= 8 * MAX_IDLE_BYTES // bits)
        is_long = zero.like(view.sizes[along.position]) >= _MIN_ROW_BYTES // step_bytes
        # An address with any of these bits takes the ordinary store.
        self._refused = ((is_large & is_long).to(I64) - 1) | (_PIECE_BYTES - 1)

    def write(
        self, access: CpuVectorAccess, register: Value, reads: Iterable[VectorAccess]
    ) -> None:
        """`reads` are the loop's own. Memory is kept busiest if they are fetched well ahead."""

        def bypass() -> None:
            if access.rows is None:
                for read in itertools.islice(reads, _MAX_PREFETCHES):
                    prefetch(advance(read.first, _AHEAD_BYTES))
            access.write_nontemporal(register, _PIECE_BYTES)

        is_refused = (access.first.to(I64) & self._refused) != 0
        register.function.branch(is_refused, lambda: access.write(register), bypass)


def reads_before(write: vector.TransferWriteOp) -> Iterator[vector.TransferReadOp]:
    """The reads earlier in the write's block whose arrays may be as large as its own."""
    reads = (op for op in ops_before(write) if isinstance(op, vector.TransferReadOp))
    return (read for read in reads if len(read.indices) >= len(write.indices))
