"""Arrays in a GPU's memory, and the owner of memory that other libraries' streams use too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tenfold.runtime.addresses import address_of, byte_span, described, host_bytes
from tenfold.runtime.cuda.device import gpu, started_gpu
from tenfold.runtime.cuda.streams import Stream

# Bytes that cross the bus in the time that it takes to start another copy.
_WIDE_GAP = 1 << 17


@dataclass(eq=False, slots=True)
class DeviceArray:
    """An array on a GPU: an address and a layout, as in NumPy, and no operations."""

    ordinal: int
    address: int
    """Of the first element."""
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype
    owner: Any = field(repr=False)
    """Keeps the memory allocated."""
    writeable: bool = True

    @staticmethod
    def from_host(array: np.ndarray, ordinal: int = 0) -> DeviceArray:
        """A dense copy, with its axes in the same order in memory."""
        if not (array.flags.forc and array.dtype.isnative):
            array = array.astype(array.dtype.newbyteorder("="), order="K")
        buffer = gpu(ordinal).holding(host_bytes(address_of(array), array.nbytes))
        return DeviceArray(ordinal, buffer.address, array.shape, array.strides, array.dtype, buffer)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> range:
        """The addresses from the lowest byte to the highest."""
        return byte_span(self.address, self.shape, self.strides, self.dtype.itemsize)

    def to_host(self) -> np.ndarray:
        """A copy. Narrow gaps between the elements cross the bus too."""
        span = self.span
        if len(span) > _WIDE_GAP and (parts := self._parts_far_apart()) is not None:
            axis, slices = parts
            return np.concatenate([part.to_host() for part in slices], axis)
        array: np.ndarray
        if len(span) == self.size * self.dtype.itemsize and min(self.strides, default=1) > 0:
            array = np.ndarray(self.shape, self.dtype, strides=self.strides if self.size else None)
            gpu(self.ordinal).download(host_bytes(address_of(array), len(span)), span.start)
            return array
        data = np.empty(len(span), np.uint8)
        gpu(self.ordinal).download(data, span.start)
        array = np.ndarray(self.shape, self.dtype, data, self.address - span.start, self.strides)
        return array.copy("K")

    def _parts_far_apart(self) -> tuple[int, list[DeviceArray]] | None:
        """The axis that is outermost in memory, and each slice across it."""
        steps = [abs(s) * (n > 1) for n, s in zip(self.shape, self.strides, strict=True)]
        axis = steps.index(max(steps))
        first = replace(self, shape=(*self.shape[:axis], 1, *self.shape[axis + 1 :]))
        if steps[axis] - len(first.span) < _WIDE_GAP:
            return None
        starts = (self.address + n * self.strides[axis] for n in range(self.shape[axis]))
        return axis, [replace(first, address=start) for start in starts]

    def copied(self) -> DeviceArray:
        """A copy with the same layout, gaps included. The host does not wait."""
        device, span = gpu(self.ordinal), self.span
        buffer = device.allocate(len(span))
        device.copy(buffer.address, span.start, len(span))
        address = buffer.address + self.address - span.start
        return replace(self, address=address, owner=buffer, writeable=True)

    def copy_from_host(self, values: np.ndarray) -> None:
        """Overwrite its elements. Any gaps between them cross the bus twice."""
        span = self.span
        data = np.empty(len(span), np.uint8)
        if len(span) != self.size * self.dtype.itemsize:
            gpu(self.ordinal).download(data, span.start)
        offset = self.address - span.start
        np.ndarray(self.shape, self.dtype, data, offset, self.strides)[...] = values
        gpu(self.ordinal).upload(span.start, data)

    def phantom(self) -> np.ndarray:
        """An ndarray at these addresses, for NumPy to work out views. Reading it would crash."""
        layout = self.address, self.shape, self.strides, self.dtype
        return described(*layout, writeable=self.writeable)

    def viewed_as(self, view: np.ndarray) -> DeviceArray:
        """The same memory as a view of `phantom()` has it."""
        layout = address_of(view), view.shape, view.strides, view.dtype
        return DeviceArray(self.ordinal, *layout, self.owner, view.flags.writeable)

    def view(
        self, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype
    ) -> DeviceArray:
        layout = self.address + offset, shape, strides, dtype
        return DeviceArray(self.ordinal, *layout, self.owner, self.writeable)


class AcrossStreams:
    """An owner of memory that other streams use too. Whoever gets it next comes after them all."""

    def __init__(self, ordinal: int, owner: Any, streams: Sequence[Stream] | None = None) -> None:
        """If the `streams` are unknown, letting go waits for the whole GPU."""
        self._ordinal, self._owner, self.streams = ordinal, owner, streams

    def __del__(self) -> None:
        if (device := started_gpu(self._ordinal)) is not None:
            device.release(self._owner, self.streams)
