"""Real functions on float32 and float64 scalars and vectors, emitted inline as plain arithmetic.

Nothing here calls a C library, and a lane's result never depends on the other lanes.
docs/math.md has the methods and the measured errors.
"""

from collections.abc import Callable

from tenfold.jit.math.division import floor_divide, fmod, remainder
from tenfold.jit.math.exponential import exp, exp2, expm1
from tenfold.jit.math.hyperbolic import arccosh, arcsinh, arctanh, cosh, sinh, tanh
from tenfold.jit.math.inverse_trigonometric import arccos, arcsin, arctan, arctan2
from tenfold.jit.math.logarithm import log, log1p, log2, log10, logaddexp, logaddexp2
from tenfold.jit.math.power import power
from tenfold.jit.math.representation import frexp_exponent, frexp_mantissa, ldexp
from tenfold.jit.math.roots import cbrt, hypot
from tenfold.jit.math.special import erf, erfc, expit, logit
from tenfold.jit.math.trigonometric import cos, sin, tan
from tenfold.jit.values import Value

_FAMILIES: list[list[Callable[..., Value]]] = [
    [exp, exp2, expm1, power, cbrt, hypot],
    [log, log2, log10, log1p, logaddexp, logaddexp2],
    [sin, cos, tan, arcsin, arccos, arctan, arctan2],
    [sinh, cosh, tanh, arcsinh, arccosh, arctanh],
    [erf, erfc, expit, logit],
    [fmod, remainder, floor_divide],
    [ldexp, frexp_mantissa, frexp_exponent],
]

# Keyed by the name of NumPy's or SciPy's ufunc; frexp has an entry for each of its results.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    function.__name__: function for family in _FAMILIES for function in family
}
