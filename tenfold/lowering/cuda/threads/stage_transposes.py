"""Bring transposed operands through shared memory, so that every access to memory is coalesced."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import memref, scf
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.builder import Cursor, erase, known_index
from tenfold.dialect.layout import Index, memref_type
from tenfold.dialect.target.persistent import blocks_for
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.vector_axes import loops_in, transposed_loads
from tenfold.lowering.cuda.threads.nests import unscheduled_nests
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops

# Of a tile's side: a whole cache line, and no less than a warp.
SIDE_BYTES, MIN_SIDE = 128, 32
# More tiles would crowd other blocks out of shared memory.
MAX_STAGED = 4


@dataclass(frozen=True)
class StageTransposesPass(FunctionPass):
    """Walk the nest in square tiles. Each first copies its part of such an operand into a buffer,
    in the operand's own order. `tenfold-cuda-map-threads` puts that buffer in shared memory.
    """

    name = "tenfold-cuda-stage-transposes"

    def rewrite(self, function: FuncOp) -> None:
        for nest in unscheduled_nests(function):
            if blocks_for(nest[0]):  # its arrays are in the cache
                continue
            if loops_in(loops.body_of(nest[-1])) or loops.is_tiny(known_index(nest[-1].ub)):
                continue
            for rows in reversed(nest[:-1]):
                if staged := transposed_loads(nest, rows):
                    _tile(nest, rows, staged[:MAX_STAGED])
                    break


def _tile(nest: list[scf.ForOp], rows: scf.ForOp, staged: list[memref.LoadOp]) -> None:
    columns, cursor = nest[-1], Cursor.before(nest[0])
    side = max(SIDE_BYTES // max(2, *(dtype_of(op.res.type).itemsize for op in staged)), MIN_SIDE)
    counts = [cursor.divide_up(a.ub, side) if a in (rows, columns) else a.ub for a in nest]
    loops.define_bounds(cursor, *counts)
    values: dict[SSAValue, SSAValue] = {}
    for axis, count in zip(nest, counts, strict=True):
        name = "tile" if axis in (rows, columns) else loops.index_of(axis).name_hint
        values[loops.index_of(axis)], cursor = loops.new_parallel_loop(cursor, count, name)
    bounds: dict[scf.ForOp, tuple[Index, Index]] = {}
    for axis in (rows, columns):
        start = cursor.multiply(values[loops.index_of(axis)], side)
        bounds[axis] = start, cursor.block_end(start, side, axis.ub)

    # With an odd pitch, the elements of a column fall into different banks.
    pitch, buffers, views = side + 1, [], {}
    corner = cursor.add(cursor.multiply(bounds[columns][0], pitch), bounds[rows][0])
    for load in staged:
        type = memref_type(dtype_of(load.res.type), (side * pitch,))
        buffers.append(cursor.value(memref.AllocOp([], [], type), "staged"))
        sizes, offset = [columns.ub, rows.ub], cursor.subtract(0, corner)
        views[load] = loops.new_view(cursor, buffers[-1], sizes, [pitch, 1], offset)

    def within_tile(*order: scf.ForOp) -> tuple[Cursor, list[SSAValue]]:
        inside = cursor
        for axis in order:
            index = loops.index_of(axis)
            values[index], inside = loops.new_parallel_loop(
                inside, bounds[axis][1], index.name_hint, start=bounds[axis][0]
            )
        return inside, [values[loops.index_of(axis)] for axis in (columns, rows)]

    inside, place = within_tile(columns, rows)
    for load, view in views.items():
        loops.store(inside, inside.value(load.clone(values)), view, place)
    inside, place = within_tile(rows, columns)
    op: Operation
    for op in loops.body_of(columns):
        inside.location = op.location
        if isinstance(op, memref.LoadOp) and op in views:
            values[op.res] = loops.load(inside, views[op], place)
        else:
            inside.insert(op.clone(values))
    for buffer in buffers:
        cursor.insert(memref.DeallocOp.get(buffer))
    erase(nest[0])
