"""A GPU architecture to compile for. LLVM's assembly for it is PTX, which the driver finishes."""

from __future__ import annotations

from dataclasses import dataclass

from llvmlite import binding as llvm

from tenfold.codegen.cuda.ptx import repaired
from tenfold.errors import DeviceError
from tenfold.llvm.machine import Machine

# PTX 8.0, which any driver since CUDA 12.0 reads, covers these. Later GPUs run their code too.
_PORTABLE = (75, 80, 86, 87, 89, 90)
# LLVM ends the process on a name that it does not know.
ARCHITECTURES = tuple(f"sm_{sm}" for sm in (*_PORTABLE, "90a", 100, 103, 110, 120, 121))


@dataclass(frozen=True)
class GpuMachine(Machine):
    arch: str

    def __post_init__(self) -> None:
        if self.arch not in ARCHITECTURES:
            raise ValueError(f"arch must be one of {', '.join(ARCHITECTURES)}, not {self.arch!r}")

    @staticmethod
    def for_capability(major: int, minor: int) -> GpuMachine:
        if not (usable := [sm for sm in _PORTABLE if sm <= 10 * major + minor]):
            raise DeviceError(
                f"this GPU has compute capability {major}.{minor}, and tenfold needs 7.5 or later: "
                "use device='cpu'"
            )
        return GpuMachine(f"sm_{usable[-1]}")

    @property
    def sm(self) -> int:
        return int(self.arch.removeprefix("sm_").removesuffix("a"))

    @property
    def converts_halves(self) -> bool:
        return True

    @property
    def rounds_to_bfloat16(self) -> bool:
        return self.sm >= 80

    @property
    def has_vector_arithmetic(self) -> bool:
        return False

    def assembly(self, text: str) -> str:
        return repaired(super().assembly(text))

    def _needs_effort(self, text: str) -> bool:
        return True  # a thread's index arithmetic is a large part of its work

    def _create_target(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(
            cpu=self.arch, features="+ptx80" if self.sm in _PORTABLE else "", opt=2
        )
