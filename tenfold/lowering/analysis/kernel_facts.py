"""What both devices' passes ask about a kernel, while its sizes and strides are still known."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from tenfold.dialect.kernel.accesses import Address, LoadOp, StoreOp, extent_of
from tenfold.dialect.kernel.kernels import KernelOp
from tenfold.dialect.layout import Layout, reach_of
from tenfold.dialect.sizes import Size
from tenfold.dialect.tensor.references import CheckOp
from tenfold.lowering.analysis.tensors import likely_extent


def may_run_ahead(fold: KernelOp, kernel: KernelOp) -> bool:
    """Whether the fold takes nothing from its kernel but the axes: no value, and no stored one."""
    stored, earlier = set(), fold.prev_op
    while earlier is not None:
        stored |= {earlier.buffer} if isinstance(earlier, StoreOp) else set()
        earlier = earlier.prev_op
    return not any(
        isinstance(op, CheckOp)
        or any(value in stored or value.owner.parent is kernel.body.block for value in op.operands)
        for op in fold.body.walk()
    )


def points_of(kernel: KernelOp) -> int:
    return math.prod(likely_extent(Size.of(extent)) for extent in kernel.extents)


def step_along(address: Address, axis: SSAValue) -> int:
    return sum(reach_of(Size.of(stride)) for stride, index in address.terms if index is axis)


def is_streamed(address: Address, fold: KernelOp, kernel: KernelOp) -> bool:
    """Whether each iteration loads an element of its own; a sliding window's do not."""
    axes = zip((*kernel.axes, *fold.axes), (*kernel.extents, *fold.extents), strict=True)
    steps = [
        step_along(address, axis) for axis, extent in axes if likely_extent(Size.of(extent)) != 1
    ]
    if (layout := address.layout) is None:
        return all(steps) and len(set(steps)) == len(steps)
    return all(steps) and layout.size <= len(layout.span)


def runs_down_columns(fold: KernelOp, kernel: KernelOp) -> bool:
    """Whether neighbours in memory belong to different results."""
    addresses = (op.address for op in fold.walk() if isinstance(op, LoadOp))
    streamed = [address for address in addresses if is_streamed(address, fold, kernel)]
    return bool(streamed) and all(
        0 < step_along(address, kernel.axes[-1]) < step_along(address, fold.axes[-1])
        for address in streamed
    )


def numbering(indices: Sequence[SSAValue]) -> Address:
    """Counts the values of these indices, in C order. Only the first may have a run-time extent."""
    strides = Layout.dense((1, *static_extents(indices[1:]))).strides[: len(indices)]
    return Address(tuple(zip(strides, indices, strict=True)))


def static_extents(indices: Sequence[SSAValue]) -> tuple[int, ...]:
    return tuple(n for n in map(extent_of, indices) if isinstance(n, int))
