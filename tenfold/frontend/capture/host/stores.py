"""Writes the places that a function stores into back to Python, however its program ends.

When it ends well, each stored value is one more result. But a program that fails has no results,
and the stores before the failure must stay. So wherever it may fail, it first takes a *checkpoint*
of the places that have changed:

    self.total = t + v                mailbox[3] = bits(t + v); mailbox[0] = 1
    self.w = w * 2                    host call: run.kept[2] = (w * 2,); mailbox[1] = 2

The mailbox is an argument, whose writes outlast an error. A number costs a loop only two stores.
The entry reads the mailbox after a failure, and before Python gets to see an outside object.

Between the edges of loops and branches the mailbox may lag. At each edge it is up to date.
"""

from __future__ import annotations

import operator
from collections import deque
from typing import Any

import numpy as np
from xdsl.dialects.builtin import f64

from tenfold.dialect.kernel.accesses import Address, StoreOp
from tenfold.dialect.layout import Layout
from tenfold.dialect.tensor.library import Array
from tenfold.frontend.capture.host.boxing import Boxing, lasting
from tenfold.frontend.capture.host.sites import ForRestart, Site, Sites, indented
from tenfold.frontend.capture.inputs import kinds
from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.capture.inputs.places import (
    ATTRIBUTE,
    DELETED,
    ITEM,
    Place,
    is_unstored,
    write,
)
from tenfold.frontend.capture.rebuilding import Rebuilder, is_identifier
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.ir.terms import Term, constant
from tenfold.frontend.tracer.plan import Decision
from tenfold.frontend.tracer.scalar_kinds import INT
from tenfold.frontend.tracer.trace import Input, Trace
from tenfold.frontend.tracer.values import Traced
from tenfold.runtime.guards import Source

_FIRST_CAPACITY = 32


def write_back(place: Place, rebuilder: Rebuilder) -> str:
    """The line that stores what a place holds now."""
    assert place.target is not None
    (access, owner, key, _), value = place.target, rebuilder.name(place.value)
    if not any(is_unstored(option) or option is DELETED for option in place.options):
        if access is ITEM:
            return f"{owner}[{key}] = {value}"
        if access is ATTRIBUTE and is_identifier(key):
            return f"{owner}.{key} = {value}"
    return f"{rebuilder.constant(write)}({place.target.place(rebuilder.constant)}, {value})"


class Checkpoints(Internal):
    """The checkpoints of one attempt."""

    def __init__(self, trace: Trace, inputs: InputCapture, sites: Sites) -> None:
        self._trace, self._inputs, self._sites = trace, inputs, sites
        self.mailbox: Input | None = None
        self._capacity: int = trace.plan[Decision.WIDEN_MAILBOX].get(None, _FIRST_CAPACITY)
        self._used = self._count = 0
        self._cells: dict[Place, int] = {}
        """Where the mailbox has the number of each place's latest checkpoint."""
        self._contents: dict[Place, list[Any]] = {}
        self._lines: list[str] = []
        self._is_busy = False

    def take(self) -> None:
        """Bring the mailbox up to date."""
        if self._is_busy:
            return
        self._is_busy = True
        try:
            for place in self._inputs.places.by_identity.values():
                now, then = self._contents_of(place.value), self._contents.get(place, ())
                is_same = len(now) == len(then) and all(map(operator.is_, now, then))
                if place.may_be_stored and not is_same:
                    self._contents[place] = now
                    self._save(place)
        finally:
            self._is_busy = False

    def assume_taken(self) -> None:
        """Call this at an edge of a loop or a branch, where the places get other names."""
        places = self._inputs.places.by_identity.values()
        self._contents = {place: self._contents_of(place.value) for place in places}

    def _contents_of(self, value: Any) -> list[Any]:
        """A stored value, and all in it that the function could replace."""
        found, seen = [value], set[int]()
        for part in found:
            kind = type(part)
            if id(part) in seen or self._inputs.source_of(part) is not None:
                continue
            seen.add(id(part))
            if issubclass(kind, Traced):
                found += [getattr(part, name) for name in kind.MUTABLE]
            elif issubclass(kind, list | tuple | set | deque | dict):
                found += [*part, *part.values()] if issubclass(kind, dict) else part
            elif kinds.is_plain_record(kind):
                found += [item for _, item in kinds.attributes_of(part)]
        return found

    def _save(self, place: Place) -> None:
        site, self._count = Site(self._trace.location), self._count + 1
        boxing = Boxing(self._trace, self._inputs, site, as_tensors=True, is_kept=True)
        site.lines.append(write_back(place, boxing))
        number, constant_ = self._count, self._trace.guards.constant
        if site.ins:
            operands = "".join(f"{constant_(lasting)}({name}), " for name in site.parameters)
            operands = (
                operands
                if self._trace.placement.device != "cpu"
                else ", ".join([*site.parameters, ""])
            )
            keep = Site(site.location, [f"run.kept[{number}] = {operands}"], site.scalars, site.ins)
            self._sites.emit(keep, f"a store to {place.label}")
            arguments = [f"*run.kept[{number}]"]
        else:
            arguments = []
            for value in site.scalars:
                position = self._post(Term(value), self._reserve())
                arguments.append(f"{'floats' if value.type == f64 else 'ints'}[{position}]")
        if place not in self._cells:
            self._cells[place] = self._reserve()
        self._post(constant(number, INT), self._cells[place])
        self._lines += site.definition("store")
        self._lines.append(
            f"if ints[{self._cells[place]}] == {number}: store({', '.join(arguments)})"
        )

    def _reserve(self) -> int:
        self._used += 1
        return self._used - 1

    def _post(self, term: Term, position: int) -> int:
        trace = self._trace
        if position >= self._capacity:
            trace.plan.set(Decision.WIDEN_MAILBOX, None, 4 * self._capacity)
            trace.retry()
        word = term if term.dtype == INT else term.bitcast(INT)
        trace.builder.insert(StoreOp.of(word.value, self._input().value, Address((), position)))
        return position

    def _input(self) -> Input:
        if self.mailbox is None:
            source, sample = Source("mailbox").labelled("mailbox"), np.zeros(self._capacity, INT)
            self.mailbox = self._trace.add_input(
                source, sample, Layout.dense(sample.shape).memref(INT)
            )
            self.mailbox.is_written = True
        return self.mailbox

    def flush(self, site: Site) -> None:
        """Let a site make the stores so far, since what it calls may look at their places."""
        if self._inputs.places.by_identity:
            mailbox, name = self._input(), "mailbox"
            if self._trace.placement.device != "cpu":
                site.ins.append(Array.of(mailbox.value, Layout.dense((self._capacity,))))
                name = f"a{len(site.ins) - 1}.to_host()"
            site.lines += [ForRestart("save_places()"), f"flush({name})"]

    def definitions(self) -> list[str]:
        """The entry's lines for the mailbox, `flush` and `save_places`."""
        if self.mailbox is None:
            return []
        constant_ = self._trace.guards.constant
        saves = [
            f"run.save_place({place.target.place(constant_)})"
            for place in self._cells
            if place.target
        ]
        return [
            f"mailbox = {constant_(np.zeros)}({self._capacity}, {constant_(INT)})",
            "def flush(words):",
            *indented(["ints, floats = words.tolist(), words.view(float).tolist()", *self._lines]),
            "def save_places():",
            *indented([*saves, "pass"]),
        ]
