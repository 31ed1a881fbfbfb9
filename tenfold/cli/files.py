"""The commands' inputs and outputs."""

from __future__ import annotations

import io
import sys
from pathlib import Path

import numpy as np

from tenfold.errors import TenfoldError


def read_text(path: str | None) -> str:
    """The text of a file or of the standard input, with any line ends and byte-order mark."""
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
            raise TenfoldError(
                f"{path} is not a .npy file of numbers ({error}); save each array with np.save"
            ) from None
        if stream.read(1):
            described = f"{array.dtype.name}{list(array.shape)}"
            raise TenfoldError(f"{path} holds more than the {described} that its header describes")
    return array


def write_output(path: str, content: bytes) -> None:
    try:
        Path(path).write_bytes(content)
    except OSError as error:  # that of a full disk names no file
        raise TenfoldError(f"{path}: {error.strerror}") from None
