"""The two products of a fused attention, from tiles in shared memory to sums in registers."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from xdsl.dialects import vector
from xdsl.ir import SSAValue

from tenfold.dialect.builder import Cursor
from tenfold.dialect.layout import Index
from tenfold.dialect.target.fragments import FLOAT32, LoadMatricesOp, MmaOp, PackOp
from tenfold.dialect.target.gpu import WARP
from tenfold.lowering.analysis.nests import carried_args, end_of, index_of
from tenfold.lowering.cuda.attention.tiles import Tile, TileShape, Tiling
from tenfold.lowering.cuda.matmul.atoms import HALF, SQUARE, Fragment
from tenfold.lowering.cuda.threads.launches import access_lanes
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.indexing import delinearize, scaled
from tenfold.lowering.transforms.vectors import joined, pick, zeros

# The terms of each sum in one trip of a loop of multiply-adds.
_UNROLLED = 16


class AttentionAtom(ABC):
    """The MMA atom of a fused attention: one thread's part in both matrix products."""

    def __init__(
        self, cursor: Cursor, tiling: Tiling, tiles: Sequence[Tile], thread: SSAValue
    ) -> None:
        self.tiling, (self.queries, self.keys, self.values, *_) = tiling, tiles
        self._lane, warp = delinearize(cursor, thread, WARP)
        self.member, group = delinearize(cursor, self._lane, tiling.group)
        self._first_of_warp = cursor.multiply(warp, tiling.row_offsets.stop)
        self.row = cursor.add(self._first_of_warp, group)
        """The thread's first query in the tile."""

    @staticmethod
    def shapes(tiling: Tiling) -> list[TileShape]:
        return [
            TileShape(tiling.key_dtype, tiling.queries, tiling.depth),
            TileShape(tiling.key_dtype, tiling.keys, tiling.depth),
            TileShape(tiling.value_dtype, tiling.keys, tiling.width),
        ]

    @abstractmethod
    def dots(self, cursor: Cursor) -> SSAValue:
        """The dot products of the thread's queries and keys, in `Tiling.coordinates` order."""

    @abstractmethod
    def zero_sums(self, cursor: Cursor) -> list[SSAValue]:
        """The vectors in which a thread adds up its results, all zero."""

    def share(self, cursor: Cursor, weights: SSAValue) -> None:  # noqa: B027
        """Pass the weights to the rest of the group, if `mix` needs that. A barrier must follow."""

    @abstractmethod
    def mix(
        self, cursor: Cursor, weights: SSAValue, shrink: SSAValue, sums: Sequence[SSAValue]
    ) -> list[SSAValue]:
        """`sums * shrink + weights @ values`, where `shrink` has a lane for each row."""

    @property
    @abstractmethod
    def result_run(self) -> int:
        """The adjacent results that a thread holds."""

    @abstractmethod
    def fragments(self, cursor: Cursor, sums: Sequence[SSAValue]) -> Iterator[Fragment]: ...


class TensorCoreAttention(AttentionAtom):
    """Tensor cores. A warp has strips of 16 queries, and two weight fragments are an operand."""

    result_run = 2

    def __init__(
        self, cursor: Cursor, tiling: Tiling, tiles: Sequence[Tile], thread: SSAValue
    ) -> None:
        super().__init__(cursor, tiling, tiles, thread)
        # Each thread names one row of one 8x8 quarter of a square, as `mma` wants the quarters.
        row, low, high = delinearize(cursor, self._lane, HALF, 2)
        down, across = scaled(cursor, row, low, HALF), cursor.multiply(high, HALF)
        transposed = scaled(cursor, row, high, HALF), cursor.multiply(low, HALF)
        self._reads = {
            self.queries: self.queries.offset(
                cursor, cursor.add(self._first_of_warp, down), across
            ),
            self.keys: self.keys.offset(cursor, *transposed),
            self.values: self.values.offset(cursor, down, across),
        }
        self._strips = range(tiling.rows // 2)

    def _square(self, cursor: Cursor, tile: Tile, down: int, across: int) -> SSAValue:
        at, is_values = tile.moved(cursor, self._reads[tile], down, across), tile is self.values
        return cursor.value(
            LoadMatricesOp.of(tile.memory, at, tile.shape.dtype, transposed=is_values)
        )

    def _add_products(
        self, cursor: Cursor, lefts: list[SSAValue], right: SSAValue, sums: list[SSAValue], at: int
    ) -> None:
        """`sums` has a fragment for each strip, for each 8 columns."""
        halves = [pick(cursor, [right], lanes) for lanes in (range(4), range(4, 8))]
        for (strip, left), half in itertools.product(enumerate(lefts), range(2)):
            n = (at // HALF + half) * len(lefts) + strip
            sums[n] = cursor.value(MmaOp.of(left, halves[half], sums[n]))

    def dots(self, cursor: Cursor) -> SSAValue:
        tiling = self.tiling
        sums = [zeros(cursor, FLOAT32, 4)] * (tiling.keys // HALF * len(self._strips))
        for depth in range(0, tiling.depth, SQUARE):
            lefts = [self._square(cursor, self.queries, SQUARE * s, depth) for s in self._strips]
            for key in range(0, tiling.keys, SQUARE):
                self._add_products(
                    cursor, lefts, self._square(cursor, self.keys, key, depth), sums, key
                )
        lanes = [2 * (key // 2 * tiling.rows + row) + key % 2 for row, key in tiling.coordinates]
        return pick(cursor, [joined(cursor, sums)], lanes)

    def zero_sums(self, cursor: Cursor) -> list[SSAValue]:
        return [zeros(cursor, FLOAT32, 4)] * (self.tiling.width // HALF * len(self._strips))

    def mix(
        self, cursor: Cursor, weights: SSAValue, shrink: SSAValue, sums: Sequence[SSAValue]
    ) -> list[SSAValue]:
        tiling = self.tiling
        factors = [
            pick(cursor, [shrink], [2 * s, 2 * s, 2 * s + 1, 2 * s + 1]) for s in self._strips
        ]
        sums = [loops.compute(cursor, "multiply", *p) for p in zip(sums, itertools.cycle(factors))]
        for key in range(0, tiling.keys, SQUARE):
            lefts = []
            for strip in self._strips:
                coordinates = (
                    (2 * strip + h, key // 4 + 2 * j + i)
                    for j, h, i in itertools.product((0, 1), repeat=3)
                )
                floats = pick(cursor, [weights], list(map(tiling.coordinates.index, coordinates)))
                lefts.append(cursor.value(PackOp.of(floats, tiling.value_dtype)))
            for column in range(0, tiling.width, SQUARE):
                right = self._square(cursor, self.values, key, column)
                self._add_products(cursor, lefts, right, sums, column)
        return sums

    def fragments(self, cursor: Cursor, sums: Sequence[SSAValue]) -> Iterator[Fragment]:
        coordinates = itertools.product(range(0, self.tiling.width, HALF), self._strips)
        for (column, strip), fragment in zip(coordinates, sums, strict=True):
            yield Fragment(SQUARE * strip, column, pick(cursor, [fragment], (0, 1)))
            yield Fragment(SQUARE * strip + HALF, column, pick(cursor, [fragment], (2, 3)))


class FmaAttention(AttentionAtom):
    """Multiply-adds. Queries and keys are both read along their depth, so nothing is transposed."""

    def __init__(
        self, cursor: Cursor, tiling: Tiling, tiles: Sequence[Tile], thread: SSAValue
    ) -> None:
        super().__init__(cursor, tiling, tiles, thread)
        self._weights = tiles[3]
        self._columns = range(0, tiling.width, tiling.group * self.result_run)

    @staticmethod
    def shapes(tiling: Tiling) -> list[TileShape]:
        weights = TileShape(tiling.value_dtype, tiling.queries, tiling.keys, padding=2)
        return [*AttentionAtom.shapes(tiling), weights]

    @property
    def result_run(self) -> int:
        return access_lanes(self.tiling.value_dtype)

    @staticmethod
    def _rows(
        cursor: Cursor, tile: Tile, start: Index, rows: Sequence[int], across: int
    ) -> SSAValue:
        """One access from each row."""
        lanes = access_lanes(tile.shape.dtype)
        return joined(cursor, [tile.read(cursor, start, row, across, lanes) for row in rows])

    def dots(self, cursor: Cursor) -> SSAValue:
        tiling, lanes = self.tiling, access_lanes(self.tiling.key_dtype)
        start = zeros(cursor, tiling.key_dtype, len(tiling.coordinates))
        loop, cursor = loops.new_loop(cursor, 0, tiling.depth, _UNROLLED, "depth", [start])
        first_query = self.queries.offset(cursor, self.row, index_of(loop))
        first_key = self.keys.offset(cursor, self.member, index_of(loop))
        (sums,) = carried_args(loop)
        for depth in range(0, _UNROLLED, lanes):
            queries = self._rows(cursor, self.queries, first_query, tiling.row_offsets, depth)
            keys = self._rows(cursor, self.keys, first_key, tiling.key_offsets, depth)
            for lane in range(lanes):
                left = pick(
                    cursor, [queries], [lanes * row + lane for row, _ in tiling.coordinates]
                )
                right = pick(cursor, [keys], [lanes * key + lane for _, key in tiling.coordinates])
                sums = cursor.value(vector.FMAOp(left, right, sums))
        end_of(loop).operands = [sums]
        return loop.results[0]

    def zero_sums(self, cursor: Cursor) -> list[SSAValue]:
        """Vectors of zeros, each with one run of every row."""
        count = self.tiling.rows * self.result_run
        return [zeros(cursor, self.tiling.value_dtype, count)] * len(self._columns)

    def share(self, cursor: Cursor, weights: SSAValue) -> None:
        tiling, first = self.tiling, self._weights.offset(cursor, self.row, self.member)
        for lane, (row, key) in enumerate(tiling.coordinates):
            weight = pick(cursor, [weights], [lane])
            self._weights.write(
                cursor, weight, first, tiling.row_offsets[row], tiling.key_offsets[key]
            )

    def mix(
        self, cursor: Cursor, weights: SSAValue, shrink: SSAValue, sums: Sequence[SSAValue]
    ) -> list[SSAValue]:
        """Add a tile's weighted values. They are summed apart, to keep the chains short."""
        tiling, lanes = self.tiling, self.result_run
        rows, columns = zip(*itertools.product(range(tiling.rows), range(lanes)), strict=True)
        loop, inside = loops.new_loop(
            cursor, 0, tiling.keys, _UNROLLED, "key", self.zero_sums(cursor)
        )
        first_weight = self._weights.offset(inside, self.row, index_of(loop))
        first_value = self.values.offset(
            inside, index_of(loop), inside.multiply(self.member, lanes)
        )
        parts = list(carried_args(loop))
        for key in range(0, _UNROLLED, lanes):
            loaded = self._rows(inside, self._weights, first_weight, tiling.row_offsets, key)
            for lane in range(lanes):
                left = pick(inside, [loaded], [lanes * row + lane for row in rows])
                for n, column in enumerate(self._columns):
                    run = self.values.read(inside, first_value, key + lane, column, lanes)
                    parts[n] = inside.value(
                        vector.FMAOp(left, pick(inside, [run], columns), parts[n])
                    )
        end_of(loop).operands = parts
        factor = pick(cursor, [shrink], rows)
        pairs = zip(sums, loop.results, strict=True)
        return [cursor.value(vector.FMAOp(total, factor, part)) for total, part in pairs]

    def fragments(self, cursor: Cursor, sums: Sequence[SSAValue]) -> Iterator[Fragment]:
        lanes = self.result_run
        for column, total in zip(self._columns, sums, strict=True):
            for row, down in enumerate(self.tiling.row_offsets):
                yield Fragment(
                    down, column, pick(cursor, [total], range(lanes * row, lanes * (row + 1)))
                )
