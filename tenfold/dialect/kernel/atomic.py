"""The one write that several iterations of a parallel kernel may make to the same element."""

from typing import Self

import numpy as np
from xdsl.dialects.builtin import MemRefType, StringAttr, UnitAttr, i1
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, traits_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import syntax
from tenfold.dialect.kernel.accesses import Address, AddressedOp
from tenfold.dialect.tensor.reductions import COMBINERS
from tenfold.dialect.tensor.references import verify_writable
from tenfold.dialect.types import INDEX, dtype_of, element_of
from tenfold.runtime.dtypes import kind_of


def combines_atomically(combiner: str, dtype: np.dtype) -> bool:
    """Whether a GPU has an atomic instruction for this, whose result is the same in any order."""
    is_word = kind_of(dtype) in "iu" and dtype.itemsize >= 4
    return is_word and combiner in COMBINERS and combiner != "multiply"


@irdl_op_definition
class AtomicOp(AddressedOp):
    """Combine a scalar with an element of memory, in one indivisible step.

        tenfold.atomic add %a, %x[8 * %i + %j] if %c : memref<4x8xi32>

    With no combiner it stores, and all who store to one element must store the same value.
    With `if %c`, it does nothing unless `%c` is true. The op keeps its linear address in every
    later stage.
    """

    name = "tenfold.atomic"
    value = operand_def()
    buffer = operand_def(MemRefType)
    rest = var_operand_def()
    """The condition if there is one, and then the address."""
    combiner_name = opt_prop_def(StringAttr)
    conditional = opt_prop_def(UnitAttr)
    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())

    @property
    def FIXED_OPERANDS(self) -> int:  # type: ignore[override]
        return 2 if self.conditional is None else 3

    @classmethod
    def of(
        cls,
        combiner: str | None,
        value: SSAValue,
        buffer: SSAValue,
        address: Address,
        condition: SSAValue | None = None,
    ) -> Self:
        atomic = cls.create(operands=[value, buffer, *([condition] if condition else [])])
        atomic.combiner_name = None if combiner is None else StringAttr(combiner)
        atomic.conditional = None if condition is None else UnitAttr()
        atomic.address = address
        return atomic

    @property
    def condition(self) -> SSAValue | None:
        return None if self.conditional is None else self.operands[2]

    @property
    def combiner(self) -> str | None:
        return None if self.combiner_name is None else self.combiner_name.data

    def verify_(self) -> None:
        for number, operand in enumerate(self.rest, 2):
            wanted = i1 if number < self.FIXED_OPERANDS else INDEX
            syntax.expect_type(f"operand {number}", operand, wanted)
        if len(self.operands) < self.FIXED_OPERANDS:
            raise VerifyException("the condition is missing")
        self.verify_access(self.buffer, self.value)
        verify_writable(self.buffer)
        dtype = dtype_of(self.buffer.type)
        if self.combiner is not None and not combines_atomically(self.combiner, dtype):
            raise VerifyException(f"there is no atomic {self.combiner} of {dtype}")

    def print(self, printer: Printer) -> None:
        printer.print_string("" if self.combiner is None else f" {self.combiner}")
        syntax.print_operands(printer, [self.value, self.buffer])
        self.address.print(printer)
        if self.condition is not None:
            printer.print_string(" if")
            syntax.print_operands(printer, [self.condition])
        syntax.print_types(printer, self.buffer.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        combiner, value = parser.parse_optional_identifier(), parser.parse_unresolved_operand()
        parser.parse_punctuation(",")
        name, address = parser.parse_unresolved_operand(), Address.parse(parser)
        condition = parser.parse_operand(i1) if parser.parse_optional_keyword("if") else None
        buffer = syntax.parse_type_of(parser, name)
        element = parser.resolve_operand(value, element_of(buffer.type))
        return cls.of(combiner, element, buffer, address, condition)
