"""Lists that a compiled loop appends to. The items are rows of a buffer, which doubles as needed.

Numbers of several types are tagged, and each part of a tag has a buffer of its own. Large views of
one array are not copied: the rows then hold only their offsets. Whatever else is asked of such a
list is refused, and the next attempt then makes it a Python list again.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Any, NoReturn

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim, Size, is_static
from tenfold.dialect.types import BOOL, INT64
from tenfold.frontend.capture.control_flow import abstract_values
from tenfold.frontend.capture.control_flow.abstract_values import (
    AbstractValue,
    Array,
    Choice,
    Fixed,
)
from tenfold.frontend.capture.control_flow.numbers import Number
from tenfold.frontend.numpy.operands import check_ints_fit
from tenfold.frontend.numpy.scalars.conversions import is_scalar, size_from
from tenfold.frontend.tracer import tags
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.bounds import is_at_most
from tenfold.frontend.tracer.ir.shapes import larger, require_elements, smaller
from tenfold.frontend.tracer.ir.storage import InputStorage
from tenfold.frontend.tracer.ir.terms import Term, assume, constant, size_of, term_of
from tenfold.frontend.tracer.plan import Decision
from tenfold.frontend.tracer.scalar_kinds import FLOAT, scalar_term
from tenfold.frontend.tracer.trace import current, refuse
from tenfold.frontend.tracer.unions import TracedUnion, switch
from tenfold.frontend.tracer.values import PLAIN, Priority, Traced, as_number, dispatch
from tenfold.limits import EXTENT_BOUND
from tenfold.pytree import substituted

AbstractItem = Number | Array

_FIRST_CAPACITY = 16
# A smaller view is copied, so that a list which becomes an array needs no further attempt.
_MIN_ELEMENTS_OF_VIEW = 1024
# These mean something else for a list than for an array.
_OWN_OPERATORS = ("operator", "_operator", "builtins")
_TELL_LISTS = (np.block, np.bmat, np.histogramdd, np.piecewise)
# Their results keep the memory order of the items, where `np.array` makes C order.
_JOINS = (np.stack, np.concatenate, np.vstack, np.hstack, np.dstack, np.column_stack)


def abstract_item(
    values: Iterable[Any], earlier: AbstractItem | None = None
) -> AbstractItem | None:
    """What fits them, if all are numbers, or arrays of one dtype and one static shape."""
    listed: list[AbstractValue] = [*([earlier] if earlier else []), *map(Fixed, values)]
    abstract = abstract_values.opened(reduce(abstract_values.join, listed)) if listed else None
    if isinstance(abstract, Choice):
        abstract = abstract_values.one_number(abstract.options)
    if not isinstance(abstract, Array):
        return abstract.lossless if isinstance(abstract, Number) else None
    shape = abstract.numbers[: len(abstract.numbers) // 2]
    if None in shape or not is_static(shape):
        return None
    return Array(
        abstract.dtype,
        (*shape, *[None] * (len(shape) + 1)),
        False,
        abstract.spacings,
        abstract.classes,
    )


def _shape_of(item: AbstractItem) -> tuple[int, ...]:
    return item.numbers[: len(item.numbers) // 2] if isinstance(item, Array) else ()


def _moved(position: Any, distance: int) -> Any:
    """A position plus a distance, with no check for an overflow."""
    return as_number(size_from(position) + distance)


class StagedList(Traced):
    """A list that lives in the program, as the rows from `start` to `stop` of its buffers."""

    __slots__ = (
        *("_holds_views", "_item", "_key", "_scope", "_shares_memory", "_view"),
        *("buffers", "has_lists", "start", "stop"),
    )
    PRIORITY = Priority.NOT_AN_ARRAY
    MUTABLE = ("buffers", "start", "stop")

    def __init__(self, key: Hashable, item: AbstractItem, values: list[Any]) -> None:
        super().__init__()
        self._key, self._item, self.classes = key, item, item.classes
        is_large = isinstance(item, Array) and math.prod(_shape_of(item)) >= _MIN_ELEMENTS_OF_VIEW
        self._holds_views = is_large and key not in current().plan[Decision.COPY_ITEMS]
        self._scope = current().scope
        self._view: Any = None
        """One of the views that it holds. The others differ only in their offsets."""
        self.buffers = self._new_buffers(max(len(values), _FIRST_CAPACITY))
        """The rows, and then the parts of their tags."""
        self._shares_memory = self.has_lists = False
        """Whether the rows stand for lists, which only NumPy may then see."""
        self.start: Any = 0
        self.stop: Any = 0
        self.extend(values)

    def reserve(self, length: Dim) -> None:
        """Give an empty list that many items, each of which is yet to be `put`."""
        self.buffers, self.stop = self._new_buffers(length), as_number(length)

    def _new_buffers(self, capacity: Any) -> tuple[Any, ...]:
        item = self._item
        if self._holds_views:
            return (dispatch(np.empty, (capacity,), np.int64),)
        if isinstance(item, Number):
            return tuple(dispatch(np.empty, (capacity,), dtype) for dtype in item.dtypes)
        shape = _shape_of(item)
        order = sorted(range(len(shape)), key=lambda axis: -(item.spacings[axis] or math.inf))
        rows = dispatch(np.empty, (capacity, *(shape[axis] for axis in order)), item.dtype)
        return (rows.transpose(0, *(1 + order.index(axis) for axis in range(len(shape)))),)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    @property
    def description(self) -> str:
        return "list"

    @property
    def shape(self) -> tuple[Dim]:
        count = size_from(self.stop) - size_from(self.start)
        return (smaller(larger(count, 0), EXTENT_BOUND),)

    @property
    def rows(self) -> Any:
        return self._filled(self.buffers[0])

    @property
    def parts(self) -> list[Any]:
        return list(map(self._filled, self.buffers))

    def _filled(self, buffer: Any) -> Any:
        """The rows in use. A slice would have its bounds checked."""
        whole = buffer.layout.moved(size_from(self.start) * buffer.layout.strides[0])
        return buffer.with_layout(replace(whole, shape=(*self.shape, *whole.shape[1:])))

    @property
    def has_python_items(self) -> bool:
        return isinstance(self._item, Number) and not self._item.is_numpy

    @property
    def has_tags(self) -> bool:
        return len(self.buffers) > 1

    @property
    def is_like_a_vector(self) -> bool:
        """Whether its items are NumPy's scalars, of one type."""
        return isinstance(self._item, Number) and self._item.is_numpy and not self.has_tags

    def refuse(self, what: str = "this") -> NoReturn:
        current().plan.withdraw(Decision.STAGE_LIST, [self._key])
        refuse(
            f"{what} is not supported on a list that a compiled loop has filled",
            "Make it an array first, with np.array.",
        )

    def append(self, value: Any) -> None:
        if self.has_lists:
            self.refuse("adding to a list of lists")
        is_full = self.stop == as_number(self.buffers[0].shape[0])
        current().flow.when(is_full, self._grow, lambda: None, self)
        self.put(self.stop, value, [value])
        self.stop = _moved(self.stop, 1)

    def put(self, number: Any, value: Any, sources: list[Any]) -> None:
        """Store an item. `sources` are what a Python list would hold on to."""
        if type(value) is TracedUnion:
            return value.each(lambda option: self.put(number, option, [option]), self)
        if (item := abstract_item([value], self._item)) is None:
            self.refuse("an item of another type or shape")
        if item != self._item:
            plan = current().plan
            plan[Decision.STAGE_LIST][self._key], plan.has_widened = item, True
            current().retry()
        if self._holds_views:
            self._require_views(not self.has_lists and self._is_like_the_views(value))
            self._view = value if self._view is None else self._view
            self.buffers[0][number] = as_number(value.layout.offset)
        elif isinstance(item, Number):
            for buffer, term in zip(self.buffers, item.terms_of(value), strict=True):
                buffer[number] = TracedArray.of(term, is_scalar=True)
        else:
            self.buffers[0][number] = value
            for source in sources:
                self._note_copy(source)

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
            current().plan.take(Decision.COPY_ITEMS, [self._key])
            current().retry()

    def _grow(self) -> None:
        parts, count = self.parts, size_from(self.stop) - size_from(self.start)
        self.buffers = self._new_buffers(as_number(2 * self.shape[0] + _FIRST_CAPACITY))
        if size_from(self.start) != 0:
            self.start, self.stop = 0, as_number(count)
        for buffer, part in zip(self.buffers, parts, strict=True):
            buffer[: as_number(part.shape[0])] = part

    def extend(self, values: Iterable[Any]) -> None:
        for value in values:
            self.append(value)

    def pop(self, index: Any = -1) -> Any:
        if type(index) is not int or index not in (0, -1):
            self.refuse("`pop` from the middle")
        require_elements(self.shape[0], "pop from empty list", IndexError)
        value = self[index]
        if index == 0:
            self.start = _moved(self.start, 1)
        else:
            self.stop = _moved(self.stop, -1)
        return value

    def reverse(self) -> None:
        for part in self.parts:
            part[...] = part[::-1].copy()

    def snapshot(self) -> StagedList:
        return self[:]

    def _note_copy(self, value: Any) -> None:
        if isinstance(value, TracedArray) and not value.is_scalar:
            current().flow.note_copy(self._key, value, None)
            self._shares_memory |= isinstance(value.storage.memory, InputStorage)

    def __getitem__(self, key: Any) -> Any:
        if self.has_lists:
            self.refuse("taking an item that is a list")
        if type(key) is slice:
            part = StagedList(self._key, self._item, [])
            part._view = self._view
            part.buffers = tuple(filled[key].copy("K") for filled in self.parts)
            part.stop = as_number(part.buffers[0].shape[0])
            return part
        if not is_scalar(key, "iu"):
            self.refuse("this index")
        value = self._item_at(key)
        if self.classes != PLAIN:
            value.classes = self.classes
        return value

    def _item_at(self, key: Any) -> Any:
        value, *tag = (part[key] for part in self.parts)
        if isinstance(item := self._item, Number):
            return item.from_terms(*map(scalar_term, (value, *tag), item.dtypes))
        if self._holds_views:
            self._require_views(self._view is not None)
            if isinstance(offset := size_of(term := scalar_term(value, INT64).scalar()), Size):
                assume(term, 0, EXTENT_BOUND)
            layout = self._view.layout
            return self._view.with_layout(Layout(layout.shape, layout.strides, offset))
        self._note_copy(value := value[...].copy("K"))
        return value

    def intercept(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Pass it to NumPy as the array that NumPy would make of it, whose dtype may vary."""
        repeats = function is operator.mul  # a scalar would leave that to the list
        is_with_array = any(
            isinstance(arg, TracedArray) and not (repeats and arg.is_scalar) for arg in args
        )
        is_numpy = getattr(function, "__module__", "numpy") not in _OWN_OPERATORS
        if not (hasattr(function, "__name__") and (is_numpy or is_with_array)):
            self.refuse()
        if function in _TELL_LISTS:
            self.refuse()
        self._require_views(False)
        converts = function in (np.array, np.asarray)
        if not converts and any(one and one.has_priority for one in self.classes):
            self.refuse("joining arrays whose class has a priority")
        if converts and args[0] is self:
            self._check_fit(args[1] if len(args) > 1 else kwargs.get("dtype"))
        elif function is operator.setitem and args[-1] is self:
            self._check_fit(getattr(args[0], "dtype", None))
        rank, order = len(_shape_of(self._item)), "K" if function in _JOINS else "C"
        stacks = function is np.stack or (function is np.vstack and rank == 1)
        is_stacked = stacks and len(args) == 1 and args[0] is self and not kwargs
        if is_stacked:
            require_elements(self.shape[0], "need at least one array to stack")

        def call_in(dtype: np.dtype | None) -> Any:
            array = [] if dtype is None else self._as_array(dtype, order)
            given, named = substituted((args, kwargs), self, array)
            return array if is_stacked else dispatch(function, *given, **named)

        dtypes = self._dtypes()
        needs_items = is_stacked or function in (operator.getitem, operator.setitem)
        is_as_if_empty = not rank and set(dtypes) == {FLOAT}
        if not (needs_items or is_as_if_empty or is_at_most(1, self.shape[0])):
            is_empty = term_of(self.shape[0]) == 0
            dtypes = {None: is_empty, **{d: holds & ~is_empty for d, holds in dtypes.items()}}
        return switch(dtypes, call_in)

    def _check_fit(self, dtype: Any) -> None:
        """Check that each Python int fits the dtype, as NumPy does for a list."""
        if dtype is None or np.dtype(dtype).kind not in "iu" or not self.has_python_items:
            return
        if self._item.dtype == INT64 and np.dtype(dtype) != INT64:
            rows, limits = self.rows, np.iinfo(dtype)
            is_bad = (rows < limits.min) | (rows > limits.max)

            def fail() -> None:
                check_ints_fit(self[np.argmax(is_bad)], dtype)

            current().flow.when(np.any(is_bad), fail, lambda: None)

    def _dtypes(self) -> dict[np.dtype | None, Term]:
        """The dtypes that an array of its items may have, with conditions; the widest last."""
        if not self.has_tags:
            return {self._item.dtype.newbyteorder("="): constant(True, BOOL)}
        assert isinstance(self._item, Number)
        types, codes = tags.in_order(self._item.types), self.parts[1]
        are_there = [np.any(codes == tags.TYPES.index(kind)) for kind in types]
        terms = [scalar_term(is_there, BOOL).scalar() for is_there in are_there]
        dtypes = tags.promotions(dict(zip(types, terms, strict=True)))
        return dict(sorted(dtypes.items(), key=lambda entry: entry[0] == self._item.dtype))

    def _as_array(self, dtype: np.dtype, order: str) -> Any:
        payload, *tag = self.parts
        is_whole = len(tag) == 2 and dtype.kind in "iu"
        array = tag[1] if is_whole else payload if dtype.kind == "c" else payload.real
        return array.astype(dtype, order)

    def as_result(self) -> tuple[str, list[TracedArray]]:
        """A format that rebuilds the list, without its tags, and the arrays that it takes."""
        if self.has_lists or self._shares_memory:
            self.refuse("returning lists, or views of an argument,")
        self._require_views(False)
        items = "{}.tolist()" if self.has_python_items else "list({})"
        has_no_axes = isinstance(self._item, Array) and not _shape_of(self._item)
        return "[v[...] for v in {}]" if has_no_axes else items, [self.rows.copy("K")]

    def __contains__(self, value: Any) -> bool:
        self.refuse("`in`")

    def __iter__(self) -> Iterator[Any]:
        self.refuse("stepping through it in Python")

    def __len__(self) -> int:
        self.refuse("asking for its length in Python")

    def __iadd__(self, values: Any) -> Any:
        if isinstance(values, np.ndarray | np.generic):  # Python asks its `__radd__` first
            return dispatch(operator.add, self, values)
        self.extend(values)
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        self.refuse("replacing an item")

    def __delitem__(self, key: Any) -> None:
        self.refuse("`del`")
