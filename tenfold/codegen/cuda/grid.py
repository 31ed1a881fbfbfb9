"""The code for a persistent kernel's own ops: occupancy discovery, and grid-wide barriers.

An ordinary launch does not promise that its blocks run at once. So those that are running sign a
roster, which the first of them soon closes, and any that come later leave. This is the occupancy
discovery protocol of Sorensen and others; it needs no cooperative launch.

The atomics are inline assembly, because LLVM drops `release` from an `atomicrmw`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tenfold.codegen.cuda import cooperation
from tenfold.llvm.builder import Function, LValue, Value
from tenfold.llvm.operations import advance, item, select
from tenfold.llvm.types import BOOL, I32, I64, POINTER, U32, U64
from tenfold.runtime.cuda.report import RESULTS, STOP

# The grid's state is zeroed before each launch. Each word has a line of the cache to itself.
_LINE = 128
_SIGNATURES, _SIZE, _ARRIVALS, _FAILED_PHASE = range(0, 4 * _LINE, _LINE)
STATE_BYTES = 4 * _LINE

_CLOSED = 1 << 31
# The first block waits for the others this many times the latency of memory.
_PATIENCE = 8
# Reading the host's memory takes as long as a trip.
TRIPS_PER_POLL, TRIPS_PER_LONE_POLL = 1 << 10, 1 << 16


def _assembly(text: str, address: Value, *operands: Value, gives_word: bool = True) -> Value:
    function, constraints = address.function, ["=r"] * gives_word + ["l"] + ["r"] * len(operands)
    call = (
        f'asm sideeffect "{text};", "{",".join(constraints)},~{{memory}}"'
        f"({', '.join(map(str, (address.to(U64), *operands)))})"
    )
    if gives_word:
        return function.instruction(U32, f"call {U32} {call}")
    function.statement(f"call void {call}")
    return address


def _acquire(address: Value) -> Value:
    """An acquire load, which discards what the multiprocessor has cached of others' memory."""
    return _assembly("ld.acquire.gpu.global.u32 $0, [$1]", address)


def _volatile(address: Value) -> Value:
    return _assembly("ld.volatile.global.u32 $0, [$1]", address)


def _atomic(operation: str, address: Value, operand: Value) -> Value:
    return _assembly(f"atom.relaxed.gpu.global.{operation} $0, [$1], $2", address, operand)


class Grid:
    """The blocks of one launch, as one thread sees them."""

    def __init__(self, function: Function, state: Value, mailbox: LValue, thread: Value) -> None:
        self._function, self._state, self._mailbox = function, state, mailbox
        self._thread = thread
        self._zero = function.constant(U32, 0)
        # The barriers passed so far. A failure is noted with that, since a block that runs ahead
        # may fail before a slow one has left the barrier behind it.
        self._phase = function.variable(function.constant(U64, 1))
        self._has_failed, self._trips = function.variable(self._zero), function.variable(self._zero)
        self._expected = function.variable(self._zero)
        self._own_trips, self._lone_trips = (function.variable(self._zero) for _ in range(2))
        self._rank, self._size = self._zero, self._zero + 1
        self._exits: list[Callable[[Value], None]] = []

    def join(self, *, is_alone: bool) -> tuple[Value, Value]:
        if not is_alone:
            roster = cooperation.shared_memory(self._function, "roster", 8)
            with self._function.when(self._thread == 0):
                for number, word in enumerate(self._sign()):
                    item(roster, number, U32).set(word)
            cooperation.barrier(self._function)
            self._rank, self._size = (item(roster, number, U32).get() for number in range(2))
            self.exit_if(self._rank >= _CLOSED)
        return self._rank.to(I32).to(I64), self._size.to(I32).to(I64)

    def _sign(self) -> tuple[Value, Value]:
        function, signatures = self._function, advance(self._state, _SIGNATURES)
        ticket, size = _atomic("add.u32", signatures, self._zero + 1), function.variable(self._zero)
        with function.when(ticket == 0):
            polls = function.variable(self._zero)
            launched = function.call("llvm.nvvm.read.ptx.sreg.nctaid.x", U32)
            with function.loop() as exit_if:
                exit_if((_acquire(signatures) >= launched) | (polls.get() == _PATIENCE))
                polls.set(polls.get() + 1)
            signed = _atomic("or.b32", signatures, self._zero + _CLOSED)
            _atomic("exch.b32", advance(self._state, _SIZE), signed)
        with function.when(ticket < _CLOSED), function.loop() as exit_if:
            size.set(_acquire(advance(self._state, _SIZE)))
            exit_if(size.get() != 0)
        return ticket, size.get()

    def sync(self, *, is_grid: bool, is_checked: bool) -> None:
        if not is_grid:
            self._sync_block(is_checked=is_checked)
            return
        function, arrivals = self._function, advance(self._state, _ARRIVALS)
        expected, phase = self._expected.get() + self._size, self._phase.get()
        self._expected.set(expected)  # the count is never reset, and may wrap
        self._phase.set(phase + 1)
        cooperation.barrier(function)
        with function.when(self._thread == 0):
            # The release publishes the stores of the whole block.
            _assembly("red.release.gpu.global.add.u32 [$0], 1", arrivals, gives_word=False)
            with function.loop() as exit_if:
                exit_if((_acquire(arrivals) - expected).to(I32) >= 0)
        cooperation.barrier(function)
        if is_checked:
            failed = self._failed_phase.get()
            self.exit_if((failed != 0) & (failed <= phase))

    def _sync_block(self, *, is_checked: bool) -> None:
        if not is_checked:
            cooperation.barrier(self._function)
            return
        text = "{ .reg .pred p; setp.ne.u32 p, $1, 0; bar.red.popc.u32 $0, 0, p; }"
        call = f'call {U32} asm sideeffect "{text}", "=r,r,~{{memory}}"({self._has_failed.get()})'
        self.exit_if(self._function.instruction(U32, f"{call} convergent") != 0)

    @property
    def _failed_phase(self) -> LValue:
        return LValue(advance(self._state, _FAILED_PHASE), U64)

    def note_failure(self) -> None:
        self._has_failed.set(1)
        self._failed_phase.set(self._phase.get())

    def poll(self, *, is_grid: bool) -> None:
        # Blocks that work by themselves make different numbers of trips, and must not count here.
        counter = self._trips if is_grid else self._own_trips
        counter.set(trips := counter.get() + 1)
        with self._function.when(trips % TRIPS_PER_POLL == 0, rarely=True):
            is_reader = (self._thread == 0) & ((self._rank == 0) | (not is_grid))
            with self._function.when(is_reader), self._function.when(self._must_stop()):
                self.note_failure()
            self.sync(is_grid=is_grid, is_checked=True)

    def poll_alone(self, *, is_checked: bool) -> None:
        self._lone_trips.set(trips := self._lone_trips.get() + 1)
        with self._function.when(trips % TRIPS_PER_LONE_POLL == 0, rarely=True):
            with self._function.when(must_exit := self._must_stop()):
                self.note_failure()
            if is_checked:
                must_exit |= _volatile(advance(self._state, _FAILED_PHASE)) != 0
            self.exit_if(must_exit)

    def _must_stop(self) -> Value:
        return _volatile(advance(self._mailbox.get(), STOP, I64)) != 0

    def post(self, values: Sequence[Value]) -> None:
        for number, value in enumerate(values, RESULTS):
            bits = value if value.type in (POINTER, BOOL) else value.as_uint()
            item(self._mailbox.get(), number, U64).set(bits.to(U64))

    @contextmanager
    def scope(self) -> Iterator[None]:
        with self._function.loop() as exit_if:
            self._exits.append(exit_if)
            yield
            self._exits.pop()(self._function.constant(BOOL, 1))

    def exit_if(self, condition: Value) -> None:
        if self._exits:
            self._exits[-1](condition)
        else:
            with self._function.when(condition, rarely=True):
                self._function.ret()


def first_not_among(choices: Sequence[Value], taken: Sequence[Value]) -> Value:
    """The first address of `choices` that is not `taken`. There is always one."""
    found = choices[-1]
    for choice in reversed(choices[:-1]):
        is_free = choice.function.constant(BOOL, 1)
        for other in taken:
            is_free &= choice != other
        found = select(is_free, choice, found)
    return found
