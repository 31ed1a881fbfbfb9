"""What all reductions share: `axis`, `keepdims`, `where`, `out` and the layout of the result."""

import math
from collections.abc import Container, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim, Size
from tenfold.dialect.tensor.reductions import identity_of
from tenfold.dialect.types import BOOL, part_dtype
from tenfold.frontend.numpy import errstate
from tenfold.frontend.numpy.elementwise.ufuncs import as_mask
from tenfold.frontend.numpy.operands import as_array, as_target, result_layout, supported
from tenfold.frontend.numpy.reductions.ordered_products import ordered_product
from tenfold.frontend.numpy.sizing import as_axes
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.bounds import is_at_most, may_broadcast
from tenfold.frontend.tracer.ir.terms import (
    ComplexTerm,
    Term,
    apply,
    constant,
    require_equal,
    select,
    stretched,
    with_slope_of,
)
from tenfold.frontend.tracer.reductions import reduce
from tenfold.frontend.tracer.trace import current
from tenfold.runtime.dtypes import is_half, kind_of

_ON_BOOLS = {
    **{"add": "bitwise_or", "maximum": "bitwise_or"},
    **{"multiply": "bitwise_and", "minimum": "bitwise_and"},
}


def combiner_for(name: str, dtype: np.dtype) -> str:
    return _ON_BOOLS.get(name, name) if dtype == BOOL else name


def identity(name: str, dtype: np.dtype) -> Term:
    """What leaves a reduction by this combiner as it is."""
    if dtype.kind == "c" and name in ("minimum", "maximum"):
        return ComplexTerm(*[identity(name, part_dtype(dtype))] * 2)
    return constant(identity_of(name, dtype), dtype)


def accumulator(dtype: np.dtype) -> np.dtype:
    """The dtype in which to add up many values of this one."""
    return np.dtype(np.float32) if is_half(dtype) else dtype


def widened(term: Term) -> Term:
    return term.astype(accumulator(term.dtype))


def as_out(out: Any) -> TracedArray | None:
    if type(out) is tuple:
        (out,) = out
    return None if out is None or out is ... else as_target(out)


def deliver(term: Term, out: Any = None, order: Sequence[int] | None = None) -> TracedArray:
    """A function's result: in `out`, or new with its axes in this order from the outermost."""
    if (target := as_out(out)) is None:
        layout = Layout.dense(term.shape, order)
        return TracedArray.of(term, layout, is_scalar=not term.shape and out is not ...)
    if not require_equal(target.shape, term.shape, "`out` has {} elements along an axis, not {}"):
        raise ValueError(f"`out` has shape {target.shape}, but the result has shape {term.shape}")
    target.assign(term)
    return target


def broadcast_to_out(out: Any, term: Term, axes: Container[int]) -> Term:
    """Broadcast these axes of a result to those of `out`, as NumPy's iterator does."""
    if (target := as_out(out)) is None or not term.shape or target.ndim != len(term.shape):
        return term
    pairs = enumerate(zip(term.shape, target.shape, strict=True))
    shape = tuple(want if axis in axes else have for axis, (have, want) in pairs)
    return term.broadcast(shape) if may_broadcast(term.shape, shape) else term


class Reduction:
    """A reduction's axes, mask and result shape. It serves for any term of the array's shape."""

    multiplies_in_order = True

    def __init__(self, a: Any, axis: Any, keepdims: Any = False, where: Any = True) -> None:
        self.array = as_array(a)
        self.dtype, self.shape = supported(self.array.dtype), self.array.shape
        self.axes = as_axes(axis, self.array.ndim)
        self._kept = [axis for axis in range(self.array.ndim) if axis not in self.axes]
        self._keepdims = bool(keepdims)
        masks = [] if where is True else [self._as_mask(where)]
        self.mask = stretched(masks[0].term.astype(BOOL), self.shape) if masks else None
        self.order = result_layout([self.array, *masks], self.shape).order

    def _as_mask(self, where: Any) -> TracedArray:
        mask = as_mask(where)
        if not may_broadcast(mask.shape, self.shape):
            raise ValueError(f"`where` of shape {mask.shape} does not broadcast to {self.shape}")
        return mask

    def skip_nans(self) -> None:
        if kind_of(self.dtype) in "fc":
            is_number = self.array.term == self.array.term
            self.mask = is_number if self.mask is None else self.mask & is_number

    @property
    def length(self) -> Dim:
        """How many elements go into each result, if there is no mask."""
        return math.prod(self.shape[axis] for axis in self.axes)

    def combine(self, name: str, term: Term, initial: Term | None = None) -> Term:
        """Reduce in the term's own dtype. The result has none of the reduced axes.

        Only a product of floats takes an `initial`, since it matters that this comes first.
        """
        name = combiner_for(name, term.dtype)
        if self.mask is not None:
            term = select(self.mask, term, identity(name, term.dtype))
        if not self.axes and name == "add":
            return term + 0  # a sum starts from +0.0
        if name == "multiply" and term.kind in "fc" and self.multiplies_in_order:
            return ordered_product(self._holding(term), self.axes, self.order, initial)
        return reduce(name, term.broadcast(self.shape), self.axes)

    def check(self, name: str, term: Term, total: Term, initial: Term | None = None) -> None:
        """Check for the floating-point errors of a `total`, which combines `term` by a ufunc."""
        errstate.report("reduce", errstate.of_reduction(name, term, total, self.combine, initial))

    def checking(self) -> AbstractContextManager[None]:
        """A context in which the elements that it skips have no floating-point errors."""
        return errstate.only_where(*[] if self.mask is None else [self.mask])

    def _holding(self, term: Term) -> TracedArray:
        """The array itself if the term is its values, which saves a library call a copy."""
        own = self.array.term
        if (
            isinstance(term, ComplexTerm)
            and isinstance(own, ComplexTerm)
            and all(a.value is b.value for a, b in zip(term.parts, own.parts, strict=True))
        ):
            return self.array
        return TracedArray.of(term.broadcast(self.shape), Layout.dense(self.shape, self.order))

    def count(self, dtype: np.dtype) -> Term:
        if self.mask is not None:
            return self.combine("add", constant(1, self.index_dtype)).astype(dtype)
        # One constant for each array, so that its mean and its variance can share their work, but
        # never for two lengths that merely happen to be equal.
        key = self.array.storage, self.array.layout, self.axes, dtype
        length = self.length if type(self.length) is Size else np.int64(self.length)
        return Term(current().scope.once(key, lambda: constant(length, dtype).value))

    @property
    def index_dtype(self) -> np.dtype:
        """Enough to count the elements. Twice as many int32 as int64 fit in a vector."""
        return np.dtype(np.int32 if is_at_most(self.length, 2**31 - 1) else np.int64)

    def spread(self, reduced: Term) -> Term:
        """A result with the reduced axes back at extent 1, to broadcast against the array."""
        key = tuple(None if axis in self.axes else slice(None) for axis in range(len(self.shape)))
        return TracedArray.of(reduced)[(*key, ...)].term

    def result(self, reduced: Term, out: Any = None) -> TracedArray:
        if self._keepdims:
            return deliver(self.spread(reduced), out, self.order)
        return deliver(reduced, out, [self._kept.index(a) for a in self.order if a in self._kept])


def held_constant(shift: Term) -> Term:
    """The largest term cancels out of a result, so it needs no gradient, and its ties no rule."""
    return with_slope_of(shift, lambda: shift.like(0))


def log_sum_exp(reduction: Reduction, term: Term) -> Term:
    """The largest terms are counted apart, so that log1p keeps what the small ones add."""
    top = held_constant(reduction.combine("maximum", term))
    is_top = term == reduction.spread(top)
    shares = apply("exp", term - reduction.spread(select(top == -np.inf, 0, top)))
    others = reduction.combine("add", with_slope_of(select(is_top, 0, shares), lambda: shares))
    ties = reduction.combine("add", is_top.astype(term.dtype)) - 1
    return top + apply("log1p", others + ties)
