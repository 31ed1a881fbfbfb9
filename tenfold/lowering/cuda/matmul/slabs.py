"""Copy a slab of one factor into shared memory, in two steps with the multiplying in between.

Past an edge of the matrix a thread reads the last elements again, so nothing is read outside the
array. Spare rows and columns only reach sums that nobody uses. Spare `k` would reach real sums, so
they are replaced by zeros in both factors: a zero in one alone would make NaN of an infinity.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from xdsl.dialects import arith, scf
from xdsl.ir import SSAValue

from tenfold.dialect.builder import Cursor
from tenfold.dialect.layout import Index
from tenfold.dialect.target.fragments import StoreSharedOp
from tenfold.dialect.target.gpu import THREADS
from tenfold.lowering.cuda.matmul.cores import Cores, converted, digits
from tenfold.lowering.cuda.matmul.factors import Factor, whole_extent
from tenfold.lowering.cuda.threads.map_threads import THREADS_PER_LINE
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.vectors import pick, read, splat, zeros


class SlabCopy:
    """One thread's part: a few vectors, which lie along the array as adjacent threads do."""

    def __init__(
        self,
        cursor: Cursor,
        cores: Cores,
        factor: Factor,
        thread: SSAValue,
        corner: Mapping[SSAValue, SSAValue],
    ) -> None:
        """`corner` gives the nest's indices at the first element of the tile."""
        self._cores, self._factor, self._corner = cores, factor, corner
        self._along = factor.fold if factor.runs_along_depth else factor.axis
        # Reversing a pair leads from (row, column) in the array to (position, k), and back.
        order = 1 if factor.runs_along_depth else -1
        rows, length = (cores.tiling.side, cores.tiling.depth)[::order]
        across = max(min(length // cores.lanes, THREADS_PER_LINE), THREADS // rows)
        column, row = digits(cursor, thread, across)
        position, self._k = (row, cursor.multiply(column, cores.lanes))[::order]
        self._offset = cores.offset(cursor, factor, position, self._k)

        places = itertools.product(
            range(0, rows, THREADS // across), range(0, length, across * cores.lanes)
        )
        # The position and `k` of each vector, counted from the first one's.
        self._vectors = [place[::order] for place in places]
        first = cursor.add(corner[loops.index_of(factor.axis)], position)
        self._positions = [
            self._kept_inside(cursor, cursor.add(first, distance), factor.axis)
            for distance, _ in self._vectors
        ]

    def _kept_inside(self, cursor: Cursor, index: Index, axis: scf.ForOp) -> Index:
        last = cursor.subtract(whole_extent(axis), 1)
        if axis is self._along:  # the last vector, which may be partial
            last = cursor.compute(arith.AndIOp, last, -self._cores.lanes)
        return cursor.smaller(index, last)

    def nothing(self, cursor: Cursor) -> list[SSAValue]:
        """What stands for a slab that is not fetched."""
        return [zeros(cursor, self._factor.dtypes[0], self._cores.lanes)] * len(self._vectors)

    def fetch(self, cursor: Cursor, start: Index, *, is_whole: bool) -> list[SSAValue]:
        """Load the slab that begins at `k = start`. Only a whole one does not wait for memory."""
        fold, lanes = self._factor.fold, self._cores.lanes
        first, fetched = cursor.add(start, self._k), []
        for position, (_, distance) in zip(self._positions, self._vectors, strict=True):
            k = cursor.add(first, distance)
            if is_whole:
                fetched.append(self._read(cursor, position, k, is_inside=self._along is fold))
                continue
            loaded = self._read(
                cursor, position, self._kept_inside(cursor, k, fold), is_inside=False
            )
            is_real = cursor.compare(k, "slt", whole_extent(fold), "is_real")
            mask = splat(cursor, is_real, (lanes,))
            nothing = zeros(cursor, self._factor.dtypes[0], lanes)
            fetched.append(loops.compute(cursor, "select", mask, loaded, nothing))
        return fetched

    def _read(self, cursor: Cursor, position: Index, k: Index, *, is_inside: bool) -> SSAValue:
        """Lanes that are not inside the array are zero."""
        factor = self._factor
        values = {
            **self._corner,
            loops.index_of(factor.axis): cursor.index(position),
            loops.index_of(factor.fold): cursor.index(k),
        }
        place = [values[index] for index in factor.load.indices]
        along, lanes = [factor.load.indices.index(loops.index_of(self._along))], self._cores.lanes
        fetched = read(cursor, factor.load.memref, place, (lanes,), along, are_inside=[is_inside])
        fetched.name_hint = "fetched"
        return fetched

    def put(
        self, cursor: Cursor, fetched: Sequence[SSAValue], memory: SSAValue, slab: Index
    ) -> None:
        """Convert the vectors, and store them in the slab that begins at this offset."""
        cores, factor, first = self._cores, self._factor, cursor.add(slab, self._offset)
        for value, (position, k) in zip(fetched, self._vectors, strict=True):
            parts = [self._converted(cursor, value)]
            if not cores.keeps_vectors(factor):
                parts = [pick(cursor, parts, [lane]) for lane in range(cores.lanes)]
            for lane, part in enumerate(parts):
                place = cursor.add(first, cores.offset(cursor, factor, position, k + lane))
                cursor.insert(StoreSharedOp.of(part, memory, cursor.index(place)))

    def _converted(self, cursor: Cursor, value: SSAValue) -> SSAValue:
        *earlier, last = self._factor.dtypes
        if self._cores.slab_dtype.itemsize >= last.itemsize:  # tensor cores stop before it
            earlier.append(last)
        for dtype in (*earlier, self._cores.slab_dtype):
            value = converted(cursor, value, dtype)
        return value
