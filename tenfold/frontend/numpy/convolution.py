"""`np.convolve` and `np.correlate`: a sliding window of the longer operand times the shorter."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tenfold.dialect.types import kind_of
from tenfold.frontend.numpy.contraction import Factor, contract
from tenfold.frontend.numpy.operands import as_array, result_type
from tenfold.frontend.numpy.products import conjugated
from tenfold.frontend.numpy.reducing import deliver
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.structure import iota
from tenfold.frontend.traced import TracedArray


def _padding(mode: Any, length: int) -> tuple[int, int]:
    """How many zeros go before and after the signal, for a kernel of this length."""
    np.correlate([0], [0], mode)  # NumPy checks the mode
    if mode in ("same", 1):
        return length // 2, (length - 1) // 2
    return (length - 1,) * 2 if mode in ("full", 2) else (0, 0)


def _is_finite(array: TracedArray) -> bool:
    """Whether it is known to be."""
    is_exact = kind_of(array.dtype) in "biu"
    return is_exact or (
        array.storage.is_constant and bool(np.isfinite(array.constant_view()).all())
    )


def _slide(signal: Any, kernel: Any, before: int, after: int) -> TracedArray:
    dtype, weights = result_type(signal, kernel), Factor(kernel, "k")
    if before or after:
        length, signal = len(signal), np.pad(signal, (before, after))
        if not _is_finite(kernel):  # an infinity must not meet the padding and give NaN
            index = iota(signal.shape, 0).astype(np.int32 if len(signal) < 2**31 else np.int64)
            start, stop = map(index.dtype.type, (before, before + length))
            inside: Any = TracedArray.of((index >= start) & (index < stop))
            masked = np.where(sliding_window_view(inside, len(kernel)), kernel, 0)
            weights = Factor(as_array(masked), "ik")
    windows = Factor(as_array(sliding_window_view(signal, len(kernel))), "ik")
    return deliver(contract([windows, weights], "i", dtype))


def _check_vectors(*arrays: TracedArray) -> None:
    if any(array.ndim != 1 or not array.size for array in arrays):
        raise ValueError("both operands must be one-dimensional, and cannot be empty")


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> TracedArray:
    signal, kernel = (as_array(np.atleast_1d(x)) for x in (a, v))
    _check_vectors(signal, kernel)
    if len(kernel) > len(signal):
        signal, kernel = kernel, signal
    return _slide(signal, kernel[::-1], *_padding(mode, len(kernel)))


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> TracedArray:
    signal, kernel = as_array(a), conjugated(as_array(v))
    _check_vectors(signal, kernel)
    if len(kernel) > len(signal):
        return _slide(kernel[::-1], signal[::-1], *_padding(mode, len(signal))[::-1])
    return _slide(signal, kernel, *_padding(mode, len(kernel)))
