"""A CPU's features, and the linker that loads its code."""

import itertools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache

from llvmlite import binding as llvm

from tenfold.errors import TenfoldError
from tenfold.llvm.machine import Machine
from tenfold.lock import COMPILING

_OBJECT_NUMBERS = itertools.count()
# A linker takes 130 KB, and keeps 10 KB for each object that it has ever loaded. So each loads
# only a few, and LLVM frees it with the last of them.
_OBJECTS_PER_LINKER = 16

# The levels of the x86-64 ABI, with the features that each adds to the one before.
_X86_LEVELS = {
    "x86-64": "cmov cx8 fxsr mmx sse sse2",
    "x86-64-v2": "cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "x86-64-v4": "avx512bw avx512cd avx512dq avx512f avx512vl",
}


@dataclass(frozen=True)
class CpuMachine(Machine):
    """A CPU to compile for, with the features that its code may use."""

    triple: str
    cpu: str
    features: frozenset[str]
    lacks: frozenset[str] = frozenset()
    """The CPU's name may imply features that this machine has turned off."""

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
        return "f16c" in self.features or self.architecture == "aarch64"

    @property
    def masks_stores(self) -> bool:
        """AVX2 has such a store too, but on AMD's CPUs it is slower than a few plain ones."""
        return "avx512bw" in self.features

    def masks_loads(self, element_bits: int) -> bool:
        """Whether a load can leave out some lanes."""
        return "avx512bw" in self.features or ("avx2" in self.features and element_bits >= 32)

    def _create_target(self) -> llvm.TargetMachine:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        switches = [f"+{name}" for name in self.features] + [f"-{name}" for name in self.lacks]
        features = ",".join(sorted(switches, key=lambda switch: switch[1:]))
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=self.cpu, features=features, opt=2, reloc="pic", codemodel="small"
        )


@cache
def _native() -> CpuMachine:
    try:
        known = llvm.get_host_cpu_features()
    except RuntimeError:  # on Arm, LLVM needs /proc/cpuinfo to list them
        known = {}
    features = frozenset(name for name, on in known.items() if on)
    lacks = frozenset(known) - features
    return CpuMachine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, lacks)


def restricted(machine: CpuMachine, level: str) -> CpuMachine:
    """The machine with only the instructions of one level of x86-64, all of which it must have."""
    levels = _X86_LEVELS if machine.architecture == "x86_64" else {}
    features: set[str] = set()
    for name, added in levels.items():
        features.update(added.split())
        if name != level:
            continue
        if missing := ", ".join(sorted(features - machine.features)):
            raise TenfoldError(f"TENFOLD_CPU={level} needs {missing}, which this CPU lacks")
        return CpuMachine(machine.triple, level, frozenset(features))
    choices = ", ".join(["native", *levels])
    raise TenfoldError(f"TENFOLD_CPU is {level!r}, but the choices on this CPU are: {choices}")


@cache
def host() -> CpuMachine:
    """What this process generates code for: its own CPU, or the part that TENFOLD_CPU names."""
    level = os.environ.get("TENFOLD_CPU", "").strip() or "native"
    return _native() if level == "native" else restricted(_native(), level)


@lru_cache(maxsize=1)
def _linker(batch: int) -> llvm.LLJIT:
    return llvm.create_lljit_compiler(host().target, use_jit_link=True)


class LinkedObject:
    """Object code that is linked into this process. It is unloaded when this object dies."""

    def __init__(self, code: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        with COMPILING:
            batch, number = divmod(next(_OBJECT_NUMBERS), _OBJECTS_PER_LINKER)
            self._tracker = builder.link(_linker(batch), f"tenfold{number}")

    def __getitem__(self, name: str) -> int:
        return int(self._tracker[name])

    def keep_forever(self) -> None:
        self._tracker._owned = True
