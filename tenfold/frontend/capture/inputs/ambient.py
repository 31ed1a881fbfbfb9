"""Guards the state that Python and NumPy consult by themselves: modules and contexts."""

import decimal
import importlib.util
import sys
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from tenfold.frontend.capture.watchdog import Watchdog
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import concrete_leaves
from tenfold.runtime.errstate import STATE, raised_now, remember_if
from tenfold.runtime.guards import MISS, Call, ErrstateIs, Guards, Is, Matches

Reader = Callable[[], Any]


def decimal_context() -> tuple[Any, ...]:
    c = decimal.getcontext()
    return c.prec, c.rounding, c.Emin, c.Emax, c.capitals, c.clamp, c.traps


_CONTEXTS: tuple[Reader, ...] = (decimal_context, np.get_printoptions)


def _snapshot(read: Reader) -> Any:
    state = read()
    # A context's traps change in place.
    return (*state[:-1], dict(state[-1])) if read is decimal_context else state


def _cannot_import(*arguments: Any) -> bool:
    try:
        __import__(*arguments)
    except ImportError:
        return True
    return False


def _leaving(changes: dict[str, Any], early: dict[str, Any], call: Callable[..., Any]) -> Any:
    """A trace's entry that then calls `np.seterr`, with only the `early` changes if it raises."""

    def call_and_set(*arguments: Any) -> Any:
        try:
            result = call(*arguments)
        except BaseException:
            np.seterr(**early)
            raise
        if result is not MISS:
            np.seterr(**changes)
        return result

    return call_and_set


class Ambient:
    """One trace's use of imports, the decimal context, NumPy's print options and its errstate."""

    def __init__(self, guards: Guards, watchdog: Watchdog) -> None:
        self._guards, self._watchdog = guards, watchdog
        self._at_first = {read: _snapshot(read) for read in _CONTEXTS}
        self._used: dict[Reader, None] = {}
        self._modes: Any = np.geterr()
        self._early_modes = self._modes
        """As they were before the first op that may raise."""
        self._reads_modes = False

    def geterr(self) -> Any:
        self._reads_modes = True
        return np.geterr()

    def seterr(self, *args: Any, **kwargs: Any) -> Any:
        old = self.geterr()
        args, kwargs = concrete_leaves((args, kwargs), "passing it to `np.seterr`")
        np.seterr(*args, **kwargs)
        if not current().may_raise:
            self._early_modes = np.geterr()
        return old

    @contextmanager
    def following_errstate(self) -> Iterator[None]:
        """A context for the function's run. What it leaves changed is left to each call."""
        token = STATE.set(STATE.get())
        try:
            yield
        finally:
            modes: Any = np.geterr()
            STATE.reset(token)
        if changes := dict(modes.items() - self._modes.items()):
            early = dict(changes.items() & self._early_modes.items())
            self._guards.around = partial(_leaving, changes, early)
            self._reads_modes = current().may_raise = True  # so that a call that raises still runs

    def use(self, context: Reader) -> None:
        """Note that the trace may depend on `decimal_context` or on `np.get_printoptions`."""
        self._used[context] = None

    def guard_contexts(self) -> None:
        """Guard those that were used. Call it last, when `with` statements have restored them."""
        guards = self._guards
        read: Reader = np.geterr if self._reads_modes else raised_now
        guards.require(ErrstateIs(STATE.get, [STATE.get()], remember_if, read, read()))
        for read in self._used:
            if read() == self._at_first[read]:
                guards.require(Matches(Call(read), self._at_first[read]))
            else:  # the function sets it, which only tracing does
                guards.allow_one_call()

    def import_module(
        self, frame: types.FrameType, name: str, members: tuple[str, ...] | None, level: int
    ) -> Any:
        """An `import` statement. The module's own code runs for real."""
        guards, scope = self._guards, frame.f_globals
        arguments = name, scope, None, members, level
        try:
            with self._watchdog.paused():
                module = frame.f_builtins["__import__"](*arguments)
        except ImportError:  # the function may do without it, until it is installed
            guards.require(Call(_cannot_import, *arguments))
            raise
        full_name = importlib.util.resolve_name("." * level + name, scope.get("__package__"))
        modules = guards.root(sys.modules, "sys.modules")
        for key in dict.fromkeys([full_name, full_name if members else name.partition(".")[0]]):
            if key in sys.modules:
                guards.require(Is(guards.item(modules, sys.intern(key)), sys.modules[key]))
        return module
