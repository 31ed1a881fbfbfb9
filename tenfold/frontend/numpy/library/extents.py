"""The extents of results, each an int or a `Size`, where sums and products are not enough."""

from __future__ import annotations

from typing import Any

from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.shapes import divided_up, larger
from tenfold.frontend.tracer.ir.terms import assume, size_of
from tenfold.frontend.tracer.values import TracedInt

Extent = Any


def half(extent: Extent) -> Extent:
    return divided_up(extent + 1, 2) - 1


def extent_from(number: int | TracedInt) -> Extent:
    """The function will refuse a negative one, but the memory for its result comes first."""
    size = size_of(number.term) if isinstance(number, TracedInt) else int(number)
    return larger(size, 0)


def extent_in(length: TracedArray, bound: Extent) -> Extent:
    term = length.term.scalar()
    assume(term, 0, bound)
    return size_of(term)
