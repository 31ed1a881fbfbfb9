"""Copy tiles of an operand into shared memory. What lies past an edge becomes zero.

Where each row starts at a multiple of 16 bytes, `cp.async` does that while the threads compute.
Otherwise the elements go through registers. Unless the view is marked, each block tests that once.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import arith, memref, scf
from xdsl.ir import Block, Region, SSAValue

from tenfold.dialect.builder import Cursor
from tenfold.dialect.kernel.kernels import granule_of
from tenfold.dialect.layout import Index
from tenfold.dialect.target.fragments import CopyAsyncOp, IsAlignedOp, LoadSharedOp, StoreSharedOp
from tenfold.dialect.target.gpu import WARP
from tenfold.dialect.types import vector_type
from tenfold.lowering.cuda.attention.tilings import THREADS, lanes_of
from tenfold.lowering.cuda.matmul.cores import digits, scaled
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.vectors import read, zeros


@dataclass(frozen=True)
class Shape:
    """Of a tile in shared memory."""

    dtype: np.dtype
    height: int
    width: int
    padding: int = 1
    """Spare accesses after each row, which spread the rows over the banks."""

    @property
    def pitch(self) -> int:
        return self.width + self.padding * lanes_of(self.dtype)

    @property
    def bytes(self) -> int:
        return self.height * self.pitch * self.dtype.itemsize


@dataclass(frozen=True)
class Tile:
    shape: Shape
    memory: SSAValue
    start: int = 0
    """In elements of the tile's dtype, as all offsets are."""

    def offset(self, cursor: Cursor, row: Index, column: Index) -> Index:
        return scaled(cursor, cursor.add(column, self.start), row, self.shape.pitch)

    def moved(self, cursor: Cursor, offset: Index, down: Index, across: Index) -> SSAValue:
        return cursor.index(cursor.add(offset, scaled(cursor, across, down, self.shape.pitch)))

    def read(self, cursor: Cursor, offset: Index, down: int, across: int, lanes: int) -> SSAValue:
        place, type = (
            self.moved(cursor, offset, down, across),
            vector_type(self.shape.dtype, (lanes,)),
        )
        return cursor.value(LoadSharedOp.of(self.memory, place, type))

    def write(
        self, cursor: Cursor, value: SSAValue, offset: Index, down: Index, across: Index
    ) -> None:
        cursor.insert(
            StoreSharedOp.of(value, self.memory, self.moved(cursor, offset, down, across))
        )


class TileCopy:
    """One thread's part: a few vectors, which lie along the rows as adjacent threads do."""

    def __init__(
        self,
        cursor: Cursor,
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
        self._lanes = lanes_of(tile.shape.dtype)
        self._start, _, steps = loops.layout_of_view(view)
        strides = dict(zip(load.indices, steps, strict=True))
        for index in (index for index in batch if index in strides):
            self._start = scaled(cursor, self._start, batch[index], strides[index])
        self._sizes = [1 if axis is None else axis.ub for axis in axes]
        self._strides = [0 if a is None else strides.get(loops.index_of(a), 0) for a in axes]

        self._is_aligned: bool | SSAValue = self._strides[1] == 1
        if self._is_aligned and granule_of(view) < self._lanes:
            spare = cursor.compute(arith.AndIOp, self._strides[0], self._lanes - 1)
            is_first = cursor.value(IsAlignedOp.of(self._buffer, cursor.index(self._start)))
            self._is_aligned = _both(cursor, is_first, cursor.compare(spare, "eq", 0))

    def start(self, cursor: Cursor, top: Index, left: Index) -> None:
        """Start to copy the tile that has this corner. `left` is a multiple of its width."""
        first = scaled(cursor, self._start, left, self._strides[1])
        rows, columns = map(cursor.subtract, self._sizes, (top, left))
        if isinstance(self._is_aligned, bool):
            copy = self._copy_async if self._is_aligned else self._copy_through_registers
            copy(cursor, first, top, rows, columns)
            return
        width = cursor.smaller(columns, self._tile.shape.width)
        is_whole = cursor.compare(cursor.compute(arith.AndIOp, width, self._lanes - 1), "eq", 0)
        _, fast, slow = new_branch(cursor, _both(cursor, self._is_aligned, is_whole))
        self._copy_async(fast, first, top, rows, columns)
        self._copy_through_registers(slow, first, top, rows, columns)

    def _copy_async(
        self, cursor: Cursor, first: Index, top: Index, rows: Index, columns: Index
    ) -> None:
        tile, shape, stride = self._tile, self._tile.shape, self._strides[0]
        threads = math.gcd(shape.width // self._lanes, WARP)
        down, across = THREADS // threads, threads * self._lanes
        own_column, own_row = digits(cursor, self._thread, threads)
        own_column = cursor.multiply(own_column, self._lanes)
        if shape.height < down:
            cursor = loops.new_if(cursor, cursor.compare(own_row, "slt", shape.height))
        first, top = cursor.add(first, own_column), cursor.add(top, own_row)
        offset = tile.offset(cursor, own_row, own_column)
        rows, columns = cursor.subtract(rows, own_row), cursor.subtract(columns, own_column)
        for column in range(0, shape.width, across):
            real_rows = cursor.choose(cursor.compare(columns, "sgt", column), rows, 0)
            for row in range(0, shape.height, down):
                # In another order, LLVM keeps the addresses of the first tile in registers.
                source = cursor.index(
                    scaled(cursor, cursor.add(first, column), cursor.add(top, row), stride)
                )
                target = tile.moved(cursor, offset, row, column)
                is_real = cursor.compare(real_rows, "sgt", row)
                operands = self._buffer, source, tile.memory, target, is_real
                cursor.insert(CopyAsyncOp.create(operands=operands))

    def _copy_through_registers(
        self, cursor: Cursor, first: Index, top: Index, rows: Index, columns: Index
    ) -> None:
        """In a loop, so that this case takes few registers from the usual one."""
        tile, shape, lanes = self._tile, self._tile.shape, self._lanes
        first = scaled(cursor, first, top, self._strides[0])
        view = loops.new_view(cursor, self._buffer, [rows, columns], self._strides, first)
        count = shape.height * shape.width // lanes
        loop, cursor = loops.new_loop(cursor, self._thread, count, THREADS, "part")
        column, row = digits(cursor, loops.index_of(loop), shape.width // lanes)
        column = cursor.multiply(column, lanes)
        tests = cursor.compare(row, "slt", rows), cursor.compare(column, "slt", columns)
        nothing = zeros(cursor, shape.dtype, lanes)
        branch, inside, _ = new_branch(cursor, _both(cursor, *tests), nothing)
        end_with(inside, read(inside, view, [row, column], (lanes,), [1], are_inside=[False]))
        tile.write(cursor, branch.results[0], tile.start, row, column)


def _both(cursor: Cursor, *conditions: SSAValue) -> SSAValue:
    return loops.compute(cursor, "bitwise_and", *conditions)


def end_with(arm: Cursor, value: SSAValue) -> None:
    assert arm.next_op is not None
    arm.next_op.operands = [value]


def new_branch(
    cursor: Cursor, condition: SSAValue, *like: SSAValue
) -> tuple[scf.IfOp, Cursor, Cursor]:
    """An `scf.if`, and a cursor in each arm. An arm yields `like`, or what `end_with` gives it."""
    yes, no = (Block([scf.YieldOp(*like)]) for _ in range(2))
    branch = cursor.insert(scf.IfOp(condition, [v.type for v in like], Region(yes), Region(no)))
    return branch, cursor.inside(yes, yes.last_op), cursor.inside(no, no.last_op)
