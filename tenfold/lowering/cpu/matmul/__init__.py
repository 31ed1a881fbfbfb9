"""Generate a packed, register-tiled matrix product for each fold marked `tenfold.matmul`.

    for each tile of the result, in parallel:                   tiles.py
      for each slab of the inner dimension:
        pack the right factor into panels, which stay in L2     factors.py, packing.py
        for each strip of a few rows:
          for each chain of the slab's terms:
            for each panel:
              add strip @ panel to their micro-tile of sums     micro_kernel.py
              after the last chain, run the epilogue on it      epilogue.py

Every sum is added up in the same chains, whatever the tiles and the slabs are.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

from xdsl.dialects import memref, scf
from xdsl.dialects.builtin import IntegerAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.kernel.kernels import SYMMETRIC, THIN
from tenfold.dialect.layout import Index
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.products import Product, products_in
from tenfold.lowering.cpu.matmul.epilogue import Epilogue
from tenfold.lowering.cpu.matmul.factors import PACKED_STRIPS, Buffers, Factors, LeftRows
from tenfold.lowering.cpu.matmul.micro_kernel import CHAIN_TERMS, MicroTile, micro_kernel
from tenfold.lowering.cpu.matmul.packing import allocate
from tenfold.lowering.cpu.matmul.spans import Indices, Span
from tenfold.lowering.cpu.matmul.symmetry import Half
from tenfold.lowering.cpu.matmul.tiles import deepest_slab, tile_sizes
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.loops import index_of


@dataclass(frozen=True)
class MatmulPass(FunctionPass):
    """A product whose loops have another form stays a plain fold."""

    name = "tenfold-cpu-matmul"

    vector_bits: int = 256

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            nest = loops.parallel_nest(op)
            if products := products_in(nest):
                _Tiling(nest, products, self.vector_bits).generate()
                erase(op)


class _Tiling:
    """The products of one kernel share its loops. One that is less deep has empty chains."""

    def __init__(self, nest: list[scf.ForOp], products: list[Product], vector_bits: int) -> None:
        self._nest, self._products = nest, products
        self._rows, self._columns = products[0].rows, products[0].columns
        self._batch_axes = [axis for axis in nest if axis not in (self._rows, self._columns)]
        self._itemsizes = [max(dtype_of(p.left.type).itemsize, 4) for p in products]
        thin = products[0].fold.attributes.get(THIN)
        most_columns = thin.value.data if isinstance(thin, IntegerAttr) else None
        self._micro = MicroTile.for_registers(vector_bits, max(self._itemsizes), most_columns)
        self._factors = [Factors(product, self._micro) for product in products]
        self._packs_left = any(factors.packs_left for factors in self._factors)
        self._is_symmetric = all(SYMMETRIC in product.fold.attributes for product in products)

    def generate(self) -> None:
        nest, micro, itemsize = self._nest, self._micro, sum(self._itemsizes)
        cursor, axes = Cursor.before(nest[0]), (self._batch_axes, self._rows, self._columns)
        # With no depth there is still one chain, which stores zeros as the sums.
        depths: list[Index] = [1, *(loops.most_trips(product.fold) for product in self._products)]
        self._depth = reduce(cursor.larger, depths)
        sizes = tile_sizes(cursor, axes, self._depth, micro, itemsize)
        height, width = sizes[self._rows], sizes[self._columns]
        deepest = CHAIN_TERMS if self._packs_left else deepest_slab(cursor, width, itemsize)
        self._slab_depth = cursor.smaller(self._depth, deepest)
        # Sums that wait for no later slab or chain take turns in one place, which stays in L1.
        has_slabs, has_chains = (
            cursor.compare(self._depth, "sgt", terms) for terms in (deepest, CHAIN_TERMS)
        )
        self._steps = cursor.choose(has_slabs, width, 0), cursor.choose(has_chains, micro.rows, 0)
        kept = cursor.multiply(cursor.choose(has_slabs, height, micro.rows), width)

        bounds, cursor = loops.new_tiles(cursor, [a.ub for a in nest], [sizes[a] for a in nest])
        self._tile = {axis: Span(axis, *pair) for axis, pair in zip(nest, bounds, strict=True)}
        buffers = [factors.allocate(cursor, self._slab_depth, width) for factors in self._factors]
        self._sums = {p.fold: allocate(cursor, p.left, kept, "sums") for p in self._products}
        self._slabs(cursor, buffers)
        packed = [memory for own in buffers for memory in (own.right, own.left) if memory]
        for buffer in (*packed, *self._sums.values()):
            cursor.insert(memref.DeallocOp.get(buffer))

    def _slabs(self, cursor: Cursor, buffers: list[Buffers]) -> None:
        rows, columns, micro = self._tile[self._rows], self._tile[self._columns], self._micro
        if self._is_symmetric:
            self._half = Half.if_deep(cursor, self._depth, self._columns, micro)
            columns = self._half.columns(cursor, columns, rows)
            rows = self._half.rows(cursor, rows, columns)
        self._batch: Indices = {index_of(a): self._tile[a].start for a in self._batch_axes}
        for axis in self._batch_axes[-1:]:
            cursor = self._tile[axis].loop(cursor, self._batch)
        self._terms = [Span(p.fold, *p.bounds_at(cursor, self._batch)) for p in self._products]

        # Slabs and chains count terms from the start of each fold.
        depth = Span(self._products[0].fold, cursor.index(0), self._depth)
        slab, cursor = depth.in_pieces(cursor, self._slab_depth, "slab")
        parts, rights = [], []
        for own, terms in zip(buffers, self._terms, strict=True):
            parts.append(terms.part(cursor, slab))
            rights.append(own.pack_right(cursor, self._batch, parts[-1], columns))
        if self._packs_left:
            rows, cursor = rows.in_pieces(cursor, PACKED_STRIPS * micro.rows, "strips")
        pairs = zip(buffers, parts, strict=True)
        lefts = [own.pack_left(cursor, self._batch, part, rows) for own, part in pairs]
        strip, cursor = rows.in_pieces(cursor, micro.rows, "strip")
        if self._is_symmetric:
            columns = self._half.columns(cursor, columns, strip)
        self._strip(cursor, strip, slab, columns, lefts, rights)

    def _strip(
        self,
        cursor: Cursor,
        strip: Span,
        slab: Span,
        columns: Span,
        lefts: list[LeftRows],
        rights: list[SSAValue],
    ) -> None:
        micro, strips = self._micro, [left.strip(cursor, strip) for left in lefts]
        chain, cursor = slab.in_pieces(cursor, CHAIN_TERMS, "chain")
        is_later = cursor.compare(chain.start, "sgt", 0, "is_later")
        is_last = cursor.compare(chain.stop, "eq", self._depth, "is_last")
        chains = [terms.part(cursor, chain) for terms in self._terms]

        panel, cursor = columns.in_pieces(cursor, micro.columns, "panel")
        down, across = (cursor.subtract(b.start, self._tile[b.axis].start) for b in (strip, panel))
        # Micro-tiles of sums lie one after another, in the order in which they are visited.
        place: Index = cursor.add(*map(cursor.multiply, (down, across), self._steps))
        for left, rows, right, terms in zip(lefts, strips, rights, chains, strict=True):
            left.prefetch_next_strip(cursor, strip, terms, across)
            sums = loops.new_view(cursor, self._sums[terms.axis], micro, [micro.columns, 1], place)
            micro_kernel(cursor, micro, rows, (right, panel.start), terms, sums, is_later)

        finished = panel._replace(stop=cursor.choose(is_last, panel.stop, panel.start))
        epilogue = Epilogue(cursor, micro, strip, finished, self._sums, place)
        epilogue.run(cursor, self._batch)
        if self._is_symmetric:
            epilogue.run_mirrored(cursor, self._batch, self._half)
