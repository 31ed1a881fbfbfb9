"""Traces both arms of a branch, and merges what they have done to Python's state."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from xdsl.dialects import scf
from xdsl.ir import Region

from tenfold.dialect.control_flow import incoming
from tenfold.dialect.types import BOOL
from tenfold.frontend.capture.control_flow import abstract_values, counters
from tenfold.frontend.capture.control_flow.mutable_state import MutableState
from tenfold.frontend.capture.control_flow.raising import raise_unless
from tenfold.frontend.tracer.scope import Scope
from tenfold.frontend.tracer.terms import Term, constant

if TYPE_CHECKING:
    from tenfold.frontend.capture.control_flow.staging import Flow

Arm = Callable[[], Any]


@dataclass
class _Outcome:
    scope: Scope
    values: list[Any]
    """Of each slot, and then what the arm gave."""
    error: Exception | None


def branch(flow: Flow, condition: Term, arms: Sequence[Arm], state: MutableState, tidy: Arm) -> Any:
    """`tidy` forgets the variables that are dead afterwards."""
    before = state.values()

    def run(arm: Arm) -> _Outcome:
        scope = Scope(flow.trace.scope)
        with flow.trace.within(scope):
            value, error = flow.attempt(arm)
        tidy()
        outcome = _Outcome(scope, [*state.values(), value], error)
        state.assign(before)
        return outcome

    first = run(arms[0])
    if first.error is not None:  # what follows is only reached the other way
        _raise_if(flow, condition, first)
        return arms[1]()
    second = run(arms[1])
    olds = [*before, None]
    changed = [n for n, old in enumerate(olds) if not first.values[n] is second.values[n] is old]
    merged = {n: _abstract(first.values[n], second, n, olds[n]) for n in changed}
    with flow.trace.within(second.scope):
        if second.error is not None:
            raise_unless(constant(False, BOOL), second.error)
    for outcome in (first, second):
        with flow.trace.within(outcome.scope):
            handed = [
                abstract_values.placeholders(abstract)
                if outcome.error is not None
                else abstract_values.flattened(abstract, outcome.values[n])
                for n, abstract in merged.items()
            ]
            end = flow.trace.cursor.insert(scf.YieldOp(*itertools.chain(*handed)))
    regions = [Region(outcome.scope.block) for outcome in (first, second)]
    op = scf.IfOp.create(
        operands=[condition.value], result_types=end.operand_types, regions=regions
    )
    for result in op.results:
        counters.assume_either(result, incoming(result))
    results = iter(flow.insert(op).results)
    for number, abstract in merged.items():
        olds[number] = abstract_values.rebuilt(abstract, results)
    *values, value = olds
    state.assign(values)
    return value


def _abstract(mine: Any, second: _Outcome, number: int, old: Any) -> abstract_values.AbstractValue:
    if second.error is None:
        return abstract_values.join(
            abstract_values.Fixed(mine), abstract_values.Fixed(second.values[number])
        )
    return (
        abstract_values.Fixed(old)
        if mine is old
        else abstract_values.exported(abstract_values.Fixed(mine))
    )


def _raise_if(flow: Flow, condition: Term, outcome: _Outcome) -> None:
    assert outcome.error is not None
    if outcome.scope.block.first_op is None:
        raise_unless(~condition, outcome.error)
        return
    with flow.trace.within(outcome.scope):
        raise_unless(constant(False, BOOL), outcome.error)
        flow.trace.cursor.insert(scf.YieldOp())
    regions = [Region(outcome.scope.block), Region()]
    flow.insert(scf.IfOp.create(operands=[condition.value], regions=regions))
