"""Python's `min` and `max` give one of their arguments, with its own type."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

from tenfold.frontend.flow import forms
from tenfold.frontend.flow.choices import OneOf
from tenfold.frontend.scalars.conversions import is_scalar
from tenfold.frontend.traced import Traced

if TYPE_CHECKING:
    from tenfold.frontend.flow.runtime import Flow


def keep_their_types(values: Sequence[Any]) -> bool:
    """Whether no one type would compute as each of them does."""
    if any(type(value) is OneOf for value in values):
        return True
    is_unknown = any(isinstance(value, Traced) and not value.has_value for value in values)
    if not is_unknown or not all(map(is_scalar, values)):
        return False
    listed: list[forms.Form] = list(map(forms.Fixed, values))
    return isinstance(reduce(forms.joined, listed), forms.Choice)


def extreme_by_branches(flow: Flow, function: Any, values: Sequence[Any]) -> Any:
    beats = operator.gt if function is max else operator.lt

    def better(best: Any, value: Any) -> Any:
        return flow.when(beats(value, best), lambda: value, lambda: best)

    return reduce(better, values)
