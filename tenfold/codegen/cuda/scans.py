"""The code for the ops of a single-pass scan, a repeatable variant of decoupled look-back.

Tiles post their totals in a tree, in which a node has a child for each thread of a warp. What lies
before a tile is the total, over the levels, of the nodes to its left under the same parent. Unlike
a look-back that takes whatever is ready, that grouping is the same on every run.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate

from tenfold.codegen.conversions import register_type
from tenfold.codegen.cuda.cooperation import (
    RELAXED,
    as_words,
    barrier,
    from_bits,
    from_words,
    shared_memory,
    shuffled,
    to_bits,
)
from tenfold.codegen.elementwise import Elementwise
from tenfold.dialect.primitives import PRIMITIVES
from tenfold.dialect.target.gpu import WARP
from tenfold.dialect.target.scans import CooperativeScanOp, LookBackOp, TicketOp
from tenfold.dialect.types import dtype_of
from tenfold.llvm.builder import Function, LValue, Value
from tenfold.llvm.operations import advance, item, select, vector_of
from tenfold.llvm.types import I32, I64, U32, U64, Type
from tenfold.lowering.transforms.loops import running_start

_WARP_BITS = WARP.bit_length() - 1
# A warp looks back along each level. These reach 2**25 tiles, more than any memory holds.
_LEVELS = 5
# On each multiprocessor: while one block waits, another should have loads under way.
RESIDENT_BLOCKS = 2
# Each word of a node has half a value and this bit, so that no fence is needed.
_POSTED = 1 << 32


def emit(
    op: CooperativeScanOp,
    operands: Sequence[Value],
    elementwise: Elementwise,
    thread: Value,
    threads: int,
) -> list[Value]:
    if isinstance(op, TicketOp):
        return [_ticket(operands[0], thread)]
    dtype, name = dtype_of(op.operands[0].type), op.combiner.data
    bits = int(running_start(name, dtype).view(f"u{dtype.itemsize}"))
    warp = _Warp(
        lambda a, b: elementwise.emit(PRIMITIVES[name], dtype, [a, b]),
        from_bits(thread.function.constant(U64, bits), register_type(dtype)),
        thread.to(I32) & (WARP - 1),
    )
    if not isinstance(op, LookBackOp):
        return warp.scan(*operands)
    thread.function.attributes += f' "nvvm.minctasm"="{RESIDENT_BLOCKS}"'
    value, *position = operands
    return [_look_back(warp, value, _Tree(warp.identity.type, *position), thread, threads)]


def _ticket(state: Value, thread: Value) -> Value:
    function = state.function
    number = LValue(shared_memory(function, "ticket", 8), I64)
    with function.when(thread == 0):
        number.set(function.instruction(I64, f"atomicrmw add {state}, i64 1 {RELAXED}"))
    barrier(function)
    return number.get()


def _shuffle(mode: str, value: Value, lane: int) -> Value:
    source = value.function.constant(I32, lane)
    return from_words([shuffled(mode, word, source) for word in as_words(value)], value.type)


@dataclass(frozen=True)
class _Warp:
    combine: Callable[[Value, Value], Value]
    identity: Value
    lane: Value

    @property
    def function(self) -> Function:
        return self.lane.function

    def total(self, value: Value) -> Value:
        for bit in range(_WARP_BITS):
            value = self.combine(value, _shuffle("bfly", value, 1 << bit))
        return value

    def scan(self, start: Value, values: Value) -> list[Value]:
        own = list(accumulate(values.each_lane(), self.combine))
        so_far = own[-1]
        for distance in (1 << bit for bit in range(_WARP_BITS)):
            more = self.combine(_shuffle("up", so_far, distance), so_far)
            so_far = select(self.lane >= distance, more, so_far)
        before = select(self.lane == 0, self.identity, _shuffle("up", so_far, 1))
        running = [self.combine(start, self.combine(before, total)) for total in own]
        last = self.combine(start, _shuffle("idx", so_far, WARP - 1))
        return [running[0] if values.type.lanes is None else vector_of(running), last]


@dataclass(frozen=True)
class _Tree:
    """The nodes of one row. Each level has room for half as many as the one below."""

    type: Type
    state: Value
    row: Value
    tile: Value
    tiles: Value

    def _words(self, level: Value | int, node: Value) -> list[Value]:
        count, room = -(-self.type.bits // 32), 2 * self.tiles
        first = 1 + count * ((self.row + 1) * room - (room >> level) + node)
        return [advance(self.state, first + number, U64) for number in range(count)]

    def post(self, level: int, total: Value) -> None:
        """The node of this level that ends with the tile."""
        words = self._words(level, self.tile >> _WARP_BITS * level)
        for address, half in zip(words, as_words(total), strict=True):
            word = half.to(U64) | _POSTED
            total.function.statement(f"store atomic {word}, {address} {RELAXED}, align 8")

    def wait_for(self, level: Value, node: Value, total: LValue) -> None:
        function, addresses = node.function, self._words(level, node)
        with function.loop() as exit_if:
            loads = (f"load atomic i64, {address} {RELAXED}, align 8" for address in addresses)
            words = [function.instruction(U64, load) for load in loads]
            total.set(from_words([word.to(U32) for word in words], self.type))
            exit_if(reduce(Value.__and__, words) >= _POSTED)

    def ends_node(self, level: int) -> Value:
        return ((self.tile + 1) & ((1 << _WARP_BITS * level) - 1)) == 0


def _look_back(warp: _Warp, value: Value, tree: _Tree, thread: Value, threads: int) -> Value:
    function, warps, number = warp.function, threads // WARP, thread >> _WARP_BITS
    memory = shared_memory(function, f"totals{warps}", 8 * (warps + _LEVELS))

    def share(index: Value, total: Value) -> None:
        with function.when(warp.lane == 0):
            item(memory, index, U64).set(to_bits(total).to(U64))

    def shared(index: int) -> Value:
        return from_bits(item(memory, index, U64).get(), tree.type)

    share(number, warp.total(reduce(warp.combine, value.each_lane())))
    barrier(function)
    before = total = warp.identity
    for other in range(warps):
        before = select(number == other, total, before)
        total = warp.combine(total, shared(other))
    with function.when(thread == 0):
        tree.post(0, total)

    with function.count(number, _LEVELS, warps) as level:
        own, left = tree.tile >> level * _WARP_BITS, function.variable(warp.identity)
        sibling = (own & -WARP) + warp.lane.to(I64)
        with function.when(sibling < own):
            tree.wait_for(level, sibling, left)
        share(warps + level, earlier := warp.total(left.get()))
        # This node must not wait for the higher levels, or all nodes would wait in one chain.
        with function.when((thread == 0) & (level == 0) & tree.ends_node(1)):
            tree.post(1, warp.combine(earlier, total))
    barrier(function)

    for height in range(_LEVELS):
        earlier = shared(warps + height)
        before, total = warp.combine(earlier, before), warp.combine(earlier, total)
        if 0 < height < _LEVELS - 1:
            with function.when((thread == 0) & tree.ends_node(height + 1)):
                tree.post(height + 1, total)
    return before
