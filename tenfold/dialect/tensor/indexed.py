"""Reads and writes of a reference at indices that are themselves tensors.

There is an index tensor for each axis of the reference, and all have one shape. An index out of
range is moved into range, so these ops are always safe; a `tenfold.check` before them raises.
"""

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import MemRefType, StringAttr, TensorType, VectorType
from xdsl.ir import SSAValue
from xdsl.irdl import (
    IRDLOperation,
    VarConstraint,
    base,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import syntax
from tenfold.dialect.tensor.reductions import verify_combiner
from tenfold.dialect.tensor.references import verify_writable
from tenfold.dialect.types import INT64, Shape, dtype_of, extents_of, shape_of, with_dtype


def _verify(reference: SSAValue, indices: Sequence[SSAValue], elements: SSAValue) -> None:
    shape, source = shape_of(elements.type), shape_of(reference.type)
    syntax.expect_type("the tensor", elements, with_dtype(elements.type, dtype_of(reference.type)))
    if len(indices) != len(source):
        raise VerifyException(f"expected an index for each axis of {reference.type}")
    if 0 in source and 0 not in shape:
        raise VerifyException(f"{reference.type} has no element to index")
    for number, index in enumerate(indices):
        syntax.expect_type(f"index {number}", index, with_dtype(elements.type, INT64))


@irdl_op_definition
class GatherOp(IRDLOperation):
    """Read the elements of a reference at tensors of indices.

        %a = tenfold.gather %x[%rows, %columns] : memref<4x8xf32> -> tensor<100xf32>

    It also loads the lanes of a vector, whose indices must already be in range.
    """

    name = "tenfold.gather"
    reference = operand_def(MemRefType)
    indices = var_operand_def(syntax.INT64_LIKE_T)
    result = result_def(VarConstraint("T", base(TensorType) | base(VectorType)))
    traits = traits_def(MemoryReadEffect())
    assembly_format = (
        "$reference `[` $indices `]` attr-dict `:` type($reference) `->` type($result)"
    )

    @classmethod
    def of(cls, reference: SSAValue, indices: Sequence[SSAValue]) -> Self:
        type = with_dtype(indices[0].type, dtype_of(reference.type))
        return cls.create(operands=[reference, *indices], result_types=[type])

    @property
    def shape(self) -> Shape:
        return extents_of(self.indices[0])

    def verify_(self) -> None:
        _verify(self.reference, self.indices, self.result)


@irdl_op_definition
class ScatterOp(IRDLOperation):
    """Write the elements of a tensor to a reference, at tensors of indices.

        tenfold.scatter add %a, %x[%rows] : memref<4xf32> -> tensor<100xf32>

    Elements go in C order. Each replaces the one in memory or, given a combiner, is combined
    with it.
    """

    name = "tenfold.scatter"
    value = operand_def(syntax.TENSOR_T)
    reference = operand_def(MemRefType)
    indices = var_operand_def(syntax.INT64_LIKE_T)
    combiner = opt_prop_def(StringAttr)
    traits = traits_def(MemoryWriteEffect())
    custom_directives = (syntax.Bare,)
    assembly_format = (
        "custom<Bare>($combiner) $value `,` $reference `[` $indices `]` attr-dict"
        " `:` type($reference) `->` type($value)"
    )

    @classmethod
    def of(
        cls, value: SSAValue, reference: SSAValue, indices: Sequence[SSAValue], combiner: str | None
    ) -> Self:
        properties = {} if combiner is None else {"combiner": StringAttr(combiner)}
        return cls.create(operands=[value, reference, *indices], properties=properties)

    def verify_(self) -> None:
        _verify(self.reference, self.indices, self.value)
        verify_writable(self.reference)
        if self.combiner is not None:
            verify_combiner(self.combiner.data, self.value.type)
