"""What is known of run-time integers: as polynomials, and between which bounds they lie.

A loop's counter lies in its range, so most subscripts need no check, and `a[i : i + 3]` has a
static extent.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from tenfold.dialect.elementwise import ElementwiseOp
from tenfold.dialect.sizes import Size, age_of, exact_quotient, is_static
from tenfold.dialect.tensor.values import ConvertOp, constant_value
from tenfold.dialect.types import INT64, dtype_of
from tenfold.frontend.tracer.terms import Term, apply, constant
from tenfold.frontend.tracer.trace import current

LOWEST, HIGHEST = -(2**63), 2**63 - 1
# A larger polynomial, as in a hash, is no subscript; it stays one symbol.
MAX_TERMS, MAX_DEGREE = 8, 3

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "negative": lambda a: -a,
}


def size_of(term: Term) -> Any:
    """An integer with no axes as an int or a `Size`."""
    return _size_of(term.scalar().astype(INT64).value)


def _size_of(root: SSAValue) -> Any:
    known, pending = current().sizes, [root]
    while pending:
        op = (value := pending[-1]).owner
        if value in known:
            pass
        elif (number := constant_value(value)) is not None:
            known[value] = int(number)
        elif isinstance(op, ElementwiseOp) and op.PRIMITIVE.name in _ARITHMETIC:
            if missing := [operand for operand in op.operands if operand not in known]:
                pending += missing
                continue
            size = _ARITHMETIC[op.PRIMITIVE.name](*(known[operand] for operand in op.operands))
            known[value] = size if _is_small(size) else Size.of(value)
        else:
            known[value] = Size.of(value)
        pending.pop()
    return known[root]


def _is_small(size: Any) -> bool:
    terms = size.terms if isinstance(size, Size) else {(): size}
    return len(terms) <= MAX_TERMS and all(
        len(product) <= MAX_DEGREE and LOWEST <= factor <= HIGHEST
        for product, factor in terms.items()
    )


def term_of(size: Any) -> Term:
    """An int or a `Size` as an int64 scalar."""
    if not isinstance(size, Size):
        return constant(size, INT64)
    products = []
    for product, factor in size.terms.items():
        factors = [Term(symbol) for symbol in product]
        factors += [constant(factor, INT64)] if factor != 1 or not product else []
        products.append(reduce(Term.__mul__, factors))
    return reduce(Term.__add__, products)


def assume(term: Term, low: Any, high: Any) -> None:
    """Record bounds, each an int or a `Size`, that hold wherever this value is defined."""
    if not term.is_tensor and term.dtype == INT64:
        for bound in (low, high):  # their symbols come first, so that substitution ends
            for symbol in bound.symbols if isinstance(bound, Size) else ():
                age_of(symbol)
        record(term.value, [low], [high])


def record(symbol: SSAValue, lows: list[Any], highs: list[Any]) -> None:
    trace = current()
    trace.bounds[symbol] = lows, highs
    if symbol in trace.consulted:
        trace.greatest.clear()
        trace.consulted.clear()


def _bounds_of(symbol: SSAValue) -> tuple[list[Any], list[Any]]:
    """Several lower and upper bounds may be known, as of a minimum."""
    current().consulted.add(symbol)
    if (recorded := current().bounds.get(symbol)) is not None:
        return recorded
    low, high = LOWEST, HIGHEST
    if isinstance(op := symbol.owner, ConvertOp):
        low, high = _limits(dtype_of(op.input.type))
    return [low], [high]


def _limits(dtype: np.dtype) -> tuple[int, int]:
    if dtype.kind == "b":
        return 0, 1
    if dtype.kind in "iu" and dtype.itemsize < 8:
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return LOWEST, HIGHEST


def greatest(size: Any, effort: int = 6) -> int:
    """An upper bound. The newest symbol is replaced by its own bounds, which may cancel others."""
    if not isinstance(size, Size):
        return int(size)
    known = current().greatest
    if (answer := known.get(key := (size, effort))) is None:
        answer = known[key] = _greatest(size, effort)
    return answer


def _greatest(size: Size, effort: int) -> int:
    symbol = max(size.symbols, key=age_of)
    if not effort or any(symbol in product and len(product) > 1 for product in size.terms):
        return sum(_greatest_product(*term) for term in size.terms.items())
    factor = size.terms[symbol,]
    rest = size - factor * Size.of(symbol)
    bounds = _bounds_of(symbol)[factor > 0]
    return min(greatest(rest + factor * bound, effort - 1) for bound in bounds)


def least(size: Any) -> int:
    return -greatest(-size)


def _greatest_product(product: tuple[SSAValue, ...], factor: int) -> int:
    ends = {factor}
    for symbol in product:
        ends = {end * limit for end in (min(ends), max(ends)) for limit in _range_of(symbol)}
    return max(ends)


def _range_of(symbol: SSAValue) -> tuple[int, int]:
    ranges = current().ranges
    if symbol not in ranges:
        ranges[symbol] = LOWEST, HIGHEST
        lows, highs = _bounds_of(symbol)
        low, high = max(-greatest(-n, 0) for n in lows), min(greatest(n, 0) for n in highs)
        ranges[symbol] = max(low, LOWEST), min(high, HIGHEST)
    return ranges[symbol]


def interval(term: Term) -> tuple[int, int]:
    """The least and the greatest value of an integer with no axes."""
    if (number := term.constant) is not None:
        return int(number), int(number)
    if term.dtype != INT64 or (term.is_tensor and not current().is_in_flow):
        return (0, 2**64 - 1) if term.dtype == np.uint64 else _limits(term.dtype)
    return size_interval(size_of(term))


def size_interval(size: Any) -> tuple[int, int]:
    low, high = least(size), greatest(size)
    return (low, high) if low >= LOWEST and high <= HIGHEST else (LOWEST, HIGHEST)  # it may wrap


def is_bounded(size: Any) -> bool:
    """Whether anything is known of it. If not, its arithmetic may also have wrapped around."""
    return size_interval(size) != (LOWEST, HIGHEST)


def is_at_most(a: Any, b: Any) -> bool:
    """Whether that is sure."""
    if is_static((a, b)):
        return bool(a <= b)
    may_wrap = any(least(n) < LOWEST or greatest(n) > HIGHEST for n in (a, b))
    return not may_wrap and greatest(a - b) <= 0


def smaller(a: Any, b: Any) -> Any:
    return a if is_at_most(a, b) else b if is_at_most(b, a) else _extreme("minimum", a, b)


def larger(a: Any, b: Any) -> Any:
    return b if is_at_most(a, b) else a if is_at_most(b, a) else _extreme("maximum", a, b)


def _extreme(name: str, a: Any, b: Any) -> Any:
    def make() -> Term:
        term = apply(name, term_of(a), term_of(b))
        (a_low, a_high), (b_low, b_high) = size_interval(a), size_interval(b)
        exact = list(filter(is_bounded, (a, b)))
        if name == "minimum":
            record(term.value, [min(a_low, b_low)], exact or [HIGHEST])
        else:
            record(term.value, exact or [LOWEST], [max(a_high, b_high)])
        return term

    return symbol_for((name, frozenset((a, b))), make)


def divided_up(count: Any, step: Any) -> Any:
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


def symbol_between(size: Size, low: Any, high: Any) -> Any:
    """The same number as one symbol, of which more is known than its polynomial shows."""
    term = term_of(size)
    if current().scope.home_of(term.value) is not current().scope or size == Size.of(term.value):
        term = apply("maximum", term, LOWEST)  # a value of its own, for facts that hold only here
    current().sizes[term.value] = Size.of(term.value)
    assume(term, low if is_bounded(low) else LOWEST, high if is_bounded(high) else HIGHEST)
    return Size.of(term.value)


def quotient_and_rest(count: Any, divisor: Any) -> tuple[Any, Any]:
    """Of a count that is not negative, by a positive divisor."""
    if is_static((count, divisor)):
        return divmod(count, divisor)
    term = term_of(count) // term_of(divisor)
    assume(term, 0, size_interval(count)[1] // max(least(divisor), 1))
    quotient = size_of(term)
    return quotient, symbol_between(count - quotient * divisor, 0, divisor - 1)


def divided_down(count: Any, step: Any) -> Any:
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


def symbol_for(key: tuple[Any, ...], make: Callable[[], Term]) -> Any:
    """The same symbol for the same question, so that equal slices have equal extents."""
    scope = current().scope
    if (value := scope.recall(key)) is None:
        value = make().value
        scope.computed[key] = (None, value)
    return _size_of(value)
