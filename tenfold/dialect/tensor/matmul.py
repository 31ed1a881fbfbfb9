"""The matrix product of two tensors."""

from typing import Self

from xdsl.dialects.builtin import TensorType
from xdsl.ir import SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, result_def, traits_def
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import syntax
from tenfold.dialect.tensor.reductions import verify_combiner
from tenfold.dialect.types import Shape, dtype_of, extents_of, shape_of, tensor_type


@irdl_op_definition
class MatmulOp(IRDLOperation):
    """The matrix product of `...xMxK` and `...xKxN`, whose batch axes are equal.

    %c = tenfold.matmul %a, %b : tensor<3x4xf32>, tensor<4x2xf32> -> tensor<3x2xf32>
    """

    name = "tenfold.matmul"
    left = operand_def(TensorType)
    right = operand_def(TensorType)
    result = result_def(TensorType)
    traits = traits_def(Pure())
    assembly_format = (
        "$left `,` $right attr-dict `:` type($left) `,` type($right) `->` type($result)"
    )

    @classmethod
    def of(cls, left: SSAValue, right: SSAValue) -> Self:
        shape = (*shape_of(left.type)[:-1], shape_of(right.type)[-1])
        type = tensor_type(dtype_of(left.type), shape)
        return cls.create(operands=[left, right], result_types=[type])

    @property
    def shape(self) -> Shape:
        return (*extents_of(self.left)[:-1], extents_of(self.right)[-1])

    def verify_(self) -> None:
        left, right = shape_of(self.left.type), shape_of(self.right.type)
        verify_combiner("add", self.left.type)
        if len(left) < 2 or not right:
            raise VerifyException("the operands must have two axes at least")
        wanted = tensor_type(dtype_of(self.left.type), (*left[:-2], left[-1], right[-1]))
        syntax.expect_type("the right operand", self.right, wanted)
        shape = (*left[:-1], right[-1])
        syntax.expect_type("the result", self.result, tensor_type(dtype_of(wanted), shape))
