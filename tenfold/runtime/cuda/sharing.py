"""Keeps memory that we share with another library from being reused beneath queued kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenfold.runtime.cuda.device import started_gpu
from tenfold.runtime.cuda.streams import Stream


class AcrossStreams:
    """Owns memory that other streams use too. Whoever gets it next comes after all of them."""

    def __init__(self, ordinal: int, owner: Any, streams: Sequence[Stream] | None = None) -> None:
        """If the `streams` are unknown, letting go waits for the whole GPU."""
        self._ordinal, self._owner, self.streams = ordinal, owner, streams

    def __del__(self) -> None:
        if (device := started_gpu(self._ordinal)) is not None:
            device.release(self._owner, self.streams)
