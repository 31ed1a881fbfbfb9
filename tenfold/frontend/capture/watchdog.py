"""Watches every Python call that is made while a function is traced, through `sys.settrace`.

It refuses user code that would run without the hooks, and so read or change state unseen. It also
says early that a recursion will not fit in a trace, and lets signal handlers run for real.
"""

import collections
import functools
import inspect
import math
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from types import CodeType, FrameType, FunctionType
from typing import Any, NoReturn

from tenfold.frontend.tracer.context import Internal, is_tracing
from tenfold.frontend.tracer.locations import frames, is_user_scope, seen_from
from tenfold.frontend.tracer.plan import Futile, TooLarge
from tenfold.frontend.tracer.trace import Trace, current
from tenfold.limits import MAX_FLOW_DEPTH, MAX_OPERATIONS, MAX_STEPS


def is_called_by_trace() -> bool:
    """Whether the running code is part of a trace, and not a signal handler inside one."""
    return is_tracing() and not _is_interrupted(current())


def _is_interrupted(trace: Trace) -> bool:
    """Whether a signal handler is running in the middle of this trace."""
    return has_signal_handler(takewhile(lambda frame: frame is not trace.caller, frames()))


class Watchdog(Internal):
    """A context in which calls are watched. Outside it, or while paused, code runs for real."""

    def __init__(self, trace: Trace, is_hooked: Callable[[CodeType], bool]) -> None:
        self._trace, self.is_hooked = trace, is_hooked
        self._pauses, self._recursion = 1, Recursion(trace)
        self._debugger: Any = None
        self._library_scopes: dict[int, object] = {}

    def __enter__(self) -> None:
        """Start watching. A generator would not do: coverage.py would miss that it resumes."""
        self._debugger = sys.gettrace()
        self._pauses -= 1
        sys.settrace(self._on_call)
        self._allow_one_call_if_blind()

    def __exit__(self, *error: object) -> None:
        sys.settrace(self._debugger)
        self._pauses += 1

    def _allow_one_call_if_blind(self) -> None:
        """Keep no trace that is made at a debugger's prompt, where Python reports no calls."""
        if id(globals()) not in self._library_scopes:
            self._trace.guards.allow_one_call()

    @contextmanager
    def away(self) -> Iterator[None]:
        """Stop watching during long work of tenfold's own, which then runs three times as fast."""
        watcher = sys.gettrace()
        sys.settrace(None)
        try:
            yield
        finally:
            sys.settrace(watcher)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1

    @property
    def is_paused(self) -> bool:
        """Whether the running code is to run for real."""
        return self._pauses > 0 or _is_interrupted(self._trace)

    def is_local(self, value: Any) -> bool:
        """Whether this is a function that runs the hooks, and so only while tracing."""
        return type(value) is FunctionType and self.is_hooked(value.__code__)

    def _on_call(self, frame: FrameType, event: str, arg: Any) -> Any:
        # This runs for every call inside tenfold and xDSL too, so the usual answer comes first.
        if self._pauses or id(scope := frame.f_globals) in self._library_scopes:
            return None
        if not is_user_scope(scope):
            self._library_scopes[id(scope)] = scope
            return None
        if self.is_hooked(frame.f_code):
            return self._recursion.enter(frame)
        if "_tuple_new" in scope:  # a named tuple's constructor has no file, and reads no state
            return None
        for caller in frames():
            code = caller.f_code
            if code.co_name == "__del__" or code.co_filename.startswith("<frozen importlib"):
                return None
            if self.is_hooked(code):
                break
        if _is_interrupted(self._trace):
            return None
        with seen_from(frame.f_back):  # the line that uses the function, not its first
            self._trace.refuse(
                f"`{frame.f_code.co_qualname}` is called here in a way that tenfold cannot follow, "
                "so what it reads could go stale",
                "Call it by name, as a function or a method, or use it outside the compiled "
                "function.",
            )


# Recursion


# The whole is foretold only from this many levels, each of which makes that much more calls than
# the one below, and only after so much work, so that a lopsided tree is not taken for a full one.
_SAMPLE_LEVELS, _MIN_GROWTH, _SAMPLE_WORK = 6, 1.4, 4_000
# By how many times the forecast must pass a limit.
_MARGIN = 100


class _Exponential(TooLarge, Futile):
    """A recursion that no decision could make small enough."""


@dataclass
class _Call:
    """One call of a hooked function that has not returned yet."""

    operations_before: int
    calls: int = 1
    """Of the same function: this one, and those inside it that have returned."""
    largest: int = 0
    """The same count for the largest of those."""
    levels: int = 0
    """For how many levels that one's count has grown geometrically."""


class Recursion:
    """Forecasts the size of a recursion that branches at every level, from its deepest calls."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._open: dict[int, list[_Call]] = collections.defaultdict(list)

    def enter(self, frame: FrameType) -> Any:
        """Note a call, and give the frame's local trace function."""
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
        if is_deep and self._trace.operations >= _SAMPLE_WORK and self._trace.plan.reason_to_unroll:
            self._refuse()

    def _refuse(self) -> NoReturn:
        self._trace.refuse(
            "this recursion branches at every level, so that it would take more than "
            f"{MAX_OPERATIONS:,} operations, or {MAX_STEPS:,} steps",
            "Write it as a loop, or keep the results that it computes again.",
            _Exponential,
        )


# Signal handlers, which may run at any point of a trace and are no part of it


def has_signal_handler(frames: Iterable[FrameType]) -> bool:
    """Whether a frame is a handler's, even if it has dropped its arguments or been uninstalled."""
    if threading.current_thread() is not threading.main_thread():
        return False
    handlers = filter(callable, map(signal.getsignal, range(1, signal.NSIG)))
    installed = {id(_code_of(handler)) for handler in handlers}
    return any(id(frame.f_code) in installed or _is_given_its_caller(frame) for frame in frames)


def raise_if_from_signal(error: BaseException | None) -> None:
    """Raise a handler's error, such as a timeout. It says nothing about the traced function."""
    if error is None:
        return
    if has_signal_handler(frame for frame, _ in traceback.walk_tb(error.__traceback__)):
        raise error


def _code_of(handler: Any) -> CodeType | None:
    while isinstance(handler, functools.partial):
        handler = handler.func
    function = handler if inspect.isroutine(handler) else type(handler).__call__
    return getattr(function, "__code__", None)


def _is_given_its_caller(frame: FrameType) -> bool:
    if frame.f_back is None or not is_user_scope(frame.f_globals):
        return False
    names, rest, _, values = inspect.getargvalues(frame)
    more = values.get(rest or "")
    arguments = [*map(values.get, names), *(more if type(more) is tuple else ())]
    return any(argument is frame.f_back for argument in arguments)
