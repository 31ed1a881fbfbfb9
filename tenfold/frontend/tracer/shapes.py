"""Comparing and broadcasting shapes. Where extents are run-time values, the program checks them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tenfold.dialect.layout import broadcast_shape
from tenfold.dialect.sizes import Size, age_of, is_static
from tenfold.dialect.tensor.reindexing import ReindexOp
from tenfold.dialect.types import INT64, Shape
from tenfold.frontend.tracer import bounds
from tenfold.frontend.tracer.bounds import record, term_of
from tenfold.frontend.tracer.terms import Term, apply, check, emit, select
from tenfold.frontend.tracer.trace import current

_MISMATCH = "operands could not be broadcast together: an axis has {} elements, and another {}"
_TOO_LARGE = "Unable to allocate an array of this many elements"

# No memory holds more elements, and sums and small multiples of such extents cannot overflow.
MAX_ELEMENTS = 2**48
# What a run-time extent counts as, at most, in choosing between two ways to compute something.
_TYPICAL_EXTENT = 1024


def may_be(extent: Any, number: int) -> bool:
    low, high = bounds.size_interval(extent)
    return low <= number <= high


def estimate(extent: Any) -> int:
    return extent if is_static([extent]) else min(bounds.size_interval(extent)[1], _TYPICAL_EXTENT)


def known_as(extent: Any) -> Any:
    """One extent for all that the program has checked to be equal by now."""
    while type(extent) is Size and (other := current().scope.recall(("equals", extent))):
        extent = bounds.size_of(Term(other))
    return extent


def are_equal(a: Any, b: Any) -> bool:
    """Whether that is sure."""
    a, b = known_as(a), known_as(b)
    return bool(a == b) or (bounds.is_at_most(a, b) and bounds.is_at_most(b, a))


def are_different(a: Shape, b: Shape) -> bool:
    """Whether their ranks or their static extents differ."""
    pairs = zip(a, b, strict=False)
    return len(a) != len(b) or any(is_static(pair) and pair[0] != pair[1] for pair in pairs)


def require_equal(a: Shape, b: Shape, message: str, error: type[Exception] = ValueError) -> bool:
    """False if the shapes are sure to differ. The message may show two extents, as `{}`."""
    if are_different(a, b):
        return False
    for pair in zip(a, b, strict=True):
        if not are_equal(*pair):
            mine, theirs = map(term_of, pair)
            check(mine == theirs, error, message, *(mine, theirs)[: message.count("{}")])
            kept, replaced = sorted(map(known_as, pair), key=_age)
            if type(replaced) is Size:
                current().scope.computed["equals", replaced] = (None, term_of(kept).value)
    return True


def _age(extent: Any) -> int:
    return max(map(age_of, extent.symbols)) if type(extent) is Size else -1


def require_at_most(a: Any, b: Any, message: str, error: type[Exception] = ValueError) -> None:
    if is_static((a, b)) and a > b:
        raise error(message)
    if not bounds.is_at_most(a, b):
        check(term_of(a) <= term_of(b), error, message)


def checked_extent(size: Any, message: str = "negative dimensions are not allowed") -> Any:
    """A number that the function gives as an extent, as one whose bounds are known."""
    require_at_most(0, size, message)
    size = bounds.larger(size, 0)
    if type(size) is not Size or bounds.is_at_most(size, MAX_ELEMENTS):
        return size

    def make() -> Term:
        require_at_most(size, MAX_ELEMENTS, _TOO_LARGE, MemoryError)
        term = apply("minimum", term_of(size), MAX_ELEMENTS)
        record(term.value, [0, size], [MAX_ELEMENTS, size])
        return term

    return bounds.symbol_for(("extent", size), make)


def require_room(shape: Shape) -> None:
    """A product of run-time extents must not overflow. Floats cannot."""
    extents = [extent for extent in shape if extent != 1]
    if is_static(extents) or math.prod(bounds.size_interval(n)[1] for n in extents) <= 2**56:
        return
    first, *others = (term_of(extent).astype(np.float64) for extent in extents)
    check(math.prod(others, start=first) <= float(MAX_ELEMENTS), MemoryError, _TOO_LARGE)


def require_elements(count: Any, message: str, error: type[Exception] = ValueError) -> None:
    require_at_most(1, count, message, error)


def may_broadcast(shape: Shape, target: Shape) -> bool:
    """False if it is sure not to. The program checks the rest as a term is `stretched`."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and not any(
        is_static((have, want)) and have not in (1, want) for have, want in pairs
    )


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Whether run-time extents fit the result is checked as each operand is `stretched` to it."""
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    fixed = broadcast_shape(*([n if isinstance(n, int) else 1 for n in s] for s in padded))
    result = []
    for extent, extents in zip(fixed, zip(*padded, strict=True), strict=True):
        for other in dict.fromkeys(extents if extent == 1 else ()):
            extent = other if extent == 1 else _either(extent, other)
        result.append(extent)
    if tuple(result) not in padded:
        require_room(tuple(result))
    return tuple(result)


def _either(a: Any, b: Any) -> Any:
    if b == 1 or not may_be(a, 1) or are_equal(a, b):
        return a
    if not may_be(b, 1):
        return b
    extent = select(term_of(a) == 1, term_of(b), term_of(a))
    bounds.assume(extent, 0, max(bounds.size_interval(n)[1] for n in (a, b)))
    return bounds.size_of(extent)


def step_to(have: Any, want: Any, error: type[Exception] = ValueError) -> Any:
    """How far an axis moves for each step of the one that it is broadcast to: 1 or 0."""
    if are_equal(have, want) or have == 1:
        return int(are_equal(have, want))
    if not may_be(have, 1):
        if not require_equal((have,), (want,), _MISMATCH, error):
            raise error(_MISMATCH.format(have, want))
        return 1

    def make() -> Term:
        mine, theirs = term_of(have), term_of(want)
        check((mine == theirs) | (mine == 1), error, _MISMATCH, mine, theirs)
        return (mine != 1).astype(INT64)

    return bounds.symbol_for(("step", have, want), make)


def stretched(term: Term, shape: Shape) -> Term:
    """A real tensor with each axis either of extent 1, or of the very extent that `shape` has."""
    lead = len(shape) - len(term.shape)
    pairs = list(zip(term.shape, shape[lead:], strict=True))
    if all(have in (1, want) for have, want in pairs):
        return term
    current().locate()
    rows: list[list[Any]] = [[0] * (len(shape) + 1) for _ in pairs]
    for axis, pair in enumerate(pairs):
        rows[axis][lead + axis] = step_to(*pair)
    return emit(ReindexOp.of(term.value, shape, rows))
