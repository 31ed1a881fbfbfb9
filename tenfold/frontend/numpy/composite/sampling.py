"""Functions of values sampled on a grid: making one, searching it, interpolating, differentiating.

Each follows NumPy's order of operations, so that the results are the same to the bit.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tenfold.dialect.sizes import is_static
from tenfold.dialect.types import INT64
from tenfold.frontend.numpy.library.calls import call_library
from tenfold.frontend.numpy.operands import (
    as_array,
    as_operand,
    layout_like,
    result_type,
    specimens,
    supported,
    term_in,
)
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.shapes.creation import positions
from tenfold.frontend.numpy.sizing import as_numbers, as_size
from tenfold.frontend.numpy_versions import INTERP_ALWAYS_NEEDS_SAMPLES
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.bounds import greatest, is_at_most
from tenfold.frontend.tracer.ir.shapes import checked_extent, require_at_most, smaller
from tenfold.frontend.tracer.ir.terms import (
    Term,
    apply,
    constant,
    require_equal,
    select,
    term_of,
    with_slope_of,
)
from tenfold.frontend.tracer.reductions import reduce
from tenfold.frontend.tracer.scalar_kinds import FLOAT
from tenfold.frontend.tracer.values import Method, as_number, concrete_leaves, dispatch


def _anywhere(condition: Any) -> TracedArray:
    array = as_array(condition)
    return TracedArray.of(reduce("bitwise_or", array.term, range(array.ndim)))


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    count = checked_extent(as_size(num), "Number of samples must be non-negative.")
    start, stop = as_operand(start), as_operand(stop)
    first, last = (
        np.zeros(1, end.dtype) if isinstance(end, TracedArray) else one
        for end, one in zip((start, stop), specimens(start, stop), strict=True)
    )
    working = supported(own := np.linspace(first, last, 2).dtype)
    span = dispatch(np.subtract, stop, start, dtype=working)
    numbers = positions((count, *[1] * np.ndim(span)))
    intervals = as_number(count - 1 if endpoint else count)
    step, samples = np.nan, numbers.astype(working) * span
    if (has_steps := intervals > 0) is not False:
        step = span / intervals
        for_tiny_steps = numbers.astype(working) / intervals * span
        stepped = np.where(_anywhere(step == 0), for_tiny_steps, numbers.astype(working) * step)
        if has_steps is not True:
            stepped, step = (
                np.where(has_steps, stepped, samples),
                dispatch(np.where, has_steps, step, np.nan)[()],
            )
        samples = stepped
    samples = samples + start
    if endpoint and has_steps is not False:
        is_last = numbers == intervals
        is_last = is_last if has_steps is True else is_last & has_steps
        samples = np.where(is_last, dispatch(np.asarray, stop, working), samples)
    samples = np.moveaxis(samples, 0, axis)
    if dtype is not None:
        samples = (np.floor(samples) if np.dtype(dtype).kind in "iu" else samples).astype(dtype)
    elif not own.isnative:
        samples = samples.astype(own)
    return (samples, step) if retstep else samples


@implements(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if np.ndim(base):
        return NotImplemented
    powers = np.power(base, linspace(start, stop, num, endpoint, axis=axis))
    return powers if dtype is None else powers.astype(dtype)


# A search takes a step for each bit of a table's greatest length. Beyond this, NumPy searches.
MAX_SEARCHED = 1 << 28


def _last_where(holds: Callable[[Term], Term], table: TracedArray, shape: Any) -> Term:
    """The last index at which a test of a sorted table's element holds, or 0. Has no branches."""
    last = term_of(table.size - 1)
    found = constant(0, INT64).broadcast(shape)
    for bit in reversed(range(greatest(table.size - 1).bit_length())):
        probe = apply("minimum", found + (1 << bit), last)
        found = select(holds(table.gather([probe])), probe, found)
    return found


@implements(np.searchsorted, Method("searchsorted"))
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    table, values = as_array(a), as_array(v)
    if table.ndim != 1 or side not in ("left", "right"):
        raise ValueError("searchsorted takes a 1-d array, and the side 'left' or 'right'")
    dtype = result_type(table, values)
    if sorter is not None or dtype.kind == "c" or not is_static(table.layout.shape):
        return call_library("numpy.searchsorted", table, values, side, sorter)
    if not table.size:
        return dispatch(np.zeros, as_numbers(values.shape), np.intp)[()]
    wanted = values.term.astype(dtype)

    def is_before(element: Term) -> Term:
        element = element.astype(dtype)
        low, high = (element, wanted) if side == "left" else (wanted, element)
        is_less = (low < high) | ((high != high) & (low == low))  # NaN sorts last
        return is_less if side == "left" else ~is_less

    last = _last_where(is_before, table, values.shape)
    return TracedArray.of(last + is_before(table.gather([last])).astype(INT64))[()]


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    points, grid, values = as_array(x), as_array(xp), as_array(fp)
    if "c" in (points.dtype.kind, grid.dtype.kind):
        raise TypeError("x and xp must be real")
    if values.dtype.kind == "c":
        return NotImplemented
    message = "fp and xp must be 1-d, of the same length, and not empty"
    if grid.ndim != 1 or not require_equal(grid.shape, values.shape, message):
        raise ValueError(message)
    fewest = 1 if INTERP_ALWAYS_NEEDS_SAMPLES else smaller(points.size, 1)
    require_at_most(fewest, grid.size, message)
    if is_at_most(grid.size, 0):
        return dispatch(np.zeros, as_numbers(points.shape))
    if period is not None:
        return _periodic(points, grid, values, abs(concrete_leaves(period, "using it as a period")))

    at = points.term.astype(FLOAT)
    if is_static(grid.shape) or greatest(grid.size) < MAX_SEARCHED:
        low = _last_where(lambda element: element.astype(FLOAT) <= at, grid, points.shape)
    else:
        above = searchsorted(grid.astype(FLOAT), TracedArray.of(at), "right")
        low = apply("maximum", as_array(above).term - 1, 0)
    high = apply("minimum", low + 1, constant(grid.size - 1, INT64))
    x0, x1, y0, y1 = (a.gather([i]).astype(FLOAT) for a in (grid, values) for i in (low, high))
    slope = (y1 - y0) / (x1 - x0)
    # Beside an infinite sample, one end may give NaN where the other does not.
    forwards, backwards = slope * (at - x0) + y0, slope * (at - x1) + y1
    backwards = select((backwards != backwards) & (y0 == y1), y0, backwards)
    result = select(forwards != forwards, backwards, forwards)
    exact = select((at == x0) | (low == high), y0, result)
    result = with_slope_of(exact, lambda: select(low == high, y0, forwards))
    for is_outside, given in ((at < x0, left), (at > x1, right)):
        result = select(
            is_outside, y0 if given is None else term_in(as_operand(given), FLOAT), result
        )
    is_nan = at != at if is_at_most(2, grid.size) else (at != at) & (term_of(grid.size) > 1)
    return TracedArray.of(select(is_nan, at, result))[()]


def _periodic(points: Any, grid: TracedArray, values: TracedArray, period: float) -> Any:
    if not period:
        raise ValueError("period must be a non-zero value")
    phases = concrete_leaves(grid, "sorting `xp` for a period").astype(FLOAT) % period
    order = np.pad(np.argsort(phases), 1, "wrap")
    unrolled = phases[order] + np.r_[-period, np.zeros(grid.size), period]
    return interp(points.astype(FLOAT) % period, unrolled, values[order])


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    array: Any = as_array(f)
    axes = range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    array = array.astype(FLOAT) if array.dtype.kind in "iu" else array
    slopes = [_derivative(array, *pair, edge_order) for pair in zip(axes, spacings, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _derivative(array: TracedArray, axis: int, spacing: Any, edge_order: int) -> TracedArray:
    message = "a numerical gradient needs at least (edge_order + 1) elements along each axis"
    require_at_most(edge_order + 1, array.shape[axis], message)
    dtype = supported(array.dtype) if array.dtype.kind in "fc" else FLOAT
    result = TracedArray.empty(dtype, layout_like(array, "K"))
    # With the axis last, the steps of an uneven grid broadcast along it.
    samples, slopes = (dispatch(np.moveaxis, a, axis, -1) for a in (array, result))
    if np.ndim(spacing):
        parts = _on_coordinates(samples, as_array(spacing), edge_order)
    else:
        parts = _on_even_grid(samples, spacing, edge_order)
    slopes[..., 0], slopes[..., 1:-1], slopes[..., -1] = parts
    return result


_FIRST, _INNER, _LAST = (0, 1, 2), (slice(-2), slice(1, -1), slice(2, None)), (-3, -2, -1)


def _weighted(samples: Any, indices: tuple[Any, ...], *weights: Any) -> Any:
    a, b, c = (w * samples[..., index] for w, index in zip(weights, indices, strict=True))
    return a + b + c


def _on_even_grid(f: Any, step: Any, edge_order: int) -> tuple[Any, Any, Any]:
    """The slopes at the first sample, the inner ones and the last."""
    inner = (f[..., 2:] - f[..., :-2]) / (2.0 * step)
    if edge_order == 1:
        return (f[..., 1] - f[..., 0]) / step, inner, (f[..., -1] - f[..., -2]) / step
    first = _weighted(f, _FIRST, -1.5 / step, 2.0 / step, -0.5 / step)
    return first, inner, _weighted(f, _LAST, 0.5 / step, -2.0 / step, 1.5 / step)


def _on_uneven_grid(f: Any, steps: Any, edge_order: int) -> tuple[Any, Any, Any]:
    p, q = steps[:-1], steps[1:]
    inner = _weighted(f, _INNER, -q / (p * (p + q)), (q - p) / (p * q), p / (q * (p + q)))
    if edge_order == 1:
        return (f[..., 1] - f[..., 0]) / steps[0], inner, (f[..., -1] - f[..., -2]) / steps[-1]
    p, q = steps[0], steps[1]
    first = _weighted(
        f, _FIRST, -(2.0 * p + q) / (p * (p + q)), (p + q) / (p * q), -p / (q * (p + q))
    )
    p, q = steps[-2], steps[-1]
    last = _weighted(f, _LAST, q / (p * (p + q)), -(q + p) / (p * q), (2.0 * q + p) / (q * (p + q)))
    return first, inner, last


def _on_coordinates(f: Any, coordinates: Any, edge_order: int) -> tuple[Any, ...]:
    """NumPy uses the simpler formulas if the steps turn out to be equal."""
    message = "distances must be scalars, or 1-d and as long as the axis"
    if not require_equal(coordinates.shape, f.shape[-1:], message):
        raise ValueError(message)
    steps = np.diff(coordinates.astype(FLOAT) if coordinates.dtype.kind in "iu" else coordinates)
    uneven, even = _on_uneven_grid(f, steps, edge_order), _on_even_grid(f, steps[0], edge_order)
    if steps.is_constant:
        return uneven if (steps != steps[0]).any() else even
    return tuple(map(partial(np.where, _anywhere(steps != steps[0])), uneven, even))
