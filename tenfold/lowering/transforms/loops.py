"""Builders for the loops and target stages: loops, branches, views, accesses and arithmetic."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np
from xdsl.dialects import arith, memref, scf
from xdsl.dialects.builtin import DenseArrayBase, IntegerType, i32, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tenfold.dialect.attributes import Parallel, Reduction
from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.elementwise import ELEMENTWISE_OPS
from tenfold.dialect.layout import Index, buffer_type, memref_type, split_indices
from tenfold.dialect.primitives import PRIMITIVES
from tenfold.dialect.syntax import memref_of, numbers
from tenfold.dialect.tensor.reductions import identity_of
from tenfold.dialect.tensor.references import AllocOp
from tenfold.dialect.tensor.values import ConvertOp
from tenfold.dialect.types import INDEX, dtype_of
from tenfold.lowering.analysis.nests import index_of
from tenfold.lowering.transforms.vectors import splat_scalars
from tenfold.runtime.dtypes import kind_of


def new_loop(
    builder: OpBuilder,
    start: Index,
    stop: Index,
    step: Index = 1,
    name: str | None = None,
    carried: Sequence[SSAValue] = (),
) -> tuple[scf.ForOp, OpBuilder]:
    """Insert an empty loop, and give it with a builder inside its body."""
    end, types = scf.YieldOp.create(), [value.type for value in carried]
    block = Block([end], arg_types=[INDEX if isinstance(start, int) else start.type, *types])
    block.args[0].name_hint = name
    operands = [*map(builder.index, (start, stop, step)), *carried]
    loop = scf.ForOp.create(operands=operands, result_types=types, regions=[Region(block)])
    return builder.insert(loop), builder.inside(block, end)


def new_parallel_loop(
    builder: OpBuilder, stop: Index, name: str | None
) -> tuple[SSAValue, OpBuilder]:
    """Insert an empty parallel loop, and give its index with a builder inside its body."""
    loop, inside = new_loop(builder, 0, stop, name=name)
    Parallel().mark(loop)
    return index_of(loop), inside


def new_reduction(
    builder: OpBuilder,
    stop: Index,
    name: str | None,
    combiners: Sequence[str],
    like: Iterable[SSAValue],
) -> tuple[scf.ForOp, OpBuilder]:
    """Insert a reduction with results of the types of `like`. `finish_reduction` completes it."""
    pairs = zip(combiners, like, strict=True)
    starts = [builder.constant(identity_of(c, dtype_of(value.type))) for c, value in pairs]
    loop, inside = new_loop(builder, 0, stop, 1, name, starts)
    Reduction(tuple(combiners)).mark(loop)
    return loop, inside


def running_start(combiner: str, dtype: np.dtype) -> np.generic:
    """The identity of a scan. A float sum's is -0.0, which keeps the sign of a zero total."""
    is_float_sum = combiner == "add" and kind_of(dtype) == "f"
    start: np.generic = dtype.type(-0.0) if is_float_sum else identity_of(combiner, dtype)
    return start


def new_tiles(
    builder: OpBuilder, stops: Sequence[Index], sizes: Sequence[Index]
) -> tuple[list[tuple[SSAValue, Index]], OpBuilder]:
    """An `scf.parallel` over tiles. Gives each axis's bounds in a tile, and a builder there."""
    end = scf.ReduceOp()
    block = Block([end], arg_types=[INDEX] * len(stops))
    starts, limits, steps = (
        [builder.index(n) for n in p] for p in ([0] * len(stops), stops, sizes)
    )
    builder.insert(scf.ParallelOp(starts, limits, steps, Region(block)))
    inside = builder.inside(block, end)
    bounds: list[tuple[SSAValue, Index]] = []
    for start, size, limit in zip(block.args, sizes, limits, strict=True):
        start.name_hint = "start"
        bounds.append((start, inside.block_end(start, size, limit)))
    return bounds, inside


def new_if(builder: OpBuilder, condition: SSAValue) -> OpBuilder:
    """Insert an `scf.if` with no `else`, and give a builder inside it."""
    end = scf.YieldOp.create()
    block = Block([end])
    builder.insert(scf.IfOp.create(operands=[condition], regions=[Region(block), Region()]))
    return builder.inside(block, end)


def new_branch(
    builder: OpBuilder, condition: SSAValue, *like: SSAValue
) -> tuple[scf.IfOp, OpBuilder, OpBuilder]:
    """Insert an `scf.if`, and give a builder in each arm. Both yield `like`, until `end_with`."""
    yes, no = (Block([scf.YieldOp(*like)]) for _ in range(2))
    branch = builder.insert(scf.IfOp(condition, [v.type for v in like], Region(yes), Region(no)))
    return branch, builder.inside(yes, yes.last_op), builder.inside(no, no.last_op)


def end_with(inside: OpBuilder, *values: SSAValue) -> None:
    """Make the arm of a branch, or the body of a loop, yield these values."""
    assert inside.next_op is not None
    inside.next_op.operands = values


def new_versions(
    builder: OpBuilder, condition: SSAValue, build: Callable[[OpBuilder, bool], list[SSAValue]]
) -> Sequence[SSAValue]:
    """Code versioning: an `scf.if` whose arms `build` makes, knowing if the condition holds."""
    blocks = Block(), Block()
    for block, holds in zip(blocks, (True, False), strict=True):
        results = build(builder.inside(block), holds)
        block.add_op(scf.YieldOp(*results))
    types = [value.type for value in results]
    return builder.insert(scf.IfOp(condition, types, Region(blocks[0]), Region(blocks[1]))).results


def new_buffer(builder: OpBuilder, dtype: np.dtype, size: Index, name: str) -> SSAValue:
    """A temporary, for `tenfold-assign-buffers` to place."""
    alloc = AllocOp.create(operands=[builder.index(size)], result_types=[buffer_type(dtype)])
    return builder.value(alloc, name)


def new_box(builder: OpBuilder, dtype: np.dtype, name: str = "box") -> SSAValue:
    """A view of a new temporary of one element, which takes no indices."""
    return new_view(builder, new_buffer(builder, dtype, 1, name), [], [])


def new_view(
    builder: OpBuilder,
    buffer: SSAValue,
    sizes: Sequence[Index],
    strides: Sequence[Index],
    offset: Index = 0,
) -> SSAValue:
    (starts, shape, steps), dynamic = zip(
        *map(split_indices, ([offset], sizes, strides)), strict=True
    )
    # xDSL's own constructor takes three times as long, and a view is the commonest op.
    cast = memref.ReinterpretCastOp.create(
        operands=[buffer, *itertools.chain(*dynamic)],
        result_types=[memref_type(dtype_of(buffer.type), tuple(shape), tuple(steps), *starts)],
        properties={
            "static_offsets": numbers(starts),
            "static_sizes": numbers(shape),
            "static_strides": numbers(steps),
            "operandSegmentSizes": _segments(1, *map(len, dynamic)),
        },
    )
    return builder.value(cast, f"{buffer.name_hint or 'buffer'}_view")


@cache
def _segments(*counts: int) -> Attribute:
    return DenseArrayBase.from_list(i32, counts)


def load(builder: OpBuilder, view: SSAValue, indices: Sequence[Index]) -> SSAValue:
    operands, type = [view, *map(builder.index, indices)], memref_of(view).element_type
    return builder.value(memref.LoadOp.create(operands=operands, result_types=[type]))


def store(
    builder: OpBuilder, value: SSAValue, view: SSAValue, indices: Sequence[Index]
) -> Operation:
    operands = [value, view, *map(builder.index, indices)]
    return builder.insert(memref.StoreOp.create(operands=operands))


def compute(builder: OpBuilder, name: str, *operands: SSAValue | float) -> SSAValue:
    """An elementwise primitive, in its upstream spelling if it has one for these operands."""
    values = as_operands(builder, operands)
    upstream, type = PRIMITIVES[name].upstream, values[0].type
    if upstream is not None and kind_of(dtype_of(type)) == "f":
        return builder.value(upstream.create(operands=values, result_types=[type]))
    return builder.value(ELEMENTWISE_OPS[name].of(*values))


def as_operands(builder: OpBuilder, given: Sequence[SSAValue | float]) -> list[SSAValue]:
    """Python numbers take the dtype of the last value, and scalars beside a vector are splat."""
    values = [value for value in given if isinstance(value, SSAValue)]
    if len(values) < len(given):
        number = dtype_of(values[-1].type).type
        values = [v if isinstance(v, SSAValue) else builder.constant(number(v)) for v in given]
    return splat_scalars(builder, values)


def converted(builder: OpBuilder, value: SSAValue, dtype: np.dtype) -> SSAValue:
    return value if dtype_of(value.type) == dtype else builder.value(ConvertOp.of(value, dtype))


def to_integer(builder: OpBuilder, index: Index, type: IntegerType = i64) -> SSAValue:
    return builder.value(arith.IndexCastOp(builder.index(index), type))
