"""What one attempt at tracing leaves for the next: refusals, notes and decisions.

This is only the record, which every layer reads and writes. `capture/fixpoint.py` explains how the
decisions are taken, and why the attempts come to an end.
"""

import enum
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from xdsl.ir import OpResult, SSAValue

from tenfold.errors import TraceError
from tenfold.pytree import Structure


class WrongType(TraceError, TypeError):
    """A refusal of a type that NumPy or Python most likely refuses too."""


class TooDeep(TraceError, RecursionError):
    """A refusal at the recursion limit. Tracing takes several frames for each of the function's."""


class Refusal(TraceError):
    """A refusal whose class tells the fixpoint what might help. Users get a plain `TraceError`."""


class NeedsConcreteValue(Refusal):
    """Python needs a value that only the program can compute. Unrolling may make it a constant."""

    def __init__(self, message: str, values: Sequence[SSAValue]) -> None:
        super().__init__(message)
        self.values = values


class ContainerResized(Refusal):
    """A compiled loop or branch has added to a Python container, or taken from it."""

    def __init__(self, message: str, container: object) -> None:
        super().__init__(message)
        self.container = container


class NeedsUnrolling(Refusal):
    """Some compiled loop is at fault, but there is no telling which, as when a value escapes it."""


class NeedsArrayClass(Refusal):
    """The function asks for the class of an array, which may be one of several."""


class TooLarge(Refusal):
    """The trace would pass a limit, with its loops unrolled."""


class Unbounded(Refusal):
    """A loop that was to be unrolled has a run-time condition."""


class Endless(Refusal):
    """A compiled loop never ends, and would not if it were unrolled."""


class Futile(Refusal):
    """Another attempt could only end in the same refusal."""


class Trap(BaseException):
    """Ends the trace of a function, or of a region, at a point that the program never passes."""


class Decision(enum.Enum):
    """How to trace something other than by default. Each says what its key is, and its value.

    A site is a statement in the source. An arrival is one visit to a site, by one chain of calls.
    """

    UNROLL = enum.auto()
    """Run a loop in Python, since it needs plain values. By site: the refusal that showed that."""
    TRY_UNROLLING = enum.auto()
    """Run a loop in Python if that is small enough. By site: the budget of operations."""
    ROLL = enum.auto()
    """Compile a loop although it is short. By site."""
    PEEL = enum.auto()
    """Trace a loop's first trips by themselves, for its types to settle. By site: how many."""
    SPLIT = enum.auto()
    """Run a loop until its tagged numbers settle, then another. By arrival: their later types."""
    RECHECK_LENGTH = enum.auto()
    """Compile a `for` as a `while`, since its body resizes the list that it runs over. By site."""
    CARRY_FROM_TEST = enum.auto()
    """Keep alive what a `:=` in the test of a `while` assigns. By site: those variables."""
    STEP_IN_BRANCH = enum.auto()
    """Trace each step of an iterator in a branch, since steps have effects. By call path."""
    STAGE_LIST = enum.auto()
    """Keep a list in the program. By arrival: its `Family`, which has the type of its items."""
    COPY_ITEMS = enum.auto()
    """Store copies in a staged list, and not the offsets of views. By arrival."""
    BRANCH_ON_VIEW = enum.auto()
    """Let the program choose between a view and a copy, since it can tell. By arrival."""
    SPECULATE = enum.auto()
    """Compile only the usual arm of a branch on a type, behind a check. By arrival."""
    KEEP_APART = enum.auto()
    """Count as different types what `join` would merge. By `Trait`, or by a class's name."""
    CALL_ON_HOST = enum.auto()
    """Leave a call to Python, since compiling it was refused. By call path."""
    KEEP_IN_PYTHON = enum.auto()
    """Make a run-time object of a container, since Python must change it. By its id if it is from
    outside, and by arrival if the function makes it."""
    OBSERVE = enum.auto()
    """Find out what a host call gives, although it can run only once. By arrival."""
    CAPTURE_EARLY = enum.auto()
    """Capture an array or a container once a callee may change it. By its id: how to fetch it."""
    CARRY_PLACE = enum.auto()
    """Let loops and branches carry a place. By its identity: its label, and whether it is read."""
    FORMAT_NOW = enum.auto()
    """Make the text of an outside number while tracing, under a guard. By call path."""
    COPY_RESULTS = enum.auto()
    """Copy the arrays that host calls give, for a gradient's sake. By None."""
    WIDEN_MAILBOX = enum.auto()
    """Give checkpoints more room. By None: the number of words."""


class When(enum.Enum):
    """The turn of a fallback among the remedies for a refusal."""

    FIRST = enum.auto()
    """Before any loop is unrolled."""
    SECOND = enum.auto()
    """After the loops are unrolled that may make a needed value plain."""
    LAST = enum.auto()


class Fallback(NamedTuple):
    """A decision that would leave to Python the step that was refused."""

    decision: Decision
    key: Hashable
    when: When


class Trait(enum.Enum):
    """A difference between two arrays that a loop or a branch ignores, until it matters."""

    MEMORY_ORDER = enum.auto()
    SUBCLASS = enum.auto()


class Plan:
    """The decisions that the attempts at tracing one call have taken so far.

    For each key a decision is open, then taken (its value is true), then withdrawn (it is None).
    """

    def __init__(self) -> None:
        self._values: dict[Decision, dict[Any, Any]] = {decision: {} for decision in Decision}
        self.has_widened = False
        """Whether this attempt has found that a loop's invariant must be more general."""
        self.has_decided = False
        """Whether it has taken or withdrawn a decision, which voids all invariants."""

        self.fallbacks: dict[BaseException, list[Fallback]] = defaultdict(list)
        """By the error that they would avoid, from the innermost step outwards."""

    def __getitem__(self, decision: Decision) -> dict[Any, Any]:
        return self._values[decision]

    @property
    def has_changed(self) -> bool:
        return self.has_widened or self.has_decided

    def set(self, decision: Decision, key: Hashable, value: object) -> None:
        self[decision][key], self.has_decided = value, True

    def take(self, decision: Decision, keys: Iterable[Hashable], value: object = True) -> bool:
        """Take it for those of the keys for which it is open. False if there are none."""
        new = [key for key in keys if key not in self[decision]]
        for key in new:
            self.set(decision, key, value)
        return bool(new)

    def withdraw(self, decision: Decision, keys: Iterable[Hashable] | None = None) -> bool:
        """Give it up for good, by default for all keys. False if it was taken for none of them."""
        values = self[decision]
        taken = [key for key in (values if keys is None else keys) if values.get(key)]
        for key in taken:
            self.set(decision, key, None)
        return bool(taken)

    @property
    def reason_to_unroll(self) -> TraceError | None:
        """The first refusal for which a loop is unrolled."""
        return next((v for v in self[Decision.UNROLL].values() if isinstance(v, TraceError)), None)


@dataclass
class Unrolled:
    """One arrival at a loop that Python has run, for a profile to show."""

    location: Any
    site: Hashable
    trips: int = 0


@dataclass
class Notes:
    """The shortcuts that one attempt has taken, to be checked at its end."""

    shown: list[SSAValue] = field(default_factory=list)
    """Run-time numbers that were made into text, which only reports and errors may use."""
    formats: list[Hashable] = field(default_factory=list)
    """Where outside numbers were made into text that was left to the program."""
    formatted: dict[int, list[Hashable]] = field(default_factory=dict)
    """Those of them that Python has not been given, by the number's id."""
    tags: list[OpResult] = field(default_factory=list)
    """The results of loops and branches that hold a part of a tag."""
    splits: list[Hashable] = field(default_factory=list)
    """The branches on a tag that have given values of several types."""
    optionals: set[Hashable] = field(default_factory=set)
    """The uses of a value that may be None, where None has led to a union or to the refusal."""
    rebuilt: dict[int, Any] = field(default_factory=dict)
    """By id, each container or record that stands for one of several, as a copy."""
    borrowed: set[type] = field(default_factory=set)
    """The classes of the outside objects among those several."""
    frozen: list[tuple[Any, Structure, list[Any]]] = field(default_factory=list)
    """Those copies and their originals, none of which may change, each with its contents."""
    made: dict[int, tuple[Hashable, Any]] = field(default_factory=dict)
    """By id, each container or record that Python could make instead, and its arrival."""
    lent: list[tuple[Any, list[Any]]] = field(default_factory=list)
    """The containers and records of which Python holds a copy, each with its contents then."""
    held: list[tuple[Hashable, Any]] = field(default_factory=list)
    """The memory of each copy of an array that Python holds, and its arrival. None may change."""
    sets_levels: bool = False
    """Whether the function has changed what `logging` lets through."""
    mixes_orders: bool = False
    """Whether one variable has taken arrays whose axes lie in memory in different orders."""
    shows_order: bool = False
    """Whether something since then depends on the order of an array."""

    @property
    def unused_formats(self) -> list[Hashable]:
        """The places in `formatted`, whatever their number."""
        return [place for places in self.formatted.values() for place in places]

    unrolled: list[Unrolled] = field(default_factory=list)
