"""The commands' inputs and outputs."""

from __future__ import annotations

import errno
import io
import os
import secrets
import shutil
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tenfold.errors import TenfoldError


def read_text(path: str | None) -> str:
    """Of a file or the standard input, with any line ends and perhaps a byte-order mark."""
    name = path or "the standard input"
    content = sys.stdin.buffer.read() if path is None else Path(path).read_bytes()
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise TenfoldError(f"{name} is not UTF-8 text: see byte {error.start}") from None
    if not text.strip():
        raise TenfoldError(f"{name} is empty")
    return text


def read_array(path: str) -> np.ndarray:
    with open(path, "rb") as stream:
        try:
            array = np.lib.format.read_array(stream, allow_pickle=False)
        except Exception as error:  # a damaged header gives many kinds, MemoryError among them
            if zipfile.is_zipfile(path):
                raise TenfoldError(
                    f"{path} is a .npz archive; save each array by itself, with np.save"
                ) from None
            raise TenfoldError(f"{path} is not a .npy file of numbers: {error}") from None
        if stream.read(1):
            described = f"{array.dtype.name}{list(array.shape)}"
            raise TenfoldError(f"{path} holds more than the {described} that its header describes")
    return array


@contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """The file stays as it was, unless all goes well. One that cannot be written fails at once."""
    if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".tenfold-{secrets.token_hex(8)}")
    try:
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        with open(draft, "xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
        draft.replace(target)
    except OSError as error:
        if error.filename in (None, str(draft)):
            error.filename = path
        raise
    finally:
        if draft.exists():
            draft.unlink()
