"""The driver: it takes a module through the passes to machine code, unless that code exists.

tensor stage --fuse, generalize--> a wrapper, and a size-generic body
the body's text ----------------> `Code`: from memory, from the disk, or by the rest and LLVM
the wrapper --------------------> a `Signature`, and with that code a `Program`
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import xdsl
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass

from tenfold.codegen.signature import body_of, signature_of
from tenfold.dialect.module import entry_of, to_text
from tenfold.jit.backend import Backend
from tenfold.jit.lowered import machine_text
from tenfold.jit.pass_run import PassRun
from tenfold.runtime.disk_cache import DiskCache
from tenfold.runtime.fingerprint import key_for
from tenfold.runtime.loader import Executable
from tenfold.runtime.program import Code, LoadedCode, Program, decode, encode


@dataclass(frozen=True)
class CompiledBody:
    """A body's code, loaded on its device. It serves every wrapper that calls the same text."""

    code: Code
    loaded: LoadedCode

    def bind(self, wrapper: FuncOp, *facts: Any, results_on_host: bool = True) -> Executable:
        """The program for one wrapper. `facts` are what `signature_of` takes beside the IR."""
        signature = signature_of(wrapper, *facts, results_on_host=results_on_host)
        return Executable(Program(signature, self.code), self.loaded)


class CodeCache:
    """Machine code for one device, by the text of the size-generic body that it was made from."""

    def __init__(self, backend: Backend, *, verify: bool = False) -> None:
        self._backend, self._verify = backend, verify
        self._code: dict[str, CompiledBody] = {}
        self.compiles = 0
        """Runs of LLVM. Code from the disk cache needs none."""

    def code_for(self, module: ModuleOp, samples: Sequence[Any] = ()) -> CompiledBody:
        """Lower `module` in place, at least until it has a wrapper to bind the code to."""
        backend, run = self._backend, PassRun(module, verify=self._verify)
        pipeline = backend.pipeline_for(module, samples)
        run.apply(pipeline.fuse + pipeline.generalize)
        text, rest = to_text(body_of(module)), pipeline.lower + pipeline.target
        tools = type(backend).__name__, str(xdsl.__version__), repr(rest)
        key = key_for(backend.machine, *tools, text)
        if key not in self._code:
            self._code[key] = self._load_or_compile(run, rest, key)
        return self._code[key]

    def _load_or_compile(self, run: PassRun, passes: list[ModulePass], key: str) -> CompiledBody:
        backend, module, disk = self._backend, run.module, DiskCache.from_environment()
        name = entry_of(module).sym_name.data
        if not run.dumps and (stored := disk.get(key, name)) is not None:
            return CompiledBody(code := decode(stored), backend.load(code))
        run.apply(passes)
        if run.dumps:
            run.dump("llvm.ll", machine_text(module, "llvm", backend))
            run.dump("asm.s", machine_text(module, "asm", backend))
        compiled = CompiledBody(code := backend.compile(body_of(module)), backend.load(code))
        self.compiles += 1
        disk.put(key, name, encode(code))
        return compiled
