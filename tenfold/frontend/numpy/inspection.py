"""Questions about an array that its shape and dtype answer."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfold.frontend.constants import map_leaves
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.storage import InputStorage
from tenfold.frontend.trace import current, refuse
from tenfold.frontend.traced import Property, TracedArray, TracedFloat


def _stand_in(value: Any) -> Any:
    if isinstance(value, TracedArray):
        zero = np.zeros((), value.dtype)
        return zero[()] if value.is_scalar else np.broadcast_to(zero, value.shape)
    return 0.0 if isinstance(value, TracedFloat) else value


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

    def __init__(self, array: TracedArray) -> None:
        self._array = array

    def __getattr__(self, name: str) -> bool:
        array = self._array
        if name in ("c_contiguous", "contiguous", "c", "f_contiguous", "fortran", "f"):
            return array.is_contiguous(name[0].upper())
        if name != "writeable":
            refuse(f"`flags.{name}` is not known while compiling", "Test it before the call.")
        if isinstance(array.storage, InputStorage):
            input = array.storage.input
            answer = input.sample.flags.writeable
            current().guards.require(f"{input.path.variable}.flags.writeable is {answer}")
        return array.writeable

    def __getitem__(self, name: str) -> bool:
        return self.__getattr__(name.lower())


implements(Property("flags"), even_on_constants=True)(Flags)


@implements(np.real, Property("real"))
def real(value: Any) -> Any:
    return value


@implements(np.imag, Property("imag"))
def imag(value: Any) -> Any:
    return 0.0 if isinstance(value, TracedFloat) else np.zeros_like(value)[()]
