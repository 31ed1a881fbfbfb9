"""The type of a staged list's items, and the columns that hold them, as in a struct of arrays.

    Number      its payload, and each part of its tag        Array      its elements
    Group       the columns of each field of a tuple         OrNone     a flag, then the item's
    Family      the handle of a row, in a list of lists      NOTHING    none: the list stays empty

The type is inferred by unification. It starts at NOTHING, and widens with what the function stores.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tenfold.dialect.sizes import Dim, is_static
from tenfold.dialect.types import BOOL, INT64
from tenfold.frontend.capture.control_flow import abstract_values
from tenfold.frontend.capture.control_flow.abstract_values import Array, Choice, Fixed, Group
from tenfold.frontend.capture.control_flow.numbers import Number, NumberFacts, common_number
from tenfold.frontend.capture.syntax.sites import Site
from tenfold.frontend.numpy.operands import as_array
from tenfold.frontend.tracer import tags
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.context import Internal
from tenfold.frontend.tracer.ir.shapes import interval
from tenfold.frontend.tracer.ir.terms import Term, assume, constant
from tenfold.frontend.tracer.scalar_kinds import Kind, dtype_of_kind
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.unions import TracedUnion
from tenfold.frontend.tracer.values import PLAIN, Traced
from tenfold.pytree import flatten

NOTHING = Choice(())


@dataclass(frozen=True)
class OrNone:
    """A number or a tuple, or else None."""

    item: Item


class Family(Internal):
    """What the attempts have found of some lists: a node of a union-find, kept in the plan.

    Lists that meet in one variable are of one family, and so are the rows of one list of lists.
    """

    def __init__(self, loops: Sequence[Site] = ()) -> None:
        self.loops = loops
        """The compiled loops for whose sake it is staged."""
        self.is_used = False
        """Whether an attempt has made buffers for it, so that a change takes another."""
        self.shares_memory = False
        """Whether it has copied a view of an argument."""
        self.is_copied = False
        """Whether copies stand in for references to its lists, so that no shared one may change."""
        self.is_uneven = False
        """Whether the rows of one pool may differ in a length that is a run-time value."""
        self._widths: frozenset[int | None] = frozenset()
        self._item: Item = NOTHING
        self._parent: Family | None = None

    @property
    def root(self) -> Family:
        return self if self._parent is None else self._parent.root

    @property
    def item(self) -> Item:
        item = self.root._item
        return item.root if isinstance(item, Family) else item

    @property
    def width(self) -> int | None:
        """The static length of all its lists that are rows, if they have one, and items."""
        widths = self.root._widths
        return (next(iter(widths)) or None) if len(widths) == 1 else None

    @property
    def levels(self) -> list[Family]:
        """Itself, the family of its rows, and so on."""
        return [self.root, *(self.item.levels if isinstance(self.item, Family) else ())]

    @property
    def holds_arrays(self) -> bool:
        return any(isinstance(leaf, Array) for leaf in leaves(self))

    def admit_all(self, values: Any, *around: Any) -> bool:
        """Widen it for the items of a list or a tuple. False if no type fits them all."""
        if isinstance(values, Traced):
            self.root.shares_memory |= values.family.shares_memory
            return self.widen(values.family.item)
        if not values or values[0].__class__ is not list:
            return all(self.widen(item_of(value)) for value in _samples(values))
        are_lists = all(value.__class__ is list for value in values)
        if not (are_lists and self.admit_rows()):
            return False
        for row in {id(row): row for row in values}.values():
            rows = self.item
            assert isinstance(rows, Family)
            rows.note_length(row.shape[0] if isinstance(row, Traced) else len(row))
            if any(row is outer for outer in (values, *around)) or not rows.admit_all(
                row, values, *around
            ):
                return False
        return True

    def admit_rows(self) -> bool:
        return isinstance(self.item, Family) or self.widen(Family())

    def widen(self, item: Item | None) -> bool:
        own = self.item
        if isinstance(item, Family):
            if isinstance(own, Family):
                return own.unite(item)
            item = None if self.root in item.levels else item.root
        if (wider := _joined(own, item)) is not None:
            self._update(_item=wider)
        return wider is not None

    def unite(self, other: Family) -> bool:
        own, other = self.root, other.root
        if own is other:
            return True
        if own in other.levels or other in own.levels or not own.widen(other.item):
            return False
        own._update(_widths=own._widths | other._widths, is_copied=own.is_copied or other.is_copied)
        own._update(is_uneven=own.is_uneven or other.is_uneven)
        other._update(_parent=own)
        own.is_used |= other.is_used
        return True

    def note_length(self, length: Dim | None) -> None:
        """Note a row's length; None for one that changes."""
        widths = self.root._widths | {length if type(length) is int else None}
        self._update(_widths=widths if len(widths) == 1 else frozenset([None]))

    def allow_uneven(self) -> None:
        self._update(is_uneven=True)

    def allow_copies(self) -> None:
        self._update(is_copied=True)

    def _update(self, **facts: Any) -> None:
        root = self.root
        for name, fact in facts.items():
            if getattr(root, name) != fact:
                setattr(root, name, fact)
                current().plan.has_decided |= root.is_used
        if root.is_copied and isinstance(root.item, Family):
            root.item.allow_copies()


def settle() -> None:
    """End the attempt if a family has changed, since its lists have the old one's buffers."""
    if current().plan.has_decided:
        current().retry()


Item = Number | Array | Group | OrNone | Family | Choice


def _samples(values: Sequence[Any]) -> Sequence[Any]:
    """Few values that have all their types and magnitudes, if they are constants."""
    kinds = set(map(type, values))
    if not kinds <= {type(None), *tags.TYPES}:
        return values
    groups: Any = ([value for value in values if type(value) is kind] for kind in kinds)
    return [max(group, key=abs) if type(group[0]) is int else group[0] for group in groups]


def item_of(value: Any) -> Item | None:
    """The most special type for anything but a list; None if no staged list can hold it."""
    if value is None:
        return OrNone(NOTHING)
    if type(value) is TracedUnion:
        item: Item | None = NOTHING
        for option in value.options:
            item = _joined(item, item_of(option))
        return item
    if type(value) is tuple and value:
        fields: Any = tuple(map(item_of, value))
        return None if None in fields else Group(flatten(value)[0], fields)
    if not isinstance(value, np.ndarray) and (facts := Fixed(value).facts) is not None:
        return _with_reach(facts.abstract.lossless, facts.reach)
    array = abstract_values.opened(Fixed(value)) if isinstance(value, Traced) else None
    if not isinstance(array, Array) or not is_static(shape := shape_of(array)):
        return None
    numbers = (*shape, *[None] * (len(shape) + 1))
    return replace(array, numbers=numbers, writeable=False, word=None)  # a copy is no record field


def item_of_kind(kind: Kind, dtype: np.dtype) -> Number:
    """The type for numbers of a kind, which come from an array of this dtype."""
    number = Number(dtype_of_kind(kind).newbyteorder("="), isinstance(kind, np.dtype))
    return _with_reach(number, 256**dtype.itemsize)


def _with_reach(number: Number, reach: int) -> Number:
    """Tell small ints from wide ones, as a tag does, so that a float can join them cheaply."""
    if number.types or number.kind is not int:
        return number
    return replace(number, reach=tags.WIDE if tags.is_wide(reach) else tags.SMALL)


def _joined(a: Item | None, b: Item | None) -> Item | None:
    if a is None or b is None:
        return None
    if NOTHING in (a, b):
        return b if a == NOTHING else a
    match a, b:
        case (OrNone(), _) | (_, OrNone()):
            inner = _joined(*(one.item if isinstance(one, OrNone) else one for one in (a, b)))
            is_plain = inner is not None and not isinstance(inner, Family)
            are_numbers = is_plain and not any(isinstance(leaf, Array) for leaf in leaves(inner))
            return OrNone(inner) if inner and are_numbers else None
        case Group(), Group() if a.structure == b.structure:
            fields: Any = tuple(map(_joined, a.items, b.items))  # type: ignore[arg-type]
            return None if None in fields else Group(a.structure, fields)
        case Number(), Number() if a == b:
            return a
        case Number(), Number():
            facts = [replace(NumberFacts.of_abstract(n), reach=n.reach) for n in (a, b)]
            return _with_reach(common_number(*facts).lossless, max(a.reach, b.reach))
        case ((Number() | Array()), (Number() | Array())):
            # Equal arrays would not have their orders in memory compared.
            both = abstract_values.join(
                a, replace(b, writeable=None) if isinstance(b, Array) else b
            )
            if isinstance(both, Array):
                return replace(both, writeable=False) if shape_of(a) == shape_of(b) else None
            number = abstract_values.one_number([a, b])
            return number and _with_reach(number.lossless, tags.WIDE)
    return None


def shape_of(item: Any) -> tuple[int, ...]:
    return item.numbers[: len(item.numbers) // 2] if isinstance(item, Array) else ()


def leaves(item: Any) -> list[Number | Array]:
    """The numbers and the arrays in it."""
    if isinstance(item, OrNone | Family):
        return leaves(item.item)
    if isinstance(item, Group):
        return [leaf for field in item.items for leaf in leaves(field)]
    return [] if item == NOTHING else [item]


def columns_of(item: Any) -> list[np.dtype | Array]:
    match item:
        case Number():
            return list(item.dtypes)
        case Group():
            return [column for field in item.items for column in columns_of(field)]
        case OrNone():
            return [BOOL, *columns_of(item.item)]
        case Family():
            return [INT64]
    return [] if item == NOTHING else [item]


def taken(item: Any, parts: Iterator[Any]) -> list[Any]:
    """The next parts, one for each of the item's columns."""
    return list(itertools.islice(parts, len(columns_of(item))))


def terms_of(item: Any, value: Any) -> list[Term]:
    """A value that fits the type, as one term for each column."""
    match item:
        case Number():
            return item.terms_of(value)
        case Group():
            return [
                term for pair in zip(item.items, value, strict=True) for term in terms_of(*pair)
            ]
        case OrNone() if value is None:
            return [constant(0, dtype) for dtype in columns_of(item)]  # type: ignore[arg-type]
        case OrNone():
            return [constant(True, BOOL), *terms_of(item.item, value)]
    return [as_array(value).term]


def tables_of(item: Any, values: Sequence[Any]) -> list[np.ndarray] | None:
    """The columns for all these values at once, if they are numbers that Python knows."""
    if isinstance(item, Group):
        fields = list(map(tables_of, item.items, zip(*values, strict=True)))
        return [table for field in fields for table in field or ()] if all(fields) else None
    if not isinstance(item, Number) or not set(map(type, values)) <= set(tags.TYPES):
        return None
    tables = [np.array(values, item.dtype)]
    if item.types:
        tables.append(np.array([tags.TYPES.index(type(v)) for v in values], tags.CODE))
    if item.has_whole:
        wholes = [int(v) % 2**64 if isinstance(v, int | np.integer) else 0 for v in values]
        tables.append(np.array(wholes, np.uint64).astype(INT64))
    return tables


def value_of(item: Any, cells: Iterator[TracedArray], copy: Callable[[TracedArray], Any]) -> Any:
    """The item in the next cells, each a view into a column. `copy` takes an array out of one."""
    match item:
        case Group():
            return tuple(value_of(field, cells, copy) for field in item.items)
        case OrNone():
            is_there = next(cells).term.scalar().astype(INT64)
            if item.item == NOTHING:
                return None
            return TracedUnion(is_there, [None, value_of(item.item, cells, copy)])
        case Array():
            array = copy(next(cells))
            array.classes = item.classes
            return array
    terms = [cell.term for cell in taken(item, cells)]
    if item.classes == PLAIN and all(term.constant is not None for term in terms):
        code = [] if item.types else [np.array(tags.TYPES.index(tags.type_of_kind(item.kind)))]
        return tags.as_tagged_type(*(np.array(term.constant) for term in terms), *code)
    if item.reach == tags.SMALL and not item.types:
        terms = [terms[0].scalar()]
        if tags.is_wide(max(map(abs, interval(terms[0])))):
            assume(terms[0], -tags.SMALL, tags.SMALL)
    return item.from_terms(*terms)
