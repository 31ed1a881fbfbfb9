"""How the kernels of one call tell the host of a failed check.

The report is in device memory. Its 64-bit words are the status, the *epoch* of the launch that
failed, the address of a mailbox, and each failure's details. The host counts an epoch for each
loop nest that it launches. Later launches see that an epoch other than theirs has failed, and do
nothing, so the host can go on queueing them. A failure also sets the mailbox's alarm, so the host
downloads a report only if there is something in it.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tenfold.runtime.cuda.device import Gpu
from tenfold.runtime.cuda.streams import spare
from tenfold.runtime.program import MAX_DETAILS, Failure

STATUS, FAILED_EPOCH, MAILBOX, DETAILS = range(4)
# In the mailbox. The host sets STOP to end a persistent kernel, whose results follow.
ALARM, STOP, RESULTS = range(3)


class DeviceReport:
    """The report of one call. Calls reuse them, since one in which nothing has failed is blank."""

    def __init__(self, device: Gpu) -> None:
        self._device, self._mailbox = device, device.new_mailbox()
        self.address = self._capacity = 0
        self.words, self.post = self._mailbox.words, self._mailbox.post
        self._failures: Sequence[Failure] = ()
        self._buffer: object = None

    @staticmethod
    def take(device: Gpu, failures: Sequence[Failure]) -> DeviceReport:
        device.require_no_capture("checks indices, or runs a loop on the GPU")
        report: DeviceReport = spare(device.idle_reports, lambda: DeviceReport(device))
        report._failures = failures
        if report._capacity < (size := DETAILS + MAX_DETAILS * len(failures)):
            blank = np.zeros(size, np.int64)
            blank[MAILBOX] = report._mailbox.address
            report._buffer = buffer = device.holding(blank.tobytes())
            report.address, report._capacity = buffer.address, size
        return report

    def check(self) -> None:
        """Wait for the kernels before the last `post`, and raise if one has failed."""
        self._mailbox.wait()
        if self.words[ALARM]:
            words = np.empty(DETAILS + MAX_DETAILS * len(self._failures), np.int64)
            self._device.download(words.view(np.uint8), self.address)
            status = -int(words.view(np.int32)[STATUS])
            details = words[DETAILS:].reshape(len(self._failures), -1)[status - 1]
            raise self._failures[status - 1].exception(details.tolist()) from None

    def __enter__(self) -> DeviceReport:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: object) -> None:
        try:
            if error is not None:
                self._abandon(error)
        finally:
            self._device.idle_reports.append(self)

    def _abandon(self, error: BaseException) -> None:
        try:
            self.words[STOP] = 1
            self._device.synchronize()
            if isinstance(error, Exception):  # a kernel's failure came before the host's
                self.check()
        finally:
            self.words[ALARM] = self.words[STOP] = self._capacity = 0
