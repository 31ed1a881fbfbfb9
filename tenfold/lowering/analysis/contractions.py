"""Recognises the contractions (matrix products) of a loop nest, for the passes that tile them."""

from dataclasses import dataclass
from itertools import permutations

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.elementwise import ELEMENTWISE_OPS
from tenfold.dialect.kernel.kernels import MATMUL, KernelOp
from tenfold.lowering.analysis.dataflow import computes, forward_slice
from tenfold.lowering.analysis.marks import combiners_of
from tenfold.lowering.analysis.nests import body_of, index_of


@dataclass(frozen=True)
class Contraction:
    """A reduction that adds up `left * right`. The nest's other axes are its batch."""

    reduction: scf.ForOp
    rows: scf.ForOp
    columns: scf.ForOp
    left: SSAValue
    """The factor that is the same for every column."""
    right: SSAValue
    """The factor that is the same for every row."""


def contractions_in(nest: list[scf.ForOp]) -> list[Contraction]:
    """The reductions marked `tenfold.matmul` that share their rows, as far in as those can be."""
    if len(nest) < 2:
        return []
    reductions = [op for op in body_of(nest[-1]) if MATMUL in op.attributes]
    for rows in reversed(nest[:-1]):
        found = (_recognise(reduction, rows, nest[-1]) for reduction in reductions)
        if contractions := [contraction for contraction in found if contraction is not None]:
            return contractions
    return []


def _recognise(reduction: Operation, rows: scf.ForOp, columns: scf.ForOp) -> Contraction | None:
    if not isinstance(reduction, scf.ForOp) or combiners_of(reduction) != ["add"]:
        return None
    body = body_of(reduction)
    if len(body) < 2 or not computes(body[-2], "multiply"):
        return None
    around = columns.body.block
    if any(op.regions or any(v.owner.parent is around for v in op.operands) for op in body):
        return None
    if reduction.lb in forward_slice(body_of(columns), index_of(rows)):
        return None  # that axis counts the pieces of a split reduction
    by_row, by_column = (forward_slice(body, index_of(a)) for a in (rows, columns))
    for left, right in (body[-2].operands, body[-2].operands[::-1]):
        if left not in by_column and right not in by_row:
            return Contraction(reduction, rows, columns, left, right)
    return None


def column_axes(reduction: KernelOp, kernel: KernelOp) -> list[int]:
    """The axes of a kernel that could be a contraction's columns, with another as its rows."""
    *body, end = reduction.body.ops
    factors = end.operands[0].owner
    if not isinstance(factors, ELEMENTWISE_OPS["multiply"]):
        return []
    moving = [forward_slice(body, axis) for axis in kernel.axes]
    return sorted(
        {
            column
            for row, column in permutations(range(len(moving)), 2)
            for left, right in permutations(factors.operands)
            if left not in moving[column] and right not in moving[row]
        }
    )
