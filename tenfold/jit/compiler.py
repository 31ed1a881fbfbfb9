"""The driver: it takes a module through the passes to machine code, unless that code exists.

tensor stage --fuse, generalize--> a wrapper, and a size-generic body
the body's text ----------------> `Code`: from memory, from the disk, or by the rest and LLVM
the wrapper --------------------> a `Signature`, and with that code a `Program`
"""

import itertools
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import xdsl
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from tenfold.codegen.signature import body_of
from tenfold.dialect.module import entry_of, new_context, to_text
from tenfold.errors import TenfoldError
from tenfold.jit.backend import Backend
from tenfold.runtime.disk_cache import DiskCache, key_for
from tenfold.runtime.loader import Executable
from tenfold.runtime.program import Code, LoadedCode, Program, Signature, decode, encode

_CONTEXT = new_context()
_COMPILATIONS = itertools.count(1)


class PassRun:
    """A run of passes on one module, which is written out after each if TENFOLD_DUMP is set."""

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


@dataclass(frozen=True)
class CompiledBody:
    """A body's code, loaded on its device. It serves every wrapper that calls the same text."""

    code: Code
    loaded: LoadedCode

    def bind(self, signature: Signature) -> Executable:
        return Executable(Program(signature, self.code), self.loaded)


class CodeCache:
    """Machine code for one device, by the text of the size-generic body that it was made from."""

    def __init__(self, backend: Backend, *, verify: bool = False) -> None:
        self._backend, self._verify = backend, verify
        self._code: dict[str, CompiledBody] = {}
        self.compiles = 0
        """Runs of LLVM. Code from the disk cache needs none."""

    def code_for(self, module: ModuleOp) -> CompiledBody:
        """Lower `module` in place, at least until it has a wrapper to bind the code to."""
        backend, run = self._backend, PassRun(module, verify=self._verify)
        pipeline = backend.pipeline_for(module)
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
            run.dump("llvm.ll", backend.text_of(module, "llvm"))
            run.dump("asm.s", backend.text_of(module, "asm"))
        compiled = CompiledBody(code := backend.compile(body_of(module)), backend.load(code))
        self.compiles += 1
        disk.put(key, name, encode(code))
        return compiled
