"""The table of elementwise primitives, a row each: types, cost and derivative.

A primitive that is named after a ufunc of NumPy or SciPy means what that ufunc does, including the
answers for division by zero and long shifts. To add one, add its row here and its code under
`tenfold.codegen.math`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import factorial
from typing import Any

import numpy as np
from xdsl.dialects import arith, math
from xdsl.ir import Operation

from tenfold.dialect.operand import Operand, Where


@dataclass(frozen=True)
class Primitive:
    """One elementwise function. `elementwise.py` makes an op of each."""

    name: str
    signature: str
    """Operand and result dtypes: T is the op's own, and other letters are NumPy's type codes."""
    kinds: str
    """The kinds that T may have: bool, int, unsigned, float."""
    cost: int = 1
    """Roughly the instructions that one vector takes."""
    upstream: type[Operation] | None = None
    """The op that means the same on floats; loop nests use it."""
    rule: Callable[..., Any] | None = None
    """The derivative: from a factor `g`, the operands and the result `y`, to `g` times the partial
    derivative by each operand, as an `Operand`, a `Where`, or None for zero. The Jacobian is
    diagonal, so `g` may be a cotangent or a tangent. Every primitive that gives floats has one."""
    has_kink_at_zero: bool = False
    """Whether the rule gives 0 by convention where the result is 0."""
    meaning: str = ""
    """The NumPy code that a primitive means, if there is no ufunc of its name."""

    @property
    def operand_codes(self) -> str:
        return self.signature.partition("->")[0]

    def result_dtype(self, dtype: np.dtype) -> np.dtype:
        return dtype if self.signature[-1] == "T" else np.dtype(self.signature[-1])


def _remainder(g: Operand, a: Operand, b: Operand, y: Operand) -> tuple[Operand, Operand]:
    return g, -g * ((a - y) / b).rint()


def _power(g: Operand, a: Operand, b: Operand, y: Operand) -> tuple[Where, Where]:
    """The derivative of a power. As in PyTorch, it is 0 where a zero base would give 0 * inf."""
    lower = a.power(b - 1)
    of_base = Where(g * b * lower, (b != 0) | (lower.absolute() < np.inf))
    return of_base, Where(g * y * a.log(), (a != 0) | (b < 0))


def _split(g: Operand, is_tie: Operand, *has_lost: Operand) -> tuple[Where, ...]:
    """The derivative of a minimum or a maximum. Equal operands get half each."""
    share = is_tie.select(g * 0.5, g)
    return tuple(Where(share, ~lost) for lost in has_lost)


def _absolute(g: Operand, x: Operand, y: Operand) -> Where:
    return Where(g * x.sign(), x != 0)


def _copysign(g: Operand, a: Operand, b: Operand, y: Operand) -> tuple[Where, None]:
    return Where(g * a.sign() * b.sign(), a != 0), None


def _mantissa(g: Operand, x: Operand, y: Operand) -> Operand:
    return g.ldexp(-x.frexp_exponent().astype(np.int64))


def _arccosh(g: Operand, x: Operand, y: Operand) -> Operand:
    return g / ((x - 1).sqrt() * (x + 1).sqrt())


def _hypot(g: Operand, a: Operand, b: Operand, y: Operand) -> tuple[Where, ...]:
    is_off_origin = y != 0
    return tuple(Where(g * (side / y), is_off_origin) for side in (a, b))


def _arctan2(g: Operand, a: Operand, b: Operand, y: Operand) -> tuple[Where, ...]:
    radius = a.hypot(b)
    is_off_origin = radius != 0
    return tuple(Where(g * (side / radius / radius), is_off_origin) for side in (b, -a))


def _select(g: Operand, c: Operand, *_: Operand) -> tuple[Where | None, ...]:
    return None, Where(g, c, is_strict=True), Where(g, ~c, is_strict=True)


def _shares(g: Operand, a: Operand, b: Operand, scale: float = 1) -> tuple[Operand, Operand]:
    """The derivative of `logaddexp`.

    Equal infinities tie, so that two impossible states of a log-space sum give no NaN.
    """
    lead = ((a == b) & (a.absolute() == np.inf)).select(0, a - b)
    lead = lead if scale == 1 else lead * scale
    return g * lead.expit(), g * (-lead).expit()


def _one_less_x2(x: Operand) -> Operand:
    return (1 - x) * (1 + x)


def _bell(x: Operand) -> Operand:
    return (-x * x).exp() * (2 / np.sqrt(np.pi))


def _polynomial(x: Operand, coefficients: Sequence[float]) -> Operand:
    constant, *rest = coefficients
    return _polynomial(x, rest) * x + constant if rest else x.like(constant)


# B2, B4 and so on: enough for the asymptotic series in float64, from an argument of 8.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)
_ASYMPTOTIC = 8


def _trigamma(x: Operand) -> Operand:
    """By reflection, recurrence and the asymptotic series. Its derivatives are the polygammas."""
    is_negative = x < 0
    z = is_negative.select(1 - x, x)
    far = 1 / (z + _ASYMPTOTIC)
    total = far + far * far * (0.5 + far * _polynomial(far * far, _BERNOULLI))
    for step in reversed(range(_ASYMPTOTIC)):
        inverse = 1 / (z + step)
        total = total + inverse * inverse
    cosecant = np.pi / ((x - x.rint()) * np.pi).sin()
    return is_negative.select(cosecant * cosecant - total, total)


def _digamma_gap(a: Operand, b: Operand) -> Operand:
    """digamma(a) - digamma(a + b). Where they would cancel, their series are subtracted."""
    total, ratio = a + b, b / a
    terms = [0, *(number / (2 * k) for k, number in enumerate(_BERNOULLI, 1))]
    of_total, of_a = (_polynomial(inverse * inverse, terms) for inverse in (1 / total, 1 / a))
    series = of_total - of_a - ratio / total * 0.5 - ratio.log1p()
    is_close = (a > 2 * _ASYMPTOTIC) & (ratio.absolute() < 0.5)
    return is_close.select(series, a.digamma() - total.digamma())


def _betaln(g: Operand, a: Operand, b: Operand, y: Operand) -> tuple[Operand, Operand]:
    return g * _digamma_gap(a, b), g * _digamma_gap(b, a)


def _x_log(g: Operand, x: Operand, argument: Operand, log: Operand) -> tuple[Operand, Where]:
    """The derivative of x log(argument), which is 0 all along x = 0."""
    return g * log, Where(g * (x / argument), (x != 0) | (argument != 0))


def _i1(g: Operand, x: Operand, y: Operand) -> Operand:
    """Near zero the derivatives of the quotient cancel, so there it is the Taylor series."""
    terms = [(k + 0.5) / (4**k * factorial(k) * factorial(k + 1)) for k in range(10)]
    return g * (x.absolute() < 1).select(_polynomial(x * x, terms), x.i0() - y / x)


_ROOT_2_PI, _HALF_ROOT_PI = np.sqrt([2 * np.pi, np.pi / 4]).tolist()
_LOG_2, _LOG_10 = np.log([2, 10]).tolist()

UNARY, BINARY, COMPARISON = "T->T", "TT->T", "TT->?"

_TABLE = (
    Primitive("add", BINARY, "iuf", 1, arith.AddfOp, lambda g, a, b, y: (g, g)),
    Primitive("subtract", BINARY, "iuf", 1, arith.SubfOp, lambda g, a, b, y: (g, -g)),
    Primitive("multiply", BINARY, "iuf", 1, arith.MulfOp, lambda g, a, b, y: (g * b, g * a)),
    Primitive("divide", BINARY, "f", 8, arith.DivfOp, lambda g, a, b, y: (g / b, -g / b * y)),
    Primitive("floor_divide", BINARY, "iuf", 40, rule=lambda g, a, b, y: (None, None)),
    Primitive("remainder", BINARY, "iuf", 30, rule=_remainder),
    Primitive("fmod", BINARY, "iuf", 30, rule=_remainder),
    Primitive("power", BINARY, "iuf", 60, math.PowFOp, _power),
    Primitive("negative", UNARY, "iuf", 1, arith.NegfOp, lambda g, x, y: -g),
    Primitive("absolute", UNARY, "if", 1, math.AbsFOp, _absolute, has_kink_at_zero=True),
    Primitive("minimum", BINARY, "iuf", 2, rule=lambda g, a, b, y: _split(g, a == b, a > b, a < b)),
    Primitive("maximum", BINARY, "iuf", 2, rule=lambda g, a, b, y: _split(g, a == b, a < b, a > b)),
    Primitive("equal", COMPARISON, "biuf"),
    Primitive("not_equal", COMPARISON, "biuf"),
    Primitive("less", COMPARISON, "biuf"),
    Primitive("less_equal", COMPARISON, "biuf"),
    Primitive("greater", COMPARISON, "biuf"),
    Primitive("greater_equal", COMPARISON, "biuf"),
    Primitive("select", "?TT->T", "biuf", rule=_select, meaning="`np.where`"),
    Primitive("bitwise_and", BINARY, "biu"),
    Primitive("bitwise_or", BINARY, "biu"),
    Primitive("bitwise_xor", BINARY, "biu"),
    Primitive("invert", UNARY, "biu"),
    Primitive("left_shift", BINARY, "iu", 3),
    Primitive("right_shift", BINARY, "iu", 3),
    Primitive("bitwise_count", "T->B", "iu", 8),
    Primitive("byteswap", UNARY, "u", meaning="`np.ndarray.byteswap`"),
    Primitive("gcd", BINARY, "iu", 200),
    Primitive("floor", UNARY, "f", 1, math.FloorOp, lambda g, x, y: None),
    Primitive("ceil", UNARY, "f", 1, math.CeilOp, lambda g, x, y: None),
    Primitive("trunc", UNARY, "f", 1, math.TruncOp, lambda g, x, y: None),
    Primitive("rint", UNARY, "f", 1, math.RoundEvenOp, lambda g, x, y: None),
    Primitive("copysign", BINARY, "f", 2, math.CopySignOp, _copysign, has_kink_at_zero=True),
    Primitive("ldexp", "Tq->T", "f", 40, rule=lambda g, x, n, y: (g.ldexp(n), None)),
    Primitive("frexp_mantissa", UNARY, "f", 10, rule=_mantissa, meaning="`np.frexp(x)[0]`"),
    Primitive("frexp_exponent", "T->i", "f", 10, meaning="`np.frexp(x)[1]`"),
    Primitive("sqrt", UNARY, "f", 12, math.SqrtOp, lambda g, x, y: g / (2 * y)),
    Primitive("cbrt", UNARY, "f", 50, math.CbrtOp, lambda g, x, y: g / (3 * y * y)),
    Primitive("hypot", BINARY, "f", 20, rule=_hypot, has_kink_at_zero=True),
    Primitive("exp", UNARY, "f", 18, math.ExpOp, lambda g, x, y: g * y),
    Primitive("exp2", UNARY, "f", 17, math.Exp2Op, lambda g, x, y: g * y * _LOG_2),
    Primitive("expm1", UNARY, "f", 24, math.ExpM1Op, lambda g, x, y: g * x.exp()),
    Primitive("log", UNARY, "f", 20, math.LogOp, lambda g, x, y: g / x),
    Primitive("log2", UNARY, "f", 24, math.Log2Op, lambda g, x, y: g / (x * _LOG_2)),
    Primitive("log10", UNARY, "f", 24, math.Log10Op, lambda g, x, y: g / (x * _LOG_10)),
    Primitive("log1p", UNARY, "f", 36, math.Log1pOp, lambda g, x, y: g / (1 + x)),
    Primitive("logaddexp", BINARY, "f", 60, rule=lambda g, a, b, y: _shares(g, a, b)),
    Primitive("logaddexp2", BINARY, "f", 60, rule=lambda g, a, b, y: _shares(g, a, b, _LOG_2)),
    Primitive("sin", UNARY, "f", 26, math.SinOp, lambda g, x, y: g * x.cos()),
    Primitive("cos", UNARY, "f", 26, math.CosOp, lambda g, x, y: -g * x.sin()),
    Primitive("tan", UNARY, "f", 47, math.TanOp, lambda g, x, y: g * (1 + y * y)),
    Primitive("arcsin", UNARY, "f", 25, math.AsinOp, lambda g, x, y: g / _one_less_x2(x).sqrt()),
    Primitive("arccos", UNARY, "f", 27, math.AcosOp, lambda g, x, y: -g / _one_less_x2(x).sqrt()),
    Primitive("arctan", UNARY, "f", 30, math.AtanOp, lambda g, x, y: g / (1 + x * x)),
    Primitive("arctan2", BINARY, "f", 50, math.Atan2Op, _arctan2),
    Primitive("sinh", UNARY, "f", 32, math.SinhOp, lambda g, x, y: g * x.cosh()),
    Primitive("cosh", UNARY, "f", 28, math.CoshOp, lambda g, x, y: g * x.sinh()),
    Primitive("tanh", UNARY, "f", 26, math.TanhOp, lambda g, x, y: g * (1 - y * y)),
    Primitive("arcsinh", UNARY, "f", 60, math.AsinhOp, lambda g, x, y: g / x.hypot(1)),
    Primitive("arccosh", UNARY, "f", 60, math.AcoshOp, _arccosh),
    Primitive("arctanh", UNARY, "f", 45, math.AtanhOp, lambda g, x, y: g / _one_less_x2(x)),
)
# The ufuncs of `scipy.special`.
_SPECIAL = (
    Primitive("erf", UNARY, "f", 26, math.ErfOp, lambda g, x, y: g * _bell(x)),
    Primitive("erfc", UNARY, "f", 65, rule=lambda g, x, y: -g * _bell(x)),
    Primitive("expit", UNARY, "f", 34, rule=lambda g, x, y: g * y * (1 - y)),
    Primitive("logit", UNARY, "f", 45, rule=lambda g, x, y: g / (x * (1 - x))),
    Primitive("ndtr", UNARY, "f", 75, rule=lambda g, x, y: g * (x * x * -0.5).exp() / _ROOT_2_PI),
    Primitive("ndtri", UNARY, "f", 120, rule=lambda g, x, y: g * (y * y * 0.5).exp() * _ROOT_2_PI),
    Primitive("erfinv", UNARY, "f", 110, rule=lambda g, x, y: g * (y * y).exp() * _HALF_ROOT_PI),
    Primitive("erfcinv", UNARY, "f", 115, rule=lambda g, x, y: -g * (y * y).exp() * _HALF_ROOT_PI),
    Primitive("gamma", UNARY, "f", 180, rule=lambda g, x, y: g * y * x.digamma()),
    Primitive("gammaln", UNARY, "f", 140, rule=lambda g, x, y: g * x.digamma()),
    Primitive("digamma", UNARY, "f", 120, rule=lambda g, x, y: g * _trigamma(x)),
    Primitive("betaln", BINARY, "f", 450, rule=_betaln),
    Primitive("xlogy", BINARY, "f", 55, rule=lambda g, a, b, y: _x_log(g, a, b, b.log())),
    Primitive("xlog1py", BINARY, "f", 70, rule=lambda g, a, b, y: _x_log(g, a, 1 + b, b.log1p())),
    Primitive("i0", UNARY, "f", 130, rule=lambda g, x, y: g * x.i1()),
    Primitive("i1", UNARY, "f", 135, rule=_i1),
)
PRIMITIVES = {primitive.name: primitive for primitive in (*_TABLE, *_SPECIAL)}
SCIPY_UFUNCS = tuple(primitive.name for primitive in _SPECIAL)
