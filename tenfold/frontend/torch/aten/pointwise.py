"""Ops that work element by element. Most are NumPy's formulas under PyTorch's promotion."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from tenfold.dialect.types import BOOL
from tenfold.frontend.numpy.elementwise.formulas import FORMULAS
from tenfold.frontend.numpy.reductions.framework import accumulator
from tenfold.frontend.torch import checks
from tenfold.frontend.torch.aten.table import aten, prims, rule
from tenfold.frontend.torch.memory import NUMPY_DTYPES
from tenfold.frontend.torch.values import Fake, Operand, Value, dtype_of, fake_of, term_in
from tenfold.frontend.tracer.ir.terms import Term, apply, check, select

# Those used here each give one term, which the type of `FORMULAS` does not say.
_NUMPY: dict[str, Callable[..., Any]] = FORMULAS


def promoted(out: Fake, *operands: Operand) -> list[Term]:
    """The operands in PyTorch's "opmath" dtype: the result's, or float32 for a 16-bit float.

    A number goes straight there, and so is never rounded to 16 bits.
    """
    dtype = dtype_of(out)
    wide = accumulator(dtype)
    return [term_in(o, dtype if isinstance(o, Value) else wide).astype(wide) for o in operands]


def _arithmetic(formula: Callable[..., Term], out: Fake, /, *operands: Operand) -> Term:
    return formula(*promoted(out, *operands)) if out.numel() else term_in(0, dtype_of(out))


def _with_factor(out: Fake, a: Operand, b: Operand) -> list[Term]:
    """A factor or divisor of no dimensions is a number too, as a dynamic float arrives as one."""
    left, right = promoted(out, a, b)
    return [left, term_in(b, right.dtype) if isinstance(b, Value) and not b.ndim else right]


def _comparison(name: str, out: Fake, a: Value, b: Operand) -> Term:
    dtype = NUMPY_DTYPES[torch.result_type(a.fake, fake_of(b))]
    return apply(name, term_in(a, dtype), term_in(b, dtype))


def _on_own_dtype(formula: Callable[..., Term], out: Fake, /, *operands: Value) -> Term:
    return formula(*(operand.term for operand in operands))


def _nonzero(divisor: Term) -> Term:
    """Where NumPy gives 0 for an integer division by zero, PyTorch raises."""
    if divisor.kind != "f" and not divisor.constant:
        check(divisor != 0, RuntimeError, "ZeroDivisionError")
    return divisor


def _sign(x: Term) -> Term:
    """0 for NaN, unlike NumPy's."""
    return x if x.kind == "b" else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


_SAME_NAME = (
    *("ceil", "floor", "trunc", "sqrt", "reciprocal", "copysign", "hypot"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "maximum", "minimum", "fmax", "fmin"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "gcd", "lcm", "logaddexp", "logaddexp2"),
)
_FORMULAS: dict[Any, Callable[..., Term]] = {
    **{getattr(aten, name): _NUMPY[name] for name in _SAME_NAME},
    **{getattr(aten, f"a{n}"): _NUMPY[f"arc{n}"] for n in ("sin", "cos", "tan", "tan2")},
    **{getattr(aten, f"a{n}"): _NUMPY[f"arc{n}"] for n in ("sinh", "cosh", "tanh")},
    **dict.fromkeys((aten.bitwise_left_shift, aten.__lshift__), _NUMPY["left_shift"]),
    **dict.fromkeys((aten.bitwise_right_shift, aten.__rshift__), _NUMPY["right_shift"]),
    aten.abs: abs,
    aten.neg: _NUMPY["negative"],
    aten.bitwise_not: _NUMPY["invert"],
    aten.sigmoid: _NUMPY["expit"],
    aten.sign: _sign,
    aten.relu: lambda x: apply("maximum", x, 0),
    aten.rsqrt: lambda x: 1 / apply("sqrt", x),
    aten.floor_divide: lambda a, b: a // _nonzero(b),
}
for _op, _formula in _FORMULAS.items():
    rule(_op)(partial(_arithmetic, _formula))


def _remainder(name: str, out: Fake, a: Operand, b: Operand) -> Term:
    """Here PyTorch does round a number to 16 bits first."""
    dtype = dtype_of(out)
    if not out.numel():
        return term_in(0, dtype)
    dividend = term_in(a, dtype)
    rest = apply(name, dividend, _nonzero(term_in(b, dtype)))
    if name == "remainder" and rest.kind == "f":  # NumPy gives a zero the divisor's sign
        return select(rest == 0, apply("copysign", rest, dividend), rest)
    return rest


for _name in ("remainder", "fmod"):
    rule(getattr(aten, _name))(partial(_remainder, _name))

_COMPARISONS = {
    **{aten.eq: "equal", aten.lt: "less", aten.gt: "greater"},
    **{aten.ne: "not_equal", aten.le: "less_equal", aten.ge: "greater_equal"},
}
for _op, _name in _COMPARISONS.items():
    rule(_op)(partial(_comparison, _name))

for _name in ("logical_and", "logical_or", "logical_xor", "logical_not", "isnan", "isinf"):
    rule(getattr(aten, _name))(partial(_on_own_dtype, _NUMPY[_name]))


@rule(aten.signbit)
def signbit(out: Fake, x: Value) -> Term:
    return _NUMPY["signbit"](x.term) if x.term.kind == "f" else x.term < 0


@rule(aten.nextafter)
def nextafter(out: Fake, x: Value, toward: Value) -> Term:
    return _NUMPY["nextafter"](term_in(x, dtype_of(out)), term_in(toward, dtype_of(out)))


def scaled(term: Term, factor: float) -> Term:
    return term if factor == 1 else _NUMPY["multiply"](term, term_in(factor, term.dtype))


@rule(aten.add)
def add(out: Fake, a: Operand, b: Operand, alpha: float = 1) -> Term:
    left, right = promoted(out, a, b)
    return _NUMPY["add"](left, scaled(right, alpha))


@rule(aten.sub)
def sub(out: Fake, a: Operand, b: Operand, alpha: float = 1) -> Term:
    left, right = promoted(out, a, b)
    return left - scaled(right, alpha)


@rule(aten.mul)
def mul(out: Fake, a: Operand, b: Operand) -> Term:
    return _NUMPY["multiply"](*_with_factor(out, a, b))


@rule(aten.div)
def div(out: Fake, a: Operand, b: Operand, *, rounding_mode: str | None = None) -> Term:
    left, right = _with_factor(out, a, b)
    if not out.numel():  # nothing is divided, so a zero is no error
        return left
    if rounding_mode is None:
        return left / right
    if rounding_mode == "floor":
        return left // _nonzero(right)
    if left.kind == "f":  # the quotient is rounded to the result's dtype first
        return apply("trunc", (left / right).astype(dtype_of(out)))
    return (left - apply("fmod", left, _nonzero(right))) // right


# PyTorch takes these sources for an exponent that is a Python number.
_POWERS: dict[float, Callable[[Term], Term]] = {
    0: lambda x: x.like(1),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: lambda x: apply("sqrt", x),
    -0.5: lambda x: 1 / apply("sqrt", x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@rule(aten.pow)
def power(out: Fake, a: Operand, b: Operand) -> Term:
    base, exponent = promoted(out, a, b)
    if base.kind == "b":
        return base | ~exponent
    if not isinstance(b, Value):
        if base.kind != "f" and b < 0:
            raise RuntimeError("Integers to negative integer powers are not allowed.")
        if b in _POWERS:
            return _POWERS[b](base)
    if base.kind != "i":
        return apply("power", base, exponent)
    # A negative power of an integer is truncated: to 0, unless the base is 1 or -1.
    truncated = select(abs(base) == 1, select((exponent & 1) == 1, base, 1), 0)
    return select(exponent < 0, truncated, apply("power", base, apply("maximum", exponent, 0)))


@rule(aten.round)
def round_(out: Fake, x: Value, *, decimals: int = 0) -> Term:
    (term,) = promoted(out, x)
    if term.kind != "f":
        return term
    if not decimals:
        return apply("rint", term)
    scale = math.pow(10, abs(decimals))
    if decimals < 0:
        return apply("rint", term / scale) * scale
    return apply("rint", term * scale) / scale


@rule(aten.clamp, aten.clamp_min)
def clamp(out: Fake, x: Value, min: Operand | None = None, max: Operand | None = None) -> Term:
    """A NaN among the three is the result, and `max` wins where the bounds cross."""
    (term,) = promoted(out, x)
    for name, bound in (("maximum", min), ("minimum", max)):
        if isinstance(bound, int) and term.kind in "iu":
            limits = np.iinfo(term.dtype)
            if not (limits.min or -limits.max) <= bound <= limits.max:
                raise RuntimeError(f"{bound} cannot be converted to {term.dtype} without overflow")
        if bound is not None:
            term = _NUMPY[name](term, *promoted(out, bound))
    return term


@rule(aten.clamp_max)
def clamp_max(out: Fake, x: Value, max: Operand) -> Term:
    return clamp(out, x, max=max)


@rule(aten.where.self)
def where(out: Fake, condition: Value, a: Value, b: Value) -> Term:
    return select(term_in(condition, BOOL), term_in(a, dtype_of(out)), term_in(b, dtype_of(out)))


@rule(checks.CHECKED)
def checked(out: Fake, x: Value, condition: Value, message: str) -> Term:
    check(condition.term, RuntimeError, message)
    return x.term


@rule(aten.clone, aten._to_copy, aten.lift_fresh_copy, prims.convert_element_type)
def convert(out: Fake, x: Value, dtype: Any = None, **placement: Any) -> Term:
    """`out` has the dtype and the memory format."""
    return converted(x.term, dtype_of(out))


def converted(term: Term, dtype: np.dtype) -> Term:
    """PyTorch takes a float to uint8 by way of int64, so that a negative one wraps around."""
    return (term.astype(np.int64) if term.kind == "f" and dtype == np.uint8 else term).astype(dtype)


@rule(aten.copy)
def copy(out: Fake, target: Value, source: Value, non_blocking: bool = False) -> Term:
    return converted(source.term, dtype_of(out))


@rule(aten.copy_)
def copy_(out: Fake, target: Value, source: Value, non_blocking: bool = False) -> Value:
    """The only mutation that AOTAutograd leaves in a graph: to an input, at the end."""
    target.assign(converted(source.term, target.dtype))
    return target
