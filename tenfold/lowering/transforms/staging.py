"""Sending values through temporary memory: whole tensors, partial results, or one tile."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from xdsl.dialects import memref
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.builder import OpBuilder, erase
from tenfold.dialect.layout import Index, Layout, memref_type
from tenfold.dialect.tensor.references import ReadOp, WriteOp
from tenfold.dialect.types import dtype_of, extents_of
from tenfold.lowering.analysis.dataflow import defining_op
from tenfold.lowering.analysis.nests import layout_of_view
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.rewriting import after, redirect
from tenfold.lowering.transforms.tiling import Span


def store_tensor(
    builder: OpBuilder, value: SSAValue, order: Sequence[int] | None = None, name: str = "tmp"
) -> SSAValue:
    """Write a tensor to a new temporary, with its axes in this order, and give the reference."""
    reference = builder.allocate(dtype_of(value.type), Layout.dense(extents_of(value), order), name)
    builder.insert(WriteOp.of(value, reference))
    return reference


def materialize(op: Operation, order: Sequence[int] | None = None) -> None:
    """Write an op's tensor to a new temporary at once, and let all its users read it back."""
    (value,), builder = op.results, after(op)
    uses, builder.location = list(value.uses), op.location
    redirect(uses, builder.value(ReadOp.of(store_tensor(builder, value, order)), value.name_hint))


def new_array(builder: OpBuilder, like: SSAValue, extents: Sequence[Index], name: str) -> SSAValue:
    """A view, in C order, of a new temporary for values of the dtype of `like`."""
    strides: list[Index] = [1]
    for extent in reversed(extents):
        strides.insert(0, builder.multiply(extent, strides[0]))
    buffer = loops.new_buffer(builder, dtype_of(like.type), strides[0], name)
    return loops.new_view(builder, buffer, extents, strides[1:])


def window(
    builder: OpBuilder,
    buffer: SSAValue,
    sizes: Sequence[Index],
    pitch: Index,
    top: Index,
    left: Index,
) -> SSAValue:
    """A view that takes the indices of a whole matrix, of which the buffer holds only one tile."""
    offset = builder.subtract(0, builder.add(builder.multiply(top, pitch), left))
    return loops.new_view(builder, buffer, sizes, [pitch, 1], offset)


@contextmanager
def stage_operands(
    builder: OpBuilder, pitches: Mapping[memref.LoadOp, int], height: int, rows: Span, columns: Span
) -> Iterator[dict[memref.LoadOp, SSAValue]]:
    """Give each load a buffer for one tile of its operand, as a `window`, and free them after.

    The body of the `with` builds the copies into the buffers, and the loops that read them.
    """
    buffers, views, sizes = [], {}, [rows.axis.ub, columns.axis.ub]
    for load, pitch in pitches.items():
        type = memref_type(dtype_of(load.res.type), (height * pitch,))
        buffers.append(builder.value(memref.AllocOp([], [], type), "staged"))
        views[load] = window(builder, buffers[-1], sizes, pitch, rows.start, columns.start)
    yield views
    for buffer in buffers:
        builder.insert(memref.DeallocOp.get(buffer))


def move_views(alloc: Operation, memory: SSAValue, start: Index) -> None:
    """Replace an allocation with the part of other memory that begins at `start`."""
    for user in [use.operation for use in alloc.results[0].uses]:
        if isinstance(user, memref.ReinterpretCastOp):
            builder, (offset, sizes, strides) = OpBuilder.before(user), layout_of_view(user)
            view = loops.new_view(builder, memory, sizes, strides, builder.add(start, offset))
            defining_op(view).attributes = user.attributes
            user.result.replace_all_uses_with(view)
        elif not isinstance(user, memref.DeallocOp):
            raise VerifyException(f"{user.name} must go through a memref.reinterpret_cast")
        erase(user)
    erase(alloc)
