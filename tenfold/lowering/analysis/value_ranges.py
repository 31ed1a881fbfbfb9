"""Interval analysis: how large a run-time integer, extent or buffer can get, at the fused stage."""

import itertools
import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
from xdsl.dialects import arith, scf
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.builder import known_index
from tenfold.dialect.control_flow import incoming, origins_of, yielded_by
from tenfold.dialect.elementwise import primitive_of
from tenfold.dialect.kernel.accesses import AccessOp, LoadOp, StoreOp
from tenfold.dialect.kernel.kernels import KernelOp
from tenfold.dialect.layout import Index
from tenfold.dialect.sizes import SizeOp
from tenfold.dialect.tensor.host_call import is_adopted
from tenfold.dialect.tensor.references import AllocOp, layout_of
from tenfold.dialect.tensor.values import ConstantOp, ConvertOp, constant_value
from tenfold.dialect.types import INDEX, dtype_of
from tenfold.limits import EXTENT_BOUND

# Longer chains are rare, and must not exhaust Python's stack.
_MAX_DEPTH = 40


class Range(NamedTuple):
    """An interval of integers, with both ends included."""

    low: int
    high: int


def _corners(function: Callable[[int, int], int], a: Range, b: Range) -> Range:
    values = [function(x, y) for x, y in itertools.product(a, b)]
    return Range(min(values), max(values))


def _union(*ranges: Range) -> Range:
    return Range(min(r.low for r in ranges), max(r.high for r in ranges))


def _of_type(value: SSAValue) -> Range | None:
    dtype = np.dtype(np.int64) if value.type == INDEX else dtype_of(value.type)
    if dtype.kind == "b":
        return Range(0, 1)
    return Range(np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else None


def _last_stored(load: LoadOp) -> SSAValue | None:
    """What a temporary of one element holds, if one store above the load always fills it."""
    buffer = load.buffer
    users = [use.operation for use in buffer.uses if not isinstance(use.operation, LoadOp)]
    if not isinstance(buffer.owner, AllocOp) or len(users) != 1 or load.parent is None:
        return None
    store, kernel = users[0], users[0].parent_op()
    is_lone = isinstance(kernel, KernelOp) and not kernel.axes and kernel.parent is load.parent
    if not (isinstance(store, StoreOp) and kernel and is_lone and store.address == load.address):
        return None
    return store.value if kernel.is_before_in_block(load) else None


_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "add": int.__add__,
    "subtract": int.__sub__,
    "multiply": int.__mul__,
    "minimum": min,
    "maximum": max,
}


class Ranges:
    """Bounds on a function's integers, worked out on demand and remembered."""

    def __init__(self) -> None:
        self._known: dict[SSAValue, Range] = {}
        self._depth = 0

    def of(self, value: Index) -> Range:
        """The interval of an index, an integer or a bool."""
        if isinstance(value, int):
            return Range(value, value)
        if value not in self._known:
            widest = _of_type(value)
            assert widest is not None
            if self._depth > _MAX_DEPTH:
                return widest
            self._depth += 1
            found = self._derived(value)
            self._depth -= 1
            may_wrap = found is None or _union(found, widest) != widest
            self._known[value] = widest if may_wrap or found is None else found
        return self._known[value]

    def _derived(self, value: SSAValue) -> Range | None:
        op = value.owner
        if isinstance(op, Block):
            loop = op.parent_op()
            if isinstance(loop, scf.ForOp) and value is op.args[0]:
                low = self.of(loop.lb).low
                return Range(low, max(low, self.of(loop.ub).high - 1))
            return None
        if isinstance(op, ConstantOp):
            return self.of(int(constant_value(value) or 0))
        if isinstance(op, arith.ConstantOp):
            return self.of(number) if isinstance(number := known_index(value), int) else None
        if isinstance(op, SizeOp):
            terms = (
                self._combine("multiply", self.of(factor), *map(self.of, monomial))
                for monomial, factor in op.terms
            )
            return self._combine("add", Range(0, 0), *terms)
        if isinstance(op, ConvertOp):
            return None if _of_type(op.input) is None else self.of(op.input)
        if isinstance(op, LoadOp):
            return None if (stored := _last_stored(op)) is None else self.of(stored)
        if isinstance(op, scf.IfOp):
            return _union(*map(self.of, incoming(value)))
        if isinstance(op, KernelOp):
            return self._of_reduction(op, op.results.index(value))
        return self._of_primitive(op)

    @staticmethod
    def _combine(name: str, *ranges: Range) -> Range:
        return reduce(lambda a, b: _corners(_MONOTONIC[name], a, b), ranges)

    def _of_reduction(self, reduction: KernelOp, number: int) -> Range | None:
        if reduction.combiners[number] != "add":
            return None
        term = self.of(yielded_by(reduction.body.block)[number])
        return self._combine("multiply", term, Range(0, self.points(reduction)))

    def _of_primitive(self, op: Operation) -> Range | None:
        name = None if (primitive := primitive_of(op)) is None else primitive.name
        if name in _MONOTONIC:
            return self._combine(name, *map(self.of, op.operands))
        if name == "select":
            return _union(*map(self.of, op.operands[1:]))
        if name in ("floor_divide", "remainder") and (divisor := self.of(op.operands[1])).low > 0:
            if name == "remainder":
                return Range(0, divisor.high - 1)
            return _corners(int.__floordiv__, self.of(op.operands[0]), divisor)
        return None

    def elements(self, buffer: SSAValue) -> int:
        """The most that the memory behind a reference can hold."""
        return max(map(self._room_of, origins_of(buffer)))

    def _room_of(self, root: SSAValue) -> int:
        if isinstance(op := root.owner, AllocOp) and op.sizes:
            return max(self.of(op.sizes[0]).high, 0)
        return EXTENT_BOUND if is_adopted(root) else layout_of(root).span.stop

    def extents(self, kernel: KernelOp) -> list[int]:
        """The most that each extent can be. An axis is no longer than a buffer that it walks."""
        limits = [max(self.of(extent).high, 0) for extent in kernel.extents]
        if kernel.operands:
            for op in kernel.body.block.ops:
                if isinstance(op, AccessOp):
                    for number, axis in enumerate(kernel.axes):
                        if step := abs(op.address.stride_of(axis)):
                            reach = -(-self.elements(op.buffer) // step)
                            limits[number] = min(limits[number], reach)
        return limits

    def points(self, kernel: KernelOp) -> int:
        return math.prod(self.extents(kernel))

    def work(self, kernel: KernelOp) -> int:
        """The most iterations that a kernel's innermost loops can make, in all."""
        return self.points(kernel) * max(map(self.work, kernel.inner_kernels), default=1)
