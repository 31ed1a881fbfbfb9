"""Finds the handler that an error would reach, and so decides what a step that may fail becomes.

no handler                      a check, which ends the program
one that the rewrite has seen   a point of failure (`failures.py`)
one that is left to Python      a check that raises a `TraceError`
"""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import CodeType, FrameType
from typing import Any, NamedTuple

from tenfold.dialect.types import BOOL
from tenfold.errors import TraceError
from tenfold.frontend.capture.control_flow.failures import Failure
from tenfold.frontend.capture.control_flow.raising import error_of_check, origin_of, raise_unless
from tenfold.frontend.capture.syntax.exception_tables import handlers_of
from tenfold.frontend.numpy.scalars.errors import LIMITS
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.ir.terms import Term, constant
from tenfold.frontend.tracer.locations import Location, frames
from tenfold.frontend.tracer.trace import Catcher, Trace

# The frame in which a `contextmanager` that decorates a function enters itself.
_DECORATING = contextlib.ContextDecorator()(len).__code__


class Handler(NamedTuple):
    """An `except`, a `finally` or a `with`, around what is being traced."""

    classes: Callable[[], tuple[type, ...]] = lambda: (BaseException,)
    is_passive: Callable[[], bool] = lambda: False
    """Whether the entry sees to it when the program stops, so that it need not catch anything."""
    native: Location | None = None
    """If it is left to Python, which no error of the program's reaches: a line of it."""


class Catching(Internal):
    """The handlers that are open in one attempt."""

    def __init__(self, trace: Trace, is_hooked: Callable[[CodeType], bool]) -> None:
        self.trace, self._is_hooked = trace, is_hooked
        self._handlers: dict[FrameType, Sequence[Handler]] = {}
        self._native: dict[Hashable, list[Handler]] = {}
        self.handled: Any = None
        """The error whose handler is being traced."""
        self.origins: dict[int, tuple[BaseException, Any]] = {}
        """By id, each error that has come out of a failure, with the line that first raised it."""

    def handling(self, handlers: Sequence[Handler]) -> contextlib.AbstractContextManager[None]:
        """A context in which the calling frame has these handlers."""
        return self._handling(sys._getframe(1), handlers)

    @contextmanager
    def _handling(self, frame: FrameType, handlers: Sequence[Handler]) -> Iterator[None]:
        self._handlers[frame] = handlers
        try:
            yield
        finally:
            del self._handlers[frame]

    def native_handlers(self, frame: FrameType) -> list[Handler]:
        """Those that Python has where a frame is."""
        if frame.f_code is _DECORATING:  # nothing leads to the generator that it has started
            function = getattr(frame.f_locals["self"], "func", None)
            has_any = (
                function and self._is_hooked(code := function.__code__) and code.co_exceptiontable
            )
            return [Handler(native=Location.of(code))] if has_any else []
        if not (frame.f_code.co_exceptiontable and self._is_hooked(frame.f_code)):
            return []
        if (key := (id(frame.f_code), frame.f_lasti)) not in self._native:
            place = Location.of(frame.f_code, frame.f_lineno)
            self._native[key] = [
                Handler(partial(tuple, classes), partial(bool, is_passive), place)
                for classes, is_passive in handlers_of(frame, self.trace.guards.functions)
            ]
        return self._native[key]

    def catcher(self, *kinds: type[BaseException], are_exact: bool = False) -> Catcher | None:
        native = None
        for frame in itertools.takewhile(lambda frame: frame is not self.trace.caller, frames()):
            for handler in self._handlers.get(frame) or self.native_handlers(frame):
                pairs = itertools.product(kinds, handler.classes())
                if any(issubclass(a, b) or (issubclass(b, a) and not are_exact) for a, b in pairs):
                    native = native or handler.native
                    if not handler.is_passive():
                        return self._fail if native is None else partial(self._fall_short, native)
        return None

    def catches_check(
        self, condition: Term, error: type[Exception], message: str, *details: Term
    ) -> bool:
        is_limit = error is MemoryError or message.startswith(LIMITS)
        if is_limit or (catcher := self.catcher(error, are_exact=True)) is None:
            return False
        catcher(*error_of_check(condition, error, message, details))
        return True

    def _fail(self, ok: Term | None, error: BaseException | None) -> None:
        self.trace.notes.shown.clear()
        self.propagate(Failure(ok, {None: (error, "" if error is None else origin_of(error))}))

    def propagate(self, failure: Failure) -> None:
        """Make a point of failure in the body that is being traced."""
        trace = self.trace
        if trace.exits is not None and trace.exits.gradients == len(trace.open_gradients):
            trace.prepare_to_raise()
            trace.exits.add(failure)
        else:
            refusal = TraceError(
                f"{trace.location}: an error here cannot reach the `try` or the `with` around the "
                "call of `grad`. Catch it inside the function whose gradient is asked for."
            )
            raise_unless(Term(failure.flag), refusal)

    def _fall_short(self, native: Location, ok: Term | None, error: BaseException | None) -> None:
        """Refuse the calls that have this error. The others are right without its handler."""
        refusal = TraceError(
            f"{self.trace.location}: {'an error' if error is None else type(error).__name__} is "
            f"raised here, and cannot reach the `try` or the `with` around {native}. Use a plain "
            "`try` with no `yield` in it, in a function that has its source, and add to no list or "
            "dict of the function's own in it. Or test for the error with `if`."
        )
        raise_unless(constant(False, BOOL) if ok is None else ok, refusal)
