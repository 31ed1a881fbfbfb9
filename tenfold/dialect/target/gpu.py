"""The target stage of a GPU: code for one thread, and how the threads of a block work together.

    tenfold.gpu.launch (%block, %thread) in (%blocks, 256) {
      %tile = tenfold.gpu.shared : memref<1056xf32>
      ...
      tenfold.gpu.barrier
      %b = tenfold.gpu.exchange %a xor %distance : f32
    }

Every thread of a block must reach a barrier or an exchange, and all the same one.
"""

from collections.abc import Iterator
from functools import partial
from typing import Self

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import IndexType, IntAttr, MemRefType, VectorType
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import HasAncestor, HasParent, NoTerminator, Pure
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import syntax
from tenfold.dialect.layout import Index, buffer_type, join_indices, memref_type, split_indices
from tenfold.dialect.tensor.reductions import CombinerOp
from tenfold.dialect.types import INDEX, dtype_of, element_type, shape_of
from tenfold.runtime.program import ALIGNED_BYTES

WARP = 32
MAX_THREADS = 1024
# In each block that the passes launch.
THREADS = 256
# The most that a thread moves with one instruction. Shared memory is aligned to it.
ACCESS_BYTES = ALIGNED_BYTES
# The 32-bit words that each thread passes between warps at a time, through shared memory.
EXCHANGED_WORDS = 4
# Any GPU gives a block 48 kB of shared memory. This much is left beside the exchanges.
SHARED_BYTES = 48 * 1024 - 4 * EXCHANGED_WORDS * THREADS


@irdl_op_definition
class LaunchOp(IRDLOperation):
    """Run the body on each thread of each block. With no blocks, nothing runs.

        tenfold.gpu.launch (%block, %thread) in (%blocks, 256) {
          tenfold.gpu.barrier
        }

    A launch of one thread runs scalar code, and stops at a check that fails. Once it is outlined,
    `args(%n : index, ...)` after the name lists the values from outside: the kernel's parameters.
    """

    name = "tenfold.gpu.launch"
    blocks = operand_def(IndexType)
    parameters = var_operand_def()
    thread_count = prop_def(IntAttr)
    body = region_def("single_block")
    traits = traits_def(NoTerminator())

    @classmethod
    def of(cls, blocks: SSAValue, threads: int, body: Block | None = None) -> Self:
        if body is None:
            body = Block(arg_types=[INDEX, INDEX])
            body.args[0].name_hint, body.args[1].name_hint = "block", "thread"
        properties = {"thread_count": IntAttr(threads)}
        return cls.create(operands=[blocks], properties=properties, regions=[Region(body)])

    @property
    def threads(self) -> int:
        return self.thread_count.data

    @property
    def block(self) -> SSAValue:
        return self.body.block.args[0]

    @property
    def thread(self) -> SSAValue:
        return self.body.block.args[1]

    def verify_(self) -> None:
        if tuple(self.body.block.arg_types) != (INDEX, INDEX):
            raise VerifyException("the body must take the number of its block and of its thread")
        is_whole_warps = WARP <= self.threads <= MAX_THREADS and self.threads.bit_count() == 1
        if not is_whole_warps and self.threads != 1:
            raise VerifyException(
                f"a block has one thread, or a power of two from {WARP} to {MAX_THREADS}, "
                f"but not {self.threads}"
            )

    def print(self, printer: Printer) -> None:
        if self.parameters:
            with printer.delimited(" args(", ")"):
                printer.print_list(self.parameters, partial(_print_typed_operand, printer))
        syntax.print_nest(printer, self.body, [self.blocks, self.threads])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        position, parameters = parser.pos, []
        if parser.parse_optional_keyword("args"):
            parameters = parser.parse_comma_separated_list(
                parser.Delimiter.PAREN, partial(_parse_typed_operand, parser)
            )
        match syntax.parse_nest(parser):
            case [SSAValue() as blocks, int(threads)], body:
                launch = cls.of(blocks, threads, body)
                launch.operands = (blocks, *parameters)
                return launch
        parser.raise_error(
            "expected a value for the blocks, and a number for the threads", position
        )


def _print_typed_operand(printer: Printer, operand: SSAValue) -> None:
    printer.print_ssa_value(operand)
    printer.print_string(" : ")
    printer.print_attribute(operand.type)


def _parse_typed_operand(parser: Parser) -> SSAValue:
    operand = parser.parse_unresolved_operand()
    parser.parse_punctuation(":")
    return parser.resolve_operand(operand, parser.parse_type())


def outside_launches(block: Block) -> Iterator[Operation]:
    """The ops that the host runs, in program order. The launches themselves are among them."""
    for op in block.ops:
        yield op
        for region in () if isinstance(op, LaunchOp) else op.regions:
            for inner in region.blocks:
                yield from outside_launches(inner)


@irdl_op_definition
class SharedOp(IRDLOperation):
    """Flat, uninitialised shared memory for one block, at a multiple of 16 bytes.

        %tile = tenfold.gpu.shared : memref<1056xf32>

    A run-time size comes from outside the launch: `tenfold.gpu.shared(%n) : memref<?xf32>`.
    """

    name = "tenfold.gpu.shared"
    sizes = var_operand_def(IndexType)
    result = result_def(MemRefType)
    traits = traits_def(HasParent(LaunchOp))
    assembly_format = "(`(` $sizes^ `)`)? attr-dict `:` type($result)"

    @classmethod
    def of(cls, dtype: np.dtype, size: Index) -> Self:
        shape, operands = split_indices([size])
        return cls.create(operands=operands, result_types=[memref_type(dtype, tuple(shape))])

    @property
    def size(self) -> Index:
        return join_indices(shape_of(self.result.type), self.sizes)[0]

    def verify_(self) -> None:
        flat = memref_type(dtype_of(self.result.type), shape_of(self.result.type)[:1] or (1,))
        syntax.expect_type("the result", self.result, flat)
        launch = self.parent_op()
        assert launch is not None
        for size in self.sizes:
            if launch.is_ancestor(size.owner) and not isinstance(size.owner, arith.ConstantOp):
                raise VerifyException("the size must come from outside the launch")


@irdl_op_definition
class BarrierOp(IRDLOperation):
    """Wait for the other threads of the block, and see what they have stored.

    tenfold.gpu.barrier
    """

    name = "tenfold.gpu.barrier"
    traits = traits_def(HasAncestor(LaunchOp))
    assembly_format = "attr-dict"


@irdl_op_definition
class ExchangeOp(IRDLOperation):
    """A butterfly shuffle: the scalar or vector that thread `%thread xor %distance` holds.

        %b = tenfold.gpu.exchange %a xor %distance : f32

    Between warps it goes through shared memory.
    """

    name = "tenfold.gpu.exchange"
    input = operand_def(syntax.T)
    distance = operand_def(IndexType)
    result = result_def(syntax.T)
    traits = traits_def(HasAncestor(LaunchOp))
    assembly_format = "$input `xor` $distance attr-dict `:` type($input)"

    @classmethod
    def of(cls, input: SSAValue, distance: SSAValue) -> Self:
        return cls.create(operands=[input, distance], result_types=[input.type])

    def verify_(self) -> None:
        if not isinstance(self.input.type, VectorType):
            syntax.expect_type("the input", self.input, element_type(dtype_of(self.input.type)))


@irdl_op_definition
class AllReduceOp(CombinerOp):
    """Combine a scalar over each run of `2**bits` adjacent threads, which all get the result.

        %total = tenfold.gpu.all_reduce add %a over %bits : f32

    The order is that of exchanges across one bit after another, from the lowest.
    """

    name = "tenfold.gpu.all_reduce"
    input = operand_def(syntax.T)
    bits = operand_def(IndexType)
    result = result_def(syntax.T)
    traits = traits_def(HasAncestor(LaunchOp))
    assembly_format = "custom<Bare>($combiner) $input `over` $bits attr-dict `:` type($input)"

    def verify_(self) -> None:
        super().verify_()
        syntax.expect_type("the input", self.input, element_type(dtype_of(self.input.type)))


@irdl_op_definition
class ScalarOp(IRDLOperation):
    """The first element of a buffer that an earlier launch wrote, and that is not written again.

        %s = tenfold.gpu.scalar %buffer : memref<?xf32>

    Outlining sinks it into each launch that uses the value. Outside a launch it is a download.
    """

    name = "tenfold.gpu.scalar"
    buffer = operand_def(syntax.MEMREF_T)
    result = result_def(syntax.ELEMENT_OF_T)
    traits = traits_def(Pure())
    assembly_format = "$buffer attr-dict `:` type($buffer)"

    @classmethod
    def of(cls, buffer: SSAValue) -> Self:
        return cls.create(operands=[buffer], result_types=[element_type(dtype_of(buffer.type))])

    def verify_(self) -> None:
        syntax.expect_type("the buffer", self.buffer, buffer_type(dtype_of(self.buffer.type)))
