"""The ufuncs that are not primitives of the dialect, composed from those that are.

Each takes terms in the dtypes of the loop that NumPy chose, and gives that loop's results.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from xdsl.ir import Operation

from tenfold.dialect.elementwise import primitive_of
from tenfold.dialect.primitives import PRIMITIVES
from tenfold.dialect.tensor.gradients import SurrogateOp
from tenfold.dialect.tensor.values import ConvertOp
from tenfold.dialect.types import BOOL
from tenfold.frontend.tracer.ir.complex import COMPLEX_FORMULAS
from tenfold.frontend.tracer.ir.terms import Term, apply, check, constant, select, with_slope_of
from tenfold.frontend.tracer.trace import current

Formula = Callable[..., Term | tuple[Term, ...]]


def _never(x: Term) -> Term:
    return constant(False, BOOL)


def _identity(x: Term) -> Term:
    return x


def _by_kind(**formulas: Formula) -> Formula:
    """Choose by the first operand's kind; each keyword is a string of kind letters."""
    return lambda x, *rest: next(f for kinds, f in formulas.items() if x.kind in kinds)(x, *rest)


def _primitive(name: str) -> Formula:
    return partial(apply, name)


def _logical(name: str) -> Formula:
    return lambda *terms: apply(name, *(term.astype(BOOL) for term in terms))


def _compare(name: str) -> Formula:
    def compare(a: Term, b: Term) -> Term:
        if a.dtype == b.dtype:
            return apply(name, a, b)
        # int64 with uint64, which no dtype holds both of: a negative value is simply the smaller.
        signed, below = (a, (-1, 0)) if a.kind == "i" else (b, (0, -1))
        if_negative = bool(getattr(np, name)(*below))
        return select(signed < 0, if_negative, apply(name, a.astype("u8"), b.astype("u8")))

    return compare


def repeated_product(x: Term, count: int) -> Term:
    if count <= 1:
        return x if count else x.like(1)
    square = repeated_product(x, count // 2)
    return square * square * x if count % 2 else square * square


def _integer_power(base: Term, exponent: Term) -> Term:
    if 0 in (*base.shape, *exponent.shape):
        return base
    message = "Integers to negative integer powers are not allowed."
    if exponent.constant is not None:
        if exponent.constant < 0:
            raise ValueError(message)
        return repeated_product(base, int(exponent.constant))
    if exponent.kind == "i":
        check(exponent >= 0, ValueError, message)
    return apply("power", base, exponent)


# NumPy takes these sources when the exponent is one number, and they differ from pow in the last
# bit or at -inf.
_EXACT_POWERS: dict[float, Callable[[Term], Term]] = {
    2: lambda x: x * x,
    0.5: lambda x: apply("sqrt", x),
    -1: lambda x: 1 / x,
}


def _has_higher_derivatives() -> bool:
    return len(current().open_gradients) > 1


def _operands_of(term: Term, name: str) -> list[Term]:
    """A term's operands, if the primitive of this name gave it."""
    op = term.value.owner
    if isinstance(op, Operation) and getattr(primitive_of(op), "name", None) == name:
        return list(map(Term, op.operands))
    return []


def _without_kink(power: Term, base: Term, exponent: float | None) -> Term:
    """A length has no second derivative at 0, but its even powers have."""
    if exponent is None or not exponent >= 2 or base.kind != "f" or not _has_higher_derivatives():
        return power
    if isinstance(op := base.value.owner, SurrogateOp):
        squares = _operands_of(Term(op.inputs[0]), "sqrt")
    else:
        squares = [side * side for side in _operands_of(base, "hypot")]
    if not squares or exponent % 2:
        return power
    total = sum(squares[1:], squares[0])
    return with_slope_of(power, lambda: _plain_power(total, total.like(exponent / 2)))


def _multiply(a: Term, b: Term) -> Term:
    is_square = a.kind == "f" and a.value is b.value
    return _without_kink(a * b, a, 2) if is_square else a * b


def _real_power(base: Term, exponent: Term) -> Term:
    return _without_kink(_plain_power(base, exponent), base, exponent.constant)


def scalar_power(base: Term, exponent: Term) -> Term:
    """The `**` of NumPy's real scalars. It is C's `pow`, whose root of -0.0 or -inf is positive."""
    if exponent.constant in (None, 0.5):
        lifted = select(base == -np.inf, np.inf, _without_negative_zero(base))
        base = lifted if exponent.constant else select(exponent == 0.5, lifted, base)
    return _real_power(base, exponent)


def _plain_power(base: Term, exponent: Term) -> Term:
    is_array = any(extent not in (0, 1) for extent in exponent.shape) or (
        exponent.shape == (1,) and base.shape in ((), (1,))  # NumPy does not broadcast that one
    )
    if base.dtype.itemsize < 4 or is_array:
        return apply("power", base, exponent)
    if (number := exponent.constant) is not None:
        if number in (0, 1, 3, 4):  # longer products would pass 2 ULP
            return repeated_product(base, int(number))
        return _EXACT_POWERS.get(number, lambda x: apply("power", x, exponent))(base)
    result = apply("power", base, exponent)
    for number, formula in _EXACT_POWERS.items():
        result = select(exponent == number, formula(base), result)
    if isinstance(exponent.value.owner, ConvertOp):  # an int, which earlier calls had as a constant
        for number in (3, 4):
            result = select(exponent == number, repeated_product(base, number), result)
    return with_slope_of(result, lambda: apply("power", base, exponent))


def length_from(squares: Term, sizes: Callable[[], Term]) -> Term:
    """The root of a sum of squares. As in PyTorch, its gradient at the origin is 0.

    `sizes` sums the absolute values instead. Higher derivatives learn of the kink from those.
    """
    root = apply("sqrt", squares)
    at_origin = sizes().astype(root.dtype) if _has_higher_derivatives() else 0
    return with_slope_of(root, lambda: select(squares == 0, at_origin, root))


def _without_negative_zero(x: Term) -> Term:
    """Except in bfloat16, where ml_dtypes keeps it."""
    return x + 0.0 if x.dtype.kind == "f" else x


def _sign(x: Term) -> Term:
    if x.kind != "f":
        return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)
    sign = select(x > 0, 1, select(x < 0, -1, _without_negative_zero(x)))
    return with_slope_of(sign, lambda: x.like(0))


def _ignoring_nan(name: str) -> Formula:
    return lambda a, b: select(a != a, b, select(b != b, a, apply(name, a, b)))


def _rescale(top: float, bottom: float) -> Formula:
    def rescale(x: Term) -> Term:
        wide = x.astype(np.float64 if x.dtype.itemsize == 8 else np.float32)
        return (wide * (wide.like(top) / bottom)).astype(x.dtype)

    return rescale


def _lcm(a: Term, b: Term) -> Term:
    x, y = (abs(term).astype(f"u{a.dtype.itemsize}") for term in (a, b))
    return (x // apply("gcd", x, y) * y).astype(a.dtype)


def _modf(x: Term) -> tuple[Term, Term]:
    whole = apply("trunc", x)
    rest = select(abs(x) == np.inf, 0, x - whole)
    return with_slope_of(apply("copysign", rest, x), lambda: rest), whole


def _nextafter(x: Term, toward: Term) -> Term:
    bits = x.bitcast(f"u{x.dtype.itemsize}")
    stepped = select((x < toward) == (x > 0), bits + 1, bits - 1).bitcast(x.dtype)
    smallest = apply("copysign", bits.like(1).bitcast(x.dtype), toward)
    # Between two zeros, which one float16 gives depends on the version of NumPy.
    gives_toward = np.signbit(np.nextafter(x.dtype.type(0), -x.dtype.type(0)))
    moved = select(x == toward, toward if gives_toward else x, select(x == 0, smallest, stepped))
    return with_slope_of(select((x != x) | (toward != toward), np.nan, moved), lambda: x)


def _spacing(x: Term) -> Term:
    infinity = x.like(np.inf)
    if x.dtype != np.float16:  # NumPy's float16 measures upwards, and the others away from zero
        infinity = apply("copysign", infinity, _without_negative_zero(x))
    return select(abs(x) == np.inf, np.nan, _nextafter(x, infinity) - x)


def _clip(x: Term, low: Term, high: Term) -> Term:
    raised = FORMULAS["maximum"](low, x)  # in this order a zero keeps its own sign
    clipped = FORMULAS["minimum"](high, raised)
    assert isinstance(clipped, Term)
    # As in PyTorch, the whole gradient goes to `x` where it equals a bound.
    return with_slope_of(
        clipped, lambda: select((x >= low) & (x <= high), x, select(clipped == high, high, low))
    )


_OR, _AND = _primitive("bitwise_or"), _primitive("bitwise_and")

FORMULAS: dict[str, Formula] = {
    **{name: _primitive(name) for name in PRIMITIVES},
    **{name: _compare(name) for name, p in PRIMITIVES.items() if p.signature == "TT->?"},
    **{name: _by_kind(f=_primitive(name), biu=_identity) for name in ("floor", "ceil", "trunc")},
    "add": _by_kind(b=_OR, iuf=_primitive("add")),
    "multiply": _by_kind(b=_AND, iuf=_multiply),
    "maximum": _by_kind(b=_OR, iuf=_primitive("maximum")),
    "minimum": _by_kind(b=_AND, iuf=_primitive("minimum")),
    "fmax": _by_kind(b=_OR, iu=_primitive("maximum"), f=_ignoring_nan("maximum")),
    "fmin": _by_kind(b=_AND, iu=_primitive("minimum"), f=_ignoring_nan("minimum")),
    "clip": _clip,
    "positive": _identity,
    "conjugate": _identity,
    "absolute": abs,
    "fabs": abs,
    "sign": _sign,
    "signbit": lambda x: apply("copysign", 1, x) < 0,
    "square": lambda x: _multiply(x, x),
    "reciprocal": _by_kind(f=lambda x: 1 / x, iu=lambda x: (1 / x.astype("f8")).astype(x.dtype)),
    "power": _by_kind(iu=_integer_power, f=_real_power),
    "float_power": lambda a, b: _without_kink(apply("power", a, b), a, b.constant),
    "divmod": lambda a, b: (a // b, a % b),
    "lcm": _lcm,
    "logical_and": _logical("bitwise_and"),
    "logical_or": _logical("bitwise_or"),
    "logical_xor": _logical("bitwise_xor"),
    "logical_not": _logical("invert"),
    "isnan": _by_kind(f=lambda x: x != x, biu=_never),
    "isinf": _by_kind(f=lambda x: abs(x) == np.inf, biu=_never),
    "isfinite": _by_kind(f=lambda x: abs(x) < np.inf, biu=lambda x: ~_never(x)),
    "heaviside": lambda x, at_zero: select(x > 0, 1, select(x < 0, 0, select(x == 0, at_zero, x))),
    "deg2rad": _rescale(np.pi, 180),
    "radians": _rescale(np.pi, 180),
    "rad2deg": _rescale(180, np.pi),
    "degrees": _rescale(180, np.pi),
    "modf": _modf,
    "frexp": lambda x: (apply("frexp_mantissa", x), apply("frexp_exponent", x)),
    "ldexp": lambda x, n: apply("ldexp", x, n.astype(np.int64)),
    "nextafter": _nextafter,
    "spacing": _spacing,
    "psi": _primitive("digamma"),  # the `__name__` of that ufunc
}
FORMULAS |= {
    name: _by_kind(c=formula, biuf=FORMULAS[name]) for name, formula in COMPLEX_FORMULAS.items()
}
