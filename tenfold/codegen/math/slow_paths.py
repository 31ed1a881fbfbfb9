"""Branches for rare inputs. They replace only the lanes that need it.

Any lane count is correct, but use a power of two: LLVM moves other vectors from one basic block
to the next a lane at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from math import gcd
from operator import or_

from tenfold.llvm.builder import LValue, Module, Value
from tenfold.llvm.operations import advance, select, vector_of
from tenfold.llvm.types import I64, POINTER, Type

_REGISTER_BITS = 256

Emit = Callable[..., Sequence[Value]]


def patch(usual: Value, compute: Callable[[], Value], *reasons: Value) -> Value:
    """`compute()` in the lanes where any of the masks `reasons` is set, and `usual` in the rest.

    The computation is skipped if there is no such lane.
    """
    return patch_all([usual], lambda: [compute()], *reasons)[0]


def patch_all(
    usual: Sequence[Value], compute: Callable[[], Sequence[Value]], *reasons: Value
) -> list[Value]:
    """`patch` for several values at once."""
    function = usual[0].function
    slots = [function.variable(value) for value in usual]
    with function.when(any_lane(usual[0].type.bits, *reasons), rarely=True):
        for slot, old, new in zip(slots, usual, compute(), strict=True):
            slot.set(select(reduce(or_, reasons), new, old))
    return [slot.get() for slot in slots]


def any_lane(bits: int, *masks: Value) -> Value:
    """Whether any lane is set in any of the masks, which compared values that are `bits` wide.

    For a mask of several registers, `Value.any` packs them all, and it is quicker to OR them.
    They are ORed as bytes, or else LLVM would see through this and go back to packing.
    """
    lanes, function = masks[0].type.lanes, masks[0].function
    if lanes is None:
        return reduce(or_, masks).any()
    byte_count = lanes * bits // 8
    as_bytes, width = Type("int", 8, byte_count), gcd(byte_count, _REGISTER_BITS // 8)
    merged = []
    for mask in masks:
        filled = -mask.to(Type("int", bits))
        flags = function.instruction(as_bytes, f"bitcast {filled} to {as_bytes}")
        starts = range(0, byte_count, width)
        merged.append(reduce(or_, (flags.shuffle(range(i, i + width)) for i in starts)))
    return (reduce(or_, merged) < 0).any()


def out_of_line(
    emit: Emit, arguments: Sequence[Value], results: int, *, scalar: bool = False
) -> list[Value]:
    """`emit(*arguments)`, in a cold function that loops over registers, or over lanes if `scalar`.

    This is for long slow paths: LLVM compiles one narrow copy, however many uses and lanes there
    are. The arguments and the results all have one type.
    """
    function, type = arguments[0].function, arguments[0].type
    if (lanes := type.lanes) is None:
        return _call_in_registers(emit, arguments, results)
    width = 1 if scalar else gcd(lanes, _REGISTER_BITS // type.bits)
    piece = type.with_lanes(None if width == 1 else width)
    name = f"tenfold_{emit.__name__.strip('_')}_{piece.suffix}"
    if name not in function.module.functions:
        _define_loop(function.module, name, emit, piece, len(arguments))
    # The scratch space has a row for each argument, and the results overwrite the rows.
    row_count = max(len(arguments), results)
    scratch = function.stack_array(type.element, row_count * lanes)
    rows = [LValue(advance(scratch, row * lanes, type.element), type) for row in range(row_count)]
    for row, argument in zip(rows, arguments, strict=False):
        row.set(argument)
    function.call_void(name, scratch, lanes)
    return [row.get() for row in rows[:results]]


def _call_in_registers(emit: Emit, arguments: Sequence[Value], results: int) -> list[Value]:
    """`out_of_line` for scalars, with no scratch space: on a GPU that would be slow memory."""
    caller, type = arguments[0].function, arguments[0].type
    name, packed = f"tenfold_one_{emit.__name__.strip('_')}_{type.suffix}", type.with_lanes(results)
    if name not in caller.module.functions:
        types = [type] * len(arguments)
        function = caller.module.define(name, packed, types, attributes="noinline cold")
        function.ret(vector_of(emit(*function.parameters)))
    return caller.call(name, packed, *arguments).each_lane()


def _define_loop(module: Module, name: str, emit: Emit, piece: Type, arity: int) -> None:
    function = module.define(name, None, [POINTER, I64], attributes="noinline cold")
    scratch, lanes = function.parameters
    with function.count(0, lanes, piece.lanes or 1) as lane:

        def in_row(row: int) -> LValue:
            return LValue(advance(scratch, lanes * row + lane, piece.element), piece)

        for row, result in enumerate(emit(*(in_row(row).get() for row in range(arity)))):
            in_row(row).set(result)
