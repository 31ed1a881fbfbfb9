"""Copies a block of a product's factor into a small buffer, converted and free of strides.

The copies are plain loops, marked for `tenfold-cpu-vectorize` to finish.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.dialects import arith, memref, scf
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.cursor import Cursor
from tenfold.dialect.layout import Index, memref_type
from tenfold.lowering import loops
from tenfold.lowering.loops import Width, index_of
from tenfold.lowering.vector_axes import is_scattered

# Added to each buffer's row, so that rows do not compete for the same cache sets.
_PADDING_BYTES = 64

Indices = dict[SSAValue, SSAValue]


class Block(NamedTuple):
    """The part of one of the product's axes that is being worked on."""

    axis: scf.ForOp
    start: Index
    stop: Index

    def in_pieces(self, cursor: Cursor, size: int, name: str) -> tuple[Block, Cursor]:
        """A loop over it. Gives one piece, and a cursor in the loop."""
        loop, inside = loops.new_loop(cursor, self.start, self.stop, size, name)
        start = index_of(loop)
        return Block(self.axis, start, inside.block_end(start, size, self.stop)), inside

    def loop(self, cursor: Cursor, indices: Indices, width: Width | None = None) -> Cursor:
        """A loop over its elements, whose index then stands for the axis's in `indices`."""
        own = index_of(self.axis)
        loop, inside = loops.new_loop(cursor, self.start, self.stop, 1, own.name_hint)
        indices[own] = index_of(loop)
        if width is not None:
            width.mark(loop)
        return inside


@dataclass(frozen=True)
class Buffer:
    memory: SSAValue
    pitch: int

    @staticmethod
    def allocate(cursor: Cursor, dtype: np.dtype, rows: int, columns: int, name: str) -> Buffer:
        pitch = columns + _PADDING_BYTES // dtype.itemsize
        alloc = memref.AllocOp([], [], memref_type(dtype, (rows * pitch,)))
        return Buffer(cursor.value(alloc, name), pitch)

    def holding(self, cursor: Cursor, rows: Block, columns: Block) -> SSAValue:
        """A view that takes the indices of the whole matrix, of which it holds one block."""
        offset = cursor.subtract(
            0, cursor.add(cursor.multiply(rows.start, self.pitch), columns.start)
        )
        sizes = [rows.axis.ub, columns.axis.ub]
        return loops.new_view(cursor, self.memory, sizes, [self.pitch, 1], offset)


def pack(
    cursor: Cursor,
    factor: tuple[SSAValue, Sequence[Operation]],
    buffer: Buffer,
    blocks: tuple[Block, Block],
    batch: Indices,
    lanes: int,
) -> SSAValue:
    """`factor` is a value and the ops behind it, and `lanes` fill a register. Gives the view."""
    (value, ops), (rows, columns), indices = factor, blocks, dict(batch)
    view = buffer.holding(cursor, rows, columns)

    def copy(cursor: Cursor) -> None:
        for op in ops:
            cursor.insert(op.clone(indices))
        place = [indices[index_of(block.axis)] for block in blocks]
        loops.store(cursor, indices.get(value, value), view, place)

    scattered = [op for op in ops if is_scattered(op, columns.axis)]
    if not scattered:
        copy(columns.loop(rows.loop(cursor, indices), indices, Width(2 * lanes, lanes)))
        return view
    if not any(is_scattered(op, rows.axis) for op in scattered):
        # A transposed factor goes in squares, which turn in registers.
        extra = cursor.compute(arith.RemUIOp, cursor.subtract(rows.stop, rows.start), lanes)
        whole = cursor.subtract(rows.stop, extra)
        strip, inside = columns.in_pieces(cursor, lanes, "strip")
        square, inside = rows._replace(stop=whole).in_pieces(inside, lanes, "square")
        inside.index(1)  # made here, so that nothing stands between the two loops of a vector
        copy(square.loop(strip.loop(inside, indices, Width(lanes)), indices, Width(lanes)))
        rows = rows._replace(start=whole)
    # Use up each cache line before going on to the next.
    copy(rows.loop(columns.loop(cursor, indices, Width(lanes)), indices))
    return view
