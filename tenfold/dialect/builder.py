"""Inserting and erasing ops. Index arithmetic is constant-folded on the way in."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from xdsl.dialects import arith, math
from xdsl.dialects.builtin import IntegerAttr, LocationAttr
from xdsl.interfaces import HasFolderInterface
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.layout import Index, Layout
from tenfold.dialect.sizes import Dim, Size, SizeOp
from tenfold.dialect.tensor.references import AllocOp, ViewOp
from tenfold.dialect.tensor.values import ConstantOp
from tenfold.dialect.types import INDEX, number_attribute

Op = TypeVar("Op", bound=Operation)

# Each op's meaning, and the right operand that leaves the left one as it is.
INDEX_OPS: dict[type[Operation], tuple[Callable[[int, int], int], int | None]] = {
    arith.AddiOp: (operator.add, 0),
    arith.SubiOp: (operator.sub, 0),
    arith.MuliOp: (operator.mul, 1),
    arith.DivUIOp: (operator.floordiv, 1),
    arith.RemUIOp: (operator.mod, None),
    arith.AndIOp: (operator.and_, None),
    arith.ShLIOp: (operator.lshift, 0),
    arith.ShRUIOp: (operator.rshift, 0),
    arith.MinSIOp: (min, None),
    arith.MaxSIOp: (max, None),
}
# The predicates of `arith.cmpi`, in the order of their numbers. Indices compare as signed.
_COMPARISONS = {
    "eq": operator.eq,
    "ne": operator.ne,
    "slt": operator.lt,
    "sle": operator.le,
    "sgt": operator.gt,
    "sge": operator.ge,
}


class OpBuilder:
    """A builder: an insertion point in a block, and the source location that new ops get.

    Ops go before `next_op`, or else at the end. Each index constant and size is made once.
    """

    def __init__(
        self, block: Block, before: Operation | None = None, location: LocationAttr | None = None
    ) -> None:
        self.block, self.next_op, self.location = block, before, location
        self._indices: dict[Dim, SSAValue] = {}

    @staticmethod
    def before(op: Operation) -> OpBuilder:
        assert op.parent is not None
        return OpBuilder(op.parent, op, op.location)

    def inside(self, block: Block, before: Operation | None = None) -> OpBuilder:
        """A builder in a block below this one, which can use the constants made here so far."""
        builder = OpBuilder(block, before, self.location)
        builder._indices = dict(self._indices)
        return builder

    def detached(self) -> OpBuilder:
        """A builder for a new block, with this one's location and none of its constants."""
        return OpBuilder(Block(), location=self.location)

    def insert_size_ops(self, op: Operation) -> None:
        """Insert the `tenfold.size` ops that were made for this op, or use equal earlier ones."""
        for number, operand in enumerate(op.operands):
            if type(size := operand.owner) is SizeOp and size.parent is None:
                known = self._indices.setdefault(Size.of(operand), operand)
                if known is operand:
                    self.insert(size)
                else:
                    op.operands[number] = known
                    size.drop_all_references()

    def size(self, size: Dim) -> Index:
        """A `Dim` as an `Index`: a number as it is, and a `Size` as a value."""
        if not isinstance(size, Size):
            return int(size)
        if size not in self._indices:
            self._indices[size] = self.value(SizeOp.of(size))
        return self._indices[size]

    def allocate(self, dtype: np.dtype, layout: Layout, name: str | None = None) -> SSAValue:
        """A reference to new memory with a dense layout."""
        buffer = self.value(AllocOp.of(dtype, layout), name)
        return buffer if layout.is_static else self.value(ViewOp.of(buffer, layout))

    def insert(self, op: Op) -> Op:
        self.insert_size_ops(op)
        if self.location is not None:
            op.location = self.location
        if self.next_op is None:
            self.block.add_op(op)
        else:
            self.block.insert_op_before(op, self.next_op)
        return op

    def value(self, op: Operation, name: str | None = None) -> SSAValue:
        """Insert an op that has one result, and give that."""
        result = self.insert(op).results[0]
        result.name_hint = name
        return result

    def folded(self, op: Operation) -> SSAValue:
        """Like `value`, but an op that can be constant-folded is replaced at once."""
        if isinstance(op, HasFolderInterface) and (folded := op.fold()) is not None:
            self.insert_size_ops(op)
            op.drop_all_references()
            (value,) = folded
            return value if isinstance(value, SSAValue) else self.value(ConstantOp.of(value))
        return self.value(op)

    def index(self, index: Index) -> SSAValue:
        """An index as a value; a number becomes a constant."""
        if not isinstance(index, int):
            return index
        if index not in self._indices:
            self._indices[index] = self.value(index_constant(index), f"c{index}")
        return self._indices[index]

    def compute(self, op: type[Operation], a: Index, b: Index, name: str | None = None) -> Index:
        """Apply a binary `arith` op to indices, unless the answer is plain."""
        function, identity = INDEX_OPS[op]
        a, b = (n if isinstance(n, int) else known_index(n) for n in (a, b))
        if isinstance(a, int) and isinstance(b, int):
            return function(a, b)
        if b == identity or (a == identity and op in (arith.AddiOp, arith.MuliOp)):
            return a if b == identity else b
        values = [self.index(a), self.index(b)]
        return self.value(op.create(operands=values, result_types=[INDEX]), name)

    def add(self, a: Index, b: Index) -> Index:
        return self.compute(arith.AddiOp, a, b)

    def subtract(self, a: Index, b: Index) -> Index:
        return self.compute(arith.SubiOp, a, b)

    def multiply(self, a: Index, b: Index) -> Index:
        return self.compute(arith.MuliOp, a, b)

    def smaller(self, a: Index, b: Index) -> Index:
        return self.compute(arith.MinSIOp, a, b)

    def larger(self, a: Index, b: Index) -> Index:
        return self.compute(arith.MaxSIOp, a, b)

    def bits_for(self, count: Index) -> Index:
        """The least `bits` with `2**bits >= count`."""
        last = self.subtract(self.larger(count, 1), 1)
        if isinstance(last, int):
            return last.bit_length()
        return self.subtract(64, self.value(math.CountLeadingZerosOp(last)))

    def power_of_two(self, bits: Index) -> Index:
        return self.compute(arith.ShLIOp, 1, bits)

    def compare(self, a: Index, predicate: str, b: Index, name: str | None = None) -> SSAValue:
        return self.value(arith.CmpiOp(self.index(a), self.index(b), predicate), name)

    def choose(self, condition: SSAValue, a: Index, b: Index) -> SSAValue:
        return self.value(arith.SelectOp(condition, self.index(a), self.index(b)))

    def divide_up(self, a: Index, b: Index) -> Index:
        return self.compute(arith.DivUIOp, self.add(a, self.subtract(b, 1)), b)

    def end_of_whole(self, start: Index, stop: Index, unit: int) -> Index:
        """Where the last whole unit ends, counting from `start`."""
        extra = self.compute(arith.RemUIOp, self.subtract(stop, start), unit)
        return self.compute(arith.SubiOp, stop, extra, "whole")

    def times_within(self, total: Index, each: Index) -> Index:
        """How many of `each` fit in `total`, but at least one, even if `each` is 0."""
        count = self.compute(arith.DivUIOp, total, self.larger(each, 1))
        return self.larger(count, 1)

    def block_end(self, start: Index, size: Index, limit: Index) -> Index:
        return self.compute(arith.MinSIOp, self.add(start, size), limit, "stop")

    def constant(self, number: np.generic, name: str | None = None) -> SSAValue:
        return self.value(ConstantOp.of(number_attribute(number)), name)


@lru_cache(maxsize=1024)
def _index_attribute(number: int) -> IntegerAttr:
    return IntegerAttr(number, INDEX)


def index_constant(number: int) -> arith.ConstantOp:
    properties = {"value": _index_attribute(number)}
    return arith.ConstantOp.create(properties=properties, result_types=[INDEX])


def comparison_of(op: arith.CmpiOp) -> Callable[[Any, Any], Any]:
    number = op.predicate.value.data
    if op.lhs.type != INDEX or number >= len(_COMPARISONS):
        raise VerifyException(f"arith.cmpi must compare indices, by {', '.join(_COMPARISONS)}")
    return list(_COMPARISONS.values())[number]


def known_index(value: SSAValue) -> Index:
    """The number that an index value is known to be, or else the value."""
    op = value.owner
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, IntegerAttr):
        return op.value.value.data
    return value


def erase(op: Operation) -> None:
    op.detach()
    op.erase()


def erase_dead(ops: Iterable[Operation], is_removable: Callable[[Operation], bool]) -> None:
    """Erase the removable ops that are unused. The last goes first, so whole chains die."""
    for op in reversed(list(ops)):
        if is_removable(op) and all(result.first_use is None for result in op.results):
            erase(op)


def erase_unused(root: Operation) -> None:
    """Erase a pure op that nothing uses, and whatever only it used."""
    pending = [root]
    for op in pending:
        is_unused = op.parent is not None and all(v.first_use is None for v in op.results)
        if is_unused and op.has_trait(Pure):
            pending += [v.owner for v in op.operands if isinstance(v.owner, Operation)]
            erase(op)
