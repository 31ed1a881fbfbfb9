"""Pure ops that make values, or change their shape or type."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from xdsl.dialects.builtin import FloatAttr, IndexType, IntegerAttr, TensorType
from xdsl.interfaces import HasFolderInterface
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import ConstantLike, Pure
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import syntax
from tenfold.dialect.layout import Layout, mixed_sizes
from tenfold.dialect.sizes import operands_for
from tenfold.dialect.types import (
    Shape,
    attribute_number,
    dtype_of,
    element_type,
    extents_of,
    number_attribute,
    shape_of,
    tensor_type,
    with_dtype,
)
from tenfold.runtime.dtypes import kind_of


@irdl_op_definition
class ConstantOp(IRDLOperation, HasFolderInterface):
    """A scalar constant. Unlike `arith.constant`, it may be unsigned.

    %c = tenfold.constant 2.500000e+00 : f32
    """

    name = "tenfold.constant"
    value = prop_def()
    result = result_def()
    traits = traits_def(Pure(), ConstantLike())

    @classmethod
    def of(cls, value: Attribute) -> Self:
        type = element_type(attribute_number(value).dtype)
        return cls.create(properties={"value": value}, result_types=[type])

    def verify_(self) -> None:
        syntax.expect_type("the result", self.result, self.of(self.value).result.type)

    def fold(self) -> Sequence[Attribute]:
        return [self.value]

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_attribute(self.value)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        value = parser.parse_attribute()
        if not isinstance(value, IntegerAttr | FloatAttr):
            parser.raise_error(f"expected a number and its type, but got {value}")
        return cls.of(value)


def constant_value(value: SSAValue, *, through_broadcast: bool = False) -> np.generic | None:
    while through_broadcast and isinstance(value.owner, BroadcastOp):
        value = value.owner.input
    return attribute_number(value.owner.value) if isinstance(value.owner, ConstantOp) else None


class RetypingOp(IRDLOperation, HasFolderInterface):
    """The base of the ops that give their input another type, and fold if it is the same."""

    input = operand_def()
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = "$input attr-dict `:` type($input) `->` type($result)"

    def fold(self) -> Sequence[SSAValue | Attribute] | None:
        return [self.input] if self.input.type == self.result.type else None


@irdl_op_definition
class BroadcastOp(RetypingOp):
    """Repeat a scalar or a tensor to a larger shape, as `np.broadcast_to` does.

    %b = tenfold.broadcast %a (%n) : tensor<8xf32> -> tensor<?x8xf32>
    """

    name = "tenfold.broadcast"
    input = operand_def()  # again, since a subclass's operands come first
    sizes = var_operand_def(IndexType)
    assembly_format = "$input (` ` `(` $sizes^ `)`)? attr-dict `:` type($input) `->` type($result)"

    @classmethod
    def of(cls, input: SSAValue, shape: Shape) -> Self:
        type = tensor_type(dtype_of(input.type), shape)
        return cls.create(operands=[input, *operands_for(shape)], result_types=[type])

    @property
    def shape(self) -> Shape:
        return mixed_sizes(shape_of(self.result.type), self.operands[1:])

    def verify_(self) -> None:
        source, target = shape_of(self.input.type), shape_of(self.result.type)
        dtype = dtype_of(self.input.type)
        syntax.expect_type("the result", self.result, tensor_type(dtype, target))
        if not isinstance(self.input.type, TensorType):
            syntax.expect_type("the input", self.input, element_type(dtype))
        if any(isinstance(extent, int) and extent < 0 for extent in self.shape):
            raise VerifyException(f"{self.result.type} has a negative extent")
        aligned = zip(reversed(source), reversed(target), strict=False)
        if len(source) > len(target) or any(have not in (1, want) for have, want in aligned):
            raise VerifyException(f"shape {source} does not broadcast to {target}")

    @property
    def layout(self) -> Layout:
        """The result's layout, as a view of an input that lies in memory in C order."""
        return Layout.dense(extents_of(self.input)).broadcast_to(self.shape)


@irdl_op_definition
class ItemOp(RetypingOp):
    """The element of a tensor with no axes, as a scalar, which can steer a loop or a branch.

    %s = tenfold.item %a : tensor<f32> -> f32
    """

    name = "tenfold.item"

    @classmethod
    def of(cls, input: SSAValue) -> Self:
        return cls.create(operands=[input], result_types=[element_type(dtype_of(input.type))])

    def verify_(self) -> None:
        dtype = dtype_of(self.input.type)
        syntax.expect_type("the input", self.input, tensor_type(dtype, ()))
        syntax.expect_type("the result", self.result, element_type(dtype))

    def fold(self) -> Sequence[SSAValue] | None:
        op = self.input.owner
        if isinstance(op, BroadcastOp) and op.input.type == self.result.type:
            return [op.input]
        return None


class CastOp(RetypingOp):
    """The base of the ops that change the dtype of a scalar, a tensor or a vector."""

    @classmethod
    def of(cls, input: SSAValue, dtype: np.dtype) -> Self:
        return cls.create(operands=[input], result_types=[with_dtype(input.type, dtype)])

    def verify_(self) -> None:
        dtype_of(self.input.type)
        wanted = with_dtype(self.input.type, dtype_of(self.result.type))
        syntax.expect_type("the result", self.result, wanted)


@irdl_op_definition
class ConvertOp(CastOp):
    """Convert each element to another dtype, as `astype` does.

    %b = tenfold.convert %a : tensor<8xi32> -> tensor<8xf32>
    """

    name = "tenfold.convert"

    def fold(self) -> Sequence[SSAValue | Attribute] | None:
        if (number := constant_value(self.input)) is None:
            return super().fold()
        with np.errstate(all="ignore"):
            return [number_attribute(number.astype(dtype_of(self.result.type)))]


@irdl_op_definition
class BitcastOp(CastOp):
    """Read each element's bits as another dtype, as `ndarray.view` does. Bits have no gradient.

    %b = tenfold.bitcast %a : tensor<8xf32> -> tensor<8xui32>
    """

    name = "tenfold.bitcast"

    def verify_(self) -> None:
        super().verify_()
        source, target = dtype_of(self.input.type), dtype_of(self.result.type)
        if source.itemsize != target.itemsize or "b" in (kind_of(source), kind_of(target)):
            raise VerifyException(f"cannot read the bits of {source} as {target}")
