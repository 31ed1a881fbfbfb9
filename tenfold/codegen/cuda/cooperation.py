"""How threads reach each other: shared memory, barriers, warp shuffles and atomics."""

from __future__ import annotations

from collections.abc import Callable

from tenfold.dialect.target.gpu import ACCESS_BYTES, EXCHANGED_WORDS, WARP
from tenfold.llvm.builder import Function, Value
from tenfold.llvm.operations import item, select, vector_of
from tenfold.llvm.types import BOOL, I32, POINTER, U32, U64, Type


def shared_memory(function: Function, name: str, size: int | None) -> Value:
    """`size` bytes, or with None, all that the launch asks for."""
    array = f"addrspace(3) global [{size or 0} x i8]"
    definition = f"external {array}" if size is None else f"internal {array} poison"
    function.module.add_global(name, f"{definition}, align {ACCESS_BYTES}")
    return function.instruction(POINTER, f"addrspacecast ptr addrspace(3) @{name} to ptr")


def barrier(function: Function) -> None:
    function.call_void("llvm.nvvm.barrier.cta.sync.aligned.all", function.constant(I32, 0))


def shuffled(mode: str, word: Value, lane: Value) -> Value:
    """PTX's `shfl`, over a whole warp: "bfly", "up" or "idx"."""
    function = word.function
    everyone, edge = (function.constant(I32, n) for n in (-1, 0 if mode == "up" else WARP - 1))
    return function.call(f"llvm.nvvm.shfl.sync.{mode}.i32", U32, everyone, word, lane.to(I32), edge)


def warp_extreme(value: Value, *, is_minimum: bool) -> Value:
    """The least or greatest float32 of a warp, or NaN, by one `redux` on ints that sort alike."""
    function, flip, highest = value.function, -int(is_minimum), (1 << 31) - 1

    def ordered(bits: Value) -> Value:  # its own inverse
        return bits ^ bits >> 31 & highest

    key = select(value != value, highest, ordered(value.as_int()) ^ flip)
    top = function.call("llvm.nvvm.redux.sync.max", I32, key, function.constant(I32, -1))
    return ordered(top ^ flip).as_float()


def all_reduce(
    value: Value,
    bits: Value,
    thread: Value,
    threads: int,
    combine: Callable[[Value, Value], Value],
    number: int,
    repeats: bool,
    extreme: Callable[[Value], Value] | None,
) -> Value:
    """Reduce over a group of 2**bits threads: by shuffles in each warp, then across its warps.

    Each reduction of a kernel has a `number`, and so memory of its own. One that `repeats` must
    wait until its last results have been read. An `extreme` does a whole warp's shuffles at once.
    """
    function, total = value.function, value.function.variable(value)
    bits, thread = bits.to(I32), thread.to(I32)

    def across(own: range) -> None:
        for bit in own:
            with function.when(bits > bit):
                distance, mine = bits.like(1 << bit - own.start), total.get()
                words = [shuffled("bfly", word, distance) for word in as_words(mine)]
                total.set(combine(mine, from_words(words, value.type)))

    warp_bits, warps = WARP.bit_length() - 1, threads // WARP
    if extreme is None:
        across(range(warp_bits))
    else:
        function.branch(
            bits >= warp_bits,
            lambda: total.set(extreme(value)),
            lambda: across(range(warp_bits - 1)),
        )
    if warps > 1:
        with function.when(bits > warp_bits):
            memory = shared_memory(function, f"reduced{number}_{warps}", 8 * warps)
            warp = thread >> warp_bits
            if repeats:
                barrier(function)
            with function.when(thread & WARP - 1 == 0):
                item(memory, warp, U64).set(to_bits(total.get()).to(U64))
            barrier(function)
            own = (bits.like(1) << bits - warp_bits) - 1
            total.set(from_bits(item(memory, warp & ~own | thread & own, U64).get(), value.type))
            if extreme is None:
                across(range(warp_bits, threads.bit_length() - 1))
            else:  # its lanes repeat the warps' results, which changes no extreme
                total.set(extreme(total.get()))
    return total.get()


def butterfly_shuffle(value: Value, distance: Value, thread: Value, threads: int) -> Value:
    """The value of thread `thread ^ distance`. Between warps it goes through shared memory."""
    function, words = value.function, as_words(value)
    received = [function.variable(word) for word in words]

    def within_warp() -> None:
        for slot, word in zip(received, words, strict=True):
            slot.set(shuffled("bfly", word, distance))

    def between_warps() -> None:
        memory = shared_memory(function, f"exchanged{threads}", 4 * EXCHANGED_WORDS * threads)
        for start in range(0, len(words), EXCHANGED_WORDS):
            some = slice(start, start + EXCHANGED_WORDS)
            for row, word in enumerate(words[some]):
                item(memory, thread + row * threads, U32).set(word)
            barrier(function)
            for row, slot in enumerate(received[some]):
                slot.set(item(memory, (thread ^ distance) + row * threads, U32).get())
            barrier(function)

    function.branch(distance < WARP, within_warp, between_warps)
    return from_words([slot.get() for slot in received], value.type)


def to_bits(scalar: Value) -> Value:
    return scalar if scalar.type == BOOL else scalar.as_uint()


def from_bits(bits: Value, type: Type) -> Value:
    """The scalar that the low bits of an unsigned integer hold."""
    return bits.to(BOOL) if type == BOOL else bits.to(Type("uint", type.bits)).reinterpret(type)


def as_words(value: Value) -> list[Value]:
    shifts = (0, 32) if value.type.bits == 64 else (0,)
    lanes = (to_bits(lane).to(U64) for lane in value.each_lane())
    return [(lane >> shift).to(U32) for lane in lanes for shift in shifts]


def from_words(words: list[Value], type: Type) -> Value:
    if type.bits == 64:
        pairs = zip(words[::2], words[1::2], strict=True)
        words = [low.to(U64) | high.to(U64) << 32 for low, high in pairs]
    lanes = [from_bits(word, type.element) for word in words]
    return lanes[0] if type.lanes is None else vector_of(lanes)


RELAXED = 'syncscope("device") monotonic'


def atomic_write(
    combiner: str | None, value: Value, buffer: Value, offset: Value, condition: Value | None = None
) -> None:
    """Write or combine into global memory, with no fence: only a later kernel reads it."""
    if condition is not None:
        with value.function.when(condition):
            return atomic_write(combiner, value, buffer, offset)
    value = value.to(value.type.stored)
    address = item(buffer, offset, value.type).address
    if combiner is None:
        text = f"store atomic {value}, {address} {RELAXED}, align {value.type.bits // 8}"
        value.function.statement(text)
        return
    sign = "u" if value.type.kind == "uint" else ""
    extremes = {"minimum": f"{sign}min", "maximum": f"{sign}max"}
    operation = extremes.get(combiner, combiner.removeprefix("bitwise_"))
    value.function.instruction(value.type, f"atomicrmw {operation} {address}, {value} {RELAXED}")
