"""Sorting, searching and order statistics.

CuPy's sort is stable, which suits every `kind`. A sorted array is also a partitioned one.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tenfold.runtime.cuda.cupy_calls.table import counterpart, on_device, on_host, require

_SORT, _SEARCH, _STATISTIC = 4096, 4096, 65536


def _keys(cp: Any, a: Any) -> Any:
    """A C-ordered copy with one kind of NaN: CuPy sorts by bits, and puts a negative NaN first."""
    if a.dtype.kind == "f":
        return cp.maximum(a, a, out=cp.empty(a.shape, a.dtype))
    require(a.dtype.kind != "c" or not cp.isnan(a).any())
    return a.copy(order="C")


@counterpart("numpy.sort", _SORT)
def sort(cp: Any, a: Any, axis: Any = -1, kind: Any = None, stable: Any = None) -> Any:
    keys = _keys(cp, a).ravel() if axis is None else _keys(cp, a)
    keys.sort(axis=axis or 0)
    return keys


@counterpart("numpy.argsort", _SORT)
def argsort(cp: Any, a: Any, axis: Any = -1, kind: Any = None, stable: Any = None) -> Any:
    return _keys(cp, a).argsort(axis=axis)


def _partition(by_sorting: Any, cp: Any, a: Any, kth: Any, axis: Any = -1, kind: Any = None) -> Any:
    ranks, count = np.asarray(on_host(cp, kth)), a.size if axis is None else a.shape[axis]
    require(((-count <= ranks) & (ranks < count)).all())
    return by_sorting(cp, a, axis)


counterpart("numpy.partition", _STATISTIC)(partial(_partition, sort))
counterpart("numpy.argpartition", _STATISTIC)(partial(_partition, argsort))


@counterpart("numpy.lexsort", _SORT)
def lexsort(cp: Any, keys: Any, axis: int = -1) -> Any:
    require(not isinstance(keys, cp.ndarray) or keys.ndim > 1)
    first, *others = (cp.asarray(key) for key in keys)
    order = argsort(cp, first, axis)
    for key in others:
        step = argsort(cp, cp.take_along_axis(key, order, axis), axis)
        order = cp.take_along_axis(order, step, axis)
    return order


@counterpart("numpy.searchsorted", _SEARCH)
def searchsorted(cp: Any, a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    a, v = on_device(cp, a, v)
    if sorter is not None:
        sorter = cp.asarray(sorter)
        require(sorter.shape == a.shape and ((sorter >= 0) & (sorter < a.size)).all())
        a = a[sorter]
    return cp.searchsorted(a, v, side)


@counterpart("numpy.digitize", _SEARCH)
def digitize(cp: Any, x: Any, bins: Any, right: bool = False) -> Any:
    bins, x = on_device(cp, bins, x)
    side = "left" if right else "right"
    if (bins[:-1] <= bins[1:]).all():
        return cp.searchsorted(bins, x, side)
    require((bins[:-1] >= bins[1:]).all())
    return bins.size - cp.searchsorted(bins[::-1].copy(), x, side)


@counterpart("numpy.isin", _SEARCH)
def isin(
    cp: Any, element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Any:
    element, known = on_device(cp, element, test_elements)
    require(known.size)
    known = sort(cp, known, None)
    nearest = known[cp.minimum(cp.searchsorted(known, element), known.size - 1)]
    return nearest != element if invert else nearest == element


@counterpart("numpy.unique", _STATISTIC)
def unique(
    cp: Any,
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    require(axis is None or ar.ndim == 1)
    require(axis is None or ar.dtype.kind in "biu")  # along an axis, no NaN equals another
    flags = return_index, return_inverse, return_counts
    return cp.unique(_keys(cp, ar), *flags, equal_nan=equal_nan)


class _SortedRows:
    """An array's axes as sorted rows, of which the first `count` elements are to be ranked.

    `count` is a column on the device if NaNs are skipped, and otherwise one number on the host.
    `xp` is the module that computes with it.
    """

    def __init__(self, cp: Any, a: Any, axis: Any, keepdims: bool, skips_nan: bool) -> None:
        require(a.dtype.kind in "iuf")
        axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
        kept = [n for n in range(a.ndim) if n not in axes]
        self.shape = [1 if n in axes else a.shape[n] for n in (range(a.ndim) if keepdims else kept)]
        length = math.prod(a.shape[n] for n in axes)
        rows = a.transpose(*kept, *axes).reshape(-1, length)
        self._cp, self._rows = cp, sort(cp, rows[0])[None] if len(rows) == 1 else sort(cp, rows)
        self.xp, self.count = np, np.full((1, 1), length)
        if a.dtype.kind == "f" and skips_nan:
            self.xp, self.count = cp, length - cp.isnan(self._rows).sum(axis=1, keepdims=True)
            require(self.count.all())  # NumPy warns

    def at(self, ranks: Any) -> Any:
        if self.xp is np:
            return self._rows[:, ranks[0].astype(np.intp)]
        return self._cp.take_along_axis(self._rows, ranks.astype(np.intp), 1)

    def spoiled(self, values: Any) -> Any:
        """NaN for each row that has one, unless those are skipped."""
        cp, last = self._cp, self._rows[:, -1:]
        is_plain = self.xp is not np or last.dtype.kind != "f"
        return values if is_plain else cp.where(cp.isnan(last), last, values)


def _median(skips_nan: bool, cp: Any, a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    rows = _SortedRows(cp, a, axis, keepdims, skips_nan)
    wide = np.promote_types(a.dtype, "f4") if a.dtype.kind == "f" else np.float64
    middle = rows.at((rows.count - rows.xp.arange(2)) // 2).astype(wide, copy=False)
    high, low = middle[:, :1], middle[:, 1:]
    values = cp.where(cp.asarray(rows.count % 2 == 1), low, (low + high) / 2)
    return rows.spoiled(values).reshape(rows.shape)


def _quantile(
    whole: int,
    skips_nan: bool,
    cp: Any,
    a: Any,
    q: Any,
    axis: Any = None,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    """Quantiles by NumPy's steps, in its dtypes, and so with its bits."""
    is_weak, parts = type(q) in (int, float), np.asarray(on_host(cp, q))
    require(parts.dtype == np.float64 or (parts.dtype.kind == "i" and whole > 1))
    parts = parts / whole
    require(parts.ndim <= 1 and ((parts >= 0) & (parts <= 1)).all())
    rows = _SortedRows(cp, a, axis, keepdims, skips_nan)
    xp = rows.xp
    ranks = (rows.count - 1) * xp.asarray(parts.ravel())
    roundings = {"lower": xp.floor, "higher": xp.ceil, "nearest": xp.rint}
    if method in roundings:
        values = rows.at(roundings[method](ranks))
    else:
        require(method in ("linear", "midpoint"))
        if method == "midpoint":
            ranks = (xp.floor(ranks) + xp.ceil(ranks)) / 2
        below = xp.floor(ranks)
        low, high = rows.at(below), rows.at(xp.minimum(below + 1, rows.count - 1))
        dtype = a.dtype if is_weak and a.dtype.kind == "f" else np.float64
        share = ranks - below
        is_high = share >= 0.5  # each value is measured from its nearer neighbour
        step = cp.asarray(xp.where(is_high, share - 1, share).astype(dtype))
        values = cp.where(cp.asarray(is_high), high, low) + (high - low) * step
    return rows.spoiled(values).T.reshape((*parts.shape, *rows.shape))


for _prefix, _skips_nan in (("numpy.", False), ("numpy.nan", True)):
    counterpart(f"{_prefix}median", _STATISTIC)(partial(_median, _skips_nan))
    counterpart(f"{_prefix}quantile", _STATISTIC)(partial(_quantile, 1, _skips_nan))
    counterpart(f"{_prefix}percentile", _STATISTIC)(partial(_quantile, 100, _skips_nan))
