"""From an attention's sums to its results, through shared memory.

The sums have weighed each key by `exp(score - top)`. The program's own weight is that times its
weight of a score that equals `top`, whatever it subtracts or divides by. So one thread for each row
computes that, and with it come NumPy's answers for a row that is all masked, or overflows.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.ir import SSAValue

from tenfold.dialect.attributes import Width
from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.layout import Index
from tenfold.dialect.target.fragments import FmaxOp
from tenfold.dialect.target.gpu import BarrierOp
from tenfold.dialect.tensor.reductions import ReduceOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.dataflow import forward_slice
from tenfold.lowering.analysis.nests import body_of, carried_args, end_of, index_of
from tenfold.lowering.analysis.vector_axes import lanes_per_register
from tenfold.lowering.cuda.attention.atoms import AttentionAtom
from tenfold.lowering.cuda.attention.evaluation import Evaluation, Unrounded
from tenfold.lowering.cuda.attention.nest import AttentionNest, before_widening, factors_of
from tenfold.lowering.cuda.attention.tiles import BLOCK_THREADS, Tile
from tenfold.lowering.cuda.threads.launches import THREADS_PER_LINE, VALUE_BITS, access_lanes
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.indexing import delinearize
from tenfold.lowering.transforms.loops import compute, converted
from tenfold.lowering.transforms.reductions import clone_epilogue
from tenfold.lowering.transforms.tiling import Span
from tenfold.lowering.transforms.vectors import pick, zeros
from tenfold.runtime.dtypes import is_half


class Epilogue:
    """Builds the end of the launch. The padding after each row holds its maximum and its total."""

    def __init__(
        self,
        nest: AttentionNest,
        tile: Tile,
        batch: Mapping[SSAValue, SSAValue],
        first_query: Index,
        thread: SSAValue,
    ) -> None:
        self._nest, self._tile, self._batch = nest, tile, batch
        self._first, self._thread, self._lanes = first_query, thread, access_lanes(tile.shape.dtype)

    def generate(
        self,
        builder: OpBuilder,
        atom: AttentionAtom,
        top: SSAValue,
        total: SSAValue,
        sums: Sequence[SSAValue],
    ) -> None:
        tile, tiling = self._tile, atom.tiling
        first = tile.offset(builder, atom.row, builder.multiply(atom.member, atom.result_run))
        for run in atom.fragments(builder, sums):
            tile.write(builder, run.sums, first, run.down, run.across)
        leader = loops.new_if(builder, builder.compare(atom.member, "eq", 0))
        for row, down in enumerate(tiling.row_offsets):
            pair = pick(leader, [top, total], [row, tiling.rows + row])
            tile.write(leader, pair, first, down, tiling.width)
        builder.insert(BarrierOp())

        bottom = builder.block_end(self._first, tiling.queries, self._nest.rows.ub)
        query = builder.index(builder.add(self._first, self._thread))
        self._normalise(loops.new_if(builder, builder.compare(query, "slt", bottom)), query)
        builder.insert(BarrierOp())
        self._finish(builder, bottom)

    def _row(self, builder: OpBuilder, query: SSAValue, size: Index, start: int = 0) -> SSAValue:
        offset = self._tile.offset(builder, builder.subtract(query, self._first), start)
        return loops.new_view(builder, self._tile.memory, [size], [1], offset)

    def _statistics(self, builder: OpBuilder, query: SSAValue) -> SSAValue:
        return self._row(builder, query, 2, self._tile.shape.width)

    def _known_at(self, builder: OpBuilder, query: SSAValue) -> dict[SSAValue, SSAValue]:
        """The values of the nest that hold for a whole row, once it is normalised."""
        nest, pair = self._nest, self._statistics(builder, query)
        known = {**self._batch, index_of(nest.rows): query}
        for number, value in enumerate((*nest.maximum.results, *nest.total.results)):
            known[value] = converted(
                builder, loops.load(builder, pair, [number]), dtype_of(value.type)
            )
        return known

    def _normalise(self, builder: OpBuilder, query: SSAValue) -> None:
        tile, lanes, factor = self._tile, self._lanes, self._factor_of(builder, query)
        start = zeros(builder, tile.shape.dtype, lanes)
        loop, inside = loops.new_loop(builder, 0, tile.shape.width, lanes, "column", [start])
        at = tile.offset(inside, self._thread, index_of(loop))
        run = compute(inside, "multiply", tile.read(inside, at, 0, 0, lanes), factor)
        tile.write(inside, run, at, 0, 0)
        size = compute(inside, "absolute", run)
        end_of(loop).operands = [inside.value(FmaxOp.of(*carried_args(loop), size))]
        largest = builder.value(ReduceOp.of("maximum", loop.results[0], [0]))
        self._repeat_infinite(loops.new_if(builder, _is_infinite(builder, largest)), query)

    def _factor_of(self, builder: OpBuilder, query: SSAValue) -> SSAValue:
        """The program's weight of the top score. Its own total replaces the one in the tile."""
        nest, dtype, pair = self._nest, self._tile.shape.dtype, self._statistics(builder, query)
        top, total = (loops.load(builder, pair, [number]) for number in (0, 1))
        if is_half(narrow := dtype_of(before_widening(nest.score).type)):
            rounded = converted(builder, converted(builder, top, narrow), dtype)
            top = compute(builder, "select", _is_infinite(builder, rounded), rounded, top)
        wide = np.promote_types(np.float32, dtype_of(nest.score.type))
        given = dict.fromkeys(
            (*nest.maximum.results, *nest.stored_scores), converted(builder, top, wide)
        )

        def evaluate(value: SSAValue) -> SSAValue:
            ops = [op for loop in (nest.total, nest.weights) for op in body_of(loop)]
            unrounded = forward_slice(ops, *given)
            known = {**self._batch, index_of(nest.rows): query, **given}
            return converted(
                builder, Unrounded(builder, nest.outermost, known, unrounded).wide(value), dtype
            )

        total = compute(builder, "multiply", total, evaluate(nest.exponential))
        loops.store(builder, total, pair, [1])
        (own,) = nest.total.results
        given[own] = converted(builder, total, np.promote_types(np.float32, dtype_of(own.type)))
        return evaluate(nest.weight)

    def _repeat_infinite(self, builder: OpBuilder, query: SSAValue) -> None:
        """Compute each infinite sum again, slowly and with all the program's roundings.

        NumPy's is NaN if the weight of an infinite value rounds to zero, and may well be finite.
        """
        nest, known = self._nest, self._known_at(builder, query)
        row = self._row(builder, query, nest.columns.ub)
        columns, builder = loops.new_loop(builder, 0, nest.columns.ub, 1, "column")
        known[index_of(nest.columns)] = column = index_of(columns)
        builder = loops.new_if(builder, _is_infinite(builder, loops.load(builder, row, [column])))
        zero = builder.constant(self._tile.shape.dtype.type(0))
        keys, inside = loops.new_loop(builder, 0, nest.maximum.ub, 1, "key", [zero])
        for loop in (nest.maximum, nest.mixed):
            known[index_of(loop)] = index_of(keys)
        evaluation = Evaluation(inside, nest.outermost, known)
        evaluation.values |= dict.fromkeys(nest.stored_scores, evaluation.exact(nest.score))
        evaluation.values[nest.stored_weight] = evaluation.exact(nest.weight)
        term = compute(inside, "multiply", *map(evaluation.exact, factors_of(nest.mixed)))
        end_of(keys).operands = [compute(inside, "add", *carried_args(keys), term)]
        loops.store(builder, keys.results[0], row, [column])

    def _finish(self, builder: OpBuilder, bottom: Index) -> None:
        """Threads take adjacent vectors of the result, and run the rest of the nest's body."""
        nest, columns = self._nest, self._nest.columns
        lanes = min(self._lanes, lanes_per_register(columns, VALUE_BITS))
        across, down = delinearize(builder, self._thread, THREADS_PER_LINE)
        first, step = builder.add(self._first, down), BLOCK_THREADS // THREADS_PER_LINE
        by_row, builder = loops.new_loop(builder, first, bottom, step, "row")
        values = self._known_at(builder, index_of(by_row))
        row = self._row(builder, index_of(by_row), columns.ub)
        count = builder.divide_up(columns.ub, lanes)
        by_run, builder = loops.new_loop(builder, across, count, THREADS_PER_LINE, "run")
        run = Span.nth_strip(builder, columns, index_of(by_run), lanes)
        builder = run.loop(builder, values, Width(lanes), "column")
        total = loops.load(builder, row, [values[index_of(columns)]])
        clone_epilogue(nest.mixed, total, builder, values)


def _is_infinite(builder: OpBuilder, value: SSAValue) -> SSAValue:
    return compute(builder, "equal", compute(builder, "absolute", value), np.inf)
