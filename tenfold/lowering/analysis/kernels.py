"""Facts about kernels of the fused stage, while their sizes and strides are still known."""

import math
from collections.abc import Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tenfold.dialect.control_flow import blocks_of, host_ops, is_in_loop, ops_before
from tenfold.dialect.kernel.accesses import Address, LoadOp, StoreOp, extent_of
from tenfold.dialect.kernel.kernels import KernelOp
from tenfold.dialect.layout import Layout, stride_magnitude
from tenfold.dialect.sizes import Size
from tenfold.dialect.tensor.references import CheckOp
from tenfold.lowering.analysis.dataflow import contains, previous_statement
from tenfold.lowering.analysis.tensors import likely_extent

# A longer row would not stay in cache, and is better spread over the threads.
MAX_ROW_ELEMENTS = 1 << 17


def host_kernels(parent: Operation) -> list[KernelOp]:
    """The outermost kernels of a function, also those in its loops and branches."""
    return [op for op in host_ops(parent) if isinstance(op, KernelOp)]


def kernels_in_loops(function: FuncOp) -> list[KernelOp]:
    """The outermost kernels that the user's loops run again and again."""
    blocks = filter(is_in_loop, blocks_of(function))
    return [op for block in blocks for op in block.ops if isinstance(op, KernelOp)]


def kernels_in(parent: Operation) -> list[KernelOp]:
    """All kernels at any depth, with `parent` first if it is one."""
    return [op for op in parent.walk() if isinstance(op, KernelOp)]


def parent_kernel(op: Operation) -> KernelOp:
    kernel = op.parent_op()
    assert isinstance(kernel, KernelOp)
    return kernel


def is_static_kernel(kernel: KernelOp) -> bool:
    """Whether no extent is a run-time value, neither its own nor that of a kernel inside it."""
    return not any(op.operands for op in kernels_in(kernel))


def allows_fission(reduction: KernelOp, kernel: KernelOp) -> bool:
    """Whether loop fission may run a reduction ahead of the rest of its kernel.

    It must take nothing from the kernel but the axes: no value, and no stored element.
    """
    stored = {op.buffer for op in ops_before(reduction) if isinstance(op, StoreOp)}
    return not any(
        isinstance(op, CheckOp)
        or any(value in stored or value.owner.parent is kernel.body.block for value in op.operands)
        for op in reduction.body.walk()
    )


def points_of(kernel: KernelOp) -> int:
    """The likely number of points in a kernel's own iteration space."""
    return math.prod(likely_extent(Size.of(extent)) for extent in kernel.extents)


def total_points(kernel: KernelOp) -> int:
    """The likely iterations of all its innermost loops together."""
    return points_of(kernel) * max(sum(map(total_points, kernel.inner_kernels)), 1)


def step_along(address: Address, axis: SSAValue) -> int:
    """How far an address is likely to move for each step along an axis."""
    return sum(
        stride_magnitude(Size.of(stride)) for stride, index in address.terms if index is axis
    )


def is_streamed(address: Address, reduction: KernelOp, kernel: KernelOp) -> bool:
    """Whether each iteration loads an element of its own; a sliding window's do not."""
    axes = zip((*kernel.axes, *reduction.axes), (*kernel.extents, *reduction.extents), strict=True)
    steps = [
        step_along(address, axis) for axis, extent in axes if likely_extent(Size.of(extent)) != 1
    ]
    if (layout := address.layout) is None:
        return all(steps) and len(set(steps)) == len(steps)
    return all(steps) and layout.size <= len(layout.span)


def runs_down_columns(reduction: KernelOp, kernel: KernelOp) -> bool:
    """Whether neighbours in memory belong to different results."""
    addresses = (op.address for op in reduction.walk() if isinstance(op, LoadOp))
    streamed = [address for address in addresses if is_streamed(address, reduction, kernel)]
    return bool(streamed) and all(
        0 < step_along(address, kernel.axes[-1]) < step_along(address, reduction.axes[-1])
        for address in streamed
    )


def numbering(indices: Sequence[SSAValue]) -> Address:
    """An address that counts the values of indices in C order. Only the first extent may vary."""
    strides = Layout.dense((1, *static_extents(indices[1:]))).strides[: len(indices)]
    return Address(tuple(zip(strides, indices, strict=True)))  # type: ignore[arg-type]


def static_extents(indices: Sequence[SSAValue]) -> tuple[int, ...]:
    return tuple(n for n in map(extent_of, indices) if isinstance(n, int))


def leading_reduction(kernel: KernelOp) -> KernelOp | None:
    """A kernel's only inner one, if it is a reduction that no statement of the body precedes."""
    match kernel.inner_kernels:
        case [reduction] if reduction.results and previous_statement(reduction) is None:
            return reduction
    return None


def has_inner_stores(kernel: KernelOp) -> bool:
    return any(contains(inner, StoreOp) for inner in kernel.inner_kernels)
