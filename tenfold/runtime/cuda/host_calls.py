"""Host calls in a GPU's program. Their arrays go to CuPy where they are, or else to the host."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from tenfold.errors import DeviceError
from tenfold.runtime.addresses import byte_span
from tenfold.runtime.call_arguments import Slot
from tenfold.runtime.cuda.cupy_calls.table import COUNTERPARTS, SHORTCUTS, require
from tenfold.runtime.cuda.device import Gpu
from tenfold.runtime.cuda.vendor import VendorLibrary, reason_for
from tenfold.runtime.dtypes import is_bfloat16
from tenfold.runtime.library_calls import host_function, results_in
from tenfold.runtime.program import HostCall

# The layouts that one call remembers having seen.
_RECENT_CALLS = 64
# What our own buffers have, and kernels may count on.
_ALIGNMENT = 256
# These are about the arguments. Any other error means that CuPy does not work.
_REFUSALS = NotImplementedError, ValueError, TypeError, LookupError, ArithmeticError, Warning


class OperandLayout(NamedTuple):
    """Where an operand of a host call lies, in bytes from the start of its buffer."""

    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    span: range
    """From the lowest byte to the highest."""
    is_whole: bool
    """Whether it fills a buffer that other memory may replace."""


class HostCopy:
    """Host memory for an array on the device, with the same layout."""

    def __init__(self, device: Gpu, buffer: int, layout: OperandLayout) -> None:
        dtype, shape, strides, offset, span, _ = layout
        self._device, self._address = device, buffer + span.start
        self._bytes = np.empty(len(span), np.uint8)
        self.array: np.ndarray = (
            np.ndarray(shape, dtype, self._bytes, offset - span.start, strides)
            if span
            else np.empty(shape, dtype)
        )

    def download(self) -> np.ndarray:
        """Gives the array, which is then read-only."""
        self._device.download(self._bytes, self._address)
        self.array.flags.writeable = False
        return self.array

    def upload(self) -> None:
        self._device.upload(self._address, self._bytes)


class GpuHostCall:
    """A host call in a GPU's program: CuPy makes it where it can, and otherwise the host does."""

    def __init__(self, call: HostCall) -> None:
        self._operands = *call.inputs, *call.outputs
        self._action, self._count = f"calls {call.callee}", len(call.inputs)
        self._on_host, self._by_cupy = host_function(call), None
        has_counterpart = call.callee in COUNTERPARTS and not call.errstate  # CuPy sets no flags
        if has_counterpart and not any(is_bfloat16(o.dtype) for o in self._operands):
            self._by_cupy = _CupyCall(call.callee, call)
        self._layouts = lru_cache(_RECENT_CALLS)(self._lay_out)

    def __call__(self, device: Gpu, outs: Sequence[Any], *words: int) -> Sequence[Any]:
        """Make the call. Gives each output's buffer, or the memory of CuPy's that replaces it."""
        device.require_no_capture(self._action)
        count, buffers = self._count, words[: len(self._operands)]
        arrays, by_cupy = self._layouts(words[len(buffers) :])
        if by_cupy is not None and (found := by_cupy(device, buffers, arrays)) is not None:
            return [new or old for new, old in zip(found, outs, strict=True)]

        copies = [HostCopy(device, *pair) for pair in zip(buffers, arrays, strict=True)]
        self._on_host(*(c.download() for c in copies[:count]), *(c.array for c in copies[count:]))
        for copy in copies[count:]:
            copy.upload()
        return outs

    def _lay_out(self, numbers: Sequence[int]) -> tuple[list[OperandLayout], _CupyCall | None]:
        remaining, arrays = iter(numbers), []
        for operand in self._operands:
            dtype, rank = operand.dtype, operand.rank
            unit = dtype.itemsize // (2 if dtype.kind == "c" else 1)
            room, offset = next(remaining) * unit, next(remaining) * unit
            shape = tuple(islice(remaining, rank))
            strides = tuple(stride * unit for stride in islice(remaining, rank))
            span = byte_span(offset, shape, strides, dtype.itemsize)
            is_whole = not offset and 0 < room == len(span) == math.prod(shape) * dtype.itemsize
            arrays.append(OperandLayout(dtype, shape, strides, offset, span, is_whole))
        by_cupy = self._by_cupy
        return arrays, by_cupy if by_cupy is not None and by_cupy.suits(arrays) else None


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


class _CupyCall:
    """Lends a call's arrays to the function's counterpart in CuPy, and takes its results."""

    def __init__(self, name: str, call: HostCall) -> None:
        self._function, self._least_size = COUNTERPARTS[name]
        self._arguments, self._count = call.arguments, len(call.inputs)
        self._is_plain = call.is_plain
        self._shortcut = SHORTCUTS.get(name) if call.is_plain and self._count == 1 else None
        self._partial_axes = [output.partial_axis for output in call.outputs]
        self._has_length = any(axis is not None for axis in self._partial_axes)

    def suits(self, arrays: Sequence[OperandLayout]) -> bool:
        sizes = [math.prod(array.shape) for array in arrays]
        return all(sizes[: self._count]) and max(sizes) >= self._least_size

    def __call__(
        self, device: Gpu, buffers: Sequence[int], arrays: Sequence[OperandLayout]
    ) -> list[_Adopted | None] | None:
        """For each output, the memory that replaces it, if any; or None, for the host to go on."""
        if (cp := CUPY.on(device)) is None:
            return None

        def borrowed(number: int) -> Any:
            dtype, shape, strides, offset, span, _ = arrays[number]
            start = buffers[number] + span.start
            memory = cp.cuda.UnownedMemory(start, len(span), None, device.ordinal)
            first = cp.cuda.MemoryPointer(memory, offset - span.start)
            return cp.ndarray(shape, dtype, first, strides)

        def value_of(slot: Slot) -> Any:
            if slot.conversion is None:
                return borrowed(slot.number)
            copy = HostCopy(device, buffers[slot.number], arrays[slot.number])
            return slot.value_of(copy.download())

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
        self,
        cp: Any,
        results: list[Any],
        arrays: Sequence[OperandLayout],
        borrowed: Callable[[int], Any],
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


def _may_replace(cp: Any, result: Any, out: OperandLayout) -> bool:
    """Whether the program may adopt a result's memory in place of its output's buffer.

    A part of a larger array would keep the rest alive, and an input's memory is not CuPy's.
    """
    if not (out.is_whole and result.dtype == out.dtype and result.shape == out.shape):
        return False
    start, steps = result.data, zip(out.shape, result.strides, out.strides, strict=True)
    return (
        all(extent == 1 or theirs == ours for extent, theirs, ours in steps)
        and start.ptr % _ALIGNMENT == 0
        and start.mem.size <= 2 * (len(out.span) + _ALIGNMENT)
        and not isinstance(start.mem, cp.cuda.UnownedMemory)
    )
