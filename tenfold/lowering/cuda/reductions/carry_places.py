"""In a thread's own part of an arg-reduction, compare values and select, in place of making keys.

    for: top = max(top, key(x) | low)
    ->
    for: if x beats best: best, place = x, low
    top = key(best) | place

That takes half the instructions. It is right because a thread meets places in rising order.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.dialects import scf, vector
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from tenfold.dialect.builder import Cursor, erase_unused
from tenfold.dialect.tensor.keys import KEY, KeyOp
from tenfold.dialect.tensor.reductions import ReduceOp, identity_of
from tenfold.dialect.tensor.values import ConvertOp
from tenfold.dialect.types import dtype_of, shape_of
from tenfold.lowering.cuda.reductions.arg_reductions import WORD, operands_of
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.loops import compute
from tenfold.lowering.transforms.vectors import pick, splat_like


@dataclass(frozen=True)
class CarryPlacesPass(FunctionPass):
    """It follows the mapping to threads, which combines the keys that the loops give."""

    name = "tenfold-cuda-carry-places"

    def rewrite(self, function: FuncOp) -> None:
        for loop in [op for op in function.walk() if isinstance(op, scf.ForOp)]:
            for number in range(len(loop.results)):
                loop = _carry_place(loop, number)


class _Candidate(NamedTuple):
    value: SSAValue
    low_word: SSAValue


@dataclass(frozen=True)
class _Order:
    is_reversed: bool

    def worst(self, cursor: Cursor, dtype: np.dtype) -> SSAValue:
        return cursor.constant(identity_of("minimum" if self.is_reversed else "maximum", dtype))

    def winner(self, cursor: Cursor, first: _Candidate, later: _Candidate) -> _Candidate:
        """The first keeps its place in a tie, and if it is NaN."""
        comparison = "greater_equal" if self.is_reversed else "less_equal"
        stays = compute(cursor, comparison, later.value, first.value)
        if dtype_of(first.value.type).kind == "f":
            is_nan = compute(cursor, "not_equal", first.value, first.value)
            stays = compute(cursor, "bitwise_or", stays, is_nan)
        pairs = zip(first, later, strict=True)
        return _Candidate(*(compute(cursor, "select", stays, *pair) for pair in pairs))

    def best_lane(self, cursor: Cursor, lanes: _Candidate) -> _Candidate:
        """Neighbours meet, so that the lanes stay in the order of their places."""
        while (count := shape_of(lanes.value.type)[0]) > 1:
            even, odd = (
                _Candidate(*(pick(cursor, [part], range(start, count, 2)) for part in lanes))
                for start in (0, 1)
            )
            lanes = self.winner(cursor, even, odd)
        return lanes

    def masked(self, cursor: Cursor, x: SSAValue, is_used: SSAValue, loop: Operation) -> SSAValue:
        """With the worst value in the unused lanes. A load can give them that for nothing."""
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
            padding = self.worst(Cursor.before(loop), dtype_of(loaded.type))
            read.operands[1 + len(read.indices)] = padding
            return x
        return compute(
            cursor, "select", is_used, x, splat_like(cursor, self.worst(cursor, dtype), x.type)
        )


def _carry_place(loop: scf.ForOp, number: int) -> scf.ForOp:
    """Give the loop as it is afterwards, with the candidate as its last two values."""
    top, end = loops.carried_by(loop)[number], loops.end_of(loop)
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
    order, cursor = _Order(x is not key.input), Cursor.before(end)
    x = x if is_used is None else order.masked(cursor, x, is_used, loop)
    new = _Candidate(x, cursor.value(ConvertOp.of(low, WORD)))
    across_lanes = loop.results[number].get_user_of_unique_use()
    if isinstance(across_lanes, ReduceOp):
        new = order.best_lane(cursor, new)
    block = loop.body.block
    carried = _Candidate(*(block.insert_arg(part.type, len(block.args)) for part in new))
    end.operands = [*end.operands, *order.winner(cursor, carried, new)]
    end.operands[number] = top
    assert isinstance(yielded.owner, Operation)
    erase_unused(yielded.owner)

    # If no value anywhere beats the worst, then all are the worst, and place 0 is right.
    cursor = Cursor.before(loop)
    starts = order.worst(cursor, dtype), cursor.constant(~WORD.type(0))
    wider = scf.ForOp.create(
        operands=[*loop.operands, *(splat_like(cursor, n, new.value.type) for n in starts)],
        result_types=[*loop.result_types, *(part.type for part in new)],
        attributes={name: mark for name, mark in loop.attributes.items() if name != loops.FOLD},
        regions=[loop.detach_region(0)],
    )
    results: list[SSAValue] = list(cursor.insert(wider).results)
    *results, best, low = results
    best = compute(cursor, reversal, best) if order.is_reversed else best
    words = cursor.value(KeyOp.of(best, KEY)), cursor.value(ConvertOp.of(low, KEY))
    found = compute(cursor, "bitwise_or", *words)
    if isinstance(across_lanes, ReduceOp):
        across_lanes.operands[0] = found
    else:
        results[number] = found
    Rewriter.replace_op(loop, [], results)
    return wider
