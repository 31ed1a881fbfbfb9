"""A folder of machine code that the processes of one user share, with no lock.

An entry is a checksum and a payload. It is written under a temporary name and then renamed.
Nothing is synced to the disk, since the checksum catches what a power cut leaves.
A key, from `key_for`, covers all that the code may depend on.
"""

from __future__ import annotations

import hashlib
import json
import logging
import mmap
import os
import re
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import BinaryIO, NamedTuple

import llvmlite
import ml_dtypes
import numpy as np
import platformdirs
from llvmlite import binding as llvm

from tenfold.errors import TenfoldError
from tenfold.llvm.machine import Machine

DEFAULT_MEGABYTES = 256
MEGABYTE = 1 << 20

_LOG = logging.getLogger("tenfold.cache")
_OURS = re.compile(r"[0-9a-f]{64}\.tenfold(\.[0-9a-f]{16}\.tmp)?")
_BLOCK = 4096  # files take whole blocks of the disk
# It has a byte for each block that is in use, so a write learns the total without a listing.
_TALLY = "tenfold.tally"
# The folder is listed each time that it grows by this part of its bound, and trimmed by as much.
_STEPS = 16
_SECONDS_UNTIL_ORPHANED = 600


class File(NamedTuple):
    """A file in the cache's folder, with the bytes that it takes on the disk."""

    last_used: float
    name: str
    size: int

    @property
    def is_temporary(self) -> bool:
        return self.name.endswith(".tmp")


@dataclass(frozen=True)
class DiskCache:
    """A bounded store of bytes by key, which evicts the least recently used.

    Keys are SHA-256 digests, in hex. Trouble with the disk is logged, and costs only time.
    """

    folder: Path
    bound: int
    """In bytes; 0 turns the cache off."""

    @staticmethod
    def from_environment() -> DiskCache:
        setting = os.environ.get("TENFOLD_CACHE_MB", "").strip() or str(DEFAULT_MEGABYTES)
        if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", setting):
            raise TenfoldError(
                f"TENFOLD_CACHE_MB must be a number such as 256, or 0 for no cache, not {setting!r}"
            )
        try:
            folder = os.environ.get("TENFOLD_CACHE_DIR") or platformdirs.user_cache_dir("tenfold")
            return DiskCache(Path(folder).expanduser(), int(float(setting) * MEGABYTE))
        except RuntimeError:  # the user has no home, as in some containers
            return DiskCache(Path("~"), 0)

    def get(self, key: str, name: str) -> bytes | None:
        """The payload, if it is there and sound. `name` is for the log."""
        if not self.bound:
            return None
        try:
            with self._opened() as folder, _open(folder, f"{key}.tenfold", "rb") as entry:
                _require_private(os.fstat(entry.fileno()), "its entry")
                if (payload := unsealed(key, entry.read())) is None:
                    raise ValueError("its entry is damaged")
                with suppress(OSError):  # a read-only cache still serves
                    os.utime(entry.fileno())
        except FileNotFoundError:
            _LOG.debug("%s is not in the disk cache", name)
            return None
        except (OSError, ValueError) as error:
            _LOG.info("%s cannot come from the disk cache in %s: %s", name, self.folder, error)
            return None
        _LOG.debug("%s comes from the disk cache", name)
        return payload

    def put(self, key: str, name: str, payload: bytes) -> None:
        if not self.bound or _on_disk(len(content := sealed(key, payload))) > self.bound:
            return
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            with self._opened() as folder:
                self._make_room(folder, _on_disk(len(content)))
                _write_atomically(folder, f"{key}.tenfold", content)
        except OSError as error:
            _LOG.info("%s cannot go into the disk cache in %s: %s", name, self.folder, error)

    def problem(self) -> str | None:
        """Why the folder is not used, if it exists."""
        try:
            with suppress(FileNotFoundError), self._opened():
                pass
        except OSError as error:
            return error.strerror or str(error)
        return None

    def files(self) -> list[File]:
        """The entries and temporaries, least recently used first."""
        return _files(self.folder) if self.folder.is_dir() else []

    def clear(self) -> list[File]:
        """Give what was removed. Other files in the folder stay."""
        files = self.files()
        for name in (*(file.name for file in files), _TALLY):
            (self.folder / name).unlink(missing_ok=True)
        return files

    @contextmanager
    def _opened(self) -> Iterator[int]:
        """A descriptor of the folder, so that it cannot be swapped while its files are used."""
        folder = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            _require_private(os.fstat(folder), "the folder")
            yield folder
        finally:
            os.close(folder)

    def _make_room(self, folder: int, size: int) -> None:
        step = max(self.bound // _STEPS, 1)
        with _open(folder, _TALLY, "ab") as tally:
            tally.write(bytes(size // _BLOCK))
            tally.flush()
            after = os.fstat(tally.fileno()).st_size * _BLOCK
            before = after - size
            if before > 0 and before // step == after // step and after <= self.bound:
                return
            kept = _trim(folder, self.bound - step - size)
            by_others = max(os.fstat(tally.fileno()).st_size * _BLOCK - after, 0)
            tally.truncate((kept + size + by_others) // _BLOCK)


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def sealed(key: str, payload: bytes) -> bytes:
    """The payload behind a checksum. That covers the key too, so no other key unseals it."""
    return hashlib.sha256(key.encode() + payload).hexdigest().encode() + b"\n" + payload


def unsealed(key: str, content: bytes) -> bytes | None:
    payload = content.partition(b"\n")[2]
    return payload if sealed(key, payload) == content else None


def _require_private(status: os.stat_result, what: str) -> None:
    """Refuse what others can write: whoever can write an entry can run code as this user."""
    if status.st_uid != os.geteuid():
        raise PermissionError(f"{what} belongs to another user")
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(f"other users can write to {what}")


def _open(folder: int, name: str, mode: str) -> BinaryIO:
    def opener(name: str, flags: int) -> int:  # it follows no link, and waits for no pipe
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder)

    return open(name, mode, opener=opener)  # type: ignore[return-value]


def _write_atomically(folder: int, name: str, content: bytes) -> None:
    temporary = f"{name}.{os.urandom(8).hex()}.tmp"
    try:
        with _open(folder, temporary, "xb") as file:
            file.write(content)
        os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        _remove(folder, temporary)


def _remove(folder: int, name: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)


def _files(folder: int | Path) -> list[File]:
    files = []
    with os.scandir(folder) as listing:
        for item in listing:
            if _OURS.fullmatch(item.name) and not item.is_dir(follow_symlinks=False):
                with suppress(FileNotFoundError):  # another process has just removed it
                    status = item.stat(follow_symlinks=False)
                    files.append(File(status.st_mtime, item.name, _on_disk(status.st_size)))
    return sorted(files)


def _trim(folder: int, size: int) -> int:
    """Remove orphans, and the least recently used files beyond `size`. Give the size that stays."""
    files, long_ago = _files(folder), time.time() - _SECONDS_UNTIL_ORPHANED
    total = sum(file.size for file in files)
    for file in files:
        if total > size or (file.is_temporary and file.last_used < long_ago):
            _remove(folder, file.name)
            total -= file.size
    return total


def source_digest(folder: Traversable) -> str:
    """A hash of the files' contents. Images erase their times, and a reinstall changes them."""
    digest = hashlib.sha256()
    for item in sorted(folder.iterdir(), key=lambda item: item.name):
        stem, _, suffix = item.name.partition(".")
        if stem.isidentifier() and suffix in ("py", "pyc"):
            digest.update(item.name.encode() + hashlib.sha256(item.read_bytes()).digest())
        elif stem.isidentifier() and stem != "__pycache__" and item.is_dir():
            digest.update(item.name.encode() + source_digest(item).encode())
    return digest.hexdigest()


# Read as the compiler is imported, since an upgrade may replace the files while this process runs.
_SOURCE = source_digest(resources.files("tenfold"))


@cache
def _surroundings() -> list[object]:
    """The versions that code depends on. It knows the layouts of objects, and a page's size."""
    return [
        *(llvmlite.__version__, llvm.llvm_version_info),
        ml_dtypes.__version__,  # its rounding is followed
        *(np.__version__, sys.version, sys.abiflags, sys.platform, mmap.PAGESIZE),
    ]


def key_for(machine: Machine, *texts: str) -> str:
    """A hash of the texts, the machine, tenfold's source and the packages that code depends on."""
    parts = [_SOURCE, _surroundings(), asdict(machine), texts]
    return hashlib.sha256(json.dumps(parts, default=sorted).encode()).hexdigest()
