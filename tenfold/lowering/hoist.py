"""Move work out of the loops that it does not depend on."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import memref, scf, vector
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.traits import is_side_effect_free

from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.loops import body_of


@dataclass(frozen=True)
class HoistPass(FunctionPass):
    """Hoist invariant arithmetic and loads as far as the top of their tile.

    LLVM cannot do this for loads, nor for math with a slow path. It is safe here because a tile
    is never empty, and no iteration stores to an element that the others load.
    """

    name = "tenfold-hoist"

    def rewrite(self, function: FuncOp) -> None:
        for op in function.body.block.ops:
            if isinstance(op, scf.ParallelOp):
                _hoist_within(op)


def _hoist_within(parent: scf.ParallelOp | scf.ForOp) -> None:
    for loop in body_of(parent):
        if not isinstance(loop, scf.ForOp):
            continue
        _hoist_within(loop)
        block = loop.body.block
        for op in body_of(loop):
            owners = (operand.owner for operand in op.operands)
            if not any(o is block or o.parent is block for o in owners) and _is_movable(op):
                op.detach()
                parent.body.block.insert_op_before(op, loop)


def _is_movable(op: Operation) -> bool:
    if isinstance(op, memref.LoadOp | vector.TransferReadOp | vector.CreateMaskOp):
        return True
    return not op.regions and is_side_effect_free(op)
