"""Branches for rare inputs. They replace only the lanes that need it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from math import gcd
from operator import or_

from tenfold.jit.builder import Cell, Module, advance, item
from tenfold.jit.values import I64, POINTER, Type, Value, select

_REGISTER_BITS = 256


def any_lane(mask: Value, bits: int) -> Value:
    """`mask.any()`, for a comparison of values that are `bits` wide.

    Merging the mask's registers first saves LLVM from packing all of them into one integer.
    """
    if mask.type.lanes is None:
        return mask
    width = gcd(mask.type.lanes, _REGISTER_BITS // bits)
    starts = range(0, mask.type.lanes, width)
    return reduce(or_, (mask.shuffle(range(start, start + width)) for start in starts)).any()


def patch(usual: Value, rare: Value, compute: Callable[[], Value]) -> Value:
    """`select(rare, compute(), usual)`, which skips the computation if no lane is rare."""
    return patch_all([usual], rare, lambda: [compute()])[0]


def patch_all(
    usual: Sequence[Value], rare: Value, compute: Callable[[], Sequence[Value]]
) -> list[Value]:
    """`patch` for several values at once."""
    function = rare.function
    cells = [function.variable(value) for value in usual]
    with function.when(any_lane(rare, usual[0].type.bits), rarely=True):
        for cell, old, new in zip(cells, usual, compute(), strict=True):
            cell.set(select(rare, new, old))
    return [cell.get() for cell in cells]


def lane_by_lane(
    emit: Callable[..., Sequence[Value]], arguments: Sequence[Value], results: int
) -> list[Value]:
    """Apply `emit` to each lane in a loop, in a cold function that the module holds once.

    This is for long slow paths: LLVM compiles one scalar copy, however many uses and lanes there
    are. The arguments and the results all have one type.
    """
    function, type = arguments[0].function, arguments[0].type
    name = f"tenfold_{emit.__name__.strip('_')}_{type.element.suffix}"
    if name not in function.module.functions:
        _define_lane_loop(function.module, name, emit, type.element, len(arguments))
    # The scratch space has a row for each argument, and the results overwrite the rows.
    lanes, row_count = type.lanes or 1, max(len(arguments), results)
    scratch = function.stack_array(type.element, row_count * lanes)
    rows = [Cell(advance(scratch, row * lanes, type.element), type) for row in range(row_count)]
    for row, argument in zip(rows, arguments, strict=False):
        row.set(argument)
    function.call_void(name, scratch, lanes)
    return [row.get() for row in rows[:results]]


def _define_lane_loop(
    module: Module, name: str, emit: Callable[..., Sequence[Value]], element: Type, arity: int
) -> None:
    function = module.define(name, None, [POINTER, I64], attributes="noinline cold optsize")
    scratch, lanes = function.parameters
    with function.count(0, lanes) as lane:
        arguments = [item(scratch, lanes * row + lane, element).get() for row in range(arity)]
        for row, result in enumerate(emit(*arguments)):
            item(scratch, lanes * row + lane, element).set(result)
