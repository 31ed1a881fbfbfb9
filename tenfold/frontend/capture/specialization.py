"""Which numbers from outside a trace is specialized on, and which it takes at run time.

A number starts as a constant, and becomes a run-time value once it is seen to change: Dynamo's
"automatic dynamic". Floats among the arguments are run-time values from the start.
"""

from __future__ import annotations

import copy
from typing import Any

from tenfold.runtime.guards import same

# An int becomes a run-time value with the last of this many different values.
VALUES_BEFORE_RUN_TIME = 3


class SpecializationPolicy:
    """The values that one function has seen, from trace to trace, by the label of their source."""

    def __init__(self) -> None:
        self._floats: dict[str, Any] = {}
        self._ints: dict[str, frozenset[int]] = {}
        self._static: frozenset[str] = frozenset()
        self._has_traced_scalar_call = self._guards_scalar_calls = False
        self.in_python: frozenset[str] = frozenset()
        """The containers that the function resizes, and so uses only through host calls."""

    def copy(self) -> SpecializationPolicy:
        other = copy.copy(self)
        other._floats, other._ints = dict(self._floats), dict(self._ints)
        return other

    def float_changes(self, label: str, value: Any) -> bool:
        if not same(self._floats.setdefault(label, value), value):
            self._floats[label] = None
        return self._floats[label] is None

    def int_changes(self, label: str, value: int) -> bool:
        if len(seen := self._ints.get(label, frozenset())) < VALUES_BEFORE_RUN_TIME:
            self._ints[label] = seen = seen | {value}
        return len(seen) == VALUES_BEFORE_RUN_TIME and label not in self._static

    def note_stored(self, label: str, old: Any) -> bool:
        """Expect a number to change, since the function replaces it. False if that is not news."""
        if type(old) is int and len(self._ints.get(label, ())) in range(1, VALUES_BEFORE_RUN_TIME):
            self._ints[label] = frozenset(range(VALUES_BEFORE_RUN_TIME))
            return True
        is_news = self._floats.get(label) is not None
        if is_news:
            self._floats[label] = None
        return is_news

    @property
    def changing_ints(self) -> set[str]:
        often = (label for label, seen in self._ints.items() if len(seen) == VALUES_BEFORE_RUN_TIME)
        return set(often) - self._static

    def traces_scalar_call(self) -> bool:
        """Whether to trace a call such as `math.sqrt(rate)`, rather than guard its answer."""
        self._has_traced_scalar_call = not self._guards_scalar_calls
        return self._has_traced_scalar_call

    @property
    def has_dynamic_scalars(self) -> bool:
        """Whether traces leave to run time some numbers that they could take as constants."""
        return self._has_traced_scalar_call or bool(self.changing_ints)

    def specialized(self) -> SpecializationPolicy:
        """A copy in which those numbers are constants."""
        other = self.copy()
        other._static |= self.changing_ints
        other._guards_scalar_calls |= self._has_traced_scalar_call
        other._has_traced_scalar_call = False
        return other
