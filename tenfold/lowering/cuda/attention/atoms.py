"""The two products of a fused attention, from tiles in shared memory to sums in registers."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from xdsl.dialects import vector
from xdsl.ir import SSAValue

from tenfold.dialect.builder import OpBuilder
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
        self, builder: OpBuilder, tiling: Tiling, tiles: Sequence[Tile], thread: SSAValue
    ) -> None:
        self.tiling, (self.queries, self.keys, self.values, *_) = tiling, tiles
        self._lane, warp = delinearize(builder, thread, WARP)
        self.member, group = delinearize(builder, self._lane, tiling.group)
        self._first_of_warp = builder.multiply(warp, tiling.row_offsets.stop)
        self.row = builder.add(self._first_of_warp, group)
        """The thread's first query in the tile."""

    @staticmethod
    def shapes(tiling: Tiling) -> list[TileShape]:
        return [
            TileShape(tiling.key_dtype, tiling.queries, tiling.depth),
            TileShape(tiling.key_dtype, tiling.keys, tiling.depth),
            TileShape(tiling.value_dtype, tiling.keys, tiling.width),
        ]

    @abstractmethod
    def dots(self, builder: OpBuilder) -> SSAValue:
        """The dot products of the thread's queries and keys, in `Tiling.coordinates` order."""

    @abstractmethod
    def zero_sums(self, builder: OpBuilder) -> list[SSAValue]:
        """The vectors in which a thread adds up its results, all zero."""

    def share(self, builder: OpBuilder, weights: SSAValue) -> None:  # noqa: B027
        """Pass the weights to the rest of the group, if `mix` needs that. A barrier must follow."""

    @abstractmethod
    def mix(
        self, builder: OpBuilder, weights: SSAValue, shrink: SSAValue, sums: Sequence[SSAValue]
    ) -> list[SSAValue]:
        """`sums * shrink + weights @ values`, where `shrink` has a lane for each row."""

    @property
    @abstractmethod
    def result_run(self) -> int:
        """The adjacent results that a thread holds."""

    @abstractmethod
    def fragments(self, builder: OpBuilder, sums: Sequence[SSAValue]) -> Iterator[Fragment]: ...


class TensorCoreAttention(AttentionAtom):
    """Tensor cores. A warp has strips of 16 queries, and two weight fragments are an operand."""

    result_run = 2

    def __init__(
        self, builder: OpBuilder, tiling: Tiling, tiles: Sequence[Tile], thread: SSAValue
    ) -> None:
        super().__init__(builder, tiling, tiles, thread)
        # Each thread names one row of one 8x8 quarter of a square, as `mma` wants the quarters.
        row, low, high = delinearize(builder, self._lane, HALF, 2)
        down, across = scaled(builder, row, low, HALF), builder.multiply(high, HALF)
        transposed = scaled(builder, row, high, HALF), builder.multiply(low, HALF)
        self._reads = {
            self.queries: self.queries.offset(
                builder, builder.add(self._first_of_warp, down), across
            ),
            self.keys: self.keys.offset(builder, *transposed),
            self.values: self.values.offset(builder, down, across),
        }
        self._strips = range(tiling.rows // 2)

    def _square(self, builder: OpBuilder, tile: Tile, down: int, across: int) -> SSAValue:
        at, is_values = tile.moved(builder, self._reads[tile], down, across), tile is self.values
        return builder.value(
            LoadMatricesOp.of(tile.memory, at, tile.shape.dtype, transposed=is_values)
        )

    def _add_products(
        self,
        builder: OpBuilder,
        lefts: list[SSAValue],
        right: SSAValue,
        sums: list[SSAValue],
        at: int,
    ) -> None:
        """`sums` has a fragment for each strip, for each 8 columns."""
        halves = [pick(builder, [right], lanes) for lanes in (range(4), range(4, 8))]
        for (strip, left), half in itertools.product(enumerate(lefts), range(2)):
            n = (at // HALF + half) * len(lefts) + strip
            sums[n] = builder.value(MmaOp.of(left, halves[half], sums[n]))

    def dots(self, builder: OpBuilder) -> SSAValue:
        tiling = self.tiling
        sums = [zeros(builder, FLOAT32, 4)] * (tiling.keys // HALF * len(self._strips))
        for depth in range(0, tiling.depth, SQUARE):
            lefts = [self._square(builder, self.queries, SQUARE * s, depth) for s in self._strips]
            for key in range(0, tiling.keys, SQUARE):
                self._add_products(
                    builder, lefts, self._square(builder, self.keys, key, depth), sums, key
                )
        lanes = [2 * (key // 2 * tiling.rows + row) + key % 2 for row, key in tiling.coordinates]
        return pick(builder, [joined(builder, sums)], lanes)

    def zero_sums(self, builder: OpBuilder) -> list[SSAValue]:
        return [zeros(builder, FLOAT32, 4)] * (self.tiling.width // HALF * len(self._strips))

    def mix(
        self, builder: OpBuilder, weights: SSAValue, shrink: SSAValue, sums: Sequence[SSAValue]
    ) -> list[SSAValue]:
        tiling = self.tiling
        factors = [
            pick(builder, [shrink], [2 * s, 2 * s, 2 * s + 1, 2 * s + 1]) for s in self._strips
        ]
        sums = [loops.compute(builder, "multiply", *p) for p in zip(sums, itertools.cycle(factors))]
        for key in range(0, tiling.keys, SQUARE):
            lefts = []
            for strip in self._strips:
                coordinates = (
                    (2 * strip + h, key // 4 + 2 * j + i)
                    for j, h, i in itertools.product((0, 1), repeat=3)
                )
                floats = pick(builder, [weights], list(map(tiling.coordinates.index, coordinates)))
                lefts.append(builder.value(PackOp.of(floats, tiling.value_dtype)))
            for column in range(0, tiling.width, SQUARE):
                right = self._square(builder, self.values, key, column)
                self._add_products(builder, lefts, right, sums, column)
        return sums

    def fragments(self, builder: OpBuilder, sums: Sequence[SSAValue]) -> Iterator[Fragment]:
        coordinates = itertools.product(range(0, self.tiling.width, HALF), self._strips)
        for (column, strip), fragment in zip(coordinates, sums, strict=True):
            yield Fragment(SQUARE * strip, column, pick(builder, [fragment], (0, 1)))
            yield Fragment(SQUARE * strip + HALF, column, pick(builder, [fragment], (2, 3)))


class FmaAttention(AttentionAtom):
    """Multiply-adds. Queries and keys are both read along their depth, so nothing is transposed."""

    def __init__(
        self, builder: OpBuilder, tiling: Tiling, tiles: Sequence[Tile], thread: SSAValue
    ) -> None:
        super().__init__(builder, tiling, tiles, thread)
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
        builder: OpBuilder, tile: Tile, start: Index, rows: Sequence[int], across: int
    ) -> SSAValue:
        """One access from each row."""
        lanes = access_lanes(tile.shape.dtype)
        return joined(builder, [tile.read(builder, start, row, across, lanes) for row in rows])

    def dots(self, builder: OpBuilder) -> SSAValue:
        tiling, lanes = self.tiling, access_lanes(self.tiling.key_dtype)
        start = zeros(builder, tiling.key_dtype, len(tiling.coordinates))
        loop, builder = loops.new_loop(builder, 0, tiling.depth, _UNROLLED, "depth", [start])
        first_query = self.queries.offset(builder, self.row, index_of(loop))
        first_key = self.keys.offset(builder, self.member, index_of(loop))
        (sums,) = carried_args(loop)
        for depth in range(0, _UNROLLED, lanes):
            queries = self._rows(builder, self.queries, first_query, tiling.row_offsets, depth)
            keys = self._rows(builder, self.keys, first_key, tiling.key_offsets, depth)
            for lane in range(lanes):
                left = pick(
                    builder, [queries], [lanes * row + lane for row, _ in tiling.coordinates]
                )
                right = pick(builder, [keys], [lanes * key + lane for _, key in tiling.coordinates])
                sums = builder.value(vector.FMAOp(left, right, sums))
        end_of(loop).operands = [sums]
        return loop.results[0]

    def zero_sums(self, builder: OpBuilder) -> list[SSAValue]:
        """Vectors of zeros, each with one run of every row."""
        count = self.tiling.rows * self.result_run
        return [zeros(builder, self.tiling.value_dtype, count)] * len(self._columns)

    def share(self, builder: OpBuilder, weights: SSAValue) -> None:
        tiling, first = self.tiling, self._weights.offset(builder, self.row, self.member)
        for lane, (row, key) in enumerate(tiling.coordinates):
            weight = pick(builder, [weights], [lane])
            self._weights.write(
                builder, weight, first, tiling.row_offsets[row], tiling.key_offsets[key]
            )

    def mix(
        self, builder: OpBuilder, weights: SSAValue, shrink: SSAValue, sums: Sequence[SSAValue]
    ) -> list[SSAValue]:
        """Add a tile's weighted values. They are summed apart, to keep the chains short."""
        tiling, lanes = self.tiling, self.result_run
        rows, columns = zip(*itertools.product(range(tiling.rows), range(lanes)), strict=True)
        loop, inside = loops.new_loop(
            builder, 0, tiling.keys, _UNROLLED, "key", self.zero_sums(builder)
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
        factor = pick(builder, [shrink], rows)
        pairs = zip(sums, loop.results, strict=True)
        return [builder.value(vector.FMAOp(total, factor, part)) for total, part in pairs]

    def fragments(self, builder: OpBuilder, sums: Sequence[SSAValue]) -> Iterator[Fragment]:
        lanes = self.result_run
        for column, total in zip(self._columns, sums, strict=True):
            for row, down in enumerate(self.tiling.row_offsets):
                yield Fragment(
                    down, column, pick(builder, [total], range(lanes * row, lanes * (row + 1)))
                )
