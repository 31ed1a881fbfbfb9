"""Where an array of a library call lies in its buffer."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tenfold.runtime.cuda.device import Gpu


class Placed(NamedTuple):
    """In bytes from the start of the buffer."""

    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    span: range
    """From the lowest byte to the highest."""
    is_whole: bool
    """Whether it fills a buffer that other memory may replace."""


class Mirror:
    """Host memory for an array on the device, with the same layout."""

    def __init__(self, device: Gpu, buffer: int, placed: Placed) -> None:
        dtype, shape, strides, offset, span, _ = placed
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
