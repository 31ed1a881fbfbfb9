"""The matrix product of two tensors."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Self

from xdsl.dialects.builtin import (
    TensorType,
)
from xdsl.ir import SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import syntax
from tenfold.dialect.tensor.reductions import verify_combiner
from tenfold.dialect.tensor.reindexing import ReindexOp
from tenfold.dialect.tensor.values import BroadcastOp
from tenfold.dialect.types import (
    Shape,
    dtype_of,
    extents_of,
    shape_of,
    tensor_type,
)

if TYPE_CHECKING:
    from tenfold.dialect.expr import Formula, Masked
    from tenfold.lowering.autodiff.tape import Tape


@irdl_op_definition
class MatmulOp(IRDLOperation):
    """`...xMxK` times `...xKxN`, with equal batch axes: `tenfold.matmul %a, %b : A, B -> C`."""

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

    def pull_back(self, cotangent: Masked, tape: Tape) -> None:
        g, rank = cotangent.filled().broadcast(self.shape), len(self.shape)
        left, right = (tape.forward(operand, as_tensor=True) for operand in self.operands)
        rows = columns = cotangent.mask
        if cotangent.mask is not None and cotangent.mask.is_tensor:
            rows = columns = None
            if cotangent.is_strict:  # a left row or a right column counts if any product does
                rows, columns = (
                    cotangent.mask.reduce("bitwise_or", [axis]).repeated(operand.shape, [axis])
                    for operand, axis in ((left, rank - 1), (right, rank - 2))
                )
                left, right = rows.select(left, 0), columns.select(right, 0)
        if tape.wants(self.left):
            _add_product(tape, self.left, g.transposed(), right.transposed(), rows)
        if tape.wants(self.right):
            _add_product(tape, self.right, left, g, columns)


def _add_product(
    tape: Tape, operand: SSAValue, first: Formula, second: Formula, mask: Formula | None
) -> None:
    """Add `first.T @ second`. Where a batch repeats one matrix, that is one deep product."""
    view, rank = operand.owner, len(first.shape)
    is_strict = mask is not None and mask.is_tensor
    if (
        isinstance(view, BroadcastOp | ReindexOp)
        and math.prod(first.shape[:-2]) not in (0, 1)
        and all(stride == 0 for stride in view.layout.canonical.strides[:-2])
    ):
        product = first.stacked().transposed() @ second.stacked()
        if mask is not None and is_strict:
            mask = mask.reduce("bitwise_or", range(rank - 2))
        through = view.layout.keeping([rank - 2, rank - 1])
        tape.add(view.input, product.only_where(mask, is_strict=is_strict), through=through)
    else:
        tape.add(operand, (first.transposed() @ second).only_where(mask, is_strict=is_strict))
