"""`Flow`, the object on which rewritten code calls. `syntax/rewriting.py` lists those calls.

It inherits the branches and the loops. This file adds the decisions to stage a list. Each list
starts as Python's own, and is noted with the arrival that made it. Once the program has to resize
it, or to store into it at a run-time index, the next attempt makes a `StagedList` at that arrival.
A sequence that is only read stays Python's own, and the program gets a *table*, which is a copy.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from tenfold.dialect.sizes import Dim
from tenfold.dialect.types import INT64
from tenfold.frontend.capture.control_flow import list_items, sequences
from tenfold.frontend.capture.control_flow.analysis import needs_no_data
from tenfold.frontend.capture.control_flow.iterables import IndexedIterator, TracedRange, as_indexed
from tenfold.frontend.capture.control_flow.list_items import Family
from tenfold.frontend.capture.control_flow.list_references import Keys
from tenfold.frontend.capture.control_flow.list_storage import Columns
from tenfold.frontend.capture.control_flow.lists import StagedList
from tenfold.frontend.capture.control_flow.loops import MAX_SHORT_TRIPS, Loops
from tenfold.frontend.capture.control_flow.mutable_state import MutableState
from tenfold.frontend.capture.control_flow.regions import LARGE_BUDGET, Body, term_of_truth
from tenfold.frontend.capture.control_flow.sequences import OWN_SITES, SWEEP, is_sequence
from tenfold.frontend.capture.inputs import keeping
from tenfold.frontend.capture.syntax.sites import Site
from tenfold.frontend.numpy.operands import holds_traced
from tenfold.frontend.numpy.scalars.conversions import size_from
from tenfold.frontend.tracer import tags
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.shapes import larger
from tenfold.frontend.tracer.ir.terms import check, term_of
from tenfold.frontend.tracer.objects import TracedObject
from tenfold.frontend.tracer.plan import Decision, Unrolled
from tenfold.frontend.tracer.trace import Scope
from tenfold.frontend.tracer.unions import TracedUnion, has_several_types, narrowed
from tenfold.frontend.tracer.values import Method, Traced, as_number, dispatch
from tenfold.pytree import leaves_of

# Up to here, a comprehension's compile time matters less than the copies that a loop would make.
MAX_UNROLLED_ITEMS = 32
# Each item of a Python list is a slot, which every loop and branch around it has to look at.
MAX_PYTHON_ITEMS = 256

_DEEPEST = 4


@dataclass
class _Table:
    """What one attempt knows of a sequence that the program reads."""

    items: Any
    key: Hashable
    copy: StagedList | None = None
    copied: Sequence[Any] = ()
    """The items as they were then."""


class Flow(Loops):
    """The control flow of one attempt. It runs as Python would, until it meets a run-time value."""

    _is_filling = False
    """Whether the next loop is that of a staged comprehension."""

    @cached_property
    def lists(self) -> dict[int, tuple[Hashable, list[Any]]]:
        """By its id, each Python list that the function has made, with its key."""
        return {}

    @cached_property
    def extremes(self) -> dict[int, tuple[Any, Any]]:
        """By its id, each result of `min` or `max`, with the sequence that it is from."""
        return {}

    @cached_property
    def _tables(self) -> dict[int, _Table]:
        return {}

    @cached_property
    def _large(self) -> list[list[Any]]:
        return []

    # The plan

    def family_for(self, key: Hashable) -> Family | None:
        """The family for a list that is staged from the start; None if that has failed."""
        families = self.plan[Decision.STAGE_LIST]
        if key not in families:
            families[key] = Family(self._compiled_loops())
        return families[key]

    def planned(self, key: Hashable) -> Family | None:
        """The family of a list that the plan stages. An unrolled loop does better with Python's."""
        family = self.plan[Decision.STAGE_LIST].get(key)
        return None if family is None or any(map(self._may_unroll, family.loops)) else family

    def _may_unroll(self, site: Site) -> bool:
        return site in self.plan[Decision.UNROLL] or bool(
            self.plan[Decision.TRY_UNROLLING].get(site)
        )

    def _compiled_loops(self) -> list[Site]:
        return [
            site for site in self._loops if site not in OWN_SITES and not self._may_unroll(site)
        ]

    def note_read(self, key: Hashable) -> None:
        """Let a list be Python's own again if a loop that reads it here is unrolled."""
        if (family := self.plan[Decision.STAGE_LIST].get(key)) is not None:
            family.loops = [*dict.fromkeys([*family.loops, *self._compiled_loops()])]

    def stage(self, *lists: Any, more: Sequence[Any] = (), with_arrays: bool = False) -> bool:
        """Have the next attempt stage Python's lists, if one type fits their items and `more`."""
        family, families = Family(), self.plan[Decision.STAGE_LIST]
        originals = [original for items in lists for original in self._originals(items)]
        keys = [self.lists[id(items)][0] for items in originals if id(items) in self.lists]
        if not keys or any(families.get(key, family) is None for key in keys):
            return False
        if not all(map(family.admit_all, (*lists, more))) or family.holds_arrays > with_arrays:
            return False
        family.loops, is_in_loop = self._compiled_loops(), self._loops or self.refused_in
        for key in keys:
            tried = families[key].loops if key in families and is_in_loop else ()
            budgets = self.plan[Decision.TRY_UNROLLING]
            # Unrolling only some of its loops would not make its items constants.
            futile = [site for site in tried if (budgets.get(site) or 0) <= LARGE_BUDGET]
            self.plan.withdraw(Decision.TRY_UNROLLING, futile)
            self.plan.set(Decision.STAGE_LIST, key, family)
        rows = {id(row): row for items in originals for row in items if type(row) is list}
        for row in rows.values():
            self.stage(row, with_arrays=with_arrays)
        return True

    def _originals(self, items: Any) -> list[Any]:
        """The lists that it may stand for, if a loop or a branch has carried it."""
        notes = self.trace.notes
        if id(items) not in notes.rebuilt:
            return [items]
        carried = (other for other, *_ in notes.frozen if type(other) is list)
        return [other for other in carried if len(other) == len(items)]

    def require_staged(self, items: Any, *more: Any) -> None:
        """End the attempt if the next can stage this list."""
        if type(items) is list and self.stage(items, more=more):
            self.trace.retry()

    def reconcile(self, a: Any, b: Any) -> None:
        """Stage both lists in a variable, if one is staged or a loop changes the length."""
        plain = [items for items in (a, b) if type(items) is not StagedList]
        if not plain:
            a.meet(b)
        elif (len(plain) == 1 or (self._loops and len(a) != len(b))) and self.stage(*plain):
            self.trace.retry()

    def state_of(self, roots: list[Any]) -> MutableState:
        if large := self._large[:]:
            self._large.clear()
            seen = self.stack.seen_without(large)
            if sum(self.stage(items) for items in large if seen.reaches(items)):
                self.trace.retry()
        return super().state_of(roots)

    def _is_unrolled(self, site: Site, length: Dim | None) -> bool:
        is_filling, self._is_filling = self._is_filling, False
        if site in OWN_SITES:
            return type(length) is int and length <= MAX_SHORT_TRIPS
        if is_filling and site not in self.plan[Decision.UNROLL]:
            return False
        return super()._is_unrolled(site, length)

    def loop_over(self, site: Site, iterable: Any, body: Body) -> None:
        lists = iterable.lists if type(iterable) is IndexedIterator else [iterable]
        # The body can reach a list of lists through the rows that it is given.
        vars(body)["grids"] = tuple(
            v for v in lists if type(v) is StagedList and v.family.levels[1:]
        )
        super().loop_over(site, iterable, body)

    def sweep(self, count: Dim, body: Callable[[Dim], None]) -> None:
        """A loop of tenfold's own."""
        self.loop_over(SWEEP, TracedRange(as_number(count)), lambda n: body(size_from(n)))

    def for_each_integer(self, key: Any, use: Callable[[Any], Any], roots: Any) -> Any:
        """`use(key)`, for an index that has one of several types."""
        if type(key) is TracedUnion:
            return key.each(use, roots)
        kinds = [kind for kind in key.tag.types if issubclass(kind, int | np.integer)]
        is_integer = term_of_truth(tags.has_type(key, kinds))
        check(is_integer, TypeError, "list indices must be integers or slices, not float")
        return use(tags.variant(key, np.int64))

    # New lists

    def new_list(self, items: list[Any], key: Hashable = None) -> Any:
        """What the function gets for a list that it has just made, and that nothing else holds."""
        key = key or self.key_for(list)
        if (kept := keeping.made(items, key)) is not items:
            return kept
        if (family := self.planned(key)) is not None:
            if family.admit_all(items):
                return StagedList.holding((key,), family, items)
            self.plan.withdraw(Decision.STAGE_LIST, [key])
        self.lists[id(items)] = key, items
        if _size_of(items) > MAX_PYTHON_ITEMS:
            self._large.append(items)
        return items

    def family_of_new(self, key: Hashable, length: Any) -> Family | None:
        """`planned`, for a list that Python should not make if it is long or its length unknown."""
        if isinstance(length, Traced):
            return self.family_for(key)
        if length > MAX_PYTHON_ITEMS:
            self.family_for(key)
        return self.planned(key)

    def as_sequence(self, iterable: Any) -> Any:
        """A list or a tuple with its items."""
        return iterable if is_sequence(iterable) else self.list_of(iterable)

    def list_of(self, iterable: Any) -> Any:
        """`list(iterable)`"""
        if type(iterable) is StagedList:
            return iterable.copy()
        key, indexed = self.key_for(list), None if is_sequence(iterable) else as_indexed(iterable)
        has_views = isinstance(iterable, np.ndarray) and iterable.ndim != 1
        if indexed is None or has_views:
            return self.new_list(list(self.iterators.iterate(iterable)), key)
        length = larger(indexed.length, 0)
        if (family := self.family_of_new(key, as_number(length))) is None:
            return self.new_list(list(iterable), key)
        if isinstance(iterable, TracedArray):
            return self.list_from_array(key, family, iterable, iterable.dtype)
        items = StagedList.reserved((key,), family, length)
        self.sweep(length, lambda n: items.put(as_number(n), indexed.item(n)))
        if type(iterable) is IndexedIterator:
            iterable.mark_consumed()
        return items

    def list_from_array(self, key: Hashable, family: Family, array: Any, kind: Any) -> StagedList:
        """The elements as numbers of a kind, in a list for each axis."""
        item = list_items.item_of_kind(kind, array.dtype)
        flat = array.astype(item.dtype, "C").reshape(-1)
        (own := Family()).widen(item)
        source = StagedList((key,), own, Columns([flat], 0, as_number(flat.shape[0])), None)
        levels = [family]
        for extent in array.shape[1:]:
            if not levels[-1].admit_rows():
                source.refuse("an item of another type or shape")
            levels = family.levels[: len(levels) + 1]
            levels[-1].note_length(extent)
        if not levels[-1].admit_all(source):
            source.refuse("an item of another type or shape")
        items = StagedList.holding((key,), levels[-1], source, 0)
        for axis in reversed(range(1, array.ndim)):
            count, width = map(as_number, (math.prod(array.shape[:axis]), array.shape[axis]))
            starts = dispatch(np.arange, count) * width
            items = StagedList.around(
                (key,), levels[axis - 1], items, starts, starts + width, array.shape[axis]
            )
        return items

    # A comprehension with one `for` knows its length first, so an array of it has that extent.

    def comprehension(self) -> Hashable:
        return self.key_for(list)

    def is_short(self, key: Hashable, iterable: Any, has_one_clause: bool) -> bool:
        """Whether a list comprehension over it had better be Python's own."""
        indexed = as_indexed(narrowed(iterable))
        if key in self.plan[Decision.ROLL] or indexed is None:
            return key not in self.plan[Decision.ROLL]
        is_short = type(indexed.length) is int and indexed.length <= MAX_UNROLLED_ITEMS
        if is_short := is_short and not (has_one_clause and self.planned(key)):
            note = Unrolled(self.trace.location, None, int(indexed.length))
            self.trace.notes.unrolled.append(note)
        return is_short

    def keeps(self, key: Hashable, condition: Any) -> bool:
        """The filter of a short comprehension, which Python can apply only if it is known."""
        if type(truth := self.truth(condition)) is not bool:
            self.plan.take(Decision.ROLL, [key])
            self.trace.retry()
        return truth

    def list_for(self, key: Hashable, iterable: Any) -> Any:
        """The list for a comprehension over it, with room for an item from each trip."""
        indexed = as_indexed(narrowed(iterable))
        if indexed is None or (family := self.planned(key)) is None:
            return self.new_list([], key)
        self._is_filling = True
        return StagedList.reserved((key,), family, larger(indexed.length, 0))

    def put(self, items: Any, number: Any, value: Any, is_new_list: bool) -> None:
        """Store one trip's item."""
        if type(items) is StagedList:
            if self._loops and self._loops[-1] in self.plan[Decision.RECHECK_LENGTH]:
                items.refuse("filling it from a list that changes meanwhile")
            return items.put(number, value, is_new_list)
        if type(items) is TracedObject:
            self.trace.host.operate(Method("append"), (items, value), {})
            return
        key, site = self.lists[id(items)][0], self._loops[-1] if self._loops else None
        if site and isinstance(number, Traced) and self.plan[Decision.STAGE_LIST].get(key, True):
            is_view = isinstance(value, TracedArray) and value.ndim and not value.is_constant
            is_plain = not (is_view or isinstance(value, list))
            is_untried = site not in self.plan[Decision.TRY_UNROLLING] and not self._may_unroll(
                site
            )
            if is_untried and is_plain and needs_no_data(self.trace.builder.block, []):
                self.try_unrolling(site, LARGE_BUDGET)  # so that a table of constants stays one
            elif not self.stage(items, more=[value], with_arrays=True):
                self.plan.set(Decision.STAGE_LIST, key, None)
            self.trace.retry()
        items.append(value)

    # Tables

    def _table(self, items: Any) -> tuple[_Table, Family | None]:
        """The entry for a sequence, with its family if a table can stand for it."""
        if id(items) not in self._tables:
            self._tables[id(items)] = _Table(items, self.key_for(_Table))
        table = self._tables[id(items)]
        if _has_own_rows(items) or (family := self.family_for(table.key)) is None:
            return table, None
        is_same = table.copy is not None and _are_same(items, table.copied)
        if not is_same and not (_fits(items) and family.admit_all(items)):
            return table, None
        family.allow_copies()
        return table, family

    def is_long_table(self, items: Any) -> bool:
        """Whether a sequence has so many constants that a loop over it should be compiled."""
        if len(items) <= MAX_UNROLLED_ITEMS or holds_traced(items[-1]):
            return False
        if type(items) is list and _has_own_rows(items):
            return id(items) in self.lists and self._may_stage(items)
        return self._table(items)[1] is not None

    def _may_stage(self, items: list[Any]) -> bool:
        return bool(self.plan[Decision.STAGE_LIST].get(self.lists[id(items)][0], True)) and _fits(
            items
        )

    def table_of(self, items: Any) -> StagedList | None:
        """A staged list to read in place of a sequence, made in the outermost scope that can."""
        if _has_own_rows(items):
            self.require_staged(items)
        table, family = self._table(items)
        if family is None:
            return None
        if table.copy is None or not (table.copy.is_in_scope and _are_same(items, table.copied)):
            traced = (v for v in leaves_of(items) if isinstance(v, Traced))
            homes = [_home_of(number, self.trace.scope) for number in traced]
            with self.trace.within(max(homes, key=lambda s: s.depth, default=self.trace.outermost)):
                table.copy, table.copied = _copy_of((table.key,), family, items), list(items)
        return table.copy

    def item_at(self, items: Any, index: Any) -> Any:
        """`items[index]`. If no table fits the items, Python asks for the index's value."""
        if type(items) is StagedList or not sequences.is_unknown(index):
            return items[index]
        if type(index) is TracedUnion or (tags.tag_of(index) and not sequences.is_index(index)):
            return self.for_each_integer(index, lambda one: self.item_at(items, one), None)
        if not sequences.is_index(index):  # Python has its own words for a float
            return items[index.__class__() if isinstance(index, float | np.generic) else index]
        is_short = 0 < len(items) <= sequences.MAX_SHORT and sequences.are_alike(items)
        table = None if is_short else self.table_of(items)
        if table is None and not is_short:
            return items[index]
        message = f"{items.__class__.__name__} index out of range"
        position = sequences.position_of(index, len(items), message)
        if table is not None:
            return table[as_number(position)]
        return sequences.chosen(items, [term_of(position) == n for n in range(1, len(items))])

    def refuse_list(self, items: Any, what: str) -> NoReturn:
        """Give up a staged list, or the table for one of Python's."""
        if type(items) is StagedList:
            items.refuse(what)
        keys = [self._table(items)[0].key, *self.lists.get(id(items), ())[:1]]
        for key in keys:
            self.plan.set(Decision.STAGE_LIST, key, None)
        self.trace.retry()


def _size_of(items: Any) -> int:
    """About how many items it has, with those of its rows."""
    size = 1
    for _ in range(_DEEPEST):
        if type(items) is list and items:
            size, items = size * len(items), items[0]
    return size


def _has_own_rows(items: Any) -> bool:
    """Whether it holds lists that the function could change, so that a copy would not do."""
    return not {list, StagedList}.isdisjoint(map(type, items))


def _fits(items: Any) -> bool:
    return (trial := Family()).admit_all(items) and not trial.holds_arrays


def _are_same(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


def _home_of(number: Traced, scope: Scope) -> Scope:
    """The outermost scope that can store a number, within this one."""
    if has_several_types(number):
        return scope
    homes = (scope.home_of(value) or scope for value in number.ssa_values)
    return max(homes, key=lambda home: home.depth)


def _copy_of(keys: Keys, family: Family, items: Sequence[Any]) -> StagedList:
    if not isinstance(rows := family.item, Family):
        return StagedList.holding(keys, family, items, 0)
    cells = _copy_of(keys, rows, [item for row in items for item in row])
    stops = np.cumsum(lengths := np.array(list(map(len, items)), INT64))
    return StagedList.around(keys, family, cells, stops - lengths, stops)
