"""The public functions. Each says what it means in NumPy's terms, so it can be traced as well."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tenfold.api.tensor import eager
from tenfold.api.tensor.tensor import adopted


def add(a: Any, b: Any, *, out: Any = None) -> Any:
    """`a + b`, with broadcasting."""
    return eager.operate(np.add, adopted(a), adopted(b), out=out)


def sub(a: Any, b: Any, *, out: Any = None) -> Any:
    """`a - b`, with broadcasting."""
    return eager.operate(np.subtract, adopted(a), adopted(b), out=out)


def mul(a: Any, b: Any, *, out: Any = None) -> Any:
    """`a * b`, with broadcasting."""
    return eager.operate(np.multiply, adopted(a), adopted(b), out=out)


def div(a: Any, b: Any, *, out: Any = None) -> Any:
    """`a / b`, with broadcasting. Integers give floats."""
    return eager.operate(np.divide, adopted(a), adopted(b), out=out)


def pow(a: Any, b: Any, *, out: Any = None) -> Any:
    """`a ** b`, with broadcasting."""
    return eager.operate(np.power, adopted(a), adopted(b), out=out)


def matmul(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    """`a @ b`. Transposing swaps an operand's last two axes, and leaves a vector as it is."""
    a, b = _array(a), _array(b)
    a = a.mT if transpose_a and a.ndim > 1 else a
    b = b.mT if transpose_b and b.ndim > 1 else b
    return eager.call(np.matmul, a, b)


def view(x: Any, shape: int | Sequence[int]) -> Any:
    """The same memory in another shape. It is a ValueError if the strides do not allow that."""
    x = _array(x)
    try:
        return x.reshape(shape, copy=False)
    except ValueError:
        np.broadcast_to(False, x.shape).reshape(shape)  # raises if it is the size that is wrong
        raise ValueError(
            f"an array of shape {x.shape} and strides {x.strides} has no view of shape {shape}. "
            "Use reshape(), which copies if it must."
        ) from None


def split(x: Any, size_or_sizes: int | Sequence[int], dim: int = 0) -> tuple[Any, ...]:
    """Views along `dim`, as in PyTorch: of one size, where the last may be less, or of these."""
    x = _array(x)
    axis = normalize_axis_index(operator.index(dim), x.ndim)
    ends = list(itertools.accumulate(_sizes(size_or_sizes, x.shape[axis]), initial=0))
    return tuple(x[(*[slice(None)] * axis, slice(*bounds))] for bounds in itertools.pairwise(ends))


def concat(tensors: Iterable[Any], dim: int = 0) -> Any:
    """A new array, of these joined along `dim`."""
    return eager.call(np.concatenate, [_array(item) for item in tensors], operator.index(dim))


def _sizes(given: Any, extent: int) -> list[int]:
    if isinstance(given, list | tuple) or np.ndim(given):
        sizes = [operator.index(size) for size in given]
        if sum(sizes) != extent or min(sizes, default=0) < 0:
            raise ValueError(f"cannot split an axis of {extent} elements into the sizes {sizes}")
        return sizes
    size = operator.index(given)
    if size < 0 or (size == 0 and extent > 0):
        raise ValueError(f"cannot split an axis of {extent} elements into pieces of {size}")
    return [min(size, extent - start) for start in range(0, extent, size)] if extent else [0]


def _array(value: Any) -> Any:
    value = adopted(value)
    return value if hasattr(value, "shape") else eager.call(np.array, value)
