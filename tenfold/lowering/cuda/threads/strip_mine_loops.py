"""Nothing can interrupt a kernel, so a long loop of scalar code returns to the host at times."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from xdsl.dialects import scf
from xdsl.dialects.builtin import UnitAttr, i1, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, Region, SSAValue

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.control_flow import blocks_of, host_ops, is_flow, is_in_loop, loops_around
from tenfold.lowering.cuda.threads.placement import STRETCHES, needs_host
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops

# One thread takes about a tenth of a second for this many trips of an innermost loop.
TRIPS_PER_LAUNCH = 1 << 18
# What each loop further in is taken to make.
INNER_TRIPS = 1 << 8


@dataclass(frozen=True)
class StretchLoopsPass(FunctionPass):
    """Put a loop of the host around each outermost loop with no kernels, which then runs in parts.

    A loop in one that the host drives stays whole, so that it costs the host no wait.
    """

    name = "tenfold-cuda-stretch-loops"

    def rewrite(self, function: FuncOp) -> None:
        outermost = [op for b in blocks_of(function) if not is_in_loop(b) for op in b.ops]
        for op in outermost:
            if isinstance(op, scf.ForOp | scf.WhileOp) and is_flow(op) and not needs_host(op):
                trips = Cursor.before(op).constant(np.int64(_trips_per_launch(op)), "trips")
                outer = _count(op, trips) if isinstance(op, scf.ForOp) else _repeat(op, trips)
                outer.attributes[STRETCHES] = UnitAttr()


def _trips_per_launch(loop: Operation) -> int:
    depth = max(len(list(loops_around(op.parent))) for op in host_ops(loop) if op.parent)
    return int(max(TRIPS_PER_LAUNCH // INNER_TRIPS ** (depth - 1), 1))


def _count(loop: scf.ForOp, trips: SSAValue) -> Operation:
    before, block = Cursor.before(loop), Block(arg_types=loop.body.block.arg_types)
    span = loops.compute(before, "multiply", loop.step, trips)
    outer = before.insert(scf.ForOp(loop.lb, loop.ub, span, loop.iter_args, block))
    for old, new in zip(loop.results, outer.results, strict=True):
        old.replace_all_uses_with(new)
    inside, (first, *carried) = before.inside(block), block.args
    length = loops.compute(
        inside, "minimum", loops.compute(inside, "subtract", loop.ub, first), span
    )
    loop.operands = [first, loops.compute(inside, "add", first, length), loop.step, *carried]
    loops.move([loop], inside)
    inside.insert(scf.YieldOp(*loop.results))
    return outer


def _repeat(loop: scf.WhileOp, trips: SSAValue) -> Operation:
    """The inner loop also ends when its trips are used up. The outer one then runs the body."""
    before, start = Cursor.before(loop), Block(arg_types=loop.operand_types)
    zero, one = (before.constant(np.int64(n)) for n in (0, 1))
    regions = Region(start), loop.after_region.clone()
    outer = before.insert(scf.WhileOp(loop.operands, loop.result_types, *regions))

    test, body = (region.detach_block(0) for region in loop.regions)
    condition, end = test.last_op, body.last_op
    assert condition is not None and end is not None
    goes_on, *values = condition.operands
    left, cursor = test.insert_arg(i64, len(test.args)), Cursor.before(condition)
    may_go_on = loops.compute(cursor, "greater", left, zero)
    may_go_on = loops.compute(cursor, "bitwise_and", goes_on, may_go_on)
    condition.operands = [may_go_on, *values, goes_on, left]
    _, left = (body.insert_arg(type, len(body.args)) for type in (i1, i64))
    end.operands = [*end.operands, loops.compute(Cursor.before(end), "subtract", left, one)]

    inside = before.inside(start)
    inner = scf.WhileOp([*start.args, trips], body.arg_types, Region(test), Region(body))
    *results, is_unfinished, _ = inside.insert(inner).results
    inside.insert(scf.ConditionOp(is_unfinished, *results))
    for old, new in zip(loop.results, outer.results, strict=True):
        old.replace_all_uses_with(new)
    erase(loop)
    return outer
