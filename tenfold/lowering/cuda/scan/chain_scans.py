"""Scan long rows in one pass: a block takes a tile, and learns from the others what lies before it.

    for j: total += x[j]; y[j] = total
    ->
    launch: tile = ticket; terms = x[this thread's chunks of the tile]
            start = look_back(sum(terms))
            for each chunk, written out: y[chunk], start = warp_scan(start, terms[chunk])

A warp's chunks follow each other in memory, and in a chunk each thread has one vector.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from xdsl.dialects import arith, memref, scf, vector
from xdsl.dialects.builtin import ArrayAttr, BoolAttr, IntegerAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, Region, SSAValue

from tenfold.dialect.builder import Cursor, erase, known_index
from tenfold.dialect.kernel.kernels import SCAN
from tenfold.dialect.layout import Index
from tenfold.dialect.target.gpu import ACCESS_BYTES, THREADS, WARP, LaunchOp
from tenfold.dialect.target.scans import STATE, LookBackOp, TicketOp, WarpScanOp, state_per_tile
from tenfold.dialect.tensor.references import CheckOp
from tenfold.dialect.tensor.values import ConstantOp, ConvertOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.cuda.matmul.cores import digits
from tenfold.lowering.cuda.threads.groups import combiner_of, running_totals
from tenfold.lowering.cuda.threads.nests import hoist_indices, unscheduled_nests
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.loops.vectorize import CudaVectorizePass
from tenfold.lowering.transforms import loops

# What a thread holds in registers while its block looks back.
HELD_BYTES = 256
# About the most instructions that a thread's terms may take, since they are written out.
MAX_COST = 2048
MAX_LANES = 8

# What stands for each value of the scan's body in one chunk.
Copies = dict[SSAValue, SSAValue]


@dataclass(frozen=True)
class ChainScansPass(FunctionPass):
    """Make a launch of each scan that `tenfold-cuda-mark-scans` has given tiles."""

    name = "tenfold-cuda-chain-scans"

    def rewrite(self, function: FuncOp) -> None:
        for nest in unscheduled_nests(function):
            *starts, scan = loops.body_of(nest[-1]) or [nest[-1]]
            if isinstance(scan, scf.ForOp) and items_of(scan) and is_lone_scan(scan, starts):
                _Chain(function, nest, scan).launch()
                erase(nest[0])


def items_of(scan: scf.ForOp) -> int | None:
    """The elements that a thread takes in a tile, if the scan is marked."""
    mark = scan.attributes.get(SCAN)
    return mark.value.data if isinstance(mark, IntegerAttr) else None


def is_lone_scan(scan: scf.ForOp, before: Sequence[Operation]) -> bool:
    """Whether it has one total that may be regrouped, and only constants come before it."""
    return (
        not loops.combiners_of(scan)
        and len(running_totals(scan)) == 1
        and all(isinstance(op, ConstantOp) for op in before)
        and (known_index(scan.lb), known_index(scan.step)) == (0, 1)
    )


def _itemsize(value: SSAValue) -> int:
    return dtype_of(value.type).itemsize


class _Chain:
    def __init__(self, function: FuncOp, nest: list[scf.ForOp], scan: scf.ForOp) -> None:
        self._function, self._nest, self._scan = function, nest, scan
        (self._update,) = running_totals(scan)
        self._combiner, self._dtype = combiner_of(self._update), dtype_of(scan.results[0].type)
        body = loops.body_of(scan)
        widest = max(_itemsize(op.memref) for op in body if isinstance(op, loops.Access))
        self._lanes = min(ACCESS_BYTES // widest, MAX_LANES)

        term = self._update.operands[1]
        held = sum(max(_itemsize(op.memref), 4) for op in body if isinstance(op, memref.LoadOp))
        if isinstance(term.owner, ConvertOp):  # ptxas keeps some terms narrow, and some wide
            held = max(held, (max(_itemsize(term.owner.input), 4) + _itemsize(term)) // 2)
        else:
            held = max(held, _itemsize(term))
        most = min(
            HELD_BYTES // held,
            MAX_COST // sum(map(loops.cost_of, body)),
            items_of(scan) or 1,
        )
        self._chunks = max(most // self._lanes, 1)

    def launch(self) -> None:
        host, per_warp = Cursor.before(self._nest[0]), WARP * self._chunks * self._lanes
        tiles: Index = host.index(host.divide_up(self._scan.ub, THREADS // WARP * per_warp))
        blocks = reduce(host.multiply, (axis.ub for axis in self._nest), tiles)
        state = _zeros(host, host.add(host.multiply(blocks, state_per_tile(self._dtype)), 1))
        launch = host.insert(LaunchOp.of(host.index(blocks), THREADS))
        cursor = Cursor(launch.body.block)
        cursor.location = self._scan.location

        tile: Index = cursor.value(TicketOp.of(state), "ticket")
        row: Index = 0
        if blocks is not tiles:
            tile, row = digits(cursor, tile, tiles)
        rest = row
        for axis in reversed(self._nest):
            index, rest = (rest, 0) if axis is self._nest[0] else digits(cursor, rest, axis.ub)
            loops.index_of(axis).replace_all_uses_with(cursor.index(index))
        lane, warp = digits(cursor, launch.thread, WARP)
        begin = cursor.multiply(cursor.add(cursor.multiply(tile, THREADS // WARP), warp), per_warp)
        first, end = (cursor.add(begin, n) for n in (cursor.multiply(lane, self._lanes), per_warp))
        self._fill(cursor, first, end, [state, *map(cursor.index, (row, tile, tiles))])
        hoist_indices(launch)

    def _vectorised(self) -> tuple[scf.ForOp, Operation]:
        """The scan's body on vectors, and its update there, whose first operand means nothing."""
        scan, cursor = self._scan, Cursor.before(self._scan)
        (total,) = loops.carried_by(scan)
        # The vectoriser carries only folds, so the total poses as a load from a view of nothing.
        nothing = loops.new_buffer(cursor, self._dtype, 0, "nothing")
        view = loops.new_view(cursor, nothing, [scan.ub], [1])
        loop, inside = loops.new_loop(cursor, 0, scan.ub, 1, loops.index_of(scan).name_hint)
        total.replace_all_uses_with(loops.load(inside, view, [loops.index_of(loop)]))
        loops.index_of(scan).replace_all_uses_with(loops.index_of(loop))
        loops.move(loops.body_of(scan), inside)
        loops.Width(self._lanes).mark(loop)
        CudaVectorizePass().rewrite(self._function)
        (read,) = (use.operation for use in view.uses)
        (update,) = (use.operation for use in read.results[0].uses)
        vectorised = read.parent_op()
        assert isinstance(vectorised, scf.ForOp)
        return vectorised, update

    def _fill(self, cursor: Cursor, first: Index, end: Index, place: Sequence[SSAValue]) -> None:
        """Only a warp whose `end` lies beyond the row's tests each access."""
        loop, update = self._vectorised()
        around = loops.body_of(self._nest[-1])
        loops.move([op for op in around if isinstance(op, ConstantOp | arith.ConstantOp)], cursor)
        body, index = loops.body_of(loop), loops.index_of(loop)
        varying, totals = (loops.dependents(body, v) for v in (index, update.results[0]))
        body = [op for op in body if op is not update.operands[0].owner]
        late = [op for op in body if _is_effect(op) or not totals.isdisjoint(op.results)]
        loops.move([op for op in body if op not in late and op.results[0] not in varying], cursor)
        early = [op for op in body if op not in late and op.results[0] in varying]
        # A term waits as it was before its conversion, which often takes half the registers.
        term = update.operands[1]
        if isinstance(term.owner, ConvertOp) and term.owner in early:
            late.insert(0, term.owner)
        used_late = {value for op in late for value in op.operands}
        held: list[SSAValue] = [
            v for op in early if op not in late for v in op.results if v in used_late
        ]

        offsets = [number * WARP * self._lanes for number in range(self._chunks)]
        is_whole = cursor.compare(end, "sle", loop.ub, "is_whole")

        def load(inside: Cursor, whole: bool) -> list[SSAValue]:
            """Chunks past the end load the last vector again, which only later totals get."""
            indices = [inside.add(first, offset) for offset in offsets]
            if not whole:
                last = inside.compute(arith.AndIOp, inside.subtract(loop.ub, 1), -self._lanes)
                indices = [inside.smaller(own, last) for own in indices]
            copies = [{index: inside.index(own)} for own in indices]
            for op in early:  # each op for all chunks in turn, so that the loads overlap
                for values in copies:
                    _copy(op, values, inside, whole=whole)
            terms = [values.get(term, term) for values in copies]
            total = reduce(partial(loops.compute, inside, self._combiner), terms)
            return [total, *(values[value] for values in copies for value in held)]

        def store(
            op: Operation, offset: int, values: Copies, inside: Cursor, whole: bool
        ) -> list[SSAValue]:
            values[index] = inside.index(inside.add(first, offset))
            if not whole:
                inside = loops.new_if(inside, inside.compare(values[index], "slt", loop.ub))
            _copy(op, values, inside, whole=whole)
            return []

        total, *kept = _either(cursor, is_whole, load)
        cursor.location = update.location
        start = cursor.value(LookBackOp.of(self._combiner, total, *place), "before")
        for number, offset in enumerate(offsets):
            values = dict(zip(held, kept[number * len(held) :], strict=False))
            for op in late:
                if op is update:
                    step = WarpScanOp.of(self._combiner, start, values.get(term, term))
                    values[update.results[0]], start = cursor.insert(step).results
                elif _is_effect(op):
                    _either(cursor, is_whole, partial(store, op, offset, values))
                else:
                    _copy(op, values, cursor)


def _copy(op: Operation, values: Copies, cursor: Cursor, *, whole: bool = False) -> None:
    cursor.location = op.location
    copy = cursor.insert(op.clone(values))
    if whole and isinstance(copy, vector.TransferReadOp | vector.TransferWriteOp):
        copy.in_bounds = ArrayAttr([BoolAttr.from_bool(True)])


def _either(
    cursor: Cursor, condition: SSAValue, build: Callable[[Cursor, bool], list[SSAValue]]
) -> Sequence[SSAValue]:
    """An `scf.if` whose two sides are built alike."""
    blocks = Block(), Block()
    for block, holds in zip(blocks, (True, False), strict=True):
        results = build(cursor.inside(block), holds)
        block.add_op(scf.YieldOp(*results))
    types, regions = [value.type for value in results], list(map(Region, blocks))
    branch = scf.IfOp.create(operands=[condition], result_types=types, regions=regions)
    return cursor.insert(branch).results


def _is_effect(op: Operation) -> bool:
    return isinstance(op, loops.Store | CheckOp)


def _zeros(host: Cursor, size: Index) -> SSAValue:
    buffer, zero = loops.new_buffer(host, STATE, size, "state"), host.constant(STATE.type(0))
    view = loops.new_view(host, buffer, [size], [1])
    index, inside = loops.new_parallel_loop(host, size, "i")
    loops.store(inside, zero, view, [index])
    return buffer
