"""Exceptions under run-time conditions: the program raises them, if it gets there.

A `raise` in a compiled loop or branch becomes a `tenfold.check`, which can only name a built-in
type and a message. The trace keeps any other exception, and `as_raised` puts it back afterwards.

If it holds run-time values, one or two numbers travel as the details of the check, which costs a
loop nothing. With anything more, a host call raises it.
"""

import re
import traceback
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
from xdsl.dialects import scf

from tenfold.dialect.sizes import NotStatic
from tenfold.dialect.syntax import printable
from tenfold.dialect.types import INT64
from tenfold.errors import TenfoldError
from tenfold.frontend.capture.exceptions import Pending, convert_values, copy_of, traced_values_in
from tenfold.frontend.capture.syntax.opcodes import is_raise
from tenfold.frontend.tracer import placeholders
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.structure import if_op, positions
from tenfold.frontend.tracer.ir.terms import Term, select, stop_unless
from tenfold.frontend.tracer.locations import Location, is_user_scope
from tenfold.frontend.tracer.placeholders import UNKNOWN_TEXT
from tenfold.frontend.tracer.reductions import reduce
from tenfold.frontend.tracer.shape_env import MAX_INT
from tenfold.frontend.tracer.trace import Scope, current
from tenfold.frontend.tracer.unions import Foreseen, TracedUnion
from tenfold.frontend.tracer.values import Traced, TracedBool, TracedInt, TracedNumber
from tenfold.runtime.program import MAX_DETAILS

_DETAILS = re.compile(r" \[(#\d+)((?: -?\d+)*)\]")


def raise_again(error: Any) -> NoReturn:
    """Raise, on the function's behalf, an error that it has been given or has made."""
    raise error


def is_deliberate(error: BaseException) -> bool:
    """Whether it comes from the user's own `raise` or `assert`, or is on its way from a failure."""
    if (last := error.__traceback__) is None:
        return False
    while last.tb_next is not None:
        last = last.tb_next
    code, is_users = last.tb_frame.f_code, is_user_scope(last.tb_frame.f_globals)
    return code is raise_again.__code__ or (is_users and is_raise(code, last.tb_lasti))


def is_users(error: BaseException) -> bool:
    """Whether the function's handlers may see an error that tracing has met."""
    if isinstance(error, TenfoldError | NotStatic | Foreseen):
        return False
    is_ordinary = isinstance(error, Exception) and not isinstance(error, RecursionError)
    return is_ordinary or is_deliberate(error)


def as_in_python(error: Any) -> Any:
    """The error that Python would raise. A body's variables are in cells, which have another."""
    if type(error) is not NameError or "free variable" not in str(error):
        return error
    message = str(error).replace("free", "local").partition(" in enclos")[0]
    return UnboundLocalError(message).with_traceback(error.__traceback__)


def origin_of(error: BaseException) -> Any:
    """The line that has raised an error, as text. After a failure it may be one of several."""
    trace: Any = current()
    if id(error) in trace.flow.origins:
        return trace.flow.origins[id(error)][1]
    steps = traceback.walk_tb(error.__traceback__)
    locations = [Location.of(f.f_code, line) for f, line in steps if is_user_scope(f.f_globals)]
    return str(locations[-1] if locations else trace.location)


def error_of_check(
    condition: Term, kind: type[Exception], message: str, details: Sequence[Term]
) -> tuple[Term, Exception]:
    """A scalar that says whether a check holds, and its error as a handler is to see it."""
    axes = range(len(condition.shape))
    ok = reduce("bitwise_and", condition, axes).scalar()

    def at_first_failure() -> tuple[Any, ...]:
        order = positions(condition.shape)
        first = reduce("minimum", select(condition, MAX_INT, order), axes)
        picked = (reduce("add", select(order == first, term, 0), axes) for term in details)
        return tuple(TracedInt(term.scalar()) for term in picked)

    if any(term.shape for term in details):
        numbers = current().flow.when(TracedBool(ok), lambda: (0,) * len(details), at_first_failure)
    else:
        numbers = [TracedInt(term.scalar()) for term in details]
    for number in numbers:
        message = message.replace("{}", placeholders.placeholder(str, number), 1)
    return ok, kind(placeholders.marked(message))


def raise_unless(condition: Term, error: BaseException) -> None:
    """Make the program stop with this error, unless the condition holds."""
    trace, origin, error = current(), origin_of(error), as_in_python(error)
    location = origin if type(origin) is str else str(trace.location)
    kind = next(filter(_takes_a_message, type(error).__mro__), RuntimeError)
    is_text = len(error.args) == 1 and issubclass(type(error.args[0]), str)
    is_plain = type(error) is kind and (is_text or not error.args) and not vars(error)
    is_plain &= not is_deliberate(error)  # the user's own message stays as it is
    message, meant = placeholders.shown(_message_of(error)), copy_of(error)
    if is_plain and is_text:
        meant.args = (f"{error.args[0]} ({location})",)
    else:
        meant.add_note(f"({origin})")
    trace.notes.shown.clear()
    if condition.constant:
        return
    convert_values(meant, _in_reach)
    values = [value for value in traced_values_in(meant) if isinstance(value, Traced)]
    text, words = f"{message} ({location})", []
    if len(values) > MAX_DETAILS or not all(map(_fits_a_word, values)):
        with trace.within(scope := Scope(trace.scope)):
            trace.host.throw(meant)
            trace.builder.insert(scf.YieldOp())
        trace.scope.reads.clear()
        trace.builder.insert(if_op(~condition, scope))  # the check tells the passes that it stops
    elif values or not is_plain:
        key, words = printable(text), [_word(value.term.scalar()) for value in values]
        convert_values(meant, partial(_pending, values))
        if values:
            key = f"#{len(trace.raised)}"
            text = f"{message.replace('{}', '{ }')} [{key}{' {}' * len(words)}] ({location})"
        elif (kind, key) in trace.raised:  # with other attributes
            key = printable(text := f"{message} #{len(trace.raised)} ({location})")
        trace.raised[kind, key] = meant
    stop_unless(condition, kind, text, *words)


def _message_of(error: BaseException) -> str:
    """Its text, as far as that needs none of the user's code."""
    return ", ".join(str(a) if issubclass(type(a), str | int) else "..." for a in error.args)


def _takes_a_message(kind: type) -> bool:
    is_builtin = kind.__module__ == "builtins" and issubclass(kind, Exception)
    return is_builtin and not issubclass(kind, ExceptionGroup) and kind.__base__ is not UnicodeError


def as_raised(error: Exception, raised: dict[tuple[type, str], BaseException]) -> BaseException:
    """The exception that the function meant by what the program raises."""
    message = error.args[0] if error.args and type(error.args[0]) is str else ""
    key, words = [(message, ""), *_DETAILS.findall(message)][-1]
    if (type(error), key) not in raised:
        return error
    meant, details = copy_of(raised[type(error), key]), list(map(int, words.split()))
    convert_values(meant, lambda pending: pending.read(details))
    return meant


# The values that an exception holds


def _in_reach(value: Any) -> Any:
    """The value, or else its description. Text can outlive the loop whose value it shows."""
    if isinstance(value, Traced) and not _is_in_reach(value):
        return f"{UNKNOWN_TEXT}{value.description}>"
    return value


def _is_in_reach(value: Traced) -> bool:
    scope = current().scope
    if isinstance(value, TracedArray) and value.number is None:
        return scope.around(value.storage.memory.scope.block) is not None
    is_number = isinstance(value, TracedArray | TracedNumber | TracedUnion)
    return not is_number or None not in map(scope.home_of, value.ssa_values)


def _fits_a_word(value: Any) -> bool:
    is_number = isinstance(value, TracedNumber) or (
        isinstance(value, TracedArray) and value.is_scalar
    )
    return is_number and not value.tag and value.term.kind != "c"


def _pending(numbers: list[Any], value: Any) -> Any:
    """What stands in a kept exception for one of its numbers, or for an outside value."""
    if not isinstance(value, Traced):
        return value.tenfold_original
    position = next(n for n, number in enumerate(numbers) if number is value)
    dtype, is_python = value.term.dtype, isinstance(value, TracedNumber)

    def read(words: Sequence[int]) -> Any:
        number = np.array(words[position], INT64).astype(f"i{dtype.itemsize}").view(dtype)
        return number.item() if is_python else number[()]

    return Pending(read)


def _word(term: Term) -> Term:
    is_integer = term.kind in "biu"
    return (term if is_integer else term.bitcast(f"i{term.dtype.itemsize}")).astype(INT64)
