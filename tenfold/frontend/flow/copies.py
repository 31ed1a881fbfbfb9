"""A Python list holds an array itself, and a growing one a copy. Only a later write could tell."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from xdsl.ir import Block, Operation

from tenfold.dialect.flow import host_ops, is_handle, loops_around, origins_of
from tenfold.frontend.storage import Storage
from tenfold.frontend.trace import current
from tenfold.frontend.traced import TracedArray
from tenfold.lowering.aliasing import roots_written_by


@dataclass(frozen=True)
class Copy:
    memory: Storage
    writes: int
    made_at: Operation
    list_key: Hashable

    @staticmethod
    def of(array: TracedArray, list_key: Hashable) -> Copy:
        memory, op = array.storage.memory, current().cursor.block.last_op
        assert op is not None
        return Copy(memory, memory.uses.writes, op, list_key)


def lists_gone_stale(copies: Sequence[Copy], outermost: Block) -> list[Hashable]:
    position = {op: number for number, op in enumerate(outermost.walk())}
    ops = [inner for op in outermost.ops for inner in (op, *host_ops(op)) if not inner.regions]
    writes = [(op, root, origins_of(root)) for op in ops for root in roots_written_by(op)]

    def is_stale(copy: Copy) -> bool:
        if copy.memory.uses.writes != copy.writes:
            return True
        if copy.memory.root is None:
            return False
        origins, at = origins_of(copy.memory.root), position[copy.made_at]
        assert copy.made_at.parent is not None
        loops = list(loops_around(copy.made_at.parent))
        return any(
            is_handle(root)
            or position.get(root.owner, -1) < at < position[op]  # type: ignore[arg-type]
            or any(loop.is_ancestor(op) and not loop.is_ancestor(root.owner) for loop in loops)
            for op, root, reached in writes
            if not origins.isdisjoint(reached)
        )

    return [copy.list_key for copy in copies if is_stale(copy)]
