"""Decide, while sizes are still known, which folds may and should run ahead of their kernel."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from tenfold.dialect.accesses import Address, LoadOp, StoreOp
from tenfold.dialect.flow import host_ops
from tenfold.dialect.kernels import MATMUL, SERIAL, SHORT, SPLIT, KernelOp
from tenfold.dialect.layout import reach_of
from tenfold.dialect.references import CheckOp
from tenfold.dialect.sizes import Size
from tenfold.lowering.function_pass import SizedPass
from tenfold.lowering.loops import TINY_EXTENT
from tenfold.lowering.merge_kernels import MAX_ROW_ELEMENTS
from tenfold.lowering.searches import is_search
from tenfold.lowering.tensors import likely_extent

# This many long rows keep the threads busy as they are.
ENOUGH_ROWS = 64
# A prefetcher can follow this many rows at once.
FEW_ROWS = 16
# In a batch, shorter columns would spend their time combining lanes.
MIN_INTERLEAVED_ROWS = 64
# Tiles of so small a result would each read most of both factors, which at this depth are large.
FEW_PRODUCT_RESULTS, DEEP_PRODUCT = 1 << 14, 1 << 13


@dataclass(frozen=True)
class MarkSplitsPass(SizedPass):
    """Mark folds for `tenfold-split-folds`, and unmark products that cannot be packed.

    `rows`: there is too little else for threads to share. `columns`: the fold strides across
    memory, so it should finish a few whole rows before it goes on to the next. `interleaved`: the
    columns are too few for a vector, so each is folded by itself. `search`: as for rows, but it
    may end early. `product`: the pieces of a deep matrix product are a batch of products, which
    are still packed.
    """

    name = "tenfold-mark-splits"

    def rewrite(self, function: FuncOp) -> None:
        for kernel in host_ops(function):
            if not isinstance(kernel, KernelOp) or SERIAL in kernel.attributes:
                continue
            works_by_rows = self.works_by_rows(kernel)
            for fold in kernel.inner_kernels:
                if kernel.sequential or works_by_rows or not may_run_ahead(fold, kernel):
                    fold.attributes.pop(MATMUL, None)
                elif kind := self.kind_of_split(fold, kernel):
                    fold.attributes.pop(MATMUL, None)
                    fold.attributes[SPLIT] = StringAttr(kind)

    def works_by_rows(self, kernel: KernelOp) -> bool:
        """Then its folds stay with it, so that a row is read from memory only once."""
        return any(isinstance(op, StoreOp) for inner in kernel.inner_kernels for op in inner.walk())

    def kind_of_split(self, fold: KernelOp, kernel: KernelOp) -> str | None:
        results, terms = points_of(kernel), points_of(fold)
        if MATMUL in fold.attributes:
            return "product" if results <= FEW_PRODUCT_RESULTS and terms >= DEEP_PRODUCT else None
        if SHORT in fold.attributes:
            return None
        if results <= 1:
            return "search" if not kernel.axes and is_search(fold) else "rows"
        if not runs_down_columns(fold, kernel):
            return "rows" if results < ENOUGH_ROWS and terms > MAX_ROW_ELEMENTS else None
        if is_interleaved(fold, kernel):
            return "interleaved"
        # With few rows, the one block would only copy the results.
        return None if results > MAX_ROW_ELEMENTS and terms <= FEW_ROWS else "columns"


def is_interleaved(fold: KernelOp, kernel: KernelOp) -> bool:
    """Whether a few columns lie so close that shuffles pick each out, as an image's channels do."""
    addresses = (op.address for op in fold.walk() if isinstance(op, LoadOp))
    is_long = len(kernel.axes) == 1 or points_of(fold) >= MIN_INTERLEAVED_ROWS
    return is_long and all(_step(a, fold.axes[-1]) <= TINY_EXTENT for a in addresses)


def may_run_ahead(fold: KernelOp, kernel: KernelOp) -> bool:
    """Whether the fold takes nothing from its kernel but the axes: no value, and no stored one."""
    stored, earlier = set(), fold.prev_op
    while earlier is not None:
        stored |= {earlier.buffer} if isinstance(earlier, StoreOp) else set()
        earlier = earlier.prev_op
    return not any(
        isinstance(op, CheckOp)
        or any(value in stored or value.owner.parent is kernel.body.block for value in op.operands)
        for op in fold.body.walk()
    )


def points_of(kernel: KernelOp) -> int:
    return math.prod(likely_extent(Size.of(extent)) for extent in kernel.extents)


def _step(address: Address, axis: SSAValue) -> int:
    return sum(reach_of(Size.of(stride)) for stride, index in address.terms if index is axis)


def is_streamed(address: Address, fold: KernelOp, kernel: KernelOp) -> bool:
    """Whether each iteration loads an element of its own; a sliding window's do not."""
    axes = zip((*kernel.axes, *fold.axes), (*kernel.extents, *fold.extents), strict=True)
    steps = [_step(address, axis) for axis, extent in axes if likely_extent(Size.of(extent)) != 1]
    if (layout := address.layout) is None:
        return all(steps) and len(set(steps)) == len(steps)
    return all(steps) and layout.size <= len(layout.span)


def runs_down_columns(fold: KernelOp, kernel: KernelOp) -> bool:
    """Whether neighbours in memory belong to different results."""
    addresses = (op.address for op in fold.walk() if isinstance(op, LoadOp))
    streamed = [address for address in addresses if is_streamed(address, fold, kernel)]
    return bool(streamed) and all(
        0 < _step(address, kernel.axes[-1]) < _step(address, fold.axes[-1]) for address in streamed
    )
