"""Atomic writes to global memory. They need no fence, since only a later kernel reads them."""

from __future__ import annotations

from tenfold.llvm.builder import item
from tenfold.llvm.values import BOOL, U8, Value

RELAXED = 'syncscope("device") monotonic'


def write(
    combiner: str | None, value: Value, buffer: Value, offset: Value, condition: Value | None = None
) -> None:
    if condition is not None:
        with value.function.when(condition):
            return write(combiner, value, buffer, offset)
    value = value.to(U8) if value.type == BOOL else value
    address = item(buffer, offset, value.type).address
    if combiner is None:
        text = f"store atomic {value}, {address} {RELAXED}, align {value.type.bits // 8}"
        value.function.statement(text)
        return
    sign = "u" if value.type.kind == "uint" else ""
    extremes = {"minimum": f"{sign}min", "maximum": f"{sign}max"}
    operation = extremes.get(combiner, combiner.removeprefix("bitwise_"))
    value.function.instruction(value.type, f"atomicrmw {operation} {address}, {value} {RELAXED}")
