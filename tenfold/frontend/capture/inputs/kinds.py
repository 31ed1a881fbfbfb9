"""Sorts Python objects by how they can be guarded, without running any of their code."""

import argparse
import datetime
import enum
import functools
import inspect
import logging
import numbers
import operator
import os
import pathlib
import re
import types
from typing import Any

import numpy as np

from tenfold import pytree
from tenfold.frontend.interface import is_compiled
from tenfold.frontend.tracer.locations import is_installed_class, is_user_class, is_user_scope
from tenfold.frontend.tracer.unions import UNBOUND


def class_member(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)


def is_user_function(value: Any) -> bool:
    return type(value) is types.FunctionType and is_user_scope(value.__globals__)


def wraps_user_function(value: Any) -> bool:
    """Whether this is what a library's decorator, such as `contextmanager`, made of one."""
    if type(value) is not types.FunctionType or is_user_function(value):
        return False
    return is_user_function(inspect.unwrap(value, stop=is_user_function))


def user_method(cls: type, name: str) -> Any:
    """The class's member of this name, if it is a function of the user's or wraps one."""
    member = class_member(cls, name)
    member = member.__func__ if type(member) is staticmethod else member
    is_users = is_user_function(member) or wraps_user_function(member) or is_compiled(member)
    return member if is_users else None


def slot_names(cls: type) -> list[str]:
    members = {name: member for base in cls.__mro__[::-1] for name, member in vars(base).items()}
    members.pop("__dict__", None)
    return sorted(name for name, member in members.items() if inspect.ismemberdescriptor(member))


def attributes_of(instance: Any) -> list[tuple[str, Any]]:
    names = [name for name in slot_names(type(instance)) if hasattr(instance, name)]
    return [*getattr(instance, "__dict__", {}).items(), *((n, getattr(instance, n)) for n in names)]


def instance_of(cls: Any, attributes: dict[str, Any]) -> Any:
    """A record with these attributes, made without running its `__init__`."""
    instance = cls.__new__(cls)
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)
    return instance


def is_record(value: Any) -> bool:
    """Whether it is a namespace or an instance of a user's class."""
    kind = type(value)
    return kind is types.SimpleNamespace or (is_user_class(kind) and not issubclass(kind, type))


def contents_of(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def is_plain_record(cls: Any) -> bool:
    """Whether `instance_of` can copy an instance."""
    return cls is types.SimpleNamespace or (is_user_class(cls) and cls.__new__ is object.__new__)


def flatten_record(cls: type, attributes: dict[str, Any]) -> pytree.Node:
    return pytree.flatten_named(cls, attributes, functools.partial(instance_of, cls))


# Values


# Values that cannot change, compared by equality.
_IMMUTABLE = (
    *(numbers.Number, str, bytes, range, frozenset, np.generic, np.dtype, re.Pattern),
    *(pathlib.PurePath, datetime.date, datetime.time, datetime.timedelta),
)
# Values that are compared by identity, and whose attributes are guarded when they are read.
SINGLETONS = (type, types.ModuleType, enum.Enum, logging.Logger, logging.LoggerAdapter)
_UNIQUE = (
    *SINGLETONS,
    *(types.NoneType, types.EllipsisType, types.NotImplementedType, bool),
    *(types.FunctionType, types.CodeType, types.UnionType, property, functools.cached_property),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.GenericAlias),
    *(np.ufunc, type(np.sum), np.finfo, np.iinfo, operator.attrgetter, operator.itemgetter),
)
MAPPINGS = (dict, types.MappingProxyType, type(os.environ))
NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
MEMOISED = type(functools.cache(len))

_ARRAY_PROTOCOLS = ("__array__", "__array_ufunc__", "__array_function__", "__array_priority__")
_CONVERSIONS = {
    "pandas": "Pass its .to_numpy(), or call the function with df.apply(..., raw=True).",
    "xarray": "Pass its .to_numpy(), or call the function with xr.apply_ufunc.",
    "dask": "Pass its .compute(), or call the function with dask.array.map_blocks.",
    "scipy": "Pass its .toarray(), or its .data, .indices and .indptr.",
}
# A subclass of ndarray may replace these, and still give the same numbers.
_BOOKKEEPING = frozenset(
    f"__{name}__"
    for name in (
        *("new", "init", "doc", "hash", "repr", "str", "format", "dir", "setattr", "delattr"),
        *("array_finalize", "array_priority", "class_getitem", "init_subclass", "sizeof"),
        *("reduce", "reduce_ex", "getstate", "setstate", "module", "array_wrap"),
    )
)
_RANDOM_MODULES = ("random.", "_random.", "secrets.", "numpy.random.")
RANDOM_DRAWS = (
    "draws random numbers, which would be drawn only once, while compiling, and be the same on "
    "every call",
    "Draw them outside the compiled function, and pass them in.",
)


def is_immutable(value: Any) -> bool:
    if type(value) is slice:
        return all(map(is_immutable, (value.start, value.stop, value.step)))
    return value is None or (issubclass(type(value), _IMMUTABLE) and type(value) is not np.void)


def is_unique(value: Any) -> bool:
    """Whether it is compared by identity, as a class, a module or a function is."""
    kind = type(value)
    is_index_helper = kind.__module__.startswith("numpy.lib._index_tricks")  # np.s_, np.mgrid
    is_marker = kind is object or kind.__module__ in ("typing", "dataclasses", "numpy._globals")
    is_struct = issubclass(kind, tuple) and hasattr(kind, "n_sequence_fields")  # sys.float_info
    is_transform = kind.__module__ == "uarray"  # a function of scipy.fft
    return issubclass(kind, _UNIQUE) or is_index_helper or is_marker or is_struct or is_transform


def is_plain_builtin(value: Any) -> bool:
    """A function written in C, and not a method of some object with state."""
    if type(value) is not types.BuiltinFunctionType:
        return False
    return value.__self__ is None or isinstance(value.__self__, types.ModuleType)


def is_function_wrapper(value: Any) -> bool:
    """Whether it is a compiled or a memoised function."""
    return type(value) is MEMOISED or is_compiled(value)


def leads_to_user_function(value: Any) -> bool:
    """Whether it is the user's function, or a method or a library's wrapper around one."""
    function = value.__func__ if type(value) is types.MethodType else value
    return (
        is_user_function(function) or wraps_user_function(function) or is_function_wrapper(function)
    )


def is_random(module: str) -> bool:
    return f"{module}.".startswith(_RANDOM_MODULES)


def keeps_state_in_attributes(cls: type) -> bool:
    """Whether attribute loads see all of an instance: no part of it is written in C."""
    if issubclass(cls, NAMESPACES) or cls.__module__ == "dataclasses":
        return True
    if not is_user_class(cls) or _is_foreign_array_class(cls):
        return False
    return not any(
        type(member) is types.WrapperDescriptorType and member.__objclass__ is base
        for base in cls.__mro__[:-1]
        for member in vars(base).values()
    )


def replaced_members(cls: type[np.ndarray]) -> list[str]:
    """The members of ndarray that a subclass defines anew. A traced array would not call them."""
    bases = cls.__mro__[: cls.__mro__.index(np.ndarray)]
    names = (name for base in bases if base not in (np.memmap, np.recarray) for name in vars(base))
    return [name for name in names if name not in _BOOKKEEPING and name in vars(np.ndarray)]


def wrapping_changes_values(array: np.ndarray) -> bool:
    """Whether a subclass's `__array_wrap__`, which gets each ufunc's result, alters a sample."""
    if user_method(type(array), "__array_wrap__") is None:
        return False
    sample = np.array([-1e9, -1.25, 0.0, 0.3, 1e9, np.nan])
    try:
        wrapped = np.asarray(array.__array_wrap__(sample.copy()))
    except Exception:  # it needs the ufunc, or this array's shape
        return False
    return wrapped.tobytes() != sample.tobytes()


def is_foreign_array(value: Any) -> bool:
    """Whether it is another library's array. NumPy reads `__array_interface__` past the hooks."""
    interface = inspect.getattr_static(value, "__array_interface__", None)
    return type(interface) is dict or _is_foreign_array_class(type(value))


def _is_foreign_array_class(cls: type) -> bool:
    """Whether it is of pandas, xarray or the like. Following it would fail deep in its package."""
    return any(
        name in vars(base) and is_installed_class(base) and is_user_class(base)
        for base in cls.__mro__
        for name in _ARRAY_PROTOCOLS
    )


def why_not_followed(value: Any) -> tuple[str, str]:
    """The cause and the way out, for a value that fits none of the kinds above."""
    kind = type(value)
    owner = value.__self__ if kind in (types.BuiltinMethodType, types.MethodType) else value
    is_cython = kind.__name__ == "cython_function_or_method"
    if is_random(str(value.__module__) if is_cython else type(owner).__module__):
        return RANDOM_DRAWS
    if is_foreign_array(value):
        packages = [base.__module__.partition(".")[0] for base in kind.__mro__]
        ways_out = (_CONVERSIONS[package] for package in packages if package in _CONVERSIONS)
        return (
            f"is a {packages[0]}.{kind.__qualname__}, not a NumPy array",
            next(ways_out, "Convert it before the call, as with np.asarray(...)."),
        )
    return (
        f"is a {kind.__module__}.{kind.__qualname__}, whose state tenfold cannot follow from "
        "call to call",
        "Use it outside the compiled function, and pass in the values that it gives.",
    )
