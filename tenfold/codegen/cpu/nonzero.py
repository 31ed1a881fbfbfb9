"""The code for `tenfold.list_places`: a word of the mask becomes bits, and each set bit a place."""

from __future__ import annotations

from tenfold.dialect.kernel.listing import WORD
from tenfold.llvm.builder import Cell, advance, item
from tenfold.llvm.values import BOOL, I64, U8, U64, Value, select, smaller


def list_places(mask: Value, length: Value, places: Value, room: Value) -> None:
    function = mask.function
    count = function.variable(length.like(0))
    with function.count(0, length, WORD) as start:
        word = (Cell(advance(mask, start), U8.with_lanes(WORD)).get() != 0).as_bits()
        last = (length - start - 1).to(U64)
        last_bit = last.like(1) << (last & (WORD - 1))
        bits = function.variable(select(last < WORD, word & (last_bit - 1) | last_bit, word))
        with function.loop() as exit_if:
            exit_if((left := bits.get()) == 0)
            lowest = function.call("llvm.cttz.i64", I64, left, function.constant(BOOL, 1))
            item(places, smaller(count.get(), room - 1)).set(start + lowest)
            count.set(count.get() + 1)
            bits.set(left & (left - 1))
