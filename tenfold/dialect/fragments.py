"""Ops on fragments: the small parts of a matrix that a GPU's threads hold in registers.

    tenfold.gpu.store_shared %v, %memory[%at] : vector<8xf16>, memref<8192xf32>
    %a = tenfold.gpu.load_matrices %memory[%row] transposed : memref<8192xf32> -> vector<8xf16>
    %d = tenfold.gpu.mma %a, %b, %c : vector<8xf16>, vector<4xf16>, vector<4xf32>

`load_matrices` and `mma` are the work of a whole warp: all its threads must reach the same one.
Their layouts are PTX's. For the thread that is lane `l` of its warp, `g = l // 4` and `t = l % 4`.
"""

from __future__ import annotations

from typing import ClassVar, Self

import numpy as np
from xdsl.dialects.builtin import IndexType, MemRefType, UnitAttr, VectorType
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    VarConstraint,
    base,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import HasAncestor
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import syntax
from tenfold.dialect.gpu import ACCESS_BYTES, LaunchOp, SharedOp
from tenfold.dialect.types import dtype_of, kind_of, shape_of, vector_type

FLOAT32 = np.dtype(np.float32)
# The first compute capability with `tenfold.gpu.mma`.
MMA_SM = 80


def is_mma_dtype(dtype: np.dtype) -> bool:
    return kind_of(dtype) == "f" and dtype.itemsize == 2


class FragmentOp(IRDLOperation):
    traits = traits_def(HasAncestor(LaunchOp))


class SharedAccessOp(FragmentOp):
    """Moves a vector's bits with one instruction, whatever type the memory is declared with.

    So one buffer can hold a product's operands first and its sums later. The offset counts the
    vector's elements, and must be a multiple of its length.
    """

    def verify_access(self, memory: SSAValue, vector: SSAValue) -> None:
        if not isinstance(memory.owner, SharedOp):
            raise VerifyException("the memory must come from a tenfold.gpu.shared")
        dtype, shape = dtype_of(vector.type), shape_of(vector.type)
        least = max(dtype_of(memory.type).itemsize, 4)
        sizes = [size for size in (4, 8, ACCESS_BYTES) if size >= least]
        if len(shape) != 1 or dtype.kind == "b" or shape[0] * dtype.itemsize not in sizes:
            raise VerifyException(f"{vector.type} is not one row of numbers, of {sizes} bytes")


@irdl_op_definition
class LoadSharedOp(SharedAccessOp):
    """The vector that starts at the offset."""

    name = "tenfold.gpu.load_shared"
    memory = operand_def(MemRefType)
    offset = operand_def(IndexType)
    result = result_def(VectorType)
    assembly_format = "$memory `[` $offset `]` attr-dict `:` type($memory) `->` type($result)"

    @classmethod
    def of(cls, memory: SSAValue, offset: SSAValue, type: VectorType) -> Self:
        return cls.create(operands=[memory, offset], result_types=[type])

    def verify_(self) -> None:
        self.verify_access(self.memory, self.result)


@irdl_op_definition
class StoreSharedOp(SharedAccessOp):
    """Put the vector at the offset."""

    name = "tenfold.gpu.store_shared"
    value = operand_def(VectorType)
    memory = operand_def(MemRefType)
    offset = operand_def(IndexType)
    assembly_format = (
        "$value `,` $memory `[` $offset `]` attr-dict `:` type($value) `,` type($memory)"
    )

    @classmethod
    def of(cls, value: SSAValue, memory: SSAValue, offset: SSAValue) -> Self:
        return cls.create(operands=[value, memory, offset])

    def verify_(self) -> None:
        self.verify_access(self.memory, self.value)


@irdl_op_definition
class LoadMatricesOp(SharedAccessOp):
    """Four 8x8 matrices of 16-bit floats, spread over a warp: PTX's `ldmatrix.x4`.

    The offset of lane `8 * m + r` is that of row `r` of matrix `m`. Element `2 * m + i` of the
    result is `matrix[m][g, 2 * t + i]`, or if `transposed`, `matrix[m][2 * t + i, g]`.
    """

    name = "tenfold.gpu.load_matrices"
    memory = operand_def(MemRefType)
    offset = operand_def(IndexType)
    transposed = opt_prop_def(UnitAttr)
    result = result_def(VectorType)
    assembly_format = (
        "$memory `[` $offset `]` (`transposed` $transposed^)? attr-dict "
        "`:` type($memory) `->` type($result)"
    )

    @classmethod
    def of(cls, memory: SSAValue, offset: SSAValue, dtype: np.dtype, *, transposed: bool) -> Self:
        return cls.create(
            operands=[memory, offset],
            properties={"transposed": UnitAttr()} if transposed else {},
            result_types=[vector_type(dtype, (8,))],
        )

    def verify_(self) -> None:
        self.verify_access(self.memory, self.result)
        _expect_halves("the result", self.result, 8)


@irdl_op_definition
class MmaOp(FragmentOp):
    """`sums + left @ right` on tensor cores, for 16x16 times 16x8: PTX's `mma.sync.m16n8k16`.

    Each matrix is spread over a warp. With `h`, `i` and `j` each 0 or 1, a thread's element

        4 * j + 2 * h + i  of `left`                  is  [8 * h + g, 8 * j + 2 * t + i]
        2 * j + i          of `right`                 is  [8 * j + 2 * t + i, g]
        2 * h + i          of `sums` and the result   is  [8 * h + g, 2 * t + i]

    The products are exact. The order and the rounding of the additions are the hardware's.
    """

    name = "tenfold.gpu.mma"
    SUMS: ClassVar = VarConstraint("SUMS", base(VectorType))
    left = operand_def(VectorType)
    right = operand_def(VectorType)
    sums = operand_def(SUMS)
    result = result_def(SUMS)
    assembly_format = (
        "$left `,` $right `,` $sums attr-dict `:` type($left) `,` type($right) `,` type($sums)"
    )

    @classmethod
    def of(cls, left: SSAValue, right: SSAValue, sums: SSAValue) -> Self:
        return cls.create(operands=[left, right, sums], result_types=[sums.type])

    def verify_(self) -> None:
        _expect_halves("the left operand", self.left, 8)
        right = vector_type(dtype_of(self.left.type), (4,))
        syntax.expect_type("the right operand", self.right, right)
        syntax.expect_type("the third operand", self.sums, vector_type(FLOAT32, (4,)))


@irdl_op_definition
class ClaimRegistersOp(FragmentOp):
    """Let one block of this launch take all registers of a multiprocessor. It changes no value.

    Otherwise ptxas spills a few of them where that makes room for a second block.
    """

    name = "tenfold.gpu.claim_registers"
    assembly_format = "attr-dict"


def _expect_halves(what: str, value: SSAValue, count: int) -> None:
    if shape_of(value.type) != (count,) or not is_mma_dtype(dtype_of(value.type)):
        raise VerifyException(f"{what} is {value.type}, but must hold {count} of f16 or bf16")


FRAGMENT_OPS: list[type[Operation]] = [
    LoadSharedOp,
    StoreSharedOp,
    LoadMatricesOp,
    MmaOp,
    ClaimRegistersOp,
]
