"""Facts about the values of the tensor stage: likely sizes, users, and orders in memory."""

import math
from collections.abc import Sequence

from xdsl.dialects.builtin import DYNAMIC_INDEX, TensorType
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.elementwise import ELEMENTWISE_OPS
from tenfold.dialect.layout import Layout, stride_magnitude
from tenfold.dialect.sizes import Dim, Size
from tenfold.dialect.tensor.matmul import MatmulOp
from tenfold.dialect.tensor.reductions import ReductionOp
from tenfold.dialect.tensor.references import ReadOp, ViewOp, layout_of
from tenfold.dialect.tensor.reindexing import ReindexOp
from tenfold.dialect.tensor.values import BroadcastOp, constant_value
from tenfold.dialect.types import Shape, StaticShape, dtype_of, shape_of
from tenfold.lowering.analysis.dataflow import users

# These only change which element is taken: they cost nothing, and are never stored.
View = BroadcastOp | ReindexOp

# What a run-time extent is taken to be, where only speed depends on it.
LIKELY_EXTENT = 1000


def likely_extent(extent: int | Size) -> int:
    """An extent, or a guess at a run-time one. That of `a[i : i + 1]` shows its limit, 1."""
    if not isinstance(extent, Size):
        return extent
    op = (symbol := extent.symbols[0]).owner
    if isinstance(op, ELEMENTWISE_OPS["minimum"]) and extent == Size.of(symbol):
        limits = [int(n) for n in map(constant_value, op.operands) if n is not None]
        return min([*limits, LIKELY_EXTENT])
    return LIKELY_EXTENT


def likely_shape(value: SSAValue) -> StaticShape:
    return tuple(LIKELY_EXTENT if n == DYNAMIC_INDEX else n for n in shape_of(value.type))


def likely_size(value: SSAValue) -> int:
    return math.prod(likely_shape(value))


def bytes_of(buffer: SSAValue) -> int:
    """The size of a buffer that has no run-time extent."""
    return layout_of(buffer).size * dtype_of(buffer.type).itemsize  # type: ignore[return-value]


def is_tensor(value: SSAValue) -> bool:
    return isinstance(value.type, TensorType)


def users_of(op: Operation) -> list[Operation]:
    """The users of an op's one result."""
    return users(op.results[0])


def views_and_users(root: SSAValue) -> tuple[list[SSAValue], list[Operation]]:
    """A reference with all the views of it, and every other op that uses one of those."""
    references, others = [root], []
    for user in (use.operation for reference in references for use in reference.uses):
        if isinstance(user, ViewOp):
            references.append(user.result)
        else:
            others.append(user)
    return references, others


def gives_tensor(op: Operation) -> bool:
    return any(map(is_tensor, op.results))


def repeats_operand(op: Operation) -> bool:
    """Whether the op takes some element of its operands more than once."""
    if isinstance(op, View):
        return likely_size(op.result) > likely_size(op.input)
    return isinstance(op, MatmulOp)


def memory_orders(producers: list[Operation]) -> dict[SSAValue, tuple[int, ...]]:
    """For each value that follows an array in memory, that array's order of axes."""
    steps: dict[SSAValue, tuple[int, ...]] = {}
    for op in producers:
        shape = likely_shape(op.results[0])
        known = [steps[operand] for operand in op.operands if operand in steps]
        if isinstance(op, ReadOp):
            found = tuple(
                s if isinstance(s, int) else stride_magnitude(s)
                for s in layout_of(op.reference).strides
            )
        elif not known or repeats_operand(op):
            continue
        elif isinstance(op, ReindexOp):
            rows = [[n if isinstance(n, int) else 1 for n in row] for row in op.rows]
            columns = list(zip(*rows, strict=True))[:-1] or [()] * len(shape)
            found = tuple(sum(f * s for f, s in zip(c, known[0], strict=True)) for c in columns)
        elif isinstance(op, ReductionOp):
            found = tuple(s for axis, s in enumerate(known[0]) if axis not in op.axes.get_values())
        else:
            found = (0,) * (len(shape) - len(known[0])) + known[0]
        if len(found) == len(shape) and all(s or n <= 1 for s, n in zip(found, shape, strict=True)):
            steps[op.results[0]] = found
    return {value: Layout(likely_shape(value), found).order for value, found in steps.items()}


def reindexed(layout: Layout, shape: Shape, rows: Sequence[Sequence[Dim]]) -> Layout:
    """Where the elements of a `tenfold.reindex` lie, if its operand lies in `layout`."""
    *strides, offset = (
        sum(row[column] * stride for row, stride in zip(rows, layout.strides, strict=True))
        for column in range(len(shape) + 1)
    )
    return Layout(shape, tuple(strides), layout.offset + offset)
