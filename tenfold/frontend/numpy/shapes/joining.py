"""Functions that join or pad arrays: each makes an empty result, and writes to views of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tenfold.dialect.layout import Layout, spacing_of
from tenfold.dialect.sizes import Dim, is_static
from tenfold.dialect.types import Shape
from tenfold.frontend.numpy.operands import (
    as_array,
    as_operand,
    as_target,
    is_weak,
    ordered_layout,
    result_type,
    specimens,
    supported,
)
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.shapes.creation import positions
from tenfold.frontend.numpy.shapes.views import along, ravel, view_by
from tenfold.frontend.numpy.sizing import as_numbers, as_size, is_run_time
from tenfold.frontend.tracer.arrays import TracedArray, section
from tenfold.frontend.tracer.ir.bounds import is_at_most, known_as
from tenfold.frontend.tracer.ir.shapes import checked_extent
from tenfold.frontend.tracer.ir.terms import check, require_equal, require_room, term_of
from tenfold.frontend.tracer.trace import refuse
from tenfold.frontend.tracer.values import concrete_leaves, dispatch
from tenfold.pytree import map_leaves

_WRONG_OUTPUT = "Output array is the wrong shape"
_UNEQUAL = "all the input array dimensions except for the concatenation axis must match exactly"


@implements(np.concatenate)
def concatenate(
    arrays: Iterable[Any],
    /,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> TracedArray:
    operands = [as_operand(array) for array in _listed(arrays)]
    parts = [ravel(operand) if axis is None else as_array(operand) for operand in operands]
    if not parts[0].ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = normalize_axis_index(concrete_leaves(axis, "using it as an axis") or 0, parts[0].ndim)
    shape = _joined_shape(parts, axis)

    if out is None:
        dtype = result_type(*operands) if dtype is None else supported(dtype)
        result = TracedArray.empty(dtype, Layout.dense(shape, _memory_order(parts)))
    elif dtype is not None:
        raise TypeError("concatenate() only takes `out` or `dtype`, but both were provided.")
    elif not require_equal((result := as_target(out)).shape, shape, _WRONG_OUTPUT):
        raise ValueError(_WRONG_OUTPUT)
    for operand, part in zip(operands, parts, strict=True):
        if not is_weak(operand) and not np.can_cast(part.dtype, result.dtype, casting):
            raise TypeError(
                f"Cannot cast array data from {part.dtype!r} to {result.dtype!r} according to "
                f"the rule {casting!r}"
            )

    start: Dim = 0
    for part in parts:
        section(result, axis, start, part.shape[axis]).assign(part.term)
        start += part.shape[axis]
    return result


def _listed(arrays: Iterable[Any]) -> list[Any]:
    if not hasattr(arrays, "__getitem__"):
        raise TypeError("the arrays to join must be in a sequence, such as a list or a tuple")
    if not (listed := list(arrays)):
        raise ValueError("need at least one array to concatenate")
    return listed


def _joined_shape(parts: list[TracedArray], axis: int) -> Shape:
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    for part in parts:
        others = part.shape[:axis] + part.shape[axis + 1 :]
        if part.ndim != parts[0].ndim or not require_equal(others, before + after, _UNEQUAL):
            raise ValueError(
                f"{_UNEQUAL}, but two have the shapes {parts[0].shape} and {part.shape}"
            )
    length = sum(part.shape[axis] for part in parts)
    return (*map(known_as, before), length, *map(known_as, after))


def _memory_order(parts: list[TracedArray]) -> list[int]:
    """An axis moves outside an earlier one only if every part that has both agrees."""
    order: list[int] = []
    for axis in range(parts[0].ndim):
        place = len(order)
        for position, other in reversed(list(enumerate(order))):
            voters = (part for part in parts if 1 not in (part.shape[axis], part.shape[other]))
            votes = [
                spacing_of(part.strides[axis]) > spacing_of(part.strides[other]) for part in voters
            ]
            if not all(votes):
                break
            place = position if votes else place
        order.insert(place, axis)
    return order


@implements(np.stack)
def stack(arrays: Iterable[Any], axis: int = 0, out: Any = None, **options: Any) -> TracedArray:
    parts = [as_array(array) for array in _listed(arrays)]
    message = "all input arrays must have the same shape"
    if not all(require_equal(part.shape, parts[0].shape, message) for part in parts):
        raise ValueError(message)
    return concatenate([view_by(np.expand_dims, p, axis) for p in parts], axis, out, **options)


def _stack_as(widen: Callable[..., Any], axis: int, tup: Any, **options: Any) -> TracedArray:
    parts = [view_by(widen, array) for array in _listed(tup)]
    return concatenate(parts, min(axis, parts[0].ndim - 1), **options)


def _as_columns(array: np.ndarray) -> np.ndarray:
    return np.atleast_2d(array).T if array.ndim < 2 else array


implements(np.vstack)(partial(_stack_as, np.atleast_2d, 0))
implements(np.hstack)(partial(_stack_as, np.atleast_1d, 1))
implements(np.dstack)(partial(_stack_as, np.atleast_3d, 2))
implements(np.column_stack)(partial(_stack_as, _as_columns, 1))


@implements(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> TracedArray:
    return concatenate([as_array(arr), as_array(values)], axis)


@implements(np.block)
def block(arrays: Any) -> Any:
    def depth_of(item: Any) -> int:
        if isinstance(item, tuple):
            raise TypeError("only lists can be used to arrange blocks")
        if not isinstance(item, list):
            return 0
        if len(depths := set(map(depth_of, item))) != 1:
            raise ValueError("the lists of blocks must be equally deep, and not empty")
        return 1 + depths.pop()

    def rank_of(item: Any) -> int:
        return max(map(rank_of, item)) if isinstance(item, list) else as_array(item).ndim

    def joined(item: Any, level: int) -> Any:
        if level:
            return concatenate([joined(part, level - 1) for part in item], -level)
        return dispatch(np.array, item, copy=None if depth else True, ndmin=rank)

    depth = depth_of(arrays)
    rank = max(depth, rank_of(arrays))
    return joined(arrays, depth)


def _range_of(span: slice) -> Any:
    if not is_run_time(span) or isinstance(span.step, complex):
        return np.r_[concrete_leaves(span, "using it in a range")]
    return dispatch(np.arange, 0 if span.start is None else span.start, span.stop, span.step)


def join_items(helper: Any, key: Any) -> Any:
    """`np.r_[key]` and `np.c_[key]`."""
    items = key if type(key) is tuple else (key,)
    if any(type(item) is str for item in items):
        return NotImplemented
    ranges = (_range_of(item) if type(item) is slice else item for item in items)
    operands = [as_operand(item) for item in ranges]
    dtype = supported(np.r_[specimens(*operands)].dtype)
    widen, axis = (np.atleast_1d, 0) if helper is np.r_ else (_as_columns, -1)
    return concatenate([view_by(widen, dispatch(np.asarray, o, dtype)) for o in operands], axis)


# `np.pad`: the array is written to the middle of the result, and then each border in turn.


_OPTIONS = {
    **{"constant": {"constant_values"}, "reflect": {"reflect_type"}, "symmetric": {"reflect_type"}},
    **{"edge": set(), "wrap": set(), "empty": set()},
}


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> TracedArray:
    source = as_array(array)
    if mode not in _OPTIONS or options.get("reflect_type", "even") != "even":
        np.pad(np.zeros(1), 0, mode)  # raises for a mode that does not exist
        refuse(
            f"`numpy.pad` is not supported in this form of the mode {mode!r}",
            "Use constant, edge, wrap, or reflect or symmetric with an even reflect_type.",
        )
    if unknown := set(options) - _OPTIONS[mode]:
        raise ValueError(f"unsupported keyword arguments for mode '{mode}': {unknown}")

    widths = list(zip(source.shape, _widths(pad_width, source.ndim), strict=True))
    require_room(shape := tuple(before + size + after for size, (before, after) in widths))
    order = "F" if source.is_contiguous("F") and not source.is_contiguous("C") else "C"
    result = TracedArray.empty(supported(source.dtype), ordered_layout(shape, order))

    def middle(first_axis: int) -> TracedArray:
        """The result without its borders from this axis on."""
        view = result
        for axis, (size, (before, _)) in list(enumerate(widths))[first_axis:]:
            view = section(view, axis, before, size)
        return view

    middle(0).assign(source.term)
    for axis, (size, (before, after)) in enumerate(widths):
        band = middle(axis + 1)  # the borders of earlier axes are there, and give the corners
        for side, (start, count) in enumerate(((-before, before), (size, after))):
            if count == 0 or mode == "empty":
                continue
            border = section(band, axis, before + start, count)
            if mode == "constant":
                border[...] = _constant(options.get("constant_values", 0), source.ndim, axis, side)
                continue
            message = f"can't extend empty axis {axis} using the mode {mode!r}"
            if not is_at_most(1, size):
                if size == 0 and is_static([count]):
                    raise ValueError(message)
                check((term_of(size) > 0) | (term_of(count) == 0), ValueError, message)
            border[...] = along(middle(axis), axis, _sources(start, count, size, mode))
    return result


def _widths(pad_width: Any, ndim: int) -> list[list[Dim]]:
    if is_run_time(pad_width):
        sizes: list[Dim] = [0]

        def number_of(width: Any) -> Any:
            if np.ndim(width):
                return [number_of(item) for item in width]
            sizes.append(checked_extent(as_size(width), "index can't contain negative values"))
            return len(sizes) - 1

        numbers = _widths(map_leaves(number_of, pad_width), ndim)
        return [[sizes[number] for number in pair] for pair in numbers]
    given = concrete_leaves(pad_width, "using it as a width")
    if isinstance(given, dict):
        widths = np.zeros((ndim, 2), int)
        for axis, width in given.items():
            widths[axis] = width
    elif (widths := np.asarray(given)).dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    if (widths < 0).any():
        raise ValueError("index can't contain negative values")
    pairs: list[list[Dim]] = np.broadcast_to(widths, (ndim, 2)).tolist()
    return pairs


def _constant(values: Any, ndim: int, axis: int, side: int) -> Any:
    return view_by(np.broadcast_to, values, (ndim, 2))[axis, side]


def _sources(start: Dim, count: Dim, size: Dim, mode: str) -> Any:
    """The elements of an axis that its padding repeats; as a slice, if one will do."""
    is_fixed = is_static((start, count, size))
    if is_fixed and (mode == "edge" or size == 1):
        end = 0 if start < 0 else size - 1
        return slice(end, end + 1)
    indices = (np.arange(int(count)) if is_fixed else positions((count,))) + as_numbers(start)
    if mode == "edge":
        return np.clip(indices, 0, as_numbers(size - 1))
    if mode == "wrap":
        sources = indices % as_numbers(size)
    else:
        turn = as_numbers(2 * size - (2 if mode == "reflect" else 1))
        phases = indices % (turn if mode == "reflect" else turn + 1)
        sources = np.minimum(phases, turn - phases)
    if not is_fixed:
        return sources
    first, last, step = int(sources[0]), int(sources[-1]), 1 if mode == "wrap" else -1
    if (np.diff(sources) != step).any():
        return sources
    return slice(first, last + step if last + step >= 0 else None, step)
