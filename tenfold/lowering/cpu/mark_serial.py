"""Decide, while sizes are still known, which kernels in a loop are too small for threads."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.dialects.func import FuncOp

from tenfold.dialect.control_flow import blocks_of, is_in_loop
from tenfold.dialect.kernel.kernels import MATMUL, SERIAL, KernelOp
from tenfold.lowering.function_pass import SizedPass

# With no more points than this, a kernel would be one tile anyway.
MAX_SERIAL_POINTS = 4096


@dataclass(frozen=True)
class MarkSerialPass(SizedPass):
    """A marked kernel runs in line, with no call to the pool, and is neither split nor packed.

    So does a single fold of run-time length, such as the dot product in a triangular solve.
    """

    name = "tenfold-cpu-mark-serial"

    def rewrite(self, function: FuncOp) -> None:
        for block in filter(is_in_loop, blocks_of(function)):
            for kernel in block.ops:
                if isinstance(kernel, KernelOp) and _is_small(kernel):
                    kernel.attributes[SERIAL] = UnitAttr()
                    for op in kernel.walk():
                        op.attributes.pop(MATMUL, None)


def _is_small(kernel: KernelOp) -> bool:
    points = _points(kernel)
    if math.isinf(points):
        return all(extent == 1 for extent in kernel.extents)
    return 0 < points <= MAX_SERIAL_POINTS


def _points(kernel: KernelOp) -> float:
    if kernel.operands:
        return math.inf
    own = math.prod(extent for extent in kernel.extents if isinstance(extent, int))
    return own * max(sum(map(_points, kernel.inner_kernels)), 1) if own else 0
