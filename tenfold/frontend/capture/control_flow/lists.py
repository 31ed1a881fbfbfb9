"""A list that a compiled loop appends to. Its items are rows of a buffer, which doubles as needed.

Numbers of several types are tagged, and each part of a tag has a buffer of its own. Large views of
one array are not copied: the rows then hold only their offsets.
Whatever else is asked of it is refused, and the next pass then makes it a Python list again.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Size, is_static
from tenfold.dialect.types import BOOL, INT64
from tenfold.frontend.capture.control_flow import abstract_values
from tenfold.frontend.capture.control_flow.abstract_values import (
    AbstractValue,
    Array,
    Choice,
    Fixed,
)
from tenfold.frontend.capture.control_flow.choices import TracedUnion
from tenfold.frontend.capture.control_flow.copies import Copy
from tenfold.frontend.capture.control_flow.numbers import Number
from tenfold.frontend.capture.control_flow.variants import switch
from tenfold.frontend.numpy.operands import check_ints_fit
from tenfold.frontend.numpy.scalars.conversions import is_scalar, size_from
from tenfold.frontend.tracer import tags
from tenfold.frontend.tracer.bounds import assume, is_at_most, larger, size_of, smaller, term_of
from tenfold.frontend.tracer.scalar_kinds import FLOAT, scalar_of, scalar_term
from tenfold.frontend.tracer.shapes import MAX_ELEMENTS, require_elements
from tenfold.frontend.tracer.storage import InputStorage
from tenfold.frontend.tracer.terms import Term, constant
from tenfold.frontend.tracer.values import PLAIN, Traced, TracedArray, as_number, dispatch
from tenfold.pytree import map_leaves

if TYPE_CHECKING:
    from tenfold.frontend.capture.control_flow.staging import Flow

Item = Number | Array

_FIRST_CAPACITY = 16
# A smaller view is copied, so that a list which becomes an array needs no further pass.
_MIN_ELEMENTS_OF_VIEW = 1024
# These mean something else for a list than for an array.
_OWN_OPERATORS = ("operator", "_operator", "builtins")
_TELL_LISTS = (np.block, np.bmat, np.histogramdd, np.piecewise)
# Their results keep the memory order of the items, where `np.array` makes C order.
_JOINS = (np.stack, np.concatenate, np.vstack, np.hstack, np.dstack, np.column_stack)


def abstract_item(values: Iterable[Any], earlier: Item | None = None) -> Item | None:
    """None unless they are all numbers, or all arrays of one dtype and one static shape."""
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


def _shape_of(item: Item) -> tuple[int, ...]:
    return item.numbers[: len(item.numbers) // 2] if isinstance(item, Array) else ()


def _moved(position: Any, distance: int) -> Any:
    """With no check for an overflow."""
    return as_number(size_from(position) + distance)


class StagedList(Traced):
    __slots__ = (
        *("_flow", "_holds_views", "_item", "_key", "_scope", "_shares_memory", "_view"),
        *("buffers", "has_lists", "start", "stop"),
    )
    MUTABLE = ("buffers", "start", "stop")

    def __init__(self, flow: Flow, key: Hashable, item: Item, values: list[Any]) -> None:
        super().__init__()
        self._flow, self._key, self._item, self.classes = flow, key, item, item.classes
        is_large = isinstance(item, Array) and math.prod(_shape_of(item)) >= _MIN_ELEMENTS_OF_VIEW
        self._holds_views = is_large and key not in flow.plan.cautious
        self._scope = flow.trace.scope
        self._view: Any = None
        """One of the views that it holds. The others differ only in their offsets."""
        self.buffers = self._new_buffers(max(len(values), _FIRST_CAPACITY))
        """The rows, and then the parts of their tags."""
        self._shares_memory = self.has_lists = False
        """Whether the rows stand for lists, which only NumPy may then see."""
        self.start: Any = 0
        self.stop: Any = 0
        self.extend(values)

    def reserve(self, length: Any) -> None:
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
    def shape(self) -> tuple[Any]:
        count = size_from(self.stop) - size_from(self.start)
        return (smaller(larger(count, 0), MAX_ELEMENTS),)

    @property
    def rows(self) -> Any:
        return self._filled(self.buffers[0])

    @property
    def parts(self) -> list[Any]:
        return list(map(self._filled, self.buffers))

    def _filled(self, buffer: Any) -> Any:
        """Not a slice, whose bounds would be checked."""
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
        self._flow.plan.keep_in_python([self._key])
        self._flow.trace.refuse(
            f"{what} is not supported on a list that a compiled loop has filled",
            "Make it an array first, with np.array.",
        )

    def append(self, value: Any) -> None:
        if self.has_lists:
            self.refuse("adding to a list of lists")
        is_full = self.stop == as_number(self.buffers[0].shape[0])
        self._flow.when(is_full, self._grow, lambda: None, self)
        self.put(self.stop, value, [value])
        self.stop = _moved(self.stop, 1)

    def put(self, number: Any, value: Any, sources: list[Any]) -> None:
        """`sources` are what a Python list would hold on to."""
        if type(value) is TracedUnion:
            return value.each(lambda option: self.put(number, option, [option]), self)
        plan = self._flow.plan
        if (item := abstract_item([value], self._item)) is None:
            self.refuse("an item of another type or shape")
        if item != self._item:
            plan.lists[self._key], plan.has_widened = item, True
            self._flow.trace.refuse("the items need a wider type", "The next pass has that.")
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
            self._flow.retrace_with_care(self._key)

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
            self._flow.copies.append(Copy.of(value, self._key))
            self._shares_memory |= isinstance(value.storage.memory, InputStorage)

    def __getitem__(self, key: Any) -> Any:
        if self.has_lists:
            self.refuse("taking an item that is a list")
        if type(key) is slice:
            part = StagedList(self._flow, self._key, self._item, [])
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
            number = scalar_of(scalar_term(value, item.dtype), item.kind)
            number.may_be_alias = True
            if tag:
                code, *whole = (scalar_term(part, part.dtype) for part in tag)
                number.tag = tags.Tag(item.types, code, item.reach, *whole)
            return number
        if self._holds_views:
            self._require_views(self._view is not None)
            if isinstance(offset := size_of(term := scalar_term(value, INT64).scalar()), Size):
                assume(term, 0, MAX_ELEMENTS)
            layout = self._view.layout
            return self._view.with_layout(Layout(layout.shape, layout.strides, offset))
        self._note_copy(value := value[...].copy("K"))
        return value

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """NumPy takes a list as the array that it would make of it, whose dtype may vary."""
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
            given, named = map_leaves(lambda v: array if v is self else v, (args, kwargs))
            return array if is_stacked else dispatch(function, *given, **named)

        dtypes = self._dtypes()
        needs_items = is_stacked or function in (operator.getitem, operator.setitem)
        is_as_if_empty = not rank and set(dtypes) == {FLOAT}
        if not (needs_items or is_as_if_empty or is_at_most(1, self.shape[0])):
            is_empty = term_of(self.shape[0]) == 0
            dtypes = {None: is_empty, **{d: holds & ~is_empty for d, holds in dtypes.items()}}
        return switch({d: (holds, partial(call_in, d)) for d, holds in dtypes.items()})

    def _check_fit(self, dtype: Any) -> None:
        """NumPy casts an array to integers, but each Python int must fit."""
        if dtype is None or np.dtype(dtype).kind not in "iu" or not self.has_python_items:
            return
        if self._item.dtype == INT64 and np.dtype(dtype) != INT64:
            rows, limits = self.rows, np.iinfo(dtype)
            is_bad = (rows < limits.min) | (rows > limits.max)

            def fail() -> None:
                check_ints_fit(self[np.argmax(is_bad)], dtype)

            self._flow.when(np.any(is_bad), fail, lambda: None)

    def _dtypes(self) -> dict[np.dtype | None, Term]:
        """Those that an array of its items may have, each with its condition; the widest last."""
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
        """Without its tags."""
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
