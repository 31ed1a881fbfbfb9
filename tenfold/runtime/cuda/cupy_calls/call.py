"""Lends a library call's arrays to CuPy, and takes its results."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenfold.dialect.tensor.library import LibraryOp
from tenfold.dialect.tensor.library_functions import Slot
from tenfold.dialect.types import is_bfloat16
from tenfold.errors import DeviceError
from tenfold.runtime.cuda.cupy_calls.table import COUNTERPARTS, SHORTCUTS, require
from tenfold.runtime.cuda.device import Gpu
from tenfold.runtime.cuda.placed import Mirror, Placed
from tenfold.runtime.cuda.vendor import VendorLibrary, reason_for
from tenfold.runtime.host_calls import results_in

# What our own buffers have, and kernels may count on.
_ALIGNMENT = 256
# These are about the arguments. Any other error means that CuPy does not work.
_REFUSALS = NotImplementedError, ValueError, TypeError, LookupError, ArithmeticError, Warning


def _start(device: Gpu) -> Any:
    with warnings.catch_warnings(action="ignore"):
        import cupy

    # CuPy follows the current context. Even this sum needs its compiler, and CUDA's headers.
    with cupy.cuda.Stream.null:
        is_right = (cupy.asarray(np.ones(2)) + 1).get().tolist() == [2, 2]
    if not is_right or cupy.cuda.Device().id != device.ordinal:
        raise DeviceError("it does not run on this GPU")
    return cupy


CUPY = VendorLibrary("CuPy", "sorting, FFTs, histograms and linear algebra", _start)


class _Adopted:
    """A result of CuPy's, as a buffer of the program."""

    __slots__ = ("_array", "address")

    def __init__(self, array: Any) -> None:
        self._array, self.address = array, array.data.ptr


class CupyCall:
    @staticmethod
    def of(op: LibraryOp) -> CupyCall | None:
        is_known = op.function.data in COUNTERPARTS
        return (
            CupyCall(op) if is_known and not any(is_bfloat16(a.dtype) for a in op.arrays) else None
        )

    def __init__(self, op: LibraryOp) -> None:
        self._function, self._least_size = COUNTERPARTS[op.function.data]
        self._arguments, self._count = op.arguments, op.input_count.data
        # Usually the inputs are the positional arguments, and there is nothing to fill in.
        slots = tuple(map(Slot, range(self._count)))
        self._is_plain = op.arguments.positional == tuple(op.arguments.slots) == slots
        is_unary = self._is_plain and self._count == 1
        self._shortcut = SHORTCUTS.get(op.function.data) if is_unary else None
        self._partial_axes = [array.partial_axis for array in op.outs]
        self._has_length = any(axis is not None for axis in self._partial_axes)

    def suits(self, arrays: Sequence[Placed]) -> bool:
        sizes = [math.prod(array.shape) for array in arrays]
        return all(sizes[: self._count]) and max(sizes) >= self._least_size

    def __call__(
        self, device: Gpu, buffers: Sequence[int], arrays: Sequence[Placed]
    ) -> list[_Adopted | None] | None:
        """For each output, the memory that replaces it, if any; or None, for the host to go on."""
        if (cp := CUPY.on(device)) is None:
            return None

        def borrowed(number: int) -> Any:
            dtype, shape, strides, offset, span, _ = arrays[number]
            start = buffers[number] + span.start
            memory = cp.cuda.UnownedMemory(start, len(span), None, device.ordinal)
            return cp.ndarray(
                shape, dtype, cp.cuda.MemoryPointer(memory, offset - span.start), strides
            )

        def value_of(slot: Slot) -> Any:
            if slot.conversion is None:
                return borrowed(slot.number)
            return slot.conversion(
                Mirror(device, buffers[slot.number], arrays[slot.number]).download()
            )

        try:
            with cp.cuda.Stream.null:
                shortcut, named = self._shortcut, self._arguments.named
                if shortcut is not None and shortcut(cp, borrowed(0), borrowed(1), **named):
                    return [None]
                if self._is_plain:
                    value = self._function(cp, *map(borrowed, range(self._count)), **named)
                else:
                    arguments = self._arguments.filled(value_of)
                    value = self._function(cp, *arguments.positional, **arguments.named)
                return self._deliver(cp, list(results_in(value)), arrays, borrowed)
        except _REFUSALS:
            return None
        except MemoryError:
            device.pool.empty()  # so that the next call may have room
            return None
        except Exception as error:  # such as a missing cuFFT
            CUPY.warn(reason_for(error))
            return None

    def _deliver(
        self, cp: Any, results: list[Any], arrays: Sequence[Placed], borrowed: Callable[[int], Any]
    ) -> list[_Adopted | None]:
        if self._has_length:
            pairs = zip(results, self._partial_axes, strict=False)
            results.append(next(result.shape[axis] for result, axis in pairs if axis is not None))
        found: list[_Adopted | None] = []
        pairs = zip(results, self._partial_axes, strict=True)
        for number, (result, axis) in enumerate(pairs, self._count):
            result = cp.asarray(result)
            if _may_replace(cp, result, arrays[number]):
                found.append(_Adopted(result))
                continue
            target = borrowed(number)
            if axis is not None:
                target = target[(*[slice(None)] * axis, slice(result.shape[axis]))]
            require(result.shape == target.shape)
            target[...] = result
            found.append(None)
        return found


def _may_replace(cp: Any, result: Any, out: Placed) -> bool:
    """A part of a larger array would keep the rest alive, and an input's memory is not CuPy's."""
    if not (out.is_whole and result.dtype == out.dtype and result.shape == out.shape):
        return False
    start, steps = result.data, zip(out.shape, result.strides, out.strides, strict=True)
    return (
        all(extent == 1 or theirs == ours for extent, theirs, ours in steps)
        and start.ptr % _ALIGNMENT == 0
        and start.mem.size <= 2 * (len(out.span) + _ALIGNMENT)
        and not isinstance(start.mem, cp.cuda.UnownedMemory)
    )
