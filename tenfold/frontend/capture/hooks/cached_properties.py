"""`functools.cached_property`, whose value depends on the moment of its first use.

That of an outside object is computed by plain Python before the compiled code runs, unless it reads
an array that the function has written by then. It is then traced, and stored after the call.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tenfold.frontend.tracer.trace import Trace
from tenfold.runtime.arrays.memory import may_overlap
from tenfold.runtime.guards import MISS, Source

if TYPE_CHECKING:
    from tenfold.frontend.capture.hooks.calls import PythonHooks


def storing(call: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a call that gives `CachedProperties.computed` beside the function's result."""

    def call_and_store(*arguments: Any) -> Any:
        if (both := call(*arguments)) is MISS:
            return MISS
        result, computed = both
        for owner, name, value in computed:
            vars(owner)[name] = value
        return result

    return call_and_store


class CachedProperties:
    def __init__(self, trace: Trace, calls: PythonHooks) -> None:
        self._trace, self._calls = trace, calls
        self.computed: list[tuple[Any, str, Any]] = []
        """The owner, the name and the value of each that the program computes."""
        self._known: dict[tuple[int, str], Any] = {}

    def get(self, owner: Any, source: Source | None, name: str) -> Any:
        """`source` is None for an object that the function has made."""
        if source is None:
            if name not in vars(owner):
                vars(owner)[name] = self._traced(owner, name)
            return vars(owner)[name]
        if (key := (id(owner), name)) not in self._known:
            self._known[key] = self._from_outside(owner, source, name)
        return self._known[key]

    def _traced(self, owner: Any, name: str) -> Any:
        return self._calls.callee(self._calls.state.member(type(owner), name).func)(owner)

    def _from_outside(self, owner: Any, source: Source, name: str) -> Any:
        trace, guards = self._trace, self._trace.guards
        if self._calls.is_rehearsal:
            return self._traced(owner, name)
        if trace.written and self._reads_written_array(owner, name):
            test = "in" if name in vars(owner) else "not in"
            guards.require(f"{guards.constant(name)} {test} {source.variable}.__dict__")
            if name not in vars(owner):
                return self._compute_in_program(owner, source, name)
        with self._calls.watchdog.paused():
            value = getattr(owner, name)
        return self._calls.inputs.capture(value, guards.attribute(source, name))

    def _compute_in_program(self, owner: Any, source: Source, name: str) -> Any:
        if self._trace.is_in_flow:
            self._trace.needs_unrolling(
                f"the cached property `{source.label}.{name}` reads an array that this function "
                "writes, and is first used inside a compiled loop or branch",
                "Read it once before that.",
            )
        self.computed.append((owner, name, value := self._traced(owner, name)))
        return value

    def _reads_written_array(self, owner: Any, name: str) -> bool:
        from tenfold.frontend.capture.trace_call import arrays_read_by  # it is built on the hooks

        written = [input.sample for input in self._trace.inputs if input.is_written]
        with self._calls.watchdog.paused():
            read = arrays_read_by(getattr(type(owner), name).func, owner)
        return any(may_overlap(a, b) for a in read for b in written)
