"""A `tenfold.library` op in a GPU's program: download, call on the host, and upload."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from xdsl.ir import SSAValue

from tenfold.dialect.layout import Layout
from tenfold.dialect.library import LibraryOp
from tenfold.dialect.types import dtype_of
from tenfold.jit.cuda.device import Gpu
from tenfold.jit.library import library_call


def words_of(op: LibraryOp) -> list[SSAValue | int]:
    """What the call takes, after the device: each array's buffer, offset, extents and strides."""
    return [word for array in op.arrays for word in (array.buffer, *array.indices)]


def call_on_host(op: LibraryOp) -> Callable[..., None]:
    call, count = library_call(op), op.input_count.data
    forms = [(a.dtype, dtype_of(a.buffer.type).itemsize, len(a.shape)) for a in op.arrays]

    def run(device: Gpu, *words: int) -> None:
        remaining = iter(words)
        mirrors = [_Mirror(remaining, *form) for form in forms]
        for mirror in mirrors[:count]:
            device.download(mirror.bytes, mirror.address)
            mirror.array.flags.writeable = False
        call(*(mirror.array for mirror in mirrors))
        for mirror in mirrors[count:]:
            device.upload(mirror.address, mirror.bytes)

    return run


class _Mirror:
    """Host memory for an array on the device, from its lowest byte to its highest."""

    def __init__(self, words: Iterator[int], dtype: np.dtype, unit: int, rank: int) -> None:
        buffer, offset = next(words), next(words) * unit
        shape = tuple(next(words) for _ in range(rank))
        strides = tuple(next(words) * unit for _ in range(rank))
        span = Layout((*shape, dtype.itemsize), (*strides, 1), offset).span
        self.address, self.bytes = buffer + span.start, np.empty(len(span), np.uint8)
        self.array: np.ndarray = (
            np.ndarray(shape, dtype, self.bytes, offset - span.start, strides)
            if span
            else np.empty(shape, dtype)
        )
