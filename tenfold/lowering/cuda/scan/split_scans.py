"""Cut a scan into pieces, so that many teams of threads can work on it without waiting.

This serves the scans that `tenfold-cuda-mark-scans` has left unmarked, such as those down columns.
One nest folds every piece but the last. A second scans each piece, starting from the fold of the
partial results before it. Where there are points enough to fill a GPU there is one piece, and the
first nest is never launched.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.builder import Cursor, erase, known_index
from tenfold.dialect.control_flow import host_ops, is_flow
from tenfold.dialect.kernel.kernels import SERIAL
from tenfold.dialect.layout import Index
from tenfold.dialect.target.persistent import blocks_for
from tenfold.dialect.tensor.references import CheckOp
from tenfold.dialect.types import dtype_of, kind_of
from tenfold.lowering.cuda.reductions.splits import piece_size
from tenfold.lowering.cuda.scan.chain_scans import is_lone_scan, items_of
from tenfold.lowering.cuda.threads.groups import combiner_of, running_totals
from tenfold.lowering.cuda.threads.nests import is_outside
from tenfold.lowering.cuda.threads.schedule import goes_down_columns
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.partials import dense_buffer


@dataclass(frozen=True)
class SplitScansPass(FunctionPass):
    """The pieces depend on the sizes alone, so a result is the same on every run and GPU."""

    name = "tenfold-cuda-split-scans"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            nest = loops.parallel_nest(op)
            *starts, scan = (loops.body_of(nest[-1]) if nest else []) or [op]
            if (
                not isinstance(scan, scf.ForOp)
                or is_flow(scan)
                or SERIAL in op.attributes
                or blocks_for(op)
                or not (is_lone_scan(scan, starts) and is_outside(scan.ub, op))
                or loops.is_tiny(known_index(scan.ub))
            ):
                continue
            if items_of(scan) is None:
                _Pieces(scan, nest, starts).split()
                erase(op)
            elif items_of(scan) and not nest:  # or it would join the scalar code around it
                loops.move([scan], loops.new_parallel_loop(Cursor.before(scan), 1, "row")[1])


class _Pieces:
    def __init__(self, scan: scf.ForOp, nest: list[scf.ForOp], starts: list[Operation]) -> None:
        self._scan, self._starts = scan, starts
        (self._update,) = running_totals(scan)
        self._combiner = combiner_of(self._update)
        self._host = host = Cursor.before(nest[0] if nest else scan)
        by_columns = bool(nest) and goes_down_columns(nest[-1])
        # The axis of the pieces, here None, is outermost for columns and innermost for rows.
        self._axes: list[scf.ForOp | None] = [None, *nest] if by_columns else [*nest, None]
        # Each piece reads all the earlier results, so there must not be more than it is long.
        root = host.power_of_two(host.divide_up(host.bits_for(scan.ub), 2))
        size = host.larger(piece_size(host, scan, nest, "columns" if by_columns else "rows"), root)
        self._size = host.larger(host.smaller(size, scan.ub), 1)

    def split(self) -> None:
        host, scan = self._host, self._scan
        pieces = host.divide_up(scan.ub, self._size)
        all_but_last = host.larger(host.subtract(pieces, 1), 0)
        partials = dense_buffer(host, scan.results[0], self._extents(all_but_last))

        cursor, piece, values = self._new_nest(all_but_last)
        total = self._fold(
            cursor, self._bounds(cursor, piece), lambda inside, i: self._term(inside, i, values)
        )
        loops.store(cursor, total, partials, self._indices(piece, values))

        cursor, piece, values = self._new_nest(pieces)
        earlier = self._fold(
            cursor,
            (0, piece),
            lambda inside, i: loops.load(inside, partials, self._indices(i, values)),
        )
        (start,) = (values.get(value, value) for value in scan.iter_args)
        start = loops.compute(cursor, self._combiner, start, earlier)
        bounds = self._bounds(cursor, piece)
        cursor.insert(scan.clone(values)).operands = [*bounds, scan.step, start]

    def _extents(self, pieces: Index) -> list[Index]:
        return [pieces if axis is None else axis.ub for axis in self._axes]

    def _indices(self, piece: SSAValue, values: dict[SSAValue, SSAValue]) -> list[SSAValue]:
        return [piece if axis is None else values[loops.index_of(axis)] for axis in self._axes]

    def _bounds(self, cursor: Cursor, piece: SSAValue) -> list[SSAValue]:
        first = cursor.index(cursor.multiply(piece, self._size))
        return [first, cursor.index(cursor.block_end(first, self._size, self._scan.ub))]

    def _new_nest(self, pieces: Index) -> tuple[Cursor, SSAValue, dict[SSAValue, SSAValue]]:
        """Gives its inside, the piece, and what stands there for each value of the old nest."""
        cursor, values = self._host, dict[SSAValue, SSAValue]()
        loops.define_bounds(cursor, pieces)
        for axis in self._axes:
            if axis is None:
                piece, cursor = loops.new_parallel_loop(cursor, pieces, "piece")
            else:
                index = loops.index_of(axis)
                values[index], cursor = loops.new_parallel_loop(cursor, axis.ub, index.name_hint)
        for op in self._starts:
            cursor.insert(op.clone(values))
        return cursor, piece, values

    def _term(self, cursor: Cursor, index: SSAValue, values: dict[SSAValue, SSAValue]) -> SSAValue:
        """Copy the part of the scan's body that does not need the running total."""
        body, term = loops.body_of(self._scan), self._update.operands[1]
        later = loops.dependents(body, loops.carried_by(self._scan)[0])
        values = values | {loops.index_of(self._scan): index}
        for op in body:
            if later.isdisjoint(op.results) and not isinstance(op, loops.Store | CheckOp):
                cursor.insert(op.clone(values))
        return values.get(term, term)

    def _fold(
        self,
        cursor: Cursor,
        bounds: Sequence[Index],
        term_at: Callable[[Cursor, SSAValue], SSAValue],
    ) -> SSAValue:
        """A running sum is -0.0 until a term is not. A fold loses that, so it tracks signs too."""
        (like,) = self._scan.results
        dtype, ends = dtype_of(like.type), [cursor.index(bound) for bound in bounds]
        is_float_sum = self._combiner == "add" and kind_of(dtype) == "f"
        combiners = ["add", "maximum"] if is_float_sum else [self._combiner]
        fold, inside = loops.new_fold(cursor, ends[1], "k", combiners, [like] * len(combiners))
        fold.operands[0] = ends[0]
        term = term_at(inside, loops.index_of(fold))
        if not is_float_sum:
            loops.finish_fold(fold, [term])
            return fold.results[0]
        sign = loops.compute(inside, "copysign", inside.constant(dtype.type(1)), term)
        loops.finish_fold(fold, [term, sign])
        total, highest_sign = fold.results
        is_zero = loops.compute(cursor, "equal", total, cursor.constant(dtype.type(0)))
        signed = loops.compute(cursor, "copysign", total, highest_sign)
        return loops.compute(cursor, "select", is_zero, signed, total)
