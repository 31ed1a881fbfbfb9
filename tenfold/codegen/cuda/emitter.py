"""Emits a PTX kernel for each launch. What the host knows arrives as 64-bit parameters."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain

from xdsl.dialects import arith, math, memref, scf, vector
from xdsl.ir import Attribute, Operation

from tenfold.codegen.conversions import register_type
from tenfold.codegen.cuda import cooperation, fragments, scans
from tenfold.codegen.cuda.elementwise import GpuElementwise
from tenfold.codegen.cuda.grid import Grid, first_not_among
from tenfold.codegen.cuda.interfaces import Interfaces
from tenfold.codegen.cuda.machine import GpuMachine
from tenfold.codegen.cuda.vector_memory import GpuVectorAccess
from tenfold.codegen.emitter import Emitter, Results, llvm_type
from tenfold.codegen.memory import Counts, VectorAccess
from tenfold.codegen.side_tables import FailureReporter, SideTables
from tenfold.dialect.attributes import Aligned, Narrow, Unrolled
from tenfold.dialect.builder import comparison_of, known_index
from tenfold.dialect.control_flow import is_user_control_flow
from tenfold.dialect.kernel.atomic import AtomicOp
from tenfold.dialect.primitives import PRIMITIVES
from tenfold.dialect.target import gpu, persistent
from tenfold.dialect.target.fragments import FragmentOp
from tenfold.dialect.target.gpu import LaunchOp
from tenfold.dialect.target.scans import LookBackOp, TicketOp, WarpScanOp
from tenfold.dialect.tensor.references import CheckOp
from tenfold.dialect.types import INDEX, StaticShape, dtype_of, shape_of
from tenfold.errors import TenfoldError
from tenfold.llvm.builder import Function, LValue, Module, Value
from tenfold.llvm.operations import advance, item, select
from tenfold.llvm.types import BOOL, I32, I64, POINTER, U32, U64, Type
from tenfold.runtime.cuda.report import ALARM, DETAILS, FAILED_EPOCH, MAILBOX, STATUS
from tenfold.runtime.program import MAX_DETAILS

_RECIPROCAL = "llvm.nvvm.rcp.approx.ftz.f"


def emit_kernels(interfaces: Interfaces, machine: GpuMachine) -> tuple[Module, dict[LaunchOp, str]]:
    """The module of a body's kernels, and the name of each launch's kernel in it."""
    fragments.check_supported(interfaces.body, machine)
    module, elementwise = Module(aligned=True, reciprocal=_RECIPROCAL), GpuElementwise(machine)
    return module, {
        launch: _emit_kernel(f"kernel{number}", launch, interfaces, module, elementwise)
        for number, launch in enumerate(interfaces.kernels)
    }


def _emit_kernel(
    name: str, launch: LaunchOp, interfaces: Interfaces, module: Module, elementwise: GpuElementwise
) -> str:
    kernel = interfaces.kernels[launch]
    is_narrow = Narrow.is_on(interfaces.body)
    types = [_word_type(value.type, is_narrow) for value in kernel.parameters]
    types += [POINTER, U64] * kernel.takes_report + [POINTER] * kernel.is_persistent
    # Each parameter takes 64 bits, of which a narrow index leaves the upper half unused.
    halves = [[type] * (64 // type.bits) for type in types]
    parameters = [POINTER] if kernel.is_indirect else list(chain(*halves))
    bounds = f'"nvvm.maxntid"="{launch.threads}"'
    function = module.define(name, None, parameters, exported=True, attributes=bounds)
    function.convention = "ptx_kernel"
    if kernel.is_indirect:
        (table,) = function.parameters
        words = [LValue(advance(table, n, I64), type).get() for n, type in enumerate(types)]
    else:
        starts = accumulate(map(len, halves[:-1]), initial=0)
        words = [function.parameters[n] for n in starts if types]

    emitter = KernelEmitter(function, elementwise, launch, is_narrow)
    for value, word in zip(kernel.parameters, words, strict=False):
        type = llvm_type(value.type)
        emitter.values[value] = (
            cooperation.from_bits(word, type) if word.type == U64 else word.to(type)
        )
    if kernel.takes_report:
        report, epoch, *state = words[len(kernel.parameters) :]
        emitter.use_report(interfaces.tables, report, epoch, kernel.is_guarded)
        if state:
            emitter.use_grid(*state)
    for op in launch.body.block.ops:
        emitter.emit_op(op)
    return module.unique(function)


def _word_type(type: Attribute, is_narrow: bool) -> Type:
    if llvm_type(type) == POINTER:
        return POINTER
    return I32 if is_narrow and type == INDEX else U64


class KernelEmitter(Emitter):
    """Emits the ops of one kernel.

    A narrow index is the extension of 32 bits, and LLVM narrows what is computed from those.
    """

    elementwise: GpuElementwise

    def __init__(
        self, function: Function, elementwise: GpuElementwise, launch: LaunchOp, is_narrow: bool
    ) -> None:
        super().__init__(function, elementwise)
        self._index_type = I32 if is_narrow else I64
        self._launch, self._static_buffers, self._reductions = launch, 0, 0
        self._grid: Grid | None = None
        self._dynamic_bytes = function.constant(I64, 0)
        for index, register in ((launch.block, "ctaid"), (launch.thread, "tid")):
            self.values[index] = function.call(f"llvm.nvvm.read.ptx.sreg.{register}.x", U32).to(I64)
        self._thread = self[launch.thread], launch.threads

    def as_index(self, value: Value) -> Value:
        return value.to(self._index_type)

    def index_arithmetic(self, op: Operation, a: Value, b: Value) -> Value:
        a, b = self.as_index(a), self.as_index(b)
        if isinstance(op, arith.AddiOp):
            return a.plus_without_overflow(b).to(I64)
        return super().index_arithmetic(op, a, b).to(I64)

    @contextmanager
    def induction_variable(self, loop: scf.ForOp) -> Iterator[Value]:
        if is_user_control_flow(loop):
            with super().induction_variable(loop) as counter:
                yield counter
            return
        bounds = map(self.as_index, self.all([loop.lb, loop.ub, loop.step]))
        with self.function.count(*bounds, unroll=Unrolled.is_on(loop)) as index:
            yield index.to(I64)

    def use_report(self, tables: SideTables, words: Value, epoch: Value, is_guarded: bool) -> None:
        """A guarded kernel returns at once if an earlier epoch has failed: all threads, or none."""
        status, details = LValue(advance(words, STATUS, I64), U32), advance(words, DETAILS, I64)
        self.reporter = FailureReporter(tables, status, details, MAX_DETAILS)
        self._epoch, self._failed_epoch = epoch, item(words, FAILED_EPOCH, U64)
        self._mailbox = item(words, MAILBOX, POINTER)
        if is_guarded:
            failed = self._failed_epoch.get()
            with self.function.when((failed != 0) & (failed != epoch), rarely=True):
                self.function.ret()

    def use_grid(self, state: Value) -> None:
        self._grid = Grid(self.function, state, self._mailbox, self[self._launch.thread])

    def access_at(
        self, first: Value, element: Type, shape: StaticShape, strides: Counts, rows: Value | None
    ) -> GpuVectorAccess:
        return GpuVectorAccess(first, element, shape, strides, rows)

    def access_of(
        self, op: vector.TransferReadOp | vector.TransferWriteOp, type: Attribute
    ) -> VectorAccess:
        access = super().access_of(op, type)
        return replace(access, is_aligned=Aligned.is_on(op.source.owner))  # type: ignore[call-arg]

    def emit_op(self, op: Operation) -> None:
        self.define(op, self._emit_for_gpu(op))

    def _emit_for_gpu(self, op: Operation) -> Results:
        match op:
            case gpu.SharedOp():
                return self._shared(op)
            case gpu.ScalarOp():
                type = llvm_type(op.result.type)
                return LValue(self[op.buffer], type.stored).get().to(type)
            case CheckOp():
                self._emit(op)
                with self.function.when((~self[op.condition]).any(), rarely=True):
                    self._failed_epoch.set(self._epoch)
                    item(self._mailbox.get(), ALARM).set(1)
                    if self._grid is not None:
                        self._grid.note_failure()
                    elif self._launch.threads == 1:
                        self.function.ret()
            case gpu.BarrierOp():
                cooperation.barrier(self.function)
            case gpu.ExchangeOp():
                value, distance = self.all(op.operands)
                return cooperation.butterfly_shuffle(value, distance, *self._thread)
            case arith.CmpiOp():
                return comparison_of(op)(*map(self.as_index, self.all(op.operands)))
            case arith.SelectOp() if op.result.type == INDEX:
                choices = map(self.as_index, self.all([op.lhs, op.rhs]))
                return select(self[op.cond], *choices).to(I64)
            case math.CountLeadingZerosOp():
                is_zero_poison = self.function.constant(BOOL, 0)
                return self.function.call("llvm.ctlz.i64", I64, self[op.operand], is_zero_poison)
            case persistent.PersistentOp():
                assert self._grid is not None
                return self._persistent(op, self._grid)
            case gpu.AllReduceOp():
                return self._all_reduce(op)
            case memref.AllocaOp():
                (count,), type = shape_of(op.memref.type), register_type(dtype_of(op.memref.type))
                return self.function.stack_array(type.stored, count, gpu.ACCESS_BYTES)
            case AtomicOp():
                offset = self.function.constant(I64, op.address.constant)
                for stride, index in op.address.terms:
                    offset += self[index] * self._count(stride)
                condition = None if op.condition is None else self[op.condition]
                value, buffer = self[op.value], self[op.buffer]
                cooperation.atomic_write(op.combiner, value, buffer, offset, condition)
            case TicketOp() | LookBackOp() | WarpScanOp():
                return scans.emit(op, self.all(op.operands), self.elementwise, *self._thread)
            case FragmentOp():
                return fragments.emit(self.function, op, self.all(op.operands))
            case memref.AllocOp() | LaunchOp():
                raise TenfoldError(f"{op.name} cannot run inside a tenfold.gpu.launch")
            case _:
                return self._emit(op)
        return None

    def _persistent(self, op: persistent.PersistentOp, grid: Grid) -> Results:
        match op:
            case persistent.JoinOp():
                return grid.join(is_alone=known_index(self._launch.blocks) == 1)
            case persistent.SyncOp():
                grid.sync(is_grid=op.grid is not None, is_checked=op.checked is not None)
            case persistent.PollOp():
                grid.poll(is_grid=op.grid is not None)
            case persistent.PollAloneOp():
                grid.poll_alone(is_checked=op.checked is not None)
            case persistent.ExitUnlessOp():
                grid.exit_if(~self[op.condition])
            case persistent.ScopeOp():
                with grid.scope():
                    for inner in op.body.block.ops:
                        self.emit_op(inner)
            case persistent.FreeBufferOp():
                return first_not_among(self.all(op.choices), self.all(op.taken))
            case persistent.PostOp():
                grid.post(self.all(op.values))
        return None

    def _all_reduce(self, op: gpu.AllReduceOp) -> Value:
        primitive, dtype = PRIMITIVES[op.combiner.data], dtype_of(op.input.type)

        def combine(*pair: Value) -> Value:
            return self.elementwise.emit(primitive, dtype, pair)

        group = self[op.bits], *self._thread
        self._reductions += 1
        repeats = op.parent_op() is not self._launch
        extreme = None
        if self.elementwise.has_extreme(primitive, dtype):
            extreme = partial(cooperation.warp_extreme, is_minimum=primitive.name == "minimum")
        return cooperation.all_reduce(
            self[op.input], *group, combine, self._reductions, repeats, extreme
        )

    def _shared(self, op: gpu.SharedOp) -> Value:
        itemsize = dtype_of(op.result.type).itemsize
        if isinstance(op.size, int):
            self._static_buffers += 1
            name = f"shared{self._static_buffers}_{op.size * itemsize}"
            return cooperation.shared_memory(self.function, name, max(op.size * itemsize, 1))
        memory = cooperation.shared_memory(self.function, "dynamic_shared", None)
        start = advance(memory, self._dynamic_bytes)
        self._dynamic_bytes += (self[op.size] * itemsize + gpu.ACCESS_BYTES - 1) & -gpu.ACCESS_BYTES
        return start
