"""The traced functions that are running: where they are, and what state they can reach."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

from tenfold.frontend.capture.control_flow.mutable_state import MutableState
from tenfold.frontend.capture.inputs.kinds import is_immutable, is_plain_builtin, is_unique
from tenfold.frontend.capture.inputs.members import is_user_function
from tenfold.frontend.tracer.locations import frames
from tenfold.frontend.tracer.trace import Trace

if TYPE_CHECKING:
    from tenfold.frontend.capture.hooks.calls import PythonHooks


class CallStack:
    def __init__(self, calls: PythonHooks, trace: Trace) -> None:
        self._calls, self._trace = calls, trace
        self.iterating: list[Iterator[Any]] = []
        """The iterators of the loops that run in Python, which no variable holds."""
        self._arrivals: Counter[Hashable] = Counter()

    def hooked_frames(self) -> Iterator[FrameType]:
        calls = itertools.takewhile(lambda frame: frame is not self._trace.caller, frames())
        return (frame for frame in calls if self._calls.is_hooked(frame.f_code))

    def call_path(self, site: Hashable) -> Hashable:
        """The site, with the calls that have led to it."""
        return site, *((id(frame.f_code), frame.f_lasti) for frame in self.hooked_frames())

    def key_for(self, site: Hashable) -> Hashable:
        """The same on each pass, for the same arrival at a site."""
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
        """Whether it counts for its identity, which the next pass would not find again."""
        lasts = is_immutable(value) or is_unique(value) or is_plain_builtin(value)
        return self._calls.watchdog.is_local(value) or not (
            lasts or self._calls.inputs.is_object(value)
        )

    def _search(self, roots: list[Any], skips: Callable[[Any], bool], enters: bool) -> MutableState:
        with self._calls.watchdog.paused(), self._calls.watchdog.away():
            return MutableState(roots, skips, enters)

    def _is_outside(self, value: Any) -> bool:
        is_foreign = is_user_function(value) and not self._calls.watchdog.is_local(value)
        return is_foreign or self._calls.state.state_source(value) is not None
