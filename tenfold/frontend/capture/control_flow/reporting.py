"""Gets the run-time values that an exception holds out of the program that fails.

One or two numbers travel as the details of a check, which costs a loop nothing. Anything more goes
through a library call that raises.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects import scf
from xdsl.ir import Region, SSAValue

from tenfold.dialect.syntax import printable
from tenfold.dialect.tensor.library import Array, LibraryOp
from tenfold.dialect.tensor.library_functions import RAISE, Arguments, Slot
from tenfold.dialect.tensor.references import CheckOp
from tenfold.dialect.types import BOOL, INT64
from tenfold.frontend.capture.control_flow.choices import TracedUnion
from tenfold.frontend.capture.exceptions import Pending, converted
from tenfold.frontend.numpy.indexing.masks import Selection
from tenfold.frontend.numpy.operands import as_array
from tenfold.frontend.tracer import tags
from tenfold.frontend.tracer.locations import Location
from tenfold.frontend.tracer.placeholders import UNKNOWN_TEXT
from tenfold.frontend.tracer.scope import Scope
from tenfold.frontend.tracer.terms import Term, check, constant
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import Traced, TracedArray, TracedNumber

Read = Callable[[Sequence[Any]], Any]

_DETAILS = re.compile(r" \[(#\d+)((?: -?\d+)*)\]")


class Report:
    """What one `raise` needs of the program."""

    def __init__(self) -> None:
        self.arrays: list[TracedArray] = []
        self.out_of_reach: list[SSAValue] = []
        """The numbers that it shows, but that ended with their loop or branch."""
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
            self.out_of_reach += value.ssa_values if isinstance(value, TracedNumber) else []
            text = f"{UNKNOWN_TEXT}{value.description}>"
            return lambda found: text
        if kind is TracedUnion:
            tag = self._array(TracedArray.of(value.term))
            readers = list(map(self._reader, value.options))
            return lambda found: readers[int(tag(found))](found)
        if value.tag:
            return self._parts(tags.as_tagged_type, tags.parts_of(value))
        if issubclass(kind, TracedNumber):
            read = self._array(TracedArray.of(value.term))
            return lambda found: read(found).item()
        if hasattr(kind, "parts"):  # a list
            plain = np.ndarray.tolist if value.has_python_items else list
            return self._parts(tags.as_tagged_types if value.has_tags else plain, value.parts)
        array = value.compacted() if kind is Selection else as_array(value)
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
        if are_numbers and len(arrays) <= CheckOp.MAX_DETAILS:
            words = [_word(array.term.scalar()) for array in arrays]
            check(
                condition, kind, f"{message} [{key}{' {}' * len(words)}]", *words, location=location
            )
            return
        trace = current()
        with trace.within(scope := Scope(trace.scope)):
            for write_back in reversed(trace.open_gradients):  # earlier writes must outlast it
                write_back()
            ins = [_placed(TracedArray.of(array.term)) for array in arrays]
            named = {"error": kind.__name__, "message": printable(f"{message} [{key}]")}
            arguments = Arguments(tuple(map(Slot, range(len(ins)))), named)
            unused = _placed(TracedArray.of(constant(False, BOOL)))
            trace.cursor.insert(
                LibraryOp.of(RAISE, arguments, printable(str(location)), ins, [unused])
            )
            trace.cursor.insert(scf.YieldOp())
        trace.scope.reads.clear()
        regions = [Region(scope.block), Region()]
        trace.cursor.insert(scf.IfOp.create(operands=[(~condition).value], regions=regions))
        check(
            condition, kind, message, location=location
        )  # from which the passes know that it stops


def reported(error: Exception, message: str) -> tuple[str, Sequence[Any]] | None:
    """The key and the values, if the program has failed in `fail_unless`."""
    if not (matches := _DETAILS.findall(message)):
        return None
    key, words = matches[-1]
    return key, getattr(error, "values", None) or list(map(int, words.split()))


def _is_in_reach(value: Traced) -> bool:
    """Text can outlive the loop or the branch whose value it shows."""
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
