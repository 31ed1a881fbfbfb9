"""Multiply slabs of 16-bit floats on tensor cores, with sums in float32.

A warp works in squares of 16x16. One `load_matrices` reads a square of either slab, and two `mma`
add the product of two squares to the left and right halves of a square of sums.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from xdsl.ir import SSAValue

from tenfold.dialect.builder import Cursor
from tenfold.dialect.layout import Index
from tenfold.dialect.target.fragments import FLOAT32, LoadMatricesOp, MmaOp
from tenfold.dialect.target.gpu import THREADS, WARP
from tenfold.lowering.cuda.matmul.cores import Cores, Run, Seat, digits, scaled
from tenfold.lowering.cuda.matmul.factors import Factor
from tenfold.lowering.cuda.matmul.tilings import Tiling
from tenfold.lowering.transforms.vectors import pick, zeros

# A warp has 64x32 sums in the first, 32x32 in the second and 16x32 in the third.
_TILINGS = Tiling(128, 32, 1, cost=10), Tiling(64, 64, 2, cost=18), Tiling(32, 64, 4, cost=40)
_SQUARE, _HALF = 16, 8
_WARPS_DOWN = 2
# The lanes of a square of the right slab that make up each of its halves.
_RIGHT_HALVES = range(4), range(4, 8)


class TensorCores(Cores):
    """A slab keeps its array's orientation, since `load_matrices` transposes at no cost."""

    @staticmethod
    def tilings_for(factor: Factor) -> Sequence[Tiling]:
        return _TILINGS

    @property
    def slab_dtype(self) -> np.dtype:
        return self.left.narrow_dtype

    @property
    def sum_dtype(self) -> np.dtype:
        return FLOAT32

    @property
    def _warps_across(self) -> int:
        return THREADS // WARP // self.tiling.slices // _WARPS_DOWN

    @property
    def _rows(self) -> range:
        """Where a warp's squares start, counted from its first. Other warps have those between."""
        return range(0, self.tiling.side, _WARPS_DOWN * _SQUARE)

    @property
    def _columns(self) -> range:
        return range(0, self.tiling.side, self._warps_across * _SQUARE)

    def _shape(self, factor: Factor) -> tuple[int, int]:
        """A row is an odd number of accesses long, so that eight rows use all the banks."""
        side, depth = self.tiling.side, self.tiling.depth
        rows, length = (side, depth) if factor.runs_along_depth else (depth, side)
        return rows, length + self.lanes

    def slab_size(self, factor: Factor) -> int:
        rows, pitch = self._shape(factor)
        return rows * pitch

    def offset(self, cursor: Cursor, factor: Factor, position: Index, k: Index) -> Index:
        row, column = (position, k) if factor.runs_along_depth else (k, position)
        return scaled(cursor, column, row, self._shape(factor)[1])

    def keeps_vectors(self, factor: Factor) -> bool:
        return True

    def seat(self, cursor: Cursor, thread: SSAValue) -> Seat:
        lane, across, down, slice = digits(cursor, thread, WARP, self._warps_across, _WARPS_DOWN)
        corners = cursor.multiply(down, _SQUARE), cursor.multiply(across, _SQUARE)
        # Each thread names one row of one 8x8 quarter of a square. `mma` wants the quarters of
        # the left one with `k` changing last, and those of the right one with `k` changing first.
        quarter_row, low, high = digits(cursor, lane, _HALF, 2)
        first_k, reads = cursor.multiply(slice, self.tiling.slice_depth), []
        for factor, corner, (position_half, k_half) in zip(
            self.factors, corners, [(low, high), (high, low)], strict=True
        ):
            position = scaled(cursor, corner, position_half, _HALF)
            quarter = self.offset(cursor, factor, position, scaled(cursor, first_k, k_half, _HALF))
            reads.append(scaled(cursor, quarter, quarter_row, self._shape(factor)[1]))
        pair, row = digits(cursor, lane, 4)
        return Seat(slice, cursor.add(corners[0], row), scaled(cursor, corners[1], pair, 2), reads)

    def no_sums(self, cursor: Cursor) -> list[SSAValue]:
        """One vector for each half of each square."""
        return [zeros(cursor, FLOAT32, 4)] * (len(self._rows) * len(self._columns) * 2)

    def multiply(
        self, cursor: Cursor, memory: SSAValue, starts: Sequence[Index], sums: Sequence[SSAValue]
    ) -> list[SSAValue]:
        def read(factor: Factor, start: Index, position: int, k: int) -> SSAValue:
            place = cursor.index(cursor.add(start, self.offset(cursor, factor, position, k)))
            transposed = not factor.runs_along_depth
            return cursor.value(
                LoadMatricesOp.of(memory, place, self.slab_dtype, transposed=transposed)
            )

        for k in range(0, self.tiling.slice_depth, _SQUARE):
            lefts = [read(self.left, starts[0], row, k) for row in self._rows]
            rights = [read(self.right, starts[1], column, k) for column in self._columns]
            halves = [pick(cursor, [right], lanes) for right in rights for lanes in _RIGHT_HALVES]
            steps = zip(itertools.product(lefts, halves), sums, strict=True)
            sums = [cursor.value(MmaOp.of(left, half, total)) for (left, half), total in steps]
        return list(sums)

    def runs(self, cursor: Cursor, sums: Sequence[SSAValue]) -> Iterator[Run]:
        places = itertools.product(self._rows, self._columns, (0, _HALF))
        for (row, column, half), total in zip(places, sums, strict=True):
            yield Run(row, column + half, pick(cursor, [total], (0, 1)))
            yield Run(row + _HALF, column + half, pick(cursor, [total], (2, 3)))
