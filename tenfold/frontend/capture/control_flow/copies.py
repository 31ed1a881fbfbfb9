"""An alias check: whether the program can tell a copy from the array or the view that it replaces.

A staged list holds copies of its items, and a reshape at run-time extents may be a copy where
NumPy gives a view. Only a later write, or a result, could show the difference.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

from xdsl.ir import Operation, SSAValue

from tenfold.dialect.control_flow import escapes, host_ops, is_handle, loops_around, origins_of
from tenfold.dialect.tensor.references import ViewOp, root_of
from tenfold.frontend.tracer.arrays import TracedArray
from tenfold.frontend.tracer.ir.storage import ConstantStorage, Storage
from tenfold.frontend.tracer.trace import Trace, current
from tenfold.lowering.analysis.aliasing import roots_written_by
from tenfold.runtime.arrays.memory import Memory, may_overlap


@dataclass(frozen=True)
class Copy:
    """One such copy, and the state of its source when it was made."""

    source: Storage
    version: Hashable
    made_at: Operation
    key: Hashable
    """Of the arrival, for the plan."""
    memory: Storage | None
    """The copy's own, unless it is an item of a list."""
    is_writeable: bool

    @staticmethod
    def of(array: TracedArray, key: Hashable, copy: TracedArray | None = None) -> Copy:
        source, op = array.storage.memory, current().cursor.block.last_op
        assert op is not None
        memory = None if copy is None else copy.storage.memory
        return Copy(source, source.version, op, key, memory, array.writeable)


def noticed(
    copies: Sequence[Copy], trace: Trace, results: Sequence[SSAValue] = ()
) -> list[Hashable]:
    """The keys of the copies that are written or given out, or miss a write to their source."""
    outermost = trace.outermost.block
    position = {op: number for number, op in enumerate(outermost.walk())}
    ops = [inner for op in outermost.ops for inner in (op, *host_ops(op)) if not inner.regions]
    reached_by = cache(partial(_reached, trace))
    writes = [(op, root, reached_by(root)) for op in ops for root in roots_written_by(op)]
    returned = set(map(root_of, results))

    def is_shared(copy: Copy) -> bool:
        if copy.memory is None or not copy.is_writeable:
            return False
        root = copy.memory.root
        is_given_out = root is not None and (root in returned or escapes(root))
        return is_given_out or copy.memory.uses.writes > 0

    def last_use(copy: Copy) -> float:
        """The position of its last use, or of the end of the loop or branch around that."""
        memory, block = copy.memory, copy.made_at.parent
        if memory is None or block is None or (memory.root is not None and escapes(memory.root)):
            return math.inf
        users = [memory.last_read or copy.made_at, *(_users_of(memory.root) if memory.root else ())]
        around = {block.find_ancestor_op_in_block(user) or user for user in users}
        return max(position.get(inner, -1) for op in around for inner in op.walk())

    def is_stale(copy: Copy) -> bool:
        end = last_use(copy)
        is_timed = end < math.inf and not isinstance(copy.source, ConstantStorage)
        if copy.source.version != copy.version and not is_timed:
            return True
        if copy.source.root is None or copy.made_at not in position:
            return False
        origins, at = origins_of(copy.source.root), position[copy.made_at]
        rivals = [(op, root) for op, root, reached in writes if not origins.isdisjoint(reached)]
        if end < math.inf:
            return any(at < position[op] <= end for op, _ in rivals)
        assert copy.made_at.parent is not None
        loops = list(loops_around(copy.made_at.parent))
        return any(
            is_handle(root)
            or position.get(root.owner, -1) < at < position[op]  # type: ignore[arg-type]
            or any(loop.is_ancestor(op) and not loop.is_ancestor(root.owner) for loop in loops)
            for op, root in rivals
        )

    return [copy.key for copy in copies if is_shared(copy) or is_stale(copy)]


def _reached(trace: Trace, root: SSAValue) -> set[SSAValue]:
    """The buffers that a write may change. Arguments may overlap."""
    origins = origins_of(root)
    arrays = [input for input in trace.inputs if isinstance(input.sample, Memory)]
    written = [input.sample for input in arrays if input.value in origins]
    return origins | {a.value for a in arrays if any(may_overlap(a.sample, w) for w in written)}


def _users_of(reference: SSAValue) -> Iterator[Operation]:
    for user in (use.operation for use in reference.uses):
        yield from _users_of(user.result) if isinstance(user, ViewOp) else [user]
