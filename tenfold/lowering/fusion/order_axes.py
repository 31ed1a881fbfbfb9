"""Loop interchange and coalescing: walk each kernel's space in memory order, with few axes.

    kernel (i, j) in (4, 8) { y[i + 4 * j] = x[i + 4 * j] }  ->  kernel (i) in (32) { y[i] = x[i] }

A contraction needs its columns innermost. One with no rows or no columns is a plain reduction.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from itertools import permutations

from xdsl.dialects.func import FuncOp

from tenfold.dialect.attributes import Attention
from tenfold.dialect.builder import OpBuilder
from tenfold.dialect.kernel.accesses import Address, AddressedOp, LoadOp, StoreOp
from tenfold.dialect.kernel.kernels import ContractOp, KernelOp, contraction_in, kernels_around
from tenfold.dialect.layout import Index, stride_magnitude
from tenfold.dialect.sizes import Dim, Size, SizeOp, is_static
from tenfold.dialect.types import INDEX
from tenfold.lowering.analysis.contractions import factors_along
from tenfold.lowering.analysis.kernels import kernels_in
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms.reductions import demote_contractions

_AXIS_NAMES = "ijklmnpq"


class OrderAxesPass(FunctionPass):
    """Loop interchange and coalescing: sort axes by stride, and merge those that are contiguous."""

    name = "tenfold-order-axes"

    def rewrite(self, function: FuncOp) -> None:
        for op in kernels_in(function):
            if op.axes:
                _change_axes(op, partial(_merged, may_sort=op.sequential is None))
                for reduction in op.inner_kernels:
                    # An attention's dot products have their rows further out.
                    if (contraction := contraction_in(reduction)) and not Attention.is_on(op):
                        _put_columns_last(contraction, op)
                depth = sum(len(outer.axes) for outer in kernels_around(op))
                for axis, name in zip(op.axes, _AXIS_NAMES[depth:], strict=False):
                    axis.name_hint = name


def _put_columns_last(contraction: ContractOp, kernel: KernelOp) -> None:
    pairs = permutations(kernel.axes, 2)
    columns = [column.index for row, column in pairs if factors_along(contraction, row, column)]
    if not columns:
        demote_contractions(contraction)
    elif (n := max(columns)) < len(kernel.axes) - 1 and kernel.sequential is None:
        _change_axes(kernel, lambda axes: [*axes[:n], *axes[n + 1 :], axes[n]])


@dataclass(frozen=True)
class _Axis:
    """One axis of a kernel, as its addresses see it."""

    extent: Dim
    strides: tuple[Dim, ...]
    """One for each address."""


def _coalesced(axes: list[_Axis], keep_apart: Collection[int] = ()) -> list[_Axis]:
    """Merge each axis that every address runs across, unless its first stride is to be kept."""
    merged = axes[:1]
    for axis in axes[1:]:
        outer, continued = merged[-1], tuple(stride * axis.extent for stride in axis.strides)
        if outer.strides == continued and not (keep_apart and outer.strides[0] in keep_apart):
            merged[-1] = _Axis(outer.extent * axis.extent, axis.strides)
        else:
            merged.append(axis)
    return merged


def join_axes_like(kernel: KernelOp, access: AddressedOp, strides: Collection[int]) -> bool:
    """Merge axes until `access` has just these strides, if the other accesses allow that."""

    def joined(axes: list[_Axis]) -> list[_Axis] | None:
        if not all(is_static((axis.extent, *axis.strides)) for axis in axes):
            return None
        merged = _coalesced(sorted(axes, key=lambda axis: -axis.strides[0]), strides)
        return merged if sorted(a.strides[0] for a in merged) == sorted(strides) else None

    return _change_axes(kernel, joined, first=access)


def _change_axes(
    kernel: KernelOp,
    change: Callable[[list[_Axis]], list[_Axis] | None],
    first: AddressedOp | None = None,
) -> bool:
    """Give a kernel the axes that `change` makes of its own. False if that cannot be done.

    Each axis lists the stride of the `first` access, then those of stores, then of loads.
    """
    users = {use.operation for axis in kernel.axes for use in axis.uses}
    ops = [op for op in kernel.walk() if op in users and isinstance(op, AddressedOp)]
    ops.sort(
        key=lambda op: (op is not first, not isinstance(op, StoreOp), not isinstance(op, LoadOp))
    )
    addresses = [op.address for op in ops]
    old, top = tuple(kernel.axes), (kernel, *kernels_around(kernel))[-1]
    given = [*kernel.extents, *(s for a in addresses for s, index in a.terms if index in old)]
    values = [number for number in given if not isinstance(number, int)]
    if len(ops) != len(users) or not all(
        isinstance(value.owner, SizeOp) and not top.is_ancestor(value.owner) for value in values
    ):
        return False

    known, builder = {Size.of(value): value for value in values}, OpBuilder.before(top)

    def index_for(size: Dim) -> Index:
        return known.get(size) or builder.size(size)

    before = [
        _Axis(
            Size.of(extent),
            tuple(sum(Size.of(s) for s, index in a.terms if index is axis) for a in addresses),
        )
        for extent, axis in zip(kernel.extents, old, strict=True)
    ]
    if (axes := change(before)) is None:
        return False
    block = kernel.body.block
    new = [block.insert_arg(INDEX, len(block.args)) for _ in axes]
    for number, (op, address) in enumerate(zip(ops, addresses, strict=True)):
        own = [(index_for(a.strides[number]), index) for a, index in zip(axes, new, strict=True)]
        terms = [term for term in (*address.terms, *own) if term[0] != 0 and term[1] not in old]
        op.address = Address(tuple(terms), address.constant)
    for axis in old:
        block.erase_arg(axis)
    kernel.extents = [index_for(axis.extent) for axis in axes]
    return True


def _merged(axes: list[_Axis], *, may_sort: bool) -> list[_Axis]:
    if (size := math.prod(axis.extent for axis in axes)) in (0, 1):
        # Dim strides would do, and these give the code that larger sizes have.
        return [_Axis(size, (1,) * len(axes[0].strides))]
    axes = [axis for axis in axes if axis.extent != 1]
    if may_sort:
        # The first address that moves along every axis decides.
        count = len(axes[0].strides)
        full = [n for n in range(count) if all(axis.strides[n] != 0 for axis in axes)]
        axes.sort(key=lambda axis: [-stride_magnitude(axis.strides[n]) for n in full])

    return _coalesced(axes)
