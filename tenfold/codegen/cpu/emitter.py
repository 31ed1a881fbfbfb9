"""The host function: it allocates, runs each parallel loop on the pool, and reports errors.

    i32 tenfold_body(ptr arguments, ptr results)

Arguments and results are blocks of 8-byte slots. The status is 0, or one more than the number
of the `Failure` that happened; the first result slots then hold the numbers for its message. A
result that stands for an argument's memory is the negative of its address.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from xdsl.dialects import arith, memref, scf, vector
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from tenfold.codegen.conversions import register_type
from tenfold.codegen.cpu.control_flow import HostFlow
from tenfold.codegen.cpu.host_calls import RAISED, LibraryCalls
from tenfold.codegen.cpu.nontemporal import Stream, mark_of, reads_before
from tenfold.codegen.cpu.nonzero import list_places
from tenfold.codegen.cpu.vector_memory import CpuLanes, prefetch
from tenfold.codegen.elementwise import Elementwise
from tenfold.codegen.emitter import Emitter, llvm_type
from tenfold.codegen.memory import Counts
from tenfold.dialect.builder import known_index
from tenfold.dialect.control_flow import (
    blocks_in,
    blocks_of,
    escapes,
    handed_on,
    is_flow,
    is_handle,
    is_in_loop,
)
from tenfold.dialect.kernel.listing import ListPlacesOp
from tenfold.dialect.layout import join_indices
from tenfold.dialect.target.prefetch import PrefetchOp
from tenfold.dialect.tensor.library import LibraryOp
from tenfold.dialect.tensor.references import CheckOp
from tenfold.dialect.tensor.values import ConstantOp
from tenfold.dialect.types import Shape, dtype_of
from tenfold.errors import TenfoldError
from tenfold.llvm.builder import Cell, Function, Module, advance, item
from tenfold.llvm.values import BOOL, I32, I64, POINTER, U8, U32, U64, Type, Value, larger, select
from tenfold.lowering.transforms.loops import TINY_EXTENT
from tenfold.runtime.cpu.buffers import ALLOCATE, RELEASE, element_count
from tenfold.runtime.cpu.machine import CpuMachine
from tenfold.runtime.cpu.threads import RUN_TILES
from tenfold.runtime.failures import Failure, Failures, Report

BODY = "tenfold_body"


OUT_OF_MEMORY = Failure("MemoryError", "not enough memory for a result or a temporary")


@dataclass
class HostCode:
    module: Module = field(default_factory=Module)
    failures: Failures = field(default_factory=lambda: Failures(OUT_OF_MEMORY))
    library: LibraryCalls = field(default_factory=LibraryCalls)


def emit_host(body: FuncOp, machine: CpuMachine) -> HostCode:
    code = HostCode()
    # Code that only allocates and hands out tiles is not worth a millisecond of LLVM's time.
    has_work = any(op.regions and not _is_for_pool(op) for op in body.body.block.ops)
    effort = "" if has_work else "noinline optnone"
    function = code.module.define(BODY, I32, [POINTER, POINTER], exported=True, attributes=effort)
    HostEmitter(function, machine, Elementwise(machine), code).emit_function(body)
    return code


def _is_for_pool(op: Operation) -> bool:
    return isinstance(op, scf.ParallelOp) and not HostEmitter.runs_in_line(op)


def _slot(block: Value, number: int, type: Type) -> Cell:
    return Cell(advance(block, number, I64), U8 if type == BOOL else type)


class _TileEmitter(Emitter):
    """Emits code that any thread may run."""

    abandon_if: Callable[[Value], None]
    """Frees what is allocated and leaves the function, if a condition holds."""
    live: dict[SSAValue, Cell]

    def __init__(
        self, function: Function, machine: CpuMachine, elementwise: Elementwise, code: HostCode
    ) -> None:
        super().__init__(function, elementwise)
        self.machine, self.code = machine, code
        self.streams: dict[Operation, Stream] = {}

    def lanes_at(
        self, first: Value, element: Type, shape: Shape, strides: Counts, rows: Value | None
    ) -> CpuLanes:
        return CpuLanes(first, element, shape, strides, rows, self.machine)

    @contextmanager
    def freeing_on_failure(self, block: Block) -> Iterator[None]:
        """The `with` body must end by leaving the function; what follows it runs on failure."""
        function = self.function
        allocations = list(_own_allocations(block))
        # As one array, this costs LLVM no phi for each exit.
        live = function.stack_array(POINTER, len(allocations))
        self.live = {buffer: item(live, n, POINTER) for n, buffer in enumerate(allocations)}
        for cell in self.live.values():
            cell.set(0)
        with function.loop() as self.abandon_if:
            yield
        if allocations:
            with function.count(0, len(allocations)) as number:
                function.call_void(RELEASE, item(live, number, POINTER).get())

    def emit_op(self, op: Operation) -> None:
        if isinstance(op, memref.AllocOp):
            self._allocate(op)
        elif isinstance(op, memref.DeallocOp) and op.memref in self.values:
            self.release(op.memref)
        elif isinstance(op, vector.TransferWriteOp) and op in self.streams:
            lanes = self.lanes_of(op, op.vector.type)
            assert isinstance(lanes, CpuLanes)
            reads = (self.lanes_of(read, read.result.type) for read in reads_before(op))
            self.streams[op].write(lanes, self[op.vector].to(lanes.element), reads)
        elif isinstance(op, PrefetchOp):
            prefetch(self._view(op.view).address(self.all(op.indices)))
        else:
            super().emit_op(op)

    def owner_of(self, buffer: SSAValue) -> Value:
        """Null for memory that the program does not own."""
        return self.live[buffer].get() if buffer in self.live else self[buffer].like(0)

    def release(self, buffer: SSAValue) -> None:
        if buffer in self.live:
            self.function.call_void(RELEASE, self.live[buffer].get())
            self.live[buffer].set(0)

    def _allocate(self, op: memref.AllocOp) -> None:
        if _is_on_stack(op):
            element, size = register_type(dtype_of(op.memref.type)), op.memref.type.element_count()
            self.values[op.memref] = self.function.stack_array(
                U8 if element == BOOL else element, size
            )
            return
        extents = join_indices(op.memref.type.get_shape(), op.dynamic_sizes)
        count = element_count(self.function, map(self._count, extents))
        buffer = self.function.call(ALLOCATE, POINTER, count, dtype_of(op.memref.type).itemsize)
        self.live[op.memref].set(buffer)
        self.values[op.memref] = buffer
        with self.function.when(buffer == 0, rarely=True):
            self.report.fail(OUT_OF_MEMORY)
        self.abandon_if(buffer == 0)


def _is_on_stack(op: memref.AllocOp) -> bool:
    is_tiny = not op.dynamic_sizes and 0 < op.memref.type.element_count() <= TINY_EXTENT
    return is_tiny and not escapes(op.memref)


def _own_allocations(block: Block) -> Iterator[SSAValue]:
    """Those that are not left to the tasks of a parallel loop, and the handles."""
    yield from filter(is_handle, block.args)
    for op in block.ops:
        if isinstance(op, memref.AllocOp) and not _is_on_stack(op):
            yield op.memref
        elif op.regions and not _is_for_pool(op):
            yield from filter(is_handle, op.results)
            for inner in blocks_in(op):
                yield from _own_allocations(inner)


class HostEmitter(_TileEmitter):
    def emit_function(self, body: FuncOp) -> None:
        function = self.function
        results = function.parameters[1]
        self._parameters = body.body.block
        self.values.update((value, self._load_parameter(value)) for value in body.args)
        status = function.variable(function.constant(U32, 0))
        self.report = Report(self.code.failures, status, results)
        self.flow, self._host_blocks = HostFlow(self), set(blocks_of(body))
        function.module.has_scalar_loops = any(map(is_in_loop, self._host_blocks))
        with self.freeing_on_failure(body.body.block):
            self.emit_block(body.body.block)
            for position, value in enumerate(handed_on(body.body.block)):
                word = self[value].to(I64)
                if is_handle(value):
                    word = select(self.owner_of(value) == 0, -word, word)
                item(results, position).set(word)
            function.leave(0)
        function.leave((-status.get()).to(I32))

    def _load_parameter(self, parameter: BlockArgument) -> Value:
        type = llvm_type(parameter.type)
        return _slot(self.function.parameters[0], parameter.index, type).get().to(type)

    def __getitem__(self, value: SSAValue) -> Value:
        """Outside loops, load a parameter at each use: holding them all takes LLVM very long."""
        has_loops = self.function.module.has_scalar_loops
        if not has_loops and isinstance(value, BlockArgument) and value.block is self._parameters:
            return self._load_parameter(value)
        return super().__getitem__(value)

    def emit_op(self, op: Operation) -> None:
        if self.runs_in_line(op):
            assert isinstance(op, scf.ParallelOp)
            self.values.update(zip(op.body.block.args, self.all(op.lowerBound), strict=True))
            self.emit_block(op.body.block)
        elif isinstance(op, scf.ParallelOp):
            self._run_in_parallel(op)
        elif isinstance(op, ListPlacesOp):
            list_places(*self.all(op.operands))
        elif isinstance(op, LibraryOp):
            with self.function.when(raised := self.code.library.emit(op, self), rarely=True):
                self.report.fail(RAISED)
            self.abandon_if(raised)
        else:
            super().emit_op(op)
        if op.parent not in self._host_blocks:
            return
        if isinstance(op, CheckOp):
            self.abandon_if(~self[op.condition])
        elif (
            op.regions
            and not is_flow(op)
            and any(isinstance(i, CheckOp | memref.AllocOp) for i in op.walk())
        ):
            self.abandon_if(self.report.status.get() != 0)

    @staticmethod
    def runs_in_line(op: Operation) -> bool:
        """Whether this is a parallel loop that is known to have one tile."""
        if not isinstance(op, scf.ParallelOp) or len(op.lowerBound) != 1 or op.initVals:
            return False
        return list(map(known_index, op.operands)) == [0, 1, 1]

    def _run_in_parallel(self, op: scf.ParallelOp) -> None:
        """Outline the body as `void task(ptr captured, i64 tile)`, and hand it to the pool."""
        if op.initVals:
            raise TenfoldError("tenfold cannot generate code for an scf.parallel with results")
        module = self.function.module
        # Otherwise LLVM may spill vectors across cache lines, or pages.
        aligned = "alignstack(64)"
        name = f"task{len(module.functions)}"
        function = module.define(name, None, [POINTER, I64], attributes=aligned)
        task = _TileEmitter(function, self.machine, self.elementwise, self.code)
        block, tile = function.parameters
        captured = [self.report.status.address, self.report.details]
        status, details = (item(block, number, POINTER).get() for number in (0, 1))
        task.report = Report(self.code.failures, Cell(status, U32), details)

        def capture(value: Value) -> Value:
            captured.append(value)
            return _slot(block, len(captured) - 1, value.type).get().to(value.type)

        def bring_in(value: SSAValue) -> None:
            if value in task.values or value not in self.values:
                return
            if isinstance(value.owner, ConstantOp | arith.ConstantOp | memref.ReinterpretCastOp):
                for operand in value.owner.operands:
                    bring_in(operand)
                task.emit_op(value.owner)
            elif self.values[value].type.lanes is None:
                task.values[value] = capture(self[value])

        for inner in op.walk():
            for operand in inner.operands:
                bring_in(operand)
            if (
                isinstance(inner, vector.TransferWriteOp)
                and mark_of(inner) is not None
                and inner.source in task.values
            ):
                task.streams[inner] = Stream(inner, task._view(inner.source))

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
            function.leave()

        slots = self.function.stack_array(I64, len(captured))
        for number, value in enumerate(captured):
            cell = _slot(slots, number, value.type)
            cell.set(value.to(cell.type))
        self.function.call_void(
            RUN_TILES, self.function.symbol(module.unique(function)), slots, tiles
        )
