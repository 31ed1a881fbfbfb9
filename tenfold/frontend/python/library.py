"""What happens when a function calls into NumPy or Python's own library."""

from __future__ import annotations

import builtins
import contextlib
import copy
import dataclasses
import functools
import itertools
import logging
import operator
import os
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfold.frontend.constants import map_leaves
from tenfold.frontend.dispatch import name_of
from tenfold.frontend.python.kinds import MEMOISED, NAMESPACES, RANDOM_DRAWS, is_random
from tenfold.frontend.python.opcodes import Use
from tenfold.frontend.python.operands import without_proxies
from tenfold.frontend.python.stand_ins import Opaque, StandIn
from tenfold.frontend.trace import refuse
from tenfold.frontend.traced import COMPARISONS, Method, Traced, TracedFloat, dispatch

if TYPE_CHECKING:
    from tenfold.frontend.python.calls import Calls

# The same arguments give the same answer, and nothing else happens.
_PURE_MODULES = frozenset(
    [
        "builtins",
        "math",
        "cmath",
        "operator",
        "functools",
        "itertools",
        "collections",
        "typing",
        "types",
        "enum",
        "numbers",
        "abc",
        "fractions",
        "decimal",
        "statistics",
        "string",
        "re",
        "textwrap",
        "bisect",
        "contextlib",
        "dataclasses",
        "tenfold",
    ]
)
# These run while tracing, and on no later call.
_REPORTING_MODULES = frozenset({"logging", "warnings", "pprint"})
_IMPURE_BUILTINS = (open, input, exec, eval, compile, globals, breakpoint, id, dir, __import__)
_IMPURE_NUMPY = frozenset(
    [
        "load",
        "loadtxt",
        "genfromtxt",
        "fromfile",
        "fromregex",
        "save",
        "savez",
        "savez_compressed",
        "savetxt",
        "tofile",
        "dump",
        "memmap",
        "open_memmap",
        "seterr",
        "seterrcall",
        "setbufsize",
        "set_printoptions",
        "datetime64",
    ]
)
_TAKE_FUNCTIONS = (
    *(map, filter, sorted, min, max, iter, functools.reduce),
    *(itertools.starmap, itertools.accumulate, itertools.takewhile, itertools.dropwhile),
)
# They read state that may change between calls, and change none.
_QUERIES = (
    *(os.getenv, np.geterr, np.getbufsize, np.get_printoptions),
    *(logging.Logger.isEnabledFor, logging.Logger.getEffectiveLevel, logging.Logger.hasHandlers),
    *(logging.LoggerAdapter.isEnabledFor, logging.LoggerAdapter.getEffectiveLevel),
)
# How each of these uses its arguments.
_USES = {
    id(function): use
    for use, functions in {
        Use.CONTAINER: (len, iter, next, list, tuple, set, enumerate, zip, reversed, map, any, all),
        Use.CONTAINER | Use.ARITHMETIC: (sum, abs, pow, divmod),
        Use.NUMBER: (float, int, complex, round, range, operator.index),
        Use.TRUTH: (bool, operator.truth, operator.not_),
        Use.COMPARISON: (hash, *(getattr(operator, name) for name in COMPARISONS)),
        Use.TEXT: (str, repr, ascii, format, str.format, str.format_map),
    }.items()
    for function in functions
}


def _module_of(function: Any) -> str:
    if type(code := getattr(function, "__func__", function)) is types.FunctionType:
        return str(code.__globals__["__name__"])
    owner = getattr(function, "__self__", getattr(function, "__objclass__", None))
    if isinstance(owner, types.ModuleType):
        return getattr(function, "__module__", None) or owner.__name__
    if owner is not None:
        return (owner if isinstance(owner, type) else type(owner)).__module__
    return getattr(function, "__module__", None) or type(function).__module__


def _unbound(function: Any) -> Any:
    """The member of a class that a method comes from; any other callable itself."""
    if type(function) is types.MethodType:
        return function.__func__
    if type(function) is types.MethodWrapperType:
        return getattr(function.__objclass__, function.__name__)
    if type(function) is types.BuiltinMethodType and isinstance(function.__self__, str):
        return getattr(str, function.__name__, function)
    return function


def _is_among(function: Any, functions: tuple[Any, ...]) -> bool:
    return any(function is other for other in functions)


class Library:
    def __init__(self, calls: Calls) -> None:
        self._calls, self._state = calls, calls.state
        self._replacements: dict[int, Callable[..., Any]] = {
            id(super): super,  # it looks at its caller's frame
            id(locals): locals,
            id(type): _type,
            id(isinstance): _isinstance,
            id(float): self._float,
            id(getattr): self._getattr,
            id(hasattr): lambda owner, name: self._getattr(owner, name, self) is not self,
            id(setattr): lambda owner, name, value: calls.stores.store(owner, name, value),
            id(delattr): lambda owner, name: calls.stores.store(owner, name),
            id(object.__setattr__): calls.stores.store_as_object,
            id(object.__delattr__): calls.stores.store_as_object,
            id(vars): lambda owner: self._state.attribute(owner, "__dict__"),
            id(copy.copy): calls.records.copy,
            id(copy.deepcopy): calls.records.deepcopy,
            id(dataclasses.replace): calls.records.replace,
            id(dataclasses.asdict): calls.records.asdict,
            id(dataclasses.astuple): calls.records.astuple,
            id(dataclasses.fields): dataclasses.fields,  # these two look only at the class
            id(dataclasses.is_dataclass): dataclasses.is_dataclass,
        }

    def callee(self, function: Any) -> Callable[..., Any]:
        if id(function) in self._replacements:
            return self._replacements[id(function)]
        if type(function) is operator.attrgetter:
            return functools.partial(self._calls.records.get_attributes, function)
        unbound = _unbound(function)
        if unbound is object.__setattr__ or unbound is object.__delattr__:
            return functools.partial(self._calls.stores.store_as_object, function.__self__)
        if _is_among(unbound, _QUERIES) or getattr(function, "__name__", "") == "__subclasses__":
            return functools.partial(self._calls.queries.ask, function)
        module = _module_of(function)
        package = module.partition(".")[0].lstrip("_")
        name = getattr(function, "__name__", "")
        if function is builtins.print or package in _REPORTING_MODULES:
            return functools.partial(self._report, function)
        if is_random(module):
            refuse(f"`{module.lstrip('_')}.{name}` {RANDOM_DRAWS[0]}", RANDOM_DRAWS[1])
        if type(function) is np.vectorize:
            return functools.partial(self._numpy, _named_vectorize(function))
        if package in ("numpy", "ml_dtypes") or isinstance(function, np.ufunc):
            if name not in _IMPURE_NUMPY:
                is_method = getattr(function, "__objclass__", None) is np.ndarray
                return functools.partial(self._numpy, Method(name) if is_method else function)
        elif package in _PURE_MODULES and not _is_among(function, _IMPURE_BUILTINS):
            return functools.partial(self._pure, function, package)
        refuse(
            f"`{module.lstrip('_')}.{name}` may have an effect or give another answer each time, "
            "but it would run only once, while compiling",
            "Call it outside the compiled function, and pass its result in.",
        )

    def _numpy(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        def prepare(value: Any) -> Any:
            if isinstance(value, Opaque):
                value.refuse()
            return self._calls.callee(value) if self._calls.is_user_function(value) else value

        args, kwargs = map_leaves(prepare, (args, kwargs))
        return dispatch(function, *args, **kwargs)

    def _pure(self, function: Any, package: str, /, *args: Any, **kwargs: Any) -> Any:
        if _is_among(function, _TAKE_FUNCTIONS):
            args = tuple(map(self._hooked_if_callable, args))
        if "key" in kwargs and package == "builtins" and function is not dict:
            kwargs["key"] = self._hooked_if_callable(kwargs["key"])
        use = Use.NUMBER if package in ("math", "cmath") else _USES.get(id(_unbound(function)))
        if _is_among(function, (min, max, sorted)) and kwargs.get("key") is None:
            use = Use.COMPARISON
        if use is not None:
            args = tuple(self._calls.operands.prepare(arg, use) for arg in args)
        if use is Use.TEXT:
            kwargs = {key: self._calls.operands.prepare(arg, use) for key, arg in kwargs.items()}
        self._refuse_looking_inside(function, package, (*args, *kwargs.values()))
        result = function(*args, **kwargs)
        return without_proxies(result) if use is Use.COMPARISON else result

    def _refuse_looking_inside(self, function: Any, package: str, args: tuple[Any, ...]) -> None:
        # Built-in functions and containers hold an object or call its methods; they never look
        # inside it, except to find a namespace. Anything else might.
        if package == "builtins" and type(function) is not types.WrapperDescriptorType:
            searches = getattr(function, "__name__", "") in ("index", "count", "remove")
            args = tuple(arg for arg in args if searches and isinstance(arg, NAMESPACES))
        owner = getattr(function, "__self__", None)
        exposed = [value for value in (owner, *args) if not callable(value)]
        if any(map(self._calls.outside.is_object, exposed)) or (
            type(owner) is MEMOISED and self._calls.outside.is_object(owner)
        ):
            refuse(
                f"{name_of(function)} would use an object from outside the compiled function in a "
                "way that tenfold cannot follow",
                "Read the object's attributes directly, or make this call outside.",
            )

    def _float(self, *args: Any) -> Any:
        is_traced = len(args) == 1 and isinstance(args[0], TracedFloat)
        return args[0] if is_traced else self._pure(float, "builtins", *args)

    def _hooked_if_callable(self, value: Any) -> Any:
        return value if hasattr(type(value), "__iter__") else self._calls.callee(value)

    def _report(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        def shown(value: Any) -> Any:
            if isinstance(value, Opaque):
                return value.tenfold_original
            if not isinstance(value, Traced):
                return value
            # Showing a value must not make it part of the signature.
            return value.known.value() if value.known else _Shown(value)

        args, kwargs = map_leaves(shown, (args, kwargs))
        with self._calls.watchdog.paused():
            return function(*args, **kwargs)

    def _getattr(self, owner: Any, name: str, *default: Any) -> Any:
        try:
            return self._state.attribute(owner, name)
        except AttributeError:
            if not default:
                raise
            return default[0]


class _Shown:
    """An array in a log record, which may be formatted after the trace has ended."""

    def __init__(self, array: Traced) -> None:
        self._text = str(array)

    def __repr__(self) -> str:
        return self._text

    def __float__(self) -> float:
        return float("nan")


def _type(*args: Any) -> Any:
    is_disguised = len(args) == 1 and isinstance(args[0], Traced | StandIn | Opaque)
    return args[0].__class__ if is_disguised else type(*args)


def _isinstance(value: Any, kinds: Any, /) -> bool:
    """An abstract class would also ask the traced class, which has an array's methods."""
    if isinstance(value, Traced):
        with contextlib.suppress(TypeError):  # from a protocol that needs an instance
            return issubclass(value.__class__, kinds)
    return isinstance(value, kinds)


def _named_vectorize(vectorized: Callable[..., Any]) -> Callable[..., Any]:
    """The object goes by the name of the function inside it, which would confuse a message."""

    def vectorize(*args: Any, **kwargs: Any) -> Any:
        return vectorized(*args, **kwargs)

    vectorize.__module__ = "numpy"
    return vectorize
