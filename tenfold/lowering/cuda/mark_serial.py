"""Serialization: mark the kernels in a loop that are too small to launch.

    scf.for ... { kernel in (3) {...} }   ->   scf.for ... { kernel in (3) {...} {#tenfold.serial} }

A marked kernel counts as scalar code, so a loop of such kernels is one launch.
"""

from xdsl.dialects.func import FuncOp

from tenfold.dialect.attributes import Serial
from tenfold.dialect.kernel.accesses import StoreOp
from tenfold.dialect.kernel.kernels import KernelOp
from tenfold.dialect.tensor.references import AllocOp, CheckOp
from tenfold.lowering.analysis.kernels import (
    is_static_kernel,
    kernels_in,
    kernels_in_loops,
    total_points,
)
from tenfold.lowering.function_pass import SizedPass
from tenfold.lowering.transforms.reductions import demote_contractions

# One thread gets through this many points in about the time that a launch takes.
MAX_SERIAL_POINTS = 32


class CudaMarkSerialPass(SizedPass):
    """Serialization: mark the kernels in a loop that one thread runs faster than a launch."""

    name = "tenfold-cuda-mark-serial"

    def rewrite(self, function: FuncOp) -> None:
        for kernel in filter(_suits_one_thread, kernels_in_loops(function)):
            demote_contractions(kernel)
            for op in kernels_in(kernel):
                Serial().mark(op)


def _suits_one_thread(kernel: KernelOp) -> bool:
    """Whether it is tiny. Scalar code stops at a failed check, where a kernel must still store."""
    kinds = set(map(type, kernel.walk()))
    return (
        is_static_kernel(kernel)
        and AllocOp not in kinds
        and not {CheckOp, StoreOp} <= kinds
        and total_points(kernel) <= MAX_SERIAL_POINTS
    )
