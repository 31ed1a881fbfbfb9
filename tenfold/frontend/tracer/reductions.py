"""Reductions and scans of terms, real or complex. NumPy's rules are for the callers to add."""

from collections.abc import Sequence

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import is_static
from tenfold.dialect.tensor.reductions import ArgReduceOp, ReduceOp, ScanOp, identity_of
from tenfold.dialect.types import INT64
from tenfold.frontend.tracer.arrays import TracedArray, section
from tenfold.frontend.tracer.ir.bounds import is_at_most
from tenfold.frontend.tracer.ir.shapes import larger
from tenfold.frontend.tracer.ir.structure import viewed
from tenfold.frontend.tracer.ir.terms import ComplexTerm, Term, apply, constant, emit, select
from tenfold.limits import EXTENT_BOUND

# A product of 2**6 mantissas is far from the limits of float32.
STEPS_IN_RANGE = 6


def reduce(combiner: str, term: Term, axes: Sequence[int]) -> Term:
    """Combine along the axes, in the term's own dtype. No elements give the identity."""
    if not axes:
        return term
    if not isinstance(term, ComplexTerm):
        return emit(ReduceOp.of(combiner, term.value, sorted(axes)))
    if combiner == "add":
        return term.map(lambda part: reduce(combiner, part, axes))
    if combiner == "multiply":
        return _complex_product(term, axes)
    return _complex_extreme(combiner, term, axes)


def arg_reduce(extreme: str, term: Term, axes: Sequence[int], dtype: np.dtype) -> Term:
    """The index along the axes of a real term's first minimum or maximum, or of its first NaN."""
    if not axes:
        return constant(0, dtype)
    return emit(ArgReduceOp.of(extreme, term.value, sorted(axes), dtype))


def sequential_product(term: Term, axis: int) -> Term:
    """Multiply real factors one after another."""
    return emit(ReduceOp.of("multiply", term.value, [axis], sequential=True))


def scan(combiner: str, term: Term, axis: int) -> Term:
    if not isinstance(term, ComplexTerm):
        return emit(ScanOp.of(combiner, term.value, [axis]))
    if combiner == "add":
        return term.map(lambda part: scan(combiner, part, axis))
    return _complex_scan(combiner, term, axis)


# Complex numbers, where the two parts depend on each other


def _complex_extreme(combiner: str, z: ComplexTerm, axes: Sequence[int]) -> Term:
    """The lexicographic minimum or maximum. An element with a NaN in it wins."""
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(z.shape))
    dropped = tuple(n for axis, n in enumerate(z.shape) if axis not in axes)
    best = reduce(combiner, select(z != z, np.nan, z.real), axes)
    spread = viewed(best, Layout.dense(dropped), Layout.dense(kept))
    assert spread is not None
    is_candidate, loser = (z.real == spread) | (z != z), identity_of(combiner, z.real.dtype)
    return z.map(lambda part: reduce(combiner, select(is_candidate, part, loser), axes))


def _complex_product(z: ComplexTerm, axes: Sequence[int]) -> Term:
    """Multiply as a tree: each step multiplies the last half of what is left into the first.

    That is not NumPy's order, so powers of two are taken out before anything could overflow.
    """
    kept = [axis for axis in range(len(z.shape)) if axis not in axes]
    shape = tuple(z.shape[axis] for axis in kept)
    if 0 in z.shape:
        return z.like(1).broadcast(shape)
    mantissas, exponent = _normalized(z, axes)
    array, steps = TracedArray.of(mantissas), 0
    for axis in axes:
        if not is_static([count := array.shape[axis]]):  # the last element of a scan, after 1
            ones = Layout.dense((*array.shape[:axis], count + 1, *array.shape[axis + 1 :]))
            padded = TracedArray.of(z.like(1), ones)
            section(padded, axis, 1, count).assign(array.term)
            scanned = TracedArray.of(_complex_scan("multiply", padded.term, axis))
            array = section(scanned, axis, count, 1)
        while half := (count := array.shape[axis]) // 2:
            first = section(array, axis, 0, half)
            first.assign(first.term * section(array, axis, count - half, half).term)
            array, steps = section(array, axis, 0, count - half), steps + 1
            if steps % STEPS_IN_RANGE == 0:
                mantissas, more = _normalized(array.term, axes)
                array, exponent = TracedArray.of(mantissas), exponent + more
    return _scaled(array.with_layout(array.layout.keeping(kept)).term, exponent)


def _normalized(z: Term, axes: Sequence[int]) -> tuple[Term, Term]:
    """Factors whose larger parts are in [1/2, 1), and the exponent that their product lacks."""
    assert isinstance(z, ComplexTerm)
    if not is_static([z.shape[axis] for axis in axes]):  # a scan would span too many of them
        return z, constant(0, INT64)
    exponents = apply("frexp_exponent", apply("maximum", abs(z.real), abs(z.imag))).astype(INT64)
    return _scaled(z, -exponents), reduce("add", exponents, axes)


def _scaled(z: Term, exponent: Term) -> Term:
    assert isinstance(z, ComplexTerm)
    return z.map(lambda part: apply("ldexp", part, exponent))


def _complex_scan(combiner: str, z: Term, axis: int) -> Term:
    """A Hillis-Steele scan: each step doubles the number of elements that a result covers."""
    array, count, covered = TracedArray.of(z), z.shape[axis], 1
    while not is_at_most(count, covered) and covered < EXTENT_BOUND:
        left = larger(count - covered, 0)
        earlier, later = section(array, axis, 0, left), section(array, axis, count - left, left)
        later.assign(apply(combiner, earlier.term, later.term))
        covered *= 2
    return array.term
