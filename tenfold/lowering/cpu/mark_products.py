"""Find the matrix products that are thin or symmetric, while their sizes are still known."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.dialects.builtin import IntegerAttr, UnitAttr, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.kernel.accesses import LoadOp
from tenfold.dialect.kernel.kernels import MATMUL, SYMMETRIC, THIN, KernelOp
from tenfold.dialect.sizes import Size
from tenfold.dialect.tensor.values import ConvertOp
from tenfold.lowering.analysis.kernel_facts import points_of
from tenfold.lowering.analysis.tensors import likely_extent
from tenfold.lowering.function_pass import SizedPass

THIN_COLUMNS = (4, 8, 16)
# Fewer multiplications do not repay code of their own.
MIN_THIN_WORK = 1 << 20


@dataclass(frozen=True)
class MarkProductsPass(SizedPass):
    """`tenfold-cpu-matmul` then takes narrower vectors, or computes only half of the sums."""

    name = "tenfold-cpu-mark-products"

    def rewrite(self, function: FuncOp) -> None:
        for kernel in host_ops(function):
            if isinstance(kernel, KernelOp) and len(kernel.inner_kernels) == 1:
                (fold,) = kernel.inner_kernels
                if MATMUL in fold.attributes and len(kernel.axes) >= 2:
                    _mark(fold, kernel)


def _mark(fold: KernelOp, kernel: KernelOp) -> None:
    columns = likely_extent(Size.of(kernel.extents[-1]))
    if columns <= THIN_COLUMNS[-1] and points_of(kernel) * points_of(fold) >= MIN_THIN_WORK:
        fold.attributes[THIN] = IntegerAttr(min(n for n in THIN_COLUMNS if n >= columns), i64)
    elif kernel.extents[-2] == kernel.extents[-1] and _is_symmetric(fold, kernel):
        fold.attributes[SYMMETRIC] = UnitAttr()


def _is_symmetric(fold: KernelOp, kernel: KernelOp) -> bool:
    (row, column), ops = kernel.axes[-2:], list(fold.body.block.ops)
    if len(ops) < 2 or len(factors := ops[-2].operands) != 2:
        return False
    for left, right in (factors, factors[::-1]):
        if (line := _line(left, row, column)) and line == _line(right, column, row):
            return True
    return False


def _line(factor: SSAValue, own: SSAValue, other: SSAValue) -> Hashable:
    """Says what the factor reads for one index on its `own` axis, but not which axis that is."""
    op = factor.owner
    if isinstance(op, ConvertOp):
        return (source := _line(op.input, own, other)) and (factor.type, source)
    if not isinstance(op, LoadOp) or own not in op.operands or other in op.operands:
        return None
    terms = frozenset((s, None if index is own else index) for s, index in op.address.terms)
    return op.buffer, terms, op.address.constant
