"""Note, while sizes are still known, which loops may not run at all."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.dialects.func import FuncOp

from tenfold.dialect.kernel.accesses import LoadOp
from tenfold.dialect.kernel.kernels import MAY_BE_EMPTY, KernelOp, kernels_around
from tenfold.lowering.function_pass import SizedPass


@dataclass(frozen=True)
class MarkEmptyPass(SizedPass):
    """A marked kernel keeps its loads: an empty array has no element to read ahead of the loop."""

    name = "tenfold-cpu-mark-empty"

    def rewrite(self, function: FuncOp) -> None:
        for kernel in function.walk():
            if isinstance(kernel, KernelOp) and _may_be_empty(kernel) and _repeats_a_load(kernel):
                kernel.attributes[MAY_BE_EMPTY] = UnitAttr()


def _may_be_empty(kernel: KernelOp) -> bool:
    # An outermost parallel kernel is cut into tiles, and none of those is empty.
    is_tiled = not (kernels_around(kernel) or kernel.results or kernel.sequential)
    return not is_tiled and (0 in kernel.extents or bool(kernel.dynamic_extents))


def _repeats_a_load(kernel: KernelOp) -> bool:
    """Any other kernel has nothing to hoist, and shares its machine code with longer ones."""
    loads = (op for op in kernel.walk() if isinstance(op, LoadOp))
    return any(axis not in load.operands for load in loads for axis in kernel.axes)
