"""Loop vectorization: rewrite the loops that are marked with a number of lanes into vector ops.

    for i in range(n):                 for i in range(0, n, 8):
      y[i] = a * x[i]           ->       write(splat(a) * read(x, i), y, i)
    {#tenfold.width<8>}

Values that differ from lane to lane become vectors; all others stay scalars. The marked loop may
be innermost, or have loops inside it, which then carry vectors (outer-loop vectorization).
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
from xdsl.dialects import arith, memref, scf, vector
from xdsl.dialects.builtin import i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.attributes import (
    Across,
    Aligned,
    MayBeTiny,
    OverBlocks,
    Pinned,
    Width,
    combiners_of,
    granule_of,
    lanes_of,
)
from tenfold.dialect.builder import OpBuilder, erase
from tenfold.dialect.elementwise import primitive_of
from tenfold.dialect.kernel.accesses import ClampOp
from tenfold.dialect.layout import Index, buffer_type, join_indices
from tenfold.dialect.target.gpu import ACCESS_BYTES
from tenfold.dialect.tensor.indexed import GatherOp
from tenfold.dialect.tensor.references import CheckOp
from tenfold.dialect.tensor.reindexing import IotaOp
from tenfold.dialect.tensor.values import CastOp
from tenfold.dialect.types import BOOL, INDEX, INT64, dtype_of, shape_of, vector_type
from tenfold.lowering.analysis import nests
from tenfold.lowering.analysis.cost import TINY_EXTENT
from tenfold.lowering.analysis.dataflow import defining_op
from tenfold.lowering.analysis.nests import body_of, carried_args, end_of, index_of
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops, vectors
from tenfold.lowering.transforms.combiners import combine, combine_lanes
from tenfold.lowering.transforms.rewriting import replace_values


class VectorizePass(FunctionPass):
    """The vectoriser, which each device offers under a name of its own."""

    def rewrite(self, function: FuncOp) -> None:
        for loop in _outermost_marked(function):
            views = {op.memref for op in loop.walk() if isinstance(op, nests.Access)}
            _vectorize(loop)
            erase(loop)
            for view in views:
                if view.first_use is None and granule_of(view.owner) > 1 and view.owner.parent:
                    erase(defining_op(view))


class CpuVectorizePass(VectorizePass):
    """Loop vectorization: turn the loops that have `#tenfold.width` into SIMD vector ops."""

    name = "tenfold-cpu-vectorize"


class CudaVectorizePass(VectorizePass):
    """Loop vectorization: let each thread load and store several adjacent elements at once."""

    name = "tenfold-cuda-vectorize"


def _outermost_marked(parent: Operation) -> list[scf.ForOp]:
    found = []
    for op in (op for region in parent.regions for block in region.blocks for op in block.ops):
        if isinstance(op, scf.ForOp) and lanes_of(op):
            found.append(op)
        elif op.regions:
            found += _outermost_marked(op)
    return found


def _vectorize(loop: scf.ForOp) -> None:
    marked = (op for op in loop.walk() if isinstance(op, scf.ForOp))
    axes = {index_of(op): lanes for op in marked if (lanes := lanes_of(op))}
    builder, lanes, combiners = OpBuilder.before(loop), axes[index_of(loop)], combiners_of(loop)
    ranges: list[tuple[Index, Index, int, bool]] = [(loop.lb, loop.ub, lanes, False)]
    is_in_step = nests.divisor_of(loop.lb) % lanes == 0
    if is_in_step and any(_granule(op, index_of(loop)) % lanes == 0 for op in loop.walk()):
        ranges = [(loop.lb, loop.ub, lanes, True)]
    elif (width := Width.of(loop)) and width.tail_lanes:
        middle = builder.end_of_whole(loop.lb, loop.ub, lanes)
        ranges = [(loop.lb, middle, lanes, True), (middle, loop.ub, width.tail_lanes, False)]

    carried = [vectors.splat(builder, start, (lanes,)) for start in loop.iter_args]
    for number, (start, stop, step, whole) in enumerate(ranges):
        carried = _narrowed(builder, combiners, carried, step)
        copy, inside = loops.new_loop(builder, start, stop, step, index_of(loop).name_hint, carried)
        if number == 0:
            _copy_marks(loop, copy)
        _VectorBody(axes | {index_of(loop): step}, copy, whole).fill(loop, inside)
        carried = list(copy.results)
    totals = combine_lanes(builder, combiners, carried)
    if MayBeTiny.is_on(loop):
        is_long = builder.compare(loop.ub, "sgt", TINY_EXTENT)
        pairs = zip(totals, _combined_in_order(builder, combiners, carried), strict=True)
        totals = [builder.value(arith.SelectOp(is_long, *pair)) for pair in pairs]
    replace_values(loop.results, totals)


def _granule(op: Operation, axis: SSAValue) -> int:
    """The granule of an access's view, if its one unit stride is along this axis; else 1."""
    if not isinstance(op, nests.Access) or nests.stride_along(op, axis) != 1:
        return 1
    return granule_of(op.memref.owner)


def _marked_aligned(view: SSAValue) -> SSAValue:
    """A copy of the view that is marked as aligned. Other accesses may use the original."""
    copy = OpBuilder.before(op := defining_op(view)).insert(op.clone())
    Aligned().mark(copy)
    return copy.results[0]


def _copy_marks(loop: scf.ForOp, copy: scf.ForOp) -> None:
    done = Width | Across | OverBlocks | MayBeTiny
    copy.attributes |= {key: m for key, m in loop.attributes.items() if not isinstance(m, done)}


def _narrowed(
    builder: OpBuilder, combiners: list[str], totals: list[SSAValue], lanes: int
) -> list[SSAValue]:
    """Combine the halves of a reduction's vectors until they have this many lanes."""
    while totals and (count := shape_of(totals[0].type)[0]) > lanes:
        parts = range(count // 2), range(count // 2, count)
        totals = combine(builder, combiners, *(_lanes_of(builder, totals, part) for part in parts))
    return totals


def _lanes_of(builder: OpBuilder, totals: list[SSAValue], lanes: Sequence[int]) -> list[SSAValue]:
    return [vectors.pick(builder, [total], lanes) for total in totals]


def _combined_in_order(
    builder: OpBuilder, combiners: list[str], totals: list[SSAValue]
) -> list[SSAValue]:
    """Combine the first few lanes from left to right: a tiny reduction has a term in each."""
    totals = _narrowed(builder, combiners, totals, TINY_EXTENT)
    lanes = (_lanes_of(builder, totals, [lane]) for lane in range(shape_of(totals[0].type)[0]))
    last = functools.reduce(functools.partial(combine, builder, combiners), lanes)
    return combine_lanes(builder, combiners, last)


class _VectorBody:
    """Builds the body of one vector loop. Unless it is `whole`, its last lanes may be unused."""

    def __init__(self, axes: dict[SSAValue, int], loop: scf.ForOp, whole: bool) -> None:
        self._axes, self._shape = list(axes), tuple(axes.values())
        self._loop, self._whole = loop, whole
        self._values: dict[SSAValue, SSAValue] = {}
        self._splats: dict[tuple[SSAValue, object], SSAValue] = {}
        self._ones: dict[np.dtype, SSAValue] = {}
        # Buffers that are allocated in the loop, and their views. Each lane needs its own.
        self._private: set[SSAValue] = set()

    def fill(self, source: scf.ForOp, builder: OpBuilder) -> None:
        totals = self._copy_body(source, self._loop, builder)
        if totals and not self._whole:
            used, old = self._used_lanes(builder), carried_args(self._loop)
            totals = [
                loops.compute(builder, "select", used, *p) for p in zip(totals, old, strict=True)
            ]
        end_of(self._loop).operands = totals

    def _copy_body(
        self, source: scf.ForOp, copy: scf.ForOp | None, builder: OpBuilder
    ) -> list[SSAValue]:
        """Copy a loop's body, and give what it yields."""
        if copy is not None:
            self._values.update(zip(source.body.block.args, copy.body.block.args, strict=True))
        for op in body_of(source):
            builder.location = op.location
            self._values.update(zip(op.results, self._copy(op, builder), strict=True))
        return [self._vector(value, builder) for value in end_of(source).operands]

    def _copy_loop(self, loop: scf.ForOp, builder: OpBuilder) -> Sequence[SSAValue]:
        start, stop, step = map(self._mapped, (loop.lb, loop.ub, loop.step))
        if lanes_of(loop):
            self._values[index_of(loop)] = start
            return self._copy_body(loop, None, builder)
        carried = [self._vector(value, builder) for value in loop.iter_args]
        copy, inside = loops.new_loop(builder, start, stop, step, index_of(loop).name_hint, carried)
        _copy_marks(loop, copy)
        end_of(copy).operands = self._copy_body(loop, copy, inside)
        return copy.results

    def _mapped(self, value: SSAValue) -> SSAValue:
        return self._values.get(value, value)

    def _is_vector(self, value: SSAValue) -> bool:
        return vectors.is_vector(self._mapped(value))

    def _vector(self, value: SSAValue, builder: OpBuilder) -> SSAValue:
        """A value as a vector. An index becomes one of i64."""
        if self._is_vector(value):
            return self._mapped(value)
        key = value, builder.block
        if key not in self._splats:
            scalar = self._mapped(value)
            if scalar.type == INDEX:
                scalar = loops.to_integer(builder, scalar)
            result = vectors.splat(builder, scalar, self._shape)
            if value in self._axes:
                steps = IotaOp.of(vector_type(INT64, self._shape), self._axes.index(value))
                result = loops.compute(builder, "add", result, builder.value(steps))
            self._splats[key] = result
        return self._splats[key]

    def _copy(self, op: Operation, builder: OpBuilder) -> Sequence[SSAValue]:
        if isinstance(op, scf.ForOp):
            return self._copy_loop(op, builder)
        if isinstance(op, memref.AllocOp) or (
            isinstance(op, memref.ReinterpretCastOp) and op.source in self._private
        ):
            self._private.add(op.results[0])
            return [self._privatize(op, builder)]
        varies = any(
            v in self._axes or v in self._private or self._is_vector(v) for v in op.operands
        )
        if not varies or isinstance(op, memref.DeallocOp):
            return builder.insert(op.clone(self._values)).results
        if isinstance(op, arith.IndexCastOp) and op.result.type == i64:
            return [self._vector(op.input, builder)]
        if isinstance(op, nests.Access) and not any(map(self._is_vector, op.indices)):
            return self._transfer(op, builder)
        return builder.insert(self._lanewise(op, builder)).results

    def _lanewise(self, op: Operation, builder: OpBuilder) -> Operation:
        if isinstance(op, memref.LoadOp):
            return self._gather(op, builder)
        if isinstance(op, ClampOp):
            return ClampOp.of(self._vector(op.input, builder), op.extent)
        if isinstance(op, arith.SelectOp) and not self._is_vector(op.cond):
            choices = (self._vector(value, builder) for value in (op.lhs, op.rhs))
            return arith.SelectOp(self._mapped(op.cond), *choices)
        operands = [self._vector(operand, builder) for operand in op.operands]
        if isinstance(op, CheckOp):
            if not self._whole:
                unused = loops.compute(builder, "invert", self._used_lanes(builder))
                operands[0] = loops.compute(builder, "bitwise_or", operands[0], unused)
            return op.create(operands=operands, properties=op.properties)
        if primitive_of(op) is None and not isinstance(op, CastOp):
            raise VerifyException(f"{op.name} cannot be vectorised")
        return vectors.widen(builder, op, operands, self._shape)

    def _privatize(
        self, op: memref.AllocOp | memref.ReinterpretCastOp, builder: OpBuilder
    ) -> SSAValue:
        """Privatization: the lanes become the last dimension of the loop's own buffers."""
        lanes = math.prod(self._shape)

        def mapped(index: Index) -> Index:
            return index if isinstance(index, int) else self._mapped(index)

        if isinstance(op, memref.AllocOp):
            size: Index = lanes
            for extent in join_indices(op.memref.type.get_shape(), op.dynamic_sizes):
                size = builder.multiply(size, mapped(extent))
            type = buffer_type(dtype_of(op.memref.type))
            return builder.value(
                memref.AllocOp([builder.index(size)], [], type), op.memref.name_hint
            )
        offset, sizes, strides = nests.layout_of_view(op)
        wide = [builder.multiply(mapped(stride), lanes) for stride in strides]
        own = [math.prod(self._shape[axis + 1 :]) for axis in range(len(self._shape))]
        buffer, start = self._mapped(op.source), builder.multiply(mapped(offset), lanes)
        view = loops.new_view(
            builder, buffer, [*map(mapped, sizes), *self._shape], [*wide, *own], start
        )
        if Pinned.is_on(op):
            Pinned().mark(defining_op(view))
        return view

    def _gather(self, op: memref.LoadOp, builder: OpBuilder) -> Operation:
        if op.memref in self._private:
            raise VerifyException("a buffer that is private to each lane cannot be gathered from")
        indices = [self._vector(index, builder) for index in op.indices]
        if not self._whole and self._axes[0] in op.indices:  # keep the unused lanes inside
            position = op.indices.index(self._axes[0])
            indices[position] = builder.value(ClampOp.of(indices[position], self._loop.ub))
        return GatherOp.of(self._mapped(op.memref), indices)

    def _transfer(self, op: nests.Access, builder: OpBuilder) -> Sequence[SSAValue]:
        view, indices = self._mapped(op.memref), list(map(self._mapped, op.indices))
        dimensions = [op.indices.index(a) if a in op.indices else None for a in self._axes]
        # A broadcast dimension reads nothing of its own, so it is never out of bounds.
        are_inside = [self._whole or n > 0 or d is None for n, d in enumerate(dimensions)]
        if op.memref in self._private:
            dimensions = [len(indices) + number for number in range(len(self._axes))]
            indices += [builder.index(0)] * len(self._axes)
        dtype = dtype_of(view.type)
        granule = math.gcd(_granule(op, self._axes[0]), nests.divisor_of(self._loop.lb))
        widest = min(self._shape[0], ACCESS_BYTES // dtype.itemsize)
        if len(self._axes) == 1 and granule >= widest > 1:
            view = _marked_aligned(view)
        if isinstance(op, memref.StoreOp):
            value = self._vector(op.value, builder)
            vectors.write(builder, value, view, indices, dimensions, are_inside=are_inside)
            return []
        # Unused lanes hold 1, which keeps every function off its slow path.
        if dtype not in self._ones:
            self._ones[dtype] = OpBuilder.before(self._loop).constant(dtype.type(1), "one")
        what, one = (view, indices, self._shape, dimensions), self._ones[dtype]
        return [vectors.read(builder, *what, are_inside=are_inside, padding=one)]

    def _used_lanes(self, builder: OpBuilder) -> SSAValue:
        left = builder.subtract(self._loop.ub, index_of(self._loop))
        counts: list[SSAValue | Operation] = [*map(builder.index, (left, *self._shape[1:]))]
        return builder.value(vector.CreateMaskOp(counts, vector_type(BOOL, self._shape)))
