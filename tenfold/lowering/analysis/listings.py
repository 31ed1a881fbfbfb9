"""Recognises `flatnonzero`: the scan and the scatter that list the nonzero indices of a mask.

    counts = cumsum(mask)
    indices[counts - mask] = arange(n)

Each element goes where the next true one belongs, so only the stores of true elements remain, and
that of the last. The frontend writes those two lines, since every device can run them. The match
is op for op: if it fails, the program is still right, but slow.
"""

from typing import TypeGuard

from xdsl.dialects.func import FuncOp
from xdsl.ir import IRNode, Operation, SSAValue

from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.elementwise import ELEMENTWISE_OPS
from tenfold.dialect.kernel.accesses import Address, ClampOp, LoadOp, PositionOp, StoreOp
from tenfold.dialect.kernel.kernels import KernelOp, RunningOp
from tenfold.dialect.sizes import Size
from tenfold.dialect.tensor.references import AllocOp
from tenfold.dialect.tensor.values import ConvertOp
from tenfold.dialect.types import BOOL, INT64, dtype_of


def listings_in(function: FuncOp) -> list[tuple[KernelOp, KernelOp]]:
    """Each scan that lists a mask's nonzero indices, with its scatter."""
    pairs = ((op, op.next_op) for op in host_ops(function))
    return [
        (scan, scatter)
        for scan, scatter in pairs
        if _is_sequential(scan) and _is_sequential(scatter) and _lists_nonzero(scan, scatter)
    ]


def _is_sequential(op: Operation | None) -> TypeGuard[KernelOp]:
    return isinstance(op, KernelOp) and op.sequential is not None and len(op.axes) == 1


def _lists_nonzero(scan: KernelOp, scatter: KernelOp) -> bool:
    match list(scan.body.block.ops), list(scatter.body.block.ops):
        case (
            [*mask, ConvertOp() as one, RunningOp() as running, StoreOp() as counts],
            [PositionOp() as position, LoadOp() as count, *again, rank, ClampOp() as clamp, store],
        ) if isinstance(store, StoreOp) and len(again) == len(mask) + 1:
            pass
        case _:
            return False
    (i,), (j,) = scan.axes, scatter.axes
    counts_the_mask = (
        (dtype_of(one.input.type), dtype_of(one.result.type)) == (BOOL, INT64)
        and (running.combiner.data, running.input) == ("add", one.result)
        and (counts.value, counts.address) == (running.result, Address.along(i))
    )
    scatters_positions = (
        isinstance(rank, ELEMENTWISE_OPS["subtract"])
        and (count.buffer, count.address) == (counts.buffer, Address.along(j))
        and (*rank.operands, clamp.input) == (count.result, *again[-1].results, rank.result)
        and (store.value, store.address) == (position.result, Address.along(clamp.result))
        and position.address == Address.along(j)
        and Size.of(scatter.extents[0]) == Size.of(scan.extents[0])
    )
    same: dict[IRNode | SSAValue, IRNode | SSAValue] = {i: j, scan.body.block: scatter.body.block}
    is_one_mask = all(
        a.result_types == b.result_types and a.is_structurally_equivalent(b, same)
        for a, b in zip((*mask, one), again, strict=True)
    )
    is_private = (
        all(isinstance(op.buffer.owner, AllocOp) for op in (counts, store))
        and {use.operation for use in counts.buffer.uses} == {counts, count}
        and not any(op.regions or not op.results or store.buffer in op.operands for op in mask)
        and not any(isinstance(op, RunningOp) for op in mask)
    )
    return counts_the_mask and scatters_positions and is_one_mask and is_private
