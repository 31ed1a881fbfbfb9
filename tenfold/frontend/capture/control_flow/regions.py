"""What loops and branches share: the regions that are open, and how a body is traced in one."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NoReturn, TypeVar, cast

import numpy as np
from xdsl.ir import Operation, OpResult, SSAValue

from tenfold.dialect.sizes import NotStatic
from tenfold.dialect.types import BOOL
from tenfold.errors import TenfoldError, TraceError
from tenfold.frontend.capture.control_flow import analysis
from tenfold.frontend.capture.control_flow.abstract_values import AbstractValue
from tenfold.frontend.capture.control_flow.counters import Guess
from tenfold.frontend.capture.control_flow.mutable_state import (
    Label,
    MutableState,
    StateSlot,
    variables_of,
)
from tenfold.frontend.capture.control_flow.raising import is_deliberate, raise_unless
from tenfold.frontend.capture.inputs import kinds
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.syntax.opcodes import Use
from tenfold.frontend.capture.syntax.sites import Site
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.ir.terms import Term, constant
from tenfold.frontend.tracer.locations import frames
from tenfold.frontend.tracer.plan import Decision, Futile, Trap
from tenfold.frontend.tracer.trace import Trace, refuse
from tenfold.frontend.tracer.unions import UNBOUND, Foreseen
from tenfold.limits import MAX_FLOW_DEPTH, MAX_OPERATIONS

Op = TypeVar("Op", bound=Operation)

Body = Callable[..., Any]

Prepare = Callable[[Any, Use], Any]
"""The hook that gives the object to operate on, so that a user's special methods are followed."""


# Each peeled loop copies those inside it, so only this many may be nested.
MAX_NESTED_PEELS = 3

# The operations that unrolling may take, where it is only likely to be better.
SMALL_BUDGET, LARGE_BUDGET = 1000, 4000


@dataclass
class Invariant:
    """What the attempts so far have found to hold on every trip of one loop, by slot."""

    values: dict[Label, AbstractValue] = field(default_factory=dict)
    ranges: dict[Label, Guess | None] = field(default_factory=dict)
    """For each integer, the bounds that no attempt has refuted yet."""
    widenings: int = 0


Invariants = defaultdict[Hashable, Invariant]
"""By the arrival at the loop."""


class CallStack:
    """The traced functions that are running: where they are, and what state they can reach."""

    def __init__(self, trace: Trace, inputs: InputCapture) -> None:
        self._trace, self._inputs, self._watchdog = trace, inputs, inputs.watchdog
        self.iterating: list[Iterator[Any]] = []
        """The iterators of the loops that run in Python, which no variable holds."""
        self._arrivals: Counter[Hashable] = Counter()

    def hooked_frames(self) -> Iterator[FrameType]:
        calls = itertools.takewhile(lambda frame: frame is not self._trace.caller, frames())
        return (frame for frame in calls if self._watchdog.is_hooked(frame.f_code))

    def call_path(self, site: Hashable) -> Hashable:
        """The site, with the calls that have led to it."""
        return site, *((id(frame.f_code), frame.f_lasti) for frame in self.hooked_frames())

    def key_for(self, site: Hashable) -> Hashable:
        """A name for this arrival at a site, which is the same in each attempt."""
        path = self.call_path(site)
        self._arrivals[path] += 1
        return path, self._arrivals[path]

    def reach(self, roots: list[Any], *, enters_iterators: bool = False) -> MutableState:
        return self._search(roots, self._is_outside, enters_iterators)

    def seen_without(self, iterators: list[Any]) -> MutableState:
        """What the running functions and their loops can reach, other than through these."""
        roots = [value for frame in self.hooked_frames() for value in frame.f_locals.values()]
        hidden = set(map(id, iterators))
        return self._search(
            roots + self.iterating, lambda v: id(v) in hidden or self._is_outside(v), True
        )

    def is_made_anew(self, value: Any) -> bool:
        """Whether it counts for its identity, which the next attempt would not find again."""
        lasts = kinds.is_immutable(value) or kinds.is_unique(value) or kinds.is_plain_builtin(value)
        return self._watchdog.is_local(value) or not (lasts or self._inputs.is_object(value))

    def _search(self, roots: list[Any], skips: Callable[[Any], bool], enters: bool) -> MutableState:
        with self._watchdog.paused(), self._watchdog.away():
            return MutableState(roots, skips, enters, self._inputs.places.by_identity)

    def _is_outside(self, value: Any) -> bool:
        is_foreign = kinds.is_user_function(value) and not self._watchdog.is_local(value)
        return is_foreign or self._inputs.state_source(value) is not None


class Regions(Internal):
    """The loops and branches that are open in one attempt, and what it has noticed about them."""

    def __init__(
        self, trace: Trace, inputs: InputCapture, invariants: Invariants, prepare: Prepare
    ) -> None:
        self.prepare = prepare
        self.trace, self.plan, self.invariants = trace, trace.plan, invariants
        self.stack = CallStack(trace, inputs)
        self.slicer = analysis.BackwardSlicer(trace.outermost.block)
        self.suspects: dict[Site, int] = {}
        """Loops that may do better unrolled, each with a budget of operations."""
        self.refused_in: Site | None = None
        """The innermost compiled loop around the refusal."""
        self.unsettled: list[tuple[OpResult, Hashable, Label, type]] = []
        """Tags that would slow a tight loop: each with the loop, the slot and its later type."""
        self.copies: list[analysis.Copy] = []
        self.caches: dict[int, Any] = {}
        """By id, the function's own memoised functions that a loop or a branch can reach."""
        self._loops: list[Site] = []
        self._peeled: list[Site] = []
        self._branches: list[tuple[SSAValue, bool]] = []
        """The condition of each open one, and whether it is in a compiled loop."""
        self._tries = 0

    def key_for(self, site: Hashable) -> Hashable:
        return self.stack.key_for(site)

    def require(self, condition: SSAValue, error: Exception) -> None:
        raise_unless(Term(condition), error)

    def note_copy(self, key: Hashable, array: TracedArray, copy: TracedArray | None) -> None:
        self.copies.append(analysis.Copy.of(array, key, copy))

    @contextmanager
    def trying(self) -> Iterator[None]:
        """The body of a `try`. No handler can catch a failed check, so this suggests unrolling."""
        scope = self.trace.scope
        last_before = scope.block.last_op
        self._tries += 1
        try:
            yield
        finally:
            self._tries -= 1
        checks = analysis.checks_in(scope.ops_since(last_before))
        for check in itertools.filterfalse(analysis.is_for_overflow, checks):
            for site in self.slicer.loops_behind([check.condition]):
                self.suspect(site, MAX_OPERATIONS)

    def state_of(self, roots: list[Any]) -> MutableState:
        """The slots that these roots lead to. Refuses state that could change without one."""
        self.trace.host.settle()
        self.trace.host.checkpoint()
        state = self.stack.reach(roots)
        state.require_complete()
        self.caches |= {id(cache): cache for cache in state.caches}
        return state

    def tidier(self, site: Site, body: Body) -> Body:
        """A function that unbinds the dead variables of a statement, so that none is carried."""

        def forget_dead_variables() -> None:
            cells = variables_of(body)
            carried = self.plan[Decision.CARRY_FROM_TEST].get(site, frozenset())
            for name in site.assigned - site.live - carried:
                StateSlot((), cells[name]).set(UNBOUND)

        return forget_dead_variables

    @contextmanager
    def peeling(self, site: Site) -> Iterator[int]:
        """A context for a loop, which gives the number of its trips to peel."""
        outer = self._peeled
        if site in self.plan[Decision.PEEL] and len(outer) < MAX_NESTED_PEELS:
            self._peeled = [*outer, site]
        try:
            yield self.peels_of(site)
        finally:
            self._peeled = outer

    def peels_of(self, site: Site) -> int:
        return self.plan[Decision.PEEL].get(site, 0) if self._peeled[-1:] == [site] else 0

    def has_room_to_peel(self, site: Site) -> bool:
        return self._peeled[-1:] == [site] or len(self._peeled) < MAX_NESTED_PEELS

    @contextmanager
    def inside(self, site: Site) -> Iterator[None]:
        """A context for the body of a compiled loop."""
        self._loops.append(site)
        try:
            yield
        except TenfoldError:
            if self.refused_in is None and site not in self.plan[Decision.UNROLL]:
                self.refused_in = site
            raise
        finally:
            self._loops.pop()

    def run_body(self, body: Body) -> tuple[Any, Exception | None]:
        """Trace a region's body. Gives its result, or else what the program is to raise there."""
        host, modes = self.trace.host, np.geterr()
        try:
            outcome = self._outcome_of(body)
            host.settle()
            host.checkpoint()
        except Trap:
            np.seterr(**modes)
            return None, RuntimeError("the program has gone past a trap")
        if np.geterr() != modes:
            refuse(
                "`np.seterr` under a run-time condition would outlast its loop or branch",
                "Call it before the condition, or use `with np.errstate(...)`.",
            )
        return outcome

    def _outcome_of(self, body: Body) -> tuple[Any, Exception | None]:
        try:
            return body(), None
        except TenfoldError:
            raise
        except Foreseen as wrapper:
            return None, cast(Exception, wrapper.__cause__)
        except RecursionError:
            self._refuse_recursion()
        except NotStatic as error:
            self.trace.refuse_size(error)
        except Exception as error:
            names = (frame.f_code.co_name for frame in self.stack.hooked_frames())
            if isinstance(error, StopIteration) and "__next__" in names:
                refuse(
                    "this iterator would end on a run-time condition",
                    "Let it go on, and leave the loop over it with `break`.",
                )
            if self._tries:
                refuse(
                    f"a {type(error).__name__} would be raised under a run-time condition, where "
                    "the `try` around it cannot catch it",
                    "Test the condition with `if`, or catch the error outside the function.",
                )
            if not is_deliberate(error):
                self.trace.host.leave_library()
            if self._loops and not is_deliberate(error):  # it may be for want of a Python value
                self.suspect(self._loops[-1], LARGE_BUDGET)
            return None, error

    def _refuse_recursion(self) -> NoReturn:
        # Only unrolling could end it, and not that of a loop which starts when it is already deep.
        outer = self._branches[: MAX_FLOW_DEPTH // 2]
        is_futile = len(outer) == MAX_FLOW_DEPTH // 2 and not any(
            is_in_loop or self.slicer.loops_behind([condition]) for condition, is_in_loop in outer
        )
        self.trace.refuse(
            f"loops and branches are nested more than {MAX_FLOW_DEPTH} deep here, as they are in a "
            "recursion that ends on a run-time condition",
            "Write it as a loop, with a list or an array as its stack.",
            Futile if is_futile else TraceError,
        )

    def suspect(self, site: Site, budget: int) -> None:
        """Suggest that the next attempt unroll a loop, if that takes at most so many operations."""
        if site not in self.plan[Decision.RECHECK_LENGTH]:  # which cannot be unrolled
            self.suspects.setdefault(site, budget)

    def try_unrolling(self, site: Site, budget: int) -> None:
        if site not in self.plan[Decision.UNROLL]:
            self.plan.take(Decision.TRY_UNROLLING, [site], budget)

    def insert(self, op: Op) -> Op:
        """Add a finished loop or branch to the trace."""
        self.trace.locate()
        self.trace.operations += 1
        self.trace.scope.reads.clear()
        return self.trace.builder.insert(op)


def nothing() -> None:
    pass


def term_of_truth(truth: Any) -> Term:
    return constant(truth, BOOL) if type(truth) is bool else truth.term.scalar()
