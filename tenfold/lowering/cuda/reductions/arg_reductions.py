"""Arg-reductions of values of up to 32 bits.

Such a value and its index fit in one 64-bit key, which threads combine as they do any maximum.
Wider values stay a reduction with two results, as on a CPU.
"""

from dataclasses import dataclass

import numpy as np
from xdsl.dialects import scf, vector
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from tenfold.dialect.attributes import Reduction
from tenfold.dialect.builder import OpBuilder, erase_unused
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.expr import Expr
from tenfold.dialect.layout import Layout
from tenfold.dialect.tensor.keys import KEY, KEYED, KeyOp
from tenfold.dialect.tensor.reductions import ArgReduceOp, ReduceOp, identity_of
from tenfold.dialect.tensor.reindexing import IotaOp
from tenfold.dialect.tensor.values import ConvertOp
from tenfold.dialect.types import BOOL, dtype_of, shape_of
from tenfold.lowering.analysis.dataflow import defining_op, operands_of
from tenfold.lowering.analysis.nests import carried_args, end_of
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms.combiners import Candidate, winner
from tenfold.lowering.transforms.loops import compute
from tenfold.lowering.transforms.rewriting import replace_op
from tenfold.lowering.transforms.vectors import pick, splat_like
from tenfold.runtime.dtypes import kind_of

_POSITION, _WORD = np.dtype(np.int32), np.dtype(np.uint32)


class KeyArgReductionsPass(FunctionPass):
    """Packed keys: make an arg-reduction of 32-bit values one maximum, of keys that hold the index.

        arg_reduce maximum x   ->   ~low_word(max(key(x) | ~i))

    A minimum is the maximum of the negated values.
    """

    name = "tenfold-cuda-key-arg-reductions"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            if isinstance(op, ArgReduceOp) and dtype_of(op.result.type) == _POSITION:
                dtype = dtype_of(op.input.type)
                if dtype != BOOL and dtype.itemsize <= 4:
                    _use_keys(op)


def _use_keys(op: ArgReduceOp) -> None:
    builder, axes = OpBuilder.before(op), op.axes.get_values()
    x = Expr(builder, op.input)
    x = x.astype(next(dtype for dtype in KEYED if dtype.kind == kind_of(x.dtype)))
    if op.combiner.data == "minimum":
        x = -x if x.dtype.kind == "f" else ~x
    reduced = Layout.dense(tuple(x.shape[axis] for axis in axes))
    strides = dict(zip(axes, reduced.strides, strict=True))
    row = [*(strides.get(axis, 0) for axis in range(len(x.shape))), 0]
    position = x.emit(IotaOp.over((reduced.size,), 0)).reindexed(x.shape, [row])
    keys = x.emit(KeyOp.of(x.value, KEY)) | (~position.astype(_POSITION)).astype(_WORD).astype(KEY)
    replace_op(op, (~keys.reduce("maximum", axes).astype(_POSITION)).value)


class CarryIndicesPass(FunctionPass):
    """Strength reduction: in one thread's part of an arg-reduction, compare values and not keys.

        for: top = max(top, key(x) | low)   ->   for: if x beats best: best, index = x, low
                                                 top = key(best) | index

    That takes half the instructions. It is right because a thread meets indices in rising order.
    It follows the mapping to threads, which combines the keys that the loops give.
    """

    name = "tenfold-cuda-carry-places"

    def rewrite(self, function: FuncOp) -> None:
        for loop in [op for op in function.walk() if isinstance(op, scf.ForOp)]:
            for number in range(len(loop.results)):
                loop = _carry_index(loop, number)


@dataclass(frozen=True)
class _Order:
    """The order in which values compete for the minimum or the maximum."""

    extreme: str

    def worst(self, builder: OpBuilder, dtype: np.dtype) -> SSAValue:
        return builder.constant(identity_of(self.extreme, dtype))

    def winner(self, builder: OpBuilder, first: Candidate, later: Candidate) -> Candidate:
        return winner(builder, self.extreme, first, later, in_order=True)

    def best_lane(self, builder: OpBuilder, lanes: Candidate) -> Candidate:
        """The best of a vector's lanes. Neighbours meet, so that the indices stay in order."""
        while (count := shape_of(lanes.value.type)[0]) > 1:
            even, odd = (
                Candidate(*(pick(builder, [part], range(start, count, 2)) for part in lanes))
                for start in (0, 1)
            )
            lanes = self.winner(builder, even, odd)
        return lanes

    def masked(
        self, builder: OpBuilder, x: SSAValue, is_used: SSAValue, loop: Operation
    ) -> SSAValue:
        """`x` with the worst value in its unused lanes. A load can put it there for nothing."""
        loaded, dtype = x, dtype_of(x.type)
        if isinstance(op := x.owner, ConvertOp) and np.can_cast(dtype_of(op.input.type), dtype):
            loaded = op.input
        read = loaded.owner
        if (
            isinstance(read, vector.TransferReadOp)
            and not any(flag.value.data for flag in read.in_bounds)
            and x.has_one_use()
            and loaded.has_one_use()
            and dtype_of(loaded.type).kind != "b"
        ):
            padding = self.worst(OpBuilder.before(loop), dtype_of(loaded.type))
            read.operands[1 + len(read.indices)] = padding
            return x
        return compute(builder, "select", is_used, x, self.worst(builder, dtype))


def _carry_index(loop: scf.ForOp, number: int) -> scf.ForOp:
    """Give the loop as it is afterwards, with the candidate as its last two values."""
    top, end = carried_args(loop)[number], end_of(loop)
    yielded = end.operands[number]
    is_used, update, old = operands_of(yielded, "select") or (None, yielded, top)
    earlier, term = operands_of(update, "maximum") or (None, update)
    high, low = operands_of(term, "bitwise_or") or (term, term)
    if not (earlier is old is top and isinstance(key := high.owner, KeyOp)):
        return loop

    # A minimum compares the values as they were before they were negated.
    dtype = dtype_of(key.input.type)
    reversal = "negative" if dtype.kind == "f" else "invert"
    (x,) = operands_of(key.input, reversal) or (key.input,)
    order, builder = _Order("maximum" if x is key.input else "minimum"), OpBuilder.before(end)
    x = x if is_used is None else order.masked(builder, x, is_used, loop)
    new = Candidate(x, builder.value(ConvertOp.of(low, _WORD)))
    across_lanes = loop.results[number].get_user_of_unique_use()
    if isinstance(across_lanes, ReduceOp):
        new = order.best_lane(builder, new)
    block = loop.body.block
    carried = Candidate(*(block.insert_arg(part.type, len(block.args)) for part in new))
    end.operands = [*end.operands, *order.winner(builder, carried, new)]
    end.operands[number] = top
    erase_unused(defining_op(yielded))

    # If no value anywhere beats the worst, then all are the worst, and index 0 is right.
    builder = OpBuilder.before(loop)
    starts = order.worst(builder, dtype), builder.constant(~_WORD.type(0))
    wider = scf.ForOp.create(
        operands=[*loop.operands, *(splat_like(builder, n, new.value.type) for n in starts)],
        result_types=[*loop.result_types, *(part.type for part in new)],
        attributes={name: mark for name, mark in loop.attributes.items() if name != Reduction.KEY},
        regions=[loop.detach_region(0)],
    )
    results: list[SSAValue] = list(builder.insert(wider).results)
    *results, best, low = results
    best = compute(builder, reversal, best) if order.extreme == "minimum" else best
    words = builder.value(KeyOp.of(best, KEY)), builder.value(ConvertOp.of(low, KEY))
    found = compute(builder, "bitwise_or", *words)
    if isinstance(across_lanes, ReduceOp):
        across_lanes.operands[0] = found
    else:
        results[number] = found
    Rewriter.replace_op(loop, [], results)
    return wider
