"""`functools.cached_property`, whose value depends on the moment of its first use.

That of an outside object is computed by plain Python before the compiled code runs, unless it reads
an array that the function has written by then. It is then traced, and stored after the call.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tenfold.frontend.capture.inputs.input_capture import InputCapture
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.trace import current
from tenfold.runtime.arrays.memory import Memory, may_overlap
from tenfold.runtime.guards import Attribute, Contains, Lacks, Source

ArraysRead = Callable[[Callable[..., Any], Any], list[Memory]]
"""Takes a function and its argument, and gives the outside arrays that the call may read."""


class CachedProperties(Internal):
    """The cached properties that one attempt has used."""

    def __init__(self, inputs: InputCapture, arrays_read_by: ArraysRead | None) -> None:
        """A rehearsal, which must leave no mark, has no `arrays_read_by`."""
        self._inputs, self._arrays_read_by = inputs, arrays_read_by
        self.computed: list[tuple[Any, str, Any]] = []
        """The owner, the name and the value of each that the program computes."""
        self._known: dict[tuple[int, str], Any] = {}

    def get(self, owner: Any, source: Source | None, name: str, trace_it: Callable[[], Any]) -> Any:
        """The property's value. `source` is None for an object that the function has made."""
        if source is None:
            if name not in vars(owner):
                vars(owner)[name] = trace_it()
            return vars(owner)[name]
        if (key := (id(owner), name)) not in self._known:
            self._known[key] = self._from_outside(owner, source, name, trace_it)
        return self._known[key]

    def _from_outside(
        self, owner: Any, source: Source, name: str, trace_it: Callable[[], Any]
    ) -> Any:
        trace, inputs = current(), self._inputs
        if self._arrays_read_by is None:
            return trace_it()
        written = [input.sample for input in trace.inputs if input.is_written]
        with inputs.watchdog.paused():
            read = self._arrays_read_by(getattr(type(owner), name).func, owner) if written else []
        if any(may_overlap(a, b) for a in read for b in written):
            guard = Contains if name in vars(owner) else Lacks
            trace.guards.require(guard(Attribute(source, "__dict__"), name))
            if guard is Lacks:
                if trace.is_in_flow:
                    trace.needs_unrolling(
                        f"the cached property `{source.label}.{name}` reads an array that this "
                        "function writes, and is first used inside a compiled loop or branch",
                        "Read it once before that.",
                    )
                self.computed.append((owner, name, value := trace_it()))
                return value
        with inputs.watchdog.paused():
            value = getattr(owner, name)
        return inputs.capture(value, trace.guards.attribute(source, name))
