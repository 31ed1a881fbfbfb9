"""The trace that is running on this thread, and its hooks. Importing this loads no compiler.

There is one ambient trace, as in JAX. `trace.current()` gives it with its full type.
"""

import threading
from typing import Any, Protocol


class Internal:
    """The base of the tracer's own objects, which hold none of the traced function's state.

    The function gets bound methods of them. The search for what a loop can change stops here.
    """

    __slots__ = ()


class Hooks(Protocol):
    """How to run Python under a trace. `capture/hooks` implements it for the layers below."""

    @property
    def is_paused(self) -> bool:
        """Whether the running code is to run for real, as a memoised function does."""

    def callee(self, function: Any) -> Any:
        """What to call in place of `function`."""

    def attribute(self, owner: Any, name: str) -> Any:
        """`getattr`, with guards on any outside state that it reads."""

    def is_outside(self, value: Any) -> bool:
        """Whether this is an object from outside the function, which only the hooks protect."""


class _Running(Protocol):
    """What this file needs of a `Trace`."""

    hooks: Hooks | None


class _Active(threading.local):
    """The innermost trace of each thread."""

    trace: _Running | None = None


ACTIVE = _Active()


def is_tracing() -> bool:
    return ACTIVE.trace is not None


def following_hooks() -> Hooks | None:
    """The hooks of the running trace, unless the code that asks is running for real."""
    hooks = None if (trace := ACTIVE.trace) is None else trace.hooks
    return None if hooks is None or hooks.is_paused else hooks


def hooked(function: Any) -> Any:
    """What to call in place of a function of the user's. Code that runs for real gets it back."""
    hooks = following_hooks()
    return function if hooks is None else hooks.callee(function)
