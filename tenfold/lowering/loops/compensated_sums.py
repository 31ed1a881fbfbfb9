"""Compensated summation: long float sums as accurate as pairwise ones, at the speed of plain ones.

for i: total += x[i]   ->   for block of 16 terms:
                              total, lost = two_sum(total, sum(x[block])); error += lost
                            total += error
"""

import itertools

import numpy as np
from xdsl.dialects import scf, vector
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.attributes import Reduction, Short, combiners_of
from tenfold.dialect.builder import OpBuilder, known_index
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.dataflow import computes
from tenfold.lowering.analysis.nests import carried_args, most_trips
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.loops import compute
from tenfold.lowering.transforms.rewriting import after, move, replace_values
from tenfold.lowering.transforms.tiling import strip_mine
from tenfold.runtime.dtypes import kind_of

# Terms that are added plainly, as many as NumPy's pairwise sum adds into each accumulator.
BLOCK_TERMS = 16


class CompensatedSumsPass(FunctionPass):
    """Compensated summation: add short blocks plainly, to a total that keeps its rounding error."""

    name = "tenfold-block-sums"

    def rewrite(self, function: FuncOp) -> None:
        for op in list(function.walk()):
            if not isinstance(op, scf.ForOp) or not (combiners := combiners_of(op)):
                continue
            Reduction.take_from(op)
            sums = [
                number
                for number, (name, result) in enumerate(zip(combiners, op.results, strict=True))
                if name == "add" and kind_of(dtype_of(result.type)) == "f"
            ]
            trips, step = most_trips(op), known_index(op.step)
            is_short = Short.take_from(op) is not None or (
                isinstance(trips, int) and isinstance(step, int) and trips <= step * BLOCK_TERMS
            )
            if sums and not is_short:
                _compensate(op, sums)


def _compensate(loop: scf.ForOp, sums: list[int]) -> None:
    """`sums` numbers the results that are float sums. The others pass through both loops."""
    before, count = OpBuilder.before(loop), len(loop.results)
    # Each block is narrowed before it joins the total, which then takes fewer registers.
    narrowing = [_halvings(value) if n in sums else [] for n, value in enumerate(loop.results)]
    blocks: list[SSAValue] = [
        ops[-1].results[0] if ops else r for ops, r in zip(narrowing, loop.results, strict=True)
    ]
    zeros = {n: loops.as_operands(before, [blocks[n], 0])[1] for n in sums}
    starts = [zeros.get(n, start) for n, start in enumerate(loop.iter_args)]
    outer, builder = strip_mine(loop, BLOCK_TERMS, "block", [*starts, *zeros.values()])
    move(itertools.chain(*narrowing), builder)

    results: list[SSAValue] = list(outer.results[:count])
    below = after(outer)
    below.location = loop.location
    for number, error in zip(sums, outer.results[count:], strict=True):
        results[number] = _corrected(below, results[number], error)
    replace_values(blocks, results)

    totals, errors = carried_args(outer)[:count], list(carried_args(outer)[count:])
    starts = [loop.iter_args[n] if n in sums else total for n, total in enumerate(totals)]
    loop.operands = [*loop.operands[:3], *starts]
    for position, number in enumerate(sums):
        blocks[number], lost = _two_sum(builder, totals[number], blocks[number])
        errors[position] = compute(builder, "add", errors[position], lost)
    loops.end_with(builder, *blocks, *errors)


def _halvings(total: SSAValue) -> list[Operation]:
    """The ops that add the halves of a vector, again and again, if nothing else uses it."""
    halves = list(dict.fromkeys(use.operation for use in total.uses))
    if len(halves) != 2 or not all(isinstance(op, vector.ShuffleOp) for op in halves):
        return []
    add, *others = {use.operation for op in halves for use in op.results[0].uses}
    if others or not computes(add, "add"):
        return []
    return [*halves, add, *_halvings(add.results[0])]


def _two_sum(builder: OpBuilder, a: SSAValue, b: SSAValue) -> tuple[SSAValue, SSAValue]:
    """Knuth's TwoSum: a sum, and exactly what its rounding lost."""
    total = compute(builder, "add", a, b)
    from_b = compute(builder, "subtract", total, a)
    from_a = compute(builder, "subtract", total, from_b)
    lost = (compute(builder, "subtract", *pair) for pair in ((a, from_a), (b, from_b)))
    return total, compute(builder, "add", *lost)


def _corrected(builder: OpBuilder, total: SSAValue, error: SSAValue) -> SSAValue:
    """The total plus its error. An infinite total's error is NaN, and is left out."""
    is_finite = compute(builder, "less", compute(builder, "absolute", error), np.inf)
    return compute(builder, "select", is_finite, compute(builder, "add", total, error), total)
