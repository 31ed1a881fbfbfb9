"""The `math` and `cmath` modules on run-time scalars, with Python's errors."""

from __future__ import annotations

import cmath
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from tenfold.frontend.numpy.elementwise.formulas import FORMULAS
from tenfold.frontend.numpy.scalars import floats, integers
from tenfold.frontend.numpy.scalars.conversions import as_int, int_term, is_scalar
from tenfold.frontend.numpy.scalars.errors import Errors, are_known, computed
from tenfold.frontend.numpy.scalars.floats import is_finite, require_finite
from tenfold.frontend.tracer.constants import evaluate
from tenfold.frontend.tracer.ir.terms import ComplexTerm, Term, apply, select
from tenfold.frontend.tracer.scalar_kinds import (
    COMPLEX,
    FLOAT,
    INT,
    is_huge,
    python_number,
    scalar_term,
)
from tenfold.frontend.tracer.shape_env import MAX_INT, MIN_INT

Formula = Callable[..., Any]

_NUMPY_NAMES = {name: f"arc{name[1:]}" for name in ("asin", "acos", "atan", "atan2")}
_NUMPY_NAMES |= {f"{name}h": f"arc{name[1:]}h" for name in ("asin", "acos", "atan")}
_NUMPY_NAMES["fabs"] = "absolute"


def _require_domain(errors: Errors, holds: Callable[[], Term]) -> None:
    errors.unless(holds, ValueError, "math domain error")


def _plain(name: str) -> Formula:
    return lambda errors, *terms: FORMULAS[_NUMPY_NAMES.get(name, name)](*terms)


def _defined_unless(is_outside: Callable[..., Term], name: str) -> Formula:
    """NaN is in every domain."""

    def formula(errors: Errors, *terms: Term) -> Any:
        _require_domain(errors, lambda: ~is_outside(*terms))
        return _plain(name)(errors, *terms)

    return formula


def _growing(name: str) -> Formula:
    return lambda errors, x: require_finite(errors, _plain(name)(errors, x), x)


def _logarithm(is_outside: Callable[[Term], Term]) -> Formula:
    log = _defined_unless(is_outside, "log")

    def formula(errors: Errors, x: Term, base: Term | None = None) -> Any:
        if base is None:
            return log(errors, x)
        if base.kind == "f" and base.constant == 2:  # exact at powers, for `int(math.log(n, 2))`
            return _defined_unless(is_outside, "log2")(errors, x)
        return floats.FLOAT_FORMULAS[operator.truediv](errors, log(errors, x), log(errors, base))

    return formula


def _lgamma(errors: Errors, x: Term) -> Term:
    """Unlike SciPy's, it is infinite and positive at -inf."""
    x = select(x == -math.inf, math.inf, x)
    return require_finite(errors, _defined_unless(_is_pole, "gammaln")(errors, x), x)


def _gamma(errors: Errors, x: Term) -> Term:
    return require_finite(errors, _defined_unless(_is_pole, "gamma")(errors, x), x)


def _is_pole(x: Term) -> Term:
    return (x <= 0) & (apply("floor", x) == x)


def _hypot(errors: Errors, first: Term, *rest: Term) -> Term:
    return functools.reduce(functools.partial(apply, "hypot"), rest, first if rest else abs(first))


def _ldexp(errors: Errors, x: Term, exponent: Term) -> Term:
    return require_finite(errors, apply("ldexp", x, exponent), x)


def _frexp(errors: Errors, x: Term) -> tuple[Term, Term]:
    exponent = select(is_finite(x), apply("frexp_exponent", x), 0)
    return apply("frexp_mantissa", x), exponent.astype(INT)


def _isclose(errors: Errors, a: Term, b: Term, rel_tol: Term, abs_tol: Term) -> Term:
    errors.unless(
        lambda: ~((rel_tol < 0) | (abs_tol < 0)), ValueError, "tolerances must be non-negative"
    )
    gap = abs(b - a)
    is_near = (gap <= rel_tol * abs(a)) | (gap <= rel_tol * abs(b)) | (gap <= abs_tol)
    return (a == b) | (is_near & is_finite(a) & is_finite(b))


def _gcd(errors: Errors, first: Term, *rest: Term) -> Term:
    result = functools.reduce(functools.partial(apply, "gcd"), rest, first if rest else abs(first))
    if any(integers.may_be(term, MIN_INT) for term in (first, *rest)):
        errors.overflow_unless(lambda: result >= 0)
    return result


def _lcm(errors: Errors, first: Term, *rest: Term) -> Term:
    for term in rest:  # the primitive's 0 // 0 is 0
        first = integers.multiply(errors, first // apply("gcd", first, term), term)
    return integers.absolute(errors, first)


def _isqrt(errors: Errors, n: Term) -> Term:
    integers.require_range(
        errors, n, 0, MAX_INT, ValueError, "isqrt() argument must be nonnegative"
    )
    root = apply("sqrt", n.astype(FLOAT)).astype(INT)
    return root - (root * root > n).astype(INT)  # rounding can only carry it up to the next root


def _phase(errors: Errors, z: ComplexTerm) -> Term:
    return apply("arctan2", z.imag, z.real)


def _polar(errors: Errors, z: ComplexTerm) -> tuple[Term, Term]:
    return require_finite(errors, abs(z), z), _phase(errors, z)


def _rect(errors: Errors, radius: Term, angle: Term) -> Term:
    _require_domain(errors, lambda: (abs(angle) != math.inf) | ~(abs(radius) > 0))
    real, imag = radius * apply("cos", angle), radius * apply("sin", angle)
    return ComplexTerm(real, select(angle == 0, angle * apply("copysign", 1, radius), imag))


def _call(function: Any, formula: Formula, kinds: tuple[str, ...], /, *args: Any) -> Any:
    """`kinds` has NumPy's letters for what each operand may be; the last serves for any more."""
    wanted = [kinds[min(number, len(kinds) - 1)] for number in range(len(args))]
    if not all(map(is_scalar, args, wanted)):
        return NotImplemented
    if any(is_huge(arg) and "f" not in kind for arg, kind in zip(args, wanted, strict=True)):
        return NotImplemented
    # Python raises its own TypeError here for the wrong number of operands.
    inside = 2.0 if function is math.acosh else 0.5
    sample = function(*(inside if "f" in kind else 1 for kind in wanted))
    if are_known(args) and isinstance(sample, bool | tuple):
        return evaluate(function, args, {}) if isinstance(sample, bool) else NotImplemented

    def traced(errors: Errors) -> Any:
        terms = [
            scalar_term(arg, COMPLEX if "c" in kind else FLOAT)
            if "f" in kind
            else int_term(errors, arg)
            for arg, kind in zip(args, wanted, strict=True)
        ]
        result = formula(errors, *terms)
        return tuple(map(python_number, result)) if type(result) is tuple else python_number(result)

    return computed(function, args, traced)


def _close(kinds: str, a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    tolerances = (rel_tol, abs_tol)
    is_taken = is_scalar(a, kinds) and is_scalar(b, kinds) and all(map(is_scalar, tolerances))
    if not is_taken or are_known((a, b, *tolerances)):
        return NotImplemented
    numbers = (scalar_term(number, COMPLEX if "c" in kinds else FLOAT) for number in (a, b))
    limits = (scalar_term(tolerance, FLOAT) for tolerance in tolerances)
    return python_number(_isclose(Errors(), *numbers, *limits))


def _distance(p: Any, q: Any, /) -> Any:
    p, q = tuple(p), tuple(q)
    if are_known((*p, *q)) or len(p) != len(q) or not all(map(is_scalar, (*p, *q))):
        return math.dist(p, q)
    gaps = (scalar_term(a, FLOAT) - scalar_term(b, FLOAT) for a, b in zip(p, q, strict=True))
    return python_number(_hypot(Errors(), *gaps))


_OF_REALS: dict[str, Formula] = {
    **{name: _plain(name) for name in ("fabs", "cbrt", "atan", "atan2", "tanh", "asinh", "modf")},
    **{name: _plain(name) for name in ("erf", "erfc", "copysign", "nextafter")},
    **{name: _plain(name) for name in ("isnan", "isinf", "isfinite")},
    **{name: _growing(name) for name in ("exp", "exp2", "expm1", "sinh", "cosh")},
    **{name: _defined_unless(lambda x: abs(x) == math.inf, name) for name in ("sin", "cos", "tan")},
    **{name: _defined_unless(lambda x: abs(x) > 1, name) for name in ("asin", "acos")},
    **{name: _defined_unless(lambda x: x <= 0, name) for name in ("log2", "log10")},
    "log": _logarithm(lambda x: x <= 0),
    "log1p": _defined_unless(lambda x: x <= -1, "log1p"),
    "sqrt": _defined_unless(lambda x: x < 0, "sqrt"),
    "acosh": _defined_unless(lambda x: x < 1, "acosh"),
    "atanh": _defined_unless(lambda x: abs(x) >= 1, "atanh"),
    "fmod": _defined_unless(
        lambda a, b: ((abs(a) == math.inf) & (b == b)) | ((b == 0) & (a == a)), "fmod"
    ),
    "pow": functools.partial(floats.power, at_zero=ValueError),
    "lgamma": _lgamma,
    "gamma": _gamma,
    "hypot": _hypot,
    "frexp": _frexp,
    "radians": lambda errors, x: x * (math.pi / 180),
    "degrees": lambda errors, x: x * (180 / math.pi),
}
_OF_COMPLEX: dict[str, Formula] = {
    **{name: _plain(name) for name in ("sqrt", "tan", "tanh", "asin", "acos", "asinh", "acosh")},
    **{name: _plain(name) for name in ("isnan", "isinf", "isfinite")},
    **{name: _growing(name) for name in ("exp", "sin", "cos", "sinh", "cosh")},
    "log": _logarithm(lambda z: z == 0),
    "log10": _defined_unless(lambda z: z == 0, "log10"),
    "atan": _defined_unless(lambda z: (z == 1j) | (z == -1j), "atan"),
    "atanh": _defined_unless(lambda z: (z == 1) | (z == -1), "atanh"),
    "phase": _phase,
    "polar": _polar,
}
_TABLE: list[tuple[Any, Formula, tuple[str, ...]]] = [
    *((getattr(math, name), formula, ("biuf",)) for name, formula in _OF_REALS.items()),
    *((getattr(cmath, name), formula, ("biufc",)) for name, formula in _OF_COMPLEX.items()),
    (math.gcd, _gcd, ("biu",)),
    (math.lcm, _lcm, ("biu",)),
    (math.isqrt, _isqrt, ("biu",)),
    (math.ldexp, _ldexp, ("biuf", "biu")),
    (cmath.rect, _rect, ("biuf",)),
]
MATH_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{row[0]: functools.partial(_call, *row) for row in _TABLE},
    math.floor: functools.partial(as_int, rounding="floor"),
    math.ceil: functools.partial(as_int, rounding="ceil"),
    math.trunc: as_int,
    math.isclose: functools.partial(_close, "biuf"),
    cmath.isclose: functools.partial(_close, "biufc"),
    math.dist: _distance,
}
