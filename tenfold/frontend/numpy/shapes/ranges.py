"""`arange`, `eye` and their like, with run-time arguments. NumPy itself makes the others."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenfold.dialect.types import INT64, Shape
from tenfold.frontend.numpy.operands import as_operand, is_weak, ordered_layout, supported, term_in
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.sizing import as_shape, as_size, is_run_time
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.bounds import is_at_most
from tenfold.frontend.tracer.ir.shapes import checked_extent, divided_up, larger
from tenfold.frontend.tracer.ir.structure import iota
from tenfold.frontend.tracer.ir.terms import Term, apply, check, select, size_of, term_of
from tenfold.frontend.tracer.values import as_number, dispatch
from tenfold.limits import EXTENT_BOUND

_FLOAT64 = np.dtype(np.float64)


def positions(shape: Shape, axis: int = 0) -> Any:
    """An array of each element's index along `axis`, which takes no memory."""
    return TracedArray.of(iota(shape, axis))


@implements(np.arange)
def arange(
    start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None
) -> Any:
    if not is_run_time((start, stop, step)):
        return NotImplemented
    given = (0, start) if stop is None else (start, stop)
    ends: list[Any] = [as_operand(number) for number in (*given, 1 if step is None else step)]
    if any(map(np.ndim, ends)):
        raise TypeError("the arguments of arange must be scalars")
    own = np.result_type(np.intp, *(getattr(n, "dtype", None) or n.__class__ for n in ends))
    dtype = supported(own if dtype is None else dtype)
    if own.kind not in "if" or dtype.kind not in "iuf" or dtype == np.float16:
        return NotImplemented
    first, last, pace = ends
    error = ZeroDivisionError if all(map(is_weak, ends)) else ValueError
    check(term_in(pace, own) != 0, error, "the step of arange cannot be zero")
    if own.kind == "i":
        count = _whole_steps(*(size_of(term_in(number, INT64)) for number in ends))
    else:
        count = _fractional_steps(term_in(as_operand((last - first) / pace), _FLOAT64))
    index = iota((checked_extent(count),), 0)
    if dtype.kind != "f" and own.kind == "i":
        return TracedArray.of((index * term_in(pace, own) + term_in(first, own)).astype(dtype))
    # NumPy stores two elements, and goes on in steps of their difference.
    one, two = (term_in(as_operand(n), own).astype(dtype) for n in (first, first + pace))
    rest = one + index.astype(dtype) * (two - one)
    return TracedArray.of(select(index == 0, one, select(index == 1, two, rest)))


def _whole_steps(start: Any, stop: Any, step: Any) -> Any:
    if is_at_most(1, step):
        return divided_up(larger(stop - start, 0), step)
    if is_at_most(step, -1):
        return divided_up(larger(start - stop, 0), -step)
    return larger(size_of(-(term_of(start - stop) // term_of(step))), 0)


def _fractional_steps(steps: Term) -> Any:
    check(steps == steps, ValueError, "arange: cannot compute length")
    check(abs(steps) < 2.0**63, ValueError, "Maximum allowed size exceeded")
    count = apply("minimum", apply("ceil", steps), 2.0 * EXTENT_BOUND)
    return larger(size_of(count.astype(INT64)), 0)


def _above_diagonal(rows: Any, columns: Any) -> Term:
    """By how much each element of a matrix is."""
    shape = as_shape((rows, rows if columns is None else columns))
    return iota(shape, 1) - iota(shape, 0)


@implements(np.eye)
def eye(
    N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: str = "C", *, device: Any = None
) -> Any:
    if not is_run_time((N, M, k)):
        return NotImplemented
    ones = (_above_diagonal(N, M) == term_of(as_size(k))).astype(supported(dtype))
    return TracedArray.of(ones, ordered_layout(ones.shape, order))


@implements(np.identity)
def identity(n: Any, dtype: Any = None) -> Any:
    return eye(n, dtype=dtype)


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    if not is_run_time((N, M, k)):
        return NotImplemented
    extents = (larger(as_size(n), 0) for n in (N, N if M is None else M))
    is_below = _above_diagonal(*extents) <= term_of(as_size(k))
    return TracedArray.of(is_below.astype(supported(dtype)))


@implements(np.tril_indices)
def tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return np.nonzero(tri(n, m, k, bool)) if is_run_time((n, k, m)) else NotImplemented


@implements(np.triu_indices)
def triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    if not is_run_time((n, k, m)):
        return NotImplemented
    return np.nonzero(~dispatch(np.tri, n, m, as_number(as_size(k) - 1), bool))


@implements(np.diag_indices)
def diag_indices(n: Any, ndim: Any = 2) -> Any:
    return (arange(n),) * ndim if is_run_time(n) else NotImplemented


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    if not is_run_time(dimensions):
        return NotImplemented
    shape = as_shape(dimensions)
    axes = range(len(shape))
    shapes = [tuple(shape[n] if n == axis or not sparse else 1 for n in axes) for axis in axes]
    grids = [positions(shapes[axis], axis).astype(dtype) for axis in axes]
    return tuple(grids) if sparse else np.stack(grids)
