"""What happens when a function calls into NumPy or Python's own library."""

from __future__ import annotations

import builtins
import copy
import functools
import itertools
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfold.frontend.constants import map_leaves
from tenfold.frontend.dispatch import name_of
from tenfold.frontend.python.outside import is_immutable
from tenfold.frontend.python.stand_ins import Opaque, StandIn
from tenfold.frontend.trace import refuse
from tenfold.frontend.traced import Method, Traced, TracedArray, TracedFloat, dispatch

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
_TAKE_CONTAINERS = (len, iter, list, tuple, enumerate, zip, reversed, sum, abs, map, next)


def _module_of(function: Any) -> str:
    if type(code := getattr(function, "__func__", function)) is types.FunctionType:
        return str(code.__globals__["__name__"])
    owner = getattr(function, "__self__", getattr(function, "__objclass__", None))
    if isinstance(owner, types.ModuleType):
        return getattr(function, "__module__", None) or owner.__name__
    if owner is not None:
        return (owner if isinstance(owner, type) else type(owner)).__module__
    return getattr(function, "__module__", None) or type(function).__module__


def _is_among(function: Any, functions: tuple[Any, ...]) -> bool:
    return any(function is other for other in functions)


class Library:
    def __init__(self, calls: Calls) -> None:
        self._calls, self._state = calls, calls.state
        self._replacements: dict[int, Callable[..., Any]] = {
            id(super): super,  # it looks at its caller's frame
            id(locals): locals,
            id(type): _type,
            id(float): _float,
            id(getattr): self._getattr,
            id(hasattr): lambda owner, name: self._getattr(owner, name, self) is not self,
            id(setattr): lambda owner, *rest: setattr(self._state.attribute_target(owner), *rest),
            id(delattr): lambda owner, name: delattr(self._state.attribute_target(owner), name),
            id(vars): lambda owner: self._state.attribute(owner, "__dict__"),
            id(copy.copy): functools.partial(_copy, deep=False),
            id(copy.deepcopy): functools.partial(_copy, deep=True),
        }

    def callee(self, function: Any) -> Callable[..., Any]:
        if id(function) in self._replacements:
            return self._replacements[id(function)]
        module = _module_of(function)
        package = module.partition(".")[0].lstrip("_")
        name = getattr(function, "__name__", "")
        if function is builtins.print or package in _REPORTING_MODULES:
            return functools.partial(self._report, function)
        if package in ("numpy", "ml_dtypes") or isinstance(function, np.ufunc):
            if not module.startswith("numpy.random") and name not in _IMPURE_NUMPY:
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
        # Built-in functions and containers hold an object or call its methods; they never look
        # inside it. Anything else might.
        looks_inside = package != "builtins" or type(function) is types.WrapperDescriptorType
        owner = getattr(function, "__self__", None)
        for value in (owner, *((*args, *kwargs.values()) if looks_inside else ())):
            if self._calls.outside.is_object(value) and not callable(value):
                refuse(
                    f"{name_of(function)} would use an object from outside the compiled function "
                    "in a way that tenfold cannot follow",
                    "Read the object's attributes directly, or make this call outside.",
                )
        if _is_among(function, _TAKE_FUNCTIONS):
            args = tuple(map(self._hooked_if_callable, args))
        if "key" in kwargs and package == "builtins" and function is not dict:
            kwargs["key"] = self._hooked_if_callable(kwargs["key"])
        if _is_among(function, _TAKE_CONTAINERS):
            args = tuple(map(self._calls.operand, args))
        return function(*args, **kwargs)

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


def _float(*args: Any) -> Any:
    return args[0] if len(args) == 1 and isinstance(args[0], TracedFloat) else float(*args)


def _copy(value: Any, *, deep: bool) -> Any:
    inner = functools.partial(_copy, deep=True) if deep else lambda item: item
    if isinstance(value, TracedArray):
        return value if value.is_scalar else dispatch(Method("copy"), value, order="K")
    if isinstance(value, TracedFloat) or is_immutable(value):
        return value
    if value.__class__ is dict:
        return {key: inner(item) for key, item in value.items()}
    if value.__class__ in (list, tuple, set):
        return value.__class__(map(inner, value))
    refuse(
        f"a {value.__class__.__name__} cannot be copied while compiling",
        "Construct a new one, or copy it outside the compiled function.",
    )
