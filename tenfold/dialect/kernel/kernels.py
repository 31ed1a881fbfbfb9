"""The fused stage: kernels, whose scalar bodies reach memory through linear addresses.

    tenfold.kernel (%i) in (4) {
      %top = tenfold.kernel maximum (%j) in (8) {
        %a = tenfold.load %x[8 * %i + %j] : memref<4x8xf32>
        tenfold.yield %a : f32
      }
      tenfold.store %top, %out[%i] : memref<4xf32>
    }

Kernels nest. One that has results is a reduction: it combines what its iterations yield.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from xdsl.dialects import scf
from xdsl.dialects.builtin import ArrayAttr, DenseArrayBase, IndexType, StringAttr, UnitAttr, i64
from xdsl.dialects.utils import AbstractYieldOperation
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import HasParent, IsTerminator, NoTerminator, Pure, RecursiveMemoryEffect
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect import syntax
from tenfold.dialect.elementwise import primitive_of
from tenfold.dialect.layout import Index, join_indices, split_indices
from tenfold.dialect.primitives import PRIMITIVES
from tenfold.dialect.tensor.reductions import CombinerOp, verify_combiner, verify_combiners
from tenfold.dialect.types import INDEX

_FLAGS = ("sequential", "search")


@irdl_op_definition
class KernelOp(IRDLOperation):
    """Run the body once for each point of an iteration space, and reduce what it yields.

        %top = tenfold.kernel maximum (%j) in (8) {
          %a = tenfold.load %x[%j] : memref<8xf32>
          tenfold.yield %a : f32
        }

    Unless it is `sequential`, no iteration touches an element that another one stores, and they
    may run in any order. The combiner `index` gives what was yielded beside the minimum or the
    maximum before it; those numbers must grow along the last axis, and the least of all be 0.
    In a `search`, the first term that is not the combiner's identity settles the result.
    """

    name = "tenfold.kernel"
    dynamic_extents = var_operand_def(IndexType)
    static_extents = prop_def(DenseArrayBase.constr(i64))
    combiner_names = opt_prop_def(ArrayAttr[StringAttr])
    sequential = opt_prop_def(UnitAttr)
    search = opt_prop_def(UnitAttr)
    combined = var_result_def()
    body = region_def("single_block")
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())

    @classmethod
    def of(
        cls,
        extents: Sequence[Index],
        block: Block | None = None,
        combiners: Sequence[str] = (),
        *,
        sequential: bool = False,
    ) -> Self:
        """A kernel around a block. A reduction's block must already end in its yield."""
        block = Block(arg_types=[INDEX] * len(extents)) if block is None else block
        types = block.last_op.operand_types if isinstance(block.last_op, YieldOp) else ()
        kernel = cls.create(regions=[Region(block)], result_types=types)
        kernel.extents = list(extents)
        if combiners:
            kernel.combiner_names = ArrayAttr(map(StringAttr, combiners))
        if sequential:
            kernel.sequential = UnitAttr()
        return kernel

    @property
    def axes(self) -> Sequence[BlockArgument]:
        return self.body.block.args

    @property
    def extents(self) -> list[Index]:
        return join_indices(self.static_extents.get_values(), self.operands)

    @extents.setter
    def extents(self, extents: list[Index]) -> None:
        numbers, self.operands = split_indices(extents)
        self.properties["static_extents"] = syntax.numbers(numbers)

    @property
    def combiners(self) -> list[str]:
        return [name.data for name in self.combiner_names or ()]

    @property
    def inner_kernels(self) -> list[KernelOp]:
        return [op for op in self.body.block.ops if isinstance(op, KernelOp)]

    def verify_(self) -> None:
        extents, last = self.extents, self.body.block.last_op
        if tuple(self.body.block.arg_types) != (INDEX,) * len(extents):
            raise VerifyException(f"the body must take an index for each of {len(extents)} axes")
        if any(isinstance(extent, int) and extent < 0 for extent in extents):
            raise VerifyException("an extent is negative")
        yielded = tuple(last.operand_types) if isinstance(last, YieldOp) else ()
        if yielded != tuple(self.result_types) or len(yielded) != len(self.combiners):
            raise VerifyException(
                "a reduction needs a combiner and a yielded value for each result"
            )
        if yielded and not extents:
            raise VerifyException("a reduction needs an axis")
        verify_combiners(self.combiners, yielded)

    def print(self, printer: Printer) -> None:
        for word in (*(flag for flag in _FLAGS if flag in self.properties), *self.combiners):
            printer.print_string(f" {word}")
        syntax.print_nest(printer, self.body, self.extents)
        printer.print_op_attributes(self.attributes)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        flags = [flag for flag in _FLAGS if parser.parse_optional_keyword(flag)]
        combiners = list(iter(parser.parse_optional_identifier, None))
        kernel = cls.of(*syntax.parse_nest(parser), combiners)
        kernel.properties |= dict.fromkeys(flags, UnitAttr())
        kernel.attributes |= parser.parse_optional_attr_dict()
        return kernel


@irdl_op_definition
class YieldOp(AbstractYieldOperation[Attribute]):
    """The values that one iteration contributes to a reduction.

    tenfold.yield %a : f32
    """

    name = "tenfold.yield"
    traits = traits_def(IsTerminator(), Pure(), HasParent(KernelOp))


@irdl_op_definition
class ScanStepOp(CombinerOp):
    """A step of a scan: the combination of the inputs of this and all earlier iterations.

    %t = tenfold.running add %a : f32
    """

    name = "tenfold.running"
    input = operand_def(syntax.T)
    result = result_def(syntax.T)
    assembly_format = "custom<Bare>($combiner) $input attr-dict `:` type($input)"

    def verify_(self) -> None:
        super().verify_()
        kernel = self.parent_op()
        if not (isinstance(kernel, KernelOp) and kernel.sequential and len(kernel.axes) == 1):
            raise VerifyException(f"{self.name} must be in a sequential kernel with one axis")


@irdl_op_definition
class ContractOp(IRDLOperation):
    """The product that a contraction, such as a matrix product, sums over its reduction's axes.

        %term = tenfold.contract %left, %right : f32

    It is the term of an `add` reduction, whose axes are the K axes. There may be several. Of the
    axes around it, those that only one operand depends on are the rows or the columns, and the
    others are the batch. The op stays through the loops stage, until a device tiles it or demotes
    it to a multiplication.
    """

    name = "tenfold.contract"
    left = operand_def(syntax.T)
    right = operand_def(syntax.T)
    result = result_def(syntax.T)
    traits = traits_def(Pure(), HasParent(KernelOp, scf.ForOp))
    assembly_format = "$left `,` $right attr-dict `:` type($result)"

    @classmethod
    def of(cls, left: SSAValue, right: SSAValue) -> Self:
        return cls.create(operands=[left, right], result_types=[left.type])

    def verify_(self) -> None:
        verify_combiner("add", self.result.type)
        reduction, user = self.parent_op(), self.result.get_user_of_unique_use()
        if isinstance(reduction, KernelOp):
            is_summed = isinstance(user, YieldOp) and reduction.combiners == ["add"]
        else:
            assert isinstance(reduction, scf.ForOp)
            body = reduction.body.block
            is_summed = (
                user is not None
                and primitive_of(user) is PRIMITIVES["add"]
                and tuple(user.operands) == (*body.args[1:], self.result)
                and user.results[0].get_user_of_unique_use() is body.last_op
            )
        if not is_summed:
            raise VerifyException(
                f"{self.name} must be the one term of a sum, and have no other use"
            )


def contraction_in(reduction: Operation) -> ContractOp | None:
    """The product that a kernel or a loop sums, if it is a contraction."""
    if not (reduction.results and isinstance(reduction, KernelOp | scf.ForOp)):
        return None
    return next((op for op in reduction.body.block.ops if isinstance(op, ContractOp)), None)


def kernels_around(op: Operation) -> list[KernelOp]:
    """The kernels that hold an op, from the innermost outwards."""
    parent = op.parent_op()
    return [parent, *kernels_around(parent)] if isinstance(parent, KernelOp) else []
