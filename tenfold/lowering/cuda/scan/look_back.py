"""Single-pass scans along rows, by decoupled look-back (Merrill and Garland)."""

from collections.abc import Sequence
from functools import partial, reduce

from xdsl.dialects import arith, memref, scf, vector
from xdsl.dialects.builtin import ArrayAttr, BoolAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.attributes import LookBack, Width
from tenfold.dialect.builder import OpBuilder, erase, known_index
from tenfold.dialect.layout import Index
from tenfold.dialect.target.gpu import ACCESS_BYTES, THREADS, WARP, LaunchOp
from tenfold.dialect.target.scans import STATE, LookBackOp, TicketOp, WarpScanOp, state_per_tile
from tenfold.dialect.tensor.values import ConstantOp, ConvertOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis import nests
from tenfold.lowering.analysis.cost import cost_of
from tenfold.lowering.analysis.dataflow import forward_slice, primitive_name, users
from tenfold.lowering.analysis.nests import body_of, carried_args, index_of
from tenfold.lowering.cuda.threads.groups import regroupable_updates
from tenfold.lowering.cuda.threads.launches import hoist_indices, unscheduled_nests
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.loops.vectorize import CudaVectorizePass
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.indexing import delinearize, product_of
from tenfold.lowering.transforms.rewriting import ValueMap, move

# What a thread holds in registers while its block looks back.
HELD_BYTES = 256
# About the most instructions that a thread's terms may take, since they are written out.
MAX_COST = 2048
MAX_LANES = 8


class LookBackScanPass(FunctionPass):
    """Decoupled look-back: scan each marked row in one launch, with a block for each tile.

        for j: total += x[j]; y[j] = total
        ->
        launch: tile = ticket; terms = x[this thread's chunks of the tile]
                start = look_back(sum(terms))
                for each chunk, unrolled: y[chunk], start = warp_scan(start, terms[chunk])

    A warp's chunks follow each other in memory, and in a chunk each thread has one vector.
    """

    name = "tenfold-cuda-chain-scans"

    def rewrite(self, function: FuncOp) -> None:
        for nest in unscheduled_nests(function):
            if (scan := lone_scan(body_of(nest[-1]))) and (tiles := LookBack.of(scan)):
                _LookBackScan(function, nest, scan, tiles.items).launch()
                erase(nest[0])


def lone_scan(ops: Sequence[Operation]) -> scf.ForOp | None:
    """The one op among constants, if it is a scan with one total that may be regrouped."""
    work = [op for op in ops if not isinstance(op, ConstantOp)]
    if len(work) != 1 or not isinstance(scan := work[0], scf.ForOp):
        return None
    is_whole = (known_index(scan.lb), known_index(scan.step)) == (0, 1)
    return scan if is_whole and len(regroupable_updates(scan)) == 1 else None


def _itemsize(value: SSAValue) -> int:
    return dtype_of(value.type).itemsize


class _LookBackScan:
    """The launch that replaces one scan."""

    def __init__(
        self, function: FuncOp, nest: list[scf.ForOp], scan: scf.ForOp, items: int
    ) -> None:
        self._function, self._nest, self._scan = function, nest, scan
        (self._update,) = regroupable_updates(scan)
        self._combiner, self._dtype = primitive_name(self._update), dtype_of(scan.results[0].type)
        body = body_of(scan)
        widest = max(_itemsize(op.memref) for op in body if isinstance(op, nests.Access))
        self._lanes = min(ACCESS_BYTES // widest, MAX_LANES)

        term = self._update.operands[1]
        held = sum(max(_itemsize(op.memref), 4) for op in body if isinstance(op, memref.LoadOp))
        if isinstance(term.owner, ConvertOp):  # ptxas keeps some terms narrow, and some wide
            held = max(held, (max(_itemsize(term.owner.input), 4) + _itemsize(term)) // 2)
        else:
            held = max(held, _itemsize(term))
        most = min(HELD_BYTES // held, MAX_COST // sum(map(cost_of, body)), items)
        self._chunks = max(most // self._lanes, 1)

    def launch(self) -> None:
        host, per_warp = OpBuilder.before(self._nest[0]), WARP * self._chunks * self._lanes
        tiles: Index = host.index(host.divide_up(self._scan.ub, THREADS // WARP * per_warp))
        blocks = product_of(host, [tiles, *(axis.ub for axis in self._nest)])
        state = _zeros(host, host.add(host.multiply(blocks, state_per_tile(self._dtype)), 1))
        launch = host.insert(LaunchOp.of(host.index(blocks), THREADS))
        builder = OpBuilder(launch.body.block, location=self._scan.location)

        tile: Index = builder.value(TicketOp.of(state), "ticket")
        row: Index = 0
        if blocks is not tiles:
            tile, row = delinearize(builder, tile, tiles)
        rest = row
        for axis in reversed(self._nest):
            index, rest = (
                (rest, 0) if axis is self._nest[0] else delinearize(builder, rest, axis.ub)
            )
            index_of(axis).replace_all_uses_with(builder.index(index))
        lane, warp = delinearize(builder, launch.thread, WARP)
        begin = builder.multiply(
            builder.add(builder.multiply(tile, THREADS // WARP), warp), per_warp
        )
        first, end = (
            builder.add(begin, n) for n in (builder.multiply(lane, self._lanes), per_warp)
        )
        self._fill(builder, first, end, [state, *map(builder.index, (row, tile, tiles))])
        hoist_indices(launch)

    def _vectorised(self) -> tuple[scf.ForOp, Operation]:
        """The scan's body on vectors, and its update there, whose first operand means nothing."""
        scan, builder = self._scan, OpBuilder.before(self._scan)
        (total,) = carried_args(scan)
        # The vectoriser carries only reductions, so the total poses as a load from an empty view.
        nothing = loops.new_buffer(builder, self._dtype, 0, "nothing")
        view = loops.new_view(builder, nothing, [scan.ub], [1])
        loop, inside = loops.new_loop(builder, 0, scan.ub, 1, index_of(scan).name_hint)
        total.replace_all_uses_with(loops.load(inside, view, [index_of(loop)]))
        index_of(scan).replace_all_uses_with(index_of(loop))
        move(body_of(scan), inside)
        Width(self._lanes).mark(loop)
        CudaVectorizePass().rewrite(self._function)
        (read,) = users(view)
        (update,) = users(read.results[0])
        return nests.parent_loop(read), update

    def _fill(
        self, builder: OpBuilder, first: Index, end: Index, look_back: Sequence[SSAValue]
    ) -> None:
        """Build the launch's body. Only a warp whose `end` is past the row's tests each access."""
        loop, update = self._vectorised()
        around = body_of(self._nest[-1])
        move([op for op in around if isinstance(op, ConstantOp | arith.ConstantOp)], builder)
        body, index = body_of(loop), index_of(loop)
        varying, totals = (forward_slice(body, v) for v in (index, update.results[0]))
        body = [op for op in body if op is not update.operands[0].owner]
        late = [
            op for op in body if isinstance(op, nests.Effect) or not totals.isdisjoint(op.results)
        ]
        move([op for op in body if op not in late and op.results[0] not in varying], builder)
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
        is_whole = builder.compare(end, "sle", loop.ub, "is_whole")

        def load(inside: OpBuilder, whole: bool) -> list[SSAValue]:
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
            op: Operation, offset: int, values: ValueMap, inside: OpBuilder, whole: bool
        ) -> list[SSAValue]:
            values[index] = inside.index(inside.add(first, offset))
            if not whole:
                inside = loops.new_if(inside, inside.compare(values[index], "slt", loop.ub))
            _copy(op, values, inside, whole=whole)
            return []

        total, *kept = loops.new_versions(builder, is_whole, load)
        builder.location = update.location
        start = builder.value(LookBackOp.of(self._combiner, total, *look_back), "before")
        for number, offset in enumerate(offsets):
            values = dict(zip(held, kept[number * len(held) :], strict=False))
            for op in late:
                if op is update:
                    step = WarpScanOp.of(self._combiner, start, values.get(term, term))
                    values[update.results[0]], start = builder.insert(step).results
                elif isinstance(op, nests.Effect):
                    loops.new_versions(builder, is_whole, partial(store, op, offset, values))
                else:
                    _copy(op, values, builder)


def _copy(op: Operation, values: ValueMap, builder: OpBuilder, *, whole: bool = False) -> None:
    builder.location = op.location
    copy = builder.insert(op.clone(values))
    if whole and isinstance(copy, vector.TransferReadOp | vector.TransferWriteOp):
        copy.in_bounds = ArrayAttr([BoolAttr.from_bool(True)])


def _zeros(host: OpBuilder, size: Index) -> SSAValue:
    buffer, zero = loops.new_buffer(host, STATE, size, "state"), host.constant(STATE.type(0))
    view = loops.new_view(host, buffer, [size], [1])
    index, inside = loops.new_parallel_loop(host, size, "i")
    loops.store(inside, zero, view, [index])
    return buffer
