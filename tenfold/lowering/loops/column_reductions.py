"""Fold down columns in an order that streams through memory, as in `x.sum(axis=0)` or `v @ A`.

A prefetcher is fastest on a few long, separate streams. So the rows are cut into `STREAMS` bands,
and each sweep takes the next row of every band, from left to right:

    for block in parallel, for chunk in parallel:
        for sweep in block:
            for column in chunk, as vectors:
                partial[block, column] += sum(x[sweep::band, column])
"""

from __future__ import annotations

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.kernel.kernels import ACROSS
from tenfold.dialect.layout import Index
from tenfold.dialect.types import dtype_of
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.partials import copy_starts, dense_buffer, fold_partials

# A term goes through at most STREAMS + SWEEPS plain additions, as in a pairwise sum.
STREAMS, SWEEPS = 8, 8
# A chunk's partial results stay in the first-level cache. It is a multiple of any vector's lanes.
CHUNK_COLUMNS = 2048
# Rows of partial results are padded to this, since a store of a part of a vector is slow.
PADDED_BYTES = 32
# A fold that keeps its order has only its columns to share among threads.
ORDERED_CHUNK_COLUMNS = 512


def split_columns(fold: scf.ForOp, nest: list[scf.ForOp], cursor: Cursor) -> scf.ForOp:
    """The columns are the last axis of the nest. Give the fold over the blocks."""
    *outer, columns = nest
    band = cursor.index(cursor.larger(cursor.divide_up(fold.ub, STREAMS), 1))
    blocks = cursor.divide_up(band, SWEEPS)
    width = cursor.smaller(cursor.larger(columns.ub, 1), CHUNK_COLUMNS)
    chunks = cursor.divide_up(columns.ub, width)
    extents = [blocks, *(axis.ub for axis in outer)]
    partials = [
        dense_buffer(cursor, result, [*extents, _padded(cursor, columns.ub, result)])
        for result in fold.results
    ]

    loops.define_bounds(cursor, width)
    values: dict[SSAValue, SSAValue] = {}
    block, cursor = loops.new_parallel_loop(cursor, blocks, "block")
    for axis in outer:
        index = loops.index_of(axis)
        values[index], cursor = loops.new_parallel_loop(cursor, axis.ub, index.name_hint)
    chunk, cursor = loops.new_parallel_loop(cursor, chunks, "chunk")
    copy_starts(fold, cursor, values)
    top, left = cursor.multiply(block, SWEEPS), cursor.multiply(chunk, width)
    right = cursor.block_end(left, width, columns.ub)
    sweeps, cursor = loops.new_loop(cursor, top, cursor.block_end(top, SWEEPS, band), 1, "sweep")
    is_first = cursor.compare(loops.index_of(sweeps), "eq", top, "is_first")
    across, cursor = loops.new_loop(cursor, left, right, 1, loops.index_of(columns).name_hint)
    across.attributes[ACROSS] = UnitAttr()
    values[loops.index_of(columns)] = loops.index_of(across)

    part = cursor.insert(fold.clone(values))
    part.operands[0], part.operands[2] = loops.index_of(sweeps), band
    del part.attributes[loops.FOLD]  # it is short, and its order is now fixed
    indices = [block, *(values[loops.index_of(axis)] for axis in nest)]
    for combiner, partial, identity, result in zip(
        loops.combiners_of(fold), partials, part.iter_args, part.results, strict=True
    ):
        stored = loops.load(cursor, partial, indices)
        so_far = cursor.value(arith.SelectOp(is_first, identity, stored))
        loops.store(cursor, loops.compute(cursor, combiner, so_far, result), partial, indices)
    return fold_partials(fold, blocks, partials, [None, *nest])


def sweep_columns(fold: scf.ForOp, nest: list[scf.ForOp], cursor: Cursor) -> None:
    """The same for a fold that keeps its order: each sweep goes on over the next few rows."""
    *outer, columns = nest
    height = cursor.larger(fold.ub, 1)
    width = cursor.smaller(cursor.larger(columns.ub, 1), ORDERED_CHUNK_COLUMNS)
    chunks, extents = cursor.divide_up(columns.ub, width), [axis.ub for axis in outer]
    totals = [
        dense_buffer(cursor, result, [*extents, _padded(cursor, columns.ub, result)])
        for result in fold.results
    ]

    loops.define_bounds(cursor, width, STREAMS)
    values: dict[SSAValue, SSAValue] = {}
    for axis in outer:
        index = loops.index_of(axis)
        values[index], cursor = loops.new_parallel_loop(cursor, axis.ub, index.name_hint)
    chunk, cursor = loops.new_parallel_loop(cursor, chunks, "chunk")
    copy_starts(fold, cursor, values)
    left = cursor.multiply(chunk, width)
    right = cursor.block_end(left, width, columns.ub)
    sweeps, cursor = loops.new_loop(cursor, 0, height, STREAMS, "sweep")
    top = loops.index_of(sweeps)
    is_first = cursor.compare(top, "eq", 0, "is_first")
    bottom = cursor.index(cursor.block_end(top, STREAMS, fold.ub))
    across, cursor = loops.new_loop(cursor, left, right, 1, loops.index_of(columns).name_hint)
    across.attributes[ACROSS] = UnitAttr()
    values[loops.index_of(columns)] = loops.index_of(across)

    indices = [values[loops.index_of(axis)] for axis in nest]
    for start, total in zip(fold.iter_args, totals, strict=True):
        stored = loops.load(cursor, total, indices)
        values[start] = cursor.value(arith.SelectOp(is_first, values[start], stored))
    part = cursor.insert(fold.clone(values))
    part.operands[0], part.operands[1] = top, bottom
    for old, new, total in zip(fold.results, part.results, totals, strict=True):
        loops.store(cursor, new, total, indices)
        final = loops.load(Cursor.before(fold), total, list(map(loops.index_of, nest)))
        old.replace_all_uses_with(final)
    erase(fold)


def _padded(cursor: Cursor, columns: Index, like: SSAValue) -> Index:
    lanes = PADDED_BYTES // dtype_of(like.type).itemsize
    return cursor.multiply(cursor.divide_up(columns, lanes), lanes)
