"""A list that a compiled loop appends to. Its items are rows of a buffer, which doubles as needed.

Whatever else is asked of it is refused, and the next pass then makes it a Python list again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import reduce
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tenfold.dialect.sizes import is_static
from tenfold.frontend.flow import forms
from tenfold.frontend.flow.choices import OneOf
from tenfold.frontend.flow.copies import Copy
from tenfold.frontend.flow.forms import Array, Choice, Fixed, Form, Number
from tenfold.frontend.leaves import map_leaves
from tenfold.frontend.scalars.aggregates import extreme, total
from tenfold.frontend.scalars.conversions import is_scalar
from tenfold.frontend.scalars.kinds import python_number
from tenfold.frontend.shapes import require_elements
from tenfold.frontend.storage import InputStorage
from tenfold.frontend.traced import Traced, TracedArray, as_number, dispatch

if TYPE_CHECKING:
    from tenfold.frontend.flow.runtime import Flow

Item = Number | Array

_FIRST_CAPACITY = 16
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


class GrowingList(Traced):
    __slots__ = ("_flow", "_item", "_key", "_shares_memory", "has_lists", "rows", "start", "stop")
    PLACES = ("rows", "start", "stop")

    def __init__(self, flow: Flow, key: Hashable, item: Item, values: list[Any]) -> None:
        super().__init__()
        self._flow, self._key, self._item = flow, key, item
        self.rows: Any = self._new_rows(max(len(values), _FIRST_CAPACITY))
        self._shares_memory = self.has_lists = False
        """Whether the rows stand for lists, which only NumPy may then see."""
        self.start: Any = 0
        self.stop: Any = 0
        self.extend(values)

    def reserve(self, length: Any) -> None:
        """Give an empty list that many items, each of which is yet to be `put`."""
        self.rows, self.stop = self._new_rows(length), as_number(length)

    def _new_rows(self, capacity: Any) -> Any:
        item = self._item
        shape = item.numbers[: len(item.numbers) // 2] if isinstance(item, Array) else ()
        return dispatch(np.empty, (capacity, *shape), item.dtype)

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
        self.rows[number] = value
        for source in sources:
            self._note_copy(source)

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
        require_elements(self.shape[0], "pop from empty list", IndexError)
        value = self[index]
        self.start, self.stop = self.start + (index == 0), self.stop - (index == -1)
        return value

    def reverse(self) -> None:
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
            part.rows = self._filled[key].copy()
            part.stop = as_number(part.rows.shape[0])
            return part
        if not is_scalar(key, "iu"):
            self.refuse("this index")
        value = self._filled[key]
        if isinstance(self._item, Number):
            return self._as_given(value)
        self._note_copy(value := value.copy())
        return value

    def items(self) -> tuple[Any, Callable[[Any], Any]]:
        """How many there are, and how to get one, while it stays as it is."""
        before = self.start, self.stop

        def item(number: Any) -> Any:
            if self.start is not before[0] or self.stop is not before[1]:
                self.refuse("changing it in a loop over it")
            return self[as_number(number)]

        return self.shape[0], item

    def as_array(self) -> Any:
        return self._filled.astype(self._filled.dtype.newbyteorder("="), "C")

    def combined(self, function: Any, **options: Any) -> Any:
        """By Python's `sum`, `min` or `max`."""
        if options or not isinstance(self._item, Number) or self._item.dtype == bool:
            self.refuse(f"this form of `{function.__name__}`")
        result = total(self._filled) if function is sum else extreme(function, self._filled)
        if result is NotImplemented:
            result = function(self._filled)
        return self._as_given(result)

    def _as_given(self, number: Any) -> Any:
        if isinstance(self._item, Array) or self._item.is_numpy:
            return number
        return python_number(number.term) if isinstance(number, Traced) else number.item()

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """NumPy takes a list as the array that it would make of it."""
        is_with_array = any(isinstance(arg, TracedArray) for arg in args)
        is_numpy = getattr(function, "__module__", "numpy") not in _OWN_OPERATORS
        if not (hasattr(function, "__name__") and (is_numpy or is_with_array)):
            self.refuse()
        stacks = function is np.stack or (function is np.vstack and self.rows.ndim == 2)
        if stacks and len(args) == 1 and args[0] is self and not kwargs:
            require_elements(self.shape[0], "need at least one array to stack")
            return self.as_array()
        args, kwargs = map_leaves(lambda v: v.as_array() if v is self else v, (args, kwargs))
        return dispatch(function, *args, **kwargs)

    def as_result(self) -> tuple[str, list[TracedArray]]:
        if self.has_lists or self._shares_memory:
            self.refuse("returning lists, or views of an argument,")
        is_python = isinstance(self._item, Number) and not self._item.is_numpy
        return "{}.tolist()" if is_python else "list({})", [self.as_array()]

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
