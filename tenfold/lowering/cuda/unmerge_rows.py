"""Loop fission: take a merged kernel apart where one block of threads for each row would be slow.

    kernel (i) {                             kernel (i) { saved[i] = sum(x[i, :]) }
      s = sum(x[i, :])                 ->    kernel (i, j) { y[i, j] = x[i, j] / saved[i] }
      kernel (j) { y[i, j] = x[i, j] / s }
    }

Merging keeps a row in a CPU's cache. A GPU gives such a row to one block, so a few long rows leave
most of it idle, and the buffers of many long rows overflow its cache. Rows, and the values between
them, go through buffers instead. The reductions can then be split like any others.

This is not left to a policy in `tenfold-merge-kernels`. Whether a row fits in registers shows only
once all its passes are merged and its cheap temporaries are recomputed.
"""

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tenfold.dialect.attributes import Attention
from tenfold.dialect.builder import OpBuilder, erase
from tenfold.dialect.kernel.accesses import AccessOp, Address, LoadOp, StoreOp
from tenfold.dialect.kernel.kernels import KernelOp, contraction_in
from tenfold.dialect.layout import Layout
from tenfold.dialect.sizes import Dim
from tenfold.dialect.tensor.references import AllocOp, layout_of
from tenfold.dialect.tensor.values import ConstantOp
from tenfold.dialect.types import INDEX, dtype_of
from tenfold.lowering.analysis.dataflow import defining_op, used_by
from tenfold.lowering.analysis.kernels import host_kernels, numbering, parent_kernel, points_of
from tenfold.lowering.cuda.strategy import should_unmerge
from tenfold.lowering.function_pass import FunctionPass
from tenfold.lowering.transforms.rewriting import ValueMap


class UnmergeRowsPass(FunctionPass):
    """Loop fission: make a kernel of each inner one, where rows are too few or too long."""

    name = "tenfold-cuda-unmerge-rows"

    def rewrite(self, function: FuncOp) -> None:
        kernels = host_kernels(function)
        for kernel in [op for op in kernels if _may_unmerge(op) and should_unmerge(op)]:
            _Unmerging(kernel).run()


def _may_unmerge(kernel: KernelOp) -> bool:
    return not (kernel.results or Attention.is_on(kernel)) and not any(
        op.operands or (isinstance(op, KernelOp) and (op.sequential or contraction_in(op)))
        for op in kernel.walk()
        if isinstance(op, KernelOp | AllocOp)
    )


def _buffers_of(kernel: KernelOp) -> list[SSAValue]:
    return [op.result for op in kernel.body.block.ops if isinstance(op, AllocOp)]


def _is_recomputed(op: Operation) -> bool:
    """Whether it is copied to each use: a constant is not worth a buffer, and no index fits one."""
    return isinstance(op, ConstantOp) or tuple(op.result_types) == (INDEX,)


def _steps_of(kernel: KernelOp) -> list[list[Operation]]:
    """The ops of each new kernel. Each inner one starts one; scalar ops join a reduction."""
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
        self._copies: ValueMap = {}
        self._buffers: ValueMap = {}

    def run(self) -> None:
        for row in _buffers_of(self._kernel):
            self._expand(row)
        for ops in _steps_of(self._kernel):
            self._add_step(ops)
        erase(self._kernel)

    def _expand(self, row: SSAValue) -> None:
        """Replace the buffer of one row with one for all of them."""
        size, point = layout_of(row).size, numbering(self._kernel.axes)
        for access in [use.operation for use in row.uses]:
            assert isinstance(access, AccessOp)
            access.address = Address.sum([(size, point), (1, access.address)])
        row.replace_all_uses_with(self._new_buffer(row, size, "rows", self._kernel))

    def _new_buffer(self, like: SSAValue, size: Dim, name: str, before: Operation) -> SSAValue:
        layout = Layout.dense((points_of(self._kernel) * size,))
        return OpBuilder.before(before).value(AllocOp.of(dtype_of(like.type), layout), name)

    def _add_step(self, ops: list[Operation]) -> None:
        """A parallel inner kernel's axes join the outer ones."""
        old, first = self._kernel, ops[0]
        axes, extents = list(old.axes), old.extents
        if isinstance(first, KernelOp) and _is_parallel(first):
            axes += first.axes
            extents += first.extents
            ops = list(first.body.block.ops)
        step = OpBuilder.before(old).insert(KernelOp.of(extents))
        values: ValueMap = dict(zip(axes, step.axes, strict=True))
        for op in ops:
            if isinstance(op, KernelOp) and op.parent is old.body.block:
                self._copy_reduction(op, step, values)
            else:
                self._copy(op, step.body.block, values)
            self._copies.update((result, values[result]) for result in op.results)

    def _copy_reduction(self, reduction: KernelOp, step: KernelOp, values: ValueMap) -> None:
        """Copy a reduction. It loads what it needs itself, so that it can be split later."""
        block = Block(arg_types=reduction.body.block.arg_types)
        inside = values | dict(zip(reduction.axes, block.args, strict=True))
        for op in reduction.body.block.ops:
            self._copy(op, block, inside)
        copy = KernelOp.of(reduction.extents, block, reduction.combiners)
        copy.location = reduction.location
        step.body.block.add_op(copy)
        values.update(zip(reduction.results, copy.results, strict=True))

    def _copy(self, op: Operation, block: Block, values: ValueMap) -> None:
        """Add it to `block`, after whatever it needs from earlier steps."""
        for value in used_by(op):
            source = value.owner
            if value in values or source.parent is not self._kernel.body.block:
                continue
            assert isinstance(source, Operation)
            if _is_recomputed(source):
                self._copy(source, block, values)
            else:
                point = numbering(self._kernel.axes)
                address = Address(tuple((stride, values[axis]) for stride, axis in point.terms))
                values[value] = OpBuilder(block).value(LoadOp.of(self._buffer_of(value), address))
        block.add_op(op.clone(values))

    def _buffer_of(self, value: SSAValue) -> SSAValue:
        """The step that computes the value gets a store when the value is first asked for."""
        if value not in self._buffers:
            copy = self._copies[value]
            step = parent_kernel(defining_op(copy))
            self._buffers[value] = buffer = self._new_buffer(value, 1, "saved", step)
            step.body.block.add_op(StoreOp.of(copy, buffer, numbering(step.axes)))
        return self._buffers[value]
