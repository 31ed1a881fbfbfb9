"""The rest of a product's kernel, which runs on one micro-tile of finished sums at a time.

That is so few elements that their stores drain while the next micro-kernel runs.
"""

from __future__ import annotations

from xdsl.dialects import scf
from xdsl.ir import SSAValue

from tenfold.dialect.builder import Cursor
from tenfold.dialect.layout import Index
from tenfold.lowering.cpu.matmul.micro_kernel import MicroTile
from tenfold.lowering.cpu.matmul.spans import Indices, Span
from tenfold.lowering.cpu.matmul.symmetry import Half
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.loops import Width, index_of

# A costlier epilogue is not compiled again for the last few columns.
MAX_COPIED_COST = 12


class Epilogue:
    def __init__(
        self,
        cursor: Cursor,
        micro: MicroTile,
        strip: Span,
        panel: Span,
        sums: dict[scf.ForOp, SSAValue],
        place: Index,
    ) -> None:
        """`sums` has a buffer for each product's fold, with the micro-tile at this `place`."""
        self._micro, self._strip, self._panel = micro, strip, panel
        self._body = loops.body_of(panel.axis)
        corner = cursor.add(cursor.multiply(strip.start, micro.columns), panel.start)
        sizes, offset = [strip.axis.ub, panel.axis.ub], cursor.subtract(place, corner)
        self._sums = {
            fold: loops.new_view(cursor, buffer, sizes, [micro.columns, 1], offset)
            for fold, buffer in sums.items()
        }

    def run(self, cursor: Cursor, batch: Indices) -> None:
        lanes, indices = self._micro.columns, dict(batch)
        is_cheap = sum(map(loops.cost_of, self._body)) <= MAX_COPIED_COST
        cursor = self._panel.loop(cursor, indices, Width(lanes, lanes // 2 if is_cheap else None))
        cursor = self._strip.loop(cursor, indices)
        element = [indices[index_of(block.axis)] for block in (self._strip, self._panel)]
        self._copy_body(cursor, indices, element)

    def run_mirrored(self, cursor: Cursor, batch: Indices, half: Half) -> None:
        """Run it for those mirror images of a symmetric product's sums that no micro-tile has."""
        strip, panel = self._strip, self._panel
        row, cursor = panel.starts(cursor, 1, "row")
        stop = cursor.smaller(strip.stop, half.first_column(cursor, row))
        column, cursor = strip._replace(stop=stop).starts(cursor, 1, "column")
        indices = batch | {index_of(strip.axis): row, index_of(panel.axis): column}
        self._copy_body(cursor, indices, [column, row])

    def _copy_body(self, cursor: Cursor, indices: Indices, element: list[SSAValue]) -> None:
        for op in self._body:
            cursor.location = op.location
            if isinstance(op, scf.ForOp) and op in self._sums:
                indices[op.results[0]] = loops.load(cursor, self._sums[op], element)
            else:
                cursor.insert(op.clone(indices))
