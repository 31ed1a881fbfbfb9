"""Decide, while sizes are still known, which folds are too short to be worth a vector."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.traits import Pure

from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.kernel.accesses import ClampOp
from tenfold.dialect.kernel.kernels import ACROSS, MATMUL, MAY_BE_TINY, SERIAL, SHORT, KernelOp
from tenfold.dialect.sizes import Size
from tenfold.dialect.types import dtype_of, kind_of
from tenfold.lowering.analysis.kernel_facts import points_of
from tenfold.lowering.analysis.tensors import likely_extent
from tenfold.lowering.function_pass import SizedPass

# Loading this many terms lane by lane takes about as long as combining the lanes of one vector.
MAX_SHORT_TERMS = 12
# Fewer folds would not repay machine code of their own.
MIN_FOLDS = 8192
# The axis around the folds must fill a few vectors.
MIN_LANES = 16


@dataclass(frozen=True)
class MarkShortFoldsPass(SizedPass):
    """Mark the folds, and the kernel around them whose last axis is to be the vector instead."""

    name = "tenfold-cpu-mark-short-folds"

    def rewrite(self, function: FuncOp) -> None:
        for kernel in host_ops(function):
            if isinstance(kernel, KernelOp) and SERIAL not in kernel.attributes:
                _mark(kernel, 1)
            for fold in kernel.walk() if isinstance(kernel, KernelOp) else ():
                if isinstance(fold, KernelOp) and _follows_arguments(fold, function):
                    fold.attributes[MAY_BE_TINY] = UnitAttr()


def _mark(kernel: KernelOp, repeats: int) -> bool:
    """Choose the innermost kernels that will do, and say whether there were any."""
    repeats *= points_of(kernel)
    marked = [_mark(inner, repeats) for inner in kernel.inner_kernels]
    if not marked or any(marked):
        return any(marked)
    inner = (op for op in kernel.body.walk() if isinstance(op, KernelOp))
    innermost = [op for op in inner if not op.inner_kernels]
    are_short = repeats >= MIN_FOLDS and all(map(_is_short, innermost))
    # A fold that keeps its order makes no vector of its own, however long it is.
    if not ((are_short or all(op.sequential for op in innermost)) and _suits_lanes(kernel)):
        return False
    kernel.attributes[ACROSS] = UnitAttr()
    for fold in (op for op in innermost if op.results and not op.sequential):
        fold.attributes[SHORT] = UnitAttr()
    return True


def _follows_arguments(fold: KernelOp, function: FuncOp) -> bool:
    """Whether it is a float sum whose length was a constant until an int argument kept changing."""
    pairs = zip(fold.combiners, fold.result_types, strict=True)
    if not any(name == "add" and kind_of(dtype_of(type)) == "f" for name, type in pairs):
        return False
    sources = list(fold.operands)
    for value in sources:
        op = value.owner
        if op is not function.body.block:
            if not (isinstance(op, Operation) and op.has_trait(Pure)):
                return False
            sources += [operand for operand in op.operands if operand not in sources]
    return bool(sources)


def _is_short(kernel: KernelOp) -> bool:
    return len(kernel.axes) == 1 and not kernel.operands and points_of(kernel) <= MAX_SHORT_TERMS


def _suits_lanes(kernel: KernelOp) -> bool:
    """They cannot index by data, scan, or take part in a packed product."""
    if not kernel.axes or likely_extent(Size.of(kernel.extents[-1])) < MIN_LANES:
        return False
    return not any(
        isinstance(op, ClampOp)
        or (
            isinstance(op, KernelOp)
            and ((op.sequential and not op.results) or MATMUL in op.attributes)
        )
        for op in kernel.walk()
    )
