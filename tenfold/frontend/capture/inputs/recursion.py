"""Says early that a recursion which branches at every level will not fit in a trace."""

from __future__ import annotations

import collections
import math
from dataclasses import dataclass
from types import FrameType
from typing import Any, NoReturn

from tenfold.frontend.capture.control_flow.plan import Plan
from tenfold.frontend.tracer.trace import TooLarge, Trace
from tenfold.limits import MAX_FLOW_DEPTH, MAX_OPERATIONS, MAX_STEPS

# The whole is foretold only from this many levels, each of which makes that much more calls than
# the one below, and only after so much work, so that a lopsided tree is not taken for a full one.
_SAMPLE_LEVELS, _MIN_GROWTH, _SAMPLE_WORK = 6, 1.4, 4_000
# By how many times the forecast must pass a limit.
_MARGIN = 100


@dataclass
class _Call:
    operations_before: int
    calls: int = 1
    """Of the same function: this one, and those inside it that have returned."""
    largest: int = 0
    """The same count for the largest of those."""
    levels: int = 0
    """For how many levels that one's count has grown geometrically."""


class Recursion:
    def __init__(self, trace: Trace, plan: Plan) -> None:
        self._trace, self._plan = trace, plan
        self._open: dict[int, list[_Call]] = collections.defaultdict(list)

    def enter(self, frame: FrameType) -> Any:
        """Gives the frame's local trace function."""
        self._open[id(frame.f_code)].append(_Call(self._trace.operations))
        frame.f_trace_lines = False
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, value: Any) -> Any:
        if event == "return" and (callers := self._open[id(frame.f_code)]):
            call = callers.pop()
            if callers and self._trace.refusal is None:
                self._returned(call, callers)
        return self._on_event

    def _returned(self, call: _Call, callers: list[_Call]) -> None:
        growth = call.calls / max(call.largest, 1)
        levels = call.levels + 1 if growth >= _MIN_GROWTH else 0
        caller = callers[-1]
        caller.calls += call.calls
        if call.calls > caller.largest:
            caller.largest, caller.levels = call.calls, levels
        operations = self._trace.operations - call.operations_before
        if levels >= _SAMPLE_LEVELS and operations + call.calls >= _SAMPLE_WORK:
            share = max(operations / MAX_OPERATIONS, call.calls / MAX_STEPS)
            if math.log(share / _MARGIN) + len(callers) * math.log(min(growth, 2)) > 0:
                self._refuse()
        # Loops that were unrolled after a refusal multiply the calls at each of these levels.
        is_deep = min(len(callers), self._trace.scope.depth) >= MAX_FLOW_DEPTH // 2
        if self._plan.reason and is_deep and self._trace.operations >= _SAMPLE_WORK:
            self._refuse()

    def _refuse(self) -> NoReturn:
        self._trace.is_hopeless = True
        self._trace.refuse(
            "this recursion branches at every level, so that it would take more than "
            f"{MAX_OPERATIONS:,} operations, or {MAX_STEPS:,} steps",
            "Write it as a loop, or keep the results that it computes again.",
            TooLarge,
        )
