"""Note, while sizes are still known, which loops may not run at all."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.dialects.func import FuncOp

from tenfold.dialect.kernels import MAY_BE_EMPTY, KernelOp, kernels_around
from tenfold.lowering.function_pass import SizedPass


@dataclass(frozen=True)
class MarkEmptyPass(SizedPass):
    """A marked kernel keeps its loads: an empty array has no element to read ahead of the loop."""

    name = "tenfold-cpu-mark-empty"

    def rewrite(self, function: FuncOp) -> None:
        for kernel in function.walk():
            if isinstance(kernel, KernelOp) and _may_be_empty(kernel):
                kernel.attributes[MAY_BE_EMPTY] = UnitAttr()


def _may_be_empty(kernel: KernelOp) -> bool:
    if 0 in kernel.extents:
        return True
    # An outermost parallel kernel is cut into tiles along its run-time extents, and none is empty.
    is_tiled = not (kernels_around(kernel) or kernel.results or kernel.sequential)
    return bool(kernel.dynamic_extents) and not is_tiled
