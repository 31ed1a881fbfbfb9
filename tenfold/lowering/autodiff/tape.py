"""Brings primal values into the reverse blocks of loops and branches: recompute, or cache.

The VJP rules have used primal values as if they were in reach. Each one that a reverse block still
uses is recomputed at the start of that block, or else cached: the forward block stores it on a
*tape* each time that it runs. So only what the rules need takes memory.

    scf.for %i = 0 to %n {                      scf.for %j = 0 to %n {
      store %x, %tape[%i]                         %x = load %tape[%n - 1 - %j]     // cached
      %y = sin %x                                 %y = sin %x                      // recomputed
      %z = multiply %y, %x                        ...
    }                                           }

Each cached value has a tape of its own. If its size and the trip counts around it are known before
the outermost loop, the tape is one allocation, indexed by the counters. Otherwise it is a stack,
which grows by one chunk for each run of the largest loop nest whose needs are known at its start.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from xdsl.dialects import scf
from xdsl.dialects.builtin import IndexType, MemRefType, TensorType
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.traits import is_side_effect_free

from tenfold.dialect.builder import OpBuilder, erase_dead
from tenfold.dialect.control_flow import block_of, blocks_of, host_ops
from tenfold.dialect.expr import Expr
from tenfold.dialect.layout import Layout, buffer_type
from tenfold.dialect.sizes import Dim, Size
from tenfold.dialect.tensor.gradients import IdentityOp
from tenfold.dialect.tensor.matmul import MatmulOp
from tenfold.dialect.tensor.reductions import AlongAxesOp
from tenfold.dialect.tensor.references import ViewOp, root_of
from tenfold.dialect.tensor.reindexing import ReindexOp
from tenfold.dialect.tensor.values import BroadcastOp, ConvertOp, constant_value
from tenfold.dialect.types import dtype_of, extents_of
from tenfold.lowering.autodiff.activity import Read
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

Blocks = Mapping[Block, Block]


def erase_dead_values(parent: Operation) -> None:
    """Erase the reads and pure ops whose results are unused, so that nothing is cached for them."""

    def is_removable(op: Operation) -> bool:
        is_unused = op.results and not op.regions and all(not v.first_use for v in op.results)
        return bool(is_unused) and (isinstance(op, Read) or is_side_effect_free(op))

    erase_dead(host_ops(parent), is_removable)


def recompute_or_cache(
    flow: Operation, reverse_of: Blocks, is_unchanged: Callable[[SSAValue], bool]
) -> None:
    """Give each reverse block of a loop or a branch the primal values that it uses.

    `is_unchanged` says if a reference from outside still holds what the forward op read.
    """
    top = flow.parent
    assert top is not None
    for block in reversed(blocks_of(flow)):  # an inner one may need more from those around it
        if block in reverse_of:
            _RecomputeOrCache(block, top, reverse_of, is_unchanged).run()


class _RecomputeOrCache:
    """The choice for the values of one forward block, and the rewrite of its reverse block."""

    def __init__(
        self, block: Block, top: Block, reverse_of: Blocks, is_unchanged: Callable[[SSAValue], bool]
    ) -> None:
        self._block, self._top, self._reverse_of = block, top, reverse_of
        self._reverse, self._is_unchanged = reverse_of[block], is_unchanged
        self._values = [*block.args, *(result for op in block.ops for result in op.results)]
        is_counted = isinstance(op_around(block), scf.ForOp)
        self._counter = block.args[0] if is_counted else None

    def run(self) -> None:
        pending = self._used_in(self._reverse)
        worth_caching = self._worth_caching(set(pending))
        found: dict[SSAValue, SSAValue] = {}
        code: dict[SSAValue, Block] = {}
        while pending:
            if (value := pending.pop()) not in found:
                location = getattr(value.owner, "location", None)
                builder = OpBuilder(code.setdefault(value, Block()), location=location)
                found[value] = self._fetch(value, builder, is_cached=value in worth_caching)
                pending += self._used_in(builder.block)
        start = at_start(self._reverse)
        for value in filter(code.__contains__, self._values):
            for op in list(code[value].ops):
                op.detach()
                self._reverse.insert_op_before(op, start.next_op)  # type: ignore[arg-type]
        for op in self._reverse.walk():
            if any(operand in found for operand in op.operands):
                op.operands = [found.get(operand, operand) for operand in op.operands]

    def _used_in(self, block: Block) -> list[SSAValue]:
        operands = (operand for op in block.walk() for operand in op.operands)
        return [value for value in dict.fromkeys(operands) if block_of(value) is self._block]

    def _can_recompute(self, value: SSAValue) -> bool:
        op = value.owner
        if isinstance(op, Block) or op.regions or isinstance(op, MatmulOp | AlongAxesOp):
            return False
        if isinstance(op, Read):
            return self._is_unchanged(op.operands[0])
        return isinstance(op, IdentityOp) or is_side_effect_free(op)

    def _worth_caching(self, needed: set[SSAValue]) -> set[SSAValue]:
        """The values to cache: one that would take several new tapes to recompute gets its own."""
        chosen: set[SSAValue] = set()
        sources: dict[SSAValue, list[SSAValue]] = {}
        for value in self._values:
            if value is self._counter or isinstance(value.type, MemRefType):
                continue
            missing = [value]
            if isinstance(op := value.owner, Operation) and self._can_recompute(value):
                below = (source for operand in op.operands for source in sources.get(operand, ()))
                is_tensor = isinstance(value.type, TensorType)  # then scalars hardly count
                missing = [
                    source
                    for source in dict.fromkeys(below)
                    if source not in chosen
                    and (not is_tensor or isinstance(source.type, TensorType))
                ][:2]
            if value in needed and missing:
                is_copy = isinstance(op, BroadcastOp | ReindexOp | ConvertOp)
                is_better = len(missing) > 1 and not (is_copy or isinstance(value.type, IndexType))
                chosen.update([value] if is_better else missing)
                missing = []
            sources[value] = missing
        return chosen

    def _fetch(self, value: SSAValue, builder: OpBuilder, *, is_cached: bool) -> SSAValue:
        if value is self._counter:
            trips = Expr(builder, op_around(self._reverse).operands[1])
            return (trips - 1 - Expr(builder, self._reverse.args[0])).value
        if is_cached or not self._can_recompute(value):
            return _cache(value, self._top, self._reverse_of, builder)
        assert isinstance(value.owner, Operation)
        return builder.value(value.owner.clone())


def _cache(value: SSAValue, top: Block, reverse_of: Blocks, reader: OpBuilder) -> SSAValue:
    """Store a value on a tape where it is defined, and give it as `reader` loads it again."""
    block, dtype, layout = block_of(value), dtype_of(value.type), Layout.dense(extents_of(value))
    assert block is not None
    after = block.first_op if isinstance(value.owner, Block) else value.owner.next_op
    assert after is not None
    writer, path = OpBuilder.before(after), blocks_down_to(block, top)
    depth = _depth_of_chunks(path, layout.size)
    opener = writer if depth == len(path) else OpBuilder.before(op_around(path[depth]))
    amount, offset = layout.size, 0
    if depth < len(path):
        amount = _not_negative(opener, amount)
    for inner in reversed(path[depth:]):
        if isinstance(loop := op_around(inner), scf.ForOp):
            offset += Size.of(inner.args[0]) * amount  # type: ignore[assignment]
            amount *= _not_negative(opener, _trips_of(loop))
    if depth == 0:
        if amount == 0:  # the block never runs, but its view must be valid
            amount = layout.size if layout.is_static else 1
        filling = final = root_of(opener.allocate(dtype, Layout.dense((amount,)), "tape"))
        start = start_again = 0
    else:
        filling, start, final, height = _push(path[:depth], opener, dtype, amount)
        again = reader if depth == len(path) else at_start(reverse_of[path[depth - 1]])
        start_again = _pop([reverse_of[outer] for outer in path[:depth]], again, height, amount)
    expr = Expr(writer, value)
    if not isinstance(value.type, TensorType):
        store(expr, filling, start + offset)
        return load(reader, final, start_again + offset).value
    expr.write(expr.view(filling, layout.moved(start + offset)))
    expr = Expr(reader, value)
    return expr.read(expr.view(final, layout.moved(start_again + offset))).value


def _trips_of(loop: scf.ForOp) -> Dim:
    number = constant_value(loop.ub)
    return Size.of(loop.ub) if number is None else int(number)


def _not_negative(builder: OpBuilder, size: Dim) -> Any:
    if not isinstance(size, Size):
        return max(size, 0)
    return Size.of(Expr.of_size(builder, size).maximum(0).value)


def _depth_of_chunks(path: list[Block], amount: Dim) -> int:
    """How many of the blocks lie around the point where room on the tape is set aside."""
    for depth in reversed(range(len(path))):
        op = op_around(path[depth])
        if isinstance(op, scf.ForOp):
            amount *= _trips_of(op)
            fits = not any(op.is_ancestor(s.owner) for s in getattr(amount, "symbols", ()))
        elif isinstance(op, scf.IfOp) and not isinstance(amount, Size):
            repeats = not all(isinstance(op_around(outer), scf.IfOp) for outer in path[:depth])
            fits = amount <= MAX_IDLE_ELEMENTS or not repeats
        else:
            fits = False
        if not fits or amount == 0:
            return depth + 1
    return 0


def _push(
    path: list[Block], builder: OpBuilder, dtype: np.dtype, amount: Dim
) -> tuple[SSAValue, Any, SSAValue, SSAValue]:
    """Reserve a chunk. Gives the stack and its start there, and the final stack and height."""
    outside, inside = OpBuilder.before(op_around(path[0])), list[SSAValue]()
    empty = outside.value(ViewOp.of_buffer(outside.allocate(dtype, Layout.dense((1,)), "tape")))
    zero = Expr.of_size(outside, 0).value

    def push(state: Values) -> Values:
        height = Expr(builder, state[2]) + amount
        stack, capacity = _with_room(state, height)
        inside.extend((stack, state[2]))
        return stack, capacity, height.value

    stack, _, height = threaded(path, [empty, zero, zero], push)
    return inside[0], Size.of(inside[1]), stack, height


def _with_room(state: Values, wanted: Expr) -> Values:
    """The stack and its capacity, after a copy to twice the wanted size if it is too small."""
    (stack, capacity, height), builder = state, wanted.builder
    inner, dtype = builder.detached(), dtype_of(stack.type)
    room, used = Expr(inner, wanted.value) * 2, Layout.dense((Size.of(height),))
    larger = root_of(inner.allocate(dtype, Layout.dense((Size.of(room.value),)), "tape"))
    room.read(room.view(stack, used)).write(room.view(larger, used))
    inner.insert(scf.YieldOp(larger, room.value))
    regions = Region(inner.block), Region(Block([scf.YieldOp(stack, capacity)]))
    is_full = wanted > Expr(builder, capacity)
    types = [buffer_type(dtype), capacity.type]
    return builder.insert(scf.IfOp(is_full.value, types, *regions)).results


def _pop(path: list[Block], builder: OpBuilder, height: SSAValue, amount: Dim) -> Any:
    """Release a chunk. Gives the chunk's start in the innermost block."""
    inside: list[SSAValue] = []

    def pop(state: Values) -> Values:
        inside.append((Expr(builder, state[0]) - amount).value)
        return inside

    threaded(path, [height], pop)
    return Size.of(inside[0])
