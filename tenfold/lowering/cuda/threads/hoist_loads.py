"""Instruction scheduling: start loads before the slow arithmetic that they do not need.

    a = load x[i]; p = a / m                 a = load x[i]; b = load y[i]
    b = load y[i]; q = b / m        ->       p = a / m; q = b / m

A division, a root or a math function branches to a slow path, and ptxas moves no load above a
branch. So a thread would wait for memory once for each load, and not once for all.
"""

import math

from xdsl.dialects.builtin import VectorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.primitives import PRIMITIVES
from tenfold.dialect.target.gpu import LaunchOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.cost import cost_of
from tenfold.lowering.analysis.dataflow import backward_slice, is_arithmetic
from tenfold.lowering.analysis.nests import Load
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms.rewriting import move

SLOW_COST = PRIMITIVES["divide"].cost
# What the loads that are started early may take of a thread's registers.
MAX_BYTES = 64


class HoistLoadsPass(FunctionPass):
    """Instruction scheduling: start loads before the slow arithmetic that they do not need."""

    name = "tenfold-cuda-hoist-loads"

    def rewrite(self, function: FuncOp) -> None:
        launches = (op for op in host_ops(function) if isinstance(op, LaunchOp))
        for block in [block for launch in launches for block in launch.walk_blocks()]:
            _hoist_in(block)


def _hoist_in(block: Block) -> None:
    """Hoist a block's loads. Each passes only arithmetic and other loads, so it runs as often."""
    passed: dict[Operation, None] = {}  # from a slow op on, in order
    room = MAX_BYTES
    for op in list(block.ops):
        if isinstance(op, Load):
            *needed, _ = backward_slice(op.results[0], [*passed, op])
            size = _bytes_of(op)
            if passed and size <= room and not any(map(_is_slow, needed)):
                move([*needed, op], OpBuilder.before(next(iter(passed))))
                room -= size
                for each in needed:
                    del passed[each]
            elif passed:
                passed[op] = None
        elif not is_arithmetic(op):
            passed, room = {}, MAX_BYTES
        elif passed or _is_slow(op):
            passed[op] = None


def _is_slow(op: Operation) -> bool:
    return isinstance(op, Load) or cost_of(op) >= SLOW_COST


def _bytes_of(load: Operation) -> int:
    type = load.results[0].type
    lanes = math.prod(type.get_shape()) if isinstance(type, VectorType) else 1
    return max(lanes * dtype_of(type).itemsize, 4)
