"""The epilogue: the rest of a contraction's kernel, run on one finished micro-tile at a time.

That is so few elements that their stores drain while the next micro-kernel runs.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import SSAValue

from tenfold.dialect.attributes import Width
from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.layout import Index
from tenfold.lowering.analysis.cost import cost_of
from tenfold.lowering.analysis.nests import body_of, index_of
from tenfold.lowering.cpu.matmul.micro_kernel import MicroTile
from tenfold.lowering.cpu.thresholds import CPU
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.indexing import round_up
from tenfold.lowering.transforms.rewriting import ValueMap, clone_ops
from tenfold.lowering.transforms.tiling import Span

# The lower half's epilogue is scalar code. Each op of it takes as long as this many terms.
TERMS_PER_OP = 64


class Epilogue:
    """Builds the rest of the kernel's body, for one micro-tile."""

    def __init__(
        self,
        builder: OpBuilder,
        micro: MicroTile,
        strip: Span,
        panel: Span,
        sums: dict[scf.ForOp, SSAValue],
        slot: Index,
    ) -> None:
        """`sums` has a buffer for each contraction, with the micro-tile at this `slot`."""
        self._micro, self._strip, self._panel = micro, strip, panel
        self._body = body_of(panel.axis)
        corner = builder.add(builder.multiply(strip.start, micro.columns), panel.start)
        sizes, offset = [strip.axis.ub, panel.axis.ub], builder.subtract(slot, corner)
        self._sums = {
            reduction: loops.new_view(builder, buffer, sizes, [micro.columns, 1], offset)
            for reduction, buffer in sums.items()
        }

    def run(self, builder: OpBuilder, batch: ValueMap) -> None:
        lanes, indices = self._micro.columns, dict(batch)
        is_cheap = sum(map(cost_of, self._body)) <= CPU.max_epilogue_tail_cost
        builder = self._panel.loop(builder, indices, Width(lanes, lanes // 2 if is_cheap else 0))
        builder = self._strip.loop(builder, indices)
        element = [indices[index_of(block.axis)] for block in (self._strip, self._panel)]
        self._copy_body(builder, indices, element)

    def run_transposed(self, builder: OpBuilder, batch: ValueMap, half: UpperTriangle) -> None:
        """Run it for the sums below the diagonal of a symmetric result that no micro-tile has."""
        strip, panel = self._strip, self._panel
        row, builder = panel.starts(builder, 1, "row")
        stop = builder.smaller(strip.stop, half.first_column(builder, row))
        column, builder = strip._replace(stop=stop).starts(builder, 1, "column")
        indices = batch | {index_of(strip.axis): row, index_of(panel.axis): column}
        self._copy_body(builder, indices, [column, row])

    def _copy_body(self, builder: OpBuilder, indices: ValueMap, element: list[SSAValue]) -> None:
        loads = {op: partial(loops.load, builder, sums, element) for op, sums in self._sums.items()}
        clone_ops(self._body, builder, indices, instead=loads)


class UpperTriangle(NamedTuple):
    """The micro-tiles that a symmetric contraction computes: all of them, unless it `applies`."""

    applies: SSAValue
    micro: MicroTile

    @staticmethod
    def if_deep(
        builder: OpBuilder, depth: Index, columns: scf.ForOp, micro: MicroTile
    ) -> UpperTriangle:
        epilogue = sum(map(cost_of, body_of(columns)))
        is_deep = builder.compare(depth, "sge", TERMS_PER_OP * epilogue, "is_halved")
        return UpperTriangle(is_deep, micro)

    def first_column(self, builder: OpBuilder, row: Index) -> Index:
        strip = builder.end_of_whole(0, row, self.micro.rows)
        return builder.choose(self.applies, builder.end_of_whole(0, strip, self.micro.columns), 0)

    def columns(self, builder: OpBuilder, columns: Span, rows: Span) -> Span:
        start = builder.larger(columns.start, self.first_column(builder, rows.start))
        return columns._replace(start=builder.index(start))

    def rows(self, builder: OpBuilder, rows: Span, columns: Span) -> Span:
        last = round_up(builder, columns.stop, self.micro.rows)
        stop = builder.choose(self.applies, builder.smaller(rows.stop, last), rows.stop)
        return rows._replace(stop=stop)
