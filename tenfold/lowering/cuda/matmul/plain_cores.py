"""Multiply slabs with ordinary multiply-adds. Each thread keeps a square of sums in registers.

For each `k` it reads a few elements of the left slab and as many of the right one, and adds their
outer product to its square: 64 multiply-adds for four loads, if the square is 8x8.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
from xdsl.dialects import arith, vector
from xdsl.ir import SSAValue

from tenfold.dialect.builder import Cursor
from tenfold.dialect.layout import Index
from tenfold.dialect.target.fragments import FLOAT32, LoadSharedOp
from tenfold.dialect.target.gpu import THREADS
from tenfold.dialect.types import kind_of, vector_type
from tenfold.lowering.cuda.matmul.cores import Cores, Run, Seat, digits, scaled
from tenfold.lowering.cuda.matmul.factors import Factor
from tenfold.lowering.cuda.matmul.tilings import Tiling
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.vectors import pick, zeros

# A thread's square is 8x8 in the first two, and 4x4 in all others.
_TILINGS_OF_32_BITS = (
    Tiling(128, 16, 1, cost=10, claims_registers=True),
    Tiling(64, 32, 4, cost=12, claims_registers=True),
    Tiling(32, 64, 4, cost=20),
)
_TILINGS_OF_FLOAT64 = Tiling(64, 16, 1, cost=10), Tiling(32, 32, 4, cost=13)
# Each multiply-add takes four instructions, which hide the loads of even a small tile.
_TILINGS_OF_INT64 = (Tiling(32, 32, 4, cost=10),)
# All banks of shared memory together.
_BANK_BYTES = 128


def _register_dtype(factor: Factor) -> np.dtype:
    """Short integers may be summed in 32 bits, since the low bits come out the same."""
    if (dtype := factor.dtypes[-1]).itemsize >= 4:
        return dtype
    return FLOAT32 if kind_of(dtype) == "f" else np.dtype(np.int32)


class PlainCores(Cores):
    """A slab has a row for each `k`, so that one load gives several positions.

    A thread's positions are not all adjacent. They come in runs of one load, and its neighbours
    have the runs in between, so that a warp reads one unbroken stretch with no bank conflicts.
    """

    @staticmethod
    def tilings_for(factor: Factor) -> Sequence[Tiling]:
        if (dtype := _register_dtype(factor)).itemsize == 4:
            return _TILINGS_OF_32_BITS
        return _TILINGS_OF_FLOAT64 if kind_of(dtype) == "f" else _TILINGS_OF_INT64

    @property
    def slab_dtype(self) -> np.dtype:
        return _register_dtype(self.left)

    @property
    def sum_dtype(self) -> np.dtype:
        return self.slab_dtype

    @property
    def _threads_across(self) -> int:
        return math.isqrt(THREADS // self.tiling.slices)

    @property
    def _positions(self) -> list[int]:
        """Those of a thread's square, on either axis, counted from its seat."""
        starts = range(0, self.tiling.side, self._threads_across * self.lanes)
        return [start + lane for start in starts for lane in range(self.lanes)]

    @property
    def _skew(self) -> int:
        """A gap after every `lanes` rows. Threads that transpose a vector each store that many
        rows apart, and would all meet in one bank.
        """
        banks = _BANK_BYTES // self.slab_dtype.itemsize
        return max(banks // (self.tiling.depth // self.lanes), self.lanes)

    def slab_size(self, factor: Factor) -> int:
        return self.tiling.depth * self.tiling.side + self.tiling.depth // self.lanes * self._skew

    def offset(self, cursor: Cursor, factor: Factor, position: Index, k: Index) -> Index:
        gaps = cursor.compute(arith.DivUIOp, k, self.lanes)
        return scaled(cursor, scaled(cursor, position, k, self.tiling.side), gaps, self._skew)

    def keeps_vectors(self, factor: Factor) -> bool:
        return not factor.runs_along_depth

    def seat(self, cursor: Cursor, thread: SSAValue) -> Seat:
        # Four adjacent threads sit 2x2, so that each of their loads is shared by a pair.
        half = self._threads_across // 2
        right, down, across_pairs, down_pairs, slice = digits(cursor, thread, 2, 2, half, half)
        row = cursor.multiply(scaled(cursor, down, down_pairs, 2), self.lanes)
        column = cursor.multiply(scaled(cursor, right, across_pairs, 2), self.lanes)
        k = cursor.multiply(slice, self.tiling.slice_depth)
        reads = self.offset(cursor, self.left, row, k), self.offset(cursor, self.right, column, k)
        return Seat(slice, row, column, reads)

    def no_sums(self, cursor: Cursor) -> list[SSAValue]:
        """One vector holds the square, row by row."""
        return [zeros(cursor, self.sum_dtype, len(self._positions) ** 2)]

    def multiply(
        self, cursor: Cursor, memory: SSAValue, starts: Sequence[Index], sums: Sequence[SSAValue]
    ) -> list[SSAValue]:
        depth = self.tiling.slice_depth
        if kind_of(self.sum_dtype) == "f":
            return [self._steps(cursor, memory, starts, sums[0], depth)]
        # Integers take LLVM twice as long, and are seldom worth writing out in full.
        loop, inside = loops.new_loop(cursor, 0, depth, self.lanes, "k", sums)
        distance = self.offset(inside, self.left, 0, loops.index_of(loop))
        starts, (square,) = [inside.add(s, distance) for s in starts], loops.carried_by(loop)
        loops.end_of(loop).operands = [self._steps(inside, memory, starts, square, self.lanes)]
        return list(loop.results)

    def _steps(
        self,
        cursor: Cursor,
        memory: SSAValue,
        starts: Sequence[Index],
        square: SSAValue,
        count: int,
    ) -> SSAValue:
        """Add this many outer products, written out so that loads can run ahead of their use."""
        side = len(self._positions)
        type = vector_type(self.slab_dtype, (self.lanes,))

        def read(factor: Factor, start: Index, k: int) -> list[SSAValue]:
            offsets = (self.offset(cursor, factor, p, k) for p in self._positions[:: self.lanes])
            places = [cursor.index(cursor.add(start, offset)) for offset in offsets]
            return [cursor.value(LoadSharedOp.of(memory, place, type)) for place in places]

        for k in range(count):
            left = pick(cursor, read(self.left, starts[0], k), [n // side for n in range(side**2)])
            right = pick(cursor, read(self.right, starts[1], k), [n % side for n in range(side**2)])
            if kind_of(self.sum_dtype) == "f":
                square = cursor.value(vector.FMAOp(left, right, square))
            else:
                products = loops.compute(cursor, "multiply", left, right)
                square = loops.compute(cursor, "add", square, products)
        return square

    def runs(self, cursor: Cursor, sums: Sequence[SSAValue]) -> Iterator[Run]:
        positions = self._positions
        for first in range(0, len(positions) ** 2, self.lanes):
            row, column = divmod(first, len(positions))
            lanes = pick(cursor, sums, range(first, first + self.lanes))
            yield Run(positions[row], positions[column], lanes)
