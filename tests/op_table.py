"""One row for each elementwise ufunc of NumPy. The value and dtype tests are driven by it."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

_APPROXIMATE = {
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "power", "float_power", "cbrt"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "hypot"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "logaddexp", "logaddexp2"),
}
_EITHER_ZERO = {"maximum", "minimum", "fmax", "fmin"}


@dataclass(frozen=True)
class Op:
    ufunc: np.ufunc

    @property
    def name(self):
        return self.ufunc.__name__

    @property
    def tolerance(self):
        """Ours plus NumPy's own error. tests/jit/test_math.py holds ours to 2 ULP."""
        ulps = 4 if self.name in _APPROXIMATE else 0
        ulps *= 4 if self.name.startswith("logaddexp") else 1  # both cancel near a zero result
        return {"ulps": ulps, "zero_signs": self.name not in _EITHER_ZERO}

    def operands(self, dtype):
        """Every combination of the dtype's awkward values."""
        grids = np.meshgrid(*[values(dtype)] * self.ufunc.nin)
        first, *rest = (grid.ravel() for grid in grids)
        if self.name == "ldexp":
            rest = [
                np.resize(np.array([0, 1, -1, 12, -20, 200, -1100, 2**31 - 1], "i4"), first.size)
            ]
        if self.name == "power" and dtype.kind == "i":
            rest = [np.maximum(rest[0], 0)]
        if self.name == "reciprocal" and dtype.kind in "biu":
            first = first[first != 0]  # the cast of infinity is unspecified
        return [first, *rest]


def values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        small = [0, 1, 2, 3, 7, 8, 12, 31, 32, 63, 64, 100, -1, -2, -7, -12, -100]
        edges = [limits.min, limits.min + 1, limits.max - 1, limits.max, limits.max // 3]
        return np.array([n for n in small + edges if n >= limits.min], dtype)
    limits = ml_dtypes.finfo(dtype)
    sizes = [0.0, 0.1, 0.5, 0.75, 1.0, 1.5, 2.0, 2.5, 3.0, 7.3, 100.0, np.inf]
    sizes += [float(n) for n in (limits.smallest_subnormal, limits.tiny, limits.max)]
    return np.array([*sizes, *(-size for size in sizes), np.nan]).astype(dtype)


OPS = [
    Op(ufunc)
    for name, ufunc in sorted(vars(np).items())
    if isinstance(ufunc, np.ufunc) and name == ufunc.__name__
    if ufunc.signature is None and name != "isnat"
]
