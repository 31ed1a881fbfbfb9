"""Value ranges for the integers that loops and branches carry.

`count += 1` then needs no test for overflow, which would keep its loop from being vectorised. A
loop's range is guessed from one attempt, assumed in the next, and weakened if a trip breaks it.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import i64
from xdsl.ir import SSAValue

from tenfold.dialect.sizes import Dim, Size
from tenfold.dialect.types import INT64
from tenfold.frontend.tracer.ir.bounds import is_bounded, record, size_interval
from tenfold.frontend.tracer.ir.terms import Term, assume, size_of
from tenfold.frontend.tracer.scalar_kinds import scalar_term
from tenfold.frontend.tracer.trace import current

# No loop lives to make more trips: at one a nanosecond, these take seven weeks.
MAX_TRIPS = 2**52


def _size(value: SSAValue) -> Dim:
    return size_of(Term(value))


def _size_held(number: Any) -> Dim:
    return size_of(scalar_term(number, INT64))


class Guess(NamedTuple):
    """The least and the most that a variable is; or, `per_trip`, that one trip adds to it."""

    low: int
    high: int
    per_trip: bool


def _guess(sizes: Sequence[Dim], *, per_trip: bool) -> Guess | None:
    lows, highs = zip(*map(size_interval, sizes), strict=True)
    return Guess(min(lows), max(highs), per_trip) if all(map(is_bounded, sizes)) else None


def first_guess(entry: Any, end: Any) -> Guess | None:
    return _guess([0, _size_held(end) - _size_held(entry)], per_trip=True)


def next_guess(guess: Guess | None, start: Any, entry: Any, end: Any) -> Guess | None:
    """The same guess if a trip keeps to it. A range comes after a step, and nothing after that."""
    if guess is None:
        return None
    in_range = _guess([_size_held(start), _size_held(end)], per_trip=False)
    found = first_guess(entry, end) if guess.per_trip else in_range
    if found is not None and guess.low <= found.low and found.high <= guess.high:
        return guess
    return in_range if guess.per_trip else None


def assume_guess(number: Any, start: Any, guess: Guess | None, length: Dim | None) -> None:
    """Record what a guess says of a variable on any trip of a loop, or after it."""
    if guess is None:
        return
    low: Dim = guess.low
    high: Dim = guess.high
    if guess.per_trip:
        trips = MAX_TRIPS if length is None else min(max(size_interval(length)[1], 0), MAX_TRIPS)
        low, high = (_size_held(start) + step * trips for step in (low, high))
    if is_bounded(low) and is_bounded(high):
        assume(number.term, low, high)


def range_held(number: Any) -> tuple[int, int]:
    return size_interval(_size_held(number))


def assume_within(number: Any, low: int, high: int) -> None:
    """Record a range, beside what is known of the number."""
    lows, highs = current().shapes.bounds.get(number.term.value, ([], []))
    record(number.term.value, [*lows, low], [*highs, high])


def assume_either(result: SSAValue, values: Sequence[SSAValue]) -> None:
    """Bound the result of a branch, best by its distance from a value that both arms can see."""
    if result.type != i64:
        return
    sizes, scope = list(map(_size, values)), current().scope
    anchors: Iterable[Dim] = (
        size for size in sizes if isinstance(size, Size) and all(map(scope.home_of, size.symbols))
    )
    lows, highs = [], []
    for anchor in (0, *anchors):
        ends = [size_interval(size - anchor) for size in sizes]
        if all(map(is_bounded, (anchor, *sizes, *(size - anchor for size in sizes)))):
            lows.append(anchor + min(low for low, _ in ends))
            highs.append(anchor + max(high for _, high in ends))
    if lows:
        record(result, lows[:2], highs[:2])
