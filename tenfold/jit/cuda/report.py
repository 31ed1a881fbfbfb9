"""The device memory in which the kernels of one call note a failed check.

Its 64-bit words are the status, the turn of the launch that failed, and each failure's details.
Later launches see that a turn other than theirs has failed, and do nothing. So the host can go on
queueing them, and only needs to look when it takes something from the device.
"""

from __future__ import annotations

import time

import numpy as np

from tenfold.dialect.references import CheckOp
from tenfold.jit.cuda.device import Gpu
from tenfold.jit.failures import Failures

STATUS, TURN, DETAILS = range(3)

# A loop whose kernels have checks goes on for this long after one has failed, at most.
SECONDS_BETWEEN_POLLS = 0.1


class DeviceReport:
    __slots__ = ("_buffer", "_device", "_failures", "_next_poll", "_words", "address")

    def __init__(self, device: Gpu, failures: Failures) -> None:
        self._device, self._failures = device, failures
        self._words = np.empty(DETAILS + CheckOp.MAX_DETAILS * len(failures), np.int64)
        self._buffer = device.zeros(self._words.nbytes)
        self.address = self._buffer.address
        self._next_poll = time.monotonic() + SECONDS_BETWEEN_POLLS

    def check(self) -> None:
        """Wait for the kernels that are queued, and raise if one has failed."""
        self._device.download(self._words.view(np.uint8), self.address)
        if status := -int(self._words.view(np.int32)[STATUS]):
            details = self._words[DETAILS:].reshape(len(self._failures), -1)[status - 1]
            raise self._failures.exception(status, details.tolist()) from None
        self._next_poll = time.monotonic() + SECONDS_BETWEEN_POLLS

    def poll(self) -> None:
        if time.monotonic() > self._next_poll:
            self.check()
