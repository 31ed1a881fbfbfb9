"""What a function that runs in Python may do, beyond giving a result."""

import enum
import operator
from typing import Any

from tenfold.frontend.capture.host.predictions import Argument
from tenfold.frontend.capture.host.snapshots import GENERATORS
from tenfold.frontend.capture.inputs.proxies import MUTATORS
from tenfold.frontend.tracer.objects import TracedObject
from tenfold.frontend.tracer.values import ARITHMETIC, Method, Property


class Effect(enum.Enum):
    """How a restart must treat a call."""

    PURE = enum.auto()
    """It changes at most its operands and the global generators, so it may run again."""
    REPORT = enum.auto()
    """It shows its operands, or reads a clock. It must run once."""
    OPAQUE = enum.auto()
    """It may do anything, and write to any operand. It must run once."""


# The functions and methods of NumPy and SciPy that use files, or change NumPy's settings.
_REACHING_OUTSIDE = frozenset(
    {"load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "open_memmap", "load_npz"}
    | {"save", "savez", "savez_compressed", "savetxt", "tofile", "dump", "save_npz"}
    | {"setbufsize", "seterrcall", "printoptions", "set_printoptions", "show_config"}
)
_MODULES_REACHING_OUTSIDE = (
    "scipy.io",
    "scipy.datasets",
    "numpy.lib._datasource",
    "numpy.lib._format",
)

_WRITE_FIRST = (
    *(operator.setitem, operator.delitem, setattr, delattr),
    *(getattr(operator, f"__i{name}__") for name in ARITHMETIC),
)
_WRITTEN_KEYWORDS = ("out", "output")


def reaches_outside(function: Any) -> bool:
    name = function.name if isinstance(function, Method) else getattr(function, "__name__", None)
    return name in _REACHING_OUTSIDE or str(getattr(function, "__module__", "")).startswith(
        _MODULES_REACHING_OUTSIDE
    )


def changes_header(function: Any) -> bool:
    """Whether it changes an array's shape or flags in place."""
    return isinstance(function, Method) and function.name in ("setflags", "resize")


def only_adds(function: Any) -> bool:
    return isinstance(function, Method) and function.name in ("append", "extend")


def only_reads(function: Any) -> bool:
    """Whether it asks a question of an object, which another trace may have no need to ask."""
    questions = (bool, len, type, hasattr, isinstance, issubclass, operator.is_, str, repr, format)
    tests = (operator.eq, operator.ne, operator.contains)
    return isinstance(function, Property) or any(function is other for other in questions + tests)


def is_instance(value: Any, kinds: tuple[type, ...]) -> bool:
    """Whether it is a run-time object of one of these classes."""
    return type(value) is TracedObject and issubclass(value.cls or object, kinds)


def surely_changed(function: Any, arguments: dict[Argument, Any]) -> set[Argument]:
    """The arguments that a call is known to change, even if one run of it happens not to."""
    changed = {
        name
        for name, value in arguments.items()
        if name in _WRITTEN_KEYWORDS or is_instance(value, GENERATORS)
    }
    is_mutator = isinstance(function, Method) and function.name in MUTATORS
    module = getattr(function, "__module__", None)
    is_heap = module in ("_heapq", "heapq", "_bisect") and function.__name__.startswith(
        ("heap", "insort")
    )
    if is_mutator or is_heap or any(function is other for other in _WRITE_FIRST):
        changed.add(0)
    overwrites = any(
        str(name).startswith("overwrite") and value for name, value in arguments.items()
    )
    if overwrites or (isinstance(function, Method) and function.name == "shuffle"):
        changed.update(arguments)
    return changed
