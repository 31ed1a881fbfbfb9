"""Gives results NumPy's byte order: what only moves elements keeps it, and arithmetic does not.

Implementations compute in the native order, and their results are converted here.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import numpy as np

from tenfold.errors import TraceError
from tenfold.frontend.constants import swapped_array, swapped_constant
from tenfold.frontend.trace import current
from tenfold.frontend.traced import Method, TracedArray

P = ParamSpec("P")
T = TypeVar("T")

# Their results have the dtype of their first operand.
_KEEP_DTYPE: set[object] = {
    operator.getitem,
    *(np.copy, np.ravel, np.reshape, np.take, np.take_along_axis, np.repeat, np.tile),
    *(np.roll, np.delete, np.insert, np.pad, np.diag, np.diagflat, np.nan_to_num, np.gradient),
    *(np.sort, np.partition, np.unique, np.unique_values, np.fft.fftshift, np.fft.ifftshift),
    *(np.unique_all, np.unique_counts, np.unique_inverse),
    *map(Method, ("copy", "flatten", "ravel", "reshape", "take", "repeat")),
}
# These take a `dtype` for their result, by keyword.
_TAKE_DTYPE: set[object] = {
    *(np.concatenate, np.stack, np.hstack, np.vstack),
    *(np.arange, np.linspace, np.eye, np.identity),
}


@dataclass
class _Attempt:
    may_swap: bool
    wants_to_swap: bool = False


_ATTEMPT: ContextVar[_Attempt | None] = ContextVar("attempt", default=None)


def native_if_refused(trace_call: Callable[P, T]) -> Callable[P, T]:
    """Trace again with native arrays only: after a branch, a variable must have one dtype."""

    @functools.wraps(trace_call)
    def attempt(*args: P.args, **kwargs: P.kwargs) -> T:
        token = _ATTEMPT.set(first := _Attempt(may_swap=True))
        try:
            try:
                return trace_call(*args, **kwargs)
            except TraceError:
                if not first.wants_to_swap:
                    raise
            _ATTEMPT.set(_Attempt(may_swap=False))
            return trace_call(*args, **kwargs)
        finally:
            _ATTEMPT.reset(token)

    return attempt


def has_kept_native() -> bool:
    """Whether some array is native here and not in NumPy, so that its bytes must not be seen."""
    attempt = _ATTEMPT.get()
    return attempt is not None and attempt.wants_to_swap and not attempt.may_swap


def in_byte_order(array: TracedArray, dtype: Any) -> TracedArray:
    """A new array in the byte order of `dtype`, if that is all that they differ in.

    Scalars and Tensors are always native, and a gradient cannot follow swapped bytes.
    """
    dtype, trace = np.dtype(dtype), current()
    if dtype.isnative or array.is_scalar or dtype.newbyteorder("=") != array.dtype:
        return array
    if trace.open_gradients or trace.placement.gives_tensors:
        return array
    if (attempt := _ATTEMPT.get()) is not None:
        attempt.wants_to_swap = True
        if not attempt.may_swap:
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
    if isinstance(result, tuple):  # from `unique`: the values, and then indices and counts
        items = (in_byte_order(result[0], dtype), *result[1:])
        return tuple.__new__(type(result), items)
    is_out = any(result is given for given in (*args, *kwargs.values()))
    return in_byte_order(result, dtype) if type(result) is TracedArray and not is_out else result
