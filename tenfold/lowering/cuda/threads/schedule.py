"""Memory coalescing: lay each nest's threads over memory so that a warp's accesses are adjacent.

    for i: for j: ... x[i, j]   ->   for i: {group<adjacent>}                for j: {width<4>}
    for j: for i: ... x[i, j]   ->   for j: {group<interleaved>, width<4>}     for i:

Where the inner loops run along memory, as over a row, a point's group is adjacent threads. Where
they stride across it, as down a column, adjacent threads take adjacent points instead.
"""

import math
from collections.abc import Iterable

from xdsl.dialects import scf
from xdsl.dialects.func import FuncOp

from tenfold.dialect.attributes import (
    Group,
    GroupLayout,
    PerThread,
    RowClass,
    Width,
    combiners_of,
    has_free_order,
)
from tenfold.dialect.builder import known_index
from tenfold.dialect.kernel.atomic import AtomicOp
from tenfold.dialect.target.gpu import ACCESS_BYTES
from tenfold.dialect.tensor.keys import KeyOp
from tenfold.dialect.tensor.reductions import INDEX_OF
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis import nests
from tenfold.lowering.analysis.cost import cost_of, is_tiny
from tenfold.lowering.analysis.dataflow import contains
from tenfold.lowering.analysis.nests import body_of, index_of
from tenfold.lowering.analysis.vector_axes import (
    is_scattered,
    lanes_per_register,
    vectorises_better_outside,
)
from tenfold.lowering.cuda.threads import launches
from tenfold.lowering.cuda.threads.groups import can_scan, can_share, scan_updates
from tenfold.lowering.cuda.thresholds import GPU
from tenfold.lowering.function_pass import FunctionPass


class SchedulePass(FunctionPass):
    """Memory coalescing: mark each nest's thread layout, and the loop taken 16 bytes at a time."""

    name = "tenfold-cuda-schedule"

    def rewrite(self, function: FuncOp) -> None:
        for nest in launches.unscheduled_nests(function):
            inner = nests.child_loops(nest[-1])
            group: GroupLayout
            if not inner:
                _mark_points(nest)
                group = "alone"
            elif points := _points_per_thread(inner):
                if points > 1:
                    Width(points).mark(nest[-1])
                group = "alone"
            elif (size := RowClass.of(nest[0])) is not None:
                for loop in inner if size.lanes > 1 else ():
                    Width(size.lanes).mark(loop)
                group = "adjacent"
            elif goes_down_columns(nest[-1]):
                _mark(nest[-1])
                group = "interleaved"
            else:
                for loop in filter(has_free_order, nests.innermost_loops(inner)):
                    _mark(loop, accesses=2 if _only_waits_for_loads(loop) else 1)
                group = "adjacent"
            is_shared = all(
                can_share(loop, nest[0]) or (group == "adjacent" and can_scan(loop, nest[0]))
                for loop in inner
            )
            Group(group if is_shared else "alone").mark(nest[0])


def goes_down_columns(axis: scf.ForOp) -> bool:
    if known_index(axis.ub) == 1:
        return False
    # A group can share a scan along a row, where a CPU's vector cannot.
    loops = nests.innermost_loops(body_of(axis))
    is_scan = any(map(scan_updates, loops))
    if is_scan and not any(is_scattered(op, loop) for loop in loops for op in body_of(loop)):
        return False
    return vectorises_better_outside(axis)


def _only_waits_for_loads(loop: scf.ForOp) -> bool:
    """Whether the loop is so cheap that a thread should have more loads under way."""
    body = body_of(loop)
    return sum(map(cost_of, body)) <= GPU.cheap_cost and not any(
        isinstance(op, nests.Store) for op in body
    )


def _lanes(loop: scf.ForOp, stride: int = 1, accesses: int = 1) -> int:
    """The lanes for a loop: 1 if no access has this stride along it, or it cannot take vectors."""
    if contains(loop, AtomicOp) or INDEX_OF in combiners_of(loop):
        return 1
    sizes = [
        dtype_of(op.memref.type).itemsize
        for op in loop.walk()
        if isinstance(op, nests.Access) and nests.stride_along(op, index_of(loop)) == stride
    ]
    if not sizes:
        return 1
    if accesses > 1 and contains(loop, KeyOp):
        return min(accesses * ACCESS_BYTES // max(sizes), 16)  # one key is carried, not a vector
    return min(accesses * ACCESS_BYTES // max(sizes), lanes_per_register(loop, launches.VALUE_BITS))


def _mark(loop: scf.ForOp, accesses: int = 1) -> None:
    if not is_tiny(known_index(loop.ub)) and (lanes := _lanes(loop, 1, accesses)) > 1:
        Width(lanes).mark(loop)


def _mark_points(nest: list[scf.ForOp]) -> None:
    extent = known_index(nest[-1].ub)
    if not (isinstance(extent, int) and is_tiny(extent)):
        _mark(nest[-1])
    elif len(nest) > 1 and not is_tiny(known_index(nest[-2].ub)):
        # Short rows, such as pixels, go a few at a time, so that they fill whole accesses.
        lanes = _lanes(nest[-2], stride=extent)
        if lanes > 1:
            Width(lanes // math.gcd(lanes, extent)).mark(nest[-2])
            Width(extent).mark(nest[-1])


def _points_per_thread(inner: Iterable[scf.ForOp]) -> int | None:
    """The points that one thread takes, if all these inner loops are left to single threads."""
    marks = list(map(PerThread.of, inner))
    return marks[0].points if marks[0] and all(marks) else None
