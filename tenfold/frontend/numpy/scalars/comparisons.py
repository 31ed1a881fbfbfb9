"""Comparisons among Python's numbers, which are exact even between an int and a float."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

from tenfold.frontend.tracer.ir.terms import Term, select
from tenfold.frontend.tracer.scalar_kinds import (
    FLOAT,
    INT,
    common_kind,
    dtype_of_kind,
    range_of,
    scalar_term,
)
from tenfold.frontend.tracer.shape_env import MAX_INT, MIN_INT
from tenfold.frontend.tracer.values import TracedBool, TracedNumber

Comparison = Callable[[Any, Any], Any]

# Each with the one that gives the same answer for swapped operands.
MIRRORED: dict[Comparison, Comparison] = {
    **{operator.eq: operator.eq, operator.lt: operator.gt, operator.le: operator.ge},
    **{operator.ne: operator.ne, operator.gt: operator.lt, operator.ge: operator.le},
}
_EXACT_IN_FLOAT = 2**53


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
    if max(map(abs, range_of(whole))) <= _EXACT_IN_FLOAT or (
        type(real) is float and abs(real) < _EXACT_IN_FLOAT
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
