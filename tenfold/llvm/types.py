"""LLVM's scalar and vector types, and the spelling of their constants."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

Kind = Literal["float", "int", "uint", "bool", "pointer"]


@dataclass(frozen=True)
class Type:
    """An LLVM type, plus the signedness that LLVM leaves to instructions."""

    kind: Kind
    bits: int
    lanes: int | None = None

    def with_lanes(self, lanes: int | None) -> Type:
        return _type(self.kind, self.bits, lanes)

    @property
    def element(self) -> Type:
        return self.with_lanes(None)

    @property
    def stored(self) -> Type:
        """The type in memory. A bool takes a byte there, in which any value but 0 is true."""
        return _type("uint", 8, self.lanes) if self.kind == "bool" else self

    @cached_property
    def text(self) -> str:
        if self.lanes is not None:
            return f"<{self.lanes} x {self.element}>"
        if self.kind == "float":
            return {16: "half", 32: "float", 64: "double"}[self.bits]
        return "ptr" if self.kind == "pointer" else f"i{self.bits}"

    @property
    def suffix(self) -> str:
        """How the type is spelled in the name of an overloaded intrinsic."""
        element = f"{'f' if self.kind == 'float' else 'i'}{self.bits}"
        return element if self.lanes is None else f"v{self.lanes}{element}"

    def literal(self, number: float) -> str:
        if self.lanes is not None:
            return f"splat ({self.element} {self.element.literal(number)})"
        if self.kind == "pointer":
            return f"inttoptr (i64 {number} to ptr)" if number else "null"
        if self.kind == "float":
            # LLVM spells every float as the bits of a double, which must be exact in the type.
            code = {16: "e", 32: "f", 64: "d"}[self.bits]
            (rounded,) = struct.unpack(code, struct.pack(code, number))
            return f"0x{struct.pack('>d', rounded).hex()}"
        if isinstance(number, float):
            raise TypeError(f"{number} is not a constant of type {self}")
        half = 1 << (self.bits - 1)
        return str((number + half) % (2 * half) - half)

    def __str__(self) -> str:
        return self.text


_type = cache(Type)  # so that each one's text is made once

BOOL, POINTER = Type("bool", 1), Type("pointer", 64)
I8, I16, I32, I64 = (Type("int", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type("uint", bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = (Type("float", bits) for bits in (16, 32, 64))
