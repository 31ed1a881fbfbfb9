"""Pieces of custom syntax and verification that several ops share."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from xdsl.dialects.builtin import DenseArrayBase, MemRefType, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.layout import Index
from tenfold.dialect.types import INDEX


def numbers(values: Sequence[int]) -> Attribute:
    return _numbers(tuple(values))


@lru_cache(maxsize=1024)
def _numbers(values: tuple[int, ...]) -> Attribute:
    return DenseArrayBase.from_list(i64, values)


def print_operands(printer: Printer, operands: Sequence[SSAValue]) -> None:
    printer.print_string(" ")
    printer.print_list(operands, printer.print_ssa_value)


def print_types(printer: Printer, *types: Attribute) -> None:
    """` : A` or ` : A -> B`."""
    printer.print_string(" : ")
    printer.print_list(types, printer.print_attribute, " -> ")


def parse_operands(parser: Parser) -> list[UnresolvedOperand]:
    return parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)


def parse_type_of(parser: Parser, operand: UnresolvedOperand) -> SSAValue:
    """Read `: A`, which must be the type that `operand` is defined with."""
    parser.parse_punctuation(":")
    return parser.resolve_operand(operand, parser.parse_type())


def parse_result_type(parser: Parser) -> Attribute:
    parser.parse_punctuation("->")
    return parser.parse_type()


def print_sizes(printer: Printer, sizes: Sequence[SSAValue]) -> None:
    """` (%n, %m)`, or nothing."""
    if sizes:
        printer.print_string(" ")
        with printer.in_parens():
            printer.print_list(sizes, printer.print_ssa_value)


def parse_sizes(parser: Parser) -> list[SSAValue]:
    parens = parser.Delimiter.PAREN
    return (
        parser.parse_optional_comma_separated_list(parens, lambda: parser.parse_operand(INDEX))
        or []
    )


def print_index(printer: Printer, index: Index) -> None:
    if isinstance(index, int):
        printer.print_int(index)
    else:
        printer.print_ssa_value(index)


def parse_index(parser: Parser) -> Index:
    operand = parser.parse_optional_operand(INDEX)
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


def printable(text: str) -> str:
    """Without the lone surrogates that stand for undecodable bytes in a file name."""
    return text.encode(errors="replace").decode()
