"""Vector and matrix norms."""

from typing import Any

import numpy as np

from tenfold.dialect.types import part_dtype
from tenfold.frontend.numpy import errstate
from tenfold.frontend.numpy.elementwise.formulas import length_from
from tenfold.frontend.numpy.operands import as_array, supported
from tenfold.frontend.numpy.reductions.framework import Reduction, accumulator
from tenfold.frontend.numpy.reductions.statistics import check_squares, squared_magnitude
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.sizing import as_axes
from tenfold.frontend.tracer.constants import raising
from tenfold.frontend.tracer.values import concrete_leaves


def _inexact(x: Any) -> Any:
    array = as_array(x)
    return array if np.issubdtype(array.dtype, np.inexact) else array.astype(float)


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    return _vector_norm(x, axis, keepdims, ord)


def _vector_norm(x: Any, axis: Any, keepdims: Any, ord: Any, *, by_dot: bool = False) -> Any:
    """`by_dot` if NumPy takes a dot product, which its floating-point errors then name."""
    array, ord = _inexact(x), concrete_leaves(ord, "using it as the order of a norm")
    dtype = part_dtype(supported(array.dtype))
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    if ord is None or ord == 2:
        reduction = Reduction(array, axis, keepdims)
        total = reduction.combine("add", squares := squared_magnitude(array))
        check_squares("dot" if by_dot else "multiply", array)
        if raising():
            errors = errstate.of_reduction("add", squares, total.astype(dtype), reduction.combine)
            errstate.report("dot" if by_dot else "reduce", errors)
        length = length_from(total, lambda: reduction.combine("add", abs(array.term)))
        return reduction.result(length.astype(dtype))
    if ord == np.inf:
        return abs(array).max(axis, keepdims=keepdims, initial=0)
    if ord == -np.inf:
        return abs(array).min(axis, keepdims=keepdims)
    if ord in (0, 1):
        return (abs(array) if ord else array != 0).sum(axis, dtype, keepdims=keepdims)
    powers = abs(array).astype(accumulator(dtype)) ** float(ord)
    return (powers.sum(axis, keepdims=keepdims) ** (1 / float(ord))).astype(dtype)


def _matrix_norm(array: Any, ord: Any, axes: tuple[int, ...], keepdims: Any) -> Any:
    if ord in (None, "fro", "f"):
        return vector_norm(array, axis=axes, keepdims=keepdims)
    if ord in (2, -2, "nuc"):
        values = np.linalg.svdvals(np.moveaxis(array, axes, (-2, -1)))
        if ord == -2:
            result = values.min(-1)
        else:
            result = values.max(-1, initial=0) if ord == 2 else values.sum(-1)
        return np.expand_dims(result, axes) if keepdims else result
    if ord not in (1, -1, np.inf, -np.inf):
        raise ValueError("Invalid norm order for matrices.")
    sums = abs(array).sum(axes[abs(ord) != 1], keepdims=True)
    return (
        sums.max(axes, keepdims=keepdims, initial=0)
        if ord > 0
        else sums.min(axes, keepdims=keepdims)
    )


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    array, ord = _inexact(x), concrete_leaves(ord, "using it as the order of a norm")
    axes = as_axes(axis, array.ndim)
    is_euclidean = ord is None or (len(axes) == 2 and ord in ("fro", "f"))
    if len(axes) == 1 or (axis is None and is_euclidean):
        return _vector_norm(
            array, axes, keepdims, None if is_euclidean else ord, by_dot=axis is None
        )
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    return _matrix_norm(array, ord, axes, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)
