"""The hooks for operators and built-in functions on lists and tuples.

They note each new list, so that a later attempt can stage it, and take over whatever would make
Python ask for a run-time value. Each gives NotImplemented where Python's own should run.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial, partialmethod, reduce
from typing import Any

import numpy as np

from tenfold.frontend.capture.control_flow import sequences
from tenfold.frontend.capture.control_flow.abstract_values import AbstractValue, Choice, Fixed, join
from tenfold.frontend.capture.control_flow.iterables import IndexedIterator, as_indexed
from tenfold.frontend.capture.control_flow.list_items import Family
from tenfold.frontend.capture.control_flow.lists import StagedList
from tenfold.frontend.capture.control_flow.sequences import (
    FOLD,
    flow,
    is_data,
    is_index,
    is_sequence,
    is_unknown,
)
from tenfold.frontend.capture.control_flow.staging import MAX_UNROLLED_ITEMS
from tenfold.frontend.capture.inputs import keeping
from tenfold.frontend.capture.inputs.proxies import Proxy
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.scalars.conversions import as_python_number, is_scalar
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.context import hooked
from tenfold.frontend.tracer.encoded import TracedTimes
from tenfold.frontend.tracer.ir.shapes import larger, require_elements
from tenfold.frontend.tracer.unions import TracedUnion
from tenfold.frontend.tracer.values import COMPARISONS, Method, Traced, as_number
from tenfold.runtime.dtypes import kind_of


def _is_plain(value: Any) -> bool:
    """Whether it is a list or a tuple whose items Python has."""
    return issubclass(type(value), list | tuple) and is_sequence(value)


def _is_count(value: Any) -> bool:
    return is_index(value) and not isinstance(value, np.ndarray)


# Operators


def left_operand(left: Any, right: Any) -> Any:
    """What to subscript, compare, add or multiply in place of `left`."""
    keeping.require_plain_key(left, right)
    is_taken = _is_plain(left) or (type(right) is list and _is_count(left))
    return _Operand(left) if is_taken else left


class _Operand:
    """Stands for one of Python's sequences, or for the count to the left of one."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __getitem__(self, key: Any) -> Any:
        items = self._value
        if type(key) is not slice:
            return flow().item_at(items, key) if _is_plain(items) else items[key]
        is_list = items.__class__ is list
        if is_list and is_unknown(key) and (table := flow().table_of(items)) is not None:
            return table[key]
        return flow().new_list(items[key]) if is_list else items[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(key) is not slice:
            if is_unknown(key):
                flow().require_staged(self._value, value)
        elif is_unknown(key) or _has_unknown_length(value):
            flow().require_staged(self._value)
        self._value[key] = value

    def __delitem__(self, key: Any) -> None:
        if is_unknown(key):
            flow().require_staged(self._value)
        del self._value[key]

    def __add__(self, other: Any) -> Any:
        items = self._value
        if items.__class__ is not list or not is_sequence(other) or other.__class__ is not list:
            return items + other
        return (
            other.joined(items, other)
            if type(other) is StagedList
            else flow().new_list(items + other)
        )

    def __iadd__(self, other: Any) -> Any:
        items = self._value
        if items.__class__ is list and type(other) is StagedList:
            flow().require_staged(items)
            other = list(other)
        items += other
        return items

    def __mul__(self, other: Any) -> Any:
        items, count = (self._value, other) if _is_plain(self._value) else (other, self._value)
        if items.__class__ is not list or not _is_count(count):
            return self._value * other
        key = flow().key_for(list)
        length = count if isinstance(count, Traced) else len(items) * int(count)
        is_single = not isinstance(count, Traced) and count <= 1
        fits = not is_single and (trial := Family()).admit_all(items) and not trial.holds_arrays
        family = flow().family_of_new(key, length) if fits else None
        if family is None or not family.admit_all(items):
            return flow().new_list(items * count, key)
        return StagedList.holding((key,), family, items, 0).repeated((key,), family, count)

    def _compared(self, function: Any, other: Any) -> Any:
        pair = self._value, other
        is_taken = all(map(is_sequence, pair)) and is_unknown(pair) and is_data(pair)
        return sequences.compare(function, *pair) if is_taken else function(*pair)


for _name in COMPARISONS:
    setattr(_Operand, f"__{_name}__", partialmethod(_Operand._compared, getattr(operator, _name)))


def _has_unknown_length(value: Any) -> bool:
    return type(value) is StagedList and type(value.shape[0]) is not int


def contains(container: Any, item: Any) -> Any:
    if type(container) is StagedList:
        return container.__contains__(item)
    pair = container, item
    is_simple = (
        is_scalar(item, "biufc") and is_sequence(container) and len(container) <= MAX_UNROLLED_ITEMS
    )
    if is_simple or not (_is_plain(container) and is_unknown(pair) and is_data(pair)):
        return NotImplemented
    return sequences.contains(container, item)


# Calls


def call(member: Any, function: Any, again: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
    """Call a built-in function, or a method, of which `member` is unbound. `again` traces it."""
    if (own := _CALLS.get(id(member))) is None:
        return NotImplemented
    if member is not function:
        args = (function.__self__, *args)
    return own(member, again, *args, **kwargs) if args else NotImplemented


def noted(member: Any, args: tuple[Any, ...], kwargs: Any, result: Any) -> Any:
    """What the function gets for the result of Python's own call."""
    if (member is min or member is max) and len(args) == 1 and not kwargs:
        flow().extremes[id(result)] = result, args[0]
    is_copy = type(result) is list and getattr(member, "__name__", None) == "copy"
    is_new = member is list or member is sorted or is_copy
    return flow().new_list(result) if is_new else result


def _list(function: Any, again: Any, iterable: Any, /, *more: Any, **kwargs: Any) -> Any:
    is_taken = type(iterable) is StagedList or _is_indexed(iterable)
    return flow().list_of(iterable) if is_taken and not (more or kwargs) else NotImplemented


def _is_indexed(iterable: Any) -> bool:
    is_plain = _is_plain(iterable) or type(iterable) is TracedUnion
    return not (is_plain or flow().iterators.can_resume(iterable) or as_indexed(iterable) is None)


def _search(member: Any, again: Any, items: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = items, args
    if kwargs or not (args and _is_plain(items) and is_unknown(given) and is_data(given)):
        return NotImplemented
    return getattr(sequences, member.__name__)(items, *args)


def _resize(member: Any, again: Any, items: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Stage a list for `pop`, `insert`, `remove` or `extend`, if Python cannot follow that."""
    if member is list.extend:
        is_needed = any(map(_has_unknown_length, args))
    else:
        is_needed = is_unknown((items, args) if member is list.remove else args[:1])
    if is_needed:
        flow().require_staged(items)
    return NotImplemented


def _sorted(function: Any, again: Any, iterable: Any, /, *more: Any, **options: Any) -> Any:
    if more or not options.keys() <= {"key", "reverse"} or type(iterable) is TracedUnion:
        return NotImplemented
    if _is_plain(iterable) and options.get("key") is None and not is_unknown(iterable):
        return NotImplemented
    items = hooked(list)(iterable)
    if type(items) is StagedList:
        items.sort(**options)
    elif _sort(list.sort, again, items, **options) is NotImplemented:
        return again(tuple(items), **options) if not is_unknown(items) else sorted(items, **options)
    return items


def _sort(member: Any, again: Any, items: Any, /, *more: Any, **options: Any) -> Any:
    key, reverse = options.get("key"), options.get("reverse", False)
    if more or type(items) is not list or not options.keys() <= {"key", "reverse"}:
        return NotImplemented
    if key is None and not (is_unknown(items) and sequences.are_alike(items)):
        return NotImplemented
    is_long = len(items) > sequences.MAX_SHORT
    if is_long and key is None:
        flow().require_staged(items)
    keys = items if key is None else list(map(hooked(key), items))
    if not (is_unknown(keys) and sequences.are_alike(keys) and sequences.are_alike(items)):
        order = sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)
        items[:] = [items[number] for number in order]
        return None
    if is_long:
        flow().require_staged(items)
    items[:] = sequences.sorted_by_selects(items, keys, bool(reverse))
    return None


# Python's own reductions, as loops and branches, so that each number keeps its type


def _quantify(function: Any, again: Any, items: Any, /, *more: Any, **kwargs: Any) -> Any:
    if type(items) is not StagedList or more or kwargs:
        return NotImplemented
    decides = flow().truth if function is any else flow().negate
    is_decided = sequences.has_item(items, lambda n: decides(items[n]))
    return is_decided if function is any else flow().negate(is_decided)


def _sum(function: Any, again: Any, items: Any, /, *more: Any, **kwargs: Any) -> Any:
    if not _is_folded(items) or len(more) + len(kwargs) > 1 or not kwargs.keys() <= {"start"}:
        return NotImplemented
    total = [*more, *kwargs.values(), 0][:1]
    if type(items) is StagedList and items.is_like_a_vector and items.rows.dtype != bool:
        return again(items.rows, *total)

    def step(item: Any) -> None:
        total[0] = left_operand(total[0], item) + item

    flow().loop_over(FOLD, items, step)
    return total[0]


def _is_folded(items: Any) -> bool:
    """Whether a reduction over it is a loop."""
    return type(items) is StagedList or (
        type(items) is IndexedIterator and any(type(behind) is StagedList for behind in items.lists)
    )


def _extreme(function: Any, again: Any, /, *args: Any, **options: Any) -> Any:
    key, items = options.get("key"), args[0] if len(args) == 1 else args
    beats = partial(sequences.compare, operator.gt if function is max else operator.lt)
    if not options.keys() <= ({"key", "default"} if len(args) == 1 else {"key"}):
        return NotImplemented
    if _is_folded(items) or (key is not None and _is_long_range(items)):
        best = _extreme_by_loop(function, again, items, beats, options)
        return noted(function, args, options, best)
    if options or not _is_plain(items) or not items:
        return NotImplemented
    are_sequences = all(map(is_sequence, items)) and is_unknown(items) and is_data(items)
    if not (are_sequences or (len(args) > 1 and _keep_their_types(items))):
        return NotImplemented
    return reduce(lambda a, b: flow().when(beats(b, a), lambda: b, lambda: a), items)


def _is_long_range(items: Any) -> bool:
    if not isinstance(items, range) or (indexed := as_indexed(items)) is None:
        return False
    is_long = type(indexed.length) is not int or indexed.length > MAX_UNROLLED_ITEMS
    return is_long and flow().family_for(flow().key_for(range)) is not None


def _extreme_by_loop(function: Any, again: Any, items: Any, beats: Any, options: Any) -> Any:
    key, indexed = options.get("key"), as_indexed(items)
    assert indexed is not None

    def whole() -> Any:
        message = f"{function.__name__}() iterable argument is empty"
        if "default" not in options:
            require_elements(larger(indexed.length, 0), message)
        is_vector = type(items) is StagedList and items.is_like_a_vector
        if is_vector and key is None and items.rows.dtype != bool:
            return again(items.rows)
        first = indexed.item(0)
        best = [first, first if key is None else key(first)]

        def step(item: Any) -> None:
            if key is None:
                best[0] = again(best[0], item)
            else:
                rank = key(item)
                wins = beats(rank, best[1])
                best[:] = flow().when(wins, lambda: (item, rank), lambda: tuple(best))

        flow().loop_over(FOLD, IndexedIterator(indexed.after(1)), step)
        return best[0]

    if type(items) is IndexedIterator:
        items.mark_consumed()
    if "default" not in options:
        return whole()
    return flow().when(as_number(indexed.length) > 0, whole, lambda: options["default"], key)


def _keep_their_types(values: Any) -> bool:
    """Whether no one type would compute as each of them does."""
    if any(type(value) in (TracedUnion, TracedTimes) for value in values):
        return True
    if not is_unknown(values) or not all(map(is_scalar, values)):
        return False
    listed: list[AbstractValue] = list(map(Fixed, values))
    return isinstance(reduce(join, listed), Choice)


_CALLS: dict[int, Callable[..., Any]] = {
    id(member): own
    for own, members in {
        _list: (list,),
        _search: (list.index, list.count, tuple.index, tuple.count),
        _resize: (list.pop, list.insert, list.remove, list.extend),
        _sorted: (sorted,),
        _sort: (list.sort,),
        _quantify: (any, all),
        _sum: (sum,),
        _extreme: (min, max),
    }.items()
    for member in members
}


# Copies, and `tolist`


def shallow_copy(copy: Any, value: Any, /) -> Any:
    return hooked(list)(value) if is_sequence(value) and value.__class__ is list else copy(value)


def deep_copy(copy: Any, value: Any, /, *args: Any, **kwargs: Any) -> Any:
    is_long = _is_plain(value) and value.__class__ is list and flow().is_long_table(value)
    if is_long and not (args or kwargs) and all(map(_is_outside_row, value)):
        rows = as_indexed(value)  # so that one loop can copy them all
        assert rows is not None
        copies = replace(rows, item=lambda n: flow().list_of(rows.item(n)))
        return flow().list_of(IndexedIterator(copies))
    result = copy(value, *args, **kwargs)
    return (
        result
        if args or kwargs or type(result) is not list or not is_data(result)
        else _noted_deeply(result, {})
    )


def _is_outside_row(row: Any) -> bool:
    is_outside = issubclass(type(row), Proxy) and _is_plain(row)
    return is_outside and not any(isinstance(item, list) for item in row[:1])


def _noted_deeply(value: Any, seen: dict[int, Any]) -> Any:
    """Note a new list, and the new lists in it."""
    if type(value) is not list:
        return value
    if id(value) not in seen:
        seen[id(value)] = value, flow().new_list([_noted_deeply(item, seen) for item in value])
    return seen[id(value)][1]


@implements(Method("tolist"), even_on_constants=True)
def tolist(array: Any) -> Any:
    if not isinstance(array, TracedArray) or array.host is not None:
        return NotImplemented
    if not array.ndim:
        return NotImplemented if array.is_constant else as_python_number(array[()])
    key, size = flow().key_for(list), as_number(array.size)
    is_long = not array.is_constant and (type(size) is not int or size > MAX_UNROLLED_ITEMS)
    if (family := flow().family_for(key) if is_long else flow().planned(key)) is None:
        is_known = array.is_constant and array.ndim == 1
        return flow().new_list(
            array.constant_view().tolist() if is_known else list(map(tolist, array)), key
        )
    if array.dtype.kind == "u" and array.itemsize == 8:
        as_python_number(np.max(array, initial=0))  # raises if an int cannot hold it
    kind = {"b": bool, "f": float, "c": complex}.get(kind_of(array.dtype), int)
    return flow().list_from_array(key, family, array, kind)
