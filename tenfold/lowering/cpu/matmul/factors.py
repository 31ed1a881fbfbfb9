"""Where the micro-kernel finds a product's factors: in place, or packed in one of two ways."""

from __future__ import annotations

from xdsl.ir import SSAValue

from tenfold.dialect.cursor import Cursor
from tenfold.dialect.layout import Index
from tenfold.lowering import loops
from tenfold.lowering.cpu.matmul.blocks import Factor, Indices, Span
from tenfold.lowering.cpu.matmul.micro_kernel import CHAIN_TERMS, MicroTile, Strip
from tenfold.lowering.cpu.matmul.packing import Panels, allocate
from tenfold.lowering.loops import Width, index_of
from tenfold.lowering.products import Product, ops_behind

# Strips of the left factor that are packed at a time: several cache lines of a transposed one.
PACKED_STRIPS = 16
# Between the starts of packed rows. The extra keeps them from competing for the same cache sets.
_ROW_PITCH = CHAIN_TERMS + 16


class Factors:
    """Call the methods in their order here, each inside the loops of the last.

    The right factor is always packed into panels. So is a transposed left one. Any other left one
    is read in place if it is a plain load, and otherwise computed once into rows.
    """

    def __init__(self, product: Product, micro: MicroTile) -> None:
        self._product, self._micro, body = product, micro, loops.body_of(product.fold)
        self._left = left = Factor(product.left, ops_behind(product.left, body))
        self._right = Factor(product.right, ops_behind(product.right, body))
        self._is_transposed = left.runs_along(product.rows) and not left.runs_along(product.fold)
        is_plain = len(left.ops) == 1 and left.ops == left.loads
        self.packs_left = self._is_transposed or not is_plain

    def allocate(self, cursor: Cursor, depth: Index, columns: Index) -> list[SSAValue]:
        """If it `packs_left`, a slab must be no deeper than `CHAIN_TERMS`."""
        # The extra term keeps panels from competing for the same cache sets.
        self._pitch = cursor.add(depth, 1)
        size = cursor.multiply(columns, self._pitch)
        self._buffers = [allocate(cursor, self._product.right, size, "right")]
        if self.packs_left:
            pitch = self._pitch if self._is_transposed else _ROW_PITCH
            size = cursor.multiply(pitch, PACKED_STRIPS * self._micro.rows)
            self._buffers.append(allocate(cursor, self._product.left, size, "left"))
        return self._buffers

    def pack_right(self, cursor: Cursor, batch: Indices, slab: Span, columns: Span) -> None:
        width, self._batch, self._slab = self._micro.columns, batch, slab
        panels = Panels.holding(cursor, self._buffers[0], width, self._pitch, columns, slab)
        panels.pack(cursor, self._right, batch)
        self.panels = panels.view

    def pack_left(self, cursor: Cursor, rows: Span) -> None:
        if not self.packs_left:
            return
        memory, slab = self._buffers[1], self._slab
        if self._is_transposed:
            panels = Panels.holding(cursor, memory, self._micro.rows, self._pitch, rows, slab)
            panels.pack(cursor, self._left, self._batch)
            self._packed = panels.view
            return
        offset = cursor.subtract(0, cursor.add(cursor.multiply(rows.start, _ROW_PITCH), slab.start))
        sizes, indices = [rows.stop, slab.stop], dict(self._batch)
        self._packed = loops.new_view(cursor, memory, sizes, [_ROW_PITCH, 1], offset)
        cursor = slab.loop(rows.loop(cursor, indices), indices, Width(self._micro.columns))
        value = self._left.at(cursor, indices)
        loops.store(cursor, value, self._packed, [indices[index_of(b.axis)] for b in (rows, slab)])

    def strip(self, cursor: Cursor, strip: Span) -> Strip:
        if self._is_transposed:
            return lambda cursor, row, k: loops.load(cursor, self._packed, [strip.start, k, row])
        # A strip that reaches past the end repeats the last row.
        last = cursor.subtract(strip.stop, 1)
        later = (cursor.add(strip.start, row) for row in range(1, self._micro.rows))
        rows = [strip.start, *(cursor.index(cursor.smaller(row, last)) for row in later)]

        def load(cursor: Cursor, row: int, k: SSAValue) -> SSAValue:
            if self.packs_left:
                return loops.load(cursor, self._packed, [rows[row], k])
            return self._left.at(cursor, self._at(rows[row], k))

        return load

    def prefetch_next_strip(self, cursor: Cursor, strip: Span, terms: Span, part: Index) -> None:
        """Each panel asks for another `part` of its rows, so that the wait is spread out."""
        if self.packs_left:
            return
        k = cursor.index(cursor.add(terms.start, part))
        for row in range(self._micro.rows):
            self._left.prefetch(cursor, self._at(cursor.index(cursor.add(strip.stop, row)), k))

    def _at(self, row: SSAValue, k: SSAValue) -> Indices:
        return self._batch | {index_of(self._product.rows): row, index_of(self._product.fold): k}
