"""The names of devices, and the back end for each. Importing this loads no compiler."""

from __future__ import annotations

import re
from functools import cache
from typing import TYPE_CHECKING

from tenfold.errors import DeviceError

if TYPE_CHECKING:
    from tenfold.jit.backend import Backend


def canonical_device(device: object) -> str:
    """ "cpu", "cuda" for the first GPU, or "cuda:N". A `torch.device` prints as one of these."""
    match = re.fullmatch(r"cpu|cuda(?::([0-9]{1,4}))?", str(device))
    if match is None:
        raise DeviceError(f"there is no device {device!r}: use 'cpu', 'cuda' or 'cuda:N'")
    return "cpu" if match[0] == "cpu" else cuda_device(int(match[1] or 0))


@cache
def cuda_device(ordinal: int) -> str:
    return f"cuda:{ordinal}" if ordinal else "cuda"


def ordinal_of(device: str) -> int:
    return int(device.partition(":")[2] or 0)


@cache
def backend_for(device: str, arch: str | None = None) -> Backend:
    """A GPU's code is for its own architecture. Given `arch`, no GPU is needed until it runs."""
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
    """For looking at code, which needs no GPU, and does not depend on the one that is here."""
    is_cuda = canonical_device(target) != "cpu"
    return backend_for(target, "sm_80" if is_cuda and arch is None else arch)
