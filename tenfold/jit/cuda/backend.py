"""Compile a body's launches to one PTX module, and load that on a GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from xdsl.dialects.func import FuncOp

from tenfold.jit.backend import Backend, Code
from tenfold.jit.cuda.call import Call
from tenfold.jit.cuda.device import Gpu, gpu
from tenfold.jit.cuda.emitter import emit_kernels
from tenfold.jit.cuda.host import HostProgram
from tenfold.jit.cuda.machine import GpuMachine
from tenfold.jit.cuda.plan import Plan
from tenfold.jit.wrapper import Wiring
from tenfold.lowering.pipelines import cuda_pipeline


class CudaBackend(Backend):
    ASSEMBLY_STAGES = ("ptx", "asm")
    machine: GpuMachine

    def __init__(self, ordinal: int, arch: str | None) -> None:
        self._ordinal = ordinal
        self.machine = (
            GpuMachine.for_capability(*gpu(ordinal).capability)
            if arch is None
            else GpuMachine(arch)
        )
        self.pipeline = cuda_pipeline(self.machine.sm)

    def llvm_ir(self, body: FuncOp) -> str:
        return str(emit_kernels(Plan(body), self.machine).module)

    def load(self, body: FuncOp) -> Code:
        return _CudaCode(body, self.machine, gpu(self._ordinal))


class _CudaCode(Code):
    def __init__(self, body: FuncOp, machine: GpuMachine, device: Gpu) -> None:
        plan = Plan(body)
        host, emitted = HostProgram(plan), emit_kernels(plan, machine)
        module = device.load(machine.assembly(str(emitted.module)))
        self._device = device
        self._program = host.link(device, lambda op: module.kernel(emitted.names[op]), module)

    def _caller(self, wiring: Wiring, results_on_host: bool) -> Callable[..., Any]:
        return Call(self._device, self._program, wiring, results_on_host)
