"""Copies a block of a product's factor into a small buffer, converted and free of strides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects import memref, scf
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.builder import Cursor
from tenfold.dialect.elementwise import primitive_of
from tenfold.dialect.layout import Index, buffer_type
from tenfold.dialect.target.prefetch import PrefetchOp
from tenfold.dialect.tensor.values import CastOp
from tenfold.dialect.types import dtype_of, vector_type
from tenfold.lowering.cpu.matmul.spans import Indices, Span
from tenfold.lowering.transforms import loops, vectors
from tenfold.lowering.transforms.loops import TINY_EXTENT, index_of

# The pieces of rows that are packed are too short for the CPU to fetch ahead by itself.
ROWS_AHEAD = 8


def allocate(cursor: Cursor, like: SSAValue, size: Index, name: str) -> SSAValue:
    alloc = memref.AllocOp([cursor.index(size)], [], buffer_type(dtype_of(like.type)))
    return cursor.value(alloc, name)


class Factor(NamedTuple):
    value: SSAValue
    ops: Sequence[Operation]
    """Those that compute it from the indices."""

    @property
    def loads(self) -> list[memref.LoadOp]:
        return [op for op in self.ops if isinstance(op, memref.LoadOp)]

    def runs_along(self, axis: scf.ForOp) -> bool:
        """Whether its neighbours on this axis share cache lines, and can be read as a vector."""
        return bool(self.ops) and all(
            abs(loops.stride_along(op, index_of(axis))) <= TINY_EXTENT
            if isinstance(op, memref.LoadOp)
            else isinstance(op, CastOp) or primitive_of(op) is not None
            for op in self.ops
        )

    def at(self, cursor: Cursor, indices: Indices) -> SSAValue:
        for op in self.ops:
            cursor.insert(op.clone(indices))
        return indices.get(self.value, self.value)

    def vector_at(
        self, cursor: Cursor, indices: Indices, lanes: dict[scf.ForOp, int], *, is_whole: bool
    ) -> SSAValue:
        """Unless the vector `is_whole`, it may reach past the factor's end, and is filled up.

        `tenfold-cpu-vectorize` would not do, since a vector here may be wider than its loop's step.
        """
        shape, copies = tuple(lanes.values()), Indices()
        for op in self.ops:
            (result,) = op.results
            if isinstance(op, memref.LoadOp):
                axes = map(index_of, lanes)
                along = [op.indices.index(a) if a in op.indices else None for a in axes]
                place = [indices.get(index, index) for index in op.indices]
                inside = [is_whole or dimension is None for dimension in along]
                copy = vectors.read(cursor, op.memref, place, shape, along, are_inside=inside)
            else:
                operands = [copies.get(v) or vectors.splat(cursor, v, shape) for v in op.operands]
                type = vector_type(dtype_of(result.type), shape)
                copy = cursor.value(op.create(operands=operands, result_types=[type]))
            copies[result] = copy
        return copies[self.value]

    def prefetch(self, cursor: Cursor, indices: Indices) -> None:
        for load in self.loads:
            cursor.insert(PrefetchOp.create(operands=[indices.get(v, v) for v in load.operands]))


@dataclass(frozen=True)
class Panels:
    """A panel has a few rows or columns side by side, for each term of a slab in turn.

    What the last panel has to spare is filled too: old bytes may be subnormal, and so slow.
    """

    view: SSAValue
    """It takes the index at which a panel starts, the term, and a place within the panel."""
    width: int
    across: Span
    slab: Span

    @staticmethod
    def holding(
        cursor: Cursor, memory: SSAValue, width: int, pitch: Index, across: Span, slab: Span
    ) -> Panels:
        """Each panel has room for `pitch` terms, which must be more than the slab has."""
        before = cursor.multiply(across.start, pitch), cursor.multiply(slab.start, width)
        offset = cursor.subtract(0, cursor.add(*before))
        sizes = [across.stop, cursor.add(slab.stop, 1), _whole_vector(width)]
        view = loops.new_view(cursor, memory, sizes, [pitch, width, 1], offset)
        return Panels(view, width, across, slab)

    def pack(self, cursor: Cursor, factor: Factor, batch: Indices) -> None:
        if factor.runs_along(self.across.axis):
            self._copy_vectors(cursor, factor, batch)
            return
        panel, cursor = self.across.in_pieces(cursor, self.width, "panel")
        self._clear_if_partial(cursor, panel)
        done = panel.start, self.slab.start
        if factor.runs_along(self.slab.axis):
            done = self._copy_squares(cursor, factor, batch, panel)
        self._copy_elements(cursor, factor, batch, panel, done)

    def _at(self, batch: Indices, across: SSAValue, k: SSAValue) -> Indices:
        return batch | {index_of(self.across.axis): across, index_of(self.slab.axis): k}

    def _copy_vectors(self, cursor: Cursor, factor: Factor, batch: Indices) -> None:
        """Lanes beyond a panel's width fall on the next term, which then overwrites them."""
        k, cursor = self.slab.starts(cursor, 1, "k")
        ahead = cursor.index(cursor.add(k, ROWS_AHEAD))
        start, cursor = self.across.starts(cursor, self.width, "panel")
        factor.prefetch(cursor, self._at(batch, start, ahead))
        lanes = {self.across.axis: _whole_vector(self.width)}
        value = factor.vector_at(cursor, self._at(batch, start, k), lanes, is_whole=False)
        vectors.write(cursor, value, self.view, [start, k, 0], [2])

    def _clear_if_partial(self, cursor: Cursor, panel: Span) -> None:
        is_whole = cursor.compare(cursor.subtract(panel.stop, panel.start), "eq", self.width)
        stop = cursor.choose(is_whole, self.slab.start, self.slab.stop)
        k, cursor = self.slab._replace(stop=stop).starts(cursor, 1, "k")
        zeros = vectors.zeros(cursor, dtype_of(self.view.type), self.width)
        vectors.write(cursor, zeros, self.view, [panel.start, k, 0], [2])

    def _copy_squares(
        self, cursor: Cursor, factor: Factor, batch: Indices, panel: Span
    ) -> tuple[SSAValue, SSAValue]:
        """Turn a transposed factor's squares in registers. Give where the whole ones end."""
        side = self.width // 2
        across, down = (cursor.end_of_whole(s.start, s.stop, side) for s in (panel, self.slab))
        ends = cursor.index(across), cursor.index(down)
        start, inside = panel._replace(stop=ends[0]).starts(cursor, side, "half")
        k, inside = self.slab._replace(stop=ends[1]).starts(inside, side, "square")
        lanes = {panel.axis: side, self.slab.axis: side}
        value = factor.vector_at(inside, self._at(batch, start, k), lanes, is_whole=True)
        place = [panel.start, k, inside.subtract(start, panel.start)]
        vectors.write(inside, value, self.view, place, [2, 1])
        return ends

    def _copy_elements(
        self,
        cursor: Cursor,
        factor: Factor,
        batch: Indices,
        panel: Span,
        done: tuple[SSAValue, SSAValue],
    ) -> None:
        """All but those that come before `done` on both axes."""
        index, cursor = panel.starts(cursor, 1, index_of(panel.axis).name_hint)
        first = cursor.choose(cursor.compare(index, "slt", done[0]), done[1], self.slab.start)
        k, cursor = self.slab._replace(start=first).starts(cursor, 1, "k")
        value = factor.at(cursor, self._at(batch, index, k))
        loops.store(cursor, value, self.view, [panel.start, k, cursor.subtract(index, panel.start)])


def _whole_vector(width: int) -> int:
    return 1 << (width - 1).bit_length()
