"""Move work out of the loops that it does not depend on."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, partial

from xdsl.dialects import memref, scf, vector
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.traits import is_side_effect_free

from tenfold.dialect.control_flow import host_ops
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms.loops import Load, body_of, buffer_of, buffers_touched, is_pinned


@dataclass(frozen=True)
class HoistPass(FunctionPass):
    """Hoist invariant arithmetic, loads and allocations as far as the top of their tile.

    LLVM cannot do this for loads, nor for math with a slow path. It is safe here because a tile
    is never empty, and a load stays put if its view is pinned because its loop may not run.
    """

    name = "tenfold-hoist"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            if isinstance(op, scf.ParallelOp):
                _hoist_within(op)


def _hoist_within(parent: scf.ParallelOp | scf.ForOp) -> None:
    for loop in body_of(parent):
        if not isinstance(loop, scf.ForOp):
            continue
        _hoist_within(loop)
        block, outside = loop.body.block, parent.body.block
        stored = cache(partial(_buffers_stored, loop))  # few loops have a load to hoist
        for op in body_of(loop):
            if any(value.owner is block or value.owner.parent is block for value in op.operands):
                continue
            if isinstance(op, Load) and buffer_of(op.operands[0]) in stored():
                continue
            if isinstance(op, memref.DeallocOp):
                op.detach()
                outside.insert_op_after(op, loop)
            elif _is_movable(op):
                op.detach()
                outside.insert_op_before(op, loop)


def _buffers_stored(loop: scf.ForOp) -> set[SSAValue]:
    _, stored = buffers_touched(loop)
    return stored


def _is_movable(op: Operation) -> bool:
    if isinstance(op, Load):
        return not is_pinned(op.operands[0])
    if isinstance(op, memref.AllocOp | vector.CreateMaskOp):
        return True
    return not op.regions and is_side_effect_free(op)
