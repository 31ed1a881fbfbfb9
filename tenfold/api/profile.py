"""`f.profile`: one real call of instrumented code, and the charging of its times to source lines.

The call is made through a copy of the function that has traces of its own. So it compiles and
restarts as a first call does, and leaves the function's cache as it was.
"""

from __future__ import annotations

import dis
import gc
import linecache
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from tenfold.api.explain import Log
from tenfold.api.traces import Entry, Traces
from tenfold.dialect.syntax import printable
from tenfold.dialect.tensor.host_call import HostCallOp
from tenfold.frontend.capture.control_flow.loops import MAX_SHORT_TRIPS
from tenfold.frontend.capture.results import TracedCall
from tenfold.frontend.capture.syntax.opcodes import nested_code
from tenfold.frontend.capture.syntax.sources import excerpts_of
from tenfold.frontend.capture.watchdog import is_called_by_trace
from tenfold.frontend.interface import Restart
from tenfold.frontend.tracer.plan import Decision, Plan, Unrolled
from tenfold.frontend.tracer.trace import Trace, refuse
from tenfold.jit.devices import backend_for
from tenfold.jit.instrumented import Instrumented, Timing, instrumented
from tenfold.jit.profile import Profile, Row, duration
from tenfold.lock import COMPILING
from tenfold.lowering.sections import Line

# Threads could have mattered to code that has taken this long, and this share of the call.
MIN_SERIAL_SECONDS, MIN_SERIAL_SHARE = 1e-4, 0.01
# A loop is marked as a whole if this share of its time is on one thread.
SERIAL_SHARE_OF_LOOP = 0.9
# A kernel that is quicker than this each time is too small to be shared out.
MIN_KERNEL_SECONDS = 5e-6
# A section that gives a line less than this share of its time does not make that an estimate.
MIN_SHARE_OF_LINE = 0.1


class ProfiledTraces(Traces):
    """The traces of one profiled call. Each is instrumented, and runs once."""

    def __init__(self, ordinary: Traces, function: Callable[..., Any]) -> None:
        super().__init__()
        self.policy = ordinary.policy.copy()
        self._log = Log(function, is_users=False)
        self._name = getattr(function, "__name__", type(function).__name__)
        self._finished: TracedCall | None = None
        self._for_good: list[Timing] = []
        """The host calls of undone runs that the later ones skip, such as `print`."""

    def profile(self, call: Callable[[], Any]) -> Profile:
        """Make a call that uses these traces."""
        if is_called_by_trace():
            refuse(
                "`profile` cannot be used inside a compiled function",
                "Profile the outermost function: that shows the lines of those that it calls.",
            )
        start = time.perf_counter()
        result = call()
        if (traced := self._finished) is None:
            seconds = time.perf_counter() - start
            return Profile(self._name, "in plain Python, with no compiling", result, seconds, [])
        seconds = self._seconds + sum(timing.seconds for timing in self._for_good)
        with COMPILING:  # finding a source changes the warning filters, which all threads share
            lines = _Lines(traced.trace.guards.functions)
        lines.charge(self._code.timings() + self._for_good, seconds)
        for line, mark in _unrolled(traced.trace):
            lines.marks[line].append(mark)
        return Profile(self._name, self._code.about, result, seconds, lines.rows())

    def _code_for(self, device: str) -> Instrumented:
        self._code = instrumented(backend_for(device), device)
        return self._code

    def _first_entry(self, entry: Entry, traced: TracedCall, journal: Any) -> Entry:
        first_call, code = super()._first_entry(entry, traced, journal), self._code

        def timed(*call: Any) -> Any:
            if gc.isenabled():
                gc.collect()  # or the run would pay for the compiler's garbage
            try:
                with code.measuring():
                    start = time.perf_counter()
                    result = first_call(*call)
                    self._seconds = time.perf_counter() - start
            except Restart:
                kept = (timing for timing in code.timings() if _runs_once(timing, traced))
                self._for_good += [timing._replace(calls=0) for timing in kept]
                raise
            self._finished = traced
            return result

        return timed


def _runs_once(timing: Timing, traced: TracedCall) -> bool:
    """Whether it is a host call that cannot be undone."""
    call, sites = timing.section.call, traced.sites._sites
    return isinstance(call, HostCallOp) and sites[call.site.data - 1].instead is not None


def _unrolled(trace: Trace) -> Iterator[tuple[Line, str]]:
    """The mark of each loop that has made copies of its body."""
    arrivals: dict[tuple[Line, str], list[int]] = defaultdict(list)
    for loop in trace.notes.unrolled:
        line = printable(loop.location.file), loop.location.line
        arrivals[line, _why_unrolled(loop, trace.plan)].append(loop.trips)
    for (line, why), trips in arrivals.items():
        if max(trips) > 1:
            places = f" in {len(trips):,} places" * (len(trips) > 1)
            yield line, f"unrolled ({sum(trips):,} trips{places}): {why}"


def _why_unrolled(loop: Unrolled, plan: Plan) -> str:
    if isinstance(reason := plan[Decision.UNROLL].get(loop.site), Exception):
        # A refusal reads "file:line, in function: cause. Way out."
        found = re.search(r":(\d+), in [^:]*: (.*?)\.(?: [A-Z`]|$)", str(reason), re.MULTILINE)
        return f"on line {found[1]}, {found[2]}" if found else str(reason).partition("\n")[0]
    if reason:
        return "Python makes text of its values"
    if plan[Decision.TRY_UNROLLING].get(loop.site):
        return "it is small, and may need Python's own values"
    is_short = loop.site is None or loop.trips <= MAX_SHORT_TRIPS
    return "it is short" if is_short else "it runs over Python objects"


class _Lines:
    """The source lines of the functions that a trace has reached, with their times and marks."""

    def __init__(self, functions: Iterable[FunctionType]) -> None:
        self._parts: dict[Line, list[tuple[float, Timing]]] = defaultdict(list)
        self.marks: dict[Line, list[str]] = defaultdict(list)
        self._sources: dict[Line, str] = {}
        self._functions: dict[Line, str] = {}
        self._order: dict[str, int] = {}
        """The functions by name, in the order in which they were reached."""
        for function in {id(f.__code__): f for f in functions}.values():
            self._read(function)

    def _read(self, function: FunctionType) -> None:
        code = function.__code__
        file, name = printable(code.co_filename), code.co_qualname.rpartition("<locals>.")[2]
        numbers = {line for part in nested_code(code) for *_, line in part.co_lines() if line}
        self._order.setdefault(name, len(self._order))
        for number in numbers:
            self._functions.setdefault((file, number), name)
        excerpts = excerpts_of([function])
        for excerpt in excerpts:
            for number, text in enumerate(excerpt.text.split("\n"), excerpt.first_line):
                if len(text) > len(self._sources.get((file, number), "")):  # a lambda's is a part
                    self._sources[file, number] = text.rstrip().expandtabs(4)
        for number in () if excerpts else _loops_in(code):
            self.marks[file, number].append("a loop here is unrolled, for want of its source")

    def charge(self, timings: list[Timing], total: float) -> None:
        calls: dict[Line, Counter[str]] = defaultdict(Counter)
        for timing in timings:
            section, whole = timing.section, sum(timing.section.costs.values())
            for line, cost in section.costs.items():
                self._parts[line].append((timing.seconds * cost / whole, timing))
                if section.call is not None and timing.calls:
                    calls[line][_label(section.call.host_call().callee)] += timing.calls
        for line, counts in calls.items():
            listed = (f"{label} ({_times(count)})" for label, count in counts.items())
            self.marks[line].append(f"ran in Python: {', '.join(listed)}")
        for line, seconds in _serial_seconds(timings).items():
            if seconds >= max(MIN_SERIAL_SECONDS, MIN_SERIAL_SHARE * total):
                is_most = 2 * seconds >= sum(part for part, _ in self._parts.get(line, ()))
                part = "" if is_most else f" for {duration(seconds)}"
                self.marks[line].append(f"ran on one thread{part}")

    def rows(self) -> list[Row]:
        rows = map(self._row, {*self._parts, *self.marks})
        last = len(self._order)
        return sorted(rows, key=lambda r: (self._order.get(r.function, last), r.file, r.line))

    def _row(self, line: Line) -> Row:
        parts = self._parts.get(line, [])
        seconds = sum((part for part, _ in parts), 0.0)
        # Equal sections count together, since unrolling makes many small ones.
        by_kind: dict[tuple[frozenset[Line], bool], float] = defaultdict(float)
        for part, timing in parts:
            by_kind[frozenset(timing.section.costs), timing.is_sampled] += part
        least = min(MIN_SHARE_OF_LINE * seconds, max(by_kind.values(), default=0))
        main = [kind for kind, part in by_kind.items() if part >= least]
        others = tuple(sorted({other for lines, _ in main for other in lines} - {line}))
        is_estimate = bool(others) or any(is_sampled for _, is_sampled in main)
        text = self._functions.get(line, ""), self._sources.get(line, "")
        if not any(text):  # the caller's, if the function is not the user's
            text = "", linecache.getline(*line).strip()
        return Row(*line, *text, seconds, is_estimate, others, tuple(self.marks.get(line, ())))


def _serial_seconds(timings: list[Timing]) -> dict[Line, float]:
    """The time on one thread, by the line to mark: a loop, a scan, or a kernel's costliest."""
    margins: dict[Line, float] = defaultdict(float)
    for timing in timings:
        for line in timing.section.loop_lines:
            margins[line] += timing.seconds * (timing.is_serial - SERIAL_SHARE_OF_LOOP)
    serial: dict[Line, float] = defaultdict(float)
    for timing in (timing for timing in timings if timing.is_serial):
        section, costs = timing.section, timing.section.costs
        if loops := [line for line in section.loop_lines if margins[line] > 0]:
            serial[loops[0]] += timing.seconds
        elif section.is_kernel and costs and timing.seconds >= MIN_KERNEL_SECONDS * timing.runs:
            serial[section.ordered or max(costs, key=costs.__getitem__)] += timing.seconds
    return serial


def _label(callee: str) -> str:
    """A host call's name as a user knows it, with no private module."""
    if callee in ("pin", "unpin"):
        return "carrying an object"
    return callee if " " in callee else re.sub(r"(?<=\.)(_\w+\.)+", "", callee)


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def _loops_in(code: CodeType) -> set[int]:
    """The lines of the `for` loops in the bytecode, and those at which other loops start over."""
    lines = set()
    for part in nested_code(code):
        by_offset = {step.offset: step for step in dis.get_instructions(part)}
        for step in by_offset.values():
            if step.opcode in dis.hasjrel and step.argval < step.offset:
                positions = by_offset[step.argval].positions
                lines.add(positions.lineno if positions else None)
    return set(filter(None, lines))
