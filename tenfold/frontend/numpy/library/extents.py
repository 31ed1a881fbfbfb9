"""The extents of results, each an int or a `Size`, where sums and products are not enough."""

from __future__ import annotations

from typing import Any

from tenfold.frontend.tracer import bounds
from tenfold.frontend.tracer.values import TracedArray, TracedInt

Extent = Any


def half(extent: Extent) -> Extent:
    return bounds.divided_up(extent + 1, 2) - 1


def extent_from(number: int | TracedInt) -> Extent:
    """The function will refuse a negative one, but the memory for its result comes first."""
    size = bounds.size_of(number.term) if isinstance(number, TracedInt) else int(number)
    return bounds.larger(size, 0)


def extent_in(length: TracedArray, bound: Extent) -> Extent:
    term = length.term.scalar()
    bounds.assume(term, 0, bound)
    return bounds.size_of(term)
