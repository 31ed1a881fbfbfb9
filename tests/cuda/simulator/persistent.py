"""The meaning of a persistent kernel's ops."""

import numpy as np

from simulator.threads import meaning
from simulator.values import Fault, Value, uniform
from tenfold.dialect.target.persistent import (
    ExitUnlessOp,
    FreeBufferOp,
    JoinOp,
    PollAloneOp,
    PollOp,
    PostOp,
    ScopeOp,
    SyncOp,
)


@meaning(JoinOp)
def _join(launch, op):
    return [Value(launch.block), uniform(launch.blocks)]


@meaning(SyncOp, PollOp)
def _meet(launch, op):
    group = len(launch.numbers) if op.grid else launch.block_size
    launch.require_together(op, group)
    if isinstance(op, PollOp):
        return
    launch.pass_barrier(is_grid=bool(op.grid))
    if op.checked:
        launch.exit(launch.has_failed.reshape(-1, group).any(axis=1).repeat(group))


@meaning(PollAloneOp)
def _poll_alone(launch, op):
    launch.exit(np.full(launch.active.shape, bool(op.checked) and launch.has_failed.any()))


@meaning(ExitUnlessOp)
def _exit_unless(launch, op, condition):
    launch.exit(~condition.trusted(launch.active, "an exit"))


@meaning(ScopeOp)
def _scope(launch, op):
    with launch.scope():
        for inner in op.body.block.ops:
            launch.run(inner)


@meaning(FreeBufferOp)
def _free_buffer(launch, op, *buffers):
    taken = {buffer.address for buffer in buffers[len(op.choices) :]}
    return next(buffer for buffer in buffers if buffer.address not in taken)


@meaning(PostOp)
def _post(launch, op, *values):
    if launch.active.sum() != 1:
        raise Fault(f"{launch.active.sum()} threads reach a {op.name}")
    for value in values:
        if isinstance(value, Value):
            data = np.broadcast_to(value.trusted(launch.active, "a result"), launch.active.shape)
            word = int.from_bytes(data[launch.active].tobytes(), "little")
        launch.posted.append(word if isinstance(value, Value) else value.address)
