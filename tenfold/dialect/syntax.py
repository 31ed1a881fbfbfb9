"""Pieces of custom syntax and verification that several ops share."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Attribute, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.layout import Index


def print_operands(printer: Printer, operands: Sequence[SSAValue]) -> None:
    printer.print_string(" ")
    printer.print_list(operands, printer.print_ssa_value)


def print_types(printer: Printer, *types: Attribute) -> None:
    """` : A` or ` : A -> B`."""
    printer.print_string(" : ")
    printer.print_list(types, printer.print_attribute, " -> ")


def parse_operands(parser: Parser) -> list[SSAValue]:
    return parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_operand)


def parse_type_of(parser: Parser, operand: SSAValue) -> None:
    """Read `: A`, which must be the type that `operand` was defined with."""
    parser.parse_punctuation(":")
    position = parser.pos
    if (written := parser.parse_type()) != operand.type:
        parser.raise_error(f"the operand's type is {operand.type}, not {written}", position)


def parse_result_type(parser: Parser) -> Attribute:
    parser.parse_punctuation("->")
    return parser.parse_type()


def print_index(printer: Printer, index: Index) -> None:
    if isinstance(index, int):
        printer.print_int(index)
    else:
        printer.print_ssa_value(index)


def parse_index(parser: Parser) -> Index:
    operand = parser.parse_optional_operand()
    if operand is not None:
        return operand
    position = parser.pos
    number = parser.parse_integer(allow_boolean=False)
    if abs(number) >= 2**63:
        parser.raise_error(f"{number} does not fit in an index", position)
    return number


def expect_type(what: str, value: SSAValue, expected: Attribute) -> None:
    if value.type != expected:
        raise VerifyException(f"{what} is {value.type}, but must be {expected}")


def memref_of(value: SSAValue) -> MemRefType:
    if not isinstance(value.type, MemRefType):
        raise VerifyException(f"expected a memref, but got {value.type}")
    return value.type
