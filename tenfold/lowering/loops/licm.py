"""Loop-invariant code motion (LICM), as far as the top of a tile.

    for i: for j: y[i, j] = exp(a[i]) * x[j]   ->   for i: e = exp(a[i]); for j: y[i, j] = e * x[j]

LLVM cannot do this for loads, nor for math with a slow path. It is safe here because a tile is
never empty, and a load stays put if its view is pinned because its loop may not run.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial

from xdsl.dialects import memref, scf, vector
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.traits import is_side_effect_free

from tenfold.dialect.attributes import Pinned
from tenfold.dialect.control_flow import host_ops
from tenfold.lowering.analysis.nests import Load, body_of, buffer_of, buffers_touched
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms.rewriting import hoist_invariants


class LicmPass(FunctionPass):
    """Loop-invariant code motion: hoist arithmetic, loads and allocations within each tile."""

    name = "tenfold-hoist"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            if isinstance(op, scf.ParallelOp):
                _hoist_within(op)


def _hoist_within(parent: scf.ParallelOp | scf.ForOp) -> None:
    for loop in body_of(parent):
        if isinstance(loop, scf.ForOp):
            _hoist_within(loop)
            touched = cache(partial(buffers_touched, loop))  # few loops have a load to hoist
            hoist_invariants(loop, body_of(loop), partial(_is_movable, touched=touched))


def _is_movable(op: Operation, touched: Callable[[], Sequence[set[SSAValue]]]) -> bool:
    if isinstance(op, Load):
        _, stored = touched()
        return buffer_of(op.operands[0]) not in stored and not Pinned.is_on(op.operands[0].owner)
    if isinstance(op, memref.AllocOp | memref.DeallocOp | vector.CreateMaskOp):
        return True
    return not op.regions and is_side_effect_free(op)
