"""Scatter parallelization: apply the updates all at once, so that their order cannot show.

    kernel sequential (i) { store add v[i], x[at[i]] }  ->  kernel (i) { atomic add v[i], x[at[i]] }

That serves wide integers. An assignment first finds the last update of each target, and floats
combine as integers. Products of floats stay in order, and so do sums of 16-bit floats, where
NumPy's order decides when they stop growing. So does a scatter too short to pay for its steps.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue

from tenfold.dialect.builder import OpBuilder, erase
from tenfold.dialect.kernel.accesses import Address, ClampOp, LoadOp, StoreOp
from tenfold.dialect.kernel.atomic import combines_atomically
from tenfold.dialect.kernel.kernels import KernelOp, YieldOp
from tenfold.dialect.tensor.reductions import identity_of
from tenfold.dialect.tensor.values import ConvertOp
from tenfold.dialect.types import BOOL, INDEX, INT64, dtype_of
from tenfold.lowering.analysis.aliasing import Aliasing
from tenfold.lowering.analysis.cost import cost_of
from tenfold.lowering.analysis.kernels import host_kernels, numbering
from tenfold.lowering.cuda.scatter.fixed_point import add_in_fixed_point
from tenfold.lowering.cuda.scatter.steps import ElementRef, Scatter, Step, count_of, sizes_of
from tenfold.lowering.cuda.thresholds import GPU
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.fusion.order_axes import OrderAxesPass
from tenfold.lowering.transforms.loops import running_start
from tenfold.runtime.dtypes import kind_of

_INT32, _FLOAT32 = np.dtype(np.int32), np.dtype(np.float32)


_BYTE = np.dtype(np.uint8)


@dataclass(frozen=True)
class ScattersPass(FunctionPass):
    """Scatter parallelization: replace sequential scatters with kernels that use atomics.

    Up to `most_pairs` pairs of updates are compared directly, in one kernel.
    """

    name = "tenfold-cuda-scatters"

    most_pairs: int = 1 << 22

    def rewrite(self, function: FuncOp) -> None:
        aliasing, has_changed = Aliasing(function), False
        ops = (op for kernel in host_kernels(function) for op in kernel.walk())
        for store in [op for op in ops if isinstance(op, StoreOp)]:
            scatter = Scatter.of(store, aliasing)
            if scatter is not None and _replace(scatter, self.most_pairs):
                erase(scatter.outermost)
                has_changed = True
        if has_changed:
            OrderAxesPass().rewrite(function)


def _replace(scatter: Scatter, most_pairs: int) -> bool:
    combiner, dtype = scatter.combiner, scatter.dtype
    if combiner is not None and combines_atomically(combiner, dtype):
        step = scatter.each_update()
        step.atomic(combiner, step.copy(scatter.term), scatter.target)
        return True
    is_float = kind_of(dtype) == "f"
    if is_float and (combiner == "multiply" or (combiner == "add" and dtype.itemsize < 4)):
        return False
    if scatter.trips <= GPU.max_serial_points:
        return False
    updates = count_of(scatter.update_axes)
    if isinstance(updates, int) and updates * scatter.trips <= most_pairs and _is_cheap(scatter):
        _compare_pairs(scatter)
        return True

    # In an assignment, the same update wins all along the free axes.
    chosen = [index for index in scatter.indices if index not in scatter.free_axes]
    slots = count_of(chosen if combiner is None else scatter.indices)
    most_slots = scatter.trips * GPU.slots_per_update
    if combiner == "multiply" or (isinstance(slots, int) and slots > most_slots):
        return False
    if combiner is None:
        _assign(scatter, chosen)
        return True
    is_float_sum = is_float and combiner == "add"
    combine = add_in_fixed_point if is_float_sum else partial(_combine_as_words, combiner=combiner)
    if isinstance(updates, int) and isinstance(slots, int) and _is_sparse(scatter, chosen):
        _combine_in_a_copy(scatter, chosen, combine)
    else:
        combine(scatter)
    return True


def _is_sparse(scatter: Scatter, indices: list[SSAValue]) -> bool:
    """Whether targets far outnumber updates. A count that is not static may be any number."""
    targets = count_of(indices)
    return not isinstance(targets, int) or targets >= GPU.sparse_targets_per_update * scatter.trips


def _last_updates(scatter: Scatter, indices: list[SSAValue]) -> ElementRef:
    """For each target that has updates, the number of the last one."""
    axes, dtype = scatter.ordered.axes, _INT32 if scatter.most_trips <= 2**31 else INT64
    last = scatter.slots(dtype, indices, "last")
    if _is_sparse(scatter, indices):
        step = scatter.step(axes)
        step.atomic(None, step.builder.constant(dtype.type(0)), last)
    else:
        scatter.step(indices).clear(last)

    step = scatter.step(axes)
    step.atomic("maximum", step.convert(step.position(numbering(axes)), dtype), last)
    return last


def _combine_in_a_copy(
    scatter: Scatter, indices: list[SSAValue], combine: Callable[[Scatter], None]
) -> None:
    """Combine in copies: each update copies its target, and all use the copy of the last one.

    So slots are needed only for as many targets as there are updates.
    """
    last, axes = _last_updates(scatter, indices), scatter.ordered.axes
    copies = scatter.slots(scatter.dtype, scatter.update_axes, "copies")
    step = scatter.each_update()
    step.store(step.load(scatter.target), copies)

    # The steps copy this index from the scatter's body, as they do the original ones.
    body = OpBuilder(scatter.ordered.body.block)
    number = body.folded(ConvertOp.of(body.value(LoadOp.of(*last)), INT64))
    index = body.value(ClampOp.of(number, scatter.trips))
    free = (term for term in copies.address.terms if term[1] not in axes)
    shared = ElementRef(
        copies.buffer, Address(((copies.address.stride_of(axes[-1]), index), *free))
    )
    combine(replace(scatter, target=shared))

    step = scatter.each_update()
    step.atomic(None, step.load(shared), scatter.target)


def _assign(scatter: Scatter, indices: list[SSAValue]) -> None:
    """Run an assignment, in which only the last update of each target stores."""
    last, step = _last_updates(scatter, indices), scatter.each_update()
    own, winner = step.position(numbering(scatter.ordered.axes)), step.load(last)
    is_last = step.compute("equal", own, step.convert(winner, INT64))
    step.atomic(None, step.copy(scatter.term), scatter.target, is_last)


def _combine_as_words(scatter: Scatter, combiner: str) -> None:
    """Combine by atomics on wide integers. Narrow ones fit in those, and floats sort as them."""
    dtype, is_float = scatter.dtype, kind_of(scatter.dtype) == "f"

    def encoded(step: Step, value: SSAValue) -> SSAValue:
        if not is_float:
            return step.convert(value, _INT32)
        value = step.convert(value, dtype if dtype.itemsize == 8 else _FLOAT32)
        # A NaN sorts beyond the infinity of its sign, so it gets the sign that wins.
        winning = step.compute("copysign", value, 1 if combiner == "maximum" else -1)
        value = step.compute("select", step.compute("equal", value, value), value, winning)
        return _flip_negatives(step, step.bitcast(value, "i"))

    words = scatter.slots(INT64 if dtype.itemsize == 8 else _INT32, scatter.indices, "words")
    step = scatter.each_target()
    step.store(encoded(step, step.builder.constant(identity_of(combiner, dtype))), words)

    step = scatter.each_update()
    step.atomic(combiner, encoded(step, step.copy(scatter.term)), words)

    step = scatter.each_target()
    word = step.load(words)
    total = step.convert(
        step.bitcast(_flip_negatives(step, word), "f") if is_float else word, dtype
    )
    step.store(step.compute(combiner, step.load(scatter.target), total), scatter.target)


def _flip_negatives(step: Step, bits: SSAValue) -> SSAValue:
    """Turns a float's bits into an integer that sorts as the float does, and back again."""
    flipped = step.compute("bitwise_xor", bits, np.iinfo(dtype_of(bits.type)).max)
    return step.compute("select", step.compute("less", bits, 0), flipped, bits)


def _is_cheap(scatter: Scatter) -> bool:
    ordered = scatter.ordered
    return (
        not ordered.inner_kernels and sum(map(cost_of, ordered.body.block.ops)) <= GPU.max_pair_cost
    )


def _compare_pairs(scatter: Scatter) -> None:
    """Run a short scatter as one kernel, with no slots: each update looks at all the others.

        parallel i: last, total = reduce (j, v[j]) over the j where at[j] == at[i]
                    if i == last: x[at[i]] += total

    The work grows with the square of the updates, but takes less time than several launches would.
    """
    step, axes = scatter.each_update(), scatter.ordered.axes
    chosen = [Address.along(i) for i in scatter.indices if i not in scatter.free_axes]
    own_target = [step.position(index) for index in chosen]

    block = Block(arg_types=[INDEX] * len(axes))
    free = {axis: step.copy(axis) for axis in scatter.free_axes}
    other = Step(
        scatter, step.builder.inside(block), free | dict(zip(axes, block.args, strict=True))
    )
    matches = (
        other.compute("equal", own, other.position(index))
        for own, index in zip(own_target, chosen, strict=True)
    )
    is_same = reduce(
        partial(other.compute, "bitwise_and"), matches, other.builder.constant(np.True_)
    )
    number = other.convert(other.position(numbering(axes)), _INT32)
    reductions = [("maximum", other.compute("select", is_same, number, 0)), *_terms(other, is_same)]
    block.add_op(YieldOp(*(term for _, term in reductions)))
    reduction = KernelOp.of(sizes_of(axes), block, [combiner for combiner, _ in reductions])
    last, *totals = step.builder.insert(reduction).results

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
    """Each combiner and its term. For a float sum, the highest sign tells if a zero is -0.0."""
    if (combiner := step.scatter.combiner) is None:
        return []
    dtype = step.scatter.dtype
    nothing = step.builder.constant(running_start(combiner, dtype))
    term = step.compute("select", is_same, step.copy(step.scatter.term), nothing)
    if combiner == "add" and kind_of(dtype) == "f":
        return [(combiner, term), ("maximum", step.compute("copysign", 1, term))]
    return [(combiner, step.convert(term, _BYTE) if dtype == BOOL else term)]
