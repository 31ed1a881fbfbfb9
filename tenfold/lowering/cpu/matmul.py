"""Generate a packed, register-tiled matrix product for each fold marked `tenfold.matmul`.

A thread takes one tile of the result. For each slab of the inner dimension it copies both
operands into small dense buffers, which also converts them and undoes any strides, and runs a
micro-kernel that keeps a few rows of sums in registers. Then the rest of the kernel's body runs
over the tile while it is still in cache. The buffers are padded, so the micro-kernel has no edge
cases; the copies and the epilogue are plain loops, which `tenfold-cpu-vectorize` finishes.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from xdsl.dialects import arith, memref, scf, vector
from xdsl.dialects.builtin import i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from tenfold.dialect.cursor import Cursor, erase
from tenfold.dialect.layout import Index, memref_type
from tenfold.dialect.types import dtype_of, kind_of, vector_type
from tenfold.lowering import loops
from tenfold.lowering.cpu.schedule import width_of
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.products import Product, ops_behind, products_in
from tenfold.lowering.vector_axes import is_scattered
from tenfold.lowering.vectorize import whole_vectors

# A tile of the result, and the slab that is added to it at a time. One micro-kernel's share of
# the right operand stays in L1, and all three buffers about fit in L2.
TILE_ROWS, TILE_ROW_BYTES, SLAB_DEPTH = 192, 1024, 256
# Added to each buffer's row, so that rows do not compete for the same cache sets.
_PADDING_BYTES = 64

# An axis of the product, and the start and stop of the part of it that is being worked on.
Block = tuple[scf.ForOp, tuple[SSAValue, Index]]


@dataclass(frozen=True)
class MatmulPass(FunctionPass):
    """A product whose loops have another form stays a plain fold."""

    name = "tenfold-cpu-matmul"

    vector_bits: int = 256

    def rewrite(self, function: FuncOp) -> None:
        for op in list(function.body.block.ops):
            nest = loops.parallel_nest(op)
            if products := products_in(nest):
                _Tiling(nest, products[0].rows, self.vector_bits).generate(products)


class _Tiling:
    def __init__(self, nest: list[scf.ForOp], rows: scf.ForOp, vector_bits: int) -> None:
        self._nest, self._rows, self._columns = nest, rows, nest[-1]
        self._vector_bits = vector_bits
        # Two registers of sums in each row, which leaves a few for the operands.
        self._micro_rows = 12 if vector_bits == 512 else 6
        self._values: dict[SSAValue, SSAValue] = {}
        self._buffers: list[SSAValue] = []

    def generate(self, products: list[Product]) -> None:
        cursor = Cursor.before(self._nest[0])
        widest = max(dtype_of(product.left.type).itemsize for product in products)
        self._tile_columns = TILE_ROW_BYTES // max(widest, 4)
        # An even number of equal tiles, so that a small product still keeps two threads busy.
        pairs = cursor.compute(arith.MaxSIOp, cursor.divide_up(self._rows.ub, 2 * TILE_ROWS), 1)
        panels = cursor.divide_up(self._rows.ub, cursor.multiply(pairs, 2 * self._micro_rows))
        height = cursor.multiply(cursor.compute(arith.MaxSIOp, panels, 8), self._micro_rows)
        sizes = {self._rows: height, self._columns: self._tile_columns}
        bounds, cursor = loops.new_tiles(
            cursor, [axis.ub for axis in self._nest], [sizes.get(axis, 1) for axis in self._nest]
        )
        tile = dict(zip(self._nest, bounds, strict=True))
        self._row_bounds, self._column_bounds = tile[self._rows], tile[self._columns]
        self._values = {loops.index_of(axis): start for axis, (start, _) in tile.items()}

        sums = {product.fold: self._multiply(product, cursor) for product in products}
        self._epilogue(sums, cursor)
        for buffer in self._buffers:
            cursor.insert(memref.DeallocOp.get(buffer))
        erase(self._nest[0])

    def _allocate(
        self, cursor: Cursor, dtype: np.dtype, rows: int, columns: int, name: str
    ) -> _Buffer:
        pitch = columns + _PADDING_BYTES // dtype.itemsize
        alloc = memref.AllocOp([], [], memref_type(dtype, (rows * pitch,)))
        self._buffers.append(cursor.value(alloc, name))
        return _Buffer(self._buffers[-1], rows, pitch)

    def _multiply(self, product: Product, cursor: Cursor) -> SSAValue:
        """Give a view of the tile's sums, indexed by the result's row and column."""
        dtype, fold = dtype_of(product.left.type), product.fold
        left = self._allocate(cursor, dtype, TILE_ROWS, SLAB_DEPTH, "left")
        right = self._allocate(cursor, dtype, SLAB_DEPTH, self._tile_columns, "right")
        sums = self._allocate(cursor, dtype, TILE_ROWS, self._tile_columns, "sums")
        lanes = 2 * self._vector_bits // max(8 * dtype.itemsize, 32)

        slabs, inside = loops.new_loop(cursor, 0, fold.ub, SLAB_DEPTH, "slab")
        start = loops.index_of(slabs)
        depth = start, inside.block_end(start, SLAB_DEPTH, fold.ub)
        rows, columns = (self._rows, self._row_bounds), (self._columns, self._column_bounds)
        self._pack(fold, product.left, left, rows, (fold, depth), lanes, inside)
        self._pack(fold, product.right, right, (fold, depth), columns, lanes, inside)

        extents = [inside.subtract(stop, first) for first, stop in (rows[1], depth, columns[1])]
        position = inside.value(arith.IndexCastOp(start, i64))
        is_first = loops.compute(inside, "equal", position, inside.constant(np.int64(0)))
        views = [buffer.from_origin(inside) for buffer in (left, right, sums)]
        across, inside = loops.new_loop(inside, 0, extents[2], lanes, "column")
        down, inside = loops.new_loop(inside, 0, extents[0], self._micro_rows, "row")
        corner = loops.index_of(down), loops.index_of(across)
        _micro_kernel(inside, views, corner, (self._micro_rows, extents[1], lanes), is_first)
        return sums.from_corner(cursor, rows, columns)

    def _loops_over(
        self, axes: list[Block], vector_axis: scf.ForOp, width: loops.Width, cursor: Cursor
    ) -> tuple[Cursor, dict[SSAValue, SSAValue]]:
        """New loops over part of some axes. Gives their body, and the indices there."""
        values = dict(self._values)
        for axis, (start, stop) in axes:
            loop, cursor = loops.new_loop(cursor, start, stop, 1, loops.index_of(axis).name_hint)
            values[loops.index_of(axis)] = loops.index_of(loop)
            if axis is vector_axis:
                width.mark(loop)
        return cursor, values

    def _pack(
        self,
        fold: scf.ForOp,
        factor: SSAValue,
        buffer: _Buffer,
        outer: Block,
        inner: Block,
        lanes: int,
        cursor: Cursor,
    ) -> None:
        view = buffer.from_corner(cursor, outer, inner)
        ops = ops_behind(factor, loops.body_of(fold))
        # From a transposed operand, use up each cache line before going on to the next.
        is_transposed = any(is_scattered(op, inner[0]) for op in ops)
        order = [inner, outer] if is_transposed else [outer, inner]
        width = loops.Width(lanes // 2 if is_transposed else lanes, lanes // 2)
        cursor, values = self._loops_over(order, inner[0], width, cursor)
        for op in ops:
            cursor.insert(op.clone(values))
        place = [values[loops.index_of(axis)] for axis, _ in (outer, inner)]
        loops.store(cursor, values.get(factor, factor), view, place)

    def _epilogue(self, sums: dict[scf.ForOp, SSAValue], cursor: Cursor) -> None:
        axes = [(self._rows, self._row_bounds), (self._columns, self._column_bounds)]
        width = width_of(self._columns, self._vector_bits)
        width = width._replace(lanes=min(width.lanes, self._tile_columns))
        cursor, values = self._loops_over(axes, self._columns, width, cursor)
        place = [values[loops.index_of(axis)] for axis, _ in axes]
        for op in loops.body_of(self._columns):
            cursor.location = op.location
            if isinstance(op, scf.ForOp) and op in sums:
                values[op.results[0]] = loops.load(cursor, sums[op], place)
            else:
                cursor.insert(op.clone(values))


@dataclass(frozen=True)
class _Buffer:
    memory: SSAValue
    rows: int
    pitch: int

    def from_origin(self, cursor: Cursor) -> SSAValue:
        return loops.new_view(cursor, self.memory, [self.rows, self.pitch], [self.pitch, 1])

    def from_corner(self, cursor: Cursor, outer: Block, inner: Block) -> SSAValue:
        """A view that takes the indices of the whole matrix, of which it holds one block."""
        (_, (row, _)), (_, (column, _)) = outer, inner
        offset = cursor.subtract(0, cursor.add(cursor.multiply(row, self.pitch), column))
        sizes = [outer[0].ub, inner[0].ub]
        return loops.new_view(cursor, self.memory, sizes, [self.pitch, 1], offset)


def _micro_kernel(
    cursor: Cursor,
    views: list[SSAValue],
    corner: tuple[SSAValue, SSAValue],
    shape: tuple[int, Index, int],
    is_first: SSAValue,
) -> None:
    """Add one slab's products to a few rows of sums, a vector wide, that stay in registers."""
    (left, right, sums), (top, column), (height, depth, lanes) = views, corner, shape
    dtype = dtype_of(left.type)
    type, (in_bounds, along_rows) = vector_type(dtype, (lanes,)), whole_vectors(2)
    zero = cursor.constant(dtype.type(0))
    rows = [cursor.index(cursor.add(top, row)) for row in range(height)]

    def read(cursor: Cursor, view: SSAValue, row: SSAValue) -> SSAValue:
        return cursor.value(
            vector.TransferReadOp(view, [row, column], zero, type, in_bounds, along_rows)
        )

    zeros = cursor.value(vector.BroadcastOp(zero, type))
    loop, inside = loops.new_loop(cursor, 0, depth, 1, "k", [zeros] * height)
    across, totals = read(inside, right, loops.index_of(loop)), []
    for row, total in zip(rows, loops.carried_by(loop), strict=True):
        factor = inside.value(
            vector.BroadcastOp(loops.load(inside, left, [row, loops.index_of(loop)]), type)
        )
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
