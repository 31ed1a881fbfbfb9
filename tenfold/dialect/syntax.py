"""Pieces of syntax and verification that several ops share.

Most ops declare an `assembly_format`, with the type variable `T`, `Derived` types and `Bare` words
from here. An op has a `print` and a `parse` of its own where its syntax holds arithmetic, or where
its result's type depends on more than one other type.
"""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from xdsl.dialects.builtin import DenseArrayBase, IntAttr, MemRefType, StringAttr, TensorType, i64
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.irdl import (
    AttrConstraint,
    InferenceContext,
    IRDLOperation,
    VarConstraint,
    VerificationContext,
)
from xdsl.irdl import declarative_assembly_format as formats
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.layout import Index
from tenfold.dialect.types import (
    INDEX,
    INT64,
    dtype_of,
    element_type,
    shape_of,
    tensor_type,
    with_dtype,
)


@dataclass(frozen=True)
class Derived(AttrConstraint):
    """A type that follows from the op's type `T`, as with MLIR's `TypesMatchWith`.

    The parser infers it. xDSL checks in order, so an operand before `T` is left to `verify_`.
    """

    derive: Callable[[Any], Attribute]

    def verify(self, attr: Attribute, context: VerificationContext) -> None:
        if context.get_variable("T") is not None and attr != (expected := self.infer(context)):
            raise VerifyException(f"the type is {attr}, but must be {expected}")

    def can_infer(self, variables: Set[str]) -> bool:
        return "T" in variables

    def infer(self, context: InferenceContext) -> Attribute:
        return self.derive(context.get_variable("T"))

    def mapping_type_vars(self, mapping: object) -> Self:
        return self


# The type that an op's syntax shows: any type, a memref or a tensor. The rest follow from it.
T, MEMREF_T = VarConstraint.get("T"), VarConstraint.get("T", MemRefType)
TENSOR_T = VarConstraint.get("T", TensorType)
ELEMENT_OF_T = Derived(lambda type: element_type(dtype_of(type)))
TENSOR_LIKE_T = Derived(lambda type: tensor_type(dtype_of(type), shape_of(type)))
INT64_LIKE_T = Derived(lambda type: with_dtype(type, INT64))


@formats.irdl_custom_directive
class Bare(formats.CustomDirective):
    """`custom<Bare>($name)` is a string or an int property with no quotes or brackets."""

    variable: formats.AttributeVariable

    def parse(self, parser: Parser, state: formats.ParsingState) -> None:
        if (word := parser.parse_optional_identifier()) is not None:
            self.variable.set(state, StringAttr(word))
        elif (number := parser.parse_optional_integer(allow_boolean=False)) is not None:
            self.variable.set(state, IntAttr(number))
        elif not self.variable.is_optional:
            parser.raise_error(f"expected the {self.variable.name}")

    def print(self, printer: Printer, state: formats.PrintingState, op: IRDLOperation) -> None:
        if isinstance(attribute := self.variable.get(op), StringAttr | IntAttr):
            state.print_whitespace(printer)
            printer.print_string(str(attribute.data))


def numbers(values: Sequence[int]) -> Attribute:
    """An array attribute of i64. It is cached, since xDSL verifies each new one."""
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


def parse_type_of(parser: Parser, operand: UnresolvedOperand) -> SSAValue:
    """Read `: A`, which must be the type that `operand` is defined with."""
    parser.parse_punctuation(":")
    return parser.resolve_operand(operand, parser.parse_type())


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


def print_nest(printer: Printer, body: Region, extents: Sequence[Index]) -> None:
    """` (%i, %j) in (4, %n) { ... }`"""
    printer.print_string(" (")
    printer.print_list(body.block.args, printer.print_ssa_value)
    printer.print_string(") in (")
    printer.print_list(extents, lambda extent: print_index(printer, extent))
    printer.print_string(") ")
    printer.print_region(body, print_entry_block_args=False, print_empty_block=False)


def parse_nest(parser: Parser) -> tuple[list[Index], Block]:
    parens = parser.Delimiter.PAREN
    axes = parser.parse_comma_separated_list(
        parens, lambda: parser.parse_argument(expect_type=False).resolve(INDEX)
    )
    parser.parse_keyword("in")
    extents = parser.parse_comma_separated_list(parens, lambda: parse_index(parser))
    body = parser.parse_region(axes)
    return extents, body.detach_block(0) if body.blocks else Block()


def expect_type(what: str, value: SSAValue, expected: Attribute) -> None:
    if value.type != expected:
        raise VerifyException(f"{what} is {value.type}, but must be {expected}")


def memref_of(value: SSAValue) -> MemRefType:
    if not isinstance(value.type, MemRefType):
        raise VerifyException(f"expected a memref, but got {value.type}")
    return value.type


def printable(text: str) -> str:
    """The text without the lone surrogates that stand for undecodable bytes in a file name."""
    return text.encode(errors="replace").decode()
