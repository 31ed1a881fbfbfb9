"""Packing: copying a block of a factor into a small buffer, converted and free of strides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects import memref, scf
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.attributes import Width
from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.elementwise import primitive_of
from tenfold.dialect.layout import Index, buffer_type
from tenfold.dialect.target.prefetch import PrefetchOp
from tenfold.dialect.tensor.values import CastOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.contractions import Contraction
from tenfold.lowering.analysis.cost import TINY_EXTENT
from tenfold.lowering.analysis.dataflow import backward_slice
from tenfold.lowering.analysis.nests import body_of, index_of, stride_along
from tenfold.lowering.cpu.matmul.micro_kernel import CHAIN_TERMS, MicroTile, Strip
from tenfold.lowering.transforms import loops, vectors
from tenfold.lowering.transforms.rewriting import ValueMap, clone_slice
from tenfold.lowering.transforms.staging import window
from tenfold.lowering.transforms.tiling import Span

# The pieces of rows that are packed are too short for the CPU to fetch ahead by itself.
ROWS_AHEAD = 8

# Strips of the left factor that are packed at a time: several cache lines of a transposed one.
PACKED_STRIPS = 16
# Between the starts of packed rows. The extra keeps them from competing for the same cache sets.
_ROW_PITCH = CHAIN_TERMS + 16


def allocate(builder: OpBuilder, like: SSAValue, size: Index, name: str) -> SSAValue:
    alloc = memref.AllocOp([builder.index(size)], [], buffer_type(dtype_of(like.type)))
    return builder.value(alloc, name)


class Factor(NamedTuple):
    """One operand of a contraction, as an expression in the loops' indices."""

    value: SSAValue
    ops: Sequence[Operation]
    """Those that compute it from the indices."""

    @property
    def loads(self) -> list[memref.LoadOp]:
        return [op for op in self.ops if isinstance(op, memref.LoadOp)]

    def runs_along(self, axis: scf.ForOp) -> bool:
        """Whether its neighbours on this axis share cache lines, and can be read as a vector."""
        return bool(self.ops) and all(
            abs(stride_along(op, index_of(axis))) <= TINY_EXTENT
            if isinstance(op, memref.LoadOp)
            else isinstance(op, CastOp) or primitive_of(op) is not None
            for op in self.ops
        )

    def at(self, builder: OpBuilder, indices: ValueMap) -> SSAValue:
        return clone_slice(self.value, self.ops, builder, indices)

    def vector_at(
        self, builder: OpBuilder, indices: ValueMap, lanes: dict[scf.ForOp, int], *, is_whole: bool
    ) -> SSAValue:
        """A vector of its values. Unless that `is_whole`, it may be padded past the end.

        `tenfold-cpu-vectorize` would not do, since a vector here may be wider than its loop's step.
        """
        shape, copies = tuple(lanes.values()), ValueMap()
        for op in self.ops:
            (result,) = op.results
            if isinstance(op, memref.LoadOp):
                axes = map(index_of, lanes)
                along = [op.indices.index(a) if a in op.indices else None for a in axes]
                at = [indices.get(index, index) for index in op.indices]
                inside = [is_whole or dimension is None for dimension in along]
                copy = vectors.read(builder, op.memref, at, shape, along, are_inside=inside)
            else:
                operands = (copies.get(value, value) for value in op.operands)
                copy = builder.value(vectors.widen(builder, op, operands, shape))
            copies[result] = copy
        return copies[self.value]

    def prefetch(self, builder: OpBuilder, indices: ValueMap) -> None:
        for load in self.loads:
            builder.insert(PrefetchOp.create(operands=[indices.get(v, v) for v in load.operands]))


@dataclass(frozen=True)
class Panels:
    """A packed factor. Each panel has a few rows or columns side by side, for one `k` at a time.

    What the last panel has to spare is filled too: old bytes may be subnormal, and so slow.
    """

    view: SSAValue
    """It takes the index at which a panel starts, the term, and a lane within the panel."""
    width: int
    across: Span
    k_tile: Span

    @staticmethod
    def holding(
        builder: OpBuilder, memory: SSAValue, width: int, pitch: Index, across: Span, k_tile: Span
    ) -> Panels:
        """Panels in this memory, with room for `pitch` terms: more than the K-tile has."""
        before = builder.multiply(across.start, pitch), builder.multiply(k_tile.start, width)
        offset = builder.subtract(0, builder.add(*before))
        sizes = [across.stop, builder.add(k_tile.stop, 1), _whole_vector(width)]
        view = loops.new_view(builder, memory, sizes, [pitch, width, 1], offset)
        return Panels(view, width, across, k_tile)

    def pack(self, builder: OpBuilder, factor: Factor, batch: ValueMap) -> None:
        if factor.runs_along(self.across.axis):
            self._copy_vectors(builder, factor, batch)
            return
        panel, builder = self.across.strips(builder, self.width, "panel")
        self._clear_if_partial(builder, panel)
        done = panel.start, self.k_tile.start
        if factor.runs_along(self.k_tile.axis):
            done = self._copy_squares(builder, factor, batch, panel)
        self._copy_elements(builder, factor, batch, panel, done)

    def _at(self, batch: ValueMap, across: SSAValue, k: SSAValue) -> ValueMap:
        return batch | {index_of(self.across.axis): across, index_of(self.k_tile.axis): k}

    def _copy_vectors(self, builder: OpBuilder, factor: Factor, batch: ValueMap) -> None:
        """Pack by vectors. Lanes beyond a panel's width are overwritten by the next term."""
        k, builder = self.k_tile.starts(builder, 1, "k")
        ahead = builder.index(builder.add(k, ROWS_AHEAD))
        start, builder = self.across.starts(builder, self.width, "panel")
        factor.prefetch(builder, self._at(batch, start, ahead))
        lanes = {self.across.axis: _whole_vector(self.width)}
        value = factor.vector_at(builder, self._at(batch, start, k), lanes, is_whole=False)
        vectors.write(builder, value, self.view, [start, k, 0], [2])

    def _clear_if_partial(self, builder: OpBuilder, panel: Span) -> None:
        is_whole = builder.compare(builder.subtract(panel.stop, panel.start), "eq", self.width)
        stop = builder.choose(is_whole, self.k_tile.start, self.k_tile.stop)
        k, builder = self.k_tile._replace(stop=stop).starts(builder, 1, "k")
        zeros = vectors.zeros(builder, dtype_of(self.view.type), self.width)
        vectors.write(builder, zeros, self.view, [panel.start, k, 0], [2])

    def _copy_squares(
        self, builder: OpBuilder, factor: Factor, batch: ValueMap, panel: Span
    ) -> tuple[SSAValue, SSAValue]:
        """Transpose a factor's squares in registers. Gives where the whole ones end."""
        side = self.width // 2
        across, down = (builder.end_of_whole(s.start, s.stop, side) for s in (panel, self.k_tile))
        ends = builder.index(across), builder.index(down)
        start, inside = panel._replace(stop=ends[0]).starts(builder, side, "half")
        k, inside = self.k_tile._replace(stop=ends[1]).starts(inside, side, "square")
        lanes = {panel.axis: side, self.k_tile.axis: side}
        value = factor.vector_at(inside, self._at(batch, start, k), lanes, is_whole=True)
        at = [panel.start, k, inside.subtract(start, panel.start)]
        vectors.write(inside, value, self.view, at, [2, 1])
        return ends

    def _copy_elements(
        self,
        builder: OpBuilder,
        factor: Factor,
        batch: ValueMap,
        panel: Span,
        done: tuple[SSAValue, SSAValue],
    ) -> None:
        """Pack one by one all elements but those that come before `done` on both axes."""
        index, builder = panel.starts(builder, 1, index_of(panel.axis).name_hint)
        first = builder.choose(builder.compare(index, "slt", done[0]), done[1], self.k_tile.start)
        k, builder = self.k_tile._replace(start=first).starts(builder, 1, "k")
        value = factor.at(builder, self._at(batch, index, k))
        loops.store(
            builder, value, self.view, [panel.start, k, builder.subtract(index, panel.start)]
        )


def _whole_vector(width: int) -> int:
    return 1 << (width - 1).bit_length()


class Factors:
    """Where the micro-kernel finds a contraction's two factors.

    The right one is always packed into panels. So is a transposed left one. Any other left one is
    read in place if it is a plain load, and otherwise computed once into rows.
    """

    def __init__(self, contraction: Contraction, micro: MicroTile) -> None:
        self.contraction, self.micro, body = contraction, micro, body_of(contraction.reduction)
        self.left = left = Factor(contraction.left, backward_slice(contraction.left, body))
        self.right = Factor(contraction.right, backward_slice(contraction.right, body))
        along_rows, along_k = map(left.runs_along, (contraction.rows, contraction.reduction))
        self.is_transposed = along_rows and not along_k
        is_plain = len(left.ops) == 1 and left.ops == left.loads
        self.packs_left = self.is_transposed or not is_plain

    def allocate(self, builder: OpBuilder, depth: Index, columns: Index) -> PackingBuffers:
        """Make a tile's buffers. If it `packs_left`, a K-tile is no deeper than `CHAIN_TERMS`."""
        # The extra term keeps panels from competing for the same cache sets.
        pitch = builder.add(depth, 1)
        right = allocate(builder, self.contraction.right, builder.multiply(columns, pitch), "right")
        if not self.packs_left:
            return PackingBuffers(self, pitch, right, None)
        rows = PACKED_STRIPS * self.micro.rows
        size = builder.multiply(pitch if self.is_transposed else _ROW_PITCH, rows)
        left = allocate(builder, self.contraction.left, size, "left")
        return PackingBuffers(self, pitch, right, left)


class PackingBuffers(NamedTuple):
    """A tile's room for one K-tile of each factor that is packed."""

    factors: Factors
    pitch: Index
    right: SSAValue
    left: SSAValue | None

    def pack_right(
        self, builder: OpBuilder, batch: ValueMap, k_tile: Span, columns: Span
    ) -> SSAValue:
        """Pack the right factor, and give the view of its panels."""
        width = self.factors.micro.columns
        panels = Panels.holding(builder, self.right, width, self.pitch, columns, k_tile)
        panels.pack(builder, self.factors.right, batch)
        return panels.view

    def pack_left(self, builder: OpBuilder, batch: ValueMap, k_tile: Span, rows: Span) -> LeftRows:
        factors, micro = self.factors, self.factors.micro
        if self.left is None:
            return LeftRows(factors, batch, None)
        if factors.is_transposed:
            panels = Panels.holding(builder, self.left, micro.rows, self.pitch, rows, k_tile)
            panels.pack(builder, factors.left, batch)
            return LeftRows(factors, batch, panels.view)
        sizes, indices = [rows.stop, k_tile.stop], dict(batch)
        view = window(builder, self.left, sizes, _ROW_PITCH, rows.start, k_tile.start)
        builder = k_tile.loop(rows.loop(builder, indices), indices, Width(micro.columns))
        value = factors.left.at(builder, indices)
        loops.store(builder, value, view, [indices[index_of(span.axis)] for span in (rows, k_tile)])
        return LeftRows(factors, batch, view)


class LeftRows(NamedTuple):
    """Some strips of the left factor, ready for the micro-kernel."""

    factors: Factors
    batch: ValueMap
    packed: SSAValue | None
    """None if they are read in place."""

    def strip(self, builder: OpBuilder, strip: Span) -> Strip:
        packed = self.packed
        if packed is not None and self.factors.is_transposed:
            return lambda builder, row, k: loops.load(builder, packed, [strip.start, k, row])
        # A strip that reaches past the end repeats the last row.
        last = builder.subtract(strip.stop, 1)
        later = (builder.add(strip.start, row) for row in range(1, self.factors.micro.rows))
        rows = [strip.start, *(builder.index(builder.smaller(row, last)) for row in later)]
        if packed is not None:
            return lambda builder, row, k: loops.load(builder, packed, [rows[row], k])
        return lambda builder, row, k: self.factors.left.at(builder, self._at(rows[row], k))

    def prefetch_next_strip(
        self, builder: OpBuilder, strip: Span, terms: Span, part: Index
    ) -> None:
        """Prefetch a `part` of the next strip. Each panel takes another, to spread the wait."""
        if self.packed is not None:
            return
        k = builder.index(builder.add(terms.start, part))
        for number in range(self.factors.micro.rows):
            row = builder.index(builder.add(strip.stop, number))
            self.factors.left.prefetch(builder, self._at(row, k))

    def _at(self, row: SSAValue, k: SSAValue) -> ValueMap:
        contraction = self.factors.contraction
        return self.batch | {index_of(contraction.rows): row, index_of(contraction.reduction): k}
