"""One row for each elementwise ufunc of NumPy. It drives value, dtype and gradient tests."""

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
        """Ours plus NumPy's own error. tests/codegen/test_math.py holds ours to 2 ULP."""
        ulps = 4 if self.name in _APPROXIMATE else 0
        ulps *= 4 if self.name.startswith("logaddexp") else 1  # both cancel near a zero result
        return {"ulps": ulps, "zero_signs": self.name not in _EITHER_ZERO}

    @property
    def is_differentiable(self):
        """Whether it takes a float64 and gives one."""
        return any(t.startswith("d") and "d" in t.partition(">")[2] for t in self.ufunc.types)

    def smooth_operands(self):
        """float64 points inside its domain, and away from its kinks and jumps."""
        first = np.array([0.13, 0.37, 0.62, 0.81, 1.3, 2.7, 4.2])
        first = np.concatenate([first, -first])
        second = np.array([2, -1, 0, 3]) if self.name == "ldexp" else np.array([0.55, -1.7, 2.3])
        grids = [grid.ravel() for grid in np.meshgrid(*[first, second][: self.ufunc.nin])]
        with np.errstate(all="ignore"):
            inside = np.isfinite(np.atleast_2d(self.ufunc(*grids))).all(0)
        return [grid[inside] for grid in grids]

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
