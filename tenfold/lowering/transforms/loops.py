"""Building and reading the loop nests of the loops and target stages."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from xdsl.dialects import arith, memref, scf, vector
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    ArrayAttr,
    DenseArrayBase,
    IntegerAttr,
    StringAttr,
    UnitAttr,
    i32,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.traits import is_side_effect_free
from xdsl.utils.exceptions import VerifyException

from tenfold.dialect.builder import Cursor, known_index
from tenfold.dialect.elementwise import ELEMENTWISE_OPS, primitive_of
from tenfold.dialect.kernel.atomic import AtomicOp
from tenfold.dialect.layout import Index, buffer_type, join_indices, memref_type, split_indices
from tenfold.dialect.primitives import PRIMITIVES
from tenfold.dialect.syntax import memref_of, numbers
from tenfold.dialect.tensor.indexed import GatherOp
from tenfold.dialect.tensor.reductions import identity_of
from tenfold.dialect.tensor.references import AllocOp
from tenfold.dialect.types import INDEX, dtype_of, kind_of

# On an `scf.for`: its iterations may run in any order, or at once.
PARALLEL = "tenfold.parallel"
# The same, except that each carried value starts at the identity of the listed combiner, and is
# combined with one term in each iteration.
FOLD = "tenfold.fold"
# On an `scf.for` with step 1: run this many iterations as one vector. Its bounds are a multiple
# of that apart, or else the upper one is the size of every view that the loop indexes.
LANES = "tenfold.lanes"
# With that: what is left after the whole vectors runs in a loop of its own, this many at a time.
# Without it, one loop tests at each access whether the vector is whole.
TAIL_LANES = "tenfold.tail_lanes"
# On a view: its loads stay in their loops, since their elements exist only if those run.
PINNED = "tenfold.pinned"

# An extent or a stride up to this is built into the code: it is too short for a vector.
TINY_EXTENT = 4

Access = memref.LoadOp | memref.StoreOp
Load = memref.LoadOp | vector.TransferReadOp | GatherOp
Store = memref.StoreOp | vector.TransferWriteOp | AtomicOp


def is_tiny(index: Index) -> bool:
    return isinstance(index, int) and 0 < index <= TINY_EXTENT


def new_loop(
    cursor: Cursor,
    start: Index,
    stop: Index,
    step: Index = 1,
    name: str | None = None,
    carried: Sequence[SSAValue] = (),
) -> tuple[scf.ForOp, Cursor]:
    """Insert an empty loop, and give it with a cursor inside its body."""
    end, types = scf.YieldOp.create(), [value.type for value in carried]
    block = Block([end], arg_types=[INDEX, *types])
    block.args[0].name_hint = name
    operands = [*map(cursor.index, (start, stop, step)), *carried]
    loop = scf.ForOp.create(operands=operands, result_types=types, regions=[Region(block)])
    return cursor.insert(loop), cursor.inside(block, end)


def define_bounds(cursor: Cursor, *bounds: Index) -> None:
    """Before a nest is built. A constant between two of its loops would end the `parallel_nest`."""
    for number in (0, 1, *bounds):
        cursor.index(number)


def new_parallel_loop(
    cursor: Cursor, stop: Index, name: str | None, start: Index = 0
) -> tuple[SSAValue, Cursor]:
    loop, inside = new_loop(cursor, start, stop, name=name)
    loop.attributes[PARALLEL] = UnitAttr()
    return index_of(loop), inside


def new_fold(
    cursor: Cursor,
    stop: Index,
    name: str | None,
    combiners: Sequence[str],
    like: Iterable[SSAValue],
) -> tuple[scf.ForOp, Cursor]:
    """A loop whose results have the types of `like`. `finish_fold` gives it its terms."""
    pairs = zip(combiners, like, strict=True)
    starts = [cursor.constant(identity_of(c, dtype_of(value.type))) for c, value in pairs]
    loop, inside = new_loop(cursor, 0, stop, 1, name, starts)
    loop.attributes[FOLD] = ArrayAttr(map(StringAttr, combiners))
    return loop, inside


def finish_fold(loop: scf.ForOp, terms: Iterable[SSAValue]) -> None:
    cursor = Cursor.before(end_of(loop))
    steps = zip(combiners_of(loop), carried_by(loop), terms, strict=True)
    end_of(loop).operands = [compute(cursor, name, total, term) for name, total, term in steps]


def running_start(combiner: str, dtype: np.dtype) -> np.generic:
    """A running sum starts at -0.0, which keeps the sign of a total that is zero."""
    is_float_sum = combiner == "add" and kind_of(dtype) == "f"
    start: np.generic = dtype.type(-0.0) if is_float_sum else identity_of(combiner, dtype)
    return start


def new_tiles(
    cursor: Cursor, stops: Sequence[Index], sizes: Sequence[Index]
) -> tuple[list[tuple[SSAValue, Index]], Cursor]:
    """An `scf.parallel` over tiles. Gives each axis's bounds in a tile, and a cursor there."""
    end = scf.ReduceOp()
    block = Block([end], arg_types=[INDEX] * len(stops))
    starts, limits, steps = ([cursor.index(n) for n in p] for p in ([0] * len(stops), stops, sizes))
    cursor.insert(scf.ParallelOp(starts, limits, steps, Region(block)))
    inside = cursor.inside(block, end)
    bounds: list[tuple[SSAValue, Index]] = []
    for start, size, limit in zip(block.args, sizes, limits, strict=True):
        start.name_hint = "start"
        bounds.append((start, inside.block_end(start, size, limit)))
    return bounds, inside


def new_if(cursor: Cursor, condition: SSAValue) -> Cursor:
    """Insert an `scf.if` with no `else`, and give a cursor inside it."""
    end = scf.YieldOp.create()
    block = Block([end])
    cursor.insert(scf.IfOp.create(operands=[condition], regions=[Region(block), Region()]))
    return cursor.inside(block, end)


def move(ops: Iterable[Operation], cursor: Cursor) -> None:
    """The ops keep their source locations."""
    location, cursor.location = cursor.location, None
    for op in ops:
        op.detach()
        cursor.insert(op)
    cursor.location = location


def new_buffer(cursor: Cursor, dtype: np.dtype, size: Index, name: str) -> SSAValue:
    """A temporary, for `tenfold-assign-buffers` to place."""
    alloc = AllocOp.create(operands=[cursor.index(size)], result_types=[buffer_type(dtype)])
    return cursor.value(alloc, name)


def new_view(
    cursor: Cursor,
    buffer: SSAValue,
    sizes: Sequence[Index],
    strides: Sequence[Index],
    offset: Index = 0,
) -> SSAValue:
    (starts, shape, steps), dynamic = zip(
        *map(split_indices, ([offset], sizes, strides)), strict=True
    )
    # xDSL's own constructor takes three times as long, and a view is the commonest op.
    cast = memref.ReinterpretCastOp.create(
        operands=[buffer, *itertools.chain(*dynamic)],
        result_types=[memref_type(dtype_of(buffer.type), tuple(shape), tuple(steps), *starts)],
        properties={
            "static_offsets": numbers(starts),
            "static_sizes": numbers(shape),
            "static_strides": numbers(steps),
            "operandSegmentSizes": _segments(1, *map(len, dynamic)),
        },
    )
    return cursor.value(cast, f"{buffer.name_hint or 'buffer'}_view")


@cache
def _segments(*counts: int) -> Attribute:
    return DenseArrayBase.from_list(i32, counts)


def load(cursor: Cursor, view: SSAValue, indices: Sequence[Index]) -> SSAValue:
    operands, type = [view, *map(cursor.index, indices)], memref_of(view).element_type
    return cursor.value(memref.LoadOp.create(operands=operands, result_types=[type]))


def store(cursor: Cursor, value: SSAValue, view: SSAValue, indices: Sequence[Index]) -> None:
    cursor.insert(memref.StoreOp.create(operands=[value, view, *map(cursor.index, indices)]))


def compute(cursor: Cursor, name: str, *operands: SSAValue) -> SSAValue:
    """An elementwise primitive, in its upstream spelling if it has one for these operands."""
    upstream, type = PRIMITIVES[name].upstream, operands[0].type
    if upstream is not None and kind_of(dtype_of(type)) == "f":
        return cursor.value(upstream.create(operands=operands, result_types=[type]))
    return cursor.value(ELEMENTWISE_OPS[name].of(*operands))


def computes(op: Operation, name: str) -> bool:
    """Whether it is this primitive, in either spelling."""
    return primitive_of(op) is PRIMITIVES[name]


def index_of(loop: scf.ForOp) -> SSAValue:
    return loop.body.block.args[0]


def carried_by(loop: scf.ForOp) -> Sequence[SSAValue]:
    return loop.body.block.args[1:]


def end_of(loop: scf.ForOp) -> Operation:
    assert loop.body.block.last_op is not None
    return loop.body.block.last_op


def body_of(loop: scf.ForOp | scf.ParallelOp) -> list[Operation]:
    """The loop's ops, less its terminator."""
    return list(loop.body.block.ops)[:-1]


def combiners_of(loop: scf.ForOp) -> list[str]:
    """Empty unless the loop is a fold."""
    names = loop.attributes.get(FOLD, ArrayAttr([]))
    found = (
        [n.data for n in names if isinstance(n, StringAttr)] if isinstance(names, ArrayAttr) else []
    )
    if FOLD in loop.attributes and (
        len(found) != len(loop.results) or set(found) - set(PRIMITIVES)
    ):
        raise VerifyException(f"{FOLD} must name a combiner for each result, but is {names}")
    return found


def lanes_of(op: Operation, name: str = LANES) -> int | None:
    if not isinstance(op, scf.ForOp) or (lanes := op.attributes.get(name)) is None:
        return None
    if not isinstance(lanes, IntegerAttr) or not 1 <= lanes.value.data <= 1024:
        raise VerifyException(f"{name} must be between 1 and 1024, but is {lanes}")
    return lanes.value.data


class Width(NamedTuple):
    lanes: int
    tail_lanes: int | None = None

    def mark(self, loop: scf.ForOp) -> None:
        loop.attributes[LANES] = IntegerAttr(self.lanes, i64)
        if self.tail_lanes is not None:
            loop.attributes[TAIL_LANES] = IntegerAttr(self.tail_lanes, i64)


def parallel_nest(op: Operation) -> list[scf.ForOp]:
    """The parallel loops, each directly inside the last, that start at `op`."""
    nest: list[scf.ForOp] = []
    while (
        isinstance(op, scf.ForOp)
        and PARALLEL in op.attributes
        and (known_index(op.lb), known_index(op.step), len(op.results)) == (0, 1, 0)
        and not (nest and nest[0].is_ancestor(op.ub.owner))
    ):
        nest.append(op)
        if len(body := body_of(op)) != 1:
            break
        (op,) = body
    return nest


def most_trips(loop: scf.ForOp) -> Index:
    """A bound on `ub - lb` that is known outside the nest: the extent, or the size of a block."""
    stop = loop.ub.owner
    if isinstance(stop, arith.MinSIOp) and isinstance(end := stop.lhs.owner, arith.AddiOp):
        return known_index(end.rhs)
    return known_index(loop.ub)


def divisor_of(index: SSAValue) -> int:
    """A number that the index is plainly a multiple of. That of 0 is 0."""
    if isinstance(number := known_index(index), int):
        return abs(number)
    if isinstance(op := index.owner, arith.MuliOp):
        return divisor_of(op.lhs) * divisor_of(op.rhs)
    return math.gcd(*map(divisor_of, op.operands)) if isinstance(op, arith.AddiOp) else 1


def buffer_of(view: SSAValue) -> SSAValue:
    return (
        buffer_of(view.owner.source) if isinstance(view.owner, memref.ReinterpretCastOp) else view
    )


def pin(view: SSAValue) -> None:
    assert isinstance(view.owner, memref.ReinterpretCastOp)
    view.owner.attributes[PINNED] = UnitAttr()


def is_pinned(view: SSAValue) -> bool:
    return isinstance(view.owner, Operation) and PINNED in view.owner.attributes


def buffers_touched(parent: Operation) -> tuple[set[SSAValue], set[SSAValue]]:
    """Those that are loaded from, and those that are stored to."""
    loaded, stored = set(), set()
    for op in parent.walk():
        if isinstance(op, Store):
            stored.add(buffer_of(op.operands[1]))
        elif isinstance(op, Load):
            loaded.add(buffer_of(op.operands[0]))
    return loaded, stored


def is_arithmetic(op: Operation) -> bool:
    """Whether it only computes a number or a view, and so may run wherever that is used."""
    is_pure = isinstance(op, memref.ReinterpretCastOp) or is_side_effect_free(op)
    return is_pure and bool(op.results) and not op.regions


def stride_along(access: Access, index: SSAValue) -> int:
    """Elements moved when `index` grows by one; DYNAMIC_INDEX if only known at run time."""
    strides = memref_of(access.memref).get_strides() or ()
    for stride, used in zip(strides, access.indices, strict=False):
        if used is index:
            return DYNAMIC_INDEX if stride is None else stride
    return 0


def dependents(ops: Iterable[Operation], value: SSAValue) -> set[SSAValue]:
    """`value`, and what `ops` compute from it. Nested ops must be listed too."""
    found = {value}
    for op in ops:
        if any(not found.isdisjoint(inner.operands) for inner in op.walk()):
            found.update(op.results)
    return found


def cost_of(op: Operation) -> int:
    primitive = primitive_of(op)
    return 1 if primitive is None else primitive.cost


def work_of(cursor: Cursor, ops: Iterable[Operation]) -> Index:
    """Roughly the instructions that `ops` take, computed at `cursor` from their loops' extents."""
    flat, looped = 0, []
    for op in ops:
        if isinstance(op, scf.ForOp):
            trips = cursor.divide_up(most_trips(op), lanes_of(op) or known_index(op.step))
            looped.append(cursor.multiply(trips, work_of(cursor, body_of(op))))
        else:
            flat += cost_of(op)
    total: Index = flat
    for part in looped:
        total = cursor.add(total, part)
    return total


def layout_of_view(op: memref.ReinterpretCastOp) -> tuple[Index, list[Index], list[Index]]:
    """Its offset, sizes and strides."""
    (offset,) = join_indices(op.static_offsets.get_values(), op.offsets)
    sizes = join_indices(op.static_sizes.get_values(), op.sizes)
    return offset, sizes, join_indices(op.static_strides.get_values(), op.strides)
