"""The launch for one tiling of a product, and its loop over slabs.

Shared memory has two stages, each with a slab of both factors. Threads multiply one stage while
they fill the other, so one barrier for each slab is enough.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import arith, scf
from xdsl.ir import SSAValue

from tenfold.dialect.builder import Cursor
from tenfold.dialect.layout import Index
from tenfold.dialect.target.fragments import ClaimRegistersOp
from tenfold.dialect.target.gpu import THREADS, BarrierOp, SharedOp
from tenfold.lowering.analysis.products import Product
from tenfold.lowering.cuda.matmul.cores import Cores, Seat, digits
from tenfold.lowering.cuda.matmul.epilogue import Epilogue
from tenfold.lowering.cuda.matmul.slabs import SlabCopy
from tenfold.lowering.cuda.matmul.tilings import tile_counts
from tenfold.lowering.cuda.threads.nests import new_launches
from tenfold.lowering.transforms import loops


def launch_tiles(
    host: Cursor, blocks: Index, nest: list[scf.ForOp], product: Product, cores: Cores
) -> None:
    launches, launch = new_launches(host, blocks, THREADS)
    cursor, thread = Cursor(launch.body.block), launch.thread
    cursor.location = product.fold.location
    if cores.tiling.claims_registers:
        cursor.insert(ClaimRegistersOp.of(1))
    block = cursor.add(loops.index_of(launches), launch.block)
    corner = _corner_of(cursor, block, cores.tiling.side, nest, product)

    epilogue = Epilogue(product, cores)
    stages = 2 * _stage_size(cores) * cores.slab_dtype.itemsize // cores.sum_dtype.itemsize
    memory = cursor.value(SharedOp.of(cores.sum_dtype, max(stages, epilogue.size)), "shared")
    copies = [SlabCopy(cursor, cores, factor, thread, corner) for factor in cores.factors]
    seat = cores.seat(cursor, thread)
    sums = _sum_slabs(cursor, cores, memory, copies, seat, *product.bounds_at(cursor, corner))
    epilogue.generate(cursor, memory, thread, seat, corner, sums)


def _corner_of(
    cursor: Cursor, block: Index, side: int, nest: list[scf.ForOp], product: Product
) -> dict[SSAValue, SSAValue]:
    """The nest's indices at the first element of a block's tile."""
    _, *counts = tile_counts(cursor, side, nest, product)
    corner = {}
    for axis, tile in zip(reversed(nest), digits(cursor, block, *reversed(counts)), strict=True):
        step = side if axis in (product.rows, product.columns) else 1
        corner[loops.index_of(axis)] = cursor.index(cursor.multiply(tile, step))
    return corner


def _stage_size(cores: Cores) -> int:
    return sum(map(cores.slab_size, cores.factors))


def _sum_slabs(
    cursor: Cursor,
    cores: Cores,
    memory: SSAValue,
    copies: Sequence[SlabCopy],
    seat: Seat,
    first: SSAValue,
    stop: SSAValue,
) -> Sequence[SSAValue]:
    """The last slab goes first. Only it can be partial, so the loop never tests a `k`.

    A piece of a deep product starts where a slab does.
    """
    depth, size, slabs = cores.tiling.depth, _stage_size(cores), (0, cores.slab_size(cores.left))

    def put(cursor: Cursor, fetched: list[list[SSAValue]], stage: Index) -> None:
        for copy, vectors, slab in zip(copies, fetched, slabs, strict=True):
            copy.put(cursor, vectors, memory, cursor.add(stage, slab))

    last = cursor.compute(arith.AndIOp, cursor.subtract(stop, 1), -depth, "last")
    inside = loops.new_if(cursor, cursor.compare(stop, "sgt", first))
    put(inside, [copy.fetch(inside, last, is_whole=False) for copy in copies], 0)
    cursor.insert(BarrierOp())

    # Carrying the offsets keeps them in registers, where ptxas would compute them at each load.
    reads = [cursor.index(cursor.add(*pair)) for pair in zip(slabs, seat.reads, strict=True)]
    carried = [cursor.index(size), *reads, *cores.no_sums(cursor)]
    loop, cursor = loops.new_loop(cursor, first, stop, depth, "next", carried)
    start, (filling, left, right, *sums) = loops.index_of(loop), loops.carried_by(loop)

    fetched = _fetch_if(cursor, cursor.compare(start, "slt", last, "has_next"), copies, start)
    sums = cores.multiply(cursor, memory, [left, right], sums)
    put(cursor, fetched, filling)
    cursor.insert(BarrierOp())

    emptied = cursor.subtract(size, filling)
    step = cursor.subtract(filling, emptied)
    offsets = emptied, cursor.add(left, step), cursor.add(right, step)
    loops.end_of(loop).operands = [*map(cursor.index, offsets), *sums]
    return loop.results[len(offsets) :]


def _fetch_if(
    cursor: Cursor, condition: SSAValue, copies: Sequence[SlabCopy], start: Index
) -> list[list[SSAValue]]:
    """The target stage has no `scf.if` with results, but a loop can run once or not at all."""
    nothing = [copy.nothing(cursor) for copy in copies]
    carried = [vector for vectors in nothing for vector in vectors]
    once, inside = loops.new_loop(cursor, 0, cursor.choose(condition, 1, 0), 1, "once", carried)
    fetched = (copy.fetch(inside, start, is_whole=True) for copy in copies)
    loops.end_of(once).operands = [vector for vectors in fetched for vector in vectors]
    results = iter(once.results)
    return [[next(results) for _ in vectors] for vectors in nothing]
