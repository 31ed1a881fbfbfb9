"""Recognising the matrix products of a nest, for the passes that tile them on each device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.builder import Cursor
from tenfold.dialect.elementwise import ELEMENTWISE_OPS
from tenfold.dialect.kernel.kernels import MATMUL, KernelOp
from tenfold.lowering.transforms import loops


@dataclass(frozen=True)
class Product:
    """A fold that adds up `left * right`. The nest's other axes are its batch."""

    fold: scf.ForOp
    rows: scf.ForOp
    columns: scf.ForOp
    left: SSAValue
    """The factor that is the same for every column."""
    right: SSAValue
    """The factor that is the same for every row."""

    def bounds_at(
        self, cursor: Cursor, indices: Mapping[SSAValue, SSAValue]
    ) -> tuple[SSAValue, SSAValue]:
        """Those of a fold that was split depend on the batch, which counts its pieces."""
        fold, values = self.fold, dict(indices)
        for op in ops_behind(fold.ub, loops.body_of(self.columns)):
            cursor.insert(op.clone(values))
        return values.get(fold.lb, fold.lb), values.get(fold.ub, fold.ub)


def products_in(nest: list[scf.ForOp]) -> list[Product]:
    """Those of the folds marked `tenfold.matmul` that have the same rows, as far in as can be."""
    if len(nest) < 2:
        return []
    folds = [op for op in loops.body_of(nest[-1]) if MATMUL in op.attributes]
    for rows in reversed(nest[:-1]):
        found = (_recognise(fold, rows, nest[-1]) for fold in folds)
        if products := [product for product in found if product is not None]:
            return products
    return []


def _recognise(fold: Operation, rows: scf.ForOp, columns: scf.ForOp) -> Product | None:
    if not isinstance(fold, scf.ForOp) or loops.combiners_of(fold) != ["add"]:
        return None
    body = loops.body_of(fold)
    if len(body) < 2 or not loops.computes(body[-2], "multiply"):
        return None
    around = columns.body.block
    if any(op.regions or any(v.owner.parent is around for v in op.operands) for op in body):
        return None
    if fold.lb in loops.dependents(loops.body_of(columns), loops.index_of(rows)):
        return None  # that axis counts the pieces of a split fold
    by_row, by_column = (loops.dependents(body, loops.index_of(a)) for a in (rows, columns))
    for left, right in (body[-2].operands, body[-2].operands[::-1]):
        if left not in by_column and right not in by_row:
            return Product(fold, rows, columns, left, right)
    return None


def column_axes(fold: KernelOp, kernel: KernelOp) -> list[int]:
    """Those of the kernel's axes that could be a product's columns, with another as its rows."""
    *body, end = fold.body.ops
    factors = end.operands[0].owner
    if not isinstance(factors, ELEMENTWISE_OPS["multiply"]):
        return []
    moving = [loops.dependents(body, axis) for axis in kernel.axes]
    return sorted(
        {
            column
            for row, column in permutations(range(len(moving)), 2)
            for left, right in permutations(factors.operands)
            if left not in moving[column] and right not in moving[row]
        }
    )


def ops_behind(value: SSAValue, ops: Sequence[Operation]) -> list[Operation]:
    """Those of `ops` that it takes to compute `value`, in their order."""
    needed = {value}
    found: list[Operation] = []
    for op in reversed(ops):
        if not needed.isdisjoint(op.results):
            needed.update(op.operands)
            found.insert(0, op)
    return found
