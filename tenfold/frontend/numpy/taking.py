"""Functions that read or write by index, in terms of `array[key]`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tenfold.dialect.types import BOOL, kind_of
from tenfold.frontend.numpy.creation import astype
from tenfold.frontend.numpy.index_arrays import Places
from tenfold.frontend.numpy.keys import Key
from tenfold.frontend.numpy.masks import ranks
from tenfold.frontend.numpy.operands import as_array, as_operand, supported
from tenfold.frontend.numpy.rearranging import resize
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.ufuncs import as_target
from tenfold.frontend.numpy.views import along, fitted, ravel, reshape, view_by
from tenfold.frontend.trace import refuse
from tenfold.frontend.traced import Method, Property, TracedArray, dispatch


def index_in_mode(indices: Any, size: int, mode: str | None) -> Any:
    """The modes of `take`, `put` and `choose`; "raise" is left to the indexing itself."""
    if mode not in ("raise", "wrap", "clip", None):
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    casting = "same_kind" if isinstance(indices, np.ndarray) else "unsafe"
    index: Any = astype(as_array(indices), np.intp, casting=casting, copy=False)
    if mode in ("raise", None) or not size:
        return index
    return index % size if mode == "wrap" else np.minimum(np.maximum(index, 0), size - 1)


def deliver(result: Any, out: Any) -> Any:
    """Give the result, or copy it into `out`."""
    if out is None:
        return result
    if (target := as_target(out)).shape != result.shape:
        raise ValueError(f"output array has the shape {target.shape}, not {result.shape}")
    target[...] = result
    return target


@implements(np.take, Method("take"))
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    array = reshape(a, -1) if axis is None else view_by(np.atleast_1d, a)
    axis = normalize_axis_index(0 if axis is None else axis, array.ndim)
    index = as_array(index_in_mode(indices, array.shape[axis], mode))
    taken = along(array, axis, index[...])  # as an array, since a scalar would give a view
    return deliver(taken.copy() if taken.ndim else taken, out)


def _key_along(array: TracedArray, indices: Any, axis: int) -> tuple[Any, ...]:
    axis, index = normalize_axis_index(axis, array.ndim), as_array(indices)
    if index.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if index.ndim != array.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    grid = np.indices([1 if n == axis else size for n, size in enumerate(array.shape)], sparse=True)
    return (*grid[:axis], index, *grid[axis + 1 :])


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    array = ravel(arr) if axis is None else as_array(arr)
    return array[_key_along(array, indices, axis or 0)]


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> Any:
    if axis is None:
        return NotImplemented
    target = as_target(arr)
    target[_key_along(target, indices, axis)] = values
    return None


@implements(np.ix_)
def ix_(*args: Any) -> Any:
    vectors = [as_array(arg) for arg in args]
    if any(vector.ndim != 1 for vector in vectors):
        raise ValueError("Cross index must be 1 dimensional")
    vectors = [np.nonzero(v)[0] if v.dtype == BOOL else v for v in vectors]  # type: ignore[misc]
    return dispatch(np.meshgrid, *vectors, indexing="ij", sparse=True)


class FlatIterator:
    """`array.flat`."""

    def __init__(self, array: TracedArray) -> None:
        self._array = array

    def __len__(self) -> int:
        return self._array.size

    def __iter__(self) -> Iterator[Any]:
        return (self._array[index] for index in np.ndindex(self._array.shape))

    def copy(self) -> Any:
        return self._array.flatten()

    def __getitem__(self, key: Any) -> Any:
        return self._array.reshape(-1)[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        flat = self._array.reshape(-1)
        if np.size(value):  # too few values are used again, and too many are not an error
            flat[key] = resize(value, flat[key].shape) if np.ndim(value) else value
        if flat.storage is not self._array.storage:
            self._array[...] = flat.reshape(self._array.shape)

    def __eq__(self, other: object) -> Any:
        return self.copy() == other

    def __ne__(self, other: object) -> Any:
        return self.copy() != other


implements(Property("flat"), even_on_constants=True)(FlatIterator)


@implements(np.put, Method("put"))
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    target = as_target(a)
    FlatIterator(target)[index_in_mode(ind, target.size, mode)] = v


def _whole_mask(mask: Any, target: TracedArray) -> TracedArray:
    if (given := as_array(mask)).size != target.size:
        raise ValueError("mask and data must be the same size")
    return reshape(astype(given, BOOL, copy=False), target.shape)


@implements(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    target = as_target(a)
    where, casting = (
        _whole_mask(mask, target),
        "safe" if isinstance(values, np.ndarray) else "unsafe",
    )
    if np.size(values):
        source = resize(values, target.shape) if np.ndim(values) else values
        dispatch(np.copyto, target, source, casting, where)


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> Any:
    target = as_target(arr)
    where, values = _whole_mask(mask, target), ravel(vals)
    if not values.size:
        return NotImplemented
    source = values[0] if values.size == 1 else take(values, ranks(where), mode="wrap")
    dispatch(np.copyto, target, source, "safe" if isinstance(vals, np.ndarray) else "unsafe", where)
    return None


# What each ufunc's `at` combines by: on numbers, and on bools.
_COMBINERS = {
    np.add: ("add", "bitwise_or"),
    np.subtract: ("add", None),
    np.multiply: ("multiply", "bitwise_and"),
    np.minimum: ("minimum", "bitwise_and"),
    np.maximum: ("maximum", "bitwise_or"),
    **{getattr(np, f"bitwise_{name}"): (f"bitwise_{name}",) * 2 for name in ("and", "or", "xor")},
    **{getattr(np, f"logical_{name}"): (None, f"bitwise_{name}") for name in ("and", "or", "xor")},
}


def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any, /) -> Any:
    target, values = as_target(a), as_array(b)
    ufunc.resolve_dtypes((target.dtype, values.dtype, None))  # raises if NumPy has no such loop
    dtype, key = supported(target.dtype), Key(target, indices)
    combiner = _COMBINERS[ufunc][dtype == BOOL]
    if combiner is None or key.mask is not None:
        return NotImplemented
    # NumPy converts after each step. Converting first is the same, but for a float's last bit.
    is_extreme = combiner in ("minimum", "maximum") and kind_of(dtype) != "f"
    is_narrowing = not np.can_cast(values.dtype, dtype, "safe" if is_extreme else "same_kind")
    are_integers = {values.dtype.kind, dtype.kind} <= {"i", "u"}
    if is_narrowing and not (are_integers and (type(b) is int or not is_extreme)):
        refuse(
            f"`numpy.{ufunc.__name__}.at` would combine {values.dtype} values with {dtype} ones",
            f"Convert the values with astype(np.{dtype}).",
        )
    if not key.view.ndim:
        ufunc(key.view, values, out=key.view, casting="unsafe")
        return None
    places = Places(key)
    term = fitted(as_operand(b) if is_extreme else values, places.shape, dtype)
    places.write(-term if ufunc is np.subtract else term, combiner)
    return None


for _ufunc in _COMBINERS:
    implements(_ufunc.at)(partial(_at, _ufunc))
