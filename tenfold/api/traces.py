"""The traces of one compiled function: how they are made, found again and evicted.

The compiler is imported only when it is first needed, since xDSL and LLVM take most of a second.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfold.frontend.capture.specialization import SpecializationPolicy
from tenfold.frontend.interface import PythonCall, Restart
from tenfold.frontend.trace_cache import TraceCache
from tenfold.jit.devices import backend_for
from tenfold.runtime.guards import MISS

if TYPE_CHECKING:
    from tenfold.api.explain import Assumptions, Log
    from tenfold.frontend.capture.results import TracedCall
    from tenfold.jit.compiler import CodeCache

# The arrays that its traces may hold, apart from the latest few, among which calls may alternate.
MAX_CONSTANT_BYTES = 128 << 20
MIN_TRACES = 4

# The functions whose unpickled copies share traces, which are kept while no copy exists.
MAX_UNPICKLED = 64

# Takes the arguments, the keyword arguments and the plain function.
Entry = Callable[[tuple[Any, ...], dict[str, Any], Any], Any]


@dataclass(eq=False)
class CachedTrace:
    """A trace that is ready to be called."""

    entry: Entry
    assumptions: Assumptions
    constants: dict[int, tuple[object, int]]
    """By id, each array that it holds, and its bytes."""
    feedback: object


class Traces:
    """The traces of a function. Their guards cover the function too, so its copies share them."""

    def __init__(self) -> None:
        self.policy = SpecializationPolicy()
        self._cache: TraceCache[CachedTrace] = TraceCache()
        self._code_by_device: dict[str, CodeCache] = {}
        self._log: Log | None = None

    @property
    def compiles(self) -> int:
        return sum(code.compiles for code in self._code_by_device.values())

    def candidates(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[CachedTrace]:
        yield from self._cache[_key(args, kwargs, with_ints=True)]
        yield from self._cache[_key(args, kwargs, with_ints=False)]

    def compile(self, call: PythonCall, is_users: bool) -> tuple[Entry, Entry]:
        """Trace and compile a call. Gives its entry, and one for this call, which must not miss."""
        from tenfold.api.explain import Assumptions, Log
        from tenfold.frontend.capture.fixpoint import trace_call
        from tenfold.frontend.capture.host.predictions import Feedback

        function = call.function
        if call.feedback is not None:
            self._cache.discard([old for old in self._cache if old.feedback is call.feedback])
        elif is_users:
            call = call._replace(feedback=Feedback())
        traced, self.policy = trace_call(call, self.policy)
        code = self._code_for(traced.device)
        log = self._log = self._log or Log(function, is_users=is_users)
        assumptions, earlier = Assumptions(traced), (kept.assumptions for kept in self._cache)
        if traced.error is not None:
            log.report(assumptions, earlier, False, call.journal)
            raise traced.run_until_error(code, call)
        constants, compiles_before = traced.constants(), code.compiles
        traced.trace.guards.pass_in(function)
        entry = traced.compile(code)
        log.report(assumptions, earlier, code.compiles > compiles_before, call.journal)
        evicted = self._add(CachedTrace(entry, assumptions, constants, call.feedback), call)
        log.note_evicted(trace.assumptions for trace in evicted)
        return entry, self._first_entry(entry, traced, call.journal)

    def _first_entry(self, entry: Entry, traced: TracedCall, journal: Any) -> Entry:
        return functools.partial(_first_call, entry, traced, journal)

    def rehearsed(self, call: PythonCall) -> TracedCall:
        """A trace to look at. To learn what host calls give, a run is made and undone."""
        from tenfold.frontend.capture.fixpoint import trace_call
        from tenfold.frontend.capture.host.journal import Journal
        from tenfold.frontend.capture.host.predictions import Feedback

        call, policy = call._replace(feedback=Feedback()), self.policy.copy()
        while (traced := trace_call(call, policy)[0]).sites.has_traps:
            version = call.feedback.version
            with suppress(Restart):
                entry = traced.compile(self._code_for(traced.device), is_rehearsal=True)
                entry(call.args, call.kwargs, None, Journal(is_rehearsal=True))
            if call.feedback.version == version:  # the others are not reached
                return trace_call(call, policy)[0]
        return traced

    def _code_for(self, device: str) -> CodeCache:
        from tenfold.jit.compiler import CodeCache

        if device not in self._code_by_device:
            self._code_by_device[device] = CodeCache(backend_for(device))
        return self._code_by_device[device]

    def _add(self, trace: CachedTrace, call: PythonCall) -> list[CachedTrace]:
        """Keep it, and give those that had to make room."""
        # A trace that asks for the value of a changing int is still found by that value.
        kinds = (True, False) if self.policy.changing_ints else (True,)
        keys = {_key(call.args, call.kwargs, with_ints=with_ints) for with_ints in kinds}
        evicted = [old for key in keys for old in self._cache.add(key, trace)]
        return evicted + (self._drop_constants() if trace.constants else [])

    def _drop_constants(self) -> list[CachedTrace]:
        """Evict the older traces whose arrays go over the limit."""
        dropped, held, total = [], set[int](), 0
        for age, trace in enumerate(dict.fromkeys(self._cache)):
            more = sum(size for key, (_, size) in trace.constants.items() if key not in held)
            if more and age >= MIN_TRACES and total + more > MAX_CONSTANT_BYTES:
                dropped.append(trace)
            else:
                held.update(trace.constants)
                total += more
        self._cache.discard(dropped)
        return dropped


@functools.lru_cache(maxsize=MAX_UNPICKLED)
def traces_of_copies(identity: Hashable, device: str | None) -> Traces:
    """The traces that unpickled copies share. A worker may unpickle a function for every task."""
    return Traces()


def _first_call(entry: Any, traced: TracedCall, journal: Any, *call: Any) -> Any:
    if (result := entry(*call, journal)) is MISS:
        if traced.sites.is_outdated:  # another thread has learnt something meanwhile
            raise Restart(traced.sites.feedback, journal)
        traced.trace.refuse(
            "a value that the function reads from outside changes each time that it is read",
            "Read it outside the compiled function, and pass it in as an argument.",
        )
    return result


def _key(args: tuple[Any, ...], kwargs: dict[str, Any], *, with_ints: bool) -> Hashable:
    return tuple([_signature(value, with_ints) for value in (*args, *kwargs.values())])


def _signature(value: Any, with_ints: bool, depth: int = 3) -> Any:
    """A cheap key that narrows down the traces to try. Their own guards decide."""
    kind = type(value)
    if issubclass(kind, np.ndarray):
        return value.shape, value.strides, value.dtype.num
    if kind in (bool, str) or (kind is int and with_ints):
        return value
    if depth and kind in (tuple, list, dict) and len(value) <= 16:
        items = value.values() if kind is dict else value
        return tuple(_signature(item, with_ints, depth - 1) for item in items)
    if kind is not float and hasattr(kind, "__dlpack__"):  # a Tensor, or another library's array
        return _tensor_signature(value)
    return kind


def _tensor_signature(tensor: Any) -> Any:
    parts = (getattr(tensor, name, None) for name in ("shape", "strides", "dtype", "device"))
    return tuple(part if isinstance(part, Hashable) else None for part in parts)
