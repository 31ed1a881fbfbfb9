"""What the driver needs from a device."""

from abc import ABC, abstractmethod
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from tenfold.codegen.signature import body_of
from tenfold.llvm.builder import Module
from tenfold.llvm.machine import Machine
from tenfold.lowering.pipelines import Pipeline
from tenfold.runtime.program import Code, LoadedCode


class Backend(ABC):
    """A device, as the driver sees it: passes, a code generator and a loader."""

    ASSEMBLY_STAGES: ClassVar[tuple[str, ...]] = ("asm",)
    machine: Machine
    pipeline: Pipeline

    def pipeline_for(self, module: ModuleOp) -> Pipeline:
        """The passes, which a device may suit to the program."""
        return self.pipeline

    def text_of(self, module: ModuleOp, stage: str) -> str:
        """The optimised LLVM IR, or the assembly, of a module at the target stage."""
        text = self.machine.optimized_ir if stage == "llvm" else self.machine.assembly
        return text(self.emit(body_of(module)))

    @abstractmethod
    def emit(self, body: FuncOp) -> Module:
        """The LLVM IR for a body at the target stage, before LLVM's optimiser."""

    @abstractmethod
    def compile(self, body: FuncOp) -> Code: ...

    @abstractmethod
    def load(self, code: Code) -> LoadedCode: ...
