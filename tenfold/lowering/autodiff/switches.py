"""Finds the elementwise formulas in which kinks and jumps may cancel, for `sides.py` to mend.

Each VJP rule sees one op, and at a kink it picks a convention: `abs'(0)` is 0, and equal operands
of `maximum` get half each. That is wrong where the whole formula is smooth. `sign(x) * abs(x)` is
`x`, with a slope of 1, but the rules alone give 0 at `x = 0`.

| Word | Meaning | In `abs(x - 1)` |
|---|---|---|
| switch | Where an op changes formula: a kink (`abs`, `maximum`) or a jump (`<`) | the `abs` |
| gap | Two values or numbers that are equal there | `{x - 1, 0}`, so `{x, 1}` |
| tie | The points at which a gap is closed | `x == 1` |
| join | An op after which a kink may have cancelled | none: it is a true kink |

`piecewise_in` works in three steps:

1. Find each switch's gaps, looking back through ops that keep a zero, such as `sin` and `*`. Two
   switches are *related* if the tie of one implies that of the other.
2. Go forwards, tracking the switches that each value depends on. An op at which related ones
   first meet is a join. For a first derivative one of them must be a jump, since the conventions
   of kinks already average the two sides.
3. Collect the ops from the gaps to the joins. Each connected part is one `Piecewise`.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from itertools import combinations, islice, takewhile
from typing import Any

import numpy as np
from xdsl.ir import Block, Operation, SSAValue
from xdsl.utils.disjoint_set import DisjointSet

from tenfold.dialect.elementwise import ElementwiseOp
from tenfold.dialect.tensor.gradients import SurrogateOp
from tenfold.dialect.tensor.reductions import EXTREMES, ReduceOp
from tenfold.dialect.tensor.values import BroadcastOp, ConvertOp, ItemOp, constant_value
from tenfold.dialect.types import extents_of
from tenfold.lowering.autodiff.activity import is_float

Copy = BroadcastOp | ConvertOp | ItemOp
Pointwise = ElementwiseOp | SurrogateOp | Copy
# Pairs of values or numbers, the nearest first. A gap is 0 where those of any pair are equal.
# An empty set stands before those of which only one need be equal, as for a product's factors.
Gaps = tuple[frozenset[Hashable], ...]

# So that a long chain of products takes linear time.
MAX_GAPS = 32

ORDERINGS = ("less", "less_equal", "greater", "greater_equal")
_PIECEWISE_LINEAR = ("add", "subtract", "negative", "select", "absolute", "copysign", *EXTREMES)
# These give 0 where their first operand is 0.
KEEP_ZERO = (
    *("negative", "absolute", "copysign", "divide", "expm1", "log1p", "erf", "erfinv", "i1"),
    *("sin", "tan", "sinh", "tanh", "arcsin", "arctan", "arcsinh", "arctanh"),
)


def name_of(op: Operation | Block) -> str | None:
    return op.PRIMITIVE.name if isinstance(op, ElementwiseOp) else None


def inputs_of(op: Operation) -> list[SSAValue]:
    """An op's operands, without the sizes of a broadcast."""
    return list(op.operands[:1] if isinstance(op, Copy) else op.operands)


def number_in(value: SSAValue) -> float | None:
    number = constant_value(value, through_broadcast=True)
    return None if number is None else float(number)


def _source(value: SSAValue) -> SSAValue:
    while isinstance(op := value.owner, Copy) and is_float(op.operands[0]):
        value = op.operands[0]
    return value


@dataclass(eq=False)
class Switch:
    """A kink or a jump of one op, with the gaps that may close there."""

    op: Operation
    gaps: Gaps
    is_jump: bool = False

    @property
    def certain_gaps(self) -> Gaps:
        """The gaps that are closed whenever the switch is at its tie."""
        return tuple(takewhile(bool, self.gaps))

    @property
    def zeros(self) -> list[SSAValue]:
        """The values that are 0 whenever the switch is at its tie."""
        return list(_values_in(gap for gap in self.certain_gaps if 0 in gap))


@dataclass(frozen=True)
class _Dependences:
    """The switches that a value depends on, and all that share a gap with any of those."""

    switches: frozenset[Switch] = frozenset()
    related: frozenset[Switch] = frozenset()

    def __or__(self, other: _Dependences) -> _Dependences:
        return _Dependences(self.switches | other.switches, self.related | other.related)


@dataclass
class Piecewise:
    """A formula that must be differentiated on each side of its ties."""

    ops: list[Operation] = field(default_factory=list)
    """The ops in order, from the values that the gaps are made of."""
    switches: set[Switch] = field(default_factory=set)
    joins: set[Operation] = field(default_factory=set)
    """The ops at whose results a kink may have cancelled."""
    squares: Container[SSAValue] = ()
    """Sums of squares, which only touch 0."""

    @property
    def gaps(self) -> set[SSAValue]:
        """The values whose zeros are ties."""
        return set(_values_in(gap for switch in self.switches for gap in switch.gaps if 0 in gap))

    @property
    def tie(self) -> tuple[SSAValue, float] | None:
        """A value and a number, if all the switches are at their ties where those are equal."""
        first, *others = (s.certain_gaps for op in self.ops for s in self.switches if s.op is op)
        for gap in (gap for gap in first if all(gap in gaps for gaps in others)):
            if numbers := [end for end in gap if isinstance(end, float)]:
                return next(_values_in([gap])), numbers[0]
        return None


def _values_in(gaps: Iterable[frozenset[Hashable]]) -> Iterator[SSAValue]:
    return (end for gap in gaps for end in gap if isinstance(end, SSAValue))


def _values_at(gap: frozenset[Hashable]) -> dict[Any, float]:
    """The nearest values that are constants where a gap between a value and a number is closed."""
    known = {v: end for v in _values_in([gap]) for end in gap if isinstance(end, float)}
    found = list(known)
    for value in islice(found, MAX_GAPS):
        for op in (use.operation for use in value.uses):
            if not isinstance(op, Pointwise) or op.results[0] in known:
                continue
            numbers = [known.get(operand, number_in(operand)) for operand in inputs_of(op)]
            ufunc = np.positive if isinstance(op, Copy) else getattr(np, name_of(op) or "", None)
            if None not in numbers and is_float(op.results[0]) and isinstance(ufunc, np.ufunc):
                with np.errstate(all="ignore"):
                    known[op.results[0]] = float(ufunc(*numbers))
                found.append(op.results[0])
    return known


class _Switches:
    """The switches of one block, with the gaps of each."""

    def __init__(self, ops: list[Operation], varied: Container[Hashable]) -> None:
        self._varied, self._zeros = varied, dict[Hashable, Gaps]()
        self.at: dict[Operation, list[Switch]] = {}
        self._possible: dict[Hashable, set[Switch]] = defaultdict(set)
        self._certain: dict[Hashable, set[Switch]] = defaultdict(set)
        for op in ops:
            if zeros := self._zeros_of_result(op):
                self._zeros[op.results[0]] = zeros
            self.at[op] = [switch for switch in self._switches_of(op) if switch.gaps]
        switches = [switch for own in self.at.values() for switch in own]
        for gap in dict.fromkeys(gap for switch in switches for gap in switch.certain_gaps):
            self._add_to_those_it_closes(gap)
        for switch in switches:
            for gap in switch.gaps:
                self._possible[gap].add(switch)
            for gap in switch.certain_gaps:
                self._certain[gap].add(switch)

    def _add_to_those_it_closes(self, gap: frozenset[Hashable]) -> None:
        """Give a gap to the switches that it closes by value, as `x == 1` does `abs(log(x))`."""
        known = _values_at(gap)
        for op in dict.fromkeys(use.operation for value in known for use in value.uses):
            for switch in self.at.get(op, ()):
                ends = [known.get(end, end) for end in switch.gaps[0]]
                if len(ends) == 2 and ends[0] == ends[1] and gap not in switch.gaps:
                    switch.gaps += (frozenset(), gap)

    def related_to(self, switch: Switch) -> frozenset[Switch]:
        """The switches whose ties imply this one's, or are implied by it."""
        later = (self._possible[gap] for gap in switch.certain_gaps)
        return frozenset().union(*later, *(self._certain[gap] for gap in switch.gaps))

    def meeting(self, a: _Dependences, b: _Dependences) -> set[Switch]:
        """The related switches that first come together where two values do."""
        only_a, only_b = a.switches - b.switches, b.switches - a.switches
        pairs = ((s, other) for s in only_a & b.related for other in only_b & self.related_to(s))
        return {switch for pair in pairs for switch in pair}

    def dependences_of(self, switch: Switch) -> _Dependences:
        return _Dependences(frozenset([switch]), self.related_to(switch))

    def _gaps(self, *pair: SSAValue | float) -> Gaps:
        ends: set[Hashable] = set()
        for end in pair:
            number = number_in(end) if isinstance(end, SSAValue) else float(end)
            ends.add(_source(end) if isinstance(end, SSAValue) and number is None else number)
        if not any(end in self._varied for end in ends):
            return ()
        earlier = (self._zeros[end] for end in ends if 0 in ends and end in self._zeros)
        return (frozenset(ends), *next(earlier, ()))[:MAX_GAPS]

    def _zeros_of_result(self, op: Operation) -> Gaps:
        name, operands = name_of(op), op.operands
        if name in KEEP_ZERO or isinstance(op, SurrogateOp):
            return self._gaps(operands[0], 0)
        if name == "multiply":
            left, right = (self._gaps(operand, 0) for operand in operands)
            return (frozenset(), *left, *right) if left and right else left + right
        if name == "subtract" or (name in EXTREMES and 0 in map(number_in, operands)):
            return self._gaps(*operands)
        if name == "add":
            for value, other in (operands, operands[::-1]):
                if (number := number_in(other)) is not None:
                    return self._gaps(value, -number)
        return ()

    def _switches_of(self, op: Operation) -> Iterator[Switch]:
        name = name_of(op)
        if isinstance(op, ReduceOp):
            yield Switch(op, (frozenset([op.input, op.axes]),))
        elif name in EXTREMES or name in ORDERINGS:
            yield Switch(op, self._gaps(*op.operands), is_jump=name in ORDERINGS)
        elif name in ("absolute", "copysign"):
            for number, operand in enumerate(op.operands):
                yield Switch(op, self._gaps(operand, 0), is_jump=number == 1)


def piecewise_in(
    block: Block, orders: Mapping[Operation, int], varied: Container[Hashable]
) -> list[Piecewise]:
    """A block's formulas to mend. `orders` has the highest derivative taken of each op."""

    def takes_part(op: Operation) -> bool:
        if isinstance(op, ReduceOp):
            return op.combiner.data in EXTREMES and orders.get(op, 0) > 1
        return isinstance(op, Pointwise)

    ops = list(filter(takes_part, block.ops))
    switches, sloped = _Switches(ops, varied), _with_cotangents(ops, orders)
    squares = _sums_of_squares(op for op in block.ops if orders.get(op, 0) > 1)
    dependences: dict[SSAValue, _Dependences] = {}
    meetings: dict[Operation, set[Switch]] = defaultdict(set)
    joins: set[Operation] = set()
    chosen: set[Switch] = set()
    for op in ops:
        own = [switch for switch in switches.at[op] if switch.is_jump or op in sloped]
        given = [dependences[value] for value in inputs_of(op) if value in dependences]
        if isinstance(op, ReduceOp) or _is_comparison(op) or _spreads_an_extreme(op, given):
            given = []
        if not (parts := [*given, *map(switches.dependences_of, own)]):
            continue
        dependences[op.results[0]] = whole = reduce(operator.or_, parts)
        if op not in sloped:
            continue
        # The kink of `abs(x * x)` has one side only.
        meeting = {switch for switch in own if not squares.isdisjoint(switch.zeros)}
        for a, b in combinations(parts if name_of(op) == "copysign" else given, 2):
            meetings[op] |= (a.switches & b.related) | (b.switches & a.related)
            met = switches.meeting(a, b)
            # For a first derivative, the conventions of kinks already average the two sides.
            if orders[op] > 1 or any(switch.is_jump for switch in met):
                meeting |= met
        joins.update([op] if meeting else ())
        if orders[op] > 1 and _is_curved(op, dependences):
            meeting |= {switch for switch in whole.switches if not switch.is_jump}
        meetings[op] |= meeting
        chosen |= meeting
    chosen = {other for switch in chosen for other in switches.related_to(switch)}
    formulas = _between(ops, chosen, {op for op, met in meetings.items() if met & chosen})
    for piecewise in formulas:
        piecewise.squares = squares
        piecewise.joins |= joins.intersection(piecewise.ops)
    if any(orders.get(op, 0) > 1 for piecewise in formulas for op in piecewise.ops):
        return formulas  # a curvature needs `f` on both sides of a kink that stays in `g`
    steps = [step for whole in formulas for step in _in_steps(whole, varied)]
    for step in steps:
        step.switches = {s for s in step.switches if switches.related_to(s) & step.switches - {s}}
    return [step for step in steps if step.switches]


def _in_steps(whole: Piecewise, varied: Container[Hashable]) -> Iterator[Piecewise]:
    """Splits `f(g(x))` after a join in `g`, so that each part has one tie, which is cheaper."""
    made = {op.results[0] for op in whole.ops}
    last_user = {v: op for op in whole.ops for v in inputs_of(op) if v in varied or v in made}
    tying = set(_values_in(switch.gaps[0] for switch in whole.switches))
    switches = defaultdict(list)
    for switch in whole.switches:
        switches[switch.op].append(switch)
    step, live = Piecewise(), set[SSAValue]()
    for op in whole.ops:
        step.ops.append(op)
        step.switches.update(switches[op])
        step.joins.update([op] if op in whole.joins else ())
        live = {v for v in (*live, *inputs_of(op), *op.results) if last_user.get(v, op) is not op}
        if step.joins and live == set(op.results) and live <= tying:
            step.joins.add(op)
            yield step
            step = Piecewise()
    yield step


def _sums_of_squares(ops: Iterable[Operation]) -> set[SSAValue]:
    found: set[SSAValue] = set()
    for op in ops:
        name, operands = name_of(op), op.operands
        if name == "power":
            is_square = (exponent := number_in(operands[1]) or 0) > 0 and exponent % 2 == 0
        elif name in ("add", "multiply", "divide"):
            is_square = all(value in found or (number_in(value) or 0) > 0 for value in operands)
            is_square |= name == "multiply" and _unscaled(operands[0]) is _unscaled(operands[1])
        else:
            is_sum = isinstance(op, ReduceOp) and op.combiner.data == "add"
            is_square = (is_sum or isinstance(op, Copy | SurrogateOp)) and operands[0] in found
        found.update(op.results if is_square else ())
    return found


def _unscaled(value: SSAValue) -> SSAValue:
    """A value without its positive constant factors."""
    while isinstance(op := value.owner, Operation) and name_of(op) in ("multiply", "divide"):
        rest = [operand for operand in op.operands if not (number_in(operand) or 0) > 0]
        if len(rest) != 1 or (name_of(op) == "divide" and rest[0] is not op.operands[0]):
            break
        (value,) = rest
    return value


def _is_comparison(op: Operation) -> bool:
    return name_of(op) is not None and is_float(op.operands[-1]) and not is_float(op.results[0])


def _spreads_an_extreme(op: Operation, given: list[_Dependences]) -> bool:
    """Whether the op broadcasts a reduced extreme. A softmax's shift cancels with no help."""
    return (
        isinstance(op, BroadcastOp)
        and extents_of(op.input) != op.shape
        and any(isinstance(s.op, ReduceOp) for switched in given for s in switched.switches)
    )


def _is_curved(op: Operation, switched: Container[SSAValue]) -> bool:
    """Whether the op is not linear in those of its operands that come from a switch."""
    name, flags = name_of(op), [operand in switched for operand in op.operands]
    if name in ("multiply", "divide"):
        return all(flags) if name == "multiply" else flags[1]
    return name is not None and name not in _PIECEWISE_LINEAR and any(flags)


def _with_cotangents(ops: list[Operation], orders: Container[Operation]) -> set[Operation]:
    """The ops that get a cotangent: not those that only steer, or give a surrogate's value."""
    inside, found = {op for op in ops if isinstance(op, Pointwise)}, set()
    for op in reversed(ops):
        if op in orders and any(
            (use.operation in found or use.operation not in inside)
            and not (isinstance(use.operation, SurrogateOp) and use.index == 0)
            for use in op.results[0].uses
        ):
            found.add(op)
    return found


def _between(
    ops: list[Operation], chosen: set[Switch], meetings: set[Operation]
) -> list[Piecewise]:
    """The ops from the gaps of the switches to where they meet, in connected parts."""
    needed = set(meetings)
    for op in reversed(ops):
        if op in needed:
            needed.update(_producers(op))
    switching = {switch.op for switch in chosen}
    reached = set(_values_in(gap for switch in chosen for gap in switch.gaps))
    parts = DisjointSet[Operation]()
    inside: dict[Operation, bool] = {}  # whether it is joined
    for op in filter(needed.__contains__, ops):
        follows = not isinstance(op, ReduceOp) and not reached.isdisjoint(inputs_of(op))
        if op in switching or follows:
            reached.add(op.results[0])
            parts.add(op)
            producers = [producer for producer in _producers(op) if producer in inside]
            inside[op] = op in meetings or any(map(inside.get, producers))
            for producer in producers:
                parts.union(op, producer)
    found: dict[Operation, Piecewise] = defaultdict(Piecewise)
    for op, is_joined in inside.items():
        (part := found[parts.find(op)]).ops.append(op)
        if is_joined and any(use.operation not in inside for use in op.results[0].uses):
            part.joins.add(op)
    for switch in chosen:
        if switch.op in inside:
            found[parts.find(switch.op)].switches.add(switch)
    return [part for part in found.values() if part.switches]


def _producers(op: Operation) -> list[Operation]:
    """The ops that give an op's inputs. A reduction has none: it starts a formula."""
    owners = () if isinstance(op, ReduceOp) else (value.owner for value in inputs_of(op))
    return [owner for owner in owners if isinstance(owner, Operation)]
