"""Histograms. NumPy works out the edges, from the data's extremes, and the device counts."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from tenfold.runtime.cuda.cupy_calls.table import counterpart, on_device, on_host, require

_LEAST_SIZE = 32768


def _extremes(cp: Any, values: Any, bins: Any, limits: Any) -> np.ndarray:
    """A sample on the host that gives the same edges as the values."""
    require(values.dtype.kind in "iuf")
    if limits is not None or np.ndim(bins):
        return np.zeros(2, values.dtype)
    return cp.stack([values.min(), values.max()]).get()


def _bins_of(cp: Any, values: Any, edges: np.ndarray) -> Any:
    """0 is below the first edge, and `len(edges)` is above the last one, or NaN."""
    require(len(edges) > 1 and (edges[:-1] <= edges[1:]).all())
    dtype = np.result_type(values.dtype, edges.dtype)
    if dtype.kind == "f" and edges[-1] < np.finfo(dtype).max:  # the last bin includes its end
        edges = edges.astype(dtype)
        edges[-1] = np.nextafter(edges[-1], np.inf)
        return cp.searchsorted(*on_device(cp, edges, values), "right")
    sides, values = on_device(cp, edges, values)
    return cp.searchsorted(sides, values, "right") - (values == sides[-1])


def _totals(cp: Any, columns: Sequence[Any], edges: Sequence[np.ndarray], weights: Any) -> Any:
    bins = _bins_of(cp, columns[0], edges[0])
    for values, own in zip(columns[1:], edges[1:], strict=True):
        bins = bins * (len(own) + 1) + _bins_of(cp, values, own)
    shape = [len(own) + 1 for own in edges]
    if weights is None:
        totals = cp.bincount(bins, minlength=math.prod(shape))
    else:
        require(weights.shape == bins.shape and weights.dtype.kind in "iuf")
        totals = _repeatable_sums(cp, bins, weights.astype(np.float64), math.prod(shape))
    return totals.reshape(shape)[(slice(1, -1),) * len(shape)]


def _repeatable_sums(cp: Any, bins: Any, weights: Any, count: int) -> Any:
    """Sums by bin that atomics cannot reorder: each round takes only the bits that add exactly."""
    totals = cp.zeros(count)
    while largest := float(abs(weights).max()):
        require(math.isfinite(largest))
        shift = math.ldexp(1.0, math.frexp(largest)[1] + weights.size.bit_length() + 1)
        leading = (weights + shift) - shift
        totals += cp.bincount(bins, leading, count)
        weights -= leading
    return totals


@counterpart("numpy.histogram_bin_edges", _LEAST_SIZE)
def bin_edges(cp: Any, a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    bins, limits = on_host(cp, (bins, range))
    return np.histogram_bin_edges(_extremes(cp, a, bins, limits), bins, limits)


@counterpart("numpy.histogram", _LEAST_SIZE)
def histogram(
    cp: Any, a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    edges = bin_edges(cp, a, bins, range)
    if weights is not None:
        require(isinstance(weights, cp.ndarray) and weights.shape == a.shape)
        # NumPy's sums of narrow integers wrap around, and ours are exact up to 2**53.
        require(
            weights.dtype.kind == "f" or float(abs(weights.astype("f8")).sum()) < _most(weights)
        )
    if weights is None and _suits_cupy_s_histogram(cp, a, edges):
        totals = cp.histogram(a, cp.asarray(edges))[0]
    else:
        totals = _totals(cp, [a.ravel()], [edges], None if weights is None else weights.ravel())
    if density:
        totals = totals / cp.asarray(np.diff(edges).astype(float)) / totals.sum()
    return totals, edges


def _suits_cupy_s_histogram(cp: Any, a: Any, edges: np.ndarray) -> bool:
    """Whether CuPy's one pass is right. It closes the last bin by moving it towards `edge + 1`."""
    is_plain = a.dtype.char in "fd" and edges.dtype.char in "fd" and len(edges) > 1
    return is_plain and bool(edges[-1] + 1 > edges[-1]) and _drops_nan(cp)


@cache
def _drops_nan(cp: Any) -> bool:
    """Whether CuPy's histogram ignores NaN, which depends on whether it is set to use CUB."""
    return not cp.histogram(cp.asarray([np.nan]), cp.asarray([0.0, 1.0]))[0].any()


def _most(integers: Any) -> int:
    return min(np.iinfo(integers.dtype).max, 2**53)


@counterpart("numpy.histogramdd", _LEAST_SIZE)
def histogramdd(
    cp: Any,
    sample: Any,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Any = None,
) -> Any:
    is_table = isinstance(sample, cp.ndarray)
    columns = on_device(cp, *(sample.reshape(len(sample), -1).T if is_table else sample))
    require(all(column.shape == (columns[0].size,) for column in columns))
    ends = np.stack([_extremes(cp, column, 1, None) for column in columns], axis=1)
    edges = np.histogramdd(ends, *on_host(cp, (bins, range)))[1]
    totals = _totals(cp, columns, edges, None if weights is None else cp.asarray(weights))
    if density:
        total = totals.sum()
        for axis, own in enumerate(edges):
            totals = totals / cp.asarray(np.diff(own)).reshape(-1, *[1] * (len(edges) - axis - 1))
        totals = totals / total
    return totals, list(edges)


@counterpart("numpy.histogram2d", _LEAST_SIZE)
def histogram2d(cp: Any, x: Any, y: Any, bins: Any = 10, **options: Any) -> Any:
    bins = on_host(cp, bins)
    if isinstance(bins, tuple | list | np.ndarray) and len(bins) not in (1, 2):
        bins = [np.asarray(bins)] * 2
    return histogramdd(cp, [x, y], bins, **options)
