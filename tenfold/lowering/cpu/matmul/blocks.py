"""Pieces of a product's axes, and the code that reads one of its factors there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects import memref, scf, vector
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.cursor import Cursor
from tenfold.dialect.elementwise import primitive_of
from tenfold.dialect.layout import Index
from tenfold.dialect.prefetch import PrefetchOp
from tenfold.dialect.types import dtype_of, vector_type
from tenfold.dialect.values import CastOp
from tenfold.lowering import loops
from tenfold.lowering.loops import TINY_EXTENT, Width, index_of
from tenfold.lowering.vectorize import in_bounds_of, permutation_of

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
        """Unless the vector `is_whole`, it may reach past the factor's end, and is filled up."""
        shape, vectors = tuple(lanes.values()), Indices()

        def vector_of(value: SSAValue) -> SSAValue:
            if value in vectors:
                return vectors[value]
            return cursor.value(vector.BroadcastOp(value, vector_type(dtype_of(value.type), shape)))

        for op in self.ops:
            dtype = dtype_of(op.results[0].type)
            type = vector_type(dtype, shape)
            if isinstance(op, memref.LoadOp):
                axes = map(index_of, lanes)
                dimensions = tuple(op.indices.index(a) if a in op.indices else None for a in axes)
                copy: Operation = vector.TransferReadOp(
                    op.memref,
                    [indices.get(index, index) for index in op.indices],
                    cursor.constant(dtype.type(0)),
                    type,
                    in_bounds_of(tuple(is_whole or d is None for d in dimensions)),
                    permutation_of(len(op.indices), dimensions),
                )
            else:
                copy = op.create(operands=list(map(vector_of, op.operands)), result_types=[type])
            vectors[op.results[0]] = cursor.value(copy)
        return vectors[self.value]

    def prefetch(self, cursor: Cursor, indices: Indices) -> None:
        for load in self.loads:
            cursor.insert(PrefetchOp.create(operands=[indices.get(v, v) for v in load.operands]))
