"""Bounds-check insertion: make tensor-stage IR from a file safe to run, whatever its sizes are.

    tenfold.write %t, %view   ->   tenfold.check (%view lies in its buffer, and has %t's shape)
                                   tenfold.write %t, %view

The frontend checks or proves each size that it uses, so traced programs do not need this.
Sizes are compared as float64s, which cannot wrap around and are exact up to `MAX_ELEMENTS`.
"""

import operator
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from xdsl.dialects.builtin import MemRefType, i64
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.control_flow import blocks_in, host_ops
from tenfold.dialect.elementwise import ElementwiseOp
from tenfold.dialect.expr import Expr
from tenfold.dialect.kernel.accesses import AccessOp
from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim, Size
from tenfold.dialect.tensor.gradients import SurrogateOp
from tenfold.dialect.tensor.indexed import GatherOp, ScatterOp
from tenfold.dialect.tensor.library import ArrayCallOp
from tenfold.dialect.tensor.matmul import MatmulOp
from tenfold.dialect.tensor.references import (
    AllocOp,
    CheckOp,
    ReadOp,
    WriteOp,
    is_buffer,
    layout_of,
    root_of,
)
from tenfold.dialect.tensor.reindexing import IotaOp, ReindexOp
from tenfold.dialect.tensor.values import BroadcastOp
from tenfold.dialect.types import Shape, extents_of, shape_of
from tenfold.limits import MAX_ELEMENTS
from tenfold.lowering.analysis.tensors import is_tensor
from tenfold.lowering.transforms.loop_carried import add_arguments, add_operands, add_results

# A number, or a `Expr` for one that is only known at run time; the same for a truth.
Real: TypeAlias = Any
Condition: TypeAlias = Any


def check_bounds(function: FuncOp) -> None:
    """Put a `tenfold.check` before each op that could reach outside an array."""
    ops = host_ops(function)
    lengths = _Lengths(op for op in ops if op.regions)
    for op in ops:
        conditions = _Conditions(OpBuilder.before(op), lengths)
        if (holds := _all(conditions.of(op))) is not True:
            name = next((f"%{r.name_hint} = " for r in op.results if r.name_hint), "")
            message = f"the sizes in `{name}{op.name}` do not fit its arrays"
            value = holds.value if holds else conditions.builder.constant(np.False_)
            conditions.builder.insert(CheckOp.of(value, "IndexError", message))


def _buffers(values: Iterable[SSAValue]) -> list[SSAValue]:
    return [value for value in values if isinstance(value.type, MemRefType)]


class _Lengths:
    """The lengths of buffers. Loops and branches are made to carry one beside each buffer."""

    def __init__(self, flow: Iterable[Operation]) -> None:
        self._carried: dict[SSAValue, SSAValue] = {}
        senders: list[Operation] = []
        for op in flow:
            buffers = _buffers(op.results)
            self._carried.update(zip(buffers, add_results(op, [i64] * len(buffers)), strict=True))
            senders.append(op)
            for block in blocks_in(op):
                buffers = _buffers(block.args)
                lengths = add_arguments(block, [i64] * len(buffers))
                self._carried.update(zip(buffers, lengths, strict=True))
                senders += filter(None, [block.last_op])
        for op in senders:
            sizes = map(self.of, _buffers(op.operands))
            add_operands(op, [Expr.of_size(OpBuilder.before(op), size).value for size in sizes])

    def of(self, reference: SSAValue) -> Dim:
        root = root_of(reference)
        if root in self._carried:
            return Size.of(self._carried[root])
        return layout_of(root).size if is_buffer(root) else layout_of(root).span.stop


class _Conditions:
    """Builds, for one op, the conditions under which it stays inside its arrays."""

    def __init__(self, builder: OpBuilder, lengths: _Lengths) -> None:
        self.builder, self._lengths = builder, lengths
        self._reals: dict[Size, Expr] = {}

    def of(self, op: Operation) -> Iterator[Condition]:
        if isinstance(op, AllocOp):
            yield self._is_shape(layout_of(op.result).shape)
        elif isinstance(op, ReadOp | WriteOp | GatherOp | ScatterOp):
            yield self._is_in_buffer(op.reference, layout_of(op.reference))
        elif isinstance(op, AccessOp):
            yield self._is_in_buffer(op.buffer, op.element_layout)
        elif isinstance(op, ArrayCallOp):
            yield from (self._is_in_buffer(array.buffer, array.parts) for array in op.arrays)
        elif isinstance(op, ReturnOp):
            yield from (self._is_in_buffer(r, layout_of(r)) for r in _buffers(op.operands))
        elif isinstance(op, BroadcastOp | ReindexOp | IotaOp | MatmulOp):
            yield self._is_shape(op.shape)

        tensors = [extents_of(operand) for operand in op.operands if is_tensor(operand)]
        if isinstance(op, ElementwiseOp | SurrogateOp | CheckOp | GatherOp | ScatterOp):
            yield from (self._are_equal(tensors[0], other) for other in tensors[1:])
        if isinstance(op, GatherOp | ScatterOp):
            is_empty = self._is_empty(layout_of(op.reference).shape)
            yield _any([self._is_empty(tensors[0]), _not(is_empty)])
        elif isinstance(op, WriteOp):
            yield self._are_equal(tensors[0], layout_of(op.reference).shape)
        elif isinstance(op, MatmulOp):
            left, right = tensors
            yield self._are_equal((*left[:-2], left[-1]), right[:-1])
        elif isinstance(op, BroadcastOp) and tensors:
            marks, have, want = shape_of(op.input.type), tensors[0], op.shape
            axes = [axis for axis in range(-len(marks), 0) if marks[axis] != 1]
            yield self._are_equal([have[axis] for axis in axes], [want[axis] for axis in axes])
        elif isinstance(op, ReindexOp):
            for (*steps, start), extent in zip(op.rows, tensors[0], strict=True):
                yield self._is_below(Layout(op.shape, tuple(steps), start), extent)

    def _real(self, size: Dim) -> Real:
        if not isinstance(size, Size):
            return float(size)
        if size not in self._reals:
            self._reals[size] = Expr.of_size(self.builder, size).astype(np.float64)
        return self._reals[size]

    def _is_shape(self, shape: Shape) -> Condition:
        extents = list(map(self._real, shape))
        size = reduce(operator.mul, (_clipped("maximum", n, 1) for n in extents), 1.0)
        return _all([*(n > -1 for n in extents), size < MAX_ELEMENTS + 1])

    def _is_empty(self, shape: Shape) -> Condition:
        return _any(self._real(extent) == 0 for extent in shape)

    def _are_equal(self, first: Sequence[Dim], second: Sequence[Dim]) -> Condition:
        pairs = zip(first, second, strict=True)
        return _all(self._real(a) == self._real(b) for a, b in pairs if a != b)

    def _is_in_buffer(self, reference: SSAValue, layout: Layout) -> Condition:
        length = self._lengths.of(reference)
        return _all([self._is_shape(layout.shape), self._is_below(layout, length)])

    def _is_below(self, layout: Layout, length: Dim) -> Condition:
        """Whether all its offsets are in `range(length)`."""
        low = high = self._real(layout.offset)
        for extent, stride in zip(layout.shape, layout.strides, strict=True):
            reach = self._real(stride) * (self._real(extent) - 1)
            low, high = low + _clipped("minimum", reach, 0), high + _clipped("maximum", reach, 0)
        is_inside = _all([low > -1, high < self._real(length)])
        return _any([is_inside, self._is_empty(layout.shape)])


def _clipped(ufunc: str, real: Real, bound: int) -> Real:
    if isinstance(real, Expr):
        return getattr(real, ufunc)(bound)
    return float(getattr(np, ufunc)(real, bound))


def _not(condition: Condition) -> Condition:
    return ~condition if isinstance(condition, Expr) else not condition


def _all(conditions: Iterable[Condition]) -> Condition:
    unsure = [condition for condition in conditions if condition is not True]
    if any(condition is False for condition in unsure):
        return False
    return reduce(operator.and_, unsure) if unsure else True


def _any(conditions: Iterable[Condition]) -> Condition:
    unsure = [condition for condition in conditions if condition is not False]
    if any(condition is True for condition in unsure):
        return True
    return reduce(operator.or_, unsure) if unsure else False
