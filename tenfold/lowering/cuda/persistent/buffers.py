"""Memory for what a persistent kernel's loops allocate. The host makes it all beforehand."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from xdsl.dialects import memref
from xdsl.ir import Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.builder import Cursor, erase, known_index
from tenfold.dialect.control_flow import blocks_of, host_ops, is_handle, origins_of
from tenfold.dialect.layout import Index, join_indices
from tenfold.dialect.target.persistent import FreeBufferOp
from tenfold.dialect.tensor.references import AllocOp
from tenfold.dialect.types import dtype_of, shape_of
from tenfold.lowering.cuda.threads.nests import is_outside
from tenfold.lowering.cuda.threads.rows import move_views, whole_accesses
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.loop_carried import blocks_down_to, threaded

Allocation = memref.AllocOp | AllocOp


class Buffers:
    def __init__(self, region: Operation, blocks: int) -> None:
        self._region, self.blocks = region, blocks
        self._private: dict[Operation, tuple[int, Index]] = {}
        self._alternating: set[SSAValue] = set()

    def new_cell(self, dtype: np.dtype, cursor: Cursor) -> SSAValue:
        """A view of one element."""
        return loops.new_view(cursor, loops.new_buffer(cursor, dtype, 1, "cell"), [], [])

    def make_private(self, loop: Operation, copies: int, own: Index) -> None:
        """Each worker gets its `own` copy of what the loop allocates."""
        self._private |= {op: (copies, own) for op in loop.walk() if isinstance(op, Allocation)}

    def can_alternate(self, buffer: SSAValue, block: Block) -> bool:
        """Whether each run of the block allocates it, and leaves it to no later one."""
        if not isinstance(op := buffer.owner, Allocation) or op.parent is not block:
            return False
        return op not in self._private and next(self._holders(op), None) is None

    def alternate(self, buffers: set[SSAValue]) -> None:
        self._alternating |= buffers

    def allocate(self) -> None:
        ops = list(self._region.walk())
        for op in ops:
            if isinstance(op, memref.DeallocOp):
                erase(op)
        allocations = [op for op in ops if isinstance(op, Allocation)]
        holders = [list(self._holders(op)) for op in allocations]
        for op, held in zip(allocations, holders, strict=True):
            self._replace(op, held)

    def _holders(self, allocation: Operation) -> Iterator[SSAValue]:
        """The handles in reach of an allocation that may stand for one of its earlier buffers."""
        op: Operation | None = allocation
        while op is not None and op is not self._region and op.parent is not None:
            values: list[SSAValue] = list(op.parent.args)
            earlier = op.prev_op
            while earlier is not None:
                values += earlier.results
                earlier = earlier.prev_op
            handles = filter(is_handle, values)
            yield from (handle for handle in handles if allocation.results[0] in origins_of(handle))
            op = op.parent_op()

    def _replace(self, op: Allocation, held: list[SSAValue]) -> None:
        """With one buffer more than the handles can hold, one is always free."""
        (old,), host, cursor = op.results, Cursor.before(self._region), Cursor.before(op)
        size, dtype = self._size_outside(op, host), dtype_of(old.type)
        name = old.name_hint or "buffer"
        if op in self._private:
            copies, own = self._private[op]
            size = whole_accesses(host, size, dtype)
            memory = loops.new_buffer(host, dtype, host.multiply(size, copies), name)
            move_views(op, memory, cursor.multiply(own, size))
        elif old in self._alternating:
            pair = [loops.new_buffer(host, dtype, size, name) for _ in range(2)]

            def other(last: Sequence[SSAValue]) -> list[SSAValue]:
                old.replace_all_uses_with(new := cursor.value(FreeBufferOp.of(pair, last), name))
                return [new]

            assert op.parent is not None
            threaded(blocks_down_to(op.parent, self._region.regions[0].block), pair[:1], other)
            erase(op)
        elif held:
            spares = [loops.new_buffer(host, dtype, size, name) for _ in range(len(held) + 1)]
            old.replace_all_uses_with(cursor.value(FreeBufferOp.of(spares, held), name))
            erase(op)
        else:
            old.replace_all_uses_with(loops.new_buffer(host, dtype, size, name))
            erase(op)

    def _size_outside(self, op: Allocation, host: Cursor) -> Index:
        size: Index = 1
        for extent in join_indices(shape_of(op.results[0].type), op.operands):
            extent = extent if isinstance(extent, int) else known_index(extent)
            if not is_outside(extent, self._region):
                raise VerifyException(
                    "a persistent kernel needs the sizes of its buffers beforehand"
                )
            size = host.multiply(size, extent)
        return size


def forward_scalars(region: Operation) -> None:
    """Use a scalar that every thread has, in place of passing it through a temporary.

    That saves the barrier between the store and its loads.
    """
    for block in blocks_of(region):
        stored: dict[tuple[SSAValue, Index], SSAValue] = {}
        for op in list(block.ops):
            if written := loops.buffers_touched(op)[1]:
                stored = {
                    place: value for place, value in stored.items() if place[0] not in written
                }
            if isinstance(op, memref.StoreOp) and (place := _place_of(op)) is not None:
                stored[place] = op.value
            for load in [inner for inner in op.walk() if isinstance(inner, memref.LoadOp)]:
                if (place := _place_of(load)) in stored:
                    load.res.replace_all_uses_with(stored[place])
                    erase(load)
    for op in host_ops(region):
        if isinstance(op, memref.StoreOp) and (place := _place_of(op)) is not None:
            views = (use.operation for use in place[0].uses if use.operation.results)
            if all(
                isinstance(u.operation, memref.StoreOp) for v in views for u in v.results[0].uses
            ):
                erase(op)


def _place_of(access: loops.Access) -> tuple[SSAValue, Index] | None:
    """Of a lone element in a temporary that goes by no other name."""
    view = access.memref.owner
    if access.indices or not isinstance(view, memref.ReinterpretCastOp):
        return None
    users = (use.operation for use in view.source.uses)
    if isinstance(view.source.owner, Allocation) and all(
        isinstance(user, memref.ReinterpretCastOp | memref.DeallocOp) for user in users
    ):
        return view.source, loops.layout_of_view(view)[0]
    return None
