"""Make long floating-point sums as accurate as pairwise ones, at the speed of plain ones."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import scf, vector
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue

from tenfold.dialect.builder import Cursor, known_index
from tenfold.dialect.kernel.kernels import SHORT
from tenfold.dialect.types import dtype_of, kind_of
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops, vectors

# Terms that are added plainly, as many as NumPy's pairwise sum adds into each accumulator.
BLOCK_TERMS = 16


@dataclass(frozen=True)
class BlockSumsPass(FunctionPass):
    """Add a few terms plainly, then add that block to a total that keeps its rounding error."""

    name = "tenfold-block-sums"

    def rewrite(self, function: FuncOp) -> None:
        for op in list(function.walk()):
            if not isinstance(op, scf.ForOp) or not (combiners := loops.combiners_of(op)):
                continue
            del op.attributes[loops.FOLD]
            sums = [
                number
                for number, (name, result) in enumerate(zip(combiners, op.results, strict=True))
                if name == "add" and kind_of(dtype_of(result.type)) == "f"
            ]
            trips, step = loops.most_trips(op), known_index(op.step)
            is_short = op.attributes.pop(SHORT, None) is not None or (
                isinstance(trips, int) and isinstance(step, int) and trips <= step * BLOCK_TERMS
            )
            if sums and not is_short:
                _block(op, sums)


def _constant(cursor: Cursor, number: float, type: Attribute) -> SSAValue:
    return vectors.splat_like(cursor, cursor.constant(dtype_of(type).type(number)), type)


def _block(loop: scf.ForOp, sums: list[int]) -> None:
    before, count = Cursor.before(loop), len(loop.results)
    # Each block is narrowed before it joins the total, which then takes fewer registers.
    narrowing = [_halvings(value) if n in sums else [] for n, value in enumerate(loop.results)]
    blocks: list[SSAValue] = [
        ops[-1].results[0] if ops else r for ops, r in zip(narrowing, loop.results, strict=True)
    ]
    zeros = [_constant(before, 0, blocks[number].type) for number in sums]
    starts = [zeros[sums.index(n)] if n in sums else s for n, s in enumerate(loop.iter_args)]
    size = before.multiply(loop.step, BLOCK_TERMS)
    outer, cursor = loops.new_loop(before, loop.lb, loop.ub, size, "block", [*starts, *zeros])
    results: list[SSAValue] = list(outer.results[:count])
    for number, error in zip(sums, outer.results[count:], strict=True):
        results[number] = _corrected(before, results[number], error)
    for old, new in zip(blocks, results, strict=True):
        old.replace_all_uses_with(new)

    totals, errors = list(loops.carried_by(outer)[:count]), list(loops.carried_by(outer)[count:])
    starts = [loop.iter_args[n] if n in sums else total for n, total in enumerate(totals)]
    stop = cursor.index(cursor.block_end(loops.index_of(outer), size, loop.ub))
    loop.operands = [loops.index_of(outer), stop, loop.step, *starts]
    loops.move([loop, *itertools.chain(*narrowing)], cursor)
    for place, number in enumerate(sums):
        blocks[number], lost = _two_sum(cursor, totals[number], blocks[number])
        errors[place] = loops.compute(cursor, "add", errors[place], lost)
    loops.end_of(outer).operands = [*blocks, *errors]


def _halvings(total: SSAValue) -> list[Operation]:
    """The ops that add the halves of a vector, again and again, if nothing else uses it."""
    halves = list(dict.fromkeys(use.operation for use in total.uses))
    if len(halves) != 2 or not all(isinstance(op, vector.ShuffleOp) for op in halves):
        return []
    add, *others = {use.operation for op in halves for use in op.results[0].uses}
    if others or not loops.computes(add, "add"):
        return []
    return [*halves, add, *_halvings(add.results[0])]


def _two_sum(cursor: Cursor, a: SSAValue, b: SSAValue) -> tuple[SSAValue, SSAValue]:
    """Knuth's sum, with exactly what its rounding lost."""
    total = loops.compute(cursor, "add", a, b)
    from_b = loops.compute(cursor, "subtract", total, a)
    from_a = loops.compute(cursor, "subtract", total, from_b)
    lost = (loops.compute(cursor, "subtract", *pair) for pair in ((a, from_a), (b, from_b)))
    return total, loops.compute(cursor, "add", *lost)


def _corrected(cursor: Cursor, total: SSAValue, error: SSAValue) -> SSAValue:
    """The error of an infinite total is NaN, and must not spoil it."""
    size = loops.compute(cursor, "absolute", error)
    is_finite = loops.compute(cursor, "less", size, _constant(cursor, np.inf, error.type))
    return loops.compute(
        cursor, "select", is_finite, loops.compute(cursor, "add", total, error), total
    )
