"""Which device a call runs on: the one that its Tensors are on, or that `device=` names."""

from __future__ import annotations

from tenfold.errors import DeviceError


class Placement:
    def __init__(self, requested: str | None = None) -> None:
        self._device = requested
        self._reason = f"the function is compiled with device={requested!r}"
        self.has_tensors = False
        self.gives_tensors = False
        """Whether the results are Tensors, as they are if one is among the arguments."""

    @property
    def device(self) -> str:
        return self._device or "cpu"

    def add(self, device: str, name: str) -> None:
        """`name` is what the user knows this Tensor as."""
        self.has_tensors = True
        if self._device is None:
            self._device, self._reason = device, f"{name} is on {device!r}"
        if device != self._device:
            raise DeviceError(
                f"{name} is on {device!r}, but {self._reason}. Move Tensors to one device before "
                f"the call, as with .to({self._device!r})."
            )
