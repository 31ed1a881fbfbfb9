"""Scalar code on a GPU: it runs in launches of one thread, and its long loops in strips."""

from dataclasses import dataclass, field

import numpy as np
from xdsl.dialects import memref, scf
from xdsl.dialects.builtin import MemRefType, i1, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter

from tenfold.dialect.attributes import Parallel, Persistent, Strips
from tenfold.dialect.builder import OpBuilder, erase_dead
from tenfold.dialect.control_flow import (
    blocks_in,
    blocks_of,
    host_ops,
    is_in_loop,
    is_user_control_flow,
    loops_around,
    terminator,
)
from tenfold.dialect.layout import buffer_type
from tenfold.dialect.target.gpu import LaunchOp, ScalarOp
from tenfold.dialect.tensor.references import AllocOp, CheckOp
from tenfold.dialect.types import INDEX, dtype_of
from tenfold.lowering.analysis.dataflow import contains, is_arithmetic, used_by
from tenfold.lowering.cuda.threads.launches import is_for_a_group
from tenfold.lowering.cuda.threads.placement import Placement, needs_host
from tenfold.lowering.cuda.thresholds import GPU
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.loop_carried import carried_by, op_around
from tenfold.lowering.transforms.rewriting import after, escaping_uses, move, redirect, replace_op
from tenfold.lowering.transforms.tiling import strip_mine

# What each loop further in is taken to make.
INNER_TRIPS = 1 << 8


class StripMineLoopsPass(FunctionPass):
    """Strip-mining: run a long loop of scalar code in strips, a launch each, for Ctrl-C's sake.

        for i in range(n): ...   ->   for first in range(0, n, 2**18):   {#tenfold.strips}
                                        for i in range(first, min(first + 2**18, n)): ...

    Nothing can interrupt a kernel. A loop inside one that the host drives stays whole, so that it
    costs the host no wait.
    """

    name = "tenfold-cuda-stretch-loops"

    def rewrite(self, function: FuncOp) -> None:
        outermost = [op for b in blocks_of(function) if not is_in_loop(b) for op in b.ops]
        for op in outermost:
            if (
                isinstance(op, scf.ForOp | scf.WhileOp)
                and is_user_control_flow(op)
                and not needs_host(op)
            ):
                trips = OpBuilder.before(op).constant(np.int64(_trips_per_launch(op)), "trips")
                outer = (
                    strip_mine(op, trips, None)[0]
                    if isinstance(op, scf.ForOp)
                    else _strip_mine_while(op, trips)
                )
                Strips().mark(outer)


def _trips_per_launch(loop: Operation) -> int:
    depth = max(len(list(loops_around(op.parent))) for op in host_ops(loop) if op.parent)
    return int(max(GPU.trips_per_launch // INNER_TRIPS ** (depth - 1), 1))


def _strip_mine_while(loop: scf.WhileOp, trips: SSAValue) -> Operation:
    """Strip-mine a `while`. If the inner loop runs out of `trips`, the outer runs the body."""
    before, start = OpBuilder.before(loop), Block(arg_types=loop.operand_types)
    zero, one = (before.constant(np.int64(n)) for n in (0, 1))
    regions = Region(start), loop.after_region.clone()
    outer = before.insert(scf.WhileOp(loop.operands, loop.result_types, *regions))

    test, body = (region.detach_block(0) for region in loop.regions)
    condition, end = test.last_op, body.last_op
    assert condition is not None and end is not None
    goes_on, *values = condition.operands
    left, builder = test.insert_arg(i64, len(test.args)), OpBuilder.before(condition)
    may_go_on = loops.compute(builder, "greater", left, zero)
    may_go_on = loops.compute(builder, "bitwise_and", goes_on, may_go_on)
    condition.operands = [may_go_on, *values, goes_on, left]
    _, left = (body.insert_arg(type, len(body.args)) for type in (i1, i64))
    end.operands = [*end.operands, loops.compute(OpBuilder.before(end), "subtract", left, one)]

    inside = before.inside(start)
    inner = scf.WhileOp([*start.args, trips], body.arg_types, Region(test), Region(body))
    *results, is_unfinished, _ = inside.insert(inner).results
    inside.insert(scf.ConditionOp(is_unfinished, *results))
    replace_op(loop, *outer.results)
    return outer


class WrapScalarsPass(FunctionPass):
    """Scalar outlining: put each run of scalar code that touches memory in a launch of one thread.

        %a = load x[0]                 launch 1 thread { %a = load x[0]; store 2 * %a, %box }
        %b = 2 * %a             ->     %b = tenfold.gpu.scalar %box
        for i: y[i] = %b               for i: y[i] = %b

    Only a kernel can reach a GPU's memory. Loops and branches go along. A run with a reduction or
    a sequential kernel becomes a nest of one point, which a thread group may share. A value that
    is needed later is *boxed*: it waits in a buffer that is written once, and the host's loops
    carry such boxes. Other arithmetic stays outside, and each kernel repeats what it uses.
    """

    name = "tenfold-cuda-wrap-scalars"

    def rewrite(self, function: FuncOp) -> None:
        placement, boxes = Placement(function), _Boxes()
        blocks = placement.blocks()
        flow = [op for block in blocks for op in block.ops if placement.is_on_host(op)]
        for value in (value for op in flow for value in carried_by(op)):
            if value in placement.on_device:
                placement.on_device.add(boxes.carry(value))
        for op in flow:
            boxes.box_operands(op)
        runs = [run for block in blocks for run in _runs_in(block, placement, boxes.stores)]
        for wrapper in [run.wrap() for run in runs]:
            boxes.export(wrapper)


@dataclass
class _Run:
    """Consecutive ops of scalar code that go into one launch."""

    ops: list[Operation] = field(default_factory=list)
    values: set[SSAValue] = field(default_factory=set)
    has_group: bool = False
    may_stop: bool = False
    """At a check or a branch. A group must stay together, so it cannot."""

    def takes(self, op: Operation) -> bool:
        if is_for_a_group(op):  # the host picks the group's size, and so needs the extents
            needs_own_layout = any(v in self.values and _is_layout(v) for v in used_by(op))
            return not (self.may_stop or needs_own_layout)
        return not self.has_group or is_arithmetic(op) or not (self.may_stop or op.regions)

    def add(self, op: Operation) -> None:
        self.ops.append(op)
        self.values.update(op.results)
        self.has_group |= is_for_a_group(op)
        self.may_stop |= contains(op, CheckOp) or (bool(op.regions) and not is_for_a_group(op))

    def wrap(self) -> Operation:
        freed, op = [], self.ops[0]
        while op is not self.ops[-1]:
            freed += [op] if isinstance(op, memref.DeallocOp) else []
            assert op.next_op is not None
            op = op.next_op
        outside = after(op)
        outside.location = self.ops[0].location
        if self.has_group:
            _, inside = loops.new_parallel_loop(outside, 1, "once")
        else:
            inside = OpBuilder(outside.insert(LaunchOp.of(outside.index(1), 1)).body.block)
        move(self.ops, inside)
        move(freed, outside)
        return op_around(inside.block)


def _is_layout(value: SSAValue) -> bool:
    return value.type == INDEX or isinstance(value.type, MemRefType)


def _runs_in(block: Block, placement: Placement, box_stores: set[Operation]) -> list[_Run]:
    """A block's runs. A store to a box, harmless after a failed check, joins the op before."""
    runs = [_Run()]
    for op in block.ops:
        is_dependent = not runs[-1].values.isdisjoint(op.operands)
        if is_arithmetic(op):
            if is_dependent:
                runs[-1].add(op)
        elif not placement.is_on_host(op) and _is_scalar_code(op, placement):
            if op not in box_stores and not runs[-1].takes(op):
                runs.append(_Run())
            runs[-1].add(op)
        elif is_dependent or not isinstance(op, AllocOp | memref.AllocOp | memref.DeallocOp):
            runs.append(_Run())
    return [run for run in runs if run.ops]


def _is_scalar_code(op: Operation, placement: Placement) -> bool:
    if Persistent.is_on(op):
        return False
    if isinstance(op, CheckOp):
        return not all(map(placement.is_known, op.operands))
    if is_for_a_group(op):
        return not Parallel.is_on(op) and not contains(op, LaunchOp)
    return isinstance(op, memref.LoadOp | memref.StoreOp | scf.ForOp) or is_user_control_flow(op)


class _Boxes:
    """The boxes through which scalars pass from one launch to later ones."""

    def __init__(self) -> None:
        self._holding: dict[SSAValue, SSAValue] = {}
        self.stores: set[Operation] = set()

    def carry(self, value: SSAValue) -> SSAValue:
        """Make a box of a block argument or a result, and give the scalar in it."""
        uses, owner = list(value.uses), value.owner
        box = Rewriter.replace_value_with_new_type(value, buffer_type(dtype_of(value.type)))
        first = owner.first_op if isinstance(owner, Block) else owner.next_op
        assert first is not None
        scalar = OpBuilder.before(first).value(ScalarOp.of(box), box.name_hint)
        redirect(uses, scalar)
        self._holding[scalar] = box
        return scalar

    def box_operands(self, op: Operation) -> None:
        """Wherever a loop or a branch now takes a box, give it one."""
        ends = list(map(terminator, blocks_in(op)))
        for user in ends if isinstance(op, scf.IfOp) else [op, *ends]:
            restarts = isinstance(op, scf.WhileOp) and not isinstance(user, scf.ConditionOp)
            targets = blocks_in(op)[0].args if restarts else op.results
            for number, target in enumerate(targets, len(user.operands) - len(targets)):
                if (value := user.operands[number]).type != target.type:
                    user.operands[number] = self._box_for(value, user)

    def _box_for(self, value: SSAValue, user: Operation) -> SSAValue:
        """A box that holds the value. It is filled at once, where the store may join the run."""
        if value in self._holding:
            return self._holding[value]
        is_near = not isinstance(value, BlockArgument) and value.owner.parent is user.parent
        following = value.owner.next_op if is_near and isinstance(value.owner, Operation) else user
        assert following is not None
        builder = OpBuilder.before(following)
        box, store = _stored(value, builder, builder)
        self.stores.add(store)
        if is_near:
            self._holding[value] = box
        return box

    def export(self, wrapper: Operation) -> None:
        """Give later ops what they need from a run. They work out sizes and views anew."""
        block, following = blocks_in(wrapper)[0], wrapper.next_op
        assert following is not None
        end = OpBuilder(block, None if isinstance(wrapper, LaunchOp) else block.last_op)
        end.location = wrapper.location
        for op in reversed(list(block.ops)):
            for value, later in escaping_uses(op, block):
                if _is_layout(value) and not op.regions:
                    following = OpBuilder.before(following).insert(op.clone())
                else:
                    host = OpBuilder.before(wrapper)
                    box = self._holding.get(value) or _stored(value, host, end)[0]
                    following = OpBuilder.before(following).insert(ScalarOp.of(box))
                (copy,) = following.results
                copy.name_hint = value.name_hint
                redirect(later, copy)
            erase_dead([op], is_arithmetic)


def _stored(
    value: SSAValue, on_host: OpBuilder, on_device: OpBuilder
) -> tuple[SSAValue, Operation]:
    """A new box, and the store that fills it."""
    box = loops.new_buffer(on_host, dtype_of(value.type), 1, "box")
    return box, loops.store(on_device, value, loops.new_view(on_host, box, [], []), [])
