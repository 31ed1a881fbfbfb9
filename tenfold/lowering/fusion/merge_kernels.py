"""Loop fusion: merge kernels along the axes that they share, and drop the temporaries between them.

    kernel (i) { t[i] = sum(x[i, :]) }             kernel (i) {
    kernel (i, j) { y[i, j] = x[i, j] / t[i] }  ->   s = sum(x[i, :])
                                                     kernel (j) { y[i, j] = x[i, j] / s }
                                                   }

With all axes shared, two bodies become one. With only the outer ones, as here, each kernel keeps
its other axes as an inner kernel, and the row stays in cache.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.rewriter import Rewriter
from xdsl.traits import Pure

from tenfold.dialect.attributes import Attention
from tenfold.dialect.builder import erase, erase_dead
from tenfold.dialect.control_flow import blocks_of, is_carried_buffer
from tenfold.dialect.kernel.accesses import AccessOp, LoadOp, StoreOp
from tenfold.dialect.kernel.kernels import KernelOp, YieldOp, contraction_in
from tenfold.dialect.layout import stride_magnitude
from tenfold.dialect.tensor.host_call import is_lent
from tenfold.dialect.tensor.references import AllocOp, CheckOp
from tenfold.lowering.analysis.aliasing import Aliasing
from tenfold.lowering.analysis.dataflow import contains
from tenfold.lowering.analysis.dependence import Footprint, meet_only_in_step
from tenfold.lowering.analysis.kernels import MAX_ROW_ELEMENTS
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.fusion.order_axes import join_axes_like
from tenfold.lowering.transforms.kernels import with_outer_axes
from tenfold.lowering.transforms.rewriting import replace_op, replace_values

# How many unrelated kernels one may jump over to reach its partner, to stay linear.
MAX_KERNELS_PASSED = 32
# More streams than this gain nothing, and comparing them all takes quadratic time.
MAX_ACCESSES = 64
# A longer body gains nothing either, and LLVM's time grows with its square.
MAX_LENGTH = 512

Footprints = dict[SSAValue, dict[Footprint, None]]


class MergeKernelsPass(FunctionPass):
    """Loop fusion: move each kernel's body into an earlier one that touches the same elements."""

    name = "tenfold-merge-kernels"

    def rewrite(self, function: FuncOp) -> None:
        aliasing, blocks = Aliasing(function), blocks_of(function)
        while blocks:
            for block in blocks:
                merge_in(block, aliasing)
            erase_dead(function.body.block.walk(), _is_removable)
            kernels = (op for block in blocks for op in block.ops if isinstance(op, KernelOp))
            blocks = [kernel.body.block for kernel in kernels if kernel.inner_kernels]


def merge_in(block: Block, aliasing: Aliasing) -> None:
    """Fuse the kernels of one block, greedily and in program order."""
    earlier: list[Summary] = []
    for op in list(block.ops):
        if not isinstance(op, KernelOp) or Attention.is_on(op):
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


def _undo_reshape(matmul: Summary, second: Summary) -> bool:
    """Give a matrix product and elementwise work on its result the same axes, by joining some."""
    mine, theirs = matmul.kernel, second.kernel
    is_elementwise = not (second.has_loops or second.is_sequential or theirs.results)
    if not (matmul.has_contraction and is_elementwise) or len(mine.axes) == len(theirs.axes):
        return False
    stores = {op.buffer: op for op in mine.body.block.ops if isinstance(op, StoreOp)}
    for load in theirs.body.block.ops:
        if isinstance(load, LoadOp) and (store := stores.get(load.buffer)):
            sides = sorted([(mine, store), (theirs, load)], key=lambda side: len(side[0].axes))
            (coarse, model), (fine, access) = sides
            return join_axes_like(fine, access, list(map(model.address.stride_of, coarse.axes)))
    return False


class _Pair:
    """Two kernels in program order: whether fusing them is legal, and whether it pays."""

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
        is_reduction = first.kernel.results or second.kernel.results
        return (
            (self._shares_all_axes or (bool(self._first_axes) and not is_reduction))
            and all(len(set(listed)) == len(listed) for listed in axes)
            and not (first.kernel.sequential or second.kernel.sequential or self._needs_result)
            # A kernel runs to its end before a failed check is reported.
            and not (first.has_check and second.writes_arguments)
            and all(meet_only_in_step(a, axes[0], b, axes[1]) for a, b in self._conflicts)
        )

    def _shares_lines(self) -> bool:
        return any(
            theirs.shares_lines_with(mine)
            for theirs in self._second.footprints
            for mine in self._first.accesses.get(theirs.root, ())
        )

    def should_fuse(self, *, is_next: bool) -> bool:
        """Whether fusion saves memory traffic. Sizes that are merely equal must change no code."""
        first, second = self._first, self._second
        if sum(1 for _ in (*first.footprints, *second.footprints)) > MAX_ACCESSES:
            return False
        # Jumping ahead only to share a load would keep the second kernel's temporary alive longer.
        if not (self._conflicts or (is_next and self._shares_lines())):
            return False
        if first.length + second.length > MAX_LENGTH:
            return False
        if contraction_in(first.kernel) or contraction_in(second.kernel):
            return False
        if self._shares_all_axes and not (first.has_loops or second.has_loops):
            return True
        if first.has_contraction or second.has_contraction:  # only an elementwise epilogue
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
        replace_values(theirs, mine)

        block = first.body.block
        for op in list(second.body.block.ops):
            op.detach()
            block.add_op(op)
            summary.add(op)
        if first.results or second.results:
            summary.kernel = _join_reductions(first, second)
        erase(second)
        return summary


def _is_cached_row(footprint: Footprint, shared: list[int]) -> bool:
    """Whether one iteration of the shared axes reaches few elements, lying side by side."""
    if not footprint.is_exact:
        return True
    within = [stride_magnitude(stride) for _, stride in footprint.row(shared)]
    between = [
        stride_magnitude(stride) for axis in shared if (stride := footprint.steps[axis][1]) != 0
    ]
    is_column = bool(within and between) and min(within) > min(between)
    return not is_column and footprint.row_size(shared) <= MAX_ROW_ELEMENTS


def _join_reductions(first: KernelOp, second: KernelOp) -> KernelOp:
    """Make one kernel with the results of both. `first` holds both bodies, with their yields."""
    block = first.body.detach_block(0)
    yields = [op for op in block.ops if isinstance(op, YieldOp)]
    block.add_op(YieldOp(*(value for op in yields for value in op.operands)))
    for op in yields:
        erase(op)
    joined = KernelOp.of(first.extents, block, first.combiners + second.combiners)
    joined.location = (first if first.results else second).location  # that of a reduction
    replace_values((*first.results, *second.results), joined.results)
    Rewriter.replace_op(first, joined, joined.results[: len(first.results)])
    return joined


def _is_removable(op: Operation) -> bool:
    """Whether an op may go once its results are unused. So may a store that nothing loads."""
    if isinstance(op, StoreOp):
        are_stores = (isinstance(use.operation, StoreOp) for use in op.buffer.uses)
        return isinstance(op.buffer.owner, AllocOp) and all(are_stores)
    if isinstance(op, KernelOp):
        return not contains(op, StoreOp | CheckOp)
    return bool(op.results) and (isinstance(op, LoadOp | AllocOp) or op.has_trait(Pure))


class Summary:
    """What a kernel touches, kept up to date as more is added to its body.

    Making one also simplifies the body, by value numbering, store-to-load forwarding and the
    removal of overwritten stores.
    """

    def __init__(self, kernel: KernelOp, aliasing: Aliasing) -> None:
        self.kernel, self._aliasing = kernel, aliasing
        self.accesses: Footprints = defaultdict(dict)
        self.stores: Footprints = defaultdict(dict)
        self.length = 0
        self.has_check = self.has_loops = self.has_contraction = False
        self.is_sequential = kernel.sequential is not None
        self._values: dict[SSAValue, dict[Footprint, SSAValue]] = defaultdict(dict)
        self._unread: dict[SSAValue, dict[Footprint, StoreOp]] = defaultdict(dict)
        self._computed: dict[Hashable, SSAValue] = {}
        for op in list(kernel.body.block.ops):
            self.add(op)

    @property
    def footprints(self) -> Iterator[Footprint]:
        return (footprint for of_root in self.accesses.values() for footprint in of_root)

    @property
    def writes_arguments(self) -> bool:
        return any(
            isinstance(root, BlockArgument) or is_carried_buffer(root) or is_lent(root)
            for root in self.stores
        )

    def conflicts_with(self, later: Summary) -> list[tuple[Footprint, Footprint]]:
        """The pairs that may reach one element, and of which one at least is a store."""
        pairs = []
        for theirs in later.footprints:
            rivals = self.accesses if theirs in later.stores.get(theirs.root, ()) else self.stores
            for root in self._aliasing.roots_near(theirs.root):
                pairs += [
                    (mine, theirs) for mine in rivals.get(root, ()) if mine.may_intersect(theirs)
                ]
        return pairs

    def add(self, op: Operation) -> None:
        """Take in an op that is now the last of the body."""
        for inner in list(op.walk()):
            self.length += 1
            if isinstance(inner, AccessOp):
                self._add_access(inner, is_direct=inner is op and not self.is_sequential)
            elif isinstance(inner, CheckOp):
                self.has_check = True
            elif isinstance(inner, KernelOp):
                self.has_loops = True
                self.has_contraction |= contraction_in(inner) is not None
                self.is_sequential |= inner.sequential is not None
            elif inner is op and op.has_trait(Pure) and len(op.results) == 1:
                key = (op.name, op.results[0].type, *op.operands, *op.properties.values())
                _replace(op, self._computed.setdefault(key, op.results[0]))

    def _add_access(self, op: AccessOp, *, is_direct: bool) -> None:
        footprint = Footprint.of(op, self.kernel)
        root, is_direct = footprint.root, is_direct and footprint.is_exact
        self.accesses[root][footprint] = None
        if isinstance(op, StoreOp):
            self.stores[root][footprint] = None
            if op.combiner is not None:
                self._unread[root].clear()
            if not is_direct:
                self._values[root].clear()
                return
            if (overwritten := self._unread[root].get(footprint)) is not None:
                erase(overwritten)
            self._values[root][footprint], self._unread[root][footprint] = op.value, op
        elif (known := self._values[root].get(footprint)) is not None:
            _replace(op, known)
        elif is_direct:
            self._values[root][footprint] = op.results[0]
        else:
            self._unread[root].clear()


def _replace(op: Operation, value: SSAValue) -> None:
    if value is not op.results[0]:
        replace_op(op, value)
