"""Where a row lives between a kernel's passes over it: in registers, or nowhere."""

import math
from collections import defaultdict
from collections.abc import Hashable

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.attributes import (
    Granule,
    PerThread,
    RowClass,
    Serial,
    Split,
    blocks_for,
    granule_of,
)
from tenfold.dialect.builder import OpBuilder, erase
from tenfold.dialect.kernel.accesses import AccessOp, Address, LoadOp, StoreOp
from tenfold.dialect.kernel.atomic import AtomicOp
from tenfold.dialect.kernel.kernels import KernelOp, contraction_in
from tenfold.dialect.layout import Layout
from tenfold.dialect.target.gpu import ACCESS_BYTES, MAX_THREADS, SHARED_BYTES
from tenfold.dialect.tensor.references import AllocOp, root_of
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.aliasing import Aliasing
from tenfold.lowering.analysis.cost import TINY_EXTENT, cost_of
from tenfold.lowering.analysis.dataflow import backward_slice, contains, is_arithmetic, users
from tenfold.lowering.analysis.kernels import host_kernels, parent_kernel, points_of
from tenfold.lowering.analysis.tensors import bytes_of
from tenfold.lowering.cuda.thresholds import GPU
from tenfold.lowering.function_pass import SizedPass
from tenfold.lowering.transforms.rewriting import clone_ops, replace_op

# Elements of a row for each thread, until the group is as large as a block can be.
ITEMS = 8
# This many adjacent threads cover a sector of the cache even with single elements.
MIN_GROUP = 8
# The 32-bit registers that held values may take. In the largest block, a thread has 64.
MAX_HELD_WORDS = 52


class RecomputeRowsPass(SizedPass):
    """Rematerialization: compute a long row again in each pass, where that saves memory traffic.

        add (j) { row[j] = exp(x[j]) }             add (j) { exp(x[j]) }
        kernel (j) { y[j] = row[j] / sum }   ->    kernel (j) { y[j] = exp(x[j]) / sum }

    A row that neither registers nor shared memory can hold is stored to the GPU's memory and
    loaded back, where its inputs would only be loaded.
    """

    name = "tenfold-cuda-recompute-rows"

    def rewrite(self, function: FuncOp) -> None:
        aliasing = Aliasing(function)
        for kernel in host_kernels(function):
            if fits_registers(kernel):
                continue
            for op in list(kernel.body.block.ops):
                if isinstance(op, AllocOp) and not op.sizes and bytes_of(op.result) > SHARED_BYTES:
                    formula = formula_of(op, kernel, aliasing)
                    if formula is not None and _saves_traffic(formula, op, kernel):
                        recompute(op, formula)


def _saves_traffic(formula: list[Operation], row: AllocOp, kernel: KernelOp) -> bool:
    loads = (op for op in formula if isinstance(op, LoadOp))
    streamed = (op for op in loads if any(op.address.stride_of(axis) for axis in kernel.axes))
    loaded = sum(dtype_of(op.buffer.type).itemsize for op in streamed)
    return loaded <= dtype_of(row.result.type).itemsize


def _axis_of(access: Operation, kernel: KernelOp) -> SSAValue | None:
    """The axis of the pass in which this is an access to the iteration's own element."""
    inner = access.parent_op()
    if not (isinstance(access, AccessOp) and isinstance(inner, KernelOp)):
        return None
    is_pass = inner.parent_op() is kernel and len(inner.axes) == 1
    return inner.axes[0] if is_pass and access.address == Address.along(inner.axes[0]) else None


def formula_of(row: AllocOp, kernel: KernelOp, aliasing: Aliasing) -> list[Operation] | None:
    """The ops behind an element, if they are few and give the same again in any later pass."""
    accesses = users(row.result)
    stores = [op for op in accesses if isinstance(op, StoreOp)]
    if len(stores) != 1 or any(_axis_of(op, kernel) is None for op in accesses):
        return None
    assert stores[0].parent is not None
    formula = backward_slice(stores[0].value, list(stores[0].parent.ops))
    changing = aliasing.roots_changed_by(kernel)
    is_repeatable = all(
        root_of(op.buffer) not in changing if isinstance(op, LoadOp) else is_arithmetic(op)
        for op in formula
    )
    return (
        formula if is_repeatable and sum(map(cost_of, formula)) <= GPU.max_recomputed_cost else None
    )


def recompute(row: AllocOp, formula: list[Operation]) -> None:
    """Replace each load of a row with a copy of its formula, and drop the row."""
    accesses = users(row.result)
    (store,) = (op for op in accesses if isinstance(op, StoreOp))
    for load in accesses:
        if isinstance(load, LoadOp):
            values = {store.address.terms[0][1]: load.address.terms[0][1]}
            clone_ops(formula, OpBuilder.before(load), values)
            load.result.replace_all_uses_with(values.get(store.value, store.value))
    for op in (*accesses, row):
        erase(op)


class HoldRowsPass(SizedPass):
    """Register promotion: keep a row in registers across a kernel's passes, as for a softmax.

        kernel (i) in (4096) {              kernel (i) in (4096) {
                                              kernel (j) in (1000) { held[j] = x[i, j] }
          maximum (j) { x[i, j] }     ->      maximum (j) { held[j] }
          add (j) { x[i, j] ... }             add (j) { held[j] ... }
        }                                   } {#tenfold.row_class<128, 2, 4>}

    Registers cannot be indexed, so such code is compiled for a class of sizes. The loads all come
    first, so that they are under way together.
    """

    name = "tenfold-cuda-hold-rows"

    def rewrite(self, function: FuncOp) -> None:
        for kernel in filter(fits_registers, host_kernels(function)):
            lanes = min(map(_lanes, kernel.inner_kernels))
            _load_first(kernel)
            _class_for(_length(kernel), lanes).mark(kernel)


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
    narrowest = min(MIN_GROUP, _power_of_two(length / lanes))
    group = min(max(_power_of_two(length / ITEMS), narrowest), MAX_THREADS)
    chunks = math.ceil(length / (group * lanes))
    if chunks * lanes <= ITEMS:
        return RowClass(group, _power_of_two(chunks), lanes)
    step = max(4 // lanes, 1)  # so that there are few classes
    return RowClass(group, -(-chunks // step) * step, lanes)


def fits_registers(kernel: KernelOp) -> bool:
    if not _passes_over_rows(kernel) or blocks_for(kernel):
        return False
    if (
        _length(kernel) <= TINY_EXTENT
        or points_of(kernel) * _length(kernel) < GPU.min_held_elements
    ):
        return False
    size = _class_for(_length(kernel), 1)
    return size.chunks * _most_words_held(kernel) <= MAX_HELD_WORDS


def _passes_over_rows(kernel: KernelOp) -> bool:
    """Whether it walks rows several times, along memory, each thread needing only its part."""
    passes = kernel.inner_kernels
    if len(passes) < 2 or not kernel.axes or kernel.results or kernel.sequential:
        return False
    if Serial.is_on(kernel) or contains(kernel, AtomicOp):
        return False
    for inner in passes:
        is_plain = not (inner.sequential or inner.inner_kernels or inner.operands)
        if not is_plain or len(inner.axes) != 1 or inner.extents != passes[0].extents:
            return False
        if contraction_in(inner) or Split.is_on(inner) or PerThread.is_on(inner):
            return False
        if any(abs(op.address.stride_of(inner.axes[0])) > TINY_EXTENT for op in _accesses(inner)):
            return False
    rows = {op.result for op in kernel.walk() if isinstance(op, AllocOp)}
    elements = {inner.body.block: _own_element(inner) for inner in passes}
    return all(
        op.parent in elements and op.address == elements[op.parent]
        for op in _accesses(kernel)
        if op.buffer in rows
    )


def _own_element(inner: KernelOp) -> Address:
    return Address.along(inner.axes[0])


def _held_loads(kernel: KernelOp) -> list[list[LoadOp]]:
    """Loads of the same elements, if the first pass makes them, or several passes do."""
    groups: dict[Hashable, list[LoadOp]] = defaultdict(list)
    stored: set[SSAValue] = set()
    for op in _accesses(kernel):
        inner = parent_kernel(op)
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
    """The most registers that one element takes between any two passes."""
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
    top = OpBuilder(kernel.body.block, kernel.body.block.first_op)
    top.location = groups[0][0].location
    layout = Layout.dense((_length(kernel),))
    rows = [top.value(AllocOp.of(dtype_of(g[0].result.type), layout), "held") for g in groups]
    fill = top.insert(KernelOp.of(passes[0].extents))
    if (granule := min(map(granule_of, passes))) > 1:
        Granule(granule).mark(fill)
    inside = top.inside(fill.body.block)

    for row, loads in zip(rows, groups, strict=True):
        for load in loads:
            inner = parent_kernel(load)
            if load is loads[0]:
                value = inside.value(load.clone({inner.axes[0]: fill.axes[0]}))
                inside.insert(StoreOp.of(value, row, _own_element(fill)))
            replace_op(load, OpBuilder.before(load).value(LoadOp.of(row, _own_element(inner))))
