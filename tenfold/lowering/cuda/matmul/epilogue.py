"""Hand a tile's sums to the rest of the kernel's body, through shared memory.

Threads then take adjacent vectors of the result, whichever sums they held, so that stores are
coalesced. And the body becomes one small loop, not a copy for each register.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.ir import SSAValue

from tenfold.dialect.builder import Cursor
from tenfold.dialect.layout import Index
from tenfold.dialect.target.fragments import StoreSharedOp
from tenfold.dialect.target.gpu import SHARED_BYTES, THREADS, BarrierOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.products import Product
from tenfold.lowering.analysis.vector_axes import lanes_per_register
from tenfold.lowering.cuda.matmul.cores import Cores, Seat, converted, digits, scaled
from tenfold.lowering.cuda.threads.schedule import VALUE_BITS
from tenfold.lowering.transforms import loops


class Epilogue:
    """A tile that does not fit in shared memory goes through it in bands of rows."""

    def __init__(self, product: Product, cores: Cores) -> None:
        self._product, self._cores = product, cores
        # The padding spreads the rows that a warp stores at once over the banks.
        self._height, self._pitch = cores.tiling.side, cores.tiling.side + cores.lanes
        while self.size * cores.sum_dtype.itemsize > SHARED_BYTES:
            self._height //= 2

    @property
    def size(self) -> int:
        """Of one band, with the sums of every slice."""
        return self._cores.tiling.slices * self._height * self._pitch

    def generate(
        self,
        cursor: Cursor,
        memory: SSAValue,
        thread: SSAValue,
        seat: Seat,
        corner: Mapping[SSAValue, SSAValue],
        sums: Sequence[SSAValue],
    ) -> None:
        side, height, pitch = self._cores.tiling.side, self._height, self._pitch
        runs = list(self._cores.runs(cursor, sums))
        first = scaled(cursor, seat.column, scaled(cursor, seat.row, seat.slice, height), pitch)
        bands, cursor = loops.new_loop(cursor, 0, side, height, "band")
        # Registers cannot be indexed, so each band has stores of its own.
        for top in range(0, side, height):
            inside = loops.new_if(cursor, cursor.compare(loops.index_of(bands), "eq", top))
            for run in (run for run in runs if top <= run.down < top + height):
                place = inside.add(first, (run.down - top) * pitch + run.across)
                inside.insert(StoreSharedOp.of(run.sums, memory, inside.index(place)))
        cursor.insert(BarrierOp())
        self._finish_band(cursor, memory, thread, corner, loops.index_of(bands))
        cursor.insert(BarrierOp())

    def _finish_band(
        self,
        cursor: Cursor,
        memory: SSAValue,
        thread: SSAValue,
        corner: Mapping[SSAValue, SSAValue],
        band: SSAValue,
    ) -> None:
        tiling, rows, columns = self._cores.tiling, self._product.rows, self._product.columns
        top, left = cursor.add(corner[loops.index_of(rows)], band), corner[loops.index_of(columns)]
        # The view takes the indices of the whole result, of which it holds one band.
        sizes: list[Index] = [tiling.slices, rows.ub, columns.ub]
        offset = cursor.subtract(0, scaled(cursor, left, top, self._pitch))
        strides = [self._height * self._pitch, self._pitch, 1]
        view = loops.new_view(cursor, memory, sizes, strides, offset)

        lanes = min(self._cores.lanes, lanes_per_register(columns, VALUE_BITS))
        across, down = digits(cursor, thread, tiling.side // lanes)
        start, step = scaled(cursor, left, across, lanes), THREADS * lanes // tiling.side
        bottom = cursor.block_end(top, self._height, rows.ub)
        stop = cursor.block_end(start, lanes, columns.ub)
        by_row, cursor = loops.new_loop(cursor, cursor.add(top, down), bottom, step, "row")
        by_column, cursor = loops.new_loop(cursor, start, stop, 1, "column")
        loops.Width(lanes).mark(by_column)

        row, column = loops.index_of(by_row), loops.index_of(by_column)
        total = loops.load(cursor, view, [0, row, column])
        for slice in range(1, tiling.slices):
            part = loops.load(cursor, view, [slice, row, column])
            total = loops.compute(cursor, "add", total, part)
        (result,) = self._product.fold.results
        values = {**corner, loops.index_of(rows): row, loops.index_of(columns): column}
        values[result] = converted(cursor, total, dtype_of(result.type))
        for op in loops.body_of(columns):
            if op is not self._product.fold:
                cursor.location = op.location
                cursor.insert(op.clone(values))
