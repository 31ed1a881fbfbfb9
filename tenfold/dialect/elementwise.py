"""Ops that compute each element from the same element of their operands.

One op serves every stage: its operands are all tensors, all scalars or all vectors. An op that
is named after a ufunc of NumPy or SciPy means what that ufunc does, including the answers for
division by zero and long shifts. To add one, add its row here and its code under `tenfold.jit`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from xdsl.dialects import arith, math
from xdsl.interfaces import HasFolderInterface
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, result_def, traits_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import syntax
from tenfold.dialect.types import dtype_of, kind_of, number_attribute, with_dtype
from tenfold.dialect.values import constant_value


@dataclass(frozen=True)
class Primitive:
    name: str
    signature: str
    """Operand and result dtypes: T is the op's own, and other letters are NumPy's type codes."""
    kinds: str
    """The kinds that T may have: bool, int, unsigned, float."""
    cost: int = 1
    """Roughly the instructions that one vector takes."""
    upstream: type[Operation] | None = None
    """The op that means the same on floats; loop nests use it."""

    @property
    def operand_codes(self) -> str:
        return self.signature.partition("->")[0]

    def result_dtype(self, dtype: np.dtype) -> np.dtype:
        return dtype if self.signature[-1] == "T" else np.dtype(self.signature[-1])


UNARY, BINARY, COMPARISON = "T->T", "TT->T", "TT->?"

PRIMITIVES = {
    primitive.name: primitive
    for primitive in (
        Primitive("add", BINARY, "iuf", 1, arith.AddfOp),
        Primitive("subtract", BINARY, "iuf", 1, arith.SubfOp),
        Primitive("multiply", BINARY, "iuf", 1, arith.MulfOp),
        Primitive("divide", BINARY, "f", 8, arith.DivfOp),
        Primitive("floor_divide", BINARY, "iuf", 40),
        Primitive("remainder", BINARY, "iuf", 30),
        Primitive("fmod", BINARY, "iuf", 30),
        Primitive("power", BINARY, "iuf", 60, math.PowFOp),
        Primitive("negative", UNARY, "iuf", 1, arith.NegfOp),
        Primitive("absolute", UNARY, "if", 1, math.AbsFOp),
        Primitive("minimum", BINARY, "iuf", 2),
        Primitive("maximum", BINARY, "iuf", 2),
        Primitive("equal", COMPARISON, "biuf"),
        Primitive("not_equal", COMPARISON, "biuf"),
        Primitive("less", COMPARISON, "biuf"),
        Primitive("less_equal", COMPARISON, "biuf"),
        Primitive("greater", COMPARISON, "biuf"),
        Primitive("greater_equal", COMPARISON, "biuf"),
        Primitive("select", "?TT->T", "biuf"),
        Primitive("bitwise_and", BINARY, "biu"),
        Primitive("bitwise_or", BINARY, "biu"),
        Primitive("bitwise_xor", BINARY, "biu"),
        Primitive("invert", UNARY, "biu"),
        Primitive("left_shift", BINARY, "iu", 3),
        Primitive("right_shift", BINARY, "iu", 3),
        Primitive("bitwise_count", "T->B", "iu", 8),
        Primitive("byteswap", UNARY, "u"),
        Primitive("gcd", BINARY, "iu", 200),
        Primitive("floor", UNARY, "f", 1, math.FloorOp),
        Primitive("ceil", UNARY, "f", 1, math.CeilOp),
        Primitive("trunc", UNARY, "f", 1, math.TruncOp),
        Primitive("rint", UNARY, "f", 1, math.RoundEvenOp),
        Primitive("copysign", BINARY, "f", 2, math.CopySignOp),
        Primitive("ldexp", "Tq->T", "f", 40),
        Primitive("frexp_mantissa", UNARY, "f", 10),
        Primitive("frexp_exponent", "T->i", "f", 10),
        Primitive("sqrt", UNARY, "f", 12, math.SqrtOp),
        Primitive("cbrt", UNARY, "f", 50, math.CbrtOp),
        Primitive("hypot", BINARY, "f", 20),
        Primitive("exp", UNARY, "f", 18, math.ExpOp),
        Primitive("exp2", UNARY, "f", 17, math.Exp2Op),
        Primitive("expm1", UNARY, "f", 24, math.ExpM1Op),
        Primitive("log", UNARY, "f", 20, math.LogOp),
        Primitive("log2", UNARY, "f", 24, math.Log2Op),
        Primitive("log10", UNARY, "f", 24, math.Log10Op),
        Primitive("log1p", UNARY, "f", 36, math.Log1pOp),
        Primitive("logaddexp", BINARY, "f", 60),
        Primitive("logaddexp2", BINARY, "f", 60),
        Primitive("sin", UNARY, "f", 26, math.SinOp),
        Primitive("cos", UNARY, "f", 26, math.CosOp),
        Primitive("tan", UNARY, "f", 47, math.TanOp),
        Primitive("arcsin", UNARY, "f", 25, math.AsinOp),
        Primitive("arccos", UNARY, "f", 27, math.AcosOp),
        Primitive("arctan", UNARY, "f", 30, math.AtanOp),
        Primitive("arctan2", BINARY, "f", 50, math.Atan2Op),
        Primitive("sinh", UNARY, "f", 32, math.SinhOp),
        Primitive("cosh", UNARY, "f", 28, math.CoshOp),
        Primitive("tanh", UNARY, "f", 26, math.TanhOp),
        Primitive("arcsinh", UNARY, "f", 60, math.AsinhOp),
        Primitive("arccosh", UNARY, "f", 60, math.AcoshOp),
        Primitive("arctanh", UNARY, "f", 45, math.AtanhOp),
        Primitive("erf", UNARY, "f", 26, math.ErfOp),
        Primitive("erfc", UNARY, "f", 65),
        Primitive("expit", UNARY, "f", 34),
        Primitive("logit", UNARY, "f", 45),
    )
}


class ElementwiseOp(IRDLOperation, HasFolderInterface):
    """`%c = tenfold.add %a, %b : tensor<8xf32>`, where the type is that of the T operands."""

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
        if ufunc is None or any(number is None for number in numbers):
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
        inputs = syntax.parse_operands(parser)
        if len(inputs) != (wanted := len(cls.PRIMITIVE.operand_codes)):
            parser.raise_error(f"{cls.name} takes {wanted} operands, but got {len(inputs)}")
        type = syntax.parse_type_of(parser, inputs[cls.PRIMITIVE.signature.index("T")]).type
        codes = cls.PRIMITIVE.operand_codes
        types = [type if code == "T" else with_dtype(type, np.dtype(code)) for code in codes]
        return cls.of(*map(parser.resolve_operand, inputs, types))


def _define(primitive: Primitive) -> type[ElementwiseOp]:
    class_name = primitive.name.title().replace("_", "") + "Op"
    members = {"name": f"tenfold.{primitive.name}", "__module__": __name__}
    op: type[ElementwiseOp] = irdl_op_definition(type(class_name, (ElementwiseOp,), members))
    op.PRIMITIVE = primitive
    return op


ELEMENTWISE_OPS = {name: _define(primitive) for name, primitive in PRIMITIVES.items()}

_PRIMITIVE_OF_OP: dict[type[Operation], Primitive] = {
    **{op: op.PRIMITIVE for op in ELEMENTWISE_OPS.values()},
    **{primitive.upstream: primitive for primitive in PRIMITIVES.values() if primitive.upstream},
}


def primitive_of(op: Operation) -> Primitive | None:
    """The primitive that `op` computes, in either its tenfold or its upstream spelling."""
    return _PRIMITIVE_OF_OP.get(type(op))
