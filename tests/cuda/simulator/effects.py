"""The meaning of control flow, memory accesses, checks and the GPU's own ops."""

import numpy as np
from xdsl.dialects import memref, scf, vector
from xdsl.ir.affine import AffineDimExpr

from simulator.memory import Allocation, Buffer, View
from simulator.threads import Stopped, meaning
from simulator.values import UNWRITTEN, Fault, Value, chosen, derived, poison_for, uniform
from tenfold.dialect.attributes import Aligned
from tenfold.dialect.target.gpu import (
    ACCESS_BYTES,
    AllReduceOp,
    BarrierOp,
    ExchangeOp,
    ScalarOp,
    SharedOp,
)
from tenfold.dialect.tensor.indexed import GatherOp
from tenfold.dialect.tensor.references import CheckOp
from tenfold.dialect.types import dtype_of, shape_of
from tenfold.lowering.analysis.nests import layout_of_view


@meaning(scf.ForOp)
def _for(threads, op, *operands):
    index, stop, step = (value.trusted(threads.active, "a loop") for value in operands[:3])
    carried = operands[3:]
    while ((goes_on := index < stop) & threads.active).any():
        with threads.only(goes_on):
            yielded = threads.run_block(op.body.block, Value(index), *carried)
        carried = [chosen(Value(goes_on), *pair) for pair in zip(yielded, carried, strict=True)]
        index = index + step
    return list(carried)


@meaning(scf.WhileOp)
def _while(threads, op, *carried):
    going, results = threads.active, None
    while True:
        with threads.only(going):
            goes_on, *values = threads.run_block(op.before_region.block, *carried)
        pairs = zip(values, results or values, strict=True)
        results = [chosen(Value(going), *pair) for pair in pairs]
        going = going & threads.active
        going = going & goes_on.trusted(going, "a loop")
        if not going.any():
            return results
        with threads.only(going):
            carried = threads.run_block(op.after_region.block, *values)


@meaning(scf.IfOp)
def _if(threads, op, condition):
    mask, ends = condition.trusted(threads.active, "a branch"), []
    for region, takes_it in zip(op.regions, (mask, ~mask), strict=True):
        with threads.only(takes_it):
            if region.blocks and threads.active.any():
                ends.append(threads.run_block(region.block))
    if len(ends) == 2:
        return [chosen(condition, *pair) for pair in zip(*ends, strict=True)]
    return ends[0] if ends else []


@meaning(CheckOp)
def _check(threads, op, condition, *details):
    failed = ~condition.trusted(threads.active, "a check") & threads.active
    if failed.any():
        numbers = [np.broadcast_to(detail.data, failed.shape)[failed][0] for detail in details]
        threads.failures.setdefault(op, numbers)
        threads.has_failed |= failed.reshape(-1, len(threads.active)).any(axis=0)
        if len(threads.active) == 1:
            raise Stopped


@meaning(ScalarOp)
def _scalar(threads, op, cell):
    if not cell.length:
        raise Fault(f"the buffer of a {op.name} is used after it is freed")
    poison = cell.poison[:1, 0].copy()
    if poison[0] == UNWRITTEN:
        poison[0] = poison_for(f"a {op.name} that was never written")
    return Value(cell.elements[:1].astype(cell.dtype), poison)


@meaning(SharedOp)
def _shared(launch, op, size=None):
    return launch.shared_buffer(dtype_of(op.result.type), size.data.item() if size else op.size)


@meaning(BarrierOp)
def _barrier(launch, op):
    launch.require_together(op, launch.block_size)
    launch.pass_barrier()


@meaning(ExchangeOp)
def _exchange(launch, op, value, distance):
    launch.require_together(op, launch.block_size)
    distances = distance.trusted(launch.active, "an exchange")
    if (((distances < 0) | (distances >= launch.block_size)) & launch.active).any():
        raise Fault(f"a {op.name} reaches outside its block")
    partners = launch.numbers ^ distances
    return value.rearranged(lambda array: array.take(partners, axis=-1, mode="clip"))


@meaning(AllReduceOp)
def _all_reduce(launch, op, value, bits):
    launch.require_together(op, launch.block_size)
    (count,) = np.unique(np.broadcast_to(bits.data, launch.active.shape)[launch.active])
    for bit in range(count):
        other = _exchange(launch, op, value, uniform(1 << bit))
        value = derived(getattr(np, op.combiner.data)(value.data, other.data), value, other)
    return value


@meaning(memref.AllocaOp)
def _registers(launch, op):
    dtype, (length,) = dtype_of(op.memref.type), shape_of(op.memref.type)
    allocation = Allocation(len(launch.numbers) * length * dtype.itemsize)
    return Buffer(allocation, dtype, length=length, starts=launch.numbers * length)


@meaning(memref.ReinterpretCastOp)
def _view(threads, op, source, *_):
    def numbers(indices):
        return [n if isinstance(n, int) else threads.values[n].data for n in indices]

    offset, sizes, strides = layout_of_view(op)
    name, buffer = f"%{op.result.name_hint or 'view'}", getattr(source, "buffer", source)
    return View(name, buffer, *numbers([offset]), numbers(sizes), numbers(strides))


@meaning(memref.LoadOp, GatherOp)
def _load(launch, op, view, *indices):
    return launch.load(view, indices)


@meaning(memref.StoreOp)
def _store(launch, op, value, view, *indices):
    launch.store(view, indices, value)


def _lanes_of(launch, op, shape, view, starts):
    """The indices of each lane of a transfer, and whether it takes part."""
    if Aligned.is_on(op.source.owner):
        size = view.buffer.dtype.itemsize
        first = view.buffer.address + size * view.locate([i.data for i in starts], launch.active)
        if (first % min(size * shape[0], ACCESS_BYTES) * launch.active).any():
            raise Fault(f"an access to {view.name} is not aligned")
    indices, is_inside = list(starts), np.ones((*shape, 1), bool)
    results = op.permutation_map.data.results
    for steps, result, in_bounds in zip(np.indices(shape), results, op.in_bounds, strict=True):
        if not isinstance(result, AffineDimExpr):
            continue
        axis, steps = result.position, steps[..., None]
        indices[axis] = derived(starts[axis].data + steps, starts[axis])
        if not in_bounds.value.data:  # the generated code takes the first row on trust
            is_inside = is_inside & ((indices[axis].data < view.sizes[axis]) | (steps == 0))
    return indices, is_inside


@meaning(vector.TransferReadOp)
def _transfer_read(launch, op, view, *operands):
    *starts, padding = operands
    indices, is_inside = _lanes_of(launch, op, shape_of(op.result.type), view, starts)
    return chosen(Value(is_inside), launch.load(view, indices, is_inside), padding)


@meaning(vector.TransferWriteOp)
def _transfer_write(launch, op, value, view, *starts):
    indices, is_inside = _lanes_of(launch, op, shape_of(op.vector.type), view, starts)
    launch.store(view, indices, value, is_inside)
