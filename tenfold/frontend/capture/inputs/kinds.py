"""Sorts Python objects by how they can be guarded, without running any of their code."""

import argparse
import collections
import datetime
import enum
import functools
import inspect
import logging
import numbers
import operator
import os
import pathlib
import random
import re
import threading
import types
from typing import Any

import numpy as np

from tenfold import pytree
from tenfold.frontend.interface import is_compiled
from tenfold.frontend.tracer.locations import is_installed_class, is_user_class, is_user_scope
from tenfold.frontend.tracer.objects import Reach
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


def layers_of(function: Any) -> tuple[Any, ...]:
    """A callable, and all that it wraps."""
    if type(function) is functools.partial:
        return layers_of(function.func)
    if type(function) is types.MethodType:
        return layers_of(function.__func__)
    inner = inspect.getattr_static(function, "__wrapped__", None)
    inner = inner or user_method(type(function), "__call__")
    return function, *(layers_of(inner) if inner else ())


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
        if inspect.ismemberdescriptor(class_member(cls, name)):
            object.__setattr__(instance, name, value)
        else:
            object.__getattribute__(instance, "__dict__")[name] = value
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


# Packages of progress bars, plots and logs. They are there for their effects, so none is traced.
RUN_FOR_REAL = frozenset(
    {"tqdm", "rich", "matplotlib", "IPython", "loguru", "wandb", "h5py", "PIL"}
)


_WITHOUT_EFFECTS = ("builtins", "itertools", "collections", "random", "numpy", "scipy", "tenfold")
_WITH_CODE = (
    *(object, types.GeneratorType, types.FunctionType, types.MethodType, types.ModuleType),
    *(types.BuiltinMethodType, random.SystemRandom, np.vectorize),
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
    # A function of scipy.fft, or a wrapper of LAPACK's.
    is_routine = kind.__module__ == "uarray" or kind.__name__ == "fortran" or is_extension(value)
    return issubclass(kind, _UNIQUE) or is_index_helper or is_marker or is_struct or is_routine


def is_data(value: Any) -> bool:
    """Whether it is anything but a module, a class or a function."""
    is_code = callable(value) and (is_unique(value) or is_plain_builtin(value))
    return not (is_code or type(value) is types.ModuleType or is_function_wrapper(value))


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
    if issubclass(cls, (*NAMESPACES, threading.local)) or cls.__module__ == "dataclasses":
        return True
    if not is_user_class(cls) or package_of(cls) in RUN_FOR_REAL or _is_foreign_array_class(cls):
        return False
    return _has_no_c_state(cls)


def is_pure_python(cls: type) -> bool:
    """Whether `instance_of` can copy an instance, even if the class is a library's."""
    return cls.__new__ is object.__new__ and _has_no_c_state(cls)


def _has_no_c_state(cls: type) -> bool:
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


def why_not_followed(array: Any) -> tuple[str, str]:
    """The cause and the way out, for another library's array."""
    kind = type(array)
    packages = [base.__module__.partition(".")[0] for base in kind.__mro__]
    ways_out = (_CONVERSIONS[package] for package in packages if package in _CONVERSIONS)
    return (
        f"is a {packages[0]}.{kind.__qualname__}, not a NumPy array",
        next(ways_out, "Convert it before the call, as with np.asarray(...)."),
    )


def package_of(value: Any) -> str:
    """The package that defines a class or a function, or the class of any other value."""
    if type(value) is types.FunctionType:
        module = value.__globals__.get("__name__")
    else:
        module = (
            value if isinstance(value, type) or is_extension(value) else type(value)
        ).__module__
    return str(module).partition(".")[0].lstrip("_")


def is_numerical(value: Any) -> bool:
    """Whether it is NumPy's or SciPy's, whose code changes nothing but its operands."""
    return package_of(value) in ("numpy", "scipy") and type(value) is not np.vectorize


def is_extension(value: Any) -> bool:
    """Whether it is a function that Cython has compiled."""
    return type(value).__name__ in ("cython_function_or_method", "fused_cython_function")


def reach_of_class(cls: type) -> Reach:
    """The least that a run-time object of this class has."""
    is_plain = issubclass(cls, (*_IMMUTABLE, list, tuple, dict, set, collections.deque))
    is_known = package_of(cls) in _WITHOUT_EFFECTS and cls not in _WITH_CODE
    return Reach.OWN if is_plain or is_known else Reach.VOLATILE
