"""Makes a PTX kernel of each launch. What the host knows arrives as 64-bit parameters."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field

from xdsl.dialects import arith, memref
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.atomic import AtomicOp
from tenfold.dialect.fragments import FragmentOp
from tenfold.dialect.gpu import ACCESS_BYTES, BarrierOp, ExchangeOp, LaunchOp, SharedOp
from tenfold.dialect.references import CheckOp
from tenfold.dialect.types import Shape, dtype_of
from tenfold.errors import TenfoldError
from tenfold.jit.builder import Cell, Function, Module, advance, item
from tenfold.jit.cuda import atomics, cooperation, fragments
from tenfold.jit.cuda.host import Kernel, values_on_host
from tenfold.jit.cuda.lanes import GpuLanes
from tenfold.jit.cuda.machine import GpuMachine
from tenfold.jit.elementwise import MAX_INLINED_CALLS, Elementwise
from tenfold.jit.emitter import Emitter, llvm_type
from tenfold.jit.failures import Failures, Report
from tenfold.jit.memory import Counts
from tenfold.jit.values import I64, POINTER, U32, U64, Type, Value

# A kernel's parameters may take 4 kB. More than that go through global memory.
MAX_PARAMETERS = 500
# A thread computes several lanes, and each makes its own call.
_CALLS_PER_VECTOR = 8


@dataclass
class DeviceCode:
    module: Module = field(default_factory=lambda: Module(aligned=True))
    kernels: dict[LaunchOp, Kernel] = field(default_factory=dict)
    failures: Failures = field(default_factory=Failures)


def emit_kernels(body: FuncOp, machine: GpuMachine) -> DeviceCode:
    fragments.check_supported(body, machine)
    code, on_host = DeviceCode(), values_on_host(body)
    elementwise = Elementwise(machine, _CALLS_PER_VECTOR * MAX_INLINED_CALLS)
    position = {op: number for number, op in enumerate(body.walk())}
    for launch in position:
        if isinstance(launch, LaunchOp):
            passed, repeated = _needs_of(launch, on_host)
            repeated.sort(key=position.__getitem__)
            code.kernels[launch] = _emit_kernel(launch, passed, repeated, code, elementwise)
    return code


def _needs_of(
    launch: LaunchOp, on_host: Container[SSAValue]
) -> tuple[list[SSAValue], list[Operation]]:
    """The values that the host must pass, and the ops before the launch that it must repeat."""
    passed, repeated = [], []
    seen: set[SSAValue] = set()
    pending = [value for op in launch.body.walk() for value in op.operands]
    for value in pending:
        if value in seen or launch.is_ancestor(value.owner):
            continue
        seen.add(value)
        if value in on_host and not isinstance(value.owner, arith.ConstantOp):
            passed.append(value)
        elif isinstance(value.owner, Operation):
            repeated.append(value.owner)
            pending += value.owner.operands
    return passed, repeated


def _emit_kernel(
    launch: LaunchOp,
    passed: list[SSAValue],
    repeated: list[Operation],
    code: DeviceCode,
    elementwise: Elementwise,
) -> Kernel:
    reports = any(isinstance(op, CheckOp) for op in launch.walk())
    types = [POINTER if llvm_type(value.type) == POINTER else U64 for value in passed]
    types += [POINTER] * reports
    is_indirect = len(types) > MAX_PARAMETERS
    function = code.module.define(
        f"kernel{len(code.kernels)}",
        None,
        [POINTER] if is_indirect else types,
        exported=True,
        attributes=f'"nvvm.maxntid"="{launch.threads}"',
    )
    function.convention = "ptx_kernel"
    words = function.parameters
    if is_indirect:
        words = [item(words[0], number, type).get() for number, type in enumerate(types)]

    emitter = KernelEmitter(function, elementwise, launch)
    for value, word in zip(passed, words, strict=False):
        type = llvm_type(value.type)
        emitter.values[value] = word if type == POINTER else cooperation.from_bits(word, type)
    if reports:
        status, details = Cell(words[-1], U32), advance(words[-1], 1, I64)
        emitter.report = Report(code.failures, status, details, CheckOp.MAX_DETAILS)
    for op in (*repeated, *launch.body.block.ops):
        emitter.emit_op(op)
    return Kernel(code.module.unique(function), passed, reports, is_indirect)


class KernelEmitter(Emitter):
    def __init__(self, function: Function, elementwise: Elementwise, launch: LaunchOp) -> None:
        super().__init__(function, elementwise)
        self._launch, self._static_buffers = launch, 0
        self._dynamic_bytes = function.constant(I64, 0)
        for index, register in ((launch.block, "ctaid"), (launch.thread, "tid")):
            self.values[index] = function.call(f"llvm.nvvm.read.ptx.sreg.{register}.x", U32).to(I64)

    def lanes_at(
        self, first: Value, element: Type, shape: Shape, strides: Counts, rows: Value | None
    ) -> GpuLanes:
        return GpuLanes(first, element, shape, strides, rows)

    def emit_op(self, op: Operation) -> None:
        match op:
            case SharedOp():
                self.values[op.result] = self._shared(op)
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
