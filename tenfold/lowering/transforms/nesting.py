"""Moving some of a kernel's axes into a kernel around it."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from tenfold.dialect.builder import Cursor
from tenfold.dialect.kernel.kernels import KernelOp
from tenfold.dialect.layout import Index


def with_outer_axes(kernel: KernelOp, outer: Sequence[SSAValue]) -> KernelOp:
    """Give a kernel over `outer` alone. The other axes stay with `kernel`, which moves inside."""
    if len(outer) == len(kernel.axes) and not kernel.sequential:
        return kernel
    extents: dict[SSAValue, Index] = dict(zip(kernel.axes, kernel.extents, strict=True))
    around = Cursor.before(kernel).insert(KernelOp.of([extents.pop(axis) for axis in outer]))
    kernel.detach()
    around.body.block.add_op(kernel)
    for old, new in zip(outer, around.axes, strict=True):
        old.replace_all_uses_with(new)
    for axis in [axis for axis in kernel.axes if axis in outer]:
        kernel.body.block.erase_arg(axis)
    kernel.extents = list(extents.values())
    return around
