"""Cut each parallel loop nest into tiles for the threads, and mark the loops to vectorise."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.dialects.func import FuncOp

from tenfold.dialect.builder import Cursor, erase, known_index
from tenfold.dialect.control_flow import host_ops, is_flow
from tenfold.dialect.kernel.kernels import SERIAL
from tenfold.dialect.layout import Index
from tenfold.lowering.analysis.vector_axes import is_scattered, lanes_per_register, loops_in
from tenfold.lowering.cpu.schedule import (
    STRIP_ROWS,
    Schedule,
    inner_schedule,
    schedule,
)
from tenfold.lowering.cpu.transposes import staged, staged_columns
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops

# Vector instructions in one tile: a few microseconds, so that claiming it costs next to nothing.
TILE_COST = 16_000
# Tiles hold whole groups of this many elements, so that two threads never write one cache line.
_GRANULE = 64


@dataclass(frozen=True)
class TilePass(FunctionPass):
    """Tiles hold about equal work. Their sizes are computed at run time, so a small nest is one
    tile and wakes no thread.
    """

    name = "tenfold-cpu-tile"

    vector_bits: int = 256

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            if not isinstance(op, scf.ForOp) or is_flow(op):
                continue
            is_serial = op.attributes.pop(SERIAL, None) is not None
            nest = loops.parallel_nest(op)
            chosen = (
                schedule(nest, self.vector_bits) if nest else inner_schedule([op], self.vector_bits)
            )
            for loop, width in chosen.widths.items():
                if not (is_serial and _is_tiny(op)):
                    width.mark(loop)
            if is_serial and nest:
                loops.move([op], loops.new_tiles(Cursor.before(op), [1], [1])[1])
            elif nest:
                self._tile(nest, chosen)

    def _tile(self, nest: list[scf.ForOp], chosen: Schedule) -> None:
        # Any axes inside the vector axis are tiny, and are not cut.
        count = next((n + 1 for n, axis in enumerate(nest) if axis in chosen.widths), len(nest))
        axes = nest[:count]
        cursor = Cursor.before(nest[0])
        sizes = _tile_sizes(cursor, axes, self._innermost_size(cursor, axes, chosen), chosen)
        tile, cursor = loops.new_tiles(cursor, [axis.ub for axis in axes], [sizes[a] for a in axes])
        bounds = dict(zip(axes, tile, strict=True))

        rows, last = chosen.blocked_axis, nest[-1]

        def loop_over(order: Iterable[scf.ForOp], cursor: Cursor) -> Cursor:
            for axis in order:
                start, stop = bounds.get(axis, (axis.lb, axis.ub))
                loop, cursor = loops.new_loop(
                    cursor, start, stop, axis.step, loops.index_of(axis).name_hint
                )
                loops.index_of(axis).replace_all_uses_with(loops.index_of(loop))
                if axis in chosen.widths:
                    chosen.widths[axis].mark(loop)
            return cursor

        if rows is None:
            cursor = loop_over(nest, cursor)
        else:
            height = chosen.block_rows if chosen.staged else STRIP_ROWS
            strips, cursor = loops.new_loop(cursor, *bounds[rows], height, "strip")
            first = loops.index_of(strips)
            bounds[rows] = first, cursor.block_end(first, height, bounds[rows][1])
            cursor = loop_over((axis for axis in nest[:-1] if axis is not rows), cursor)
            if chosen.staged:
                with staged(cursor, chosen.staged, {rows: bounds[rows], last: bounds[last]}):
                    cursor = loop_over([rows, last], cursor)
            else:
                cursor = loop_over([last, rows], cursor)
        loops.move(loops.body_of(last), cursor)
        erase(nest[0])

    def _innermost_size(self, cursor: Cursor, axes: list[scf.ForOp], chosen: Schedule) -> Index:
        axis, is_alone = axes[-1], len(axes) == 1
        body = loops.body_of(axis)
        if axis not in chosen.widths:  # the vectors inside span several registers
            return cursor.times_within(TILE_COST // 4, loops.work_of(cursor, body))
        per_register = lanes_per_register(axis, self.vector_bits)
        work = loops.work_of(cursor, body)
        if (inner := loops_in(body)) and inner[0] in chosen.widths:
            work = cursor.multiply(work, chosen.widths[inner[0]].lanes)
        scattered = sum(is_scattered(op, axis) for op in body) - len(chosen.staged)
        work = cursor.add(work, per_register * scattered)
        granule = max(chosen.widths[axis].lanes, _GRANULE)
        budget = TILE_COST * per_register * (2 if chosen.staged else 1) // chosen.block_rows
        size = cursor.multiply(cursor.times_within(budget // granule, work), granule)
        if chosen.staged:
            return cursor.smaller(size, staged_columns(chosen.staged))
        return _evened(cursor, size, axis.ub, granule) if is_alone else size


def _evened(cursor: Cursor, size: Index, extent: Index, granule: int) -> Index:
    """Make pairs of equal tiles. Uneven shares get stolen, and their data then changes cores."""
    tiles = cursor.multiply(cursor.times_within(extent, cursor.multiply(size, 2)), 2)
    even = cursor.multiply(cursor.divide_up(extent, cursor.multiply(tiles, granule)), granule)
    return cursor.choose(cursor.compare(extent, "sgt", size), even, size)


def _is_tiny(nest: scf.ForOp) -> bool:
    """LLVM unrolls such a nest, and keeps its temporaries in registers."""
    return all(loops.is_tiny(known_index(loop.ub)) for loop in loops_in([nest]))


def _tile_sizes(
    cursor: Cursor, axes: list[scf.ForOp], size: Index, chosen: Schedule
) -> dict[scf.ForOp, Index]:
    """Go outwards from the innermost axis; one that is shorter than its tile passes the rest on."""
    inner = axes[-1]
    sizes = {inner: size}
    for axis in sorted(reversed(axes[:-1]), key=lambda axis: axis is not chosen.blocked_axis):
        size = cursor.times_within(size, inner.ub)
        if axis is chosen.blocked_axis:
            size = cursor.multiply(size, chosen.block_rows)
        sizes[axis], inner = size, axis
    return sizes
