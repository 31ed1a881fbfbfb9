"""Checks the result of a `tenfold.callback` against what its `returns` has promised."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tenfold.errors import TenfoldError
from tenfold.runtime.dtypes import kind_of


class CallbackError(TenfoldError, TypeError, ValueError):
    """A result of the wrong structure, dtype or shape."""


@dataclass(frozen=True)
class Model:
    """One array or number of a result."""

    kind: type
    """`np.ndarray`, or the class of a scalar."""
    dtype: np.dtype
    shape: tuple[Any, ...]

    @staticmethod
    def of(value: Any) -> Model:
        kind = value.__class__
        if kind in (bool, int, float, complex):
            return Model(kind, np.dtype(kind), ())
        if not hasattr(value, "shape") or kind_of(np.dtype(value.dtype)) not in "biufc":
            raise TypeError(f"`returns` takes arrays and numbers, but holds a {kind.__name__}")
        is_scalar = issubclass(kind, np.generic)
        return Model(
            kind if is_scalar else np.ndarray, value.dtype.newbyteorder("="), tuple(value.shape)
        )

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


def conformed(result: Any, expected: Any, label: str = "a result") -> Any:
    """The result with each leaf in its model's class. Raises for another dtype or shape."""
    if type(expected) is Model:
        array = np.asarray(result.numpy() if hasattr(result, "_memory") else result)
        if array.dtype != expected.dtype or array.shape != expected.shape:
            found = (
                f"{array.dtype}{list(array.shape)}"
                if array.dtype != object
                else type(result).__name__
            )
            raise CallbackError(
                f"the callback gave {label} of {found}, but `returns` has {expected}"
            )
        return array if expected.kind is np.ndarray else expected.kind(array[()])
    keys: Any = expected.keys() if type(expected) is dict else range(len(expected))
    if type(expected) is dict:
        fits = isinstance(result, dict) and result.keys() == keys
    else:
        fits = isinstance(result, tuple | list) and len(result) == len(keys)
    if not fits:
        size = f" of {len(result)}" if isinstance(result, tuple | list | dict) else ""
        wanted = f"the keys {list(keys)}" if type(expected) is dict else f"{len(keys)} items"
        raise CallbackError(
            f"the callback gave a {type(result).__name__}{size}, but `returns` has {wanted}"
        )
    items = [conformed(result[key], expected[key], f"the item {key!r}") for key in keys]
    if type(expected) is dict:
        return dict(zip(keys, items, strict=True))
    return getattr(expected, "_make", type(expected))(items)
