"""The names of devices: "cpu", "cuda" for the first GPU, and "cuda:N" for another."""

import re
from functools import cache

from tenfold.errors import DeviceError


def canonical_device(device: object) -> str:
    """The one spelling of a device. A `torch.device` is taken too, since it prints as a name."""
    match = re.fullmatch(r"cpu|cuda(?::([0-9]{1,4}))?", str(device))
    if match is None:
        raise DeviceError(f"there is no device {device!r}: use 'cpu', 'cuda' or 'cuda:N'")
    return "cpu" if match[0] == "cpu" else cuda_device(int(match[1] or 0))


@cache
def cuda_device(ordinal: int) -> str:
    return f"cuda:{ordinal}" if ordinal else "cuda"


def ordinal_of(device: str) -> int:
    return int(device.partition(":")[2] or 0)
