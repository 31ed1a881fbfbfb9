"""A staged list as a reference to its memory: how items are stored, and who else may see them.

A list that is stored in another moves into that one's pool, and so stays the same list. Where it
cannot move, its family is *copied*, which is sound as long as no list changes once it is shared.
Arrays are copied on the same terms, but large views of one array are held as their offsets.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, NoReturn, Self

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim, is_static
from tenfold.dialect.types import INT64
from tenfold.frontend.capture.control_flow import containers, list_items
from tenfold.frontend.capture.control_flow.list_items import NOTHING, Family, settle, shape_of
from tenfold.frontend.capture.control_flow.list_storage import (
    Columns,
    Pool,
    Row,
    Spans,
    Store,
    cells_at,
    fill,
    parts_of,
    position_in,
    window,
)
from tenfold.frontend.capture.control_flow.numbers import Number
from tenfold.frontend.capture.control_flow.sequences import flow, is_staged, length_of
from tenfold.frontend.numpy.scalars.conversions import size_from
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.inputs import packed
from tenfold.frontend.tracer.ir.storage import InputStorage
from tenfold.frontend.tracer.ir.terms import term_of
from tenfold.frontend.tracer.plan import Decision
from tenfold.frontend.tracer.trace import Scope, current, refuse
from tenfold.frontend.tracer.unions import as_one_number, union_in
from tenfold.frontend.tracer.values import PLAIN, Traced, as_number, compacted, dispatch
from tenfold.pytree import Node, Structure, leaves_of, substituted

Keys = tuple[Hashable, ...]
"""The arrivals whose decisions a refusal withdraws: a list's origin, and a copy's own."""

# A smaller view is copied, so that a list which becomes an array needs no further attempt.
_MIN_ELEMENTS_OF_VIEW = 1024


class ListReference(Traced):
    """The base of `StagedList`. Its positions are in range, and its items have been admitted."""

    __slots__ = (
        *("_holds_views", "_is_shared", "_keys", "_pool", "_scope", "_store", "_view"),
        *("_written_in", "family"),
    )
    MUTABLE = ("_store", "_pool")

    def __init__(self, keys: Keys, family: Family, store: Store, pool: Pool | None) -> None:
        """`pool` is for its rows, if it has any."""
        super().__init__()
        self._keys, self.family, self._store, self._pool = keys, family.root, store, pool
        self.classes = getattr(family.item, "classes", PLAIN)
        self._scope = current().scope
        self._written_in: Scope | None = None
        self._is_shared = self._holds_views = False
        self._view: Any = None
        """One of the views that it holds. The others differ only in their offsets."""

    @classmethod
    def new(
        cls, keys: Keys, family: Family, length: Dim, capacity: Dim, pool: Pool | None = None
    ) -> Self:
        """A list with this many items, each of which is yet to be stored."""
        settle()
        family.root.is_used, item = True, family.item
        is_large = math.prod(shape_of(item)) >= _MIN_ELEMENTS_OF_VIEW
        holds_views = is_large and keys[0] not in current().plan[Decision.COPY_ITEMS]
        columns = [INT64] if holds_views else list_items.columns_of(item)
        store = Columns.of(columns, capacity, length)
        items = cls(keys, family, store, pool or Pool.for_items_of(family))
        items._holds_views = holds_views
        return items

    @classmethod
    def around(
        cls,
        keys: Keys,
        family: Family,
        cells: Self,
        starts: Any,
        stops: Any,
        width: Dim | None = None,
    ) -> Self:
        """A list of lists, whose rows are these spans of another list's items."""
        count, spans = starts.shape[0], None
        if cells.family.width is None:
            spans = Spans.of([INT64] * 3, count, count)
            spans.lengths = {None if cells.family.is_uneven else width}
            fill(parts_of(spans), [starts, stops, stops])
        assert type(cells._store) is Columns
        pool = Pool(cells._store, spans, cells.family.width, cells._pool)
        items = cls.new(keys, family, count, count, pool)
        handles = starts if spans is None else dispatch(np.arange, as_number(count))
        fill(parts_of(items.store), [handles])
        return items

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    @property
    def description(self) -> str:
        return "list"

    @property
    def store(self) -> Store:
        """Its memory. If that has been left behind by a move, the move has to be a copy."""
        homes = self._store.pool if type(self._store) is Row else None, self._pool
        for pool, family in zip(homes, self.family.levels, strict=False):
            if pool is not None and pool.cells.is_abandoned:
                family.allow_copies()
                settle()
        return self._store

    @property
    def shape(self) -> tuple[Dim]:
        return (0 if self.family.item == NOTHING else self.store.length,)

    @property
    def is_in_scope(self) -> bool:
        return current().scope.around(self._scope.block) is not None

    @property
    def is_row(self) -> bool:
        """Whether other objects may stand for the same list."""
        return self._is_shared or type(self._store) is Row

    @property
    def version(self) -> tuple[Any, ...]:
        """A value that changes when the function resizes it."""
        if type(store := self._store) is Row:
            return id(store.pool.cells), getattr(store.pool.spans, "resizes", 0)
        return id(store), store.start, store.stop

    def refuse(self, what: str = "this") -> NoReturn:
        current().plan.withdraw(Decision.STAGE_LIST, self._keys)
        refuse(
            f"{what} is not supported on a list that a compiled loop has filled or indexed",
            "Make it an array first, with np.array.",
        )

    # Loops and branches

    def taken_apart(self) -> Node | None:
        if self.family.holds_arrays:
            return None
        kind, keys, family = type(self), self._keys, self.family
        structure = Structure(list, (family,), lambda parts: kind(keys, family, *parts))
        return structure, [self.store, self._pool]

    def meet(self, other: ListReference) -> None:
        """Make one family of two lists that a variable may hold."""
        has_arrays = self.family.holds_arrays or other.family.holds_arrays
        is_mixed = type(self._store) is not type(other._store)
        if not has_arrays and self.family.unite(other.family) and is_mixed:
            self.family.allow_copies()
        settle()

    def share(self) -> None:
        """Note that a copy may stand for it from here on, and so in all of a loop's later trips."""
        if not self.family.is_copied:
            return
        scope = self._written_in
        while scope is not None and scope is not self._scope:
            if scope.block in flow().slicer.loops and current().scope.around(scope.block):
                self.refuse("sharing it between the trips that change it")
            scope = scope.parent
        self._is_shared = True

    def _begin_change(self, *, resizes: bool = False) -> None:
        if self._is_shared:
            self.refuse("changing it while it has several places")
        self._written_in = current().scope
        if resizes and type(store := self.store) is Row:
            self.family.note_length(None)
            self.family.allow_uneven()
            settle()
            assert store.pool.spans is not None
            store.pool.spans.resizes += 1

    # Items

    def _admit(self, values: Any) -> None:
        """Widen its family for the items of a list or a tuple."""
        if not self.family.admit_all(values):
            self.refuse("an item of another type or shape")
        settle()

    def _load(self, position: Dim) -> Any:
        item, cells = self.family.item, cells_at(self.store, position)
        flow().note_read(self._keys[0])
        if self._holds_views:
            self._require_views(self._view is not None)
            layout = self._view.layout
            view = self._view.with_layout(
                Layout(layout.shape, layout.strides, position_in(cells[0]))
            )
            view.classes = self.classes
            return view
        if not isinstance(item, Family):
            return list_items.value_of(item, iter(cells), self._copy_out)
        assert self._pool is not None
        row = Row(self._pool, as_number(position_in(cells[0])))
        if not item.is_copied:
            return type(self)(self._keys, item, row, self._pool.inner)
        copy = Columns(row.buffers, as_number(row.start), as_number(row.stop))
        items = type(self)(self._keys, item, copy, self._pool.inner)
        items.share()
        return items

    def _save(self, position: Dim, value: Any, *, is_new: bool = False, row: Any = None) -> None:
        """Store an item. `is_new` is for a list that nothing else holds; `row` is room for it."""
        item, value = self.family.item, compacted(as_one_number(value))
        if isinstance(item, Family):
            terms = [term_of(self._adopted(value, is_new, row))]
        elif (union := union_in(value)) is not None:
            union.each(lambda one: self._save(position, substituted(value, union, one)), self)
            return
        elif self._holds_views:
            self._require_views(self._is_like_the_views(value))
            self._view = value if self._view is None else self._view
            terms = [term_of(value.layout.offset)]
        else:
            terms = list_items.terms_of(item, value)
        fill(cells_at(self.store, position), terms)
        for leaf in leaves_of(value) if self.family.holds_arrays and not self._holds_views else ():
            self._note_copy(leaf)

    def _adopted(self, source: Any, is_new: bool, row: Row | None) -> Dim:
        """The handle of a list that becomes one of its rows."""
        pool, family = self._pool, self.family.item
        assert pool is not None and isinstance(family, Family)
        if not is_staged(source):
            if not is_new or isinstance(family.item, Family):
                if not family.is_copied and not flow().stage(source):
                    family.allow_copies()
                if not containers.is_frozen(containers.freeze(source)):
                    self.refuse("holding a list that may change")
        elif type(store := source.store) is Row and store.pool.cells is pool.cells:
            return size_from(store.handle)
        elif family.is_copied or source.family.is_copied or not getattr(store, "is_local", False):
            family.allow_copies()
            source.family.allow_copies()
            source.share()
        settle()
        row = row or pool.allocate(family, length_of(source))
        type(self)(self._keys, family, row, pool.inner)._write(0, source)
        if is_staged(source) and not family.is_copied:
            source._keys, source.family = self._keys, family
            source._store, source._pool = row, pool.inner
        return size_from(row.handle)

    def _write(self, position: Dim, values: Any, count: Dim | None = None, step: Dim = 1) -> None:
        """Store the first items of a list or a tuple; by default, all."""
        count, item = length_of(values) if count is None else count, self.family.item
        if count == 0:
            return
        if not is_staged(values):
            if (tables := list_items.tables_of(item, values)) is not None:
                parts = [table[0] if len(set(map(id, values))) == 1 else table for table in tables]
                return fill(window(self.store, position, count, step), parts)
            is_vector = isinstance(item, Number) and not item.types
            if is_vector and (whole := packed(values)) is not None:
                return fill(window(self.store, position, count, step), [whole])
            for number, value in enumerate(values):
                self._save(position + number * step, value)
        elif values.family.item == item:
            fill(window(self.store, position, count, step), self._parts_from(values, 0, count))
        else:
            flow().sweep(count, lambda n: self._save(position + n * step, values._load(n)))

    def _parts_from(self, other: Self, position: Dim, count: Dim, step: Dim = 1) -> list[Any]:
        """Some columns of a list with its type of item, as it would hold them."""
        if self._holds_views and other._holds_views and self._view is None:
            self._view = other._view
        for items in (self, other):
            items._require_views(
                self._view is other._view and self._holds_views == other._holds_views
            )
        parts: list[Any] = window(other.store, position, count, step)
        if self._pool is None or other._pool is None or self._pool.cells is other._pool.cells:
            return parts
        for pool, family in zip(other._pool.levels, other.family.levels[1:], strict=True):
            if not pool.cells.is_local:
                family.allow_copies()
        settle()
        parts = [parts[0] + as_number(self._pool.absorb(self.family.item, other._pool))]
        for pool in other._pool.levels:
            pool.cells.is_abandoned = True
        return parts

    def snapshot(self) -> Self:
        length = self.shape[0]
        copy = self.new(self._keys, self.family, length, length)
        copy._view, parts = self._view, list[Any](window(self.store, 0, length))
        if copy._pool is not None and self._pool is not None:
            parts = [parts[0] + as_number(copy._pool.absorb(self.family.item, self._pool))]
        copy._require_views(copy._holds_views == self._holds_views)
        fill(parts_of(copy.store), parts)
        return copy

    # Arrays

    def _copy_out(self, cell: TracedArray) -> Any:
        self._note_copy(array := cell[...].copy("K"))
        return array

    def _note_copy(self, value: Any) -> None:
        if isinstance(value, TracedArray) and not value.is_scalar:
            for key in self._keys:
                current().flow.note_copy(key, value, None)
            self.family.shares_memory |= isinstance(value.storage.memory, InputStorage)

    def _is_like_the_views(self, value: Any) -> bool:
        first = value if self._view is None else self._view
        return (
            type(value) is TracedArray
            and self._scope.around(value.storage.memory.scope.block) is not None
            and (value.storage, value.writeable) == (first.storage, first.writeable)
            and value.layout.strides == first.layout.strides
            and is_static(value.layout.strides)
        )

    def _require_views(self, suffice: bool) -> None:
        if self._holds_views and not suffice:
            current().plan.take(Decision.COPY_ITEMS, self._keys[:1])
            current().retry()
