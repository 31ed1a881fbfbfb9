"""Ops that compute each element from the same element of their operands.

One op serves every stage: its operands are all tensors, all scalars or all vectors. There is one
for each row of `primitives.py`.
"""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
from xdsl.interfaces import HasFolderInterface
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, result_def, traits_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import syntax
from tenfold.dialect.primitives import PRIMITIVES, SCIPY_UFUNCS, Primitive
from tenfold.dialect.tensor.values import constant_value
from tenfold.dialect.types import dtype_of, number_attribute, with_dtype
from tenfold.runtime.dtypes import kind_of


class ElementwiseOp(IRDLOperation, HasFolderInterface):
    """The base of the op of each primitive. Its syntax shows the type of the T operands."""

    PRIMITIVE: ClassVar[Primitive]
    inputs = var_operand_def()
    result = result_def()
    traits = traits_def(Pure())

    @classmethod
    def of(cls, *inputs: SSAValue) -> Self:
        type = inputs[cls.PRIMITIVE.signature.index("T")].type
        if cls.PRIMITIVE.signature[-1] != "T":
            type = with_dtype(type, cls.PRIMITIVE.result_dtype(dtype_of(type)))
        return cls.create(operands=inputs, result_types=[type])

    @property
    def typed_input(self) -> SSAValue:
        return self.operands[self.PRIMITIVE.signature.index("T")]

    def verify_(self) -> None:
        codes = self.PRIMITIVE.operand_codes
        if len(self.operands) != len(codes):
            raise VerifyException(f"expected {len(codes)} operands, but got {len(self.operands)}")
        type = self.typed_input.type
        dtype = dtype_of(type)
        if kind_of(dtype) not in self.PRIMITIVE.kinds:
            raise VerifyException(f"{self.name} is not defined on {dtype}")
        for number, (operand, code) in enumerate(zip(self.operands, codes, strict=True)):
            wanted = with_dtype(type, dtype if code == "T" else np.dtype(code))
            syntax.expect_type(f"operand {number}", operand, wanted)
        wanted = with_dtype(type, self.PRIMITIVE.result_dtype(dtype))
        syntax.expect_type("the result", self.result, wanted)

    def fold(self) -> Sequence[SSAValue | Attribute] | None:
        """NumPy computes an op on constants. No algebra: x * 0 and x + 0.0 keep NaN and signs."""
        if self.PRIMITIVE.name == "select":
            condition = constant_value(self.operands[0], through_broadcast=True)
            return None if condition is None else [self.operands[1 if condition else 2]]
        ufunc = getattr(np, self.PRIMITIVE.name, None)
        numbers = [constant_value(operand) for operand in self.operands]
        if not isinstance(ufunc, np.ufunc) or any(number is None for number in numbers):
            return None
        try:
            with np.errstate(all="ignore"):
                number = ufunc(*numbers)
        except ValueError:  # a negative integer power; its `tenfold.check` reports that
            return None
        return [number_attribute(number.astype(dtype_of(self.result.type)))]

    def print(self, printer: Printer) -> None:
        syntax.print_operands(printer, self.operands)
        syntax.print_types(printer, self.typed_input.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        codes, undelimited = cls.PRIMITIVE.operand_codes, parser.Delimiter.NONE
        inputs = parser.parse_comma_separated_list(undelimited, parser.parse_unresolved_operand)
        if len(inputs) != len(codes):
            parser.raise_error(f"{cls.name} takes {len(codes)} operands, but got {len(inputs)}")
        type = syntax.parse_type_of(parser, inputs[codes.index("T")]).type
        types = [type if code == "T" else with_dtype(type, np.dtype(code)) for code in codes]
        return cls.of(*map(parser.resolve_operand, inputs, types))


def _docstring(primitive: Primitive) -> str:
    name, count = primitive.name, len(primitive.operand_codes)
    meaning = primitive.meaning or f"`{'scipy.special' if name in SCIPY_UFUNCS else 'np'}.{name}`"
    kinds = {"b": "bools", "i": "signed integers", "u": "unsigned integers", "f": "floats"}
    return (
        f"Elementwise {meaning}, on {', '.join(kinds[kind] for kind in primitive.kinds)}.\n\n"
        f"    %y = tenfold.{name} {', '.join(('%a', '%b', '%c')[:count])} : "
        f"tensor<8x{'f32' if 'f' in primitive.kinds else 'ui32'}>\n"
    )


def _define(primitive: Primitive) -> type[ElementwiseOp]:
    class_name = primitive.name.title().replace("_", "") + "Op"
    members = {"name": f"tenfold.{primitive.name}", "__module__": __name__}
    op: type[ElementwiseOp] = irdl_op_definition(type(class_name, (ElementwiseOp,), members))
    op.PRIMITIVE, op.__doc__ = primitive, _docstring(primitive)
    return op


ELEMENTWISE_OPS = {name: _define(primitive) for name, primitive in PRIMITIVES.items()}

_PRIMITIVE_OF_OP: dict[type[Operation], Primitive] = {
    **{op: op.PRIMITIVE for op in ELEMENTWISE_OPS.values()},
    **{primitive.upstream: primitive for primitive in PRIMITIVES.values() if primitive.upstream},
}


def primitive_of(op: Operation) -> Primitive | None:
    """The primitive that `op` computes, in either its tenfold or its upstream spelling."""
    return _PRIMITIVE_OF_OP.get(type(op))
