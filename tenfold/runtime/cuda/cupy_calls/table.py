"""The table of counterparts, and what they share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])


class Counterpart(NamedTuple):
    """A function that does on the GPU what one of NumPy's or SciPy's does."""

    function: Callable[..., Any]
    least_size: int
    """With fewer elements in its largest array, a call is quicker by way of the host."""


COUNTERPARTS: dict[str, Counterpart] = {}


def counterpart(names: str, least_size: int) -> Callable[[Function], Function]:
    """Register a counterpart for the functions in `names`, which has spaces between them."""

    def register(function: Function) -> Function:
        COUNTERPARTS.update(dict.fromkeys(names.split(), Counterpart(function, least_size)))
        return function

    return register


def require(condition: Any) -> None:
    """Leave the call to the host, unless the condition holds. One on the device is waited for."""
    if not condition:
        raise NotImplementedError


def on_host(cp: Any, value: Any) -> Any:
    """An option, with ndarrays in place of CuPy's."""
    if type(value) in (tuple, list):
        return type(value)(on_host(cp, item) for item in value)
    return value.get() if isinstance(value, cp.ndarray) else value


def on_device(cp: Any, *values: Any) -> list[Any]:
    """The values as CuPy's arrays of one real dtype, in which they compare as in NumPy."""
    arrays = [cp.asarray(value) for value in values]
    dtype = np.result_type(*(array.dtype for array in arrays))
    require(dtype.kind in "biu" or any(array.dtype.kind == "f" for array in arrays))
    require(dtype.kind in "biuf")
    return [array.astype(dtype, copy=False) for array in arrays]


# Each takes `(cp, array, out, **options)`, and either fills `out` and gives True, or does nothing.
SHORTCUTS: dict[str, Callable[..., bool]] = {}
