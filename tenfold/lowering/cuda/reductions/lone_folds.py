"""Decide, while sizes are still known, which folds one thread should take whole.

Where many points each walk the same array, as in the distances to a set of centres, a team gains
nothing. Alone, a thread keeps its points in registers, a warp loads each element once, and there
are no results to combine.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.dialects.func import FuncOp

from tenfold.dialect.builder import Cursor
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.kernel.accesses import LoadOp, StoreOp
from tenfold.dialect.kernel.atomic import AtomicOp
from tenfold.dialect.kernel.kernels import LONE, MATMUL, KernelOp
from tenfold.dialect.sizes import Size
from tenfold.dialect.target.persistent import blocks_for
from tenfold.dialect.tensor.references import AllocOp, CheckOp
from tenfold.lowering.analysis.aliasing import Aliasing
from tenfold.lowering.analysis.kernel_facts import points_of
from tenfold.lowering.analysis.tensors import likely_extent
from tenfold.lowering.cuda.fusion.recompute_rows import formula_of, recompute
from tenfold.lowering.function_pass import SizedPass
from tenfold.lowering.transforms import loops

# This many threads keep a large GPU's arithmetic busy.
ENOUGH_THREADS = 1 << 16
# Up to this many points share each load, if threads are still enough.
POINTS_PER_THREAD = 8
# With more instructions than this in an iteration, its loads no longer matter.
MAX_TRIP_COST = 256


@dataclass(frozen=True)
class MarkLoneFoldsPass(SizedPass):
    """Mark them, and load before each fold what stays the same along it.

    A thread has no room for a row that one fold leaves for the next, so it computes that again.
    """

    name = "tenfold-cuda-mark-lone-folds"

    def rewrite(self, function: FuncOp) -> None:
        aliasing = Aliasing(function)
        for kernel in host_ops(function):
            if not (isinstance(kernel, KernelOp) and _suits_lone_threads(kernel)):
                continue
            rows = [op for op in kernel.walk() if isinstance(op, AllocOp)]
            formulas = {
                row: formula
                for row in rows
                if (formula := formula_of(row, kernel, aliasing)) is not None
            }
            if len(formulas) < len(rows):
                continue
            for row, formula in formulas.items():
                recompute(row, formula)
            points = _points_together(kernel)
            for fold in kernel.inner_kernels:
                fold.attributes[LONE] = IntegerAttr(points, i64)
                if all(isinstance(extent, int) and extent for extent in fold.extents):
                    fixed = [
                        op
                        for op in fold.body.block.ops
                        if isinstance(op, LoadOp)
                        and not any(fold.is_ancestor(value.owner) for value in op.operands)
                    ]
                    loops.move(fixed, Cursor.before(fold))


def _points_together(kernel: KernelOp) -> int:
    """A power of two. Each point has its own registers, and its own copy of the code."""
    if any(isinstance(op, AtomicOp) for op in kernel.walk()):  # these take no vectors
        return 1
    work = sum(loops.cost_of(op) for fold in kernel.inner_kernels for op in fold.body.block.ops)
    most = min(
        POINTS_PER_THREAD,
        points_of(kernel) // (2 * ENOUGH_THREADS),
        likely_extent(Size.of(kernel.extents[-1])) // 8,
        MAX_TRIP_COST // work,
    )
    return 1 << max(most.bit_length() - 1, 0)


def _suits_lone_threads(kernel: KernelOp) -> bool:
    return (
        bool(kernel.inner_kernels)
        and not (kernel.results or kernel.sequential or blocks_for(kernel))
        and points_of(kernel) >= ENOUGH_THREADS
        and all(_walks_shared_arrays(fold, kernel) for fold in kernel.inner_kernels)
    )


def _walks_shared_arrays(fold: KernelOp, kernel: KernelOp) -> bool:
    """Whether each of its loads is the same for all points, or else in all iterations."""
    if not fold.results or fold.inner_kernels or MATMUL in fold.attributes:
        return False
    ops = list(fold.body.block.ops)
    stored = (op.buffer.owner for op in ops if isinstance(op, StoreOp))
    if any(isinstance(op, CheckOp) for op in ops) or not all(map(kernel.is_ancestor, stored)):
        return False
    everything = [op for op in kernel.body.walk() if op is not fold]
    by_point = set().union(*(loops.dependents(everything, axis) for axis in kernel.axes))
    by_trip = set().union(*(loops.dependents(ops, axis) for axis in fold.axes))
    return not any(
        isinstance(op, LoadOp) and op.result in by_point and op.result in by_trip for op in ops
    )


def points_per_thread(inner: Iterable[scf.ForOp]) -> int | None:
    """Of the nest around these loops, unless a team may share them."""
    marks = [loops.lanes_of(loop, LONE) for loop in inner]
    return marks[0] if all(marks) else None
