"""Makes a PTX kernel of each launch. What the host knows arrives as 64-bit parameters."""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.dialects import memref
from xdsl.ir import Operation

from tenfold.dialect.atomic import AtomicOp
from tenfold.dialect.fragments import FragmentOp
from tenfold.dialect.gpu import ACCESS_BYTES, BarrierOp, ExchangeOp, LaunchOp, ScalarOp, SharedOp
from tenfold.dialect.references import CheckOp
from tenfold.dialect.types import Shape, dtype_of
from tenfold.errors import TenfoldError
from tenfold.jit.builder import Cell, Function, Module, advance, item
from tenfold.jit.cuda import atomics, cooperation, fragments
from tenfold.jit.cuda.lanes import GpuLanes
from tenfold.jit.cuda.machine import GpuMachine
from tenfold.jit.cuda.plan import Kernel, Plan
from tenfold.jit.cuda.report import ALARM, DETAILS, MAILBOX, STATUS, TURN
from tenfold.jit.elementwise import MAX_INLINED_CALLS, Elementwise
from tenfold.jit.emitter import Emitter, llvm_type
from tenfold.jit.failures import Failures, Report
from tenfold.jit.memory import Counts
from tenfold.jit.values import BOOL, I64, POINTER, U8, U32, U64, Type, Value

# A thread computes several lanes, and each makes its own call.
_CALLS_PER_VECTOR = 8


@dataclass
class DeviceCode:
    module: Module = field(default_factory=lambda: Module(aligned=True))
    names: dict[LaunchOp, str] = field(default_factory=dict)


def emit_kernels(plan: Plan, machine: GpuMachine) -> DeviceCode:
    fragments.check_supported(plan.body, machine)
    code, elementwise = DeviceCode(), Elementwise(machine, _CALLS_PER_VECTOR * MAX_INLINED_CALLS)
    for launch, kernel in plan.kernels.items():
        code.names[launch] = _emit_kernel(launch, kernel, plan.failures, code, elementwise)
    return code


def _emit_kernel(
    launch: LaunchOp, kernel: Kernel, failures: Failures, code: DeviceCode, elementwise: Elementwise
) -> str:
    types = [POINTER if llvm_type(value.type) == POINTER else U64 for value in kernel.parameters]
    types += [POINTER, U64] * kernel.takes_report
    function = code.module.define(
        f"kernel{len(code.names)}",
        None,
        [POINTER] if kernel.is_indirect else types,
        exported=True,
        attributes=f'"nvvm.maxntid"="{launch.threads}"',
    )
    function.convention = "ptx_kernel"
    words = function.parameters
    if kernel.is_indirect:
        words = [item(words[0], number, type).get() for number, type in enumerate(types)]

    emitter = KernelEmitter(function, elementwise, launch)
    for value, word in zip(kernel.parameters, words, strict=False):
        type = llvm_type(value.type)
        emitter.values[value] = word if type == POINTER else cooperation.from_bits(word, type)
    if kernel.takes_report:
        emitter.use_report(failures, words[-2], words[-1], kernel.is_guarded)
    for op in (*kernel.repeated, *launch.body.block.ops):
        emitter.emit_op(op)
    return code.module.unique(function)


class KernelEmitter(Emitter):
    def __init__(self, function: Function, elementwise: Elementwise, launch: LaunchOp) -> None:
        super().__init__(function, elementwise)
        self._launch, self._static_buffers = launch, 0
        self._dynamic_bytes = function.constant(I64, 0)
        for index, register in ((launch.block, "ctaid"), (launch.thread, "tid")):
            self.values[index] = function.call(f"llvm.nvvm.read.ptx.sreg.{register}.x", U32).to(I64)

    def use_report(self, failures: Failures, words: Value, turn: Value, is_guarded: bool) -> None:
        """Whether this launch fails changes nothing here, so all threads leave, or none."""
        status, details = Cell(advance(words, STATUS, I64), U32), advance(words, DETAILS, I64)
        self.report = Report(failures, status, details, CheckOp.MAX_DETAILS)
        self._turn, self._failed_turn = turn, item(words, TURN, U64)
        self._mailbox = item(words, MAILBOX, POINTER)
        if is_guarded:
            failed = self._failed_turn.get()
            with self.function.when((failed != 0) & (failed != turn), rarely=True):
                self.function.leave()

    def lanes_at(
        self, first: Value, element: Type, shape: Shape, strides: Counts, rows: Value | None
    ) -> GpuLanes:
        return GpuLanes(first, element, shape, strides, rows)

    def emit_op(self, op: Operation) -> None:
        match op:
            case SharedOp():
                self.values[op.result] = self._shared(op)
            case ScalarOp():
                type = llvm_type(op.result.type)
                stored = Cell(self[op.cell], U8 if type == BOOL else type).get()
                self.values[op.result] = stored.to(type)
            case CheckOp():
                super().emit_op(op)
                with self.function.when((~self[op.condition]).any(), rarely=True):
                    self._failed_turn.set(self._turn)
                    item(self._mailbox.get(), ALARM).set(1)
                    if self._launch.threads == 1:
                        self.function.leave()
            case BarrierOp():
                cooperation.barrier(self.function)
            case ExchangeOp():
                thread, threads = self[self._launch.thread], self._launch.threads
                value, distance = self.all(op.operands)
                self.values[op.result] = cooperation.exchange(value, distance, thread, threads)
            case AtomicOp():
                offset = self.function.constant(I64, op.address.constant)
                for stride, index in op.address.terms:
                    offset += self[index] * self._count(stride)
                atomics.write(op.combiner, self[op.value], self[op.buffer], offset)
            case FragmentOp():
                results = fragments.emit(self.function, op, self.all(op.operands))
                self.values.update(zip(op.results, results, strict=True))
            case memref.AllocOp() | LaunchOp():
                raise TenfoldError(f"{op.name} cannot run inside a tenfold.gpu.launch")
            case _:
                super().emit_op(op)

    def _shared(self, op: SharedOp) -> Value:
        itemsize = dtype_of(op.result.type).itemsize
        if isinstance(op.size, int):
            self._static_buffers += 1
            name = f"shared{self._static_buffers}_{op.size * itemsize}"
            return cooperation.shared_memory(self.function, name, max(op.size * itemsize, 1))
        memory = cooperation.shared_memory(self.function, "dynamic_shared", None)
        start = advance(memory, self._dynamic_bytes)
        self._dynamic_bytes += (self[op.size] * itemsize + ACCESS_BYTES - 1) & -ACCESS_BYTES
        return start
