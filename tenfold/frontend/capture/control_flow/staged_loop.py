"""One compiled loop: an `scf.for` or an `scf.while`, whose body is traced once.

    x = x0                          %r = scf.while (%go = %first_test, %x = %x0) {
    while x.sum() > 1:                scf.condition(%go) %go, %x
        x = x / 2                   } do {
                                      ...the body, and then the test again...
                                      scf.yield %next_test, %half
                                    }

The loop carries each slot that its `Invariant` names. At first that is none, so the body runs on
the values from before the loop. If a slot then holds something that does not fit, the invariant is
widened, or a trip is peeled if the kind of value has changed. This attempt goes on to its end, to
find out what else it can, and the function is traced again.

An error that a handler may catch stops the loop, which carries it in one more slot.
"""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from xdsl.dialects import scf
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Block, Operation, Region, SSAValue

from tenfold.dialect.sizes import Dim, Size
from tenfold.dialect.types import BOOL, INT64
from tenfold.frontend.capture.control_flow import analysis, counters
from tenfold.frontend.capture.control_flow.abstract_values import (
    AbstractValue,
    Choice,
    Fixed,
    changes_kind,
    flattened,
    join,
    option_for,
    rebuilt,
    widened,
    with_options,
)
from tenfold.frontend.capture.control_flow.branches import Branches
from tenfold.frontend.capture.control_flow.failures import Failure
from tenfold.frontend.capture.control_flow.mutable_state import (
    Label,
    MutableState,
    ObjectLabel,
    described,
)
from tenfold.frontend.capture.control_flow.numbers import Number
from tenfold.frontend.capture.control_flow.raising import raise_unless
from tenfold.frontend.capture.control_flow.regions import (
    LARGE_BUDGET,
    SMALL_BUDGET,
    Tidier,
    nothing,
    term_of_truth,
)
from tenfold.frontend.capture.syntax.sites import Site
from tenfold.frontend.tracer import tags
from tenfold.frontend.tracer.ir.bounds import is_at_most, is_bounded
from tenfold.frontend.tracer.ir.shapes import larger
from tenfold.frontend.tracer.ir.terms import Term, constant, select, size_up_to, term_of
from tenfold.frontend.tracer.plan import Decision, Endless
from tenfold.frontend.tracer.shape_env import MAX_INT
from tenfold.frontend.tracer.trace import Scope, refuse
from tenfold.frontend.tracer.unions import UNBOUND, TracedUnion
from tenfold.frontend.tracer.values import TracedBool

# The first iterations that may be traced by themselves, and the attempts that one loop may ask for.
MAX_PEELS, MAX_WIDENINGS = 3, 12
# Only a loop that is this long and this small gains from being split.
MIN_SPLIT_TRIPS, MAX_SPLIT_OPERATIONS = 32, 400

Trip = Callable[[Any], Term | None]


class StagedLoop:
    """A loop to emit. A first `condition` makes it a `while`, and a `length` gives it a counter."""

    def __init__(
        self,
        flow: Branches,
        site: Site,
        state: MutableState,
        length: Any,
        condition: Term | None,
        part: Hashable = None,
    ) -> None:
        """`length` is a `Dim` or None. `part` is the key of one half of a loop that is split."""
        self._flow, self._trace, self._plan = flow, flow.trace, flow.plan
        self._site, self._state, self._length, self._condition = site, state, length, condition
        self._peels = flow.peels_of(site)
        self._may_peel = self._peels < MAX_PEELS and flow.has_room_to_peel(site)
        self._key, self._is_part = part or flow.key_for(site), part is not None
        self._invariant = flow.invariants[self._key]
        state.include([flow.loop_error])
        self._starts = state.values()
        earlier = {
            label: with_options(abstract, lambda v: state.named(v) if type(v) is ObjectLabel else v)
            for label, abstract in self._invariant.values.items()
        }
        pairs = zip(state.slots, self._starts, strict=True)
        self._carried = [widened(value, earlier.get(slot.label)) for slot, value in pairs]

    def run(self, trip: Trip, tidy: Tidier) -> None:
        """Emit it. `trip` takes the counter, and gives the condition for the next trip, if any."""
        if self._condition is None and (steady := self._plan[Decision.SPLIT].get(self._key)):
            self._run_in_two(trip, tidy, steady)
        else:
            self._run(trip, tidy)

    def _run_in_two(self, trip: Trip, tidy: Tidier, steady: dict[Label, type]) -> None:
        """Emit one loop until its numbers have these types, and then another that needs no tags."""
        state, length = self._state, self._length
        chosen = [(slot, steady[slot.label]) for slot in state.slots if slot.label in steady]

        def is_steady() -> Term:
            return reduce(
                operator.and_, (_is_of(p.get(), kind) for p, kind in chosen), constant(True, BOOL)
            )

        def goes_on(count: Any) -> Term:
            return (term_of(count) < term_of(length)) & ~is_steady()

        def early_trip(counter: Any) -> Term:
            trip(counter)
            return goes_on(counter + 1)

        def part(count: Any, condition: Term | None, name: str) -> StagedLoop:
            return StagedLoop(self._flow, self._site, state, count, condition, (self._key, name))

        def rest() -> None:
            for slot, kind in chosen:
                if tags.tag_of(number := slot.get()):
                    slot.set(tags.variant(number, kind))
            part(length - done, None, "rest")._run(lambda counter: trip(done + counter), tidy)

        count = Term(part(length, goes_on(0), "start")._run(early_trip, tidy).results[0])
        done = size_up_to(count, larger(length, 0))
        has_more = count < term_of(length)
        self._flow.stage_branch(has_more, (rest, lambda: None), state, tidy)

    def _run(self, trip: Trip, tidy: Tidier) -> Operation:
        trace, length = self._trace, self._length
        if self._condition is None and self._flow.loop_error.label in self._invariant.values:
            self._condition = term_of_truth(
                is_at_most(1, length) or TracedBool(term_of(length) > 0)
            )
        steering = [] if length is None else [term_of(0).value]
        steering += [] if self._condition is None else [self._condition.value]
        inputs = _flattened(self._carried, self._starts)
        limit = [] if length is None else [term_of(length).value]
        scope = Scope(trace.scope)
        arguments = [scope.block.insert_arg(v.type, n) for n, v in enumerate(steering + inputs)]
        self._flow.slicer.loops[scope.block] = analysis.LoopInputs(
            self._site, limit + steering[len(limit) :] + inputs
        )
        with trace.within(scope):
            counter = None if length is None else _counter(arguments[0], length)
            carried = iter(arguments[len(steering) :])
            entries = [rebuilt(abstract, carried) for abstract in self._carried]
            self._assume_guesses(self._carried, entries)
            self._state.assign(entries)
            again, error = self._trace_trip(trip, counter, tidy)
            tidy()
            ends = self._state.values()
            if error is not None:
                ends = entries
                raise_unless(again := constant(False, BOOL), error)
            joins = [join(f, Fixed(end)) for f, end in zip(self._carried, ends, strict=True)]
            self._check_guesses(joins, entries, ends)
            integers = self._integers(joins) if self._surely_runs else ()
            last = {n: counters.range_held(ends[n]) for n, _ in integers}
            onward = [] if self._condition is None else [again.value]
            if onward and counter is not None:
                onward.insert(0, term_of(counter + 1).value)
            trace.builder.insert(scf.YieldOp(*onward, *_flattened(joins, ends)))
        if joins != self._carried:
            self._widen(joins, ends)
            inputs = _flattened(joins, self._starts)
        elif not self._plan.has_widened:
            if again is not None and again.constant and not analysis.may_raise(scope.block):
                trace.refuse("this loop never ends", "Give it a condition or a `break`.", Endless)
            self._consider_peeling(scope.block, entries, ends)
            self._consider_unrolling(scope.block, [*limit, *steering, *inputs])
        op = self._insert(scope.block, limit, steering, inputs)
        results = iter(op.results[len(op.results) - len(inputs) :])
        values = [rebuilt(abstract, results) for abstract in joins]
        self._assume_guesses(joins, values)
        for number, limits in last.items():
            counters.assume_within(values[number], *limits)
        self._consider_splitting(scope.block, values)
        self._state.assign(list(map(self._narrowed, values, joins, self._starts, ends)))
        self._pass_error_on()
        return op

    def _trace_trip(
        self, trip: Trip, counter: Any, tidy: Tidier
    ) -> tuple[Any, BaseException | None]:
        """The condition for the next trip, if any; or else the error that each trip ends in."""
        flow, slot = self._flow, self._flow.loop_error

        def run() -> TracedBool | None:
            again = trip(counter)
            if again is None and self._condition is not None:
                again = term_of(counter + 1) < term_of(self._length)
            return None if again is None else TracedBool(again)

        slot.set(UNBOUND)
        value, error, failure = flow.run_region(run, self._state, tidy)
        if failure is None:
            return None if value is None else value.term, error
        flow.branch_on_failure(failure, lambda *error: slot.set(error), nothing, [], tidy, [slot])
        if self._condition is None:  # the next attempt has one
            return None, None
        return constant(False, BOOL) if failure.ok is None else value.term & failure.ok, None

    def _pass_error_on(self) -> None:
        slot = self._flow.loop_error
        if (error := slot.get()) is UNBOUND:
            return
        slot.set(UNBOUND)
        ok = constant(False, BOOL)
        if type(error) is TracedUnion:
            ok, error = error.answer(lambda option: option is UNBOUND).term, error.without(UNBOUND)
        self._flow.propagate(Failure(ok, {None: error}))

    def _integers(self, listed: list[AbstractValue]) -> Iterator[tuple[int, Label]]:
        for number, (slot, abstract) in enumerate(zip(self._state.slots, listed, strict=True)):
            if isinstance(abstract, Number) and abstract.dtype == INT64:
                yield number, slot.label

    def _assume_guesses(self, listed: list[AbstractValue], values: list[Any]) -> None:
        for number, label in self._integers(listed):
            guess = self._invariant.ranges.get(label)
            counters.assume_guess(values[number], self._starts[number], guess, self._length)

    def _check_guesses(
        self, joins: list[AbstractValue], entries: list[Any], ends: list[Any]
    ) -> None:
        guesses = self._invariant.ranges
        for n, label in self._integers(joins):
            if label not in guesses:
                guesses[label] = counters.first_guess(entries[n], ends[n])
            guess = counters.next_guess(guesses[label], self._starts[n], entries[n], ends[n])
            if guess != guesses[label]:
                guesses[label], self._plan.has_widened = guess, True

    def _insert(
        self, body: Block, limit: list[SSAValue], steering: list[SSAValue], inputs: list[SSAValue]
    ) -> Operation:
        if self._condition is None:
            operands = [*steering, *limit, term_of(1).value, *inputs]
            types = [value.type for value in inputs]
            op = scf.ForOp.create(operands=operands, result_types=types, regions=[Region(body)])
            return self._flow.insert(op)
        types = [value.type for value in steering + inputs]
        test = Block(arg_types=types)
        test.add_op(scf.ConditionOp(test.args[len(limit)], *test.args))
        loop = scf.WhileOp(steering + inputs, types, Region(test), Region(body))
        return self._flow.insert(loop)

    @property
    def _surely_runs(self) -> bool:
        return bool(self._condition is None or self._condition.constant) and (
            self._length is None or is_at_most(1, self._length)
        )

    def _narrowed(self, value: Any, abstract: AbstractValue, start: Any, end: Any) -> Any:
        """The value after the loop. If that surely runs, it has the kind that a trip gives it."""
        if isinstance(abstract, Number) and abstract.types:
            number = self._retagged(value, start, end)
            number.classes = abstract.classes
            return number
        if not isinstance(abstract, Choice) or type(end) is TracedUnion or not self._surely_runs:
            return value
        return value.options[option_for(abstract.options, Fixed(end))]

    def _retagged(self, number: Any, start: Any, end: Any) -> Any:
        """With a tag that the loop need not carry, if all trips give the number one type."""
        tag, types = number.tag, tags.types_of(end)
        if self._surely_runs:
            return tags.tagged(number, dataclasses.replace(tag, types=types))
        if len(types) > 1:
            return number
        runs = term_of(self._length) > 0 if self._condition is None else self._condition
        code = select(runs, tags.code_of(end), tags.code_of(start).scalar())
        return tags.tagged(number, dataclasses.replace(tag, code=code))

    def _widen(self, joins: list[AbstractValue], ends: list[Any]) -> None:
        """Change the plan, since the invariant has not held."""
        plan, site = self._plan, self._site
        changes = zip(self._state.slots, self._carried, joins, self._starts, ends, strict=True)
        changed = [(p.label, new, a, b) for p, old, new, a, b in changes if old != new]
        is_new_kind = any(
            start is not UNBOUND and changes_kind(Fixed(start), Fixed(end))
            for *_, start, end in changed
        )
        if is_new_kind and self._may_peel:
            if not plan.has_widened:  # or else what this attempt has seen may not last
                plan.set(Decision.PEEL, site, self._peels + 1)
            return
        self._invariant.widenings += 1
        if self._invariant.widenings > MAX_WIDENINGS:
            refuse(
                f"{described(changed[0][0])} takes another type in each iteration of this loop",
                "Give it one type, such as an array of a fixed number of axes.",
            )
        self._invariant.values.update(
            {label: with_options(new, partial(self._lasting, label)) for label, new, *_ in changed}
        )
        plan.has_widened = True

    def _lasting(self, label: Label, value: Any) -> Any:
        """What stands in the invariant for a value that counts for its identity."""
        if not self._flow.stack.is_made_anew(value):
            return value
        if (name := self._state.name_of(value)) is None or self._state.named(name) is not value:
            refuse(
                f"this loop gives {described(label)} another {value.__class__.__name__}, and "
                "cannot keep track of which",
                "Keep numbers or arrays in the variable, such as a position.",
            )
        return name

    def _consider_peeling(self, body: Block, entries: list[Any], ends: list[Any]) -> None:
        """Peel a trip, if that spares the others a test of a type that only the first can have."""
        codes = [
            entry.tag.code.value
            for entry, end in zip(entries, ends, strict=True)
            if tags.tag_of(entry) and entry is not end and not tags.tag_of(end)
        ]
        if (
            codes
            and self._may_peel
            and analysis.TagLiveness(self._trace.notes.tags).is_live(codes, body.last_op)
        ):
            self._plan.set(Decision.PEEL, self._site, self._peels + 1)

    def _consider_splitting(self, body: Block, values: list[Any]) -> None:
        """Note a tight loop's tags. One costs as much as the rest, and prevents vectorising."""
        is_long = isinstance(self._length, Size) or (self._length or 0) >= MIN_SPLIT_TRIPS
        if (
            self._is_part
            or self._condition is not None
            or self._trace.open_gradients
            or not is_long
        ):
            return
        for slot, value, abstract in zip(self._state.slots, values, self._carried, strict=True):
            later = [t for t in getattr(abstract, "types", ()) if issubclass(t, np.generic)]
            if len(later) == 1 and tags.tag_of(value) and _is_tight(body):
                self._flow.unsettled.append((value.tag.code.value, self._key, slot.label, later[0]))

    def _consider_unrolling(self, body: Block, inputs: Sequence[SSAValue]) -> None:
        """Suggest unrolling if Python does better: with constants, or ints that outgrow 64 bits."""
        if isinstance(self._length, Size) or (self._length or 0) > LARGE_BUDGET:
            return
        overflows = (
            op.condition for op in analysis.checks_in(body.ops) if analysis.is_for_overflow(op)
        )
        if analysis.needs_no_data(body, inputs):
            self._flow.suspect(self._site, SMALL_BUDGET)
        elif any(self._site in self._flow.slicer.loops_behind([ok]) for ok in overflows):
            self._flow.suspect(self._site, LARGE_BUDGET)


def _is_tight(body: Block) -> bool:
    """Whether it is a few operations on scalars, with no inner loop to split instead."""
    ops = list(itertools.islice(body.walk(), MAX_SPLIT_OPERATIONS + 1))
    return len(ops) <= MAX_SPLIT_OPERATIONS and not any(
        isinstance(op, scf.ForOp) or any(isinstance(kind, TensorType) for kind in op.result_types)
        for op in ops
    )


def _is_of(value: Any, kind: type) -> Term:
    if (tag := tags.tag_of(value)) is not None:
        return tag.holds(kind).scalar()
    return constant(value.__class__ is kind, BOOL)


def _flattened(listed: Sequence[AbstractValue], values: Sequence[Any]) -> list[SSAValue]:
    return list(itertools.chain(*map(flattened, listed, values)))


def _counter(value: SSAValue, length: Dim) -> Dim:
    value.name_hint = "trip"
    last = length - 1 if is_bounded(length - 1) else MAX_INT - 1
    return size_up_to(Term(value), last)
