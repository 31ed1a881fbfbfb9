"""The one write that several iterations of a parallel kernel may make to the same element."""

from __future__ import annotations

from typing import ClassVar, Self

import numpy as np
from xdsl.dialects.builtin import IndexType, MemRefType, StringAttr
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, traits_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import syntax
from tenfold.dialect.accesses import Address, AddressedOp
from tenfold.dialect.kernels import kernels_around
from tenfold.dialect.references import verify_inside, verify_writable
from tenfold.dialect.structure import COMBINERS
from tenfold.dialect.types import dtype_of, element_of, kind_of


def combines_atomically(combiner: str, dtype: np.dtype) -> bool:
    """Whether a GPU has an instruction for it, whose result is the same in any order."""
    is_word = kind_of(dtype) in "iu" and dtype.itemsize >= 4
    return is_word and combiner in COMBINERS and combiner != "multiply"


@irdl_op_definition
class AtomicOp(AddressedOp):
    """`tenfold.atomic add %a, %x[8 * %i + %j] : memref<4x8xi32>` combines in one indivisible step.

    With no combiner it stores, and all who store to one element must store the same value.
    The op keeps its linear address in every later stage.
    """

    name = "tenfold.atomic"
    value = operand_def()
    buffer = operand_def(MemRefType)
    terms = var_operand_def(IndexType)
    combiner_name = opt_prop_def(StringAttr)
    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())

    FIXED_OPERANDS: ClassVar[int] = 2

    @classmethod
    def of(cls, combiner: str | None, value: SSAValue, buffer: SSAValue, address: Address) -> Self:
        properties = {} if combiner is None else {"combiner_name": StringAttr(combiner)}
        atomic = cls.create(operands=[value, buffer], properties=properties)
        atomic.address = address
        return atomic

    @property
    def combiner(self) -> str | None:
        return None if self.combiner_name is None else self.combiner_name.data

    def verify_(self) -> None:
        self.verify_address()
        syntax.expect_type("the element", self.value, element_of(self.buffer.type))
        verify_writable(self.buffer)
        dtype = dtype_of(self.buffer.type)
        if self.combiner is not None and not combines_atomically(self.combiner, dtype):
            raise VerifyException(f"there is no atomic {self.combiner} of {dtype}")
        runs = all(0 not in kernel.extents for kernel in kernels_around(self))
        if runs and (layout := self.address.layout) is not None:
            verify_inside(self.buffer, layout.span)

    def print(self, printer: Printer) -> None:
        printer.print_string("" if self.combiner is None else f" {self.combiner}")
        syntax.print_operands(printer, [self.value, self.buffer])
        self.address.print(printer)
        syntax.print_types(printer, self.buffer.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        combiner, value = parser.parse_optional_identifier(), parser.parse_unresolved_operand()
        parser.parse_punctuation(",")
        name, address = parser.parse_unresolved_operand(), Address.parse(parser)
        buffer = syntax.parse_type_of(parser, name)
        element = parser.resolve_operand(value, element_of(buffer.type))
        return cls.of(combiner, element, buffer, address)
