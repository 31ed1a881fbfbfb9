"""NumPy's views where extents or arguments are run-time values, so that NumPy cannot make them."""

import itertools
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim, NotStatic, Size, is_static
from tenfold.dialect.types import BOOL, Shape
from tenfold.frontend.numpy.sizing import as_shape, as_size, as_sizes
from tenfold.frontend.tracer.arrays import TracedArray, section
from tenfold.frontend.tracer.ir.bounds import may_be, may_broadcast
from tenfold.frontend.tracer.ir.shapes import (
    checked_extent,
    divided_down,
    larger,
    require_at_most,
    require_elements,
    smaller,
)
from tenfold.frontend.tracer.ir.terms import (
    Term,
    constant,
    require_equal,
    require_room,
    select,
    size_of,
    step_to,
    term_of,
)
from tenfold.frontend.tracer.plan import Decision
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import Method, TracedBool


def with_axes_moved(array: TracedArray, function: Callable[[np.ndarray], Any]) -> TracedArray:
    """For a function that only permutes, flips and adds axes. It does that to a small probe."""
    layout = array.layout
    extents = tuple(1 if extent == 1 else 2 for extent in layout.shape)
    probe = Layout(extents, tuple(range(1, array.ndim + 1))).phantom(1 << 62, "|V0")
    if (moved := function(probe)) is probe:
        return array
    shape, strides, offset = [], [], layout.offset
    for extent, mark in zip(moved.shape, moved.strides, strict=True):
        axis = abs(mark) - 1
        extent, stride = (1, 0) if extent == 1 else (layout.shape[axis], layout.strides[axis])
        if mark < 0:
            offset, stride = offset + (extent - 1) * stride, -stride
        shape.append(extent)
        strides.append(stride)
    return array.with_layout(Layout(tuple(shape), tuple(strides), offset))


def resolved_shape(size: Dim, wanted: Shape) -> Shape:
    """The shape that `reshape` is asked for, with its -1 worked out."""
    unknown = [axis for axis, n in enumerate(wanted) if is_static([n]) and n < 0]
    if len(unknown) > 1:
        raise ValueError("can only specify one unknown dimension")
    message = "an extent for reshape that is computed at run time cannot be negative"
    shape = [1 if axis in unknown else checked_extent(n, message) for axis, n in enumerate(wanted)]
    require_room(tuple(shape))
    if unknown:
        require_elements(math.prod(shape), "cannot reshape with -1 beside an extent of 0")
        shape[unknown[0]] = divided_down(size, math.prod(shape))
    message = "cannot reshape array of size {} into a shape of size {}"
    if not require_equal((size,), (math.prod(shape),), message):
        raise ValueError(message.format(size, math.prod(shape)))
    return tuple(shape)


def reshaped(layout: Layout, shape: Shape) -> Layout | None:
    """A view with as many elements, in C order. None unless there is one at any extents."""
    runs: list[tuple[Dim, Dim]] = []  # from the innermost: evenly spaced elements, and their stride
    for extent, stride in zip(layout.shape[::-1], layout.strides[::-1], strict=True):
        if runs and stride == math.prod(runs[-1]):
            runs[-1] = (runs[-1][0] * extent, runs[-1][1])
        elif extent != 1:
            runs.append((extent, stride))
    runs = runs or [(1, 1)]
    strides = []
    covered: Dim = 1
    for extent in shape[::-1]:
        strides.append(covered * runs[0][1])
        covered *= extent
        if len(runs) > 1 and covered == runs[0][0]:
            runs, covered = runs[1:], 1
    return Layout(shape, tuple(strides[::-1]), layout.offset) if len(runs) == 1 else None


def _squeeze(array: TracedArray, axis: Any = None) -> TracedArray:
    if axis is None:
        for extent in array.shape:
            if type(extent) is Size and may_be(extent, 1):
                raise NotStatic(extent)  # the number of axes would depend on it
        axis = [own for own, extent in enumerate(array.shape) if extent == 1]
    axes = normalize_axis_tuple(axis, array.ndim)
    message = "cannot select an axis to squeeze out which has size not equal to one"
    if not require_equal(tuple(array.shape[own] for own in axes), (1,) * len(axes), message):
        raise ValueError(message)
    kept = [own for own in range(array.ndim) if own not in axes]
    return array.with_layout(array.layout.keeping(kept)) if axes else array


def _broadcast_to(array: TracedArray, shape: Any, subok: bool = False) -> TracedArray:
    if not may_broadcast(array.shape, shape := as_shape(shape)):
        raise ValueError(f"shape {array.shape} could not be broadcast to the shape {shape}")
    lead = len(shape) - array.ndim
    steps = map(step_to, array.shape, shape[lead:])
    strides = (0,) * lead + tuple(map(operator.mul, array.layout.strides, steps))
    return array.with_layout(Layout(shape, strides, array.layout.offset), writeable=False)


def _diagonal(array: TracedArray, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> TracedArray:
    if array.ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    axes, offset = normalize_axis_tuple((axis1, axis2), array.ndim), as_size(offset)
    layout, rest = array.layout, [axis for axis in range(array.ndim) if axis not in axes]
    (rows, down), (columns, across) = ((layout.shape[a], layout.strides[a]) for a in axes)
    row = smaller(larger(-larger(offset, -rows), 0), rows)
    column = smaller(larger(offset, 0), columns)
    count, kept = larger(smaller(rows - row, columns - column), 0), layout.keeping(rest)
    start = layout.offset + row * down + column * across
    view = Layout((*kept.shape, count), (*kept.strides, down + across), start)
    return array.with_layout(view, writeable=False)


def _windows(
    array: TracedArray,
    window_shape: Any,
    axis: Any = None,
    *,
    subok: bool = False,
    writeable: bool = False,
) -> TracedArray:
    message = "`window_shape` cannot contain negative values"
    widths = tuple(checked_extent(width, message) for width in as_sizes(window_shape))
    axes = normalize_axis_tuple(range(array.ndim) if axis is None else axis, array.ndim, None, True)
    if len(widths) != len(axes):
        raise ValueError("`window_shape` must have a width for each axis")
    shape, strides = list(array.shape), array.layout.strides
    for own, width in zip(axes, widths, strict=True):
        require_at_most(width, shape[own], "window shape cannot be larger than input array shape")
        shape[own] = larger(shape[own] - width, 0) + 1
    layout = Layout((*shape, *widths), (*strides, *(strides[a] for a in axes)), array.layout.offset)
    if writeable and not layout.is_rigid:  # whether its elements overlap cannot be told
        raise NotStatic(next(n for n in layout.numbers if type(n) is Size))
    return array.with_layout(layout, writeable=writeable)


def _split(is_even: bool, array: TracedArray, indices_or_sections: Any, axis: Any = 0) -> Any:
    axis = normalize_axis_index(axis, array.ndim)
    if isinstance(indices_or_sections, tuple | list) or np.ndim(indices_or_sections):
        cuts = itertools.pairwise([None, *as_sizes(indices_or_sections), None])
        return [array[(*[slice(None)] * axis, slice(*cut))] for cut in cuts]
    if (count := int(indices_or_sections)) <= 0:
        raise ValueError("number sections must be larger than 0.")
    extent = array.shape[axis]
    each, message = divided_down(extent, count), "array split does not result in an equal division"
    if is_even and not require_equal((extent,), (each * count,), message):
        raise ValueError(message)
    left = 0 if is_even else larger(extent - each * count, 0)
    starts = [number * each + smaller(number, left) for number in range(count + 1)]
    return [section(array, axis, a, larger(b - a, 0)) for a, b in itertools.pairwise(starts)]


def _split_along(axis: int, rank: int, array: TracedArray, indices_or_sections: Any) -> Any:
    if array.ndim < rank:
        raise ValueError(f"this split only works on arrays of {rank} or more dimensions")
    return _split(True, array, indices_or_sections, min(axis, array.ndim - 1))


# Each other function that gives a view must be one for `with_axes_moved`.
VIEW_RULES: dict[object, Callable[..., Any]] = {
    **dict.fromkeys((np.squeeze, Method("squeeze")), _squeeze),
    **dict.fromkeys((np.diagonal, Method("diagonal")), _diagonal),
    np.linalg.diagonal: partial(_diagonal, axis1=-2, axis2=-1),
    np.broadcast_to: _broadcast_to,
    sliding_window_view: _windows,
    np.split: partial(_split, True),
    np.array_split: partial(_split, False),
    np.vsplit: partial(_split_along, 0, 2),
    np.hsplit: partial(_split_along, 1, 1),
    np.dsplit: partial(_split_along, 2, 3),
}


# Where NumPy gives a view at some run-time extents or strides, and a copy at others.
# A copy fuses with its neighbours, so the first attempt makes one. If the program could tell,
# through a write or a result, the next attempt branches on NumPy's own condition.


# A condition, and the layout of the view where it holds.
View = tuple[Term, Layout]


def view_or_copy(
    array: TracedArray, view: Callable[[], View], copy: Callable[[], TracedArray]
) -> TracedArray:
    flow = current().flow
    if current().plan[Decision.BRANCH_ON_VIEW].get(key := flow.key_for(view_or_copy)):
        is_view, layout = view()
        return flow.when(TracedBool(is_view), lambda: array.with_layout(layout), copy)
    result = copy()
    flow.note_copy(key, array, result)
    return result


def note_order_shown() -> None:
    """For a function whose result depends on the order of an array's axes in memory."""
    notes = current().notes
    notes.shows_order |= notes.mixes_orders


def contiguous_view(array: TracedArray, order: str) -> View:
    """The array itself, if it is contiguous in the order "C" or "F"."""
    axes = range(array.ndim) if order == "C" else range(array.ndim)[::-1]
    unit = array.itemsize // array.storage.dtype.itemsize
    strides = tuple(stride * unit for stride in Layout.dense(array.shape, axes).strides)
    holds = constant(True, BOOL)
    for extent, own, wanted in zip(array.shape, array.layout.strides, strides, strict=True):
        holds &= (term_of(extent) == 1) | (term_of(own) == term_of(wanted))
    return holds | (term_of(array.size) == 0), Layout(array.shape, strides, array.layout.offset)


def reshaped_view(layout: Layout, shape: Shape) -> View:
    """There is one if each gap between old axes lies where one of the new axes ends."""
    counts = [term_of(math.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    strides = [term_of(0)] * len(shape)
    holds, gapless, covered = constant(True, BOOL), term_of(0), term_of(1)
    for axis in reversed(range(len(layout.shape))):
        extent, stride = term_of(layout.shape[axis]), term_of(layout.strides[axis])
        follows_gap = (extent != 1) & ((covered == 1) | (stride != gapless))
        fits = ~follows_gap | (covered == 1)
        for new, count in enumerate(counts):
            fits |= count == covered
            is_reached = follows_gap & (covered <= count)
            strides[new] = select(is_reached, count // covered * stride, strides[new])
        holds &= fits
        gapless, covered = select(extent == 1, gapless, extent * stride), covered * extent
    return holds | (covered == 0), Layout(shape, tuple(map(size_of, strides)), layout.offset)
