"""Loop tiling: cut each parallel nest into tiles for the threads, and mark the loops to vectorise.

    for i:                scf.parallel over tiles:
      for j: body   ->      for i in tile:
                              for j in tile: body   {#tenfold.width<16>}

Tiles hold about equal work. Their sizes are computed at run time, so a small nest is one tile and
wakes no thread.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.dialects import memref, scf
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from tenfold.dialect.attributes import Serial
from tenfold.dialect.builder import OpBuilder, erase, known_index
from tenfold.dialect.control_flow import host_ops, is_user_control_flow
from tenfold.dialect.layout import Index
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.cost import is_tiny, work_of
from tenfold.lowering.analysis.nests import body_of, index_of, loops_in, parallel_nest
from tenfold.lowering.analysis.vector_axes import is_scattered, lanes_per_register
from tenfold.lowering.cpu.schedule import (
    STAGED_ROWS,
    STRIP_ROWS,
    Schedule,
    inner_schedule,
    schedule,
    staged_columns,
)
from tenfold.lowering.cpu.thresholds import CPU
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops, vectors
from tenfold.lowering.transforms.rewriting import move, replace_op
from tenfold.lowering.transforms.staging import stage_operands
from tenfold.lowering.transforms.tiling import Span, reorder, tile

# Tiles hold whole groups of this many elements, so that two threads never write one cache line.
_GRANULE = 64

_LINE_BYTES = 64


@dataclass(frozen=True)
class TilePass(FunctionPass):
    """Loop tiling: cut each parallel nest into tiles for threads, and choose its vectors."""

    name = "tenfold-cpu-tile"

    vector_bits: int = 256

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            if not isinstance(op, scf.ForOp) or is_user_control_flow(op):
                continue
            is_serial = Serial.take_from(op) is not None
            nest = parallel_nest(op)
            chosen = (
                schedule(nest, self.vector_bits) if nest else inner_schedule([op], self.vector_bits)
            )
            for loop, width in chosen.widths.items():
                if not (is_serial and _is_tiny(op)):
                    width.mark(loop)
            if is_serial and nest:
                move([op], loops.new_tiles(OpBuilder.before(op), [1], [1])[1])
            elif nest:
                self._tile(nest, chosen)

    def _tile(self, nest: list[scf.ForOp], chosen: Schedule) -> None:
        # Any axes inside the vector axis are tiny, and are not cut.
        count = next((n + 1 for n, axis in enumerate(nest) if axis in chosen.widths), len(nest))
        axes = nest[:count]
        builder = OpBuilder.before(nest[0])
        sizes = _tile_sizes(builder, axes, self._innermost_size(builder, axes, chosen), chosen)
        spans, builder = tile(builder, {axis: sizes[axis] for axis in axes})
        spans |= {axis: Span.whole(axis) for axis in nest[count:]}
        rows, last = chosen.blocked_axis, nest[-1]
        if rows is None:
            builder = reorder(builder, spans.values())
        else:
            height = chosen.block_rows if chosen.staged else STRIP_ROWS
            strip, builder = spans[rows].strips(builder, height, "strip")
            builder = reorder(builder, (spans[axis] for axis in nest[:-1] if axis is not rows))
            if chosen.staged:
                with _staged(builder, chosen.staged, strip, spans[last]):
                    builder = reorder(builder, [strip, spans[last]])
            else:
                builder = reorder(builder, [spans[last], strip])
        move(body_of(last), builder)
        erase(nest[0])

    def _innermost_size(self, builder: OpBuilder, axes: list[scf.ForOp], chosen: Schedule) -> Index:
        axis, is_alone = axes[-1], len(axes) == 1
        body = body_of(axis)
        if axis not in chosen.widths:  # the vectors inside span several registers
            return builder.times_within(CPU.tile_cost // 4, work_of(builder, body))
        per_register = lanes_per_register(axis, self.vector_bits)
        work = work_of(builder, body)
        if (inner := loops_in(body)) and inner[0] in chosen.widths:
            work = builder.multiply(work, chosen.widths[inner[0]].lanes)
        scattered = sum(is_scattered(op, axis) for op in body) - len(chosen.staged)
        work = builder.add(work, per_register * scattered)
        granule = max(chosen.widths[axis].lanes, _GRANULE)
        budget = CPU.tile_cost * per_register * (2 if chosen.staged else 1) // chosen.block_rows
        size = builder.multiply(builder.times_within(budget // granule, work), granule)
        if chosen.staged:
            return builder.smaller(size, staged_columns(chosen.staged))
        return _evened(builder, size, axis.ub, granule) if is_alone else size


def _evened(builder: OpBuilder, size: Index, extent: Index, granule: int) -> Index:
    """Make pairs of equal tiles. Uneven shares get stolen, and their data then changes cores."""
    tiles = builder.multiply(builder.times_within(extent, builder.multiply(size, 2)), 2)
    even = builder.multiply(builder.divide_up(extent, builder.multiply(tiles, granule)), granule)
    return builder.choose(builder.compare(extent, "sgt", size), even, size)


def _is_tiny(nest: scf.ForOp) -> bool:
    """Whether LLVM will unroll the whole nest, and keep its temporaries in registers."""
    return all(is_tiny(known_index(loop.ub)) for loop in loops_in([nest]))


def _tile_sizes(
    builder: OpBuilder, axes: list[scf.ForOp], size: Index, chosen: Schedule
) -> dict[scf.ForOp, Index]:
    """Each axis's tile, from the innermost out. A shorter axis passes the rest of its tile on."""
    inner = axes[-1]
    sizes = {inner: size}
    for axis in sorted(reversed(axes[:-1]), key=lambda axis: axis is not chosen.blocked_axis):
        size = builder.times_within(size, inner.ub)
        if axis is chosen.blocked_axis:
            size = builder.multiply(size, chosen.block_rows)
        sizes[axis], inner = size, axis
    return sizes


@contextmanager
def _staged(
    builder: OpBuilder, loads: Sequence[memref.LoadOp], rows: Span, columns: Span
) -> Iterator[None]:
    """Operand staging: copy a block of each transposed operand, and point its load at the copy.

    The nest itself then only walks along rows, and the buffers stay in the L2 cache. The body of
    the `with` builds the loops that use them at `builder`.
    """
    width = staged_columns(loads)  # a spare line after each row spreads them over the cache sets
    pitches = {load: width + _LINE_BYTES // dtype_of(load.res.type).itemsize for load in loads}
    with stage_operands(builder, pitches, STAGED_ROWS, rows, columns) as views:
        _copy_transposed(builder, views, rows, columns)
        indices = [index_of(rows.axis), index_of(columns.axis)]
        for load, view in views.items():
            replace_op(load, loops.load(OpBuilder.before(load), view, indices))
        yield


def _copy_transposed(
    builder: OpBuilder, views: dict[memref.LoadOp, SSAValue], rows: Span, columns: Span
) -> None:
    """Fill the buffers in the operands' own order: whole squares first, and then the two edges."""
    # Wider squares are no quicker, and cost LLVM more.
    side = 4 if any(dtype_of(load.res.type).itemsize >= 4 for load in views) else 8
    old = index_of(rows.axis), index_of(columns.axis)

    def at(load: memref.LoadOp, *new: SSAValue) -> list[SSAValue]:
        return [new[old.index(index)] if index in old else index for index in load.indices]

    bottom, right = (builder.end_of_whole(s.start, s.stop, side) for s in (rows, columns))
    column, inside = columns._replace(stop=right).starts(builder, side, "column")
    row, inside = rows._replace(stop=bottom).starts(inside, side, "row")
    for load, view in views.items():
        swapped = list(map(load.indices.index, reversed(old)))
        square = vectors.read(inside, load.memref, at(load, row, column), (side, side), swapped)
        vectors.write(inside, square, view, [row, column], (1, 0))

    start = builder.choose(builder.compare(bottom, "slt", rows.stop), columns.start, right)
    column, inside = columns._replace(start=start).starts(builder, 1, "column")
    first = inside.choose(inside.compare(column, "slt", right), bottom, rows.start)
    row, inside = rows._replace(start=first).starts(inside, 1, "row")
    for load, view in views.items():
        element = loops.load(inside, load.memref, at(load, row, column))
        loops.store(inside, element, view, [row, column])
