"""The back end for NVIDIA GPUs."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from tenfold.codegen.cuda.emitter import emit_kernels
from tenfold.codegen.cuda.host import HostProgram
from tenfold.codegen.cuda.interfaces import Interfaces
from tenfold.codegen.cuda.machine import GpuMachine
from tenfold.jit.backend import Backend
from tenfold.llvm.builder import Module
from tenfold.lowering.cuda.blas import has_large_product
from tenfold.lowering.pipelines import Pipeline, cuda_pipeline
from tenfold.runtime.cuda.call import load_on_gpu
from tenfold.runtime.cuda.cublas import CUBLAS
from tenfold.runtime.cuda.device import gpu
from tenfold.runtime.program import Code, LoadedCode


class CudaBackend(Backend):
    """Compiles a body to one PTX module and a host program, and loads those on a GPU."""

    ASSEMBLY_STAGES = ("ptx", "asm")
    machine: GpuMachine

    def __init__(self, ordinal: int, arch: str | None) -> None:
        self._ordinal, self._is_for_any_gpu = ordinal, arch is not None
        if arch is None:
            self.machine = GpuMachine.for_capability(*gpu(ordinal).capability)
        else:
            self.machine = GpuMachine(arch)
        self.pipeline = cuda_pipeline(self.machine.sm)

    def pipeline_for(self, module: ModuleOp) -> Pipeline:
        wants_blas = not self._is_for_any_gpu and has_large_product(module)
        has_blas = wants_blas and CUBLAS.on(gpu(self._ordinal)) is not None
        return cuda_pipeline(self.machine.sm, has_blas=has_blas)

    def emit(self, body: FuncOp) -> Module:
        return emit_kernels(Interfaces(body), self.machine)[0]

    def compile(self, body: FuncOp) -> Code:
        host = HostProgram(interfaces := Interfaces(body))
        module, names = emit_kernels(interfaces, self.machine)
        ptx, kernels = self.machine.assembly(module), tuple(names[op] for op in host.launches)
        return interfaces.tables.code(ptx.encode(), host_source=host.source, kernels=kernels)

    def load(self, code: Code) -> LoadedCode:
        return load_on_gpu(code, self._ordinal)
