"""Host memory that kernels write directly, so that hearing from them needs no copy."""

from __future__ import annotations

import time
from types import ModuleType

import numpy as np

WORDS = 512
# Sleeping wakes up late, which only a long wait can afford.
_SECONDS_OF_SPINNING, _SECONDS_OF_SLEEP = 5e-3, 1e-4


class Mailbox:
    """64-bit words in mapped memory, and an event that says when they have been written."""

    def __init__(self, driver: ModuleType) -> None:
        flags = driver.host_alloc_flags.DEVICEMAP
        self._memory = driver.pagelocked_zeros(WORDS, np.int64, mem_flags=flags)
        self._event = driver.Event(driver.event_flags.DISABLE_TIMING)
        self.words = memoryview(self._memory)
        self.address = int(self._memory.base.get_device_pointer())

    def post(self) -> None:
        """`wait` will be for the work that is queued so far."""
        self._event.record()

    def wait(self) -> None:
        """Unlike the driver's own wait, this lets Ctrl-C through."""
        patience = time.monotonic() + _SECONDS_OF_SPINNING
        while not self._event.query():
            if time.monotonic() > patience:
                time.sleep(_SECONDS_OF_SLEEP)
