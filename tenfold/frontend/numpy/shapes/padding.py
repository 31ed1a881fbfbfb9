"""`np.pad`: the array is written to the middle of the result, and then each border in turn."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenfold.dialect.sizes import is_static
from tenfold.frontend.numpy.operands import as_array, ordered_layout, supported
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.shapes.ranges import positions
from tenfold.frontend.numpy.shapes.views import along, view_by
from tenfold.frontend.numpy.sizing import as_numbers, as_size, is_run_time, section
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.bounds import is_at_most
from tenfold.frontend.tracer.ir.shapes import checked_extent
from tenfold.frontend.tracer.ir.terms import check, require_room, term_of
from tenfold.frontend.tracer.trace import refuse
from tenfold.frontend.tracer.values import concrete_leaves
from tenfold.pytree import map_leaves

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
    require_room(shape := tuple(before + size + after for size, (before, after) in widths))
    order = "F" if source.is_contiguous("F") and not source.is_contiguous("C") else "C"
    result = TracedArray.empty(supported(source.dtype), ordered_layout(shape, order))

    def middle(first_axis: int) -> TracedArray:
        """With no borders from this axis on."""
        view = result
        for axis, (size, (before, _)) in list(enumerate(widths))[first_axis:]:
            view = section(view, axis, before, size)
        return view

    middle(0).assign(source.term)
    for axis, (size, (before, after)) in enumerate(widths):
        band = middle(axis + 1)  # the borders of earlier axes are there, and give the corners
        for side, (start, count) in enumerate(((-before, before), (size, after))):
            if count == 0 or mode == "empty":
                continue
            border = section(band, axis, before + start, count)
            if mode == "constant":
                border[...] = _constant(options.get("constant_values", 0), source.ndim, axis, side)
                continue
            message = f"can't extend empty axis {axis} using the mode {mode!r}"
            if not is_at_most(1, size):
                if size == 0 and is_static([count]):
                    raise ValueError(message)
                check((term_of(size) > 0) | (term_of(count) == 0), ValueError, message)
            border[...] = along(middle(axis), axis, _sources(start, count, size, mode))
    return result


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    if is_run_time(pad_width):
        sizes = [0]

        def number_of(width: Any) -> Any:
            if np.ndim(width):
                return [number_of(item) for item in width]
            sizes.append(checked_extent(as_size(width), "index can't contain negative values"))
            return len(sizes) - 1

        numbers = _widths(map_leaves(number_of, pad_width), ndim)
        return [[sizes[number] for number in pair] for pair in numbers]
    given = concrete_leaves(pad_width, "using it as a width")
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


def _sources(start: Any, count: Any, size: Any, mode: str) -> Any:
    """Which elements of an axis the places beyond its ends repeat; as a slice, if one will do."""
    is_fixed = is_static((start, count, size))
    if is_fixed and (mode == "edge" or size == 1):
        end = 0 if start < 0 else size - 1
        return slice(end, end + 1)
    places = (np.arange(count) if is_fixed else positions((count,))) + as_numbers(start)
    if mode == "edge":
        return np.clip(places, 0, as_numbers(size - 1))
    if mode == "wrap":
        sources = places % as_numbers(size)
    else:
        turn = as_numbers(2 * size - (2 if mode == "reflect" else 1))
        phases = places % (turn if mode == "reflect" else turn + 1)
        sources = np.minimum(phases, turn - phases)
    if not is_fixed:
        return sources
    first, last, step = int(sources[0]), int(sources[-1]), 1 if mode == "wrap" else -1
    if (np.diff(sources) != step).any():
        return sources
    return slice(first, last + step if last + step >= 0 else None, step)
