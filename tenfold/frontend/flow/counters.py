"""Bounds for the integers that loops and branches hand on.

`count += 1` then needs no test for overflow, which would keep its loop from being vectorised.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from xdsl.dialects.builtin import i64
from xdsl.ir import SSAValue

from tenfold.dialect.sizes import Size
from tenfold.dialect.structure import INT64
from tenfold.frontend.bounds import HIGHEST, LOWEST, assume, size_interval, size_of
from tenfold.frontend.scalars.kinds import scalar_term
from tenfold.frontend.terms import Term
from tenfold.frontend.trace import current

# The least and the most that one trip adds to a variable; None if that is not known.
Steps = tuple[int, int] | None

# No loop lives to make more trips: at one a nanosecond, these take seven weeks.
MAX_TRIPS = 2**52


def _size(value: SSAValue) -> Any:
    return size_of(Term(value))


def _size_held(number: Any) -> Any:
    return size_of(scalar_term(number, INT64))


def steps_between(first: Any, last: Any) -> Steps:
    low, high = size_interval(_size_held(last) - _size_held(first))
    return None if (low, high) == (LOWEST, HIGHEST) else (min(low, 0), max(high, 0))


def covers(assumed: Steps, found: Steps) -> bool:
    return assumed is None or (
        found is not None and assumed[0] <= found[0] and found[1] <= assumed[1]
    )


def assume_steps(number: Any, start: Any, steps: Steps, length: Any) -> None:
    """For a variable on any trip of a loop, or after it."""
    trips = MAX_TRIPS if length is None else min(max(size_interval(length)[1], 0), MAX_TRIPS)
    if steps is not None:
        low, high = (_size_held(start) + step * trips for step in steps)
        if all(size_interval(end) != (LOWEST, HIGHEST) for end in (low, high)):
            assume(number.term, low, high)


def assume_either(result: SSAValue, values: Sequence[SSAValue]) -> None:
    """For the result of a branch. Its distance from a value that both arms can see is the best."""
    if result.type != i64:
        return
    sizes, scope = list(map(_size, values)), current().scope
    anchors: Iterable[Any] = (
        size for size in sizes if isinstance(size, Size) and all(map(scope.home_of, size.symbols))
    )
    lows, highs = [], []
    for anchor in (0, *anchors):
        ends = [size_interval(size - anchor) for size in sizes]
        if (LOWEST, HIGHEST) not in (*ends, size_interval(anchor), *map(size_interval, sizes)):
            lows.append(anchor + min(low for low, _ in ends))
            highs.append(anchor + max(high for _, high in ends))
    if lows:
        current().bounds[result] = lows[:2], highs[:2]
