"""The sizes of the tiles of a fused attention, and which thread holds which score.

Lengths are run-time values. The size of a head is built into the code, padded to a size class.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tenfold.dialect.sizes import Size
from tenfold.dialect.target.fragments import FLOAT32, is_mma_dtype
from tenfold.dialect.target.gpu import ACCESS_BYTES, WARP

THREADS = 128
# What a block may take on any GPU from sm_80, and what a multiprocessor of an H100 has.
MAX_SHARED_BYTES, MULTIPROCESSOR_BYTES = 99 * 1024, 224 * 1024
# Of a thread's 255 registers, this many may hold sums. With half as many, three blocks run at once.
MAX_SUM_REGISTERS = 128

_HEADS = (32, 64, 96, 128)
_HEADS_ON_TENSOR_CORES = (*_HEADS, 192, 256)
# Below this, nearly all the work would be on padding.
_MIN_HEAD = 8


def padded_head(size: int | Size, dtype: np.dtype) -> int:
    """The size class, or 0 if there is none."""
    if isinstance(size, Size) or size < _MIN_HEAD:
        return 0
    return next((n for n in size_classes(dtype) if n >= size), 0)


def size_classes(dtype: np.dtype) -> tuple[int, ...]:
    return _HEADS_ON_TENSOR_CORES if is_mma_dtype(dtype) else _HEADS


def lanes_of(dtype: np.dtype) -> int:
    """The elements in one access."""
    return ACCESS_BYTES // dtype.itemsize


@dataclass(frozen=True)
class Tiling:
    """A *team* of adjacent threads shares `rows` queries, and takes turns along their scores."""

    key_dtype: np.dtype
    value_dtype: np.dtype
    depth: int
    """The padded size of a query or a key."""
    width: int
    """The padded size of a value."""
    rows: int
    keys: int

    @property
    def has_tensor_cores(self) -> bool:
        return is_mma_dtype(self.value_dtype)

    @property
    def sum_dtype(self) -> np.dtype:
        return FLOAT32 if self.has_tensor_cores else self.value_dtype

    @property
    def team(self) -> int:
        return 4 if self.has_tensor_cores else 8

    @property
    def run(self) -> int:
        """The adjacent scores that a thread takes at its turn."""
        return 2 if self.has_tensor_cores else 1

    @property
    def queries(self) -> int:
        return THREADS // self.team * self.rows

    @property
    def row_offsets(self) -> range:
        """Those of a thread's queries, from its first. The warp's other teams lie between."""
        return range(0, self.rows * WARP // self.team, WARP // self.team)

    @property
    def key_offsets(self) -> list[int]:
        """Those of a thread's keys, from its first."""
        starts = range(0, self.keys, self.team * self.run)
        return [start + lane for start in starts for lane in range(self.run)]

    @property
    def places(self) -> list[tuple[int, int]]:
        """For each lane of a thread's vector of scores, which of its rows and keys that is."""
        return list(np.ndindex(self.rows, len(self.key_offsets)))

    @property
    def sum_registers(self) -> int:
        """Multiply-adds also keep the sums of one tile apart."""
        words = self.rows * self.width // self.team * self.sum_dtype.itemsize // 4
        return words if self.has_tensor_cores else 2 * words

    def blocks_at_once(self, shared_bytes: int) -> int:
        by_registers = 3 if 2 * self.sum_registers <= MAX_SUM_REGISTERS else 2
        return min(by_registers, MULTIPROCESSOR_BYTES // shared_bytes)


def tilings_for(
    key_dtype: np.dtype, value_dtype: np.dtype, depth: int, width: int
) -> Iterator[Tiling]:
    """The fastest first. The others need less shared memory."""
    for rows, keys in ((4, 64), (4, 32), (2, 64), (2, 32), (2, 16)):
        tiling = Tiling(key_dtype, value_dtype, depth, width, rows, keys)
        if tiling.sum_registers <= MAX_SUM_REGISTERS:
            yield tiling
