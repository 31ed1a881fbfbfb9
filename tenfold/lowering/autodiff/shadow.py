"""Shadows: the accumulator for the cotangent of one scalar, tensor or buffer.

As in Enzyme, a buffer's shadow is memory of the same layout that starts at zero. A read adds to
it, and a write takes from it and clears it. But that memory is a last resort here: the sum stays a
pure value, which fuses, for as long as each contribution covers all of it. Only slices, windows and
scatters go to memory, with the mask packed into the sign of its zeros (`Cotangent.packed`).
"""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.expr import Expr
from tenfold.dialect.kernel.accesses import Address, LoadOp, StoreOp
from tenfold.dialect.layout import Layout, stride_magnitude
from tenfold.dialect.sizes import Dim, Size
from tenfold.dialect.tensor.references import root_of
from tenfold.dialect.tensor.reindexing import IotaOp, rows_between
from tenfold.dialect.tensor.values import ConvertOp
from tenfold.dialect.types import BOOL, dtype_of
from tenfold.lowering.autodiff.cotangent import UNREACHED, Cotangent

# A window of up to this many elements is added one shifted slice at a time, and a larger one by
# a scatter.
MAX_UNROLLED_WINDOW = 64
# So that many small writes take linear time.
MAX_PENDING_CLEARS = 64
# Up to this many elements, it is worked out while compiling which ones need no mask.
MAX_COVERAGE = 1 << 24


class _Coverage:
    """The elements of a shadow's memory that are reached whatever the data is."""

    def __init__(self, layout: Layout) -> None:
        size = layout.span.stop if layout.is_static else 0
        self._size = size if size <= MAX_COVERAGE else 0
        self._flags: np.ndarray | bool = False

    def _through(self, view: Layout) -> np.ndarray | None:
        if not (view.is_static and view.size <= MAX_COVERAGE and view.span.stop <= self._size):
            return None
        if isinstance(self._flags, bool):
            self._flags = np.full(self._size, self._flags)
        return np.ndarray(view.shape, bool, self._flags, view.offset, view.strides)

    def reset(self, is_reached: bool) -> None:
        self._flags = is_reached

    def mark(self, view: Layout, is_reached: bool) -> None:
        if self._flags is is_reached:
            return
        if (flags := self._through(view)) is not None:
            flags[...] = is_reached
        elif not is_reached:
            self._flags = False

    def includes(self, view: Layout) -> bool:
        if isinstance(self._flags, bool):
            return self._flags
        return (flags := self._through(view)) is not None and bool(flags.all())


class Shadow:
    """A cotangent accumulator, to which contributions are added through views.

    Its contents are `_value` plus `_memory`, except that the views in `_cleared` are zero whatever
    those two hold. `by_element` reaches single elements as scalars, and `home` is the memory that
    the shadow of an outer block has `lent`.
    """

    def __init__(
        self,
        zero: Expr,
        layout: Layout,
        *,
        by_element: bool = False,
        home: SSAValue | None = None,
        keeps_mask: bool = True,
    ) -> None:
        self._zero, self._layout, self._by_element = zero, layout, by_element
        self._is_dense, self._keeps_mask = _is_dense(layout), keeps_mask
        self._value: Cotangent | None = None
        self._memory = self._home = home
        self._cleared: list[Layout] = []
        self._coverage = _Coverage(layout)

    def _is_whole(self, view: Layout) -> bool:
        if not (view.is_static and self._layout.is_static):
            return self._is_dense and view.size == self._layout.size and _is_dense(view)
        return self._is_dense and view.span == self._layout.span and _fills_its_span(view)

    def add(self, view: Layout, cotangent: Expr | Cotangent) -> None:
        """Add to the pure value if the view covers everything, and else to the memory."""
        if view.size == 0:
            return
        view, part = _without_broadcasts(view, Cotangent.of(cotangent))
        part = replace(part, value=part.value.astype(self._zero.dtype))
        if not self._keeps_mask:
            part = Cotangent(part.filled())
        if self._zero.dtype.itemsize == 2 and may_repeat_when_read(view):
            wide = Shadow(self._zero.widened(), self._layout)  # so that the sums round once
            wide.add(view, part)
            if (total := wide.get(self._layout)) is not None:
                self.add(self._layout, total)
            return
        if is_whole := self._is_whole(view):
            view, part = _forwards(view, part)
        # Before any clearing, across which a value and its mask would each need a temporary.
        packed = self._packed(part) if self._cleared else None
        self._flush_if_cleared(view)
        if is_whole and (rows := rows_between(view, self._layout)) is not None:
            if view != self._layout:
                part = part.map(lambda whole: whole.reindexed(self._layout.shape, rows))
            self._value = part if self._value is None else self._value + part
            return
        packed = packed or self._packed(part)
        if is_whole and self._memory is None:
            self._fill(view, packed)
            self._coverage.reset(part.mask is None)
            return
        self._add_in_memory(view, packed)
        if part.mask is None and self._keeps_mask:
            self._coverage.mark(view, True)

    def get(self, view: Layout) -> Cotangent | None:
        """The cotangent of a view; None if it is all zero."""
        if view.size == 0 or any(view.same_elements(cleared) for cleared in self._cleared):
            return None
        self._flush_if_cleared(view)
        total = self._value
        if total is not None and view != self._layout:
            if (rows := rows_between(self._layout, view)) is None:
                self._flush()
                return self._unpacked(view)
            total = total.map(lambda whole: whole.reindexed(view.shape, rows))
        if self._memory is None:
            return total
        if total is not None and total.mask is None:
            return Cotangent(total.value + self._read(view))
        return self._unpacked(view) if total is None else total + self._unpacked(view)

    def _packed(self, part: Cotangent) -> Expr:
        return part.packed() if self._keeps_mask else part.value

    def _unpacked(self, view: Layout) -> Cotangent:
        if not self._keeps_mask or self._coverage.includes(view):
            return Cotangent(self._read(view))
        # What a loop carries always has a mask, which must not slow the products of each trip.
        return Cotangent.unpack(self._read(view), is_strict=self._home is None)

    def clear(self, view: Layout) -> None:
        """Set a view to zero. Code is built only if its elements are used again, which is rare."""
        if self._is_whole(view):
            self._value, self._memory, self._cleared = None, None, []
            self._coverage.reset(False)
        elif (self._value is not None or self._memory is not None) and view not in self._cleared:
            self._cleared.append(view)

    def in_memory(self, view: Layout) -> SSAValue:
        """A view of the shadow reference, once that holds everything, packed."""
        return self._zero.view(self.lent(), view)

    def lent(self) -> SSAValue:
        """The memory, holding everything, for a loop or a branch to work on or to give back."""
        self._flush()
        self._coverage.reset(False)
        return self._buffer()

    def _flush(self) -> None:
        if self._value is not None:
            if self._value.mask is None:
                self._coverage.reset(True)
            total, self._value = self._packed(self._value), None
            if self._memory is None:
                self._fill(self._layout, total)
            else:
                self._write(self._layout, total + self._read(self._layout))
        cleared, self._cleared = self._cleared, []
        for layout in cleared:
            self._write(layout, self._zero.like(UNREACHED))
            self._coverage.mark(layout, False)

    def _flush_if_cleared(self, view: Layout) -> None:
        if len(self._cleared) > MAX_PENDING_CLEARS or any(map(view.may_intersect, self._cleared)):
            self._flush()

    @property
    def _whole(self) -> Layout:
        return self._layout if self._is_dense else Layout.dense((self._layout.span.stop,))

    def _fill(self, view: Layout, contents: Expr) -> None:
        """Give the memory its first contents, through a view that covers it."""
        zero = self._zero
        self._memory = self._home or root_of(zero.builder.allocate(zero.dtype, self._whole))
        self._write(view, contents)

    def _buffer(self) -> SSAValue:
        if self._memory is None:
            self._fill(self._whole, self._zero.like(UNREACHED) if self._keeps_mask else self._zero)
        assert self._memory is not None
        return self._memory

    def _is_element(self, view: Layout) -> bool:
        return not view.shape and (self._by_element or not view.is_static)

    def _read(self, view: Layout) -> Expr:
        if self._is_element(view):
            return load(self._zero.builder, self._buffer(), view.offset)
        return self._zero.read(self._zero.view(self._buffer(), view))

    def _write(self, view: Layout, value: Expr) -> None:
        if self._is_element(view):
            store(value.item(), self._buffer(), view.offset)
        else:
            value.write(self._zero.view(self._buffer(), view))

    def _add_in_memory(self, view: Layout, part: Expr) -> None:
        if (window := _window_axes(view)) is None:
            flat = self._zero.view(self._buffer(), Layout.dense((self._whole.size,)))
            part.scatter(flat, [positions(part.builder, view).value], "add")
            return
        rank = len(view.shape)
        kept = [axis for axis in range(rank) if axis not in window]
        for index in np.ndindex(*(view.shape[axis] for axis in window)):
            rows = np.eye(rank, rank + 1, dtype=int)[:, [*kept, rank]]
            rows[list(window), -1] = index
            shift = sum(n * view.strides[axis] for n, axis in zip(index, window, strict=True))
            target = view.keeping(kept).moved(shift)
            old, new = self._read(target), part.reindexed(target.shape, rows.tolist())
            self._write(target, old + (new if old.is_tensor else new.item()))


def load(builder: OpBuilder, buffer: SSAValue, offset: int) -> Expr:
    address = Address((), offset).with_size_ops(builder.size)
    return Expr(builder, builder.value(LoadOp.of(buffer, address)))


def store(scalar: Expr, buffer: SSAValue, offset: int) -> None:
    address = Address((), offset).with_size_ops(scalar.builder.size)
    scalar.builder.insert(StoreOp.of(scalar.value, buffer, address))


def positions(builder: OpBuilder, layout: Layout) -> Expr:
    """Where in its buffer each element of the layout lies."""
    total = Expr.of_size(builder, layout.offset).broadcast(layout.shape)
    for axis, stride in enumerate(layout.strides):
        total = total + Expr(builder, builder.value(IotaOp.over(layout.shape, axis))) * stride
    return total


def _fills_its_span(layout: Layout) -> bool:
    return layout.size == len(layout.span) and not layout.may_repeat_elements()


def _is_dense(layout: Layout) -> bool:
    if not layout.is_static:
        orders = (None, layout.order)
        return any(Layout.dense(layout.shape, order).same_elements(layout) for order in orders)
    return layout.offset == 0 and _fills_its_span(layout)


def _without_broadcasts(view: Layout, part: Cotangent) -> tuple[Layout, Cotangent]:
    """Sum along the axes that repeat one element."""
    repeating = [a for a, s in enumerate(view.strides) if s == 0 and view.shape[a] != 1]
    if not repeating:
        return view, part
    total = part.filled().widened().broadcast(view.shape).reduce("add", repeating)
    mask = part.mask
    if mask is not None and mask.is_tensor:
        mask = mask.reduce("bitwise_or", repeating)
    kept = [axis for axis in range(len(view.shape)) if axis not in repeating]
    return view.keeping(kept), Cotangent(total, mask, part.is_strict)


def _forwards(view: Layout, part: Cotangent) -> tuple[Layout, Cotangent]:
    """The same contribution, through a view with no negative stride."""
    if not view.is_static:
        return view, part
    for axis, stride in enumerate(view.canonical.strides):
        if stride < 0:
            part = part.map(partial(Expr.flipped, axis=axis))
    return Layout(view.shape, tuple(map(abs, view.strides)), view.span.start), part


def may_repeat_when_read(view: Layout) -> bool:
    """Whether a view may have an element twice. If read, it may be a run-time broadcast."""
    if view.is_rigid:
        return view.may_repeat_elements()
    strides: tuple[Any, ...] = view.canonical.strides
    symbols = (symbol for s in strides if isinstance(s, Size) for symbol in s.symbols)
    if any(map(_is_boolean, symbols)) or view.may_repeat_elements():
        return True
    # A run-time extent is taken to be short enough for the next axis, if that leaves it room.
    shape = tuple(2 if isinstance(extent, Size) else extent for extent in view.shape)
    return Layout(shape, tuple(map(stride_magnitude, strides))).may_repeat_elements()


def _is_boolean(symbol: SSAValue) -> bool:
    """Whether a symbol is 0 or 1. An axis that may be broadcast has one in its stride."""
    return isinstance(symbol.owner, ConvertOp) and dtype_of(symbol.owner.input.type) == BOOL


def _window_axes(view: Layout) -> tuple[int, ...] | None:
    """Few and short axes without which the view has no element twice, if there are any."""
    if not may_repeat_when_read(view):
        return ()
    if not view.is_rigid:
        return None
    axes = [axis for axis, extent in enumerate(view.shape) if extent > 1]

    def size(window: tuple[int, ...]) -> Dim:
        return math.prod(view.shape[axis] for axis in window)

    choices = (window for count in (1, 2, 3) for window in itertools.combinations(axes, count))
    for window in (*sorted(choices, key=size), tuple(axes)):
        if not view.keeping([axis for axis in axes if axis not in window]).may_repeat_elements():
            break
    return window if size(window) <= MAX_UNROLLED_WINDOW else None
