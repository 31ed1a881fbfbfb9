"""What loops and branches share: the regions that are open, and how a body is traced in one."""

from __future__ import annotations

import itertools
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import CellType, FrameType
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np
from xdsl.ir import Operation, OpResult, SSAValue

from tenfold.dialect.sizes import NotStatic
from tenfold.dialect.types import BOOL
from tenfold.errors import TenfoldError, TraceError
from tenfold.frontend.capture.control_flow import analysis
from tenfold.frontend.capture.control_flow.abstract_values import AbstractValue
from tenfold.frontend.capture.control_flow.catching import Catching
from tenfold.frontend.capture.control_flow.counters import Guess
from tenfold.frontend.capture.control_flow.failures import Exits, Failure
from tenfold.frontend.capture.control_flow.mutable_state import (
    Label,
    MutableState,
    StateSlot,
    variables_of,
)
from tenfold.frontend.capture.control_flow.raising import (
    as_in_python,
    is_deliberate,
    is_users,
    raise_unless,
)
from tenfold.frontend.capture.inputs import kinds
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.syntax.opcodes import Use
from tenfold.frontend.capture.syntax.sites import RESERVED, Site
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.terms import Term, constant
from tenfold.frontend.tracer.locations import frames
from tenfold.frontend.tracer.plan import Decision, Futile, Trap
from tenfold.frontend.tracer.trace import Trace, refuse
from tenfold.frontend.tracer.unions import UNBOUND, Foreseen
from tenfold.limits import MAX_FLOW_DEPTH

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


class Ending(NamedTuple):
    """How a body ends."""

    value: Any = None
    error: BaseException | None = None
    """What the program is to raise at its end, with no handler to catch that."""
    failure: Failure | None = None

    @property
    def goes_on(self) -> bool:
        return self.error is None and (self.failure is None or self.failure.ok is not None)


@dataclass(frozen=True)
class Tidier:
    """Unbinds the dead variables of a statement, so that none is carried."""

    dead: Callable[[], list[StateSlot]] = list

    def __call__(self) -> None:
        for slot in self.dead():
            slot.set(UNBOUND)


KEEP_ALL = Tidier()
_UNREACHABLE = RuntimeError("the program has gone past a trap")


class CallStack:
    """The traced functions that are running: where they are, and what state they can reach."""

    def __init__(self, trace: Trace, inputs: InputCapture) -> None:
        self._trace, self._inputs, self._watchdog = trace, inputs, inputs.watchdog
        self.iterating: list[Iterator[Any]] = []
        """The iterators of the loops that run in Python, which no variable holds."""
        self._held: list[Any] = []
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

    def seen_from(self, frame: FrameType, *roots: Any) -> MutableState:
        """What the callers of a frame and their statements can reach, and some more roots."""
        callers = itertools.takewhile(
            lambda caller: caller is not self._trace.caller,
            itertools.dropwhile(lambda caller: caller is not frame, frames()),
        )
        hooked = (caller for caller in callers if self._watchdog.is_hooked(caller.f_code))
        values = [value for caller in hooked for value in caller.f_locals.values()]
        return self.reach(
            [*itertools.chain(*roots), *values, *self.iterating, *self._held], enters_iterators=True
        )

    def unfollowed_in(self, roots: list[Any]) -> list[Any]:
        """What these lead to that can change, and has no slots."""
        state = self.reach(roots, enters_iterators=True)
        return state.iterators + state.arrays

    @contextmanager
    def holding(self, value: Any) -> Iterator[None]:
        """A context in which a statement holds a value, as `with` does, and no variable need."""
        self._held.append(value)
        try:
            yield
        finally:
            self._held.pop()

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


class Regions(Catching):
    """The loops and branches that are open in one attempt, and what it has noticed about them."""

    def __init__(
        self, trace: Trace, inputs: InputCapture, invariants: Invariants, prepare: Prepare
    ) -> None:
        super().__init__(trace, inputs.watchdog.is_hooked)
        self.prepare, self.plan, self.invariants = prepare, trace.plan, invariants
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
        self.loop_error = StateSlot((f"{RESERVED}error",), CellType())
        """Where a loop carries the error that has stopped it."""

    def key_for(self, site: Hashable) -> Hashable:
        return self.stack.key_for(site)

    def require(self, condition: SSAValue, error: Exception) -> None:
        raise_unless(Term(condition), error)

    def note_copy(self, key: Hashable, array: TracedArray, copy: TracedArray | None) -> None:
        self.copies.append(analysis.Copy.of(array, key, copy))

    def deferring_errors(self, body: Body, roots: list[Any]) -> tuple[Any, Body]:
        """What a body gives, in the scope where it started; and a function that raises its errors.

        A gradient is asked for in between, since it must be in the block of its variables.
        """
        search = partial(self.stack.seen_from, sys._getframe(), roots)
        exits = Exits(self.trace, search, nothing, (), partial(self.stack.unfollowed_in, roots))
        value, _, failure = self.run_body(body, exits, is_region=False)
        if failure is None:
            return value, nothing
        return (0.0 if failure.ok is None else value), partial(self._go_on_unless, failure)

    def _go_on_unless(self, failure: Failure) -> None:
        self.propagate(failure)
        if failure.ok is None:
            raise Trap

    def state_of(self, roots: list[Any]) -> MutableState:
        """The slots that these roots lead to. Refuses state that could change without one."""
        self.trace.host.trap_if_probing()
        self.trace.host.checkpoint()
        state = self.stack.reach(roots)
        state.require_complete()
        self.caches |= {id(cache): cache for cache in state.caches}
        return state

    def tidier(self, site: Site, body: Body) -> Tidier:
        def dead_variables() -> list[StateSlot]:
            cells = variables_of(body)
            carried = self.plan[Decision.CARRY_FROM_TEST].get(site, frozenset())
            return [StateSlot((), cells[name]) for name in site.assigned - site.live - carried]

        return Tidier(dead_variables)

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

    def run_region(self, body: Body, state: MutableState, tidy: Tidier) -> Ending:
        """Trace an arm or a trip, which can change this state."""

        def search(roots: list[Any]) -> MutableState:
            found = self.stack.reach([*state.objects, *roots], enters_iterators=True)
            found.include(slot for slot in state.slots if not found.reaches(slot.container))
            return found

        def unfollowed() -> list[Any]:
            return self.stack.unfollowed_in(state.objects)

        return self.run_body(body, Exits(self.trace, search, tidy, tidy.dead(), unfollowed))

    def run_body(self, body: Body, exits: Exits, *, is_region: bool = True) -> Ending:
        """Trace a body. Unless it is a region's, it runs as in Python up to a point of failure."""
        trace, modes = self.trace, np.geterr()
        outer, trace.exits = (trace.scope, trace.exits), exits
        try:
            ending = self._ending_of(body, lambda: is_region or bool(exits.points), modes)
            now = np.geterr()
            if now != modes and (is_region or any(point.modes != now for point in exits.points)):
                refuse(
                    "`np.seterr` under a run-time condition would outlast its loop or branch",
                    "Call it before the condition, or use `with np.errstate(...)`.",
                )
            if ending.error is not None and ending.error is not _UNREACHABLE:
                error = as_in_python(ending.error)
                if catcher := self.catcher(type(error), are_exact=True):
                    catcher(None, error)
                    ending = Ending(error=_UNREACHABLE)
            if not exits.points:
                return ending
            if ending.error is not None and ending.error is not _UNREACHABLE:
                raise_unless(constant(False, BOOL), ending.error)
            value, failure = exits.close(ending.value, goes_on=ending.error is None)
            return Ending(value, None, failure)
        finally:
            trace.scope, trace.exits = outer

    def _ending_of(self, body: Body, is_conditional: Callable[[], bool], modes: Any) -> Ending:
        try:
            try:
                ending = Ending(body())
            except (Trap, TenfoldError):
                raise
            except BaseException as error:
                if not is_conditional():
                    raise
                ending = Ending(error=self._meant_by(error))
            if is_conditional():
                self.trace.host.trap_if_probing()
                self.trace.host.checkpoint()
        except Trap:
            if not is_conditional():
                raise
            if np.geterr() != modes:
                np.seterr(**modes)
            return Ending(error=_UNREACHABLE)
        return ending

    def _meant_by(self, error: BaseException) -> BaseException:
        """What the program is to raise, for an error that tracing has met under a condition."""
        if isinstance(error, Foreseen) and error.__cause__ is not None:
            return error.__cause__
        if isinstance(error, RecursionError):
            self._refuse_recursion()
        if isinstance(error, NotStatic):
            self.trace.refuse_size(error)
        if not is_users(error):
            raise error
        names = (frame.f_code.co_name for frame in self.stack.hooked_frames())
        if isinstance(error, StopIteration) and "__next__" in names:
            refuse(
                "this iterator would end on a run-time condition",
                "Let it go on, and leave the loop over it with `break`.",
            )
        if not is_deliberate(error):
            self.trace.host.leave_library()
        if self._loops and not is_deliberate(error):  # it may be for want of a Python value
            self.suspect(self._loops[-1], LARGE_BUDGET)
        return error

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
