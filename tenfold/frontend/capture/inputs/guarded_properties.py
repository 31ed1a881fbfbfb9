"""What a trace may depend on in a value, and the text of it. None of the user's code runs here."""

from __future__ import annotations

import collections
import enum
import types
from typing import Any, NamedTuple

import numpy as np

from tenfold.frontend.capture.inputs.kinds import is_immutable, is_plain_builtin, is_unique
from tenfold.frontend.capture.inputs.members import is_user_function
from tenfold.frontend.tracer.locations import is_user_class
from tenfold.runtime.arrays.memory import Memory, is_writeable

_COLLECTIONS = (list, tuple, set, collections.deque)
_NAMED = (types.FunctionType, types.BuiltinFunctionType, np.ufunc, type(np.sum))


class RunTime(NamedTuple):
    """A number that each call passes to the machine code, so that any value will do."""

    sample: Any


def aspects_of(value: Any, is_run_time_scalar: bool) -> dict[str, Any]:
    """They hold nothing that the guards do not, such as an array or an object."""
    kind = type(value)
    if issubclass(kind, np.ndarray):
        return {"type": kind, **array_aspects(np.ndarray.view(value, np.ndarray))}
    if is_run_time_scalar:
        return {"type": kind, "value": RunTime(value)}
    if is_user_function(value):
        return {"type": kind, "value": value.__code__}
    if is_immutable(value) or is_unique(value) or is_plain_builtin(value):
        return {"type": kind, "value": value}
    base = next((base for base in _COLLECTIONS if issubclass(kind, base)), None)
    return {"type": kind} if base is None else {"type": kind, "length": base.__len__(value)}


def array_aspects(array: Memory) -> dict[str, Any]:
    layout = {"dtype": array.dtype, "shape": array.shape, "strides": array.strides}
    return {**layout, "writeable": is_writeable(array)}


def text_of(value: Any) -> str:
    """Values that a guard tells apart get different texts, if only by an address."""
    kind = type(value)
    if issubclass(kind, tuple | frozenset):
        base: Any = tuple if issubclass(kind, tuple) else frozenset
        items = [text_of(item) for item in base.__iter__(value)]
        inner = ", ".join(items)
        return f"({inner}{',' * (len(items) == 1)})" if base is tuple else f"{{{inner}}}"
    if kind is types.CodeType:
        place = f"{value.co_filename}:{value.co_firstlineno}"
        return f"{value.co_name} ({place}) at {hash(value) % 2**64:#x}"
    if kind is slice:
        return f"slice{text_of((value.start, value.stop, value.step))}"
    if kind is int and value.bit_length() > 1024:  # Python refuses to print a long one in decimal
        return hex(value)
    if issubclass(kind, np.dtype):
        return str(value)
    if issubclass(kind, enum.Enum):
        return f"{kind.__name__}.{value._name_}"
    if value is None or value is ... or (is_immutable(value) and not is_user_class(kind)):
        return repr(value)
    for base in (str, int, float):
        if issubclass(kind, base):
            return f"{kind.__name__}({base.__repr__(value)})"
    is_named = issubclass(kind, (type, types.ModuleType, *_NAMED))
    return f"{value.__name__ if is_named else f'<{kind.__name__}>'} at {id(value):#x}"
