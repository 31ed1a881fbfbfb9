"""What is known of the functions of Python's own library, and where a callable comes from."""

import builtins
import collections
import functools
import itertools
import logging
import operator
import types
from typing import Any

import numpy as np

from tenfold.frontend.capture.inputs import kinds
from tenfold.frontend.capture.syntax.opcodes import Use
from tenfold.frontend.tracer.values import COMPARISONS

# The same arguments give the same answer, and nothing else happens.
PURE_MODULES = {
    *("builtins", "math", "cmath", "operator", "functools", "itertools", "collections"),
    *("typing", "types", "enum", "numbers", "abc", "fractions", "decimal"),
    *("statistics", "string", "re", "textwrap", "bisect", "contextlib", "dataclasses", "tenfold"),
}

# What `inspect` says of a function's parameters depends on nothing else.
SIGNATURES = frozenset(
    {"signature", "getfullargspec", "Signature", "Parameter", "BoundArguments", "_ParameterKind"}
)
# These look at the real type of a number.
NEED_PLAIN_INTS = frozenset({"fractions", "decimal", "statistics", "enum", "re"})
# These look at the frame or the objects of the trace, and not those of the function.
INTROSPECTIVE = (exec, eval, globals, breakpoint, id, dir, __import__, builtins.__build_class__)
WITH_EFFECTS = (open, input, compile)
# These change only their operands.
IN_PLACE_MODULES = frozenset({"heapq", "json", "struct", "unicodedata"})

TAKE_FUNCTIONS = (
    *(map, filter, sorted, min, max, iter, functools.reduce),
    *(itertools.starmap, itertools.accumulate, itertools.takewhile, itertools.dropwhile),
    *(itertools.filterfalse, itertools.groupby),
)
# They read state that may change between calls, and change none.
QUERIES = (
    *(logging.getLogger, np.getbufsize, np.get_printoptions),
    *(logging.Logger.isEnabledFor, logging.Logger.getEffectiveLevel, logging.Logger.hasHandlers),
    *(logging.LoggerAdapter.isEnabledFor, logging.LoggerAdapter.getEffectiveLevel),
)
KEEPABLE = (dict, set, collections.deque, types.SimpleNamespace)
TAKE_A_KEY = ("get", "pop", "setdefault", "add", "remove", "discard")
# How each of these uses its arguments.
USES = {
    id(function): use
    for use, functions in {
        Use.CONTAINER: (len, iter, next, list, tuple, set, enumerate, zip, reversed, map, any, all),
        Use.CONTAINER | Use.ARITHMETIC | Use.REFLECTED: (sum, abs, pow, divmod),
        Use.NUMBER: (float, int, complex, round, range, operator.index),
        Use.TRUTH: (bool, operator.truth, operator.not_),
        Use.COMPARISON: (
            *(hash, list.index, list.count, list.remove, tuple.index, tuple.count),
            *(getattr(operator, name) for name in COMPARISONS),
        ),
        Use.TEXT: (str, repr, ascii, format, str.format, str.format_map),
    }.items()
    for function in functions
}


def module_of(function: Any) -> str:
    if type(code := getattr(function, "__func__", function)) is types.FunctionType:
        return str(code.__globals__["__name__"])
    owner = getattr(function, "__self__", getattr(function, "__objclass__", None))
    if isinstance(owner, types.ModuleType):
        return getattr(function, "__module__", None) or owner.__name__
    if owner is not None:
        cls = owner if isinstance(owner, type) else type(owner)
        name = getattr(function, "__name__", "")
        # A user's class inherits what is written in C; `super()` reaches past its own method.
        definers = (
            base for base in cls.__mro__ if name in vars(base) and not kinds.user_method(base, name)
        )
        return next(definers, cls).__module__
    return getattr(function, "__module__", None) or type(function).__module__


def unbound(function: Any) -> Any:
    """The member of a class that a method comes from; any other callable itself."""
    if type(function) is types.MethodType:
        return function.__func__
    if type(function) is types.MethodWrapperType:
        return getattr(function.__objclass__, function.__name__)
    if type(function) is types.BuiltinMethodType:
        for kind in (str, list, tuple):
            if isinstance(function.__self__, kind):
                return getattr(kind, function.__name__, function)
    return function


def is_among(function: Any, functions: tuple[Any, ...]) -> bool:
    return any(function is other for other in functions)
