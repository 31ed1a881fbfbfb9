"""Finds arrays that may share memory at different addresses, as two maps of one file do.

Only memory that NumPy does not own can. Linux says which file lies behind an address; where that is
not known, or would take longer to ask than a temporary copy, the arrays are taken to overlap.
"""

import array
import mmap
import weakref
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tenfold.runtime.addresses import address_of

# Copying this much takes about as long as reading the process's mappings.
MIN_BYTES_TO_LOOK_UP = 1 << 22
_HOLD_THEIR_BYTES = (bytes, bytearray, array.array)


class _Mapping(NamedTuple):
    file: tuple[bytes, bytes] | None
    """Its device and inode, if they are known."""
    origin: int
    """The same for two arrays whose addresses can be compared."""
    is_shared: bool = False
    """Whether writes reach the file, and so its other maps."""


_of_maps: weakref.WeakKeyDictionary[mmap.mmap, _Mapping | None] = weakref.WeakKeyDictionary()
# The ids of the arrays that were noted as private, while they live.
PRIVATE: dict[int, weakref.ref[np.ndarray]] = {}


def note_private(memory: np.ndarray) -> None:
    """Record that another library has allocated this array, and maps it nowhere else."""
    key, forget = id(memory), PRIVATE.pop
    PRIVATE[key] = weakref.ref(memory, lambda _: forget(key))


def aliases_of(written: np.ndarray, others: Sequence[np.ndarray]) -> tuple[int, ...]:
    """The positions of those that may hold the same bytes at other addresses."""
    is_large = written.nbytes >= MIN_BYTES_TO_LOOK_UP
    if (own := _mapping(written, is_large)) is None:
        return ()
    return tuple(
        position
        for position, other in enumerate(others)
        if (theirs := _mapping(other, is_large)) is not None
        and theirs.origin != own.origin
        and (theirs.file == own.file or None in (theirs.file, own.file))
    )


def file_behind(memory: np.ndarray) -> tuple[tuple[bytes, ...], int]:
    """The file that the array shares with other maps, and the address of its start; or (), 0."""
    found = _mapping(memory, may_look_up=True)
    return (found.file, found.origin) if found and found.file and found.is_shared else ((), 0)


def _mapping(memory: np.ndarray, may_look_up: bool) -> _Mapping | None:
    """The map that an array lies in, or None for memory that has only one address."""
    owner: Any = memory
    while (inner := _lender(owner)) is not None:
        if id(owner) in PRIVATE:
            return None
        owner = inner
    if isinstance(owner, _HOLD_THEIR_BYTES) or getattr(owner, "_b_needsfree_", False):
        return None
    if isinstance(owner, np.ndarray) and owner.flags.owndata:
        return None
    unknown = _Mapping(None, id(owner))
    if not isinstance(owner, mmap.mmap):
        return _look_up(address_of(memory), unknown) if may_look_up else unknown
    if owner not in _of_maps:
        _of_maps[owner] = _look_up(address_of(memory), unknown)
    return _of_maps[owner]


def _lender(holder: Any) -> Any:
    """The object whose memory this one shows, if it tells."""
    if isinstance(holder, np.ndarray) or type(holder).__name__ == "DummyArray":  # of as_strided
        return holder.base
    if type(holder) is memoryview:
        return holder.obj
    return getattr(holder, "owner", None) if type(holder) is SimpleNamespace else None


def _look_up(address: int, unknown: _Mapping) -> _Mapping | None:
    try:
        with open("/proc/self/maps", "rb") as lines:
            for line in lines:
                start, _, rest = line.partition(b"-")
                end, access, offset, device, inode, *_ = rest.split(None, 5)
                if int(start, 16) <= address < int(end, 16):
                    origin = int(start, 16) - int(offset, 16)
                    is_shared = access.endswith(b"s")
                    return _Mapping((device, inode), origin, is_shared) if int(inode) else None
    except OSError:
        pass
    return unknown
