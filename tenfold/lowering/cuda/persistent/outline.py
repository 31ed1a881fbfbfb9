"""Kernel outlining: make one launch of each region that is marked as persistent.

%r = scf.while : () -> f32 {          tenfold.gpu.launch (%block, %thread) in (132, 256) {
  %last = scf.for ... {                 %rank, %size = tenfold.gpu.join
    tenfold.gpu.launch { A }            %last = scf.for ... {
    tenfold.gpu.launch { B }     =>       scf.for ... step %size { A }
  }                                       tenfold.gpu.sync grid
  scf.condition(%false) %last             scf.for ... step %size { B } ...
}                                     }
                                      %r = tenfold.gpu.receive -> f32
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import memref, scf
from xdsl.dialects.builtin import MemRefType, UnitAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.attributes import ByBlocks, Independent, Persistent, PerWarp, blocks_for
from tenfold.dialect.builder import OpBuilder, erase, erase_dead
from tenfold.dialect.control_flow import (
    blocks_in,
    host_ops,
    is_user_control_flow,
    terminator,
    yielded_by,
)
from tenfold.dialect.layout import Index
from tenfold.dialect.target.gpu import THREADS, WARP, BarrierOp, LaunchOp
from tenfold.dialect.target.persistent import (
    ExitUnlessOp,
    JoinOp,
    PollAloneOp,
    PollOp,
    PostOp,
    ReceiveOp,
    ScopeOp,
)
from tenfold.dialect.tensor.references import CheckOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis import dataflow
from tenfold.lowering.analysis.aliasing import Aliasing
from tenfold.lowering.analysis.nests import body_of, buffer_of, buffers_touched, index_of
from tenfold.lowering.cuda.persistent.barriers import Barriers, Phase
from tenfold.lowering.cuda.persistent.buffers import Buffers, forward_scalars
from tenfold.lowering.cuda.persistent.independence import marked_nest
from tenfold.lowering.cuda.threads.groups import ThreadGroup, can_share, shared_loops
from tenfold.lowering.cuda.threads.launches import hoist_indices, is_for_a_group
from tenfold.lowering.cuda.threads.placement import needs_host
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.indexing import low_bits
from tenfold.lowering.transforms.loop_carried import at_end, op_around
from tenfold.lowering.transforms.rewriting import after, move, replace_op


class OutlinePersistentPass(FunctionPass):
    """Kernel outlining: make one launch of each persistent region, with barriers inside."""

    name = "tenfold-cuda-outline-persistent"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            if isinstance(op, scf.WhileOp) and Persistent.is_on(op):
                _outline(op, function)


def _outline(region: scf.WhileOp, function: FuncOp) -> None:
    block, host = region.before_region.block, OpBuilder.before(region)
    blocks = blocks_for(terminator(block))
    assert blocks is not None
    forward_scalars(region)

    launch = LaunchOp.of(host.index(blocks), THREADS)
    top = OpBuilder(launch.body.block, location=region.location)
    rank, size = top.insert(JoinOp.of()).results
    rank.name_hint, size.name_hint = "rank", "size"
    workers = Workers(launch.thread, *((0, 1) if blocks == 1 else (rank, size)))
    buffers = Buffers(region, blocks)
    distribution = Distribution(buffers)
    distribution.run(block, workers)
    Barriers(Aliasing(function), distribution.phases, buffers, is_grid=blocks > 1).place(block)
    buffers.allocate()

    results = list(yielded_by(block))
    move(list(block.ops)[:-1], top)
    loops.new_if(top, workers.is_leader(top)).insert(PostOp.create(operands=results))
    host.insert(launch)
    hoist_indices(launch)
    gives_buffers = any(isinstance(value.type, MemRefType) for value in results)
    among = [
        value
        for value in dict.fromkeys(dataflow.used_by(launch))
        if isinstance(value.type, MemRefType) and dataflow.is_outside(value, launch)
        if gives_buffers and buffer_of(value) is value
    ]
    replace_op(region, *host.insert(ReceiveOp.of(among, region.result_types)).results)


@dataclass(frozen=True)
class Workers:
    """The blocks that share a piece of work, as one thread sees them."""

    thread: SSAValue
    rank: Index
    size: Index

    @property
    def is_grid(self) -> bool:
        return self.size != 1

    def is_leader(self, builder: OpBuilder) -> SSAValue:
        return builder.compare(builder.add(self.rank, self.thread), "eq", 0, "is_leader")


class Distribution:
    """Decides which threads of a persistent kernel run each statement.

    All of them compute and load the program's scalars, and so follow its control flow together. A
    launch's blocks are dealt out. Each block repeats a small reduction for itself, which spares it
    a barrier. Scalar code that stores is left to one thread, the leader.
    """

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self.phases: dict[Operation, Phase] = {}
        """The ops that touch memory as one. Any other loop or branch is followed by all threads."""

    def run(self, block: Block, workers: Workers) -> None:
        for op in list(block.ops):
            if isinstance(op, scf.ForOp) and Independent.is_on(op):
                self._deal_iterations(marked_nest(op), workers)
            elif is_user_control_flow(op) and (isinstance(op, scf.IfOp) or needs_host(op)):
                self._follow(op, workers)
            elif isinstance(op, CheckOp):
                _exit_after_checks(op)
                self.phases[op] = Phase()
            elif isinstance(op, scf.ForOp) and (launch := _launch_in(op)):
                self._deal_blocks(op, launch, workers)
            elif is_for_a_group(op) and can_share(op, op):
                self._share(op, workers)
            elif op.regions or isinstance(op, memref.StoreOp):
                self._leave_to_one(op, workers)
            elif isinstance(op, memref.LoadOp):
                self.phases[op] = Phase()

    def _follow(self, op: Operation, workers: Workers) -> None:
        for block in blocks_in(op):
            self.run(block, workers)
        if not isinstance(op, scf.IfOp):
            at_end(blocks_in(op)[-1]).insert(PollOp.of(grid=workers.is_grid))

    def _deal_blocks(self, launches: scf.ForOp, launch: LaunchOp, workers: Workers) -> None:
        """Deal out the blocks of a loop of launches, one to each worker in each trip."""
        builder = OpBuilder.before(launches)
        stop = builder.subtract(launches.ub, workers.rank)
        launches.operands = [launches.lb, builder.index(stop), builder.index(workers.size)]
        launch.block.replace_all_uses_with(builder.index(workers.rank))
        launch.thread.replace_all_uses_with(workers.thread)
        inside = OpBuilder.before(launch)
        reuses_rows = dataflow.contains(launch, BarrierOp)
        move(list(launch.body.block.ops), inside)
        if reuses_rows:
            inside.insert(BarrierOp())
        erase(launch)
        erase_dead(body_of(launches), dataflow.is_arithmetic)
        self.phases[launches] = Phase(may_fail=dataflow.contains(launches, CheckOp))

    def _share(self, loop: scf.ForOp, workers: Workers) -> None:
        """A reduction or a scan, by all threads of a block.

        Each warp adds up the partial results of tiles for itself, which takes no barrier.
        """
        builder, step = OpBuilder.before(loop), Phase(may_fail=dataflow.contains(loop, CheckOp))
        bits, member = THREADS.bit_length() - 1, workers.thread
        if PerWarp.is_on(loop):
            bits = WARP.bit_length() - 1
            member = builder.index(low_bits(builder, member, bits))
        group = ThreadGroup(bits, 0, member, builder.constant(np.True_))
        is_repeated = not (workers.is_grid and buffers_touched(loop)[1])
        if not is_repeated:
            self._only_if(builder.compare(workers.rank, "eq", 0), loop, step, workers)
        shared = group.share(shared_loops(loop, loop))
        if is_repeated:
            self.phases[shared] = step

    def _leave_to_one(self, op: Operation, workers: Workers) -> None:
        if not buffers_touched(op)[1]:
            _exit_after_checks(op)
            self.phases[op] = Phase()
            return
        own = [
            each
            for each in op.walk()
            if is_user_control_flow(each) and not isinstance(each, scf.IfOp)
        ]
        _poll_in(own, is_checked=False)
        step = Phase(by_leader=True, may_fail=_may_exit(op))
        inside = self._only_if(workers.is_leader(OpBuilder.before(op)), op, step)
        if step.may_fail:
            _in_scope(list(inside.ops)[:-1])

    def _only_if(
        self, condition: SSAValue, op: Operation, step: Phase, group: Workers | None = None
    ) -> Block:
        """Run an op only in one thread, or a `group`. All get its results through memory."""
        before, below = OpBuilder.before(op), after(op)
        used = [result for result in op.results if result.first_use is not None]
        boxes = [loops.new_box(before, dtype_of(result.type)) for result in used]
        inside = loops.new_if(before, condition)
        move([op], inside)
        leader = loops.new_if(inside, group.is_leader(inside)) if group and used else inside
        for result, box in zip(used, boxes, strict=True):
            result.replace_all_uses_with(loaded := loops.load(below, box, []))
            loops.store(leader, result, box, [])
            self.phases[dataflow.defining_op(loaded)] = Phase()
        self.phases[op_around(inside.block)] = step
        return inside.block

    def _deal_iterations(self, nest: list[scf.ForOp], workers: Workers) -> None:
        outside, by_blocks = OpBuilder.before(nest[0]), ByBlocks.is_on(nest[0])
        own, count, copies = workers.rank, workers.size, self._buffers.blocks
        if not by_blocks:
            own = outside.add(outside.multiply(own, THREADS), workers.thread)
            count, copies = outside.multiply(count, THREADS), copies * THREADS
        scope = outside.insert(ScopeOp.of())
        loop = _collapsed(nest, OpBuilder(scope.body.block, location=outside.location), own, count)
        if by_blocks:
            self._follow(loop, Workers(workers.thread, 0, 1))
        else:
            _exit_after_checks(loop)
            # An iteration after one that fails may be endless, since Python never gets to it.
            _poll_in(
                [op for op in loop.walk() if isinstance(op, scf.WhileOp)],
                dataflow.contains(loop, CheckOp),
            )
        self._buffers.make_private(loop, copies, own)
        self.phases[scope] = Phase(
            may_fail=_may_exit(loop), of_one_block=loop if by_blocks else None
        )


def _launch_in(loop: scf.ForOp) -> LaunchOp | None:
    return next((op for op in body_of(loop) if isinstance(op, LaunchOp)), None)


def _exit_after_checks(parent: Operation) -> None:
    for op in list(parent.walk()):
        if isinstance(op, CheckOp) and op.next_op is not None:
            after(op).insert(ExitUnlessOp.create(operands=[op.condition]))


def _may_exit(parent: Operation) -> bool:
    return dataflow.contains(parent, CheckOp | PollOp | PollAloneOp)


def _poll_in(lone_loops: Sequence[Operation], is_checked: bool) -> None:
    for loop in lone_loops:
        properties = {"checked": UnitAttr()} if is_checked else {}
        at_end(blocks_in(loop)[-1]).insert(PollAloneOp.create(properties=properties))


def _in_scope(ops: Sequence[Operation]) -> None:
    scope = OpBuilder.before(ops[0]).insert(ScopeOp.of())
    move(ops, OpBuilder(scope.body.block))
    _exit_after_checks(scope)


def _collapsed(nest: list[scf.ForOp], builder: OpBuilder, first: Index, step: Index) -> scf.ForOp:
    """One loop at `builder` in place of the nest, over every `step`th of its iterations."""

    zero, total, counts = builder.constant(np.int64(0)), builder.constant(np.int64(1)), []
    for loop in nest:
        for bound in (loop.lb, loop.ub):
            if nest[0].is_ancestor(bound.owner):  # a constant
                move([dataflow.defining_op(bound)], builder)
        span = loops.compute(builder, "subtract", loop.ub, loop.lb)
        counts.append(loops.compute(builder, "maximum", span, zero))
        total = loops.compute(builder, "multiply", total, counts[-1])
    bounds = loops.to_integer(builder, first), total, loops.to_integer(builder, step)
    collapsed, inside = loops.new_loop(builder, *bounds)
    rest = index_of(collapsed)
    for loop, count in zip(nest[::-1], counts[::-1], strict=True):
        position = rest
        if loop is not nest[0]:
            rest = loops.compute(inside, "floor_divide", position, count)
            whole = loops.compute(inside, "multiply", rest, count)
            position = loops.compute(inside, "subtract", position, whole)
        index_of(loop).replace_all_uses_with(loops.compute(inside, "add", loop.lb, position))
    for loop in nest:
        move([op for op in body_of(loop) if op not in nest], inside)
    erase(nest[0])
    return collapsed
