"""Thread groups: the threads that share the inner loops of one point of a nest.

A group's size is a power of two, chosen when the program runs, and its members differ in some
adjacent bits of their thread number. They combine values by butterfly shuffles, across one bit
after another, in an order that only the sizes decide.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate

from xdsl.dialects import arith, scf
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.traits import is_side_effect_free

from tenfold.dialect.attributes import (
    Parallel,
    RowClass,
    Scan,
    Unrolled,
    combiners_of,
    has_free_order,
)
from tenfold.dialect.builder import OpBuilder, erase
from tenfold.dialect.layout import Index
from tenfold.dialect.target.gpu import AllReduceOp, ExchangeOp
from tenfold.dialect.tensor.reductions import INDEX_OF, ReduceOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis import nests
from tenfold.lowering.analysis.dataflow import (
    contains,
    defining_op,
    forward_slice,
    is_outside,
    primitive_name,
)
from tenfold.lowering.analysis.nests import body_of, carried_args, end_of, index_of
from tenfold.lowering.transforms import loops
from tenfold.lowering.transforms.combiners import combine
from tenfold.lowering.transforms.indexing import low_bits
from tenfold.lowering.transforms.loops import compute
from tenfold.lowering.transforms.rewriting import after, redirect, replace_op
from tenfold.lowering.transforms.vectors import is_vector, splat_like
from tenfold.runtime.dtypes import kind_of

# Adjacent elements of a row that a member scans by itself, between exchanges with the others.
SCAN_RUN = 4


def can_share(loop: scf.ForOp, nest: Operation) -> bool:
    """Whether a group can share the loop's iterations, in any layout of its threads."""
    return has_free_order(loop) or (can_scan(loop, nest) and bool(regroupable_updates(loop)))


def can_scan(loop: scf.ForOp, nest: Operation) -> bool:
    """Whether a group can share it as a scan. Each round has barriers, so all need as many."""
    return is_outside(nests.most_trips(loop), nest) and bool(scan_updates(loop))


def regroupable_updates(loop: scf.ForOp) -> list[Operation]:
    """The `scan_updates`, if the scan may be regrouped."""
    updates = scan_updates(loop)
    return updates if all(map(_may_regroup, updates)) else []


def _may_regroup(update: Operation) -> bool:
    """Whether order cannot show. It decides where a product overflows, or a 16-bit sum stalls."""
    dtype, name = dtype_of(update.results[0].type), primitive_name(update)
    is_exact = kind_of(dtype) != "f" or name in ("minimum", "maximum")
    return is_exact or (name == "add" and dtype.itemsize >= 4)


def combines_in_order(loop: scf.ForOp) -> bool:
    """Whether it is a scan whose members load and store together, but combine one after another."""
    return not all(map(_may_regroup, scan_updates(loop)))


def scan_updates(loop: scf.ForOp) -> list[Operation]:
    """The op that updates each total of a scan, if the totals are all that orders its loop."""
    if not Scan.is_on(loop):
        return []
    body, updates = body_of(loop), list(map(defining_op, end_of(loop).operands))
    from_totals = forward_slice(body, *end_of(loop).operands)
    loaded, stored = nests.buffers_touched(loop)
    is_plain = (
        loaded.isdisjoint(stored)
        and not any(op.operands[1] in from_totals for op in updates)
        and all(index_of(loop) in op.operands for op in body if isinstance(op, nests.Store))
        and not any(contains(op, nests.Effect) for op in body if op.regions)
        and all(result.first_use is None for result in loop.results)
    )
    return updates if is_plain else []


def shared_loops(loop: scf.ForOp, nest: Operation) -> list[scf.ForOp]:
    """The loop, and those inside it that only continue it along another axis."""
    body, inner = body_of(loop), nests.child_loops(loop)
    if (
        len(inner) != 1
        or not (has_free_order(loop) and has_free_order(inner[0]))
        or not is_outside(nests.most_trips(inner[0]), nest)
        or not all(op is inner[0] or is_side_effect_free(op) for op in body)
        or any(isinstance(op, nests.Load) for op in body)
        or combiners_of(loop) != combiners_of(inner[0])
    ):
        return [loop]
    for result, total, yielded in zip(
        inner[0].results, carried_args(loop), end_of(loop).operands, strict=True
    ):
        term, update = _across_lanes(result), yielded.owner
        is_only_added = isinstance(update, Operation) and {total, term} <= set(update.operands)
        if not (is_only_added and (term.has_one_use() or combiners_of(loop)[1:] == [INDEX_OF])):
            return [loop]
    return [loop, *shared_loops(inner[0], nest)]


def _across_lanes(result: SSAValue) -> SSAValue:
    """A reduction's result, once the lanes of a vectorised one are combined."""
    user = result.get_user_of_unique_use()
    return user.result if isinstance(user, ReduceOp) else result


def trips_of(builder: OpBuilder, loop: scf.ForOp) -> Index:
    return builder.divide_up(nests.most_trips(loop), loop.step)


@dataclass(frozen=True)
class ThreadGroup:
    """One thread's view of its group."""

    bits: Index
    """Its size is `2**bits`."""
    lowest_bit: Index
    member: Index
    is_active: SSAValue
    """The last block has groups with no point. They keep in step, and store nothing."""

    def share(self, chain: list[scf.ForOp]) -> scf.ForOp:
        """Give each member its part of the loops, and then all of them the whole results.

        Returns the outermost loop, which for a scan is a new one.
        """
        outermost, builder = chain[0], OpBuilder.before(chain[0])
        if totals := scan_updates(outermost):
            return self._scan(outermost, totals)
        bits_left, rest = self.bits, self.member
        for loop in reversed(chain):
            bits, rank = bits_left, rest
            if loop is not outermost:  # the innermost loop gets the adjacent members
                bits = builder.smaller(builder.bits_for(trips_of(builder, loop)), bits_left)
                rank = low_bits(builder, rest, bits)
                bits_left = builder.subtract(bits_left, bits)
                rest = builder.compute(arith.ShRUIOp, rest, bits)
            here = OpBuilder.before(loop)
            start = here.add(loop.lb, here.multiply(rank, loop.step))
            if loop is outermost:
                start = here.choose(self.is_active, start, loop.ub)
            step = here.compute(arith.ShLIOp, loop.step, bits)
            loop.operands[0], loop.operands[2] = here.index(start), here.index(step)
            Parallel.take_from(loop)
        if outermost.results:
            self._combine(outermost, combiners_of(outermost))
        return outermost

    def unroll(self, loop: scf.ForOp, size: RowClass, rows: Mapping[SSAValue, SSAValue]) -> None:
        """Like `share`, for a known group. Accesses to the `rows` go to the member's own parts."""
        builder, types = OpBuilder.before(loop), loop.result_types
        stop = size.chunks * size.lanes
        first = builder.multiply(self.member, size.lanes)
        left = builder.choose(self.is_active, builder.subtract(loop.ub, first), 0)
        chunks, inside = loops.new_loop(builder, 0, stop, size.lanes, "item", loop.iter_args)
        Unrolled().mark(chunks)
        offset = inside.multiply(index_of(chunks), size.threads)
        index = inside.index(inside.add(first, offset))
        for op in loop.walk():
            if isinstance(op, nests.Load | nests.Store):
                rank = int(isinstance(op, nests.Store))
                if (own := rows.get(nests.buffer_of(op.operands[rank]))) is not None:
                    op.operands[rank], op.operands[rank + 1] = own, index_of(chunks)
        body = loop.body.detach_block(0)
        for old, new in zip(tuple(body.args), (index, *carried_args(chunks)), strict=True):
            old.replace_all_uses_with(new)
            body.erase_arg(old)
        otherwise = Region(Block([scf.YieldOp(*carried_args(chunks))]) if types else [])
        branch = scf.IfOp(inside.compare(offset, "slt", left), types, Region(body), otherwise)
        end_of(chunks).operands = inside.insert(branch).results
        combiners = combiners_of(loop)
        replace_op(loop, *chunks.results)
        if combiners:
            self._combine(chunks, combiners)

    def _butterfly(
        self,
        builder: OpBuilder,
        values: Sequence[SSAValue],
        step: Callable[[OpBuilder, SSAValue, Sequence[SSAValue]], list[SSAValue]],
    ) -> Sequence[SSAValue]:
        """Apply `step` once for each bit of the group, with the distance to the partner."""
        stop = builder.add(self.lowest_bit, self.bits)
        loop, inside = loops.new_loop(builder, self.lowest_bit, stop, 1, "bit", values)
        distance = inside.index(inside.power_of_two(index_of(loop)))
        end_of(loop).operands = step(inside, distance, carried_args(loop))
        return loop.results

    def _combine(self, reduction: scf.ForOp, combiners: Sequence[str]) -> None:
        parts = list(map(_across_lanes, reduction.results))
        uses = [list(part.uses) for part in parts]
        producers = set(map(defining_op, parts))
        *_, last = (op for op in OpBuilder.before(reduction).block.ops if op in producers)

        def step(
            builder: OpBuilder, distance: SSAValue, mine: Sequence[SSAValue]
        ) -> list[SSAValue]:
            theirs = [builder.value(ExchangeOp.of(value, distance)) for value in mine]
            return combine(builder, combiners, mine, theirs)

        builder = after(last)
        totals: Sequence[SSAValue]
        if self.lowest_bit == 0 and INDEX_OF not in combiners and not any(map(is_vector, parts)):
            bits, pairs = builder.index(self.bits), zip(combiners, parts, strict=True)
            totals = [builder.value(AllReduceOp.of(name, part, bits)) for name, part in pairs]
        else:
            totals = self._butterfly(builder, parts, step)
        for total, own_uses in zip(totals, uses, strict=True):
            redirect(own_uses, total)

    def _scan(self, loop: scf.ForOp, totals: list[Operation]) -> scf.ForOp:
        """Share a scan. In each round a member takes a run; any past the end repeat the last."""
        # Down a column, a member's values are vectors, which take registers enough.
        builder, run = OpBuilder.before(loop), SCAN_RUN if self.lowest_bit == 0 else 1
        size, starts = builder.multiply(builder.power_of_two(self.bits), run), loop.iter_args
        chunks, inside = loops.new_loop(builder, 0, nests.most_trips(loop), size, "chunk", starts)
        first = inside.add(loop.lb, inside.add(index_of(chunks), inside.multiply(self.member, run)))
        stop, last = inside.choose(self.is_active, loop.ub, loop.lb), inside.subtract(loop.ub, 1)
        indices = [inside.add(first, number) for number in range(run)]
        are_inside = [inside.compare(index, "slt", stop, "is_inside") for index in indices]
        copies = [{index_of(loop): inside.index(inside.smaller(index, last))} for index in indices]
        carried = list(carried_args(chunks))
        for op in body_of(loop):
            inside.location = op.location
            if op in totals:
                number, term = totals.index(op), op.operands[1]
                terms = [values.get(term, term) for values in copies]
                prefixes = self._prefixes if _may_regroup(op) else self._prefixes_in_order
                *running, carried[number] = prefixes(inside, op, carried[number], terms)
                for values, total in zip(copies, running, strict=True):
                    values[op.results[0]] = total
                continue
            is_effect = isinstance(op, nests.Effect)
            for values, is_inside in zip(copies, are_inside, strict=True):
                (loops.new_if(inside, is_inside) if is_effect else inside).insert(op.clone(values))
        end_of(chunks).operands = carried
        erase(loop)
        return chunks

    def _prefixes(
        self, builder: OpBuilder, update: Operation, earlier: SSAValue, terms: list[SSAValue]
    ) -> list[SSAValue]:
        """The total up to each of this member's terms, and then up to the last member's last."""
        type, combined = earlier.type, partial(_combined, update)

        def step(
            builder: OpBuilder, distance: SSAValue, mine: Sequence[SSAValue]
        ) -> list[SSAValue]:
            before, half = mine
            other = builder.value(ExchangeOp.of(half, distance))
            own_bit = builder.compute(arith.ShRUIOp, distance, self.lowest_bit)
            is_upper = builder.compare(builder.compute(arith.AndIOp, self.member, own_bit), "ne", 0)
            more = combined(builder, other, before)
            before = compute(builder, "select", is_upper, more, before)
            return [before, combined(builder, half, other)]

        own = list(accumulate(terms, partial(combined, builder)))
        start = loops.running_start(primitive_name(update), dtype_of(type))
        nothing = splat_like(builder, builder.constant(start), type)
        before, whole = self._butterfly(builder, [nothing, own[-1]], step)
        totals = [*(combined(builder, before, total) for total in own), whole]
        return [combined(builder, earlier, total) for total in totals]

    def _prefixes_in_order(
        self, builder: OpBuilder, update: Operation, earlier: SSAValue, terms: list[SSAValue]
    ) -> list[SSAValue]:
        """Like `_prefixes`, in order. The total goes from member to member, and back to the first.

        All compute in every round, but only one of them has the true total.
        """
        size = builder.power_of_two(self.bits)
        rounds, inside = loops.new_loop(builder, 0, size, 1, "turn", [earlier, earlier])
        owner, (total, own) = index_of(rounds), carried_args(rounds)
        following = low_bits(inside, inside.add(owner, 1), self.bits)
        shared = inside.multiply(inside.compute(arith.AndIOp, owner, following), 2)
        distance = inside.index(inside.subtract(inside.add(owner, following), shared))  # their xor
        passed = reduce(partial(_combined, update, inside), terms, total)
        end_of(rounds).operands = [
            inside.value(ExchangeOp.of(passed, distance)),
            compute(inside, "select", inside.compare(owner, "eq", self.member), total, own),
        ]
        last, start = rounds.results
        _, *totals = accumulate([start, *terms], partial(_combined, update, builder))
        return [*totals, last]


def _combined(update: Operation, builder: OpBuilder, first: SSAValue, second: SSAValue) -> SSAValue:
    return builder.value(update.create(operands=[first, second], result_types=[first.type]))
