"""`Flow`, the object on which rewritten code calls. `syntax/rewriting.py` lists those calls.

It inherits the branches and the loops. This file adds the lists that loops fill: displays such as
`[]`, comprehensions, and Python's `sum`, `min` and `max` over them.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from tenfold.frontend.capture.control_flow.abstract_values import AbstractValue, Choice, Fixed, join
from tenfold.frontend.capture.control_flow.analysis import needs_no_data
from tenfold.frontend.capture.control_flow.iterables import as_indexed
from tenfold.frontend.capture.control_flow.lists import StagedList, abstract_item
from tenfold.frontend.capture.control_flow.loops import Loops
from tenfold.frontend.capture.control_flow.regions import LARGE_BUDGET, Body
from tenfold.frontend.capture.syntax.sites import Site
from tenfold.frontend.numpy.scalars.conversions import is_scalar
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.shapes import larger, require_elements
from tenfold.frontend.tracer.plan import Decision
from tenfold.frontend.tracer.unions import TracedUnion, narrowed
from tenfold.frontend.tracer.values import Traced, dispatch
from tenfold.pytree import leaves_of

# Up to here, a comprehension's compile time matters less than the copies that a loop would make.
MAX_UNROLLED_ITEMS = 32

_SITE = Site(line=0)


class Flow(Loops):
    """The control flow of one attempt. It runs as Python would, until it meets a run-time value."""

    @cached_property
    def lists(self) -> dict[int, tuple[Hashable, list[Any], list[Any]]]:
        """By its id, each short list that the function has made, with its key and first items."""
        return {}

    def new_list(self, items: list[Any]) -> Any:
        """A list display. It stays a Python list until a compiled loop is seen to resize it."""
        if (item := self.plan[Decision.STAGE_LIST].get(key := self.key_for(list))) is not None:
            return StagedList(key, item, items)
        self.lists[id(items)] = key, items, list(items)
        return items

    # A comprehension with one `for` knows its length first, so an array of it has that extent.

    def is_short(self, iterable: Any) -> bool:
        """Whether a list comprehension over it had better be unrolled."""
        indexed = as_indexed(narrowed(iterable))
        length = 0 if indexed is None else indexed.length
        return type(length) is int and length <= MAX_UNROLLED_ITEMS

    def list_for(self, iterable: Any) -> Any:
        """The list for a comprehension over it, with room for an item from each trip."""
        indexed = as_indexed(narrowed(iterable))
        assert indexed is not None
        if type(items := self.new_list([])) is StagedList:
            items.reserve(larger(indexed.length, 0))
        return items

    def put(self, items: Any, number: Any, value: Any, is_new_list: bool) -> None:
        """Store one trip's item. A list or a tuple that nobody else holds can be kept as a row."""
        if type(items) is StagedList:
            items.has_lists = is_new_list
            items.put(number, _as_row(value) if is_new_list else value, leaves_of(value))
            return
        key = self.lists[id(items)][0]
        if isinstance(number, Traced) and key not in self.plan[Decision.STAGE_LIST]:
            self._plan_comprehension(key, _as_row(value) if is_new_list else value)
            self.trace.retry()
        items.append(value)

    def _plan_comprehension(self, key: Hashable, value: Any) -> None:
        plan, site = self.plan, self._loops[-1]
        is_view = isinstance(value, TracedArray) and value.ndim and not value.is_constant
        is_untried = site not in plan[Decision.TRY_UNROLLING]
        if is_untried and not is_view and needs_no_data(self.trace.builder.block, []):
            self.try_unrolling(site, LARGE_BUDGET)  # so that a table of constants stays one
        else:
            values = value.options if type(value) is TracedUnion else [value]
            plan.set(Decision.STAGE_LIST, key, abstract_item(values))

    # Python's own reductions, as loops and branches, so that each number keeps its type

    def aggregate(self, function: Any, call: Body, args: tuple[Any, ...], kwargs: Any) -> Any:
        """`sum`, `min` or `max`; NotImplemented if it needs no control flow. `call` traces it."""
        if len(args) == 1 and type(args[0]) is StagedList:
            return self._reduce_list(function, call, args[0], kwargs)
        if function is sum or len(args) < 2 or kwargs or not _keep_their_types(args):
            return NotImplemented
        beats = operator.gt if function is max else operator.lt
        return reduce(lambda a, b: self.when(beats(b, a), lambda: b, lambda: a), args)

    def _reduce_list(self, function: Any, call: Body, items: StagedList, options: Any) -> Any:
        if not options.keys() <= {"start" if function is sum else "default"}:
            items.refuse(f"this form of `{function.__name__}`")
        if function is not sum and options:
            whole = partial(self._reduce_list, function, call, items, {})
            return self.when(items, whole, lambda: options["default"])
        if function is not sum:
            require_elements(items.shape[0], f"{function.__name__}() iterable argument is empty")
        if items.is_like_a_vector and items.rows.dtype != bool:
            return call(items.rows, **options)
        state = [options.get("start", 0) if function is sum else items[0]]

        def step(item: Any) -> None:
            state[0] = state[0] + item if function is sum else call(state[0], item)

        self.loop_over(_SITE, items, step)
        return state[0]


def _as_row(value: Any) -> Any:
    """A table of numbers as an array. Anything else stays as it is, and fits no staged list."""
    leaves = leaves_of(value)
    if all(is_scalar(v) or isinstance(v, TracedArray | StagedList) for v in leaves):
        try:
            return dispatch(np.array, value)
        except ValueError:  # ragged
            pass
    return value


def _keep_their_types(values: Sequence[Any]) -> bool:
    """Whether no one type would compute as each of them does."""
    if any(type(value) is TracedUnion for value in values):
        return True
    is_unknown = any(isinstance(value, Traced) and not value.has_value for value in values)
    if not is_unknown or not all(map(is_scalar, values)):
        return False
    listed: list[AbstractValue] = list(map(Fixed, values))
    return isinstance(reduce(join, listed), Choice)
