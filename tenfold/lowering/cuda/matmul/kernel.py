"""The launch for one tiling of a contraction: the loop over K-tiles, copies and epilogue.

Shared memory is double-buffered: it has two stages, each with a K-tile of both factors. Threads
multiply one stage while they fill the other, so one barrier for each K-tile is enough.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from xdsl.dialects import arith, scf
from xdsl.ir import SSAValue

from tenfold.dialect.attributes import Width
from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.layout import Index
from tenfold.dialect.target.fragments import ClaimRegistersOp, StoreSharedOp
from tenfold.dialect.target.gpu import SHARED_BYTES, THREADS, BarrierOp, SharedOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.contractions import Contraction
from tenfold.lowering.analysis.nests import carried_args, end_of, index_of, whole_extent
from tenfold.lowering.analysis.vector_axes import lanes_per_register
from tenfold.lowering.cuda.matmul.atoms import MmaAtom, ThreadLayout
from tenfold.lowering.cuda.matmul.factors import Factor
from tenfold.lowering.cuda.matmul.tilings import tile_counts
from tenfold.lowering.cuda.threads.launches import THREADS_PER_LINE, VALUE_BITS, new_launches
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.indexing import delinearize, scaled
from tenfold.lowering.transforms.loops import converted
from tenfold.lowering.transforms.reductions import bounds_at, clone_epilogue
from tenfold.lowering.transforms.tiling import Span
from tenfold.lowering.transforms.vectors import pick, read, splat, zeros


def launch_tiles(
    host: OpBuilder, blocks: Index, nest: list[scf.ForOp], contraction: Contraction, atom: MmaAtom
) -> None:
    launches, launch = new_launches(host, blocks, THREADS)
    builder, thread = (
        OpBuilder(launch.body.block, location=contraction.reduction.location),
        launch.thread,
    )
    if atom.tiling.claims_registers:
        builder.insert(ClaimRegistersOp.of(1))
    block = builder.add(index_of(launches), launch.block)
    corner = _corner_of(builder, block, atom.tiling.side, nest, contraction)

    epilogue = Epilogue(contraction, atom)
    stages = 2 * _stage_size(atom) * atom.k_tile_dtype.itemsize // atom.sum_dtype.itemsize
    memory = builder.value(SharedOp.of(atom.sum_dtype, max(stages, epilogue.size)), "shared")
    copies = [KTileCopy(builder, atom, factor, thread, corner) for factor in atom.factors]
    layout = atom.layout(builder, thread)
    sums = _sum_k_tiles(
        builder, atom, memory, copies, layout, *bounds_at(contraction, builder, corner)
    )
    epilogue.generate(builder, memory, thread, layout, corner, sums)


def _corner_of(
    builder: OpBuilder, block: Index, side: int, nest: list[scf.ForOp], contraction: Contraction
) -> dict[SSAValue, SSAValue]:
    """The nest's indices at the first element of a block's tile."""
    _, *counts = tile_counts(builder, side, nest, contraction)
    corner = {}
    for axis, tile in zip(
        reversed(nest), delinearize(builder, block, *reversed(counts)), strict=True
    ):
        step = side if axis in (contraction.rows, contraction.columns) else 1
        corner[index_of(axis)] = builder.index(builder.multiply(tile, step))
    return corner


def _stage_size(atom: MmaAtom) -> int:
    return sum(map(atom.k_tile_size, atom.factors))


def _sum_k_tiles(
    builder: OpBuilder,
    atom: MmaAtom,
    memory: SSAValue,
    copies: Sequence[KTileCopy],
    layout: ThreadLayout,
    first: SSAValue,
    stop: SSAValue,
) -> Sequence[SSAValue]:
    """Build the main loop, and give a thread's sums.

    The last K-tile goes first. Only it can be partial, so the loop never tests a `k`. A piece of a
    split-K contraction starts where a K-tile does.
    """
    depth, size, k_tiles = atom.tiling.depth, _stage_size(atom), (0, atom.k_tile_size(atom.left))

    def put(builder: OpBuilder, fetched: list[list[SSAValue]], stage: Index) -> None:
        for copy, vectors, k_tile in zip(copies, fetched, k_tiles, strict=True):
            copy.put(builder, vectors, memory, builder.add(stage, k_tile))

    last = builder.compute(arith.AndIOp, builder.subtract(stop, 1), -depth, "last")
    inside = loops.new_if(builder, builder.compare(stop, "sgt", first))
    put(inside, [copy.fetch(inside, last, is_whole=False) for copy in copies], 0)
    builder.insert(BarrierOp())

    # Carrying the offsets keeps them in registers, where ptxas would compute them at each load.
    reads = [builder.index(builder.add(*pair)) for pair in zip(k_tiles, layout.reads, strict=True)]
    carried = [builder.index(size), *reads, *atom.zero_sums(builder)]
    loop, builder = loops.new_loop(builder, first, stop, depth, "next", carried)
    start, (filling, left, right, *sums) = index_of(loop), carried_args(loop)

    fetched = _fetch_if(builder, builder.compare(start, "slt", last, "has_next"), copies, start)
    sums = atom.multiply(builder, memory, [left, right], sums)
    put(builder, fetched, filling)
    builder.insert(BarrierOp())

    emptied = builder.subtract(size, filling)
    step = builder.subtract(filling, emptied)
    offsets = emptied, builder.add(left, step), builder.add(right, step)
    end_of(loop).operands = [*map(builder.index, offsets), *sums]
    return loop.results[len(offsets) :]


def _fetch_if(
    builder: OpBuilder, condition: SSAValue, copies: Sequence[KTileCopy], start: Index
) -> list[list[SSAValue]]:
    """Fetch the next K-tiles if the condition holds, in a loop that runs once or not at all."""
    nothing = [copy.nothing(builder) for copy in copies]
    carried = [vector for vectors in nothing for vector in vectors]
    once, inside = loops.new_loop(builder, 0, builder.choose(condition, 1, 0), 1, "once", carried)
    fetched = (copy.fetch(inside, start, is_whole=True) for copy in copies)
    end_of(once).operands = [vector for vectors in fetched for vector in vectors]
    results = iter(once.results)
    return [[next(results) for _ in vectors] for vectors in nothing]


class KTileCopy:
    """One thread's part in copying a factor's K-tiles to shared memory: a `fetch`, and a `put`.

    It takes a few vectors, which lie along the array as adjacent threads do. Past an edge of the
    matrix it reads the last elements again, so nothing is read outside the array. Spare rows and
    columns only reach sums that nobody uses. Spare `k` would reach real sums, so they become zeros
    in both factors: a zero in one alone would make NaN of an infinity.
    """

    def __init__(
        self,
        builder: OpBuilder,
        atom: MmaAtom,
        factor: Factor,
        thread: SSAValue,
        corner: Mapping[SSAValue, SSAValue],
    ) -> None:
        """`corner` gives the nest's indices at the first element of the tile."""
        self._atom, self._factor, self._corner = atom, factor, corner
        self._along = factor.reduction if factor.runs_along_depth else factor.axis
        # Reversing a pair leads from (row, column) in the array to (position, k), and back.
        order = 1 if factor.runs_along_depth else -1
        rows, length = (atom.tiling.side, atom.tiling.depth)[::order]
        across = max(min(length // atom.lanes, THREADS_PER_LINE), THREADS // rows)
        column, row = delinearize(builder, thread, across)
        position, self._k = (row, builder.multiply(column, atom.lanes))[::order]
        self._offset = atom.offset(builder, factor, position, self._k)

        corners = itertools.product(
            range(0, rows, THREADS // across), range(0, length, across * atom.lanes)
        )
        # The position and `k` of each vector, counted from the first one's.
        self._vectors = [at[::order] for at in corners]
        first = builder.add(corner[index_of(factor.axis)], position)
        self._positions = [
            self._kept_inside(builder, builder.add(first, distance), factor.axis)
            for distance, _ in self._vectors
        ]

    def _kept_inside(self, builder: OpBuilder, index: Index, axis: scf.ForOp) -> Index:
        last = builder.subtract(whole_extent(axis), 1)
        if axis is self._along:  # the last vector, which may be partial
            last = builder.compute(arith.AndIOp, last, -self._atom.lanes)
        return builder.smaller(index, last)

    def nothing(self, builder: OpBuilder) -> list[SSAValue]:
        """What stands for a K-tile that is not fetched."""
        return [zeros(builder, self._factor.dtypes[0], self._atom.lanes)] * len(self._vectors)

    def fetch(self, builder: OpBuilder, start: Index, *, is_whole: bool) -> list[SSAValue]:
        """Load the K-tile that begins at `k = start`. Only a whole one does not wait for memory."""
        reduction, lanes = self._factor.reduction, self._atom.lanes
        first, fetched = builder.add(start, self._k), []
        for position, (_, distance) in zip(self._positions, self._vectors, strict=True):
            k = builder.add(first, distance)
            if is_whole:
                fetched.append(self._read(builder, position, k, is_inside=self._along is reduction))
                continue
            clamped = self._kept_inside(builder, k, reduction)
            loaded = self._read(builder, position, clamped, is_inside=False)
            is_real = builder.compare(k, "slt", whole_extent(reduction), "is_real")
            mask = splat(builder, is_real, (lanes,))
            nothing = zeros(builder, self._factor.dtypes[0], lanes)
            fetched.append(loops.compute(builder, "select", mask, loaded, nothing))
        return fetched

    def _read(self, builder: OpBuilder, position: Index, k: Index, *, is_inside: bool) -> SSAValue:
        """Load one vector. Lanes that are not inside the array are zero."""
        factor = self._factor
        values = {
            **self._corner,
            index_of(factor.axis): builder.index(position),
            index_of(factor.reduction): builder.index(k),
        }
        at = [values[index] for index in factor.load.indices]
        along, lanes = [factor.load.indices.index(index_of(self._along))], self._atom.lanes
        fetched = read(builder, factor.load.memref, at, (lanes,), along, are_inside=[is_inside])
        fetched.name_hint = "fetched"
        return fetched

    def put(
        self, builder: OpBuilder, fetched: Sequence[SSAValue], memory: SSAValue, k_tile: Index
    ) -> None:
        """Convert the vectors, and store them in the K-tile that begins at this offset."""
        atom, factor, first = self._atom, self._factor, builder.add(k_tile, self._offset)
        for value, (position, k) in zip(fetched, self._vectors, strict=True):
            parts = [self._converted(builder, value)]
            if not atom.keeps_vectors(factor):
                parts = [pick(builder, parts, [lane]) for lane in range(atom.lanes)]
            for lane, part in enumerate(parts):
                at = builder.add(first, atom.offset(builder, factor, position, k + lane))
                builder.insert(StoreSharedOp.of(part, memory, builder.index(at)))

    def _converted(self, builder: OpBuilder, value: SSAValue) -> SSAValue:
        *earlier, last = self._factor.dtypes
        if self._atom.k_tile_dtype.itemsize >= last.itemsize:  # tensor cores stop before it
            earlier.append(last)
        for dtype in (*earlier, self._atom.k_tile_dtype):
            value = converted(builder, value, dtype)
        return value


class Epilogue:
    """Passes a tile's sums to the rest of the kernel's body, through shared memory.

    Threads then take adjacent vectors of the result, whichever sums they held, so that stores are
    coalesced. And the body becomes one small loop, not a copy for each register. A tile that does
    not fit in shared memory goes through it in bands of rows.
    """

    def __init__(self, contraction: Contraction, atom: MmaAtom) -> None:
        self._contraction, self._atom = contraction, atom
        # The padding spreads the rows that a warp stores at once over the banks.
        self._height, self._pitch = atom.tiling.side, atom.tiling.side + atom.lanes
        while self.size * atom.sum_dtype.itemsize > SHARED_BYTES:
            self._height //= 2

    @property
    def size(self) -> int:
        """The elements in one band, with the sums of every slice."""
        return self._atom.tiling.slices * self._height * self._pitch

    def generate(
        self,
        builder: OpBuilder,
        memory: SSAValue,
        thread: SSAValue,
        layout: ThreadLayout,
        corner: Mapping[SSAValue, SSAValue],
        sums: Sequence[SSAValue],
    ) -> None:
        side, height, pitch = self._atom.tiling.side, self._height, self._pitch
        fragments = list(self._atom.fragments(builder, sums))
        first = scaled(
            builder, layout.column, scaled(builder, layout.row, layout.slice, height), pitch
        )
        bands, builder = loops.new_loop(builder, 0, side, height, "band")
        # Registers cannot be indexed, so each band has stores of its own.
        for top in range(0, side, height):
            inside = loops.new_if(builder, builder.compare(index_of(bands), "eq", top))
            for fragment in (
                fragment for fragment in fragments if top <= fragment.down < top + height
            ):
                at = inside.add(first, (fragment.down - top) * pitch + fragment.across)
                inside.insert(StoreSharedOp.of(fragment.sums, memory, inside.index(at)))
        builder.insert(BarrierOp())
        self._finish_band(builder, memory, thread, corner, index_of(bands))
        builder.insert(BarrierOp())

    def _finish_band(
        self,
        builder: OpBuilder,
        memory: SSAValue,
        thread: SSAValue,
        corner: Mapping[SSAValue, SSAValue],
        band: SSAValue,
    ) -> None:
        tiling, rows, columns = self._atom.tiling, self._contraction.rows, self._contraction.columns
        top, left = builder.add(corner[index_of(rows)], band), corner[index_of(columns)]
        # The view takes the indices of the whole result, of which it holds one band.
        sizes: list[Index] = [tiling.slices, rows.ub, columns.ub]
        offset = builder.subtract(0, scaled(builder, left, top, self._pitch))
        strides = [self._height * self._pitch, self._pitch, 1]
        view = loops.new_view(builder, memory, sizes, strides, offset)

        lanes = min(self._atom.lanes, lanes_per_register(columns, VALUE_BITS))
        across, down = delinearize(builder, thread, tiling.side // lanes)
        start, step = scaled(builder, left, across, lanes), THREADS * lanes // tiling.side
        bottom = builder.block_end(top, self._height, rows.ub)
        stop = builder.block_end(start, lanes, columns.ub)
        by_row, builder = loops.new_loop(builder, builder.add(top, down), bottom, step, "row")
        values = {**corner, index_of(rows): (row := index_of(by_row))}
        vector = Span(columns, builder.index(start), stop)
        builder = vector.loop(builder, values, Width(lanes), "column")
        column = values[index_of(columns)]
        total = loops.load(builder, view, [0, row, column])
        for slice in range(1, tiling.slices):
            part = loops.load(builder, view, [slice, row, column])
            total = loops.compute(builder, "add", total, part)
        reduction = self._contraction.reduction
        total = converted(builder, total, dtype_of(reduction.results[0].type))
        clone_epilogue(reduction, total, builder, values)
