"""A list that a compiled loop appends to. Its items are rows of a buffer, which doubles as needed.

Large views of one array are not copied: the rows then hold only their offsets.
Whatever else is asked of it is refused, and the next pass then makes it a Python list again.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator
from functools import reduce
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Size, is_static
from tenfold.dialect.structure import INT64
from tenfold.frontend.bounds import assume, size_of
from tenfold.frontend.flow import forms
from tenfold.frontend.flow.choices import OneOf
from tenfold.frontend.flow.copies import Copy
from tenfold.frontend.flow.forms import Array, Choice, Fixed, Form, Number
from tenfold.frontend.leaves import map_leaves
from tenfold.frontend.scalars.aggregates import extreme, total
from tenfold.frontend.scalars.conversions import is_scalar
from tenfold.frontend.scalars.kinds import python_number, scalar_term
from tenfold.frontend.shapes import MAX_ELEMENTS, require_elements
from tenfold.frontend.storage import InputStorage
from tenfold.frontend.traced import Traced, TracedArray, as_number, dispatch

if TYPE_CHECKING:
    from tenfold.frontend.flow.runtime import Flow

Item = Number | Array

_FIRST_CAPACITY = 16
# A smaller view is copied, so that a list which becomes an array needs no further pass.
_MIN_ELEMENTS_OF_VIEW = 1024
# These mean something else for a list than for an array.
_OWN_OPERATORS = ("operator", "_operator", "builtins")


def item_form(values: Iterable[Any], earlier: Item | None = None) -> Item | None:
    """None unless they are all numbers, or all arrays of one dtype and one static shape."""
    listed: list[Form] = [*([earlier] if earlier else []), *map(Fixed, values)]
    form = forms.opened(reduce(forms.joined, listed)) if listed else None
    if isinstance(form, Choice):
        form = forms.one_number(form.options)
    if not isinstance(form, Array):
        return form if isinstance(form, Number) else None
    shape = form.numbers[: len(form.numbers) // 2]
    if None in shape or not is_static(shape):
        return None
    return Array(form.dtype, (*shape, *[None] * (len(shape) + 1)), False)


def _shape_of(item: Item) -> tuple[int, ...]:
    return item.numbers[: len(item.numbers) // 2] if isinstance(item, Array) else ()


def _head_of(values: list[Any], item: Item) -> list[int | float]:
    head = list(itertools.takewhile(lambda value: type(value) in (int, float), values))
    return head if any(item_form([value]) != item for value in head) else []


class GrowingList(Traced):
    __slots__ = (
        *("_flow", "_head", "_holds_views", "_item", "_key", "_scope", "_shares_memory", "_view"),
        *("has_lists", "rows", "start", "stop"),
    )
    PLACES = ("rows", "start", "stop")

    def __init__(self, flow: Flow, key: Hashable, item: Item, values: list[Any]) -> None:
        super().__init__()
        self._flow, self._key, self._item = flow, key, item
        is_large = isinstance(item, Array) and math.prod(_shape_of(item)) >= _MIN_ELEMENTS_OF_VIEW
        self._holds_views = is_large and key not in flow.plan.cautious
        self._scope = flow.trace.scope
        self._view: Any = None
        """One of the views that it holds. The others differ only in their offsets."""
        self.rows: Any = self._new_rows(max(len(values), _FIRST_CAPACITY))
        self._shares_memory = self.has_lists = False
        """Whether the rows stand for lists, which only NumPy may then see."""
        self.start: Any = 0
        self.stop: Any = 0
        self._head = [] if (key, "head") in flow.plan.cautious else _head_of(values, item)
        """The constants that it starts with, which keep their own types while they stay first."""
        self.extend(values)

    def reserve(self, length: Any) -> None:
        """Give an empty list that many items, each of which is yet to be `put`."""
        self.rows, self.stop = self._new_rows(length), as_number(length)

    def _new_rows(self, capacity: Any) -> Any:
        if self._holds_views:
            return dispatch(np.empty, (capacity,), np.int64)
        return dispatch(np.empty, (capacity, *_shape_of(self._item)), self._item.dtype)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    @property
    def description(self) -> str:
        return "list"

    @property
    def shape(self) -> tuple[Any]:
        return (self._filled.shape[0],)

    @property
    def _filled(self) -> Any:
        return self.rows[self.start : self.stop]

    @property
    def has_python_items(self) -> bool:
        return isinstance(self._item, Number) and not self._item.is_numpy

    def refuse(self, what: str = "this") -> NoReturn:
        self._flow.plan.keep_in_python([self._key])
        self._flow.trace.refuse(
            f"{what} is not supported on a list that a compiled loop has filled",
            "Make it an array first, with np.array.",
        )

    def append(self, value: Any) -> None:
        if self.has_lists:
            self.refuse("adding to a list of lists")
        self._flow.when(self.stop == as_number(self.rows.shape[0]), self._grow, lambda: None, self)
        self.put(self.stop, value, [value])
        self.stop = self.stop + 1

    def put(self, number: Any, value: Any, sources: list[Any]) -> None:
        """`sources` are what a Python list would hold on to."""
        if type(value) is OneOf:
            return value.each(lambda option: self.put(number, option, [option]), self)
        plan = self._flow.plan
        if (item := item_form([value], self._item)) is None:
            self.refuse("an item of another type or shape")
        if item != self._item:
            plan.lists[self._key], plan.has_widened = item, True
            self._flow.trace.refuse("the items need a wider type", "The next pass has that.")
        if self._holds_views:
            self._require_views(not self.has_lists and self._is_like_the_views(value))
            self._view = value if self._view is None else self._view
            self.rows[number] = as_number(value.layout.offset)
            return
        self.rows[number] = value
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
        count = self.stop - self.start
        rows = self._new_rows(2 * count + _FIRST_CAPACITY)
        rows[:count] = self._filled
        self.rows, self.start, self.stop = rows, 0, count

    def extend(self, values: Iterable[Any]) -> None:
        for value in values:
            self.append(value)

    def pop(self, index: Any = -1) -> Any:
        if type(index) is not int or index not in (0, -1):
            self.refuse("`pop` from the middle")
        self._let_head_go()
        require_elements(self.shape[0], "pop from empty list", IndexError)
        value = self[index]
        self.start, self.stop = self.start + (index == 0), self.stop - (index == -1)
        return value

    def _let_head_go(self) -> None:
        if self._head:
            self._flow.retrace_with_care((self._key, "head"))

    def reverse(self) -> None:
        self._let_head_go()
        self._filled[...] = self._filled[::-1].copy()

    def _note_copy(self, value: Any) -> None:
        if isinstance(value, TracedArray) and not value.is_scalar:
            self._flow.copies.append(Copy.of(value, self._key))
            self._shares_memory |= isinstance(value.storage.memory, InputStorage)

    def __getitem__(self, key: Any) -> Any:
        if self.has_lists:
            self.refuse("taking an item that is a list")
        if type(key) is slice:
            part = GrowingList(self._flow, self._key, self._item, [])
            part._view = self._view
            part.rows = self._filled[key].copy()
            part.stop = as_number(part.rows.shape[0])
            return part
        if not is_scalar(key, "iu"):
            self.refuse("this index")
        if type(key) is int and 0 <= key < len(self._head):
            return self._head[key]
        value = self._filled[key]
        if isinstance(self._item, Number):
            return self._as_given(value)
        if self._holds_views:
            self._require_views(self._view is not None)
            if isinstance(offset := size_of(term := scalar_term(value, INT64).scalar()), Size):
                assume(term, 0, MAX_ELEMENTS)
            layout = self._view.layout
            return self._view.with_layout(Layout(layout.shape, layout.strides, offset))
        self._note_copy(value := value.copy())
        return value

    def as_array(self) -> Any:
        self._require_views(False)
        dtype = np.result_type(self._item.dtype, *map(type, self._head))
        array = self._filled.astype(dtype.newbyteorder("="), "C")
        if array.dtype != self._item.dtype.newbyteorder("="):
            array[: len(self._head)] = self._head
        return array

    def combined(self, function: Any, **options: Any) -> Any:
        """By Python's `sum`, `min` or `max`."""
        if options or not isinstance(self._item, Number) or self._item.dtype == bool:
            self.refuse(f"this form of `{function.__name__}`")
        result = total(self._filled) if function is sum else extreme(function, self._filled)
        if result is NotImplemented:
            result = function(self._filled)
        return self._as_given(result)

    def _as_given(self, number: Any) -> Any:
        if not self.has_python_items:
            return number
        return python_number(number.term) if isinstance(number, Traced) else number.item()

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """NumPy takes a list as the array that it would make of it."""
        is_with_array = any(isinstance(arg, TracedArray) for arg in args)
        is_numpy = getattr(function, "__module__", "numpy") not in _OWN_OPERATORS
        if not (hasattr(function, "__name__") and (is_numpy or is_with_array)):
            self.refuse()
        self._require_views(False)
        stacks = function is np.stack or (function is np.vstack and self.rows.ndim == 2)
        if stacks and len(args) == 1 and args[0] is self and not kwargs:
            require_elements(self.shape[0], "need at least one array to stack")
            return self.as_array()
        args, kwargs = map_leaves(lambda v: v.as_array() if v is self else v, (args, kwargs))
        return dispatch(function, *args, **kwargs)

    def as_result(self) -> tuple[str, list[TracedArray]]:
        if self.has_lists or self._shares_memory:
            self.refuse("returning lists, or views of an argument,")
        self._require_views(False)
        items = "{}.tolist()" if self.has_python_items else "list({})"
        if self._head:
            head = ", ".join(f"{type(value).__name__}('{value}')" for value in self._head)
            items = f"([{head}] + {items}[{len(self._head)}:])"
        return items, [self._filled.copy()]

    def __contains__(self, value: Any) -> bool:
        self.refuse("`in`")

    def __iter__(self) -> Iterator[Any]:
        self.refuse("stepping through it in Python")

    def __len__(self) -> int:
        self.refuse("asking for its length in Python")

    def __iadd__(self, values: Iterable[Any]) -> GrowingList:
        self.extend(values)
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        self.refuse("replacing an item")

    def __delitem__(self, key: Any) -> None:
        self.refuse("`del`")
