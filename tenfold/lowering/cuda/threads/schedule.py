"""Decide how each nest's threads lie over memory, so that a warp's accesses are side by side."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import FuncOp

from tenfold.dialect.builder import known_index
from tenfold.dialect.kernel.atomic import AtomicOp
from tenfold.dialect.target.gpu import ACCESS_BYTES, RowClass
from tenfold.dialect.tensor.keys import KeyOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.vector_axes import (
    innermost_loops,
    is_free,
    is_scattered,
    lanes_per_register,
    vectorises_better_outside,
)
from tenfold.lowering.cuda.reductions.lone_folds import points_per_thread
from tenfold.lowering.cuda.threads.groups import can_scan, can_share, scan_updates
from tenfold.lowering.cuda.threads.nests import (
    ADJACENT,
    ALONE,
    INTERLEAVED,
    TEAM,
    unscheduled_nests,
)
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms.loops import (
    Access,
    Store,
    Width,
    body_of,
    cost_of,
    index_of,
    is_tiny,
    stride_along,
)

# The most that one value of a thread may take in registers.
VALUE_BITS = 256
# A loop with no more work than this mostly waits for its loads.
CHEAP_COST = 16


@dataclass(frozen=True)
class SchedulePass(FunctionPass):
    """Mark the loop along which a thread takes 16 bytes at a time, and the kind of team.

    Where the inner loops run along memory, as over a row, a point's team is adjacent threads.
    Where they stride across it, as down a column, adjacent threads take adjacent points instead.
    """

    name = "tenfold-cuda-schedule"

    def rewrite(self, function: FuncOp) -> None:
        for nest in unscheduled_nests(function):
            inner = [op for op in body_of(nest[-1]) if isinstance(op, scf.ForOp)]
            if not inner:
                _mark_points(nest)
                team = ALONE
            elif points := points_per_thread(inner):
                if points > 1:
                    Width(points).mark(nest[-1])
                team = ALONE
            elif (size := RowClass.of(nest[0])) is not None:
                for loop in inner if size.lanes > 1 else ():
                    Width(size.lanes).mark(loop)
                team = ADJACENT
            elif goes_down_columns(nest[-1]):
                _mark(nest[-1])
                team = INTERLEAVED
            else:
                for loop in filter(is_free, innermost_loops(inner)):
                    _mark(loop, accesses=2 if _only_waits_for_loads(loop) else 1)
                team = ADJACENT
            is_shared = all(
                can_share(loop, nest[0]) or (team == ADJACENT and can_scan(loop, nest[0]))
                for loop in inner
            )
            nest[0].attributes[TEAM] = StringAttr(team if is_shared else ALONE)


def goes_down_columns(axis: scf.ForOp) -> bool:
    if known_index(axis.ub) == 1:
        return False
    # A team can share a scan along a row, where a CPU's vector cannot.
    loops = innermost_loops(body_of(axis))
    is_scan = any(scan_updates(loop) for loop in loops if not is_free(loop))
    if is_scan and not any(is_scattered(op, loop) for loop in loops for op in body_of(loop)):
        return False
    return vectorises_better_outside(axis)


def _only_waits_for_loads(loop: scf.ForOp) -> bool:
    """Then a thread should have more loads under way, since it waits in each iteration."""
    body = body_of(loop)
    return sum(map(cost_of, body)) <= CHEAP_COST and not any(isinstance(op, Store) for op in body)


def _lanes(loop: scf.ForOp, stride: int = 1, accesses: int = 1) -> int:
    """1 if no access has this stride along the loop, or if one is atomic."""
    if any(isinstance(op, AtomicOp) for op in loop.walk()):
        return 1
    sizes = [
        dtype_of(op.memref.type).itemsize
        for op in loop.walk()
        if isinstance(op, Access) and stride_along(op, index_of(loop)) == stride
    ]
    if not sizes:
        return 1
    if accesses > 1 and any(isinstance(op, KeyOp) for op in loop.walk()):
        return min(accesses * ACCESS_BYTES // max(sizes), 16)  # one key is carried, not a vector
    return min(accesses * ACCESS_BYTES // max(sizes), lanes_per_register(loop, VALUE_BITS))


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
