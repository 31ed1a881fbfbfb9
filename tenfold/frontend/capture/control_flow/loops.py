"""`for` and `while`: whether each is unrolled, peeled, or compiled as a `StagedLoop`.

A loop is unrolled, which means that Python runs it, if it is very short, if its iterable has no
indices, or if the plan says so. Otherwise the plan may have its first trips peeled, and the rest
is compiled. A `break` or a `return` has become a flag, `site.stop`, which joins the condition.
"""

from __future__ import annotations

import operator
from collections import Counter
from functools import partial
from typing import Any, NoReturn

from tenfold.dialect.sizes import Dim, Size
from tenfold.frontend.capture.control_flow.handlers import Handlers
from tenfold.frontend.capture.control_flow.iterables import (
    IndexedIterable,
    IndexedIterator,
    as_indexed,
)
from tenfold.frontend.capture.control_flow.iterators import Iterators
from tenfold.frontend.capture.control_flow.mutable_state import variables_of
from tenfold.frontend.capture.control_flow.regions import (
    Body,
    Invariants,
    Prepare,
    nothing,
    term_of_truth,
)
from tenfold.frontend.capture.control_flow.staged_loop import StagedLoop
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.inputs.kinds import contents_of
from tenfold.frontend.capture.syntax.sites import Site
from tenfold.frontend.numpy.scalars.conversions import size_from
from tenfold.frontend.tracer.ir.bounds import is_at_most
from tenfold.frontend.tracer.ir.terms import Term, term_of
from tenfold.frontend.tracer.objects import TracedObject
from tenfold.frontend.tracer.plan import Decision, Unbounded, Unrolled
from tenfold.frontend.tracer.trace import Trace
from tenfold.frontend.tracer.unions import narrowed
from tenfold.frontend.tracer.values import TracedBool, Truth, both
from tenfold.limits import MAX_OPERATIONS, MAX_STEPS

# A loop this short is unrolled, so that its iterations fuse, while nested ones stay this few.
MAX_SHORT_TRIPS, MAX_COPIES = 4, 16

# The size of the whole is foretold from this many iterations.
_SAMPLE_TRIPS = 16
# That may be twice too high, as for a triangle, unless this many in a row have had one size.
_EVEN_TRIPS = 256

# Against a budget, an iteration counts as this many operations even if it has none.
_TRIP_COST = 4


class Loops(Handlers):
    """Runs the loops of one attempt."""

    def __init__(
        self, trace: Trace, inputs: InputCapture, invariants: Invariants, prepare: Prepare
    ) -> None:
        super().__init__(trace, inputs, invariants, prepare)
        self.iterators = Iterators(self)
        self._spent: Counter[Site] = Counter()
        """The operations that each unrolled loop has taken."""
        self._unrolled: list[Site | None] = []
        """The loops around here that run in Python; None for those that must."""
        self._repeats = 1
        """How many times those repeat the code here."""

    def loop_over(self, site: Site, iterable: Any, body: Body) -> None:
        """`for item in iterable: body(item)`"""
        self.trace.locate()
        iterable = narrowed(iterable)
        if type(iterable) is TracedObject and iterable.stand_in:
            self._loop_over_traced(site, iterable, body)
            iterable.stand_in.close()
        elif type(iterable) is TracedObject and not self._is_unrolled(site, None):
            advance, item = self.trace.host.steps(iterable)
            self._stepping(site, advance, item, body)
        else:
            self._loop_over_traced(site, iterable, body)

    def _loop_over_traced(self, site: Site, iterable: Any, body: Body) -> None:
        indexed = None if self.iterators.can_resume(iterable) else as_indexed(iterable)
        if indexed is None:
            items = self.iterators.iterate(iterable)
            return self._unroll(site, items, None, operator.length_hint(items) or None, body)
        is_resized = indexed.has is not None and site in self.plan[Decision.RECHECK_LENGTH]
        if not is_resized and self._is_unrolled(site, indexed.length):
            items = iterable if type(iterable) is IndexedIterator else IndexedIterator(indexed)
            return self._unroll(site, items, indexed, int(indexed.length), body)
        if type(iterable) is IndexedIterator:
            iterable.mark_consumed()
        with self.peeling(site) as peels:
            (self._rechecking if is_resized else self._counted)(site, indexed, body, peels)

    def _unroll(
        self,
        site: Site,
        items: Any,
        indexed: IndexedIterable | None,
        length: int | None,
        body: Body,
    ) -> None:
        """Run a `for` in Python. If it may have stopped, its later trips are branches."""
        tidy, unrolling = self.tidier(site, body), _Unrolling(self.trace, self._spent, site, length)

        goes_on = partial(self._goes_on, site, body)
        repeats, self._repeats = self._repeats, self._repeats * (length or 1)
        is_short = indexed is not None and 1 < (length or 0) <= MAX_SHORT_TRIPS
        self._unrolled.append(site if is_short and site not in self.plan[Decision.UNROLL] else None)
        self.stack.iterating.append(items)
        try:
            self._require_steady(site, indexed)
            for item, is_there in self.iterators.items(items, goes_on, body):
                runs = both(is_there, goes_on())
                unrolling.note.trips += 1
                self._branch_on(runs, lambda item=item: body(item), nothing, [body], tidy)
                self._require_steady(site, indexed)
                if self._stop_of(site, body) is not True:
                    unrolling.count_trip()
        finally:
            self._repeats = repeats
            self._unrolled.pop()
            self.stack.iterating.pop()

    def loop_while(self, site: Site, test: Body, body: Body) -> None:
        """`while test(): body()`"""
        self.trace.locate()
        condition = self._tested(site, test)
        if self._is_unrolled(site, None):
            unrolling = _Unrolling(self.trace, self._spent, site, None)
            while condition is True:
                unrolling.note.trips += 1
                body()
                condition = self._again(site, test, body)
                unrolling.count_trip()
            if condition is not False:
                unrolling.give_up()
            return

        def trip() -> Any:  # the test is traced twice, before the loop and at the end of its body
            body()
            return self._again(site, test, body)

        with self.peeling(site) as peels:
            self._conditional(site, condition, trip, [body, test], peels)

    def _is_unrolled(self, site: Site, length: Dim | None) -> bool:
        plan = self.plan
        if isinstance(length, Size):
            return False
        if site in plan[Decision.UNROLL] or plan[Decision.TRY_UNROLLING].get(site):
            return True
        if length is not None and length <= MAX_SHORT_TRIPS:
            is_few = self._repeats * length <= MAX_COPIES
            if length <= 1 or (is_few and site not in plan[Decision.ROLL]):
                return True
        if self._repeats > MAX_SHORT_TRIPS:  # nothing fuses across this loop
            plan.take(Decision.ROLL, filter(None, self._unrolled))
        return False

    def _stop_of(self, site: Site, body: Body) -> Any:
        """The loop's flag for `break` and `return`."""
        return site.stop is not None and contents_of(variables_of(body)[site.stop])

    def _goes_on(self, site: Site, body: Body) -> Truth:
        return self.negate(self._stop_of(site, body))

    def _require_steady(self, site: Site, indexed: IndexedIterable | None) -> None:
        """Start again if the body has resized a list that the loop runs over."""
        if indexed is not None and indexed.is_stale():
            self.plan[Decision.UNROLL].clear()  # that may have been for this list's sake
            self.plan.take(Decision.RECHECK_LENGTH, [site])
            self.trace.retry()

    def _rechecking(self, site: Site, indexed: IndexedIterable, body: Body, peels: int) -> None:
        """Compile a `for` over lists that change meanwhile, as a `while` loop."""
        has, position = indexed.has, list[Any]([0])
        assert has is not None

        def trip() -> Any:
            body(indexed.item(size_from(position[0])))
            position[0] += 1
            return both(self._goes_on(site, body), has(size_from(position[0])))

        roots = [body, position, *(items for items, *_ in indexed.lists)]
        self._conditional(site, has(0), trip, roots, peels)

    def _stepping(self, site: Site, advance: Body, item: Body, body: Body) -> None:
        """Compile a `for` over a run-time object, as a `while` loop."""

        def trip() -> Any:
            body(item())
            return self.truth(self.when(self._goes_on(site, body), advance, lambda: False))

        with self.peeling(site) as peels:
            self._conditional(site, advance(), trip, [body], peels)

    def _counted(self, site: Site, indexed: IndexedIterable, body: Body, peels: int) -> None:
        """Compile a `for` whose length is known when it starts."""
        length, tidy = indexed.length, self.tidier(site, body)
        self._require_steady(site, indexed)
        if is_at_most(length, 0):
            return
        if peels or site.stop is not None:
            runs = is_at_most(1, length) or TracedBool(term_of(length) > 0)
        if peels:

            def first_and_rest() -> None:
                body(indexed.item(0))
                self._require_steady(site, indexed)
                rest = partial(self._counted, site, indexed.after(1), body, peels - 1)
                self._branch_on(self._goes_on(site, body), rest, nothing, [body], tidy)

            self._branch_on(runs, first_and_rest, nothing, [body], tidy)
            return

        def trip(counter: Any) -> Term | None:
            body(indexed.item(counter))
            self._require_steady(site, indexed)
            if site.stop is None:
                return None
            has_more = term_of(counter + 1) < term_of(length)
            return has_more & term_of_truth(self._goes_on(site, body))

        tidy()
        self.trace.locate()
        condition = None if site.stop is None else term_of_truth(runs)
        with self.inside(site):
            StagedLoop(self, site, self.state_of([body]), length, condition).run(trip, tidy)

    def _conditional(
        self, site: Site, condition: Any, trip: Body, roots: list[Any], peels: int
    ) -> None:
        """Compile a `while`. `trip` gives the next condition, and `roots` start with the body."""
        tidy = self.tidier(site, roots[0])
        if condition is False:
            return
        if peels:

            def first_and_rest() -> None:
                self._conditional(site, trip(), trip, roots, peels - 1)

            self._branch_on(condition, first_and_rest, nothing, roots, tidy)
            return
        tidy()
        with self.inside(site):
            loop = StagedLoop(self, site, self.state_of(roots), None, term_of_truth(condition))
            loop.run(lambda counter: term_of_truth(trip()), tidy)

    def _again(self, site: Site, test: Body, body: Body) -> Any:
        """Whether a `while` goes round again. After a `break` its test does not run."""
        tested = partial(self._tested, site, test)
        return self.truth(self.when(self._goes_on(site, body), tested, lambda: False, test))

    def _tested(self, site: Site, test: Body) -> Any:
        """Run the test. What a `:=` in it assigns must be carried from there into the body."""
        cells = variables_of(test)
        before = {name: contents_of(cells[name]) for name in site.assigned}
        truth = self.truth(test())
        known = self.plan[Decision.CARRY_FROM_TEST].get(site, frozenset())
        assigned = known | {n for n, old in before.items() if contents_of(cells[n]) is not old}
        if assigned != known:
            self.plan[Decision.CARRY_FROM_TEST][site] = assigned
            self.plan.has_widened |= site in self._loops
        return truth


class _Unrolling:
    """Keeps a loop that runs in Python within its limits, and says early if it will not fit."""

    def __init__(self, trace: Trace, spent: Counter[Site], site: Site, length: int | None) -> None:
        self._trace, self._spent, self._site, self.length = trace, spent, site, length
        self._trips, self._first, self._last = 0, trace.operations, trace.operations
        self._first_step, self.note = trace.steps, Unrolled(trace.location, site)
        trace.notes.unrolled.append(self.note)
        self._size = self._streak = 0
        """The operations of the latest trip, and how many trips in a row have had as many."""
        is_needed = site in trace.plan[Decision.UNROLL]
        self._budget = None if is_needed else trace.plan[Decision.TRY_UNROLLING].get(site)

    def count_trip(self) -> None:
        trace, spent = self._trace, self._spent
        self._trips += 1
        size, self._last = trace.operations - self._last, trace.operations
        spent[self._site] += size + _TRIP_COST
        self._size, self._streak = size, self._streak + 1 if size == self._size else 1
        left = (self.length or 0) - self._trips if self._trips >= _SAMPLE_TRIPS else 0
        foretold = left * (self._last - self._first) // self._trips
        if self._budget and spent[self._site] + foretold > self._budget:
            self.give_up()
        is_sure = self._site.stop is None  # no `break` or `return` can cut it short
        is_even = is_sure and self._streak >= _EVEN_TRIPS
        if trace.operations + foretold > 2 * MAX_OPERATIONS or (
            is_even and trace.operations + left * size > MAX_OPERATIONS
        ):
            trace.refuse_too_large()
        trace.steps += 1
        steps_left = is_sure * left * (trace.steps - self._first_step) // self._trips
        at_least = trace.steps + is_sure * max(left, 0)
        if at_least > MAX_STEPS or trace.steps + steps_left > 2 * MAX_STEPS:
            trace.refuse_too_long()

    def give_up(self) -> NoReturn:
        """End the attempt. The next compiles the loop after all, unless it needs Python values."""
        if self._budget:
            self._trace.plan.withdraw(Decision.TRY_UNROLLING, [self._site])
        self._trace.refuse(
            "this loop cannot be unrolled, because its condition is only known when it runs",
            "Loop over a range of a fixed length.",
            Unbounded,
        )
