"""Decide, while sizes are still known, how the threads of a GPU share each scan along a row."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.dialects.func import FuncOp

from tenfold.dialect.control_flow import blocks_of, is_in_loop
from tenfold.dialect.kernel.accesses import AccessOp, LoadOp
from tenfold.dialect.kernel.kernels import SCAN, SERIAL, KernelOp, RunningOp
from tenfold.dialect.target.gpu import THREADS
from tenfold.dialect.target.persistent import blocks_for
from tenfold.lowering.analysis.kernel_facts import step_along
from tenfold.lowering.analysis.value_ranges import Ranges
from tenfold.lowering.function_pass import SizedPass
from tenfold.lowering.transforms.loops import TINY_EXTENT

# The elements that a thread takes in a small and in a large tile.
FEW_ITEMS, MANY_ITEMS = 16, 64
# Large tiles are quicker, once there are this many to fill a GPU with.
ENOUGH_TILES = 256
# A shorter row would leave most of a tile empty.
MIN_ROW = FEW_ITEMS * THREADS // 2
# One block scans this many elements in the time that a second launch would take.
FEW_ELEMENTS = 4096
# In a loop over arrays up to this size, plain launches serve, and blocks take no tickets.
MAX_SMALL_ARRAY = 1 << 20


@dataclass(frozen=True)
class MarkScansPass(SizedPass):
    """The mark gives a thread's elements in a tile, or 0 if one team takes the whole row.

    Scans down columns, and those over small arrays in a loop, get no mark, and are cut into pieces.
    """

    name = "tenfold-cuda-mark-scans"

    def rewrite(self, function: FuncOp) -> None:
        ranges = Ranges()
        for block in blocks_of(function):
            for kernel in block.ops:
                if (
                    not isinstance(kernel, KernelOp)
                    or SERIAL in kernel.attributes
                    or blocks_for(kernel)
                ):
                    continue
                scan = kernel if kernel.sequential else kernel.body.block.last_op
                if not (isinstance(scan, KernelOp) and _scans_rows(scan, is_alone=scan is kernel)):
                    continue
                rows, length = 1 if scan is kernel else ranges.points(kernel), ranges.points(scan)
                least = MAX_SMALL_ARRAY if is_in_loop(block) else FEW_ELEMENTS
                if length >= MIN_ROW and rows * length > least:
                    large = MANY_ITEMS * THREADS
                    is_plenty = length >= 4 * large and rows * length >= ENOUGH_TILES * large
                    scan.attributes[SCAN] = IntegerAttr(MANY_ITEMS if is_plenty else FEW_ITEMS, i64)
                elif length <= FEW_ELEMENTS:
                    scan.attributes[SCAN] = IntegerAttr(0, i64)


def _scans_rows(scan: KernelOp, *, is_alone: bool) -> bool:
    """Whether it is a scan whose accesses move little from one iteration to the next."""
    ops = list(scan.body.block.ops)
    return (
        any(isinstance(op, RunningOp) for op in ops)
        and not scan.inner_kernels
        and all(
            (is_alone and isinstance(op, LoadOp))
            or step_along(op.address, scan.axes[0]) <= TINY_EXTENT
            for op in ops
            if isinstance(op, AccessOp)
        )
    )
