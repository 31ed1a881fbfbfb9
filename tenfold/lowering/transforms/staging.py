"""Sending values through temporary memory: whole tensors, partial results, or one tile."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from xdsl.dialects import memref
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.layout import Index, Layout, memref_type
from tenfold.dialect.tensor.references import ReadOp, WriteOp
from tenfold.dialect.types import dtype_of, extents_of
from tenfold.lowering.analysis.dataflow import defining_op
from tenfold.lowering.analysis.nests import layout_of_view
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.rewriting import after, redirect
from tenfold.lowering.transforms.tiling import Span


def store_tensor(
    cursor: Cursor, value: SSAValue, order: Sequence[int] | None = None, name: str = "tmp"
) -> SSAValue:
    """Write a tensor to a new temporary, with its axes in this order, and give the reference."""
    reference = cursor.allocate(dtype_of(value.type), Layout.dense(extents_of(value), order), name)
    cursor.insert(WriteOp.of(value, reference))
    return reference


def materialize(op: Operation, order: Sequence[int] | None = None) -> None:
    """Write an op's tensor to a new temporary at once, and let all its users read it back."""
    (value,), cursor = op.results, after(op)
    uses, cursor.location = list(value.uses), op.location
    redirect(uses, cursor.value(ReadOp.of(store_tensor(cursor, value, order)), value.name_hint))


def new_array(cursor: Cursor, like: SSAValue, extents: Sequence[Index], name: str) -> SSAValue:
    """A view, in C order, of a new temporary for values of the dtype of `like`."""
    strides: list[Index] = [1]
    for extent in reversed(extents):
        strides.insert(0, cursor.multiply(extent, strides[0]))
    buffer = loops.new_buffer(cursor, dtype_of(like.type), strides[0], name)
    return loops.new_view(cursor, buffer, extents, strides[1:])


def window(
    cursor: Cursor, buffer: SSAValue, sizes: Sequence[Index], pitch: Index, top: Index, left: Index
) -> SSAValue:
    """A view that takes the indices of a whole matrix, of which the buffer holds only one tile."""
    offset = cursor.subtract(0, cursor.add(cursor.multiply(top, pitch), left))
    return loops.new_view(cursor, buffer, sizes, [pitch, 1], offset)


@contextmanager
def stage_operands(
    cursor: Cursor, pitches: Mapping[memref.LoadOp, int], height: int, rows: Span, columns: Span
) -> Iterator[dict[memref.LoadOp, SSAValue]]:
    """Give each load a buffer for one tile of its operand, as a `window`, and free them after.

    The body of the `with` builds the copies into the buffers, and the loops that read them.
    """
    buffers, views, sizes = [], {}, [rows.axis.ub, columns.axis.ub]
    for load, pitch in pitches.items():
        type = memref_type(dtype_of(load.res.type), (height * pitch,))
        buffers.append(cursor.value(memref.AllocOp([], [], type), "staged"))
        views[load] = window(cursor, buffers[-1], sizes, pitch, rows.start, columns.start)
    yield views
    for buffer in buffers:
        cursor.insert(memref.DeallocOp.get(buffer))


def move_views(alloc: Operation, memory: SSAValue, start: Index) -> None:
    """Replace an allocation with the part of other memory that begins at `start`."""
    for user in [use.operation for use in alloc.results[0].uses]:
        if isinstance(user, memref.ReinterpretCastOp):
            cursor, (offset, sizes, strides) = Cursor.before(user), layout_of_view(user)
            view = loops.new_view(cursor, memory, sizes, strides, cursor.add(start, offset))
            defining_op(view).attributes = user.attributes
            user.result.replace_all_uses_with(view)
        elif not isinstance(user, memref.DeallocOp):
            raise VerifyException(f"{user.name} must go through a memref.reinterpret_cast")
        erase(user)
    erase(alloc)
