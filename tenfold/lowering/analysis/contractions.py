"""The rows and columns of a `tenfold.contract`, which follow from the axes that its operands use.

MLIR's `linalg` infers a contraction's dimensions from its indexing maps in the same manner.
"""

from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.ir import SSAValue

from tenfold.dialect.attributes import Reduction
from tenfold.dialect.kernel.kernels import ContractOp, contraction_in
from tenfold.lowering.analysis.dataflow import forward_slice
from tenfold.lowering.analysis.nests import body_of, child_loops, index_of, parent_loop


@dataclass(frozen=True)
class Contraction:
    """A contraction over one K loop, with its rows and columns. Other axes are its batch."""

    op: ContractOp
    reduction: scf.ForOp
    rows: scf.ForOp
    columns: scf.ForOp
    left: SSAValue
    """The factor that is the same for every column."""
    right: SSAValue
    """The factor that is the same for every row."""


def factors_along(
    op: ContractOp, row: SSAValue, column: SSAValue
) -> tuple[SSAValue, SSAValue] | None:
    """The left and the right factor, if these two indices can be the row and the column."""
    assert op.parent is not None
    by_row, by_column = (forward_slice(op.parent.ops, index) for index in (row, column))
    pairs = (op.left, op.right), (op.right, op.left)
    return next(((a, b) for a, b in pairs if a not in by_column and b not in by_row), None)


def contractions_in(nest: list[scf.ForOp]) -> list[Contraction]:
    """The contractions that can be tiled together. The columns are the nest's last axis."""
    if len(nest) < 2:
        return []
    *outer, columns = nest
    ops = [op for op in map(contraction_in, child_loops(columns)) if op and _is_separable(op)]
    for rows in reversed(outer):
        found = [
            Contraction(op, parent_loop(op), rows, columns, *factors)
            for op in ops
            # After split-K, the axis that the K loop's bounds follow counts the pieces.
            if parent_loop(op).lb not in forward_slice(body_of(columns), index_of(rows))
            if (factors := factors_along(op, index_of(rows), index_of(columns)))
        ]
        if found:
            return found
    return []


def _is_separable(op: ContractOp) -> bool:
    """Whether the factors can be computed elsewhere, from the indices alone."""
    reduction = parent_loop(op)
    return Reduction.is_on(reduction) and not any(
        inner.regions or any(value.owner.parent is reduction.parent for value in inner.operands)
        for inner in body_of(reduction)
    )
