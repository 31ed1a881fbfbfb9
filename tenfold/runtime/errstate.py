"""NumPy's floating-point error state: which errors it raises, and running a function under one.

Compiled code gives no warnings, so to it every mode but "raise" is "ignore".
"""

import contextvars
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

Kinds = tuple[str, ...]
KINDS: Kinds = ("divide", "over", "under", "invalid")
"""In the order in which NumPy tests them."""


def _variable() -> contextvars.ContextVar[object]:
    """The one that `np.seterr` sets. Its name in NumPy is private."""
    context = contextvars.Context()
    context.run(np.seterr)
    (variable,) = context
    return variable


STATE = _variable()
"""Holds an immutable object, which each `np.errstate` and `np.seterr` replaces."""


@functools.lru_cache(maxsize=8)
def _raised_in(state: object) -> Kinds:
    modes: Any = np.geterr()
    return tuple(kind for kind in KINDS if modes[kind] == "raise")


def raised_now() -> Kinds:
    """The kinds of error that raise."""
    return _raised_in(STATE.get())


def remember_if(read: Callable[[], Any], value: Any, latest: list[object]) -> bool:
    """Whether the state reads as `value`. If so it is kept, for a test of identity next time."""
    if is_alike := bool(read() == value):
        latest[0] = STATE.get()
    return is_alike


def raising_only(kinds: Kinds) -> np.errstate:
    """The state that raises these kinds of error, and ignores the others."""
    modes: Any = dict.fromkeys(kinds, "raise")
    return np.errstate(all="ignore", **modes)


def under(kinds: Kinds, function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, made to run under `raising_only(kinds)`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with raising_only(kinds):
            return function(*args, **kwargs)

    call.__name__ = getattr(function, "__name__", "function")
    return call
