"""The back end for the CPU."""

from collections.abc import Mapping

from xdsl.dialects.func import FuncOp

from tenfold.codegen.cpu.emitter import emit_body
from tenfold.jit.backend import Backend
from tenfold.llvm.builder import Module
from tenfold.lowering.pipelines import cpu_pipeline
from tenfold.runtime.cpu.machine import CpuMachine
from tenfold.runtime.cpu.native import load_on_cpu
from tenfold.runtime.program import Code, LoadedCode


class CpuBackend(Backend):
    """Compiles a body to object code, and links that into this process."""

    machine: CpuMachine

    def __init__(self, machine: CpuMachine, services: Mapping[str, int] | None = None) -> None:
        """`services` replace the runtime's own threads and memory."""
        self.machine, self.pipeline = machine, cpu_pipeline(machine.vector_bits)
        self._services = services

    def emit(self, body: FuncOp) -> Module:
        return emit_body(body, self.machine)[0]

    def compile(self, body: FuncOp) -> Code:
        module, tables = emit_body(body, self.machine)
        return tables.code(self.machine.object_code(module), has_loops=module.has_scalar_loops)

    def load(self, code: Code) -> LoadedCode:
        return load_on_cpu(code, self._services)
