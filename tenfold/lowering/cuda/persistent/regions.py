"""Region formation: choose the loops that run as persistent kernels, while sizes are known.

    tenfold.kernel ...                     %r = scf.while : () -> f32 {
    %r = scf.for ... { kernels }     =>      tenfold.kernel ...
    tenfold.kernel ...                       %last = scf.for ... { kernels }
                                             tenfold.kernel ...
                                             scf.condition(%false) %last
                                           } do { ... } attributes {#tenfold.persistent<132>}

The `while` runs once. It is there so that later passes treat its contents as they do any others.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from xdsl.dialects import scf
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, Region, SSAValue

from tenfold.dialect.attributes import Attention, ByBlocks, Independent, Persistent, Serial
from tenfold.dialect.builder import OpBuilder, erase_dead
from tenfold.dialect.control_flow import blocks_in, host_ops, is_user_control_flow
from tenfold.dialect.kernel.accesses import LoadOp, StoreOp
from tenfold.dialect.kernel.kernels import ContractOp, KernelOp
from tenfold.dialect.layout import Layout
from tenfold.dialect.target.gpu import THREADS
from tenfold.dialect.target.persistent import MAX_RESULTS
from tenfold.dialect.tensor.references import AllocOp, CheckOp, DataOp, ViewOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.dataflow import contains, defining_op, is_arithmetic
from tenfold.lowering.analysis.kernels import is_static_kernel, kernels_in
from tenfold.lowering.analysis.value_ranges import Ranges
from tenfold.lowering.cuda.persistent.independence import (
    MAX_THREAD_BYTES,
    marked_nest,
    most_iterations,
    private_bytes,
)
from tenfold.lowering.cuda.threads.placement import needs_host
from tenfold.lowering.cuda.thresholds import GPU
from tenfold.lowering.function_pass import SizedPass
from tenfold.lowering.transforms.reductions import demote_contractions
from tenfold.lowering.transforms.rewriting import after, escaping_uses, move, redirect, replace_op


class MarkPersistentPass(SizedPass):
    """Region formation: enclose each loop of small statements that should be one launch."""

    name = "tenfold-cuda-mark-persistent"

    def rewrite(self, function: FuncOp) -> None:
        self._visit(function.body.block, _Work())

    def _visit(self, block: Block, work: _Work) -> None:
        for op in list(block.ops):
            if op.parent is not block or not is_user_control_flow(op) or Persistent.is_on(op):
                continue
            if not needs_host(op):
                continue
            if not isinstance(op, scf.IfOp) and (most := work.of(op)) <= GPU.max_persistent_work:
                limit = min(limit for limit in GPU.persistent_blocks if most <= limit)
                ops = _with_neighbours(op, work, limit * GPU.neighbour_factor)
                if sum(len(each.results) for each in ops if not _is_free(each)) <= MAX_RESULTS:
                    region = _enclose(ops, work.ranges)
                    Persistent(GPU.persistent_blocks[limit]).mark(region)
                    continue
            for inner in blocks_in(op):
                self._visit(inner, work)


class _Work:
    """Estimates the work in ops, by interval analysis."""

    def __init__(self) -> None:
        self.ranges = Ranges()

    def of(self, op: Operation) -> float:
        """The work of an op's largest statement; infinite if a persistent kernel cannot run it."""
        if isinstance(op, KernelOp):
            return self._of_kernel(op)
        if isinstance(op, AllocOp):
            return 0 if self.ranges.elements(op.result) <= 2 * GPU.max_persistent_work else math.inf
        if not is_user_control_flow(op):
            is_known = isinstance(op, LoadOp | StoreOp | CheckOp | scf.YieldOp | scf.ConditionOp)
            return 0 if is_known or _is_free(op) else math.inf
        most = max((self.of(inner) for block in blocks_in(op) for inner in block.ops), default=0)
        if isinstance(op, scf.ForOp) and Independent.is_on(op) and most <= GPU.max_persistent_work:
            trips = most_iterations(marked_nest(op), self.ranges)
            has_kernels = any(_is_parallel(inner) for inner in host_ops(op))
            return 0 if trips <= THREADS and not has_kernels else GPU.max_persistent_work
        return most

    def _of_kernel(self, kernel: KernelOp) -> float:
        kernels = kernels_in(kernel)
        if (
            any(map(Attention.is_on, kernels))
            or (contains(kernel, AllocOp) and not is_static_kernel(kernel))
            or any(
                op.sequential and self.ranges.work(op) > GPU.max_sequential_work for op in kernels
            )
        ):
            return math.inf
        return self.ranges.work(kernel)


def _is_parallel(op: Operation) -> bool:
    return isinstance(op, KernelOp) and not Serial.is_on(op)


def _is_free(op: Operation) -> bool:
    """Whether it may stand anywhere below its operands."""
    return isinstance(op, DataOp | ViewOp) or is_arithmetic(op)


def _with_neighbours(loop: Operation, work: _Work, limit: int) -> list[Operation]:
    """A loop, with the small ops around it. Each would take a launch, and its scalars another."""

    def fits(op: Operation) -> bool:
        is_loop = contains(op, scf.ForOp | scf.WhileOp)
        has_other_size = isinstance(op, AllocOp) and bool(op.sizes)
        is_matmul = contains(op, ContractOp)
        is_last = op.next_op is None
        return not (is_loop or has_other_size or is_matmul or is_last) and work.of(op) <= limit

    def run(direction: str) -> Iterator[Operation]:
        op = loop
        while (op := getattr(op, direction)) is not None and fits(op):
            yield op

    return [*reversed(list(run("prev_op"))), loop, *run("next_op")]


def _enclose(ops: list[Operation], ranges: Ranges) -> Operation:
    following = ops[-1].next_op
    assert following is not None
    before, inside = OpBuilder.before(following), set[SSAValue]()
    steps = []
    for op in ops:  # what needs nothing from the others stays outside, above them
        if isinstance(op, AllocOp) or (_is_free(op) and inside.isdisjoint(op.operands)):
            continue
        steps.append(op)
        inside.update(op.results)
    block, never = Block(), before.constant(np.False_)
    move(steps, OpBuilder(block))
    results = _results_of(block, following)
    types = [value.type for value in results]
    regions = Region(block), Region(Block([scf.YieldOp()], arg_types=types))
    region = after(defining_op(never)).insert(scf.WhileOp([], types, *regions))
    for old, new in zip(results, region.results, strict=True):
        old.replace_uses_with_if(new, lambda use: not region.is_ancestor(use.operation))
    block.add_op(scf.ConditionOp(never, *results))
    erase_dead(steps, _is_free)
    _prepare(block, ranges)
    return region


def _results_of(block: Block, following: Operation) -> list[SSAValue]:
    """What later ops use. They get copies of its views and arithmetic, and need only the rest."""
    results: list[SSAValue] = []
    for op in reversed(list(block.ops)):
        for value, later in escaping_uses(op, block):
            if _is_free(op):
                following = OpBuilder.before(following).insert(op.clone())
                redirect(later, following.results[0])
            else:
                results.append(value)
    return results


def _prepare(block: Block, ranges: Ranges, *, by_threads: bool = False) -> None:
    """Fix the size of each buffer. Statements are neither tiled nor left to one thread."""
    for op in list(block.ops):
        if isinstance(op, AllocOp) and op.sizes:
            layout, builder = Layout.dense((ranges.elements(op.result),)), OpBuilder.before(op)
            buffer = builder.value(
                AllocOp.of(dtype_of(op.result.type), layout), op.result.name_hint
            )
            view = ViewOp.create(operands=[buffer], result_types=[op.result.type])
            replace_op(op, builder.value(view))
        elif isinstance(op, KernelOp) and not by_threads:
            demote_contractions(op)
            for inner in kernels_in(op):
                Serial.take_from(inner)
        elif is_user_control_flow(op):
            is_serial = not isinstance(op, scf.IfOp) and _suits_threads(op, ranges)
            if Independent.is_on(op) and not is_serial:
                ByBlocks().mark(op)
            for inner_block in blocks_in(op):
                _prepare(inner_block, ranges, by_threads=by_threads or is_serial)


def _suits_threads(loop: Operation, ranges: Ranges) -> bool:
    """Whether one thread runs the loop, or if it is independent, each iteration."""
    if not Independent.is_on(loop):
        return not needs_host(loop)
    ops = host_ops(loop)
    return not any(map(_is_parallel, ops)) and private_bytes(ops, ranges) <= MAX_THREAD_BYTES
