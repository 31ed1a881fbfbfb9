"""Ops that ask for gradients. `tenfold-grad` replaces them with ordinary ops.

    %w = tenfold.variable %weights : tensor<8xf32>
    ...
    %g = tenfold.grad %loss (%w) : tensor<f32> (tensor<8xf32>)

The rule for each other op is its own `pull_back`, or `pull_back_effect` if it writes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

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
from tenfold.dialect.types import dtype_of, kind_of, shape_of, tensor_type

if TYPE_CHECKING:
    from tenfold.dialect.expr import Masked
    from tenfold.lowering.autodiff.tape import Tape


def _verify_floats(what: str, value: SSAValue) -> None:
    if isinstance(value.type, MemRefType) or kind_of(dtype_of(value.type)) != "f":
        raise VerifyException(f"{what} is {value.type}, but must be a float or a tensor of floats")


class PassingOp(IRDLOperation):
    """Its result is its first operand, and its last operand gets the result's cotangent."""

    inputs = var_operand_def()
    result = result_def()

    @classmethod
    def of(cls, *inputs: SSAValue) -> Self:
        return cls.create(operands=inputs, result_types=[inputs[0].type])

    def _verify_inputs(self, count: int) -> None:
        if len(self.inputs) != count:
            raise VerifyException(f"expected {count} operands, but got {len(self.inputs)}")
        _verify_floats("the result", self.result)
        for number, input in enumerate(self.inputs):
            syntax.expect_type(f"operand {number}", input, self.result.type)

    def pull_back(self, cotangent: Masked, tape: Tape) -> None:
        tape.add(self.inputs[-1], cotangent)

    def print(self, printer: Printer) -> None:
        syntax.print_operands(printer, self.inputs)
        syntax.print_types(printer, self.result.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        first, *others = syntax.parse_operands(parser)
        value = syntax.parse_type_of(parser, first)
        return cls.of(value, *(parser.resolve_operand(other, value.type) for other in others))


@irdl_op_definition
class VariableOp(PassingOp):
    """A name of its own for a value, so that its other uses do not count towards its gradient."""

    name = "tenfold.variable"

    def verify_(self) -> None:
        self._verify_inputs(1)


@irdl_op_definition
class SurrogateOp(PassingOp):
    """`tenfold.surrogate %exact, %smooth` has one's value, and the other's derivatives.

    It is for a formula whose special cases give the right value but hide the slope.
    """

    name = "tenfold.surrogate"
    traits = traits_def(Pure())

    def verify_(self) -> None:
        self._verify_inputs(2)


@irdl_op_definition
class KinkOp(PassingOp):
    """`%part`, which a rule gave for a cotangent `%g`, by a convention wherever `%x` has a slope.

    A convention such as `abs'(0) = 0` loses the curvature of what follows, as in `cos(abs(x))`. So
    the next derivative is NaN there, unless `%g` is constant or `%x` does not move. The op exists
    only within `tenfold-grad`.
    """

    name = "tenfold.kink"
    traits = traits_def(Pure())

    def pull_back(self, cotangent: Masked, tape: Tape) -> None:
        part, g, x = self.inputs
        tape.add(part, cotangent)
        if tape.wants(g):
            unknown = cotangent.value * tape.forward(x) * math.nan  # so is each later derivative
            tape.add(x, cotangent.restrict(unknown).only_where(cotangent.value != 0))


@irdl_op_definition
class GradOp(IRDLOperation):
    """The gradient of one number, as a tensor for each of some earlier values.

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
