"""Emits a body for the CPU: it allocates, runs parallel loops on the pool, and reports errors.

    i32 tenfold_body(ptr arguments, ptr results)

Arguments and results are blocks of 64-bit words. The status is 0, or one more than the number
of the `Failure` that happened; the first result words then hold the details for its message. A
result that turns out to be an argument's memory is the negative of its address.

Buffers are reference-counted. An allocation, and each loop-carried buffer, holds one count until
it is freed or its block ends. An argument has no count, so the owner of a loop-carried buffer is
null while that is an argument. The user's loops also poll for Ctrl-C.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects import arith, memref, scf, vector
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from tenfold.codegen.conversions import register_type
from tenfold.codegen.cpu.draws import Draws
from tenfold.codegen.cpu.vector_memory import (
    CpuVectorAccess,
    NontemporalStore,
    mark_of,
    prefetch,
    reads_before,
)
from tenfold.codegen.elementwise import Elementwise
from tenfold.codegen.emitter import Emitter, Phis, is_memref, llvm_type
from tenfold.codegen.memory import Count, Counts
from tenfold.codegen.side_tables import FailureReporter, SideTables
from tenfold.dialect.builder import known_index
from tenfold.dialect.control_flow import (
    blocks_in,
    blocks_of,
    escapes,
    is_carried_buffer,
    is_in_loop,
    is_received_buffer,
    is_user_control_flow,
    yielded_by,
)
from tenfold.dialect.layout import join_indices
from tenfold.dialect.target.prefetch import PrefetchOp
from tenfold.dialect.tensor.host_call import HostCallOp
from tenfold.dialect.tensor.library import LibraryOp, NonzeroOp
from tenfold.dialect.tensor.references import CheckOp
from tenfold.dialect.tensor.values import ConstantOp
from tenfold.dialect.types import StaticShape, dtype_of
from tenfold.errors import TenfoldError
from tenfold.llvm.builder import Function, LValue, Module, Value
from tenfold.llvm.operations import advance, item, larger, select, smaller
from tenfold.llvm.types import BOOL, I32, I64, POINTER, U8, U32, U64, Type
from tenfold.lowering.analysis.cost import TINY_EXTENT
from tenfold.runtime.cpu.buffers import ALLOCATE, RELEASE, RELEASE_LENT, element_count, retain
from tenfold.runtime.cpu.entry import BODY
from tenfold.runtime.cpu.host_calls import POLL, emit_host_call
from tenfold.runtime.cpu.machine import CpuMachine
from tenfold.runtime.cpu.threads import RUN_TILES
from tenfold.runtime.program import Failure

OUT_OF_MEMORY = Failure("MemoryError", "not enough memory for a result or a temporary")
# Python's own exception is then set, and the entry raises that in place of this one.
RAISED = Failure("RuntimeError", "a host call failed")

_MAY_FAIL = CheckOp, memref.AllocOp

# The clock is read after this many iterations of a scalar loop. One with kernels counts for more.
TRIPS_PER_POLL = 1 << 18
TRIPS_PER_SMALL_KERNEL, TRIPS_PER_KERNEL = 1 << 6, 1 << 16


def emit_body(body: FuncOp, machine: CpuMachine) -> tuple[Module, SideTables]:
    module, tables = Module(), SideTables([OUT_OF_MEMORY])
    # Code that only allocates and hands out tiles is not worth a millisecond of LLVM's time.
    has_work = any(op.regions and not _is_for_pool(op) for op in body.body.block.ops)
    effort = "" if has_work else "noinline optnone"
    function = module.define(BODY, I32, [POINTER, POINTER], exported=True, attributes=effort)
    _BodyEmitter(function, machine, Elementwise(machine), tables).emit_function(body)
    return module, tables


def _is_for_pool(op: Operation) -> bool:
    """Whether this is a parallel loop, other than one that is known to have a single tile."""
    if not isinstance(op, scf.ParallelOp):
        return False
    return list(map(known_index, op.operands)) != [0, 1, 1]


def _word(block: Value, number: int, type: Type) -> LValue:
    return LValue(advance(block, number, I64), type.stored)


class _TaskEmitter(Emitter):
    """Emits code that any thread may run: the body of a parallel loop, for one tile."""

    abandon_if: Callable[[Value], None]
    """Frees what is allocated and leaves the function, if a condition holds."""
    live: dict[SSAValue, LValue]
    lends = False
    """Whether Python may hold some of its buffers, whose counts must then be atomic."""

    def __init__(
        self, function: Function, machine: CpuMachine, elementwise: Elementwise, tables: SideTables
    ) -> None:
        super().__init__(function, elementwise)
        self.machine, self.tables = machine, tables
        self.nontemporal: dict[Operation, NontemporalStore] = {}

    def access_at(
        self, first: Value, element: Type, shape: StaticShape, strides: Counts, rows: Value | None
    ) -> CpuVectorAccess:
        return CpuVectorAccess(first, element, shape, strides, rows, self.machine)

    @contextmanager
    def freeing_on_failure(self, block: Block) -> Iterator[None]:
        """The `with` body must end by leaving the function; what follows it runs on failure."""
        function = self.function
        allocations = list(_own_allocations(block))
        # As one array, this costs LLVM no phi for each exit.
        live = function.stack_array(POINTER, len(allocations))
        self.live = {buffer: item(live, n, POINTER) for n, buffer in enumerate(allocations)}
        for owner in self.live.values():
            owner.set(0)
        with function.loop() as self.abandon_if:
            yield
        if allocations:
            with function.count(0, len(allocations)) as number:
                self._release(item(live, number, POINTER).get())

    def emit_op(self, op: Operation) -> None:
        if isinstance(op, memref.AllocOp):
            self._allocate(op)
        elif isinstance(op, memref.DeallocOp) and op.memref in self.values:
            self.release(op.memref)
        elif isinstance(op, vector.TransferWriteOp) and op in self.nontemporal:
            access = self.access_of(op, op.vector.type)
            assert isinstance(access, CpuVectorAccess)
            reads = (self.access_of(read, read.result.type) for read in reads_before(op))
            self.nontemporal[op].write(access, self[op.vector].to(access.element), reads)
        elif isinstance(op, PrefetchOp):
            prefetch(self._view(op.view).address(self.all(op.indices)))
        else:
            super().emit_op(op)

    def owner_of(self, buffer: SSAValue) -> Value:
        """The allocation that a buffer holds a count on, or null for an argument."""
        return self.live[buffer].get() if buffer in self.live else self[buffer].like(0)

    def release(self, buffer: SSAValue) -> None:
        if buffer in self.live:
            self._release(self.live[buffer].get())
            self.live[buffer].set(0)

    def _release(self, owner: Value) -> None:
        self.function.call_void(RELEASE_LENT if self.lends else RELEASE, owner)

    def _allocate(self, op: memref.AllocOp) -> None:
        if _is_on_stack(op):
            element, size = register_type(dtype_of(op.memref.type)), op.memref.type.element_count()
            self.values[op.memref] = self.function.stack_array(element.stored, size)
            return
        extents = join_indices(op.memref.type.get_shape(), op.dynamic_sizes)
        count = element_count(self.function, map(self._count, extents))
        buffer = self.function.call(ALLOCATE, POINTER, count, dtype_of(op.memref.type).itemsize)
        self.live[op.memref].set(buffer)
        self.values[op.memref] = buffer
        with self.function.when(buffer == 0, rarely=True):
            self.reporter.fail(OUT_OF_MEMORY)
        self.abandon_if(buffer == 0)


def _is_on_stack(op: memref.AllocOp) -> bool:
    is_tiny = not op.dynamic_sizes and 0 < op.memref.type.element_count() <= TINY_EXTENT
    return is_tiny and not escapes(op.memref)


def _own_allocations(block: Block) -> Iterator[SSAValue]:
    """The loop-carried buffers, and the allocations that are not left to the pool's tasks."""
    yield from filter(is_carried_buffer, block.args)
    for op in block.ops:
        if isinstance(op, memref.AllocOp) and not _is_on_stack(op):
            yield op.memref
        elif not _is_for_pool(op):
            yield from filter(is_received_buffer, op.results)
            for inner in blocks_in(op):
                yield from _own_allocations(inner)


class _OwningPhis(Phis):
    """Phis that also carry, for each buffer, the count that its holder has on it."""

    _emitter: _TaskEmitter

    def __init__(self, emitter: _TaskEmitter, like: Sequence[SSAValue]) -> None:
        super().__init__(emitter, like)
        null = emitter.function.constant(POINTER, 0)
        self._owners = [emitter.function.variable(null) for _ in filter(is_memref, like)]

    def store(self, values: Sequence[SSAValue]) -> None:
        super().store(values)
        for slot, buffer in zip(self._owners, filter(is_memref, values), strict=True):
            slot.set(owner := self._emitter.owner_of(buffer))
            retain(owner, is_atomic=self._emitter.lends)

    def load(self, targets: Sequence[SSAValue]) -> list[Value]:
        for slot, buffer in zip(self._owners, filter(is_memref, targets), strict=True):
            self._emitter.live[buffer].set(slot.get())
        return super().load(targets)


def _is_strip_mined(loop: Operation) -> bool:
    if not (isinstance(loop, scf.ForOp) and is_user_control_flow(loop)) or any(
        map(is_memref, loop.results)
    ):
        return False
    return all(isinstance(op, scf.IfOp) for op in loop.body.walk() if op.regions)


def _weight_in_trips(op: Operation) -> int:
    if _is_for_pool(op):
        return TRIPS_PER_KERNEL
    return TRIPS_PER_SMALL_KERNEL if op.regions and not is_user_control_flow(op) else 1


class _BodyEmitter(_TaskEmitter):
    """Emits the body itself, which runs on the calling thread."""

    def emit_function(self, body: FuncOp) -> None:
        function = self.function
        results = function.parameters[1]
        self._parameters = body.body.block
        self.values.update((value, self._load_parameter(value)) for value in body.args)
        status = function.variable(function.constant(U32, 0))
        self.reporter = FailureReporter(self.tables, status, results)
        self._trips_left = function.variable(function.constant(I64, TRIPS_PER_POLL))
        self._last_poll = function.variable(function.constant(I64, 0))
        self.lends = any(isinstance(op, HostCallOp) and op.arrays for op in body.walk())
        self._host_blocks, self._draws = set(blocks_of(body)), Draws(self, body)
        function.module.has_scalar_loops = any(map(is_in_loop, self._host_blocks))
        with self.freeing_on_failure(body.body.block):
            self.emit_block(body.body.block)
            for position, value in enumerate(yielded_by(body.body.block)):
                word = self[value].to(I64)
                if is_carried_buffer(value):
                    word = select(self.owner_of(value) == 0, -word, word)
                item(results, position).set(word)
            function.ret(0)
        self._draws.end_leases()
        function.ret((-status.get()).to(I32))

    def _load_parameter(self, parameter: BlockArgument) -> Value:
        type = llvm_type(parameter.type)
        return _word(self.function.parameters[0], parameter.index, type).get().to(type)

    def __getitem__(self, value: SSAValue) -> Value:
        """Outside loops, load a parameter at each use: holding them all takes LLVM very long."""
        has_loops = self.function.module.has_scalar_loops
        if not has_loops and isinstance(value, BlockArgument) and value.block is self._parameters:
            return self._load_parameter(value)
        return super().__getitem__(value)

    def emit_op(self, op: Operation) -> None:
        if isinstance(op, scf.ParallelOp) and not _is_for_pool(op):
            self.values.update(zip(op.body.block.args, self.all(op.lowerBound), strict=True))
            self.emit_block(op.body.block)
        elif isinstance(op, scf.ParallelOp):
            self._run_in_parallel(op)
        elif isinstance(op, NonzeroOp):
            (mask, indices), count = op.arrays, self._count
            first = advance(self[mask.buffer], count(mask.offset))
            target = advance(self[indices.buffer], count(indices.offset), I64)
            _emit_nonzero(first, target, count(*mask.shape), count(*indices.shape))
        elif isinstance(op, HostCallOp) and op.lease:
            self._draws.emit(op, self._call_host, lambda raised: self._fail_if(raised, RAISED))
            self._receive_buffers(op)
        elif isinstance(op, LibraryOp | HostCallOp):
            self._call_host(op)
            self._receive_buffers(op)
        else:
            super().emit_op(op)
        if op.parent not in self._host_blocks:
            return
        if op.parent is self._parameters and op.regions and is_user_control_flow(op):
            self._draws.end_leases()
        if isinstance(op, CheckOp):
            self.abandon_if(~self[op.condition])
        elif (
            op.regions
            and not is_user_control_flow(op)
            and any(isinstance(i, _MAY_FAIL) for i in op.walk())
        ):
            self.abandon_if(self.reporter.status.get() != 0)

    def _fail_if(self, condition: Value, failure: Failure, *, rarely: bool = True) -> None:
        with self.function.when(condition, rarely=rarely):
            self.reporter.fail(failure)
        self.abandon_if(condition)

    def _call_host(self, op: LibraryOp | HostCallOp) -> None:
        self._draws.end_leases()
        null, lends = self.function.constant(POINTER, 0), isinstance(op, HostCallOp)
        sites, *words = self.all(op.scalars) if lends else [null]
        for array in op.arrays:
            offset, *rest = map(null.to(I64).like, map(self._count, array.indices))
            unit, rank = dtype_of(array.buffer.type).itemsize, len(array.shape)
            words.append(advance(self[array.buffer], offset * unit))
            words.append(self.owner_of(array.buffer) if lends else null)
            words += *rest[:rank], *(stride * unit for stride in rest[rank:])
        number = self.tables.add_host_call(op.host_call())
        raised, block = emit_host_call(
            self.function, number, sites.to(POINTER), words, len(op.results)
        )
        self._fail_if(raised, RAISED)
        for position, result in enumerate(op.results):
            self.values[result] = _word(block, position, llvm_type(result.type)).get()

    def _receive_buffers(self, op: Operation) -> None:
        for buffer in filter(is_memref, op.results):
            self.live[buffer].set(self[buffer])
        for buffer in filter(is_memref, op.results):
            self._fail_if(self[buffer] == 0, OUT_OF_MEMORY)

    def phis(self, like: Sequence[SSAValue]) -> Phis:
        return _OwningPhis(self, like)

    def emit_region(self, block: Block, onward: Phis) -> None:
        super().emit_region(block, onward)
        for buffer in dict.fromkeys(filter(is_memref, yielded_by(block))):
            if buffer.owner is block or buffer.owner.parent is block:
                self.release(buffer)

    @contextmanager
    def induction_variable(self, loop: scf.ForOp) -> Iterator[Value]:
        """An innermost loop is strip-mined, with no poll inside, so that LLVM can vectorise it."""
        if not _is_strip_mined(loop):
            with super().induction_variable(loop) as index:
                yield index
            return
        start, stop, step = self.all([loop.lb, loop.ub, loop.step])
        with self.function.count(start, stop, step * TRIPS_PER_POLL) as first:
            last = first + smaller(stop - first, step * TRIPS_PER_POLL)
            self._count_down_to_poll(last - first)
            with self.function.count(first, last, step, may_transform=True) as index:
                yield index

    def begin_iteration(self, loop: Operation) -> None:
        if is_user_control_flow(loop) and not _is_strip_mined(loop):
            self._count_down_to_poll(max(map(_weight_in_trips, loop.walk())))

    def _count_down_to_poll(self, trips: Value | int) -> None:
        self._trips_left.set(self._trips_left.get() - trips)
        with self.function.when(self._trips_left.get() <= 0, rarely=True):
            self._trips_left.set(TRIPS_PER_POLL)
            self._draws.end_leases(if_expired=True)
            raised = self.function.call(POLL, I32, self._last_poll.address) != 0
            self._fail_if(raised, RAISED, rarely=False)

    def _run_in_parallel(self, op: scf.ParallelOp) -> None:
        """Outline the body as `void task(ptr captured, i64 tile)`, and hand it to the pool."""
        if op.initVals:
            raise TenfoldError("tenfold cannot generate code for an scf.parallel with results")
        module = self.function.module
        # Otherwise LLVM may spill vectors across cache lines, or pages.
        aligned = "alignstack(64)"
        name = f"task{len(module.functions)}"
        function = module.define(name, None, [POINTER, I64], attributes=aligned)
        task = _TaskEmitter(function, self.machine, self.elementwise, self.tables)
        block, tile = function.parameters
        captured = [self.reporter.status.address, self.reporter.details]
        status, details = (item(block, number, POINTER).get() for number in (0, 1))
        task.reporter = FailureReporter(self.tables, LValue(status, U32), details)

        def capture(value: Value) -> Value:
            captured.append(value)
            return _word(block, len(captured) - 1, value.type).get().to(value.type)

        def define_in_task(value: SSAValue) -> None:
            if value in task.values or value not in self.values:
                return
            if isinstance(value.owner, ConstantOp | arith.ConstantOp | memref.ReinterpretCastOp):
                for operand in value.owner.operands:
                    define_in_task(operand)
                task.emit_op(value.owner)
            elif self.values[value].type.lanes is None:
                task.values[value] = capture(self[value])

        for inner in op.walk():
            for operand in inner.operands:
                define_in_task(operand)
            if (
                isinstance(inner, vector.TransferWriteOp)
                and mark_of(inner) is not None
                and inner.source in task.values
            ):
                task.nontemporal[inner] = NontemporalStore(inner, task._view(inner.source))

        tiles = self.function.constant(I64, 1)
        axes = zip(op.body.block.args, op.lowerBound, op.upperBound, op.step, strict=True)
        for number, (index, start, stop, step) in reversed(list(enumerate(axes))):
            count = (larger(self[stop] - self[start], 0) + self[step] - 1) / self[step]
            tiles *= count
            position = tile
            if number:
                tile = (tile.to(U64) / (across := capture(count)).to(U64)).to(I64)
                position -= tile * across
            task.values[index] = task[start] + position * task[step]
        with task.freeing_on_failure(op.body.block):
            task.emit_block(op.body.block)
            function.ret()

        words = self.function.stack_array(I64, len(captured))
        for number, value in enumerate(captured):
            word = _word(words, number, value.type)
            word.set(value.to(word.type))
        entry = self.function.symbol(module.unique(function))
        self._draws.before_kernel(tiles)
        self.function.call_void(RUN_TILES, entry, words, tiles)


def _emit_nonzero(mask: Value, indices: Value, length: Count, room: Count) -> None:
    """The code for `tenfold.nonzero`: 64 elements become a word of bits, and each bit an index."""
    function, word = mask.function, U64.bits
    count, bits = (function.variable(function.constant(type, 0)) for type in (I64, U64))
    with function.count(0, length, word) as start:
        with function.when(length - start >= word):
            bits.set((LValue(advance(mask, start), U8.with_lanes(word)).get() != 0).as_bits())
        with function.when(length - start < word), function.count(start, length, 1) as i:
            bits.set(bits.get() | (item(mask, i, U8).get() != 0).to(U64) << (i - start).to(U64))
        with function.when((~bits.get() == 0) & (count.get() + word <= room)):  # as after `~isnan`
            with function.count(0, word, may_transform=True) as i:
                item(indices, count.get() + i).set(start + i)
            count.set(count.get() + word)
            bits.set(0)
        with function.loop() as exit_if:
            exit_if(((left := bits.get()) == 0) | (count.get() >= room))
            lowest = function.call("llvm.cttz.i64", I64, left, function.constant(BOOL, 1))
            item(indices, count.get()).set(start + lowest)
            count.set(count.get() + 1)
            bits.set(left & (left - 1))
