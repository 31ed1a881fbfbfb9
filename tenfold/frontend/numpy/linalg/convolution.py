"""`np.convolve` and `np.correlate`: a sliding window of the longer operand times the shorter."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import is_static
from tenfold.dialect.types import kind_of
from tenfold.frontend.numpy.linalg.contraction import Factor, contract
from tenfold.frontend.numpy.linalg.products import conjugated
from tenfold.frontend.numpy.operands import as_array, result_type
from tenfold.frontend.numpy.reductions.framework import deliver
from tenfold.frontend.numpy.registry import implements
from tenfold.frontend.numpy.sizing import as_numbers
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.bounds import estimate, is_at_most
from tenfold.frontend.tracer.ir.shapes import divided_down, larger, require_elements, smaller
from tenfold.frontend.tracer.ir.structure import iota
from tenfold.frontend.tracer.ir.terms import assume, constant, size_of, term_of
from tenfold.frontend.tracer.values import dispatch


def _padding(mode: Any, length: int) -> tuple[int, int]:
    """How many zeros go before and after the signal, for a kernel of this length."""
    np.correlate([0], [0], mode)  # NumPy checks the mode
    if mode in ("same", 1):
        return length // 2, (length - 1) // 2
    return (length - 1,) * 2 if mode in ("full", 2) else (0, 0)


def _is_finite(array: TracedArray) -> bool:
    """Whether it is known to be."""
    is_exact = kind_of(array.dtype) in "biu"
    return is_exact or (array.is_constant and bool(np.isfinite(array.constant_view()).all()))


def _slide(signal: Any, kernel: Any, before: Any, after: Any, span: Any = None) -> TracedArray:
    """`span` is the first window and how many there are, if not all are wanted."""
    dtype, weights, width = result_type(signal, kernel), Factor(kernel, "k"), kernel.size
    length = signal.size
    first, count = span or (0, before + length + after - width + 1)

    def windows(padded: TracedArray) -> TracedArray:
        (step,), offset = padded.layout.strides, padded.layout.offset
        return padded.with_layout(Layout((count, width), (step, step), offset + first * step))

    if (before, after) != (0, 0):
        signal = dispatch(np.pad, signal, as_numbers((before, after)))
        if not _is_finite(kernel):  # an infinity must not meet the padding and give NaN
            narrow = np.dtype(np.int32 if is_at_most(signal.size, 2**31 - 1) else np.int64)
            index = iota(signal.shape, 0).astype(narrow)
            start, stop = (
                constant(narrow.type(n) if is_static([n]) else n, narrow)
                for n in (before, before + length)
            )
            inside = TracedArray.of((index >= start) & (index < stop))
            weights = Factor(dispatch(np.where, windows(inside), kernel, 0), "ik")
    return deliver(contract([Factor(windows(signal), "ik"), weights], "i", dtype))


def _slide_either(signal: Any, kernel: Any, mode: Any, *, is_correlation: bool) -> TracedArray:
    """With run-time lengths, of which either may be the longer: a part of the full result."""
    _padding(mode, 1)
    short, long = smaller(signal.size, kernel.size), larger(signal.size, kernel.size)
    span = None
    if mode in ("same", 1):
        # Where the middle lies between two elements, NumPy's choice depends on the order.
        is_swapped = term_of(kernel.size) > term_of(signal.size)
        assume(extra := is_swapped.astype(np.int64), 0, 1)
        span = (
            divided_down(larger(short - 1, 0) + (size_of(extra) if is_correlation else 0), 2),
            long,
        )
    elif mode not in ("full", 2):
        span = short - 1, larger(long - short, 0) + 1
    zeros = larger(kernel.size - 1, 0)
    return _slide(signal, kernel, zeros, zeros, span)


def _check_vectors(*arrays: TracedArray) -> None:
    message = "both operands must be one-dimensional, and cannot be empty"
    for array in arrays:
        require_elements(array.size if array.ndim == 1 else 0, message)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> TracedArray:
    signal, kernel = (as_array(np.atleast_1d(x)) for x in (a, v))
    _check_vectors(signal, kernel)
    if estimate(kernel.size) > estimate(signal.size):
        signal, kernel = kernel, signal
    if not is_static((signal.size, kernel.size)):
        return _slide_either(signal, np.flip(kernel), mode, is_correlation=False)
    return _slide(signal, kernel[::-1], *_padding(mode, len(kernel)))


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> TracedArray:
    signal, kernel = as_array(a), conjugated(as_array(v))
    _check_vectors(signal, kernel)
    if not is_static((signal.size, kernel.size)):
        return _slide_either(signal, kernel, mode, is_correlation=True)
    if len(kernel) > len(signal):
        return _slide(kernel[::-1], signal[::-1], *_padding(mode, len(signal))[::-1])
    return _slide(signal, kernel, *_padding(mode, len(kernel)))
