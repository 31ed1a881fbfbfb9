"""Mark the folds that `tenfold-split-folds` should cut into blocks, while sizes are still known."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import FuncOp

from tenfold.dialect.accesses import LoadOp, StoreOp
from tenfold.dialect.kernels import MATMUL, SPLIT, KernelOp
from tenfold.dialect.references import CheckOp
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.merge_kernels import MAX_ROW_ELEMENTS

# This many long rows keep the threads busy as they are.
ENOUGH_ROWS = 64


@dataclass(frozen=True)
class MarkSplitsPass(FunctionPass):
    """`rows`: there is too little else for threads to share. `columns`: the fold strides across
    memory, so it should finish a few whole rows before it goes on to the next.
    """

    name = "tenfold-mark-splits"

    def rewrite(self, function: FuncOp) -> None:
        for kernel in function.body.block.ops:
            if not isinstance(kernel, KernelOp) or kernel.sequential:
                continue
            if any(
                isinstance(op, StoreOp) for inner in kernel.inner_kernels for op in inner.walk()
            ):
                continue
            for fold in kernel.inner_kernels:
                if _stands_alone(fold, kernel) and (kind := _kind_of_split(fold, kernel)):
                    fold.attributes[SPLIT] = StringAttr(kind)


def _stands_alone(fold: KernelOp, kernel: KernelOp) -> bool:
    """Whether the fold could run before its kernel: it takes nothing from it but the axes."""
    block = kernel.body.block
    return MATMUL not in fold.attributes and not any(
        isinstance(op, CheckOp) or any(value.owner.parent is block for value in op.operands)
        for op in fold.body.walk()
    )


def _points(kernel: KernelOp) -> int:
    return math.prod(extent for extent in kernel.extents if isinstance(extent, int))


def _kind_of_split(fold: KernelOp, kernel: KernelOp) -> str | None:
    if _points(kernel) <= 1:
        return "rows"
    axes = (*kernel.axes, *fold.axes)
    addresses = [op.address for op in fold.walk() if isinstance(op, LoadOp)]
    streamed = [address for address in addresses if all(map(address.stride_of, axes))]
    if streamed and all(
        abs(address.stride_of(kernel.axes[-1])) < abs(address.stride_of(fold.axes[-1]))
        for address in streamed
    ):
        return "columns"
    return "rows" if _points(kernel) < ENOUGH_ROWS and _points(fold) > MAX_ROW_ELEMENTS else None
