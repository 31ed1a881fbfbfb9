"""Schedule each parallel loop nest: tiles for the threads, a loop order, and a vector axis."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import arith, memref, scf
from xdsl.dialects.builtin import IndexType, IntegerAttr, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, Region, SSAValue

from tenfold.dialect.cursor import Cursor, erase, known_index
from tenfold.dialect.layout import Index
from tenfold.dialect.types import INDEX, dtype_of, kind_of
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.loops import (
    LANES,
    PARALLEL,
    TINY_EXTENT,
    body_of,
    cost_of,
    index_of,
    new_loop,
    stride_along,
)

# Vector instructions in one tile: a few microseconds, so that claiming it costs next to nothing.
TILE_COST = 12_000
# A vector op spans two registers, or four beside an op that costs more than this. Their chains of
# instructions are independent, which hides latency.
LATENCY_BOUND_COST = 12
# Rows that are walked together, one vector of each at a time.
BLOCK_ROWS = 16
# The least work that is worth blocking rows for, to do it once for all of them.
WORTH_SHARING = 12


@dataclass(frozen=True)
class TilePass(FunctionPass):
    """Cut each nest into tiles of about equal work, and mark the loops to vectorise.

    Tile sizes are computed at run time, so a small nest is one tile and wakes no thread.
    """

    name = "tenfold-cpu-tile"

    vector_bits: int = 256

    def rewrite(self, function: FuncOp) -> None:
        for op in list(function.body.block.ops):
            if nest := _parallel_nest(op):
                _tile(nest, _schedule(nest, self.vector_bits))


def _parallel_nest(op: Operation) -> list[scf.ForOp]:
    nest: list[scf.ForOp] = []
    while (
        isinstance(op, scf.ForOp)
        and PARALLEL in op.attributes
        and (known_index(op.lb), known_index(op.step), len(op.results)) == (0, 1, 0)
        and not (nest and nest[0].is_ancestor(op.ub.owner))
    ):
        nest.append(op)
        if len(body := body_of(op)) != 1:
            break
        (op,) = body
    return nest


@dataclass(frozen=True)
class _Schedule:
    vector_axis: scf.ForOp
    lanes: int
    tile_points: int
    tiny_axis: scf.ForOp | None
    """A short axis inside the vector axis, which each vector covers whole."""
    blocked_axis: scf.ForOp | None
    """An outer axis that is moved inside the vector axis."""


def _schedule(nest: list[scf.ForOp], vector_bits: int) -> _Schedule:
    body = body_of(nest[-1])
    register_lanes = vector_bits // max(map(_register_bits, body), default=8)
    lanes = register_lanes * (4 if max(map(cost_of, body), default=0) > LATENCY_BOUND_COST else 2)

    last = known_index(nest[-1].ub)
    tiny = last if len(nest) > 1 and isinstance(last, int) and 0 < last <= TINY_EXTENT else 0
    vector_axis = nest[-2] if tiny else nest[-1]
    if tiny:
        lanes = register_lanes if tiny % 2 else max(lanes // tiny, 1)

    scattered = [op for op in body if not tiny and _is_scattered(op, vector_axis)]
    cost = sum(map(cost_of, body)) + register_lanes * len(scattered)
    points = TILE_COST * register_lanes // max(cost * (tiny or 1), 1)
    blocked = None if tiny else _axis_to_block(nest, body, scattered)
    return _Schedule(vector_axis, lanes, points, nest[-1] if tiny else None, blocked)


def _register_bits(op: Operation) -> int:
    """The width of one lane of the op's values. 16-bit floats are computed in float32."""
    value = op.results[0] if op.results else op.operands[0]
    if isinstance(value.type, IndexType):
        return 64
    dtype = dtype_of(value.type)
    return max(8 * dtype.itemsize, 32 if kind_of(dtype) == "f" else 8)


def _is_scattered(op: Operation, axis: scf.ForOp) -> bool:
    is_access = isinstance(op, memref.LoadOp | memref.StoreOp)
    return is_access and abs(stride_along(op, index_of(axis))) > 1  # type: ignore[arg-type]


def _axis_to_block(
    nest: list[scf.ForOp], body: list[Operation], scattered: list[Operation]
) -> scf.ForOp | None:
    """The outer axis whose rows gain from being walked together, if there is one."""
    for axis in reversed(nest[:-1]):
        # A transposed operand: the next row uses the cache lines that this one fetched.
        if any(not _is_scattered(op, axis) and index_of(axis) in op.operands for op in scattered):
            return axis
    savings = {axis: _shared_cost(body, axis, nest[-1]) for axis in reversed(nest[:-1])}
    best = max(savings, key=savings.__getitem__, default=None)
    return best if best is not None and savings[best] >= WORTH_SHARING else None


def _shared_cost(body: list[Operation], rows: scf.ForOp, columns: scf.ForOp) -> int:
    """The work that varies along a row but is the same for every row."""
    by_row, by_column = _dependents(body, index_of(rows)), _dependents(body, index_of(columns))
    shared = by_column - by_row
    total = 0
    for op in body:
        if op.results and op.results[0] in shared:
            total += cost_of(op)
        elif op.name == "math.powf" and op.operands[0] in shared:
            total += cost_of(op) // 2  # the logarithm of the base, which LLVM hoists
    return total


def _dependents(body: list[Operation], index: SSAValue) -> set[SSAValue]:
    found = {index}
    for op in body:
        if not found.isdisjoint(op.operands):
            found.update(op.results)
    return found


def _tile_sizes(
    cursor: Cursor, axes: list[scf.ForOp], schedule: _Schedule
) -> dict[Operation, Index]:
    """Spend a tile's points from the innermost axis outwards; a short axis passes them on."""
    rows = 1 if schedule.blocked_axis is None else BLOCK_ROWS
    # Whole groups of vectors, so that two threads never write to one cache line.
    granule = max(schedule.lanes, 64)
    size: Index = max(schedule.tile_points // rows // granule, 1) * granule
    inner = schedule.vector_axis
    sizes: dict[Operation, Index] = {inner: size}
    for axis in sorted(reversed(axes[:-1]), key=lambda axis: axis is not schedule.blocked_axis):
        extent = cursor.compute(arith.MaxSIOp, inner.ub, 1)
        size = cursor.compute(arith.MaxSIOp, cursor.compute(arith.DivUIOp, size, extent), 1)
        if axis is schedule.blocked_axis:
            size = cursor.compute(arith.MuliOp, size, rows)
        size.name_hint = "tile"
        sizes[axis], inner = size, axis
    return sizes


def _tile(nest: list[scf.ForOp], schedule: _Schedule) -> None:
    axes = [axis for axis in nest if axis is not schedule.tiny_axis]
    cursor = Cursor.before(nest[0])
    sizes = _tile_sizes(cursor, axes, schedule)
    steps = [cursor.index(sizes[axis]) for axis in axes]
    end = scf.ReduceOp()
    tile = Block([end], arg_types=[INDEX] * len(axes))
    starts, stops = [axis.lb for axis in axes], [axis.ub for axis in axes]
    cursor.insert(scf.ParallelOp(starts, stops, steps, Region(tile)))

    cursor = Cursor(tile, end)
    bounds: dict[scf.ForOp, tuple[SSAValue, SSAValue]] = {}
    for axis, start, step in zip(axes, tile.args, steps, strict=True):
        start.name_hint = "start"
        stop = cursor.compute(arith.AddiOp, start, step)
        bounds[axis] = start, cursor.compute(arith.MinSIOp, stop, axis.ub, name="stop")

    for axis in sorted(nest, key=lambda axis: axis is schedule.blocked_axis):
        low, high = bounds.get(axis, (axis.lb, axis.ub))
        loop, cursor = new_loop(cursor, low, high, axis.step, index_of(axis).name_hint)
        index_of(axis).replace_all_uses_with(index_of(loop))
        if axis is schedule.vector_axis or axis is schedule.tiny_axis:
            lanes = schedule.lanes if axis is schedule.vector_axis else known_index(axis.ub)
            assert isinstance(lanes, int)
            loop.attributes[LANES] = IntegerAttr(lanes, i64)

    for op in body_of(nest[-1]):
        op.detach()
        cursor.insert(op)
    erase(nest[0])
