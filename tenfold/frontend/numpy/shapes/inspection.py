"""Questions about an array that its shape and dtype answer."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tenfold.dialect.sizes import Size, is_static
from tenfold.frontend.numpy.operands import as_array
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.shapes.view_rules import contiguous_view, note_order_shown
from tenfold.frontend.numpy.sizing import as_numbers
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.unions import Stateless
from tenfold.frontend.tracer.values import (
    Method,
    Property,
    TracedBool,
    TracedNumber,
    concrete_leaves,
)
from tenfold.pytree import leaves_of, map_leaves


def _sample_shape(array: TracedArray) -> tuple[int, ...]:
    return tuple(2 if isinstance(extent, Size) else extent for extent in array.shape)


def _stand_in(value: Any) -> Any:
    if isinstance(value, TracedArray):
        zero = np.zeros((), value.dtype)
        return zero[()] if value.is_scalar else np.broadcast_to(zero, _sample_shape(value))
    return value.__class__(0) if isinstance(value, TracedNumber) else value


def _ask(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    args, kwargs = map_leaves(_stand_in, (args, kwargs))
    return function(*args, **kwargs)


for _function in (
    *(np.ndim, np.isscalar, np.iterable, np.iscomplexobj, np.isrealobj),
    *(np.result_type, np.can_cast, np.common_type, np.finfo, np.iinfo, Property("device")),
):
    implements(_function, even_on_constants=True)(partial(_ask, _function))


@implements(np.shape, even_on_constants=True)
def shape(a: Any) -> Any:
    return as_numbers(as_array(a).shape) if _has_extents(a) else _ask(np.shape, a)


@implements(np.size, even_on_constants=True)
def size(a: Any, axis: Any = None) -> Any:
    if not _has_extents(a):
        return _ask(np.size, a, concrete_leaves(axis, "using it as an axis"))
    extents = as_array(a).shape
    axes = range(len(extents)) if axis is None else normalize_axis_tuple(axis, len(extents))
    return as_numbers(math.prod(extents[own] for own in axes))


def _has_extents(value: Any) -> bool:
    """Whether it holds an array with run-time ones."""
    arrays = (leaf for leaf in leaves_of(value) if isinstance(leaf, TracedArray))
    return not all(is_static(array.shape) for array in arrays)


class Flags(Stateless):
    """The part of `ndarray.flags` that a trace can answer."""

    __slots__ = ("_array",)
    _array: TracedArray

    def __init__(self, array: TracedArray) -> None:
        object.__setattr__(self, "_array", array)

    def __getattr__(self, name: str) -> Any:
        array = self._array
        if name in ("c_contiguous", "contiguous", "c", "f_contiguous", "fortran", "f"):
            note_order_shown()
            is_contiguous = array.is_contiguous(name[0].upper())
            if not (is_contiguous or array.layout.is_rigid):  # at some extents it may be
                return TracedBool(contiguous_view(array, name[0].upper())[0])
            return is_contiguous
        if name != "writeable":
            refuse(f"`flags.{name}` is not known while compiling", "Test it before the call.")
        if array.storage.memory.may_be_writeable and not array.writeable:
            current().needs_unrolling("this array is read-only or not, depending on a branch")
        _guard_writeable(array)
        return array.writeable

    def __setattr__(self, name: str, value: Any) -> None:
        array = self._array
        if name != "writeable":
            refuse(f"`flags.{name}` cannot be set while compiling", "Set it before the call.")
        if array.is_scalar:
            raise ValueError("Cannot set flags on array scalars.")
        _guard_writeable(array)
        if bool(value) == array.writeable:
            return
        if array.source is not None:
            refuse(
                f"this changes the flags of `{array.source.label}`, which lives outside the "
                "function",
                "Set them on a view of it, or before the call.",
            )
        if value:  # whether NumPy allows it depends on the array's base, which is not tracked
            refuse("a read-only array cannot be made writeable while compiling", "Copy it.")
        array.writeable = False

    def __getitem__(self, name: str) -> Any:
        return self.__getattr__(name.lower())

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self, name.lower(), value)


def _guard_writeable(array: TracedArray) -> None:
    if (input := array.input) is not None:
        input.guard_writeable()


implements(Property("flags"), even_on_constants=True)(Flags)


@implements(Method("setflags"), even_on_constants=True)
def setflags(array: TracedArray, write: Any = None, align: Any = None, uic: Any = None) -> None:
    for name, value in (("writeable", write), ("aligned", align), ("writebackifcopy", uic)):
        if value is not None:
            setattr(Flags(array), name, value)
