"""Which functions take arrays whose extents or strides are run-time values.

`==` between sizes is false unless they are sure to be equal, so a function that has not been
written with that in mind could go wrong silently. Any that is not listed here is refused.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tenfold.frontend.numpy.registry import find
from tenfold.frontend.traced import ARITHMETIC, COMPARISONS

_OPERATORS = (
    *(f"{prefix}{name}" for name in ARITHMETIC for prefix in ("", "i")),
    *(*COMPARISONS, "neg", "pos", "abs", "invert", "getitem", "setitem"),
)
_MODULES = """conveniences convolution padding rearranging sampling taking
aliases compaction creation einsum indexing inspection joining norms operators
parts products ranges reductions statistics ufunc_at ufunc_methods ufuncs views""".split()  # noqa: SIM905
TAKE_RUN_TIME_EXTENTS: set[object] = {
    *(getattr(operator, f"__{name}__") for name in _OPERATORS),
    *(np.linspace, np.logspace, np.take, np.isclose, np.round, np.select, np.nan_to_num),
}


def takes_run_time_extents(function: Any) -> bool:
    implementation: Any = find(function)
    module = getattr(implementation, "func", implementation).__module__.rpartition(".")[2]
    return module in _MODULES or function in TAKE_RUN_TIME_EXTENTS
