"""Copy propagation: read from an array itself, in place of a copy of it that nothing changes.

    tenfold.write (tenfold.read %x), %tmp
    %a = tenfold.gather %tmp[%i]             ->      %a = tenfold.gather %x[%i]

Such copies arise where a value had to be in memory, to be indexed or reshaped.
"""

from itertools import chain, pairwise

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.builder import OpBuilder, erase
from tenfold.dialect.control_flow import blocks_of
from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim
from tenfold.dialect.tensor.indexed import GatherOp
from tenfold.dialect.tensor.references import AllocOp, ReadOp, ViewOp, WriteOp, layout_of, root_of
from tenfold.dialect.tensor.reindexing import rows_between
from tenfold.lowering.analysis.aliasing import Aliasing, WriteOrder
from tenfold.lowering.analysis.tensors import reindexed, views_and_users
from tenfold.lowering.function_pass import FunctionPass


class ForwardCopiesPass(FunctionPass):
    """Copy propagation: read an array itself, in place of an unchanged copy of it."""

    name = "tenfold-forward-copies"

    def rewrite(self, function: FuncOp) -> None:
        aliasing = Aliasing(function)
        for block in blocks_of(function):
            order = WriteOrder(block, aliasing)
            for op in list(order.position):
                if isinstance(op, WriteOp) and op.parent and (read := _copied_by(op)):
                    _try_to_forward(op, read, order)


def _try_to_forward(write: WriteOp, read: ReadOp, order: WriteOrder) -> None:
    readers = _only_readers(write)
    when = [order.position[reader] for reader in readers]
    if not readers or order.position[write] > min(when) or order.is_clobbered(read, max(when)):
        return
    source, copy = layout_of(read.reference), layout_of(write.reference)
    if Layout(source.shape, source.strides).same_elements(copy):
        _forward(write, read.reference, readers)
    elif len(readers) == 1 and (new := _forward_rows(write, read.reference, readers[0])):
        order.position[new] = when[0]


def _copied_by(write: WriteOp) -> ReadOp | None:
    """The read of an array that fills an allocation."""
    read, alloc = write.value.owner, root_of(write.reference).owner
    if not (
        isinstance(read, ReadOp) and isinstance(alloc, AllocOp) and alloc.parent is write.parent
    ):
        return None
    if write.reference is alloc.result:
        return read
    part, whole = layout_of(write.reference), layout_of(alloc.result)
    is_whole = whole.is_static and part == Layout.dense(part.shape) and part.size == whole.size
    return read if is_whole else None


def _only_readers(write: WriteOp) -> list[Operation]:
    """A copy's readers, or none if anything else writes it, returns it or reads it in a region."""
    readers = [op for op in views_and_users(root_of(write.reference))[1] if op is not write]
    are_reads = (isinstance(op, ReadOp | GatherOp) and op.parent is write.parent for op in readers)
    return readers if all(are_reads) else []


def _forward(write: WriteOp, source: SSAValue, readers: list[Operation]) -> None:
    for reader in readers:
        own = layout_of(reader.operands[0])
        layout = Layout(own.shape, own.strides, own.offset + layout_of(source).offset)
        reader.operands[0] = OpBuilder.before(reader).folded(ViewOp.of(root_of(source), layout))
    erase(write)


def _forward_rows(write: WriteOp, source: SSAValue, reader: Operation) -> ReadOp | None:
    """Skip a copy that only moves whole rows, as a reshape of transposed axes makes.

    The reader's axes are cut where those of the copy meet. They may run on from each other in the
    source; or else the reader may be another copy, which takes any shape. Gives the new read.
    """
    old, copy, view = (layout_of(v) for v in (source, write.reference, reader.operands[0]))
    if not (isinstance(reader, ReadOp) and old.is_static and copy.is_static and view.is_static):
        return None
    if not copy.size or (old.strides[-1:], copy.strides[-1:]) != ((1,), (1,)):
        return None
    parts = [
        _cut(extent, stride, copy) for extent, stride in zip(view.shape, view.strides, strict=True)
    ]
    shape, strides = zip(*chain(*parts), strict=True) if parts else ((), ())
    if (rows := rows_between(copy, Layout(shape, strides, view.offset))) is None:
        return None
    fine, builder = reindexed(old, shape, rows), OpBuilder.before(reader)
    steps = iter(fine.strides)
    groups = [[(extent, next(steps)) for extent, _ in part] for part in parts]
    if all(outer == n * inner for group in groups for (_, outer), (n, inner) in pairwise(group)):
        joined = Layout(view.shape, tuple(group[-1][1] for group in groups), fine.offset)
        reader.operands[0] = builder.folded(ViewOp.of(root_of(source), joined))
    elif isinstance(user := reader.result.get_user_of_unique_use(), WriteOp):
        target = layout_of(user.reference)
        if not isinstance(root_of(user.reference).owner, AllocOp) or target != Layout.dense(
            view.shape
        ):
            return None
        new = builder.insert(ReadOp.of(builder.folded(ViewOp.of(root_of(source), fine))))
        dense = OpBuilder.before(user).folded(
            ViewOp.of(root_of(user.reference), Layout.dense(shape))
        )
        user.operands = [new.result, dense]
        erase(reader)
        reader = new
    else:
        return None
    erase(write)
    return reader


def _cut(extent: Dim, stride: Dim, whole: Layout) -> list[tuple[Dim, Dim]]:
    """An axis of a view, as extents and strides that each stay within one axis of the whole."""
    parts = []
    for edge in sorted(whole.strides):
        if 0 < stride < edge < stride * extent and not edge % stride and not stride * extent % edge:
            parts.append((edge // stride, stride))
            extent, stride = stride * extent // edge, edge
    return [(extent, stride), *reversed(parts)]
