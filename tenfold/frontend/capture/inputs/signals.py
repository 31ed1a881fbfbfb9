"""Recognises Python's signal handlers, which may run at any point of a trace and are not of it."""

from __future__ import annotations

import functools
import inspect
import signal
import threading
import traceback
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import Any

from tenfold.frontend.tracer.locations import is_user_scope


def has_signal_handler(frames: Iterable[FrameType]) -> bool:
    """One may have dropped its arguments, and another may have uninstalled itself."""
    if threading.current_thread() is not threading.main_thread():
        return False
    handlers = filter(callable, map(signal.getsignal, range(1, signal.NSIG)))
    installed = {id(_code_of(handler)) for handler in handlers}
    return any(id(frame.f_code) in installed or _is_given_its_caller(frame) for frame in frames)


def raise_if_from_signal(error: BaseException | None) -> None:
    """Such an error, a timeout for one, says nothing about the function that was being traced."""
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
