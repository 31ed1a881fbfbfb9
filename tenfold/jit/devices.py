"""The back end for each device. Importing this file loads no compiler."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from tenfold.runtime.devices import canonical_device, ordinal_of

if TYPE_CHECKING:
    from tenfold.jit.backend import Backend


@cache
def backend_for(device: str, arch: str | None = None) -> Backend:
    """The back end that compiles for a device. Given `arch`, no GPU is needed until code runs."""
    device = canonical_device(device)
    if device == "cpu":
        from tenfold.jit.cpu import CpuBackend
        from tenfold.runtime.cpu.machine import host

        if arch is not None:
            raise ValueError(f"arch={arch!r} needs target='cuda'; CPU code is made for this CPU")
        return CpuBackend(host())

    from tenfold.jit.cuda import CudaBackend

    return CudaBackend(ordinal_of(device), arch)


def backend_to_show(target: str, arch: str | None = None) -> Backend:
    """A back end for looking at code. It needs no GPU, and ignores the one that is here."""
    is_cuda = canonical_device(target) != "cpu"
    return backend_for(target, "sm_80" if is_cuda and arch is None else arch)
