"""Arithmetic on run-time extents that is not polynomial: minima, maxima and quotients.

Each result is a new symbol with known bounds. What is not sure of an extent, the program checks.
"""

from __future__ import annotations

import numpy as np

from tenfold.dialect.sizes import Dim, Size, exact_quotient, is_static
from tenfold.dialect.types import INT64
from tenfold.frontend.tracer.ir.bounds import is_at_most, is_bounded, least, record, size_interval
from tenfold.frontend.tracer.ir.terms import (
    TOO_MANY_ELEMENTS,
    Term,
    apply,
    assume,
    check,
    size_of,
    size_up_to,
    symbol_for,
    term_of,
)
from tenfold.frontend.tracer.shape_env import MAX_INT, MIN_INT, limits_of
from tenfold.frontend.tracer.trace import current
from tenfold.limits import EXTENT_BOUND


def require_at_most(a: Dim, b: Dim, message: str, error: type[Exception] = ValueError) -> None:
    if is_static((a, b)) and a > b:
        raise error(message)
    if not is_at_most(a, b):
        check(term_of(a) <= term_of(b), error, message)


def checked_extent(size: Dim, message: str = "negative dimensions are not allowed") -> Dim:
    """A number that the function gives as an extent, as one whose bounds are known."""
    require_at_most(0, size, message)
    size = larger(size, 0)
    if type(size) is not Size or is_at_most(size, EXTENT_BOUND):
        return size

    def make() -> Term:
        require_at_most(size, EXTENT_BOUND, TOO_MANY_ELEMENTS, MemoryError)
        term = apply("minimum", term_of(size), EXTENT_BOUND)
        record(term.value, [0, size], [EXTENT_BOUND, size])
        return term

    return symbol_for(("extent", size), make)


def require_elements(count: Dim, message: str, error: type[Exception] = ValueError) -> None:
    require_at_most(1, count, message, error)


def interval(term: Term) -> tuple[int, int]:
    """The least and the greatest value of an integer with no axes."""
    if (number := term.constant) is not None:
        return int(number), int(number)
    if term.dtype != INT64 or (term.is_tensor and not current().is_in_flow):
        return (0, 2**64 - 1) if term.dtype == np.uint64 else limits_of(term.dtype)
    return size_interval(size_of(term))


def smaller(a: Dim, b: Dim) -> Dim:
    return a if is_at_most(a, b) else b if is_at_most(b, a) else _extreme("minimum", a, b)


def larger(a: Dim, b: Dim) -> Dim:
    return b if is_at_most(a, b) else a if is_at_most(b, a) else _extreme("maximum", a, b)


def _extreme(name: str, a: Dim, b: Dim) -> Dim:
    def make() -> Term:
        term = apply(name, term_of(a), term_of(b))
        (a_low, a_high), (b_low, b_high) = size_interval(a), size_interval(b)
        exact = list(filter(is_bounded, (a, b)))
        if name == "minimum":
            record(term.value, [min(a_low, b_low)], exact or [MAX_INT])
        else:
            record(term.value, exact or [MIN_INT], [max(a_high, b_high)])
        return term

    return symbol_for((name, frozenset((a, b))), make)


def divided_up(count: Dim, step: Dim) -> Dim:
    """How many steps cover a count. The count is not negative, and the step is positive."""
    if is_static((count, step)):
        return -(-count // step)
    if step == 1:
        return count

    def make() -> Term:
        term = (term_of(count) - 1) // term_of(step) + 1
        term = apply("maximum", term, 0)  # one symbol, whose bounds are those of the whole
        assume(term, 0, -(-size_interval(count)[1] // max(least(step), 1)))
        return term

    return symbol_for(("divided", count, step), make)


def symbol_between(size: Dim, low: Dim, high: Dim) -> Dim:
    """The same number as one symbol, of which more is known than its polynomial shows."""
    term = term_of(size)
    if current().scope.home_of(term.value) is not current().scope or size == Size.of(term.value):
        term = apply("maximum", term, MIN_INT)  # a value of its own, for facts that hold only here
    current().shapes.sizes[term.value] = Size.of(term.value)
    assume(term, low if is_bounded(low) else MIN_INT, high if is_bounded(high) else MAX_INT)
    return Size.of(term.value)


def quotient_and_rest(count: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """`divmod` of a count that is not negative, by a positive divisor."""
    if not isinstance(count, Size) and not isinstance(divisor, Size):
        return divmod(count, divisor)
    term = term_of(count) // term_of(divisor)
    quotient = size_up_to(term, size_interval(count)[1] // max(least(divisor), 1))
    return quotient, symbol_between(count - quotient * divisor, 0, divisor - 1)


def divided_down(count: Dim, step: Dim) -> Dim:
    """How many whole steps fit in a count. It is not negative, and the step is positive."""
    if (exact := exact_quotient(count, step)) is not None:
        return exact
    if is_static((count, step)):
        return count // step

    def make() -> Term:
        term = apply("maximum", term_of(count) // term_of(step), 0)  # a symbol of its own
        most = size_interval(count)[1] // max(least(step), 1)
        record(term.value, [0], [most, count])
        return term

    return symbol_for(("whole steps", count, step), make)
