"""The list of a comprehension that has one item for each trip of a compiled loop.

Its length is known before the loop, so it never grows, and an array made of it has that extent.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from tenfold.frontend.capture.control_flow.choices import TracedUnion
from tenfold.frontend.capture.control_flow.inspection import needs_no_data
from tenfold.frontend.capture.control_flow.lists import StagedList, abstract_item
from tenfold.frontend.capture.control_flow.loops import LARGE_BUDGET
from tenfold.frontend.numpy.scalars.conversions import is_scalar
from tenfold.frontend.tracer.bounds import larger
from tenfold.frontend.tracer.values import Traced, TracedArray, dispatch
from tenfold.pytree import leaves_of

if TYPE_CHECKING:
    from tenfold.frontend.capture.control_flow.staging import Flow

# Up to here, a comprehension's compile time matters less than the copies that a loop would make.
MAX_UNROLLED_ITEMS = 32


def new_list(flow: Flow, length: Any) -> Any:
    if type(items := flow.new_list([])) is StagedList:
        items.reserve(larger(length, 0))
    return items


def put(flow: Flow, items: Any, number: Any, value: Any, is_new_list: bool) -> None:
    """A list or a tuple that nobody else holds can be kept as a row."""
    if type(items) is StagedList:
        items.has_lists = is_new_list
        items.put(number, _as_row(value) if is_new_list else value, leaves_of(value))
    elif isinstance(number, Traced) and (key := flow.lists[id(items)][0]) not in flow.plan.lists:
        _plan(flow, key, _as_row(value) if is_new_list else value)
        flow.trace.refuse("this comprehension needs another pass", "It gets one.")
    else:
        items.append(value)


def _plan(flow: Flow, key: Hashable, value: Any) -> None:
    plan, site = flow.plan, flow.innermost_loop
    is_view = isinstance(value, TracedArray) and value.ndim and not value.is_constant
    if site not in plan.budgets and not is_view and needs_no_data(flow.trace.cursor.block, []):
        plan.try_unrolling(site, LARGE_BUDGET)  # so that a table of constants stays one
    else:
        plan.grow_in_program(
            key, abstract_item(value.options if type(value) is TracedUnion else [value])
        )


def _as_row(value: Any) -> Any:
    """Anything that is no table of numbers stays as it is, and has no item's form."""
    leaves = leaves_of(value)
    if all(is_scalar(v) or isinstance(v, TracedArray | StagedList) for v in leaves):
        try:
            return dispatch(np.array, value)
        except ValueError:  # ragged
            pass
    return value
