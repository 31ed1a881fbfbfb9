"""Where the micro-kernel finds a product's factors: in place, or packed in one of two ways."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import SSAValue

from tenfold.dialect.builder import Cursor
from tenfold.dialect.layout import Index
from tenfold.lowering.analysis.products import Product, ops_behind
from tenfold.lowering.cpu.matmul.micro_kernel import CHAIN_TERMS, MicroTile, Strip
from tenfold.lowering.cpu.matmul.packing import Factor, Panels, allocate
from tenfold.lowering.cpu.matmul.spans import Indices, Span
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.loops import Width, index_of

# Strips of the left factor that are packed at a time: several cache lines of a transposed one.
PACKED_STRIPS = 16
# Between the starts of packed rows. The extra keeps them from competing for the same cache sets.
_ROW_PITCH = CHAIN_TERMS + 16


class Factors:
    """The right factor is always packed into panels. So is a transposed left one. Any other left
    one is read in place if it is a plain load, and otherwise computed once into rows.
    """

    def __init__(self, product: Product, micro: MicroTile) -> None:
        self.product, self.micro, body = product, micro, loops.body_of(product.fold)
        self.left = left = Factor(product.left, ops_behind(product.left, body))
        self.right = Factor(product.right, ops_behind(product.right, body))
        self.is_transposed = left.runs_along(product.rows) and not left.runs_along(product.fold)
        is_plain = len(left.ops) == 1 and left.ops == left.loads
        self.packs_left = self.is_transposed or not is_plain

    def allocate(self, cursor: Cursor, depth: Index, columns: Index) -> Buffers:
        """If it `packs_left`, a slab must be no deeper than `CHAIN_TERMS`."""
        # The extra term keeps panels from competing for the same cache sets.
        pitch = cursor.add(depth, 1)
        right = allocate(cursor, self.product.right, cursor.multiply(columns, pitch), "right")
        if not self.packs_left:
            return Buffers(self, pitch, right, None)
        rows = PACKED_STRIPS * self.micro.rows
        size = cursor.multiply(pitch if self.is_transposed else _ROW_PITCH, rows)
        return Buffers(self, pitch, right, allocate(cursor, self.product.left, size, "left"))


class Buffers(NamedTuple):
    """A tile's room for one slab of each factor that is packed."""

    factors: Factors
    pitch: Index
    right: SSAValue
    left: SSAValue | None

    def pack_right(self, cursor: Cursor, batch: Indices, slab: Span, columns: Span) -> SSAValue:
        """Gives the view of its panels."""
        width = self.factors.micro.columns
        panels = Panels.holding(cursor, self.right, width, self.pitch, columns, slab)
        panels.pack(cursor, self.factors.right, batch)
        return panels.view

    def pack_left(self, cursor: Cursor, batch: Indices, slab: Span, rows: Span) -> LeftRows:
        factors, micro = self.factors, self.factors.micro
        if self.left is None:
            return LeftRows(factors, batch, None)
        if factors.is_transposed:
            panels = Panels.holding(cursor, self.left, micro.rows, self.pitch, rows, slab)
            panels.pack(cursor, factors.left, batch)
            return LeftRows(factors, batch, panels.view)
        offset = cursor.subtract(0, cursor.add(cursor.multiply(rows.start, _ROW_PITCH), slab.start))
        sizes, indices = [rows.stop, slab.stop], dict(batch)
        view = loops.new_view(cursor, self.left, sizes, [_ROW_PITCH, 1], offset)
        cursor = slab.loop(rows.loop(cursor, indices), indices, Width(micro.columns))
        value = factors.left.at(cursor, indices)
        loops.store(cursor, value, view, [indices[index_of(span.axis)] for span in (rows, slab)])
        return LeftRows(factors, batch, view)


class LeftRows(NamedTuple):
    """Some strips of the left factor, ready for the micro-kernel."""

    factors: Factors
    batch: Indices
    packed: SSAValue | None
    """None if they are read in place."""

    def strip(self, cursor: Cursor, strip: Span) -> Strip:
        packed = self.packed
        if packed is not None and self.factors.is_transposed:
            return lambda cursor, row, k: loops.load(cursor, packed, [strip.start, k, row])
        # A strip that reaches past the end repeats the last row.
        last = cursor.subtract(strip.stop, 1)
        later = (cursor.add(strip.start, row) for row in range(1, self.factors.micro.rows))
        rows = [strip.start, *(cursor.index(cursor.smaller(row, last)) for row in later)]
        if packed is not None:
            return lambda cursor, row, k: loops.load(cursor, packed, [rows[row], k])
        return lambda cursor, row, k: self.factors.left.at(cursor, self._at(rows[row], k))

    def prefetch_next_strip(self, cursor: Cursor, strip: Span, terms: Span, part: Index) -> None:
        """Each panel asks for another `part` of its rows, so that the wait is spread out."""
        if self.packed is not None:
            return
        k = cursor.index(cursor.add(terms.start, part))
        for number in range(self.factors.micro.rows):
            row = cursor.index(cursor.add(strip.stop, number))
            self.factors.left.prefetch(cursor, self._at(row, k))

    def _at(self, row: SSAValue, k: SSAValue) -> Indices:
        product = self.factors.product
        return self.batch | {index_of(product.rows): row, index_of(product.fold): k}
