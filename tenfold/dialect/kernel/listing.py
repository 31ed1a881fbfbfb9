"""Listing the nonzero indices of a mask, which a CPU does many elements at a time."""

from __future__ import annotations

from typing import Self

from xdsl.dialects.builtin import IndexType, MemRefType
from xdsl.ir import SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, traits_def
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.types import BOOL, INT64, dtype_of

# The elements of a mask that are read at once. Its buffer must have room for a whole last word.
WORD = 64


@irdl_op_definition
class ListPlacesOp(IRDLOperation):
    """Store the indices of a mask's true elements, in order.

        tenfold.list_places %mask(%n), %indices(%room) : memref<?xi1>, memref<?xi64>

    The last element counts as true, and any index that finds no room goes to the last element.
    """

    name = "tenfold.list_places"
    mask = operand_def(MemRefType)
    length = operand_def(IndexType)
    places = operand_def(MemRefType)
    room = operand_def(IndexType)
    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())

    assembly_format = (
        "$mask `` `(` $length `)` `,` $places `` `(` $room `)` attr-dict"
        " `:` type($mask) `,` type($places)"
    )

    @classmethod
    def of(cls, mask: SSAValue, length: SSAValue, places: SSAValue, room: SSAValue) -> Self:
        return cls.create(operands=[mask, length, places, room])

    def verify_(self) -> None:
        if (dtype_of(self.mask.type), dtype_of(self.places.type)) != (BOOL, INT64):
            raise VerifyException(f"{self.name} takes a mask of i1 and indices of i64")
