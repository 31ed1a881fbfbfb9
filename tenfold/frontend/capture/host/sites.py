"""Sites: the Python side of each host call, as a function that is nested in the trace's entry.

    def call(args, kwargs, function, journal):
     ...the guards...
     def site1(a0, a1):                  # `print("step", i, x)`
      c3(c4, a0, a1)
     sites = ((v2,), site1)              # first, what keeps the arguments' memory alive
     r = program(v2, int64(id(sites)))

Being nested, a site sees the values that the guards have fetched, and the run-time objects, which
are variables of the entry. Its code is then moved to the user's line, for tracebacks and logs.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import i64
from xdsl.ir import Attribute, SSAValue

from tenfold.dialect.control_flow import origins_of
from tenfold.dialect.syntax import printable
from tenfold.dialect.tensor.host_call import HostCallOp
from tenfold.dialect.tensor.library import Array
from tenfold.frontend.capture.host.borrowing import ARGUMENTS, mark_borrowed
from tenfold.frontend.capture.host.journal import Event
from tenfold.frontend.capture.host.predictions import Feedback
from tenfold.frontend.capture.host.runs import Run
from tenfold.frontend.capture.syntax.opcodes import relocated
from tenfold.frontend.tracer.locations import Location
from tenfold.frontend.tracer.trace import Input, Trace
from tenfold.runtime.cpu.native import runtime
from tenfold.runtime.guards import Attribute as AttributeOf
from tenfold.runtime.guards import Matches, Source


class ForRestart(str):
    """A line that is left out if no restart can come after its site."""


class IfLearning(ForRestart):
    """A line for a trace that has a trap, and so is likely to restart."""


class IfWatching(ForRestart):
    """One that is also left out if there is no outside state to watch."""


@dataclass
class Site:
    """One function. The program passes its `scalars`, its `ins` and its `outs`, in that order."""

    location: Location
    lines: list[str] = field(default_factory=list)
    scalars: list[SSAValue] = field(default_factory=list)
    ins: list[Array] = field(default_factory=list)
    outs: list[Array] = field(default_factory=list)
    assigned: list[str] = field(default_factory=list)
    """The variables of the run-time objects that it gives."""
    instead: str | None = None
    """The line for a rehearsal, if the call cannot be undone."""
    event: Event | None = None
    """Its call, if that goes into the journal."""
    may_restart: bool = False
    is_in_flow: bool = False
    written: Sequence[Input] = ()
    """The inputs that the program has written by then."""

    @property
    def parameters(self) -> list[str]:
        counts = {"n": len(self.scalars), "a": len(self.ins), "w": len(self.outs)}
        return [f"{letter}{n}" for letter, count in counts.items() for n in range(count)]

    def drop(self, kind: type[ForRestart]) -> None:
        self.lines[:] = [line for line in self.lines if type(line) is not kind]

    def definition(self, name: str, *, for_restart: bool = False) -> list[str]:
        head = [f"nonlocal {', '.join(self.assigned)}"] * bool(self.assigned)
        lines = [line for line in self.lines if for_restart or not isinstance(line, ForRestart)]
        return [f"def {name}({', '.join(self.parameters)}):", *indented([*head, *lines, "pass"])]


class Native(NamedTuple):
    """What a draw's op needs beyond its site's operands, for a CPU to make it in native code."""

    lease: list[str]
    """The lines of the function that gives the generator."""
    scalars: list[SSAValue]
    ins: list[Array]


def indented(lines: Iterable[str]) -> list[str]:
    return [type(line)(f" {line}") for line in lines]


class Sites:
    """The sites of one trace."""

    def __init__(self, trace: Trace, feedback: Feedback) -> None:
        self._trace, self.feedback = trace, feedback
        self._version = feedback.version
        self._sites: list[Site] = []
        self._ops: dict[HostCallOp, Site] = {}
        self._address: Input | None = None
        self._variables = (f"p{n}" for n in itertools.count())
        self._lenders: list[Input] = []
        self.locations: dict[str, Location] = {}
        """Of each nested function, by its name."""
        self.adopts = self.has_traps = self._is_drawing = False
        self._undoes_inputs = True
        self._native: Native | None = None
        self._leases: dict[tuple[str, ...], int] = {}

    @property
    def is_outdated(self) -> bool:
        return self._version != self.feedback.version

    def variable(self, site: Site) -> str:
        """A new variable for a run-time object, which this site assigns."""
        site.assigned.append(next(self._variables))
        return site.assigned[-1]

    def emit(self, site: Site, label: str, types: Sequence[Attribute] = ()) -> Sequence[SSAValue]:
        """Add the op that calls a site, and give its results."""
        trace = self._trace
        if self._address is None:
            self._address = trace.add_input(Source("address").labelled("sites"), np.int64(0), i64)
        draw = self._as_draw(site) if self._is_drawing and types else None
        number, scalars = self._add(site), [self._address.value, *site.scalars]
        op = HostCallOp.of(printable(label), number, scalars, site.ins, site.outs, types, draw)
        self._ops[trace.builder.insert(op)] = site
        trace.operations += 1
        trace.may_raise = True
        trace.scope.reads.clear()
        return op.results

    def _add(self, site: Site) -> int:
        self._sites.append(site)
        site.is_in_flow = self._trace.is_in_flow
        site.written = [input for input in self._trace.inputs if input.is_written]
        self.locations[f"site{len(self._sites)}"] = site.location
        return len(self._sites)

    @contextmanager
    def drawing(self, native: Native | None = None) -> Iterator[None]:
        """A context for tracing one call that is a random draw. Only its own site has results."""
        outer = self._is_drawing, self._native
        self._is_drawing, self._native = True, native or self._native
        try:
            yield
        finally:
            self._is_drawing, self._native = outer

    def _as_draw(self, site: Site) -> int:
        """The number of the draw's lease, which those of one generator share; or else 0."""
        if (native := self._native) is None:
            return 0
        site.scalars += native.scalars
        site.ins += native.ins
        if (key := tuple(native.lease)) not in self._leases:
            self._leases[key] = self._add(Site(site.location, native.lease))
        return self._leases[key]

    def finish(self, definitions: list[str], mailbox: Input | None, module: str) -> None:
        """Take what the entry needs from the IR, which lowering is about to change.

        The `definitions` and the `mailbox` are those of the checkpoints. The sites are to look
        like code of the `module`.
        """
        self._definitions, self._mailbox, self._module = definitions, mailbox, module
        lent = {root for op in self._ops for a in op.arrays for root in origins_of(a.buffer)}
        self._lenders = [input for input in self._trace.inputs if input.value in lent]
        opaque = {op: s.event for op, s in self._ops.items() if s.event and s.event.is_opaque}
        # Before a trap there are calls whose writes the IR does not show yet.
        if opaque and not self.has_traps and self._trace.placement.device == "cpu":
            self._undoes_inputs = ARGUMENTS in mark_borrowed(self._trace.outermost.block, opaque)
        for site in () if self.has_traps else self._sites:
            site.drop(IfLearning)
        self._ops.clear()
        if self._version or any(site.may_restart for site in self._sites):
            version = AttributeOf(
                self._trace.guards.root(self.feedback, "the host calls"), "version"
            )
            self._trace.guards.require(Matches(version, self._version))

    def around(self, call: list[str], *, is_rehearsal: bool) -> list[str]:
        """The entry's lines, around those that call the program. A rehearsal is always undone."""
        constant, sites = self._trace.guards.constant, self._sites
        last = max((n for n, site in enumerate(sites) if site.may_restart), default=-1)
        # In a loop, what comes later in the trace may come earlier in the run.
        while 0 <= last < len(sites) - 1 and sites[last].is_in_flow and sites[last + 1].is_in_flow:
            last += 1
        if is_rehearsal:
            last, call = len(sites) - 1, [*call, "run.trap()"]
        lines = [f"{name} = None" for site in sites for name in site.assigned] + self._definitions
        store = "lambda: flush(mailbox)" if self._mailbox else None
        for number, site in enumerate(sites):
            if is_rehearsal and site.instead is not None:
                site.lines = [site.instead]
            lines += site.definition(f"site{number + 1}", for_restart=number <= last)
        if sites:
            kept = "".join(f"{input.source}, " for input in self._lenders)
            functions = ", ".join(f"site{number + 1}" for number in range(len(sites)))
            lines += [
                f"sites = ({kept}), {functions}",
                f"address = {constant(np.int64)}(id(sites))",
            ]
        if last >= 0 and self._undoes_inputs:
            inputs = (
                self._trace.inputs
                if sites[last].is_in_flow or is_rehearsal
                else sites[last].written
            )
            lines += [
                f"run.save({i.source})" for i in inputs if i.is_written and i is not self._mailbox
            ]
        handler, ends = [f"except BaseException as e: run.unwind(e, {store}); raise"], []
        if store is None and not any("run." in line or "journal." in line for line in lines):
            handler = []
        else:
            head = [f"run = {constant(Run)}({constant(self.feedback)}, journal)"]
            head += ["journal = run.open_journal()"] * any("journal." in line for line in lines)
            lines = head + lines
        if self.adopts and self._trace.placement.device == "cpu":
            variable, pool = map(constant, runtime().allocator)
            lines.append(f"token = {variable}.set({pool})")
            ends = [f"finally: {variable}.reset(token)"]
        return lines + (["try:", *indented(call), *handler, *ends] if handler or ends else call)

    def relocate(self, entry: Callable[..., Any]) -> None:
        """Make each site of a generated entry look like the user's line."""

        def moved(code: Any) -> Any:
            location = self.locations.get(code.co_name) if type(code) is CodeType else None
            return (
                code
                if location is None
                else relocated(code, location.file, location.line, location.function)
            )

        if self.locations:
            entry.__code__ = entry.__code__.replace(
                co_consts=tuple(map(moved, entry.__code__.co_consts))
            )
            entry.__globals__["__name__"] = self._module
