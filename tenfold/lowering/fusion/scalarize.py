"""Scalarization: the scalar code for one element of a tensor expression, at a given index.

An index is one linear form in the kernel's axes for each axis of the tensor. Views only change
the index, so they leave no trace but the addresses of the loads beneath them.
"""

import math
from collections.abc import Callable, Generator, Sequence
from functools import reduce
from typing import Any, TypeVar

import numpy as np
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.elementwise import ELEMENTWISE_OPS, ElementwiseOp
from tenfold.dialect.expr import Expr
from tenfold.dialect.kernel.accesses import Address, ClampOp, LoadOp, PositionOp
from tenfold.dialect.kernel.kernels import ContractOp, KernelOp, YieldOp
from tenfold.dialect.layout import Index, Layout
from tenfold.dialect.sizes import Dim, is_static
from tenfold.dialect.tensor.indexed import GatherOp, ScatterOp
from tenfold.dialect.tensor.matmul import MatmulOp
from tenfold.dialect.tensor.reductions import (
    INDEX_OF,
    ArgReduceOp,
    ReduceOp,
    ReductionOp,
    identity_of,
)
from tenfold.dialect.tensor.references import ReadOp, layout_of, root_of
from tenfold.dialect.tensor.reindexing import IotaOp, ReindexOp
from tenfold.dialect.tensor.values import CastOp, ConvertOp
from tenfold.dialect.types import BOOL, INDEX, Shape, dtype_of, element_of, extents_of, shape_of
from tenfold.lowering.analysis.cost import is_tiny
from tenfold.lowering.analysis.tensors import View, is_tensor, likely_extent
from tenfold.lowering.transforms.combiners import combine
from tenfold.runtime.dtypes import kind_of

T = TypeVar("T")
Point = tuple[Address, ...]
Request = tuple["Body", SSAValue, Point]
# Asks for the elements that it needs, so that a long chain of ops needs no deep recursion.
Steps = Generator[Request, SSAValue, SSAValue]
# What one point of a reduction contributes: a value for each combiner.
Terms = Generator[Request, SSAValue, list[SSAValue]]
TermsAt = Callable[["Body", Point], Terms]

_BYTE = np.dtype(np.uint8)
# The combiners of `any`, of `all`, and of an arg-reduction of bools.
_SEARCHES = ("bitwise_or", "bitwise_and", "minimum")

# Tiny reductions are written out, until nested ones would copy an expression more than this.
MAX_COPIES = 16
# In a batch, a matmul with this few multiplications is over before its operands could be packed.
MAX_UNPACKED_MATMUL = 16**3


def new_space(
    shape: Shape, outside: OpBuilder, keep: int | None = None
) -> tuple[list[Index], Block, Point]:
    """The extents and the block of a kernel over `shape`, and the point that it is at.

    An extent of 1 gets no axis, unless it is the one to `keep`.
    """
    kept = [axis for axis, extent in enumerate(shape) if extent != 1 or axis == keep]
    block = Block(arg_types=[INDEX] * len(kept))
    axes = dict(zip(kept, block.args, strict=True))
    point = (Address.along(axes[a]) if a in axes else Address() for a in range(len(shape)))
    return [outside.size(shape[axis]) for axis in kept], block, tuple(point)


def beneath_views(value: SSAValue, point: Point) -> tuple[SSAValue, Point]:
    while isinstance(view := value.owner, View):
        value, point = view.input, _beneath(view, point)
    return value, point


def _beneath(view: View, point: Point) -> Point:
    if isinstance(view, ReindexOp):
        return tuple(Address.sum(zip(row, point, strict=False), row[-1]) for row in view.rows)
    source, shape = shape_of(view.input.type), shape_of(view.result.type)
    lead = len(shape) - len(source)
    return tuple(
        point[lead + a] if n == shape[lead + a] else Address() for a, n in enumerate(source)
    )


def _reduced_shape(op: ReductionOp) -> Shape:
    return tuple(extents_of(op.input)[axis] for axis in op.axes.get_values())


def _along(op: ReductionOp, reduced: Point, kept: Point) -> Point:
    """The point of a reduction's input, from its parts along the two kinds of axes."""
    inner, outer, axes = iter(reduced), iter(kept), op.axes.get_values()
    return tuple(next(inner if a in axes else outer) for a in range(len(reduced) + len(kept)))


def _is_within(count: Dim, extent: Dim) -> bool:
    return count == extent or (is_static((count, extent)) and count < extent)


class Body:
    """One kernel's block, and the elements that it has computed."""

    def __init__(self, block: Block, constants: OpBuilder, copies: int = 1) -> None:
        self._copies = copies
        self.builder, self._constants = OpBuilder(block), constants
        self._elements: dict[tuple[SSAValue, Point], SSAValue] = {}

    def element(self, value: SSAValue, point: Point) -> SSAValue:
        return self._finish(self._element(value, point))

    def address_in(self, reference: SSAValue, point: Sequence[Address]) -> Address:
        layout = layout_of(reference)
        # Any stride serves an axis of one element; 1 gives the code that longer axes have.
        strides = (1 if n == 1 else s for n, s in zip(layout.shape, layout.strides, strict=True))
        address = Address.sum(zip(strides, point, strict=True), layout.offset)
        return address.with_size_ops(self._constants.size)

    def indexed_address(self, op: GatherOp | ScatterOp, point: Point) -> Address:
        return self._finish(self._indexed_address(op, point))

    @staticmethod
    def _finish(steps: Generator[Request, SSAValue, T]) -> T:
        stack: list[Generator[Request, Any, Any]] = [steps]
        answer: Any = None
        while stack:
            try:
                body, value, point = stack[-1].send(answer)
            except StopIteration as done:
                stack.pop()
                answer = done.value
            else:
                stack.append(body._element(value, point))
                answer = None
        return answer

    def _element(self, value: SSAValue, point: Point) -> Steps:
        value, point = beneath_views(value, point)
        if not is_tensor(value):
            return value
        if (value, point) not in self._elements:
            self._elements[value, point] = yield from self._compute(value, point)
        return self._elements[value, point]

    def _emit(self, source: Operation, op: Operation) -> SSAValue:
        self.builder.location = source.location
        return self.builder.value(op)

    def _compute(self, value: SSAValue, point: Point) -> Steps:
        op = value.owner
        if isinstance(op, ReadOp):
            address = self.address_in(op.reference, point)
            return self._emit(op, LoadOp.of(root_of(op.reference), address))
        if isinstance(op, IotaOp):
            return self._emit(
                op, PositionOp.of(point[op.axis.data].with_size_ops(self._constants.size))
            )
        if isinstance(op, GatherOp):
            address = yield from self._indexed_address(op, point)
            return self._emit(op, LoadOp.of(root_of(op.reference), address))
        if isinstance(op, ReduceOp):
            return (yield from self._reduce(op, point))
        if isinstance(op, ArgReduceOp):
            return (yield from self._arg_reduce(op, point))
        if isinstance(op, MatmulOp):
            return (yield from self._matmul(op, point))
        if not isinstance(op, ElementwiseOp | CastOp):
            source = op.name if isinstance(op, Operation) else "an argument"
            raise VerifyException(f"a tensor from {source} must be read from memory")
        operands = []
        for operand in op.operands:
            operands.append((yield self, operand, point))
        return self._emit(op, op.create(operands=operands, result_types=[element_of(value.type)]))

    def _indexed_address(
        self, op: GatherOp | ScatterOp, point: Point
    ) -> Generator[Request, SSAValue, Address]:
        """A gather's or a scatter's address. An iota in range is linear, and needs no load."""
        found = []
        for index, extent in zip(op.indices, layout_of(op.reference).shape, strict=True):
            source, at = beneath_views(index, point)
            iota = source.owner
            if isinstance(iota, IotaOp) and _is_within(iota.shape[iota.axis.data], extent):
                found.append(at[iota.axis.data])
            else:
                limit = self._constants.size(extent)
                clamped = self._emit(op, ClampOp.of((yield self, index, point), limit))
                found.append(Address.along(clamped))
        return self.address_in(op.reference, found)

    def _reduce(self, op: ReduceOp, point: Point) -> Steps:
        def terms(body: Body, reduced: Point) -> Terms:
            return [(yield body, op.input, _along(op, reduced, point))]

        (total,) = yield from self._reduce_over(op, [op.combiner.data], _reduced_shape(op), terms)
        return total

    def _arg_reduce(self, op: ArgReduceOp, point: Point) -> Steps:
        shape, dtype, extreme = _reduced_shape(op), dtype_of(op.result.type), op.combiner.data
        if 0 in shape:
            return self._constants.constant(dtype.type(0))

        def terms(body: Body, reduced: Point) -> Terms:
            value = yield body, op.input, _along(op, reduced, point)
            address = Address.sum(zip(Layout.dense(shape).strides, reduced, strict=True))
            index = body._emit(op, PositionOp.of(address.with_size_ops(self._constants.size)))
            return [value, Expr(body.builder, index).astype(dtype).value]

        if dtype_of(op.input.type) != BOOL:
            return (yield from self._reduce_over(op, [extreme, INDEX_OF], shape, terms))[1]

        # Among bools the extreme is known beforehand, although it may be missing.
        nowhere = self._constants.constant(identity_of("minimum", dtype))

        def finds(body: Body, reduced: Point) -> Terms:
            value, index = yield from terms(body, reduced)
            choices = (index, nowhere) if extreme == "maximum" else (nowhere, index)
            return [body._emit(op, ELEMENTWISE_OPS["select"].of(value, *choices))]

        (found,) = yield from self._reduce_over(op, ["minimum"], shape, finds)
        first = Expr(self.builder, found)
        zero = first.wrap(self._constants.constant(dtype.type(0)))
        return (first == first.wrap(nowhere)).select(zero, first).value

    def _matmul(self, op: MatmulOp, point: Point) -> Steps:
        *batch, row, column = point
        *batches, rows, depth = map(likely_extent, extents_of(op.left))
        columns = likely_extent(extents_of(op.right)[-1])

        is_small = math.prod(batches) > 1 and rows * depth * columns <= MAX_UNPACKED_MATMUL
        is_small |= min(rows, columns) <= 1 or (is_tiny(rows) and is_tiny(columns))

        def terms(body: Body, reduced: Point) -> Terms:
            left = yield body, op.left, (*batch, row, *reduced)
            right = yield body, op.right, (*batch, *reduced, column)
            if is_small or body is self:  # which means that the sum is written out
                return [body._emit(op, ELEMENTWISE_OPS["multiply"].of(left, right))]
            return [body._emit(op, ContractOp.of(left, right))]

        (total,) = yield from self._reduce_over(op, ["add"], extents_of(op.left)[-1:], terms)
        return total

    def _reduce_over(self, op: Operation, combiners: list[str], shape: Shape, at: TermsAt) -> Terms:
        size = math.prod(shape)
        if size in (0, 1) or (is_tiny(size) and self._copies * size <= MAX_COPIES):
            return self._written_out(op, combiners, shape, at)
        return self._loop(op, combiners, shape, at)

    def _written_out(self, op: Operation, combiners: list[str], shape: Shape, at: TermsAt) -> Terms:
        dtype, points = dtype_of(op.results[0].type), [] if 0 in shape else list(np.ndindex(shape))
        # Starting from +0.0 makes a sum of -0.0s NumPy's +0.0.
        starts = not points or (combiners == ["add"] and kind_of(dtype) == "f")
        terms = [[self._constants.constant(identity_of(combiners[0], dtype))]] if starts else []
        copies, self._copies = self._copies, self._copies * len(points)
        for numbers in points:
            terms.append((yield from at(self, tuple(Address((), n) for n in numbers))))
        self._copies = copies

        def step(totals: list[SSAValue], term: list[SSAValue]) -> list[SSAValue]:
            if INDEX_OF in combiners:
                return combine(self.builder, combiners, totals, term, in_order=True)
            return [self._emit(op, ELEMENTWISE_OPS[combiners[0]].of(*totals, *term))]

        return reduce(step, terms)

    def _loop(self, op: Operation, combiners: list[str], shape: Shape, at: TermsAt) -> Terms:
        extents, block, reduced = new_space(shape, self._constants)
        body = Body(block, self._constants, self._copies)
        terms = yield from at(body, reduced)
        # Bools go as bytes: LLVM carries a long vector of bits around a loop one by one.
        is_bool = dtype_of(terms[0].type) == BOOL
        block.add_op(
            YieldOp(*([body._emit(op, ConvertOp.of(terms[0], _BYTE))] if is_bool else terms))
        )
        in_order = isinstance(op, ReduceOp) and op.sequential is not None
        self.builder.location = op.location
        kernel = self.builder.insert(KernelOp.of(extents, block, combiners, sequential=in_order))
        if dtype_of(op.operands[0].type) == BOOL and combiners[0] in _SEARCHES:
            kernel.search = UnitAttr()
        return (
            [self._emit(op, ConvertOp.of(kernel.results[0], BOOL))]
            if is_bool
            else [*kernel.results]
        )
