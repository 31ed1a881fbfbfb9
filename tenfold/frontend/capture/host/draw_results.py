"""The type and the shape of a random draw's result, from those of its arguments."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenfold.dialect.sizes import Size
from tenfold.dialect.types import Shape
from tenfold.frontend.capture.host.predictions import Array, Number, Prediction
from tenfold.frontend.numpy.sizing import as_shape
from tenfold.frontend.tracer import scalar_kinds, tags
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.scalar_kinds import FLOAT, INT
from tenfold.frontend.tracer.values import Traced
from tenfold.runtime.dtypes import kind_of


def fits(value: Any, dtype: np.dtype) -> bool:
    """Whether it is a scalar that NumPy would convert to an int64 or a float64, as a cast does."""
    return scalar_kinds.fits_a_register(value) and all(
        kind_of(np.dtype(kind)) != "b" and np.can_cast(kind, dtype) for kind in tags.types_of(value)
    )


def is_python_number(value: Any) -> bool:
    return tags.types_of(value) <= {int, float}


def is_word(value: Any) -> bool:
    return fits(value, INT) and tags.types_of(value) <= {int, np.int64}


def is_plain_doubles(array: TracedArray) -> bool:
    return bool(array.dtype == array.storage.memory.dtype == FLOAT)


def as_dtype(value: Any) -> np.dtype | None:
    try:
        return np.dtype(value) if isinstance(value, type | np.dtype | str) else None
    except TypeError:
        return None


def shape_of(value: Any) -> Shape | None:
    """That of a real number, or of an array or a list of them; otherwise None."""
    if type(value) is TracedArray:
        return value.shape if kind_of(value.dtype) in "biuf" else None
    if not issubclass(type(value), list | tuple):
        return () if fits(value, FLOAT) else None
    shapes = set(map(shape_of, value))
    return (
        (len(value), *shape) if len(shapes) == 1 and (shape := shapes.pop()) is not None else None
    )


def shape_for(size: Any) -> Any:
    """The shape for a `size`, or None for none. NotImplemented if NumPy is to judge it."""
    if size is None:
        return None
    extents = size if issubclass(type(size), list | tuple) else [size]
    is_valid = all(fits(n, INT) and (isinstance(n, Traced) or n >= 0) for n in extents)
    return as_shape(tuple(extents)) if extents and is_valid else NotImplemented


def broadcast_result(kind: type, dtype: Any, size: Shape | None, values: list[Any]) -> Any:
    """The prediction for a draw whose parameters broadcast; None if one is not numeric."""
    shapes: list[Any] = list(map(shape_of, values))
    if None in shapes:
        return None
    if size is None and (rank := max(map(len, shapes), default=0)):
        axes = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
        size = tuple(map(_common_extent, axes))
    return predicted(kind, dtype, size)


def _common_extent(extents: Shape) -> Any:
    """None leaves it to the result. NumPy raises if they do not broadcast."""
    others = set(extents) - {1}
    fixed = [extent for extent in others if type(extent) is not Size]
    return fixed[0] if fixed else None if len(others) > 1 else next(iter(others), 1)


def predicted(kind: type, dtype: np.dtype, shape: Shape | None) -> Prediction:
    return Number(kind) if shape is None else Array(dtype, shape, tuple(range(len(shape))))
