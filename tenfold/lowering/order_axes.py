"""Walk each kernel's space in memory order, with as few axes as possible."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from tenfold.dialect.cursor import Cursor, erase
from tenfold.dialect.kernels import Address, KernelOp, StoreOp
from tenfold.dialect.layout import Layout
from tenfold.lowering.function_pass import FunctionPass


@dataclass(frozen=True)
class OrderAxesPass(FunctionPass):
    """Sort axes by the strides of the stores, and merge those that every access runs across."""

    name = "tenfold-order-axes"

    def rewrite(self, function: FuncOp) -> None:
        for op in list(function.body.block.ops):
            if isinstance(op, KernelOp) and op.axes:
                _reorder(op)


@dataclass(frozen=True)
class _Axis:
    extent: int
    strides: tuple[int, ...]
    """One for each access."""

    def continues(self, inner: _Axis) -> bool:
        return self.strides == tuple(stride * inner.extent for stride in inner.strides)


def _reorder(kernel: KernelOp) -> None:
    accesses = sorted(kernel.accesses(), key=lambda access: not isinstance(access, StoreOp))
    layouts = [layout for access in accesses if (layout := kernel.layout_of(access))]
    uses = [use.operation for axis in kernel.axes for use in axis.uses]
    if not layouts or len(layouts) != len(accesses) or not set(uses) <= set(accesses):
        return

    axes = _merged_axes(layouts)
    ordered = Cursor.before(kernel).insert(KernelOp.of([axis.extent for axis in axes]))
    for number, (access, layout) in enumerate(zip(accesses, layouts, strict=True)):
        strides = tuple(axis.strides[number] for axis in axes)
        access.address = Address.of(Layout((), strides, layout.offset), ordered.axes)
    for op in list(kernel.body.block.ops):
        op.detach()
        ordered.body.block.add_op(op)
    erase(kernel)


def _merged_axes(layouts: list[Layout]) -> list[_Axis]:
    shape = layouts[0].shape
    if (size := math.prod(shape)) <= 1:
        # Any strides would do, and these give the code that larger sizes have.
        return [_Axis(size, tuple(int(any(layout.strides)) for layout in layouts))]
    strides = zip(*(layout.strides for layout in layouts), strict=True)
    axes = [_Axis(*axis) for axis in zip(shape, strides, strict=True) if axis[0] > 1]
    axes.sort(key=lambda axis: [-abs(stride) for stride in axis.strides])
    merged = axes[:1]
    for axis in axes[1:]:
        if merged[-1].continues(axis):
            merged[-1] = _Axis(merged[-1].extent * axis.extent, axis.strides)
        else:
            merged.append(axis)
    return merged
