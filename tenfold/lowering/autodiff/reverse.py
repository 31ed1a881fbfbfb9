"""The walk back from the output of one `tenfold.grad`.

A loop or a branch gets a mirror image of the same kind, with a block for each of its own. That
carries the cotangents of scalars, and adds those of tensors and buffers to shadows in memory.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from xdsl.dialects import scf
from xdsl.dialects.builtin import MemRefType, i1, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.control_flow import blocks_in, handed_on, is_flow
from tenfold.dialect.expr import Formula, Masked
from tenfold.dialect.module import overlaps_of
from tenfold.dialect.tensor.gradients import GradOp
from tenfold.dialect.tensor.library import LibraryOp
from tenfold.dialect.tensor.references import AllocOp, layout_of, root_of
from tenfold.dialect.tensor.values import constant_value
from tenfold.dialect.types import dtype_of, extents_of
from tenfold.errors import TraceError
from tenfold.lowering.autodiff import library_rules
from tenfold.lowering.autodiff.activity import Activity, Family, Store, written_by
from tenfold.lowering.autodiff.recall import erase_unused, recall
from tenfold.lowering.autodiff.slots import Slots
from tenfold.lowering.autodiff.tape import Request, Tape, is_scalar
from tenfold.lowering.transforms.loop_carried import (
    Values,
    add_arguments,
    at_end,
    op_around,
    threaded,
)


def differentiate(request: GradOp, function: FuncOp, order: int) -> None:
    cursor = Cursor.before(request)
    slots = Slots(function, cursor)
    activity = Activity(request, slots)
    _refuse_overlap(activity, slots, function)
    derived = {result for op in activity.ops for result in op.results}
    sources = frozenset(request.variables) - derived
    tape = Tape(cursor.block, cursor, activity.varied, slots, Request(sources, order))
    tape.add(request.output, Formula(cursor, request.output).like(1))
    changed: set[Hashable] = set()
    ops = list(cursor.block.ops)
    is_varied = set(activity.ops).__contains__
    for op in reversed(ops[: ops.index(request)]):
        changed.update(slots.owner_of(root) for inner in op.walk() for root in written_by(inner))
        cursor.location = op.location
        if is_varied(op) and op.regions:
            _Mirror(op, tape, activity, slots).build(changed)
        elif is_varied(op):
            _pull_back(op, tape)

    cursor.location = request.location
    for variable, result in zip(request.variables, request.gradients, strict=True):
        cotangent = tape.cotangent(variable)
        gradient = Formula(cursor, variable).like(0) if cotangent is None else cotangent.filled()
        result.replace_all_uses_with(gradient.broadcast(extents_of(variable)).value)
    erase(request)


def _refuse_overlap(activity: Activity, slots: Slots, function: FuncOp) -> None:
    """Each argument has a shadow of its own, so a value must not travel between two of them."""
    overlapping = {slots.owner_of(root): root for root in overlaps_of(function)}
    for op in activity.varied_ops() if overlapping else ():
        if isinstance(op, Store) and (root := overlapping.get(slots.owner_of(op.operands[1]))):
            raise TraceError(
                f"a gradient cannot follow the write to `{root.name_hint}`, which shares memory "
                "with another argument. Pass a copy of one."
            )


def _pull_back(op: Operation, tape: Tape) -> None:
    if isinstance(op, Store):
        if tape.has_reached(root_of(op.operands[1])):
            op.pull_back_effect(tape)
    elif isinstance(op, LibraryOp):
        library_rules.pull_back(op, tape, tape.cursor)
    elif (cotangent := tape.cotangent(op.results[0])) is not None:
        if not hasattr(op, "pull_back"):
            raise VerifyException(f"{op.name} has no rule for gradients")
        op.pull_back(cotangent, tape)


class _Mirror:
    """The reverse of one loop or branch of the request's block, and of all those inside it.

    A scalar's cotangent goes from block to block as two values: itself, and its mask. So what is
    only used by a branch that is not taken gets no cotangent, and not zero times its slope.
    """

    def __init__(self, op: Operation, tape: Tape, activity: Activity, slots: Slots) -> None:
        self._op, self._top, self._activity, self._slots = op, tape, activity, slots
        if not is_flow(op):
            raise VerifyException(f"{op.name} has no rule for gradients")
        self._active = activity.within(op, tape.shadows)
        self._mirrors: dict[Block, Block] = {}

    def build(self, changed: set[Hashable]) -> None:
        """`changed` holds the memory that is written from the start of the op onwards."""
        if not self._activity.changes(self._op, self._active):
            return
        erase_unused(self._reverse(self._op, self._top))
        overlaps = overlaps_of(_function_around(self._op))
        for root, others in overlaps.items():
            if self._slots.owner_of(root) in changed:
                changed = changed | set(map(self._slots.owner_of, others))

        def is_unchanged(reference: SSAValue) -> bool:
            root = root_of(reference)
            is_made_inside = self._op.is_ancestor(root.owner) and (
                isinstance(root.owner, Block | AllocOp) or bool(root.owner.regions)
            )
            return not is_made_inside and self._slots.owner_of(root) not in changed

        recall(self._op, self._mirrors, is_unchanged)

    def _reverse(self, op: Operation, outer: Tape) -> Operation:
        if not is_flow(op):
            raise VerifyException(f"{op.name} has no rule for gradients")
        tapes = []
        for block in blocks_in(op):
            cursor = Cursor(self._mirrors.setdefault(block, Block()))
            cursor.location = op.location
            tapes.append(Tape(block, cursor, self._active, self._slots, outer.request, outer))
        if isinstance(op, scf.ForOp):
            mirror = self._reverse_for(op, outer, *tapes)
        elif isinstance(op, scf.WhileOp):
            mirror = self._reverse_while(op, outer, *tapes)
        else:
            mirror = self._reverse_if(op, outer, tapes)
        for tape in tapes:
            _hand_out(tape, outer)
        return mirror

    def _reverse_if(self, branch: Operation, outer: Tape, tapes: list[Tape]) -> Operation:
        cotangents = [outer.cotangent(result) for result in branch.results]
        for tape in tapes:
            for value, cotangent in zip(handed_on(tape.block), cotangents, strict=True):
                if cotangent is not None and is_scalar(value):
                    _receive(tape, [value], _flat(outer.cursor, value, cotangent))
            self._walk_back(tape)
            tape.cursor.insert(scf.YieldOp())
        then, *otherwise = (tape.cursor.block for tape in tapes)
        return outer.cursor.insert(
            scf.IfOp(branch.operands[0], [], Region(then), Region(otherwise))
        )

    def _reverse_for(self, loop: scf.ForOp, outer: Tape, body: Tape) -> Operation:
        if (constant_value(loop.lb), constant_value(loop.step)) != (0, 1):
            raise VerifyException(f"a gradient needs {loop.name} to count from 0 in steps of 1")
        carried = loop.body.block.args[1:]
        places = self._places(carried, loop.results)
        add_arguments(body.cursor.block, [i64])
        first = _cotangents(outer, _at(places, loop.results))
        body.cursor.insert(scf.YieldOp(*self._step_back(body, places, _at(places, carried))))
        mirror = scf.ForOp(loop.lb, loop.ub, loop.step, first, Region(body.cursor.block))
        _receive(outer, _at(places, loop.iter_args), outer.cursor.insert(mirror).results)
        return mirror

    def _reverse_while(self, loop: scf.WhileOp, outer: Tape, test: Tape, body: Tape) -> Operation:
        """The test runs first and last in both directions. The forward loop counts its trips."""
        zero, end = Formula.of_size(Cursor.before(loop), 0), at_end(body.block)
        (trips,) = threaded([body.block], [zero.value], lambda n: [(Formula(end, n[0]) + 1).value])
        to_test, to_body = (
            self._places(test.block.args),
            self._places(body.block.args, loop.results),
        )
        first = [trips, *_cotangents(outer, _at(to_body, loop.results))]

        left = Formula(test.cursor, *add_arguments(test.cursor.block, [i64]))
        onward = self._step_back(test, to_body, _at(to_test, test.block.args))
        test.cursor.insert(scf.ConditionOp((left > 0).value, left.value, *onward))
        types = [i64, *(value.type for value in onward)]

        left = Formula(body.cursor, *add_arguments(body.cursor.block, [i64]))
        onward = self._step_back(body, to_test, _at(to_body, body.block.args))
        body.cursor.insert(scf.YieldOp((left - 1).value, *onward))

        mirror = scf.WhileOp(first, types, Region(test.cursor.block), Region(body.cursor.block))
        _receive(outer, _at(to_test, loop.operands), outer.cursor.insert(mirror).results[1:])
        return mirror

    def _places(self, *lists: Values) -> list[int]:
        """Where any of the lists has an active scalar."""
        return [
            place
            for place, values in enumerate(zip(*lists, strict=True))
            if not isinstance(values[0].type, MemRefType) and not self._active.isdisjoint(values)
        ]

    def _step_back(self, tape: Tape, places: list[int], arguments: Values) -> Values:
        """From the cotangents of what a loop's block hands on, to those of its arguments."""
        ends = _at(places, handed_on(tape.block))
        types = [type for value in ends for type in (value.type, i1)]
        _receive(tape, ends, add_arguments(tape.cursor.block, types))
        self._walk_back(tape)
        return _cotangents(tape, arguments)

    def _walk_back(self, tape: Tape) -> None:
        for op in reversed(list(tape.block.ops)):
            tape.cursor.location = op.location
            if isinstance(op, AllocOp):
                self._vacate(op.result, tape)
            elif self._activity.changes(op, self._active):
                step_back = self._reverse if op.regions else _pull_back
                step_back(op, tape)
        for owner, shadow in tape.shadows.items():
            if tape.is_outside(owner) and not is_scalar(owner):
                shadow.lent()

    def _vacate(self, buffer: SSAValue, tape: Tape) -> None:
        """For an earlier buffer that had the same slot."""
        if isinstance(self._slots.owner_of(buffer), Family) and tape.wants(buffer):
            tape.shadow(buffer).clear(layout_of(buffer))


def _function_around(op: Operation) -> FuncOp:
    while not isinstance(op, FuncOp):
        assert op.parent is not None
        op = op_around(op.parent)
    return op


def _at(places: Iterable[int], values: Values) -> Values:
    return [values[place] for place in places]


def _flat(cursor: Cursor, scalar: SSAValue, cotangent: Masked | None) -> Values:
    if cotangent is None:
        return [cursor.constant(dtype_of(scalar.type).type(0)), cursor.constant(np.False_)]
    part = cotangent.map(Formula.item)
    return [part.value.value, cursor.constant(np.True_) if part.mask is None else part.mask.value]


def _cotangents(tape: Tape, scalars: Values) -> Values:
    return [part for value in scalars for part in _flat(tape.cursor, value, tape.cotangent(value))]


def _receive(tape: Tape, scalars: Values, flat: Sequence[SSAValue]) -> None:
    for value, part, mask in zip(scalars, flat[::2], flat[1::2], strict=False):
        masks = None if constant_value(mask) else Formula(tape.cursor, mask)
        tape.add(value, Masked(Formula(tape.cursor, part), masks))


def _hand_out(tape: Tape, outer: Tape) -> None:
    """What a block has added to the cotangents of scalars outside it."""
    block, end = tape.cursor.block, tape.cursor
    end.next_op, before = block.last_op, Cursor.before(op_around(block))
    is_branch = isinstance(op_around(block), scf.IfOp)

    def gathered(start: SSAValue, part: Formula, combiner: str) -> Formula:
        def update(total: Values) -> Values:
            both = part if is_branch else getattr(Formula(end, total[0]), combiner)(part)
            return [both.value]

        return Formula(outer.cursor, *threaded([block], [start], update))

    def anywhere(mask: Formula | None) -> Formula | None:
        if mask is None and not is_branch:
            return None
        mask = Formula.constant(end, np.True_) if mask is None else mask
        return gathered(before.constant(np.False_), mask, "bitwise_or")

    for owner in tape.shadows:
        if not (isinstance(owner, SSAValue) and is_scalar(owner) and tape.is_outside(owner)):
            continue
        if (cotangent := tape.cotangent(owner)) is not None:
            zero = before.constant(dtype_of(owner.type).type(0))
            total = gathered(zero, cotangent.filled(), "add")
            outer.add(owner, Masked(total, anywhere(cotangent.mask)))
