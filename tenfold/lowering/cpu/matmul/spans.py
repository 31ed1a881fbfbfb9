"""Pieces of a product's axes, and loops over them."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import SSAValue

from tenfold.dialect.builder import Cursor
from tenfold.dialect.layout import Index
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.loops import Width, index_of

# What stands for the index of each of the product's axes.
Indices = dict[SSAValue, SSAValue]


class Span(NamedTuple):
    """The part of one of the product's axes that is being worked on."""

    axis: scf.ForOp
    start: SSAValue
    stop: Index

    def starts(self, cursor: Cursor, step: Index, name: str | None) -> tuple[SSAValue, Cursor]:
        """A loop over it. Gives the index, and a cursor in the loop."""
        loop, inside = loops.new_loop(cursor, self.start, self.stop, step, name)
        return index_of(loop), inside

    def in_pieces(self, cursor: Cursor, size: Index, name: str) -> tuple[Span, Cursor]:
        start, inside = self.starts(cursor, size, name)
        return Span(self.axis, start, inside.block_end(start, size, self.stop)), inside

    def part(self, cursor: Cursor, within: Span) -> Span:
        """What it has of a block that is counted from its own start."""
        start, stop = (cursor.smaller(cursor.add(self.start, n), self.stop) for n in within[1:])
        return Span(self.axis, cursor.index(start), stop)

    def loop(self, cursor: Cursor, indices: Indices, width: Width | None = None) -> Cursor:
        """A loop over its elements, whose index then stands for the axis's in `indices`."""
        own = index_of(self.axis)
        loop, inside = loops.new_loop(cursor, self.start, self.stop, 1, own.name_hint)
        indices[own] = index_of(loop)
        if width is not None:
            width.mark(loop)
        return inside
