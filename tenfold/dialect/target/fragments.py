"""Ops on fragments: the small parts of a matrix that a GPU's threads hold in registers.

`load_matrices` and `mma` are the work of a whole warp: all its threads must reach the same one.
Their layouts are PTX's. For the thread that is lane `l` of its warp, `g = l // 4` and `t = l % 4`.
"""

from typing import Self

import numpy as np
from xdsl.dialects.builtin import (
    I64,
    IndexType,
    IntegerAttr,
    MemRefType,
    UnitAttr,
    VectorType,
    i1,
    i64,
)
from xdsl.ir import SSAValue
from xdsl.irdl import (
    IRDLOperation,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import HasAncestor
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import syntax
from tenfold.dialect.target.gpu import ACCESS_BYTES, LaunchOp, SharedOp
from tenfold.dialect.types import dtype_of, shape_of, vector_type
from tenfold.runtime.dtypes import is_half

FLOAT32 = np.dtype(np.float32)
# The first compute capability with `tenfold.gpu.mma`, `copy_async` and `pack`.
MMA_SM = 80
_VECTOR_T = VarConstraint.get("T", VectorType)


class FragmentOp(IRDLOperation):
    """The base of the ops on fragments, which must be inside a launch."""

    traits = traits_def(HasAncestor(LaunchOp))


class SharedAccessOp(FragmentOp):
    """The base of the ops that move a vector to or from shared memory, in one instruction.

    They ignore the type that the memory is declared with, so one buffer can hold a matrix product's
    operands first and its sums later. The offset counts the vector's elements, and must be a
    multiple of its length.
    """

    def verify_access(self, memory: SSAValue, vector: SSAValue) -> None:
        _expect_shared(memory)
        dtype, shape = dtype_of(vector.type), shape_of(vector.type)
        least = dtype_of(memory.type).itemsize
        sizes = [size for size in (1, 2, 4, 8, ACCESS_BYTES) if size >= least]
        if len(shape) != 1 or shape[0] * dtype.itemsize not in sizes:
            raise VerifyException(f"{vector.type} is not one row of numbers, of {sizes} bytes")


@irdl_op_definition
class LoadSharedOp(SharedAccessOp):
    """Load a vector from shared memory.

    %v = tenfold.gpu.load_shared %memory[%at] : memref<8192xf32> -> vector<8xf16>
    """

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
    """Store a vector to shared memory.

    tenfold.gpu.store_shared %v, %memory[%at] : vector<8xf16>, memref<8192xf32>
    """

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
class IsAlignedOp(FragmentOp):
    """Whether the address of an element of a buffer is a multiple of 16.

    %ok = tenfold.gpu.is_aligned %x[%at] : memref<?xf16>
    """

    name = "tenfold.gpu.is_aligned"
    buffer = operand_def(MemRefType)
    offset = operand_def(IndexType)
    result = result_def(i1)
    assembly_format = "$buffer `[` $offset `]` attr-dict `:` type($buffer)"

    @classmethod
    def of(cls, buffer: SSAValue, offset: SSAValue) -> Self:
        return cls.create(operands=[buffer, offset], result_types=[i1])


@irdl_op_definition
class CopyAsyncOp(FragmentOp):
    """Start to copy 16 bytes from a buffer to shared memory: PTX's `cp.async`.

        tenfold.gpu.copy_async %x[%from], %to[%at], %is_real : memref<?xf16>, memref<8192xf32>

    Unless `is_real`, nothing is read, and the target becomes zeros. Both offsets count elements of
    the buffer, and both addresses must be multiples of 16.
    """

    name = "tenfold.gpu.copy_async"
    buffer = operand_def(MemRefType)
    source = operand_def(IndexType)
    memory = operand_def(MemRefType)
    target = operand_def(IndexType)
    is_real = operand_def(i1)
    assembly_format = (
        "$buffer `[` $source `]` `,` $memory `[` $target `]` `,` $is_real "
        "attr-dict `:` type($buffer) `,` type($memory)"
    )

    def verify_(self) -> None:
        _expect_shared(self.memory)


@irdl_op_definition
class WaitCopiesOp(FragmentOp):
    """Wait for the copies that this thread has started. Other threads see them after a barrier.

    tenfold.gpu.wait_copies
    """

    name = "tenfold.gpu.wait_copies"
    assembly_format = "attr-dict"


@irdl_op_definition
class LoadMatricesOp(SharedAccessOp):
    """Load four 8x8 matrices of 16-bit floats, spread over a warp: PTX's `ldmatrix.x4`.

        %a = tenfold.gpu.load_matrices %memory[%row] transposed : memref<8192xf32> -> vector<8xf16>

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

        %d = tenfold.gpu.mma %a, %b, %c : vector<8xf16>, vector<4xf16>, vector<4xf32>

    Each matrix is spread over a warp. With `h`, `i` and `j` each 0 or 1, a thread's element

        4 * j + 2 * h + i  of `left`                  is  [8 * h + g, 8 * j + 2 * t + i]
        2 * j + i          of `right`                 is  [8 * j + 2 * t + i, g]
        2 * h + i          of `sums` and the result   is  [8 * h + g, 2 * t + i]

    The products are exact. The order and the rounding of the additions are the hardware's.
    """

    name = "tenfold.gpu.mma"
    left = operand_def(VectorType)
    right = operand_def(VectorType)
    sums = operand_def(_VECTOR_T)
    result = result_def(_VECTOR_T)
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
class PackOp(FragmentOp):
    """Round eight float32 to the left operand of an `mma`, two with each instruction.

    %a = tenfold.gpu.pack %sums : vector<8xf32> -> vector<8xf16>
    """

    name = "tenfold.gpu.pack"
    input = operand_def(VectorType)
    result = result_def(VectorType)
    assembly_format = "$input attr-dict `:` type($input) `->` type($result)"

    @classmethod
    def of(cls, input: SSAValue, dtype: np.dtype) -> Self:
        return cls.create(operands=[input], result_types=[vector_type(dtype, (8,))])

    def verify_(self) -> None:
        syntax.expect_type("the input", self.input, vector_type(FLOAT32, (8,)))
        _expect_halves("the result", self.result, 8)


class LanewiseOp(FragmentOp):
    """The base of arithmetic on vectors of f32 or f64, in fewer instructions than NumPy's takes."""

    input = operand_def(_VECTOR_T)
    result = result_def(_VECTOR_T)

    @classmethod
    def of(cls, *operands: SSAValue) -> Self:
        return cls.create(operands=operands, result_types=[operands[0].type])

    def verify_(self) -> None:
        if dtype_of(self.result.type) not in (np.float32, np.float64):
            raise VerifyException(f"{self.name} needs f32 or f64, but got {self.result.type}")


@irdl_op_definition
class FmaxOp(LanewiseOp):
    """The larger of two numbers. As in `np.fmax`, a NaN is passed over.

    %c = tenfold.gpu.fmax %a, %b : vector<4xf32>
    """

    name = "tenfold.gpu.fmax"
    other = operand_def(_VECTOR_T)
    assembly_format = "$input `,` $other attr-dict `:` type($result)"


@irdl_op_definition
class ExpNonpositiveOp(LanewiseOp):
    """`exp` of a number that is not positive, or of NaN, without a branch.

    %y = tenfold.gpu.exp_nonpositive %x : vector<4xf32>
    """

    name = "tenfold.gpu.exp_nonpositive"
    assembly_format = "$input attr-dict `:` type($result)"


@irdl_op_definition
class ApproximateExp2Op(LanewiseOp):
    """`exp2` within about 2 ULP, with zero for a subnormal result: PTX's `ex2.approx.ftz.f32`.

    %y = tenfold.gpu.approximate_exp2 %x : vector<4xf32>
    """

    name = "tenfold.gpu.approximate_exp2"
    assembly_format = "$input attr-dict `:` type($result)"

    def verify_(self) -> None:
        if dtype_of(self.result.type) != FLOAT32:
            raise VerifyException(f"{self.name} needs f32, but got {self.result.type}")


@irdl_op_definition
class ClaimRegistersOp(FragmentOp):
    """Share the registers of a multiprocessor among this many blocks. It changes no value.

        tenfold.gpu.claim_registers for 2

    Otherwise ptxas may spill a few of them to make room for one more block, or leave room for less.
    """

    name = "tenfold.gpu.claim_registers"
    blocks = prop_def(IntegerAttr[I64], default_value=IntegerAttr(1, i64))
    assembly_format = "(`for` $blocks^)? attr-dict"

    @classmethod
    def of(cls, blocks: int) -> Self:
        return cls.create(properties={"blocks": IntegerAttr(blocks, i64)})

    def verify_(self) -> None:
        if not 1 <= self.blocks.value.data <= 32:
            raise VerifyException("a multiprocessor runs from 1 to 32 blocks")


def _expect_shared(memory: SSAValue) -> None:
    if not isinstance(memory.owner, SharedOp):
        raise VerifyException("the memory must come from a tenfold.gpu.shared")


def _expect_halves(what: str, value: SSAValue, count: int) -> None:
    if shape_of(value.type) != (count,) or not is_half(dtype_of(value.type)):
        raise VerifyException(f"{what} is {value.type}, but must hold {count} of f16 or bf16")
