"""Compile a body's launches to one PTX module, and load that on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from tenfold.codegen.cuda import host
from tenfold.codegen.cuda.emitter import emit_kernels
from tenfold.codegen.cuda.machine import GpuMachine
from tenfold.codegen.cuda.outlining import Plan
from tenfold.codegen.signature import Wiring
from tenfold.dialect.target.gpu import ACCESS_BYTES
from tenfold.jit.backend import Backend, Code
from tenfold.lowering.cuda.blas import has_large_product
from tenfold.lowering.pipelines import Pipeline, cuda_pipeline
from tenfold.runtime.cuda.arrays import DeviceArray
from tenfold.runtime.cuda.call import Call
from tenfold.runtime.cuda.cublas import CUBLAS
from tenfold.runtime.cuda.device import Gpu, gpu
from tenfold.runtime.disk_cache import Artifact


class CudaBackend(Backend):
    ASSEMBLY_STAGES = ("ptx", "asm")
    machine: GpuMachine

    def __init__(self, ordinal: int, arch: str | None) -> None:
        self._ordinal, self._is_for_any_gpu = ordinal, arch is not None
        self.machine = (
            GpuMachine.for_capability(*gpu(ordinal).capability)
            if arch is None
            else GpuMachine(arch)
        )
        self.pipeline = cuda_pipeline(self.machine.sm)

    def pipeline_for(self, module: ModuleOp, samples: Sequence[Any] = ()) -> Pipeline:
        unaligned = tuple(
            number
            for number, sample in enumerate(samples)
            if isinstance(sample, DeviceArray) and sample.span.start % ACCESS_BYTES
        )
        wants_blas = not self._is_for_any_gpu and has_large_product(module)
        has_blas = wants_blas and CUBLAS.on(gpu(self._ordinal)) is not None
        return cuda_pipeline(self.machine.sm, unaligned, has_blas=has_blas)

    def llvm_ir(self, body: FuncOp) -> str:
        return str(emit_kernels(Plan(body), self.machine).module)

    def compile(self, body: FuncOp) -> Artifact:
        plan = Plan(body)
        program, emitted = host.HostProgram(plan), emit_kernels(plan, self.machine)
        facts = {"host": program.source, "kernels": [emitted.names[op] for op in program.launches]}
        return Artifact(self.machine.assembly(str(emitted.module)).encode(), facts)

    def link(self, artifact: Artifact) -> Code:
        return _CudaCode(artifact, gpu(self._ordinal))


class _CudaCode(Code):
    def __init__(self, artifact: Artifact, device: Gpu) -> None:
        module, facts = device.load(artifact.code.decode()), artifact.facts
        self._bind = host.link(facts["host"], map(module.kernel, facts["kernels"]), device, module)
        self._device = device

    def _caller(self, wiring: Wiring, results_on_host: bool) -> Callable[..., Any]:
        return Call(self._device, self._bind, wiring, results_on_host)
