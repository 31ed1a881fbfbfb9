"""Where NumPy gives a view at some run-time extents or strides, and a copy at others.

A copy fuses with its neighbours, so the first attempt makes one. If the program could tell, through
a write or a result, the next attempt branches on NumPy's own condition.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tenfold.dialect.layout import Layout
from tenfold.dialect.types import BOOL, Shape
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.terms import Term, constant, select, size_of, term_of
from tenfold.frontend.tracer.plan import Decision
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import TracedBool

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
