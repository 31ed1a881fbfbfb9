"""Functions that read or write by index, in terms of `array[key]`."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim, is_static
from tenfold.dialect.types import BOOL, INT64
from tenfold.frontend.numpy.indexing.keys import sliced
from tenfold.frontend.numpy.indexing.selections import ranks
from tenfold.frontend.numpy.operands import as_array, as_target, ordered_layout, supported
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.shapes.creation import astype
from tenfold.frontend.numpy.shapes.joining import concatenate
from tenfold.frontend.numpy.shapes.rearranging import cycled, to_store
from tenfold.frontend.numpy.shapes.views import along, ravel, reshape, view_by
from tenfold.frontend.numpy.sizing import as_numbers, as_shape, as_size, is_run_time
from tenfold.frontend.numpy_versions import INDEX_CASTING
from tenfold.frontend.tracer.arrays import TracedArray, section
from tenfold.frontend.tracer.ir.bounds import is_at_most
from tenfold.frontend.tracer.ir.shapes import require_at_most
from tenfold.frontend.tracer.ir.terms import check, constant, require_equal, term_of
from tenfold.frontend.tracer.values import Method, Property, concrete_leaves, dispatch


def index_in_mode(indices: Any, size: Dim, mode: str | None, casting: str = "same_kind") -> Any:
    """The modes of `take`, `put` and `choose`; "raise" is left to the indexing itself."""
    if mode not in ("raise", "wrap", "clip", None):
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    casting = casting if isinstance(indices, np.ndarray) else "unsafe"
    index: Any = astype(as_array(indices), np.intp, casting=casting, copy=False)
    if mode in ("raise", None) or size == 0:
        return index
    if mode == "wrap":
        return index % as_numbers(size)
    return np.minimum(np.maximum(index, 0), as_numbers(size - 1))


def copied_to(result: Any, out: Any, error: type[Exception] = ValueError) -> Any:
    """Give the result, or copy it into `out`."""
    if out is None:
        return result
    target = as_target(out)
    message = "`out` has {} elements along an axis, not {}"
    if not require_equal(target.shape, result.shape, message, error):
        raise error(f"output array has the shape {target.shape}, not {result.shape}")
    target[...] = result
    return target


@implements(np.take, Method("take"))
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    array = reshape(a, -1) if axis is None else view_by(np.atleast_1d, a)
    axis = normalize_axis_index(0 if axis is None else axis, array.ndim)
    index = as_array(index_in_mode(indices, array.shape[axis], mode))
    taken = along(array, axis, index[...])  # as an array, since a scalar would give a view
    return copied_to(taken.copy() if taken.ndim else taken, out)


def _key_along(array: TracedArray, indices: Any, axis: int) -> tuple[Any, ...]:
    axis, index = normalize_axis_index(axis, array.ndim), as_array(indices)
    if index.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if index.ndim != array.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    shape = [1 if n == axis else size for n, size in enumerate(array.shape)]
    grid = dispatch(np.indices, as_numbers(shape), sparse=True)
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
    index = index_in_mode(as_array(indices)[...], layout.size, "raise")
    size, term = constant(layout.size, INT64), index.term
    message = "index {} is out of bounds for array with size {}"
    check((term >= 0) & (term < size), ValueError, message, term, size)
    steps = zip(as_numbers(layout.shape), as_numbers(layout.strides), strict=True)
    return tuple(index // step % extent for extent, step in steps)


@implements(np.diag_indices_from)
def diag_indices_from(arr: Any) -> Any:
    message = "input array must be at least 2-d, with all dimensions of equal length"
    if arr.ndim < 2 or not require_equal(arr.shape[1:], arr.shape[:-1], message):
        raise ValueError(message)
    return dispatch(np.diag_indices, as_numbers(arr.shape[0]), arr.ndim)


def _triangle_indices_from(function: Callable[..., Any], arr: Any, k: Any = 0) -> Any:
    if arr.ndim != 2:
        raise ValueError("input array must be 2-d")
    rows, columns = as_numbers(arr.shape)
    return dispatch(function, rows, k, columns)


implements(np.tril_indices_from)(partial(_triangle_indices_from, np.tril_indices))
implements(np.triu_indices_from)(partial(_triangle_indices_from, np.triu_indices))


def _is_one_index(obj: Any) -> bool:
    return type(obj) is not slice and not np.ndim(obj) and as_array(obj).dtype.kind in "iu"


def _split_at(array: TracedArray, axis: int, index: Any, gap: int) -> list[TracedArray]:
    """What comes before an index, and what comes from `gap` elements after it."""
    extent, message = array.shape[axis], f"the index is out of bounds for axis {axis}"
    require_at_most(-extent, index := as_size(index), message, IndexError)
    require_at_most(index, extent - gap, message, IndexError)
    (before,) = sliced(array.layout.keeping([axis]), [slice(index)]).shape
    after = extent - before - gap
    return [section(array, axis, 0, before), section(array, axis, before + gap, after)]


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    array = ravel(arr) if axis is None else as_array(arr)
    axis = normalize_axis_index(axis or 0, array.ndim)
    kept = _without(array, obj, axis)
    if type(obj) is slice or _is_one_index(obj):
        return _in_order(kept, _c_unless_fortran(array))
    # NumPy indexes with a mask, which puts that axis outermost.
    return _in_order(kept, [axis, *(n for n in array.layout.order if n != axis)])


def _c_unless_fortran(array: TracedArray) -> Sequence[int]:
    """The order of the axes in what `delete` and `insert` allocate."""
    is_fortran = array.is_contiguous("F") and not array.is_contiguous("C")
    return range(array.ndim)[:: -1 if is_fortran else 1]


def _in_order(array: TracedArray, order: Sequence[int]) -> TracedArray:
    layout = Layout.dense(array.shape, order)
    return array if array.layout.same_elements(layout) else TracedArray.of(array.term, layout)


def _without(array: TracedArray, obj: Any, axis: int) -> Any:
    extent = array.shape[axis]
    if is_static([extent]) and not is_run_time(obj):
        return take(
            array,
            np.delete(np.arange(int(extent)), concrete_leaves(obj, "choosing what to delete")),
            axis,
        )
    if _is_one_index(obj):
        return concatenate(_split_at(array, axis, obj, 1), axis)
    is_kept = dispatch(np.ones, as_numbers(extent), BOOL)
    if type(obj) is not slice and as_array(obj).dtype == BOOL:
        message = "a boolean `obj` for delete must be a vector as long as the axis"
        if not require_equal(as_array(obj).shape, (extent,), message):
            raise ValueError(message)
    is_kept[obj] = False
    return dispatch(np.compress, is_kept, array, axis)


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    array = ravel(arr) if axis is None else as_array(arr)
    axis, dtype = normalize_axis_index(axis or 0, array.ndim), supported(array.dtype)
    shape, extent = array.shape, array.shape[axis]
    if type(obj) is slice:
        obj = dispatch(np.arange, as_numbers(extent))[obj]
    elif (given := as_array(obj)).dtype == BOOL and given.ndim == 1:
        obj = dispatch(np.flatnonzero, given)
    if np.ndim(obj) > 1:
        raise ValueError("index array argument obj to insert must be one dimensional or scalar")
    if as_array(obj).size == 1:
        new = dispatch(np.array, values, dtype, ndmin=array.ndim)
        new = new if np.ndim(obj) else view_by(np.moveaxis, new, 0, axis)
        block = TracedArray.empty(
            dtype, Layout.dense((*shape[:axis], new.shape[axis], *shape[axis + 1 :]))
        )
        block[...] = new
        before, after = _split_at(array, axis, obj[0] if np.ndim(obj) else obj, 0)
        return _in_order(concatenate([before, block, after], axis), _c_unless_fortran(array))

    is_empty_list = not isinstance(obj, np.ndarray) and as_array(obj).size == 0
    if as_array(obj).dtype.kind not in "iu" and not is_empty_list:
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    indices: Any = astype(as_array(obj), np.intp)
    indices = dispatch(np.where, indices < 0, indices + as_numbers(extent), indices)
    # Each new element moves up by the number of those that go in before it.
    indices[dispatch(np.argsort, indices, kind="stable")] += dispatch(
        np.arange, as_numbers(indices.size)
    )
    total = extent + indices.size
    longer = (*shape[:axis], total, *shape[axis + 1 :])
    result = TracedArray.empty(dtype, Layout.dense(longer, _c_unless_fortran(array)))
    is_old, leading = dispatch(np.ones, as_numbers(total), BOOL), [slice(None)] * axis
    is_old[indices] = False
    result[(*leading, indices)] = values
    result[(*leading, dispatch(np.flatnonzero, is_old))] = array
    return result


class FlatIterator:
    """`array.flat`."""

    def __init__(self, array: TracedArray) -> None:
        self._array = array

    def __len__(self) -> int:
        return operator.index(as_numbers(self._array.size))

    def __iter__(self) -> Iterator[Any]:
        shape = concrete_leaves(as_numbers(self._array.shape), "going over its elements")
        return (self._array[index] for index in np.ndindex(shape))

    def copy(self) -> Any:
        return self._array.flatten()

    def as_array(self) -> Any:
        """What NumPy's functions make of it."""
        return self._array.ravel()

    def __getitem__(self, key: Any) -> Any:
        return self._array.reshape(-1)[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        flat = self._array.reshape(-1)
        flat[key] = to_store(value, flat[key]) if np.ndim(value) else value
        if flat.storage is not self._array.storage:
            self._array[...] = flat.reshape(as_numbers(self._array.shape))

    def __eq__(self, other: object) -> Any:
        return self.copy() == other

    def __ne__(self, other: object) -> Any:
        return self.copy() != other


implements(Property("flat"), even_on_constants=True)(FlatIterator)


@implements(np.put, Method("put"))
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    target = as_target(a)
    FlatIterator(target)[index_in_mode(ind, target.size, mode, INDEX_CASTING)] = v


def _whole_mask(mask: Any, target: TracedArray) -> TracedArray:
    given, message = as_array(mask), "mask and data must be the same size"
    if not require_equal((given.size,), (target.size,), message):
        raise ValueError(message)
    return reshape(astype(given, BOOL, copy=False), target.shape)


@implements(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    target = as_target(a)
    where, casting = (
        _whole_mask(mask, target),
        "safe" if isinstance(values, np.ndarray) else "unsafe",
    )
    dispatch(np.copyto, target, to_store(values, target), casting, where)


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> Any:
    target = as_target(arr)
    where, values = _whole_mask(mask, target), ravel(vals)
    if not is_at_most(1, values.size):
        is_fine = (term_of(values.size) > 0) | ~where.term
        check(is_fine, ValueError, "Cannot insert from an empty array!")
    source = values[0] if values.size == 1 else cycled(values, ranks(where))
    dispatch(np.copyto, target, source, "safe" if isinstance(vals, np.ndarray) else "unsafe", where)
    return None
