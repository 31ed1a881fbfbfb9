"""Functions that copy an array's elements to new positions, composed from views."""

from __future__ import annotations

import itertools
import math
import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim, is_static
from tenfold.dialect.types import INT64, Shape
from tenfold.frontend.numpy.operands import (
    as_array,
    as_target,
    holds_traced,
    layout_like,
    supported,
)
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.shapes.creation import copy_method, positions
from tenfold.frontend.numpy.shapes.joining import concatenate
from tenfold.frontend.numpy.shapes.views import along, broadcast_arrays, ravel, reshape, view_by
from tenfold.frontend.numpy.signatures import NO_VALUE, is_changing_int
from tenfold.frontend.numpy.sizing import as_numbers, as_shape, as_size, as_sizes, is_run_time
from tenfold.frontend.tracer.arrays import TracedArray, section
from tenfold.frontend.tracer.ir.bounds import is_at_most
from tenfold.frontend.tracer.ir.shapes import checked_extent, larger
from tenfold.frontend.tracer.ir.terms import (
    Term,
    assume,
    check,
    constant,
    require_equal,
    size_up_to,
    symbol_for,
    term_of,
)
from tenfold.frontend.tracer.reductions import reduce, scan
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import Method, concrete_leaves, dispatch
from tenfold.limits import EXTENT_BOUND
from tenfold.pytree import leaves_of


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    array = as_array(a)
    if axis is None:
        return reshape(roll(ravel(array), shift, 0), array.shape)
    axes = normalize_axis_tuple(
        concrete_leaves(axis, "using it as an axis"), array.ndim, "axis", True
    )
    is_computed = isinstance(shift, TracedArray) and not shift.has_value and not shift.ndim
    if is_computed and array.layout.is_rigid and not current().is_in_flow:
        wide = shift.astype(np.uint64 if shift.dtype.kind == "u" else np.int64)
        for rolled in axes:  # by a gather, so that a GPU need not wait for the shift
            size = array.shape[rolled]
            steps = (wide % max(size, 1)).astype(np.int64)
            array = dispatch(np.take, array, positions((size,)) - steps, rolled, mode="wrap")
        return array

    amounts: Any = (
        as_sizes(shift) if is_run_time(shift) else concrete_leaves(shift, "using it as a shift")
    )
    entries = np.arange(len(amounts)) if is_run_time(shift) else amounts
    if (pairs := np.broadcast(entries, axes)).ndim > 1:
        raise ValueError("'shift' and 'axis' should be scalars or 1D sequences")
    shifts = [0] * array.ndim
    for given, rolled in pairs:
        shifts[rolled] += int(given) if entries is amounts else amounts[given]
    result = TracedArray.empty(supported(array.dtype), layout_like(array, "K"))
    for block in itertools.product(*map(_rolled_pieces, shifts, array.shape)):
        source, target = array, result
        for along_axis, (start, goal, count) in enumerate(block):
            source = section(source, along_axis, start, count)
            target = section(target, along_axis, goal, count)
        target.assign(source.term)
    return result


def _rolled_pieces(shift: Dim, size: Dim) -> list[tuple[Dim, Dim, Dim]]:
    """Where each piece of an axis comes from, where it goes, and how long it is."""
    if shift == 0 or size == 0 or (shift := _remainder(shift, size)) == 0:
        return [(0, 0, size)]
    return [(0, shift, size - shift), (size - shift, 0, shift)]


def _remainder(shift: Dim, size: Dim) -> Dim:
    if is_static((shift, size)):
        return shift % size

    def make() -> Term:
        assume(term := term_of(shift) % term_of(size), 0, size)  # by 0, it is 0
        return term

    return symbol_for(("remainder", shift, size), make)


def _repeated(array: TracedArray, outer: Shape, inner: Shape) -> TracedArray:
    """The array with each axis `outer` times over, and each of its elements `inner` times."""
    extents = list(zip(outer, array.shape, inner, strict=True))
    spread = array[(*(None, slice(None), None) * array.ndim, ...)]
    copies = view_by(np.broadcast_to, spread, sum(extents, ()))
    ones = tuple(axis for axis, extent in enumerate(copies.shape) if extent == 1)
    return reshape(copy_method(view_by(np.squeeze, copies, ones)), tuple(map(math.prod, extents)))


@implements(np.tile)
def tile(A: Any, reps: Any) -> TracedArray:
    counts = as_shape(reps)
    array = dispatch(np.array, as_array(A), copy=None, ndmin=len(counts))
    # Ones keep the memory order, so ints that were constants in earlier calls are asked about.
    given = leaves_of(reps)
    is_asked = not array.is_contiguous("C") and all(
        type(n) is int or is_changing_int(n) for n in given
    )
    if set(counts) <= {1} or (is_asked and all(n == 1 for n in given)):
        return copy_method(array, "K")
    ones = (1,) * array.ndim
    return _repeated(array, (*ones[len(counts) :], *counts), ones)


@implements(np.repeat, Method("repeat"))
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    array = ravel(a) if axis is None else view_by(np.atleast_1d, a)
    axis = normalize_axis_index(concrete_leaves(axis, "using it as an axis") or 0, array.ndim)
    if is_run_time(repeats) or not is_static([array.shape[axis]]):
        counts = as_array(repeats)
        if counts.ndim > 1:
            raise ValueError("the counts of `repeat` must be a number or a vector")
        counts = (
            counts.astype(np.intp, casting="safe")
            if holds_traced(repeats)
            else counts.astype(np.intp)
        )
        if counts.size != 1:
            return dispatch(np.take, array, _runs(counts, array.shape[axis]), axis)
        only = repeats if isinstance(repeats, int) else reshape(counts, ())
        count = checked_extent(as_size(only))
    else:
        counts = concrete_leaves(repeats, "using it as the counts of `repeat`")
        if np.size(counts) != 1:
            return dispatch(
                np.take, array, np.repeat(np.arange(int(array.shape[axis])), counts), axis
            )
        count = np.repeat(np.zeros((0, 1)), counts, 1).shape[1]  # NumPy checks and converts it
    ones = (1,) * array.ndim
    return _repeated(array, ones, (*ones[:axis], count, *ones[axis + 1 :]))


def _runs(counts: TracedArray, extent: Dim) -> TracedArray:
    """Each index of an axis, as often as its count says."""
    each = view_by(np.broadcast_to, counts, (extent,)).term
    check(each >= 0, ValueError, "repeats may not contain negative values.")
    is_small = reduce("add", each.astype(np.float64), [0]) <= float(EXTENT_BOUND)
    check(is_small, MemoryError, "Unable to allocate an array of this many elements")
    total = size_up_to(reduce("add", each, [0]).scalar(), EXTENT_BOUND)
    # The index goes up by one wherever a run ends.
    steps = TracedArray.of(constant(0, INT64), Layout.dense((total + 1,)))
    steps.scatter([scan("add", each, 0)], constant(1, INT64), "add")
    return TracedArray.of(scan("add", section(steps, 0, 0, total).term, 0))


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    flat, shape = ravel(a), as_shape(new_shape)
    size = math.prod(shape)
    if flat.size == 0 or size == 0:
        return dispatch(np.zeros, as_numbers(shape), flat.dtype)
    if not flat.dtype.isnative:  # NumPy concatenates
        flat = TracedArray.of(flat.term)
    if not is_static((size, flat.size)):
        return reshape(cycled(flat, positions((size,))), shape)
    return reshape(tile(flat, -(-size // flat.size))[:size], shape)


def cycled(flat: TracedArray, indices: Any) -> Any:
    """The elements at indices that wrap around; zeros, if at run time there are none."""
    source = flat if is_at_most(1, flat.size) else concatenate([flat, np.zeros(1, flat.dtype)])
    return source[(indices % as_numbers(flat.size))[...]]


def to_store(values: Any, old: Any) -> Any:
    """As `flat` and `put` take values: too few are used again, and none leave `old` as it is."""
    if not np.ndim(values):
        return values
    flat = ravel(values)
    if flat.size == 0:
        return old
    filled = resize(flat, old.shape)
    if is_at_most(1, flat.size):
        return filled
    return np.where(as_numbers(flat.size) > 0, filled.astype(supported(old.dtype)), old)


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
def diff(
    a: Any, n: int = 1, axis: int = -1, prepend: Any = NO_VALUE, append: Any = NO_VALUE
) -> Any:
    if (n := operator.index(n)) <= 0:
        if n:
            raise ValueError(f"order must be non-negative but got {n}")
        return a
    array = as_array(a)
    if not array.ndim:
        raise ValueError("diff requires input that is at least one dimensional")
    axis = normalize_axis_index(axis, array.ndim)
    if prepend is None or append is None:
        raise TypeError("diff cannot subtract None: leave out `prepend` or `append` for no edge")
    if prepend is not NO_VALUE or append is not NO_VALUE:
        edge = (*array.shape[:axis], 1, *array.shape[axis + 1 :])
        parts = [as_array(part) for part in (prepend, array, append) if part is not NO_VALUE]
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
def diag(v: Any, k: Any = 0) -> Any:
    array, k = as_array(v), as_size(k)
    if array.ndim == 2:
        return view_by(np.diagonal, array, k)
    if array.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    above = checked_extent(larger(k, 0))
    below = checked_extent(larger(-k, 0))
    side = array.size + above + below
    result = dispatch(np.zeros, as_numbers((side, side)), supported(array.dtype))
    down, across = result.layout.strides
    diagonal = Layout(array.shape, (down + across,), below * down + above * across)
    result.with_layout(diagonal).assign(array.term)
    return result


@implements(np.diagflat)
def diagflat(v: Any, k: int = 0) -> Any:
    return diag(ravel(v), k)


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    array = as_target(a)
    if array.ndim < 2:
        raise ValueError("array must be at least 2-d")
    message = "All dimensions of input must be of equal length"
    if array.ndim > 2 and not require_equal(array.shape[1:], array.shape[:-1], message):
        raise ValueError(message)
    if wrap and array.ndim == 2:
        array.flat[:: as_numbers(array.shape[1] + 1)] = val
        return
    diagonal = array
    while diagonal.ndim > 1:
        diagonal = view_by(np.diagonal, diagonal)
    array.with_layout(diagonal.layout)[...] = to_store(val, diagonal)
