"""Matrix products on the CPU, packed and register-tiled as in BLIS.

Each `tenfold.contract`, as in `c[i, j] = f(sum(a[i, k] * b[k, j]))`, becomes:

    for each tile of the result, in parallel:                   tiles.py
      for each K-tile of the inner dimension:
        pack the right factor into panels, which stay in L2     packing.py
        for each strip of a few rows:
          for each chain of the K-tile's terms:
            for each panel:
              add strip @ panel to their micro-tile of sums     micro_kernel.py
              after the last chain, run the epilogue f on it    epilogue.py

Every sum is added up in the same chains, whatever the tiles and the K-tiles are. A contraction
whose loops have another shape is demoted to a plain reduction.
"""

from dataclasses import dataclass
from functools import reduce

from xdsl.dialects import memref, scf
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from tenfold.dialect.attributes import Symmetric, Thin
from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.layout import Index
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.contractions import Contraction, contractions_in
from tenfold.lowering.analysis.nests import index_of, most_trips, parallel_nest
from tenfold.lowering.cpu.matmul.epilogue import Epilogue, UpperTriangle
from tenfold.lowering.cpu.matmul.micro_kernel import CHAIN_TERMS, MicroTile, micro_kernel
from tenfold.lowering.cpu.matmul.packing import (
    PACKED_STRIPS,
    Factors,
    LeftRows,
    PackingBuffers,
    allocate,
)
from tenfold.lowering.cpu.matmul.tiles import deepest_k_tile, tile_sizes
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.reductions import bounds_at, demote_contractions
from tenfold.lowering.transforms.rewriting import ValueMap
from tenfold.lowering.transforms.tiling import Span, tile


@dataclass(frozen=True)
class CpuMatmulPass(FunctionPass):
    """BLIS-style matrix products: tile, pack, and call a register-tiled micro-kernel."""

    name = "tenfold-cpu-matmul"

    vector_bits: int = 256

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            nest = parallel_nest(op)
            if contractions := contractions_in(nest):
                _Tiling(nest, contractions, self.vector_bits).generate()
                erase(op)
        demote_contractions(function)


class _Tiling:
    """The tiled loops of one nest. All its contractions share them, however deep each is."""

    def __init__(
        self, nest: list[scf.ForOp], contractions: list[Contraction], vector_bits: int
    ) -> None:
        self._nest, self._matmuls = nest, contractions
        self._rows, self._columns = contractions[0].rows, contractions[0].columns
        self._batch_axes = [axis for axis in nest if axis not in (self._rows, self._columns)]
        self._itemsizes = [max(dtype_of(p.left.type).itemsize, 4) for p in contractions]
        most_columns = thin.columns if (thin := Thin.of(contractions[0].op)) else None
        self._micro = MicroTile.for_registers(vector_bits, max(self._itemsizes), most_columns)
        self._factors = [Factors(contraction, self._micro) for contraction in contractions]
        self._packs_left = any(factors.packs_left for factors in self._factors)
        self._is_symmetric = all(Symmetric.is_on(p.op) for p in contractions)

    def generate(self) -> None:
        nest, micro, itemsize = self._nest, self._micro, sum(self._itemsizes)
        cursor, axes = Cursor.before(nest[0]), (self._batch_axes, self._rows, self._columns)
        # With no depth there is still one chain, which stores zeros as the sums.
        depths: list[Index] = [
            1,
            *(most_trips(contraction.reduction) for contraction in self._matmuls),
        ]
        self._depth = reduce(cursor.larger, depths)
        sizes = tile_sizes(cursor, axes, self._depth, micro, itemsize)
        height, width = sizes[self._rows], sizes[self._columns]
        deepest = CHAIN_TERMS if self._packs_left else deepest_k_tile(cursor, width, itemsize)
        self._k_tile_depth = cursor.smaller(self._depth, deepest)
        # Sums that wait for no later K-tile or chain all use one slot, which stays in L1.
        has_k_tiles, has_chains = (
            cursor.compare(self._depth, "sgt", terms) for terms in (deepest, CHAIN_TERMS)
        )
        self._steps = cursor.choose(has_k_tiles, width, 0), cursor.choose(has_chains, micro.rows, 0)
        kept = cursor.multiply(cursor.choose(has_k_tiles, height, micro.rows), width)

        self._tile, cursor = tile(cursor, {axis: sizes[axis] for axis in nest})
        buffers = [factors.allocate(cursor, self._k_tile_depth, width) for factors in self._factors]
        self._sums = {p.reduction: allocate(cursor, p.left, kept, "sums") for p in self._matmuls}
        self._k_tiles(cursor, buffers)
        packed = [memory for own in buffers for memory in (own.right, own.left) if memory]
        for buffer in (*packed, *self._sums.values()):
            cursor.insert(memref.DeallocOp.get(buffer))

    def _k_tiles(self, cursor: Cursor, buffers: list[PackingBuffers]) -> None:
        rows, columns, micro = self._tile[self._rows], self._tile[self._columns], self._micro
        if self._is_symmetric:
            self._half = UpperTriangle.if_deep(cursor, self._depth, self._columns, micro)
            columns = self._half.columns(cursor, columns, rows)
            rows = self._half.rows(cursor, rows, columns)
        self._batch: ValueMap = {index_of(a): self._tile[a].start for a in self._batch_axes}
        for axis in self._batch_axes[-1:]:
            cursor = self._tile[axis].loop(cursor, self._batch)
        self._terms = [Span(p.reduction, *bounds_at(p, cursor, self._batch)) for p in self._matmuls]

        # K-tiles and chains count terms from the start of each reduction.
        depth = Span(self._matmuls[0].reduction, cursor.index(0), self._depth)
        k_tile, cursor = depth.strips(cursor, self._k_tile_depth, "slab")
        parts, rights = [], []
        for own, terms in zip(buffers, self._terms, strict=True):
            parts.append(terms.part(cursor, k_tile))
            rights.append(own.pack_right(cursor, self._batch, parts[-1], columns))
        if self._packs_left:
            rows, cursor = rows.strips(cursor, PACKED_STRIPS * micro.rows, "strips")
        pairs = zip(buffers, parts, strict=True)
        lefts = [own.pack_left(cursor, self._batch, part, rows) for own, part in pairs]
        strip, cursor = rows.strips(cursor, micro.rows, "strip")
        if self._is_symmetric:
            columns = self._half.columns(cursor, columns, strip)
        self._strip(cursor, strip, k_tile, columns, lefts, rights)

    def _strip(
        self,
        cursor: Cursor,
        strip: Span,
        k_tile: Span,
        columns: Span,
        lefts: list[LeftRows],
        rights: list[SSAValue],
    ) -> None:
        micro, strips = self._micro, [left.strip(cursor, strip) for left in lefts]
        chain, cursor = k_tile.strips(cursor, CHAIN_TERMS, "chain")
        is_later = cursor.compare(chain.start, "sgt", 0, "is_later")
        is_last = cursor.compare(chain.stop, "eq", self._depth, "is_last")
        chains = [terms.part(cursor, chain) for terms in self._terms]

        panel, cursor = columns.strips(cursor, micro.columns, "panel")
        down, across = (cursor.subtract(b.start, self._tile[b.axis].start) for b in (strip, panel))
        # Micro-tiles of sums lie one after another, in the order in which they are visited.
        slot: Index = cursor.add(*map(cursor.multiply, (down, across), self._steps))
        for left, rows, right, terms in zip(lefts, strips, rights, chains, strict=True):
            left.prefetch_next_strip(cursor, strip, terms, across)
            sums = loops.new_view(cursor, self._sums[terms.axis], micro, [micro.columns, 1], slot)
            micro_kernel(cursor, micro, rows, (right, panel.start), terms, sums, is_later)

        finished = panel._replace(stop=cursor.choose(is_last, panel.stop, panel.start))
        epilogue = Epilogue(cursor, micro, strip, finished, self._sums, slot)
        epilogue.run(cursor, self._batch)
        if self._is_symmetric:
            epilogue.run_transposed(cursor, self._batch, self._half)
