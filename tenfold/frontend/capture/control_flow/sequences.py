"""Searches, comparisons and sorting, for lists and tuples that hold run-time numbers.

Python's own would ask for the truth of each comparison. Here a short sequence becomes a chain of
selects, and a long or staged one a compiled loop.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim
from tenfold.dialect.types import BOOL, INT64
from tenfold.errors import TraceError
from tenfold.frontend.capture.syntax.sites import Site
from tenfold.frontend.numpy.indexing.keys import sliced
from tenfold.frontend.numpy.scalars.conversions import is_scalar, size_from
from tenfold.frontend.tracer import scalar_kinds, tags
from tenfold.frontend.tracer.ir.bounds import is_at_most
from tenfold.frontend.tracer.ir.shapes import smaller
from tenfold.frontend.tracer.ir.terms import (
    Term,
    assume,
    check,
    constant,
    select,
    size_of,
    size_up_to,
    symbol_for,
    term_of,
)
from tenfold.frontend.tracer.shape_env import MAX_INT
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.unions import TracedUnion
from tenfold.frontend.tracer.values import (
    Traced,
    TracedBool,
    TracedInt,
    Truth,
    as_number,
    both,
    either,
)
from tenfold.pytree import leaves_of

# A sequence up to this long is handled item by item, with no loop.
MAX_SHORT = 9

SEARCH, SWEEP, FOLD = OWN_SITES = Site(line=0), Site(line=0), Site(line=0)


def flow() -> Any:
    """The running `Flow`, which is in a layer above."""
    return current().flow


def is_sequence(value: Any) -> bool:
    """Whether it is a list or a tuple, or stands for one, and not of a subclass."""
    is_real = issubclass(type(value), list | tuple | Traced)
    return is_real and (value.__class__ is list or value.__class__ is tuple)


def is_staged(value: Any) -> bool:
    return isinstance(value, Traced) and value.__class__ is list


def is_unknown(value: Any) -> bool:
    """Whether it is, or holds, something that only the program can compute."""
    return any(isinstance(leaf, Traced) and not leaf.has_value for leaf in leaves_of(value))


def is_data(value: Any) -> bool:
    """Whether it is made of numbers, texts and None, which compare with no code of the user's."""
    if type(value) is TracedUnion:
        return all(map(is_data, value.options))
    if is_sequence(value):
        return not value.family.holds_arrays if is_staged(value) else all(map(is_data, value))
    return value is None or type(value) is str or is_scalar(value, "biufc")


def length_of(items: Any) -> Dim:
    return items.shape[0] if is_staged(items) else len(items)


def position_of(index: Any, length: Dim, message: str) -> Dim:
    """An integer index as one from 0 to the length, or an IndexError."""
    given = size_from(index)
    if type(length) is int and (
        length == 0 or (type(given) is int and not -length <= given < length)
    ):
        raise IndexError(message)
    for place, has_sign in ((given, is_at_most(0, given)), (given + length, is_at_most(given, -1))):
        if has_sign and is_at_most(0, place) and is_at_most(place, length - 1):
            return place

    def checked() -> Term:
        term, limit = term_of(given), term_of(length)
        place = term if is_at_most(0, given) else select(term < 0, term + limit, term)
        check(place.bitcast(np.uint64) < limit.bitcast(np.uint64), IndexError, message)
        return place

    current().locate()
    return symbol_for(("position", given, length), checked)


def is_index(value: Any) -> bool:
    """Whether it is an integer that Python takes as an index, and the program can hold."""
    return is_scalar(value, "iu" if isinstance(value, np.generic | np.ndarray) else "bi") and (
        not scalar_kinds.is_huge(value)
    )


def _term(truth: Truth) -> Term:
    return constant(truth, BOOL) if type(truth) is bool else truth.term.scalar()


def are_alike(values: Sequence[Any]) -> bool:
    """Whether all are numbers, or all are tuples of one length whose fields are alike."""
    if all(type(value) is tuple for value in values) and len(set(map(len, values))) == 1:
        return all(map(are_alike, zip(*values, strict=True)))
    return all(scalar_kinds.fits_a_register(v) and not isinstance(v, np.ndarray) for v in values)


def chosen(values: Sequence[Any], conditions: Sequence[Term]) -> Any:
    """The first of values that are alike, or the last of the others whose condition holds."""
    if type(values[0]) is tuple:
        return tuple(chosen(field, conditions) for field in zip(*values, strict=True))
    if all(value is values[0] for value in values):
        return values[0]
    number = tags.last_of(values, conditions)
    number.may_be_alias = True
    if type(number) is TracedInt and not number.tag:
        lows, highs = zip(*map(scalar_kinds.range_of, values), strict=True)
        if (term := number.term).constant is None:
            assume(term, min(lows), max(highs))
    return number


# Comparisons


def _is_nan(number: Any) -> Truth:
    is_inexact = is_scalar(number, "fc")
    return is_inexact and flow().truth(number != number)


def _refuse_if(truth: Truth, cause: str) -> None:
    """Refuse the calls in which it holds."""
    if truth is not False:
        error = TraceError(f"{current().location}: {cause}. Leave out the NaNs, or use NumPy.")
        flow().require((~_term(truth)).value, error)


def same(a: Any, b: Any, *, is_sure: bool = False) -> Truth:
    """`a is b or a == b`, which is how a sequence compares items. Only a NaN tells those apart."""
    if a is b:
        return True
    if is_sequence(a) or is_sequence(b):
        if is_sequence(a) and is_sequence(b):
            return a.__class__ is b.__class__ and _equal(a, b)
        if not isinstance(a, np.generic | TracedUnion) and not isinstance(
            b, np.generic | TracedUnion
        ):
            return False
    if not is_sure and any(isinstance(number, Traced) and number.may_be_alias for number in (a, b)):
        cause = "Python would ask whether two NaNs are one object, which the program cannot tell"
        _refuse_if(both(_is_nan(a), _is_nan(b)), cause)
    return flow().truth(a == b)


def _prepared(*sequences: Any) -> Sequence[Any]:
    """With tables for Python's own, where the length of one calls for a loop."""
    lengths = [length_of(items) for items in sequences]
    if all(type(length) is int for length in lengths) and min(lengths) <= MAX_SHORT:
        return sequences
    tables = [items if is_staged(items) else flow().table_of(items) for items in sequences]
    if all(table is not None for table in tables):
        return tables
    for items in filter(is_staged, sequences):
        items.refuse("comparing it with other objects")
    return sequences


def _first(test: Callable[[Any], Truth], start: Dim, stop: Dim, sequences: Sequence[Any]) -> Dim:
    """The first position that passes the test. If none does, one that is not below `stop`."""
    is_static = type(start) is int and type(stop) is int
    if is_static and (stop - start <= MAX_SHORT or not all(map(is_staged, sequences))):
        passes: list[Truth] = []
        while start + len(passes) < stop and (truth := test(start + len(passes))) is not True:
            passes.append(truth)
        found = term_of(start + len(passes))
        for number, truth in reversed(list(enumerate(passes, int(start)))):
            found = found if truth is False else select(_term(truth), number, found)
        return size_of(found) if found.constant is not None else size_up_to(found, max(start, stop))
    position = [as_number(start)]

    def goes_on() -> Any:
        return flow().when(
            position[0] < as_number(stop), lambda: flow().negate(test(position[0])), lambda: False
        )

    def step() -> None:
        position[0] = as_number(size_from(position[0]) + 1)

    flow().loop_while(SEARCH, goes_on, step)
    return size_from(position[0])


def _is_below(a: Dim, b: Dim) -> Truth:
    if is_at_most(b, a) or is_at_most(a + 1, b):
        return not is_at_most(b, a)
    return TracedBool(term_of(a) < term_of(b))


def _mismatch(a: Any, b: Any, count: Dim) -> Dim:
    return _first(lambda n: flow().negate(same(a[n], b[n])), 0, count, (a, b))


def _equal(a: Any, b: Any) -> Truth:
    count, other = length_of(a), length_of(b)

    def has_same_items() -> Truth:
        one, two = _prepared(a, b)
        least = smaller(count, other)
        return flow().negate(_is_below(_mismatch(one, two, least), least))

    differ = either(_is_below(count, other), _is_below(other, count))
    return flow().truth(flow().when(differ, lambda: False, has_same_items))


def compare(function: Any, a: Any, b: Any) -> Any:
    """`a < b` or another comparison, where lists and tuples compare by their first difference."""
    if not (is_sequence(a) and is_sequence(b)):
        return function(a, b)
    if function in (operator.eq, operator.ne):
        is_equal = same(a, b)
        return is_equal if function is operator.eq else flow().negate(is_equal)
    if a.__class__ is not b.__class__:
        return function(a.__class__(), b.__class__())  # which raises
    a, b = _prepared(a, b)
    count = smaller(length_of(a), length_of(b))

    def by_length() -> Any:
        return function(as_number(length_of(a)), as_number(length_of(b)))

    def starting_at(n: int) -> Any:
        if n == count:
            return by_length()
        x, y = a[n], b[n]
        return flow().when(same(x, y), lambda: starting_at(n + 1), lambda: compare(function, x, y))

    if type(count) is int and (count <= MAX_SHORT or not is_staged(a)):
        return starting_at(0)
    place = as_number(_mismatch(a, b, count))
    differs = _is_below(size_from(place), count)
    return flow().when(differs, lambda: compare(function, a[place], b[place]), by_length)


# Searches


def _search(items: Any, value: Any, start: Dim, stop: Dim) -> Dim:
    # `min` and `max` give a NaN only if it is the first item.
    is_extreme = start == 0 and flow().extremes.get(id(value), (None, None))[1] is items
    (items,) = _prepared(items)
    place = _first(lambda n: same(items[n], value, is_sure=is_extreme), start, stop, [items])
    if not is_extreme or (is_nan := _is_nan(value)) is False:
        return place
    return size_up_to(select(_term(is_nan), 0, term_of(place)), stop)


def has_item(items: Any, test: Callable[[Any], Truth]) -> Truth:
    """Whether the test holds at one of its positions."""
    return _is_below(_first(test, 0, length_of(items), [items]), length_of(items))


def contains(items: Any, value: Any) -> Truth:
    return _is_below(_search(items, value, 0, length_of(items)), length_of(items))


def index(items: Any, value: Any, start: Any = 0, stop: Any = None, /, *, by: str = "index") -> Any:
    length = length_of(items)
    bounds = span_of(slice(start, stop), length)
    place, name = _search(items, value, bounds[0], bounds[0] + bounds[1]), items.__class__.__name__
    message = f"{name}.{by}(x): x not in {name}"
    if (is_found := _is_below(place, bounds[0] + bounds[1])) is False:
        raise ValueError(message)
    check(_term(is_found), ValueError, message)
    return as_number(place)


def count(items: Any, value: Any, /) -> Any:
    (items,), total = _prepared(items), [0]

    def step(item: Any) -> None:
        found = size_of(_term(same(item, value)).astype(INT64))
        total[0] = as_number(size_from(total[0]) + found)

    flow().loop_over(SWEEP, items, step)
    return total[0]


def span_of(part: slice, length: Dim) -> tuple[Dim, Dim, Dim]:
    """The first position of a slice, how many it has, and its step."""
    bounds = (part.start, part.stop, part.step)
    plain = (b if b is None else size_from(b if is_index(b) else _plain_bound(b)) for b in bounds)
    layout = sliced(Layout((length,), (1,)), [slice(*plain)])
    return layout.offset, layout.shape[0], layout.strides[0]


def _plain_bound(bound: Any) -> int:
    return max(min(operator.index(bound), MAX_INT), -MAX_INT)


# Sorting


def require_ordered(keys: Any) -> None:
    """Refuse a NaN among numbers or arrays, whose place depends on Python's very algorithm."""
    nans = [np.any(key != key) for key in keys if np.result_type(key).kind not in "biu"]
    truths: list[Truth] = [False, *map(flow().truth, nans)]
    _refuse_if(reduce(either, truths), "a NaN has no place in a sorted list")


def sorted_by_selects(items: Sequence[Any], keys: Sequence[Any], reverse: bool) -> list[Any]:
    """An insertion sort as a network. It swaps only neighbours, so it is stable."""
    require_ordered(leaves_of(keys))
    pairs = [(item,) if item is key else (key, item) for key, item in zip(keys, items, strict=True)]
    if len(set(map(len, pairs))) > 1:
        pairs = list(zip(keys, items, strict=True))
    for end in range(1, len(pairs)):
        for n in range(end, 0, -1):
            a, b = pairs[n - 1], pairs[n]
            swaps = [_term(_precedes(a[0], b[0]) if reverse else _precedes(b[0], a[0]))]
            pairs[n - 1 : n + 1] = chosen([a, b], swaps), chosen([b, a], swaps)
    return [pair[-1] for pair in pairs]


def _precedes(a: Any, b: Any) -> Truth:
    """`a < b` with no branch, for values that are alike and hold no NaN."""
    truth: Truth = False
    for x, y in reversed(list(zip(leaves_of(a), leaves_of(b), strict=True))):
        is_tied = truth is not False and both(flow().truth(x == y), truth)
        truth = either(flow().truth(x < y), is_tied)
    return truth
