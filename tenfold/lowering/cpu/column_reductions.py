"""Reductions down columns, in an order that streams through memory: `x.sum(axis=0)` or `v @ A`.

A prefetcher is fastest on a few long, separate streams. So the rows are cut into `STREAMS` bands,
and each sweep takes the next row of every band, from left to right:

    for block in parallel, for chunk in parallel:
        for sweep in block:
            for column in chunk, as vectors:
                partial[block, column] += sum(x[sweep::band, column])
"""

from xdsl.dialects import arith, scf

from tenfold.dialect.attributes import Across, Reduction, combiners_of
from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.nests import index_of
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.combiners import combine
from tenfold.lowering.transforms.indexing import round_up
from tenfold.lowering.transforms.reductions import clone_identities, combine_partials
from tenfold.lowering.transforms.rewriting import ValueMap, replace_op
from tenfold.lowering.transforms.staging import new_array
from tenfold.lowering.transforms.tiling import NewAxis, Span, clone_nest, extents_of_axes

# A term goes through at most STREAMS + SWEEPS plain additions, as in a pairwise sum.
STREAMS, SWEEPS = 8, 8
# A chunk's partial results stay in the first-level cache. It is a multiple of any vector's lanes.
CHUNK_COLUMNS = 2048
# Rows of partial results are padded to this, since a store of a part of a vector is slow.
PADDED_BYTES = 32
# A reduction that keeps its order has only its columns to share among threads.
ORDERED_CHUNK_COLUMNS = 512


class _ColumnChunks:
    """A new parallel nest over chunks of a reduction's columns, with buffers for its results."""

    def __init__(
        self,
        reduction: scf.ForOp,
        nest: list[scf.ForOp],
        builder: OpBuilder,
        most_columns: int,
        blocks: NewAxis | None = None,
    ) -> None:
        """The columns are the last axis of the nest. The axis of the `blocks` goes outermost."""
        *outer, self._columns = nest
        axes: list[scf.ForOp | NewAxis] = [blocks, *outer] if blocks else [*outer]
        self._width = builder.smaller(builder.larger(self._columns.ub, 1), most_columns)
        chunks = NewAxis("chunk", builder.divide_up(self._columns.ub, self._width))
        self.buffers, self.values = [], ValueMap()
        for like in reduction.results:
            lanes = PADDED_BYTES // dtype_of(like.type).itemsize
            extents = [*extents_of_axes(axes), round_up(builder, self._columns.ub, lanes)]
            self.buffers.append(new_array(builder, like, extents, "partial"))
        constants = [self._width] if blocks else [self._width, STREAMS]
        self.indices, self.builder = clone_nest(builder, [*axes, chunks], self.values, *constants)
        clone_identities(reduction, self.builder, self.values)

    def chunk(self) -> Span:
        return Span.nth_strip(self.builder, self._columns, self.indices[-1], self._width)


def split_columns(reduction: scf.ForOp, nest: list[scf.ForOp], builder: OpBuilder) -> scf.ForOp:
    """Split a reduction down columns into blocks of sweeps. Gives the reduction over the blocks."""
    band = builder.index(builder.larger(builder.divide_up(reduction.ub, STREAMS), 1))
    blocks = NewAxis("block", builder.divide_up(band, SWEEPS))
    new = _ColumnChunks(reduction, nest, builder, CHUNK_COLUMNS, blocks)
    builder, block = new.builder, new.indices[0]

    top, chunk = builder.multiply(block, SWEEPS), new.chunk()
    sweeps, builder = loops.new_loop(builder, top, builder.block_end(top, SWEEPS, band), 1, "sweep")
    is_first = builder.compare(index_of(sweeps), "eq", top, "is_first")
    builder = chunk.loop(builder, new.values, Across())
    part = builder.insert(reduction.clone(new.values))
    part.operands[0], part.operands[2] = index_of(sweeps), band
    Reduction.take_from(part)  # it is short, and its order is fixed

    indices = [block, *(new.values[index_of(axis)] for axis in nest)]
    so_far = [
        builder.value(arith.SelectOp(is_first, identity, loops.load(builder, partial, indices)))
        for partial, identity in zip(new.buffers, part.iter_args, strict=True)
    ]
    totals = combine(builder, combiners_of(reduction), so_far, part.results)
    for total, partial in zip(totals, new.buffers, strict=True):
        loops.store(builder, total, partial, indices)
    return combine_partials(reduction, new.buffers, [blocks, *nest], blocks)


def sweep_columns(reduction: scf.ForOp, nest: list[scf.ForOp], builder: OpBuilder) -> None:
    """Interchange a reduction that keeps its order with its columns: a sweep takes a few rows."""
    height = builder.larger(reduction.ub, 1)
    new = _ColumnChunks(reduction, nest, builder, ORDERED_CHUNK_COLUMNS)
    chunk, values = new.chunk(), new.values

    sweeps, builder = loops.new_loop(new.builder, 0, height, STREAMS, "sweep")
    top = index_of(sweeps)
    is_first = builder.compare(top, "eq", 0, "is_first")
    rows = Span(reduction, top, builder.block_end(top, STREAMS, reduction.ub))
    builder = chunk.loop(builder, values, Across())
    indices = [values[index_of(axis)] for axis in nest]
    for start, total in zip(reduction.iter_args, new.buffers, strict=True):
        stored = loops.load(builder, total, indices)
        values[start] = builder.value(arith.SelectOp(is_first, values[start], stored))
    for result, total in zip(rows.clone(builder, values).results, new.buffers, strict=True):
        loops.store(builder, result, total, indices)

    builder, indices = OpBuilder.before(reduction), list(map(index_of, nest))
    replace_op(reduction, *(loops.load(builder, total, indices) for total in new.buffers))
