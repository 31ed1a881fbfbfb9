"""FlashAttention. The nest that `fuse.py` shows becomes a launch, in which each block does this:

    start to copy the queries, and the first keys
    for each tile of keys:
      wait; start to copy the values
      scores = f(queries @ keys.T)
      wait; start to copy the next keys
      new_top = max(top, scores); weights = exp(scores - new_top); shrink = exp(top - new_top)
      total = total * shrink + sum(weights); sums = sums * shrink + weights @ values

What `f` loads, such as a mask, goes through shared memory along with the keys.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from xdsl.dialects import arith, memref, vector
from xdsl.dialects.builtin import i32
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.attributes import Attention
from tenfold.dialect.builder import OpBuilder, erase
from tenfold.dialect.layout import Index
from tenfold.dialect.target.fragments import (
    MMA_SM,
    ApproximateExp2Op,
    ClaimRegistersOp,
    ExpNonpositiveOp,
    FmaxOp,
    WaitCopiesOp,
)
from tenfold.dialect.target.gpu import BarrierOp, ExchangeOp, SharedOp
from tenfold.dialect.tensor.reindexing import IotaOp
from tenfold.dialect.types import INT64, dtype_of, shape_of, vector_type
from tenfold.lowering.analysis.dataflow import backward_slice, forward_slice
from tenfold.lowering.analysis.nests import body_of, carried_args, end_of, index_of
from tenfold.lowering.cuda.attention.atoms import AttentionAtom, FmaAttention, TensorCoreAttention
from tenfold.lowering.cuda.attention.epilogue import Epilogue
from tenfold.lowering.cuda.attention.evaluation import (
    MAGNIFICATION,
    Evaluation,
    Unrounded,
    is_continuous,
)
from tenfold.lowering.cuda.attention.nest import AttentionNest, before_widening
from tenfold.lowering.cuda.attention.tiles import (
    BLOCK_THREADS,
    MAX_SHARED_BYTES,
    Tile,
    TileCopy,
    TileShape,
    Tiling,
    size_classes,
    tilings_for,
)
from tenfold.lowering.cuda.threads.launches import new_launches, unscheduled_nests
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.indexing import delinearize, product_of
from tenfold.lowering.transforms.loops import compute, converted
from tenfold.lowering.transforms.vectors import joined, pick, splat, zeros

_INT32 = np.dtype(np.int32)
_LOG2_E = math.log2(math.e)

Combine = Callable[[SSAValue, SSAValue], SSAValue]


@dataclass(frozen=True)
class TileAttentionPass(FunctionPass):
    """FlashAttention: make a tiled launch, with an online softmax, of each fused attention.

    It stays a plain nest on an older GPU, or if its masks overflow shared memory.
    """

    name = "tenfold-cuda-tile-attention"

    sm: int = 80

    def rewrite(self, function: FuncOp) -> None:
        if self.sm < MMA_SM:
            return
        for nest in filter(None, map(AttentionNest.of, unscheduled_nests(function))):
            dtypes = dtype_of(nest.keys.res.type), dtype_of(nest.values.res.type)
            if any(n not in size_classes(d) for n, d in zip(nest.heads, dtypes, strict=True)):
                raise VerifyException(f"#{Attention.name} has no size classes {nest.heads}")
            plans = (_Plan(nest, tiling) for tiling in tilings_for(*dtypes, *nest.heads))
            if plan := next((p for p in plans if p.bytes <= MAX_SHARED_BYTES), None):
                _Kernel(nest, plan).generate()
                erase(nest.outermost)


class _Plan:
    """The shapes of all tiles. Those of the products make room for the results at the end."""

    def __init__(self, nest: AttentionNest, tiling: Tiling) -> None:
        self.tiling = tiling
        self.atom = TensorCoreAttention if tiling.has_tensor_cores else FmaAttention
        self.operands = self.atom.shapes(tiling)
        self.results = TileShape(tiling.sum_dtype, tiling.queries, tiling.width)
        self.main_bytes = max(sum(shape.bytes for shape in self.operands), self.results.bytes)
        self.inputs: dict[memref.LoadOp, TileShape] = {}
        extents = {nest.rows: tiling.queries, nest.maximum: tiling.keys}
        for load in nest.score_inputs:
            if sizes := [n for axis, n in extents.items() if index_of(axis) in load.indices]:
                self.inputs[load] = TileShape(dtype_of(load.res.type), *[1, *sizes][-2:])
        self.bytes = self.main_bytes + sum(shape.bytes for shape in self.inputs.values())


class _Kernel:
    """Builds the launch of one attention."""

    def __init__(self, nest: AttentionNest, plan: _Plan) -> None:
        self._nest, self._plan, self._tiling = nest, plan, plan.tiling
        self._host = host = OpBuilder.before(nest.outermost)
        counts = [
            *(axis.ub for axis in nest.batch),
            host.divide_up(nest.rows.ub, plan.tiling.queries),
        ]
        self._launches, launch = new_launches(host, product_of(host, counts), BLOCK_THREADS)
        self._builder = builder = OpBuilder(launch.body.block, location=nest.maximum.location)
        self._thread = launch.thread
        builder.insert(ClaimRegistersOp.of(plan.tiling.blocks_at_once(plan.bytes)))

        block = builder.add(index_of(self._launches), launch.block)
        tile, *batch = delinearize(builder, block, *reversed(counts[1:]))
        self._first_query = builder.multiply(tile, plan.tiling.queries)
        axes = map(index_of, reversed(nest.batch))
        self._batch = dict(zip(axes, map(builder.index, batch), strict=True))

        self._memory = self._shared(plan.tiling.sum_dtype, plan.main_bytes)
        starts = itertools.accumulate((shape.bytes for shape in plan.operands), initial=0)
        tiles = [
            Tile(shape, self._memory, start // shape.dtype.itemsize)
            for shape, start in zip(plan.operands, starts, strict=False)
        ]
        self._inputs = {
            load: Tile(shape, self._shared(shape.dtype, shape.bytes))
            for load, shape in plan.inputs.items()
        }
        self._atom: AttentionAtom = plan.atom(builder, plan.tiling, tiles, launch.thread)
        self._first_key = builder.multiply(self._atom.member, plan.tiling.run)

    def _shared(self, dtype: np.dtype, size: int) -> SSAValue:
        """Dynamic shared memory: only that whose size is given at the launch can exceed 48 kB."""
        count = OpBuilder.before(self._launches).index(size // dtype.itemsize)
        return self._builder.value(SharedOp.of(dtype, count), "shared")

    def _plan_copies(self) -> tuple[Callable[[OpBuilder, Index], None], TileCopy]:
        """Start the copies that are made once. Give what starts those of keys, and of values."""
        nest, atom, builder, first = self._nest, self._atom, self._builder, self._first_query
        copy = partial(TileCopy, builder, batch=self._batch, thread=self._thread)
        copy(atom.queries, nest.queries, (nest.rows, nest.dot)).start(builder, first, 0)
        keys = copy(atom.keys, nest.keys, (nest.maximum, nest.dot))
        masks: list[tuple[TileCopy, Index]] = []
        for load, tile in self._inputs.items():
            if index_of(nest.maximum) not in load.indices:
                copy(tile, load, (None, nest.rows)).start(builder, 0, first)
            elif index_of(nest.rows) not in load.indices:
                masks.append((copy(tile, load, (None, nest.maximum)), 0))
            else:
                masks.append((copy(tile, load, (nest.rows, nest.maximum)), first))

        def start_keys(builder: OpBuilder, key: Index) -> None:
            keys.start(builder, key, 0)
            for mask, top in masks:
                mask.start(builder, top, key)

        return start_keys, copy(atom.values, nest.values, (nest.mixed, nest.columns))

    def generate(self) -> None:
        nest, tiling, atom, outside = self._nest, self._tiling, self._atom, self._builder
        start_keys, values = self._plan_copies()
        start_keys(outside, 0)
        fixed = Evaluation(outside, nest.outermost, self._batch)
        for load in nest.score_inputs:
            if load not in self._inputs:
                fixed.exact(load.res)

        lowest = splat(outside, outside.constant(tiling.sum_dtype.type(-np.inf)), (tiling.rows,))
        carried = [lowest, zeros(outside, tiling.sum_dtype, tiling.rows), *atom.zero_sums(outside)]
        loop, builder = loops.new_loop(outside, 0, nest.maximum.ub, tiling.keys, "key", carried)
        key, (top, total, *sums) = index_of(loop), carried_args(loop)
        left = builder.subtract(nest.maximum.ub, key)

        def switch_to_values() -> None:
            _wait(builder)
            has_next = loops.new_if(builder, builder.compare(left, "sgt", tiling.keys, "has_next"))
            start_keys(has_next, has_next.add(key, tiling.keys))

        _wait(builder)
        values.start(builder, key, 0)
        scores, unit = self._scores(builder, fixed.values, key)
        scores = self._without_spare_keys(builder, scores, left)
        if tiling.has_tensor_cores:  # early, so that the exponentials overlap the second product
            switch_to_values()
        top, weights, shrink = self._online_softmax(builder, scores, top, unit)
        added = self._along_rows(builder, weights, partial(compute, builder, "add"))
        total = builder.value(vector.FMAOp(total, shrink, added))
        if not tiling.has_tensor_cores:
            atom.share(builder, weights)
            switch_to_values()
        end_of(loop).operands = [top, total, *atom.mix(builder, weights, shrink, sums)]

        self._finish(*loop.results, unit=unit)

    def _finish(self, top: SSAValue, total: SSAValue, *sums: SSAValue, unit: float) -> None:
        nest, atom, outside = self._nest, self._atom, self._builder
        total = self._butterfly(outside, total, partial(compute, outside, "add"))
        _wait(outside)
        results = Tile(self._plan.results, self._memory)
        epilogue = Epilogue(nest, results, self._batch, self._first_query, self._thread)
        epilogue.generate(outside, atom, compute(outside, "multiply", top, unit), total, sums)

    def _scores(
        self, builder: OpBuilder, fixed: dict[SSAValue, SSAValue], key: SSAValue
    ) -> tuple[SSAValue, float]:
        """A vector of scores, and the number that it must be multiplied by."""
        nest, tiling, (dot,) = self._nest, self._tiling, self._nest.dot.results
        given = {**fixed, dot: self._atom.dots(builder), **self._positions(builder, key)}
        given |= {load.res: self._read_input(builder, load) for load in self._inputs}
        unrounded = forward_slice(backward_slice(nest.score, body_of(nest.maximum)), dot)
        if not all(map(is_continuous, unrounded - {dot})):
            unrounded = set()
        evaluation = Unrounded(
            builder, nest.outermost, given, unrounded, uses_reciprocals=tiling.has_tensor_cores
        )
        score = before_widening(nest.score)
        if tiling.has_tensor_cores and evaluation.is_magnified(score):
            return evaluation.magnified(score), 1 / MAGNIFICATION
        return converted(builder, evaluation.wide(score), tiling.sum_dtype), 1

    def _positions(self, builder: OpBuilder, key: SSAValue) -> dict[SSAValue, SSAValue]:
        """The numbers of each score's query and key, where the program uses them."""
        nest, tiling, found = self._nest, self._tiling, dict[SSAValue, SSAValue]()
        for op in body_of(nest.maximum):
            if not isinstance(op, arith.IndexCastOp):
                continue
            if op.input is index_of(nest.rows):
                first = builder.add(self._first_query, self._atom.row)
                offsets = [tiling.row_offsets[row] for row, _ in tiling.coordinates]
            elif op.input is index_of(nest.maximum):
                first = builder.add(key, self._first_key)
                offsets = [tiling.key_offsets[column] for _, column in tiling.coordinates]
            else:
                continue
            found[op.result] = compute(
                builder, "add", _numbers(builder, offsets), loops.to_integer(builder, first)
            )
        return found

    def _read_input(self, builder: OpBuilder, load: memref.LoadOp) -> SSAValue:
        """An input of the scores, such as a mask, with a lane for each score."""
        tiling, tile, row = self._tiling, self._inputs[load], self._atom.row
        if index_of(self._nest.maximum) not in load.indices:
            first = tile.offset(builder, 0, row)
            loaded = [tile.read(builder, first, 0, offset, 1) for offset in tiling.row_offsets]
            return pick(builder, [joined(builder, loaded)], [row for row, _ in tiling.coordinates])
        has_rows = tile.shape.height > 1
        first = tile.offset(builder, row if has_rows else 0, self._first_key)
        runs = itertools.product(
            tiling.row_offsets if has_rows else [0], tiling.key_offsets[:: tiling.run]
        )
        vectors = [tile.read(builder, first, down, across, tiling.run) for down, across in runs]
        whole = joined(builder, vectors)
        return whole if has_rows else pick(builder, [whole], [key for _, key in tiling.coordinates])

    def _without_spare_keys(self, builder: OpBuilder, scores: SSAValue, left: Index) -> SSAValue:
        """The scores, with -inf for any past the last key. The values there are zeros."""
        tiling = self._tiling
        branch, last, _ = loops.new_branch(
            builder, builder.compare(left, "slt", tiling.keys), scores
        )
        offsets = _numbers(last, [tiling.key_offsets[key] for _, key in tiling.coordinates])
        limit = loops.to_integer(last, last.subtract(left, self._first_key), i32)
        is_real = compute(last, "less", converted(last, offsets, _INT32), limit)
        loops.end_with(last, compute(last, "select", is_real, scores, -np.inf))
        return branch.results[0]

    def _online_softmax(
        self, builder: OpBuilder, scores: SSAValue, top: SSAValue, unit: float
    ) -> tuple[SSAValue, SSAValue, SSAValue]:
        """The new maxima, the weights, and the factors for the sums so far.

        A maximum passes over a NaN, which reaches the sums through its weight.
        """
        tiling = self._tiling

        def larger(a: SSAValue, b: SSAValue) -> SSAValue:
            return builder.value(FmaxOp.of(a, b))

        def pivot_of(top: SSAValue) -> SSAValue:
            """Subtracting -inf would make NaN of a row that has only been masked so far."""
            is_masked = compute(builder, "equal", top, -np.inf)
            return compute(builder, "select", is_masked, 0, top)

        new = self._butterfly(
            builder, larger(top, self._along_rows(builder, scores, larger)), larger
        )
        pivot, rows = pivot_of(new), [row for row, _ in tiling.coordinates]
        if unit == 1:
            exponents = [
                compute(builder, "subtract", scores, pick(builder, [pivot], rows)),
                compute(builder, "subtract", top, pivot),
            ]
            if tiling.has_tensor_cores:
                exponents = [compute(builder, "multiply", x, _LOG2_E) for x in exponents]
        else:  # a float16 is so small that the rounding of `shift` hardly changes a weight
            factor = splat(builder, builder.constant(np.float32(unit * _LOG2_E)), (len(rows),))
            shift = compute(builder, "multiply", pivot, -unit * _LOG2_E)
            exponents = [
                builder.value(vector.FMAOp(scores, factor, pick(builder, [shift], rows))),
                compute(builder, "add", compute(builder, "multiply", top, unit * _LOG2_E), shift),
            ]
        exp = ApproximateExp2Op if tiling.has_tensor_cores else ExpNonpositiveOp
        weights, shrink = (builder.value(exp.of(x)) for x in exponents)
        return new, weights, shrink

    def _along_rows(self, builder: OpBuilder, lanes: SSAValue, combine: Combine) -> SSAValue:
        """Combine a lane for each of the thread's scores into one for each of its rows."""
        while (count := shape_of(lanes.type)[0]) > self._tiling.rows:
            lanes = combine(*(pick(builder, [lanes], range(n, count, 2)) for n in (0, 1)))
        return lanes

    def _butterfly(self, builder: OpBuilder, value: SSAValue, combine: Combine) -> SSAValue:
        for bit in range(self._tiling.group.bit_length() - 1):
            value = combine(value, builder.value(ExchangeOp.of(value, builder.index(1 << bit))))
        return value


def _wait(builder: OpBuilder) -> None:
    """Wait until the tiles in flight have arrived, and nobody still reads the others."""
    builder.insert(WaitCopiesOp())
    builder.insert(BarrierOp())


def _numbers(builder: OpBuilder, numbers: Sequence[int]) -> SSAValue:
    type = vector_type(INT64, (1 << max(numbers).bit_length(),))
    return pick(builder, [builder.value(IotaOp.of(type, 0))], numbers)
