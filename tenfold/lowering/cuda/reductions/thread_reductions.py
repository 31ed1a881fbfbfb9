"""Thread-level reductions: decide which reductions one thread should take whole.

    kernel (i) in (1000000) {                 kernel (i) in (1000000) {
      minimum (k) { f(x[i], c[k]) }     ->      a = x[i]; minimum (k) { f(a, c[k]) } {per_thread<4>}
    }                                         }

Where many points each walk the same array, as in the distances to a set of centres, a thread group
gains nothing. Alone, a thread keeps its points in registers, a warp loads each element once, and
there are no results to combine. A thread has no room for a row that one reduction leaves for the
next, so it computes that again.
"""

from xdsl.dialects.func import FuncOp

from tenfold.dialect.attributes import PerThread, blocks_for
from tenfold.dialect.kernel.accesses import LoadOp, StoreOp
from tenfold.dialect.kernel.atomic import AtomicOp
from tenfold.dialect.kernel.kernels import KernelOp, contraction_in
from tenfold.dialect.sizes import Size
from tenfold.dialect.tensor.references import AllocOp, CheckOp
from tenfold.lowering.analysis.aliasing import Aliasing
from tenfold.lowering.analysis.cost import cost_of
from tenfold.lowering.analysis.dataflow import contains, forward_slice
from tenfold.lowering.analysis.kernels import host_kernels, points_of
from tenfold.lowering.analysis.tensors import likely_extent
from tenfold.lowering.cuda.fusion.rows import formula_of, recompute
from tenfold.lowering.function_pass import SizedPass
from tenfold.lowering.transforms.rewriting import hoist_invariants

# This many threads keep a large GPU's arithmetic busy.
ENOUGH_THREADS = 1 << 16
# Up to this many points share each load, if threads are still enough.
POINTS_PER_THREAD = 8
# With more instructions than this in an iteration, its loads no longer matter.
MAX_TRIP_COST = 256


class MarkThreadReductionsPass(SizedPass):
    """Thread-level reductions: mark those that one thread runs whole, and hoist their loads."""

    name = "tenfold-cuda-mark-lone-folds"

    def rewrite(self, function: FuncOp) -> None:
        aliasing = Aliasing(function)
        for kernel in filter(_suits_single_threads, host_kernels(function)):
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
            for reduction in kernel.inner_kernels:
                PerThread(points).mark(reduction)
                if all(isinstance(extent, int) and extent for extent in reduction.extents):
                    hoist_invariants(reduction, reduction.body.ops, lambda op: type(op) is LoadOp)


def _points_together(kernel: KernelOp) -> int:
    """The points for one thread: a power of two. Each has its own registers and code."""
    if contains(kernel, AtomicOp):  # these take no vectors
        return 1
    work = sum(cost_of(op) for reduction in kernel.inner_kernels for op in reduction.body.block.ops)
    most = min(
        POINTS_PER_THREAD,
        points_of(kernel) // (2 * ENOUGH_THREADS),
        likely_extent(Size.of(kernel.extents[-1])) // 8,
        MAX_TRIP_COST // work,
    )
    return 1 << max(most.bit_length() - 1, 0)


def _suits_single_threads(kernel: KernelOp) -> bool:
    return (
        bool(kernel.inner_kernels)
        and not (kernel.results or kernel.sequential or blocks_for(kernel))
        and points_of(kernel) >= ENOUGH_THREADS
        and all(_walks_shared_arrays(reduction, kernel) for reduction in kernel.inner_kernels)
    )


def _walks_shared_arrays(reduction: KernelOp, kernel: KernelOp) -> bool:
    """Whether each of its loads is the same for all points, or else in all iterations."""
    if not reduction.results or reduction.inner_kernels or contraction_in(reduction):
        return False
    ops = list(reduction.body.block.ops)
    stored = (op.buffer.owner for op in ops if isinstance(op, StoreOp))
    if any(isinstance(op, CheckOp) for op in ops) or not all(map(kernel.is_ancestor, stored)):
        return False
    everything = [op for op in kernel.body.walk() if op is not reduction]
    by_point, by_trip = forward_slice(everything, *kernel.axes), forward_slice(ops, *reduction.axes)
    return not any(
        isinstance(op, LoadOp) and op.result in by_point and op.result in by_trip for op in ops
    )
