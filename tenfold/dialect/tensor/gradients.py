"""Ops that ask for gradients. `tenfold-grad` replaces them with ordinary ops.

%w = tenfold.variable %weights : tensor<8xf32>
...
%g = tenfold.grad %loss (%w) : tensor<f32> (tensor<8xf32>)
"""

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import syntax
from tenfold.dialect.types import dtype_of, shape_of, tensor_type
from tenfold.runtime.dtypes import kind_of


def _verify_floats(what: str, value: SSAValue) -> None:
    if isinstance(value.type, MemRefType) or kind_of(dtype_of(value.type)) != "f":
        raise VerifyException(f"{what} is {value.type}, but must be a float or a tensor of floats")


class IdentityOp(IRDLOperation):
    """The base of the ops that give their first operand, with the derivatives of their last."""

    INPUT_COUNT: ClassVar[int]
    inputs = var_operand_def(syntax.T)
    result = result_def(syntax.T)
    assembly_format = "$inputs attr-dict `:` type($result)"

    @classmethod
    def of(cls, *inputs: SSAValue) -> Self:
        return cls.create(operands=inputs, result_types=[inputs[0].type])

    def verify_(self) -> None:
        if len(self.inputs) != self.INPUT_COUNT:
            raise VerifyException(
                f"expected {self.INPUT_COUNT} operands, but got {len(self.inputs)}"
            )
        _verify_floats("the result", self.result)


@irdl_op_definition
class VariableOp(IdentityOp):
    """A value to differentiate by: a copy, so that other uses do not count towards its gradient.

    %w = tenfold.variable %weights : tensor<8xf32>
    """

    name = "tenfold.variable"
    INPUT_COUNT: ClassVar[int] = 1


@irdl_op_definition
class SurrogateOp(IdentityOp):
    """The value of the first operand, with the derivatives of the second.

        %y = tenfold.surrogate %exact, %smooth : tensor<8xf32>

    It is for a formula whose special cases give the right value but hide the slope.
    """

    name = "tenfold.surrogate"
    INPUT_COUNT: ClassVar[int] = 2
    traits = traits_def(Pure())


@irdl_op_definition
class GradOp(IRDLOperation):
    """The gradient of one number, as a tensor for each of some earlier values.

        %g = tenfold.grad %loss (%w) : tensor<f32> (tensor<8xf32>)

    It follows the ops between, through memory, loops and branches too. The variables are values
    of its own block.
    """

    name = "tenfold.grad"
    output = operand_def()
    variables = var_operand_def()
    gradients = var_result_def()

    @staticmethod
    def _types(variables: Sequence[SSAValue]) -> list[Attribute]:
        return [tensor_type(dtype_of(value.type), shape_of(value.type)) for value in variables]

    @classmethod
    def of(cls, output: SSAValue, variables: Sequence[SSAValue]) -> Self:
        return cls.create(operands=[output, *variables], result_types=cls._types(variables))

    def model_of(self, gradient: SSAValue) -> SSAValue:
        """The variable whose extents a result has."""
        return self.variables[self.results.index(gradient)]

    def verify_(self) -> None:
        _verify_floats("the output", self.output)
        if shape_of(self.output.type):
            raise VerifyException(f"the output is {self.output.type}, but must be one number")
        for variable in self.variables:
            _verify_floats("a variable", variable)
        if list(self.result_types) != self._types(self.variables):
            raise VerifyException("each result must be a tensor like its variable")

    def print(self, printer: Printer) -> None:
        syntax.print_operands(printer, [self.output])
        printer.print_string(" ")
        with printer.in_parens():
            printer.print_list(self.variables, printer.print_ssa_value)
        syntax.print_types(printer, self.output.type)
        printer.print_string(" ")
        with printer.in_parens():
            printer.print_list(self.variables.types, printer.print_attribute)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name, parens = parser.parse_unresolved_operand(), parser.Delimiter.PAREN
        names = parser.parse_comma_separated_list(parens, parser.parse_unresolved_operand)
        output, position = syntax.parse_type_of(parser, name), parser.pos
        types = parser.parse_comma_separated_list(parens, parser.parse_type)
        return cls.of(output, parser.resolve_operands(names, types, position))
