"""Tells by reference counts whether Python holds an array that a call has given.

y = solver.integrate(t)     # `solver.y` is this very array
y += kick                   # so the program must not write to a copy
"""

import sys
from typing import Any

import numpy as np

from tenfold.frontend.capture.host.predictions import is_plain_tuple


def is_held(value: Any) -> bool:
    """Whether something else holds an array of a result that only its site has a name for."""
    if type(value) is np.ndarray:
        base = value.base is not None and _references_to_base(value) > _ALONE["base"]
        return base or sys.getrefcount(value) > _ALONE["result"]
    return is_plain_tuple(value) and any(
        type(value[n]) is np.ndarray and _references_to_item(value, n) > _ALONE["item"]
        for n in range(len(value))
    )


def _references_to_base(view: np.ndarray) -> int:
    return sys.getrefcount(view.base)


def _references_to_item(items: tuple[Any, ...], n: int) -> int:
    return sys.getrefcount(items[n])


def _counts_if_alone() -> dict[str, int]:
    """They depend on Python's version."""
    result = np.empty(2)[1:]
    return {
        "result": (lambda value: sys.getrefcount(value))(result),
        "base": _references_to_base(result),
        "item": _references_to_item((np.empty(2),), 0),
    }


_ALONE = _counts_if_alone()
