"""An exception in a compiled loop or branch is raised by the program, if it gets there."""

from __future__ import annotations

import traceback
from typing import Any

from tenfold.dialect.structure import INT64
from tenfold.dialect.syntax import printable
from tenfold.dialect.types import dtype_of
from tenfold.frontend.python.opcodes import is_raise
from tenfold.frontend.source import Place, is_user_scope
from tenfold.frontend.terms import Term, check
from tenfold.frontend.trace import current
from tenfold.frontend.traced import UNKNOWN_TEXT, Traced

_UNKNOWN_INT = f"{UNKNOWN_TEXT}int>"


def is_deliberate(error: BaseException) -> bool:
    """Whether it comes from the user's own `raise` or `assert`."""
    *_, (frame, _) = traceback.walk_tb(last := error.__traceback__)
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    return (
        last is not None
        and is_user_scope(frame.f_globals)
        and is_raise(frame.f_code, last.tb_lasti)
    )


def raise_unless(condition: Term, error: Exception) -> None:
    """The program can only name a built-in type, so the trace keeps any other exception."""
    trace = current()
    steps = traceback.walk_tb(error.__traceback__)
    places = [Place.of(f.f_code, line) for f, line in steps if is_user_scope(f.f_globals)]
    place = places[-1] if places else trace.place
    kind = next(kind for kind in type(error).__mro__ if _takes_a_message(kind))
    if kind is NameError and "free variable" in str(error):  # a body's variables are in cells
        error = UnboundLocalError(str(error).replace("free", "local").partition(" in enclos")[0])
        kind = UnboundLocalError
    error.args = tuple(repr(arg) if isinstance(arg, Traced) else arg for arg in error.args)
    is_text = len(error.args) == 1 and type(error.args[0]) is str
    message, details = error.args[0] if is_text else str(error), []
    ints = [value for value in trace.shown if dtype_of(value.type) == INT64]
    if type(error) is not kind or not (is_text or not error.args):
        trace.raised[kind, printable(f"{message} ({place})")] = _copy(error, place)
    elif 0 < message.count(_UNKNOWN_INT) == len(ints) <= 2 and "{}" not in message:
        details = [Term(value) for value in ints if trace.scope.home_of(value)]
        message = message.replace(_UNKNOWN_INT, "{}") if len(details) == len(ints) else message
    trace.shown.clear()
    check(condition, kind, message, *details[: message.count("{}")], place=place)


def _takes_a_message(kind: type) -> bool:
    is_builtin = kind.__module__ == "builtins" and issubclass(kind, Exception)
    return is_builtin and not issubclass(kind, ExceptionGroup) and kind.__base__ is not UnicodeError


def _copy(error: BaseException, place: Place | None = None) -> BaseException:
    """With no traceback, and without running its class's code again."""
    kind: Any = type(error)
    base = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    copy: BaseException = base.__new__(kind, *error.args)
    attributes = vars(error).items()
    vars(copy).update({k: repr(v) if isinstance(v, Traced) else v for k, v in attributes})
    copy.args = error.args
    copy.__notes__ = [*getattr(error, "__notes__", ()), *([f"({place})"] if place else [])]
    return copy


def as_raised(error: Exception, raised: dict[tuple[type, str], BaseException]) -> BaseException:
    """The exception that the function meant by what the program raises."""
    key = type(error), error.args[0] if error.args and type(error.args[0]) is str else ""
    return _copy(raised[key]) if key in raised else error
