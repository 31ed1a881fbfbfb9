"""The memory of staged lists: buffers that double as needed, and an arena for each list of lists.

    grid = [[1, 2], [3]]    the list    handles  0 1
                            its pool    spans    (0, 2, 2) (2, 3, 3)     start, stop and limit
                                        cells    1 2 3

A handle is a reference, so rows can be swapped, repeated and resized as in Python. If all rows have
one static length, there are no spans, and a handle is the start of its row. A row that is replaced
keeps its cells for as long as the pool lives.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim, Size
from tenfold.dialect.types import BOOL, INT64
from tenfold.frontend.capture.control_flow import containers
from tenfold.frontend.capture.control_flow.abstract_values import Array
from tenfold.frontend.capture.control_flow.list_items import Family, columns_of, settle, shape_of
from tenfold.frontend.numpy.scalars.conversions import size_from
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.bounds import is_at_most
from tenfold.frontend.tracer.ir.shapes import larger, smaller, symbol_between
from tenfold.frontend.tracer.ir.terms import Term, assume, require_room, size_of, term_of
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import Traced, TracedBool, as_number, dispatch
from tenfold.limits import EXTENT_BOUND
from tenfold.pytree import Node, Structure

FIRST_CAPACITY = 16


def cells_at(store: Store, position: Dim) -> list[TracedArray]:
    """One item's place in each column. The position is not checked."""
    place = store.start + position
    layouts = (buffer.layout.moved(place * buffer.layout.strides[0]) for buffer in store.buffers)
    return [
        buffer.with_layout(Layout(whole.shape[1:], whole.strides[1:], whole.offset))
        for buffer, whole in zip(store.buffers, layouts, strict=True)
    ]


def window(store: Store, position: Dim, count: Dim, step: Dim = 1) -> list[TracedArray]:
    """The same for several items."""
    strides = (buffer.layout.strides[0] * step for buffer in store.buffers)
    return [
        cell.with_layout(
            Layout((count, *cell.shape), (s, *cell.layout.strides), cell.layout.offset)
        )
        for cell, s in zip(cells_at(store, position), strides, strict=True)
    ]


def parts_of(store: Store) -> list[TracedArray]:
    return window(store, 0, store.length)


def fill(targets: Sequence[TracedArray], sources: Sequence[Any]) -> None:
    """Store a term or an array into each target."""
    for target, source in zip(targets, sources, strict=False):  # NOTHING has a spare column
        if isinstance(source, Term):
            target.assign(source)
        elif target.shape[0] != 0:
            target[...] = source


def position_in(cell: TracedArray) -> Dim:
    """The handle or the offset that a cell holds."""
    if isinstance(size := size_of(term := cell.term.scalar()), Size) and not is_at_most(0, size):
        assume(term, 0, EXTENT_BOUND)
    return size


def _buffer(dtype: np.dtype, shape: tuple[Dim, ...], order: Sequence[int]) -> Any:
    """A column whose items have their axes in this order."""
    order = [0, *(1 + axis for axis in order)]
    extents = tuple(as_number(shape[axis]) for axis in order)
    buffer = dispatch(np.empty, extents, dtype)
    return buffer.transpose(*map(order.index, range(len(order)))) if len(order) > 1 else buffer


class Columns(Traced):
    """A dynamic array for each column. The items lie from `first` to `last`, which is exclusive."""

    __slots__ = ("buffers", "first", "is_abandoned", "last", "scope")
    MUTABLE = ("buffers", "first", "last")

    def __init__(self, buffers: Sequence[TracedArray], first: Any = 0, last: Any = 0) -> None:
        super().__init__()
        self.buffers, self.first, self.last = tuple(buffers), first, last
        self.scope = current().scope
        self.is_abandoned = False
        """Whether its rows have moved to another pool."""

    @classmethod
    def of(cls, columns: Sequence[np.dtype | Array], capacity: Dim, length: Dim = 0) -> Self:
        buffers = []
        for column in columns or [BOOL]:
            shape, spacings = shape_of(column), getattr(column, "spacings", ())
            order = sorted(range(len(shape)), key=lambda axis: -(spacings[axis] or math.inf))
            dtype = column.dtype if isinstance(column, Array) else column
            buffers.append(_buffer(dtype, (capacity, *shape), order))
        return cls(buffers, 0, as_number(length))

    @property
    def description(self) -> str:
        return "list"

    @property
    def start(self) -> Dim:
        return size_from(self.first)

    @property
    def stop(self) -> Dim:
        return size_from(self.last)

    @property
    def length(self) -> Dim:
        return smaller(larger(self.stop - self.start, 0), EXTENT_BOUND)

    @property
    def is_local(self) -> bool:
        """Whether no loop or branch has carried it, or is running that began after it was made."""
        return self.scope is current().scope and not containers.is_frozen(self)

    def move(self, start: Dim, stop: Dim) -> None:
        if start != self.start:
            self.first = as_number(start)
        self.last = as_number(stop)

    def make_room(self, count: Dim) -> None:
        """Make sure that this many more items fit."""

        def grow() -> None:
            parts, length = parts_of(self), self.stop - self.start
            capacity = 2 * self.length + larger(count, FIRST_CAPACITY)
            self.buffers = tuple(
                _buffer(cell.dtype, (capacity, *cell.shape), cell.layout.order)
                for cell in cells_at(self, 0)
            )
            if self.start != 0:
                self.move(0, length)
            fill(window(self, 0, parts[0].shape[0]), parts)

        _when_past(self.stop + count, self.buffers[0].shape[0], grow, self)

    def extend(self, count: Dim) -> Dim:
        """Add items that are yet to be stored, and give the position of the first."""
        self.make_room(count)
        position = self.stop - self.start
        self.move(self.start, self.stop + count)
        return position

    def taken_apart(self) -> Node:
        kind = type(self)
        structure = Structure(list, (kind, len(self.buffers)), lambda parts: kind(*parts))
        return structure, [self.buffers, self.first, self.last]


def _when_past(needed: Dim, limit: Dim, grow: Any, roots: Any) -> None:
    if is_at_most(limit + 1, needed):
        grow()
    elif not is_at_most(needed, limit):
        is_full = TracedBool(term_of(needed) > term_of(limit))
        current().flow.when(is_full, grow, lambda: None, roots)


class Spans(Columns):
    """The start, the stop and the limit of each row in a pool."""

    __slots__ = ("lengths", "resizes")

    def __init__(self, buffers: Sequence[TracedArray], first: Any = 0, last: Any = 0) -> None:
        super().__init__(buffers, first, last)
        self.lengths: set[Dim | None] = {None}
        """Those of its rows. With only one, indices can be proved in range as for an array."""
        self.resizes = 0
        """How often the function has resized a row."""

    @property
    def common_length(self) -> Dim | None:
        return next(iter(self.lengths)) if len(self.lengths) == 1 else None


class Pool(NamedTuple):
    """The rows of a list of lists."""

    cells: Columns
    spans: Spans | None
    width: int | None
    inner: Pool | None
    """The pool for the rows of its rows."""

    @staticmethod
    def for_items_of(family: Family, capacity: Dim = 0) -> Pool | None:
        """A pool for the rows, if it has any, with room for `capacity` of them."""
        if not isinstance(rows := family.item, Family):
            return None
        rows.is_used, count = True, capacity * (rows.width or 0)
        cells = Columns.of(columns_of(rows.item), count, count)
        spans = None if rows.width else Spans.of([INT64] * 3, capacity)
        if spans is not None:
            spans.lengths.clear()
        return Pool(cells, spans, rows.width, Pool.for_items_of(rows))

    @property
    def levels(self) -> list[Pool]:
        return [self, *(self.inner.levels if self.inner else ())]

    def note_length(self, rows: Family, length: Dim | None) -> None:
        """Note the length of a row; None for any. A loop may have relied on the earlier ones."""
        if self.spans is None:
            return
        symbols = getattr(length, "symbols", ())
        is_kept = not rows.is_uneven and all(map(self.spans.scope.home_of, symbols))
        if self.spans.common_length not in (None, length):
            rows.allow_uneven()
            settle()
        self.spans.lengths.add(length if is_kept else None)

    def expect(self, rows: Any, count: Dim, length: Dim) -> None:
        """Make room for that many more rows at once, if they all have this length."""
        self.note_length(rows, length)
        if self.spans is not None and self.spans.common_length is not None:
            require_room((count, length))
            self.cells.make_room(count * length)

    def allocate(self, rows: Family, length: Dim) -> Row:
        """A new row, whose items are yet to be stored."""
        self.note_length(rows, length)
        start = self.cells.extend(length)
        if self.spans is None:
            return Row(self, as_number(start))
        handle = self.spans.extend(1)
        fill(cells_at(self.spans, handle), [term_of(start), *[term_of(start + length)] * 2])
        return Row(self, as_number(handle))

    def absorb(self, rows: Any, other: Pool) -> Dim:
        """Copy all the rows of another, and give what to add to their handles."""
        self.note_length(rows, None if other.spans is None else other.spans.common_length)
        parts: list[Any] = parts_of(other.cells)
        if self.inner is not None and other.inner is not None:
            parts = [parts[0] + as_number(self.inner.absorb(rows.item, other.inner))]
        start = self.cells.extend(count := other.cells.length)
        fill(window(self.cells, start, count), parts)
        if self.spans is None or other.spans is None:
            return start
        handle = self.spans.extend(count := other.spans.length)
        moved = [part + as_number(start) for part in parts_of(other.spans)]
        fill(window(self.spans, handle, count), moved)
        return handle


class Row(NamedTuple):
    """A list that lives in a pool. It reads its bounds at each use, since it may have aliases."""

    pool: Pool
    handle: Any

    @property
    def buffers(self) -> tuple[TracedArray, ...]:
        return self.pool.cells.buffers

    @property
    def _span(self) -> list[TracedArray]:
        assert self.pool.spans is not None
        return cells_at(self.pool.spans, size_from(self.handle))

    @property
    def start(self) -> Dim:
        return size_from(self.handle) if self.pool.width else position_in(self._span[0])

    @property
    def stop(self) -> Dim:
        return self.start + self.pool.width if self.pool.width else position_in(self._span[1])

    @property
    def length(self) -> Dim:
        common = self.pool.width if self.pool.spans is None else self.pool.spans.common_length
        return larger(self.stop - self.start, 0) if common is None else common

    def move(self, start: Dim, stop: Dim) -> None:
        fill(self._span, [term_of(start), term_of(stop)])

    def make_room(self, count: Dim) -> None:
        def grow() -> None:
            length = symbol_between(self.length, 0, EXTENT_BOUND)
            start = self.pool.cells.extend(capacity := 2 * length + larger(count, 2))
            # The gaps between rows are converted too when the list is returned.
            fill(window(self.pool.cells, start, capacity), [0] * len(self.buffers))
            fill(window(self.pool.cells, start, length), window(self, 0, length))
            fill(self._span, list(map(term_of, (start, start + length, start + capacity))))

        _when_past(self.stop + count, position_in(self._span[2]), grow, self)


Store = Columns | Row
