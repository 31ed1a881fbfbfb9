"""Generate a packed, register-tiled matrix product for each fold marked `tenfold.matmul`.

A thread takes one tile of the result, and adds to it one slab of the inner dimension at a time. It
packs a narrow group of the right factor's columns, and runs down the left factor's rows with a
micro-kernel that keeps a few rows of sums in registers. Then the rest of the kernel's body runs
over the tile while it is still in cache. The buffers are padded, so the micro-kernel has no edge
cases.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from xdsl.dialects import arith, memref, scf, vector
from xdsl.dialects.builtin import i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from tenfold.dialect.cursor import Cursor, erase
from tenfold.dialect.flow import host_ops
from tenfold.dialect.layout import Index
from tenfold.dialect.types import dtype_of, kind_of, vector_type
from tenfold.lowering import loops
from tenfold.lowering.cpu.packing import Block, Buffer, Indices, pack
from tenfold.lowering.cpu.schedule import width_of
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.products import Product, ops_behind, products_in
from tenfold.lowering.vectorize import whole_vectors

# A tile of the result, and the slab that is added to it at a time. One micro-kernel's share of
# the right factor stays in L1, and the left factor and the sums in L2.
TILE_ROWS, TILE_ROW_BYTES, SLAB_DEPTH = 192, 1024, 256
# Of each of the right factor's rows, this much is packed just before it is used.
GROUP_BYTES = 256

# Gives the left factor at a row, and at a place along the inner dimension.
LeftFactor = Callable[[Cursor, SSAValue, SSAValue], SSAValue]


@dataclass(frozen=True)
class MatmulPass(FunctionPass):
    """A product whose loops have another form stays a plain fold."""

    name = "tenfold-cpu-matmul"

    vector_bits: int = 256

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            nest = loops.parallel_nest(op)
            if products := products_in(nest):
                _Tiling(nest, products[0].rows, self.vector_bits).generate(products)


class _Tiling:
    def __init__(self, nest: list[scf.ForOp], rows: scf.ForOp, vector_bits: int) -> None:
        self._nest, self._rows, self._columns = nest, rows, nest[-1]
        self._vector_bits = vector_bits
        # Two registers of sums in each row, which leaves a few for the operands.
        self._micro_rows = 12 if vector_bits == 512 else 6
        self._batch: Indices = {}
        self._buffers: list[SSAValue] = []

    def generate(self, products: list[Product]) -> None:
        cursor = Cursor.before(self._nest[0])
        widest = max(dtype_of(product.left.type).itemsize for product in products)
        self._tile_columns = TILE_ROW_BYTES // max(widest, 4)
        sizes = self._tile_sizes(cursor, GROUP_BYTES // max(widest, 4))
        bounds, cursor = loops.new_tiles(
            cursor, [axis.ub for axis in self._nest], [sizes.get(axis, 1) for axis in self._nest]
        )
        tile = dict(zip(self._nest, bounds, strict=True))
        self._tile = (
            Block(self._rows, *tile[self._rows]),
            Block(self._columns, *tile[self._columns]),
        )
        self._batch = {loops.index_of(axis): start for axis, (start, _) in tile.items()}

        sums = {product.fold: self._multiply(product, cursor) for product in products}
        self._epilogue(sums, cursor)
        for buffer in self._buffers:
            cursor.insert(memref.DeallocOp.get(buffer))
        erase(self._nest[0])

    def _tile_sizes(self, cursor: Cursor, group: int) -> dict[scf.ForOp, Index]:
        """An even number of equal tiles, so that a small product still keeps two threads busy.

        Each tile packs its columns, so a product with few rows is cut across the columns.
        """
        rows, columns = self._rows.ub, self._columns.ub

        def even(extent: SSAValue, most: int, unit: int) -> Index:
            pairs = cursor.larger(cursor.divide_up(extent, 2 * most), 1)
            return cursor.multiply(cursor.divide_up(extent, cursor.multiply(pairs, 2 * unit)), unit)

        height = cursor.larger(even(rows, TILE_ROWS, self._micro_rows), 8 * self._micro_rows)
        width = cursor.larger(even(columns, self._tile_columns, group), group)
        limit = cursor.choose(cursor.compare(columns, "sge", 2 * group), TILE_ROWS, 0)
        is_flat = cursor.compare(rows, "sle", limit)
        return {
            self._rows: cursor.choose(is_flat, TILE_ROWS, height),
            self._columns: cursor.choose(is_flat, width, self._tile_columns),
        }

    def _allocate(
        self, cursor: Cursor, dtype: np.dtype, rows: int, columns: int, name: str
    ) -> Buffer:
        buffer = Buffer.allocate(cursor, dtype, rows, columns, name)
        self._buffers.append(buffer.memory)
        return buffer

    def _multiply(self, product: Product, cursor: Cursor) -> SSAValue:
        """Give a view of the tile's sums, indexed by the result's row and column."""
        dtype, fold, (rows, columns) = dtype_of(product.left.type), product.fold, self._tile
        lanes, group = (
            self._vector_bits // max(8 * dtype.itemsize, 32),
            GROUP_BYTES // max(dtype.itemsize, 4),
        )
        left_at = self._left_in_place(product)
        left = None if left_at else self._allocate(cursor, dtype, TILE_ROWS, SLAB_DEPTH, "left")
        right = self._allocate(cursor, dtype, SLAB_DEPTH, group, "right")
        sums = self._allocate(cursor, dtype, TILE_ROWS, self._tile_columns, "sums").holding(
            cursor, rows, columns
        )

        def packed(cursor: Cursor, factor: SSAValue, buffer: Buffer, *blocks: Block) -> SSAValue:
            ops = ops_behind(factor, loops.body_of(fold))
            return pack(cursor, (factor, ops), buffer, (blocks[0], blocks[1]), self._batch, lanes)

        # With no depth there is still one slab, which stores zeros as the sums.
        at_least_one = cursor.compute(arith.MaxSIOp, fold.ub, 1)
        slabs, inside = loops.new_loop(cursor, 0, at_least_one, SLAB_DEPTH, "slab")
        start = loops.index_of(slabs)
        slab = Block(fold, start, inside.block_end(start, SLAB_DEPTH, fold.ub))
        if left is not None:
            left_at = partial(_element, packed(inside, product.left, left, rows, slab))
        assert left_at is not None
        position = inside.value(arith.IndexCastOp(inside.index(slab.start), i64))
        is_first = loops.compute(inside, "equal", position, inside.constant(np.int64(0)))
        some, inside = columns.in_pieces(inside, group, "group")
        factors = left_at, packed(inside, product.right, right, slab, some)
        across, inside = loops.new_loop(inside, some.start, some.stop, 2 * lanes, "column")
        down, inside = loops.new_loop(inside, rows.start, rows.stop, self._micro_rows, "row")
        corner, shape = (
            (loops.index_of(down), loops.index_of(across)),
            (self._micro_rows, 2 * lanes),
        )
        _micro_kernel(inside, factors, slab, sums, corner, shape, is_first)
        return sums

    def _left_in_place(self, product: Product) -> LeftFactor | None:
        """Rows that lie side by side in memory, in the right type, gain nothing from a copy."""
        load, depth = product.left.owner, loops.index_of(product.fold)
        if not isinstance(load, memref.LoadOp) or loops.stride_along(load, depth) != 1:
            return None
        if ops_behind(product.left, loops.body_of(product.fold)) != [load]:
            return None

        def left_at(cursor: Cursor, row: SSAValue, k: SSAValue) -> SSAValue:
            # A last micro-kernel that reaches past the end repeats the last row.
            row = cursor.index(cursor.smaller(row, cursor.subtract(self._rows.ub, 1)))
            return cursor.value(
                load.clone(self._batch | {loops.index_of(self._rows): row, depth: k})
            )

        return left_at

    def _epilogue(self, sums: dict[scf.ForOp, SSAValue], cursor: Cursor) -> None:
        (rows, columns), indices = self._tile, dict(self._batch)
        width = width_of(self._columns, self._vector_bits)
        width = width._replace(lanes=min(width.lanes, self._tile_columns))
        cursor = columns.loop(rows.loop(cursor, indices), indices, width)
        place = [indices[loops.index_of(block.axis)] for block in self._tile]
        for op in loops.body_of(self._columns):
            cursor.location = op.location
            if isinstance(op, scf.ForOp) and op in sums:
                indices[op.results[0]] = loops.load(cursor, sums[op], place)
            else:
                cursor.insert(op.clone(indices))


def _element(view: SSAValue, cursor: Cursor, row: SSAValue, k: SSAValue) -> SSAValue:
    return loops.load(cursor, view, [row, k])


def _micro_kernel(
    cursor: Cursor,
    factors: tuple[LeftFactor, SSAValue],
    slab: Block,
    sums: SSAValue,
    corner: tuple[SSAValue, SSAValue],
    shape: tuple[int, int],
    is_first: SSAValue,
) -> None:
    """Add one slab's products to a few rows of sums, a vector wide, that stay in registers."""
    (left_at, right), (top, column), (height, lanes) = factors, corner, shape
    dtype = dtype_of(sums.type)
    type, (in_bounds, along_rows) = vector_type(dtype, (lanes,)), whole_vectors(2)
    zero = cursor.constant(dtype.type(0))
    rows = [cursor.index(cursor.add(top, row)) for row in range(height)]

    def read(cursor: Cursor, view: SSAValue, row: SSAValue) -> SSAValue:
        return cursor.value(
            vector.TransferReadOp(view, [row, column], zero, type, in_bounds, along_rows)
        )

    zeros = cursor.value(vector.BroadcastOp(zero, type))
    loop, inside = loops.new_loop(cursor, slab.start, slab.stop, 1, "k", [zeros] * height)
    across, totals = read(inside, right, loops.index_of(loop)), []
    for row, total in zip(rows, loops.carried_by(loop), strict=True):
        factor = inside.value(vector.BroadcastOp(left_at(inside, row, loops.index_of(loop)), type))
        if kind_of(dtype) == "f" and dtype.itemsize >= 4:
            totals.append(inside.value(vector.FMAOp(factor, across, total)))
        else:
            totals.append(
                loops.compute(
                    inside, "add", total, loops.compute(inside, "multiply", factor, across)
                )
            )
    loops.end_of(loop).operands = totals

    fresh = cursor.value(vector.BroadcastOp(is_first, vector_type(np.dtype(bool), (lanes,))))
    for row, total in zip(rows, loop.results, strict=True):
        earlier = loops.compute(cursor, "select", fresh, zeros, read(cursor, sums, row))
        updated = loops.compute(cursor, "add", earlier, total)
        cursor.insert(
            vector.TransferWriteOp(updated, sums, [row, column], in_bounds, None, along_rows)
        )
