"""The GPU's strategy: the decisions that need sizes, left as marks since sizes then leave the code.

They are in the order in which they are made, and `thresholds.py` has their numbers. Whether a loop
becomes one persistent kernel, a product a call of cuBLASLt, or an attention one kernel depends
mostly on what is legal, so those packages decide for themselves.
"""

from xdsl.dialects.func import FuncOp

from tenfold.dialect.attributes import LookBack, PerGroup, PerThread, Serial, SplitKind, blocks_for
from tenfold.dialect.kernel.accesses import AccessOp, LoadOp, StoreOp
from tenfold.dialect.kernel.atomic import AtomicOp
from tenfold.dialect.kernel.kernels import KernelOp, ScanStepOp, contraction_in
from tenfold.dialect.sizes import Size
from tenfold.dialect.target.gpu import THREADS
from tenfold.dialect.tensor.references import AllocOp, CheckOp
from tenfold.lowering.analysis.aliasing import Aliasing
from tenfold.lowering.analysis.cost import TINY_EXTENT, cost_of
from tenfold.lowering.analysis.dataflow import contains, forward_slice
from tenfold.lowering.analysis.kernels import (
    allows_fission,
    has_inner_stores,
    host_kernels,
    is_static_kernel,
    is_streamed,
    kernels_in,
    kernels_in_loops,
    leading_reduction,
    points_of,
    runs_down_columns,
    step_along,
    total_points,
)
from tenfold.lowering.analysis.tensors import bytes_of, likely_extent
from tenfold.lowering.analysis.value_ranges import Ranges
from tenfold.lowering.cuda.fusion.rows import fits_registers, formula_of, recompute
from tenfold.lowering.cuda.thresholds import GPU
from tenfold.lowering.function_pass import SizedPass
from tenfold.lowering.loops.split_reductions import MarkSplitsPass
from tenfold.lowering.transforms.reductions import demote_contractions
from tenfold.lowering.transforms.rewriting import hoist_invariants


def should_unmerge(kernel: KernelOp) -> bool:
    """Whether a kernel's rows are too few or too long for a block of threads each."""
    if not _works_by_rows(kernel) and all(
        allows_fission(reduction, kernel) for reduction in kernel.inner_kernels
    ):
        return False  # such reductions are split where they are
    rows, is_held = points_of(kernel), fits_registers(kernel)
    are_few = rows <= (GPU.few_rows if is_held else GPU.few_streamed_rows)
    are_long = _row_length(kernel) >= GPU.min_pieces * GPU.min_row_piece
    row_bytes = sum(bytes_of(op.result) for op in kernel.body.block.ops if isinstance(op, AllocOp))
    overflow = row_bytes * min(rows, GPU.max_blocks_with_global_rows) > GPU.cache_bytes
    return rows > 0 and ((are_few and are_long) or (overflow and not is_held))


def _row_length(kernel: KernelOp) -> int:
    return max((points_of(inner) * _row_length(inner) for inner in kernel.inner_kernels), default=1)


class CudaMarkSerialPass(SizedPass):
    """Serialization: mark the kernels in a loop that one thread runs faster than a launch.

        scf.for ... { kernel in (3) {...} }   ->   scf.for ... { kernel in (3) {...} {serial} }

    A marked kernel counts as scalar code, so a loop of such kernels is one launch.
    """

    name = "tenfold-cuda-mark-serial"

    def rewrite(self, function: FuncOp) -> None:
        for kernel in filter(_suits_one_thread, kernels_in_loops(function)):
            demote_contractions(kernel)
            for op in kernels_in(kernel):
                Serial().mark(op)


def _suits_one_thread(kernel: KernelOp) -> bool:
    """Whether it is tiny. Scalar code stops at a failed check, where a kernel must still store."""
    kinds = set(map(type, kernel.walk()))
    return (
        is_static_kernel(kernel)
        and AllocOp not in kinds
        and not {CheckOp, StoreOp} <= kinds
        and total_points(kernel) <= GPU.max_serial_points
    )


class MarkScansPass(SizedPass):
    """Scan strategy: mark each scan along a row with the elements that a thread takes in a tile.

        kernel sequential (j) in (1000000) {...}   ->   ... {#tenfold.look_back<16>}

    A short row is marked for one thread group. Scans down columns, and those over small arrays in
    a loop, get no mark, and are cut into pieces.
    """

    name = "tenfold-cuda-mark-scans"

    def rewrite(self, function: FuncOp) -> None:
        ranges, repeated = Ranges(), set(kernels_in_loops(function))
        for kernel in host_kernels(function):
            if Serial.is_on(kernel) or blocks_for(kernel):
                continue
            scan, *others = [kernel] if kernel.sequential else kernel.inner_kernels or [kernel]
            if others or not _scans_rows(scan, is_alone=scan is kernel):
                continue
            rows, length = 1 if scan is kernel else ranges.points(kernel), ranges.points(scan)
            least = GPU.small_repeated_scan if kernel in repeated else GPU.short_scan
            if 2 * length >= GPU.few_scan_items * THREADS and rows * length > least:
                large = GPU.many_scan_items * THREADS
                is_plenty = length >= 4 * large and rows * length >= GPU.enough_scan_tiles * large
                LookBack(GPU.many_scan_items if is_plenty else GPU.few_scan_items).mark(scan)
            elif length <= GPU.short_scan:
                PerGroup().mark(scan)


def _scans_rows(scan: KernelOp, *, is_alone: bool) -> bool:
    """Whether it is a scan whose accesses move little from one iteration to the next."""
    ops = list(scan.body.block.ops)
    return (
        any(isinstance(op, ScanStepOp) for op in ops)
        and not scan.inner_kernels
        and all(
            (is_alone and isinstance(op, LoadOp))
            or step_along(op.address, scan.axes[0]) <= TINY_EXTENT
            for op in ops
            if isinstance(op, AccessOp)
        )
    )


class MarkThreadReductionsPass(SizedPass):
    """Thread-level reductions: mark those that one thread runs whole, and hoist their loads.

        kernel (i) in (1000000) {            kernel (i) in (1000000) {
          minimum (k) { f(x[i], c[k]) }  ->    a = x[i]; minimum (k) { f(a, c[k]) } {per_thread<4>}
        }                                    }

    Where many points each walk the same array, as in the distances to a set of centres, a thread
    group gains nothing. Alone, a thread keeps its points in registers, and a warp loads each
    element once. A thread has no room for a row that one reduction leaves for the next, so it
    computes that again.
    """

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
        GPU.points_per_thread,
        points_of(kernel) // (2 * GPU.enough_threads),
        likely_extent(Size.of(kernel.extents[-1])) // 8,
        GPU.max_trip_cost // work,
    )
    return 1 << max(most.bit_length() - 1, 0)


def _suits_single_threads(kernel: KernelOp) -> bool:
    return (
        bool(kernel.inner_kernels)
        and not (kernel.results or kernel.sequential or blocks_for(kernel))
        and points_of(kernel) >= GPU.enough_threads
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


class CudaMarkSplitsPass(MarkSplitsPass):
    """Reduction splitting, the choice: mark the reductions with too few results to fill a GPU.

        add (j) in (1000000) {...}   ->   add (j) in (1000000) {...} {#tenfold.split<rows>}

    `rows`, `columns`: the reduction runs along memory, or across it.
    `contraction`: split-K. The pieces of a deep matrix product are a batch, and are still tiled.
    `terms`: each has a loop, and is computed first, by threads that read side by side.
    `tiles`: the pieces of a whole array, in a persistent kernel.
    """

    name = "tenfold-cuda-mark-splits"

    def works_by_rows(self, kernel: KernelOp) -> bool:
        return _works_by_rows(kernel)

    def kind_of_split(self, reduction: KernelOp, kernel: KernelOp) -> SplitKind | None:
        if reduction.sequential or PerThread.is_on(reduction):
            return None
        results, terms = points_of(kernel), points_of(reduction)
        if (blocks := blocks_for(kernel)) is not None:
            if blocks > 1 and not kernel.axes and not reduction.inner_kernels:
                return "tiles" if Ranges().points(reduction) > 2 * GPU.min_tile else None
            if blocks == 1 or not is_static_kernel(kernel):
                return None  # the partial results would need memory of a run-time size
        if contraction_in(reduction):
            is_deep = terms >= GPU.min_pieces * GPU.min_matmul_piece
            if not is_deep or results * GPU.min_pieces > GPU.enough_matmul_results:
                return None
            return "columns" if results <= GPU.few_matmul_results else "contraction"
        if reduction.inner_kernels and (
            results * GPU.min_pieces <= GPU.enough_rows
            or _has_a_row_for_each_term(reduction, kernel)
        ):
            return "terms"
        if results <= 1:
            return "rows"
        kind: SplitKind = "columns" if runs_down_columns(reduction, kernel) else "rows"
        enough, piece = GPU.pieces(kind)
        return kind if 2 * results <= enough and terms >= GPU.min_pieces * piece else None


def _has_a_row_for_each_term(reduction: KernelOp, kernel: KernelOp) -> bool:
    """Whether each term reads a long, contiguous row of its own, beside which it is small."""
    return any(
        abs(op.address.stride_of(inner.axes[-1])) == 1
        and is_streamed(op.address, reduction, kernel)
        for inner in reduction.inner_kernels
        if points_of(inner) >= GPU.long_row
        for op in inner.walk()
        if isinstance(op, LoadOp)
    )


def _works_by_rows(kernel: KernelOp) -> bool:
    """A reduction that nothing precedes can take its stores along, since they overtake nothing."""
    return has_inner_stores(kernel) and leading_reduction(kernel) is None
