"""Loop shifting: leave a loop's last statement to the next trip's loads, to save a barrier.

    scf.for (%u = ...) {                     scf.for (%u = ..., %last) {
      t[i] = g(%u[i - 1], %u[i + 1])           t[i] = g(f(%u[i - 1], %last), f(%u[i + 1], %last))
      %m = maximum(t)                   =>     %m = maximum(t)
      new[i] = f(t[i], %m)                     scf.yield t, %m
      scf.yield new                          }
    }                                        new[i] = f(t[i], %m)

The first trip takes its elements as they are. Such a statement needs the result of a reduction, as
when a field is normalised, or it would have been merged with the one before.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, Region, SSAValue

from tenfold.dialect.attributes import Attention
from tenfold.dialect.builder import OpBuilder, erase
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.kernel.accesses import AccessOp, Address, LoadOp, StoreOp
from tenfold.dialect.kernel.kernels import KernelOp, contraction_in
from tenfold.dialect.tensor.references import AllocOp, ViewOp, layout_of
from tenfold.dialect.tensor.values import constant_value
from tenfold.dialect.types import dtype_of
from tenfold.lowering.analysis.cost import cost_of
from tenfold.lowering.analysis.dataflow import defining_op, is_arithmetic
from tenfold.lowering.analysis.nests import body_of, carried_args, end_of, index_of
from tenfold.lowering.analysis.value_ranges import Ranges
from tenfold.lowering.cuda.thresholds import GPU
from tenfold.lowering.function_pass import SizedPass
from tenfold.lowering.transforms import loop_carried, loops
from tenfold.lowering.transforms.rewriting import after, clone_ops, move, redirect


class DeferPass(SizedPass):
    """Loop shifting: fuse a loop's last statement into the loads of its next trip."""

    name = "tenfold-cuda-defer"

    def rewrite(self, function: FuncOp) -> None:
        ranges = Ranges()
        for loop in host_ops(function):
            if isinstance(loop, scf.ForOp) and (found := _last_statement(loop, ranges)):
                _defer(loop, found)


class _Statement(NamedTuple):
    """A loop's last statement: a kernel of one load, some arithmetic, and one store."""

    kernel: KernelOp
    load: LoadOp
    steps: list[Operation]
    store: StoreOp
    position: int
    """Of its result among what the loop carries."""


def _last_statement(loop: scf.ForOp, ranges: Ranges) -> _Statement | None:
    """The last statement, if it maps a temporary to an array that the next trip reads a little."""
    kernel = next((op for op in body_of(loop)[::-1] if not is_arithmetic(op)), None)
    if not isinstance(kernel, KernelOp) or not (ends := _ends_of_map(kernel)):
        return None
    (load, store), size = ends, ranges.points(kernel)
    steps = [op for op in kernel.body.block.ops if op.results and op is not load]
    if size > GPU.max_persistent_work or not all(
        isinstance(use.operation, AccessOp) for use in load.buffer.uses
    ):
        return None
    views = [use.operation for use in store.buffer.uses if use.operation is not store]
    yielded = list(end_of(loop).operands)
    if len(views) != 1 or not isinstance(view := views[0], ViewOp):
        return None
    if not view.result.has_one_use() or view.result not in yielded or len(view.operands) > 1:
        return None
    position = yielded.index(view.result)
    readers = [use.operation for use in carried_args(loop)[position].uses]
    if not all(isinstance(op, LoadOp) for op in readers):
        return None
    repeats = sum(_times_in_a_trip(op, loop, ranges) for op in readers) / max(size, 1)
    is_cheap = repeats * (sum(map(cost_of, steps)) + 1) <= GPU.max_deferred_cost
    return _Statement(kernel, load, steps, store, position) if is_cheap else None


def _ends_of_map(kernel: KernelOp) -> tuple[LoadOp, StoreOp] | None:
    """The load and the store of a kernel that maps one whole temporary of its block to another."""
    if len(kernel.axes) != 1 or kernel.operands:
        return None
    match [op for op in kernel.body.block.ops if not is_arithmetic(op) and op.operands]:
        case [LoadOp() as load, StoreOp() as store] if load.buffer.type == store.buffer.type:
            is_map = len(list(kernel.axes[0].uses)) == 2 and not kernel.inner_kernels
            if is_map and _covers_a_temporary(load, kernel) and _covers_a_temporary(store, kernel):
                return (load, store) if load.buffer is not store.buffer else None
    return None


def _covers_a_temporary(access: AccessOp, kernel: KernelOp) -> bool:
    allocation, (size,) = access.buffer.owner, kernel.extents
    return (
        isinstance(allocation, AllocOp)
        and allocation.parent is kernel.parent
        and not allocation.sizes
        and access.address == Address.along(kernel.axes[0])
        and isinstance(size, int)
        and layout_of(access.buffer).span == range(size)
    )


def _times_in_a_trip(op: Operation, loop: scf.ForOp, ranges: Ranges) -> float:
    times, parent = 1.0, op.parent_op()
    while parent is not None and parent is not loop:
        # A contraction or an attention is tiled best if its operands are plain loads.
        is_tiled = contraction_in(parent) or Attention.is_on(parent)
        if is_tiled or isinstance(parent, scf.ForOp | scf.WhileOp):
            return math.inf
        times *= ranges.points(parent) if isinstance(parent, KernelOp) else 1
        parent = parent.parent_op()
    return times


def _defer(loop: scf.ForOp, statement: _Statement) -> None:
    kernel, load, steps, store, position = statement
    body, end = loop.body.block, end_of(loop)
    before, view = OpBuilder.before(loop), defining_op(end.operands[position])
    used = dict.fromkeys([*(value for op in steps for value in op.operands), store.value])
    scalars = [v for v in used if loop.is_ancestor(v.owner) and not kernel.is_ancestor(v.owner)]
    move([defining_op(v) for v in scalars if constant_value(v) is not None], before)
    scalars = [value for value in scalars if constant_value(value) is None]

    types = [value.type for value in scalars]
    loop_carried.add_operands(loop, [before.constant(dtype_of(type).type(1)) for type in types])
    loop_carried.add_operands(end, scalars)
    earlier = dict(zip(scalars, loop_carried.add_arguments(body, types), strict=True))
    last = dict(zip(scalars, loop_carried.add_results(loop, types), strict=True))

    is_first = loops.compute(loop_carried.at_start(body), "equal", index_of(loop), loop.lb)
    for use in list(carried_args(loop)[position].uses):
        _apply_after(use.operation, statement, earlier, is_first)
    _finish_after(loop, statement, view, last)
    allocation = defining_op(store.buffer)
    move([view], OpBuilder.before(end))
    view.operands[0] = load.buffer
    erase(kernel)
    erase(allocation)


def _apply_after(
    reader: Operation,
    statement: _Statement,
    scalars: Mapping[SSAValue, SSAValue],
    is_first: SSAValue,
) -> None:
    (raw,), builder = reader.results, after(reader)
    uses, values = list(raw.uses), {**scalars, statement.load.result: raw}
    clone_ops(statement.steps, builder, values)
    mapped = values.get(statement.store.value, statement.store.value)
    redirect(uses, loops.compute(builder, "select", is_first, raw, mapped))


def _finish_after(
    loop: scf.ForOp, statement: _Statement, view: Operation, scalars: Mapping[SSAValue, SSAValue]
) -> None:
    """Run the last trip's statement, if there was a trip."""
    carried, builder = loop.results[statement.position], after(loop)
    uses, values = list(carried.uses), {**scalars, statement.load.buffer: carried}
    allocation = defining_op(statement.store.buffer)
    ops = [op.clone(values) for op in (allocation, view, statement.kernel)]
    then, otherwise = (
        Block([*ops, scf.YieldOp(values[view.results[0]])]),
        Block([scf.YieldOp(carried)]),
    )
    has_run = loops.compute(builder, "less", loop.lb, loop.ub)
    redirect(
        uses, builder.value(scf.IfOp(has_run, [carried.type], Region(then), Region(otherwise)))
    )
