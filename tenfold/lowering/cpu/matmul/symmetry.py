"""The micro-tiles that a symmetric product computes. The others are their mirror images."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import SSAValue

from tenfold.dialect.builder import Cursor
from tenfold.dialect.layout import Index
from tenfold.lowering.cpu.matmul.micro_kernel import MicroTile
from tenfold.lowering.cpu.matmul.spans import Span
from tenfold.lowering.transforms import loops

# The mirrored half's epilogue is scalar code. Each op of it takes as long as this many terms.
TERMS_PER_OP = 64


class Half(NamedTuple):
    """Those on and above the diagonal, if it `applies`, and otherwise all."""

    applies: SSAValue
    micro: MicroTile

    @staticmethod
    def if_deep(cursor: Cursor, depth: Index, columns: scf.ForOp, micro: MicroTile) -> Half:
        epilogue = sum(map(loops.cost_of, loops.body_of(columns)))
        return Half(cursor.compare(depth, "sge", TERMS_PER_OP * epilogue, "is_halved"), micro)

    def first_column(self, cursor: Cursor, row: Index) -> Index:
        strip = cursor.end_of_whole(0, row, self.micro.rows)
        return cursor.choose(self.applies, cursor.end_of_whole(0, strip, self.micro.columns), 0)

    def columns(self, cursor: Cursor, columns: Span, rows: Span) -> Span:
        start = cursor.larger(columns.start, self.first_column(cursor, rows.start))
        return columns._replace(start=cursor.index(start))

    def rows(self, cursor: Cursor, rows: Span, columns: Span) -> Span:
        last = cursor.multiply(cursor.divide_up(columns.stop, self.micro.rows), self.micro.rows)
        stop = cursor.choose(self.applies, cursor.smaller(rows.stop, last), rows.stop)
        return rows._replace(stop=stop)
