"""Where a changing int must be a plain one again, as an axis must. Its value is then guarded."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tenfold.frontend.tracer.values import ARITHMETIC, COMPARISONS, Method, Property, TracedInt
from tenfold.pytree import map_leaves

_OPERATORS = (
    *(f"{prefix}{name}" for name in ARITHMETIC for prefix in ("", "i")),
    *(*COMPARISONS, "neg", "pos", "abs", "invert", "getitem", "setitem"),
)
# These take a traced int wherever they take an int, and ask for its value only if they need it.
TAKE_RUN_TIME_INTS: set[object] = {
    *(getattr(operator, f"__{name}__") for name in _OPERATORS),
    *(divmod, np.where, np.clip, np.full, np.full_like, np.array, np.asarray, np.copyto),
    *(np.isscalar, np.ndim, np.shape, np.result_type, np.isclose, np.allclose),
    *(np.zeros, np.ones, np.empty, np.zeros_like, np.ones_like, np.empty_like, np.broadcast_to),
    *(np.arange, np.linspace, np.logspace, np.eye, np.identity, np.tri),
    *(np.roll, np.tril, np.triu, np.take, np.delete, np.insert, np.pad, np.tile, np.repeat),
    *(np.diag, np.diagonal, np.trace, np.append, np.put, np.searchsorted, np.interp),
    *map(Method, ("clip", "fill", "conjugate")),
    *map(Property, ("real", "imag")),
}


def takes_run_time_ints(function: Any) -> bool:
    is_scalar_type = isinstance(function, type) and issubclass(function, np.generic)
    return is_scalar_type or isinstance(function, np.ufunc) or function in TAKE_RUN_TIME_INTS


def is_changing_int(value: Any) -> bool:
    return type(value) is TracedInt and value.host is not None


def with_plain_ints(value: Any) -> Any:
    return map_leaves(lambda leaf: operator.index(leaf) if is_changing_int(leaf) else leaf, value)
