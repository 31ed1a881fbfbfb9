"""Take a merged kernel apart again where one block of threads for each row would be slow.

Merging keeps a row in a CPU's cache. A GPU gives such a row to one block, so a few long rows leave
most of it idle, and the buffers of many long rows overflow its cache.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.builder import Cursor, erase
from tenfold.dialect.control_flow import host_ops
from tenfold.dialect.kernel.accesses import AccessOp, Address, LoadOp, StoreOp
from tenfold.dialect.kernel.kernels import ATTENTION, MATMUL, KernelOp
from tenfold.dialect.layout import Layout
from tenfold.dialect.tensor.references import AllocOp, layout_of
from tenfold.dialect.tensor.values import ConstantOp
from tenfold.dialect.types import INDEX, dtype_of
from tenfold.lowering.analysis.kernel_facts import may_run_ahead, numbering, points_of
from tenfold.lowering.cuda.fusion.hold_rows import fits_registers
from tenfold.lowering.cuda.reductions.splits import MIN_PIECES, MIN_ROW_PIECE, CudaMarkSplitsPass
from tenfold.lowering.cuda.threads.rows import MAX_BLOCKS_WITH_GLOBAL_ROWS
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.fusion.contract_buffers import ContractBuffersPass
from tenfold.lowering.fusion.order_axes import OrderAxesPass

# No more than one block for each multiprocessor.
FEW_ROWS = 128
# Nor do so many blocks keep the memory busy, unless they are the large ones that hold their rows.
FEW_STREAMED_ROWS = 512
# What rows may take of the L2 cache, which has 40 MB on an A100.
CACHE_BYTES = 32 << 20

Values = dict[SSAValue, SSAValue]


@dataclass(frozen=True)
class UnmergeRowsPass(FunctionPass):
    """Make a kernel of each inner one. Rows, and the values between them, go through buffers.

    The folds can then be split like any others.
    """

    name = "tenfold-cuda-unmerge-rows"

    def rewrite(self, function: FuncOp) -> None:
        kernels = [op for op in host_ops(function) if isinstance(op, KernelOp)]
        chosen = [kernel for kernel in kernels if _may_unmerge(kernel) and _should_unmerge(kernel)]
        for kernel in chosen:
            _Unmerging(kernel).run()
        if chosen:
            ContractBuffersPass().rewrite(function)
            OrderAxesPass().rewrite(function)


def _may_unmerge(kernel: KernelOp) -> bool:
    return not (kernel.results or ATTENTION in kernel.attributes) and not any(
        op.operands or (isinstance(op, KernelOp) and (op.sequential or MATMUL in op.attributes))
        for op in kernel.walk()
        if isinstance(op, KernelOp | AllocOp)
    )


def _should_unmerge(kernel: KernelOp) -> bool:
    if not CudaMarkSplitsPass().works_by_rows(kernel) and all(
        may_run_ahead(fold, kernel) for fold in kernel.inner_kernels
    ):
        return False  # such folds are split where they are
    rows, buffers = points_of(kernel), _buffers_of(kernel)
    is_held = fits_registers(kernel)
    are_few = rows <= (FEW_ROWS if is_held else FEW_STREAMED_ROWS)
    are_long = _row_length(kernel) >= MIN_PIECES * MIN_ROW_PIECE
    row_bytes = sum(layout_of(row).size * dtype_of(row.type).itemsize for row in buffers)
    overflow = row_bytes * min(rows, MAX_BLOCKS_WITH_GLOBAL_ROWS) > CACHE_BYTES
    return rows > 0 and ((are_few and are_long) or (overflow and not is_held))


def _row_length(kernel: KernelOp) -> int:
    return max((points_of(inner) * _row_length(inner) for inner in kernel.inner_kernels), default=1)


def _buffers_of(kernel: KernelOp) -> list[SSAValue]:
    return [op.result for op in kernel.body.block.ops if isinstance(op, AllocOp)]


def _is_recomputed(op: Operation) -> bool:
    """Where it is needed: a constant is not worth a buffer, and an index cannot go into one."""
    return isinstance(op, ConstantOp) or tuple(op.result_types) == (INDEX,)


def _steps_of(kernel: KernelOp) -> list[list[Operation]]:
    """Each inner kernel starts a step. Scalar ops join the fold before them, if there is one."""
    steps: list[list[Operation]] = []
    for op in kernel.body.block.ops:
        if isinstance(op, AllocOp) or _is_recomputed(op):
            continue
        if not steps or isinstance(op, KernelOp) or _is_parallel(steps[-1][0]):
            steps.append([])
        steps[-1].append(op)
    return steps


def _is_parallel(op: Operation) -> bool:
    return isinstance(op, KernelOp) and not op.results


class _Unmerging:
    def __init__(self, kernel: KernelOp) -> None:
        self._kernel = kernel
        # For each value of the old body: its copy in a finished step, and a buffer that holds it.
        self._copies: Values = {}
        self._buffers: Values = {}

    def run(self) -> None:
        for row in _buffers_of(self._kernel):
            self._widen(row)
        for ops in _steps_of(self._kernel):
            self._add_step(ops)
        erase(self._kernel)

    def _widen(self, row: SSAValue) -> None:
        """Replace the buffer of one row with one for all of them."""
        size, point = layout_of(row).size, numbering(self._kernel.axes)
        for access in [use.operation for use in row.uses]:
            assert isinstance(access, AccessOp)
            access.address = Address.sum([(size, point), (1, access.address)])
        row.replace_all_uses_with(self._new_buffer(row, size, "rows", self._kernel))

    def _new_buffer(self, like: SSAValue, size: int, name: str, before: Operation) -> SSAValue:
        layout = Layout.dense((points_of(self._kernel) * size,))
        return Cursor.before(before).value(AllocOp.of(dtype_of(like.type), layout), name)

    def _add_step(self, ops: list[Operation]) -> None:
        """A parallel inner kernel's axes join the outer ones."""
        old, first = self._kernel, ops[0]
        axes, extents = list(old.axes), old.extents
        if isinstance(first, KernelOp) and _is_parallel(first):
            axes += first.axes
            extents += first.extents
            ops = list(first.body.block.ops)
        step = Cursor.before(old).insert(KernelOp.of(extents))
        values: Values = dict(zip(axes, step.axes, strict=True))
        for op in ops:
            if isinstance(op, KernelOp) and op.parent is old.body.block:
                self._copy_fold(op, step, values)
            else:
                self._copy(op, step.body.block, values)
            self._copies.update((result, values[result]) for result in op.results)

    def _copy_fold(self, fold: KernelOp, step: KernelOp, values: Values) -> None:
        """It loads what it needs itself, since only then may it run ahead of its kernel."""
        block = Block(arg_types=fold.body.block.arg_types)
        inside = values | dict(zip(fold.axes, block.args, strict=True))
        for op in fold.body.block.ops:
            self._copy(op, block, inside)
        copy = KernelOp.of(fold.extents, block, fold.combiners)
        copy.location = fold.location
        step.body.block.add_op(copy)
        values.update(zip(fold.results, copy.results, strict=True))

    def _copy(self, op: Operation, block: Block, values: Values) -> None:
        """Add it to `block`, after whatever it needs from earlier steps."""
        for value in (operand for inner in op.walk() for operand in inner.operands):
            source = value.owner
            if value in values or source.parent is not self._kernel.body.block:
                continue
            assert isinstance(source, Operation)
            if _is_recomputed(source):
                self._copy(source, block, values)
            else:
                point = numbering(self._kernel.axes)
                address = Address(tuple((stride, values[axis]) for stride, axis in point.terms))
                values[value] = Cursor(block).value(LoadOp.of(self._buffer_of(value), address))
        block.add_op(op.clone(values))

    def _buffer_of(self, value: SSAValue) -> SSAValue:
        """The step that computes the value gets a store when the value is first asked for."""
        if value not in self._buffers:
            copy = self._copies[value]
            assert isinstance(copy.owner, Operation)
            step = copy.owner.parent_op()
            assert isinstance(step, KernelOp)
            self._buffers[value] = buffer = self._new_buffer(value, 1, "saved", step)
            step.body.block.add_op(StoreOp.of(copy, buffer, numbering(step.axes)))
        return self._buffers[value]
