"""Merge kernels along the axes that they share, and drop the temporaries between them.

With all axes shared, two bodies become one. With only the outer ones, as between a row's sum and
its use, each kernel keeps its other axes as an inner kernel, and the row stays in cache.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block
from xdsl.rewriter import Rewriter
from xdsl.traits import Pure

from tenfold.dialect.builder import erase
from tenfold.dialect.control_flow import blocks_of
from tenfold.dialect.kernel.accesses import LoadOp, StoreOp
from tenfold.dialect.kernel.kernels import ATTENTION, MATMUL, KernelOp, YieldOp
from tenfold.dialect.layout import reach_of
from tenfold.dialect.tensor.references import AllocOp, CheckOp
from tenfold.lowering.analysis.aliasing import Aliasing
from tenfold.lowering.analysis.dependence import Footprint, stay_apart
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.fusion.kernel_summary import Summary
from tenfold.lowering.fusion.order_axes import join_axes_like
from tenfold.lowering.transforms.nesting import with_outer_axes

# How many unrelated kernels one may jump over to reach its partner, to stay linear.
MAX_KERNELS_PASSED = 32
# More streams than this gain nothing, and comparing them all takes quadratic time.
MAX_ACCESSES = 64
# A longer body gains nothing either, and LLVM's time grows with its square.
MAX_LENGTH = 512
# A longer row would not stay in cache, and is better spread over the threads.
MAX_ROW_ELEMENTS = 1 << 17


@dataclass(frozen=True)
class MergeKernelsPass(FunctionPass):
    """Move each kernel's body into an earlier kernel that touches the same elements."""

    name = "tenfold-merge-kernels"

    def rewrite(self, function: FuncOp) -> None:
        aliasing, blocks = Aliasing(function), blocks_of(function)
        while blocks:
            for block in blocks:
                merge_in(block, aliasing)
            _remove_unused(function)
            kernels = (op for block in blocks for op in block.ops if isinstance(op, KernelOp))
            blocks = [kernel.body.block for kernel in kernels if kernel.inner_kernels]


def merge_in(block: Block, aliasing: Aliasing) -> None:
    earlier: list[Summary] = []
    for op in list(block.ops):
        if not isinstance(op, KernelOp) or ATTENTION in op.attributes:
            earlier.clear()
            continue
        second = Summary(op, aliasing)
        for position in reversed(range(len(earlier))[-MAX_KERNELS_PASSED:]):
            if _undo_reshape(earlier[position], second):
                earlier[position] = Summary(earlier[position].kernel, aliasing)
                second = Summary(op, aliasing)
            pair = _Pair(earlier[position], second)
            if pair.may_fuse() and pair.should_fuse(is_next=position == len(earlier) - 1):
                earlier[position] = pair.fuse(aliasing)
                break
            if not pair.may_swap():
                break
        if op.parent is block:
            earlier.append(second)


def _undo_reshape(product: Summary, second: Summary) -> bool:
    """Give a matrix product and elementwise work on its result the same axes, by joining some."""
    mine, theirs = product.kernel, second.kernel
    is_elementwise = not (second.has_loops or second.is_sequential or theirs.results)
    if not (product.has_matmul and is_elementwise) or len(mine.axes) == len(theirs.axes):
        return False
    stores = {op.buffer: op for op in mine.body.block.ops if isinstance(op, StoreOp)}
    for load in theirs.body.block.ops:
        if isinstance(load, LoadOp) and (store := stores.get(load.buffer)):
            sides = sorted([(mine, store), (theirs, load)], key=lambda side: len(side[0].axes))
            (coarse, model), (fine, access) = sides
            return join_axes_like(fine, access, list(map(model.address.stride_of, coarse.axes)))
    return False


class _Pair:
    def __init__(self, first: Summary, second: Summary) -> None:
        self._first, self._second = first, second
        self._conflicts = first.conflicts_with(second)
        self._needs_result = any(
            second.kernel.is_ancestor(use.operation)
            for result in first.kernel.results
            for use in result.uses
        )
        self._first_axes, self._second_axes = self._shared_axes()

    def _shared_axes(self) -> tuple[list[int], list[int]]:
        """The axes along which every conflicting pair of accesses moves in step."""
        first, second = self._first.kernel, self._second.kernel
        if first.extents == second.extents and all(a.steps == b.steps for a, b in self._conflicts):
            return list(range(len(first.axes))), list(range(len(first.axes)))
        if not self._conflicts or not all(a.is_comparable(b) for a, b in self._conflicts):
            return [], []
        pairs = [
            (mine, theirs)
            for mine in range(len(first.axes))
            for theirs in range(len(second.axes))
            if all(
                a.steps[mine] == b.steps[theirs] and a.steps[mine][1] != 0
                for a, b in self._conflicts
            )
        ]
        return [mine for mine, _ in pairs], [theirs for _, theirs in pairs]

    @property
    def _shares_all_axes(self) -> bool:
        return (
            len(self._first_axes) == len(self._first.kernel.axes) == len(self._second.kernel.axes)
        )

    def may_swap(self) -> bool:
        first, second = self._first, self._second
        observable = [kernel.has_check or kernel.writes_arguments for kernel in (first, second)]
        order_shows = (first.has_check or second.has_check) and all(observable)
        return not (self._conflicts or self._needs_result or order_shows)

    def may_fuse(self) -> bool:
        first, second, axes = self._first, self._second, (self._first_axes, self._second_axes)
        is_fold = first.kernel.results or second.kernel.results
        return (
            (self._shares_all_axes or (bool(self._first_axes) and not is_fold))
            and all(len(set(listed)) == len(listed) for listed in axes)
            and not (first.kernel.sequential or second.kernel.sequential or self._needs_result)
            # A kernel runs to its end before a failed check is reported.
            and not (first.has_check and second.writes_arguments)
            and all(stay_apart(a, axes[0], b, axes[1]) for a, b in self._conflicts)
        )

    def _shares_lines(self) -> bool:
        return any(
            theirs.shares_lines_with(mine)
            for theirs in self._second.footprints
            for mine in self._first.accesses.get(theirs.root, ())
        )

    def should_fuse(self, *, is_next: bool) -> bool:
        """Only where memory traffic is saved, so that merely equal sizes change no code."""
        first, second = self._first, self._second
        if sum(1 for _ in (*first.footprints, *second.footprints)) > MAX_ACCESSES:
            return False
        # Jumping ahead only to share a load would keep the second kernel's temporary alive longer.
        if not (self._conflicts or (is_next and self._shares_lines())):
            return False
        if first.length + second.length > MAX_LENGTH:
            return False
        if MATMUL in first.kernel.attributes or MATMUL in second.kernel.attributes:
            return False
        if self._shares_all_axes and not (first.has_loops or second.has_loops):
            return True
        if first.has_matmul or second.has_matmul:  # only an elementwise epilogue
            return self._shares_all_axes and not (first.has_loops and second.has_loops)
        return (
            any(first.kernel.extents[axis] != 1 for axis in self._first_axes)
            and not (first.is_sequential or second.is_sequential)
            and all(_is_cached_row(f, self._first_axes) for f in first.footprints)
            and all(_is_cached_row(f, self._second_axes) for f in second.footprints)
        )

    def fuse(self, aliasing: Aliasing) -> Summary:
        summary, second = self._first, self._second.kernel
        mine = [summary.kernel.axes[axis] for axis in self._first_axes]
        theirs = [second.axes[axis] for axis in self._second_axes]
        if (first := with_outer_axes(summary.kernel, mine)) is not summary.kernel:
            summary, mine = Summary(first, aliasing), list(first.axes)
        if (around := with_outer_axes(second, theirs)) is not second:
            second, theirs = around, list(around.axes)
        for old, new in zip(theirs, mine, strict=True):
            old.replace_all_uses_with(new)

        block = first.body.block
        for op in list(second.body.block.ops):
            op.detach()
            block.add_op(op)
            summary.add(op)
        if first.results or second.results:
            summary.kernel = _join_folds(first, second)
        erase(second)
        return summary


def _is_cached_row(footprint: Footprint, shared: list[int]) -> bool:
    """Whether one iteration of the shared axes reaches few elements, lying side by side."""
    if not footprint.is_exact:
        return True
    within = [reach_of(stride) for _, stride in footprint.row(shared)]
    between = [reach_of(stride) for axis in shared if (stride := footprint.steps[axis][1]) != 0]
    is_column = bool(within and between) and min(within) > min(between)
    return not is_column and footprint.row_size(shared) <= MAX_ROW_ELEMENTS


def _join_folds(first: KernelOp, second: KernelOp) -> KernelOp:
    """Make one kernel with the results of both. `first` holds both bodies, with their yields."""
    block = first.body.detach_block(0)
    yields = [op for op in block.ops if isinstance(op, YieldOp)]
    block.add_op(YieldOp(*(value for op in yields for value in op.operands)))
    for op in yields:
        erase(op)
    joined = KernelOp.of(first.extents, block, first.combiners + second.combiners)
    joined.location = (first if first.results else second).location  # that of a reduction
    for old, new in zip((*first.results, *second.results), joined.results, strict=True):
        old.replace_all_uses_with(new)
    Rewriter.replace_op(first, joined, joined.results[: len(first.results)])
    return joined


def _remove_unused(function: FuncOp) -> None:
    """Walk backwards, so that removing a load can free the store that fed it."""
    for op in list(function.body.block.walk(reverse=True, region_first=True)):
        if any(result.first_use is not None for result in op.results):
            continue
        if isinstance(op, StoreOp):
            unused = isinstance(op.buffer.owner, AllocOp) and all(
                isinstance(use.operation, StoreOp) for use in op.buffer.uses
            )
        elif isinstance(op, KernelOp):
            unused = not any(isinstance(inner, StoreOp | CheckOp) for inner in op.walk())
        else:
            unused = bool(op.results) and (isinstance(op, LoadOp | AllocOp) or op.has_trait(Pure))
        if unused:
            erase(op)
