"""Exceptions under run-time conditions: the program raises them, if it gets there.

A `raise` in a compiled loop or branch becomes a `tenfold.check`, which can only name a built-in
type and a message. The trace keeps any other exception, and `as_raised` puts it back afterwards.

If it holds run-time values, one or two numbers travel as the details of the check, which costs a
loop nothing. Anything more goes through a library call that raises.
"""

import re
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects import scf

from tenfold.dialect.syntax import printable
from tenfold.dialect.tensor.library import Array, LibraryOp
from tenfold.dialect.types import BOOL, INT64
from tenfold.frontend.capture.exceptions import Pending, convert_values, converted, copy_of
from tenfold.frontend.capture.syntax.opcodes import is_raise
from tenfold.frontend.numpy.operands import as_array
from tenfold.frontend.tracer import placeholders, tags
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.encoded import Encoded, decoded
from tenfold.frontend.tracer.ir.structure import if_op
from tenfold.frontend.tracer.ir.terms import Term, check, constant
from tenfold.frontend.tracer.locations import Location, is_user_scope
from tenfold.frontend.tracer.placeholders import UNKNOWN_TEXT
from tenfold.frontend.tracer.trace import Scope, current
from tenfold.frontend.tracer.unions import TracedUnion
from tenfold.frontend.tracer.values import Traced, TracedNumber
from tenfold.runtime.call_arguments import Arguments, Slot
from tenfold.runtime.host_calls import RAISE
from tenfold.runtime.program import MAX_DETAILS


def is_deliberate(error: BaseException) -> bool:
    """Whether it comes from the user's own `raise` or `assert`."""
    if (last := error.__traceback__) is None:
        return False
    while last.tb_next is not None:
        last = last.tb_next
    return is_user_scope(last.tb_frame.f_globals) and is_raise(last.tb_frame.f_code, last.tb_lasti)


def as_in_python(error: Exception) -> Exception:
    """The error that Python would raise. A body's variables are in cells, which have another."""
    if type(error) is not NameError or "free variable" not in str(error):
        return error
    message = str(error).replace("free", "local").partition(" in enclos")[0]
    return UnboundLocalError(message).with_traceback(error.__traceback__)


def raise_unless(condition: Term, error: Exception) -> None:
    """Make the program raise this error, unless the condition holds."""
    trace = current()
    steps = traceback.walk_tb(error.__traceback__)
    locations = [Location.of(f.f_code, line) for f, line in steps if is_user_scope(f.f_globals)]
    location = locations[-1] if locations else trace.location
    error = as_in_python(error)
    kind = next(kind for kind in type(error).__mro__ if _takes_a_message(kind))
    is_text = len(error.args) == 1 and issubclass(type(error.args[0]), str)
    is_plain = type(error) is kind and (is_text or not error.args) and not vars(error)
    is_plain &= not is_deliberate(error)  # the user's own message stays as it is
    message, meant, report = placeholders.shown(_message_of(error)), copy_of(error), _Report()
    if is_plain and is_text:
        meant.args = (f"{error.args[0]} ({location})",)
    else:
        meant.add_note(f"({location})")
    convert_values(meant, report.add)
    trace.notes.shown.clear()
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
    """Its text, as far as that needs none of the user's code."""
    return ", ".join(str(a) if issubclass(type(a), str | int) else "..." for a in error.args)


def _takes_a_message(kind: type) -> bool:
    is_builtin = kind.__module__ == "builtins" and issubclass(kind, Exception)
    return is_builtin and not issubclass(kind, ExceptionGroup) and kind.__base__ is not UnicodeError


def as_raised(error: Exception, raised: dict[tuple[type, str], BaseException]) -> BaseException:
    """The exception that the function meant by what the program raises."""
    message = error.args[0] if error.args and type(error.args[0]) is str else ""
    key, values = _reported(error, message) or (message, ())
    if (type(error), key) not in raised:
        return error
    meant = copy_of(raised[type(error), key])
    convert_values(meant, lambda pending: pending.read(values))
    return meant


# The values that an exception holds


Read = Callable[[Sequence[Any]], Any]

_DETAILS = re.compile(r" \[(#\d+)((?: -?\d+)*)\]")


class _Report:
    """The run-time values that one `raise` needs of the program."""

    def __init__(self) -> None:
        self.arrays: list[TracedArray] = []
        self._pending: dict[int, Any] = {}

    def add(self, value: Any) -> Any:
        """What stands for a traced value, or for an outside one, in the exception."""
        if not isinstance(value, Traced):
            return value.tenfold_original
        if id(value) not in self._pending:
            self._pending[id(value)] = Pending(self._reader(value))
        return self._pending[id(value)]

    def _reader(self, value: Any) -> Read:
        kind = type(value)
        if not issubclass(kind, Traced):
            shell = converted(value, self.add)
            return lambda found: converted(shell, lambda pending: pending.read(found))
        if not _is_in_reach(value):
            text = f"{UNKNOWN_TEXT}{value.description}>"
            return lambda found: text
        if kind is TracedUnion:
            tag = self._array(TracedArray.of(value.term))
            readers = list(map(self._reader, value.options))
            return lambda found: readers[int(tag(found))](found)
        if issubclass(kind, Encoded):
            read, dtype, cls = self._reader(value.raw), value.dtype, value.cls
            return lambda found: decoded(read(found), dtype, cls)
        if value.tag:
            return self._parts(tags.as_tagged_type, tags.parts_of(value))
        if issubclass(kind, TracedNumber):
            read = self._array(TracedArray.of(value.term))
            return lambda found: read(found).item()
        if hasattr(kind, "parts"):  # a list
            plain = np.ndarray.tolist if value.has_python_items else list
            return self._parts(tags.as_tagged_types if value.has_tags else plain, value.parts)
        array = as_array(value.compacted())
        read = self._array(array)
        return (lambda found: read(found)[()]) if array.is_scalar else read

    def _parts(self, rebuild: Callable[..., Any], parts: list[TracedArray]) -> Read:
        readers = list(map(self._array, parts))
        return lambda found: rebuild(*(read(found) for read in readers))

    def _array(self, array: TracedArray) -> Read:
        number, dtype = len(self.arrays), array.dtype
        self.arrays.append(array)
        return lambda found: _as_array(found[number], dtype)

    def fail_unless(
        self, condition: Term, kind: type[Exception], message: str, key: str, location: Location
    ) -> None:
        message, arrays = message.replace("{}", "{ }"), self.arrays
        are_numbers = all(not a.ndim and a.dtype.kind != "c" for a in arrays)
        if are_numbers and len(arrays) <= MAX_DETAILS:
            words = [_word(array.term.scalar()) for array in arrays]
            check(
                condition, kind, f"{message} [{key}{' {}' * len(words)}]", *words, location=location
            )
            return
        trace = current()
        with trace.within(scope := Scope(trace.scope)):
            trace.prepare_to_raise()
            ins = [_placed(TracedArray.of(array.term)) for array in arrays]
            named = {"error": kind.__name__, "message": printable(f"{message} [{key}]")}
            arguments = Arguments(tuple(map(Slot, range(len(ins)))), named)
            unused = _placed(TracedArray.of(constant(False, BOOL)))
            trace.builder.insert(
                LibraryOp.of(RAISE, arguments, printable(str(location)), ins, [unused])
            )
            trace.builder.insert(scf.YieldOp())
        trace.scope.reads.clear()
        trace.builder.insert(if_op(~condition, scope))
        check(
            condition, kind, message, location=location
        )  # from which the passes know that it stops


def _reported(error: Exception, message: str) -> tuple[str, Sequence[Any]] | None:
    """The key and the values, if the program has failed in `fail_unless`."""
    if not (matches := _DETAILS.findall(message)):
        return None
    key, words = matches[-1]
    return key, getattr(error, "values", None) or list(map(int, words.split()))


def _is_in_reach(value: Traced) -> bool:
    """Whether the value is still in scope. Text can outlive the loop whose value it shows."""
    scope = current().scope
    if isinstance(value, TracedArray) and value.number is None:
        return scope.around(value.storage.memory.scope.block) is not None
    is_number = isinstance(value, TracedArray | TracedNumber | TracedUnion)
    return not is_number or None not in map(scope.home_of, value.ssa_values)


def _placed(array: TracedArray) -> Array:
    reference = array.storage.memory.reference(array.layout)
    return Array.of(reference, array.layout, array.dtype.kind == "c")


def _word(term: Term) -> Term:
    is_integer = term.kind in "biu"
    return (term if is_integer else term.bitcast(f"i{term.dtype.itemsize}")).astype(INT64)


def _as_array(found: Any, dtype: np.dtype) -> np.ndarray:
    if type(found) is not int:
        return found.astype(dtype, copy=False)
    return np.array(found, INT64).astype(f"i{dtype.itemsize}").view(dtype.newbyteorder("="))
