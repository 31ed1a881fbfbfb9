"""The tiles of a fused attention: their sizes, which thread holds which score, and their copies.

Lengths are run-time values. The size of a head is built into the code, padded to a size class.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import arith, memref, scf
from xdsl.ir import SSAValue

from tenfold.dialect.attributes import granule_of
from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.layout import Index
from tenfold.dialect.sizes import Size
from tenfold.dialect.target.fragments import (
    FLOAT32,
    CopyAsyncOp,
    IsAlignedOp,
    LoadSharedOp,
    StoreSharedOp,
)
from tenfold.dialect.target.gpu import WARP
from tenfold.dialect.types import vector_type
from tenfold.lowering.analysis.nests import index_of, layout_of_view
from tenfold.lowering.cuda.threads.launches import access_lanes
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.indexing import delinearize, scaled
from tenfold.lowering.transforms.vectors import read, zeros
from tenfold.runtime.dtypes import is_half

BLOCK_THREADS = 128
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
    return _HEADS_ON_TENSOR_CORES if is_half(dtype) else _HEADS


@dataclass(frozen=True)
class Tiling:
    """The shape of a block's work. A group of adjacent threads shares `rows` queries."""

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
        return is_half(self.value_dtype)

    @property
    def sum_dtype(self) -> np.dtype:
        return FLOAT32 if self.has_tensor_cores else self.value_dtype

    @property
    def group(self) -> int:
        return 4 if self.has_tensor_cores else 8

    @property
    def run(self) -> int:
        """The adjacent scores that a thread holds in each run."""
        return 2 if self.has_tensor_cores else 1

    @property
    def queries(self) -> int:
        return BLOCK_THREADS // self.group * self.rows

    @property
    def row_offsets(self) -> range:
        """The offsets of a thread's queries from its first. The warp's other groups lie between."""
        return range(0, self.rows * WARP // self.group, WARP // self.group)

    @property
    def key_offsets(self) -> list[int]:
        """The offsets of a thread's keys from its first."""
        starts = range(0, self.keys, self.group * self.run)
        return [start + lane for start in starts for lane in range(self.run)]

    @property
    def coordinates(self) -> list[tuple[int, int]]:
        """For each lane of a thread's vector of scores, which of its rows and keys that is."""
        return list(np.ndindex(self.rows, len(self.key_offsets)))

    @property
    def sum_registers(self) -> int:
        """The registers that hold sums. Multiply-adds also keep those of one tile apart."""
        words = self.rows * self.width // self.group * self.sum_dtype.itemsize // 4
        return words if self.has_tensor_cores else 2 * words

    def blocks_at_once(self, shared_bytes: int) -> int:
        by_registers = 3 if 2 * self.sum_registers <= MAX_SUM_REGISTERS else 2
        return min(by_registers, MULTIPROCESSOR_BYTES // shared_bytes)


def tilings_for(
    key_dtype: np.dtype, value_dtype: np.dtype, depth: int, width: int
) -> Iterator[Tiling]:
    """The tilings that fit the registers, fastest first. The later need less shared memory."""
    for rows, keys in ((4, 64), (4, 32), (2, 64), (2, 32), (2, 16)):
        tiling = Tiling(key_dtype, value_dtype, depth, width, rows, keys)
        if tiling.sum_registers <= MAX_SUM_REGISTERS:
            yield tiling


@dataclass(frozen=True)
class TileShape:
    """The shape of a tile in shared memory."""

    dtype: np.dtype
    height: int
    width: int
    padding: int = 1
    """Spare accesses after each row, which spread the rows over the banks."""

    @property
    def pitch(self) -> int:
        return self.width + self.padding * access_lanes(self.dtype)

    @property
    def bytes(self) -> int:
        return self.height * self.pitch * self.dtype.itemsize


@dataclass(frozen=True)
class Tile:
    """A tile in shared memory."""

    shape: TileShape
    memory: SSAValue
    start: int = 0
    """In elements of the tile's dtype, as all offsets are."""

    def offset(self, builder: OpBuilder, row: Index, column: Index) -> Index:
        return scaled(builder, builder.add(column, self.start), row, self.shape.pitch)

    def moved(self, builder: OpBuilder, offset: Index, down: Index, across: Index) -> SSAValue:
        return builder.index(builder.add(offset, scaled(builder, across, down, self.shape.pitch)))

    def read(
        self, builder: OpBuilder, offset: Index, down: int, across: int, lanes: int
    ) -> SSAValue:
        at = self.moved(builder, offset, down, across)
        type = vector_type(self.shape.dtype, (lanes,))
        return builder.value(LoadSharedOp.of(self.memory, at, type))

    def write(
        self, builder: OpBuilder, value: SSAValue, offset: Index, down: Index, across: Index
    ) -> None:
        builder.insert(
            StoreSharedOp.of(value, self.memory, self.moved(builder, offset, down, across))
        )


class TileCopy:
    """One thread's part in copying tiles to shared memory. What lies past an edge becomes zero.

    Where each row starts at a multiple of 16 bytes, `cp.async` does that while the threads compute.
    Otherwise the elements go through registers. Unless the view is marked, each block tests that
    once. A thread takes a few vectors, which lie along the rows as adjacent threads do.
    """

    def __init__(
        self,
        builder: OpBuilder,
        tile: Tile,
        load: memref.LoadOp,
        axes: tuple[scf.ForOp | None, scf.ForOp],
        batch: Mapping[SSAValue, SSAValue],
        thread: SSAValue,
    ) -> None:
        """`axes` run down and across the tile. With none down, it is one row."""
        view = load.memref.owner
        assert isinstance(view, memref.ReinterpretCastOp)
        self._tile, self._buffer, self._thread = tile, view.source, thread
        self._lanes = access_lanes(tile.shape.dtype)
        self._start, _, steps = layout_of_view(view)
        strides = dict(zip(load.indices, steps, strict=True))
        for index in (index for index in batch if index in strides):
            self._start = scaled(builder, self._start, batch[index], strides[index])
        self._sizes = [1 if axis is None else axis.ub for axis in axes]
        self._strides = [0 if a is None else strides.get(index_of(a), 0) for a in axes]

        self._is_aligned: bool | SSAValue = self._strides[1] == 1
        if self._is_aligned and granule_of(view) < self._lanes:
            spare = builder.compute(arith.AndIOp, self._strides[0], self._lanes - 1)
            is_first = builder.value(IsAlignedOp.of(self._buffer, builder.index(self._start)))
            self._is_aligned = _both(builder, is_first, builder.compare(spare, "eq", 0))

    def start(self, builder: OpBuilder, top: Index, left: Index) -> None:
        """Start to copy the tile that has this corner. `left` is a multiple of its width."""
        first = scaled(builder, self._start, left, self._strides[1])
        rows, columns = map(builder.subtract, self._sizes, (top, left))
        if isinstance(self._is_aligned, bool):
            copy = self._copy_async if self._is_aligned else self._copy_through_registers
            copy(builder, first, top, rows, columns)
            return
        width = builder.smaller(columns, self._tile.shape.width)
        is_whole = builder.compare(builder.compute(arith.AndIOp, width, self._lanes - 1), "eq", 0)
        _, fast, slow = loops.new_branch(builder, _both(builder, self._is_aligned, is_whole))
        self._copy_async(fast, first, top, rows, columns)
        self._copy_through_registers(slow, first, top, rows, columns)

    def _copy_async(
        self, builder: OpBuilder, first: Index, top: Index, rows: Index, columns: Index
    ) -> None:
        tile, shape, stride = self._tile, self._tile.shape, self._strides[0]
        threads = math.gcd(shape.width // self._lanes, WARP)
        down, across = BLOCK_THREADS // threads, threads * self._lanes
        own_column, own_row = delinearize(builder, self._thread, threads)
        own_column = builder.multiply(own_column, self._lanes)
        if shape.height < down:
            builder = loops.new_if(builder, builder.compare(own_row, "slt", shape.height))
        first, top = builder.add(first, own_column), builder.add(top, own_row)
        offset = tile.offset(builder, own_row, own_column)
        rows, columns = builder.subtract(rows, own_row), builder.subtract(columns, own_column)
        for column in range(0, shape.width, across):
            real_rows = builder.choose(builder.compare(columns, "sgt", column), rows, 0)
            for row in range(0, shape.height, down):
                # In another order, LLVM keeps the addresses of the first tile in registers.
                source = builder.index(
                    scaled(builder, builder.add(first, column), builder.add(top, row), stride)
                )
                target = tile.moved(builder, offset, row, column)
                is_real = builder.compare(real_rows, "sgt", row)
                operands = self._buffer, source, tile.memory, target, is_real
                builder.insert(CopyAsyncOp.create(operands=operands))

    def _copy_through_registers(
        self, builder: OpBuilder, first: Index, top: Index, rows: Index, columns: Index
    ) -> None:
        """Copy unaligned rows. A loop takes few registers away from the usual case."""
        tile, shape, lanes = self._tile, self._tile.shape, self._lanes
        first = scaled(builder, first, top, self._strides[0])
        view = loops.new_view(builder, self._buffer, [rows, columns], self._strides, first)
        count = shape.height * shape.width // lanes
        loop, builder = loops.new_loop(builder, self._thread, count, BLOCK_THREADS, "part")
        column, row = delinearize(builder, index_of(loop), shape.width // lanes)
        column = builder.multiply(column, lanes)
        tests = builder.compare(row, "slt", rows), builder.compare(column, "slt", columns)
        nothing = zeros(builder, shape.dtype, lanes)
        branch, inside, _ = loops.new_branch(builder, _both(builder, *tests), nothing)
        loops.end_with(inside, read(inside, view, [row, column], (lanes,), [1], are_inside=[False]))
        tile.write(builder, branch.results[0], tile.start, row, column)


def _both(builder: OpBuilder, *conditions: SSAValue) -> SSAValue:
    return loops.compute(builder, "bitwise_and", *conditions)
