"""What a compiled `for` can run over: anything with a length, and an item at each index.

`range`, `zip`, `enumerate`, `reversed` and their like are replaced by versions that keep that
property, so that the loop over any of them is a counted one.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from tenfold.dialect.sizes import Dim, Size, is_static
from tenfold.frontend.capture.control_flow.lists import StagedList
from tenfold.frontend.capture.control_flow.sequences import flow, is_sequence, length_of
from tenfold.frontend.numpy.scalars.conversions import as_int, is_scalar, size_from
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.context import hooked
from tenfold.frontend.tracer.encoded import Encoded
from tenfold.frontend.tracer.ir.bounds import is_at_most, is_bounded
from tenfold.frontend.tracer.ir.shapes import (
    divided_up,
    larger,
    quotient_and_rest,
    smaller,
    symbol_between,
)
from tenfold.frontend.tracer.ir.terms import check, require_equal, select, size_of, term_of
from tenfold.frontend.tracer.objects import TracedObject
from tenfold.frontend.tracer.scalar_kinds import is_huge
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.unions import TracedUnion
from tenfold.frontend.tracer.values import (
    Traced,
    TracedBool,
    Truth,
    as_number,
    both,
    compacted,
    dispatch,
)

# The length of `itertools.count`, with room for arithmetic.
_ENDLESS = 2**62


@dataclass(frozen=True)
class IndexedIterable:
    """An iterable as its length, and a function from an index to the item there."""

    length: Dim
    """A negative one means none."""
    item: Callable[[Dim], Any]
    lists: tuple[tuple[Any, tuple[Any, ...]], ...] = ()
    """The lists behind it, each with the version from which the length comes."""
    has: Callable[[Dim], Any] | None = None
    """If there are any: whether it has an item at a number, as they are now."""

    def is_stale(self) -> bool:
        return any(_version_of(items) != version for items, version in self.lists)

    def reaches(self, number: Dim) -> Truth:
        return _is_below(number, self.length) if self.has is None else self.has(number)

    def after(self, count: int) -> IndexedIterable:
        has = self.has and (lambda number: self.reaches(number + count))
        return IndexedIterable(self.length - count, lambda n: self.item(n + count), self.lists, has)


def _version_of(items: Any) -> tuple[Any, ...]:
    return items.version if type(items) is StagedList else (len(items),)


def _is_below(number: Dim, limit: Dim) -> Truth:
    if is_static((number, limit)):
        return bool(number < limit)
    return TracedBool(term_of(number) < term_of(limit))


class IndexedIterator:
    """An iterator such as `zip` gives. Python can step through it too, if its length is static."""

    def __init__(self, indexed: IndexedIterable) -> None:
        self._indexed, self._done = indexed, 0
        self._is_lost = False

    def __iter__(self) -> IndexedIterator:
        return self

    def __next__(self) -> Any:
        if self._indexed.is_stale():
            flow().refuse_list(self._indexed.lists[0][0], "changing it in a loop over it")
        if self._done >= operator.index(as_number(self._length)):
            raise StopIteration
        self._done += 1
        return self._indexed.item(self._done - 1)

    def __length_hint__(self) -> Any:
        return operator.index(as_number(larger(self._length - self._done, 0)))

    @property
    def _length(self) -> Dim:
        if self._is_lost:
            current().needs_unrolling("this iterator is used again after a compiled loop")
        return self._indexed.length

    @property
    def lists(self) -> list[Any]:
        return [items for items, _ in self._indexed.lists]

    def rest(self) -> IndexedIterable:
        return replace(self._indexed, length=self._length).after(self._done)

    def mark_consumed(self) -> None:
        """Note that a compiled loop has used it up."""
        self._is_lost = True


class TracedRange:
    """A `range` with run-time bounds. Anything but a loop over it asks for their values."""

    def __init__(self, *numbers: Any) -> None:
        self.start, self.stop, self.step = (
            (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
        )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return range

    def _plain(self) -> range:
        return range(*map(operator.index, (self.start, self.stop, self.step)))

    def __iter__(self) -> Iterator[int]:
        return iter(self._plain())

    def __len__(self) -> int:
        return len(self._plain())

    def __getitem__(self, key: Any) -> Any:
        if (
            type(key) is slice
            and key == slice(None, None, -1)
            and type(self.step) is int
            and abs(self.step) == 1
        ):
            return TracedRange(self.stop - self.step, self.start - self.step, -self.step)
        return self._plain()[key]

    def __contains__(self, item: Any) -> bool:
        return item in self._plain()

    def __eq__(self, other: object) -> bool:
        return self._plain() == other

    def __hash__(self) -> int:
        return hash(self._plain())

    def __repr__(self) -> str:
        return f"range({self.start}, {self.stop}, {self.step})"

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plain(), name) if hasattr(range, name) else getattr(range, name)


def range_of(*numbers: Any) -> Any:
    is_traced = any(isinstance(number, Traced) for number in numbers)
    are_ints = all(is_scalar(number, "biu") and not is_huge(number) for number in numbers)
    if not (is_traced and are_ints and len(numbers) <= 3):
        return NotImplemented
    return TracedRange(*(as_int(n) if isinstance(n, Traced) else int(n) for n in numbers))


def as_indexed(iterable: Any) -> IndexedIterable | None:
    kind = type(iterable := compacted(iterable))
    if kind is IndexedIterator:
        return iterable.rest()
    if kind is TracedObject and iterable.stand_in:
        return iterable.stand_in.as_indexed()
    if kind in (range, TracedRange):
        numbers = iterable.start, iterable.stop, iterable.step
        return None if any(map(is_huge, numbers)) else _indexed_range(*map(size_from, numbers))
    if kind is StagedList or (is_sequence(iterable) and flow().is_long_table(iterable)):
        return IndexedIterable(
            length_of(iterable),
            lambda number: flow().item_at(iterable, as_number(number)),
            ((iterable, _version_of(iterable)),),
            lambda number: _is_below(number, length_of(iterable)),
        )
    if kind is TracedUnion and iterable.has_rows:
        length = iterable.common_length
        if length is None:
            length = size_from(iterable.each(lambda option: as_number(option.shape[0])))
        return IndexedIterable(length, lambda row: iterable[as_number(row)])
    if issubclass(kind, TracedArray | Encoded) and iterable.ndim:
        return IndexedIterable(
            iterable.shape[0], lambda row: dispatch(operator.getitem, iterable, as_number(row))
        )
    return None


def _indexed_range(start: Dim, stop: Dim, step: Dim) -> IndexedIterable:
    if step == 0:
        raise ValueError("range() arg 3 must not be zero")
    if step in (1, -1):
        return IndexedIterable(
            _distance(start, stop) if step == 1 else _distance(stop, start),
            lambda number: as_number(start + step * number),
        )
    limits: tuple[Dim, Dim] | None = None
    if is_at_most(1, step):
        length, limits = divided_up(larger(_distance(start, stop), 0), step), (start, stop - 1)
    elif is_at_most(step, -1):
        length, limits = divided_up(larger(_distance(stop, start), 0), -step), (stop + 1, start)
    else:
        pace, distance = term_of(step), term_of(_distance(start, stop))
        check(pace != 0, ValueError, "range() arg 3 must not be zero")
        ahead = larger(size_of(select(pace < 0, term_of(_distance(stop, start)), distance)), 0)
        length = divided_up(ahead, size_of(abs(pace)))

    def item(number: Dim) -> Any:
        index = start + step * number
        if limits is None or is_static([number]) or is_static((length, step)):
            return as_number(index)
        return as_number(symbol_between(index, *limits))

    return IndexedIterable(length, item)


def _distance(low: Dim, high: Dim) -> Dim:
    """`high - low`, but with the right sign even between bounds such as `sys.maxsize`."""
    distance = high - low
    if is_static([distance]):
        return max(min(distance, _ENDLESS), -1)
    if low == 0 or is_bounded(distance):
        return distance
    exact = term_of(distance)
    return size_of(select(term_of(low) < term_of(high), select(exact < 0, _ENDLESS, exact), 0))


def _all_indexed(iterables: Sequence[Any]) -> list[IndexedIterable] | None:
    """All of them as indexed iterables, or None. An iterator that is given twice is left alone."""
    parts = list(map(as_indexed, iterables))
    iterators = [iterable for iterable in iterables if type(iterable) is IndexedIterator]
    if not parts or None in parts or len(set(map(id, iterators))) < len(iterators):
        return None
    for iterator in iterators:
        iterator.mark_consumed()
    return [indexed for indexed in parts if indexed is not None]


def enumerate_of(iterable: Any, start: Any = 0) -> Any:
    if not is_scalar(start, "iu") or is_huge(start) or (parts := _all_indexed([iterable])) is None:
        return NotImplemented
    (indexed,), first = parts, size_from(start)
    return IndexedIterator(replace(indexed, item=lambda n: (as_number(first + n), indexed.item(n))))


def zip_of(*iterables: Any, strict: bool = False) -> Any:
    lengths = [
        larger(indexed.length, 0) for indexed in map(as_indexed, iterables) if indexed and strict
    ]
    is_uneven = len(set(lengths)) > 1 and is_static(lengths)  # Python then raises at the end
    if is_uneven or (parts := _all_indexed(iterables)) is None:
        return NotImplemented
    for length in lengths[1:]:
        require_equal((length,), (lengths[0],), "zip() has arguments of {} and {} items")
    length = reduce(smaller, (indexed.length for indexed in parts))
    lists = tuple(entry for indexed in parts for entry in indexed.lists)
    has = (lambda n: reduce(both, (indexed.reaches(n) for indexed in parts))) if lists else None
    return IndexedIterator(
        IndexedIterable(length, lambda n: tuple(indexed.item(n) for indexed in parts), lists, has)
    )


def reversed_of(sequence: Any) -> Any:
    if type(sequence) is IndexedIterator or (indexed := as_indexed(sequence)) is None:
        return NotImplemented
    last = indexed.length - 1
    has = indexed.has and (lambda n: both(_is_below(n, indexed.length), indexed.reaches(last - n)))
    return IndexedIterator(
        IndexedIterable(indexed.length, lambda n: indexed.item(last - n), indexed.lists, has)
    )


def map_of(function: Any = None, *iterables: Any, **options: Any) -> Any:
    """Only for a function with no state, which the loop over this would not know to carry."""
    is_plain = any(function is own for own in (sum, min, max, len, abs, int, float, list, sorted))
    if options or not is_plain or [type(items) for items in iterables] != [StagedList]:
        return NotImplemented
    indexed = as_indexed(iterables[0])
    assert indexed is not None
    return IndexedIterator(replace(indexed, item=lambda n: hooked(function)(indexed.item(n))))


def _grid(parts: Sequence[IndexedIterable]) -> IndexedIterable:
    lengths = [larger(indexed.length, 0) for indexed in parts]

    def item(number: Dim) -> tuple[Any, ...]:
        indices = []
        for length in reversed(lengths[1:]):
            number, index = quotient_and_rest(number, length)
            indices.append(index)
        if isinstance(number, Size):
            number = symbol_between(number, 0, lengths[0] - 1)
        pairs = zip(parts, (number, *reversed(indices)), strict=True)
        return tuple(indexed.item(index) for indexed, index in pairs)

    return IndexedIterable(math.prod(lengths), item)


def product_of(*iterables: Any, repeat: int = 1) -> Any:
    are_ranges = all(isinstance(iterable, range) for iterable in iterables)
    parts = _all_indexed(iterables * repeat) if are_ranges else None
    return NotImplemented if parts is None else IndexedIterator(_grid(parts))


def ndindex_of(*shape: Any) -> Any:
    shape = tuple(shape[0]) if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
    if not shape or not all(is_scalar(n, "iu") and is_at_most(0, size_from(n)) for n in shape):
        return NotImplemented
    return IndexedIterator(_grid([IndexedIterable(size_from(n), as_number) for n in shape]))


def ndenumerate_of(arr: Any) -> Any:
    if not isinstance(arr, TracedArray) or not arr.ndim:
        return NotImplemented
    grid = _grid([IndexedIterable(n, as_number) for n in arr.shape])
    return IndexedIterator(
        IndexedIterable(grid.length, lambda n: (index := grid.item(n), arr[index]))
    )


def count_of(start: Any = 0, step: Any = 1) -> Any:
    if not all(type(n) is int and abs(n) < 2**31 for n in (start, step)):
        return NotImplemented
    return IndexedIterator(
        IndexedIterable(_ENDLESS // max(abs(step), 1), lambda n: as_number(start + step * n))
    )


# Each gives NotImplemented where the real function should run.
INDEXED_ITERABLES: dict[Any, Callable[..., Any]] = {
    **{range: range_of, enumerate: enumerate_of, zip: zip_of, reversed: reversed_of, map: map_of},
    **{itertools.product: product_of, itertools.count: count_of},
    **{np.ndindex: ndindex_of, np.ndenumerate: ndenumerate_of},
}
