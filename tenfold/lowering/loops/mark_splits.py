"""Decide, while sizes are still known, which folds may and should run ahead of their kernel."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import StringAttr
from xdsl.dialects.func import FuncOp

from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.kernel.accesses import LoadOp, StoreOp
from tenfold.dialect.kernel.kernels import MATMUL, SERIAL, SHORT, SPLIT, KernelOp
from tenfold.lowering.analysis.kernel_facts import (
    may_run_ahead,
    points_of,
    runs_down_columns,
    step_along,
)
from tenfold.lowering.function_pass import SizedPass
from tenfold.lowering.fusion.merge_kernels import MAX_ROW_ELEMENTS
from tenfold.lowering.loops.searches import is_search
from tenfold.lowering.transforms.loops import TINY_EXTENT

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
    are still packed. `sweeps`: as for columns, but the fold keeps its order.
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
        if fold.sequential:
            is_wide = results > 1 and terms > FEW_ROWS and runs_down_columns(fold, kernel)
            return "sweeps" if is_wide and len(fold.axes) == 1 else None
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
    return is_long and all(step_along(a, fold.axes[-1]) <= TINY_EXTENT for a in addresses)
