"""Ints, slices and `None`s in a key, where they or the array's layout are run-time values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tenfold.dialect.layout import Layout, expect
from tenfold.dialect.sizes import NotStatic, Size, is_static
from tenfold.frontend.tracer.ir.bounds import is_at_most
from tenfold.frontend.tracer.ir.shapes import divided_up, larger, smaller
from tenfold.frontend.tracer.ir.terms import (
    Term,
    assume,
    check,
    select,
    size_of,
    symbol_for,
    term_of,
)
from tenfold.frontend.tracer.trace import current
from tenfold.lowering.autodiff.shadow import may_repeat_when_read

# A step stays within its axis, so it changes no order of axes.
_SHORT_STEP = 1.25


def sliced(layout: Layout, parts: Sequence[Any]) -> Layout:
    """Each part is None, an int or a `Size`, or a slice of those."""
    shape, strides, offset, axis = [], [], layout.offset, 0
    for part in parts:
        if part is None:
            shape.append(1)
            strides.append(0)
            continue
        extent, stride = layout.shape[axis], layout.strides[axis]
        if type(part) is slice:
            start, count, step = _span(part, extent)
            shape.append(count)
            strides.append(stride * step)
            expect(step, _SHORT_STEP)
        else:
            start = _position(part, extent, axis)
        offset, axis = offset + start * stride, axis + 1
    view = Layout((*shape, *layout.shape[axis:]), (*strides, *layout.strides[axis:]), offset)
    if current().open_gradients and _hides_overlap(layout, view):
        sizes: Any = (n for n in view.numbers if isinstance(n, Size))
        raise NotStatic(next(sizes))
    return view


def _hides_overlap(source: Layout, view: Layout) -> bool:
    """Whether windows that overlap no longer show it. A gradient must add up what they share."""
    source, view = (
        layout.keeping([axis for axis, step in enumerate(layout.canonical.strides) if step != 0])
        for layout in (source, view)
    )
    is_plain = view.is_rigid or len(view.shape) < 2
    return not is_plain and may_repeat_when_read(source) and not may_repeat_when_read(view)


def _position(index: Any, extent: Any, axis: int) -> Any:
    """From 0 to the extent, or an IndexError."""
    message = f"index {{}} is out of bounds for axis {axis} with size {{}}"
    if is_static((index, extent)) and not -extent <= index < extent:
        raise IndexError(message.format(index, extent))
    for place in (index, index + extent):
        if is_at_most(0, place) and is_at_most(place, extent - 1) and _has_a_sign(index):
            return place

    def checked() -> Term:
        given, limit = term_of(index), term_of(extent)
        place = given if is_at_most(0, index) else select(given < 0, given + limit, given)
        check(
            place.bitcast(np.uint64) < limit.bitcast(np.uint64), IndexError, message, given, limit
        )
        return place

    return symbol_for(("position", index, extent), checked)


def _has_a_sign(index: Any) -> bool:
    return is_at_most(0, index) or is_at_most(index, -1)


def _wrapped(index: Any, extent: Any) -> Any:
    """A negative index counts from the end."""
    if _has_a_sign(index):
        return index if is_at_most(0, index) else index + extent

    def make() -> Term:
        given = term_of(index)
        return select(given < 0, given + term_of(extent), given)

    return symbol_for(("wrapped", index, extent), make)


def _span(part: slice, extent: Any) -> tuple[Any, Any, Any]:
    """The first index, how many there are, and the step."""
    step = 1 if part.step is None else part.step
    if step == 0:
        raise ValueError("slice step cannot be zero")
    if is_at_most(1, step) or is_at_most(step, -1):
        return (*_stepping(part, extent, step, is_forward=is_at_most(1, step)), step)
    check(term_of(step) != 0, ValueError, "slice step cannot be zero")
    ways = (_stepping(part, extent, step, is_forward=way) for way in (True, False))
    start, count = (
        select(term_of(step) > 0, *map(term_of, pair)) for pair in zip(*ways, strict=True)
    )
    assume(count, 0, extent)
    return size_of(start), size_of(count), step


def _stepping(part: slice, extent: Any, step: Any, *, is_forward: bool) -> tuple[Any, Any]:
    low, high = (0, extent) if is_forward else (-1, extent - 1)

    def clamped(bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        return smaller(larger(_wrapped(bound, extent), low), high)

    start = clamped(part.start, low if is_forward else high)
    stop = clamped(part.stop, high if is_forward else low)
    distance, pace = (stop - start, step) if is_forward else (start - stop, -step)
    if is_forward and is_static((part.start, part.stop)) and part.stop != 0:
        first, last = part.start or 0, part.stop or 0
        if first >= 0 >= last:  # so that `x[1:]` and `x[:-1]` have one extent
            distance = extent - first + last
    distance = larger(distance, 0)
    if is_forward and part.start is not None and part.stop is not None:
        width = part.stop - part.start
        if is_static([width]) and width > 0 and not is_static([part.start]):
            distance = smaller(distance, width)  # changes nothing, but shows the passes a limit
    return start, divided_up(distance, pace)
