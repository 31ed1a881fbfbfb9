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

from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseArrayBase,
    IndexType,
    IntegerAttr,
    StringAttr,
    UnitAttr,
    i32,
    i64,
)
from xdsl.dialects.utils import AbstractYieldOperation
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region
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
from tenfold.dialect.layout import Index, join_indices, split_indices
from tenfold.dialect.tensor.reductions import EXTREMES, INDEX_OF, CombinerOp, verify_combiner
from tenfold.dialect.types import INDEX

# On a reduction that loop fission may take out of its kernel. It is the inner product of a matrix
# multiplication that is large enough to pack; or it is worth cutting into blocks for threads.
MATMUL, SPLIT = "tenfold.matmul", "tenfold.split"
# On each kernel of a fused attention, which stays as it is: the padded sizes of its heads.
ATTENTION = "tenfold.attention"
# On a reduction: it has at most a few terms, although their number is not built into the code.
SHORT = "tenfold.short"
# On a reduction: an int argument gives its length, and it must round as if it were written out.
MAY_BE_TINY = "tenfold.may_be_tiny"
# On a kernel or a loop: its last axis is the one to vectorise, and not the loops inside it.
ACROSS = "tenfold.across"
# On a `MATMUL` reduction: swapping its kernel's last two axes leaves it the same.
SYMMETRIC = "tenfold.symmetric"
# On a `MATMUL` reduction: a power of two that its columns are unlikely to exceed.
THIN = "tenfold.thin"
# On a kernel in a loop: it is too small to be worth a call to the threads.
SERIAL = "tenfold.serial"
# On a sequential kernel: the elements that a GPU's thread takes in each tile; 0 for no tiles.
SCAN = "tenfold.scan"
# On a reduction: one thread runs it whole, for this many adjacent points at once.
LONE = "tenfold.lone"
# On a kernel: it may have no points, and then the elements that it loads need not exist.
MAY_BE_EMPTY = "tenfold.may_be_empty"
# On a kernel: this power of two divides its last extent. Each access that steps by one element
# along that axis starts at a multiple of so many elements, or else of 16 bytes. Also on the views
# of those accesses.
GRANULE = "tenfold.granule"

_FLAGS = ("sequential", "search")


def granule_of(op: Operation | Block) -> int:
    found = op.attributes.get(GRANULE) if isinstance(op, Operation) else None
    return max(found.value.data, 1) if isinstance(found, IntegerAttr) else 1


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
        for before, name, type in zip(["", *self.combiners], self.combiners, yielded, strict=False):
            if name != INDEX_OF:
                verify_combiner(name, type)
            elif before not in EXTREMES or type not in (i32, i64):
                raise VerifyException("an index is an i32 or an i64 after a minimum or a maximum")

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
class RunningOp(CombinerOp):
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


def kernels_around(op: Operation) -> list[KernelOp]:
    """The kernels that hold an op, from the innermost outwards."""
    parent = op.parent_op()
    return [parent, *kernels_around(parent)] if isinstance(parent, KernelOp) else []
