"""Brings transposed operands through a buffer, so that the nest itself only walks along rows.

The copy goes in squares, which turn in registers. The buffer stays in the second-level cache.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects import memref, scf, vector
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import SSAValue

from tenfold.dialect.cursor import Cursor, erase
from tenfold.dialect.layout import Index, memref_type
from tenfold.dialect.types import dtype_of, vector_type
from tenfold.lowering import loops
from tenfold.lowering.loops import index_of, stride_along
from tenfold.lowering.vectorize import in_bounds_of, permutation_of

# Of one block. Its rows are long, so that the other operands still stream from memory.
STAGED_ROWS, _STAGED_BYTES = 64, 256 << 10
MAX_STAGED = 4
_LINE_BYTES = 64
_INSIDE = in_bounds_of((True, True))

Bounds = tuple[Index, Index]


def transposed_loads(nest: list[scf.ForOp], rows: scf.ForOp) -> list[memref.LoadOp]:
    """Those that run along `rows` in memory, and could be made before any store of the nest."""
    body, axes = loops.body_of(nest[-1]), set(map(index_of, nest))
    stored = {loops.buffer_of(op.memref) for op in body if isinstance(op, memref.StoreOp)}
    return [
        op
        for op in body
        if isinstance(op, memref.LoadOp)
        and abs(stride_along(op, index_of(rows))) == 1
        and stride_along(op, index_of(nest[-1])) == DYNAMIC_INDEX
        and axes.issuperset(op.indices)
        and not nest[0].is_ancestor(op.memref.owner)
        and loops.buffer_of(op.memref) not in stored
    ][:MAX_STAGED]


def staged_columns(loads: Sequence[memref.LoadOp]) -> int:
    """The most that a block may have: a power of two."""
    fitting = _STAGED_BYTES // STAGED_ROWS // sum(dtype_of(op.res.type).itemsize for op in loads)
    return 1 << (fitting.bit_length() - 1)


@contextmanager
def staged(
    cursor: Cursor, loads: Sequence[memref.LoadOp], block: dict[scf.ForOp, Bounds]
) -> Iterator[None]:
    """Copy a block of rows and columns, and point the loads at the copies.

    The `with` body builds the loops that use them at `cursor`.
    """
    (rows, (top, _)), (columns, (left, _)) = block.items()
    place, buffers, views = [index_of(rows), index_of(columns)], [], {}
    for load in loads:
        dtype = dtype_of(load.res.type)
        pitch = staged_columns(loads) + _LINE_BYTES // dtype.itemsize  # spreads over cache sets
        alloc = memref.AllocOp([], [], memref_type(dtype, (STAGED_ROWS * pitch,)))
        buffers.append(cursor.value(alloc, "staged"))
        offset = cursor.subtract(0, cursor.add(cursor.multiply(top, pitch), left))
        views[load] = loops.new_view(cursor, buffers[-1], [rows.ub, columns.ub], [pitch, 1], offset)
    _copy(cursor, views, place, *block.values())
    for load, view in views.items():
        load.res.replace_all_uses_with(loops.load(Cursor.before(load), view, place))
        erase(load)
    yield
    for buffer in buffers:
        cursor.insert(memref.DeallocOp.get(buffer))


def _copy(
    cursor: Cursor,
    views: dict[memref.LoadOp, SSAValue],
    place: list[SSAValue],
    rows: Bounds,
    columns: Bounds,
) -> None:
    """In the operands' own order: whole squares first, and then the two edges."""
    # Wider squares are no quicker, and cost LLVM more.
    side = 4 if any(dtype_of(load.res.type).itemsize >= 4 for load in views) else 8

    def indices(load: memref.LoadOp, *loop_of_each_axis: scf.ForOp) -> list[SSAValue]:
        own = dict(zip(place, map(index_of, loop_of_each_axis), strict=True))
        return [own.get(index, index) for index in load.indices]

    bottom, right = cursor.end_of_whole(*rows, side), cursor.end_of_whole(*columns, side)
    across, inside = loops.new_loop(cursor, columns[0], right, side, "column")
    down, inside = loops.new_loop(inside, rows[0], bottom, side, "row")
    for load, view in views.items():
        dtype, turned = dtype_of(load.res.type), tuple(map(load.indices.index, reversed(place)))
        read = vector.TransferReadOp(
            load.memref,
            indices(load, down, across),
            inside.constant(dtype.type(0)),
            vector_type(dtype, (side, side)),
            _INSIDE,
            permutation_of(len(load.indices), turned),
        )
        corner, order = [index_of(down), index_of(across)], permutation_of(2, (1, 0))
        inside.insert(
            vector.TransferWriteOp(inside.value(read), view, corner, _INSIDE, None, order)
        )

    start = cursor.choose(cursor.compare(bottom, "slt", rows[1]), columns[0], right)
    across, inside = loops.new_loop(cursor, start, columns[1], name="column")
    first = inside.choose(inside.compare(index_of(across), "slt", right), bottom, rows[0])
    down, inside = loops.new_loop(inside, first, rows[1], name="row")
    for load, view in views.items():
        element = loops.load(inside, load.memref, indices(load, down, across))
        loops.store(inside, element, view, [index_of(down), index_of(across)])
