"""Gives results NumPy's byte order: what only moves elements keeps it, and arithmetic does not.

Implementations compute in the native order, and their results are converted here.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.constants import swapped_array, swapped_constant
from tenfold.frontend.tracer.trace import current
from tenfold.frontend.tracer.values import Method

# Their results have the dtype of their first operand.
_KEEP_DTYPE: set[object] = {
    operator.getitem,
    *(np.copy, np.ravel, np.reshape, np.take, np.take_along_axis, np.repeat, np.tile),
    *(np.roll, np.delete, np.insert, np.pad, np.diag, np.diagflat, np.nan_to_num, np.gradient),
    *(np.fft.fftshift, np.fft.ifftshift),
    *map(Method, ("copy", "flatten", "ravel", "reshape", "take", "repeat")),
}
# These take a `dtype` for their result, by keyword.
_TAKE_DTYPE: set[object] = {
    *(np.concatenate, np.stack, np.hstack, np.vstack),
    *(np.arange, np.eye, np.identity),
}


def in_byte_order(array: TracedArray, dtype: Any) -> TracedArray:
    """A new array in the byte order of `dtype`, if that is all that they differ in.

    Scalars and Tensors are always native, and a gradient cannot follow swapped bytes.
    """
    dtype, trace = np.dtype(dtype), current()
    if dtype.isnative or array.is_scalar or dtype.newbyteorder("=") != array.dtype:
        return array
    if trace.open_gradients or trace.placement.gives_tensors:
        return array
    if array.is_constant:
        return swapped_constant(array.constant_view(), dtype)
    swapped = swapped_array(dtype, array.layout)
    swapped.assign(array.term)
    return swapped


def with_numpy_byte_order(
    result: Any, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if function in _KEEP_DTYPE:
        dtype = getattr(next(iter(args or kwargs.values())), "dtype", None)
    else:
        dtype = kwargs.get("dtype") if function in _TAKE_DTYPE else None
    if dtype is None or np.dtype(dtype).isnative:
        return result
    if function is np.gradient and isinstance(result, tuple):
        return tuple(in_byte_order(slopes, dtype) for slopes in result)
    is_out = any(result is given for given in (*args, *kwargs.values()))
    return in_byte_order(result, dtype) if type(result) is TracedArray and not is_out else result
