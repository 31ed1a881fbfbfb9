"""Allocate a loop's temporaries once, before it."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import takewhile

from xdsl.dialects.func import FuncOp

from tenfold.dialect.builder import Cursor
from tenfold.dialect.control_flow import blocks_of, escapes, loops_around
from tenfold.dialect.target.persistent import INDEPENDENT
from tenfold.dialect.tensor.references import AllocOp, layout_of
from tenfold.dialect.types import dtype_of
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms.loops import move

# Larger ones stay with the pool. It costs them next to nothing, and lets them share memory.
MAX_HOISTED_BYTES = 1 << 20


@dataclass(frozen=True)
class HoistBuffersPass(FunctionPass):
    """Those of a static size move, unless an iteration hands them on."""

    name = "tenfold-hoist-buffers"

    def rewrite(self, function: FuncOp) -> None:
        for block in blocks_of(function):
            # The iterations of an independent loop must not share a buffer.
            around = takewhile(lambda op: INDEPENDENT not in op.attributes, loops_around(block))
            if loops := list(around):
                allocations = [op for op in block.ops if isinstance(op, AllocOp)]
                move([op for op in allocations if _may_hoist(op)], Cursor.before(loops[-1]))


def _may_hoist(alloc: AllocOp) -> bool:
    if alloc.sizes or escapes(alloc.result):
        return False
    return layout_of(alloc.result).size * dtype_of(alloc.result.type).itemsize <= MAX_HOISTED_BYTES
