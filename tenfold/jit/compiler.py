"""Drives a module through the passes to machine code, unless that code exists."""

from __future__ import annotations

from xdsl.dialects.builtin import ModuleOp

from tenfold.dialect.program import to_text
from tenfold.jit.backend import Backend, Code
from tenfold.jit.lowered import machine_text
from tenfold.jit.pass_run import PassRun
from tenfold.jit.wrapper import body_of
from tenfold.lowering.pipelines import FUSE


class CodeCache:
    """Machine code for one device, by the text of the size-generic body that it was made from."""

    def __init__(self, backend: Backend, *, verify: bool = False) -> None:
        self._backend, self._verify = backend, verify
        self._code: dict[str, Code] = {}
        self.compiles = 0

    def code_for(self, module: ModuleOp) -> Code:
        """Lower `module` in place, at least until it has a wrapper to bind the code to."""
        backend, run = self._backend, PassRun(module, verify=self._verify)
        run.apply(FUSE + backend.pipeline.generalize)
        key = to_text(body_of(module))
        if key not in self._code:
            run.apply(backend.pipeline.lower + backend.pipeline.target)
            if run.dumps:
                run.dump("llvm.ll", machine_text(module, "llvm", backend))
                run.dump("asm.s", machine_text(module, "asm", backend))
            self._code[key] = backend.load(body_of(module))
            self.compiles += 1
        return self._code[key]
