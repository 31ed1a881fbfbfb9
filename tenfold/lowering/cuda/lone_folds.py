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

from tenfold.dialect.accesses import AccessOp, Address, LoadOp, StoreOp
from tenfold.dialect.atomic import AtomicOp
from tenfold.dialect.cursor import Cursor, erase
from tenfold.dialect.flow import host_ops
from tenfold.dialect.kernels import MATMUL, KernelOp, YieldOp
from tenfold.dialect.persistent import blocks_for
from tenfold.dialect.references import AllocOp, CheckOp
from tenfold.dialect.sizes import Size
from tenfold.lowering import loops
from tenfold.lowering.function_pass import SizedPass
from tenfold.lowering.kernel_facts import points_of
from tenfold.lowering.tensors import likely_extent

# On a fold: one thread runs it whole, for this many adjacent points at once.
LONE = "tenfold.lone"

# This many threads keep a large GPU's arithmetic busy.
ENOUGH_THREADS = 1 << 16
# Up to this many points share each load, if threads are still enough.
POINTS_PER_THREAD = 8
# With more instructions than this in an iteration, its loads no longer matter.
MAX_TRIP_COST = 256
# An element of a row that takes no more instructions is computed again for each use.
MAX_REPEATED_COST = 48


@dataclass(frozen=True)
class MarkLoneFoldsPass(SizedPass):
    """Mark them, and load before each fold what stays the same along it.

    A thread has no room for a row that one fold leaves for the next, so it computes that again.
    """

    name = "tenfold-cuda-mark-lone-folds"

    def rewrite(self, function: FuncOp) -> None:
        for kernel in host_ops(function):
            if not (isinstance(kernel, KernelOp) and _suits_lone_threads(kernel)):
                continue
            for row in _rows_of(kernel):
                _compute_again(row)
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
        and all(_is_cheap_row(row, kernel) for row in _rows_of(kernel))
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


def _rows_of(kernel: KernelOp) -> list[AllocOp]:
    return [op for op in kernel.walk() if isinstance(op, AllocOp)]


def _is_cheap_row(row: AllocOp, kernel: KernelOp) -> bool:
    """Whether one fold fills it from memory that stays as it is, and others walk it in step."""
    users = [use.operation for use in row.result.uses]
    for user in users:
        fold = user.parent_op()
        if not (isinstance(user, AccessOp) and fold in kernel.inner_kernels):
            return False
        assert isinstance(fold, KernelOp)
        if len(fold.axes) != 1 or user.address != Address(((1, fold.axes[0]),)):
            return False
    stores = [user for user in users if isinstance(user, StoreOp)]
    if len(stores) != 1 or (block := stores[0].parent) is None:
        return False
    ops = list(kernel.body.block.ops)
    before_last = ops[: ops.index(kernel.inner_kernels[-1])]
    return (
        sum(map(loops.cost_of, block.ops)) <= MAX_REPEATED_COST
        and not any(isinstance(op, StoreOp) for op in before_last)
        and not any(
            isinstance(op, LoadOp) and kernel.is_ancestor(op.buffer.owner) for op in block.ops
        )
    )


def _compute_again(row: AllocOp) -> None:
    users = [use.operation for use in row.result.uses]
    (store,) = (user for user in users if isinstance(user, StoreOp))
    assert store.parent is not None
    steps = [op for op in store.parent.ops if not isinstance(op, StoreOp | YieldOp)]
    for load in users:
        if isinstance(load, LoadOp):
            values, cursor = (
                {store.address.terms[0][1]: load.address.terms[0][1]},
                Cursor.before(load),
            )
            for op in steps:
                cursor.location = op.location
                cursor.insert(op.clone(values))
            load.result.replace_all_uses_with(values.get(store.value, store.value))
    for op in (*users, row):
        erase(op)


def points_per_thread(inner: Iterable[scf.ForOp]) -> int | None:
    """Of the nest around these loops, unless a team may share them."""
    marks = [loops.lanes_of(loop, LONE) for loop in inner]
    return marks[0] if all(marks) else None
