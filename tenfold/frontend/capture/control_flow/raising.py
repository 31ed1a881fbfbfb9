"""An exception in a compiled loop or branch is raised by the program, if it gets there."""

from __future__ import annotations

import traceback

from tenfold.dialect.syntax import printable
from tenfold.frontend.capture.control_flow.reporting import Report, reported
from tenfold.frontend.capture.exceptions import convert_values, copy_of
from tenfold.frontend.capture.syntax.opcodes import is_raise
from tenfold.frontend.tracer import placeholders
from tenfold.frontend.tracer.locations import Location, is_user_scope
from tenfold.frontend.tracer.nesting import following_hooks
from tenfold.frontend.tracer.terms import Term, check
from tenfold.frontend.tracer.trace import current


def is_deliberate(error: BaseException) -> bool:
    """Whether it comes from the user's own `raise` or `assert`."""
    if (last := error.__traceback__) is None:
        return False
    while last.tb_next is not None:
        last = last.tb_next
    return is_user_scope(last.tb_frame.f_globals) and is_raise(last.tb_frame.f_code, last.tb_lasti)


def as_in_python(error: Exception) -> Exception:
    """A body's variables are in cells, for which Python has another error."""
    if type(error) is not NameError or "free variable" not in str(error):
        return error
    message = str(error).replace("free", "local").partition(" in enclos")[0]
    return UnboundLocalError(message).with_traceback(error.__traceback__)


def raise_unless(condition: Term, error: Exception) -> None:
    """The program can only name a built-in type, so the trace keeps any other exception."""
    trace = current()
    steps = traceback.walk_tb(error.__traceback__)
    locations = [Location.of(f.f_code, line) for f, line in steps if is_user_scope(f.f_globals)]
    location = locations[-1] if locations else trace.location
    error = as_in_python(error)
    kind = next(kind for kind in type(error).__mro__ if _takes_a_message(kind))
    is_text = len(error.args) == 1 and issubclass(type(error.args[0]), str)
    is_plain = type(error) is kind and (is_text or not error.args) and not vars(error)
    is_plain &= not is_deliberate(error)  # the user's own message stays as it is
    message, meant, report = placeholders.shown(_message_of(error)), copy_of(error), Report()
    if is_plain and is_text:
        meant.args = (f"{error.args[0]} ({location})",)
    else:
        meant.add_note(f"({location})")
    convert_values(meant, report.add)
    trace.shown.clear()
    if report.out_of_reach and (hooks := following_hooks()) is not None:
        hooks.flow.suspect_loops_behind(report.out_of_reach)
    if report.arrays:
        key = f"#{len(trace.raised)}"
        trace.raised[kind, key] = meant
        report.fail_unless(condition, kind, message, key, location)
        return
    if not is_plain:
        if (kind, printable(f"{message} ({location})")) in trace.raised:  # with other attributes
            message += f" #{len(trace.raised)}"
        trace.raised[kind, printable(f"{message} ({location})")] = meant
    check(condition, kind, message, location=location)


def _message_of(error: Exception) -> str:
    """Without running the user's code."""
    return ", ".join(str(a) if issubclass(type(a), str | int) else "..." for a in error.args)


def _takes_a_message(kind: type) -> bool:
    is_builtin = kind.__module__ == "builtins" and issubclass(kind, Exception)
    return is_builtin and not issubclass(kind, ExceptionGroup) and kind.__base__ is not UnicodeError


def as_raised(error: Exception, raised: dict[tuple[type, str], BaseException]) -> BaseException:
    """The exception that the function meant by what the program raises."""
    message = error.args[0] if error.args and type(error.args[0]) is str else ""
    key, values = reported(error, message) or (message, ())
    if (type(error), key) not in raised:
        return error
    meant = copy_of(raised[type(error), key])
    convert_values(meant, lambda pending: pending.read(values))
    return meant
