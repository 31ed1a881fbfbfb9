"""Gives a formula whose kinks cancel its true derivative, by comparing the one-sided ones.

`switches.py` finds such formulas, and defines switch, gap, tie and join. Before the reverse sweep,
each is copied twice: with every switch set as it is just above its tie, and just below.

    y = sign(x) * abs(x)        up   = 1 * x
                                down = -1 * -x
                                agree = up and down equal y, and have the same slope
                                y = surrogate(y, select(agree, up, y))

Forward mode tells which side a switch is on, and gives the slopes: each copy carries a tangent
along one fixed direction, or its opposite. Where the sides agree the formula is differentiable,
and the surrogate sends gradients through the smooth copy (for higher derivatives, through the mean
of both). At a true kink they disagree, and each op's own convention stays. No value changes.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.arguments import overlaps_of
from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.elementwise import ElementwiseOp
from tenfold.dialect.expr import Expr
from tenfold.dialect.kernel.accesses import LoadOp, StoreOp
from tenfold.dialect.layout import Layout
from tenfold.dialect.tensor.gradients import GradOp
from tenfold.dialect.tensor.reductions import EXTREMES, ReduceOp
from tenfold.dialect.tensor.references import ReadOp, WriteOp, root_of
from tenfold.dialect.tensor.values import BroadcastOp, ItemOp
from tenfold.lowering.autodiff.activity import Activity, AliasClasses, accessed_by, written_by
from tenfold.lowering.autodiff.cotangent import Cotangent
from tenfold.lowering.autodiff.shadow import positions
from tenfold.lowering.autodiff.switches import (
    KEEP_ZERO,
    ORDERINGS,
    Piecewise,
    inputs_of,
    name_of,
    number_in,
    piecewise_in,
)
from tenfold.lowering.autodiff.vjp_rules import partials

# The sides agree if they differ by no more than this many roundings of their terms.
ROUNDINGS = 16
# A slope that has a sign, but is less than any rounding.
_SLIGHT = 1e-20


def join_sides(function: FuncOp, requests: dict[GradOp, int]) -> None:
    """Mend the formulas that the requests go through, each of which comes with its order.

    This runs before any reverse sweep, since the rules add switches of their own.
    """
    orders: dict[Operation, int] = {}
    varied: set[Hashable] = set()
    classes = AliasClasses(function.body.ops)
    overlapping = set(map(classes.owner_of, overlaps_of(function)))

    def memory_of(reference: SSAValue) -> Hashable:
        return None if (owner := classes.owner_of(reference)) in overlapping else owner

    for request, order in requests.items():
        activity = Activity(request, classes)
        varied |= activity.varied
        for op in activity.varied_ops():
            orders[op] = max(order, orders.get(op, 0))
    for block in dict.fromkeys(op.parent for op in orders):
        assert block is not None
        # In-rank updates must not hide a formula. Other ops go on reading memory.
        forwarded = [
            (use.operation, use.index, read, value)
            for read, value in _rereads(block, memory_of)
            for use in read.uses
        ]
        for op, index, _, value in forwarded:
            op.operands[index] = value
        formulas = piecewise_in(block, orders, varied)
        inside = {op for piecewise in formulas for op in piecewise.ops}
        for op, index, read, _ in forwarded:
            if op not in inside:
                op.operands[index] = read
        for piecewise in reversed(formulas):  # each replaces values that later ones start from
            _join(piecewise, orders, varied)


def _rereads(
    block: Block, memory_of: Callable[[SSAValue], Hashable]
) -> Iterator[tuple[SSAValue, SSAValue]]:
    """Each read that gives a value which the block has already read or written, with that value.

    `memory_of` gives the same for references that may overlap.
    """
    known: dict[Hashable, dict[Hashable, SSAValue]] = defaultdict(dict)
    earlier: dict[SSAValue, SSAValue] = {}
    for op in block.ops:
        for reference in (reference for inner in op.walk() for reference in written_by(inner)):
            known.pop(memory_of(reference), None)
        if not isinstance(op, ReadOp | WriteOp | LoadOp | StoreOp):
            continue
        reference, layout = accessed_by(op)
        value = op.results[0] if op.results else op.operands[0]
        key = (root_of(reference), layout, value.type)
        first = known[memory_of(reference)].setdefault(key, earlier.get(value, value))
        if op.results and first is not value:
            earlier[value] = first
            yield value, first


@dataclass(frozen=True)
class _Tangent:
    """A derivative along one direction, and the sum of the sizes of its terms."""

    slope: Expr
    size: Expr

    def __add__(self, other: _Tangent) -> _Tangent:
        return _Tangent(self.slope + other.slope, self.size + other.size)

    def where(self, condition: Expr, other: _Tangent) -> _Tangent:
        slope = condition.select(self.slope, other.slope)
        return _Tangent(slope, condition.select(self.size, other.size))


def _join(piecewise: Piecewise, orders: dict[Operation, int], varied: set[Hashable]) -> None:
    """Build both sides of one formula, and put a surrogate after each of its joins."""
    uses = {op: list(op.results[0].uses) for op in piecewise.joins}
    tie, joined = piecewise.tie, {}
    up, middle, down = _Side(1, piecewise, varied), _Copy(tie), _Side(-1, piecewise, varied)
    for op in piecewise.ops:
        builder, (result,) = OpBuilder.before(op), op.results
        builder.next_op = op.next_op
        middle.repeat(op, builder)
        up.follow(op, builder)
        down.follow(op, builder)
        if op not in uses or (agrees := _agree(result, middle.value(result), up, down)) is None:
            continue
        y = Expr(builder, result)
        if tie is not None:
            is_tied = Expr(builder, tie[0]) == tie[1]
            agrees &= is_tied if y.is_tensor else is_tied.item()
        smooth = up.value(result)
        if orders[op] > 1:  # their curvatures may still differ
            smooth = (smooth + down.value(result)) * 0.5
        joined[op] = y.with_slope_of(agrees.select(smooth, y)).value
    for op, value in joined.items():
        varied.add(value)
        for use in uses[op]:
            use.operation.operands[use.index] = value


def _agree(result: SSAValue, y: Expr, up: _Side, down: _Side) -> Expr | None:
    """The mask of where both sides have the value `y` and one slope. None if there is no slope."""
    rise, fall = up.tangent(result), down.tangent(result)
    if rise is None or fall is None:
        return None
    error, bend = ROUNDINGS * float(np.finfo(y.widened().dtype).eps), rise + fall
    agrees = bend.slope.absolute().less_equal(bend.size * error) & (bend.size < np.inf)
    for side in (up, down):
        agrees &= (side.value(result) - y).absolute().less_equal(y.absolute() * error)
    return agrees


class _Copy:
    """A copy of a formula with a number for the value that ties, so that most work is done once."""

    def __init__(self, tie: tuple[SSAValue, float] | None) -> None:
        self._tie, self._values = tie, dict[SSAValue, SSAValue]()

    def value(self, value: SSAValue) -> Expr:
        return Expr(self._builder, self._values.get(value, value))

    def repeat(self, op: Operation, builder: OpBuilder) -> None:
        self._builder = builder
        if isinstance(op, ReduceOp):
            return
        if self._tie is not None and self._tie[0] in op.operands:
            (tied, number), self._tie = self._tie, None
            x = self.value(tied)
            constant = x.like(number).broadcast(x.shape) if x.is_tensor else x.like(number)
            self._values[tied] = constant.with_slope_of(x).value
        if any(operand in self._values for operand in op.operands):
            operands = {operand: self._values.get(operand, operand) for operand in op.operands}
            self._values[op.results[0]] = builder.value(op.clone(operands))


class _Side(_Copy):
    """A copy of a formula as it is a vanishing step away, with tangents along that step."""

    def __init__(self, direction: int, piecewise: Piecewise, varied: Container[Hashable]) -> None:
        super().__init__(piecewise.tie)
        self._switching = {switch.op for switch in piecewise.switches}
        self._gaps, self._squares = piecewise.gaps, piecewise.squares
        self._direction, self._varied, self._seeds = direction, varied, 0
        self._tangents: dict[SSAValue, tuple[SSAValue, SSAValue] | None] = {}
        self._held: dict[SSAValue, SSAValue] = {}

    def tangent(self, value: SSAValue) -> _Tangent | None:
        if value not in self._tangents and value in self._varied:
            self._keep(value, self._opened(value, self._seed(value)))
        parts = self._tangents.get(value)
        return parts and _Tangent(*(Expr(self._builder, part) for part in parts))

    def _seed(self, value: SSAValue) -> _Tangent:
        """An input's tangent. Each has a speed of its own, so that ties between inputs open too."""
        speed, self._seeds = 2 + math.cos(self._seeds), self._seeds + 1
        model = self.value(value).widened()
        return _Tangent(model.like(self._direction * speed), model.like(speed))

    def _opened(self, value: SSAValue, tangent: _Tangent) -> _Tangent:
        """The tangent, but a gap that it leaves at 0 moves like an input. A square only rises."""
        x = self.value(value).widened()
        if value in self._squares:
            is_stuck, other = x == 0, _Tangent(x.like(_SLIGHT), x.like(1))
        elif value in self._gaps:
            is_moving = (tangent.slope != 0) & (tangent.size < np.inf)
            is_stuck, other = (x == 0) & ~is_moving, self._seed(value)
            if (held := self._held.get(value)) is not None:
                is_stuck &= ~Expr(self._builder, held)
        else:
            return tangent
        return other.where(is_stuck, tangent)

    def _keep(self, value: SSAValue, tangent: _Tangent | None) -> None:
        self._tangents[value] = (tangent.slope.value, tangent.size.value) if tangent else None

    def follow(self, op: Operation, builder: OpBuilder) -> None:
        self.repeat(op, builder)
        if (held := self._held_at_zero(op)) is not None:
            self._held[op.results[0]] = held.value
        if isinstance(op, ReduceOp):
            self._follow_extreme(op)
        elif op in self._switching:
            self._follow_switch(op)
        elif (result := op.results[0]) in self._varied:
            tangent = self._jvp(op)
            self._keep(result, tangent and self._opened(result, tangent))

    def _held_at_zero(self, op: Operation) -> Expr | None:
        """Where a constant zero factor keeps the result 0 under any step. None for nowhere."""
        name, inputs = name_of(op), inputs_of(op)
        if name == "multiply":
            masks = [mask for mask in map(self._stays_zero, inputs) if mask is not None]
            return reduce(operator.or_, masks) if masks else None
        if isinstance(op, ReduceOp) or self._held.keys().isdisjoint(inputs):
            return None
        if name in ("add", "subtract", *EXTREMES):
            a, b = map(self._stays_zero, inputs)
            return a and b and a & b
        mask = self._stays_zero(inputs[0]) if name is None or name in KEEP_ZERO else None
        return mask and _like(mask, op, self.value(op.results[0]) == 0)

    def _stays_zero(self, value: SSAValue) -> Expr | None:
        if value in self._held:
            return Expr(self._builder, self._held[value])
        return None if value in self._varied or number_in(value) else self.value(value) == 0

    def _jvp(self, op: Operation) -> _Tangent | None:
        y = self.value(op.results[0]).widened()
        if not isinstance(op, ElementwiseOp):
            tangent = self.tangent(inputs_of(op)[-1])
            return tangent and _Tangent(*(_like(p, op, y) for p in (tangent.slope, tangent.size)))
        inputs, terms = [self.value(value).widened() for value in op.operands], []
        for number, operand in enumerate(op.operands):
            if (tangent := self.tangent(operand)) is None:
                continue
            # An elementwise rule is its own transpose.
            parts = [partials(op, g, *inputs, y)[number] for g in (tangent.slope, tangent.size)]
            if filled := [Cotangent.of(part).filled() for part in parts if part is not None]:
                slope, size = filled
                terms.append(_Tangent(slope, size.absolute()))
        return reduce(operator.add, terms) if terms else None

    def _moving(self, value: SSAValue) -> _Tangent:
        zero = self.value(value).widened().like(0)
        return self.tangent(value) or _Tangent(zero, zero)

    def _follow_switch(self, op: Operation) -> None:
        name, y = name_of(op), self.value(op.results[0])
        (a, *others), (da, *tangents) = map(self.value, op.operands), map(self._moving, op.operands)
        if name in ORDERINGS or name in EXTREMES:
            (b,), (db,) = others, tangents
            opens = (a == b) & (da.slope != db.slope)
            if name in ORDERINGS:
                y = opens.select(getattr(da.slope, name)(db.slope), y)
                self._values[op.results[0]] = y.value
                return
            beats = operator.gt if name == "maximum" else operator.lt
            wins = opens.select(beats(da.slope, db.slope), beats(a, b))
            smooth = ((a == b) & ~opens).select(y, wins.select(a, b))
            tangent = da.where(wins, db)
        else:
            sign = _sign_beside(a, da)
            if others:
                target = _sign_beside(others[0], tangents[0])
                y, sign = y.copysign(target), sign * target
            smooth = ((a == 0) & (da.slope == 0)).select(y, a * sign)
            tangent = _Tangent(da.slope * sign.widened(), da.size)
        self._values[op.results[0]] = y.with_slope_of(smooth).value
        self._keep(op.results[0], tangent)

    def _follow_extreme(self, op: ReduceOp) -> None:
        """Follow a reduced minimum or maximum: of two elements that tie, each wins on one side."""
        x, y = Expr(self._builder, op.input), Expr(self._builder, op.result)
        axes, outwards = op.axes.get_values(), 1 if op.combiner.data == "maximum" else -1
        wins = x == y.repeated(x.shape, axes)
        rank = positions(self._builder, Layout.dense(x.shape)) * (self._direction * outwards)
        best = wins.select(rank, np.iinfo(rank.dtype).min).reduce("maximum", axes)
        winner = (rank == best.repeated(x.shape, axes)).select(x, 0).reduce("add", axes)
        count = wins.astype(rank.dtype).reduce("add", axes)
        is_pair = count == 2
        self._values[op.result] = y.with_slope_of(is_pair.select(winner, y)).value
        # With more ties, the sides are not known, and must not seem to agree.
        size = (count > 2).select(np.nan, is_pair.astype(y.widened().dtype))
        self._keep(op.result, _Tangent(size * outwards, size))


def _sign_beside(x: Expr, tangent: _Tangent) -> Expr:
    return ((x == 0) & (tangent.slope != 0)).select(tangent.slope.sign().astype(x.dtype), x.sign())


def _like(part: Expr, op: Operation, y: Expr) -> Expr:
    """Part of a tangent, through an op that only copies."""
    if isinstance(op, BroadcastOp) and part.is_tensor:
        return part.broadcast(y.shape)
    return part.item() if isinstance(op, ItemOp) else part.astype(y.dtype)
