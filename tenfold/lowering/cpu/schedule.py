"""Chooses which loops of a nest become vectors, and how wide. It changes nothing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.dialects import math, memref, scf
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Operation

from tenfold.dialect.attributes import Across, OverBlocks, Reduction, Width, combiners_of
from tenfold.dialect.builder import known_index
from tenfold.dialect.tensor.reductions import INDEX_OF
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis import nests
from tenfold.lowering.analysis.cost import cost_of, is_tiny
from tenfold.lowering.analysis.dataflow import forward_slice
from tenfold.lowering.analysis.nests import body_of, index_of
from tenfold.lowering.analysis.vector_axes import (
    inner_vector_loops,
    is_scattered,
    lanes_per_register,
    transposed_loads,
    vectorises_better_outside,
)
from tenfold.lowering.cpu.thresholds import CPU

# Below 512 bits there are no masks for narrow types, and a partial vector moves lane by lane.
MAX_TAIL_LANES = 8
# Blocked rows are walked this many together, a vector of each. A tile with a transposed operand
# is taller, so that it reads several cache lines from each of that operand's rows.
STRIP_ROWS, TRANSPOSED_ROWS = 8, 64
# The size of a staged block. Its rows are long, so that the other operands still stream.
STAGED_ROWS, _STAGED_BYTES = 64, 256 << 10
MAX_STAGED = 4


@dataclass(frozen=True)
class Schedule:
    """How one nest is to be vectorised and blocked."""

    widths: dict[scf.ForOp, Width]
    """The loops to vectorise: one or two of the nest, or else those inside its body."""
    blocked_axis: scf.ForOp | None = None
    """An outer axis that is moved inside the vector axis, `STRIP_ROWS` at a time."""
    block_rows: int = 1
    """The fewest rows of that axis in a tile."""
    staged: Sequence[memref.LoadOp] = ()
    """Transposed operands that go through a buffer. If there are any, the axis stays outside."""


def width_of(loop: scf.ForOp, vector_bits: int) -> Width:
    """A loop's vector width. The tail takes a register at a time, as a short row is all tail."""
    is_latency_bound = any(
        Reduction.is_on(op) or Across.is_on(op) or cost_of(op) > CPU.latency_bound_cost
        for op in loop.walk()
    )
    lanes = lanes_per_register(loop, vector_bits)
    if all(OverBlocks.is_on(op) for op in nests.innermost_loops([loop])):
        return Width(lanes)
    if Across.is_on(loop) and any(is_scattered(op, loop) for op in loop.walk()):
        return Width(lanes)  # loads go lane by lane, so more lanes would only be more code
    # Lanes with indices are costly to combine, which only a long run of 32-bit values repays.
    is_long = nests.Strip.of(loop) is not None and lanes * 32 >= vector_bits
    ends_cheaply = is_long or INDEX_OF not in combiners_of(loop)
    is_wide = is_latency_bound and len(loop.results) < 4 and ends_cheaply
    return Width(lanes * (4 if is_wide else 2), lanes)


def inner_schedule(ops: Iterable[Operation], vector_bits: int) -> Schedule:
    return Schedule({loop: width_of(loop, vector_bits) for loop in inner_vector_loops(ops)})


def schedule(nest: list[scf.ForOp], vector_bits: int) -> Schedule:
    last, body = nest[-1], body_of(nest[-1])
    if nests.loops_in(body):
        if vectorises_better_outside(last):
            return Schedule({last: width_of(last, vector_bits)})
        return inner_schedule(body, vector_bits)

    lanes, extent = lanes_per_register(last, vector_bits), known_index(last.ub)
    *_, axis = (axis for axis in nest if axis is nest[0] or not is_tiny(known_index(axis.ub)))
    if axis is last:
        width = width_of(last, vector_bits)
        if len(nest) == 1 and sum(map(cost_of, body)) > CPU.max_tail_cost:
            width = Width(width.lanes)
        elif vector_bits < 512:
            width = Width(width.lanes, min(lanes, MAX_TAIL_LANES))
        for outer in reversed(nest[:-1]):
            if staged := _loads_to_stage(nest, outer):
                return Schedule({last: width}, outer, STAGED_ROWS, staged)
        return Schedule({last: width}, *_axis_to_block(nest, body))
    if axis is nest[-2] and isinstance(extent, int):
        rows = lanes if extent % 2 else max(2 * lanes // extent, 1)
        return Schedule({axis: Width(rows, rows), last: Width(extent)})
    return Schedule({axis: Width(lanes)})  # a batch of tiny matrices, one in each lane


def _axis_to_block(nest: list[scf.ForOp], body: list[Operation]) -> tuple[scf.ForOp | None, int]:
    """The outer axis whose rows gain from being walked together, if any, and a tile's rows."""
    scattered = [op for op in body if is_scattered(op, nest[-1])]
    for axis in reversed(nest[:-1]):
        # A transposed access that is not staged: the next row uses this one's cache lines.
        if any(not is_scattered(op, axis) and index_of(axis) in op.operands for op in scattered):
            return axis, TRANSPOSED_ROWS
    savings = {axis: _shared_cost(body, axis, nest[-1]) for axis in reversed(nest[:-1])}
    best = max(savings, key=savings.__getitem__, default=None)
    if best is None or savings[best] < CPU.worth_sharing:
        return None, 1
    return best, STRIP_ROWS


def _shared_cost(body: list[Operation], rows: scf.ForOp, columns: scf.ForOp) -> int:
    """The work that varies along a row but is the same for every row."""
    shared = forward_slice(body, index_of(columns)) - forward_slice(body, index_of(rows))
    total = 0
    for op in body:
        if op.results and op.results[0] in shared:
            total += cost_of(op)
        elif isinstance(op, math.PowFOp) and op.lhs in shared:
            total += cost_of(op) // 2  # the logarithm of the base, which LLVM hoists
    return total


def _loads_to_stage(nest: list[scf.ForOp], rows: scf.ForOp) -> list[memref.LoadOp]:
    """The transposed loads with run-time strides. Shuffles serve a tiny stride with no buffer."""
    columns, loads = index_of(nest[-1]), transposed_loads(nest, rows)
    return [op for op in loads if nests.stride_along(op, columns) == DYNAMIC_INDEX][:MAX_STAGED]


def staged_columns(loads: Sequence[memref.LoadOp]) -> int:
    """The most columns that a block may have: a power of two."""
    fitting = _STAGED_BYTES // STAGED_ROWS // sum(dtype_of(op.res.type).itemsize for op in loads)
    return 1 << (fitting.bit_length() - 1)
