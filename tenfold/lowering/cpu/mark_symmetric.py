"""Find the products of a matrix with its own transpose, while their sizes are still known."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from tenfold.dialect.accesses import LoadOp
from tenfold.dialect.flow import host_ops
from tenfold.dialect.kernels import MATMUL, SYMMETRIC, KernelOp
from tenfold.dialect.values import ConvertOp
from tenfold.lowering.function_pass import FunctionPass


@dataclass(frozen=True)
class MarkSymmetricPass(FunctionPass):
    """`tenfold-cpu-matmul` then computes only one half of the sums, if they are deep."""

    name = "tenfold-cpu-mark-symmetric"

    def rewrite(self, function: FuncOp) -> None:
        if function.sym_visibility is not None:
            return  # its sizes are no longer known
        for kernel in host_ops(function):
            if isinstance(kernel, KernelOp) and len(kernel.inner_kernels) == 1:
                (fold,) = kernel.inner_kernels
                if _is_square_product(fold, kernel) and _is_symmetric(fold, kernel):
                    fold.attributes[SYMMETRIC] = UnitAttr()


def _is_square_product(fold: KernelOp, kernel: KernelOp) -> bool:
    is_product = MATMUL in fold.attributes and len(kernel.axes) >= 2
    return is_product and kernel.extents[-2] == kernel.extents[-1]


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
