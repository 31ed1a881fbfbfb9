"""Checks a call against NumPy's signature, and resolves the options that many functions share."""

import inspect
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tenfold.frontend.tracer.values import OPERATORS, Method, Property, TracedInt
from tenfold.pytree import map_leaves

NO_VALUE: Any = np._NoValue

_COPY_MODES = {np._CopyMode.ALWAYS: True, np._CopyMode.NEVER: False, np._CopyMode.IF_NEEDED: None}
_TAKE_COPY_MODES = (
    np.array,
    np.asarray,
    np.asanyarray,
    np.nan_to_num,
    np.reshape,
    Method("reshape"),
)
_DISPATCHER = type(np.sum)


def checked_arguments(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments as an implementation takes them. Raises for those that NumPy does not take."""
    if type(function) is _DISPATCHER and (signature := _signature(function)) is not None:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{function.__name__}() {error}") from None
        if any(value is NO_VALUE for value in bound.arguments.values()):  # as wrappers pass it on
            for name, value in list(bound.arguments.items()):
                if value is NO_VALUE and signature.parameters[name].default is NO_VALUE:
                    del bound.arguments[name]
            args, kwargs = bound.args, bound.kwargs
    if not kwargs:
        return args, kwargs
    kwargs = dict(kwargs)
    if "like" in kwargs and (kwargs["like"] is None or isinstance(kwargs["like"], np.ndarray)):
        del kwargs["like"]
    if "copy" in kwargs and function in _TAKE_COPY_MODES:
        kwargs["copy"] = _copy_mode(kwargs["copy"])
    if type(kwargs.get("device")) is str:
        np.empty(0, device=kwargs["device"])
    return args, kwargs


@cache
def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    """Only of a function in Python: that of one in C is documentation, and may be too strict."""
    return inspect.signature(function) if inspect.isfunction(inspect.unwrap(function)) else None


def _copy_mode(copy: Any) -> bool | None:
    """Always, never, or None for only if needed."""
    if type(copy) is np._CopyMode:
        return _COPY_MODES[copy]
    if isinstance(copy, str):
        raise ValueError("strings are not allowed for 'copy' keyword. Use True/False/None instead.")
    return None if copy is None else bool(copy)


# Where a changing int must be a plain one again, as an axis must. Its value is then guarded.


# These take a traced int wherever they take an int, and ask for its value only if they need it.
TAKE_RUN_TIME_INTS: set[object] = {
    *(*OPERATORS, operator.getitem, operator.setitem),
    *(np.where, np.clip, np.full, np.full_like, np.array, np.asarray, np.copyto),
    *(np.isscalar, np.ndim, np.shape, np.result_type, np.isclose, np.allclose),
    *(np.zeros, np.ones, np.empty, np.zeros_like, np.ones_like, np.empty_like, np.broadcast_to),
    *(np.arange, np.linspace, np.logspace, np.eye, np.identity, np.tri),
    *(np.roll, np.tril, np.triu, np.take, np.delete, np.insert, np.pad, np.tile, np.repeat),
    *(np.diag, np.diagonal, np.trace, np.append, np.put, np.searchsorted, np.interp),
    *map(Method, ("clip", "fill", "conjugate")),
    *map(Property, ("real", "imag")),
}


def takes_run_time_ints(function: Any) -> bool:
    is_scalar_type = isinstance(function, type) and issubclass(function, np.generic)
    return is_scalar_type or isinstance(function, np.ufunc) or function in TAKE_RUN_TIME_INTS


def is_changing_int(value: Any) -> bool:
    return type(value) is TracedInt and value.host is not None


def with_plain_ints(value: Any) -> Any:
    return map_leaves(lambda leaf: operator.index(leaf) if is_changing_int(leaf) else leaf, value)
