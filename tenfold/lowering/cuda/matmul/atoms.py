"""MMA atoms: how threads multiply K-tiles in shared memory, by multiply-adds or tensor cores."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.dialects import arith, vector
from xdsl.ir import SSAValue

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.layout import Index
from tenfold.dialect.target.fragments import FLOAT32, LoadMatricesOp, LoadSharedOp, MmaOp
from tenfold.dialect.target.gpu import ACCESS_BYTES, THREADS, WARP
from tenfold.dialect.types import vector_type
from tenfold.lowering.analysis.nests import carried_args, end_of, index_of
from tenfold.lowering.cuda.matmul.factors import Factor
from tenfold.lowering.cuda.matmul.tilings import Tiling
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.indexing import delinearize, scaled
from tenfold.lowering.transforms.vectors import pick, zeros
from tenfold.runtime.dtypes import kind_of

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

# A warp has 64x32 sums in the first, 32x32 in the second and 16x32 in the third.
_TILINGS_ON_TENSOR_CORES = (
    Tiling(128, 32, 1, cost=10),
    Tiling(64, 64, 2, cost=18),
    Tiling(32, 64, 4, cost=40),
)
# The side of the squares that `ldmatrix` reads, and of their quarters.

SQUARE, HALF = 16, 8
_WARPS_DOWN = 2
# The lanes of a square of the right K-tile that make up each of its halves.
_RIGHT_HALVES = range(4), range(4, 8)


class ThreadLayout(NamedTuple):
    """Where one thread works in a tile."""

    slice: Index
    row: Index
    column: Index
    """With `row`, the position of its first sum in the tile."""
    reads: Sequence[Index]
    """For each factor, the offset in a K-tile at which it starts to read."""


class Fragment(NamedTuple):
    """An accumulator fragment: adjacent sums in one row, at a distance from a thread's first."""

    down: int
    across: int
    sums: SSAValue


@dataclass(frozen=True)
class MmaAtom(ABC):
    """What lays out K-tiles in shared memory, and multiplies them into each thread's sums."""

    tiling: Tiling
    left: Factor
    right: Factor

    @staticmethod
    @abstractmethod
    def tilings_for(factor: Factor) -> Sequence[Tiling]: ...

    @property
    @abstractmethod
    def k_tile_dtype(self) -> np.dtype: ...

    @property
    @abstractmethod
    def sum_dtype(self) -> np.dtype: ...

    @property
    def factors(self) -> tuple[Factor, Factor]:
        return self.left, self.right

    @property
    def lanes(self) -> int:
        """The elements of a K-tile in one access."""
        return ACCESS_BYTES // self.k_tile_dtype.itemsize

    @abstractmethod
    def k_tile_size(self, factor: Factor) -> int: ...

    @abstractmethod
    def offset(self, builder: OpBuilder, factor: Factor, position: Index, k: Index) -> Index:
        """Where a K-tile keeps an element. `position` is its row, or for the right one its column.

        Offsets can be added up, provided that one of the two `k` is a multiple of `lanes`.
        """

    @abstractmethod
    def keeps_vectors(self, factor: Factor) -> bool:
        """Whether neighbours in the factor's array are neighbours in its K-tile too."""

    @abstractmethod
    def layout(self, builder: OpBuilder, thread: SSAValue) -> ThreadLayout: ...

    @abstractmethod
    def zero_sums(self, builder: OpBuilder) -> list[SSAValue]:
        """The vectors in which a thread adds up its part of the tile, all zero."""

    @abstractmethod
    def multiply(
        self,
        builder: OpBuilder,
        memory: SSAValue,
        starts: Sequence[Index],
        sums: Sequence[SSAValue],
    ) -> list[SSAValue]:
        """Add the products of one slice of a K-tile. `starts` are offsets in `memory`."""

    @abstractmethod
    def fragments(self, builder: OpBuilder, sums: Sequence[SSAValue]) -> Iterator[Fragment]: ...


def _register_dtype(factor: Factor) -> np.dtype:
    """The dtype of the sums. Short integers take 32 bits, since the low bits come out the same."""
    if (dtype := factor.dtypes[-1]).itemsize >= 4:
        return dtype
    return FLOAT32 if kind_of(dtype) == "f" else np.dtype(np.int32)


class FmaAtom(MmaAtom):
    """Multiply-adds, in any type. Each thread keeps a square of sums in registers.

    For each `k` it reads a few elements of the left K-tile and as many of the right one, and adds
    their outer product to its square: 64 multiply-adds for four loads, if the square is 8x8.

    A K-tile has a row for each `k`, so that one load gives several positions. A thread's positions
    come in runs of one load, and its neighbours have the runs in between, so that a warp reads one
    unbroken range with no bank conflicts.
    """

    @staticmethod
    def tilings_for(factor: Factor) -> Sequence[Tiling]:
        if (dtype := _register_dtype(factor)).itemsize == 4:
            return _TILINGS_OF_32_BITS
        return _TILINGS_OF_FLOAT64 if kind_of(dtype) == "f" else _TILINGS_OF_INT64

    @property
    def k_tile_dtype(self) -> np.dtype:
        return _register_dtype(self.left)

    @property
    def sum_dtype(self) -> np.dtype:
        return self.k_tile_dtype

    @property
    def _threads_across(self) -> int:
        return math.isqrt(THREADS // self.tiling.slices)

    @property
    def _positions(self) -> list[int]:
        """The rows, or columns, of a thread's square, counted from its first."""
        starts = range(0, self.tiling.side, self._threads_across * self.lanes)
        return [start + lane for start in starts for lane in range(self.lanes)]

    @property
    def _skew(self) -> int:
        """A gap after every `lanes` rows. Threads that transpose a vector each store that many
        rows apart, and would all meet in one bank.
        """
        banks = _BANK_BYTES // self.k_tile_dtype.itemsize
        return max(banks // (self.tiling.depth // self.lanes), self.lanes)

    def k_tile_size(self, factor: Factor) -> int:
        return self.tiling.depth * self.tiling.side + self.tiling.depth // self.lanes * self._skew

    def offset(self, builder: OpBuilder, factor: Factor, position: Index, k: Index) -> Index:
        gaps = builder.compute(arith.DivUIOp, k, self.lanes)
        return scaled(builder, scaled(builder, position, k, self.tiling.side), gaps, self._skew)

    def keeps_vectors(self, factor: Factor) -> bool:
        return not factor.runs_along_depth

    def layout(self, builder: OpBuilder, thread: SSAValue) -> ThreadLayout:
        # Four adjacent threads sit 2x2, so that each of their loads is shared by a pair.
        half = self._threads_across // 2
        right, down, across_pairs, down_pairs, slice = delinearize(
            builder, thread, 2, 2, half, half
        )
        row = builder.multiply(scaled(builder, down, down_pairs, 2), self.lanes)
        column = builder.multiply(scaled(builder, right, across_pairs, 2), self.lanes)
        k = builder.multiply(slice, self.tiling.slice_depth)
        reads = self.offset(builder, self.left, row, k), self.offset(builder, self.right, column, k)
        return ThreadLayout(slice, row, column, reads)

    def zero_sums(self, builder: OpBuilder) -> list[SSAValue]:
        """One vector holds the square, row by row."""
        return [zeros(builder, self.sum_dtype, len(self._positions) ** 2)]

    def multiply(
        self,
        builder: OpBuilder,
        memory: SSAValue,
        starts: Sequence[Index],
        sums: Sequence[SSAValue],
    ) -> list[SSAValue]:
        depth = self.tiling.slice_depth
        if kind_of(self.sum_dtype) == "f":
            return [self._steps(builder, memory, starts, sums[0], depth)]
        # Integers take LLVM twice as long, and are seldom worth writing out in full.
        loop, inside = loops.new_loop(builder, 0, depth, self.lanes, "k", sums)
        distance = self.offset(inside, self.left, 0, index_of(loop))
        starts, (square,) = [inside.add(s, distance) for s in starts], carried_args(loop)
        end_of(loop).operands = [self._steps(inside, memory, starts, square, self.lanes)]
        return list(loop.results)

    def _steps(
        self,
        builder: OpBuilder,
        memory: SSAValue,
        starts: Sequence[Index],
        square: SSAValue,
        count: int,
    ) -> SSAValue:
        """Add this many outer products, written out so that loads can run ahead of their use."""
        side = len(self._positions)
        type = vector_type(self.k_tile_dtype, (self.lanes,))

        def read(factor: Factor, start: Index, k: int) -> list[SSAValue]:
            offsets = (self.offset(builder, factor, p, k) for p in self._positions[:: self.lanes])
            corners = [builder.index(builder.add(start, offset)) for offset in offsets]
            return [builder.value(LoadSharedOp.of(memory, at, type)) for at in corners]

        for k in range(count):
            left = pick(builder, read(self.left, starts[0], k), [n // side for n in range(side**2)])
            right = pick(
                builder, read(self.right, starts[1], k), [n % side for n in range(side**2)]
            )
            if kind_of(self.sum_dtype) == "f":
                square = builder.value(vector.FMAOp(left, right, square))
            else:
                products = loops.compute(builder, "multiply", left, right)
                square = loops.compute(builder, "add", square, products)
        return square

    def fragments(self, builder: OpBuilder, sums: Sequence[SSAValue]) -> Iterator[Fragment]:
        positions = self._positions
        for first in range(0, len(positions) ** 2, self.lanes):
            row, column = divmod(first, len(positions))
            lanes = pick(builder, sums, range(first, first + self.lanes))
            yield Fragment(positions[row], positions[column], lanes)


class TensorCoreAtom(MmaAtom):
    """`mma.sync` on 16-bit floats, with sums in float32.

    A warp works in squares of 16x16. One `load_matrices` reads a square of either K-tile, and two
    `mma` add the product of two squares to the left and right halves of a square of sums. A K-tile
    keeps its array's orientation, since `load_matrices` transposes at no cost.
    """

    @staticmethod
    def tilings_for(factor: Factor) -> Sequence[Tiling]:
        return _TILINGS_ON_TENSOR_CORES

    @property
    def k_tile_dtype(self) -> np.dtype:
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
        return range(0, self.tiling.side, _WARPS_DOWN * SQUARE)

    @property
    def _columns(self) -> range:
        return range(0, self.tiling.side, self._warps_across * SQUARE)

    def _shape(self, factor: Factor) -> tuple[int, int]:
        """A K-tile's rows and pitch. An odd number of accesses spreads 8 rows over all banks."""
        side, depth = self.tiling.side, self.tiling.depth
        rows, length = (side, depth) if factor.runs_along_depth else (depth, side)
        return rows, length + self.lanes

    def k_tile_size(self, factor: Factor) -> int:
        rows, pitch = self._shape(factor)
        return rows * pitch

    def offset(self, builder: OpBuilder, factor: Factor, position: Index, k: Index) -> Index:
        row, column = (position, k) if factor.runs_along_depth else (k, position)
        return scaled(builder, column, row, self._shape(factor)[1])

    def keeps_vectors(self, factor: Factor) -> bool:
        return True

    def layout(self, builder: OpBuilder, thread: SSAValue) -> ThreadLayout:
        lane, across, down, slice = delinearize(
            builder, thread, WARP, self._warps_across, _WARPS_DOWN
        )
        corners = builder.multiply(down, SQUARE), builder.multiply(across, SQUARE)
        # Each thread names one row of one 8x8 quarter of a square. `mma` wants the quarters of
        # the left one with `k` changing last, and those of the right one with `k` changing first.
        quarter_row, low, high = delinearize(builder, lane, HALF, 2)
        first_k, reads = builder.multiply(slice, self.tiling.slice_depth), []
        for factor, corner, (position_half, k_half) in zip(
            self.factors, corners, [(low, high), (high, low)], strict=True
        ):
            position = scaled(builder, corner, position_half, HALF)
            quarter = self.offset(builder, factor, position, scaled(builder, first_k, k_half, HALF))
            reads.append(scaled(builder, quarter, quarter_row, self._shape(factor)[1]))
        pair, row = delinearize(builder, lane, 4)
        return ThreadLayout(
            slice, builder.add(corners[0], row), scaled(builder, corners[1], pair, 2), reads
        )

    def zero_sums(self, builder: OpBuilder) -> list[SSAValue]:
        """One vector for each half of each square."""
        return [zeros(builder, FLOAT32, 4)] * (len(self._rows) * len(self._columns) * 2)

    def multiply(
        self,
        builder: OpBuilder,
        memory: SSAValue,
        starts: Sequence[Index],
        sums: Sequence[SSAValue],
    ) -> list[SSAValue]:
        def read(factor: Factor, start: Index, position: int, k: int) -> SSAValue:
            at = builder.index(builder.add(start, self.offset(builder, factor, position, k)))
            transposed = not factor.runs_along_depth
            return builder.value(
                LoadMatricesOp.of(memory, at, self.k_tile_dtype, transposed=transposed)
            )

        for k in range(0, self.tiling.slice_depth, SQUARE):
            lefts = [read(self.left, starts[0], row, k) for row in self._rows]
            rights = [read(self.right, starts[1], column, k) for column in self._columns]
            halves = [pick(builder, [right], lanes) for right in rights for lanes in _RIGHT_HALVES]
            steps = zip(itertools.product(lefts, halves), sums, strict=True)
            sums = [builder.value(MmaOp.of(left, half, total)) for (left, half), total in steps]
        return list(sums)

    def fragments(self, builder: OpBuilder, sums: Sequence[SSAValue]) -> Iterator[Fragment]:
        corners = itertools.product(self._rows, self._columns, (0, HALF))
        for (row, column, half), total in zip(corners, sums, strict=True):
            yield Fragment(row, column + half, pick(builder, [total], (0, 1)))
            yield Fragment(row + HALF, column + half, pick(builder, [total], (2, 3)))
