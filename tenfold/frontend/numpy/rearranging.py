"""Functions that copy an array's elements to new places, composed from views."""

from __future__ import annotations

import itertools
import math
import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tenfold.dialect.types import Shape
from tenfold.frontend.numpy.creation import as_shape, copy_method
from tenfold.frontend.numpy.joining import concatenate
from tenfold.frontend.numpy.operands import as_array, layout_like, supported
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.ufuncs import as_target
from tenfold.frontend.numpy.views import along, broadcast_arrays, plain, ravel, reshape, view_by
from tenfold.frontend.structure import iota
from tenfold.frontend.traced import Method, TracedArray, dispatch


def positions(shape: Shape, axis: int = 0) -> Any:
    """An array of each element's index along `axis`, which takes no memory."""
    return TracedArray.of(iota(shape, axis))


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    array = as_array(a)
    if axis is None:
        return reshape(roll(ravel(array), shift, 0), array.shape)
    axes = normalize_axis_tuple(plain(axis, "using it as an axis"), array.ndim, "axis", True)
    if isinstance(shift, TracedArray) and not shift.has_value and not shift.ndim:
        for rolled in axes:
            size = array.shape[rolled]
            array = dispatch(np.take, array, positions((size,)) - shift, rolled, mode="wrap")
        return array

    pairs = np.broadcast(plain(shift, "using it as a shift"), axes)
    if pairs.ndim > 1:
        raise ValueError("'shift' and 'axis' should be scalars or 1D sequences")
    shifts = [0] * array.ndim
    for amount, rolled in pairs:
        shifts[rolled] += int(amount)
    result = TracedArray.empty(supported(array.dtype), layout_like(array, "K"))
    for block in itertools.product(*map(_rolled_pieces, shifts, array.shape)):
        sources, targets = ([piece[side] for piece in block] for side in (0, 1))
        result[(*targets, ...)] = array[(*sources, ...)]
    return result


def _rolled_pieces(shift: int, size: int) -> list[tuple[slice, slice]]:
    """Where each piece of an axis comes from, and where it goes."""
    if not (shift := shift % max(size, 1)):
        return [(slice(None), slice(None))]
    return [(slice(-shift), slice(shift, None)), (slice(-shift, None), slice(shift))]


def _repeated(array: TracedArray, outer: Shape, inner: Shape) -> TracedArray:
    """Each axis `outer` times over, with each of its elements `inner` times."""
    extents = list(zip(outer, array.shape, inner, strict=True))
    spread = array[(*(None, slice(None), None) * array.ndim, ...)]
    copies = view_by(np.broadcast_to, spread, sum(extents, ()))
    return reshape(copy_method(view_by(np.squeeze, copies)), tuple(map(math.prod, extents)))


@implements(np.tile)
def tile(A: Any, reps: Any) -> TracedArray:
    counts = as_shape(plain(reps, "using it as a count"))
    array = dispatch(np.array, as_array(A), copy=None, ndmin=len(counts))
    if set(counts) <= {1}:
        return copy_method(array, "K")
    ones = (1,) * array.ndim
    return _repeated(array, (*ones[len(counts) :], *counts), ones)


@implements(np.repeat, Method("repeat"))
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    array = ravel(a) if axis is None else view_by(np.atleast_1d, a)
    axis = normalize_axis_index(plain(axis, "using it as an axis") or 0, array.ndim)
    counts = plain(repeats, "using it as the counts of `repeat`")
    if np.size(counts) != 1:
        return dispatch(np.take, array, np.repeat(np.arange(array.shape[axis]), counts), axis)
    count = np.repeat(np.zeros(1, "V0"), counts).size  # NumPy checks and converts it
    ones = (1,) * array.ndim
    return _repeated(array, ones, (*ones[:axis], count, *ones[axis + 1 :]))


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    flat, shape = ravel(a), as_shape(new_shape)
    size = math.prod(shape)
    if not flat.size or not size:
        return dispatch(np.zeros, shape, flat.dtype)
    return reshape(tile(flat, -(-size // flat.size))[:size], shape)


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids = tuple(
        reshape(x, [-1 if other == axis else 1 for other in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    )
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(map(copy_method, grids)) if copy else list(grids) if sparse else grids


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if (n := operator.index(n)) <= 0:
        if n:
            raise ValueError(f"order must be non-negative but got {n}")
        return a
    array = as_array(a)
    if not array.ndim:
        raise ValueError("diff requires input that is at least one dimensional")
    axis = normalize_axis_index(axis, array.ndim)
    if prepend is not None or append is not None:
        edge = (*array.shape[:axis], 1, *array.shape[axis + 1 :])
        parts = [as_array(part) for part in (prepend, array, append) if part is not None]
        array = concatenate(
            [p if p.ndim else view_by(np.broadcast_to, p, edge) for p in parts], axis
        )
    difference = np.not_equal if array.dtype == bool else np.subtract
    for _ in range(n):
        array = difference(along(array, axis, slice(1, None)), along(array, axis, slice(-1)))
    return array


def _triangle(keeps: np.ufunc, m: Any, k: Any = 0) -> Any:
    array = as_array(m)
    if not array.ndim:
        raise TypeError("a triangle needs an array with at least one axis")
    shape = (array.shape * 2)[-2:]  # a vector stands for each row of a square
    mask = keeps(positions(shape, 1) - positions(shape, 0), k)
    return dispatch(np.where, mask, array, np.zeros((), array.dtype))


implements(np.tril)(partial(_triangle, np.less_equal))
implements(np.triu)(partial(_triangle, np.greater_equal))


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Any:
    array, k = as_array(v), operator.index(k)
    if array.ndim == 2:
        return view_by(np.diagonal, array, k)
    if array.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    result = dispatch(np.zeros, (array.size + abs(k),) * 2, supported(array.dtype))
    _writeable(result, view_by(np.diagonal, result, k)).assign(array.term)
    return result


@implements(np.diagflat)
def diagflat(v: Any, k: int = 0) -> Any:
    return diag(ravel(v), k)


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    array = as_target(a)
    if array.ndim < 2:
        raise ValueError("array must be at least 2-d")
    if array.ndim > 2 and len(set(array.shape)) > 1:
        raise ValueError("All dimensions of input must be of equal length")
    if wrap and array.ndim == 2:
        array.flat[:: array.shape[1] + 1] = val
        return
    diagonal = array
    while diagonal.ndim > 1:
        diagonal = view_by(np.diagonal, diagonal)
    if np.size(val):
        _writeable(array, diagonal)[...] = resize(val, diagonal.size) if np.ndim(val) else val


def _writeable(array: TracedArray, diagonal: TracedArray) -> TracedArray:
    return array.with_layout(diagonal.layout)
