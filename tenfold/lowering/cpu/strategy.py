"""The CPU's strategy: the decisions that need sizes, left as marks since sizes then leave the code.

The passes are in the order in which they run. `thresholds.py` has their numbers, and `schedule.py`
makes the choices that need only strides and costs.
"""

from collections.abc import Hashable

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.traits import Pure

from tenfold.dialect.attributes import (
    Across,
    MayBeEmpty,
    MayBeTiny,
    Serial,
    Short,
    SplitKind,
    Symmetric,
    Thin,
)
from tenfold.dialect.kernel.accesses import ClampOp, LoadOp
from tenfold.dialect.kernel.kernels import ContractOp, KernelOp, contraction_in, kernels_around
from tenfold.dialect.sizes import Size
from tenfold.dialect.tensor.values import ConvertOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.contractions import factors_along
from tenfold.lowering.analysis.cost import TINY_EXTENT
from tenfold.lowering.analysis.dataflow import contains
from tenfold.lowering.analysis.kernels import (
    MAX_ROW_ELEMENTS,
    host_kernels,
    is_static_kernel,
    kernels_in,
    kernels_in_loops,
    parent_kernel,
    points_of,
    runs_down_columns,
    step_along,
    total_points,
)
from tenfold.lowering.analysis.tensors import likely_extent
from tenfold.lowering.cpu.searches import may_end_early
from tenfold.lowering.cpu.thresholds import CPU
from tenfold.lowering.function_pass import SizedPass
from tenfold.lowering.loops.split_reductions import MarkSplitsPass
from tenfold.lowering.transforms.reductions import demote_contractions
from tenfold.runtime.dtypes import kind_of


class CpuMarkSerialPass(SizedPass):
    """Serialization: mark the kernels in a loop that are too small for threads.

        scf.for ... { kernel in (100) {...} }  ->  scf.for ... { kernel in (100) {...} {serial} }

    A marked kernel runs in line, with no call to the pool, and is neither split nor packed. So
    does a single reduction of run-time length, such as the dot product in a triangular solve.
    """

    name = "tenfold-cpu-mark-serial"

    def rewrite(self, function: FuncOp) -> None:
        for kernel in filter(_is_small, kernels_in_loops(function)):
            Serial().mark(kernel)
            demote_contractions(kernel)


def _is_small(kernel: KernelOp) -> bool:
    if not is_static_kernel(kernel):
        return all(extent == 1 for extent in kernel.extents)
    return 0 < total_points(kernel) <= CPU.max_serial_points


class MarkShortReductionsPass(SizedPass):
    """Outer-loop vectorization: mark the reductions that are too short to be worth a vector.

        kernel (i) in (10000) {           kernel (i) in (10000) {
          add (j) in (6) {...}      ->      add (j) in (6) {...} {short}
        }                                 } {across}

    The last axis of the kernel around them is to be the vector instead.
    """

    name = "tenfold-cpu-mark-short-folds"

    def rewrite(self, function: FuncOp) -> None:
        for kernel in host_kernels(function):
            if not Serial.is_on(kernel):
                _mark_across(kernel, 1)
            for reduction in kernels_in(kernel):
                if _follows_arguments(reduction, function):
                    MayBeTiny().mark(reduction)


def _mark_across(kernel: KernelOp, repeats: int) -> bool:
    """Choose the innermost kernels that will do, and say whether there were any."""
    repeats *= points_of(kernel)
    marked = [_mark_across(inner, repeats) for inner in kernel.inner_kernels]
    if not marked or any(marked):
        return any(marked)
    innermost = [op for op in kernels_in(kernel) if not op.inner_kernels]
    are_short = repeats >= CPU.min_short_reductions and all(map(_is_short, innermost))
    # A reduction that keeps its order makes no vector of its own, however long it is.
    if not ((are_short or all(op.sequential for op in innermost)) and _suits_lanes(kernel)):
        return False
    Across().mark(kernel)
    for reduction in (op for op in innermost if op.results and not op.sequential):
        Short().mark(reduction)
    return True


def _follows_arguments(reduction: KernelOp, function: FuncOp) -> bool:
    """Whether it is a float sum whose length was a constant until an int argument kept changing."""
    pairs = zip(reduction.combiners, reduction.result_types, strict=True)
    if not any(name == "add" and kind_of(dtype_of(type)) == "f" for name, type in pairs):
        return False
    sources = list(reduction.operands)
    for value in sources:
        op = value.owner
        if op is not function.body.block:
            if not (isinstance(op, Operation) and op.has_trait(Pure)):
                return False
            sources += [operand for operand in op.operands if operand not in sources]
    return bool(sources)


def _is_short(kernel: KernelOp) -> bool:
    return (
        len(kernel.axes) == 1 and not kernel.operands and points_of(kernel) <= CPU.max_short_terms
    )


def _suits_lanes(kernel: KernelOp) -> bool:
    """Whether its last axis can be a vector. Lanes cannot index by data, scan, or be packed."""
    if not kernel.axes or likely_extent(Size.of(kernel.extents[-1])) < CPU.min_outer_lanes:
        return False
    return not contains(kernel, ClampOp) and not any(
        (op.sequential and not op.results) or contraction_in(op) for op in kernels_in(kernel)
    )


class MarkContractionsPass(SizedPass):
    """Shape specialization: mark the matrix products that are thin or symmetric.

        contract a[i, k], a[j, k]   ->   contract a[i, k], a[j, k] {#tenfold.symmetric}

    `tenfold-cpu-matmul` then takes narrower vectors, or computes only half of the sums.
    """

    name = "tenfold-cpu-mark-products"

    def rewrite(self, function: FuncOp) -> None:
        for kernel in host_kernels(function):
            if len(kernel.inner_kernels) == 1:
                (reduction,) = kernel.inner_kernels
                if (contraction := contraction_in(reduction)) and len(kernel.axes) >= 2:
                    _mark_shape(contraction, kernel)


def _mark_shape(contraction: ContractOp, kernel: KernelOp) -> None:
    columns = likely_extent(Size.of(kernel.extents[-1]))
    work = points_of(kernel) * points_of(parent_kernel(contraction))
    if columns <= CPU.thin_columns[-1] and work >= CPU.min_thin_work:
        Thin(min(n for n in CPU.thin_columns if n >= columns)).mark(contraction)
    elif kernel.extents[-2] == kernel.extents[-1] and _is_symmetric(contraction, *kernel.axes[-2:]):
        Symmetric().mark(contraction)


def _is_symmetric(contraction: ContractOp, row: SSAValue, column: SSAValue) -> bool:
    if (factors := factors_along(contraction, row, column)) is None:
        return False
    line = _line(factors[0], row, column)
    return line is not None and line == _line(factors[1], column, row)


def _line(factor: SSAValue, own: SSAValue, other: SSAValue) -> Hashable:
    """What a factor reads for one index on its `own` axis, without saying which axis that is."""
    op = factor.owner
    if isinstance(op, ConvertOp):
        return (source := _line(op.input, own, other)) and (factor.type, source)
    if not isinstance(op, LoadOp) or own not in op.operands or other in op.operands:
        return None
    terms = frozenset((s, None if index is own else index) for s, index in op.address.terms)
    return op.buffer, terms, op.address.constant


class CpuMarkSplitsPass(MarkSplitsPass):
    """Reduction splitting, the choice: mark the reductions that threads should share.

        add (j) in (1000000) {...}   ->   add (j) in (1000000) {...} {#tenfold.split<rows>}

    `rows`: there is too little else for threads to share.
    `columns`: it strides across memory, so it should finish a few whole rows at a time.
    `sweeps`: as for columns, but the reduction keeps its order.
    `interleaved`: the columns are too few for a vector, so each is reduced by itself.
    `search`: as for rows, but it may end early.
    `contraction`: split-K. The pieces of a deep matrix product are a batch, and are still packed.
    """

    name = "tenfold-mark-splits"

    def kind_of_split(self, reduction: KernelOp, kernel: KernelOp) -> SplitKind | None:
        results, terms = points_of(kernel), points_of(reduction)
        if contraction_in(reduction):
            return (
                "contraction"
                if results <= CPU.few_matmul_results and terms >= CPU.deep_matmul
                else None
            )
        if reduction.sequential:
            is_wide = results > 1 and terms > CPU.few_rows and runs_down_columns(reduction, kernel)
            return "sweeps" if is_wide and len(reduction.axes) == 1 else None
        if Short.is_on(reduction):
            return None
        if results <= 1:
            return "search" if not kernel.axes and may_end_early(reduction) else "rows"
        if not runs_down_columns(reduction, kernel):
            return "rows" if results < CPU.enough_rows and terms > MAX_ROW_ELEMENTS else None
        if _is_interleaved(reduction, kernel):
            return "interleaved"
        # With few rows, the one block would only copy the results.
        return None if results > MAX_ROW_ELEMENTS and terms <= CPU.few_rows else "columns"


def _is_interleaved(reduction: KernelOp, kernel: KernelOp) -> bool:
    """Whether a few columns lie so close that shuffles pick each out, as an image's channels do."""
    addresses = (op.address for op in reduction.walk() if isinstance(op, LoadOp))
    is_long = len(kernel.axes) == 1 or points_of(reduction) >= CPU.min_interleaved_rows
    return is_long and all(step_along(a, reduction.axes[-1]) <= TINY_EXTENT for a in addresses)


class MarkEmptyPass(SizedPass):
    """Zero-trip analysis: mark the kernels that may not run at all, so no load is hoisted out.

        add (j) in (%n) { x[i] * y[j] }   ->   add (j) in (%n) { x[i] * y[j] } {may_be_empty}

    An empty array has no element to read ahead of the loop.
    """

    name = "tenfold-cpu-mark-empty"

    def rewrite(self, function: FuncOp) -> None:
        for kernel in kernels_in(function):
            if _may_be_empty(kernel) and _repeats_a_load(kernel):
                MayBeEmpty().mark(kernel)


def _may_be_empty(kernel: KernelOp) -> bool:
    # An outermost parallel kernel is cut into tiles, and none of those is empty.
    is_tiled = not (kernels_around(kernel) or kernel.results or kernel.sequential)
    return not is_tiled and (0 in kernel.extents or bool(kernel.dynamic_extents))


def _repeats_a_load(kernel: KernelOp) -> bool:
    """Whether it has a load to hoist. Any other kernel shares its code with longer ones."""
    loads = (op for op in kernel.walk() if isinstance(op, LoadOp))
    return any(axis not in load.operands for load in loads for axis in kernel.axes)
