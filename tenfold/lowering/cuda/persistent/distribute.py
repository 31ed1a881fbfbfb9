"""Which threads of a persistent kernel run each statement.

All of them compute and load the program's scalars, and so follow its control flow together. A
launch's blocks are dealt out. Each block repeats a small reduction for itself, which spares it a
barrier. Scalar code that stores is left to one thread, the leader.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects import arith, memref, scf
from xdsl.dialects.builtin import UnitAttr, i64
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.builder import Cursor, erase, erase_dead
from tenfold.dialect.control_flow import blocks_in, is_flow
from tenfold.dialect.kernel.kernels import SERIAL
from tenfold.dialect.layout import Index
from tenfold.dialect.target.gpu import THREADS, WARP, BarrierOp, LaunchOp
from tenfold.dialect.target.persistent import (
    BY_BLOCKS,
    INDEPENDENT,
    ExitUnlessOp,
    PollAloneOp,
    PollOp,
    ScopeOp,
)
from tenfold.dialect.tensor.references import CheckOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.cuda.persistent.barriers import Step
from tenfold.lowering.cuda.persistent.buffers import Buffers
from tenfold.lowering.cuda.persistent.independence import marked_nest
from tenfold.lowering.cuda.threads.groups import Team, can_share, low_bits, shared_loops
from tenfold.lowering.cuda.threads.placement import needs_host
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.loop_carried import at_end
from tenfold.lowering.transforms.partials import OVER_BLOCKS


@dataclass(frozen=True)
class Workers:
    """The blocks that share a piece of work, as one thread sees them."""

    thread: SSAValue
    rank: Index
    size: Index

    @property
    def is_grid(self) -> bool:
        return self.size != 1

    def is_leader(self, cursor: Cursor) -> SSAValue:
        return cursor.compare(cursor.add(self.rank, self.thread), "eq", 0, "is_leader")


class Distribution:
    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self.steps: dict[Operation, Step] = {}
        """The ops that touch memory as one. Any other loop or branch is followed by all threads."""

    def run(self, block: Block, workers: Workers) -> None:
        for op in list(block.ops):
            if isinstance(op, scf.ForOp) and INDEPENDENT in op.attributes:
                self._deal_iterations(marked_nest(op), workers)
            elif is_flow(op) and (isinstance(op, scf.IfOp) or needs_host(op)):
                self._follow(op, workers)
            elif isinstance(op, CheckOp):
                _exit_after_checks(op)
                self.steps[op] = Step()
            elif isinstance(op, scf.ForOp) and isinstance(op.body.block.last_op.prev_op, LaunchOp):  # type: ignore[union-attr]
                self._deal_blocks(op, workers)
            elif _suits_a_block(op):
                assert isinstance(op, scf.ForOp)
                self._share(op, workers)
            elif op.regions or isinstance(op, memref.StoreOp):
                self._leave_to_one(op, workers)
            elif isinstance(op, memref.LoadOp):
                self.steps[op] = Step()

    def _follow(self, op: Operation, workers: Workers) -> None:
        for block in blocks_in(op):
            self.run(block, workers)
        if not isinstance(op, scf.IfOp):
            at_end(blocks_in(op)[-1]).insert(PollOp.of(grid=workers.is_grid))

    def _deal_blocks(self, launches: scf.ForOp, workers: Workers) -> None:
        """The loop's index numbers a launch's first block. Its launches get a block per worker."""
        launch = loops.body_of(launches)[-1]
        assert isinstance(launch, LaunchOp)
        cursor = Cursor.before(launches)
        stop = cursor.subtract(launches.ub, workers.rank)
        launches.operands = [launches.lb, cursor.index(stop), cursor.index(workers.size)]
        launch.block.replace_all_uses_with(cursor.index(workers.rank))
        launch.thread.replace_all_uses_with(workers.thread)
        inside = Cursor.before(launch)
        reuses_rows = any(isinstance(op, BarrierOp) for op in launch.walk())
        loops.move(list(launch.body.block.ops), inside)
        if reuses_rows:
            inside.insert(BarrierOp())
        erase(launch)
        erase_dead(loops.body_of(launches), loops.is_arithmetic)
        self.steps[launches] = Step(may_fail=_has_check(launches))

    def _share(self, loop: scf.ForOp, workers: Workers) -> None:
        """A reduction or a scan, by all threads of a block.

        Each warp adds up the partial results of tiles for itself, which takes no barrier.
        """
        cursor, step = Cursor.before(loop), Step(may_fail=_has_check(loop))
        bits, member = THREADS.bit_length() - 1, workers.thread
        if OVER_BLOCKS in loop.attributes:
            bits = WARP.bit_length() - 1
            member = cursor.index(low_bits(cursor, member, bits))
        team = Team(bits, 0, member, cursor.constant(np.True_))
        is_repeated = not (workers.is_grid and loops.buffers_touched(loop)[1])
        if not is_repeated:
            self._only_if(cursor.compare(workers.rank, "eq", 0), loop, step)
        after = loop.next_op
        team.share(shared_loops(loop, loop))
        if is_repeated:  # a scan's loop has been replaced
            assert after is not None and after.prev_op is not None
            self.steps[loop if loop.parent else after.prev_op] = step

    def _leave_to_one(self, op: Operation, workers: Workers) -> None:
        if not loops.buffers_touched(op)[1]:
            _exit_after_checks(op)
            self.steps[op] = Step()
            return
        own = [each for each in op.walk() if is_flow(each) and not isinstance(each, scf.IfOp)]
        _poll_in(own, is_checked=False)
        step = Step(by_leader=True, may_fail=_may_exit(op))
        inside = self._only_if(workers.is_leader(Cursor.before(op)), op, step)
        if step.may_fail:
            _in_scope(list(inside.ops)[:-1])

    def _only_if(self, condition: SSAValue, op: Operation, step: Step) -> Block:
        """The other threads get the op's results through memory."""
        assert op.next_op is not None
        before, after = Cursor.before(op), Cursor.before(op.next_op)
        used = [result for result in op.results if result.first_use is not None]
        cells = [self._buffers.new_cell(dtype_of(result.type), before) for result in used]
        inside = loops.new_if(before, condition)
        loops.move([op], inside)
        for result, cell in zip(used, cells, strict=True):
            result.replace_all_uses_with(loaded := loops.load(after, cell, []))
            loops.store(inside, result, cell, [])
            self.steps[loaded.owner] = Step()  # type: ignore[index]
        self.steps[inside.block.parent_op()] = step  # type: ignore[index]
        return inside.block

    def _deal_iterations(self, nest: list[scf.ForOp], workers: Workers) -> None:
        outside, by_blocks = Cursor.before(nest[0]), BY_BLOCKS in nest[0].attributes
        own, count, copies = workers.rank, workers.size, self._buffers.blocks
        if not by_blocks:
            own = outside.add(outside.multiply(own, THREADS), workers.thread)
            count, copies = outside.multiply(count, THREADS), copies * THREADS
        scope = outside.insert(ScopeOp.of())
        cursor = Cursor(scope.body.block)
        cursor.location = outside.location
        loop = _collapsed(nest, cursor, own, count)
        if by_blocks:
            self._follow(loop, Workers(workers.thread, 0, 1))
        else:
            _exit_after_checks(loop)
            # An iteration after one that fails may be endless, since Python never gets to it.
            _poll_in([op for op in loop.walk() if isinstance(op, scf.WhileOp)], _has_check(loop))
        self._buffers.make_private(loop, copies, own)
        self.steps[scope] = Step(may_fail=_may_exit(loop), of_one_block=loop if by_blocks else None)


def _is_for_many_threads(op: Operation) -> bool:
    return isinstance(op, scf.ForOp) and not is_flow(op) and SERIAL not in op.attributes


def _suits_a_block(op: Operation) -> bool:
    return isinstance(op, scf.ForOp) and _is_for_many_threads(op) and can_share(op, op)


def _has_check(parent: Operation) -> bool:
    return any(isinstance(op, CheckOp) for op in parent.walk())


def _exit_after_checks(parent: Operation) -> None:
    for op in list(parent.walk()):
        if isinstance(op, CheckOp) and op.next_op is not None:
            Cursor.before(op.next_op).insert(ExitUnlessOp.create(operands=[op.condition]))


def _may_exit(parent: Operation) -> bool:
    return any(isinstance(op, CheckOp | PollOp | PollAloneOp) for op in parent.walk())


def _poll_in(lone_loops: Sequence[Operation], is_checked: bool) -> None:
    for loop in lone_loops:
        properties = {"checked": UnitAttr()} if is_checked else {}
        at_end(blocks_in(loop)[-1]).insert(PollAloneOp.create(properties=properties))


def _in_scope(ops: Sequence[Operation]) -> None:
    scope = Cursor.before(ops[0]).insert(ScopeOp.of())
    loops.move(ops, Cursor(scope.body.block))
    _exit_after_checks(scope)


def _collapsed(nest: list[scf.ForOp], cursor: Cursor, first: Index, step: Index) -> scf.ForOp:
    """One loop at `cursor` in place of the nest, over every `step`th of its iterations."""

    def number(index: Index) -> SSAValue:
        return cursor.value(arith.IndexCastOp(cursor.index(index), i64))

    zero, total, counts = cursor.constant(np.int64(0)), cursor.constant(np.int64(1)), []
    for loop in nest:
        for bound in (loop.lb, loop.ub):
            if nest[0].is_ancestor(bound.owner):  # a constant
                loops.move([bound.owner], cursor)  # type: ignore[list-item]
        span = loops.compute(cursor, "subtract", loop.ub, loop.lb)
        counts.append(loops.compute(cursor, "maximum", span, zero))
        total = loops.compute(cursor, "multiply", total, counts[-1])
    block = Block([end := scf.YieldOp()], arg_types=[i64])
    collapsed = cursor.insert(scf.ForOp(number(first), total, number(step), [], block))
    inside, rest = cursor.inside(block, end), loops.index_of(collapsed)
    for loop, count in zip(nest[::-1], counts[::-1], strict=True):
        position = rest
        if loop is not nest[0]:
            rest = loops.compute(inside, "floor_divide", position, count)
            whole = loops.compute(inside, "multiply", rest, count)
            position = loops.compute(inside, "subtract", position, whole)
        loops.index_of(loop).replace_all_uses_with(loops.compute(inside, "add", loop.lb, position))
    for loop in nest:
        loops.move([op for op in loops.body_of(loop) if op not in nest], inside)
    erase(nest[0])
    return collapsed
