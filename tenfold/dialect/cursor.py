"""A place in a block at which ops are inserted, folded on the way in."""

from __future__ import annotations

from typing import TypeVar

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerAttr, LocationAttr
from xdsl.interfaces import HasFolderInterface
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.layout import Index
from tenfold.dialect.types import INDEX
from tenfold.dialect.values import ConstantOp

Op = TypeVar("Op", bound=Operation)


class Cursor:
    def __init__(self, block: Block, before: Operation | None = None) -> None:
        self.block, self.next_op = block, before
        self.location: LocationAttr | None = None
        self._indices: dict[int, SSAValue] = {}

    @staticmethod
    def before(op: Operation) -> Cursor:
        assert op.parent is not None
        cursor = Cursor(op.parent, op)
        cursor.location = op.location
        return cursor

    def insert(self, op: Op) -> Op:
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
        """Like `value`, but a tenfold op that folds is replaced at once."""
        if isinstance(op, HasFolderInterface) and (folded := op.fold()) is not None:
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

    def compute(self, op: type[Operation], *operands: Index, name: str | None = None) -> SSAValue:
        """Apply a binary `arith` op to indices."""
        values = [self.index(operand) for operand in operands]
        return self.value(op.create(operands=values, result_types=[INDEX]), name)


def index_constant(number: int) -> arith.ConstantOp:
    properties = {"value": IntegerAttr(number, INDEX)}
    return arith.ConstantOp.create(properties=properties, result_types=[INDEX])


def known_index(value: SSAValue) -> Index:
    """The number that an index value is known to be, or else the value."""
    op = value.owner
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, IntegerAttr):
        return op.value.value.data
    return value


def erase(op: Operation) -> None:
    op.detach()
    op.erase()
