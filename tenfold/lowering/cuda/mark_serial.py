"""Decide, while sizes are still known, which kernels in a loop are too small to launch."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.dialects.func import FuncOp

from tenfold.dialect.control_flow import blocks_of, is_in_loop
from tenfold.dialect.kernel.accesses import StoreOp
from tenfold.dialect.kernel.kernels import SERIAL, KernelOp
from tenfold.dialect.tensor.references import AllocOp, CheckOp
from tenfold.lowering.analysis.kernel_facts import points_of
from tenfold.lowering.function_pass import SizedPass

# One thread gets through this many points in about the time that a launch takes.
MAX_SERIAL_POINTS = 32


@dataclass(frozen=True)
class CudaMarkSerialPass(SizedPass):
    """A marked kernel counts as scalar code, so a loop of such kernels is one launch."""

    name = "tenfold-cuda-mark-serial"

    def rewrite(self, function: FuncOp) -> None:
        for block in filter(is_in_loop, blocks_of(function)):
            for kernel in block.ops:
                if isinstance(kernel, KernelOp) and _suits_one_thread(kernel):
                    for op in kernel.walk():
                        if isinstance(op, KernelOp):
                            op.attributes = {SERIAL: UnitAttr()}


def _suits_one_thread(kernel: KernelOp) -> bool:
    """Scalar code stops at a failed check, but a kernel with a check must finish its stores."""
    ops = list(kernel.walk())
    kinds = set(map(type, ops))
    return (
        not any(op.operands for op in ops if isinstance(op, KernelOp))
        and AllocOp not in kinds
        and not {CheckOp, StoreOp} <= kinds
        and _points(kernel) <= MAX_SERIAL_POINTS
    )


def _points(kernel: KernelOp) -> int:
    return points_of(kernel) * max(sum(map(_points, kernel.inner_kernels)), 1)
