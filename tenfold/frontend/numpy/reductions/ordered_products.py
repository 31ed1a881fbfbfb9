"""Products of floats. The order of the factors decides where one overflows, so it is NumPy's."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim, is_static
from tenfold.frontend.numpy.library.calls import call_library
from tenfold.frontend.tracer.arrays import TracedArray, section
from tenfold.frontend.tracer.ir.bounds import is_at_most
from tenfold.frontend.tracer.ir.shapes import divided_down, larger, smaller
from tenfold.frontend.tracer.ir.storage import in_parts
from tenfold.frontend.tracer.ir.structure import iota
from tenfold.frontend.tracer.ir.terms import Term, apply, select, size_up_to, term_of, with_slope_of
from tenfold.frontend.tracer.reductions import reduce, scan, sequential_product
from tenfold.frontend.tracer.trace import current

# So few complex factors are written out, and fuse with their neighbours.
MAX_UNROLLED = 16
# With more, it pays to ask whether the order matters, since vectors and threads need it not to.
MAX_ALWAYS_ORDERED = 4096
# That is asked of each block of factors. A longer one would leave the range more often.
BLOCK = 512
# A product that heads out of the range has mostly left it after so many more factors.
WINDOW = 4096


def ordered_product(
    array: TracedArray, axes: Sequence[int], order: Sequence[int], initial: Term | None = None
) -> Term:
    """Multiply along `axes`, after `initial`. `order` lists all axes, the outermost first."""
    term = array.term

    def in_any_order() -> Term:
        product = reduce("multiply", term, axes)
        return product if initial is None else initial * product

    if not axes or 0 in term.shape:
        return in_any_order()
    factors, axis = _along_one_axis(term, axes, order)
    length = factors.shape[axis]
    innermost = next((a for a in reversed(order) if term.shape[a] != 1), None)
    if term.kind == "c":
        if not _needs_numpy(length):
            return _written_out(factors, axis, initial)
        if initial is None:
            product = _in_numpy("prod", array, tuple(axes))
        else:
            product = _in_numpy("prod", _after(initial, factors, axis), axis)
    elif (
        innermost not in axes  # columns make vectors as they are
        or is_at_most(length, MAX_ALWAYS_ORDERED)
        or current().open_gradients  # they cannot pass the blocks' scan, if its length varies
    ):
        product = _in_order(factors, axis, initial)
    else:
        product = _by_blocks(factors, axis, initial)
    return with_slope_of(product, in_any_order)


def complex_cumprod(factors: TracedArray, axis: int) -> Term:
    """`cumprod` of complex numbers. That of real ones is a plain scan."""
    term = factors.term

    def by_doubling() -> Term:
        return scan("multiply", term, axis)

    if 0 in term.shape:
        return term
    if _needs_numpy(length := term.shape[axis]):
        return with_slope_of(_in_numpy("cumprod", factors, axis), by_doubling)
    scanned = TracedArray.empty(term.dtype, Layout.dense(term.shape))
    steps = (section(factors, axis, place, 1).term for place in range(length))
    for place, product in enumerate(itertools.accumulate(steps, operator.mul)):
        section(scanned, axis, place, 1).assign(product)
    return scanned.term


def _needs_numpy(length: Dim) -> bool:
    """No op carries a complex product along an axis."""
    return not is_static([length]) or length > MAX_UNROLLED


def _in_numpy(name: str, factors: TracedArray, axis: Any) -> Term:
    result: TracedArray = call_library(f"numpy.{name}", factors, axis=axis)
    return result.term


def _along_one_axis(
    term: Term, axes: Sequence[int], order: Sequence[int]
) -> tuple[TracedArray, int]:
    """The factors, with the `axes` joined into one, and its number."""
    if len(axes) == 1:
        return TracedArray.of(term, Layout.dense(term.shape, order)), axes[0]
    kept = [axis for axis in range(len(term.shape)) if axis not in axes]
    layout = Layout.dense(term.shape, [*kept, *(axis for axis in order if axis in axes)])
    shape = (*(term.shape[axis] for axis in kept), math.prod(term.shape[axis] for axis in axes))
    joined = in_parts(Layout.dense(shape)) if term.kind == "c" else Layout.dense(shape)
    return TracedArray.of(term, layout).with_layout(joined), len(kept)


def _written_out(factors: TracedArray, axis: int, initial: Term | None) -> Term:
    terms = [_slice(factors, axis, place) for place in range(factors.shape[axis])]
    return functools.reduce(operator.mul, terms if initial is None else [initial, *terms])


def _after(first: Term, factors: TracedArray, axis: int) -> TracedArray:
    """A copy of the factors with one more before them."""
    shape, length = factors.shape, factors.shape[axis]
    layout = Layout.dense((*shape[:axis], length + 1, *shape[axis + 1 :]), factors.layout.order)
    joined = TracedArray.empty(factors.dtype, layout)
    section(joined, axis, 0, 1).assign(_with_axis(first, axis))
    section(joined, axis, 1, length).assign(factors.term)
    return joined


def _in_order(factors: TracedArray, axis: int, initial: Term | None) -> Term:
    term = factors.term
    if initial is None:
        return sequential_product(term, axis)
    term = term * select(iota(term.shape, axis) == 0, _with_axis(initial, axis), 1)
    is_empty = term_of(factors.shape[axis]) == 0
    return select(is_empty, initial, sequential_product(term, axis))


def _by_blocks(factors: TracedArray, axis: int, initial: Term | None) -> Term:
    """Take long rows in any order, up to the first block in which a product might leave the range.

    From there it goes in order, unless it is soon 0, infinite or NaN: only the sign is open then.
    """
    length = factors.shape[axis]
    product, blocks = _safe_blocks(factors, axis, initial)
    start = blocks * BLOCK
    rest = larger(length - start, 0)
    window = smaller(rest, WINDOW)
    product = _in_order(section(factors, axis, start, window), axis, product)

    start, rest = start + window, larger(rest - window, 0)
    are_settled = reduce("bitwise_and", ~_is_regular(product), range(len(product.shape)))
    count = size_up_to(select(are_settled.scalar(), term_of(rest), 0), rest)
    term = section(factors, axis, start, count).term
    signs = select(_is_regular(term), apply("copysign", term.like(1), term), term)
    product = product * reduce("multiply", signs, [axis])
    return _in_order(section(factors, axis, start, larger(rest - count, 0)), axis, product)


def _safe_blocks(factors: TracedArray, axis: int, initial: Term | None) -> tuple[Term, Dim]:
    """The product of the leading blocks within which no order leaves the range; and their count."""
    (shape, strides), length = (factors.shape, factors.layout.strides), factors.shape[axis]
    count = divided_down(length, BLOCK)
    if not is_static([length]):  # the same bits as for a static length
        is_long = term_of(length) > MAX_ALWAYS_ORDERED
        count = size_up_to(select(is_long, term_of(count), 0), count)
    layout = Layout(
        (*shape[:axis], count, *shape[axis + 1 :], BLOCK),
        (*strides[:axis], BLOCK * strides[axis], *strides[axis + 1 :], strides[axis]),
        factors.layout.offset,
    )
    # In float32, the rounding errors of many products near 1 would all point the same way.
    term = factors.with_layout(layout).term.astype(np.float64)
    limits = ml_dtypes.finfo(factors.dtype)
    # Any partial product lies between that of the small factors and that of the large ones.
    is_small = abs(term) < 1
    least = reduce("multiply", select(is_small, term, 1), [len(shape)])
    most = reduce("multiply", select(is_small, 1, term), [len(shape)])
    totals = _after(
        term.like(1) if initial is None else initial.astype(term.dtype),
        TracedArray.of(least * most),
        axis,
    )
    scanned = TracedArray.of(scan("multiply", totals.term, axis))
    before = abs(section(scanned, axis, 0, count).term)
    is_safe = abs(least) * apply("minimum", before, 1) >= 2 * float(limits.tiny)
    is_safe &= abs(most) * apply("maximum", before, 1) <= float(limits.max) / 2
    unsafe = select(is_safe, term_of(count), iota(is_safe.shape, axis))
    first = reduce("minimum", unsafe, range(len(shape))).scalar()
    safe = size_up_to(apply("minimum", first, term_of(count)), count)
    return _slice(scanned, axis, safe).astype(factors.dtype), safe


def _is_regular(term: Term) -> Term:
    return (term != 0) & (abs(term) < np.inf)


def _with_axis(term: Term, axis: int) -> Term:
    """The term with a new axis of one element, unless it is a scalar."""
    return TracedArray.of(term)[(*(slice(None),) * axis, None)].term if term.shape else term


def _slice(array: TracedArray, axis: int, place: Dim) -> Term:
    others = [other for other in range(array.ndim) if other != axis]
    return array.with_layout(section(array, axis, place, 1).layout.keeping(others)).term
