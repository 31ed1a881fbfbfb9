"""Make one launch of each region that `tenfold-cuda-mark-persistent` has marked.

%r = scf.while : () -> f32 {          tenfold.gpu.launch (%block, %thread) in (132, 256) {
  %last = scf.for ... {                 %rank, %size = tenfold.gpu.join
    tenfold.gpu.launch { A }            %last = scf.for ... {
    tenfold.gpu.launch { B }     =>       scf.for ... step %size { A }
  }                                       tenfold.gpu.sync grid
  scf.condition(%false) %last             scf.for ... step %size { B } ...
}                                     }
                                      %r = tenfold.gpu.receive -> f32
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.dialects.builtin import MemRefType
from xdsl.dialects.func import FuncOp

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.control_flow import handed_on, host_ops
from tenfold.dialect.target.gpu import THREADS, LaunchOp
from tenfold.dialect.target.persistent import PERSISTENT, JoinOp, PostOp, ReceiveOp, blocks_for
from tenfold.lowering.analysis.aliasing import Aliasing
from tenfold.lowering.cuda.persistent.barriers import Barriers
from tenfold.lowering.cuda.persistent.buffers import Buffers, forward_scalars
from tenfold.lowering.cuda.persistent.distribute import Distribution, Workers
from tenfold.lowering.cuda.threads.nests import hoist_indices, is_outside
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops


@dataclass(frozen=True)
class OutlinePersistentPass(FunctionPass):
    name = "tenfold-cuda-outline-persistent"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            if isinstance(op, scf.WhileOp) and PERSISTENT in op.attributes:
                _outline(op, function)


def _outline(region: scf.WhileOp, function: FuncOp) -> None:
    block, host = region.before_region.block, Cursor.before(region)
    assert block.last_op is not None
    blocks = blocks_for(block.last_op)
    assert blocks is not None
    forward_scalars(region)

    launch = LaunchOp.of(host.index(blocks), THREADS)
    top = Cursor(launch.body.block)
    top.location = region.location
    rank, size = top.insert(JoinOp.of()).results
    rank.name_hint, size.name_hint = "rank", "size"
    workers = Workers(launch.thread, *((0, 1) if blocks == 1 else (rank, size)))
    buffers = Buffers(region, blocks)
    distribution = Distribution(buffers)
    distribution.run(block, workers)
    Barriers(Aliasing(function), distribution.steps, buffers, is_grid=blocks > 1).place(block)
    buffers.allocate()

    results = list(handed_on(block))
    loops.move(list(block.ops)[:-1], top)
    loops.new_if(top, workers.is_leader(top)).insert(PostOp.create(operands=results))
    host.insert(launch)
    hoist_indices(launch)
    used = (value for op in launch.walk() for value in op.operands)
    gives_buffers = any(isinstance(value.type, MemRefType) for value in results)
    among = [
        value
        for value in dict.fromkeys(used)
        if isinstance(value.type, MemRefType) and is_outside(value, launch)
        if gives_buffers and loops.buffer_of(value) is value
    ]
    received = host.insert(ReceiveOp.of(among, region.result_types))
    for old, new in zip(region.results, received.results, strict=True):
        old.replace_all_uses_with(new)
    erase(region)
