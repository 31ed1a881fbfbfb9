"""Raw addresses: an ndarray over one, the address of an ndarray, and the bytes between."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np


def described(
    address: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: np.dtype,
    *,
    writeable: bool = True,
    owner: Any = None,
) -> np.ndarray:
    """An ndarray over any address. It keeps `owner` alive."""
    interface = {
        "version": 3,
        "shape": shape,
        "strides": strides,
        "typestr": f"|V{dtype.itemsize}",
        "data": (address or 1, not writeable),  # NumPy takes 0 to mean "allocate"
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)


def address_of(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def is_writeable(array: Any) -> bool:
    """Of an ndarray, or of an array on a device."""
    return array.flags.writeable if isinstance(array, np.ndarray) else array.writeable


def is_numpys_own(array: np.ndarray) -> bool:
    """Whether NumPy allocated this array or its base. The native entry makes the same test."""
    return array.flags.owndata or (type(array.base) is np.ndarray and array.base.flags.owndata)


def array_layout(
    shape: Sequence[Any], strides: Sequence[Any], unit: int, dtype: np.dtype
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """An ndarray's shape and strides, from a layout that counts in units of `unit` bytes.

    There, the pieces of a wider element take up the last axis.
    """
    rank = len(shape) - (dtype.itemsize > unit)
    return tuple(shape[:rank]), tuple(stride * unit for stride in strides[:rank])


def host_bytes(address: int, size: int) -> np.ndarray:
    return described(address, (size,), (1,), np.dtype(np.uint8))


def byte_span(start: int, shape: Sequence[int], strides: Sequence[int], itemsize: int) -> range:
    """From the lowest byte of an array to the highest, given where its first element is."""
    if 0 in shape:
        return range(start, start)
    reach = [stride * (extent - 1) for extent, stride in zip(shape, strides, strict=True)]
    low, high = sum(r for r in reach if r < 0), sum(r for r in reach if r > 0)
    return range(start + low, start + high + itemsize)
