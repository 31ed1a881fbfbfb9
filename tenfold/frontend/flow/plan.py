"""What one pass over a function has learnt about its loops, for the next pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

from tenfold.errors import TenfoldError
from tenfold.frontend.flow.sites import Site

if TYPE_CHECKING:
    from tenfold.frontend.flow.counters import Guess
    from tenfold.frontend.flow.forms import Form
    from tenfold.frontend.flow.lists import Item


class Plan:
    """The passes end: forms only widen, and start afresh only after a decision that is final."""

    def __init__(self) -> None:
        self.forms: dict[Hashable, dict[Hashable, Form]] = {}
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
        self.has_widened = self._is_restructured = False

    @property
    def has_changed(self) -> bool:
        return self.has_widened or self._is_restructured

    def begin_pass(self) -> None:
        if self._is_restructured:
            self.forms.clear()
            self.widenings.clear()
            self.guesses.clear()
        self.has_widened = self._is_restructured = False

    def _restructure(self) -> None:
        self._is_restructured = True

    def peel(self, site: Site, count: int) -> None:
        self.peels[site] = count
        self._restructure()

    def unroll(self, sites: Iterable[Site], reason: TenfoldError | None = None) -> None:
        if new := set(sites) - self.unrolled:
            self.unrolled |= new
            self.reason = self.reason or reason
            self._restructure()

    def roll(self, sites: Iterable[Site]) -> None:
        if new := set(sites) - self.rolled:
            self.rolled |= new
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
