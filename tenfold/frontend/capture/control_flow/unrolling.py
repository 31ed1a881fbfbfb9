"""Keeps a loop that runs in Python within its limit, and says early that it will not fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

from tenfold.errors import TraceError
from tenfold.frontend.capture.syntax.sites import Site
from tenfold.frontend.tracer.trace import TooLarge
from tenfold.limits import MAX_OPERATIONS, MAX_STEPS

if TYPE_CHECKING:
    from tenfold.frontend.capture.control_flow.staging import Flow

# The size of the whole is foretold from this many iterations.
_SAMPLE_TRIPS = 16
# Against a budget, an iteration counts as this many operations even if it has none.
_TRIP_COST = 4


class Unrolling:
    def __init__(self, flow: Flow, site: Site, length: int | None) -> None:
        self._flow, self._site, self.length = flow, site, length
        self._trips, self._first, self._last = 0, flow.trace.operations, flow.trace.operations
        self._first_step = flow.trace.steps
        self._budget = 0 if site in flow.plan.unrolled else flow.plan.budgets.get(site, 0)

    def count_trip(self) -> None:
        trace, spent = self._flow.trace, self._flow.spent
        self._trips += 1
        spent[self._site] += trace.operations - self._last + _TRIP_COST
        self._last = trace.operations
        left = (self.length or 0) - self._trips if self._trips >= _SAMPLE_TRIPS else 0
        foretold = left * (self._last - self._first) // self._trips
        if self._budget and spent[self._site] + foretold > self._budget:
            self.give_up()
        if trace.operations + foretold > 2 * MAX_OPERATIONS:
            trace.refuse_too_large()
        trace.steps += 1
        is_sure = self._site.stop is None  # no `break` or `return` can cut it short
        steps_left = is_sure * left * (trace.steps - self._first_step) // self._trips
        at_least = trace.steps + is_sure * max(left, 0)
        if at_least > MAX_STEPS or trace.steps + steps_left > 2 * MAX_STEPS:
            trace.refuse_too_long()

    def give_up(self) -> NoReturn:
        """The next pass compiles the loop after all, or else its need of Python values is told."""
        if self._budget:
            self._flow.plan.give_up_unrolling([self._site])
        self._flow.trace.refuse(
            "this loop cannot be unrolled, because its condition is only known when it runs",
            "Loop over a range of a fixed length.",
            Unbounded,
        )


class Unbounded(TraceError):
    """Of a loop that was to be unrolled."""


def explained(refusal: Exception, reason: Exception | None) -> Exception:
    """The error to show, if unrolling was tried for this reason and has failed too."""
    if reason is None or not isinstance(refusal, TooLarge | Unbounded):
        return refusal
    if isinstance(refusal, Unbounded):
        return reason
    first, newline, quoted = str(reason).partition("\n")
    note = (
        f" Unrolling the loop instead would take more than {MAX_OPERATIONS:,} operations, or "
        f"{MAX_STEPS:,} steps."
    )
    return type(reason)(first + note + newline + quoted)
