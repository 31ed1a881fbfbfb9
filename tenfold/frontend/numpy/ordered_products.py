"""Products of floats. The order of the factors decides where one overflows, so it is NumPy's."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

import ml_dtypes

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import is_static
from tenfold.dialect.structure import INT64
from tenfold.frontend import bounds
from tenfold.frontend.numpy.sizing import section
from tenfold.frontend.structure import reduce, scan
from tenfold.frontend.terms import Term, apply, select, with_slope_of
from tenfold.frontend.trace import current
from tenfold.frontend.traced import TracedArray

# So few factors are written out, and fuse with their neighbours.
MAX_UNROLLED = 4
# With more, it pays to ask whether the order matters, since vectors and threads need it not to.
MAX_ALWAYS_ORDERED = 4096


def ordered_product(
    term: Term, axes: Sequence[int], order: Sequence[int], initial: Term | None = None
) -> Term:
    """Multiply along `axes`, after `initial`. `order` lists all axes, the outermost first."""

    def in_any_order(factors: Term, first: Term | None) -> Term:
        product = reduce("multiply", factors, axes)
        return product if first is None else first * product

    # A gradient cannot pass a scan of run-time length.
    has_gradient = bool(current().open_gradients)
    if not axes or 0 in term.shape or (has_gradient and not is_static(term.shape)):
        return in_any_order(term, initial)
    factors, axis = _along_one_axis(term, axes, order)
    length = factors.shape[axis]
    if bounds.is_at_most(length, MAX_ALWAYS_ORDERED) or has_gradient:
        product = _in_order(factors, axis, initial)
    else:
        # Any partial product lies between that of the small factors and that of the large ones.
        least, most = (
            in_any_order(_clamped(name, term), None if initial is None else _clamped(name, initial))
            for name in ("minimum", "maximum")
        )
        limits = ml_dtypes.finfo(term.dtype)
        is_safe = (least >= 2 * float(limits.tiny)) & (most <= float(limits.max) / 2)
        are_safe = reduce("bitwise_and", is_safe, range(len(is_safe.shape))).scalar()
        count = select(are_safe, bounds.term_of(0), bounds.term_of(length)).astype(INT64)
        bounds.assume(count, 0, length)
        ordered = _in_order(section(factors, axis, 0, bounds.size_of(count)), axis, initial)
        product = select(is_safe, in_any_order(term, initial), ordered)
    return with_slope_of(product, lambda: in_any_order(term, initial))


def _clamped(name: str, term: Term) -> Term:
    return apply(name, abs(term), 1)


def _along_one_axis(
    term: Term, axes: Sequence[int], order: Sequence[int]
) -> tuple[TracedArray, int]:
    """The factors, with the `axes` joined into one, and its number."""
    if len(axes) == 1:
        return TracedArray.of(term, Layout.dense(term.shape, order)), axes[0]
    kept = [axis for axis in range(len(term.shape)) if axis not in axes]
    layout = Layout.dense(term.shape, [*kept, *(axis for axis in order if axis in axes)])
    shape = (*(term.shape[axis] for axis in kept), math.prod(term.shape[axis] for axis in axes))
    return TracedArray.of(term, layout).with_layout(Layout.dense(shape)), len(kept)


def _in_order(factors: TracedArray, axis: int, initial: Term | None) -> Term:
    """The last of the running products."""
    length, shape, order = factors.shape[axis], factors.shape, factors.layout.order
    if is_static([length]) and length <= MAX_UNROLLED:
        terms = [_slice(factors, axis, place) for place in range(length)]
        return functools.reduce(operator.mul, terms if initial is None else [initial, *terms])
    if initial is None and is_static([length]):
        running = TracedArray.of(scan("multiply", factors.term, axis), Layout.dense(shape, order))
        return _slice(running, axis, length - 1)
    # A place before the first holds the product of no factors.
    longer = Layout.dense((*shape[:axis], length + 1, *shape[axis + 1 :]), order)
    running = TracedArray.empty(factors.dtype, longer)
    first, rest = section(running, axis, 0, 1), section(running, axis, 1, length)
    first.assign(factors.term.like(1 if initial is None else initial))
    if initial is None:
        rest.assign(scan("multiply", factors.term, axis))
    else:
        rest.assign(factors.term)
        running = TracedArray.of(scan("multiply", running.term, axis), longer)
    return _slice(running, axis, length)


def _slice(array: TracedArray, axis: int, place: int) -> Term:
    others = [other for other in range(array.ndim) if other != axis]
    return array.with_layout(section(array, axis, place, 1).layout.keeping(others)).term
