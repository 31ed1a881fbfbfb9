"""Repairs to LLVM's PTX, for two patterns whose meaning ptxas changes.

They are made on the text, because LLVM would fold the repaired forms back.
"""

from __future__ import annotations

import re

_REGISTER = re.compile(r"%(rs|rd|r)\d+")
_REGISTER_BITS = {"rs": 16, "r": 32, "rd": 64}
_STORE = re.compile(r"((?:@!?%p\d+\s+)?st\.[\w.:]*[bsu](8|16|32)\s+\[[^]]*\],)\s*([^;]*);")
_SIGN = re.compile(r"\b(neg|abs)\.b?f(16x2|16|32|64)\s+(%\w+),\s*(%\w+);")


def repaired(ptx: str) -> str:
    return _STORE.sub(_narrow_first, _SIGN.sub(_sign_by_logic, ptx))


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
