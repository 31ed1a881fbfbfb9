"""The re-tracing fixpoint: a call is traced again and again, until an attempt changes nothing.

A loop's body is traced once, so the tracer must know beforehand which variables the loop carries,
and as what. It must also guess whether a loop may be compiled at all, whether a list may stay in
Python, and more. It guesses the cheapest answer, and learns from what goes wrong. The function's
effects on Python are confined to objects that it makes itself, so running it again is harmless.

    total = 0                 attempt 1: `total` is fixed at 0, but a trip leaves a float64. Widen.
    for v in x:               attempt 2: it is carried, as an int or a float64. A trip leaves a
        total = total + v                float64, which fits. Nothing has changed, so this stands.

Two things last from one attempt to the next.

* Each loop's `Invariant`: an abstract value for each slot, and a range for each int. These only
  *widen*, as in abstract interpretation (`control_flow/staged_loop.py`).
* The `Plan`: a set of *decisions* (`tracer/plan.py`), each for one site or one arrival at it.
  A decision is open, then taken, then perhaps withdrawn for good. A decision changes what the
  function does, so the invariants then start afresh.

Some decisions are taken on the spot, where the need shows: to peel, to roll, to recheck a length,
to step in a branch, to copy items. The others are taken here, when an attempt ends.

* After a refusal, the first of these that changes the plan: stage the list that was resized; keep
  subclasses apart; speculate that a value is not None; mix memory orders again; give up optional
  unrolling; unroll the loops in the backward slice of the value that Python needed, or else the
  loop around the refusal, or else all; speculate on tags; merge objects again; unstage all lists.
  If none does, the refusal goes to the user.
* After a run, the shortcuts are checked: a copy that the program can tell from a view, an order or
  an identity that shows in the result, a loop that would be better unrolled, or split.

Why it ends. An attempt is repeated only if it has widened an invariant or changed a decision.
Between two decisions, a loop widens its values at most `MAX_WIDENINGS` times, and a range at most
twice, and a staged list's items climb a finite lattice. Each decision moves one way, and peels
stop at `MAX_PEELS`. There are finitely many sites, and arrivals are bounded by `MAX_STEPS`. Two
decisions can become open again. Speculation on None does so once for each distinct refusal.
Unrolling does so when `RECHECK_LENGTH` is taken, which is once for each site.

Around all this is one more retry. Numbers that keep changing are run-time values, and if the
function fails only for that reason, they become constants for good (`specialization.py`).
"""

import logging
import math
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from xdsl.dialects.builtin import MemRefType, i64
from xdsl.ir import OpResult, SSAValue

from tenfold.dialect.control_flow import origins_of
from tenfold.dialect.tensor.host_call import HostCallOp
from tenfold.dialect.tensor.references import root_of
from tenfold.dialect.tensor.values import constant_value
from tenfold.errors import TenfoldError, TraceError
from tenfold.frontend.capture.attempt import Attempt, Findings
from tenfold.frontend.capture.control_flow.analysis import TagLiveness, noticed
from tenfold.frontend.capture.control_flow.raising import is_deliberate
from tenfold.frontend.capture.control_flow.regions import LARGE_BUDGET
from tenfold.frontend.capture.control_flow.staging import Flow
from tenfold.frontend.capture.results import Results, TracedCall
from tenfold.frontend.capture.specialization import SpecializationPolicy
from tenfold.frontend.capture.watchdog import raise_if_from_signal
from tenfold.frontend.interface import PythonCall
from tenfold.frontend.tracer.plan import (
    ContainerResized,
    Decision,
    Endless,
    Futile,
    NeedsArrayClass,
    NeedsConcreteValue,
    NeedsUnrolling,
    Refusal,
    TooDeep,
    TooLarge,
    Trait,
    Unbounded,
    When,
)
from tenfold.frontend.tracer.trace import Trace
from tenfold.limits import MAX_OPERATIONS, MAX_STEPS
from tenfold.lowering.analysis.aliasing import roots_written_by

# What Python raises when it meets a traced value where it wanted an int or a string.
_SUSPICIOUS = (TypeError, AttributeError, LookupError)

MAX_TRIPS_WITH_PYTHON_LIST = 16
MAX_TRIPS_WITH_PYTHON_DICT = 256

_LOG = logging.getLogger("tenfold.attempts")

_TOO_LARGE_TO_UNROLL = (
    f" Unrolling the loop instead would take more than {MAX_OPERATIONS:,} operations, or "
    f"{MAX_STEPS:,} steps."
)


def trace_call(
    call: PythonCall, policy: SpecializationPolicy
) -> tuple[TracedCall, SpecializationPolicy]:
    """Trace a call, and give the policy for later ones."""
    try:
        traced = _Fixpoint().run(call, policy)
        raise_if_from_signal(traced.error)
        if traced.error is None or not policy.has_dynamic_scalars:
            return traced, policy
    except (TraceError, RecursionError):
        if not policy.has_dynamic_scalars:
            raise
    specialized = policy.specialized()
    traced = _Fixpoint().run(call, specialized)
    return traced, specialized if traced.error is None else policy


class _Fixpoint:
    """The attempts at one call."""

    def __init__(self) -> None:
        self._findings = Findings()
        self._plan = self._findings.plan
        self._trials: dict[str, list[Hashable]] = {}
        """For the text of each refusal, the uses of None on which it has led to speculate."""
        self._hidden: TenfoldError | None = None
        """The refusal for which all lists were unstaged, although it did not name one."""

    def run(self, call: PythonCall, policy: SpecializationPolicy) -> TracedCall:
        plan = self._plan
        if call.feedback is not None:  # a restart need not find these out again
            plan[Decision.CALL_ON_HOST].update(call.feedback.on_host)
        while True:
            if plan.has_decided:
                self._findings.invariants.clear()
                taken = [decision.name for decision in Decision if any(plan[decision].values())]
                _LOG.debug("another attempt, with the decisions %s", taken)
            elif plan.has_widened:
                _LOG.debug("another attempt, with a wider invariant")
            plan.has_widened = plan.has_decided = False
            attempt = Attempt(call, policy, self._findings)
            with attempt.trace.active(), _refusing_deep_recursion(attempt.trace):
                try:
                    attempt.run()
                    if self._accepts_run(attempt.flow, attempt.error):
                        results = attempt.split_results()
                        if self._accepts_results(attempt.flow, results):
                            if call.feedback is not None:
                                call.feedback.on_host.update(plan[Decision.CALL_ON_HOST])
                            return attempt.finish(results)
                except TraceError as refusal:
                    if not self._can_avoid(attempt.trace.refusal or refusal, attempt.flow):
                        raise self._for_user(refusal) from None

    # After a refusal

    def _can_avoid(self, refusal: TenfoldError, flow: Flow) -> bool:
        """Change the plan so that the refusal may not come again. False if nothing is left."""
        if isinstance(refusal, Futile):
            return self._fall_back(refusal, When.FIRST) or self._fall_back(refusal, When.LAST)
        if self._plan.has_changed or isinstance(refusal, Endless):
            return self._plan.has_changed
        return any(self._remedies(refusal, flow))

    def _remedies(self, refusal: TenfoldError, flow: Flow) -> Iterator[bool]:
        """Try each in turn, and yield whether it has changed the plan."""
        plan, notes = self._plan, flow.trace.notes
        yield plan.take(Decision.FORMAT_NOW, notes.unused_formats)
        if isinstance(refusal, ContainerResized):
            trips = _trips_around_refusal(flow)
            yield self._stage_list(refusal.container, trips, flow)
            yield trips > MAX_TRIPS_WITH_PYTHON_DICT and self._fall_back(refusal, When.LAST)
        if isinstance(refusal, NeedsArrayClass):
            yield plan.take(Decision.KEEP_APART, [Trait.SUBCLASS])
        yield self._speculate_on_none(notes.optionals, str(refusal))
        yield plan.withdraw(Decision.KEEP_APART, [Trait.MEMORY_ORDER])  # it compiled without that
        yield plan.withdraw(Decision.TRY_UNROLLING)

        yield self._fall_back(refusal, When.FIRST)
        if isinstance(refusal, TooLarge | Unbounded) and (reason := plan.reason_to_unroll):
            yield any(self._fall_back(reason, when) for when in When)

        needed = refusal.values if isinstance(refusal, NeedsConcreteValue) else ()
        yield plan.take(Decision.UNROLL, flow.slicer.loops_behind(needed or notes.shown), refusal)
        yield self._fall_back(refusal, When.SECOND)
        yield plan.take(Decision.FORMAT_NOW, notes.formats)
        yield plan.take(Decision.UNROLL, filter(None, [flow.refused_in]), refusal)
        if isinstance(refusal, NeedsUnrolling):
            sites = (loop.site for loop in flow.slicer.loops.values())
            yield plan.take(Decision.UNROLL, sites, refusal)

        yield plan.take(Decision.SPECULATE, notes.splits)
        classes = (key for key in plan[Decision.KEEP_APART] if not isinstance(key, Trait))
        yield plan.withdraw(Decision.KEEP_APART, classes)
        yield self._fall_back(refusal, When.LAST)
        if plan.withdraw(Decision.STAGE_LIST):
            self._hidden = refusal
            yield True

    def _fall_back(self, error: BaseException, when: When) -> bool:
        """Leave a step to Python, and compile the loops that were unrolled for its error."""
        plan, unrolled = self._plan, self._plan[Decision.UNROLL]
        steps = (step for step in plan.fallbacks[error] if step.when is when)
        if not any(plan.take(step.decision, [step.key]) for step in steps):
            return False
        for site in [site for site, reason in unrolled.items() if str(reason) == str(error)]:
            del unrolled[site]
        return True

    def _stage_list(self, resized: object, trips: float, flow: Flow) -> bool:
        """Let the program fill the list that was resized, unless its loop is short."""
        if type(resized) is not list:
            return False
        is_grid = any(isinstance(item, list) for item in resized[-1:])
        is_long = trips > MAX_TRIPS_WITH_PYTHON_LIST
        return (is_grid or is_long) and flow.stage(resized, with_arrays=True)

    def _speculate_on_none(self, uses: Iterable[Hashable], refusal: str) -> bool:
        """Assume that these values are not None. That is undone if the same refusal comes again."""
        speculated = self._plan[Decision.SPECULATE]
        if refusal not in self._trials:
            self._trials[refusal] = [key for key in uses if key not in speculated]
            return self._plan.take(Decision.SPECULATE, self._trials[refusal])
        while self._trials[refusal]:
            del speculated[self._trials[refusal].pop()]
        return False

    def _for_user(self, refusal: TraceError) -> BaseException:
        """The error to show. If unrolling has failed too, that is the reason why it was tried."""
        error, reason, note = self._hidden or refusal, self._plan.reason_to_unroll, ""
        if reason and isinstance(error, TooLarge | Unbounded):
            note = _TOO_LARGE_TO_UNROLL if isinstance(error, TooLarge) else ""
            error = reason
        first, newline, quoted = str(error).partition("\n")
        kind = TraceError if isinstance(error, Refusal) else type(error)  # which holds no IR
        return kind(first + note + newline + quoted).with_traceback(error.__traceback__)

    # After a run

    def _accepts_run(self, flow: Flow, error: Exception | None) -> bool:
        """Whether the loops and the lists can stay as they are. `error` is the function's own."""
        plan, trace = self._plan, flow.trace
        if plan.has_changed:
            return False
        if error is not None:
            plan.take(Decision.FORMAT_NOW, trace.notes.unused_formats)
        if error is None:  # such text may be a key, which no lookup would find
            plan.take(Decision.UNROLL, flow.slicer.loops_behind(trace.notes.shown))
        elif isinstance(error, _SUSPICIOUS) and not is_deliberate(error):
            for loop in flow.slicer.loops.values():
                flow.suspect(loop.site, LARGE_BUDGET)
            self._fall_back(error, When.LAST)
        if items := [copy for copy in flow.copies if copy.memory is None]:
            plan.withdraw(Decision.STAGE_LIST, noticed(items, trace))
        for site, budget in flow.suspects.items():
            flow.try_unrolling(site, budget)
        return not plan.has_changed

    def _accepts_results(self, flow: Flow, results: Results) -> bool:
        """Whether the caller cannot tell which shortcuts the attempt has taken."""
        plan, trace, notes = self._plan, flow.trace, flow.trace.notes
        if notes.mixes_orders and (
            notes.shows_order or any(map(_has_an_order, results.references))
        ):
            plan.take(Decision.KEEP_APART, [Trait.MEMORY_ORDER])
        if views := [copy for copy in flow.copies if copy.memory is not None]:
            plan.take(Decision.BRANCH_ON_VIEW, noticed(views, trace, results.references))
        plan.take(Decision.BRANCH_ON_VIEW, _written_among(notes.held, trace))
        plan.take(Decision.FORMAT_NOW, notes.unused_formats)
        returned = map(type, filter(results.holds, notes.rebuilt.values()))
        borrowed = notes.borrowed.intersection(returned)
        plan.take(Decision.KEEP_APART, (kind.__qualname__ for kind in borrowed))
        liveness = TagLiveness(notes.tags)
        for tag, key, label, kind in () if plan.has_changed else flow.unsettled:
            if liveness.is_live_slot(tag):
                plan.set(Decision.SPLIT, key, {**plan[Decision.SPLIT].get(key, {}), label: kind})
        return not plan.has_changed


def _trips_around_refusal(flow: Flow) -> float:
    """Those of the innermost compiled loop around it. Infinity if they are not known."""
    loops = flow.slicer.loops.values()
    bound = next((loop.inputs[0] for loop in loops if loop.site is flow.refused_in), None)
    trips = constant_value(bound) if bound and bound.type == i64 else None
    return math.inf if trips is None else int(trips)


def _written_among(copies: Iterable[tuple[Hashable, Any]], trace: Trace) -> Iterator[Hashable]:
    """The keys of the copies that the program itself writes to, perhaps as a loop's variable."""
    ops = (op for op in trace.outermost.block.walk() if not op.regions) if copies else ()
    roots = (root for op in ops if not isinstance(op, HostCallOp) for root in roots_written_by(op))
    written = {origin for root in roots for origin in origins_of(root)}
    return (key for key, memory in copies if memory.root in written)


def _has_an_order(result: SSAValue) -> bool:
    """Whether it may be a new array with several axes."""
    assert isinstance(result.type, MemRefType)
    origins = origins_of(root_of(result)) if result.type.get_num_dims() > 1 else ()
    return any(isinstance(origin, OpResult) for origin in origins)


@contextmanager
def _refusing_deep_recursion(trace: Trace) -> Iterator[None]:
    try:
        yield
    except RecursionError as error:
        if isinstance(error, TraceError):
            raise
    else:
        return
    trace.refuse(  # outside the handler, so that no thousand frames come with it
        "calls or containers are nested too deeply here for Python's recursion limit",
        "Write the recursion as a loop, flatten the containers, or call sys.setrecursionlimit.",
        TooDeep,
    )
