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
from tenfold.dialect.builder import OpBuilder, erase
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
        builder, axes = OpBuilder.before(nest[0]), (self._batch_axes, self._rows, self._columns)
        # With no depth there is still one chain, which stores zeros as the sums.
        depths: list[Index] = [
            1,
            *(most_trips(contraction.reduction) for contraction in self._matmuls),
        ]
        self._depth = reduce(builder.larger, depths)
        sizes = tile_sizes(builder, axes, self._depth, micro, itemsize)
        height, width = sizes[self._rows], sizes[self._columns]
        deepest = CHAIN_TERMS if self._packs_left else deepest_k_tile(builder, width, itemsize)
        self._k_tile_depth = builder.smaller(self._depth, deepest)
        # Sums that wait for no later K-tile or chain all use one slot, which stays in L1.
        has_k_tiles, has_chains = (
            builder.compare(self._depth, "sgt", terms) for terms in (deepest, CHAIN_TERMS)
        )
        self._steps = (
            builder.choose(has_k_tiles, width, 0),
            builder.choose(has_chains, micro.rows, 0),
        )
        kept = builder.multiply(builder.choose(has_k_tiles, height, micro.rows), width)

        self._tile, builder = tile(builder, {axis: sizes[axis] for axis in nest})
        buffers = [
            factors.allocate(builder, self._k_tile_depth, width) for factors in self._factors
        ]
        self._sums = {p.reduction: allocate(builder, p.left, kept, "sums") for p in self._matmuls}
        self._k_tiles(builder, buffers)
        packed = [memory for own in buffers for memory in (own.right, own.left) if memory]
        for buffer in (*packed, *self._sums.values()):
            builder.insert(memref.DeallocOp.get(buffer))

    def _k_tiles(self, builder: OpBuilder, buffers: list[PackingBuffers]) -> None:
        rows, columns, micro = self._tile[self._rows], self._tile[self._columns], self._micro
        if self._is_symmetric:
            self._half = UpperTriangle.if_deep(builder, self._depth, self._columns, micro)
            columns = self._half.columns(builder, columns, rows)
            rows = self._half.rows(builder, rows, columns)
        self._batch: ValueMap = {index_of(a): self._tile[a].start for a in self._batch_axes}
        for axis in self._batch_axes[-1:]:
            builder = self._tile[axis].loop(builder, self._batch)
        self._terms = [
            Span(p.reduction, *bounds_at(p, builder, self._batch)) for p in self._matmuls
        ]

        # K-tiles and chains count terms from the start of each reduction.
        depth = Span(self._matmuls[0].reduction, builder.index(0), self._depth)
        k_tile, builder = depth.strips(builder, self._k_tile_depth, "slab")
        parts, rights = [], []
        for own, terms in zip(buffers, self._terms, strict=True):
            parts.append(terms.part(builder, k_tile))
            rights.append(own.pack_right(builder, self._batch, parts[-1], columns))
        if self._packs_left:
            rows, builder = rows.strips(builder, PACKED_STRIPS * micro.rows, "strips")
        pairs = zip(buffers, parts, strict=True)
        lefts = [own.pack_left(builder, self._batch, part, rows) for own, part in pairs]
        strip, builder = rows.strips(builder, micro.rows, "strip")
        if self._is_symmetric:
            columns = self._half.columns(builder, columns, strip)
        self._strip(builder, strip, k_tile, columns, lefts, rights)

    def _strip(
        self,
        builder: OpBuilder,
        strip: Span,
        k_tile: Span,
        columns: Span,
        lefts: list[LeftRows],
        rights: list[SSAValue],
    ) -> None:
        micro, strips = self._micro, [left.strip(builder, strip) for left in lefts]
        chain, builder = k_tile.strips(builder, CHAIN_TERMS, "chain")
        is_later = builder.compare(chain.start, "sgt", 0, "is_later")
        is_last = builder.compare(chain.stop, "eq", self._depth, "is_last")
        chains = [terms.part(builder, chain) for terms in self._terms]

        panel, builder = columns.strips(builder, micro.columns, "panel")
        down, across = (builder.subtract(b.start, self._tile[b.axis].start) for b in (strip, panel))
        # Micro-tiles of sums lie one after another, in the order in which they are visited.
        slot: Index = builder.add(*map(builder.multiply, (down, across), self._steps))
        for left, rows, right, terms in zip(lefts, strips, rights, chains, strict=True):
            left.prefetch_next_strip(builder, strip, terms, across)
            sums = loops.new_view(builder, self._sums[terms.axis], micro, [micro.columns, 1], slot)
            micro_kernel(builder, micro, rows, (right, panel.start), terms, sums, is_later)

        finished = panel._replace(stop=builder.choose(is_last, panel.stop, panel.start))
        epilogue = Epilogue(builder, micro, strip, finished, self._sums, slot)
        epilogue.run(builder, self._batch)
        if self._is_symmetric:
            epilogue.run_transposed(builder, self._batch, self._half)
