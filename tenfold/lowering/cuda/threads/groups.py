"""A team is the threads that share the inner loops of one point of a nest.

Its size is a power of two, chosen when the program runs, and its members differ in some adjacent
bits of their thread number. Members combine values by exchanging across one bit after another, in
an order that only the sizes decide.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import UnitAttr, VectorType
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.traits import is_side_effect_free

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.elementwise import primitive_of
from tenfold.dialect.layout import Index
from tenfold.dialect.target.gpu import UNROLLED, AllReduceOp, ExchangeOp, RowClass
from tenfold.dialect.tensor.reductions import COMBINERS, ReduceOp
from tenfold.dialect.tensor.references import CheckOp
from tenfold.dialect.types import dtype_of, kind_of
from tenfold.lowering.analysis.vector_axes import is_free
from tenfold.lowering.cuda.threads.nests import is_outside
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.loops import (
    Load,
    Store,
    body_of,
    buffers_touched,
    carried_by,
    compute,
    end_of,
    index_of,
)
from tenfold.lowering.transforms.vectors import splat_like

# Adjacent elements of a row that a member scans by itself, between exchanges with the others.
SCAN_RUN = 4


def can_share(loop: scf.ForOp, nest: Operation) -> bool:
    return is_free(loop) or (can_scan(loop, nest) and bool(running_totals(loop)))


def can_scan(loop: scf.ForOp, nest: Operation) -> bool:
    """A scan has barriers in each round, so all teams of a block need the same number of rounds."""
    return is_outside(loops.most_trips(loop), nest) and bool(scan_updates(loop))


def running_totals(loop: scf.ForOp) -> list[Operation]:
    """The `scan_updates`, if the scan may be regrouped."""
    updates = scan_updates(loop)
    return updates if all(map(_may_regroup, updates)) else []


def _may_regroup(update: Operation) -> bool:
    """NumPy's order decides where a product of floats overflows, or a 16-bit sum stops growing."""
    dtype, name = dtype_of(update.results[0].type), combiner_of(update)
    is_exact = kind_of(dtype) != "f" or name in ("minimum", "maximum")
    return is_exact or (name == "add" and dtype.itemsize >= 4)


def takes_turns(loop: scf.ForOp) -> bool:
    """Whether it is a scan whose members load and store together, but combine one after another."""
    return not is_free(loop) and not all(map(_may_regroup, scan_updates(loop)))


def scan_updates(loop: scf.ForOp) -> list[Operation]:
    """The op that updates each carried value, if the loop is a scan."""
    updates = [value.owner for value in end_of(loop).operands]
    body, totals = body_of(loop), []
    for total, update in zip(carried_by(loop), updates, strict=True):
        if not isinstance(update, Operation) or (primitive := primitive_of(update)) is None:
            return []
        if not (
            primitive.name in COMBINERS and total.has_one_use() and update.operands[0] is total
        ):
            return []
        totals.append(update)
    from_totals = set().union(*(loops.dependents(body, op.results[0]) for op in totals))
    loaded, stored = buffers_touched(loop)
    is_plain = (
        loaded.isdisjoint(stored)
        and not any(op.operands[1] in from_totals for op in totals)
        and all(index_of(loop) in op.operands for op in body if isinstance(op, Store))
        and not any(
            isinstance(op, Store | CheckOp) for top in body if top.regions for op in top.walk()
        )
        and all(result.first_use is None for result in loop.results)
    )
    return totals if is_plain else []


def shared_loops(loop: scf.ForOp, nest: Operation) -> list[scf.ForOp]:
    """The loop, and those inside it that only continue it along another axis."""
    body = body_of(loop)
    inner = [op for op in body if isinstance(op, scf.ForOp)]
    if (
        len(inner) != 1
        or not (is_free(loop) and is_free(inner[0]))
        or not is_outside(loops.most_trips(inner[0]), nest)
        or not all(op is inner[0] or is_side_effect_free(op) for op in body)
        or any(isinstance(op, Load) for op in body)
        or loops.combiners_of(loop) != loops.combiners_of(inner[0])
    ):
        return [loop]
    for result, total, yielded in zip(
        inner[0].results, carried_by(loop), end_of(loop).operands, strict=True
    ):
        term, update = _across_lanes(result), yielded.owner
        is_only_added = isinstance(update, Operation) and tuple(update.operands) == (total, term)
        if not (is_only_added and term.has_one_use()):
            return [loop]
    return [loop, *shared_loops(inner[0], nest)]


def _across_lanes(result: SSAValue) -> SSAValue:
    """A fold's result, once the lanes of a vectorised one are combined."""
    user = result.get_user_of_unique_use()
    return user.result if isinstance(user, ReduceOp) else result


def trips_of(cursor: Cursor, loop: scf.ForOp) -> Index:
    return cursor.divide_up(loops.most_trips(loop), loop.step)


@dataclass(frozen=True)
class Team:
    bits: Index
    """Its size is `2**bits`."""
    lowest_bit: Index
    member: Index
    is_active: SSAValue
    """The last block has teams with no point. They keep step with the others, and store nothing."""

    def share(self, chain: list[scf.ForOp]) -> None:
        """Give each member its part of the loops, and then all of them the whole results."""
        outermost, cursor = chain[0], Cursor.before(chain[0])
        if totals := [] if is_free(outermost) else scan_updates(outermost):
            self._scan(outermost, totals)
            return
        bits_left, rest = self.bits, self.member
        for loop in reversed(chain):
            bits, place = bits_left, rest
            if loop is not outermost:  # the innermost loop gets the adjacent members
                bits = cursor.smaller(cursor.bits_for(trips_of(cursor, loop)), bits_left)
                place = low_bits(cursor, rest, bits)
                bits_left = cursor.subtract(bits_left, bits)
                rest = cursor.compute(arith.ShRUIOp, rest, bits)
            here = Cursor.before(loop)
            start = here.add(loop.lb, here.multiply(place, loop.step))
            if loop is outermost:
                start = here.choose(self.is_active, start, loop.ub)
            step = here.compute(arith.ShLIOp, loop.step, bits)
            loop.operands[0], loop.operands[2] = here.index(start), here.index(step)
            loop.attributes.pop(loops.PARALLEL, None)
        if outermost.results:
            self._combine(outermost, loops.combiners_of(outermost))

    def unroll(self, loop: scf.ForOp, size: RowClass, rows: Mapping[SSAValue, SSAValue]) -> None:
        """Like `share`, for a known team. Accesses to the `rows` go to the member's own parts."""
        cursor, types = Cursor.before(loop), loop.result_types
        stop = size.chunks * size.lanes
        first = cursor.multiply(self.member, size.lanes)
        left = cursor.choose(self.is_active, cursor.subtract(loop.ub, first), 0)
        chunks, inside = loops.new_loop(cursor, 0, stop, size.lanes, "item", loop.iter_args)
        chunks.attributes[UNROLLED] = UnitAttr()
        offset = inside.multiply(index_of(chunks), size.team)
        index = inside.index(inside.add(first, offset))
        for op in loop.walk():
            if isinstance(op, Load | Store):
                place = int(isinstance(op, Store))
                if (own := rows.get(loops.buffer_of(op.operands[place]))) is not None:
                    op.operands[place], op.operands[place + 1] = own, index_of(chunks)
        body = loop.body.detach_block(0)
        for old, new in zip(tuple(body.args), (index, *carried_by(chunks)), strict=True):
            old.replace_all_uses_with(new)
            body.erase_arg(old)
        otherwise = Region(Block([scf.YieldOp(*carried_by(chunks))]) if types else [])
        branch = scf.IfOp(inside.compare(offset, "slt", left), types, Region(body), otherwise)
        end_of(chunks).operands = inside.insert(branch).results
        for result, total in zip(loop.results, chunks.results, strict=True):
            result.replace_all_uses_with(total)
        combiners = loops.combiners_of(loop)
        erase(loop)
        if combiners:
            self._combine(chunks, combiners)

    def _across_bits(
        self,
        cursor: Cursor,
        values: Sequence[SSAValue],
        step: Callable[[Cursor, SSAValue, Sequence[SSAValue]], list[SSAValue]],
    ) -> Sequence[SSAValue]:
        stop = cursor.add(self.lowest_bit, self.bits)
        loop, inside = loops.new_loop(cursor, self.lowest_bit, stop, 1, "bit", values)
        distance = inside.index(inside.power_of_two(index_of(loop)))
        end_of(loop).operands = step(inside, distance, carried_by(loop))
        return loop.results

    def _combine(self, fold: scf.ForOp, combiners: Sequence[str]) -> None:
        parts = list(map(_across_lanes, fold.results))
        uses = [list(part.uses) for part in parts]
        last: Operation = fold
        while isinstance(last.next_op, ReduceOp):
            last = last.next_op
        assert last.next_op is not None

        def step(cursor: Cursor, distance: SSAValue, mine: Sequence[SSAValue]) -> list[SSAValue]:
            return [
                compute(cursor, combiner, value, cursor.value(ExchangeOp.of(value, distance)))
                for combiner, value in zip(combiners, mine, strict=True)
            ]

        cursor = Cursor.before(last.next_op)
        totals: Sequence[SSAValue]
        if self.lowest_bit == 0 and not any(isinstance(p.type, VectorType) for p in parts):
            bits, pairs = cursor.index(self.bits), zip(combiners, parts, strict=True)
            totals = [cursor.value(AllReduceOp.of(name, part, bits)) for name, part in pairs]
        else:
            totals = self._across_bits(cursor, parts, step)
        for total, users in zip(totals, uses, strict=True):
            for use in users:
                use.operation.operands[use.index] = total

    def _scan(self, loop: scf.ForOp, totals: list[Operation]) -> None:
        """In each round, a member takes a run of iterations. Any past the end repeat the last."""
        # Down a column, a member's values are vectors, which take registers enough.
        cursor, run = Cursor.before(loop), SCAN_RUN if self.lowest_bit == 0 else 1
        size, starts = cursor.multiply(cursor.power_of_two(self.bits), run), loop.iter_args
        chunks, inside = loops.new_loop(cursor, 0, loops.most_trips(loop), size, "chunk", starts)
        first = inside.add(loop.lb, inside.add(index_of(chunks), inside.multiply(self.member, run)))
        stop, last = inside.choose(self.is_active, loop.ub, loop.lb), inside.subtract(loop.ub, 1)
        indices = [inside.add(first, number) for number in range(run)]
        are_inside = [inside.compare(index, "slt", stop, "is_inside") for index in indices]
        copies = [{index_of(loop): inside.index(inside.smaller(index, last))} for index in indices]
        carried = list(carried_by(chunks))
        for op in body_of(loop):
            inside.location = op.location
            if op in totals:
                number, term = totals.index(op), op.operands[1]
                terms = [values.get(term, term) for values in copies]
                combine = self._running if _may_regroup(op) else self._in_turn
                *running, carried[number] = combine(inside, op, carried[number], terms)
                for values, total in zip(copies, running, strict=True):
                    values[op.results[0]] = total
                continue
            is_effect = isinstance(op, Store | CheckOp)
            for values, is_inside in zip(copies, are_inside, strict=True):
                (loops.new_if(inside, is_inside) if is_effect else inside).insert(op.clone(values))
        end_of(chunks).operands = carried
        erase(loop)

    def _running(
        self, cursor: Cursor, update: Operation, earlier: SSAValue, terms: list[SSAValue]
    ) -> list[SSAValue]:
        """The total up to each of this member's terms, and then up to the last member's last."""
        type, combined = earlier.type, partial(_combined, update)

        def step(cursor: Cursor, distance: SSAValue, mine: Sequence[SSAValue]) -> list[SSAValue]:
            before, half = mine
            other = cursor.value(ExchangeOp.of(half, distance))
            own_bit = cursor.compute(arith.ShRUIOp, distance, self.lowest_bit)
            is_upper = cursor.compare(cursor.compute(arith.AndIOp, self.member, own_bit), "ne", 0)
            more = combined(cursor, other, before)
            before = compute(cursor, "select", splat_like(cursor, is_upper, type), more, before)
            return [before, combined(cursor, half, other)]

        own = list(accumulate(terms, partial(combined, cursor)))
        start = loops.running_start(combiner_of(update), dtype_of(type))
        nothing = splat_like(cursor, cursor.constant(start), type)
        before, whole = self._across_bits(cursor, [nothing, own[-1]], step)
        totals = [*(combined(cursor, before, total) for total in own), whole]
        return [combined(cursor, earlier, total) for total in totals]

    def _in_turn(
        self, cursor: Cursor, update: Operation, earlier: SSAValue, terms: list[SSAValue]
    ) -> list[SSAValue]:
        """Like `_running`, in order. The total goes from member to member, and back to the first.

        All compute in every turn, but only one of them has the true total.
        """
        size = cursor.power_of_two(self.bits)
        turns, inside = loops.new_loop(cursor, 0, size, 1, "turn", [earlier, earlier])
        turn, (total, own) = index_of(turns), carried_by(turns)
        following = low_bits(inside, inside.add(turn, 1), self.bits)
        shared = inside.multiply(inside.compute(arith.AndIOp, turn, following), 2)
        distance = inside.index(inside.subtract(inside.add(turn, following), shared))  # their xor
        passed = reduce(partial(_combined, update, inside), terms, total)
        end_of(turns).operands = [
            inside.value(ExchangeOp.of(passed, distance)),
            compute(inside, "select", inside.compare(turn, "eq", self.member), total, own),
        ]
        last, start = turns.results
        _, *totals = accumulate([start, *terms], partial(_combined, update, cursor))
        return [*totals, last]


def _combined(update: Operation, cursor: Cursor, first: SSAValue, second: SSAValue) -> SSAValue:
    return cursor.value(update.create(operands=[first, second], result_types=[first.type]))


def combiner_of(update: Operation) -> str:
    """Of one of the `scan_updates`."""
    primitive = primitive_of(update)
    assert primitive is not None
    return primitive.name


def low_bits(cursor: Cursor, number: Index, bits: Index) -> Index:
    return cursor.compute(arith.AndIOp, number, cursor.subtract(cursor.power_of_two(bits), 1))
