"""In a loop, compute arrays inside the reduction beside them, as for a convergence test.

tenfold.kernel (%i) in (n) { store %v, %u[%i] }        tenfold.kernel () in () {
tenfold.kernel () in () {                         =>     maximum (%i) in (n) {
  maximum (%i) in (n) { yield load %u[%i] }                store %v, %u[%i]; yield %v
}                                                      } }
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeGuard

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from tenfold.dialect.builder import Cursor
from tenfold.dialect.control_flow import blocks_of, is_in_loop
from tenfold.dialect.kernel.accesses import LoadOp
from tenfold.dialect.kernel.kernels import KernelOp
from tenfold.dialect.tensor.references import AllocOp, CheckOp, root_of
from tenfold.lowering.analysis.aliasing import Aliasing, roots_written_by
from tenfold.lowering.analysis.kernel_facts import points_of
from tenfold.lowering.cuda.persistent.regions import MAX_WORK
from tenfold.lowering.function_pass import SizedPass
from tenfold.lowering.fusion.merge_kernels import merge_in
from tenfold.lowering.transforms.loops import is_arithmetic, move


@dataclass(frozen=True)
class FuseReductionsPass(SizedPass):
    name = "tenfold-cuda-fuse-reductions"

    def rewrite(self, function: FuncOp) -> None:
        aliasing = Aliasing(function)
        for block in filter(is_in_loop, blocks_of(function)):
            for op in list(block.ops):
                if isinstance(op, KernelOp) and op.parent and (fold := _only_fold(op)):
                    _lift_next_statement(op, fold, aliasing)
                    while _fuse_previous(op, aliasing):
                        pass


def _only_fold(outer: KernelOp) -> KernelOp | None:
    fold = outer.body.block.first_op
    if outer.axes or not isinstance(fold, KernelOp) or outer.inner_kernels != [fold]:
        return None
    return fold if points_of(fold) <= MAX_WORK else None


def _is_alike(op: Operation | None, fold: KernelOp) -> TypeGuard[KernelOp]:
    return (
        isinstance(op, KernelOp)
        and op.extents == fold.extents
        and not any(isinstance(inner, KernelOp | CheckOp) for inner in op.body.walk())
    )


def _fuse_previous(outer: KernelOp, aliasing: Aliasing) -> bool:
    if not ((fold := _only_fold(outer)) and _is_alike(producer := outer.prev_op, fold)):
        return False
    move([producer], Cursor.before(fold))
    merge_in(outer.body.block, aliasing)
    if is_apart := len(outer.inner_kernels) > 1:
        move([producer], Cursor.before(outer))
    return not is_apart


def _lift_next_statement(outer: KernelOp, fold: KernelOp, aliasing: Aliasing) -> None:
    """If it fills a new array and does not need the result, like the next state beside its test."""
    passed: list[Operation] = [outer]
    op = outer.next_op
    while op is not None and (isinstance(op, LoadOp | AllocOp) or is_arithmetic(op)):
        passed, op = [*passed, op], op.next_op
    if not (_is_alike(op, fold) and isinstance(producer := outer.prev_op, KernelOp)):
        return
    used = {value for inner in op.walk() for value in inner.operands}
    needed = [each for each in passed if used.intersection(each.results)]
    changed = {near for root in roots_written_by(outer) for near in aliasing.roots_near(root)}
    if (
        not any(each.operands or each is outer for each in needed)
        and all(root.owner in needed for root in roots_written_by(op))
        and changed.isdisjoint(root_of(i.buffer) for i in op.walk() if isinstance(i, LoadOp))
    ):
        move(needed, Cursor.before(producer))
        move([op], Cursor.before(outer))
