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
from dataclasses import dataclass
from typing import Any

from xdsl.dialects import scf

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
from tenfold.frontend.capture.control_flow.lists import StagedList
from tenfold.frontend.capture.control_flow.mutable_state import MutableState
from tenfold.frontend.capture.control_flow.raising import raise_unless
from tenfold.frontend.capture.control_flow.regions import Body, Regions, nothing
from tenfold.frontend.capture.syntax.opcodes import Use
from tenfold.frontend.capture.syntax.sites import Site
from tenfold.frontend.numpy.scalars.conversions import as_bool
from tenfold.frontend.tracer.encoded import TracedTimes
from tenfold.frontend.tracer.ir.structure import if_op
from tenfold.frontend.tracer.ir.terms import Term, constant
from tenfold.frontend.tracer.objects import TracedObject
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
    error: Exception | None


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
        return self._branch_on(first, second, lambda: kept, [second], nothing)

    def either(self, site: Site, first: Any, second: Body) -> Any:
        kept = True if type(first) is TracedBool else first
        return self._branch_on(first, lambda: _not_none(kept), second, [second], nothing)

    def when(self, condition: Any, then: Body, otherwise: Body, roots: Any = None) -> Any:
        """A branch of tenfold's own, which may change the state that `roots` lead to."""
        return self._branch_on(condition, then, otherwise, [roots], nothing)

    def _branch_on(
        self, condition: Any, then: Body, otherwise: Body, roots: list[Any], tidy: Body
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
        self, condition: Term, arms: tuple[Body, Body], state: MutableState, tidy: Body = nothing
    ) -> Any:
        """Emit the `scf.if`, and give what its arms do. `tidy` forgets the dead variables."""
        trace, before = self.trace, state.values()

        def run(arm: Body) -> _Outcome:
            with trace.within(scope := Scope(trace.scope)):
                value, error = self.run_body(arm)
            tidy()
            outcome = _Outcome(scope, [*state.values(), value], error)
            state.assign(before)
            return outcome

        first = run(arms[0])
        if first.error is not None:  # what follows is only reached through the other arm
            self._raise_if(condition, first.scope, first.error)
            return arms[1]()
        second = run(arms[1])

        olds = [*before, None]
        joins = {
            n: _joined(old, first.values[n], second.values[n], second.error is not None)
            for n, old in enumerate(olds)
            if not first.values[n] is second.values[n] is old
        }
        with trace.within(second.scope):
            if second.error is not None:
                raise_unless(constant(False, BOOL), second.error)
        for outcome in (first, second):
            with trace.within(outcome.scope):
                yielded = [
                    flattened(kind, outcome.values[n]) if outcome.error is None else undefined(kind)
                    for n, kind in joins.items()
                ]
                trace.builder.insert(scf.YieldOp(*itertools.chain(*yielded)))

        op = if_op(condition, first.scope, second.scope)
        for result in op.results:
            counters.assume_either(result, incoming(result))
        results = iter(self.insert(op).results)
        for number, abstract in joins.items():
            olds[number] = rebuilt(abstract, results)
        *values, value = olds
        state.assign(values)
        return value

    def _raise_if(self, condition: Term, arm: Scope, error: Exception) -> None:
        if arm.block.first_op is None:
            raise_unless(~condition, error)
            return
        with self.trace.within(arm):
            raise_unless(constant(False, BOOL), error)
            self.trace.builder.insert(scf.YieldOp())
        self.insert(if_op(condition, arm))


def _joined(old: Any, first: Any, second: Any, second_raises: bool) -> AbstractValue:
    """The abstract value of a slot after a branch, given its values before and in each arm."""
    if not second_raises:
        return join(Fixed(first), Fixed(second))
    return Fixed(old) if first is old else exported(Fixed(first))


def _not_none(value: Any) -> Any:
    """What `value or ...` gives, where it is true."""
    return value.without(None) if type(value) is TracedUnion and value.may_be_none else value
