"""Reduce-then-scan: cut a scan into pieces, so that many thread groups work on it without waiting.

    for j: total += x[j]; y[j] = total
    ->
    parallel p, but the last: partial[p] = sum(x[piece p])
    parallel p: total = sum(partial[:p]); for j in piece p: total += x[j]; y[j] = total

This serves the scans that `tenfold-cuda-mark-scans` has left unmarked, such as those down columns.
Where there are points enough to fill a GPU there is one piece, and the first nest is never
launched. The pieces depend on the sizes alone, so a result is the same on every run and GPU.
"""

from collections.abc import Callable, Sequence
from functools import partial

from xdsl.dialects import scf
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from tenfold.dialect.attributes import LookBack, PerGroup, Serial, blocks_for
from tenfold.dialect.builder import OpBuilder, erase, known_index
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.layout import Index
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.cost import is_tiny
from tenfold.lowering.analysis.dataflow import forward_slice, is_outside, primitive_name
from tenfold.lowering.analysis.nests import Effect, body_of, carried_args, index_of, parallel_nest
from tenfold.lowering.cuda.reductions.split_reductions import piece_size
from tenfold.lowering.cuda.scan.look_back import lone_scan
from tenfold.lowering.cuda.threads.groups import regroupable_updates
from tenfold.lowering.cuda.threads.schedule import goes_down_columns
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.combiners import finish_reduction
from tenfold.lowering.transforms.loops import compute
from tenfold.lowering.transforms.rewriting import ValueMap, move
from tenfold.lowering.transforms.staging import new_array
from tenfold.lowering.transforms.tiling import NewAxis, Span, clone_nest, extents_of_axes
from tenfold.runtime.dtypes import kind_of


class SplitScansPass(FunctionPass):
    """Reduce-then-scan: total the pieces of a scan in one nest, and scan each in a second."""

    name = "tenfold-cuda-split-scans"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            nest = parallel_nest(op)
            scan = lone_scan(body_of(nest[-1]) if nest else [op])
            if scan is None or PerGroup.is_on(scan) or Serial.is_on(op) or blocks_for(op):
                continue
            if not is_outside(scan.ub, op) or is_tiny(known_index(scan.ub)):
                continue
            if not LookBack.is_on(scan):
                _ReduceThenScan(scan, nest).split()
                erase(op)
            elif not nest:  # or it would join the scalar code around it
                move([scan], loops.new_parallel_loop(OpBuilder.before(scan), 1, "row")[1])


class _ReduceThenScan:
    """The two nests that replace one scan."""

    def __init__(self, scan: scf.ForOp, nest: list[scf.ForOp]) -> None:
        self._scan, self._nest = scan, nest
        (self._update,) = regroupable_updates(scan)
        self._combiner = primitive_name(self._update)
        self._host = host = OpBuilder.before(nest[0] if nest else scan)
        by_columns = bool(nest) and goes_down_columns(nest[-1])
        # The axis of the pieces is outermost for columns, and innermost for rows.
        self._position = 0 if by_columns else len(nest)
        # Each piece reads all the earlier results, so there must not be more than it is long.
        root = host.power_of_two(host.divide_up(host.bits_for(scan.ub), 2))
        size = host.larger(piece_size(host, scan, nest, "columns" if by_columns else "rows"), root)
        self._size = host.larger(host.smaller(size, scan.ub), 1)

    def split(self) -> None:
        host, scan, at = self._host, self._scan, self._position
        pieces = host.divide_up(scan.ub, self._size)
        all_but_last = self._axes(host.larger(host.subtract(pieces, 1), 0))
        partials = new_array(host, scan.results[0], extents_of_axes(all_but_last), "partial")

        indices, builder, values = self._new_nest(all_but_last)
        _, *bounds = Span.nth_strip(builder, scan, indices[at], self._size)
        total = self._reduction(builder, bounds, partial(self._term, values))
        loops.store(builder, total, partials, indices)

        def earlier_total(inside: OpBuilder, piece: SSAValue) -> SSAValue:
            return loops.load(inside, partials, [*indices[:at], piece, *indices[at + 1 :]])

        indices, builder, values = self._new_nest(self._axes(pieces))
        earlier = self._reduction(builder, (0, indices[at]), earlier_total)
        (start,) = (values.get(value, value) for value in scan.iter_args)
        start = compute(builder, self._combiner, start, earlier)
        piece = Span.nth_strip(builder, scan, indices[at], self._size).clone(builder, values)
        piece.operands = [piece.lb, piece.ub, scan.step, start]

    def _axes(self, pieces: Index) -> list[scf.ForOp | NewAxis]:
        at = self._position
        return [*self._nest[:at], NewAxis("piece", pieces), *self._nest[at:]]

    def _new_nest(
        self, axes: list[scf.ForOp | NewAxis]
    ) -> tuple[list[SSAValue], OpBuilder, ValueMap]:
        indices, builder = clone_nest(self._host, axes, values := ValueMap())
        for op in body_of(self._nest[-1]) if self._nest else ():
            if op is not self._scan:
                builder.insert(op.clone(values))
        return indices, builder, values

    def _term(self, values: ValueMap, builder: OpBuilder, index: SSAValue) -> SSAValue:
        """Copy the part of the scan's body that does not need the running total."""
        body, term = body_of(self._scan), self._update.operands[1]
        later = forward_slice(body, carried_args(self._scan)[0])
        values = values | {index_of(self._scan): index}
        for op in body:
            if later.isdisjoint(op.results) and not isinstance(op, Effect):
                builder.insert(op.clone(values))
        return values.get(term, term)

    def _reduction(
        self,
        builder: OpBuilder,
        bounds: Sequence[Index],
        term_at: Callable[[OpBuilder, SSAValue], SSAValue],
    ) -> SSAValue:
        """Reduce terms, tracking signs too: a running sum is -0.0 until a term is not."""
        (like,) = self._scan.results
        first, stop = map(builder.index, bounds)
        is_float_sum = self._combiner == "add" and kind_of(dtype_of(like.type)) == "f"
        combiners = ["add", "maximum"] if is_float_sum else [self._combiner]
        reduction, inside = loops.new_reduction(
            builder, stop, "k", combiners, [like] * len(combiners)
        )
        reduction.operands[0] = first
        term = term_at(inside, index_of(reduction))
        if not is_float_sum:
            finish_reduction(reduction, [term])
            return reduction.results[0]
        finish_reduction(reduction, [term, compute(inside, "copysign", 1, term)])
        total, highest_sign = reduction.results
        is_zero = compute(builder, "equal", total, 0)
        signed = compute(builder, "copysign", total, highest_sign)
        return compute(builder, "select", is_zero, signed, total)
