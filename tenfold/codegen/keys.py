"""The code for `tenfold.key`."""

from __future__ import annotations

from tenfold.llvm.values import I32, U32, U64, Value, select

_SIGN = -(1 << 31)


def key_of(value: Value) -> Value:
    if value.type.kind == "float":
        bits = (value + 0.0).as_int()  # which turns -0.0 into 0.0
        word = select(value != value, -1, bits ^ (bits >> 31 | _SIGN))
    else:
        word = value ^ _SIGN if value.type.element == I32 else value
    return word.to(U32).to(U64) << 32
