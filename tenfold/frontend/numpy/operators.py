"""Python's operators: ufuncs on arrays, and Python's own arithmetic among Python scalars."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfold.dialect.types import kind_of
from tenfold.frontend.numpy.formulas import FORMULAS
from tenfold.frontend.numpy.operands import is_weak, term_in
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.ufuncs import call_ufunc
from tenfold.frontend.terms import apply, check, with_slope_of
from tenfold.frontend.trace import current
from tenfold.frontend.traced import Method, Traced, TracedArray, TracedFloat
from tenfold.frontend.weak_complex import TracedComplex

_UFUNC_OF = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power},
    **{"lshift": np.left_shift, "rshift": np.right_shift},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal},
    **{"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert},
}
_FLOAT_ARITHMETIC = (
    *(np.add, np.subtract, np.multiply),
    *(np.negative, np.positive, np.absolute, np.conjugate),
)
_FALLIBLE_FLOAT_ARITHMETIC = (np.divide, np.floor_divide, np.remainder, np.power)


def _operate(function: Callable[..., Any], ufunc: np.ufunc, *operands: Any, out: Any = None) -> Any:
    if all(is_weak(operand) or type(operand) is bool for operand in operands):
        return _among_python_scalars(function, ufunc, operands)
    if ufunc in (np.equal, np.not_equal) and any(o is None or type(o) is str for o in operands):
        array = next(operand for operand in operands if isinstance(operand, Traced))
        if isinstance(array, TracedFloat):
            return ufunc is np.not_equal
        return np.full_like(array, ufunc is np.not_equal, dtype=bool)[()]
    if ufunc is np.power and isinstance(operands[0], np.ndarray):
        # `**` calls other ufuncs for some exponents, and their dtypes and special values differ.
        base, exponent = operands
        if type(exponent) is int and exponent == 2:
            return call_ufunc(np.square, base, out=out)
        if type(exponent) is float and exponent == 0.5 and base.dtype.kind in "fc":
            return call_ufunc(np.sqrt, base, out=out)
        if type(exponent) is int and exponent == -1 and base.dtype.kind == "c":
            return call_ufunc(np.reciprocal, base, out=out)
    return call_ufunc(ufunc, *operands, out=out)


def _among_python_scalars(
    function: Callable[..., Any], ufunc: np.ufunc, operands: tuple[Any, ...]
) -> Any:
    """Float arithmetic is traced. Anything else is left to Python, which guards its answer."""
    from tenfold.frontend.dispatch import known_call

    if ufunc not in _FLOAT_ARITHMETIC + _FALLIBLE_FLOAT_ARITHMETIC:
        return NotImplemented
    if any(isinstance(operand, Traced) and operand.known is None for operand in operands):
        return _among_computed_floats(ufunc, operands)
    if any(isinstance(operand, complex) for operand in operands):
        return _among_complex_scalars(function, ufunc, operands)
    is_safe_divisor = (
        not isinstance(operands[-1], Traced) and operands[-1] and ufunc is not np.power
    )
    if ufunc in _FALLIBLE_FLOAT_ARITHMETIC and not is_safe_divisor:
        # The trace holds only while Python gives a float: no error, and no complex root.
        known = known_call(function, operands)
        try:
            if type(known.value()) is not float:
                return NotImplemented
        except ArithmeticError:
            return NotImplemented
        current().guards.require(f"type({known.variable()}) is float")
    terms = [term_in(operand, np.dtype(float)) for operand in operands]
    if ufunc is np.power and terms[1].constant == 0.5:  # Python's root of -0.0 or -inf is positive
        root = apply("sqrt", abs(terms[0]))
        return TracedFloat(with_slope_of(root, lambda: apply("sqrt", terms[0])))
    is_exact = ufunc is not np.power or terms[1].constant in (2, -1)
    return TracedFloat(FORMULAS[ufunc.__name__ if is_exact else "float_power"](*terms))  # type: ignore[arg-type]


def _among_computed_floats(ufunc: np.ufunc, operands: tuple[Any, ...]) -> Any:
    """For floats that come from arrays, as in `float(loss) / n`, the program raises the errors."""
    if any(isinstance(operand, complex) for operand in operands):
        return NotImplemented
    terms = [term_in(operand, np.dtype(float)) for operand in operands]
    if ufunc is np.power and terms[1].constant != 2:  # other powers may be complex
        return NotImplemented
    result = FORMULAS[ufunc.__name__](*terms)
    assert not isinstance(result, tuple)
    if ufunc is np.power:
        check((result != np.inf) | (abs(terms[0]) == np.inf), OverflowError, "result too large")
    elif ufunc in _FALLIBLE_FLOAT_ARITHMETIC:
        check(terms[1] != 0, ZeroDivisionError, "float division by zero")
    return TracedFloat(result)


@implements(float)
def as_float(value: Any) -> Any:
    if type(value) is TracedFloat:
        return value
    is_real_scalar = isinstance(value, TracedArray) and not value.ndim and value.dtype.kind != "c"
    return TracedFloat(value.term.astype(float)) if is_real_scalar else NotImplemented


@implements(Method("item"))
def item(value: Any, *index: Any) -> Any:
    is_lone_float = not index and value.size == 1 and kind_of(value.dtype) == "f"
    return as_float(value.reshape(())) if is_lone_float else NotImplemented


def _among_complex_scalars(
    function: Callable[..., Any], ufunc: np.ufunc, operands: tuple[Any, ...]
) -> Any:
    from tenfold.frontend.dispatch import known_call

    if ufunc in (*_FALLIBLE_FLOAT_ARITHMETIC, np.absolute):
        known = known_call(function, operands)
        try:
            known.value()
        except (ArithmeticError, TypeError):
            return NotImplemented
        known.variable()  # the trace holds only while Python raises nothing
    result = FORMULAS[ufunc.__name__](*(term_in(o, np.dtype(complex)) for o in operands))
    assert not isinstance(result, tuple)
    return TracedComplex(result) if result.kind == "c" else TracedFloat(result)


def _update(function: Callable[..., Any], ufunc: np.ufunc, target: TracedArray, other: Any) -> Any:
    return _operate(function, ufunc, target, other, out=None if target.is_scalar else target)


for _name, _ufunc in _UFUNC_OF.items():
    _function = getattr(operator, f"__{_name}__")
    implements(_function)(partial(_operate, _function, _ufunc))
    if hasattr(operator, f"__i{_name}__"):
        implements(getattr(operator, f"__i{_name}__"))(partial(_update, _function, _ufunc))

implements(divmod)(partial(_operate, divmod, np.divmod))


@implements(Method("conj"), Method("conjugate"))
def conjugate(value: Traced) -> Any:
    """Unlike the ufunc, the method gives a real array itself."""
    if isinstance(value, TracedArray) and value.dtype.kind != "c":
        return value
    return _operate(Method("conjugate"), np.conjugate, value)
