"""The journal: what calls that cannot be undone have given and written, for a restart to replay.

Most runs never restart, so an entry copies as little as it can.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import Any

import numpy as np

from tenfold.errors import TraceError
from tenfold.frontend.capture.host.predictions import is_plain_tuple
from tenfold.frontend.capture.host.snapshots import (
    CONTAINERS,
    GENERATORS,
    Remade,
    is_in_state,
    restore,
    state_of,
)
from tenfold.frontend.capture.inputs.places import Access
from tenfold.frontend.tracer.locations import Location
from tenfold.runtime.cuda.arrays import DeviceArray

# A journal stops here. An entry counts as some bytes even if it has no array, and as a quarter of
# the whole at most, so that a few calls fit whatever their size.
MAX_JOURNAL_BYTES, ENTRY_BYTES = 256 << 20, 128

_MAY_HAVE_ARRAYS = (np.ndarray, tuple)
_ARRAYS, _WITH_STATE = (np.ndarray, DeviceArray), (*GENERATORS, *CONTAINERS, Remade)


@dataclass(eq=False, kw_only=True)
class Event:
    """A call that goes into the journal, as its trace knows it."""

    label: str
    location: Location
    is_optional: bool
    """Whether another trace may do without it: a question, or a report from inside a library."""
    is_opaque: bool
    takes_arrays: bool
    """Whether the program takes over the arrays in its result."""
    copies_arrays: bool
    """Whether it does, or a later trace may, since the result has no prediction yet."""
    is_held: bool
    """Whether Python holds those arrays too, so that a later trace may need the very ones."""
    has_objects: bool = False
    """Whether it has run-time objects among its operands, and so has to sort those out."""
    positions: tuple[int, ...] = ()
    """For each array that its op may write, the place among its operands and outside holders."""
    borrowed: dict[int, bool] = field(default_factory=dict)
    """Those places that need no copy until a restart, each with whether it keeps memory alive.
    `borrowing.py` finds them afterwards."""

    def holders(self, operands: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        """The arrays among its operands, and the other values with a state.

        They are the same in every trace, although an object of one may be unboxed in the next.
        """
        if not self.has_objects:
            return operands, ()
        arrays: dict[int, Any] = {}
        others: dict[int, Any] = {}
        pending = list(operands)
        for n, value in enumerate(pending):
            if isinstance(value, _ARRAYS):
                arrays[id(value)] = value
            elif isinstance(value, _WITH_STATE):
                others[id(value)] = value
            elif is_plain_tuple(value):
                pending[n + 1 : n + 1] = value
        return [*arrays.values()], [*others.values()]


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
    """The contents of each holder among its operands, and then of the `outside` ones."""
    arrays: int = 0
    """How many of the operands are arrays. They come first."""
    outside: tuple[Any, ...] = ()
    """The outside arrays, containers and generators that it may have changed."""
    borrowed: Sequence[int] = ()
    """The `states` that are still the arrays themselves."""
    changes: tuple[tuple[Access, Any, Any, Any], ...] = ()
    """The watched places that it has changed, each with its new value or its new items."""


class Journal:
    """What the runs of one call have done for good. Generated code calls these methods."""

    __slots__ = (
        *("_done", "_replayed", "contexts", "generators", "is_rehearsal", "pending"),
        *("reason", "replaced", "restarts", "room"),
    )

    def __init__(self, *, is_rehearsal: bool = False) -> None:
        self._done: list[Entry | tuple[Any, ...]] = []
        """The entries that this run has come past. A tuple of fields is quicker to make."""
        self._replayed = 0
        """How many there were after the latest replay."""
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
            self.record(event, value, None, (), ())
        elif self.room > 0:
            self.room -= ENTRY_BYTES
            self._done.append((event, value, value))

    def snapshot(self, event: Event, operands: Sequence[Any], outside: Sequence[Any]) -> list[Any]:
        """The `before` of `record`. It costs time, so it is empty until room gets short."""
        holders = chain(*event.holders(operands), outside)
        is_short = 0 < self.room < MAX_JOURNAL_BYTES * 7 // 8
        return [state_of(a) if type(a) is np.ndarray else None for a in holders] if is_short else []

    def record(
        self,
        event: Event,
        value: Any,
        error: BaseException | None,
        operands: Sequence[Any],
        outside: tuple[Any, ...],
        before: Sequence[Any] = (),
    ) -> None:
        """Add an entry. It keeps nothing of an operand that is as it was `before`."""
        if (room := self.room) <= 0:
            return
        arrays, others = event.holders(operands)
        outside += self.generators
        states, borrowed, frozen = [*arrays, *others, *outside], [], value
        named: list[int] = []
        if isinstance(value, _MAY_HAVE_ARRAYS):
            value, frozen = self._freeze(value, event, arrays, named)
        for place, takes_room in event.borrowed.items():
            array = (*operands, *outside)[place]
            for n, holder in enumerate(states):
                if holder is array and n not in named:  # unboxing reads a result at once
                    borrowed.append(n)
                    self.room -= array.nbytes * takes_room
        for n, holder in enumerate(states):
            if n in borrowed:
                continue
            if n < len(before) and before[n] is not None and is_in_state(holder, before[n]):
                states[n] = None
            else:
                states[n] = state = state_of(holder)
                self.room -= state.nbytes if type(state) is np.ndarray else sys.getsizeof(state)
        copies = event.copies_arrays
        self._done.append(
            (event, value, frozen, copies, error, states, len(arrays), outside, borrowed)
        )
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
        if value.dtype.hasobject or not event.copies_arrays:
            return value, value
        copy = value.copy("K")
        # The program can adopt an array only if nothing else holds it.
        is_adopted = event.takes_arrays and value.base is None and not event.is_held
        return copy if is_adopted else value, copy

    @property
    def has_replayed(self) -> bool:
        """Whether the latest call was skipped."""
        return self.room > 0 and 0 < len(self._done) == self._replayed

    def has_contents_of(self, container: Any) -> bool:
        """Whether the latest entry holds all of it."""
        outside = _as_entry(self._done[-1]).outside if self.room > 0 else ()
        return any(holder is container for holder in outside)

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
            for n in entry.borrowed:
                entry.states[n] = state_of(entry.states[n])
            entry.borrowed = ()
        self.pending.extendleft(reversed(entries))
        self._done, self._replayed, self.generators = [], 0, ()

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
        self._replayed = len(self._done)
        arrays, others = event.holders(operands)
        ends = 0, entry.arrays, len(entry.states) - len(entry.outside), None
        for holders, (start, stop) in zip(
            (arrays, others, entry.outside), pairwise(ends), strict=True
        ):
            if all(state is None for state in entry.states[start:stop]):
                continue
            if len(holders) != len(states := entry.states[start:stop]):
                raise TraceError(
                    f"{event.location}: the call had to start over, and cannot repeat what "
                    f"`{event.label}` did to its arguments. Call that outside the function."
                )
            for holder, state in zip(holders, states, strict=True):
                restore(holder, state)
        if event.takes_arrays and not entry.has_copies:  # it was mispredicted
            entry.frozen, entry.has_copies = self._freeze(entry.value, event, (), [])[1], True
        return entry, _with_operands(entry.frozen if event.takes_arrays else entry.value, arrays)


def _as_entry(done: Entry | tuple[Any, ...]) -> Entry:
    return done if isinstance(done, Entry) else Entry(*done)


def _with_operands(value: Any, operands: Sequence[Any]) -> Any:
    """A recorded result, with this run's operands in it."""
    if type(value) is OperandRef:
        return operands[value.position]
    if not is_plain_tuple(value):
        return value
    return tuple.__new__(type(value), [_with_operands(item, operands) for item in value])
