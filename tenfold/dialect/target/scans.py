"""How the threads of a GPU scan a long row in one pass. Each block takes a *tile* of it.

    %number = tenfold.gpu.ticket %state
    %before = tenfold.gpu.look_back add %total, %state[%row, %tile of %tiles] : f32
    %running, %after = tenfold.gpu.warp_scan add %before, %terms : vector<4xf32>

The state is a buffer that starts as zeros. Terms are grouped by their positions alone, so a sum of
floats has the same bits on every run. All threads of a block must reach each of these ops.
"""

from __future__ import annotations

from typing import Self

import numpy as np
from xdsl.dialects.builtin import IndexType, StringAttr
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import HasAncestor

from tenfold.dialect import syntax
from tenfold.dialect.layout import buffer_type
from tenfold.dialect.target.gpu import LaunchOp
from tenfold.dialect.tensor.reductions import verify_combiner
from tenfold.dialect.types import INDEX, dtype_of, element_of

STATE = np.dtype(np.uint64)


def state_per_tile(dtype: np.dtype) -> int:
    """The elements of state that each tile needs. The tickets take one more."""
    return 4 if dtype.itemsize > 4 else 2


@irdl_op_definition
class TicketOp(IRDLOperation):
    """Numbers the blocks in the order in which they get here.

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
class LookBackOp(IRDLOperation):
    """Combine the values of all earlier warps: those of this tile, and of the row's earlier tiles.

    Each of those tiles must have an earlier ticket. A vector counts with all its lanes.
    """

    name = "tenfold.gpu.look_back"
    input = operand_def()
    state = operand_def(buffer_type(STATE))
    row = operand_def(IndexType)
    tile = operand_def(IndexType)
    tiles = operand_def(IndexType)
    combiner = prop_def(StringAttr)
    result = result_def()
    traits = traits_def(HasAncestor(LaunchOp))

    @classmethod
    def of(cls, combiner: str, input: SSAValue, state: SSAValue, *place: SSAValue) -> Self:
        return cls.create(
            operands=[input, state, *place],
            properties={"combiner": StringAttr(combiner)},
            result_types=[element_of(input.type)],
        )

    def verify_(self) -> None:
        verify_combiner(self.combiner.data, self.input.type)
        syntax.expect_type("the result", self.result, element_of(self.input.type))

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.combiner.data}")
        syntax.print_operands(printer, [self.input, self.state])
        with printer.in_square_brackets():
            printer.print_list([self.row, self.tile], printer.print_ssa_value)
            printer.print_string(" of ")
            printer.print_ssa_value(self.tiles)
        syntax.print_types(printer, self.input.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        combiner, name = parser.parse_identifier(), parser.parse_unresolved_operand()
        parser.parse_punctuation(",")
        state = parser.parse_operand(buffer_type(STATE))
        with parser.in_square_brackets():
            row = parser.parse_operand(INDEX)
            parser.parse_punctuation(",")
            tile = parser.parse_operand(INDEX)
            parser.parse_keyword("of")
            tiles = parser.parse_operand(INDEX)
        return cls.of(combiner, syntax.parse_type_of(parser, name), state, row, tile, tiles)


@irdl_op_definition
class WarpScanOp(IRDLOperation):
    """The running totals of a warp's terms, thread after thread, and then the last of them.

    They go on from `start`, which is the same in the whole warp.
    """

    name = "tenfold.gpu.warp_scan"
    start = operand_def()
    terms = operand_def()
    combiner = prop_def(StringAttr)
    running = result_def()
    last = result_def()
    traits = traits_def(HasAncestor(LaunchOp))

    @classmethod
    def of(cls, combiner: str, start: SSAValue, terms: SSAValue) -> Self:
        return cls.create(
            operands=[start, terms],
            properties={"combiner": StringAttr(combiner)},
            result_types=[terms.type, start.type],
        )

    @property
    def dtype(self) -> np.dtype:
        return dtype_of(self.terms.type)

    def verify_(self) -> None:
        verify_combiner(self.combiner.data, self.terms.type)
        syntax.expect_type("the start", self.start, element_of(self.terms.type))
        syntax.expect_type("the running totals", self.running, self.terms.type)
        syntax.expect_type("the last total", self.last, self.start.type)

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.combiner.data}")
        syntax.print_operands(printer, self.operands)
        syntax.print_types(printer, self.terms.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        combiner, start = parser.parse_identifier(), parser.parse_unresolved_operand()
        parser.parse_punctuation(",")
        terms = syntax.parse_type_of(parser, parser.parse_unresolved_operand())
        return cls.of(combiner, parser.resolve_operand(start, element_of(terms.type)), terms)


ScanStepOp = TicketOp | LookBackOp | WarpScanOp
SCAN_OPS: list[type[Operation]] = [TicketOp, LookBackOp, WarpScanOp]
