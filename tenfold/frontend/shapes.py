"""Comparing and broadcasting shapes. Where extents are run-time values, the program checks them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenfold.dialect.sizes import Size, is_static
from tenfold.dialect.structure import INT64, ReindexOp
from tenfold.dialect.types import Shape
from tenfold.frontend import bounds
from tenfold.frontend.bounds import term_of
from tenfold.frontend.terms import Term, check, emit, select
from tenfold.frontend.trace import current

_MISMATCH = "operands could not be broadcast together: an axis has {} elements, and another {}"


def may_be(extent: Any, number: int) -> bool:
    low, high = bounds.size_interval(extent)
    return low <= number <= high


def require_equal(a: Shape, b: Shape, message: str, error: type[Exception] = ValueError) -> bool:
    """False if the shapes are sure to differ. The message may show two extents, as `{}`."""
    if len(a) != len(b) or any(
        is_static(pair) and pair[0] != pair[1] for pair in zip(a, b, strict=True)
    ):
        return False
    for mine, theirs in zip(a, b, strict=True):
        if mine != theirs:
            terms = term_of(mine), term_of(theirs)
            check(terms[0] == terms[1], error, message, *terms)
    return True


def require_elements(count: Any, message: str, error: type[Exception] = ValueError) -> None:
    if count == 0:
        raise error(message)
    if isinstance(count, Size) and not bounds.is_at_most(1, count):
        check(term_of(count) > 0, error, message)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Whether run-time extents fit the result is checked as each operand is `stretched` to it."""
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    fixed = np.broadcast_shapes(*([n if isinstance(n, int) else 1 for n in s] for s in padded))
    result = []
    for extent, extents in zip(fixed, zip(*padded, strict=True), strict=True):
        for other in dict.fromkeys(extents if extent == 1 else ()):
            extent = other if extent == 1 else _either(extent, other)
        result.append(extent)
    return tuple(result)


def _either(a: Any, b: Any) -> Any:
    if b == 1 or not may_be(a, 1):
        return a
    if not may_be(b, 1):
        return b
    extent = select(term_of(a) == 1, term_of(b), term_of(a))
    bounds.assume(extent, 0, max(bounds.size_interval(n)[1] for n in (a, b)))
    return bounds.size_of(extent)


def step_to(have: Any, want: Any) -> Any:
    """How far an axis moves for each step of the one that it is broadcast to: 1 or 0."""
    if have == want or have == 1:
        return int(have == want)
    if is_static((have, want)):
        raise ValueError(_MISMATCH.format(have, want))
    mine, theirs = term_of(have), term_of(want)
    if not may_be(have, 1):
        check(mine == theirs, ValueError, _MISMATCH, mine, theirs)
        return 1
    check((mine == theirs) | (mine == 1), ValueError, _MISMATCH, mine, theirs)
    return bounds.size_of((mine != 1).astype(INT64))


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
