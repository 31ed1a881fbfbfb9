"""Python's operators: ufuncs on arrays, and Python's own arithmetic among Python scalars."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenfold.frontend.numpy.elementwise.ufuncs import call_ufunc
from tenfold.frontend.numpy.operands import as_operand, result_type
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.scalars.arithmetic import operate
from tenfold.frontend.numpy.scalars.conversions import as_int, as_python_number, is_scalar
from tenfold.frontend.numpy.signatures import is_changing_int
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.constants import raising
from tenfold.frontend.tracer.ir.terms import ComplexTerm, apply, require_equal
from tenfold.frontend.tracer.scalar_kinds import is_python_number
from tenfold.frontend.tracer.values import Method, Traced, TracedBool, TracedComplex, TracedInt

_UFUNC_OF = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power},
    **{"lshift": np.left_shift, "rshift": np.right_shift},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal},
    **{"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert},
}


def _operate(function: Callable[..., Any], ufunc: np.ufunc, *operands: Any, out: Any = None) -> Any:
    if all(map(is_python_number, operands)):
        return operate(function, operands)
    if not any(isinstance(operand, np.ndarray | np.generic) for operand in operands):
        return NotImplemented  # a Python number meets another kind, such as a Fraction
    if strangers := [type(o).__name__ for o in operands if o is None or type(o) is str]:
        if ufunc not in (np.equal, np.not_equal):
            raise TypeError(f"unsupported operand of type '{strangers[0]}'")
        array = next(operand for operand in operands if isinstance(operand, Traced))
        return np.full_like(array, ufunc is np.not_equal, dtype=bool)[()]
    if ufunc is np.power and isinstance(operands[0], np.ndarray):
        # `**` calls other ufuncs for some exponents, and their dtypes and special values differ.
        base, exponent = operands
        if base.dtype == bool and is_changing_int(exponent):
            exponent = operator.index(exponent)
        if type(exponent) is int and exponent == 2:
            return call_ufunc(np.square, base, out=out)
        if type(exponent) is float and exponent == 0.5 and base.dtype.kind in "fc":
            return call_ufunc(np.sqrt, base, out=out)
        if type(exponent) is int and exponent == -1 and base.dtype.kind == "c":
            return call_ufunc(np.reciprocal, base, out=out)
        if type(exponent) is int and exponent == -1 and base.dtype.kind == "f":
            return call_ufunc(ufunc, *operands, out=out, known_as="reciprocal")
    is_scalar_math = (raising() or ufunc is np.power) and _is_scalar_math(operands)
    name = f"scalar {ufunc.__name__}" if is_scalar_math else None
    return call_ufunc(ufunc, *operands, out=out, known_as=name)


def _is_scalar_math(operands: tuple[Any, ...]) -> bool:
    """Whether NumPy's scalars compute it themselves: one of them has the common dtype."""
    scalars = [operand for operand in operands if not is_python_number(operand)]
    if not all(isinstance(s, np.generic) for s in scalars) or isinstance(scalars[0], np.bool_):
        return False
    dtype = result_type(*map(as_operand, operands))
    return dtype.kind in "iufc" and any(scalar.dtype == dtype for scalar in scalars)


@implements(Method("item"))
def item(value: Any, *index: Any) -> Any:
    if value.host and not is_scalar(value, "f"):
        return NotImplemented  # its answer is guarded
    if len(index) == 1 and isinstance(index[0], tuple):
        index = index[0]
    message = "can only convert an array of size 1 to a Python scalar"
    if not index and not require_equal((value.size,), (1,), message):
        raise ValueError(message)
    if value.ndim:
        value = value[index] if len(index) > 1 else value.reshape(-1)[index or 0]
    return NotImplemented if np.ndim(value) else as_python_number(value)


@implements(Method("is_integer"))
def is_integer(value: Any) -> Any:
    if value.has_value or not is_scalar(value, "f"):
        return NotImplemented
    return TracedBool(value.term - apply("floor", value.term) == 0)


@implements(Method("bit_count"))
def bit_count(value: Any) -> Any:
    return TracedInt(apply("bitwise_count", as_int(value).term).astype(int))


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
    if isinstance(value, TracedComplex):
        return TracedComplex(ComplexTerm(value.term.real, -value.term.imag))
    if not isinstance(value, TracedArray):
        return operator.pos(value)
    return call_ufunc(np.conjugate, value) if value.dtype.kind == "c" else value
