"""What rewritten control flow calls. It runs as Python would, until it meets a run-time value."""

from __future__ import annotations

import itertools
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast

from xdsl.ir import Operation, SSAValue

from tenfold.dialect.sizes import NotStatic, Size
from tenfold.dialect.types import BOOL
from tenfold.errors import TenfoldError
from tenfold.frontend.capture.control_flow import branches, comprehensions
from tenfold.frontend.capture.control_flow.blame import BackwardSlicer
from tenfold.frontend.capture.control_flow.choices import UNBOUND, Foreseen, TracedUnion, narrowed
from tenfold.frontend.capture.control_flow.copies import Copy
from tenfold.frontend.capture.control_flow.inspection import checks_in, is_for_overflow, ops_since
from tenfold.frontend.capture.control_flow.iterables import (
    IndexedIterable,
    IndexedIterator,
    as_indexed,
)
from tenfold.frontend.capture.control_flow.iterators import Iterators
from tenfold.frontend.capture.control_flow.lists import StagedList
from tenfold.frontend.capture.control_flow.loops import LARGE_BUDGET, StagedLoop
from tenfold.frontend.capture.control_flow.mutable_state import (
    MutableState,
    StateSlot,
    contents_of,
    variables_of,
)
from tenfold.frontend.capture.control_flow.plan import Plan
from tenfold.frontend.capture.control_flow.raising import is_deliberate, raise_unless
from tenfold.frontend.capture.control_flow.stack import CallStack
from tenfold.frontend.capture.control_flow.truths import both
from tenfold.frontend.capture.control_flow.unrolling import Unrolling
from tenfold.frontend.capture.syntax.opcodes import Use
from tenfold.frontend.capture.syntax.sites import Site
from tenfold.frontend.numpy.scalars.conversions import as_bool, size_from
from tenfold.frontend.tracer import bounds
from tenfold.frontend.tracer.terms import Term, constant
from tenfold.frontend.tracer.trace import Trace, refuse
from tenfold.frontend.tracer.values import Traced, TracedBool
from tenfold.limits import MAX_FLOW_DEPTH, MAX_OPERATIONS

if TYPE_CHECKING:
    from tenfold.frontend.capture.hooks.calls import PythonHooks

Op = TypeVar("Op", bound=Operation)
Body = Callable[..., Any]

# A loop this short is unrolled, so that its iterations fuse, while nested ones stay this few.
MAX_SHORT_TRIPS, MAX_COPIES = 4, 16
# Each peeled loop copies those inside it, so only this many may be nested.
MAX_NESTED_PEELS = 3


class Flow:
    """One pass's loops and branches."""

    def __init__(self, calls: PythonHooks, trace: Trace, plan: Plan) -> None:
        self._calls, self.trace, self.plan = calls, trace, plan
        self.stack = CallStack(calls, trace)
        self.blame = BackwardSlicer(trace.outermost.block)
        self.suspects: dict[Site, int] = {}
        """Loops that may do better unrolled, each with a budget of operations."""
        self.refused_in: Site | None = None
        self.spent: Counter[Site] = Counter()
        self.lists: dict[int, tuple[Hashable, list[Any], list[Any]]] = {}
        """By its id, each short list that the function has made, with its key and first items."""
        self.copies: list[Copy] = []
        self.iterators = Iterators(self)
        self.caches: dict[int, Any] = {}
        """By id, the function's own memoised functions that a loop or a branch can reach."""
        self._open: list[Site] = []
        self._unrolling: list[Site | None] = []
        """The loops around here that run in Python; None for those that must."""
        self._peeled: list[Site] = []
        self._branches: list[tuple[SSAValue, bool]] = []
        """Those around here: the condition of each, and whether it is in a compiled loop."""
        self._copies, self._tries = 1, 0

    # What the rewritten code calls

    def truth(self, value: Any) -> bool | TracedBool:
        if type(value) is bool:
            return value
        if type(value) is TracedUnion:
            return value.answer(self.truth)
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
        return bool(self._calls.operands.prepare(value, Use.TRUTH))

    def negate(self, value: Any) -> bool | TracedBool:
        truth = self.truth(value)
        return not truth if type(truth) is bool else TracedBool(~truth.term)

    def branch(self, site: Site, condition: Any, then: Body, otherwise: Body | None) -> None:
        self.choose(site, condition, then, otherwise or _nothing)

    def choose(self, site: Site, condition: Any, then: Body, otherwise: Body) -> Any:
        return self._choose(condition, then, otherwise, [then, otherwise], self._tidier(site, then))

    def both(self, site: Site, first: Any, second: Body) -> Any:
        kept = False if type(first) is TracedBool else first
        return self._choose(first, second, lambda: kept, [second], _nothing)

    def either(self, site: Site, first: Any, second: Body) -> Any:
        kept = True if type(first) is TracedBool else first
        return self._choose(first, lambda: _not_none(kept), second, [second], _nothing)

    def new_list(self, items: list[Any]) -> Any:
        if (item := self.plan.lists.get(key := self.stack.key_for(list))) is not None:
            return StagedList(self, key, item, items)
        self.lists[id(items)] = key, items, list(items)
        return items

    def is_short(self, iterable: Any) -> bool:
        """Whether a list comprehension over it had better be unrolled."""
        indexed = as_indexed(narrowed(iterable))
        most = comprehensions.MAX_UNROLLED_ITEMS
        return indexed is None or (type(indexed.length) is int and indexed.length <= most)

    def list_for(self, iterable: Any) -> Any:
        indexed = as_indexed(narrowed(iterable))
        assert indexed is not None
        return comprehensions.new_list(self, indexed.length)

    def put(self, items: Any, number: Any, value: Any, is_new_list: bool) -> None:
        comprehensions.put(self, items, number, value, is_new_list)

    @contextmanager
    def trying(self) -> Iterator[None]:
        """A handler cannot catch a failed check, but Python raises for an unrolled loop."""
        block = self.trace.cursor.block
        last_before = block.last_op
        self._tries += 1
        try:
            yield
        finally:
            self._tries -= 1
        added = ops_since(last_before, block)
        for check in itertools.filterfalse(is_for_overflow, checks_in(added)):
            self.suspect_loops_behind([check.condition], MAX_OPERATIONS)

    def loop_over(self, site: Site, iterable: Any, body: Body) -> None:
        self.trace.locate()
        iterable = narrowed(iterable)
        indexed = None if self.iterators.can_resume(iterable) else as_indexed(iterable)
        is_live = indexed is not None and indexed.has is not None and site in self.plan.cautious
        if indexed is not None and (is_live or not self._is_unrolled(site, indexed.length)):
            if type(iterable) is IndexedIterator:
                iterable.hand_over()
            if is_live:
                self._live(site, indexed, body)
                return
            with self._peeling(site) as peels:
                self._counted(site, indexed, body, peels)
            return
        length = indexed.length if indexed and isinstance(indexed.length, int) else None
        items = (
            IndexedIterator(indexed)
            if indexed and type(iterable) is not IndexedIterator
            else self.iterate(iterable)
        )
        tidy = self._tidier(site, body)

        def goes_on() -> bool | TracedBool:
            return self.negate(self._stop_of(site, body))

        unrolling = Unrolling(
            self, site, length if indexed else operator.length_hint(items) or None
        )
        copies, self._copies = self._copies, self._copies * (unrolling.length or 1)
        is_short = length is not None and 1 < length <= MAX_SHORT_TRIPS
        self._unrolling.append(site if is_short and site not in self.plan.unrolled else None)
        self.stack.iterating.append(items)
        try:
            self._require_steady(site, indexed)
            for item, is_there in self.iterators.items(items, goes_on, body):
                runs = both(is_there, goes_on())
                self._choose(runs, lambda item=item: body(item), _nothing, [body], tidy)
                self._require_steady(site, indexed)
                if self._stop_of(site, body) is not True:
                    unrolling.count_trip()
        finally:
            self._copies = copies
            self._unrolling.pop()
            self.stack.iterating.pop()

    def loop_while(self, site: Site, test: Body, body: Body) -> None:
        self.trace.locate()
        condition = self._tested(site, test)
        if self._is_unrolled(site, None):
            unrolling = Unrolling(self, site, None)
            while condition is True:
                body()
                condition = self._again(site, test, body)
                unrolling.count_trip()
            if condition is not False:
                unrolling.give_up()
            return

        def trip() -> Any:  # the test is traced twice, before the loop and at the end of its body
            body()
            return self._again(site, test, body)

        with self._peeling(site) as peels:
            self._conditional(site, condition, trip, [body, test], peels)

    # Branches

    def when(self, condition: Any, then: Body, otherwise: Body, roots: Any = None) -> Any:
        """A branch of tenfold's own, which may change that roots."""
        return self._choose(condition, then, otherwise, [roots], _nothing)

    def require(self, condition: Term, error: Exception) -> None:
        raise_unless(condition, error)

    def branch_over(self, state: MutableState, condition: Any, then: Body) -> Any:
        """One that changes nothing but these state."""
        self.trace.locate()
        return branches.branch(self, _term_of(condition), (then, _nothing), state, _nothing)

    def _choose(
        self, condition: Any, then: Body, otherwise: Body, bodies: list[Body], tidy: Body
    ) -> Any:
        truth = self.truth(condition)
        if type(truth) is bool:
            return then() if truth else otherwise()
        self.trace.locate()
        if self.trace.scope.depth >= MAX_FLOW_DEPTH:
            self._refuse_recursion()
        term = truth.term.scalar()
        self._branches.append((term.value, bool(self._open)))
        try:
            return branches.branch(self, term, (then, otherwise), self._state(bodies), tidy)
        finally:
            self._branches.pop()

    def _state(self, bodies: list[Body]) -> MutableState:
        state = self.stack.reach(bodies)
        state.require_complete()
        self.caches |= {id(cache): cache for cache in state.caches}
        return state

    def _tidier(self, site: Site, body: Body) -> Body:
        def forget_dead_variables() -> None:
            cells = variables_of(body)
            for name in (
                site.assigned - site.live - self.plan.assigned_by_test.get(site, frozenset())
            ):
                StateSlot((), cells[name]).set(UNBOUND)

        return forget_dead_variables

    # Loops

    def _is_unrolled(self, site: Site, length: Any) -> bool:
        if isinstance(length, Size):
            return False
        if site in self.plan.unrolled or self.plan.budgets.get(site):
            return True
        if length is not None and length <= 1:
            return True
        is_short = length is not None and length <= MAX_SHORT_TRIPS and site not in self.plan.rolled
        if is_short and self._copies * length <= MAX_COPIES:
            return True
        if self._copies > MAX_SHORT_TRIPS:  # nothing fuses across this loop
            self.plan.roll(filter(None, self._unrolling))
        return False

    @contextmanager
    def _peeling(self, site: Site) -> Iterator[int]:
        outer = self._peeled
        if self.plan.peels[site] and len(outer) < MAX_NESTED_PEELS:
            self._peeled = [*outer, site]
        try:
            yield self.peels_of(site)
        finally:
            self._peeled = outer

    def peels_of(self, site: Site) -> int:
        return self.plan.peels[site] if self._peeled[-1:] == [site] else 0

    def has_room_to_peel(self, site: Site) -> bool:
        return self._peeled[-1:] == [site] or len(self._peeled) < MAX_NESTED_PEELS

    def _stop_of(self, site: Site, body: Body) -> Any:
        return site.stop is not None and contents_of(variables_of(body)[site.stop])

    def iterate(self, iterable: Any) -> Iterator[Any]:
        if self.iterators.can_resume(iterable):
            return iterable
        return iter(self._calls.operands.prepare(iterable, Use.CONTAINER))

    def _require_steady(self, site: Site, indexed: IndexedIterable | None) -> None:
        if indexed is not None and indexed.is_stale():
            self.plan.unrolled.clear()  # they may have been, so that the list could stay in Python
            self.plan.reason = None
            self.retrace_with_care(site)

    def _live(self, site: Site, indexed: IndexedIterable, body: Body) -> None:
        """A indexed over lists that change meanwhile is a `while` loop."""
        has, position = indexed.has, list[Any]([0])
        assert has is not None

        def trip() -> Any:
            body(indexed.item(size_from(position[0])))
            position[0] += 1
            goes_on = self.negate(self._stop_of(site, body))
            return both(goes_on, has(size_from(position[0])))

        roots = [body, position, *(items for items, *_ in indexed.lists)]
        with self._peeling(site) as peels:
            self._conditional(site, has(0), trip, roots, peels)

    def _unless_stopped(self, site: Site, body: Body, rest: Body, *others: Body) -> None:
        goes_on = self.negate(self._stop_of(site, body))
        self._choose(goes_on, rest, _nothing, [body, *others], self._tidier(site, body))

    def _counted(self, site: Site, indexed: IndexedIterable, body: Body, peels: int) -> None:
        length, tidy = indexed.length, self._tidier(site, body)
        self._require_steady(site, indexed)
        if bounds.is_at_most(length, 0):
            return
        if peels or site.stop is not None:
            runs = bounds.is_at_most(1, length) or TracedBool(bounds.term_of(length) > 0)
        if peels:

            def first_and_rest() -> None:
                body(indexed.item(0))
                self._require_steady(site, indexed)
                rest = indexed.after(1)
                self._unless_stopped(site, body, lambda: self._counted(site, rest, body, peels - 1))

            self._choose(runs, first_and_rest, _nothing, [body], tidy)
            return

        def trip(counter: Any) -> Term | None:
            body(indexed.item(counter))
            self._require_steady(site, indexed)
            if site.stop is None:
                return None
            has_more = bounds.term_of(counter + 1) < bounds.term_of(length)
            return has_more & _term_of(self.negate(self._stop_of(site, body)))

        tidy()
        self.trace.locate()
        condition = None if site.stop is None else _term_of(runs)
        with self._inside(site):
            StagedLoop(self, site, self._state([body]), length, condition).run(trip, tidy)

    def _conditional(
        self, site: Site, condition: Any, trip: Body, roots: list[Any], peels: int
    ) -> None:
        """`trip` gives the next condition. `roots` starts with the loop's body."""
        tidy = self._tidier(site, roots[0])
        if condition is False:
            return
        if peels:

            def first_and_rest() -> None:
                self._conditional(site, trip(), trip, roots, peels - 1)

            self._choose(condition, first_and_rest, _nothing, roots, tidy)
            return
        tidy()
        with self._inside(site):
            loop = StagedLoop(self, site, self._state(roots), None, _term_of(condition))
            loop.run(lambda counter: _term_of(trip()), tidy)

    def _again(self, site: Site, test: Body, body: Body) -> Any:
        goes_on = self.negate(self._stop_of(site, body))
        again = self._choose(
            goes_on, lambda: self._tested(site, test), lambda: False, [test], _nothing
        )
        return self.truth(again)

    def _tested(self, site: Site, test: Body) -> Any:
        """What a walrus in the test assigns must be carried from there into the body."""
        cells = variables_of(test)
        before = {name: contents_of(cells[name]) for name in site.assigned}
        truth = self.truth(test())
        known = self.plan.assigned_by_test.get(site, frozenset())
        assigned = known | {n for n, old in before.items() if contents_of(cells[n]) is not old}
        if assigned != known:
            self.plan.assigned_by_test[site] = assigned
            self.plan.has_widened |= site in self._open
        return truth

    # For the loops and the branches

    @property
    def innermost_loop(self) -> Site:
        return self._open[-1]

    @contextmanager
    def _inside(self, site: Site) -> Iterator[None]:
        self._open.append(site)
        try:
            yield
        except TenfoldError:
            if self.refused_in is None and site not in self.plan.unrolled:
                self.refused_in = site
            raise
        finally:
            self._open.pop()

    def attempt(self, body: Body) -> tuple[Any, Exception | None]:
        """Give what a region's body returns, or else what the program is to raise there."""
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
            if self._open and not is_deliberate(error):  # it may be for want of a Python value
                self.suspect(self._open[-1], LARGE_BUDGET)
            return None, error

    def _refuse_recursion(self) -> NoReturn:
        # Only unrolling could end it, and not that of a loop which starts when it is already deep.
        outer = self._branches[: MAX_FLOW_DEPTH // 2]
        self.trace.is_hopeless = len(outer) == MAX_FLOW_DEPTH // 2 and not any(
            is_in_loop or self.blame.loops_behind([condition]) for condition, is_in_loop in outer
        )
        self.trace.refuse(
            f"loops and branches are nested more than {MAX_FLOW_DEPTH} deep here, as they are in a "
            "recursion that ends on a run-time condition",
            "Write it as a loop, with a list or an array as its stack.",
        )

    def suspect_loops_behind(self, values: list[SSAValue], budget: int = LARGE_BUDGET) -> None:
        for site in self.blame.loops_behind(values):
            self.suspect(site, budget)

    def retrace_with_care(self, key: Hashable) -> NoReturn:
        self.plan.take_care(key)
        self.trace.refuse("this loop needs another pass", "It gets one.")

    def suspect(self, site: Site, budget: int) -> None:
        if site not in self.plan.cautious:  # which cannot be unrolled
            self.suspects.setdefault(site, budget)

    def insert(self, op: Op) -> Op:
        self.trace.locate()
        self.trace.operations += 1
        self.trace.scope.reads.clear()
        return self.trace.cursor.insert(op)


def _nothing() -> None:
    pass


def _term_of(truth: Any) -> Term:
    return constant(truth, BOOL) if type(truth) is bool else truth.term.scalar()


def _not_none(value: Any) -> Any:
    """What `value or ...` gives, where it is true."""
    return value.without(None) if type(value) is TracedUnion and value.may_be_none else value
