"""The journal: what calls that cannot be undone have given and written, for a restart to replay.

Most runs never restart, so an entry copies as little as it can.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenfold.errors import TraceError
from tenfold.frontend.capture.host.predictions import is_plain_tuple
from tenfold.frontend.capture.host.snapshots import is_in_state, restore, state_of
from tenfold.frontend.capture.inputs.places import Access
from tenfold.frontend.tracer.locations import Location

# A journal stops here. An entry counts as some bytes even if it has no array, and as a quarter of
# the whole at most, so that a few calls fit whatever their size.
MAX_JOURNAL_BYTES, ENTRY_BYTES = 256 << 20, 128


@dataclass(eq=False, kw_only=True)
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
    borrowed: frozenset[int] = frozenset()
    """The operands that need no copy until a restart. `borrowing.py` finds them afterwards."""
    free: frozenset[int] = frozenset()
    """The operands whose memory stays alive anyway, so that borrowing them takes no room."""


@dataclass(frozen=True)
class OperandRef:
    """A stand-in, within a result, for one of the call's operands, which each run makes anew."""

    position: int


@dataclass(slots=True)
class Entry:
    """What one call has done."""

    event: Event
    value: Any
    frozen: Any
    """The value with copies of its arrays, which the callee may fill again."""
    has_copies: bool = False
    """If not, the trace expected no arrays, and `frozen` is the value itself."""
    error: BaseException | None = None
    states: Any = ()
    """The contents of the operands that it may have changed, and then of the `generators`."""
    generators: tuple[Any, ...] = ()
    changes: tuple[tuple[Access, Any, Any, Any], ...] = ()
    """The watched places that it has changed, each with its new value or its new items."""


class Journal:
    """What the runs of one call have done for good. Generated code calls these methods."""

    __slots__ = (
        *("_done", "contexts", "generators", "is_rehearsal", "pending"),
        *("reason", "replaced", "restarts", "room"),
    )

    def __init__(self, *, is_rehearsal: bool = False) -> None:
        self._done: list[Entry | tuple[Event, Any]] = []
        """The entries that this run has come past. A pair is quicker to make."""
        self.pending: deque[Entry] = deque()
        """Those of earlier runs that it has yet to replay."""
        self.generators: tuple[Any, ...] = ()
        """Those that a restart puts back. Any call may draw from them."""
        self.contexts: list[Any] = []
        """Those that a `with` has entered, and not yet left."""
        self.replaced: set[Hashable] = set()
        self.room, self.restarts, self.is_rehearsal = MAX_JOURNAL_BYTES, 0, is_rehearsal
        self.reason = ""
        """For the latest restart."""

    # Recording

    def record_result(self, event: Event, value: Any) -> None:
        """A quicker `record`, for a call that has no arrays."""
        if self.generators:
            self.record(event, value, None, ())
        elif self.room > 0:
            self.room -= ENTRY_BYTES
            self._done.append((event, value))

    def record(
        self,
        event: Event,
        value: Any,
        error: BaseException | None,
        operands: Sequence[Any],
        before: Sequence[Any] = (),
    ) -> None:
        """Add an entry. It keeps nothing of an operand that is as it was `before`."""
        if (room := self.room) <= 0:
            return
        copies, named = event.takes_arrays or event.is_unknown, list[int]()
        value, frozen = self._freeze(value, event, operands, named)
        states = [*operands, *self.generators]
        for n, holder in enumerate(states):
            if n in event.borrowed and n not in named:  # unboxing reads a result at once
                self.room -= holder.nbytes * (n not in event.free)
            elif n < len(before) and before[n] is not None and is_in_state(holder, before[n]):
                states[n] = None
            else:
                states[n] = state = state_of(holder)
                self.room -= state.nbytes if type(state) is np.ndarray else sys.getsizeof(state)
        self._done.append(Entry(event, value, frozen, copies, error, states, self.generators))
        self.room = max(self.room, room - MAX_JOURNAL_BYTES // 4) - ENTRY_BYTES

    def _freeze(self, value: Any, event: Event, operands: Sequence[Any], named: list[int]) -> Any:
        """A result as an entry's `value` and `frozen`. This adds the operands in it to `named`."""
        if type(value) is not np.ndarray:
            if not (is_plain_tuple(value) and value):
                return value, value
            pairs = [self._freeze(item, event, operands, named) for item in value]
            return [tuple.__new__(type(value), items) for items in zip(*pairs, strict=True)]
        for position, operand in enumerate(operands):
            if value is operand:
                named.append(position)
                return (OperandRef(position),) * 2
        self.room -= value.nbytes
        if value.dtype.hasobject or not (event.takes_arrays or event.is_unknown):
            return value, value
        copy = value.copy("K")
        # The program can adopt an array only if nothing else holds it.
        return copy if event.takes_arrays and value.base is None else value, copy

    def add_changes(self, changes: Sequence[tuple[Access, Any, Any, Any]]) -> None:
        """Add to the latest entry."""
        if self.room > 0:
            self._done[-1] = entry = _as_entry(self._done[-1])
            entry.changes += tuple(changes)

    # Replaying

    def rewind(self) -> None:
        """Make every entry pending. Call this before anything is undone."""
        entries = list(map(_as_entry, self._done))
        for entry in entries:
            for n in entry.event.borrowed:
                entry.states[n] = state_of(entry.states[n])
        self.pending.extendleft(reversed(entries))
        self._done, self.generators = [], ()

    def seek(self, event: Event) -> bool:
        """Skip the optional entries before this call's. False if no earlier run has made it."""
        while self.pending and (made := self.pending[0].event).label != event.label:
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

    def replay(self, event: Event, operands: Sequence[Any]) -> tuple[Entry, Any]:
        """Make the next entry's writes to its operands again. Gives it, and its result."""
        self._done.append(entry := self.pending.popleft())
        for holder, state in zip((*operands, *entry.generators), entry.states, strict=True):
            restore(holder, state)
        if event.takes_arrays and not entry.has_copies:  # it was mispredicted
            entry.frozen, entry.has_copies = self._freeze(entry.value, event, (), [])[1], True
        return entry, _with_operands(entry.frozen if event.takes_arrays else entry.value, operands)


def snapshot_arrays(*operands: Any) -> list[Any]:
    """The `before` of `Journal.record`."""
    return [state_of(operand) if type(operand) is np.ndarray else None for operand in operands]


def _as_entry(done: Entry | tuple[Event, Any]) -> Entry:
    return done if isinstance(done, Entry) else Entry(*done, done[1])


def _with_operands(value: Any, operands: Sequence[Any]) -> Any:
    """A recorded result, with this run's operands in it."""
    if type(value) is OperandRef:
        return operands[value.position]
    if not is_plain_tuple(value):
        return value
    return tuple.__new__(type(value), [_with_operands(item, operands) for item in value])
