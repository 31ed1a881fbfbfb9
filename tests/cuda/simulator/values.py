"""What the threads hold in one SSA value, and which parts of it cannot be trusted."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from xdsl.dialects.builtin import IndexType

from tenfold.dialect.types import dtype_of, element_of

# Poison is a number for its cause, and 0 where there is none.
POISON = np.dtype(np.int16)
CLEAN, UNWRITTEN = POISON.type(0), POISON.type(1)
_CAUSES = ["nothing", "memory that was never written"]


class Fault(AssertionError):
    """The program is wrong, whatever values it happens to give."""


@dataclass(frozen=True)
class Value:
    data: np.ndarray
    """A vector's axes, and then one for the threads. That has extent 1 if they all agree."""
    poison: np.ndarray = CLEAN
    """Broadcasts against `data`."""

    def trusted(self, where, use):
        """The data, which must not be poison in these threads."""
        if self.poison.any():
            refuse_poison(self.poison * where, use)
        return self.data

    def rearranged(self, pick):
        """Move lanes or threads about, by a function of an array. Poison moves with them."""
        if not self.poison.any():
            return Value(pick(self.data))
        return Value(*map(pick, np.broadcast_arrays(self.data, self.poison)))


def uniform(number, dtype=np.int64):
    return Value(np.array([number], dtype))


def derived(data, *sources):
    """A value that is poison wherever one of its sources is."""
    return Value(data, reduce(np.maximum, (source.poison for source in sources), CLEAN))


def chosen(condition, yes, no):
    """The value that is not chosen does no harm."""
    if not isinstance(yes, Value) or not isinstance(no, Value):  # buffers, on which all agree
        return yes if condition.data.any() else no
    poison = condition.poison
    if yes.poison.any() or no.poison.any():
        poison = np.maximum(poison, np.where(condition.data, yes.poison, no.poison))
    return Value(np.where(condition.data, yes.data, no.data), poison)


def poison_for(cause):
    if cause not in _CAUSES:
        _CAUSES.append(cause)
    return POISON.type(_CAUSES.index(cause))


def refuse_poison(poison, use):
    if poison.any():
        raise Fault(f"{use} depends on {_CAUSES[poison.max()]}")


def dtype_in(type):
    """Like `dtype_of`, and an index is an int64."""
    return np.dtype(np.int64) if isinstance(element_of(type), IndexType) else dtype_of(type)
