"""Arithmetic on the extents of results, beyond sums and products."""

from __future__ import annotations

from typing import Any

from tenfold.frontend.numpy.views import plain
from tenfold.frontend.trace import refuse
from tenfold.frontend.traced import TracedArray

Extent = Any


def smaller(a: Extent, b: Extent) -> Extent:
    return min(a, b)


def larger(a: Extent, b: Extent) -> Extent:
    return max(a, b)


def half(extent: Extent) -> Extent:
    return extent // 2


def extent_from(number: Any) -> Extent:
    """Of an int that the user passed."""
    return int(plain(number, "using it as a size"))


def extent_in(length: TracedArray, bound: Extent) -> Extent:
    refuse("the length of this result depends on the data", "Compute it outside.")
