"""Drives a module through the passes, to the text of any stage or to machine code."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tenfold.dialect.flow import host_ops
from tenfold.dialect.kernels import KernelOp
from tenfold.dialect.program import entry_of, new_context, to_text
from tenfold.errors import TenfoldError
from tenfold.jit.backend import Backend, Code
from tenfold.jit.wrapper import body_of
from tenfold.lowering.pipelines import FUSE

IR_STAGES = ("tensor", "fused", "loops", "target")

_CONTEXT = new_context()
_COMPILATIONS = itertools.count(1)


class _Run:
    """Applies passes to one module, and writes it out after each if TENFOLD_DUMP is set."""

    def __init__(self, module: ModuleOp, *, verify: bool) -> None:
        self.module, self._verify, self._steps = module, verify, itertools.count()
        self._folder: Path | None = None
        if root := os.environ.get("TENFOLD_DUMP"):
            name = entry_of(module).sym_name.data
            self._folder = Path(root, f"{name}-{os.getpid()}-{next(_COMPILATIONS)}")
        self._record("input")

    @property
    def dumps(self) -> bool:
        return self._folder is not None

    def apply(self, passes: Iterable[ModulePass]) -> None:
        for step in passes:
            step.apply(_CONTEXT, self.module)
            self._record(step.name)

    def _record(self, name: str) -> None:
        if self.dumps:
            self.dump(f"{name}.mlir", to_text(self.module))
        if self._verify or self.dumps:
            self.module.verify()

    def dump(self, name: str, text: str) -> None:
        assert self._folder is not None
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / f"{next(self._steps):02}-{name}").write_text(text, encoding="utf-8")
        except OSError as error:
            raise TenfoldError(f"TENFOLD_DUMP must name a writable folder: {error}") from None


def _machine_text(module: ModuleOp, stage: str, backend: Backend) -> str:
    text, machine = backend.llvm_ir(body_of(module)), backend.machine
    return machine.optimized_ir(text) if stage == "llvm" else machine.assembly(text)


class Lowered:
    """A function for one signature, at every stage of compilation."""

    def __init__(self, module: ModuleOp, backend: Backend) -> None:
        self._module, self._backend = module, backend

    def _at(self, stage: str) -> ModuleOp:
        pipeline = self._backend.pipeline
        groups = [FUSE, pipeline.generalize + pipeline.lower, pipeline.target]
        run = _Run(self._module.clone(), verify=True)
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
        return _machine_text(self._at("target"), stage, self._backend)

    @property
    def kernel_count(self) -> int:
        """The outermost kernels of the fused stage."""
        return sum(isinstance(op, KernelOp) for op in host_ops(entry_of(self._at("fused"))))


class CodeCache:
    """Machine code for one device, by the text of the size-generic body that it was made from."""

    def __init__(self, backend: Backend, *, verify: bool = False) -> None:
        self._backend, self._verify = backend, verify
        self._code: dict[str, Code] = {}
        self.compiles = 0

    def code_for(self, module: ModuleOp) -> Code:
        """Lower `module` in place, at least until it has a wrapper to bind the code to."""
        backend, run = self._backend, _Run(module, verify=self._verify)
        run.apply(FUSE + backend.pipeline.generalize)
        key = to_text(body_of(module))
        if key not in self._code:
            run.apply(backend.pipeline.lower + backend.pipeline.target)
            if run.dumps:
                run.dump("llvm.ll", _machine_text(module, "llvm", backend))
                run.dump("asm.s", _machine_text(module, "asm", backend))
            self._code[key] = backend.load(body_of(module))
            self.compiles += 1
        return self._code[key]
