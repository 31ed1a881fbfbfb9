"""A CPU to compile for, and the calls into LLVM that optimise, assemble and load code."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property

from llvmlite import binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from tenfold.errors import TenfoldError
from tenfold.jit.lock import COMPILING

_LIBRARY_NUMBERS = itertools.count()


@contextmanager
def _in_source_order() -> Iterator[None]:
    """Keep interleaved chains interleaved: LLVM's scheduler would run them one after another.

    The option is global, and Numba shares this LLVM, so it is put back afterwards.
    """
    llvm.set_option("tenfold", "-enable-misched=false")
    try:
        yield
    finally:
        llvm.set_option("tenfold", "-enable-misched=true")


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str
    features: frozenset[str]

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0].replace("arm64", "aarch64")

    @property
    def vector_bits(self) -> int:
        if "avx512bw" in self.features:
            return 512
        return 256 if "avx2" in self.features else 128

    @property
    def converts_halves(self) -> bool:
        """Whether float16 converts to and from float32 in one instruction."""
        return "f16c" in self.features or self.architecture == "aarch64"

    def masks_memory(self, element_bits: int) -> bool:
        """Whether a load or store can leave out some lanes."""
        return "avx512bw" in self.features or ("avx2" in self.features and element_bits >= 32)

    @cached_property
    def _target(self) -> llvm.TargetMachine:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = ",".join(f"+{feature}" for feature in sorted(self.features))
        if self == host():  # the CPU's name may imply features that this machine has turned off
            features = llvm.get_host_cpu_features().flatten()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=self.cpu, features=features, opt=2, reloc="pic", codemodel="small"
        )

    def _optimized(self, text: str) -> llvm.ModuleRef:
        try:
            module = llvm.parse_assembly(text)
            module.verify()  # a later complaint from LLVM would end the process
        except RuntimeError as error:
            raise TenfoldError(f"LLVM rejects the generated code: {error}") from None
        module.triple, module.data_layout = self.triple, str(self._target.target_data)
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        # The passes have already chosen the vectors.
        options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
        builder = llvm.create_pass_builder(self._target, options)
        passes = builder.getModulePassManager()
        passes.run(module, builder)
        NewPassManager._dispose(passes)  # llvmlite's own clean-up misses this, and leaks it
        passes.detach()
        return module

    def optimized_ir(self, text: str) -> str:
        with COMPILING, self._optimized(text) as module:
            return str(module)

    def assembly(self, text: str) -> str:
        with COMPILING, self._optimized(text) as module, _in_source_order():
            return str(self._target.emit_assembly(module))

    def object_code(self, text: str) -> bytes:
        with COMPILING, self._optimized(text) as module, _in_source_order():
            return bytes(self._target.emit_object(module))


@cache
def host() -> Machine:
    features = frozenset(name for name, on in llvm.get_host_cpu_features().items() if on)
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@cache
def _linker() -> llvm.LLJIT:
    linker = llvm.create_lljit_compiler(host()._target, use_jit_link=True)
    linker._owned = True  # never disposed: threads and arrays may use its code until exit
    return linker


class Library:
    """Object code in memory. It is unloaded when this object dies."""

    def __init__(self, code: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        with COMPILING:
            self._tracker = builder.link(_linker(), f"tenfold{next(_LIBRARY_NUMBERS)}")

    def __getitem__(self, name: str) -> int:
        return int(self._tracker[name])

    def keep_forever(self) -> None:
        self._tracker._owned = True
