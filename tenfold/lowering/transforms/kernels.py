"""Transformations of a kernel's axes, at the fused stage."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.kernel.accesses import Address, AddressedOp
from tenfold.dialect.kernel.kernels import KernelOp
from tenfold.dialect.layout import Index
from tenfold.lowering.analysis.dataflow import users
from tenfold.lowering.transforms.rewriting import replace_values


def with_outer_axes(kernel: KernelOp, outer: Sequence[SSAValue]) -> KernelOp:
    """Give a kernel over `outer` alone. The other axes stay with `kernel`, which moves inside."""
    if len(outer) == len(kernel.axes) and not kernel.sequential:
        return kernel
    extents: dict[SSAValue, Index] = dict(zip(kernel.axes, kernel.extents, strict=True))
    around = OpBuilder.before(kernel).insert(KernelOp.of([extents.pop(axis) for axis in outer]))
    kernel.detach()
    around.body.block.add_op(kernel)
    replace_values(outer, around.axes)
    for axis in [axis for axis in kernel.axes if axis in outer]:
        kernel.body.block.erase_arg(axis)
    kernel.extents = list(extents.values())
    return around


def shift_axis(axis: SSAValue, offset: int, *, is_fixed: bool = False) -> None:
    """Replace an axis by `axis + offset` in every address, or by `offset` if it `is_fixed`."""
    for op in dict.fromkeys(users(axis)):
        assert isinstance(op, AddressedOp)
        address = op.address
        terms = tuple(term for term in address.terms if not (is_fixed and term[1] is axis))
        op.address = Address(terms, address.constant + offset * address.stride_of(axis))
