"""Which functions take arrays whose extents or strides are run-time values.

`==` between sizes is false unless they are sure to be equal, so a function that has not been
written with that in mind could go wrong silently. Any that is not listed here is refused.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tenfold.frontend.traced import ARITHMETIC, COMPARISONS, Method, Property

_OPERATORS = (
    *(f"{prefix}{name}" for name in ARITHMETIC for prefix in ("", "i")),
    *(*COMPARISONS, "neg", "pos", "abs", "invert", "getitem", "setitem"),
)
TAKE_RUN_TIME_EXTENTS: set[object] = {
    *(getattr(operator, f"__{name}__") for name in _OPERATORS),
    *(np.sum, Method("sum"), Method("copy"), Property("T")),
}


def takes_run_time_extents(function: Any) -> bool:
    return isinstance(function, np.ufunc) or function in TAKE_RUN_TIME_EXTENTS
