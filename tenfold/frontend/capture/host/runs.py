"""One run of a program that has host calls, and its restart: the deoptimization of this JIT.

When a result is not as predicted, the rest of the program is wrong for it. The run then ends, and
the call is traced and run again from its start. Each effect so far is

* not made yet: stores into Python state wait for the end (`stores.py`);
* undone: written arguments, generators and containers are saved before they change; or
* skipped: a call that cannot be undone, such as `print`, is replayed from `journal.py`.

Most restarts are in the first call, when nothing is known yet.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from tenfold.errors import TraceError
from tenfold.frontend.capture.host import snapshots
from tenfold.frontend.capture.host.journal import Event, Journal
from tenfold.frontend.capture.host.predictions import (
    Argument,
    Fact,
    Feedback,
    gives_operands,
    observed,
)
from tenfold.frontend.capture.host.snapshots import GLOBAL_GENERATORS, Snapshot, state_of
from tenfold.frontend.capture.inputs.places import DELETED, ITEM, LENGTH, Access, peek, write
from tenfold.frontend.interface import Restart
from tenfold.frontend.tracer.locations import Location

MAX_RESTARTS = 500

Arguments = Mapping[Argument, Any]


@dataclass(frozen=True)
class Subject:
    """A call whose result is predicted, as the running program knows it."""

    key: Any
    """Its arrival, which starts with its site."""
    label: str
    location: Location
    changes: frozenset[Argument]
    """The arguments that the trace expects it to change."""
    is_exact: bool = False
    """Whether ints are predicted as constants at first, as those of a shape are."""
    is_required: bool = False
    """Whether the trace cannot do with a wider prediction, so that a wrong one is replaced."""


class Run:
    """The state of one run. Generated code calls these methods."""

    __slots__ = (
        *("_feedback", "_growth", "_handles", "_pinned", "_subject", "_undo", "journal", "kept"),
    )

    def __init__(self, feedback: Feedback, journal: Journal | None) -> None:
        self._feedback, self.journal = feedback, journal
        self._undo: dict[Hashable, Callable[[], None]] = {}
        self._subject: Subject | None = None
        """The latest call of which this run has learnt something."""
        self._growth: dict[int, list[int]] = {}
        """By a list's id, the start and the end of the latest items that it has gained."""
        self._pinned: dict[int, Any] = {}
        self._handles = 0
        self.kept: dict[int, tuple[Any, ...]] = {}
        """The operands of each store that is yet to be made."""

    # Learning

    def watch(self, arguments: Arguments) -> dict[Argument | None, Snapshot]:
        """Save the arguments of a call about which nothing is known."""
        roots: list[tuple[Any, Any]] = [(None, GLOBAL_GENERATORS), *arguments.items()]
        watched = {name: Snapshot(root) for name, root in roots}
        self.on_restart(id(watched), lambda: list(map(Snapshot.restore, watched.values())))
        return watched

    def learn(
        self,
        subject: Subject,
        value: Any,
        arguments: Arguments,
        watched: dict[Argument | None, Snapshot] | None = None,
    ) -> None:
        """Note what a call has given. If it has written to an argument, the run cannot go on."""
        changed = {name for name, saved in (watched or {}).items() if saved.has_changed}
        if watched is not None and not changed:
            del self._undo[id(watched)]
        result = observed(value, arguments, is_exact=subject.is_exact)
        changes = {name for name in changed if name is not None}
        if watched is not None:  # it may have written the values that were there already
            changes |= {
                name
                for name, given in arguments.items()
                if given is value or (value is None and (name == 0 or type(given) is np.ndarray))
                if not isinstance(given, snapshots.CONTAINERS)
            }
        if subject.is_required:
            if subject.key in (journal := self.open_journal()).replaced:
                raise TraceError(
                    f"{subject.location}: `{subject.label}` gives another number of items each "
                    "time that it is reached. Use a `for` statement, or make an array of it."
                )
            journal.replaced.add(subject.key)
        fact = Fact(result, frozenset(changes), None in changed, gives_operands(value, arguments))
        self._feedback.learn(subject.key, fact, replaces=subject.is_required)
        self._subject = subject
        self.open_journal().reason = (
            f"it has seen what `{subject.label}` gives, at {subject.location}"
        )
        if changed - {None, *subject.changes}:
            self.trap()

    @property
    def has_learnt(self) -> bool:
        return self._subject is not None

    def trap(self) -> NoReturn:
        """End a run that has come to where its trace stops, or was wrong."""
        raise Restart(self._feedback, self.open_journal())

    # Undoing

    def on_restart(self, key: Hashable, undo: Callable[[], Any]) -> None:
        self._undo.setdefault(key, undo)

    def save(self, holder: Any) -> None:
        """Save an array, a generator or a container; or all that any other object leads to."""
        if id(holder) not in self._undo:
            found = holder if holder is GLOBAL_GENERATORS else [holder]
            if isinstance(found[0], snapshots.GENERATORS):
                self.open_journal().generators += tuple(found)
            state = state_of(holder)
            undo = Snapshot(holder).restore if state is None else None
            self._undo[id(holder)] = undo or (lambda: snapshots.restore(holder, state))

    def save_place(self, access: Access, owner: Any, key: Any) -> None:
        self._save_value(access, owner, key, peek(access, owner, key))

    def _save_value(self, access: Access, owner: Any, key: Any, old: Any) -> None:
        self.on_restart((id(owner), key), lambda: write(access, owner, key, old))

    def note_grown(self, items: list[Any], length: int) -> None:
        """Note what a list has gained. A history may be too long to copy on every call."""
        added = self._growth.get(id(items))
        if added is None or added[1] != length:
            span = added = self._growth[id(items)] = [length, length]
            self.on_restart((id(items), id(span)), lambda: items.__delitem__(slice(*span)))
        added[1] = len(items)

    def adapt(self, subject: Subject, places: Any, before: Any, after: Any) -> None:
        """Note how an opaque call has changed outside state. If that is news, the run ends."""
        journal, known, is_news = self.open_journal(), self._feedback.volatile, False
        for (access, owner, key, label), old, new in zip(places, before, after, strict=True):
            if old is new or (access is LENGTH and old == new):
                continue
            # An earlier trace has seen a change that is replayed, if by another name.
            if not (journal.has_replayed or (access is LENGTH and journal.has_contents_of(owner))):
                self._note_change(access, owner, key, old, new)
            may_lack = old is DELETED or new is DELETED
            if label not in known or may_lack > known[label]:
                known[label], is_news = may_lack, True
                journal.reason = f"`{subject.label}` changes `{label}`, at {subject.location}"
        if is_news:
            self._feedback.version += 1
            self._subject = subject
            self.trap()

    def _note_change(self, access: Access, owner: Any, key: Any, old: Any, new: Any) -> None:
        """Let a restart undo a change, and make it again."""
        changes = [(access, owner, key, new)]
        if access is not LENGTH:
            self._save_value(access, owner, key, old)
        elif new < old:
            self.open_journal().room = 0  # what it has taken out is lost
        elif isinstance(owner, list):
            self.note_grown(owner, old)
            changes = [(access, owner, key, owner[old:])]
        else:
            changes = [(ITEM, owner, k, v) for k, v in list(owner.items())[old:]]
            for _, _, added, _ in changes:
                self._save_value(ITEM, owner, added, DELETED)
        self.open_journal().add_changes(changes)

    # Skipping

    def replay(self, event: Event, *operands: Any) -> Any:
        entry, value = self.open_journal().replay(event, operands)
        for access, owner, key, new in entry.changes:
            if access is LENGTH:
                owner += new
                self.note_grown(owner, len(owner) - len(new))
            else:
                self.save_place(access, owner, key)
                write(access, owner, key, new)
        if entry.error is not None:
            raise entry.error
        return value

    def open_journal(self) -> Journal:
        self.journal = self.journal or Journal()
        return self.journal

    # Objects and contexts

    def pin(self, value: Any) -> int:
        """An int by which a loop or a branch can carry an object to one `unpin`."""
        self._handles += 1
        self._pinned[self._handles] = value
        return self._handles

    def unpin(self, handle: int) -> Any:
        return self._pinned.pop(handle, None)

    def enter(self, context: Any) -> Any:
        value = context.__enter__()
        self.open_journal().contexts.append(context)
        return value

    def exit(self, context: Any, error: BaseException | None) -> bool:
        self.open_journal().contexts.remove(context)
        details = (None,) * 3 if error is None else (type(error), error, error.__traceback__)
        return bool(context.__exit__(*details))

    # The end of a run that has failed

    def unwind(self, error: BaseException, store: Callable[[], None] | None = None) -> None:
        """Raise a `Restart`, or else leave things as the error would have in Python."""
        subject, journal = self._subject, self.open_journal()
        # After something new, an error may be only an effect of what the trace did not know.
        may_restart = subject is not None and isinstance(error, Restart | Exception)
        if journal.is_rehearsal or (
            may_restart and journal.room > 0 and journal.restarts < MAX_RESTARTS
        ):
            journal.rewind()
            for undo in reversed(self._undo.values()):
                undo()
            journal.restarts += 1
            raise Restart(self._feedback, journal) from None
        if store is not None:
            store()
        while journal.contexts:
            self.exit(journal.contexts[-1], error)
        if isinstance(error, Restart) and error.journal is journal:
            raise TraceError(
                f"the call is too far along to start over, but {journal.reason}. Later calls will "
                "expect that."
            )


@dataclass(frozen=True)
class LevelOutside:
    """A `stacklevel` that names a caller of the compiled function. The first is at 1."""

    levels: int

    def from_site(self) -> int:
        frame, level = sys._getframe(2), 2
        while frame.f_back and frame.f_globals.get("__package__", "tenfold") in _OUR_CALLERS:
            frame, level = frame.f_back, level + 1
        return level + self.levels - 1


# The packages of the frames between a site and the user's call. The entry's globals name none.
_OUR_CALLERS = (
    "tenfold",
    "tenfold.api",
    "tenfold.frontend.capture",
    "tenfold.runtime.cpu",
    "tenfold.runtime.cuda",
)
