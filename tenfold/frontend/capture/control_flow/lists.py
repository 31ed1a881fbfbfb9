"""Staged lists: those that live in the program, since a compiled loop resizes or indexes them.

This is the interface of Python's `list`, over `list_references.py`. Whatever else is asked of a
staged list is refused, and the next attempt then makes it a Python list again.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import partialmethod
from typing import Any

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim, Size
from tenfold.frontend.capture.control_flow import list_items, sequences
from tenfold.frontend.capture.control_flow.list_conversion import Block, rebuilding
from tenfold.frontend.capture.control_flow.list_items import Family, shape_of
from tenfold.frontend.capture.control_flow.list_references import Keys, ListReference
from tenfold.frontend.capture.control_flow.list_storage import (
    FIRST_CAPACITY,
    Pool,
    Row,
    fill,
    parts_of,
    window,
)
from tenfold.frontend.capture.control_flow.numbers import Number
from tenfold.frontend.capture.control_flow.sequences import (
    flow,
    is_index,
    is_sequence,
    length_of,
    position_of,
    span_of,
)
from tenfold.frontend.numpy.scalars.conversions import size_from
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.context import hooked
from tenfold.frontend.tracer.ir.bounds import are_equal, is_at_most, record
from tenfold.frontend.tracer.ir.shapes import (
    checked_extent,
    larger,
    require_at_most,
    require_elements,
)
from tenfold.frontend.tracer.ir.terms import (
    Term,
    apply,
    require_equal,
    require_room,
    symbol_for,
    term_of,
)
from tenfold.frontend.tracer.scalar_kinds import FLOAT
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.unions import has_several_types, switch
from tenfold.frontend.tracer.values import COMPARISONS, PLAIN, Priority, as_number, dispatch
from tenfold.limits import EXTENT_BOUND
from tenfold.pytree import substituted

# These mean something else for a list than for an array.
_OWN_OPERATORS = ("operator", "_operator", "builtins")
_TELL_LISTS = (np.block, np.bmat, np.histogramdd, np.piecewise)
# Their results keep the memory order of the items, where `np.array` makes C order.
_JOINS = (np.stack, np.concatenate, np.vstack, np.hstack, np.dstack, np.column_stack)


class StagedList(ListReference):
    """A list whose length and items are run-time values."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]
    PRIORITY = Priority.NOT_AN_ARRAY

    @staticmethod
    def holding(keys: Keys, family: Family, values: Any, spare: int = FIRST_CAPACITY) -> StagedList:
        """A new list of the items of another, or of a tuple. The family has admitted them."""
        length = length_of(values)
        pool = values._pool if type(values) is StagedList else None
        capacity = max(length, spare) if type(length) is int else length
        items = StagedList.new(keys, family, length, capacity, pool)
        items._write(0, values)
        return items

    @staticmethod
    def reserved(keys: Keys, family: Family, length: Dim) -> StagedList:
        """A list with that many items, each of which is yet to be `put`."""
        list_items.settle()
        length = checked_extent(length)
        return StagedList.new(keys, family, length, length, Pool.for_items_of(family, length))

    def put(self, number: Any, value: Any, is_new: bool = False) -> None:
        """Store an item for the first time. `is_new` is for a list that nothing else holds."""
        self._admit([value])
        position, pool = size_from(number), self._pool
        if pool is not None:
            pool.expect(self.family.item, larger(self.shape[0] - position, 0), length_of(value))
        row = Row(pool, as_number(position * pool.width)) if pool and pool.width else None
        self._save(position, value, is_new=is_new, row=row)

    def _like(self, length: Dim, *others: Any) -> StagedList:
        """A new list for its items and those of the others, which are yet to be stored."""
        keys, family = self.derivation()
        if not all(map(family.admit_all, (self, *others))):
            self.refuse("an item of another type or shape")
        return StagedList.new(keys, family, length, length, self._pool)

    def derivation(self) -> tuple[Keys, Family]:
        """For a list that is made from it."""
        key = flow().key_for(StagedList)
        if (family := flow().family_for(key)) is None:
            self.refuse("making this of it")
        return (self._keys[0], key), family

    @property
    def start(self) -> int:
        return 0

    @property
    def stop(self) -> Any:
        return as_number(self.shape[0])

    # Subscripts

    def _indexed(self, key: Any, use: Callable[[Any], Any], *roots: Any) -> Any:
        """Use a key that is no plain integer."""
        if has_several_types(key):
            return flow().for_each_integer(key, use, (self, roots))
        if not hasattr(key.__class__, "__index__") or isinstance(key, np.bool_):
            raise TypeError(
                f"list indices must be integers or slices, not {key.__class__.__name__}"
            )
        return use(max(min(operator.index(key), 2**62), -(2**62)))

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice:
            start, count, step = span_of(key, self.shape[0])
            part = self._like(count)
            if part.family.item == self.family.item:
                fill(parts_of(part.store), part._parts_from(self, start, count, step))
            else:
                flow().sweep(count, lambda n: part._save(n, self._load(start + n * step)))
            return part
        if not is_index(key):
            return self._indexed(key, self.__getitem__)
        return self._load(position_of(key, self.shape[0], "list index out of range"))

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(key) is slice:
            return self._assign(key, flow().as_sequence(value))
        if not is_index(key):
            return self._indexed(key, lambda index: self.__setitem__(index, value), value)
        position = position_of(key, self.shape[0], "list assignment index out of range")
        self._begin_change()
        self._admit([value])
        self._save(position, value)

    def _assign(self, key: slice, values: Any) -> None:
        start, count, step = span_of(key, self.shape[0])
        if values is self or (type(values) is StagedList and values.is_row):
            values = values.copy()
        self._admit(values)
        if step == 1:
            self._splice(start, count, length_of(values))
        else:
            self._begin_change()
            lengths = length_of(values), count
            message = "attempt to assign sequence of size {} to extended slice of size {}"
            if not require_equal(lengths[:1], lengths[1:], message):
                raise ValueError(message.format(*lengths))
        self._write(start, values, step=step)

    def __delitem__(self, key: Any) -> None:
        if is_index(key):
            self._splice(
                position_of(key, self.shape[0], "list assignment index out of range"), 1, 0
            )
        elif type(key) is slice and key.step is None:
            self._splice(*span_of(key, self.shape[0])[:2], 0)
        else:
            self.refuse("this form of `del`")

    # Resizing

    def _splice(self, position: Dim, removed: Dim, added: Dim) -> None:
        """Replace some items by others, which are yet to be stored."""
        self._begin_change(resizes=not are_equal(removed, added))
        if are_equal(removed, added):
            return
        store, rest = self.store, larger(self.shape[0] - position - removed, 0)
        if position == 0 and added == 0 and rest != 0:
            return store.move(store.start + removed, store.stop)
        if not is_at_most(added, removed):
            store.make_room(added - removed)
        if rest != 0:
            fill(window(store, position + added, rest), window(store, position + removed, rest))
        store.move(store.start, store.stop + added - removed)

    def append(self, value: Any, /) -> None:
        self._admit([value])
        self._splice(length := self.shape[0], 0, 1)
        self._save(length, value)

    def extend(self, values: Any, /) -> None:
        self._admit(values := flow().as_sequence(values))
        length, count = self.shape[0], length_of(values)
        self._splice(length, 0, count)
        self._write(length, values, count)

    def insert(self, index: Any, value: Any, /) -> None:
        self._admit([value])
        self._splice(position := span_of(slice(index, None), self.shape[0])[0], 0, 1)
        self._save(position, value)

    def pop(self, index: Any = -1, /) -> Any:
        if not is_index(index):
            self.refuse("this index")
        require_elements(length := self.shape[0], "pop from empty list", IndexError)
        is_end = type(index) is int and index in (0, -1)
        position = (
            (index and length - 1)
            if is_end
            else position_of(index, length, "pop index out of range")
        )
        value = self._load(position)
        self._splice(position, 1, 0)
        return value

    def remove(self, value: Any, /) -> None:
        self._splice(size_from(self._searched(sequences.index, value, by="remove")), 1, 0)

    def clear(self) -> None:
        del self[:]

    def reverse(self) -> None:
        self._begin_change()
        parts = window(self.store, 0, self.shape[0])
        fill(parts, [part[::-1].copy() for part in parts])

    def sort(self, *, key: Any = None, reverse: Any = False) -> None:
        keys, length = self, self.shape[0]
        if key is not None:
            keys = StagedList.reserved(*self.derivation(), length)
            flow().sweep(length, lambda n: keys.put(as_number(n), hooked(key)(self._load(n))))
        ranks = keys._ranks()
        self._begin_change()
        if is_at_most(length, 1):
            return
        sequences.require_ordered(ranks)
        ranks = [rank[::-1] if reverse else rank for rank in reversed(ranks)]
        order = (
            dispatch(np.lexsort, ranks) if len(ranks) > 1 else np.argsort(ranks[0], kind="stable")
        )
        order = (as_number(length - 1) - order)[::-1] if reverse else order
        parts = parts_of(self.store)
        fill(parts, [part[order] for part in parts])

    def _ranks(self) -> list[Any]:
        """The numbers by which its items compare, the first to count first."""
        leaves, parts = list_items.leaves(item := self.family.item), iter(parts_of(self.store))
        are_real = all(isinstance(leaf, Number) and leaf.dtype.kind != "c" for leaf in leaves)
        columns = [column for leaf in leaves for column in list_items.columns_of(leaf)]
        if not are_real or isinstance(item, Family) or columns != list_items.columns_of(item):
            self.refuse("sorting these items")
        return [list_items.taken(leaf, parts)[0] for leaf in leaves]

    # Operators

    def copy(self) -> StagedList:
        return self[:]

    def __add__(self, other: Any) -> Any:
        if not (is_sequence(other) and other.__class__ is list):
            return dispatch(operator.add, self, other)
        return self.joined(self, other)

    def joined(self, first: Any, second: Any) -> StagedList:
        """`first + second`, of which it is one."""
        length, more = length_of(first), length_of(second)
        both = self._like(length + more, first, second)
        both._write(0, first)
        both._write(length, second)
        return both

    def __iadd__(self, values: Any) -> Any:
        if isinstance(values, np.ndarray | np.generic):  # Python asks its `__radd__` first
            return dispatch(operator.add, self, values)
        self.extend(values)
        return self

    def __mul__(self, count: Any) -> Any:
        if not is_index(count) or isinstance(count, np.ndarray):
            return dispatch(operator.mul, self, count)
        return self.repeated(*self.derivation(), count)

    __rmul__ = __mul__

    def __imul__(self, count: Any) -> Any:
        self[:] = self * count
        return self

    def repeated(self, keys: Keys, family: Family, count: Any) -> StagedList:
        if not family.admit_all(self):
            self.refuse("an item of another type or shape")
        times, once = _repetitions(size_from(count)), self
        if family.item != self.family.item:
            once = StagedList.holding(keys, family, self, 0)
        require_room((times, length := self.shape[0]))
        items = StagedList.new(keys, family, times * length, times * length, once._pool)
        parts = items._parts_from(once, 0, length)
        for row, part in zip(window(items.store, 0, length), parts, strict=True):
            strides = (row.layout.strides[0] * length, *row.layout.strides)
            if times != 0 and length != 0:
                row.with_layout(Layout((times, *row.shape), strides)).assign(part.term)
        return items

    def _compared(self, function: Any, other: Any) -> Any:
        if other is None or type(other) is str:
            return NotImplemented
        if not (is_sequence(other) and sequences.is_data(self) and sequences.is_data(other)):
            return dispatch(function, self, other)
        return sequences.compare(function, self, other)

    def _searched(self, search: Callable[..., Any], value: Any, /, *args: Any, **kw: Any) -> Any:
        if not (sequences.is_data(self) and sequences.is_data(value)):
            self.refuse("searching it for this")
        return search(self, value, *args, **kw)

    def index(self, value: Any, /, *bounds: Any) -> Any:
        return self._searched(sequences.index, value, *bounds)

    def count(self, value: Any, /) -> Any:
        return self._searched(sequences.count, value)

    def __contains__(self, value: Any) -> Any:
        return self._searched(sequences.contains, value)

    def __len__(self) -> int:
        if type(length := self.shape[0]) is not int or self.family.holds_arrays:
            self.refuse("stepping through it in Python")
        return length

    def __iter__(self) -> Iterator[Any]:
        position = 0
        while position < len(self):
            yield self._load(position)
            position += 1

    # NumPy and results

    @property
    def rows(self) -> Any:
        return self.parts[0]

    @property
    def parts(self) -> list[Any]:
        """The columns of a list of numbers or arrays."""
        if list_items.leaves(self.family.item) not in ([], [self.family.item]) or self._pool:
            self.refuse()
        self._require_views(False)
        return window(self.store, 0, self.shape[0])

    @property
    def has_python_items(self) -> bool:
        return isinstance(item := self.family.item, Number) and not item.is_numpy

    @property
    def has_tags(self) -> bool:
        """Whether its items are numbers of several types."""
        return isinstance(item := self.family.item, Number) and bool(item.types)

    @property
    def is_like_a_vector(self) -> bool:
        """Whether its items are NumPy's scalars, of one type."""
        return isinstance(item := self.family.item, Number) and item.is_numpy and not item.types

    def intercept(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Pass it to NumPy as the array that NumPy would make of it, whose dtype may vary."""
        repeats = function is operator.mul  # a scalar would leave that to the list
        is_with_array = any(
            isinstance(arg, TracedArray) and not (repeats and arg.is_scalar) for arg in args
        )
        is_numpy = getattr(function, "__module__", "numpy") not in _OWN_OPERATORS
        if not (hasattr(function, "__name__") and (is_numpy or is_with_array)):
            self.refuse()
        converts, item = function in (np.array, np.asarray), self.family.item
        may_be_ragged = isinstance(item, Family) and item.width is None
        if function in _TELL_LISTS or (may_be_ragged and function in (np.concatenate, np.hstack)):
            self.refuse()
        self._require_views(False)
        classes = [one for leaf in list_items.leaves(item) for one in leaf.classes if one]
        if not converts and any(one.has_priority for one in classes):
            self.refuse("joining arrays whose class has a priority")
        block = Block(item, window(self.store, 0, self.shape[0]), self._pool)
        if converts and args[0] is self:
            block.check_fit(args[1] if len(args) > 1 else kwargs.get("dtype"))
        elif function is operator.setitem and args[-1] is self:
            block.check_fit(getattr(args[0], "dtype", None))
        is_flat = isinstance(item, Number)
        order = "K" if function in _JOINS and shape_of(item) else "C"
        stacks = function is np.stack or (function is np.vstack and len(shape_of(item)) == 1)
        is_stacked = stacks and len(args) == 1 and args[0] is self and not kwargs
        if is_stacked:
            require_elements(self.shape[0], "need at least one array to stack")

        def call_in(dtype: np.dtype | None) -> Any:
            array = [] if dtype is None else block.as_array(dtype, order)
            given, named = substituted((args, kwargs), self, array)
            return array if is_stacked else dispatch(function, *given, **named)

        if self.shape[0] == 0:
            return call_in(None)
        dtypes: dict[Any, Any] = block.dtypes()
        needs_items = is_stacked or function in (operator.getitem, operator.setitem)
        is_as_if_empty = is_flat and set(dtypes) == {FLOAT}
        if not (needs_items or is_as_if_empty or is_at_most(1, self.shape[0])):
            is_empty = term_of(self.shape[0]) == 0
            dtypes = {None: is_empty, **{d: holds & ~is_empty for d, holds in dtypes.items()}}
        return switch(dtypes, call_in)

    def as_result(self) -> tuple[str, list[TracedArray]]:
        """A format that rebuilds the list, and the arrays that it takes."""
        item, arrays = self.family.item, list[TracedArray]()
        has_classes = any(leaf.classes != PLAIN for leaf in list_items.leaves(item))
        is_lossy = has_classes and self.classes == PLAIN
        if is_lossy or any(family.shares_memory for family in self.family.levels):
            self.refuse("returning these arrays")
        self._require_views(False)
        return rebuilding(item, iter(parts_of(self.store)), self._pool, arrays), arrays


def _repetitions(count: Dim) -> Dim:
    """The count as an extent, computed outside the loops that do not change it."""
    if not isinstance(count, Size):
        return max(count, 0)
    require_at_most(count, EXTENT_BOUND, "the list would be too long", MemoryError)

    def make() -> Term:
        term = apply("minimum", term_of(size := larger(count, 0)), EXTENT_BOUND)
        record(term.value, [0, size], [EXTENT_BOUND, size])
        return term

    if is_at_most(0, count) and is_at_most(count, EXTENT_BOUND):
        return count
    trace = current()
    homes = (trace.scope.home_of(symbol) or trace.scope for symbol in count.symbols)
    with trace.within(max(homes, key=lambda scope: scope.depth)):
        return symbol_for(("repetitions", count), make)


for _name in COMPARISONS:
    setattr(
        StagedList, f"__{_name}__", partialmethod(StagedList._compared, getattr(operator, _name))
    )
