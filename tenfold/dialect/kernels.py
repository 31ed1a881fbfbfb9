"""The fused stage: kernels, whose scalar bodies reach memory through linear addresses.

    tenfold.kernel (%i, %j) in (4, 8) {
      %a = tenfold.load %x[8 * %i + %j] : memref<4x8xf32>
      %b = tenfold.load %row[%j] : memref<8xf32>
      %c = tenfold.add %a, %b : f32
      tenfold.store %c, %out[8 * %i + %j] : memref<4x8xf32>
    }

An address counts elements from the start of the buffer, so it expresses any strides, view or
broadcast. No iteration touches an element that another one stores: they may run in any order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from xdsl.dialects.builtin import DenseArrayBase, IndexType, MemRefType, i64
from xdsl.ir import Block, BlockArgument, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect, NoTerminator, RecursiveMemoryEffect
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import syntax
from tenfold.dialect.layout import Index, Layout, join_indices, split_indices
from tenfold.dialect.references import verify_inside, verify_writable
from tenfold.dialect.types import INDEX, element_of

AXIS_NAMES = "ijklmnpq"


@irdl_op_definition
class KernelOp(IRDLOperation):
    """Run the body once for each point of an iteration space."""

    name = "tenfold.kernel"
    dynamic_extents = var_operand_def(IndexType)
    static_extents = prop_def(DenseArrayBase.constr(i64))
    body = region_def("single_block")
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())

    @classmethod
    def of(cls, extents: Sequence[Index], body: Region | None = None) -> Self:
        if body is None:
            body = Region(Block(arg_types=[INDEX] * len(extents)))
            for axis, name in zip(body.block.args, AXIS_NAMES, strict=False):
                axis.name_hint = name
        kernel = cls.create(regions=[body])
        kernel.extents = list(extents)
        return kernel

    @property
    def axes(self) -> Sequence[BlockArgument]:
        return self.body.block.args

    @property
    def extents(self) -> list[Index]:
        return join_indices(self.static_extents.get_values(), self.operands)

    @extents.setter
    def extents(self, extents: list[Index]) -> None:
        numbers, self.operands = split_indices(extents)
        self.properties["static_extents"] = syntax.numbers(numbers)

    def accesses(self) -> list[AccessOp]:
        return [op for op in self.body.block.ops if isinstance(op, AccessOp)]

    def layout_of(self, access: AccessOp) -> Layout | None:
        """The elements that `access` reaches, by axis; None if that is only known at run time."""
        address, extents = access.address, self.extents
        strides: dict[SSAValue, int] = dict.fromkeys(self.axes, 0)
        for stride, index in address.terms:
            if not isinstance(stride, int) or index not in strides:
                return None
            strides[index] += stride
        shape = tuple(extent for extent in extents if isinstance(extent, int))
        if len(shape) != len(extents):
            return None
        return Layout(shape, tuple(strides.values()), address.constant)

    def verify_(self) -> None:
        extents = self.extents
        if tuple(self.body.block.arg_types) != (INDEX,) * len(extents):
            raise VerifyException(f"the body must take an index for each of {len(extents)} axes")
        if any(isinstance(extent, int) and extent < 0 for extent in extents):
            raise VerifyException("an extent is negative")
        for access in self.accesses():
            if (layout := self.layout_of(access)) is not None:
                verify_inside(access.buffer, layout.span)
                if isinstance(access, StoreOp) and layout.may_repeat_elements():
                    raise VerifyException("two iterations store to the same element")

    def print(self, printer: Printer) -> None:
        printer.print_string(" (")
        printer.print_list(self.axes, printer.print_ssa_value)
        printer.print_string(") in (")
        printer.print_list(self.extents, lambda extent: syntax.print_index(printer, extent))
        printer.print_string(") ")
        printer.print_region(self.body, print_entry_block_args=False, print_empty_block=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        axes = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: parser.parse_argument(expect_type=False).resolve(INDEX)
        )
        parser.parse_keyword("in")
        extents = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: syntax.parse_index(parser)
        )
        body = parser.parse_region(axes)
        return cls.of(extents, body if body.blocks else Region(Block()))


@dataclass(frozen=True)
class Address:
    """`constant + sum(stride * index)`. An index is an axis, or any other index value."""

    terms: tuple[tuple[Index, SSAValue], ...] = ()
    constant: int = 0

    @staticmethod
    def of(layout: Layout, axes: Sequence[SSAValue]) -> Address:
        terms = zip(layout.strides, axes, strict=True)
        return Address(tuple(term for term in terms if term[0]), layout.offset)

    def print(self, printer: Printer) -> None:
        printer.print_string("[")
        for number, (stride, index) in enumerate(self.terms):
            printer.print_string(" + " if number else "")
            if stride != 1:
                syntax.print_index(printer, stride)
                printer.print_string(" * ")
            printer.print_ssa_value(index)
        if self.constant or not self.terms:
            printer.print_string(f"{' + ' if self.terms else ''}{self.constant}")
        printer.print_string("]")

    @staticmethod
    def parse(parser: Parser) -> Address:
        terms: list[tuple[Index, SSAValue]] = []
        constant = 0
        parser.parse_punctuation("[")
        while True:
            first = syntax.parse_index(parser)
            if parser.parse_optional_punctuation("*"):
                terms.append((first, parser.parse_operand(INDEX)))
            elif isinstance(first, int):
                constant += first
            else:
                terms.append((1, first))
            if not parser.parse_optional_punctuation("+"):
                parser.parse_punctuation("]")
                return Address(tuple(terms), constant)


class AccessOp(IRDLOperation):
    """A load or a store. Its last operands are the address: indices, then run-time strides."""

    coefficients = prop_def(DenseArrayBase.constr(i64))
    """The constant of the address, and then a stride for each index."""

    FIXED_OPERANDS: ClassVar[int] = 1

    @property
    def buffer(self) -> SSAValue:
        return self.operands[self.FIXED_OPERANDS - 1]

    @property
    def address(self) -> Address:
        constant, *numbers = self.coefficients.get_values()
        operands = self.operands[self.FIXED_OPERANDS :]
        strides = join_indices(numbers, operands[len(numbers) :])
        return Address(tuple(zip(strides, operands, strict=False)), constant)

    @address.setter
    def address(self, address: Address) -> None:
        numbers, strides = split_indices(stride for stride, _ in address.terms)
        indices = [index for _, index in address.terms]
        self.operands = [*self.operands[: self.FIXED_OPERANDS], *indices, *strides]
        self.properties["coefficients"] = syntax.numbers([address.constant, *numbers])

    def _verify_access(self, element: SSAValue) -> None:
        if not self.coefficients or len(self.address.terms) != len(self.coefficients) - 1:
            raise VerifyException("the address needs a constant, and an index for each stride")
        if not isinstance(self.parent_op(), KernelOp):
            raise VerifyException(f"{self.name} must be inside a tenfold.kernel")
        syntax.expect_type("the element", element, element_of(self.buffer.type))

    def print(self, printer: Printer) -> None:
        syntax.print_operands(printer, self.operands[: self.FIXED_OPERANDS])
        self.address.print(printer)
        syntax.print_types(printer, self.buffer.type)


@irdl_op_definition
class LoadOp(AccessOp):
    name = "tenfold.load"
    source = operand_def(MemRefType)
    terms = var_operand_def(IndexType)
    result = result_def()
    traits = traits_def(MemoryReadEffect())

    @classmethod
    def of(cls, buffer: SSAValue, address: Address) -> Self:
        load = cls.create(operands=[buffer], result_types=[element_of(buffer.type)])
        load.address = address
        return load

    def verify_(self) -> None:
        self._verify_access(self.result)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name, address = parser.parse_unresolved_operand(), Address.parse(parser)
        buffer = syntax.parse_type_of(parser, name)
        return cls.of(buffer, address)


@irdl_op_definition
class StoreOp(AccessOp):
    name = "tenfold.store"
    value = operand_def()
    target = operand_def(MemRefType)
    terms = var_operand_def(IndexType)
    traits = traits_def(MemoryWriteEffect())

    FIXED_OPERANDS: ClassVar[int] = 2

    @classmethod
    def of(cls, value: SSAValue, buffer: SSAValue, address: Address) -> Self:
        store = cls.create(operands=[value, buffer])
        store.address = address
        return store

    def verify_(self) -> None:
        self._verify_access(self.value)
        verify_writable(self.buffer)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        value = parser.parse_unresolved_operand()
        parser.parse_punctuation(",")
        name, address = parser.parse_unresolved_operand(), Address.parse(parser)
        buffer = syntax.parse_type_of(parser, name)
        return cls.of(parser.resolve_operand(value, element_of(buffer.type)), buffer, address)
