"""The cotangent of one tensor or one buffer, to which contributions are added through views.

It stays a pure value, which fuses, for as long as each contribution covers all of it. Slices,
windows and scatters go to a shadow reference: memory of the same layout that starts at zero.
"""

from __future__ import annotations

import itertools
import math
from functools import partial

import numpy as np
from xdsl.ir import SSAValue

from tenfold.dialect.cursor import Cursor
from tenfold.dialect.formula import Formula, Masked
from tenfold.dialect.layout import Layout
from tenfold.dialect.references import AllocOp
from tenfold.dialect.structure import INT64, IotaOp, rows_between
from tenfold.dialect.types import tensor_type

# A window of up to this many elements is added one shifted slice at a time, and a larger one by
# a scatter.
MAX_UNROLLED_WINDOW = 64
# So that many small writes take linear time.
MAX_PENDING_CLEARS = 64


class Shadow:
    """It stands for `_value` plus `_memory`, with zeros at `_cleared` whatever those two hold."""

    def __init__(self, zero: Formula, layout: Layout) -> None:
        self._zero, self._layout = zero, layout
        self._is_dense = _is_dense(layout)
        self._value: Masked | None = None
        self._memory: SSAValue | None = None
        self._cleared: list[Layout] = []

    def _is_whole(self, view: Layout) -> bool:
        return self._is_dense and view.span == self._layout.span and _fills_its_span(view)

    def add(self, view: Layout, cotangent: Formula | Masked) -> None:
        """To the value if the view covers it; else as the first contents of memory, or to them."""
        if not view.size:
            return
        view, part = _without_broadcasts(view, cotangent.only_where(None))
        part = Masked(part.value.astype(self._zero.dtype), part.mask)
        if self._zero.dtype.itemsize == 2 and view.may_repeat_elements():
            wide = Shadow(self._zero.widened(), self._layout)  # so that the sums round once
            wide.add(view, part)
            self.add(self._layout, part.value.read(wide.in_memory(self._layout)))
            return
        self._settle(view)
        if self._is_whole(view):
            view, part = _forwards(view, part)
            if (rows := rows_between(view, self._layout)) is not None:
                if view != self._layout:
                    part = part.map(lambda formula: formula.reindexed(self._layout.shape, rows))
                self._value = part if self._value is None else self._value + part
                return
            if self._memory is None:
                self._memory = self._zero.cursor.value(AllocOp.of(self._zero.dtype, self._layout))
                part.filled().write(self._view(view))
                return
        self._add_in_memory(view, part.filled())

    def get(self, view: Layout) -> Masked | None:
        """None if it is all zero."""
        if not view.size or any(view.same_elements(cleared) for cleared in self._cleared):
            return None
        self._settle(view)
        total = self._value
        if total is not None and view != self._layout:
            if (rows := rows_between(self._layout, view)) is None:
                return Masked(self._zero.read(self.in_memory(view)))
            total = total.map(lambda formula: formula.reindexed(view.shape, rows))
        if self._memory is None:
            return total
        stored = Masked(self._zero.read(self._view(view)))
        return stored if total is None else total + stored

    def clear(self, view: Layout) -> None:
        """This takes effect only if the elements are used again, which they rarely are."""
        if self._is_whole(view):
            self._value, self._memory, self._cleared = None, None, []
        elif self._value is not None or self._memory is not None:
            self._cleared.append(view)

    def in_memory(self, view: Layout) -> SSAValue:
        """A view of the shadow reference, once that holds everything."""
        if self._value is not None:
            total, self._value = self._value.filled(), None
            if self._memory is None:
                self._memory = total.stored(self._layout)
            else:
                (total + total.read(self._memory)).write(self._memory)
        cleared, self._cleared = self._cleared, []
        for layout in cleared:
            self._zero.write(self._view(layout))
        return self._view(view)

    def _settle(self, view: Layout) -> None:
        if len(self._cleared) > MAX_PENDING_CLEARS or any(map(view.may_intersect, self._cleared)):
            self.in_memory(view)

    def _view(self, view: Layout) -> SSAValue:
        if self._memory is None:
            whole = self._layout if self._is_dense else Layout.dense((self._layout.span.stop,))
            self._memory = self._zero.stored(whole)
        return self._zero.view(self._memory, view)

    def _add_in_memory(self, view: Layout, part: Formula) -> None:
        window = _window_axes(view)
        if math.prod(view.shape[axis] for axis in window) > MAX_UNROLLED_WINDOW:
            flat = self._view(Layout.dense((self._layout.span.stop,)))
            part.scatter(flat, [positions(part.cursor, view).value], "add")
            return
        rank = len(view.shape)
        kept = [axis for axis in range(rank) if axis not in window]
        for index in np.ndindex(*(view.shape[axis] for axis in window)):
            rows = np.eye(rank, rank + 1, dtype=int)[:, [*kept, rank]]
            rows[list(window), -1] = index
            shift = sum(n * view.strides[axis] for n, axis in zip(index, window, strict=True))
            place = view.keeping(kept)
            target = self._view(Layout(place.shape, place.strides, place.offset + shift))
            (part.read(target) + part.reindexed(place.shape, rows.tolist())).write(target)


def positions(cursor: Cursor, layout: Layout) -> Formula:
    """Where in its buffer each element of the layout lies."""
    type = tensor_type(INT64, layout.shape)
    total = Formula(cursor, cursor.constant(INT64.type(layout.offset))).broadcast(layout.shape)
    for axis, stride in enumerate(layout.strides):
        total = total + Formula(cursor, cursor.value(IotaOp.of(type, axis))) * stride
    return total


def _fills_its_span(layout: Layout) -> bool:
    return layout.size == len(layout.span) and not layout.may_repeat_elements()


def _is_dense(layout: Layout) -> bool:
    return layout.offset == 0 and _fills_its_span(layout)


def _without_broadcasts(view: Layout, part: Masked) -> tuple[Layout, Masked]:
    """Sum along the axes that repeat one element."""
    repeating = [a for a, s in enumerate(view.strides) if s == 0 and view.shape[a] > 1]
    if not repeating:
        return view, part
    total = part.filled().widened().broadcast(view.shape).reduce("add", repeating)
    mask = part.mask
    if mask is not None and mask.is_tensor:
        mask = mask.reduce("bitwise_or", repeating)
    kept = [axis for axis in range(len(view.shape)) if axis not in repeating]
    return view.keeping(kept), Masked(total, mask)


def _forwards(view: Layout, part: Masked) -> tuple[Layout, Masked]:
    """The same contribution, through a view with no negative stride."""
    for axis, stride in enumerate(view.canonical.strides):
        if stride < 0:
            part = part.map(partial(Formula.flipped, axis=axis))
    return Layout(view.shape, tuple(map(abs, view.strides)), view.span.start), part


def _window_axes(view: Layout) -> tuple[int, ...]:
    """Few and short axes without which the view has no element twice."""
    if not view.may_repeat_elements():
        return ()
    axes = [axis for axis, extent in enumerate(view.shape) if extent > 1]
    choices = (window for count in (1, 2, 3) for window in itertools.combinations(axes, count))
    for window in sorted(choices, key=lambda window: math.prod(view.shape[a] for a in window)):
        if not view.keeping([axis for axis in axes if axis not in window]).may_repeat_elements():
            return window
    return tuple(axes)
