"""Functions that read or write by index, in terms of `array[key]`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tenfold.dialect.structure import INT64
from tenfold.dialect.types import BOOL
from tenfold.frontend.numpy.creation import as_shape, astype
from tenfold.frontend.numpy.masks import ranks
from tenfold.frontend.numpy.operands import as_array, ordered_layout
from tenfold.frontend.numpy.rearranging import resize
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.ufuncs import as_target
from tenfold.frontend.numpy.views import along, plain, ravel, reshape, view_by
from tenfold.frontend.terms import check, constant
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


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Any, ...]:
    layout = ordered_layout(as_shape(shape), order)
    index = index_in_mode(as_array(indices), layout.size, "raise")
    size, term = constant(layout.size, INT64), index.term
    message = "index {} is out of bounds for array with size {}"
    check((term >= 0) & (term < size), ValueError, message, term, size)
    return tuple(index // step % n for n, step in zip(layout.shape, layout.strides, strict=True))


def _indices_from(function: Callable[..., Any], arr: Any, *args: Any, **kwargs: Any) -> Any:
    return dispatch(function, np.broadcast_to(False, arr.shape), *args, **kwargs)


for _function in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from):
    implements(_function)(partial(_indices_from, _function))


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    array = ravel(arr) if axis is None else as_array(arr)
    axis = normalize_axis_index(axis or 0, array.ndim)
    kept = np.delete(np.arange(array.shape[axis]), plain(obj, "choosing what to delete"))
    return take(array, kept, axis)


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
