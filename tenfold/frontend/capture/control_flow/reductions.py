"""Python's `sum`, `min` and `max` as loops and branches, so that each number keeps its type."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

from tenfold.frontend.capture.control_flow import abstract_values
from tenfold.frontend.capture.control_flow.choices import TracedUnion
from tenfold.frontend.capture.control_flow.lists import StagedList
from tenfold.frontend.capture.syntax.sites import Site
from tenfold.frontend.numpy.scalars.conversions import is_scalar
from tenfold.frontend.tracer.shapes import require_elements
from tenfold.frontend.tracer.values import Traced

if TYPE_CHECKING:
    from tenfold.frontend.capture.control_flow.staging import Flow

_SITE = Site(line=0)


def keep_their_types(values: Sequence[Any]) -> bool:
    """Whether no one type would compute as each of them does."""
    if any(type(value) is TracedUnion for value in values):
        return True
    is_unknown = any(isinstance(value, Traced) and not value.has_value for value in values)
    if not is_unknown or not all(map(is_scalar, values)):
        return False
    listed: list[abstract_values.AbstractValue] = list(map(abstract_values.Fixed, values))
    return isinstance(reduce(abstract_values.join, listed), abstract_values.Choice)


def extreme_by_branches(flow: Flow, function: Any, values: Sequence[Any]) -> Any:
    beats = operator.gt if function is max else operator.lt

    def better(best: Any, value: Any) -> Any:
        return flow.when(beats(value, best), lambda: value, lambda: best)

    return reduce(better, values)


def reduce_list(
    flow: Flow, function: Any, call: Callable[..., Any], items: StagedList, **options: Any
) -> Any:
    """`sum`, `min` or `max` of a list that the program fills. `call` is that function, traced."""
    if not options.keys() <= {"start" if function is sum else "default"}:
        items.refuse(f"this form of `{function.__name__}`")
    if function is not sum and options:
        whole = partial(reduce_list, flow, function, call, items)
        return flow.when(items, whole, lambda: options["default"])
    if function is not sum:
        require_elements(items.shape[0], f"{function.__name__}() iterable argument is empty")
    if items.is_like_a_vector and items.rows.dtype != bool:
        return call(items.rows, **options)
    state = [options.get("start", 0) if function is sum else items[0]]

    def step(item: Any) -> None:
        state[0] = state[0] + item if function is sum else call(state[0], item)

    flow.loop_over(_SITE, items, step)
    return state[0]
