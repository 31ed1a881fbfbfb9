"""Tells by reference counts whether Python holds an array that a call has given.

After `y = solver.integrate(t)`, `solver.y` is that very array, so `y += 1` must not go to a copy.
"""

import sys
from typing import Any

import numpy as np

from tenfold.frontend.capture.host.predictions import is_plain_tuple


def is_held(items: tuple[Any, ...], names: int = 0) -> bool:
    """Whether an array in a tuple has other holders than that tuple and so many variables."""
    for n in range(len(items)):
        if type(items[n]) is np.ndarray:
            base = (items[n].base,)
            if _holders(items, n) > names or (base[0] is not None and _holders(base, 0) > 1):
                return True
        elif is_plain_tuple(items[n]) and is_held(items[n]):
            return True
    return False


def _holders(items: tuple[Any, ...], n: int) -> int:
    """Those of an item, besides its tuple. A parameter would count or not, by Python's version."""
    alone = (object(),)
    return sys.getrefcount(items[n]) - sys.getrefcount(alone[0])
