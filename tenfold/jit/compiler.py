"""Drives a module through the passes to machine code, unless that code exists."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tenfold.codegen.signature import body_of
from tenfold.dialect.module import entry_of, to_text
from tenfold.jit.backend import Backend, Code
from tenfold.jit.lowered import machine_text
from tenfold.jit.pass_run import PassRun
from tenfold.runtime.disk_cache import DiskCache
from tenfold.runtime.fingerprint import key_for


class CodeCache:
    """Machine code for one device, by the text of the size-generic body that it was made from."""

    def __init__(self, backend: Backend, *, verify: bool = False) -> None:
        self._backend, self._verify = backend, verify
        self._code: dict[str, Code] = {}
        self.compiles = 0
        """Runs of LLVM. Code from the disk cache needs none."""

    def code_for(self, module: ModuleOp, samples: Sequence[Any] = ()) -> Code:
        """Lower `module` in place, at least until it has a wrapper to bind the code to."""
        backend, run = self._backend, PassRun(module, verify=self._verify)
        pipeline = backend.pipeline_for(module, samples)
        run.apply(pipeline.fuse + pipeline.generalize)
        text, rest = to_text(body_of(module)), pipeline.lower + pipeline.target
        key = key_for(backend.machine, type(backend).__name__, repr(rest), text)
        if key not in self._code:
            self._code[key] = self._from_disk_or_anew(run, rest, key)
        return self._code[key]

    def _from_disk_or_anew(self, run: PassRun, passes: list[ModulePass], key: str) -> Code:
        backend, module, disk = self._backend, run.module, DiskCache.from_environment()
        name = entry_of(module).sym_name.data
        if not run.dumps and (artifact := disk.get(key, name)) is not None:
            return backend.link(artifact)
        run.apply(passes)
        if run.dumps:
            run.dump("llvm.ll", machine_text(module, "llvm", backend))
            run.dump("asm.s", machine_text(module, "asm", backend))
        code = backend.link(artifact := backend.compile(body_of(module)))
        self.compiles += 1
        disk.put(key, name, artifact)
        return code
