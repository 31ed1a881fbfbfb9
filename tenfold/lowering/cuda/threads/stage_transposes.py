"""Operand staging: bring transposed operands through shared memory, so that all accesses coalesce.

    for i, j: y[i, j] = x[j, i]   ->   for each square tile:
                                         for j, i in tile: staged[j, i] = x[j, i]
                                         for i, j in tile: y[i, j] = staged[j, i]

`tenfold-cuda-map-threads` puts the buffer in shared memory.
"""

from functools import partial

from xdsl.dialects import memref, scf
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from tenfold.dialect.attributes import Parallel, blocks_for
from tenfold.dialect.builder import OpBuilder, erase, known_index
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.cost import is_tiny
from tenfold.lowering.analysis.nests import body_of, index_of, loops_in
from tenfold.lowering.analysis.vector_axes import transposed_loads
from tenfold.lowering.cuda.threads.launches import unscheduled_nests
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.rewriting import ValueMap, clone_ops
from tenfold.lowering.transforms.staging import stage_operands
from tenfold.lowering.transforms.tiling import NewAxis, Span, clone_nest

# Of a tile's side: a whole cache line, and no less than a warp.
SIDE_BYTES, MIN_SIDE = 128, 32
# More tiles would crowd other blocks out of shared memory.
MAX_STAGED = 4


class StageTransposesPass(FunctionPass):
    """Operand staging: tile a nest, and copy each transposed operand's tile to shared memory."""

    name = "tenfold-cuda-stage-transposes"

    def rewrite(self, function: FuncOp) -> None:
        for nest in unscheduled_nests(function):
            if blocks_for(nest[0]):  # its arrays are in the cache
                continue
            if loops_in(body_of(nest[-1])) or is_tiny(known_index(nest[-1].ub)):
                continue
            for rows in reversed(nest[:-1]):
                if staged := transposed_loads(nest, rows):
                    _tile(nest, rows, staged[:MAX_STAGED])
                    break


def _tile(nest: list[scf.ForOp], rows: scf.ForOp, staged: list[memref.LoadOp]) -> None:
    columns, builder = nest[-1], OpBuilder.before(nest[0])
    side = max(SIDE_BYTES // max(2, *(dtype_of(op.res.type).itemsize for op in staged)), MIN_SIDE)
    axes = [
        NewAxis("tile", builder.divide_up(a.ub, side)) if a in (rows, columns) else a for a in nest
    ]
    values = ValueMap()
    tiles, builder = clone_nest(builder, axes, values)
    down, across = (Span.nth_strip(builder, a, tiles[nest.index(a)], side) for a in (rows, columns))

    def within_tile(outer: Span, inner: Span) -> tuple[OpBuilder, list[SSAValue]]:
        inside = inner.loop(outer.loop(builder, values, Parallel()), values, Parallel())
        return inside, [values[index_of(columns)], values[index_of(rows)]]

    # With an odd pitch, the elements of a column fall into different banks.
    with stage_operands(builder, dict.fromkeys(staged, side + 1), side, across, down) as views:
        inside, indices = within_tile(across, down)
        for load, view in views.items():
            loops.store(inside, inside.value(load.clone(values)), view, indices)
        inside, indices = within_tile(down, across)
        loads = {load: partial(loops.load, inside, view, indices) for load, view in views.items()}
        clone_ops(body_of(columns), inside, values, instead=loads)
    erase(nest[0])
