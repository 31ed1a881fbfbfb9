"""Unroll a kernel over a few components, such as x, y and z, if each of them takes a fold.

    kernel (%i) in (n) {                          kernel (%i) in (n) {
      kernel (%j) in (m) { row[j] = ... }           %x, %y, %z = add add add (%j) in (m) {
      kernel (%c) in (3) {                    ->      ...
        out[i, c] = add (%j) in (m) { ... }         }
      }                                             out[i, 0] = %x; out[i, 1] = %y; out[i, 2] = %z
    }                                             }

A team shares the outermost loops of its point, and three iterations would leave it idle. The folds
then merge with each other, and with what computes their terms.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.kernel.accesses import Address, AddressedOp
from tenfold.dialect.kernel.kernels import ATTENTION, KernelOp
from tenfold.lowering.function_pass import SizedPass
from tenfold.lowering.fusion.merge_kernels import MergeKernelsPass
from tenfold.lowering.transforms import loops


@dataclass(frozen=True)
class UnrollComponentsPass(SizedPass):
    name = "tenfold-cuda-unroll-components"

    def rewrite(self, function: FuncOp) -> None:
        kernels = (op for op in host_ops(function) if isinstance(op, KernelOp))
        outer = (kernel for kernel in kernels if ATTENTION not in kernel.attributes)
        chosen = [inner for kernel in outer for inner in filter(_suits, kernel.inner_kernels)]
        for kernel in chosen:
            _unroll(kernel)
        if chosen:
            MergeKernelsPass().rewrite(function)


def _suits(kernel: KernelOp) -> bool:
    folds = kernel.inner_kernels
    if kernel.results or kernel.sequential or len(kernel.axes) != 1 or not folds:
        return False
    return (
        loops.is_tiny(kernel.extents[0])
        and all(fold.results and not fold.attributes for fold in folds)
        and all(_steps_evenly(use.operation) for use in kernel.axes[0].uses)
    )


def _steps_evenly(op: Operation) -> bool:
    return isinstance(op, AddressedOp) and all(isinstance(s, int) for s, _ in op.address.terms)


def _unroll(kernel: KernelOp) -> None:
    (count,), cursor = kernel.extents, Cursor.before(kernel)
    assert isinstance(count, int)
    bodies = []
    for component in range(count):
        copy = cursor.insert(kernel.clone())
        (axis,) = copy.axes
        for op in {use.operation for use in axis.uses}:
            assert isinstance(op, AddressedOp)
            terms = tuple(term for term in op.address.terms if term[1] is not axis)
            op.address = Address(
                terms, op.address.constant + component * op.address.stride_of(axis)
            )
        bodies.append(copy)
    # No iteration touches what another stores, so they may advance in step.
    for ops in zip(*(list(copy.body.ops) for copy in bodies), strict=True):
        loops.move(ops, cursor)
    for copy in (*bodies, kernel):
        erase(copy)
