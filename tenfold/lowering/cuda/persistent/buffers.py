"""Memory for what a persistent kernel's loops allocate. The host makes it all beforehand."""

from collections.abc import Iterator, Sequence

from xdsl.dialects import memref
from xdsl.ir import Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.builder import OpBuilder, erase, known_index
from tenfold.dialect.control_flow import (
    blocks_of,
    host_ops,
    is_carried_buffer,
    ops_before,
    origins_of,
)
from tenfold.dialect.layout import Index, join_indices
from tenfold.dialect.target.persistent import FreeBufferOp
from tenfold.dialect.tensor.references import AllocOp
from tenfold.dialect.types import dtype_of, shape_of
from tenfold.lowering.analysis.dataflow import is_outside, users
from tenfold.lowering.analysis.nests import Access, buffers_touched, layout_of_view
from tenfold.lowering.cuda.threads.launches import whole_accesses
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.loop_carried import blocks_down_to, threaded
from tenfold.lowering.transforms.rewriting import replace_op
from tenfold.lowering.transforms.staging import move_views

Allocation = memref.AllocOp | AllocOp


class Buffers:
    """The allocations of one persistent kernel, each replaced by memory that the host makes."""

    def __init__(self, region: Operation, blocks: int) -> None:
        self._region, self.blocks = region, blocks
        self._private: dict[Operation, tuple[int, Index]] = {}
        self._alternating: set[SSAValue] = set()

    def make_private(self, loop: Operation, copies: int, own: Index) -> None:
        """Privatization: give each worker its `own` copy of what the loop allocates."""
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
        """The carried buffers in reach of an allocation that may be one of its earlier buffers."""
        op: Operation | None = allocation
        while op is not None and op is not self._region and op.parent is not None:
            values = [*op.parent.args, *(v for earlier in ops_before(op) for v in earlier.results)]
            buffers = filter(is_carried_buffer, values)
            yield from (b for b in buffers if allocation.results[0] in origins_of(b))
            op = op.parent_op()

    def _replace(self, op: Allocation, held: list[SSAValue]) -> None:
        """Replace an allocation. With one buffer more than are carried, one is always free."""
        (old,), host, builder = op.results, OpBuilder.before(self._region), OpBuilder.before(op)
        size, dtype = self._size_outside(op, host), dtype_of(old.type)
        name = old.name_hint or "buffer"
        if op in self._private:
            copies, own = self._private[op]
            size = whole_accesses(host, size, dtype)
            memory = loops.new_buffer(host, dtype, host.multiply(size, copies), name)
            move_views(op, memory, builder.multiply(own, size))
        elif old in self._alternating:
            pair = [loops.new_buffer(host, dtype, size, name) for _ in range(2)]

            def other(last: Sequence[SSAValue]) -> list[SSAValue]:
                old.replace_all_uses_with(new := builder.value(FreeBufferOp.of(pair, last), name))
                return [new]

            assert op.parent is not None
            threaded(blocks_down_to(op.parent, self._region.regions[0].block), pair[:1], other)
            erase(op)
        elif held:
            spares = [loops.new_buffer(host, dtype, size, name) for _ in range(len(held) + 1)]
            replace_op(op, builder.value(FreeBufferOp.of(spares, held), name))
        else:
            replace_op(op, loops.new_buffer(host, dtype, size, name))

    def _size_outside(self, op: Allocation, host: OpBuilder) -> Index:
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
            if written := buffers_touched(op)[1]:
                stored = {
                    element: value for element, value in stored.items() if element[0] not in written
                }
            if isinstance(op, memref.StoreOp) and (element := _element_of(op)) is not None:
                stored[element] = op.value
            for load in [inner for inner in op.walk() if isinstance(inner, memref.LoadOp)]:
                if (element := _element_of(load)) in stored:
                    replace_op(load, stored[element])
    for op in host_ops(region):
        if isinstance(op, memref.StoreOp) and (element := _element_of(op)) is not None:
            views = (view for user in users(element[0]) for view in user.results)
            if all(isinstance(user, memref.StoreOp) for view in views for user in users(view)):
                erase(op)


def _element_of(access: Access) -> tuple[SSAValue, Index] | None:
    """The buffer and offset of a lone element in a temporary that goes by no other name."""
    view = access.memref.owner
    if access.indices or not isinstance(view, memref.ReinterpretCastOp):
        return None
    if isinstance(view.source.owner, Allocation) and all(
        isinstance(user, memref.ReinterpretCastOp | memref.DeallocOp) for user in users(view.source)
    ):
        return view.source, layout_of_view(view)[0]
    return None
