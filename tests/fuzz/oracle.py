"""The two meanings of a program's helpers: one for tenfold, and one that gives the right answer."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np


@dataclass
class Approximate:
    numpy: object
    exact: np.ndarray
    tolerance: np.ndarray
    """NaN where the order of the terms may decide whether they overflow."""


def _approximate(formula, scale, ulps, x, y):
    result = formula(x, y)
    limits, wide = ml_dtypes.finfo(x.dtype.newbyteorder("=")), np.longdouble
    x, y = (np.asarray(v, np.float64).astype(wide) for v in (x, y))
    exact = formula(x, y)
    size = abs(exact) if scale is None else scale(x, y)
    tiny = float(limits.smallest_subnormal) * (1 if scale is None else x.size + 1)
    tolerance = ulps * (size * float(limits.eps) + tiny)
    is_safe = size < float(limits.max) * (1 - ulps * float(limits.eps))
    if scale is None:  # far beyond the largest number, there is no doubt again
        is_safe |= ~(size < float(limits.max) * wide(2))
        rounded = np.asarray(np.asarray(exact, np.float64), limits.dtype).astype(np.float64)
        exact = np.where(np.isfinite(rounded), exact, rounded)
    return Approximate(result, exact, np.where(is_safe, np.nan_to_num(tolerance), np.nan))


def _read_first(value):
    """NumPy can overwrite part of a right-hand side before it reads it; tenfold never does."""
    return value.copy("K") if isinstance(value, np.ndarray) else value


_COMMON = {"np": np, "bfloat16": ml_dtypes.bfloat16}
FOR_NUMPY = _COMMON | {"approximate": _approximate, "read_first": _read_first}
FOR_TENFOLD = _COMMON | {
    "approximate": lambda formula, scale, ulps, x, y: formula(x, y),
    "read_first": lambda value: value,
}
