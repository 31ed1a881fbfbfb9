"""Unroll-and-jam: reduce several rows at once where they share an operand, as in `A @ v`.

    for i in range(n):                 for i in range(band):
      y[i] = sum(A[i, :] * v)    ->      totals = sum(A[i + k * band, :] * v) for k in range(ROWS)
                                         for row in range(i, n, band): y[row] = next(totals)

The shared operand is loaded once, and distant rows are separate streams for the prefetcher. Each
row still adds its terms in the same order, whichever rows it is jammed with.
"""

from xdsl.dialects import memref, scf
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.attributes import MayBeTiny, Reduction, Serial, combiners_of
from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.tensor.references import CheckOp
from tenfold.lowering.analysis import nests
from tenfold.lowering.analysis.cost import cost_of
from tenfold.lowering.analysis.dataflow import forward_slice
from tenfold.lowering.analysis.nests import body_of, carried_args, end_of, index_of
from tenfold.lowering.analysis.vector_axes import vectorises_better_outside
from tenfold.lowering.cpu.thresholds import CPU
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.rewriting import move, replace_op

ROWS = 4


class UnrollAndJamPass(FunctionPass):
    """Unroll-and-jam: reduce several rows in one loop, where they share an operand."""

    name = "tenfold-cpu-jam-rows"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            nest = nests.parallel_nest(op)
            if not nest or Serial.is_on(op) or (reduction := _only_reduction(nest[-1])) is None:
                continue
            body = body_of(nest[-1])
            # The last axis of a split reduction counts its blocks, and the rows are the one before.
            axes = (
                a for a in reversed(nest) if reduction.lb not in forward_slice(body, index_of(a))
            )
            rows = next(axes, None)
            if rows and _gains(reduction, rows, body) and not vectorises_better_outside(nest[-1]):
                _jam(reduction, rows, body, OpBuilder.before(op))


def _only_reduction(axis: scf.ForOp) -> scf.ForOp | None:
    """The body's only loop, if it is a reduction that nothing with an effect is in or before."""
    inner = nests.loops_in(body_of(axis))
    if len(inner) != 1 or len(combiners_of(reduction := inner[0])) != 1:
        return None
    earlier = body_of(axis)[: body_of(axis).index(reduction)]
    effects = memref.StoreOp | memref.AllocOp | CheckOp
    return (
        None
        if any(isinstance(op, effects) for op in (*earlier, *body_of(reduction)))
        else reduction
    )


def _gains(reduction: scf.ForOp, rows: scf.ForOp, body: list[Operation]) -> bool:
    terms, by_row = body_of(reduction), forward_slice(body, index_of(rows)) - {index_of(rows)}
    if sum(map(cost_of, terms)) > CPU.max_jammed_cost or any(
        not by_row.isdisjoint(op.operands) for op in terms
    ):
        return False
    loads = [
        op for op in terms if isinstance(op, memref.LoadOp) and index_of(reduction) in op.indices
    ]
    is_shared = {index_of(rows) not in op.indices for op in loads}
    return is_shared == {True, False} and all(
        nests.stride_along(op, index_of(reduction)) == 1 for op in loads
    )


def _jam(reduction: scf.ForOp, rows: scf.ForOp, body: list[Operation], outside: OpBuilder) -> None:
    index, count = index_of(rows), rows.ub
    band, last = outside.index(outside.divide_up(count, ROWS)), outside.subtract(count, 1)
    rows.operands[1] = band
    step = outside.larger(band, 1)  # a step is positive even if there are no rows

    # What uses the row, or comes after the reduction, runs once for each row at the end.
    position, by_row = body.index(reduction), forward_slice(body, index)
    rest = [op for op in body[:position] if not by_row.isdisjoint(op.results)]
    rest += body[position + 1 :]

    builder = OpBuilder.before(reduction)
    # Rows past the end repeat the last one, and their totals are dropped.
    others = (builder.add(index, builder.multiply(band, k)) for k in range(1, ROWS))
    indices = [index, *(builder.index(builder.smaller(other, last)) for other in others)]
    totals = _jammed_reduction(reduction, index, indices, builder).results

    finish, inside = loops.new_loop(builder, index, count, step, "row", totals)
    total, *waiting = carried_args(finish)
    end_of(finish).operands = [*waiting, total]
    move(rest, inside)
    replace_op(reduction, total)
    index.replace_uses_with_if(index_of(finish), lambda use: use.operation in rest)


def _jammed_reduction(
    reduction: scf.ForOp, index: SSAValue, indices: list[SSAValue], builder: OpBuilder
) -> scf.ForOp:
    starts = [*reduction.iter_args] * len(indices)
    jammed, inside = loops.new_loop(
        builder, reduction.lb, reduction.ub, 1, index_of(reduction).name_hint, starts
    )
    Reduction(tuple(combiners_of(reduction) * ROWS)).mark(jammed)
    if MayBeTiny.is_on(reduction):
        MayBeTiny().mark(jammed)
    (carried,) = carried_args(reduction)
    own = forward_slice(body_of(reduction), index, carried)
    copies = [
        {index: row, carried: total, index_of(reduction): index_of(jammed)}
        for row, total in zip(indices, carried_args(jammed), strict=True)
    ]
    for op in body_of(reduction):
        if own.isdisjoint(op.results):
            shared = inside.insert(op.clone(copies[0]))
            for values in copies:
                values.update(zip(op.results, shared.results, strict=True))
        else:
            for values in copies:
                inside.insert(op.clone(values))
    (result,) = end_of(reduction).operands
    end_of(jammed).operands = [values[result] for values in copies]
    return jammed
