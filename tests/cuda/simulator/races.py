"""Finds the data races among the accesses of one launch.

Two threads race if they touch one element and at least one stores, unless both update it
atomically, or they are in one block and it passes a barrier in between.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simulator.values import Fault

LOAD, STORE, ATOMIC = "load", "store", "atomic"


class Touches(NamedTuple):
    """An entry for each element that a thread touches."""

    addresses: np.ndarray
    threads: np.ndarray
    """Numbered through the whole launch."""
    barriers: np.ndarray
    """How many the thread had passed."""


@dataclass(frozen=True, eq=False)
class Access:
    number: int
    kind: str
    name: str
    touches: Touches


class Log:
    def __init__(self, block_size):
        self._block_size, self._accesses = block_size, defaultdict(list)
        self.count, self._found = 0, {}

    def forget(self):
        """At a barrier of the whole grid."""
        self._found = self.racing_loads()
        self._accesses.clear()

    def add(self, kind, view, touches):
        self._accesses[view.buffer.allocation].append(Access(self.count, kind, view.name, touches))
        self.count += 1

    def racing_loads(self):
        """For each load that races, by its number, which of its entries do. Stores must not."""
        found = dict(self._found)
        for accesses in self._accesses.values():
            if not (writes := [access for access in accesses if access.kind != LOAD]):
                continue
            others = [access for access in accesses if access.kind != ATOMIC]
            for access, races in zip(others, self._races(others, writes), strict=True):
                if races.any() and access.kind == STORE:
                    thread = access.touches.threads[races][0]
                    raise Fault(f"thread {thread} races with another to store to {access.name}")
                if races.any():
                    found[access.number] = races
        return found

    def _races(self, accesses, writes):
        if not accesses:
            return []
        mine, theirs = _joined(accesses), _joined(writes)
        phases = 1 + max(mine.barriers.max(), theirs.barriers.max())
        lowest = min(mine.addresses.min(), theirs.addresses.min())

        def by_block(touches):
            return touches.addresses, touches.threads // self._block_size

        def by_thread(touches):
            return (touches.addresses - lowest) * phases + touches.barriers, touches.threads

        races = _has_rival(*by_block(mine), *by_block(theirs))
        races |= _has_rival(*by_thread(mine), *by_thread(theirs))
        return np.split(races, np.cumsum([len(a.touches.threads) for a in accesses])[:-1])


def _joined(accesses):
    return Touches(*map(np.concatenate, zip(*(access.touches for access in accesses), strict=True)))


def _has_rival(keys, owners, their_keys, their_owners):
    """For each key, whether it is among theirs with an owner other than its own."""
    order = np.argsort(their_keys, kind="stable")
    their_keys, their_owners = their_keys[order], their_owners[order]
    firsts = np.flatnonzero(np.diff(their_keys, prepend=-1))
    least, most = (ufunc.reduceat(their_owners, firsts) for ufunc in (np.minimum, np.maximum))
    place = np.minimum(np.searchsorted(their_keys[firsts], keys), len(firsts) - 1)
    is_found = their_keys[firsts][place] == keys
    return is_found & ((least[place] != owners) | (most[place] != owners))
