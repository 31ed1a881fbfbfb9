"""Non-temporal stores: let a nest's stores bypass the cache once it is too large for it.

    for i { write(v, y, i) }   ->   for i { write(v, y, i) } {#tenfold.nontemporal<6291456>}

An ordinary store first fetches the line that it overwrites. That is wasted where the line will
leave the cache again before anything reads it. A mark costs code, so only light nests with one
result get any.
"""

from dataclasses import dataclass

from xdsl.dialects import scf, vector
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.ir.affine import AffineDimExpr

from tenfold.dialect.attributes import Nontemporal
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.cost import cost_of
from tenfold.lowering.analysis.nests import buffer_of, buffers_touched, index_of
from tenfold.lowering.cpu.thresholds import CPU
from tenfold.lowering.function_pass import FunctionPass


@dataclass(frozen=True)
class MarkNontemporalPass(FunctionPass):
    """Non-temporal stores: mark the loops that may bypass the cache for a large result."""

    name = "tenfold-cpu-mark-streams"

    nest_bytes: int = 48 << 20
    """What a nest must move in all: half as much again as a large last-level cache."""

    def rewrite(self, function: FuncOp) -> None:
        for nest in host_ops(function):
            if isinstance(nest, scf.ParallelOp) and not any(map(_is_costly, nest.walk())):
                self._mark(nest)

    def _mark(self, nest: scf.ParallelOp) -> None:
        read, _ = buffers_touched(nest)
        transfers = [
            op
            for op in nest.walk()
            if isinstance(op, vector.TransferReadOp | vector.TransferWriteOp)
            and not nest.is_ancestor(op.source.owner)
        ]
        writes = [op for op in transfers if isinstance(op, vector.TransferWriteOp)]
        if len({op.source for op in writes}) != 1 or buffer_of(writes[0].source) in read:
            return
        rank = len(writes[0].indices)
        moved = {buffer_of(op.source) for op in transfers if len(op.indices) >= rank}
        elements = self.nest_bytes // sum(dtype_of(buffer.type).itemsize for buffer in moved)
        for write in writes:
            is_whole, *inner = (flag.value.data for flag in write.in_bounds)
            # A tail matters only if there are many rows, each with its own.
            if (loop := _loop_along(write)) is not None and (is_whole or rank > 1 + len(inner)):
                Nontemporal(elements).mark(loop)


def _is_costly(op: Operation) -> bool:
    """Whether the op makes its nest compute-bound. Spills would queue behind the slower stores."""
    is_reduction = isinstance(op, scf.ForOp) and bool(op.results)
    return is_reduction or cost_of(op) > CPU.latency_bound_cost


def _loop_along(write: vector.TransferWriteOp) -> scf.ForOp | None:
    """The loop just around it, if that moves it on. A line must be filled without a pause."""
    loop, along = write.parent_op(), write.permutation_map.data.results[0]
    if isinstance(loop, scf.ForOp) and isinstance(along, AffineDimExpr):
        return loop if write.indices[along.position] is index_of(loop) else None
    return None
