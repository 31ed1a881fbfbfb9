"""A short scatter as one kernel, with no slots: each update looks at all the others.

    for i: x[at[i]] += v[i]
    ->
    parallel i: last, total = fold j of (j, v[j]) where at[j] == at[i]
                if i == last: x[at[i]] += total

The work grows with the square of the updates, but takes less time than several launches would.
"""

from __future__ import annotations

from functools import partial, reduce

import numpy as np
from xdsl.ir import Block, SSAValue

from tenfold.dialect.kernel.accesses import Address
from tenfold.dialect.kernel.kernels import KernelOp, YieldOp
from tenfold.dialect.types import BOOL, INDEX, kind_of
from tenfold.lowering.analysis.kernel_facts import numbering
from tenfold.lowering.cuda.scatter.steps import Scatter, Step, sizes_of
from tenfold.lowering.transforms.loops import cost_of, running_start

# Of one update, which each other update computes again.
MAX_COST = 64

_INT32, _BYTE = np.dtype(np.int32), np.dtype(np.uint8)


def is_cheap(scatter: Scatter) -> bool:
    ordered = scatter.ordered
    return not ordered.inner_kernels and sum(map(cost_of, ordered.body.block.ops)) <= MAX_COST


def compare_pairs(scatter: Scatter) -> None:
    step, axes = scatter.each_update(), scatter.ordered.axes
    chosen = [Address.along(i) for i in scatter.indices if i not in scatter.free_axes]
    own_target = [step.position(index) for index in chosen]

    block = Block(arg_types=[INDEX] * len(axes))
    free = {axis: step.copy(axis) for axis in scatter.free_axes}
    other = Step(
        scatter, step.cursor.inside(block), free | dict(zip(axes, block.args, strict=True))
    )
    matches = (
        other.compute("equal", own, other.position(index))
        for own, index in zip(own_target, chosen, strict=True)
    )
    is_same = reduce(
        partial(other.compute, "bitwise_and"), matches, other.cursor.constant(np.True_)
    )
    number = other.convert(other.position(numbering(axes)), _INT32)
    folds = [("maximum", other.compute("select", is_same, number, 0)), *_terms(other, is_same)]
    block.add_op(YieldOp(*(term for _, term in folds)))
    fold = KernelOp.of(sizes_of(axes), block, [combiner for combiner, _ in folds])
    last, *totals = step.cursor.insert(fold).results

    is_last = step.compute("equal", last, step.convert(step.position(numbering(axes)), _INT32))
    if scatter.combiner is None:
        value = step.copy(scatter.term)
    else:
        total = step.convert(totals[0], scatter.dtype)
        if len(totals) > 1:
            is_zero, signed = step.compute("equal", total, 0), step.compute("copysign", *totals)
            total = step.compute("select", is_zero, signed, total)
        value = step.compute(scatter.combiner, step.load(scatter.target), total)
    step.atomic(None, value, scatter.target, is_last)


def _terms(step: Step, is_same: SSAValue) -> list[tuple[str, SSAValue]]:
    """A fold starts a sum at +0.0, so the highest sign tells whether it should be -0.0."""
    if (combiner := step.scatter.combiner) is None:
        return []
    dtype = step.scatter.dtype
    nothing = step.cursor.constant(running_start(combiner, dtype))
    term = step.compute("select", is_same, step.copy(step.scatter.term), nothing)
    if combiner == "add" and kind_of(dtype) == "f":
        return [(combiner, term), ("maximum", step.compute("copysign", 1, term))]
    return [(combiner, step.convert(term, _BYTE) if dtype == BOOL else term)]
