"""The journal: what calls that cannot be undone have given and written, for a restart to replay.

Most runs never restart, so an entry copies as little as it can.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tenfold.errors import TraceError
from tenfold.frontend.capture.host.predictions import is_unpacked
from tenfold.frontend.capture.host.snapshots import state_of
from tenfold.frontend.capture.inputs.places import Access
from tenfold.frontend.tracer.locations import Location
from tenfold.runtime.addresses import address_of

# A journal stops here. An entry counts as some bytes even if it has no array, and as a quarter of
# the whole at most, so that a few calls fit whatever their size.
MAX_JOURNAL_BYTES, ENTRY_BYTES = 256 << 20, 128


@dataclass(eq=False)
class Event:
    """A call that goes into the journal, as its trace knows it."""

    label: str
    location: Location
    is_optional: bool
    """Whether another trace may do without it: a question, or a report from inside a library."""
    is_opaque: bool
    is_unknown: bool
    """Whether its result has no prediction yet."""
    takes_arrays: bool
    """Whether the program takes over the arrays in its result."""
    settled: frozenset[int] = frozenset()
    """The written operands that need no copy until a restart: see `settling.py`."""


@dataclass(frozen=True)
class Operand:
    """Stands in a result for one of the call's operands, which the next run makes anew."""

    position: int


def with_operands(value: Any, operands: Sequence[Any]) -> Any:
    """A recorded result, with this run's operands in it."""
    if type(value) is Operand:
        return operands[value.position]
    if not is_unpacked(value):
        return value
    return tuple.__new__(type(value), [with_operands(item, operands) for item in value])


class Entry(NamedTuple):
    """One call. For speed, the journal holds plain tuples, which may lack the last fields."""

    event: Event
    value: Any
    frozen: Any = None
    """The value with copies of its arrays, which the callee may fill again."""
    error: BaseException | None = None
    states: Any = ()
    """Of the operands that the call may have changed, and then of the `generators`."""
    generators: tuple[Any, ...] = ()
    """Those that a restart puts back. The call may have drawn from them."""
    changes: tuple[tuple[Access, Any, Any, Any], ...] = ()
    """The watched places that it has changed, each with its new value or its new items."""


@dataclass
class Journal:
    """What the runs of one call have done for good."""

    made: list[Any] = field(default_factory=list)
    """The entries that this run has come past."""
    pending: deque[Any] = field(default_factory=deque)
    """Those of earlier runs that it has yet to replay."""
    room: int = MAX_JOURNAL_BYTES
    contexts: list[Any] = field(default_factory=list)
    """Those that a `with` has entered, and not yet left."""
    replaced: set[Hashable] = field(default_factory=set)
    restarts: int = 0
    reason: str = ""
    """For the latest restart."""
    is_rehearsal: bool = False

    def versions_of(self, value: Any, event: Event, operands: Sequence[Any]) -> tuple[Any, Any]:
        """An entry's `value` and `frozen`. An array that the program can adopt is let go of."""
        if type(value) is not np.ndarray:
            if not (is_unpacked(value) and value):
                return value, value
            items = zip(*[self.versions_of(item, event, operands) for item in value], strict=True)
            return tuple(tuple.__new__(type(value), version) for version in items)
        for position, operand in enumerate(operands):
            if value is operand:
                return (Operand(position),) * 2
        self.room -= value.nbytes
        if value.dtype.hasobject or not (event.takes_arrays or event.is_unknown):
            return value, value
        copy = value.copy("K")
        return copy if event.takes_arrays and value.base is None else value, copy

    def has_made(self, event: Event) -> bool:
        """Whether an earlier run has made this call, so that it is the first that is pending."""
        while self.pending and (made := self.pending[0][0]).label != event.label:
            if event.is_optional and not made.is_optional:
                return False
            if not made.is_optional:
                raise TraceError(
                    f"{event.location}: the call had to start over, and came to `{event.label}` "
                    f"where it had called `{made.label}`. Make those calls outside the "
                    "compiled function."
                )
            self.pending.popleft()
        return bool(self.pending)

    def rewind(self) -> None:
        """Make every entry pending. Call this before anything is undone."""
        copies: dict[Hashable, Any] = {}
        for entry in (Entry(*fields) for fields in self.made if fields[0].settled):
            for n in entry.event.settled:
                if (array := entry.states[n]) is not None:
                    key = address_of(array), array.shape, array.strides, array.dtype
                    if key not in copies:
                        copies[key] = state_of(array)
                    entry.states[n] = copies[key]
        self.pending.extendleft(reversed(self.made))
        self.made.clear()
