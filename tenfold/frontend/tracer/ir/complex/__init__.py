"""NumPy's ufuncs on complex numbers, composed from real primitives. This file has the table.

arithmetic.py  exponential.py  inverse.py  power.py     the formulas, by family
pairs.py    double-double arithmetic, for the steps that need it
smooth.py   the textbook formulas, which gradients go through
"""

from collections.abc import Callable

import numpy as np

from tenfold.frontend.tracer.ir.complex import arithmetic, exponential, inverse, power
from tenfold.frontend.tracer.ir.complex.smooth import SMOOTH_FORMULAS
from tenfold.frontend.tracer.ir.terms import ComplexTerm, Term, apply, with_slope_of

Formula = Callable[..., Term]


def _in_each_part(name: str) -> Formula:
    return lambda *z: ComplexTerm(
        apply(name, *(term.real for term in z)), apply(name, *(term.imag for term in z))
    )


def _in_double_precision(formula: Formula) -> Formula:
    """The formula then has only one set of thresholds, and complex64 is rounded only once."""
    return lambda *z: formula(*(term.astype(np.complex128) for term in z)).astype(z[0].dtype)


def _turned(formula: Callable[[ComplexTerm], ComplexTerm]) -> Formula:
    """f(iz) / i, for an odd f with real coefficients: sin from sinh, or arcsinh from arcsin."""
    return lambda z: ComplexTerm(*formula(ComplexTerm(z.imag, z.real)).parts[::-1])


_WIDENED: dict[str, Formula] = {
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "log": exponential.log,
    "log2": lambda z: exponential.log(z).map(lambda part: part * np.log2(np.e)),
    "log10": lambda z: exponential.log(z).map(lambda part: part * np.log10(np.e)),
    "log1p": exponential.log1p,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "sin": _turned(exponential.sinh),
    "cos": lambda z: exponential.cosh(ComplexTerm(-z.imag, z.real)),
    "tan": _turned(exponential.tanh),
    "arcsin": inverse.arcsin,
    "arccos": inverse.arccos,
    "arctan": _turned(inverse.arctanh),
    "arcsinh": _turned(inverse.arcsin),
    "arccosh": inverse.arccosh,
    "arctanh": inverse.arctanh,
}

COMPLEX_FORMULAS: dict[str, Formula] = {
    **{name: _in_each_part(name) for name in ("add", "subtract", "negative", "rint")},
    **{name: _in_double_precision(formula) for name, formula in _WIDENED.items()},
    "multiply": arithmetic.multiply,
    "divide": arithmetic.divide,
    "reciprocal": arithmetic.reciprocal,
    "conjugate": lambda z: ComplexTerm(z.real, -z.imag),
    "absolute": lambda z: apply("hypot", *z.parts),
    "sign": arithmetic.sign,
    "sqrt": arithmetic.sqrt,
    "exp": exponential.exp,
    "power": power.power,
    "float_power": power.power,
    "equal": lambda z, w: (z.real == w.real) & (z.imag == w.imag),
    "not_equal": lambda z, w: (z.real != w.real) | (z.imag != w.imag),
    "less": lambda z, w: arithmetic.precedes(z, w, z.imag < w.imag),
    "less_equal": lambda z, w: arithmetic.precedes(z, w, z.imag <= w.imag),
    "greater": lambda z, w: w < z,
    "greater_equal": lambda z, w: w <= z,
    "maximum": lambda z, w: arithmetic.choose((z != z) | (z >= w), z, w),
    "minimum": lambda z, w: arithmetic.choose((z != z) | (z <= w), z, w),
    "fmax": lambda z, w: arithmetic.choose((w != w) | (z >= w), z, w),
    "fmin": lambda z, w: arithmetic.choose((w != w) | (z <= w), z, w),
    "isnan": lambda z: z != z,
    "isinf": lambda z: (abs(z.real) == np.inf) | (abs(z.imag) == np.inf),
    "isfinite": lambda z: (abs(z.real) < np.inf) & (abs(z.imag) < np.inf),
}


def _with_slope(exact: Formula, smooth: Formula) -> Formula:
    return lambda *z: with_slope_of(exact(*z), lambda: smooth(*z))


COMPLEX_FORMULAS |= {
    name: _with_slope(COMPLEX_FORMULAS[name], smooth) for name, smooth in SMOOTH_FORMULAS.items()
}


ComplexTerm.formulas = COMPLEX_FORMULAS | {"select": arithmetic.choose}
