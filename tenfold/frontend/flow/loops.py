"""Traces a loop's body once, on stand-ins for whatever earlier passes have seen it change."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from xdsl.dialects import scf
from xdsl.dialects.builtin import MemRefType, TensorType
from xdsl.ir import Block, Operation, Region, SSAValue

from tenfold.dialect.elementwise import ElementwiseOp
from tenfold.dialect.library import LibraryOp
from tenfold.dialect.references import CheckOp
from tenfold.dialect.sizes import Size
from tenfold.dialect.structure import INT64
from tenfold.dialect.types import BOOL
from tenfold.dialect.values import ConstantOp
from tenfold.errors import TraceError
from tenfold.frontend import bounds
from tenfold.frontend.flow import counters, forms
from tenfold.frontend.flow.blame import Loop
from tenfold.frontend.flow.choices import UNBOUND, OneOf
from tenfold.frontend.flow.forms import Choice, Fixed, Form, Number
from tenfold.frontend.flow.places import Places, described
from tenfold.frontend.flow.raising import raise_unless
from tenfold.frontend.flow.sites import Site
from tenfold.frontend.scope import Scope
from tenfold.frontend.terms import Term, constant
from tenfold.frontend.trace import refuse

if TYPE_CHECKING:
    from tenfold.frontend.flow.runtime import Flow

# The first iterations that may be traced by themselves, and the passes that one loop may ask for.
MAX_PEELS, MAX_WIDENINGS = 3, 12
# The operations that unrolling may take, where it is only likely to be better.
SMALL_BUDGET, LARGE_BUDGET = 1000, 5000

_GROWING = ("multiply", "power", "left_shift")


class Endless(TraceError):
    """Unrolling cannot help."""


class CapturedLoop:
    """With a `condition` for its first trip, it is a `while`; with a `length`, it has a counter."""

    def __init__(
        self, flow: Flow, site: Site, places: Places, length: Any, condition: Term | None
    ) -> None:
        self._flow, self._site, self._places = flow, site, places
        self._length, self._condition = length, condition
        self._trace, self._plan, self._key = flow.trace, flow.plan, flow.key_for(site)
        self._starts = places.values()
        earlier = self._plan.forms.get(self._key, {})
        self._forms = [
            forms.widened(value, earlier.get(place.label))
            for place, value in zip(places.places, self._starts, strict=True)
        ]

    def run(self, trip: Callable[[Any], Term | None], tidy: Callable[[], None]) -> None:
        """`trip` takes the counter, and gives the condition for the next one, if there is any."""
        trace, length = self._trace, self._length
        steering = [] if length is None else [bounds.term_of(0).value]
        steering += [] if self._condition is None else [self._condition.value]
        inputs = _flattened(self._forms, self._starts)
        limit = [] if length is None else [bounds.term_of(length).value]
        scope = Scope(trace.scope)
        arguments = [scope.block.insert_arg(v.type, n) for n, v in enumerate(steering + inputs)]
        self._flow.blame.loops[scope.block] = Loop(
            self._site, limit + steering[len(limit) :] + inputs
        )
        with trace.within(scope):
            counter = None if length is None else _counter(arguments[0], length)
            carried = iter(arguments[len(steering) :])
            entries = [forms.rebuilt(form, carried) for form in self._forms]
            self._assume_steps(self._forms, entries)
            self._places.assign(entries)
            again, error = self._flow.attempt(lambda: trip(counter))
            tidy()
            ends = entries if error else self._places.values()
            if error is not None:
                self._places.values()
                raise_unless(again := constant(False, BOOL), error)
            settled = [
                forms.joined(f, Fixed(end)) for f, end in zip(self._forms, ends, strict=True)
            ]
            self._measure_steps(settled, entries, ends)
            onward = [] if self._condition is None else [again.value]
            if onward and counter is not None:
                onward.insert(0, bounds.term_of(counter + 1).value)
            trace.cursor.insert(scf.YieldOp(*onward, *_flattened(settled, ends)))
        if settled != self._forms:
            self._widen(settled, ends)
            inputs = _flattened(settled, self._starts)
        elif not self._plan.has_changed:
            if (
                again is not None
                and again.constant
                and not any(map(_may_raise, scope.block.walk()))
            ):
                trace.refuse("this loop never ends", "Give it a condition or a `break`.", Endless)
            self._consider_unrolling(scope.block, [*limit, *steering, *inputs])
        results = self._insert(scope.block, limit, steering, inputs)
        values = [forms.rebuilt(form, results) for form in settled]
        self._assume_steps(settled, values)
        self._places.assign(list(map(self._narrowed, values, settled, ends)))

    def _integers(self, listed: list[Form]) -> Iterator[tuple[int, Hashable]]:
        for number, (place, form) in enumerate(zip(self._places.places, listed, strict=True)):
            if isinstance(form, Number) and form.dtype == INT64:
                yield number, (self._key, place.label)

    def _assume_steps(self, listed: list[Form], values: list[Any]) -> None:
        for number, key in self._integers(listed):
            steps = self._plan.steps.get(key)
            counters.assume_steps(values[number], self._starts[number], steps, self._length)

    def _measure_steps(self, settled: list[Form], entries: list[Any], ends: list[Any]) -> None:
        """The first sight of a step is a guess. If a later pass finds more, nothing is assumed."""
        for number, key in self._integers(settled):
            found = counters.steps_between(entries[number], ends[number])
            if not counters.covers(self._plan.steps.setdefault(key, found), found):
                self._plan.steps[key], self._plan.has_changed = None, True

    def _insert(
        self, body: Block, limit: list[SSAValue], steering: list[SSAValue], inputs: list[SSAValue]
    ) -> Any:
        """Give an iterator over what the loop carries out."""
        if self._condition is None:
            operands = [*steering, *limit, bounds.term_of(1).value, *inputs]
            types = [value.type for value in inputs]
            op = scf.ForOp.create(operands=operands, result_types=types, regions=[Region(body)])
            return iter(self._flow.insert(op).results)
        types = [value.type for value in steering + inputs]
        test = Block(arg_types=types)
        test.add_op(scf.ConditionOp(test.args[len(limit)], *test.args))
        loop = scf.WhileOp(steering + inputs, types, Region(test), Region(body))
        return iter(self._flow.insert(loop).results[len(steering) :])

    def _narrowed(self, value: Any, form: Form, end: Any) -> Any:
        """After a loop that surely runs, a variable has the kind that an iteration gives it."""
        if not isinstance(form, Choice) or type(end) is OneOf:
            return value
        surely_runs = (self._condition is None or self._condition.constant) and (
            self._length is None or bounds.is_at_most(1, self._length)
        )
        return value.options[forms.option_for(form.options, Fixed(end))] if surely_runs else value

    def _widen(self, settled: list[Form], ends: list[Any]) -> None:
        plan, site = self._plan, self._site
        changes = zip(self._places.places, self._forms, settled, self._starts, ends, strict=True)
        changed = [(p.label, new, a, b) for p, old, new, a, b in changes if old != new]
        is_new_kind = any(
            start is not UNBOUND and forms.changes_kind(Fixed(start), Fixed(end))
            for *_, start, end in changed
        )
        if is_new_kind and not plan.has_changed and plan.peels[site] < MAX_PEELS:
            plan.peel(site, plan.peels[site] + 1)
            return
        plan.widenings[self._key] += 1
        if plan.widenings[self._key] > MAX_WIDENINGS:
            refuse(
                f"{described(changed[0][0])} takes another type in each iteration of this loop",
                "Give it one type, such as an array of a fixed number of axes.",
            )
        if not is_new_kind or plan.peels[site] >= MAX_PEELS:
            plan.forms.setdefault(self._key, {}).update({label: new for label, new, *_ in changed})
        plan.has_changed = True

    def _consider_unrolling(self, body: Block, inputs: Sequence[SSAValue]) -> None:
        """Python does some things better: constants, big ints, and catching an exception."""
        if isinstance(self._length, Size) or (self._length or 0) > LARGE_BUDGET:
            return
        ops = list(body.walk())
        if _needs_no_data(ops, body, inputs) or any(map(self._may_outgrow_64_bits, ops)):
            self._flow.suspect(self._site, SMALL_BUDGET)
        elif self._flow.is_trying and any(isinstance(op, CheckOp) for op in ops):
            self._flow.suspect(self._site, LARGE_BUDGET)

    def _may_outgrow_64_bits(self, op: Operation) -> bool:
        if not isinstance(op, ElementwiseOp) or op.PRIMITIVE.name not in _GROWING:
            return False
        term = Term(op.result)
        if term.is_tensor or term.dtype != INT64:
            return False
        low, high = bounds.size_interval(bounds.size_of(term))
        is_unbounded = low == bounds.LOWEST or high == bounds.HIGHEST
        return is_unbounded and self._site in self._flow.blame.loops_behind([op.result])


def _may_raise(op: Operation) -> bool:
    """But not just after some centuries."""
    return isinstance(op, LibraryOp) or (
        isinstance(op, CheckOp) and op.error.data != "OverflowError"
    )


def _flattened(listed: Sequence[Form], values: Sequence[Any]) -> list[SSAValue]:
    return list(itertools.chain(*map(forms.flattened, listed, values)))


def _counter(value: SSAValue, length: Any) -> Any:
    value.name_hint = "trip"
    last = length - 1
    is_exact = bounds.size_interval(last) != (bounds.LOWEST, bounds.HIGHEST)
    bounds.assume(Term(value), 0, last if is_exact else bounds.HIGHEST - 1)
    return bounds.size_of(Term(value))


def _needs_no_data(ops: list[Operation], body: Block, inputs: Sequence[SSAValue]) -> bool:
    inside = {body, *ops, *(block for op in ops for r in op.regions for block in r.blocks)}
    used = [*inputs, *(value for op in ops for value in op.operands)]
    return not any(
        isinstance(value.type, MemRefType | TensorType)
        or not (value.owner in inside or isinstance(value.owner, ConstantOp))
        for value in used
    )
