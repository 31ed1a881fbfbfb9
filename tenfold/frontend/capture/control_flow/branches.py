"""Branches on run-time conditions: `if`, conditional expressions, `and`, `or` and `not`.

Both arms are traced, each from the same Python state. Every slot that either has changed becomes
a result of the `scf.if`, with the join of its two abstract values:

    if x[0] > 0:                %y = scf.if %c {
        y = y * 2                 scf.yield %doubled
                                } else {
                                  scf.yield %old
                                }
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects import scf
from xdsl.ir import SSAValue

from tenfold.dialect.control_flow import incoming
from tenfold.dialect.types import BOOL
from tenfold.frontend.capture.control_flow import counters
from tenfold.frontend.capture.control_flow.abstract_values import (
    AbstractValue,
    Fixed,
    exported,
    flattened,
    join,
    rebuilt,
    undefined,
)
from tenfold.frontend.capture.control_flow.failures import Failure, Join
from tenfold.frontend.capture.control_flow.lists import StagedList
from tenfold.frontend.capture.control_flow.mutable_state import MutableState, StateSlot
from tenfold.frontend.capture.control_flow.raising import raise_unless
from tenfold.frontend.capture.control_flow.regions import (
    KEEP_ALL,
    Body,
    Ending,
    Regions,
    Tidier,
    nothing,
)
from tenfold.frontend.capture.syntax.opcodes import Use
from tenfold.frontend.capture.syntax.sites import Site
from tenfold.frontend.numpy.scalars.conversions import as_bool
from tenfold.frontend.tracer.encoded import TracedTimes
from tenfold.frontend.tracer.ir.structure import if_op
from tenfold.frontend.tracer.ir.terms import Term, constant
from tenfold.frontend.tracer.objects import TracedObject
from tenfold.frontend.tracer.plan import ContainerResized
from tenfold.frontend.tracer.trace import Scope
from tenfold.frontend.tracer.unions import TracedUnion
from tenfold.frontend.tracer.values import Traced, TracedBool, Truth
from tenfold.limits import MAX_FLOW_DEPTH


@dataclass
class _Outcome:
    """What tracing one arm has left."""

    scope: Scope
    values: list[Any]
    """Of each slot, and then what the arm gave."""
    ending: Ending


class Branches(Regions):
    """Runs a branch as Python would if its condition is known, and compiles it if not."""

    def truth(self, value: Any) -> Truth:
        """`bool(value)`, which may be a run-time value."""
        if type(value) is bool:
            return value
        if type(value) is TracedUnion:
            return value.answer(self.truth)
        if type(value) is TracedObject:
            return self.trace.host.truth(value)
        if type(value) is TracedTimes and value.dtype.kind == "m":
            return self.truth(value.raw)
        if type(value) is StagedList:
            return self.truth(value.stop > value.start)
        if isinstance(value, Traced) and not value.has_value:
            self.trace.locate()
            if (truth := as_bool(value)) is not NotImplemented:
                return truth if truth.term.constant is None else bool(truth.term.constant)
            if isinstance(size := getattr(value, "size", 1), int) and size != 1:
                raise ValueError(
                    "The truth value of an array with more than one element, or none, is "
                    "ambiguous. Use a.any() or a.all()"
                )
        return bool(self.prepare(value, Use.TRUTH))

    def negate(self, value: Any) -> Truth:
        truth = self.truth(value)
        return not truth if type(truth) is bool else TracedBool(~truth.term)

    def branch(self, site: Site, condition: Any, then: Body, otherwise: Body | None) -> None:
        self.choose(site, condition, then, otherwise or nothing)

    def choose(self, site: Site, condition: Any, then: Body, otherwise: Body) -> Any:
        return self._branch_on(
            condition, then, otherwise, [then, otherwise], self.tidier(site, then)
        )

    def both(self, site: Site, first: Any, second: Body) -> Any:
        kept = False if type(first) is TracedBool else first
        return self._branch_on(first, second, lambda: kept, [second], KEEP_ALL)

    def either(self, site: Site, first: Any, second: Body) -> Any:
        kept = True if type(first) is TracedBool else first
        return self._branch_on(first, lambda: _not_none(kept), second, [second], KEEP_ALL)

    def when(self, condition: Any, then: Body, otherwise: Body, roots: Any = None) -> Any:
        """A branch of tenfold's own, which may change the state that `roots` lead to."""
        return self._branch_on(condition, then, otherwise, [roots], KEEP_ALL)

    def _branch_on(
        self, condition: Any, then: Body, otherwise: Body, roots: list[Any], tidy: Tidier
    ) -> Any:
        truth = self.truth(condition)
        if type(truth) is bool:
            return then() if truth else otherwise()
        self.trace.locate()
        if self.trace.scope.depth >= MAX_FLOW_DEPTH:
            self._refuse_recursion()
        term = truth.term.scalar()
        self._branches.append((term.value, bool(self._loops)))
        try:
            return self.stage_branch(term, (then, otherwise), self.state_of(roots), tidy)
        finally:
            self._branches.pop()

    def stage_branch(
        self,
        condition: Term,
        arms: tuple[Body, Body],
        state: MutableState,
        tidy: Tidier = KEEP_ALL,
    ) -> Any:
        """Emit the `scf.if`, and give what its arms do. `tidy` forgets the dead variables."""
        trace, before = self.trace, state.values()

        def run(arm: Body) -> _Outcome:
            with trace.within(scope := Scope(trace.scope)):
                ending = self.run_region(arm, state, tidy)
            tidy()
            if not ending.goes_on:  # then only a handler could see what it has done
                torn = state.undo_resizing()
                ending = ending._replace(failure=ending.failure and ending.failure.tearing(torn))
            outcome = _Outcome(scope, [*state.values(), ending.value], ending)
            state.assign(before)
            return outcome

        first = run(arms[0])
        if not first.ending.goes_on:  # what follows is only reached through the other arm
            self._leave_if(condition, first, state)
            return arms[1]()
        second = run(arms[1])

        olds = [*before, None]
        joins = {
            n: _joined(old, first.values[n], second.values[n], not second.ending.goes_on)
            for n, old in enumerate(olds)
            if not first.values[n] is second.values[n] is old
        }
        failures = [o.ending.failure for o in (first, second) if o.ending.failure]
        failed = Join([failure.heap for failure in failures], state.reaches)
        with trace.within(second.scope):
            if second.ending.error is not None:
                raise_unless(constant(False, BOOL), second.ending.error)
        for outcome in (first, second):
            failure, goes_on = outcome.ending.failure, outcome.ending.goes_on
            with trace.within(outcome.scope):
                yielded = [
                    flattened(kind, outcome.values[n]) if goes_on else undefined(kind)
                    for n, kind in joins.items()
                ]
                if failures:
                    ok = failure.flag if failure else constant(True, BOOL).value
                    yielded += [[ok], failed.flattened(failure.heap if failure else {})]
                trace.builder.insert(scf.YieldOp(*itertools.chain(*yielded)))

        results = self._results_of(condition, first.scope, second.scope)
        for number, abstract in joins.items():
            olds[number] = rebuilt(abstract, results)
        *values, value = olds
        state.assign(values)
        if failures:
            torn = [value for failure in failures for value in failure.torn]
            self.propagate(Failure(Term(next(results)), failed.rebuilt(results)).tearing(torn))
        return value

    def _results_of(self, condition: Term, then: Scope, otherwise: Scope) -> Iterator[SSAValue]:
        op = if_op(condition, then, otherwise)
        for result in op.results:
            counters.assume_either(result, incoming(result))
        return iter(self.insert(op).results)

    def _leave_if(self, condition: Term, arm: _Outcome, state: MutableState) -> None:
        """Emit an arm that ends in an error."""
        trace, (_, error, failure) = self.trace, arm.ending
        is_empty = arm.scope.block.first_op is None
        if error is not None and is_empty:
            raise_unless(~condition, error)
        elif error is not None:
            with trace.within(arm.scope):
                raise_unless(constant(False, BOOL), error)
                trace.builder.insert(scf.YieldOp())
            self.insert(if_op(condition, arm.scope))
        elif failure is not None:
            failed = Join([failure.heap], lambda value: is_empty or state.reaches(value))
            results: Iterator[SSAValue] = iter(())
            if not is_empty:
                other = Scope(trace.scope)
                for scope, heap in ((arm.scope, failure.heap), (other, {})):
                    with trace.within(scope):
                        trace.builder.insert(scf.YieldOp(*failed.flattened(heap)))
                results = self._results_of(condition, arm.scope, other)
            self.propagate(Failure(~condition, failed.rebuilt(results), failure.torn))

    def branch_on_failure(
        self,
        failure: Failure,
        failed: Body,
        proceed: Body,
        roots: list[Any],
        tidy: Tidier,
        slots: Sequence[StateSlot],
    ) -> None:
        """Trace `failed` with the error and its state, and `proceed` for when there is none.

        They may change these `slots`, and what the `roots` lead to.
        """
        changes = failure.changes

        def restore() -> None:
            for slot, value in changes.items():
                slot.set(value)
            self.trace.host.assume_checkpoint()

        def arm() -> None:
            restore()
            self.trace.exits.torn += failure.torn
            if failure.torn:
                seen = self.stack.reach([roots, failure.error])
                self._refuse_torn(list(filter(seen.reaches, failure.torn)))
            modes: Any = np.geterr()
            try:
                failed(*failure.error)
            except BaseException:  # as after `finally: np.seterr(**old)`
                if np.geterr() != modes:
                    np.seterr(**modes)
                raise
            self._refuse_torn(failure.torn)

        if failure.ok is None:
            self._refuse_torn(failure.torn)
            restore()
            failed(*failure.error)
            return
        self.trace.locate()
        state = self.state_of([roots, *failure.held, *changes.values()])
        state.include([*changes, *slots])
        self.stage_branch(~failure.ok, (arm, proceed), state, tidy)

    def _refuse_torn(self, torn: list[Any]) -> None:
        for value in torn:
            self.trace.refuse(
                f"a {value.__class__.__name__} changes after a step that may fail, in a way that "
                "only Python can follow, and is still in use after the error is caught",
                "Make an array beforehand and store into it, or make the change after the `try`.",
                ContainerResized,
                value,
            )


def _joined(old: Any, first: Any, second: Any, second_raises: bool) -> AbstractValue:
    """The abstract value of a slot after a branch, given its values before and in each arm."""
    if not second_raises:
        return join(Fixed(first), Fixed(second))
    return Fixed(old) if first is old else exported(Fixed(first))


def _not_none(value: Any) -> Any:
    """What `value or ...` gives, where it is true."""
    return value.without(None) if type(value) is TracedUnion and value.may_be_none else value
