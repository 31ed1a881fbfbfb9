"""Extents, counts and positions that a function passes to NumPy, as ints or `Size`s."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tenfold.dialect.sizes import Dim, Size, as_static, is_static
from tenfold.dialect.types import Shape
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.shapes import checked_extent
from tenfold.frontend.tracer.ir.terms import require_room, size_of
from tenfold.frontend.tracer.values import Traced, TracedInt, as_number, concrete_leaves
from tenfold.pytree import leaves_of, map_leaves


def is_run_time(value: Any) -> bool:
    """Whether it holds a number whose value cannot be asked for, or an int that keeps changing."""
    return any(
        type(leaf) in (Size, TracedInt) or (isinstance(leaf, Traced) and not leaf.has_value)
        for leaf in leaves_of(value)
    )


def as_size(value: Any) -> Dim:
    """What `operator.index` gives, but a run-time integer stays one."""
    if type(value) is Size:
        return value
    is_integer = isinstance(value, TracedArray) and not value.ndim and value.dtype.kind in "iu"
    if type(value) is TracedInt or (is_integer and not value.has_value):
        return size_of(value.term)
    return operator.index(value)


def as_sizes(value: Any) -> Shape:
    """One integer, or a sequence of them, as a tuple of `Dim`s."""
    is_sequence = isinstance(value, tuple | list) or (type(value) is not Size and np.ndim(value))
    return tuple(map(as_size, value if is_sequence else (value,)))


def as_shape(value: Any) -> Shape:
    if is_static(sizes := as_sizes(value)):
        return np.broadcast_to(False, as_static(sizes)).shape  # NumPy checks them, in no memory
    shape = tuple(map(checked_extent, sizes))
    require_room(shape)
    return shape


def as_numbers(value: Any) -> Any:
    """The value with each `Size` as a traced int, which NumPy's functions can take."""
    return map_leaves(as_number, value)


def as_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    axis = concrete_leaves(axis, "using it as an axis")
    # NumPy checks the axes, on an array of one element.
    np.add.reduce(np.zeros((1,) * ndim), axis)
    return tuple(range(ndim)) if axis is None or not ndim else normalize_axis_tuple(axis, ndim)
