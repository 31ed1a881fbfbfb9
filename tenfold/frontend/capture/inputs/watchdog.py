"""Stops user code that would run without the hooks, and so read or change state unseen."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from types import CodeType, FrameType, FunctionType
from typing import Any

from tenfold.frontend.capture.inputs.recursion import Recursion
from tenfold.frontend.capture.inputs.signals import has_signal_handler
from tenfold.frontend.tracer.locations import frames, is_user_scope, seen_from
from tenfold.frontend.tracer.trace import Trace


def is_interrupted(trace: Trace) -> bool:
    """Whether a signal handler is running in the middle of this trace."""
    return has_signal_handler(takewhile(lambda frame: frame is not trace.caller, frames()))


class Watchdog:
    def __init__(
        self, trace: Trace, recursion: Recursion, is_hooked: Callable[[CodeType], bool]
    ) -> None:
        self._trace, self._is_hooked = trace, is_hooked
        self._pauses, self._recursion = 0, recursion
        self._debugger: Any = None
        self._library_scopes: dict[int, object] = {}

    def __enter__(self) -> None:
        """Not a generator: coverage.py would see that return without having seen it resume."""
        self._debugger = sys.gettrace()
        sys.settrace(self._on_call)
        self._allow_one_call_if_blind()

    def __exit__(self, *error: object) -> None:
        sys.settrace(self._debugger)

    def _allow_one_call_if_blind(self) -> None:
        """At a debugger's prompt Python reports no calls, not even this one."""
        if id(globals()) not in self._library_scopes:
            self._trace.guards.allow_one_call()

    @contextmanager
    def away(self) -> Iterator[None]:
        """For long work of tenfold's own, which runs three times as fast unwatched."""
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
        return self._pauses > 0 or is_interrupted(self._trace)

    def is_local(self, value: Any) -> bool:
        """Whether this is a function that runs the hooks, and so only while tracing."""
        return type(value) is FunctionType and self._is_hooked(value.__code__)

    def _on_call(self, frame: FrameType, event: str, arg: Any) -> Any:
        # This runs for every call inside tenfold and xDSL too, so the usual answer comes first.
        if self._pauses or id(scope := frame.f_globals) in self._library_scopes:
            return None
        if not is_user_scope(scope):
            self._library_scopes[id(scope)] = scope
            return None
        if self._is_hooked(frame.f_code):
            return self._recursion.enter(frame)
        if "_tuple_new" in scope:  # a named tuple's constructor has no file, and reads no state
            return None
        for caller in frames():
            code = caller.f_code
            if code.co_name == "__del__" or code.co_filename.startswith("<frozen importlib"):
                return None
            if self._is_hooked(code):
                break
        if is_interrupted(self._trace):
            return None
        with seen_from(frame.f_back):  # the line that uses the function, not its first
            self._trace.refuse(
                f"`{frame.f_code.co_qualname}` is called here in a way that tenfold cannot follow, "
                "so what it reads could go stale",
                "Call it by name, as a function or a method, or use it outside the compiled "
                "function.",
            )
