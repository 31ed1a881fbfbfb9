"""Loop fusion: compute a loop's arrays inside the reduction beside them, as to test convergence.

tenfold.kernel (%i) in (n) { store %v, %u[%i] }        tenfold.kernel () in () {
tenfold.kernel () in () {                         =>     maximum (%i) in (n) {
  maximum (%i) in (n) { yield load %u[%i] }                store %v, %u[%i]; yield %v
}                                                      } }
"""

from typing import TypeGuard

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.kernel.accesses import LoadOp
from tenfold.dialect.kernel.kernels import KernelOp
from tenfold.dialect.tensor.references import AllocOp, CheckOp, root_of
from tenfold.lowering.analysis.aliasing import Aliasing, roots_written_by
from tenfold.lowering.analysis.dataflow import is_arithmetic, previous_statement, used_by
from tenfold.lowering.analysis.kernels import kernels_in_loops, leading_reduction, points_of
from tenfold.lowering.cuda.thresholds import GPU
from tenfold.lowering.function_pass import SizedPass
from tenfold.lowering.fusion.merge_kernels import merge_in
from tenfold.lowering.transforms.rewriting import move


class FuseReductionsPass(SizedPass):
    """Loop fusion: in a loop, merge statements into the reduction of their results."""

    name = "tenfold-cuda-fuse-reductions"

    def rewrite(self, function: FuncOp) -> None:
        aliasing = Aliasing(function)
        for outer in kernels_in_loops(function):
            if outer.parent and (reduction := _only_reduction(outer)):
                _lift_next_statement(outer, reduction, aliasing)
                while _fuse_previous(outer, aliasing):
                    pass


def _only_reduction(outer: KernelOp) -> KernelOp | None:
    reduction = None if outer.axes else leading_reduction(outer)
    return reduction if reduction and points_of(reduction) <= GPU.max_persistent_work else None


def _is_alike(op: Operation | None, reduction: KernelOp) -> TypeGuard[KernelOp]:
    return (
        isinstance(op, KernelOp)
        and op.extents == reduction.extents
        and not any(isinstance(inner, KernelOp | CheckOp) for inner in op.body.walk())
    )


def _fuse_previous(outer: KernelOp, aliasing: Aliasing) -> bool:
    reduction, producer = _only_reduction(outer), previous_statement(outer)
    if reduction is None or not _is_alike(producer, reduction):
        return False
    move([producer], OpBuilder.before(reduction))
    merge_in(outer.body.block, aliasing)
    if is_apart := len(outer.inner_kernels) > 1:
        move([producer], OpBuilder.before(outer))
    return not is_apart


def _lift_next_statement(outer: KernelOp, reduction: KernelOp, aliasing: Aliasing) -> None:
    """Move the next statement above the reduction, if it fills a new array and needs no result."""
    passed: list[Operation] = [outer]
    op = outer.next_op
    while op is not None and (isinstance(op, LoadOp | AllocOp) or is_arithmetic(op)):
        passed, op = [*passed, op], op.next_op
    if not (
        _is_alike(op, reduction) and isinstance(producer := previous_statement(outer), KernelOp)
    ):
        return
    used = set(used_by(op))
    needed = [each for each in passed if used.intersection(each.results)]
    changed = aliasing.roots_changed_by(outer)
    if (
        not any(each.operands or each is outer for each in needed)
        and all(root.owner in needed for root in roots_written_by(op))
        and changed.isdisjoint(root_of(i.buffer) for i in op.walk() if isinstance(i, LoadOp))
    ):
        move(needed, OpBuilder.before(producer))
        move([op], OpBuilder.before(outer))
