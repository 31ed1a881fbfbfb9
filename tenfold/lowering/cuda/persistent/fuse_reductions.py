"""In a loop, compute an array inside the reduction that follows it, as for a convergence test.

tenfold.kernel (%i) in (n) { store %v, %u[%i] }        tenfold.kernel () in () {
tenfold.kernel () in () {                         =>     maximum (%i) in (n) {
  maximum (%i) in (n) { yield load %u[%i] }                store %v, %u[%i]; yield %v
}                                                      } }
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from tenfold.dialect.cursor import Cursor
from tenfold.dialect.flow import blocks_of, is_in_loop
from tenfold.dialect.kernels import KernelOp
from tenfold.dialect.references import CheckOp
from tenfold.lowering.aliasing import Aliasing
from tenfold.lowering.cuda.persistent.regions import MAX_WORK
from tenfold.lowering.function_pass import SizedPass
from tenfold.lowering.kernel_facts import points_of
from tenfold.lowering.loops import move
from tenfold.lowering.merge_kernels import merge_in


@dataclass(frozen=True)
class FuseReductionsPass(SizedPass):
    name = "tenfold-cuda-fuse-reductions"

    def rewrite(self, function: FuncOp) -> None:
        aliasing = Aliasing(function)
        for block in filter(is_in_loop, blocks_of(function)):
            for op in list(block.ops):
                if isinstance(op, KernelOp) and isinstance(first := op.prev_op, KernelOp):
                    _fuse(first, op, aliasing)


def _fuse(producer: KernelOp, outer: KernelOp, aliasing: Aliasing) -> None:
    fold = outer.body.block.first_op
    if outer.axes or not isinstance(fold, KernelOp) or outer.inner_kernels != [fold]:
        return
    is_plain = not any(isinstance(op, KernelOp | CheckOp) for op in producer.body.walk())
    if is_plain and producer.extents == fold.extents and points_of(fold) <= MAX_WORK:
        move([producer], Cursor.before(fold))
        merge_in(outer.body.block, aliasing)
        if len(outer.inner_kernels) > 1:
            move([producer], Cursor.before(outer))
