"""Fold several rows at once where they share an operand, as the rows of `A @ v` share `v`.

    for i in range(band):
        totals = sum(A[i + k * band, j] * v[j] for j in range(m)), for each k in range(ROWS)
        for row in range(i, n, band):
            y[row] = the next of the totals

The shared operand is loaded once, and distant rows are separate streams for the prefetcher.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import memref, scf
from xdsl.dialects.builtin import ArrayAttr, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.kernel.kernels import MAY_BE_TINY, SERIAL
from tenfold.dialect.tensor.references import CheckOp
from tenfold.lowering.analysis.vector_axes import loops_in, vectorises_better_outside
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.loops import body_of, dependents, index_of, stride_along

ROWS = 4
# A costlier term does not wait for its loads, and its copies would only slow compilation.
MAX_TERM_COST = 8


@dataclass(frozen=True)
class JamRowsPass(FunctionPass):
    """Each row still adds its terms in the same order, whichever rows it is folded with."""

    name = "tenfold-cpu-jam-rows"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            nest = loops.parallel_nest(op)
            if not nest or SERIAL in op.attributes or (fold := _lone_fold(nest[-1])) is None:
                continue
            body = body_of(nest[-1])
            # The last axis of a split fold counts its blocks, and the rows are the one before.
            axes = (a for a in reversed(nest) if fold.lb not in dependents(body, index_of(a)))
            rows = next(axes, None)
            if rows and _gains(fold, rows, body) and not vectorises_better_outside(nest[-1]):
                _jam(fold, rows, body, Cursor.before(op))


def _lone_fold(axis: scf.ForOp) -> scf.ForOp | None:
    """The body's only loop, if it is a fold that nothing with an effect is in or before."""
    inner = loops_in(body_of(axis))
    if len(inner) != 1 or len(loops.combiners_of(fold := inner[0])) != 1:
        return None
    earlier = body_of(axis)[: body_of(axis).index(fold)]
    effects = memref.StoreOp | memref.AllocOp | CheckOp
    return None if any(isinstance(op, effects) for op in (*earlier, *body_of(fold))) else fold


def _gains(fold: scf.ForOp, rows: scf.ForOp, body: list[Operation]) -> bool:
    terms, by_row = body_of(fold), dependents(body, index_of(rows)) - {index_of(rows)}
    if sum(map(loops.cost_of, terms)) > MAX_TERM_COST or any(
        not by_row.isdisjoint(op.operands) for op in terms
    ):
        return False
    loads = [op for op in terms if isinstance(op, memref.LoadOp) and index_of(fold) in op.indices]
    is_shared = {index_of(rows) not in op.indices for op in loads}
    return is_shared == {True, False} and all(stride_along(op, index_of(fold)) == 1 for op in loads)


def _jam(fold: scf.ForOp, rows: scf.ForOp, body: list[Operation], outside: Cursor) -> None:
    index, count = index_of(rows), rows.ub
    band, last = outside.index(outside.divide_up(count, ROWS)), outside.subtract(count, 1)
    rows.operands[1] = band
    step = outside.larger(band, 1)  # a step is positive even if there are no rows

    # What uses the row, or comes after the fold, runs once for each row when the fold is done.
    position, by_row = body.index(fold), dependents(body, index)
    rest = [op for op in body[:position] if not by_row.isdisjoint(op.results)]
    rest += body[position + 1 :]

    cursor = Cursor.before(fold)
    # Rows past the end repeat the last one, and their totals are dropped.
    others = (cursor.add(index, cursor.multiply(band, k)) for k in range(1, ROWS))
    indices = [index, *(cursor.index(cursor.smaller(other, last)) for other in others)]
    totals = _fold_of_rows(fold, index, indices, cursor).results

    finish, inside = loops.new_loop(cursor, index, count, step, "row", totals)
    total, *waiting = loops.carried_by(finish)
    loops.end_of(finish).operands = [*waiting, total]
    loops.move(rest, inside)
    fold.results[0].replace_all_uses_with(total)
    erase(fold)
    index.replace_uses_with_if(index_of(finish), lambda use: use.operation in rest)


def _fold_of_rows(
    fold: scf.ForOp, index: SSAValue, indices: list[SSAValue], cursor: Cursor
) -> scf.ForOp:
    starts = [*fold.iter_args] * len(indices)
    jammed, inside = loops.new_loop(cursor, fold.lb, fold.ub, 1, index_of(fold).name_hint, starts)
    jammed.attributes[loops.FOLD] = ArrayAttr(map(StringAttr, loops.combiners_of(fold) * ROWS))
    if MAY_BE_TINY in fold.attributes:
        jammed.attributes[MAY_BE_TINY] = fold.attributes[MAY_BE_TINY]
    (carried,) = loops.carried_by(fold)
    own = dependents(body_of(fold), index) | dependents(body_of(fold), carried)
    copies = [
        {index: row, carried: total, index_of(fold): index_of(jammed)}
        for row, total in zip(indices, loops.carried_by(jammed), strict=True)
    ]
    for op in body_of(fold):
        if own.isdisjoint(op.results):
            shared = inside.insert(op.clone(copies[0]))
            for values in copies:
                values.update(zip(op.results, shared.results, strict=True))
        else:
            for values in copies:
                inside.insert(op.clone(values))
    (result,) = loops.end_of(fold).operands
    loops.end_of(jammed).operands = [values[result] for values in copies]
    return jammed
