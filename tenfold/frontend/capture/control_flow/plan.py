"""What one pass over a function has learnt about its loops, for the next pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tenfold.errors import TenfoldError
from tenfold.frontend.capture.syntax.sites import Site
from tenfold.frontend.tracer.nesting import ACTIVE

if TYPE_CHECKING:
    from xdsl.ir import OpResult

    from tenfold.frontend.capture.control_flow.abstract_values import AbstractValue
    from tenfold.frontend.capture.control_flow.copies import Copy
    from tenfold.frontend.capture.control_flow.counters import Guess
    from tenfold.frontend.capture.control_flow.lists import Item
    from tenfold.frontend.capture.control_flow.staging import Flow


def current_flow() -> Flow:
    assert ACTIVE.hooks is not None
    return ACTIVE.hooks.flow


@dataclass
class Notes:
    """The shortcuts that one pass has taken, to be checked at its end."""

    tags: list[OpResult] = field(default_factory=list)
    """The results of loops and branches that hold a part of a tag."""
    unsettled: list[tuple[OpResult, Hashable, Hashable, type]] = field(default_factory=list)
    """Tags that would slow a tight loop: each with the loop, the variable and its later type."""
    splits: list[Hashable] = field(default_factory=list)
    """The branches on a tag that have given values of several types."""
    optionals: set[Hashable] = field(default_factory=set)
    """The uses of a value that may be None, where None has led to a choice or to the refusal."""
    stand_ins: dict[int, Any] = field(default_factory=dict)
    """By id, each container or record that stands for one of several, as a copy."""
    borrowed: set[type] = field(default_factory=set)
    """The classes of the outside objects among those several."""
    copies: list[Copy] = field(default_factory=list)
    """Arrays that were copied, where NumPy gives a view at some extents or strides."""
    mixes_orders: bool = False
    """Whether one variable has taken arrays whose axes lie in memory in different orders."""
    shows_order: bool = False
    """Whether something since then depends on the order of an array."""


class Plan:
    """The passes end: forms only widen, and start afresh only after a decision that is final."""

    def __init__(self) -> None:
        self.forms: dict[Hashable, dict[Hashable, AbstractValue]] = {}
        """For each loop as it is reached, what each of its variables has turned out to need."""
        self.guesses: dict[Hashable, Guess | None] = {}
        """For each integer variable of those, the bounds that no pass has refuted yet."""
        self.widenings: Counter[Hashable] = Counter()
        self.peels: Counter[Site] = Counter()
        """How many first iterations are traced by themselves, for types to settle."""
        self.assigned_by_test: dict[Site, frozenset[str]] = {}
        self.unrolled: set[Site] = set()
        """The loops that need Python values."""
        self.rolled: set[Site] = set()
        """The short loops that are compiled all the same."""
        self.cautious: set[Hashable] = set()
        """The walks, iterators and lists whose quick form has turned out not to hold."""
        self.reason: TenfoldError | None = None
        """The refusal that first showed that."""
        self.budgets: dict[Site, int] = {}
        """The loops that had better be unrolled, if that takes at most so many operations."""
        self.lists: dict[Hashable, Item | None] = {}
        """The form of the items of each list that grows in the program; None if it cannot."""
        self.hidden: TenfoldError | None = None
        """The refusal for which those lists were given up, although it did not name one."""
        self.reports: dict[Hashable, Any] = {}
        """What the calls of `print` and its like gave, which a later pass does not repeat."""
        self.steady_types: dict[Hashable, dict[Hashable, type]] = {}
        """For each loop that is split in two, the types that its second part starts with."""
        self.speculated: set[Hashable] = set()
        """The branches on a type, or on None, of which only the usual arm is compiled."""
        self._trials: dict[str, set[Hashable]] = {}
        self.views: set[Hashable] = set()
        """The places where the program decides between a view and a copy, since it can tell."""
        self.keeps_orders: bool | None = None
        """Whether arrays in different orders count as different types; None until it matters."""
        self._identities: dict[str, bool] = {}
        """Whether two objects of a class count as different types. A pass may make it anew."""
        self.keeps_classes = False
        """Whether arrays of different subclasses of ndarray count as different types."""
        self.notes = Notes()
        self.has_widened = self._is_restructured = False

    @property
    def has_changed(self) -> bool:
        return self.has_widened or self._is_restructured

    def begin_pass(self) -> None:
        if self._is_restructured:
            self.forms.clear()
            self.widenings.clear()
            self.guesses.clear()
        self.notes = Notes()
        self.has_widened = self._is_restructured = False

    def _restructure(self) -> None:
        self._is_restructured = True

    def peel(self, site: Site, count: int) -> None:
        self.peels[site] = count
        self._restructure()

    def _add(self, decided: set[Any], keys: Iterable[Hashable]) -> bool:
        if new := set(keys) - decided:
            decided |= new
            self._restructure()
        return bool(new)

    def unroll(self, sites: Iterable[Site], reason: TenfoldError | None = None) -> None:
        if self._add(self.unrolled, sites):
            self.reason = self.reason or reason

    def roll(self, sites: Iterable[Site]) -> None:
        self._add(self.rolled, sites)

    def split_loop(self, key: Hashable, label: Hashable, kind: type) -> None:
        self.steady_types.setdefault(key, {})[label] = kind
        self._restructure()

    def speculate(self, keys: Iterable[Hashable]) -> None:
        self._add(self.speculated, keys)

    def try_speculating(self, keys: Iterable[Hashable], refusal: str) -> None:
        """It is taken back if the same refusal comes again."""
        if refusal in self._trials:
            self.speculated -= self._trials[refusal]
            self._trials[refusal].clear()
        else:
            self._trials[refusal] = set(keys) - self.speculated
            self.speculate(keys)

    def decide_views(self, keys: Iterable[Hashable]) -> None:
        self._add(self.views, keys)

    def keep_orders(self, keeps: bool) -> None:
        self.keeps_orders = keeps
        self._restructure()

    def keeps_identity(self, kind: type) -> bool:
        return self._identities.get(kind.__qualname__, False)

    def keep_identities(self, kinds: Iterable[type]) -> None:
        for name in {kind.__qualname__ for kind in kinds} - self._identities.keys():
            self._identities[name] = True
            self._restructure()

    def give_up_identities(self) -> None:
        if any(self._identities.values()):
            self._identities = dict.fromkeys(self._identities, False)
            self._restructure()

    def keep_classes(self) -> None:
        self.keeps_classes = True
        self._restructure()

    def take_care(self, key: Hashable) -> None:
        self.cautious.add(key)
        self._restructure()

    def grow_in_program(self, key: Hashable, item: Item | None) -> None:
        self.lists[key] = item
        self._restructure()

    def keep_in_python(self, keys: Iterable[Hashable]) -> None:
        for key in list(keys):
            if self.lists[key] is not None:
                self.lists[key] = None
                self._restructure()

    def try_unrolling(self, site: Site, budget: int) -> None:
        if site not in self.budgets and site not in self.unrolled:
            self.budgets[site] = budget
            self._restructure()

    def give_up_unrolling(self, sites: Iterable[Site]) -> None:
        for site in list(sites):
            if self.budgets[site]:
                self.budgets[site] = 0
                self._restructure()
