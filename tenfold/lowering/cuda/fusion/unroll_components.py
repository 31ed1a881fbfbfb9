"""Unroll-and-jam of a kernel over a few components, such as x, y and z, that each reduce.

    kernel (%i) in (n) {                          kernel (%i) in (n) {
      kernel (%j) in (m) { row[j] = ... }           %x, %y, %z = add add add (%j) in (m) {
      kernel (%c) in (3) {                    ->      ...
        out[i, c] = add (%j) in (m) { ... }         }
      }                                             out[i, 0] = %x; out[i, 1] = %y; out[i, 2] = %z
    }                                             }

A group shares the outermost loops of its point, and three iterations would leave it idle. The
reductions then merge with each other, and with what computes their terms.
"""

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from tenfold.dialect.attributes import Attention
from tenfold.dialect.builder import OpBuilder, erase
from tenfold.dialect.kernel.accesses import AddressedOp
from tenfold.dialect.kernel.kernels import KernelOp, contraction_in
from tenfold.lowering.analysis.cost import is_tiny
from tenfold.lowering.analysis.kernels import host_kernels
from tenfold.lowering.function_pass import SizedPass
from tenfold.lowering.fusion.merge_kernels import MergeKernelsPass
from tenfold.lowering.transforms.kernels import shift_axis
from tenfold.lowering.transforms.rewriting import move


class UnrollComponentsPass(SizedPass):
    """Unroll-and-jam: unroll a kernel over a few components, and merge their reductions."""

    name = "tenfold-cuda-unroll-components"

    def rewrite(self, function: FuncOp) -> None:
        outer = (kernel for kernel in host_kernels(function) if not Attention.is_on(kernel))
        chosen = [inner for kernel in outer for inner in filter(_suits, kernel.inner_kernels)]
        for kernel in chosen:
            _unroll(kernel)
        if chosen:
            MergeKernelsPass().rewrite(function)


def _suits(kernel: KernelOp) -> bool:
    reductions = kernel.inner_kernels
    if kernel.results or kernel.sequential or len(kernel.axes) != 1 or not reductions:
        return False
    return (
        is_tiny(kernel.extents[0])
        and all(reduction.results and not contraction_in(reduction) for reduction in reductions)
        and all(_steps_evenly(use.operation) for use in kernel.axes[0].uses)
    )


def _steps_evenly(op: Operation) -> bool:
    return isinstance(op, AddressedOp) and all(isinstance(s, int) for s, _ in op.address.terms)


def _unroll(kernel: KernelOp) -> None:
    (count,), builder = kernel.extents, OpBuilder.before(kernel)
    assert isinstance(count, int)
    bodies = [builder.insert(kernel.clone()) for _ in range(count)]
    for component, copy in enumerate(bodies):
        shift_axis(copy.axes[0], component, is_fixed=True)
    # No iteration touches what another stores, so they may advance in step.
    for ops in zip(*(list(copy.body.ops) for copy in bodies), strict=True):
        move(ops, builder)
    for copy in (*bodies, kernel):
        erase(copy)
