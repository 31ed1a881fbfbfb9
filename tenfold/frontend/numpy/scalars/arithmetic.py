"""Python's operators among Python's numbers, of which some are traced."""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

from tenfold.dialect.types import BOOL
from tenfold.frontend.numpy.scalars.errors import Errors, are_known, computed
from tenfold.frontend.numpy.scalars.floats import COMPLEX_FORMULAS, FLOAT_FORMULAS
from tenfold.frontend.numpy.scalars.integers import INTEGER_FORMULAS, require_divisor, require_range
from tenfold.frontend.tracer.ir.terms import Term, apply, select
from tenfold.frontend.tracer.scalar_kinds import (
    EXACT_IN_FLOAT,
    FLOAT,
    INT,
    common_kind,
    dtype_of_kind,
    is_huge,
    python_number,
    range_of,
    scalar_term,
)
from tenfold.frontend.tracer.shape_env import MAX_INT, MIN_INT
from tenfold.frontend.tracer.trace import refuse
from tenfold.frontend.tracer.values import TracedBool, TracedNumber

_LOGICAL = {operator.and_: "bitwise_and", operator.or_: "bitwise_or", operator.xor: "bitwise_xor"}


def operate(function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    """NotImplemented leaves it to Python, which guards the answer."""
    # Python raises its own TypeError here, as for `1.0 << 1`.
    function(*(1 if isinstance(o, bool) else o.__class__(1) for o in operands))
    if function in MIRRORED:  # with known operands there are only two answers to guard
        return NotImplemented if are_known(operands) else compare(function, *operands)
    if function is divmod:
        parts = operate(operator.floordiv, operands), operate(operator.mod, operands)
        return NotImplemented if any(part is NotImplemented for part in parts) else parts
    has_huge = common_kind(operands) is int and any(map(is_huge, operands))
    if has_huge and function is not operator.truediv and are_known(operands):
        return NotImplemented
    return computed(
        function, operands, lambda errors: python_number(_formula(errors, function, operands))
    )


def _formula(errors: Errors, function: Callable[..., Any], operands: tuple[Any, ...]) -> Term:
    kind, last = common_kind(operands), operands[-1]
    if kind is bool and function in _LOGICAL:
        return apply(_LOGICAL[function], *(scalar_term(operand, BOOL) for operand in operands))
    if kind in (float, complex):
        terms = (scalar_term(operand, dtype_of_kind(kind)) for operand in operands)
        return (FLOAT_FORMULAS if kind is float else COMPLEX_FORMULAS)[function](errors, *terms)
    if function is operator.truediv and any(map(is_huge, operands)):
        if not is_huge(last):
            require_divisor(errors, scalar_term(last, INT), "division by zero")
        return scalar_term(operands[0], FLOAT) / scalar_term(last, FLOAT)
    if function is operator.pow and range_of(last)[0] < 0 and range_of(last)[1] <= 0:
        return FLOAT_FORMULAS[function](errors, *(scalar_term(o, FLOAT) for o in operands))
    if any(map(is_huge, operands)):
        return _with_huge_constant(errors, function, *operands)
    return INTEGER_FORMULAS[function](errors, *(scalar_term(o, INT) for o in operands))


def _with_huge_constant(errors: Errors, function: Callable[..., Any], a: Any, b: Any) -> Term:
    """`n % 2**64` and `n & (2**64 - 1)` fit, unless `n` is negative."""
    if function is operator.and_ and is_huge(a):
        a, b = b, a
    if function not in (operator.mod, operator.and_) or not is_huge(b) or b < 0:
        refuse(
            f"an int that is only known when the function runs has 64 bits, but this one meets "
            f"one of {(a if is_huge(a) else b).bit_length() + 1}",
            "Use a float, or np.uint64 for arithmetic that wraps around.",
        )
    term = scalar_term(a, INT)
    require_range(errors, term, 0, MAX_INT)
    return term if function is operator.mod else term & (b & MAX_INT)


# Comparisons among Python's numbers, which are exact even between an int and a float.


Comparison = Callable[[Any, Any], Any]

# Each with the one that gives the same answer for swapped operands.
MIRRORED: dict[Comparison, Comparison] = {
    **{operator.eq: operator.eq, operator.lt: operator.gt, operator.le: operator.ge},
    **{operator.ne: operator.ne, operator.gt: operator.lt, operator.ge: operator.le},
}


def compare(function: Comparison, a: Any, b: Any) -> TracedBool | bool:
    """A plain bool if the ranges of the operands decide it."""
    if isinstance(a, float) and isinstance(b, int):
        return compare(MIRRORED[function], b, a)
    have_ranges = isinstance(a, int) and (isinstance(b, int) or type(b) is float)
    if have_ranges and (answer := _decided(function, range_of(a), range_of(b))) is not None:
        return answer
    if isinstance(a, int) and isinstance(b, float):
        return TracedBool(_int_with_float(function, a, b))
    dtype = dtype_of_kind(common_kind((a, b)))
    return TracedBool(function(scalar_term(a, dtype), scalar_term(b, dtype)))


def _decided(function: Comparison, a: tuple[int, int], b: tuple[int, int]) -> bool | None:
    answers = {function(x, y) for x in a for y in b}
    may_be_equal = a[0] <= b[1] and b[0] <= a[1]
    if may_be_equal:
        answers.add(function(0, 0))
    return answers.pop() if len(answers) == 1 else None


def _int_with_float(function: Comparison, whole: Any, real: Any) -> Term:
    x = scalar_term(real, FLOAT)
    if max(map(abs, range_of(whole))) <= EXACT_IN_FLOAT or (
        type(real) is float and abs(real) < EXACT_IN_FLOAT
    ):
        return function(scalar_term(whole, FLOAT), x)
    # Rounding the int keeps the order, except that it may make a tie.
    if not isinstance(whole, TracedNumber):
        is_huge = abs(whole) > sys.float_info.max
        rounded = (math.inf if whole > 0 else -math.inf) if is_huge else float(whole)
        return select(x == rounded, function(whole, rounded), function(rounded, x))
    n = whole.term
    in_ints = select(x < -float(MIN_INT), function(n, x.astype(INT)), function(MAX_INT, -MIN_INT))
    return select(n.astype(FLOAT) == x, in_ints, function(n.astype(FLOAT), x))
