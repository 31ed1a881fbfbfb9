"""A traced function, as the text of any stage."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp

from tenfold.dialect.flow import host_ops
from tenfold.dialect.kernels import KernelOp
from tenfold.dialect.program import entry_of, to_text
from tenfold.jit.backend import Backend
from tenfold.jit.excerpt import Excerpt
from tenfold.jit.pass_run import PassRun
from tenfold.jit.wrapper import body_of
from tenfold.lowering.pipelines import FUSE

IR_STAGES = ("tensor", "fused", "loops", "target")


def machine_text(module: ModuleOp, stage: str, backend: Backend) -> str:
    text, machine = backend.llvm_ir(body_of(module)), backend.machine
    return machine.optimized_ir(text) if stage == "llvm" else machine.assembly(text)


class Lowered:
    """A function for one signature, at every stage of compilation."""

    def __init__(self, module: ModuleOp, backend: Backend, source: Sequence[Excerpt] = ()) -> None:
        self._module, self._backend, self._source = module, backend, source

    def _at(self, stage: str) -> ModuleOp:
        pipeline = self._backend.pipeline
        groups = [FUSE, pipeline.generalize + pipeline.lower, pipeline.target]
        run = PassRun(self._module.clone(), verify=True)
        run.apply(itertools.chain(*groups[: IR_STAGES.index(stage)]))
        return run.module

    def ir(self, stage: str = "tensor", *, locations: bool = False) -> str:
        """The text of a stage. `locations` adds each op's Python source line to the first four."""
        if stage in IR_STAGES:
            return to_text(self._at(stage), locations=locations)
        stages = (*IR_STAGES, "llvm", *self._backend.ASSEMBLY_STAGES)
        if stage not in stages:
            hint = "; for that, lower with target='cuda'" if stage == "ptx" else ""
            raise ValueError(f"this target's stages are {', '.join(stages)}, not {stage!r}{hint}")
        return machine_text(self._at("target"), stage, self._backend)

    @property
    def kernel_count(self) -> int:
        """The outermost kernels of the fused stage."""
        return sum(isinstance(op, KernelOp) for op in host_ops(entry_of(self._at("fused"))))
