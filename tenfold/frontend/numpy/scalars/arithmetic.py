"""Python's operators among Python's numbers, of which some are traced."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from tenfold.dialect.types import BOOL
from tenfold.frontend.numpy.scalars.comparisons import MIRRORED, compare
from tenfold.frontend.numpy.scalars.errors import Errors, are_known, computed
from tenfold.frontend.numpy.scalars.floats import COMPLEX_FORMULAS, FLOAT_FORMULAS
from tenfold.frontend.numpy.scalars.integers import INTEGER_FORMULAS, require_divisor, require_range
from tenfold.frontend.tracer.ir.terms import Term, apply
from tenfold.frontend.tracer.scalar_kinds import (
    FLOAT,
    INT,
    common_kind,
    dtype_of_kind,
    is_huge,
    python_number,
    range_of,
    scalar_term,
)
from tenfold.frontend.tracer.shape_env import MAX_INT
from tenfold.frontend.tracer.trace import refuse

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
    if function is operator.truediv:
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
