"""A single-pass scan of a long row, by decoupled look-back. Each block takes a *tile* of it.

    %number = tenfold.gpu.ticket %state
    %before = tenfold.gpu.look_back add %total, %state[%row, %tile of %tiles] : f32
    %running, %after = tenfold.gpu.warp_scan add %before, %terms : vector<4xf32>

The state is a buffer that starts as zeros. Terms are grouped by their positions alone, so a sum of
floats has the same bits on every run. All threads of a block must reach each of these ops.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, result_def, traits_def
from xdsl.traits import HasAncestor

from tenfold.dialect import syntax
from tenfold.dialect.layout import buffer_type
from tenfold.dialect.target.gpu import LaunchOp
from tenfold.dialect.tensor.reductions import CombinerOp
from tenfold.dialect.types import INDEX, dtype_of, element_of

STATE = np.dtype(np.uint64)


def state_per_tile(dtype: np.dtype) -> int:
    """The elements of state that each tile needs. The tickets take one more."""
    return 4 if dtype.itemsize > 4 else 2


@irdl_op_definition
class TicketOp(IRDLOperation):
    """A number for each block, in the order in which the blocks get here.

        %number = tenfold.gpu.ticket %state

    A block may wait for one with a lower number, since that one is running or done.
    """

    name = "tenfold.gpu.ticket"
    state = operand_def(buffer_type(STATE))
    result = result_def(IndexType)
    traits = traits_def(HasAncestor(LaunchOp))
    assembly_format = "$state attr-dict"

    @classmethod
    def of(cls, state: SSAValue) -> Self:
        return cls.create(operands=[state], result_types=[INDEX])


@irdl_op_definition
class LookBackOp(CombinerOp):
    """Combine the values of all earlier warps: those of this tile, and of the row's earlier tiles.

        %before = tenfold.gpu.look_back add %total, %state[%row, %tile of %tiles] : f32

    Each of those tiles must have an earlier ticket. A vector counts with all its lanes.
    """

    name = "tenfold.gpu.look_back"
    input = operand_def(syntax.T)
    state = operand_def(buffer_type(STATE))
    row = operand_def(IndexType)
    tile = operand_def(IndexType)
    tiles = operand_def(IndexType)
    result = result_def(syntax.ELEMENT_OF_T)
    traits = traits_def(HasAncestor(LaunchOp))
    assembly_format = (
        "custom<Bare>($combiner) $input `,` $state `[` $row `,` $tile `of` $tiles `]` attr-dict"
        " `:` type($input)"
    )


@irdl_op_definition
class WarpScanOp(CombinerOp):
    """An inclusive scan of a warp's values, thread after thread, and its last element.

        %scan, %last = tenfold.gpu.warp_scan add %start, %values : vector<4xf32>

    The scan goes on from `%start`, which is the same in the whole warp.
    """

    name = "tenfold.gpu.warp_scan"
    start = operand_def(syntax.ELEMENT_OF_T)
    terms = operand_def(syntax.T)
    running = result_def(syntax.T)
    last = result_def(syntax.ELEMENT_OF_T)
    traits = traits_def(HasAncestor(LaunchOp))
    assembly_format = "custom<Bare>($combiner) $start `,` $terms attr-dict `:` type($terms)"

    @staticmethod
    def result_types_for(*operands: SSAValue) -> Sequence[Attribute]:
        return [operands[1].type, operands[0].type]

    @property
    def dtype(self) -> np.dtype:
        return dtype_of(self.terms.type)

    def verify_(self) -> None:
        super().verify_()
        syntax.expect_type("the start", self.start, element_of(self.terms.type))


CooperativeScanOp = TicketOp | LookBackOp | WarpScanOp
