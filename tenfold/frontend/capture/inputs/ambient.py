"""Guards the state that Python and NumPy consult by themselves: modules and contexts."""

import decimal
import importlib.util
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold.frontend.capture.watchdog import Watchdog
from tenfold.runtime.guards import Call, Guards, Is, Matches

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


class Ambient:
    """One trace's use of imports, the decimal context and NumPy's print options."""

    def __init__(self, guards: Guards, watchdog: Watchdog) -> None:
        self._guards, self._watchdog = guards, watchdog
        self._at_first = {read: _snapshot(read) for read in _CONTEXTS}
        self._used: dict[Reader, None] = {}

    def use(self, context: Reader) -> None:
        """Note that the trace may depend on `decimal_context` or on `np.get_printoptions`."""
        self._used[context] = None

    def guard_contexts(self) -> None:
        """Guard those that were used. Call it last, when `with` statements have restored them."""
        guards = self._guards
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
