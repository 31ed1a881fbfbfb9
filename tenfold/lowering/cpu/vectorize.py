"""Rewrite the loops that are marked with a number of lanes into explicit vector ops."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from xdsl.dialects import arith, memref, scf, vector
from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, BoolAttr, IntegerAttr, VectorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.cursor import Cursor, erase
from tenfold.dialect.elementwise import ELEMENTWISE_OPS, primitive_of
from tenfold.dialect.references import CheckOp
from tenfold.dialect.types import BOOL, dtype_of, number_attribute, vector_type
from tenfold.dialect.values import CastOp, ConstantOp
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.loops import LANES, body_of, cost_of, index_of, new_loop

# A body up to this costly is copied, once for whole vectors and once for the partial one. In a
# longer one, testing each access costs less than compiling it twice.
MAX_PEELED_COST = 24


@dataclass(frozen=True)
class VectorizePass(FunctionPass):
    """Values that differ from lane to lane become vectors; all others stay scalars."""

    name = "tenfold-cpu-vectorize"

    def rewrite(self, function: FuncOp) -> None:
        for loop in _outermost_marked(function):
            _vectorize(loop)
            erase(loop)


def _lanes_of(op: Operation) -> int | None:
    if not isinstance(op, scf.ForOp) or (lanes := op.attributes.get(LANES)) is None:
        return None
    if not isinstance(lanes, IntegerAttr) or not 1 <= lanes.value.data <= 1024:
        raise VerifyException(f"{LANES} must be between 1 and 1024, but is {lanes}")
    return lanes.value.data


def _outermost_marked(parent: Operation) -> list[scf.ForOp]:
    found = []
    for op in (op for region in parent.regions for block in region.blocks for op in block.ops):
        if isinstance(op, scf.ForOp) and _lanes_of(op):
            found.append(op)
        elif op.regions:
            found += _outermost_marked(op)
    return found


def _vectorize(loop: scf.ForOp) -> None:
    axes = {
        index_of(op): n for op in loop.walk() if isinstance(op, scf.ForOp) and (n := _lanes_of(op))
    }
    cursor = Cursor.before(loop)
    lanes = cursor.index(axes[index_of(loop)])
    ranges = [(loop.lb, loop.ub, False)]
    if sum(map(cost_of, loop.body.walk())) <= MAX_PEELED_COST:
        count = cursor.compute(arith.SubiOp, loop.ub, loop.lb)
        extra = cursor.compute(arith.RemUIOp, count, lanes)
        middle = cursor.compute(arith.SubiOp, loop.ub, extra, name="whole")
        ranges = [(loop.lb, middle, True), (middle, loop.ub, False)]
    for start, stop, whole in ranges:
        copy, inside = new_loop(cursor, start, stop, lanes, index_of(loop).name_hint)
        _VectorBody(loop, axes, copy, whole).copy(loop, inside)


class _VectorBody:
    def __init__(
        self, source: scf.ForOp, axes: dict[SSAValue, int], loop: scf.ForOp, whole: bool
    ) -> None:
        self._axes, self._shape = list(axes), tuple(axes.values())
        self._loop, self._whole = loop, whole
        self._values = {index_of(source): index_of(loop)}
        self._splats: dict[tuple[SSAValue, object], SSAValue] = {}
        self._ones: dict[np.dtype, SSAValue] = {}

    def copy(self, loop: scf.ForOp, cursor: Cursor) -> None:
        for op in body_of(loop):
            cursor.location = op.location
            if isinstance(op, scf.ForOp):
                self._copy_loop(op, cursor)
            else:
                copied = cursor.insert(self._translate(op, cursor))
                self._values.update(zip(op.results, copied.results, strict=True))

    def _copy_loop(self, loop: scf.ForOp, cursor: Cursor) -> None:
        start, stop, step = map(self._mapped, (loop.lb, loop.ub, loop.step))
        if _lanes_of(loop):
            self._values[index_of(loop)] = start
        else:
            copy, cursor = new_loop(cursor, start, stop, step, index_of(loop).name_hint)
            self._values[index_of(loop)] = index_of(copy)
        self.copy(loop, cursor)

    def _mapped(self, value: SSAValue) -> SSAValue:
        return self._values.get(value, value)

    def _vector(self, value: SSAValue, cursor: Cursor) -> SSAValue:
        value = self._mapped(value)
        if isinstance(value.type, VectorType):
            return value
        key = value, cursor.block
        if key not in self._splats:
            type = vector_type(dtype_of(value.type), self._shape)
            splat = vector.BroadcastOp.create(operands=[value], result_types=[type])
            self._splats[key] = cursor.value(splat)
        return self._splats[key]

    def _translate(self, op: Operation, cursor: Cursor) -> Operation:
        varies = any(
            operand in self._axes or isinstance(self._mapped(operand).type, VectorType)
            for operand in op.operands
        )
        if not varies:
            return op.clone(self._values)
        if isinstance(op, memref.LoadOp | memref.StoreOp):
            return self._transfer(op, cursor)
        if isinstance(op, CheckOp):
            condition = self._ignore_padding(self._vector(op.condition, cursor), cursor)
            return op.create(operands=[condition], properties=op.properties)
        if primitive_of(op) is None and not isinstance(op, CastOp):
            raise VerifyException(f"{op.name} cannot be vectorised")
        operands = [self._vector(operand, cursor) for operand in op.operands]
        type = vector_type(dtype_of(op.results[0].type), self._shape)
        return op.create(operands=operands, result_types=[type])

    def _transfer(self, op: memref.LoadOp | memref.StoreOp, cursor: Cursor) -> Operation:
        view, indices = self._mapped(op.memref), list(op.indices)
        dimensions = tuple(indices.index(a) if a in indices else None for a in self._axes)
        permutation = _permutation(len(indices), dimensions)
        indices = list(map(self._mapped, indices))
        # A broadcast dimension reads nothing of its own, so it is never out of bounds.
        in_bounds = _flags(
            tuple(self._whole or n > 0 or d is None for n, d in enumerate(dimensions))
        )
        if isinstance(op, memref.StoreOp):
            value = self._vector(op.value, cursor)
            return vector.TransferWriteOp(value, view, indices, in_bounds, None, permutation)
        dtype = dtype_of(view.type)
        # Unused lanes hold 1, which keeps every function off its slow path.
        padding = self._one(dtype)
        type = vector_type(dtype, self._shape)
        return vector.TransferReadOp(view, indices, padding, type, in_bounds, permutation)

    def _one(self, dtype: np.dtype) -> SSAValue:
        if dtype not in self._ones:
            one = ConstantOp.of(number_attribute(dtype.type(1)))
            self._ones[dtype] = Cursor.before(self._loop).value(one, "one")
        return self._ones[dtype]

    def _ignore_padding(self, condition: SSAValue, cursor: Cursor) -> SSAValue:
        if self._whole:
            return condition
        count = cursor.compute(arith.SubiOp, self._loop.ub, index_of(self._loop))
        counts: list[SSAValue | Operation] = [count, *map(cursor.index, self._shape[1:])]
        used = cursor.value(vector.CreateMaskOp(counts, vector_type(BOOL, self._shape)))
        unused = cursor.value(ELEMENTWISE_OPS["invert"].of(used))
        return cursor.value(ELEMENTWISE_OPS["bitwise_or"].of(condition, unused))


@cache
def _flags(flags: tuple[bool, ...]) -> ArrayAttr[BoolAttr]:
    return ArrayAttr(map(BoolAttr.from_bool, flags))


@cache
def _permutation(rank: int, dimensions: tuple[int | None, ...]) -> AffineMapAttr:
    results = (AffineExpr.constant(0) if d is None else AffineExpr.dimension(d) for d in dimensions)
    return AffineMapAttr(AffineMap(rank, 0, tuple(results)))
