"""Questions about an array that its shape and dtype answer."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfold.frontend.leaves import map_leaves
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.tensors.memory import is_writeable
from tenfold.frontend.trace import current, refuse
from tenfold.frontend.traced import Method, Property, TracedArray, TracedNumber


def _stand_in(value: Any) -> Any:
    if isinstance(value, TracedArray):
        zero = np.zeros((), value.dtype)
        return zero[()] if value.is_scalar else np.broadcast_to(zero, value.shape)
    return value.__class__(0) if isinstance(value, TracedNumber) else value


def _ask(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    args, kwargs = map_leaves(_stand_in, (args, kwargs))
    return function(*args, **kwargs)


for _function in (
    *(np.shape, np.ndim, np.size, np.isscalar, np.iterable, np.iscomplexobj, np.isrealobj),
    *(np.result_type, np.can_cast, np.common_type, np.finfo, np.iinfo, Property("device")),
):
    implements(_function, even_on_constants=True)(partial(_ask, _function))


class Flags:
    """The part of `ndarray.flags` that a trace can answer."""

    __slots__ = ("_array",)
    _array: TracedArray

    def __init__(self, array: TracedArray) -> None:
        object.__setattr__(self, "_array", array)

    def __getattr__(self, name: str) -> bool:
        array = self._array
        if name in ("c_contiguous", "contiguous", "c", "f_contiguous", "fortran", "f"):
            return array.is_contiguous(name[0].upper())
        if name != "writeable":
            refuse(f"`flags.{name}` is not known while compiling", "Test it before the call.")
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
        if array.path is not None:
            refuse(
                f"this changes the flags of `{array.path.label}`, which lives outside the function",
                "Set them on a view of it, or before the call.",
            )
        if value:  # whether NumPy allows it depends on the array's base, which is not tracked
            refuse("a read-only array cannot be made writeable while compiling", "Copy it.")
        array.writeable = False

    def __getitem__(self, name: str) -> bool:
        return self.__getattr__(name.lower())

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self, name.lower(), value)


def _guard_writeable(array: TracedArray) -> None:
    if (input := array.input) is not None:
        current().guards.require(f"{input.writeable_flag} is {is_writeable(input.sample)}")


implements(Property("flags"), even_on_constants=True)(Flags)


@implements(Method("setflags"), even_on_constants=True)
def setflags(array: TracedArray, write: Any = None, align: Any = None, uic: Any = None) -> None:
    for name, value in (("writeable", write), ("aligned", align), ("writebackifcopy", uic)):
        if value is not None:
            setattr(Flags(array), name, value)
