"""A GPU architecture to compile for. LLVM's assembly for it is PTX, which the driver finishes."""

from __future__ import annotations

import re
from dataclasses import dataclass

from llvmlite import binding as llvm

from tenfold.errors import DeviceError
from tenfold.llvm.builder import Module
from tenfold.llvm.machine import Machine

# PTX 8.0, which any driver since CUDA 12.0 reads, covers these. Later GPUs run their code too.
_PORTABLE = (75, 80, 86, 87, 89, 90)
# LLVM ends the process on a name that it does not know.
ARCHITECTURES = tuple(f"sm_{sm}" for sm in (*_PORTABLE, "90a", 100, 103, 110, 120, 121))


@dataclass(frozen=True)
class GpuMachine(Machine):
    """An NVIDIA architecture, such as sm_80."""

    arch: str
    converts_halves, has_vector_arithmetic = True, False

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
    def rounds_to_bfloat16(self) -> bool:
        return self.sm >= 80

    def assembly(self, source: Module) -> str:
        """PTX, with repairs to two patterns whose meaning ptxas changes.

        They are made on the text, because LLVM would canonicalise the repaired instructions back.
        """
        return _STORE.sub(_narrow_first, _SIGN.sub(_sign_by_logic, super().assembly(source)))

    def _needs_effort(self, source: Module) -> bool:
        return True  # a thread's index arithmetic is a large part of its work

    def _create_target(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(
            cpu=self.arch, features="+ptx80" if self.sm in _PORTABLE else "", opt=2
        )


_REGISTER = re.compile(r"%(rs|rd|r)\d+")
_REGISTER_BITS = {"rs": 16, "r": 32, "rd": 64}
_STORE = re.compile(r"((?:@!?%p\d+\s+)?st\.[\w.:]*[bsu](8|16|32)\s+\[[^]]*\],)\s*([^;]*);")
_SIGN = re.compile(r"\b(neg|abs)\.b?f(16x2|16|32|64)\s+(%\w+),\s*(%\w+);")


def _narrow_first(store: re.Match[str]) -> str:
    """A store narrower than a register that holds a float would convert it by value."""
    stored, steps = int(store[2]), list[str]()
    bits = max(stored, 16)

    def narrowed(register: re.Match[str]) -> str:
        if (wide := _REGISTER_BITS[register[1]]) <= stored:
            return register[0]
        name = f"%narrow{len(steps)}"
        operands = f"{name}, {register[0]}"
        step = f"cvt.u{bits}.u{wide} {operands}" if wide > 16 else f"and.b16 {operands}, 255"
        steps.append(f".reg .b{bits} {name}; {step};")
        return name

    values = _REGISTER.sub(narrowed, store[3])
    return f"{{ {' '.join(steps)} {store[1]} {values}; }}" if steps else store[0]


def _sign_by_logic(op: re.Match[str]) -> str:
    """`neg` and `abs` would become additions, which do not set the sign of a NaN."""
    bits, sign = (32, 0x80008000) if op[2] == "16x2" else (int(op[2]), 1 << int(op[2]) - 1)
    name, mask = ("xor", sign) if op[1] == "neg" else ("and", (1 << bits) - 1 - sign)
    return f"{name}.b{bits} {op[3]}, {op[4]}, {mask:#x};"
