"""`np.pad`: the array is written to the middle of the result, and then each border in turn."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenfold.frontend.numpy.operands import as_array, ordered_layout, supported
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.views import along, plain, view_by
from tenfold.frontend.trace import refuse
from tenfold.frontend.traced import TracedArray

_OPTIONS = {
    **{"constant": {"constant_values"}, "reflect": {"reflect_type"}, "symmetric": {"reflect_type"}},
    **{"edge": set(), "wrap": set(), "empty": set()},
}


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> TracedArray:
    source = as_array(array)
    if mode not in _OPTIONS or options.get("reflect_type", "even") != "even":
        np.pad(np.zeros(1), 0, mode)  # raises for a mode that does not exist
        refuse(
            f"`numpy.pad` is not supported in this form of the mode {mode!r}",
            "Use constant, edge, wrap, or reflect or symmetric with an even reflect_type.",
        )
    if unknown := set(options) - _OPTIONS[mode]:
        raise ValueError(f"unsupported keyword arguments for mode '{mode}': {unknown}")

    widths = list(zip(source.shape, _widths(pad_width, source.ndim), strict=True))
    shape = tuple(before + size + after for size, (before, after) in widths)
    middle = [slice(before, before + size) for size, (before, _) in widths]
    order = "F" if source.is_contiguous("F") and not source.is_contiguous("C") else "C"
    result = TracedArray.empty(supported(source.dtype), ordered_layout(shape, order))
    result[(*middle, ...)] = source

    for axis, (size, (before, after)) in enumerate(widths):
        # The borders of earlier axes are there already, and give the corners.
        band = result[(*[slice(None)] * (axis + 1), *middle[axis + 1 :])]
        for side, places in enumerate((range(-before, 0), range(size, size + after))):
            if not places or mode == "empty":
                continue
            border = along(band, axis, slice(before + places.start, before + places.stop))
            if mode == "constant":
                border[...] = _constant(options.get("constant_values", 0), source.ndim, axis, side)
            elif size == 0:
                raise ValueError(f"can't extend empty axis {axis} using the mode {mode!r}")
            else:
                inside = along(band, axis, middle[axis])
                border[...] = along(inside, axis, _sources(np.array(places), size, mode))
    return result


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    given = plain(pad_width, "using it as a width")
    if isinstance(given, dict):
        widths = np.zeros((ndim, 2), int)
        for axis, width in given.items():
            widths[axis] = width
    elif (widths := np.asarray(given)).dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    if (widths < 0).any():
        raise ValueError("index can't contain negative values")
    pairs: list[list[int]] = np.broadcast_to(widths, (ndim, 2)).tolist()
    return pairs


def _constant(values: Any, ndim: int, axis: int, side: int) -> Any:
    return view_by(np.broadcast_to, values, (ndim, 2))[axis, side]


def _sources(places: np.ndarray, size: int, mode: str) -> slice | np.ndarray:
    """Which elements of an axis the places beyond its ends repeat; as a slice, if one will do."""
    if mode == "edge" or size == 1:
        end = 0 if places[0] < 0 else size - 1
        return slice(end, end + 1)
    if mode == "wrap":
        sources = places % size
    else:
        turn = 2 * size - (2 if mode == "reflect" else 1)
        phases = places % (turn if mode == "reflect" else turn + 1)
        sources = np.minimum(phases, turn - phases)
    first, last, step = int(sources[0]), int(sources[-1]), 1 if mode == "wrap" else -1
    if (np.diff(sources) != step).any():
        return sources
    return slice(first, last + step if last + step >= 0 else None, step)
