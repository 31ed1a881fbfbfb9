"""Keep the rows of a kernel that passes over them several times in registers, as for a softmax.

    tenfold.kernel (%i) in (4096) {             tenfold.kernel (%i) in (4096) {
                                                  %held = tenfold.alloc : memref<1000xf32>
                                                  tenfold.kernel (%j) in (1000) { %held[%j] = ... }
      maximum (%j) { load %x[1000 * %i + %j] }    maximum (%j) { load %held[%j] }
      add (%j) { load %x[1000 * %i + %j] ... }    add (%j) { load %held[%j] ... }
    }                                           } {tenfold.row_class = array<i64: 128, 2, 4>}

Registers cannot be indexed, so such code is compiled for a class of sizes. The loads all come
first, so that they are under way together.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.kernel.accesses import AccessOp, Address, LoadOp, StoreOp
from tenfold.dialect.kernel.atomic import AtomicOp
from tenfold.dialect.kernel.kernels import (
    GRANULE,
    LONE,
    MATMUL,
    SERIAL,
    SPLIT,
    KernelOp,
    granule_of,
)
from tenfold.dialect.layout import Layout
from tenfold.dialect.target.gpu import ACCESS_BYTES, MAX_THREADS, RowClass
from tenfold.dialect.target.persistent import blocks_for
from tenfold.dialect.tensor.references import AllocOp
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.kernel_facts import points_of
from tenfold.lowering.function_pass import SizedPass
from tenfold.lowering.transforms.loops import TINY_EXTENT

# Elements of a row for each thread, until the team is as large as a block can be.
ITEMS = 8
# A kernel with fewer takes little longer than its launch, and does better to serve all sizes.
MIN_ELEMENTS = 1 << 16
# This many adjacent threads cover a sector of the cache even with single elements.
MIN_TEAM = 8
# The 32-bit registers that held values may take. In the largest block, a thread has 64.
MAX_HELD_WORDS = 52


@dataclass(frozen=True)
class HoldRowsPass(SizedPass):
    name = "tenfold-cuda-hold-rows"

    def rewrite(self, function: FuncOp) -> None:
        for op in host_ops(function):
            if isinstance(op, KernelOp) and fits_registers(op):
                lanes = min(map(_lanes, op.inner_kernels))
                _load_first(op)
                _class_for(_length(op), lanes).mark(op)


def _length(kernel: KernelOp) -> int:
    return points_of(kernel.inner_kernels[0])


def _lanes(inner: KernelOp) -> int:
    sizes = [dtype_of(op.buffer.type).itemsize for op in _accesses(inner)]
    return min(granule_of(inner), ITEMS, ACCESS_BYTES // min(sizes, default=1))


def _accesses(kernel: KernelOp) -> list[AccessOp]:
    return [op for op in kernel.walk() if isinstance(op, AccessOp)]


def _power_of_two(least: float) -> int:
    return 1 << (math.ceil(least) - 1).bit_length()


def _class_for(length: int, lanes: int) -> RowClass:
    narrowest = min(MIN_TEAM, _power_of_two(length / lanes))
    team = min(max(_power_of_two(length / ITEMS), narrowest), MAX_THREADS)
    chunks = math.ceil(length / (team * lanes))
    if chunks * lanes <= ITEMS:
        return RowClass(team, _power_of_two(chunks), lanes)
    step = max(4 // lanes, 1)  # so that there are few classes
    return RowClass(team, -(-chunks // step) * step, lanes)


def fits_registers(kernel: KernelOp) -> bool:
    if not _passes_over_rows(kernel) or blocks_for(kernel):
        return False
    if _length(kernel) <= TINY_EXTENT or points_of(kernel) * _length(kernel) < MIN_ELEMENTS:
        return False
    size = _class_for(_length(kernel), 1)
    return size.chunks * _most_words_held(kernel) <= MAX_HELD_WORDS


def _passes_over_rows(kernel: KernelOp) -> bool:
    """Several times, along memory, and with buffers of which each thread only needs its part."""
    passes = kernel.inner_kernels
    if len(passes) < 2 or not kernel.axes or kernel.results or kernel.sequential:
        return False
    if SERIAL in kernel.attributes or any(isinstance(op, AtomicOp) for op in kernel.walk()):
        return False
    for inner in passes:
        is_plain = not (inner.sequential or inner.inner_kernels or inner.operands)
        if not is_plain or len(inner.axes) != 1 or inner.extents != passes[0].extents:
            return False
        if not {MATMUL, SPLIT, LONE}.isdisjoint(inner.attributes):
            return False
        if any(abs(op.address.stride_of(inner.axes[0])) > TINY_EXTENT for op in _accesses(inner)):
            return False
    rows = {op.result for op in kernel.walk() if isinstance(op, AllocOp)}
    places = {inner.body.block: _own_place(inner) for inner in passes}
    return all(
        op.parent in places and op.address == places[op.parent]
        for op in _accesses(kernel)
        if op.buffer in rows
    )


def _own_place(inner: KernelOp) -> Address:
    return Address.along(inner.axes[0])


def _held_loads(kernel: KernelOp) -> list[list[LoadOp]]:
    """Loads of the same elements, if the first pass makes them, or several passes do."""
    groups: dict[Hashable, list[LoadOp]] = defaultdict(list)
    stored: set[SSAValue] = set()
    for op in _accesses(kernel):
        inner = op.parent_op()
        assert isinstance(inner, KernelOp)
        if isinstance(op, StoreOp):
            stored.add(op.buffer)
        elif isinstance(op, LoadOp) and inner is not kernel and op.buffer not in stored:
            terms = [(s, None if i is inner.axes[0] else i) for s, i in op.address.terms]
            indices = [index for _, index in terms]
            is_fixed = all(
                i is None or i in kernel.axes or not kernel.is_ancestor(i.owner) for i in indices
            )
            if is_fixed and None in indices and any(axis in indices for axis in kernel.axes):
                groups[op.buffer, frozenset(terms), op.address.constant].append(op)
    first = kernel.inner_kernels[0]
    return [loads for loads in groups.values() if len(loads) > 1 or loads[0].parent_op() is first]


def _most_words_held(kernel: KernelOp) -> int:
    """For each element, between any two passes."""
    number: dict[Block | None, int] = {
        inner.body.block: n for n, inner in enumerate(kernel.inner_kernels)
    }
    lives = [(-1, number[loads[-1].parent], loads[0].result) for loads in _held_loads(kernel)]
    for row in (op.result for op in kernel.walk() if isinstance(op, AllocOp)):
        used = [number[use.operation.parent] for use in row.uses]
        lives.append((min(used, default=0), max(used, default=0), row))
    return max(
        sum(-(-dtype_of(v.type).itemsize // 4) for first, last, v in lives if first <= gap < last)
        for gap in range(-1, len(number))
    )


def _load_first(kernel: KernelOp) -> None:
    groups, passes = _held_loads(kernel), kernel.inner_kernels
    if not groups:
        return
    top = Cursor(kernel.body.block, kernel.body.block.first_op)
    top.location = groups[0][0].location
    layout = Layout.dense((_length(kernel),))
    rows = [top.value(AllocOp.of(dtype_of(g[0].result.type), layout), "held") for g in groups]
    fill = top.insert(KernelOp.of(passes[0].extents))
    if all(GRANULE in inner.attributes for inner in passes):
        fill.attributes[GRANULE] = min(passes, key=granule_of).attributes[GRANULE]
    inside = top.inside(fill.body.block)

    for row, loads in zip(rows, groups, strict=True):
        for load in loads:
            inner = load.parent_op()
            assert isinstance(inner, KernelOp)
            if load is loads[0]:
                value = inside.value(load.clone({inner.axes[0]: fill.axes[0]}))
                inside.insert(StoreOp.of(value, row, _own_place(fill)))
            held = Cursor.before(load).value(LoadOp.of(row, _own_place(inner)))
            load.result.replace_all_uses_with(held)
            erase(load)
