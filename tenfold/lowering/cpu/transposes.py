"""Brings transposed operands through a buffer, so that the nest itself only walks along rows.

The copy goes in squares, which turn in registers. The buffer stays in the second-level cache.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects import memref, scf
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import SSAValue

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.layout import Index, memref_type
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.vector_axes import transposed_loads
from tenfold.lowering.transforms import loops, vectors
from tenfold.lowering.transforms.loops import index_of, stride_along

# Of one block. Its rows are long, so that the other operands still stream from memory.
STAGED_ROWS, _STAGED_BYTES = 64, 256 << 10
MAX_STAGED = 4
_LINE_BYTES = 64

Bounds = tuple[Index, Index]


def loads_to_stage(nest: list[scf.ForOp], rows: scf.ForOp) -> list[memref.LoadOp]:
    """A stride that is built into the code is tiny, and shuffles serve it without a buffer."""
    columns, loads = index_of(nest[-1]), transposed_loads(nest, rows)
    return [op for op in loads if stride_along(op, columns) == DYNAMIC_INDEX][:MAX_STAGED]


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
        turned = list(map(load.indices.index, reversed(place)))
        corner = indices(load, down, across)
        square = vectors.read(inside, load.memref, corner, (side, side), turned)
        vectors.write(inside, square, view, [index_of(down), index_of(across)], (1, 0))

    start = cursor.choose(cursor.compare(bottom, "slt", rows[1]), columns[0], right)
    across, inside = loops.new_loop(cursor, start, columns[1], name="column")
    first = inside.choose(inside.compare(index_of(across), "slt", right), bottom, rows[0])
    down, inside = loops.new_loop(inside, first, rows[1], name="row")
    for load, view in views.items():
        element = loops.load(inside, load.memref, indices(load, down, across))
        loops.store(inside, element, view, [index_of(down), index_of(across)])
