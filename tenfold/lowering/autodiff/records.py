"""Memory in which a forward block leaves a value each time that it runs, for its mirror image.

Where the trip counts around it and its own size are known before the outermost loop, that is one
allocation, indexed by the counters. Otherwise it is a stack that grows, by one chunk for each run
of the largest nest of loops whose needs are known when it starts.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from xdsl.dialects import scf
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Block, Operation, Region, SSAValue

from tenfold.dialect.builder import Cursor
from tenfold.dialect.control_flow import block_of
from tenfold.dialect.expr import Formula
from tenfold.dialect.layout import Layout, buffer_type
from tenfold.dialect.sizes import Size
from tenfold.dialect.tensor.references import ViewOp, root_of
from tenfold.dialect.tensor.values import constant_value
from tenfold.dialect.types import dtype_of, extents_of
from tenfold.lowering.autodiff.shadow import load, store
from tenfold.lowering.transforms.loop_carried import (
    Values,
    at_start,
    blocks_down_to,
    op_around,
    threaded,
)

# In a loop, a branch gets room for up to this many elements whether or not it is taken.
MAX_IDLE_ELEMENTS = 64


def record(value: SSAValue, top: Block, mirrors: Mapping[Block, Block], reader: Cursor) -> SSAValue:
    """Store a value where it is defined, and give it as `reader` loads it in the mirror image."""
    block, dtype, layout = block_of(value), dtype_of(value.type), Layout.dense(extents_of(value))
    assert block is not None
    after = block.first_op if isinstance(value.owner, Block) else value.owner.next_op
    assert after is not None
    writer, path = Cursor.before(after), blocks_down_to(block, top)
    depth = _depth_of_chunks(path, layout.size)
    opener = writer if depth == len(path) else Cursor.before(op_around(path[depth]))
    amount, place = layout.size, 0
    if depth < len(path):
        amount = _not_negative(opener, amount)
    for inner in reversed(path[depth:]):
        if isinstance(loop := op_around(inner), scf.ForOp):
            place += Size.of(inner.args[0]) * amount
            amount *= _not_negative(opener, _trips_of(loop))
    if depth == 0:
        if amount == 0:  # the block never runs, but its view must be valid
            amount = layout.size if layout.is_static else 1
        filling = filled = root_of(opener.allocate(dtype, Layout.dense((amount,)), "tape"))
        start = start_again = 0
    else:
        filling, start, filled, height = _push(path[:depth], opener, dtype, amount)
        again = reader if depth == len(path) else at_start(mirrors[path[depth - 1]])
        start_again = _pop([mirrors[outer] for outer in path[:depth]], again, height, amount)
    formula = Formula(writer, value)
    if not isinstance(value.type, TensorType):
        store(formula, filling, start + place)
        return load(reader, filled, start_again + place).value
    formula.write(formula.view(filling, layout.moved(start + place)))
    formula = Formula(reader, value)
    return formula.read(formula.view(filled, layout.moved(start_again + place))).value


def _trips_of(loop: scf.ForOp) -> Any:
    number = constant_value(loop.ub)
    return Size.of(loop.ub) if number is None else int(number)


def _not_negative(cursor: Cursor, size: Any) -> Any:
    if not isinstance(size, Size):
        return max(size, 0)
    return Size.of(Formula.of_size(cursor, size).maximum(0).value)


def _depth_of_chunks(path: list[Block], amount: Any) -> int:
    """How many of the blocks lie around the place where room is set aside."""
    for depth in reversed(range(len(path))):
        op = op_around(path[depth])
        if isinstance(op, scf.ForOp):
            amount *= _trips_of(op)
            fits = not any(_is_inside(op, s) for s in getattr(amount, "symbols", ()))
        elif isinstance(op, scf.IfOp) and not isinstance(amount, Size):
            repeats = not all(isinstance(op_around(outer), scf.IfOp) for outer in path[:depth])
            fits = amount <= MAX_IDLE_ELEMENTS or not repeats
        else:
            fits = False
        if not fits or amount == 0:
            return depth + 1
    return 0


def _is_inside(op: Operation, value: SSAValue) -> bool:
    return op.is_ancestor(value.owner)


def _push(
    path: list[Block], cursor: Cursor, dtype: np.dtype, amount: Any
) -> tuple[SSAValue, Any, SSAValue, SSAValue]:
    """The stack and the chunk's start in the innermost block; and the final stack and height."""
    outside, inside = Cursor.before(op_around(path[0])), list[SSAValue]()
    empty = outside.value(ViewOp.of_buffer(outside.allocate(dtype, Layout.dense((1,)), "tape")))
    zero = Formula.of_size(outside, 0).value

    def push(state: Values) -> Values:
        height = Formula(cursor, state[2]) + amount
        stack, capacity = _with_room(state, height)
        inside.extend((stack, state[2]))
        return stack, capacity, height.value

    stack, _, height = threaded(path, [empty, zero, zero], push)
    return inside[0], Size.of(inside[1]), stack, height


def _with_room(state: Values, wanted: Formula) -> Values:
    """A stack that is too small is copied to one of twice the size that is wanted."""
    (stack, capacity, height), cursor = state, wanted.cursor
    inner, dtype = Cursor(Block()), dtype_of(stack.type)
    inner.location = cursor.location
    room, used = Formula(inner, wanted.value) * 2, Layout.dense((Size.of(height),))
    larger = root_of(inner.allocate(dtype, Layout.dense((Size.of(room.value),)), "tape"))
    room.read(room.view(stack, used)).write(room.view(larger, used))
    inner.insert(scf.YieldOp(larger, room.value))
    regions = Region(inner.block), Region(Block([scf.YieldOp(stack, capacity)]))
    is_full = wanted > Formula(cursor, capacity)
    return cursor.insert(
        scf.IfOp(is_full.value, [buffer_type(dtype), capacity.type], *regions)
    ).results


def _pop(path: list[Block], cursor: Cursor, height: SSAValue, amount: Any) -> Any:
    """The chunk's start in the innermost block."""
    inside: list[SSAValue] = []

    def pop(state: Values) -> Values:
        inside.append((Formula(cursor, state[0]) - amount).value)
        return inside

    threaded(path, [height], pop)
    return Size.of(inside[0])
