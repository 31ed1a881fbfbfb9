"""The reverse sweep of one `tenfold.grad`: apply each op's VJP rule, from the output back.

A loop or a branch gets a reverse op of the same kind, with a reverse block for each of its own:

    %y = scf.for %i = 0 to %n iter_args(%x = %x0) { ... yield %next }
    ...
    %dx0 = scf.for %j = 0 to %n iter_args(%dnext = %dy) { ... yield %dx }     // %i is %n - 1 - %j

The reverse op carries the cotangents of scalars. Those of tensors and buffers from outside are
added to their shadows in memory. Memory is never rolled back: see `tape.py`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import takewhile

import numpy as np
from xdsl.dialects import scf
from xdsl.dialects.builtin import MemRefType, i1, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.arguments import overlaps_of
from tenfold.dialect.builder import OpBuilder, erase
from tenfold.dialect.control_flow import blocks_in, is_user_control_flow, yielded_by
from tenfold.dialect.expr import Expr
from tenfold.dialect.tensor.gradients import GradOp
from tenfold.dialect.tensor.host_call import HostCallOp
from tenfold.dialect.tensor.references import AllocOp, layout_of, root_of
from tenfold.dialect.tensor.values import constant_value
from tenfold.dialect.types import dtype_of, extents_of
from tenfold.errors import TraceError
from tenfold.lowering.autodiff.activity import (
    Activity,
    AliasClass,
    Owner,
    Store,
    is_float,
    refuse_gradient_through,
    written_by,
)
from tenfold.lowering.autodiff.cotangent import Cotangent
from tenfold.lowering.autodiff.slots import Slots
from tenfold.lowering.autodiff.sweep import Request, Sweep, is_scalar
from tenfold.lowering.autodiff.tape import erase_dead_values, recompute_or_cache
from tenfold.lowering.autodiff.vjp_rules import apply_vjp
from tenfold.lowering.transforms.loop_carried import (
    Values,
    add_arguments,
    at_end,
    op_around,
    threaded,
)


def differentiate(request: GradOp, function: FuncOp, order: int) -> None:
    """Replace a request with the ops that compute it. `order` is as in `Request`."""
    builder = OpBuilder.before(request)
    slots = Slots(function, builder)
    activity = Activity(request, slots)
    _refuse_overlap(activity, slots, function)
    _refuse_discrete_draws(request, activity, slots)
    derived = {result for op in activity.ops for result in op.results}
    sources = frozenset(request.variables) - derived
    sweep = Sweep(builder.block, builder, activity.varied, slots, Request(sources, order))
    sweep.add(request.output, Expr(builder, request.output).like(1))
    changed: set[Owner] = set()
    ops = list(builder.block.ops)
    is_varied = set(activity.ops).__contains__
    for op in reversed(ops[: ops.index(request)]):
        changed.update(slots.owner_of(root) for inner in op.walk() for root in written_by(inner))
        builder.location = op.location
        if is_varied(op) and op.regions:
            _Reversal(op, sweep, activity, slots).build(changed, function)
        elif is_varied(op):
            apply_vjp(op, sweep)

    builder.location = request.location
    for variable, result in zip(request.variables, request.gradients, strict=True):
        cotangent = sweep.cotangent(variable)
        gradient = Expr(builder, variable).like(0) if cotangent is None else cotangent.filled()
        result.replace_all_uses_with(gradient.broadcast(extents_of(variable)).value)
    erase(request)


def _refuse_overlap(activity: Activity, slots: Slots, function: FuncOp) -> None:
    """Refuse a write to an argument that overlaps another, since each has its own shadow."""
    overlapping = {slots.owner_of(root): root for root in overlaps_of(function)}
    for op in activity.varied_ops() if overlapping else ():
        if isinstance(op, Store) and (root := overlapping.get(slots.owner_of(op.operands[1]))):
            raise TraceError(
                f"a gradient cannot follow the write to `{root.name_hint}`, which shares memory "
                "with another argument. Pass a copy of one."
            )


def _refuse_discrete_draws(request: GradOp, activity: Activity, slots: Slots) -> None:
    """Refuse a draw of integers whose odds depend on a variable: its gradient would be zero."""
    earlier = takewhile(lambda op: op is not request, request.parent.ops if request.parent else ())
    for op in (inner for outer in earlier for inner in outer.walk()):
        if not isinstance(op, HostCallOp) or op.draw is None or any(map(is_float, op.results)):
            continue
        if any(slots.owner_of(value) in activity.varied for value in op.operands):
            refuse_gradient_through(
                op,
                "draws integers with odds that depend on the variable. Draw outside, and pass the "
                "result in.",
            )


class _Reversal:
    """Builds the reverse of one loop or branch of the request's block, and of all those inside it.

    A scalar's cotangent goes from block to block as two values: itself, and its mask. So what is
    only used by a branch that is not taken gets no cotangent, and not zero times its slope.
    """

    def __init__(self, op: Operation, sweep: Sweep, activity: Activity, slots: Slots) -> None:
        self._op, self._top, self._activity, self._slots = op, sweep, activity, slots
        if not is_user_control_flow(op):
            raise VerifyException(f"{op.name} has no rule for gradients")
        self._active = activity.within(op, sweep.shadows)
        self._reverse_of: dict[Block, Block] = {}

    def build(self, changed: set[Owner], function: FuncOp) -> None:
        """Insert the reverse op. `changed` is the memory written from the forward op onwards."""
        if not self._activity.changes(self._op, self._active):
            return
        erase_dead_values(self._reverse(self._op, self._top))
        for root, others in overlaps_of(function).items():
            if self._slots.owner_of(root) in changed:
                changed = changed | set(map(self._slots.owner_of, others))

        def is_unchanged(reference: SSAValue) -> bool:
            root = root_of(reference)
            is_made_inside = self._op.is_ancestor(root.owner) and (
                isinstance(root.owner, Block | AllocOp | HostCallOp) or bool(root.owner.regions)
            )
            return not is_made_inside and self._slots.owner_of(root) not in changed

        recompute_or_cache(self._op, self._reverse_of, is_unchanged)

    def _reverse(self, op: Operation, outer: Sweep) -> Operation:
        if not is_user_control_flow(op):
            raise VerifyException(f"{op.name} has no rule for gradients")
        sweeps = []
        for block in blocks_in(op):
            builder = OpBuilder(self._reverse_of.setdefault(block, Block()), location=op.location)
            sweeps.append(Sweep(block, builder, self._active, self._slots, outer.request, outer))
        if isinstance(op, scf.ForOp):
            reverse = self._reverse_for(op, outer, *sweeps)
        elif isinstance(op, scf.WhileOp):
            reverse = self._reverse_while(op, outer, *sweeps)
        else:
            reverse = self._reverse_if(op, outer, sweeps)
        for sweep in sweeps:
            _yield_outer_cotangents(sweep, outer)
        return reverse

    def _reverse_if(self, branch: Operation, outer: Sweep, sweeps: list[Sweep]) -> Operation:
        cotangents = [outer.cotangent(result) for result in branch.results]
        for sweep in sweeps:
            for value, cotangent in zip(yielded_by(sweep.block), cotangents, strict=True):
                if cotangent is not None and is_scalar(value):
                    _add_pairs(sweep, [value], _pair_of(outer.builder, value, cotangent))
            self._sweep_block(sweep)
            sweep.builder.insert(scf.YieldOp())
        then, *otherwise = (sweep.builder.block for sweep in sweeps)
        reverse = scf.IfOp(branch.operands[0], [], Region(then), Region(otherwise))
        return outer.builder.insert(reverse)

    def _reverse_for(self, loop: scf.ForOp, outer: Sweep, body: Sweep) -> Operation:
        if (constant_value(loop.lb), constant_value(loop.step)) != (0, 1):
            raise VerifyException(f"a gradient needs {loop.name} to count from 0 in steps of 1")
        carried = loop.body.block.args[1:]
        indices = self._active_indices(carried, loop.results)
        add_arguments(body.builder.block, [i64])
        first = _cotangents(outer, _at(indices, loop.results))
        onward = self._sweep_loop_block(body, indices, _at(indices, carried))
        body.builder.insert(scf.YieldOp(*onward))
        reverse = scf.ForOp(loop.lb, loop.ub, loop.step, first, Region(body.builder.block))
        _add_pairs(outer, _at(indices, loop.iter_args), outer.builder.insert(reverse).results)
        return reverse

    def _reverse_while(
        self, loop: scf.WhileOp, outer: Sweep, test: Sweep, body: Sweep
    ) -> Operation:
        """The test runs first and last in both directions. The forward loop counts its trips."""
        zero, end = Expr.of_size(OpBuilder.before(loop), 0), at_end(body.block)
        (trips,) = threaded([body.block], [zero.value], lambda n: [(Expr(end, n[0]) + 1).value])
        to_test = self._active_indices(test.block.args)
        to_body = self._active_indices(body.block.args, loop.results)
        first = [trips, *_cotangents(outer, _at(to_body, loop.results))]

        left = Expr(test.builder, *add_arguments(test.builder.block, [i64]))
        onward = self._sweep_loop_block(test, to_body, _at(to_test, test.block.args))
        test.builder.insert(scf.ConditionOp((left > 0).value, left.value, *onward))
        types = [i64, *(value.type for value in onward)]

        left = Expr(body.builder, *add_arguments(body.builder.block, [i64]))
        onward = self._sweep_loop_block(body, to_test, _at(to_body, body.block.args))
        body.builder.insert(scf.YieldOp((left - 1).value, *onward))

        reverse = scf.WhileOp(first, types, Region(test.builder.block), Region(body.builder.block))
        _add_pairs(outer, _at(to_test, loop.operands), outer.builder.insert(reverse).results[1:])
        return reverse

    def _active_indices(self, *lists: Values) -> list[int]:
        """The indices at which any of the lists has an active scalar."""
        return [
            index
            for index, values in enumerate(zip(*lists, strict=True))
            if not isinstance(values[0].type, MemRefType) and not self._active.isdisjoint(values)
        ]

    def _sweep_loop_block(self, sweep: Sweep, indices: list[int], arguments: Values) -> Values:
        """From the cotangents of what a loop's block yields, to those of its arguments."""
        ends = _at(indices, yielded_by(sweep.block))
        types = [type for value in ends for type in (value.type, i1)]
        _add_pairs(sweep, ends, add_arguments(sweep.builder.block, types))
        self._sweep_block(sweep)
        return _cotangents(sweep, arguments)

    def _sweep_block(self, sweep: Sweep) -> None:
        for op in reversed(list(sweep.block.ops)):
            sweep.builder.location = op.location
            if isinstance(op, AllocOp):
                self._release_slot(op.result, sweep)
            elif self._activity.changes(op, self._active):
                step_back = self._reverse if op.regions else apply_vjp
                step_back(op, sweep)
        for owner, shadow in sweep.shadows.items():
            if sweep.is_outside(owner) and not is_scalar(owner):
                shadow.lent()

    def _release_slot(self, buffer: SSAValue, sweep: Sweep) -> None:
        """Clear an allocation's shadow, since an earlier buffer may have had the same slot."""
        if isinstance(self._slots.owner_of(buffer), AliasClass) and sweep.is_active(buffer):
            shadow, layout = sweep.shadow(buffer, layout_of(buffer))
            shadow.clear(layout)


def _at(indices: Iterable[int], values: Values) -> Values:
    return [values[index] for index in indices]


def _pair_of(builder: OpBuilder, scalar: SSAValue, cotangent: Cotangent | None) -> Values:
    """A scalar's cotangent as two values that a block can yield: itself and its mask."""
    if cotangent is None:
        return [builder.constant(dtype_of(scalar.type).type(0)), builder.constant(np.False_)]
    part = cotangent.map(Expr.item)
    return [part.value.value, builder.constant(np.True_) if part.mask is None else part.mask.value]


def _cotangents(sweep: Sweep, scalars: Values) -> Values:
    return [part for x in scalars for part in _pair_of(sweep.builder, x, sweep.cotangent(x))]


def _add_pairs(sweep: Sweep, scalars: Values, pairs: Sequence[SSAValue]) -> None:
    for value, part, mask in zip(scalars, pairs[::2], pairs[1::2], strict=False):
        masks = None if constant_value(mask) else Expr(sweep.builder, mask)
        sweep.add(value, Cotangent(Expr(sweep.builder, part), masks))


def _yield_outer_cotangents(sweep: Sweep, outer: Sweep) -> None:
    """Carry out of a reverse block what it has added to the cotangents of outer scalars."""
    block, end = sweep.builder.block, sweep.builder
    end.next_op, before = block.last_op, OpBuilder.before(op_around(block))
    is_branch = isinstance(op_around(block), scf.IfOp)

    def gathered(start: SSAValue, part: Expr, combiner: str) -> Expr:
        def update(total: Values) -> Values:
            both = part if is_branch else getattr(Expr(end, total[0]), combiner)(part)
            return [both.value]

        return Expr(outer.builder, *threaded([block], [start], update))

    def anywhere(mask: Expr | None) -> Expr | None:
        if mask is None and not is_branch:
            return None
        mask = Expr.of_number(end, np.True_) if mask is None else mask
        return gathered(before.constant(np.False_), mask, "bitwise_or")

    for owner in sweep.shadows:
        if not (isinstance(owner, SSAValue) and is_scalar(owner) and sweep.is_outside(owner)):
            continue
        if (cotangent := sweep.cotangent(owner)) is not None:
            zero = before.constant(dtype_of(owner.type).type(0))
            total = gathered(zero, cotangent.filled(), "add")
            outer.add(owner, Cotangent(total, anywhere(cotangent.mask)))
