"""The optional libraries that a GPU's programs call: cuBLASLt and CuPy.

Each is loaded when a program first needs it, and tried on that GPU, since an installed library may
still not work. Without one, tenfold gets the same answers more slowly, and warns once.
"""

import warnings
from collections.abc import Callable
from typing import Generic, TypeVar

from tenfold.lock import COMPILING
from tenfold.runtime.cuda.device import Gpu

T = TypeVar("T")

_ADVICE = 'Install tenfold with the extra "cuda", or "cuda12" if the driver is for CUDA 12.'
_has_warned = False


class VendorLibrary(Generic[T]):
    """An optional library, and whether it works on each GPU."""

    def __init__(self, name: str, speeds_up: str, start: Callable[[Gpu], T]) -> None:
        """`start` loads the library and tries it. It may raise anything."""
        self.name, self._speeds_up, self._start = name, speeds_up, start
        self.outcomes: dict[int, T | str] = {}
        """For each GPU, what `start` gave, or why it failed."""

    def outcome(self, device: Gpu) -> T | str:
        if device.ordinal not in self.outcomes:
            with COMPILING, device:
                device.require_no_capture(f"loads {self.name}")
                if device.ordinal not in self.outcomes:
                    self.outcomes[device.ordinal] = self._started(device)
        return self.outcomes[device.ordinal]

    def _started(self, device: Gpu) -> T | str:
        try:
            return self._start(device)
        except Exception as error:
            return reason_for(error)

    def on(self, device: Gpu) -> T | None:
        """The library, or None after a warning that the program would be faster with it."""
        if isinstance(outcome := self.outcome(device), str):
            self.warn(outcome)
            return None
        return outcome

    def complaint(self, reason: str) -> str:
        return f"{self._speeds_up} would be faster with {self.name} ({reason}). {_ADVICE}"

    def warn(self, reason: str) -> None:
        global _has_warned
        if not _has_warned:
            _has_warned = True
            more = "`tenfold info` lists the libraries that work."
            warnings.warn(f"tenfold: {self.complaint(reason)} {more}", stacklevel=1)


def reason_for(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"the module {error.name} is not installed"
    lines = [line.strip() for line in str(error).splitlines() if any(map(str.isalpha, line))]
    return f"{type(error).__name__}: {lines[0][:160]}" if lines else type(error).__name__
