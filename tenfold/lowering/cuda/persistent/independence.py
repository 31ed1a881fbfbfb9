"""Dependence analysis of the program's own `for` loops: may their iterations run at once?

    scf.for %t = 0 to 500 {                      scf.for %t = 0 to 500 {
      ...                                  =>      ...
      tenfold.store %sum, %y[%t]                   tenfold.store %sum, %y[%t]
    }                                            } {iterator = #tenfold.independent}

A buffer that the loop allocates is private to each iteration. Of any other that it stores to,
each iteration must keep to elements of its own.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.dialects.builtin import MemRefType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from tenfold.dialect.attributes import Independent
from tenfold.dialect.control_flow import blocks_in, is_user_control_flow, origins_of
from tenfold.dialect.kernel.accesses import AccessOp, ClampOp, StoreOp, extent_of
from tenfold.dialect.kernel.kernels import KernelOp
from tenfold.dialect.sizes import Size, constant_part
from tenfold.dialect.tensor.library import ArrayCallOp
from tenfold.dialect.tensor.references import AllocOp, CheckOp, root_of
from tenfold.dialect.tensor.values import constant_value
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.aliasing import Aliasing
from tenfold.lowering.analysis.dataflow import is_arithmetic
from tenfold.lowering.analysis.kernels import host_kernels
from tenfold.lowering.analysis.nests import body_of, child_loops, index_of
from tenfold.lowering.analysis.value_ranges import Range, Ranges
from tenfold.lowering.cuda.thresholds import GPU
from tenfold.lowering.function_pass import SizedPass
from tenfold.lowering.transforms.loop_carried import carried_by, op_around

# What one iteration may allocate: if each block gets a copy, and if each thread does.
MAX_PRIVATE_BYTES, MAX_THREAD_BYTES = 1 << 18, 256


class MarkIndependentPass(SizedPass):
    """Dependence analysis: mark the user's loops whose iterations may run at once.

    Only the outermost such loops are marked, with those inside that just add an axis to them.
    """

    name = "tenfold-cuda-mark-independent"

    def rewrite(self, function: FuncOp) -> None:
        _Analysis(function).visit(function.body.block)


def marked_nest(loop: scf.ForOp) -> list[scf.ForOp]:
    """The marked loops, each directly inside the last, that start at `loop`."""
    inner = child_loops(loop)
    return [loop, *(marked_nest(inner[0]) if inner and Independent.is_on(inner[0]) else [])]


def most_iterations(nest: list[scf.ForOp], ranges: Ranges) -> int:
    counters = (ranges.of(index_of(loop)) for loop in nest)
    return math.prod(counter.high - counter.low + 1 for counter in counters)


def private_bytes(ops: Iterable[Operation], ranges: Ranges) -> int:
    buffers = (op.result for op in ops if isinstance(op, AllocOp))
    return sum(ranges.elements(b) * dtype_of(b.type).itemsize for b in buffers)


class _Footprint(NamedTuple):
    """An address, as `step * counter + fixed + constant + sum(stride * index)`."""

    step: int
    fixed: Size | int
    """The same in every iteration."""
    constant: int
    varying: list[tuple[int, Range]]


class _Analysis:
    """Finds and marks the independent loops of one function."""

    def __init__(self, function: FuncOp) -> None:
        self._aliasing, self._ranges = Aliasing(function), Ranges()

    def visit(self, block: Block) -> None:
        for op in filter(is_user_control_flow, block.ops):
            if (nest := self._nest_at(op, op)) and self._is_worthwhile(nest):
                for loop in nest:
                    Independent().mark(loop)
            else:
                for inner in blocks_in(op):
                    self.visit(inner)

    def _nest_at(self, loop: Operation, outermost: Operation) -> list[scf.ForOp]:
        if not isinstance(loop, scf.ForOp) or not self._is_independent(loop):
            return []
        if not all(_is_invariant(bound, outermost) for bound in loop.operands):
            return []
        steps = [op for op in body_of(loop) if not is_arithmetic(op)]
        return [loop, *(self._nest_at(steps[0], outermost) if len(steps) == 1 else [])]

    def _is_worthwhile(self, nest: list[scf.ForOp]) -> bool:
        kernels = host_kernels(nest[0])
        is_small = max(map(self._ranges.work, kernels), default=0) <= GPU.small_iteration
        return most_iterations(nest, self._ranges) >= (
            GPU.min_iterations if is_small else GPU.many_iterations
        )

    def _is_independent(self, loop: scf.ForOp) -> bool:
        if loop.results or constant_value(loop.step) != 1:
            return False
        ops = list(loop.body.walk())
        if any(map(_needs_order, ops)) or private_bytes(ops, self._ranges) > MAX_PRIVATE_BYTES:
            return False
        shared = defaultdict(list)
        for op in ops:
            if isinstance(op, AccessOp) and not loop.is_ancestor(root_of(op.buffer).owner):
                shared[root_of(op.buffer)].append(op)
        written = [r for r, found in shared.items() if any(isinstance(a, StoreOp) for a in found)]
        if not self._may_run_past_errors(ops, written):
            return False
        return all(
            not any(near in shared for near in self._aliasing.roots_near(root) if near is not root)
            and self._keep_apart(shared[root], loop)
            for root in written
        )

    def _may_run_past_errors(self, ops: list[Operation], written: list[SSAValue]) -> bool:
        """Iterations that Python never reaches must not show: by a store, an error or a hang."""
        if not (checks := [op for op in ops if isinstance(op, CheckOp)]):
            return True
        origins = (origin for root in written for origin in origins_of(root))
        if any(isinstance(origin, BlockArgument) for origin in origins):
            return False
        # A thread leaves an endless loop when another fails. A block's threads could not agree to.
        kinds = set(map(type, ops))
        may_need_block = KernelOp in kinds or private_bytes(ops, self._ranges) > MAX_THREAD_BYTES
        if scf.WhileOp in kinds and may_need_block:
            return False
        if all(op.error.data == "IndexError" for op in checks):
            return True
        # Any other check may be what guards the count of an inner loop.
        counts = (most_iterations([op], self._ranges) for op in ops if isinstance(op, scf.ForOp))
        return len({op.message for op in checks}) == 1 and max(counts, default=0) < 1 << 32

    def _keep_apart(self, accesses: list[AccessOp], loop: scf.ForOp) -> bool:
        """An iteration's share of a row must be narrower than its step, and rows must not meet.

        Two addresses are then equal only if they are in the same row and the same share of it.
        """
        prints = [found for op in accesses if (found := self._footprint(op, loop))]
        if len(prints) != len(accesses) or len({(p.step, p.fixed) for p in prints}) != 1:
            return False
        if not (step := abs(prints[0].step)):
            return False
        row, pitch, ends = step * most_iterations([loop], self._ranges), 0, []
        for found in prints:
            low = high = found.constant - prints[0].constant
            if abs(low) >= row:
                pitch, low, high = math.gcd(pitch, low), 0, 0
            for stride, index in found.varying:
                if abs(stride) > step:
                    pitch = math.gcd(pitch, stride)
                else:
                    least, most = sorted(stride * end for end in index)
                    low, high = low + least, high + most
            ends += [low, high]
        return max(ends) - min(ends) < step and (not pitch or row <= pitch)

    def _footprint(self, access: AccessOp, loop: scf.ForOp) -> _Footprint | None:
        address, varying = access.address, []
        rest: Size | int = address.constant
        for stride, index in address.terms:
            if (extent := extent_of(index)) is None:
                rest += Size.of(stride) * Size.of(index)
            elif isinstance(stride, int):
                varying.append((stride, Range(0, max(self._most(index, extent) - 1, 0))))
            else:
                return None
        step, fixed = 0, []
        for monomial, factor in rest.terms.items() if isinstance(rest, Size) else ():
            if monomial == (index_of(loop),):
                step = factor
            elif monomial and all(_is_invariant(symbol, loop) for symbol in monomial):
                fixed.append((monomial, factor))
            elif len(monomial) == 1:
                varying.append((factor, self._ranges.of(monomial[0])))
            elif monomial:
                return None
        return _Footprint(step, Size.sum(fixed), constant_part(rest), varying)

    def _most(self, index: SSAValue, extent: int | SSAValue) -> int:
        if isinstance(index.owner, ClampOp):
            return self._ranges.of(extent).high
        assert isinstance(index, BlockArgument)
        kernel = op_around(index.block)
        assert isinstance(kernel, KernelOp)
        return self._ranges.extents(kernel)[index.index]


def _is_invariant(value: SSAValue, loop: Operation) -> bool:
    return not loop.is_ancestor(value.owner) or constant_value(value) is not None


def _needs_order(op: Operation) -> bool:
    """Whether an op needs order, or whole buffers: a call, a scatter's scratch, or a swap."""
    if isinstance(op, scf.ForOp | scf.WhileOp | scf.IfOp):
        return any(isinstance(value.type, MemRefType) for value in carried_by(op))
    return isinstance(op, ArrayCallOp) or (isinstance(op, KernelOp) and bool(op.sequential))
